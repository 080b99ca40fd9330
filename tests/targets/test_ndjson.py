import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sidecar.core.model.result import ACCEPTED
from sidecar.errors import SetupError
from tests.fixtures.app import Response
from tests.targets.driver import build_record


@pytest.fixture
def driver(open_driver, app):
    return open_driver(app.url, batch=10, batch_format="ndjson")


def test_each_value_is_one_line(driver, app):
    values = [b'{"a": "x\\ny"}', b'{\r\n"cents":\n1.10}\n', None, b"plain, text"]

    assert driver.send(*map(build_record, values)) is ACCEPTED

    [request] = app.requests
    assert request.headers["content-type"] == "application/x-ndjson"
    assert request.body == b'{"a": "x\\ny"}\n{  "cents": 1.10}\nnull\nplain, text\n'


@pytest.mark.parametrize("value", [b"", b" \t", b"\n", b"a\nb", b"1\r2", b'{"a":1}\n{"a":2}', b'"a\nb"'])
def test_value_that_is_not_one_line_is_rejected_without_a_request(driver, app, value):
    result = driver.send(build_record(value))

    assert (result.verdict, result.sent, result.reason[:10]) == ("rejected", False, "not_ndjson")
    assert not app.requests


def test_no_value_changes_the_line_count(driver, app):
    fragments = [b"\n", b"\r", b" ", b"\t", b'"', b"\\", b"[", b"]", b"1", b",", b"[" * 5000]

    @settings(derandomize=True, max_examples=300, deadline=None)
    @given(st.lists(st.sampled_from(fragments), max_size=5).map(b"".join))
    def check_value(value):
        if driver.send(*map(build_record, [b"0", value, b"2"])) is ACCEPTED:
            first, line, last = app.requests[-1].body.splitlines()
            assert (first, last) == (b"0", b"2")
            assert line.strip()
            assert line == value or json.loads(line) == json.loads(value)

    check_value()
    assert len(app.requests) > 30


@pytest.mark.parametrize(
    ("body", "expected_statuses"),
    [
        (b'{"failed": [0], "rejected": [2]}', ["failed", "accepted", "rejected"]),
        (b'{"failed": []}', ["accepted"] * 3),
        (b'{"rejected": [3]}', ["failed"] * 3),
        (b'{"rejected": [-1]}', ["failed"] * 3),
        (b'{"rejected": ["orders-3-0"]}', ["failed"] * 3),
    ],
)
def test_207_lists_line_indexes(driver, app, body, expected_statuses):
    app.response = Response(207, body=body)

    assert driver.get_statuses(*(build_record() for _ in range(3))) == expected_statuses


def test_format_is_refused_for_a_non_http_target(open_driver):
    with pytest.raises(SetupError, match="SIDECAR_BATCH_FORMAT: only HTTP"):
        open_driver("python:tests.targets.user_code:handle_batch", batch=5, batch_format="ndjson")


def test_format_without_batches_is_refused(open_driver, app):
    with pytest.raises(SetupError, match=r"SIDECAR_BATCH_FORMAT.*BATCH above 1"):
        open_driver(app.url, batch_format="ndjson")
