"""Read-only topic queries. Each function blocks for at most `TIMEOUT_S` per request.

A KafkaException means that no broker responded or that a request failed. The caller may retry.
"""

from collections.abc import Iterable, Mapping
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

from confluent_kafka import KafkaError, KafkaException, TopicCollection
from confluent_kafka.admin import AdminClient, ConfigResource, ResourceType  # type: ignore[attr-defined]

TIMEOUT_S = 10
DEFAULT_MAX_MESSAGE_BYTES = 1_048_588
AUTHORIZATION_ERRORS = (KafkaError.TOPIC_AUTHORIZATION_FAILED, KafkaError.CLUSTER_AUTHORIZATION_FAILED)


@dataclass(frozen=True)
class TopicSpec:
    """The actual or expected layout and configuration of a topic."""

    partition_count: int
    replication_factor: int
    config: Mapping[str, str]
    """Empty without the DescribeConfigs ACL."""


def is_authorization_error(exception: KafkaException) -> bool:
    return exception.args[0].code() in AUTHORIZATION_ERRORS


def collect_results[Key](futures: Mapping[Key, Future[Any]]) -> dict[Key, Any]:
    """Wait for an admin request. Return the result or the broker's KafkaError for each key."""
    results = {}
    for key, future in futures.items():
        try:
            results[key] = future.result()
        except KafkaException as exception:
            error = exception.args[0]
            # Negative codes originate in the client, so no broker has responded.
            if error.code() < 0 or error.code() == KafkaError.REQUEST_TIMED_OUT:
                raise
            results[key] = error
    return results


def describe_topics(admin: AdminClient, topics: list[str], *, include_acls: bool = False) -> dict[str, Any]:
    """Return a TopicDescription or a KafkaError for each topic. Never triggers auto-creation."""
    if not topics:
        return {}
    return collect_results(
        admin.describe_topics(
            TopicCollection(topics), request_timeout=TIMEOUT_S, include_authorized_operations=include_acls
        )
    )


def list_existing_topics(admin: AdminClient, topics: list[str] | None = None) -> set[str]:
    """Return those of `topics`, by default of all topics, that exist and have the Describe ACL."""
    if topics is None:
        return set(admin.list_topics(timeout=TIMEOUT_S).topics)
    return {
        topic
        for topic, result in describe_topics(admin, topics).items()
        if not isinstance(result, KafkaError)
        or result.code() not in (KafkaError.UNKNOWN_TOPIC_OR_PART, *AUTHORIZATION_ERRORS)
    }


def get_topic_specs(admin: AdminClient, topics: list[str]) -> tuple[dict[str, TopicSpec], set[str]]:
    """Return the specs of the existing topics, and the names of those that lack the Describe ACL."""
    partitions_by_topic, unauthorized_topics = {}, set()
    for topic, result in describe_topics(admin, topics).items():
        if not isinstance(result, KafkaError):
            partitions_by_topic[topic] = result.partitions
        elif result.code() in AUTHORIZATION_ERRORS:
            unauthorized_topics.add(topic)
        elif result.code() != KafkaError.UNKNOWN_TOPIC_OR_PART:
            raise KafkaException(result)
    configs = _get_topic_configs(admin, list(partitions_by_topic))
    return {
        # The minimum, because a partition has extra replicas during a reassignment.
        topic: TopicSpec(
            len(partitions), min(len(partition.replicas) for partition in partitions), configs.get(topic, {})
        )
        for topic, partitions in partitions_by_topic.items()
    }, unauthorized_topics


def get_max_message_bytes(admin: AdminClient, topic: str) -> int:
    """Return the max.message.bytes of `topic`, or Kafka's default without the DescribeConfigs ACL."""
    config = _get_topic_configs(admin, [topic]).get(topic, {})
    return int(config.get("max.message.bytes", DEFAULT_MAX_MESSAGE_BYTES))


def get_retention_s(admin: AdminClient, topics: Iterable[str]) -> dict[str, float]:
    """Return the retention of each topic that deletes records by age and whose config is readable."""
    return {
        topic: int(config["retention.ms"]) / 1000
        for topic, config in _get_topic_configs(admin, list(topics)).items()
        if "delete" in config.get("cleanup.policy", "delete") and int(config.get("retention.ms", -1)) >= 0
    }


def _get_topic_configs(admin: AdminClient, topics: list[str]) -> dict[str, dict[str, str]]:
    if not topics:
        return {}
    resources = [ConfigResource(ResourceType.TOPIC, topic) for topic in topics]
    return {
        resource.name: {name: entry.value for name, entry in entries.items() if entry.value is not None}
        for resource, entries in collect_results(
            admin.describe_configs(resources, request_timeout=TIMEOUT_S)
        ).items()
        if not isinstance(entries, KafkaError)
    }
