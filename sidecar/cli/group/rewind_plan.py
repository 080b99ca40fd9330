"""Decides the new offset of each partition in `sidecar group rewind`. It changes nothing.

A partition's pending copies are dropped if the origins of all of them will be read again. Otherwise they
stay pending, so that none is lost. An offset moves forward only with `--force`.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from datetime import datetime
from typing import Literal, NamedTuple

from sidecar.cli.group.copy_scan import scan_pending_copies
from sidecar.cli.group.snapshot import GroupSnapshot
from sidecar.cli.group.stored_partition import StoredPartition
from sidecar.core.model.record import PartitionId, Record
from sidecar.kafka import offsets
from sidecar.telemetry.formatting import format_count

type RewindTarget = Literal["earliest", "unprocessed"] | datetime


class PartitionRewind(NamedTuple):
    partition: StoredPartition
    offset: int
    pending_count: int
    keeps_copies: bool


class RewindPlan:
    def __init__(
        self, snapshot: GroupSnapshot, partitions: list[StoredPartition], target: RewindTarget, *, force: bool
    ) -> None:
        self._snapshot = snapshot
        self._partitions = {each.id: each for each in partitions}
        self._oldest_origins: dict[PartitionId, dict[PartitionId, int]] = defaultdict(dict)
        """By owner, the lowest origin offset of its pending copies in each source partition."""
        self._copy_counts: Counter[PartitionId] = Counter()
        self._unrecoverable_counts: Counter[PartitionId] = Counter()
        """By owner, the pending copies that reading the source again would not replace."""
        self.dead_letter_count = 0
        """The unresolved dead letters that `unprocessed` goes back to."""
        self._expired_dead_letter_count = 0
        self.lagging_count = 0
        """The partitions that stay at their offset, because they have not reached `target`."""
        self._scan_copies()
        self._offsets = self._find_offsets(target)
        for partition in partitions if not force else ():
            if self._offsets[partition.id] > partition.unread_offsets.start:
                self._offsets[partition.id] = partition.unread_offsets.start
                self.lagging_count += 1
        self.rewinds = [self._plan_partition(each) for each in partitions]

    def list_unreachable_records(self) -> Iterator[str]:
        """Describe the unprocessed records that no offset can make a plain consumer read."""
        if counts := self._unrecoverable_counts:
            yield (
                f"{format_count(counts.total(), 'pending record')}, such as of {min(counts)}, cannot be read "
                "from a topic of SIDECAR_TOPICS any more. "
                "Run the sidecar until `sidecar group drain` completes."
            )
        if self._expired_dead_letter_count:
            yield (
                f"{format_count(self._expired_dead_letter_count, 'dead letter')} cannot be read "
                "from the source any more. Replay or discard them with `sidecar dead`."
            )

    def _scan_copies(self) -> None:
        """A copy that is missing from its internal topic is unrecoverable, since its origin is unknown."""
        partitions = self._snapshot.partitions
        counts = Counter(
            {key: sum(log.pending_count for log in each.logs) for key, each in partitions.items()}
        )
        recoverable_counts: Counter[PartitionId] = Counter()
        for owner, log, record in scan_pending_copies(self._snapshot):
            counts[owner.id] += log.is_inbox
            if self._is_in_source(record):
                recoverable_counts[owner.id] += 1
                origins = self._oldest_origins[owner.id]
                origins[record.source] = min(origins.get(record.source, record.offset), record.offset)
        self._copy_counts = counts
        for key, count in (counts - recoverable_counts).items():
            if key in self._partitions or not partitions[key].is_subscribed:
                self._unrecoverable_counts[key] = count

    def _is_in_source(self, record: Record) -> bool:
        """A record that compaction removed counts too: any consumer may get only its key's newer record."""
        if (partition := self._partitions.get(record.source)) is None:
            return False
        metadata = partition.recovery.committed.metadata
        is_same_topic = metadata is None or metadata.topic_id == partition.recovery.topic_id
        return is_same_topic and record.offset in partition.retained_offsets

    def _find_offsets(self, target: RewindTarget) -> dict[PartitionId, int]:
        partitions = self._partitions
        if target == "earliest":
            return {key: each.retained_offsets.start for key, each in partitions.items()}
        if target == "unprocessed":
            return self._find_unprocessed_offsets()
        spec = offsets.build_timestamp_spec(target)
        end_offsets = {key: each.recovery.end_offset for key, each in partitions.items()}
        return end_offsets | offsets.list_offsets(
            self._snapshot.admin, partitions, spec, read_committed=True, strict=True
        )

    def _find_unprocessed_offsets(self) -> dict[PartitionId, int]:
        lowest_offsets = {key: each.unread_offsets.start for key, each in self._partitions.items()}
        for source, offset in (*origins.items() for origins in self._oldest_origins.values()):
            lowest_offsets[source] = min(lowest_offsets[source], offset)
        for dead_letter in self._snapshot.dead_letters.read_all_unresolved("Reading dead letters"):
            record = dead_letter.record
            if self._is_in_source(record):
                self.dead_letter_count += 1
                lowest_offsets[record.source] = min(lowest_offsets[record.source], record.offset)
            elif record.source in self._partitions:
                self._expired_dead_letter_count += 1
        return lowest_offsets

    def _plan_partition(self, partition: StoredPartition) -> PartitionRewind:
        offset, count = self._offsets[partition.id], self._copy_counts[partition.id]
        # A dead letter that blocks its key is in no log, and the key must stay blocked until it is read.
        failures = filter(None, partition.checkpoint.list_head_failures())
        keeps_copies = (
            self._unrecoverable_counts[partition.id] > 0
            or any(each < self._offsets[key] for key, each in self._oldest_origins[partition.id].items())
            or any(each.due_ms is None and each.origin_offset < offset for each in failures)
        )
        return PartitionRewind(partition, offset, count, keeps_copies)
