import json
from concurrent.futures import Future, ThreadPoolExecutor

import pytest
from confluent_kafka import KafkaError, KafkaException

from sidecar.errors import SetupError
from sidecar.kafka.admin import get_max_message_bytes, get_retention_s, get_topic_specs
from sidecar.kafka.topic_ownership import prepare_internal_topics
from tests.cli.settings import build_settings
from tests.fixtures.ports import find_free_port


@pytest.fixture
def ensure_topics(kafka, group):
    return lambda topics, **settings: prepare_internal_topics(
        kafka.admin, build_settings(kafka, group=group, topics=topics, **settings)
    )


def test_listing_creates_nothing_and_create_creates_the_listed_topics(kafka, group, run_cli):
    top_topic, low_topic = kafka.create_unique_topic(partitions=3), kafka.create_unique_topic()
    settings = {"topics": f"{top_topic},{low_topic}", "retry_delays": "60s"}

    entries = [json.loads(line) for line in run_cli("topics", "--json", **settings).stdout.splitlines()]
    assert {entry["state"] for entry in entries} == {"missing"}
    assert kafka.get_partition_counts(group) == {}

    created = run_cli("topics", "--create", **settings)
    assert (created.returncode, created.stderr, created.stdout.count("created")) == (0, "", len(entries))
    assert kafka.get_partition_counts(group) == {entry["name"]: entry["partitions"] for entry in entries}
    assert {entry["name"].removeprefix(f"{group}."): entry["partitions"] for entry in entries} == {
        **dict.fromkeys(("retry.1m", "held", "tier2", "state"), 4),
        **dict.fromkeys(("inbox", "dead", "resolved", "control"), 1),
    }


def test_one_attempt_requires_no_retry_topic(kafka, group, ensure_topics):
    ensure_topics(kafka.create_unique_topic(), max_attempts=1)

    suffixes = {name.removeprefix(f"{group}.") for name in kafka.get_partition_counts(group)}
    assert suffixes == {"held", "inbox", "state", "dead", "resolved", "control"}


def test_names_are_listed_without_a_broker(group, run_cli):
    result = run_cli("topics", brokers=f"127.0.0.1:{find_free_port()}", topics="pay")

    assert result.returncode == 0
    assert f"{group}.retry.5s" in result.stdout.split()
    assert "no broker responds" in result.stderr


def test_internal_topics_have_unlimited_retention_and_fit_the_largest_record(kafka, group, ensure_topics):
    topic = kafka.create_unique_topic(
        config={"max.message.bytes": str(20 * 2**20), "cleanup.policy": "compact"}
    )

    assert ensure_topics(topic) == []

    specs, _ = get_topic_specs(kafka.admin, [f"{group}.held", f"{group}.dead", f"{group}.state"])
    assert specs.pop(f"{group}.state").config["cleanup.policy"] == "compact"
    for config in (spec.config for spec in specs.values()):
        assert (config["cleanup.policy"], config["retention.ms"]) == ("delete", "-1")
        assert int(config["max.message.bytes"]) > 20 * 2**20


class HostedKafkaAdmin:
    """An AdminClient that refuses `max.message.bytes` above 8 MiB, and what MSK Serverless refuses."""

    def __init__(self, admin):
        self._admin = admin

    def __getattr__(self, name):
        return getattr(self._admin, name)

    def create_topics(self, topics, **options):
        if all(
            int(topic.config.get("max.message.bytes", 0)) <= 8 * 2**20
            and topic.config.keys().isdisjoint({"min.insync.replicas", "min.compaction.lag.ms"})
            for topic in topics
        ):
            return self._admin.create_topics(topics, **options)
        future = Future()
        future.set_exception(KafkaException(KafkaError(KafkaError.POLICY_VIOLATION)))
        return {topic.topic: future for topic in topics}


def test_size_limited_broker_gets_the_minimum_safe_message_size(kafka, group, ensure_topics):
    topic = kafka.create_unique_topic(config={"max.message.bytes": "2000000"})
    kafka.admin = HostedKafkaAdmin(kafka.admin)

    assert ensure_topics(topic) == []

    [spec] = get_topic_specs(kafka.admin, [f"{group}.dead"])[0].values()
    assert (spec.config["max.message.bytes"], spec.config["retention.ms"]) == ("2065536", "-1")


def test_size_limit_at_the_source_topics_size_is_accepted(kafka, group, ensure_topics):
    topic = kafka.create_unique_topic(config={"max.message.bytes": str(8 * 2**20)})
    kafka.admin = HostedKafkaAdmin(kafka.admin)

    ensure_topics(topic)

    assert get_max_message_bytes(kafka.admin, f"{group}.state") == 8 * 2**20


def test_topics_can_be_created_and_extended_concurrently(kafka, group, ensure_topics):
    topic = kafka.create_unique_topic()
    with ThreadPoolExecutor() as executor:
        for partition_count in (2, 5, 3):
            futures = [
                executor.submit(ensure_topics, topic, internal_partitions=partition_count) for _ in range(3)
            ]
            assert [future.result() for future in futures] == [[]] * 3

    partition_counts = kafka.get_partition_counts(group)
    assert [partition_counts[f"{group}.{suffix}"] for suffix in ("retry.1s", "held", "inbox")] == [5, 5, 1]


def test_existing_topic_is_kept_with_a_warning_per_unsafe_setting(kafka, group, ensure_topics):
    topic = kafka.create_unique_topic()
    dead_topic = kafka.create_topic(
        f"{group}.dead", 3, {"cleanup.policy": "compact,delete", "retention.ms": "60000"}
    )

    warnings = ensure_topics(topic)

    assert [warning.rpartition("; ")[2] for warning in warnings] == [
        "set cleanup.policy=delete.",
        "set it to -1.",
        "set max.message.bytes=16777216.",
    ]
    assert kafka.get_partition_counts(dead_topic) == {dead_topic: 3}


def test_missing_source_topic_is_reported_and_nothing_is_created(kafka, group, ensure_topics):
    missing_topic = kafka.generate_name()

    with pytest.raises(SetupError, match=f"The topic {missing_topic} does not exist"):
        ensure_topics(f"{kafka.create_unique_topic()},{missing_topic}")
    assert kafka.get_partition_counts(group) == {}


def test_retention_is_reported_only_for_time_based_deletion(kafka):
    configs = [{"retention.ms": "90000"}, {"retention.ms": "-1"}, {"cleanup.policy": "compact"}]
    topics = [kafka.create_unique_topic(config=config) for config in configs]

    assert get_retention_s(kafka.admin, topics) == {topics[0]: 90}
