import base64
import re
import time

import pytest
from confluent_kafka import KafkaError

from sidecar.config import Settings
from sidecar.config.environment import is_property_variable, list_variable_names
from sidecar.config.property_hints import REPLACEMENT_HINTS
from sidecar.errors import SetupError
from sidecar.kafka.config import (
    build_admin_config,
    build_consumer_config,
    build_producer_config,
    describe_error,
    validate_client_config,
)

OAUTH_SETTINGS = {"kafka_security_protocol": "SASL_SSL", "kafka_sasl_mechanism": "OAUTHBEARER"}


@pytest.mark.parametrize(
    ("name", "text", "expected_value"),
    [
        ("queued.min.messages", "1e+06", "1000000"),
        ("fetch.max.bytes", "6.7108864e+07", "67108864"),
        ("fetch.wait.max.ms", "010", "10"),
        ("socket.timeout.ms", '"45000"', "45000"),
        ("ssl.key.password", '"a"', '"a"'),
        ("linger.ms", "0.5", "0.5"),
        ("client.id", "1e+06", "1e+06"),
        ("log_level", "3", "3"),
    ],
)
def test_property_is_normalized_for_librdkafka(load_config, name, text, expected_value):
    assert (
        build_admin_config(
            load_config(kafka_security_protocol="ssl", **{f"kafka_{name.replace('.', '_')}": text})
        )[name]
        == expected_value
    )


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ({"kafka_sesion_timeout_ms": 1}, "did you mean SIDECAR_KAFKA_SESSION_TIMEOUT_MS?"),
        ({"kafka_error_cb": "x"}, "SIDECAR_KAFKA_ERROR_CB: librdkafka has no property"),
        (
            {"kafka_session_timeout_ms": "30s"},
            "SIDECAR_KAFKA_SESSION_TIMEOUT_MS=30s: expected a plain number",
        ),
        ({"kafka_session_timeout_ms": "1.5"}, "an integer"),
        ({"kafka_session_timeout_ms": "4294967297"}, "below 2147483648"),
        ({"kafka_session_timeout_ms": "0"}, "outside allowed range"),
        ({"kafka_security_protocol": "tls"}, "SIDECAR_KAFKA_SECURITY_PROTOCOL=tls: Invalid value"),
        ({"kafka_enable_auto_commit": "true"}, "the guarantees depend on"),
        ({"kafka_request_required_acks": "1"}, "the guarantees depend on"),
        ({"kafka_bootstrap_servers": "a:1"}, "use SIDECAR_BROKERS"),
        ({"kafka_auto_offset_reset": "latest"}, "use SIDECAR_START"),
        ({"kafka_security_protocol": "SASL_SSL"}, "SIDECAR_KAFKA_SASL_MECHANISM: set it to PLAIN or"),
        ({"kafka_sasl_username": "me"}, "SIDECAR_KAFKA_SECURITY_PROTOCOL: set it to SASL_SSL"),
        ({"kafka_ssl_ca_location": "/ca.pem"}, "SIDECAR_KAFKA_SECURITY_PROTOCOL: set it to SSL"),
        (
            OAUTH_SETTINGS | {"kafka_sasl_mechanism": "plain"},
            "SIDECAR_KAFKA_SASL_USERNAME: required for PLAIN",
        ),
        (OAUTH_SETTINGS, "SIDECAR_TOKEN_HOOK: required for OAUTHBEARER"),
    ],
)
def test_invalid_property_is_refused_with_its_variable(get_config_error, values, expected):
    assert expected in get_config_error(**values)


def test_java_properties_are_refused_in_one_run_with_their_equivalents(get_config_error):
    java_properties = {
        "bootstrap.servers": ("kafka:9092", "SIDECAR_BROKERS"),
        "security.protocol": ("SASL_SSL", None),
        "sasl.mechanism": ("AWS_MSK_IAM", "SIDECAR_TOKEN_HOOK=msk"),
        "sasl.jaas.config": ("PlainLoginModule required;", "SIDECAR_KAFKA_SASL_USERNAME"),
        "client.dns.lookup": ("use_all_dns_ips", None),
        "acks": ("all", None),
        "ssl.truststore.password": ("hunter2", "SIDECAR_KAFKA_SSL_CA_LOCATION"),
        "fetch.max.wait.ms": ("500", "SIDECAR_KAFKA_FETCH_WAIT_MAX_MS"),
        "schema.registry.url": ("https://registry", "SIDECAR_SCHEMA_REGISTRY_URL"),
        "value.deserializer": ("StringDeserializer", "remove it"),
        "default.api.timeout.ms": ("60000", "remove it"),
    }
    variables = {f"kafka_{name.replace('.', '_')}": pair for name, pair in java_properties.items()}

    message = get_config_error(**{name: value for name, (value, _) in variables.items()})

    line_by_name = {re.match(r"SIDECAR_(\w+)", line)[1].lower(): line for line in message.splitlines()}
    expected_hints = {name: hint for name, (_, hint) in variables.items() if hint}
    assert line_by_name.keys() == expected_hints.keys()
    assert [name for name, hint in expected_hints.items() if hint not in line_by_name[name]] == []
    assert "did you mean" not in message


def test_replacement_hints_name_only_existing_variables():
    variables = set(re.findall(r"SIDECAR_\w+\b(?!\*)", " ".join(REPLACEMENT_HINTS.values())))
    setting_variables = {f"SIDECAR_{name.upper()}" for name in list_variable_names(Settings)}

    assert [name for name in variables - setting_variables if not is_property_variable(name)] == []


def test_property_that_ends_in_file_is_passed_as_a_path(load_config):
    settings = load_config(
        kafka_sasl_oauthbearer_method="oidc",
        kafka_sasl_oauthbearer_assertion_file="/tokens/kafka",
        kafka_sasl_oauthbearer_assertion_private_key_file="/keys/kafka.pem",
        **OAUTH_SETTINGS,
    )

    config = build_admin_config(settings)

    assert config["sasl.oauthbearer.assertion.file"] == "/tokens/kafka"
    assert config["sasl.oauthbearer.assertion.private.key.file"] == "/keys/kafka.pem"


def test_checksums_are_verified_unless_disabled(load_config):
    assert build_consumer_config(load_config(), "g")["check.crcs"] is True
    assert build_consumer_config(load_config(kafka_check_crcs="false"), "g")["check.crcs"] == "false"


def test_configured_property_overrides_the_default(load_config):
    settings = load_config(kafka_session_timeout_ms=6000, kafka_compression_type="zstd", kafka_acks="ALL")

    assert build_consumer_config(settings, "g")["session.timeout.ms"] == "6000"
    assert settings.session_timeout_s == 6
    assert build_producer_config(settings).items() >= {"compression.type": "zstd", "acks": "all"}.items()


@pytest.mark.parametrize("protocol", ["classic", "Consumer"])
def test_clients_can_be_built_for_both_group_protocols(load_config, protocol):
    settings = load_config(kafka_group_protocol=protocol, kafka_session_timeout_ms=6000)

    validate_client_config(settings)

    assert build_consumer_config(settings, "g")["group.protocol"] == protocol.lower()


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ({"kafka_security_protocol": "ssl", "kafka_ssl_ca_location": "/no/ca.pem"}, "ssl.ca.location"),
        ({"kafka_max_poll_interval_ms": 1000}, "max.poll.interval.ms"),
    ],
)
def test_client_construction_error_is_reported_at_startup(load_config, values, expected):
    with pytest.raises(SetupError, match=expected):
        validate_client_config(load_config(**values))


def test_token_hook_import_error_names_the_variable(load_config):
    with pytest.raises(SetupError, match="SIDECAR_TOKEN_HOOK=nowhere:token: cannot load the hook"):
        build_admin_config(load_config(token_hook="nowhere:token", **OAUTH_SETTINGS))


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("raise OSError('no token today')", "OSError: no token today"),
        ("return 'hunter2'", "expected (token, expiry)"),
        ("return 'hunter2', 600", "Unix time in seconds"),
        ("return 'hunter2', time.time() * 1000", "Unix time in seconds"),
    ],
)
def test_token_hook_without_a_valid_token_is_refused_at_startup(
    load_config, tmp_path, monkeypatch, body, cause
):
    module = f"hook{abs(hash(body))}"
    (tmp_path / f"{module}.py").write_text(f"import time\ndef token(config): {body}")
    monkeypatch.syspath_prepend(tmp_path)

    with pytest.raises(SetupError) as error_info:
        validate_client_config(load_config(token_hook=f"{module}:token", **OAUTH_SETTINGS))

    assert cause in str(error_info.value)
    assert "hunter2" not in str(error_info.value)


def test_msk_hook_signs_for_the_region_and_returns_expiry_in_seconds(load_config, monkeypatch):
    variables = {
        "REGION": "eu-west-1",
        "ACCESS_KEY_ID": "a",
        "SECRET_ACCESS_KEY": "b",
        "EC2_METADATA_DISABLED": "true",
    }
    for name, value in variables.items():
        monkeypatch.setenv(f"AWS_{name}", value)

    token, expiry_s = build_admin_config(load_config(token_hook="MSK", **OAUTH_SETTINGS))["oauth_cb"](None)

    assert base64.urlsafe_b64decode(token + "==").startswith(
        b"https://kafka.eu-west-1.amazonaws.com/?Action="
    )
    assert 0 < expiry_s - time.time() <= 900


def test_msk_hook_requires_a_region_at_startup(load_config, monkeypatch):
    monkeypatch.delenv("AWS_REGION", raising=False)
    monkeypatch.delenv("AWS_DEFAULT_REGION", raising=False)

    with pytest.raises(SetupError, match="set AWS_REGION"):
        build_admin_config(load_config(token_hook="msk", **OAUTH_SETTINGS))


@pytest.mark.parametrize(
    ("code", "text", "expected_message"),
    [
        (KafkaError._TRANSPORT, "Receive failed: SSL alert number 46", "TLS failed"),
        (KafkaError.GROUP_AUTHORIZATION_FAILED, "{}", "Read and Describe on the group billing"),
        (KafkaError.CLUSTER_AUTHORIZATION_FAILED, "", "Write on the topic prefix `billing.`"),
    ],
)
def test_kafka_error_description_names_the_cause(load_config, code, text, expected_message):
    assert expected_message in describe_error(KafkaError(code, text), load_config())


def test_unreachable_broker_error_names_the_address(load_config):
    assert describe_error(KafkaError(KafkaError._ALL_BROKERS_DOWN), load_config()).startswith(
        "no broker responds at kafka:9092"
    )
