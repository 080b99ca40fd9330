"""Offset and metadata queries. Each function blocks, and raises KafkaException after a timeout."""

from collections.abc import Callable, Iterable
from datetime import datetime
from time import monotonic, sleep
from typing import NamedTuple

from confluent_kafka import Consumer, IsolationLevel, KafkaError, KafkaException, TopicPartition
from confluent_kafka.admin import AdminClient, OffsetSpec  # type: ignore[attr-defined]  # public, but not in __all__

from sidecar.core.model.checkpoint import CommitMetadata, decode_commit_metadata
from sidecar.core.model.record import PartitionId
from sidecar.core.model.recovery import CommittedOffset
from sidecar.kafka.admin import TIMEOUT_S, collect_results, describe_topics

EARLIEST: OffsetSpec = OffsetSpec.earliest()  # type: ignore[no-untyped-call]
LATEST: OffsetSpec = OffsetSpec.latest()  # type: ignore[no-untyped-call]
_RETRY_DELAY_S = 0.05


class TopicMetadata(NamedTuple):
    id: str
    partition_count: int


DescribeTopics = Callable[[AdminClient, Iterable[str]], dict[str, TopicMetadata]]


def list_offsets(
    admin: AdminClient,
    partitions: Iterable[PartitionId],
    spec: OffsetSpec,
    *,
    read_committed: bool = False,
    strict: bool = False,
) -> dict[PartitionId, int]:
    """Return the offset for `spec` of each partition that has one.

    With `read_committed`, offsets do not exceed the last stable offset. With `strict`, an error for one
    partition raises KafkaException; otherwise that partition is omitted.
    """
    request = {TopicPartition(*partition): spec for partition in partitions}
    if not request:
        return {}
    isolation_level = IsolationLevel.READ_COMMITTED if read_committed else IsolationLevel.READ_UNCOMMITTED
    results = collect_results(
        admin.list_offsets(request, isolation_level=isolation_level, request_timeout=TIMEOUT_S)
    )
    if strict and (errors := [result for result in results.values() if isinstance(result, KafkaError)]):
        raise KafkaException(errors[0])
    return {
        PartitionId(partition.topic, partition.partition): result.offset
        for partition, result in results.items()
        if not isinstance(result, KafkaError) and result.offset >= 0
    }


def build_timestamp_spec(timestamp: datetime) -> OffsetSpec:
    spec: OffsetSpec = OffsetSpec.for_timestamp(int(timestamp.timestamp() * 1000))
    return spec


def get_end_offsets(admin: AdminClient, partitions: Iterable[PartitionId]) -> dict[PartitionId, int]:
    """Return the last stable offsets, where a read_committed consumer stops. Use them for the backlog."""
    return list_offsets(admin, partitions, LATEST, read_committed=True)


def get_high_watermarks(admin: AdminClient, partitions: Iterable[PartitionId]) -> dict[PartitionId, int]:
    """Return the end offsets including open transactions. Use them to validate a committed offset.

    An offset reset or a read_uncommitted consumer can commit beyond the last stable offset.
    """
    return list_offsets(admin, partitions, LATEST)


def get_committed_offsets(
    consumer: Consumer, partitions: Iterable[PartitionId]
) -> dict[PartitionId, CommittedOffset]:
    """Uses a consumer, because AdminClient can abort the process when the group coordinator disconnects."""
    offsets = {}
    for result in consumer.committed([TopicPartition(*partition) for partition in partitions], TIMEOUT_S):
        if result.error:
            raise KafkaException(result.error)
        if result.offset >= 0:
            partition = PartitionId(result.topic, result.partition)
            offsets[partition] = CommittedOffset(result.offset, _parse_commit_metadata(result))
    return offsets


def get_topic_metadata(admin: AdminClient, topics: Iterable[str]) -> dict[str, TopicMetadata]:
    """Return the metadata of the existing `topics`."""
    return {
        topic: TopicMetadata(str(result.topic_id), len(result.partitions))
        for topic, result in describe_topics(admin, list(topics)).items()
        if not isinstance(result, KafkaError)
    }


def get_topic_metadata_without_ids(admin: AdminClient, topics: Iterable[str]) -> dict[str, TopicMetadata]:
    """Like `get_topic_metadata`, for a broker without the admin API, such as the demo's mock cluster."""
    existing = admin.list_topics(timeout=TIMEOUT_S).topics
    return {
        topic: TopicMetadata("", len(existing[topic].partitions)) for topic in topics if topic in existing
    }


def list_partitions(metadata_by_topic: dict[str, TopicMetadata]) -> list[PartitionId]:
    return [
        PartitionId(topic, number)
        for topic, metadata in metadata_by_topic.items()
        for number in range(metadata.partition_count)
    ]


def list_nonempty_partitions(admin: AdminClient, topics: Iterable[str]) -> list[PartitionId]:
    """Return the partitions of the existing `topics` whose start offset is below their end offset."""
    partitions = list_partitions(get_topic_metadata(admin, topics))
    start_offsets = _wait_for_offsets(admin, partitions, EARLIEST)
    end_offsets = _wait_for_offsets(admin, partitions, LATEST)
    return [partition for partition in partitions if start_offsets[partition] < end_offsets[partition]]


def _wait_for_offsets(
    admin: AdminClient, partitions: list[PartitionId], spec: OffsetSpec
) -> dict[PartitionId, int]:
    """Retries, because the metadata names a new partition's leader before that broker serves it."""
    deadline = monotonic() + TIMEOUT_S
    while monotonic() < deadline:
        if len(results := list_offsets(admin, partitions, spec)) == len(partitions):
            return results
        sleep(_RETRY_DELAY_S)
    return list_offsets(admin, partitions, spec, strict=True)


def _parse_commit_metadata(commit: TopicPartition) -> CommitMetadata | None:
    try:
        return decode_commit_metadata(commit.metadata)
    except UnicodeDecodeError:  # the binding reads past the end of metadata that has no NUL terminator
        return None
