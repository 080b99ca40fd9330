"""A sequence of records that one source partition reads, and its pending offsets.

An offset is pending while it is `unread` or in `uncompleted_records`.
"""

from collections.abc import Iterable
from enum import Enum, auto
from typing import Protocol

from sidecar.core.model.checkpoint import PendingOffsets
from sidecar.core.model.memory_budget import BufferQuota
from sidecar.core.model.offset_ranges import OffsetRanges
from sidecar.core.model.record import Handle, PartitionId, Record
from sidecar.core.partition.copy_cache import CopyCache


class LogKind(Enum):
    SOURCE = auto()
    INBOX = auto()
    RETRY = auto()
    OVERFLOW = auto()
    ROUTE_OVERFLOW = auto()


class LogListener(Protocol):
    copy_cache: CopyCache

    def on_log_changed(self, log: PartitionLog) -> None:
        """Fetching from `log` may have to start, stop or move."""

    def on_copies_missing(self, count: int) -> None: ...

    def is_assigned(self, partition_id: PartitionId) -> bool: ...


class PartitionLog:
    kind: LogKind
    min_tier = 0
    """Its records are scheduled in this tier or a lower one."""
    has_short_delay = False
    """It is a retry log whose copies are due so soon that they, and those behind them, are cached."""

    def __init__(self, owner: Handle, suffix: str, quota: BufferQuota, listener: LogListener) -> None:
        """`owner` is the `PartitionState`. `suffix` is empty for the source."""
        self.owner = owner
        self.suffix = suffix
        self.quota = quota
        self.unread = OffsetRanges()
        self.uncompleted_records: dict[int, Record] = {}
        self.end_offset = 0
        """The log reaches at least this offset."""
        self.revision = 0
        """In an internal topic, it rises with each change to the pending offsets."""
        self.is_closed = False
        self.has_unverified_heads = False
        """An offset at which a deferred key expects its head may have been skipped."""
        self._listener = listener
        quota.add_log(self)

    @property
    def unread_count(self) -> int:
        """Includes the gaps left by transactions and compaction, until fetching has passed them."""
        return self.unread.count_offsets(self.end_offset)

    @property
    def pending_count(self) -> int:
        return self.unread_count + len(self.uncompleted_records)

    @property
    def is_empty(self) -> bool:
        return not (self.uncompleted_records or self.unread.boundaries)

    @property
    def is_idle(self) -> bool:
        """Whether its fetching stays as it is until `on_log_changed`, whatever the time and the quota."""
        return self.is_empty

    @property
    def lowest_pending_offset(self) -> int:
        return next(iter(self.uncompleted_records), self.unread.start if self.unread else self.end_offset)

    @property
    def oldest_timestamp_ms(self) -> int | None:
        """Of the pending records, if there are any and it is known."""
        record = next(iter(self.uncompleted_records.values()), None)
        return record.timestamp_ms if record and record.timestamp_ms >= 0 else None

    def needs_cached_records(self, now: float) -> bool:
        """Whether it is time to call `buffer_cached_records`."""
        return False

    def is_offset_pending(self, offset: int, ordering_key: bytes) -> bool:
        record = self.uncompleted_records.get(offset)
        return offset in self.unread if record is None else record.ordering_key == ordering_key

    def select_fetch_offset(self, now: float) -> int | None:
        """Return the offset from which to fetch, or None if nothing is needed now."""
        return self.unread.start if self.unread else None

    def buffer_records(
        self, records: list[Record], start: int, stop: int, capacity: tuple[float, float], now: float
    ) -> list[Record]:
        """Buffer and return those `records` that are pending and fit into `capacity` (bytes, count).

        `records` include all that are pending from the offset `start` up to `stop`.
        """
        return self._admit_records(self._select_records(records, start, stop, capacity, now))

    def buffer_cached_records(self, capacity: tuple[float, float], now: float) -> list[Record]:
        """As `buffer_records`, for the cached copies that are needed now."""
        return self._admit_records(self._select_cached_records(capacity, now))

    def release_record(self, record: Record) -> None:
        """Remove an uncompleted record that is now pending elsewhere, or dropped."""
        self._unbuffer_record(record)
        self._on_record_removed(record)

    def mark_heads_verified(self) -> None:
        self.has_unverified_heads = False

    def export_pending_offsets(self) -> PendingOffsets:
        return PendingOffsets.from_offsets(list(self.uncompleted_records), self.unread)

    def close(self) -> None:
        for record in list(self.uncompleted_records.values()):
            self._unbuffer_record(record)
        self.quota.remove_log(self)
        self.is_closed = True

    def _admit_records(self, records: list[Record]) -> list[Record]:
        self._listener.on_log_changed(self)
        uncompleted_records = self.uncompleted_records
        for record in records:
            record.log = self
            uncompleted_records[record.log_offset] = record
        self.quota.admit_records(len(records), sum([record.size for record in records]))
        return records

    def _select_cached_records(self, capacity: tuple[float, float], now: float) -> list[Record]:
        return []

    def _select_records(
        self, records: list[Record], start: int, stop: int, capacity: tuple[float, float], now: float
    ) -> list[Record]:
        # Reading has passed a pending offset that did not fit.
        if not self.unread or self.unread.start < start:
            return []
        if records and not self.unread.covers_range(records[0].log_offset, records[-1].log_offset):
            records = [record for record in records if record.log_offset in self.unread]
        free_bytes, free_count = capacity
        if len(records) > free_count or sum([record.size for record in records]) > free_bytes:
            count = self._count_admissible(records, capacity)
            if count < len(records):
                records, stop = records[:count], records[count].log_offset
        self._drop_unread(stop, len(records))
        return records

    def _drop_unread(self, stop: int, record_count: int) -> None:
        """The unread offsets below `stop` had `record_count` records."""
        unread_count = len(self.unread)
        self.unread.drop_below(stop)
        self._on_offsets_read(skipped_count=unread_count - len(self.unread) - record_count)

    @staticmethod
    def _count_admissible(records: Iterable[Record], capacity: tuple[float, float]) -> int:
        """Count the records that fit into `capacity`, and the one that exceeds it."""
        free_bytes, free_count = capacity
        count = 0
        for record in records:
            if free_bytes <= 0 or count >= free_count:
                break
            free_bytes, count = free_bytes - record.size, count + 1
        return count

    def _on_offsets_read(self, skipped_count: int) -> None:
        if skipped_count:
            self._report_missing_copies(skipped_count)
            self.has_unverified_heads = True

    def _report_missing_copies(self, count: int) -> None:
        self.revision += 1
        self._listener.on_copies_missing(count)

    def _unbuffer_record(self, record: Record) -> None:
        del self.uncompleted_records[record.log_offset]
        self.quota.release_records(1, record.size, are_completed=False)

    def _on_record_removed(self, record: Record) -> None:
        self.revision += 1


def complete_offsets(records: Iterable[Record]) -> None:
    """Remove `records`, of any logs, from their pending offsets. This is on the hot path."""
    log: PartitionLog | None = None
    count = size = 0
    for record in records:
        if record.log is not log:
            if record.log.is_closed:
                continue
            if log and log.quota is not record.log.quota:
                log.quota.release_records(count, size, are_completed=True)
                count = size = 0
            log = record.log
            uncompleted_records, is_internal = log.uncompleted_records, bool(log.suffix)
        del uncompleted_records[record.log_offset]
        if is_internal:
            record.log._on_record_removed(record)
        count += 1
        size += record.size
    if log:
        log.quota.release_records(count, size, are_completed=True)
