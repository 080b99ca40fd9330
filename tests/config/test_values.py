from datetime import UTC, datetime

import pytest
from hypothesis import HealthCheck, given, settings, strategies

from sidecar.config import Settings
from sidecar.config.environment import get_fields
from sidecar.core.model.policy import Bounds, Demote, Order, RoutePolicy, Watermark
from sidecar.errors import SetupError


def test_required_variables_yield_the_documented_defaults(load_config):
    config = load_config(topics="pay,logins+resets,ads")
    policy = config.build_policy()

    assert policy.topics == (("pay",), ("logins", "resets"), ("ads",))
    assert policy.weights == (16, 4, 1)
    assert [(bounds.lower, bounds.upper) for bounds in policy.bounds] == [(10, 60), (60, 300), (600, 3600)]
    assert policy.routes == (
        RoutePolicy("main", delays_ms=(5_000, 120_000, 600_000, 1_800_000), max_attempts=5),
    )
    assert (policy.order, policy.demote, policy.adaptive) == (Order.KEY, Demote.NEXT, True)
    assert (config.timeout_s, config.drain_s, config.session_timeout_s) == (30, 20, 15)
    assert (config.start, config.listen) == ("earliest", ("127.0.0.1", 8479))


@pytest.mark.parametrize(
    ("name", "text", "field", "expected"),
    [
        ("brokers", " a:1 , b:2,\r\n", "brokers", "a:1,b:2"),
        ("brokers", "[::1]:9092", "brokers", "[::1]:9092"),
        ("topics", " a + b ,\r\n c, ", "topics", (("a", "b"), ("c",))),
        ("topics", '["a", "b"]', "topics", (("a",), ("b",))),
        ("group", '"billing"', "group", "billing"),
        ("timeout", "500 MS", "timeout_s", 0.5),
        ("timeout", "1h 30m", "timeout_s", 5400),
        ("timeout", "1.5 seconds", "timeout_s", 1.5),
        ("timeout", "  ", "timeout_s", 30),
        ("drain", "0", "drain_s", 0),
        ("memory", "256Mi", "memory_bytes", 256 * 2**20),
        ("memory", "1G", "memory_bytes", 10**9),
        ("memory", "0.5 gib", "memory_bytes", 2**29),
        ("memory", "2.68435456e+08", "memory_bytes", 2**28),
        ("concurrency", "1e+03", "concurrency", 1000),
        ("order", " None\r", "order", Order.NONE),
        ("adaptive", "False", "adaptive", False),
        ("log_level", "warn", "log_level", "WARNING"),
        ("start", "LATEST", "start", "latest"),
        ("start", "2026-03-01 13:00+01:00", "start", datetime(2026, 3, 1, 12, tzinfo=UTC)),
        ("start", "2026-03-01", "start", datetime(2026, 3, 1, tzinfo=UTC)),
        ("listen", ":80", "listen", ("", 80)),
        ("listen", "80", "listen", ("127.0.0.1", 80)),
        ("listen", "[::]:80", "listen", ("::", 80)),
        ("retry_delays", "5s..1m*3", "retry_delays_ms", (5_000, 15_000, 45_000)),
        ("retry_delays", "100ms .. 900ms x 3, 1H,", "retry_delays_ms", (100, 300, 900, 3_600_000)),
        ("rate", "120 / min", "rate_per_s", 2),
        ("rate", "5/10s", "rate_per_s", 0.5),
        ("high_watermark", "5000 Records", "high_watermark", Watermark(5000, "records")),
        ("high_watermark", "64MiB", "high_watermark", Watermark(2**26, "bytes")),
        ("high_watermark", "90 %", "high_watermark", Watermark(0.9, "share")),
        ("congestion", "1000..5000", "congestion", (Bounds(1000, 5000, "records"),)),
        ("congestion", "0 .. 2s", "congestion", (Bounds(0, 2, "seconds"),)),
        ("priorities", "pay.* = 1, *=3,", "priorities", (("pay.*", 0), ("*", 2))),
        ("target", " HTTP://app/in\r", "target", "http://app/in"),
    ],
)
def test_value_accepts_common_notations(load_config, name, text, field, expected):
    assert getattr(load_config(**{name: text}), field) == expected


@pytest.mark.parametrize(
    ("name", "text", "expected_message"),
    [
        ("brokers", "kafka:port", "host:port"),
        ("brokers", "SASL_SSL://kafka:9092", "SIDECAR_KAFKA_SECURITY_PROTOCOL"),
        ("topic_prefix", "my group", "letters, digits"),
        ("topics", "a,b+a", "a is listed more than once"),
        ("topics", "pay,billing.dead", "an internal topic of this group"),
        ("topics", "pay,billing.pay.retry.7s", "an internal topic of this group"),
        ("topics", r"^cdc\..*", "* matches any text"),
        ("topics", ".*", "a regular expression"),
        ("target", "localhost:8080", "expected a URL"),
        ("target", "http://app:99999", "port from 1 to 65535"),
        ("target", "python:app", "python:module:function"),
        ("target", "skip", "every record would be skipped"),
        ("timeout", "30", "with its unit"),
        ("timeout", "1,5s", "with its unit"),
        ("timeout", "0s", "greater than 0"),
        ("concurrency", "2.5", "an integer"),
        ("concurrency", "0", "greater than or equal to 1"),
        ("order", "keys", "'key', 'partition' or 'none'"),
        ("adaptive", "maybe", "true or false"),
        ("start", "01/02/2026", "2026-03-01T12:00:00Z"),
        ("memory", "32MiB", "needs at least"),
        ("retry_delays", "1m..5s*2", "first..cap*factor"),
        ("retry_delays", "1s..1d*1.01", "at most 32 delays"),
        ("retry_delays", "0s", "1ms or more"),
        ("weights", "4,1", "1 in total"),
        ("priorities", "pay.*=0", "tiers from 1"),
        ("high_watermark", "0.8", "80%"),
        ("low_watermark", "90%", "less than SIDECAR_HIGH_WATERMARK"),
        ("congestion", "10..60s", "with its unit"),
        ("congestion", "1m..10s", "less than its upper bound"),
        ("congestion", "1s..2s,3s..4s", "at most 1"),
        ("rate", "50", "50/s"),
        ("listen", "localhost", "host:port"),
        ("ca_file", "/no/such.pem", "No such file"),
    ],
)
def test_invalid_value_is_refused_with_its_variable_and_the_cause(
    get_config_error, name, text, expected_message
):
    actual_message = get_config_error(**{name: text})

    assert actual_message.startswith(f"SIDECAR_{name.upper()}={text}: ")
    assert expected_message in actual_message


def test_minimum_memory_includes_the_optional_libraries(get_config_error):
    message = get_config_error(memory="128MiB", schema_registry_url="http://registry.test", filter="true")

    assert "needs at least 156MiB" in message


def test_priorities_add_tiers_and_omitted_bounds_keep_their_default(load_config):
    policy = load_config(priorities="a=1,*=3", congestion="500ms..2s").build_policy()

    assert policy.weights == (16, 4, 1)
    assert [(bounds.lower, bounds.upper) for bounds in policy.bounds] == [(0.5, 2), (60, 300), (600, 3600)]


@pytest.mark.parametrize(
    ("high", "low"), [("800 records", Watermark(300, "records")), ("25%", Watermark(0.09375, "share"))]
)
def test_unset_low_watermark_derives_from_the_high_watermark(load_config, high, low):
    assert load_config(high_watermark=high).build_policy().low_watermark == low


def test_internal_topic_name_over_the_length_limit_is_refused(load_config, get_config_error):
    load_config(group="g" * 239, topics="t" * 249)
    load_config(group="g" * 240, topic_prefix="billing")

    assert "set a prefix that is shorter by 1" in get_config_error(group="g" * 240)


@pytest.mark.parametrize(
    ("group", "expected_prefix"),
    [("Billing.eu_1-", "Billing.eu_1-"), ("a b", "a-b-c8687a08"), ("$Default", "Default-8159567a")],
)
def test_default_topic_prefix_is_stable(load_config, group, expected_prefix):
    assert load_config(group=group).get_topic_prefix() == expected_prefix


def test_source_topic_may_start_with_the_group_name(load_config):
    assert load_config(topics="billing.created").topics == (("billing.created",),)


FRAGMENTS = [
    *"015.,+*=%:/-e{}[]\"' \n\0é٣²",
    "..",
    "s",
    "ms",
    "Mi",
    "records",
    "9" * 30,
    "e99",
    "http://",
    "whsec_",
]


@settings(derandomize=True, max_examples=600, deadline=None, suppress_health_check=list(HealthCheck))
@given(
    strategies.sampled_from(sorted(get_fields(Settings))),
    strategies.lists(strategies.sampled_from(FRAGMENTS)),
)
def test_any_text_is_parsed_or_refused_with_its_variable(load_config, name, fragments):
    try:
        assert load_config(**{name: "".join(fragments)}).build_policy().routes
    except SetupError as error:
        assert str(error).startswith("SIDECAR_")
