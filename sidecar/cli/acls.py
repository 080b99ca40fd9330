"""Checks a command's ACLs in advance, where the broker would report a missing one too late or never."""

from collections.abc import Collection, Iterable
from typing import Any

from confluent_kafka import KafkaError
from confluent_kafka.admin import AclOperation, AdminClient  # type: ignore[attr-defined]

from sidecar.config.internal_topics import list_named_source_topics
from sidecar.core.model.policy import Policy
from sidecar.core.model.topic_patterns import find_topic_tier
from sidecar.errors import SetupError
from sidecar.kafka.admin import describe_topics
from sidecar.kafka.checkpoint_store import open_checkpoint_reader
from sidecar.kafka.offsets import get_topic_metadata
from sidecar.kafka.partition_scanner import PartitionScanner


def list_denied_operations(description: Any, *operations: str) -> list[str]:
    """Return the ACL `operations`, such as `Read`, that a topic or group `description` does not authorize."""
    if description.authorized_operations is None:  # the broker does not report them
        return []
    return [
        name for name in operations if AclOperation[name.upper()] not in description.authorized_operations
    ]


def require_topic_acls(admin: AdminClient, topics: Iterable[str], *operations: str) -> dict[str, Any]:
    """Raise SetupError unless `operations` are authorized. Return what `describe_topics` does."""
    descriptions = describe_topics(admin, sorted(topics), include_acls=True)
    for topic, description in descriptions.items():
        if not isinstance(description, KafkaError):
            denied_operations = list_denied_operations(description, *operations)
        elif description.code() == KafkaError.TOPIC_AUTHORIZATION_FAILED:
            denied_operations = list(operations)
        else:
            continue
        if denied_operations:
            raise SetupError(f"Grant the {' and '.join(denied_operations)} ACL on topic {topic}.")
    return descriptions


def require_visible_sources(
    admin: AdminClient, scanner: PartitionScanner, policy: Policy, registered_topics: Collection[str]
) -> None:
    """Without the Describe ACL a topic appears not to exist, so its pending records would be overlooked."""
    subscribed_topics = {topic for topic in registered_topics if find_topic_tier(policy, topic) is not None}
    require_topic_acls(admin, {*subscribed_topics, *list_named_source_topics(policy)}, "Describe")
    unsubscribed_topics = {*registered_topics} - subscribed_topics
    if hidden_topics := unsubscribed_topics - get_topic_metadata(admin, unsubscribed_topics).keys():
        reader = open_checkpoint_reader(admin, scanner)
        sources = reader.find_reservations(lambda source: source.topic in hidden_topics)
        require_topic_acls(admin, {source.topic for source in sources}, "Describe")
