"""Schema lookups against a mock. test_recipes.py uses a real registry."""

import json
import ssl
import time
from base64 import b64encode
from uuid import UUID

import pytest

from sidecar.decoding import check_registry, create_record_decoder
from sidecar.errors import SetupError
from tests.decoding.registry import MockRegistry, add_prefix, encode_payment
from tests.fixtures.app import Response
from tests.security.certificates import CertificateAuthority

PAYMENT_JSON = b'{"currency":"EUR","cents":500}'


@pytest.fixture
def pipeline(create_pipeline, registry):
    return create_pipeline(schema_registry_url=registry.url)


def test_schema_is_downloaded_once_and_decoded_bytes_are_counted(pipeline, registry):
    records = [pipeline.prepare_record(encode_payment(), key=encode_payment()) for _ in range(3)]

    assert {(record.decoded.key, record.decoded.value) for record in records} == {(PAYMENT_JSON,) * 2}
    assert records[0].size > 2 * len(PAYMENT_JSON)
    assert len(registry.requests) == 1


def test_schema_guid_is_read_from_a_header(pipeline, registry):
    guid = UUID(int=7)
    registry.schemas[f"/schemas/guids/{guid}"] = registry.schemas["/schemas/ids/1"]

    record = pipeline.prepare_record(encode_payment()[5:], headers={"__value_schema_id": b"\1" + guid.bytes})

    assert record.decoded.value == PAYMENT_JSON
    assert dict(record.decoded.attributes) == {"schemaid": str(guid).encode(), "schemaname": b"shop.Payment"}


@pytest.mark.parametrize("number", [42, 1 << 24, 1_772_366_400_000])
def test_plain_long_key_is_unchanged(pipeline, number):
    assert pipeline.prepare_record(encode_payment(), key=number.to_bytes(8)).decoded.key == number.to_bytes(8)


def test_each_permanent_error_has_its_reason_code(create_pipeline, registry):
    registry.schemas["/schemas/ids/3"] = {"schema": '"Undefined"'}
    registry.schemas["/schemas/ids/4"] = {"schema": "{}", "schemaType": "JSON"}
    pipeline = create_pipeline(schema_registry_url=registry.url, max_decoded_size="100B")
    expected_results = {
        encode_payment()[:-1]: "undecodable",
        add_prefix(4, b'"\xff"'): "undecodable",
        add_prefix(4, b"{"): "undecodable",
        encode_payment(3): "invalid_schema",
        encode_payment(9): "unknown_schema",
        encode_payment(currency="x" * 100): "decoded_too_large",
        b"plain text": "main",
    }

    assert {value: pipeline.get_route_or_reason(value) for value in expected_results} == expected_results


def test_new_record_waits_for_its_schema_to_be_replicated(pipeline):
    record = pipeline.build_record(encode_payment(9), timestamp_ms=int(time.time() * 1000))

    assert pipeline.preprocessor.prepare_records([record])[0] == 0


@pytest.mark.parametrize("response", [401, 404, 500, Response(body=b"<html>"), Response(drop=True)], ids=str)
def test_outage_stops_at_the_first_uncached_schema(pipeline, registry, response):
    pipeline.prepare_record(encode_payment(1))
    registry.response = response
    records = [pipeline.build_record(encode_payment(schema_id)) for schema_id in (1, 2, 1)]

    prepared_count, error = pipeline.preprocessor.prepare_records(records)

    assert prepared_count == 1
    assert "the schema registry" in error


def test_hanging_registry_blocks_only_the_first_call(pipeline, registry):
    registry.response = Response(hold=True)
    records = [pipeline.build_record(encode_payment())]
    pipeline.preprocessor.prepare_records(records)

    started_at = time.monotonic()
    results = {pipeline.preprocessor.prepare_records(records) for _ in range(10)}

    assert time.monotonic() - started_at < 1
    assert results == {(0, "the schema registry has not responded yet")}
    assert len(registry.wait_for_requests(1)) == 1


def test_records_that_nothing_reads_need_no_registry(create_pipeline, registry):
    routes = {
        "archive": {"topics": "audit", "value_format": "raw"},
        "old": {"types": "old", "target": "skip"},
    }
    pipeline = create_pipeline(
        schema_registry_url=registry.url, routes=json.dumps(routes), filter='type != "x"'
    )

    assert pipeline.prepare_record(encode_payment(), topic="audit").decoded.value == encode_payment()
    assert pipeline.get_route_or_reason(encode_payment(), headers={"ce_type": b"old"}) == "old"
    assert pipeline.get_route_or_reason(encode_payment(), headers={"ce_type": b"x"}) == "skipped.filter"
    assert registry.requests == []


def test_batch_ends_once_its_decoded_size_is_large(pipeline):
    value = pipeline.prepare_record(encode_payment(currency="\0" * 500_000)).value

    assert pipeline.preprocessor.prepare_records([pipeline.build_record(value) for _ in range(9)]) == (
        3,
        None,
    )


def test_credentials_are_sent_and_never_shown(create_pipeline, registry):
    registry.response = 401
    in_url = create_pipeline(schema_registry_url=registry.url.replace("//", "//key:hunter2@")).settings
    separate = create_pipeline(
        schema_registry_url=registry.url, schema_registry_username="key", schema_registry_password="hunter2"
    ).settings

    for settings in (in_url, separate):
        error = check_registry(settings)
        assert "HTTP status 401" in error
        assert "hunter2" not in f"{error} {settings}"
    assert {request.headers["authorization"] for request in registry.requests} == {
        f"Basic {b64encode(b'key:hunter2').decode()}"
    }


def test_mutual_tls(create_pipeline, tmp_path):
    authority = CertificateAuthority(tmp_path)
    server, client = authority.issue_certificate("server"), authority.issue_certificate("client")
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=authority.certificate)
    context.load_cert_chain(server.certificate, server.key)
    context.verify_mode = ssl.CERT_REQUIRED
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT

    with MockRegistry(context) as registry:
        untrusting = create_pipeline(schema_registry_url=registry.url)
        trusting = create_pipeline(
            schema_registry_url=registry.url,
            schema_registry_ca_file=str(authority.certificate),
            schema_registry_cert_file=str(client.certificate),
            schema_registry_key_file=str(client.key),
        )

        assert "CERTIFICATE_VERIFY_FAILED" in check_registry(untrusting.settings)
        assert trusting.prepare_record(encode_payment()).decoded.value == PAYMENT_JSON


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"schema_registry_url": "registry:8081"}, "expected a URL"),
        ({"schema_registry_url": "http://r", "schema_registry_username": "a"}, "PASSWORD: required with"),
        ({"schema_registry_url": "https://r", "schema_registry_ca_file": __file__}, "TLS files"),
    ],
)
def test_invalid_settings_are_refused(create_pipeline, settings, expected):
    with pytest.raises(SetupError, match=expected):
        create_pipeline(**settings)


def test_commands_decode_a_record_or_get_the_reason(pipeline):
    decode_record = create_record_decoder(pipeline.settings)
    record = pipeline.build_record(encode_payment(), key=b"k")

    assert decode_record(record) is None
    assert (record.decoded.key, record.decoded.value) == (b"k", PAYMENT_JSON)
    assert decode_record(pipeline.build_record(encode_payment(9))).startswith("unknown_schema")
