"""Reads what Kafka holds about newly assigned partitions. It blocks, and decides nothing."""

from collections.abc import Callable
from contextlib import closing
from datetime import UTC, datetime

from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import AdminClient

from sidecar.config import FlowSettings
from sidecar.core.model import topic_names
from sidecar.core.model.migration import list_old_partitions
from sidecar.core.model.record import PartitionId
from sidecar.core.model.recovery import CommittedOffset, RecoveryInput
from sidecar.kafka import offsets
from sidecar.kafka.admin import TIMEOUT_S
from sidecar.kafka.checkpoint_store import CheckpointReader
from sidecar.kafka.partition_scanner import PartitionScanner

type LaterTopicCheck = Callable[[str, str], bool]
"""Whether the topic with this name and id appeared after the group began, so SIDECAR_START is ignored."""


class RecoveryReader:
    def __init__(
        self,
        admin: AdminClient,
        settings: FlowSettings,
        describe_topics: offsets.DescribeTopics,
        state_partition_count: int,
    ) -> None:
        self._admin = admin
        self._settings = settings
        self._describe_topics = describe_topics
        self._state_partition_count = state_partition_count

    def read_partitions(
        self, partitions: list[PartitionId], is_later_topic: LaterTopicCheck
    ) -> list[RecoveryInput]:
        """Omit the partitions that have no leader now."""
        with closing(PartitionScanner(self._settings)) as scanner:
            inputs = self._read_commits(scanner, partitions, is_later_topic)
            self._read_checkpoints(scanner, inputs)
        for recovery in inputs:
            self._read_oldest_copy_offset(recovery)
        self._read_internal_ranges(inputs)
        return inputs

    def _read_commits(
        self, scanner: PartitionScanner, partitions: list[PartitionId], is_later_topic: LaterTopicCheck
    ) -> list[RecoveryInput]:
        topics = self._describe_topics(self._admin, {partition.topic for partition in partitions})
        commits = offsets.get_committed_offsets(scanner.consumer, offsets.list_partitions(topics))
        end_offsets = offsets.get_end_offsets(
            self._admin, [each for each in partitions if each.topic in topics]
        )
        high_watermarks = offsets.get_high_watermarks(self._admin, end_offsets)
        if not high_watermarks:
            raise KafkaException(
                KafkaError(KafkaError.LEADER_NOT_AVAILABLE, f"{partitions[0]} has no leader")
            )
        initial_counts = {
            name: 0 if is_later_topic(name, topic.id) else topic.partition_count
            for name, topic in topics.items()
        }
        for partition, (_, metadata) in commits.items():
            if metadata:
                initial_counts[partition.topic] = min(
                    initial_counts[partition.topic], metadata.initial_partition_count
                )
        start_offsets = self._read_start_offsets(
            [each for each in end_offsets if each not in commits], initial_counts
        )
        cluster_id = scanner.get_cluster_id()
        return [
            RecoveryInput(
                partition,
                cluster_id,
                topics[partition.topic].id,
                initial_counts[partition.topic],
                commits.get(partition) or CommittedOffset(start_offsets[partition], None),
                end_offsets[partition],
                high_watermark,
            )
            for partition, high_watermark in high_watermarks.items()
        ]

    def _read_start_offsets(
        self, partitions: list[PartitionId], initial_counts: dict[str, int]
    ) -> dict[PartitionId, int]:
        """SIDECAR_START skips nothing in a partition that was added after the group began."""
        start = self._settings.start
        skipping = [
            each for each in partitions if start != "earliest" and each.number < initial_counts[each.topic]
        ]
        start_offsets = offsets.list_offsets(self._admin, set(partitions) - set(skipping), offsets.EARLIEST)
        start_offsets |= offsets.list_offsets(self._admin, skipping, offsets.LATEST, read_committed=True)
        if isinstance(start, datetime):
            start_offsets |= offsets.list_offsets(
                self._admin, skipping, offsets.build_timestamp_spec(start), strict=True
            )
        if len(start_offsets) < len(partitions):
            raise KafkaException(KafkaError(KafkaError.LEADER_NOT_AVAILABLE, "a start offset is unknown"))
        return start_offsets

    def _read_checkpoints(self, scanner: PartitionScanner, inputs: list[RecoveryInput]) -> None:
        locations = {
            recovery.partition: metadata.checkpoint_location
            for recovery in inputs
            if (metadata := recovery.committed.metadata) and metadata.checkpoint_location
        }
        without_metadata = {recovery.partition for recovery in inputs if not recovery.committed.metadata}
        if not (locations or without_metadata):
            return
        reader = CheckpointReader(self._admin, scanner, self._state_partition_count)
        if without_metadata:
            locations |= reader.find_latest_locations(without_metadata.__contains__)
        checkpoints = reader.read_checkpoints(locations.values())
        for recovery in inputs:
            if (location := locations.get(recovery.partition)) and location in checkpoints:
                recovery.checkpoint_location, recovery.checkpoint = location, checkpoints[location]

    def _read_oldest_copy_offset(self, recovery: RecoveryInput) -> None:
        metadata = recovery.committed.metadata
        if metadata and metadata.oldest_copy_ms and metadata.cluster_id != recovery.cluster_id:
            # One millisecond earlier, because the conversion through a float may round up.
            spec = offsets.build_timestamp_spec(
                datetime.fromtimestamp((metadata.oldest_copy_ms - 1) / 1000, UTC)
            )
            timestamp_offsets = offsets.list_offsets(self._admin, [recovery.partition], spec, strict=True)
            recovery.oldest_copy_offset = timestamp_offsets.get(recovery.partition, recovery.end_offset)

    def _read_internal_ranges(self, inputs: list[RecoveryInput]) -> None:
        """A partition without a leader is omitted, unless recovery requires its offset range."""
        topics = self._admin.list_topics(timeout=TIMEOUT_S).topics
        inbox = topic_names.get_inbox_partition(self._settings.get_topic_prefix())
        required: dict[PartitionId, set[PartitionId]] = {}
        optional = {inbox}
        for recovery in inputs:
            metadata, checkpoint = recovery.committed.metadata, recovery.checkpoint
            partitions = set(list_old_partitions(recovery, self._settings.group, topics.keys()))
            required[recovery.partition] = partitions
            if checkpoint:
                optional.update(run.partition for entry in checkpoint.logs for run in entry.extent_runs)
            elif metadata and metadata.checkpoint_location:
                partitions.update(metadata.reservations)

        def read_ranges(partitions: set[PartitionId], *, strict: bool) -> dict[PartitionId, tuple[int, int]]:
            existing = {
                each
                for each in partitions
                if each.topic in topics and each.number in topics[each.topic].partitions
            }
            starts = offsets.list_offsets(self._admin, existing, offsets.EARLIEST, strict=strict)
            ends = offsets.list_offsets(self._admin, starts, offsets.LATEST, strict=strict)
            return dict.fromkeys(partitions - existing, (0, 0)) | {
                each: (starts[each], ends[each]) for each in ends
            }

        optional_ranges = read_ranges(optional, strict=False)
        required_ranges = read_ranges({*each for each in required.values()}, strict=True)
        for recovery in inputs:
            recovery.internal_ranges = optional_ranges | {
                each: required_ranges[each] for each in required[recovery.partition]
            }
