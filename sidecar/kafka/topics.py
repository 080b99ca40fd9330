"""Creates the internal topics and adds partitions to them.

Each function blocks with a timeout, and several pods may call it concurrently.
A KafkaException means that no broker responded or that a request failed. The caller may retry.
"""

import time
from collections.abc import Mapping
from concurrent.futures import Future
from typing import Any

from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewPartitions, NewTopic

from sidecar.core.model.policy import Policy
from sidecar.errors import SetupError
from sidecar.kafka.admin import AUTHORIZATION_ERRORS, TIMEOUT_S, collect_results, describe_topics
from sidecar.kafka.topic_requirements import TopicRequirement, get_config_warnings, get_topic_requirements

_CONFIG_ERRORS = (KafkaError.POLICY_VIOLATION, KafkaError.INVALID_CONFIG)
_LEADER_POLL_INTERVAL_S = 0.02


def ensure_internal_topics(admin: AdminClient, policy: Policy) -> list[str]:
    """Provision the topics that `policy` requires, wait for their leaders, and return warnings."""
    requirements = get_topic_requirements(admin, policy)
    errors = provision_topics(admin, requirements)
    if any(item.topic.name in errors and not item.is_optional for item in requirements):
        raise SetupError("\n".join([*errors.values(), "`sidecar topics` lists the required topics."]))
    provisioned = [item for item in requirements if item.is_unmet and item.topic.name not in errors]
    _wait_for_leaders(admin, _get_partition_counts(provisioned))
    return [*errors.values(), *(warning for item in requirements for warning in get_config_warnings(item))]


def provision_topics(
    admin: AdminClient, requirements: list[TopicRequirement], *, validate_only: bool = False
) -> dict[str, str]:
    """Create missing topics and partitions. Return an error message for each topic that fails."""
    options = {
        "request_timeout": 3 * TIMEOUT_S,
        "operation_timeout": 2 * TIMEOUT_S,
        "validate_only": validate_only,
    }
    missing = [item for item in requirements if not item.actual]
    partition_counts = _get_partition_counts([item for item in requirements if item.has_too_few_partitions])
    return _create_topics(admin, missing, options) | _add_partitions(admin, partition_counts, options)


def _get_partition_counts(requirements: list[TopicRequirement]) -> dict[str, int]:
    return {item.topic.name: item.expected.partition_count for item in requirements}


def _create_topics(
    admin: AdminClient, requirements: list[TopicRequirement], options: dict[str, Any]
) -> dict[str, str]:
    """Create each topic with the first of its acceptable configs that the broker does not reject."""
    errors: dict[str, KafkaError] = {}
    attempts = [(item, item.list_acceptable_configs()) for item in requirements]
    while attempts:
        request = [
            NewTopic(
                item.topic.name,
                item.expected.partition_count,
                item.expected.replication_factor,
                config=configs.pop(0),
            )
            for item, configs in attempts
        ]
        new_errors = _collect_errors(admin.create_topics(request, **options), KafkaError.TOPIC_ALREADY_EXISTS)
        rejected_names = {name for name, error in new_errors.items() if error.code() in _CONFIG_ERRORS}
        attempts = [
            (item, configs) for item, configs in attempts if configs and item.topic.name in rejected_names
        ]
        for item, _ in attempts:
            del new_errors[item.topic.name]
        errors |= new_errors
    return {name: _describe_create_error(name, error) for name, error in errors.items()}


def _describe_create_error(topic: str, error: KafkaError) -> str:
    if error.code() in AUTHORIZATION_ERRORS:
        return f"The internal topic {topic} does not exist, and the Create ACL on it is missing."
    message = f"The internal topic {topic} cannot be created: {error.str()}"
    # Kafka refuses a name that differs from an existing one only in dots and underscores.
    return (
        f"{message}; set another SIDECAR_TOPIC_PREFIX."
        if error.code() == KafkaError.TOPIC_EXCEPTION
        else message
    )


def _add_partitions(
    admin: AdminClient, partition_counts: dict[str, int], options: dict[str, Any]
) -> dict[str, str]:
    if not partition_counts:
        return {}
    request = [NewPartitions(name, count) for name, count in partition_counts.items()]
    errors = _collect_errors(admin.create_partitions(request, **options), KafkaError.INVALID_PARTITIONS)
    return {
        name: f"{name} cannot grow to SIDECAR_INTERNAL_PARTITIONS={partition_counts[name]}: "
        + ("the Alter ACL on it is missing." if error.code() in AUTHORIZATION_ERRORS else error.str())
        for name, error in errors.items()
    }


def _collect_errors(futures: Mapping[str, Future[Any]], already_done_code: int) -> dict[str, KafkaError]:
    """Return the error of each topic. `already_done_code` means that another pod made the same change."""
    errors = {
        name: error
        for name, error in collect_results(futures).items()
        if error is not None and error.code() != already_done_code
    }
    for error in errors.values():
        if error.code() in (KafkaError.NOT_CONTROLLER, KafkaError.THROTTLING_QUOTA_EXCEEDED):
            raise KafkaException(error)
    return errors


def _wait_for_leaders(admin: AdminClient, partition_counts: dict[str, int]) -> None:
    deadline = time.monotonic() + 3 * TIMEOUT_S
    while partition_counts := _find_leaderless_topics(admin, partition_counts):
        if time.monotonic() > deadline:
            raise KafkaException(
                KafkaError(KafkaError.LEADER_NOT_AVAILABLE, f"{min(partition_counts)} has no leader")
            )
        time.sleep(_LEADER_POLL_INTERVAL_S)


def _find_leaderless_topics(admin: AdminClient, partition_counts: dict[str, int]) -> dict[str, int]:
    """Return the entries of `partition_counts` whose topic has fewer partitions with a leader."""
    return {
        name: partition_counts[name]
        for name, result in describe_topics(admin, list(partition_counts)).items()
        if isinstance(result, KafkaError)
        or sum(partition.leader is not None and partition.leader.id >= 0 for partition in result.partitions)
        < partition_counts[name]
    }
