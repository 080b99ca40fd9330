import threading
import time
from collections import Counter

import pytest
from grpc import StatusCode

from sidecar.core.model.record import DecodedPayload
from sidecar.core.model.result import ACCEPTED
from sidecar.errors import SetupError
from sidecar.targets.target import NOT_SENT, TIMED_OUT
from tests.fixtures.wait import wait_until
from tests.targets.driver import build_record
from tests.targets.grpc_app import accept_record

STRUCTURED_EVENT = b'{"specversion": "1.0", "id": "a", "source": "/b", "type": "c"}'


@pytest.fixture
def open_stream_driver(open_driver, grpc_app):
    return lambda **settings: open_driver(grpc_app.url, grpc_stream=True, **settings)


def send_values(driver, values):
    """Send the values concurrently, and return their results."""
    return [future.result(20) for future in [driver.start(build_record(value)) for value in values]]


def ignore_hanging_record(record, _context):
    return None if record.value == b"hang" else accept_record(record)


def count_deliveries(grpc_app):
    return Counter(record.value[:10] for record in grpc_app.streamed_records)


def test_stream_carries_the_same_record_as_a_unary_call(open_driver, open_stream_driver, grpc_app):
    records = [
        *(build_record(offset=offset) for offset in (0, 9, 10, 127, 128, 16_384, 2**63 - 1)),
        *(build_record(b"v" * size, b"k" * size) for size in (0, 127, 128, 20_000)),
        build_record(None),
        build_record(key=None, timestamp_ms=-1),
        build_record(attempts=200, traceparent=b"00-%032x-%016x-01" % (1, 2)),
        build_record(headers=[("ce_type", b"paid"), ("baggage", b"a=b"), ("null", None)]),
        build_record(headers=[("ce_id", b"a"), ("ce_time", b"b"), ("ce_id", b""), ("ce_x", b"c" * 200)]),
        build_record(headers=[("ce_subject", b"\xff\xc3\xa9")]),
        build_record(headers=[("Content-Type", b" text/xml "), ("tracestate", b"\n"), ("\u00e9", b"\xff")]),
        build_record(headers=[("traceparent", b"00-ab-cd-01")], traceparent=b"00-ab-ef-01"),
        build_record(STRUCTURED_EVENT, headers=[("content-type", b"application/cloudevents+json")]),
        build_record(headers=[("a", b"1")], decoded=DecodedPayload(None, b"2", None, (("schemaid", b"7"),))),
        build_record(is_replay=True),
        build_record(b"\0avro", decoded=DecodedPayload(b"1", b"{}", b"application/json")),
        build_record(STRUCTURED_EVENT),
    ]
    for content_type in ("text/plain", "application/cloudevents+json"):
        grpc_app.messages.clear()
        for driver in (
            open_driver(grpc_app.url, content_type=content_type),
            open_stream_driver(content_type=content_type),
        ):
            assert [driver.send(record) for record in records] == [ACCEPTED] * len(records)

        expected, batches = grpc_app.messages[: len(records)], grpc_app.messages[len(records) :]
        actual = [record for batch in batches for record in batch.records]
        for record in actual:
            assert 10 < record.deadline_unix_ns / 1e9 - time.time() <= 30
            record.ClearField("deadline_unix_ns")
            record.ClearField("delivery_id")
        assert actual == expected


def test_records_share_messages_and_have_independent_results(open_stream_driver, grpc_app):
    def build_receipt(record, _context):
        failure = {"delivery_id": record.delivery_id, "code": int(record.value), "retry_after_ms": 1500}
        return accept_record(record) if record.value == b"200" else {"failures": [failure]}

    grpc_app.respond_on_stream = build_receipt
    driver = open_stream_driver(status_map="ALREADY_EXISTS=accepted", headers="X-Token: abc")

    results = send_values(driver, [b"3", b"13", b"14", b"6", b"0", b"99", *[b"200"] * 94])

    assert [result[:3] for result in results[:6]] == [
        ("rejected", "grpc_invalid_argument", 0),
        ("failed", "grpc_internal", 0),
        ("busy", "grpc_unavailable", 1.5),
        ("accepted", "", 0),
        ("failed", "grpc_unknown", 0),
        ("failed", "grpc_unknown", 0),
    ]
    assert results[6:] == [ACCEPTED] * 94
    assert len(grpc_app.messages) < 50
    assert grpc_app.metadata[0]["x-token"] == "abc"


def test_unknown_and_repeated_ids_are_ignored_and_a_failure_overrides_an_acceptance(
    open_stream_driver, grpc_app
):
    grpc_app.respond_on_stream = lambda record, _: {
        "accepted": [record.delivery_id, record.delivery_id, 1000],
        "failures": [{"delivery_id": record.delivery_id, "code": 13}],
    }

    assert open_stream_driver().send().reason == "grpc_internal"


def test_deadline_exceeded_is_a_timeout_only_near_the_deadline(open_stream_driver, grpc_app):
    def report_deadline(record, _context):
        if record.value == b"late":
            wait_until(lambda: time.time_ns() > record.deadline_unix_ns - 150_000_000)
        return {"failures": [{"delivery_id": record.delivery_id, "code": 4}]}

    grpc_app.respond_on_stream = report_deadline
    driver = open_stream_driver(timeout="2s")

    assert driver.send(build_record(b"early")).is_target_failure
    assert driver.send(build_record(b"late")) is TIMED_OUT


def test_hanging_record_delays_no_other_and_is_cancelled_at_its_timeout(open_stream_driver, grpc_app):
    grpc_app.respond_on_stream = ignore_hanging_record
    driver = open_stream_driver(timeout="2s")

    hanging_request = driver.start(build_record(b"hang"))
    assert send_values(driver, [b"valid"] * 20) == [ACCEPTED] * 20
    assert not hanging_request.done()

    assert hanging_request.result(20) is TIMED_OUT
    assert grpc_app.streamed_records[0].deadline_unix_ns <= time.time_ns()
    wait_until(lambda: not grpc_app.streams[0].is_active())
    assert driver.send() is ACCEPTED
    assert count_deliveries(grpc_app) == {b"hang": 1, b"valid": 20, b"{}": 1}


def test_records_time_out_when_the_app_stops_reading(open_stream_driver, grpc_app):
    release = threading.Event()

    def block_on_large_record(record, _context):
        if len(record.value) > 1000:
            release.wait(20)
        return accept_record(record)

    grpc_app.respond_on_stream = block_on_large_record
    driver = open_stream_driver(timeout="800ms")

    # 30 MB exceeds the flow-control window, so some records time out before they are written.
    results = send_values(driver, [b"x" * 500_000] * 60)

    assert results == [TIMED_OUT] * 60
    assert driver.send() is ACCEPTED
    release.set()


def test_idle_stream_is_closed_so_that_the_server_can_stop(open_stream_driver, grpc_app):
    assert open_stream_driver().send() is ACCEPTED

    wait_until(lambda: not grpc_app.streams[0].is_active(), 10)
    assert grpc_app.streams[0].code() is StatusCode.OK


@pytest.mark.parametrize(
    ("code", "expected_reason"),
    [
        (StatusCode.INVALID_ARGUMENT, "grpc_invalid_argument"),
        (StatusCode.OK, "bad_answer: the stream ended without the record's result"),
    ],
)
def test_record_that_ends_the_stream_fails_alone(open_stream_driver, grpc_app, code, expected_reason):
    grpc_app.respond_on_stream = lambda record, _: code if record.value == b"bad" else accept_record(record)

    results = send_values(open_stream_driver(), [b"a", b"bad", b"b", b"c"])

    assert [result.reason for result in results] == ["", expected_reason, "", ""]
    assert {record.attempt for record in grpc_app.streamed_records} == {1}


def test_record_over_the_server_size_limit_is_rejected_and_repeats_no_other(open_stream_driver, grpc_app):
    values = [b"a" * 900_000] * 6 + [b"b" * 5_000_000, b"c" * 3_000_000, b"d"]

    results = send_values(open_stream_driver(), values)

    assert [result.verdict for result in results] == ["accepted"] * 6 + ["rejected", "accepted", "accepted"]
    assert count_deliveries(grpc_app) == {b"a" * 10: 6, b"c" * 10: 1, b"d": 1}


def test_record_is_not_written_without_the_lease(open_stream_driver, grpc_app):
    driver = open_stream_driver()
    driver.has_lease = False

    assert send_values(driver, [b"a", b"b" * 2_000_000]) == [NOT_SENT] * 2

    driver.has_lease = True
    assert driver.send() is ACCEPTED
    assert count_deliveries(grpc_app) == {b"{}": 1}


def test_stopped_app_is_a_target_failure_until_it_restarts(open_stream_driver, grpc_app):
    grpc_app.respond_on_stream = ignore_hanging_record
    driver = open_stream_driver()
    interrupted_request = driver.start(build_record(b"hang"))
    wait_until(lambda: grpc_app.messages)

    grpc_app.close()

    assert interrupted_request.result(20).is_target_failure
    wait_until(lambda: driver.send().reason == "no_connection")
    grpc_app.open()
    wait_until(lambda: driver.send() is ACCEPTED, 10)


def test_close_cancels_the_stream_and_reports_no_result(open_stream_driver, grpc_app):
    grpc_app.respond_on_stream = ignore_hanging_record
    driver = open_stream_driver()
    request = driver.start(build_record(b"hang"))
    wait_until(lambda: grpc_app.messages)

    driver.close()

    wait_until(lambda: not grpc_app.streams[0].is_active())
    assert not request.done()


def test_batch_setting_is_refused(open_stream_driver):
    with pytest.raises(SetupError, match="SIDECAR_BATCH: must be 1 with GRPC_STREAM"):
        open_stream_driver(batch=10)
