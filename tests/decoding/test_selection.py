"""Filters, MATCH expressions, tombstones and value formats."""

import json

import pytest

from sidecar.errors import SetupError
from tests.decoding.registry import encode_payment

SKIPPED = "skipped.filter"
EVENT = b'{"specversion":"1.0","id":"1","source":"shop","type":"order.placed","data":{"cents":5}}'


@pytest.mark.parametrize(
    "expression",
    [
        'topic == "pay" && key == "k" && type == "paid" && schema == ""',
        'headers["x-tenant"] == "a" && !has(headers.other)',
        '"x-tenant" in headers && size(headers) == 2 && type == "paid"',
        'data.id == 9007199254740993 && data["a b"].c[0] == null && !has(data.other)',
        "data.size() == 3 && data.id > 0",
        'data.exists(name, name == "note") && data.note == "order #1"',
    ],
)
def test_filter_skips_a_record_only_if_it_is_false(create_pipeline, expression):
    value = b'{"id": 9007199254740993, "a b": {"c": [null]}, "note": "order #1"}'
    fields = {"key": b"k", "headers": {"ce_type": b"paid", "x-tenant": b"a"}}

    assert create_pipeline(filter=expression).get_route_or_reason(value, **fields) == "main"
    assert create_pipeline(filter=f"!({expression})").get_route_or_reason(value, **fields) == SKIPPED


@pytest.mark.parametrize(
    "value",
    [
        b"{}",
        b'{"cents": "hunter2"}',
        b'{"cents": "\xff"}',
        b"hunter2",
        b"",
        None,
        b'{"cents":%b%b}' % (b"[" * 5000, b"]" * 5000),
        b'{"cents":%b}' % (b"[" * 500_000),
    ],
    ids=range(8),
)
def test_failing_filter_passes_the_record_and_logs_once_without_data(create_pipeline, caplog, value):
    pipeline = create_pipeline(filter="data.cents > 100")

    assert [pipeline.get_route_or_reason(value) for _ in range(2)] == ["main", "main"]
    assert caplog.text.count("SIDECAR_FILTER failed for pay/0 at offset 0") == 1
    assert "hunter2" not in caplog.text


def test_filter_that_is_not_boolean_skips_nothing(create_pipeline):
    assert create_pipeline(filter="data.cents").get_route_or_reason(b'{"cents": 0}') == "main"


def test_expressions_read_decoded_data(create_pipeline, registry):
    pipeline = create_pipeline(
        schema_registry_url=registry.url, filter='schema == "shop.Payment" && data.cents > key.cents'
    )
    key = encode_payment(cents=5)

    assert [pipeline.get_route_or_reason(encode_payment(cents=cents), key=key) for cents in (5, 6)] == [
        SKIPPED,
        "main",
    ]
    assert pipeline.get_route_or_reason(encode_payment()[:-1], key=key) == "undecodable"


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("data.cents >", "line 1, column 13"),
        ('type == "payload" &&\n payload.cents > 1', "line 2, column 2: unknown variable 'payload'"),
        ('type.lower() == "a"', "line 1, column 6: unknown function 'lower'"),
        ("true && " * 1000 + "true", "at most 4096 characters"),
    ],
    ids=range(4),
)
def test_invalid_expression_is_refused_with_its_position(create_pipeline, expression, expected):
    with pytest.raises(SetupError, match=f"SIDECAR_ROUTES__A__MATCH=.*{expected}"):
        create_pipeline(routes__a__match=expression)


@pytest.mark.parametrize(
    ("record_type", "cents", "expected"),
    [
        (b"bank.card", 1000, "card"),
        (b"bank.wire", 1000, "huge"),
        (b"bank.wire", 100, "large"),
        (b"bank.wire", 10, "bank"),
        (b"other", 10, "any"),
        (b"other", 0, "main"),
    ],
)
def test_route_precedence(create_pipeline, record_type, cents, expected):
    routes = {
        "any": {"match": "data.cents > 0"},
        "bank": {"types": "bank.*"},
        "large": {"types": "bank.*", "match": "data.cents >= 100"},
        "huge": {"types": "bank.*", "match": "data.cents >= 1000"},
        "card": {"types": "bank.card"},
    }
    pipeline = create_pipeline(routes=json.dumps(routes))

    assert (
        pipeline.get_route_or_reason(b'{"cents": %d}' % cents, headers={"ce_type": record_type}) == expected
    )


def test_expressions_that_share_one_parse_each_get_their_own_members(create_pipeline):
    pipeline = create_pipeline(
        filter="!has(data.test)",
        routes__a__match='data.currency == "EUR"',
        routes__b__match="data.cents > 5",
        routes__c__match="size(data) == 3",
    )
    values = b'{"test":1}', b'{"currency":"EUR"}', b'{"cents":6}', b'{"x":1,"y":2,"cents":5}', b"[1]"

    assert [pipeline.get_route_or_reason(value) for value in values] == [SKIPPED, "a", "b", "c", "main"]


def test_failing_match_never_skips_a_record(create_pipeline):
    route = {"routes__a__match": "data.cents > 0", "routes__a__target": "http://app/a"}

    assert create_pipeline(**route).get_route_or_reason(b"{}") == "main"
    assert create_pipeline(**route | {"routes__a__target": "skip"}).get_route_or_reason(b"{}") == "main"
    assert create_pipeline(**route, target="skip").get_route_or_reason(b"{}") == "match_error"
    assert (
        create_pipeline(**route, target="skip", tombstones="skip").get_route_or_reason(None)
        == "skipped.tombstone"
    )


def test_each_route_decides_about_its_tombstones(create_pipeline):
    pipeline = create_pipeline(tombstones="Skip", routes__a__topics="audit", routes__a__tombstones="deliver")

    assert [pipeline.get_route_or_reason(value) for value in (None, b"")] == ["skipped.tombstone", "main"]
    assert pipeline.get_route_or_reason(None, topic="audit") == "a"


def test_cloudevents_format_reads_an_envelope_that_has_no_content_type(create_pipeline):
    pipeline = create_pipeline(
        routes__a__types="order.*", routes__a__value_format="cloudevents", routes__a__match="data.cents == 5"
    )

    assert pipeline.get_route_or_reason(EVENT) == "a"
    assert pipeline.prepare_record(EVENT).decoded.content_type == b"application/cloudevents+json"
    assert pipeline.get_route_or_reason(EVENT, headers={"content-type": b"application/json"}) == "main"
    assert create_pipeline(value_format="cloudevents").prepare_record(b'{"cents": 5}').decoded is None


@pytest.mark.parametrize(
    ("settings", "headers", "expected"),
    [
        ({}, {}, b"application/octet-stream"),
        ({}, {"contentType": b"application/json"}, b"application/octet-stream"),
        ({}, {"content-type": b"application/avro"}, None),
        ({"content_type": "application/avro"}, {}, None),
        ({"headers": "Content-Type: application/avro"}, {}, None),
    ],
)
def test_framed_value_is_never_labelled_json(create_pipeline, settings, headers, expected):
    decoded = create_pipeline(**settings).prepare_record(encode_payment(), headers=headers).decoded

    assert (decoded and decoded.content_type) == expected


@pytest.mark.parametrize(
    "settings",
    [
        {"routes": '{"a": {"types": ["Shop.Events.OrderPlaced, Shop.Contracts", "b"]}}'},
        {"routes__a__types": '["Shop.Events.OrderPlaced, Shop.Contracts", "b"]'},
    ],
)
def test_element_of_a_json_array_may_contain_a_comma(create_pipeline, settings):
    route = create_pipeline(**settings).settings.list_routes()[1]

    assert route.types == ("Shop.Events.OrderPlaced, Shop.Contracts", "b")


def test_value_with_its_schema_id_in_a_header_is_labelled_json_only_if_it_is(create_pipeline):
    pipeline, headers = create_pipeline(), {"__value_schema_id": b"\x01" + bytes(16)}

    assert (
        pipeline.prepare_record(b"\x06abc", headers=headers).decoded.content_type
        == b"application/octet-stream"
    )
    assert pipeline.prepare_record(b'{"cents": 5}', headers=headers).decoded is None
