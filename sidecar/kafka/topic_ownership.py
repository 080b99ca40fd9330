"""Keeps a group from using a topic that another group or an application owns.

A group claims each of its topics once, with a record in its state topic. Before that, the topic must
be empty or hold this group's records. A foreign record that arrives later does not revoke the claim.
"""

import re
from collections import Counter
from contextlib import closing
from functools import cached_property
from itertools import islice

from confluent_kafka import KafkaError, KafkaException, Producer
from confluent_kafka.admin import AdminClient

from sidecar.config import FlowSettings, GroupSettings
from sidecar.config.internal_topics import list_internal_topics
from sidecar.core.model.record import PartitionId, Record
from sidecar.core.model.topic_names import DEAD, RESOLVED, STATE, get_internal_topic
from sidecar.core.model.topic_patterns import find_format_1_topics, list_group_prefixes, list_stems
from sidecar.errors import SetupError
from sidecar.kafka import offsets
from sidecar.kafka.admin import TIMEOUT_S, is_authorization_error, list_existing_topics
from sidecar.kafka.config import build_producer_config
from sidecar.kafka.copy_headers import GROUP_HEADER
from sidecar.kafka.partition_scanner import PartitionScanner
from sidecar.kafka.topics import ensure_internal_topics

_CLAIM_PARTITION = 0
_CLAIM_KEY = re.compile(rb"owner ([\w.-]+) (.+)")
_SOURCE_KEY = re.compile(rb"source ([\w.-]+)")
_CHECKPOINT_KEY = re.compile(rb"[\w.-]+/\d+ .+")
_RESOLUTION = re.compile(rb'\{"version":\d+,"topic_id":')
_SAMPLE_RECORD_COUNT, _SAMPLE_PARTITION_COUNT = 100, 8


def verify_internal_topics(admin: AdminClient, settings: FlowSettings) -> None:
    """Raise SetupError if a readable internal topic has another owner. Blocks, and changes nothing."""
    try:
        with closing(TopicOwnership(admin, settings)) as ownership:
            ownership.verify_topics([topic.name for topic in list_internal_topics(settings.build_policy())])
    except KafkaException as exception:
        if not is_authorization_error(exception):
            raise


def prepare_internal_topics(admin: AdminClient, settings: FlowSettings) -> list[str]:
    """Verify, provision and claim the internal topics, and return warnings. Blocks.

    Raises SetupError, before any change, if one of them has another owner.
    """
    policy = settings.build_policy()
    topics = [topic.name for topic in list_internal_topics(policy)]
    try:
        with closing(TopicOwnership(admin, settings)) as ownership:
            ownership.verify_topics(topics)
            warnings = ensure_internal_topics(admin, policy)
            ownership.claim_topics(topics)
    except KafkaException as exception:
        if not is_authorization_error(exception):
            raise
        # The broker's message names no topic.
        message = f"Read and Write are required on the topic prefix `{policy.topic_prefix}.`"
        raise KafkaException(KafkaError(exception.args[0].code(), message)) from None
    return warnings


class TopicOwnership:
    """Its methods block, and raise KafkaException if a request fails."""

    def __init__(self, admin: AdminClient, settings: GroupSettings) -> None:
        self._admin, self._settings = admin, settings
        self._group, self._prefix = settings.group, settings.get_topic_prefix()
        self._state_topic = get_internal_topic(self._prefix, STATE)
        self.scanner = PartitionScanner(settings)
        self.claimed_topic_ids: dict[str, str] = {}
        """By topic name. The ID excludes a later topic of the same name."""
        self.registered_sources: set[str] = set()

    @cached_property
    def cluster_topics(self) -> set[str]:
        return list_existing_topics(self._admin)

    def close(self) -> None:
        self.scanner.close()

    def verify_topics(self, topics: list[str]) -> None:
        """Read the claims. Raise SetupError if any of the existing `topics` has another owner."""
        self.read_claims()
        for topic in self._get_unclaimed_topic_ids(topics):
            if owner := self.find_other_owner(topic):
                raise self._build_error(topic, owner)

    def claim_topics(self, topics: list[str]) -> None:
        """Record that this group owns the existing `topics`, which must have been verified."""
        if topic_ids := self._get_unclaimed_topic_ids(topics):
            self._write_claims(topic_ids)
            # Of two groups that start at once, the one with the later claim fails here.
            self.read_claims()

    def read_claims(self) -> None:
        """Raise SetupError if the first claim in the state topic is another group's."""
        partition = PartitionId(self._state_topic, _CLAIM_PARTITION)
        if partition not in offsets.list_nonempty_partitions(self._admin, [self._state_topic]):
            return
        self.claimed_topic_ids, foreign_count = {}, 0
        for record in self.scanner.read_records(partition):
            key = record.key or b""
            if claim := _CLAIM_KEY.fullmatch(key):
                if (group := claim[2].decode(errors="replace")) == self._group:
                    self.claimed_topic_ids[claim[1].decode()] = (record.value or b"").decode(errors="replace")
                elif not self.claimed_topic_ids:
                    raise self._build_error(self._state_topic, f"the group {group!r}")
            elif source := _SOURCE_KEY.fullmatch(key):
                self.registered_sources.add(source[1].decode())
            elif not self.claimed_topic_ids and not _CHECKPOINT_KEY.fullmatch(key):
                foreign_count += 1
                if foreign_count > _SAMPLE_RECORD_COUNT:
                    return

    def find_other_owner(self, topic: str) -> str | None:
        """Describe the other owner of an unclaimed `topic`, if its name or its first records show one."""
        if group := self._find_other_format_1_group(topic):
            return f"the group {group!r}"
        record_counts = Counter(
            self._get_writer_group(topic, record)
            for partition in offsets.list_nonempty_partitions(self._admin, [topic])[:_SAMPLE_PARTITION_COUNT]
            for record in islice(self.scanner.read_records(partition), _SAMPLE_RECORD_COUNT)
        )
        if other_groups := [group for group in record_counts if group and group != self._group]:
            return f"the group {other_groups[0]!r}"
        return "another application" if record_counts[None] > record_counts[self._group] else None

    def _find_other_format_1_group(self, topic: str) -> str | None:
        """Return another group that has `topic` in format 1, judging by the names of its source topics."""
        topics = self.cluster_topics
        for group in list_group_prefixes(topic, topics):
            sources = find_format_1_topics(group, topics)
            group_topics = {name for name, source in sources.items() if source in topics}
            if group_topics:
                group_topics |= {get_internal_topic(group, suffix) for suffix in (STATE, DEAD, RESOLVED)}
            if group != self._group and topic in group_topics:
                return group
        return None

    def _get_writer_group(self, topic: str, record: Record) -> str | None:
        """Return the group that wrote `record`, or None if no sidecar did.

        Format 1 records name no group, but their topic's name starts with it.
        """
        headers, key, stems = dict(record.headers or ()), record.key or b"", list_stems(topic)
        if group := headers.get(GROUP_HEADER):
            return group.decode(errors="replace")
        if source := (headers.get("sidecar-topic") or b"").decode(errors="replace"):
            is_own = topic == get_internal_topic(self._group, DEAD) or f"{self._group}.{source}" in stems
            return self._group if is_own else stems[-1].removesuffix(f".{source}")
        if claim := _CLAIM_KEY.fullmatch(key):
            return claim[2].decode(errors="replace")
        if (
            _SOURCE_KEY.fullmatch(key)
            or _CHECKPOINT_KEY.fullmatch(key)
            or _RESOLUTION.match(record.value or b"")
        ):
            return self._group if stems[-1] == self._prefix and self.claimed_topic_ids else stems[-1]
        return None

    def _get_unclaimed_topic_ids(self, topics: list[str]) -> dict[str, str]:
        return {
            topic: metadata.id
            for topic, metadata in offsets.get_topic_metadata(self._admin, topics).items()
            if self.claimed_topic_ids.get(topic) != metadata.id
        }

    def _write_claims(self, topic_ids: dict[str, str]) -> None:
        errors: list[KafkaError | None] = []
        # A duplicate claim is harmless, and a producer ID would delay the start.
        producer = Producer(build_producer_config(self._settings) | {"enable.idempotence": False})
        producer.list_topics(self._state_topic, TIMEOUT_S)
        for topic, topic_id in topic_ids.items():
            producer.produce(
                self._state_topic,
                topic_id,
                f"owner {topic} {self._group}",
                _CLAIM_PARTITION,
                on_delivery=lambda error, _: errors.append(error),
            )
        if producer.flush(TIMEOUT_S):
            raise KafkaException(KafkaError(KafkaError._MSG_TIMED_OUT, self._state_topic))
        if error := next(filter(None, errors), None):
            raise KafkaException(error)

    def _build_error(self, topic: str, owner: str) -> SetupError:
        return SetupError(
            f"The topic {topic} belongs to {owner}, so the group {self._group!r} cannot use it. "
            f"Set SIDECAR_TOPIC_PREFIX to an unused prefix, such as {self._prefix}-sidecar."
        )
