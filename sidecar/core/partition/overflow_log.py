"""An overflow topic (`held` or `tier<n>`), from which each ordering key is read at its own pace.

A scan moves upwards and buffers the records of the requested keys, none of which has an unread record
below the scan offset. A key that is requested behind the scan waits for the next rewind. No record is
copied twice, and a blocked key costs the others only the time to skip its records.

The copies of a key that is blocked only briefly stay in the cache. If some are not there, the key joins
the next scan, so that it does not need one of its own after each failure.
"""

from collections.abc import Iterable
from typing import Any

from msgspec import Struct

from sidecar.core.model.checkpoint import NO_INDEX, LogEntry, PendingOffsets
from sidecar.core.model.offset_ranges import OffsetRanges
from sidecar.core.model.record import Record, RecordState
from sidecar.core.model.tuning import HOT_KEY_SHARE
from sidecar.core.partition.copy_cache import build_fetched_copy
from sidecar.core.partition.internal_log import MAX_REWIND_INTERVAL_S, InternalLog
from sidecar.core.partition.log import LogKind


class KeyRange(Struct, eq=False, gc=False):
    """The key's copies from `first_offset` to `last_offset` are pending."""

    ordering_key: bytes
    first_offset: int
    last_offset: int
    unread_offset: int
    """Its copies below this offset are completed, buffered or cached."""
    copy_count: int = 0
    buffered_bytes: int = 0
    is_paused: bool = False
    is_unblocked: bool = False
    """Nothing precedes its copies, so they may be buffered."""

    @property
    def needs_fetch(self) -> bool:
        return self.unread_offset <= self.last_offset


class OverflowLog(InternalLog):
    """`unread` covers only the unordered records. Ordered ones are pending through `key_ranges`."""

    kind = LogKind.OVERFLOW

    def __init__(self, min_tier: int, *log_arguments: Any) -> None:
        super().__init__(*log_arguments)
        self.min_tier = min_tier
        self.key_ranges: dict[bytes, KeyRange] = {}
        self.unordered_through = NO_INDEX
        """The order of the records up to this offset was lost with a checkpoint."""
        self._valid_offsets = OffsetRanges()
        self._copy_count = self._unordered_count = self._unordered_end = 0
        self._is_unordered_paused = False
        self._requested: dict[KeyRange, None] = {}
        self._requested_behind: dict[KeyRange, None] = {}
        self._requested_from_cache: dict[KeyRange, None] = {}
        self._prefetchable: dict[KeyRange, None] = {}
        self._exhausted_keys: list[bytes] = []
        self._scan_offset = self._rewound_from = self._scanned_count = 0
        self._rewind_at = 0.0

    @property
    def pending_count(self) -> int:
        return self._copy_count

    @property
    def is_empty(self) -> bool:
        return not self.key_ranges and super().is_empty

    @property
    def lowest_pending_offset(self) -> int:
        offsets = [each.first_offset for each in self.key_ranges.values() if each.copy_count]
        return min([*offsets, *self.uncompleted_records, *self.unread.boundaries[:1], self.end_offset])

    @property
    def next_read_offset(self) -> int:
        return self._scan_offset

    @property
    def _unordered_starts(self) -> list[int]:
        """The offset of the next unordered record to read, if there is one."""
        return [] if self._is_unordered_paused else self.unread.boundaries[:1]

    def needs_cached_records(self, now: float) -> bool:
        return bool(self._requested_from_cache)

    def is_offset_expected(self, offset: int) -> bool:
        return offset in self._valid_offsets

    def select_fetch_offset(self, now: float) -> int | None:
        starts = self._unordered_starts
        if not (self._requested or (starts and starts[0] >= self._scan_offset)):
            self._rewind_scan(now, is_scanning=False)
        elif self._scan_offset >= self._rewound_from and now >= self._rewind_at:
            self._rewind_scan(now, is_scanning=True)
        return self._scan_offset if self._requested or starts else None

    def request_key_read(self, ordering_key: bytes) -> bool:
        """Schedule the key's unread copies for reading. Return False if it has none."""
        key_range = self.key_ranges.get(ordering_key)
        if key_range is None:
            return False
        key_range.is_unblocked = not key_range.is_paused
        if self._cache.get_records(key_range):
            if not key_range.buffered_bytes:
                self._requested_from_cache[key_range] = None
                self._listener.on_log_changed(self)
            return True
        has_enough = key_range.buffered_bytes > self.quota.high_bytes * HOT_KEY_SHARE
        if key_range.needs_fetch and not (has_enough or key_range.is_paused or key_range in self._requested):
            is_ahead = (
                key_range.unread_offset >= self._scan_offset and key_range not in self._requested_behind
            )
            (self._requested if self._requested and is_ahead else self._requested_behind)[key_range] = None
            self._listener.on_log_changed(self)
        return key_range.needs_fetch

    def cache_last_copy(self, ordering_key: bytes, record: Record, *, is_retried_soon: bool) -> None:
        """Cache the copy of `record` that has just been appended, if it is its key's next to fetch."""
        key_range = self.key_ranges[ordering_key]
        is_needed_soon = is_retried_soon or self._cache.get_records(key_range)
        # Cached keys do not wait for a full quota, so they could keep it full and starve the others.
        if is_needed_soon and key_range.unread_offset == key_range.last_offset and not self.quota.is_full:
            self._cache_record(key_range, build_fetched_copy(record, self, key_range.last_offset))

    def handle_eviction(self, record: Record) -> None:
        assert record.ordering_key is not None
        key_range = self.key_ranges[record.ordering_key]
        key_range.unread_offset = record.log_offset
        self._requested.pop(key_range, None)
        self._prefetchable[key_range] = None
        if key_range in self._requested_from_cache and not self._cache.get_records(key_range):
            del self._requested_from_cache[key_range]
            self.request_key_read(record.ordering_key)

    def unload_key(self, ordering_key: bytes, records: list[Record], *, keep_cached: bool) -> None:
        """Make `records`, which are all buffered records of a blocked key, unread again."""
        key_range = self.key_ranges[ordering_key]
        for record in records:
            self._unbuffer_record(record)
            record.state = RecordState.DEQUEUED
        key_range.buffered_bytes, key_range.is_unblocked = 0, False
        self._requested_behind.pop(key_range, None)
        self._requested_from_cache.pop(key_range, None)
        if keep_cached:
            self._cache.prepend_records(key_range, records)
            self._prefetchable[key_range] = None
            return
        self._requested.pop(key_range, None)
        self._prefetchable.pop(key_range, None)
        if records := records + self._cache.pop_records(key_range):
            key_range.first_offset = key_range.unread_offset = records[0].log_offset

    def pause_key(self, ordering_key: bytes | None, records: list[Record]) -> None:
        """Unload `records`, and read no more of that key (None: unordered records) until it is resumed."""
        if ordering_key is not None:
            self.unload_key(ordering_key, records, keep_cached=False)
            self.key_ranges[ordering_key].is_paused = True
            return
        for record in records:
            self._unbuffer_record(record)
        self.unread = self.unread.merge_offsets(record.log_offset for record in records)
        self._is_unordered_paused = True

    def resume_keys(self, ordering_keys: Iterable[bytes | None]) -> None:
        for ordering_key in ordering_keys:
            if ordering_key is None:
                self._is_unordered_paused = False
                self._listener.on_log_changed(self)
            else:
                self.key_ranges[ordering_key].is_paused = False
                self.request_key_read(ordering_key)

    def remove_key(self, ordering_key: bytes) -> None:
        """The key has nothing left to read or complete, so any copies that it still counts are missing."""
        if key_range := self.key_ranges.pop(ordering_key, None):
            self._prefetchable.pop(key_range, None)
            if key_range.copy_count:
                self._report_missing_copies(key_range.copy_count)

    def pop_exhausted_keys(self) -> list[bytes]:
        """Return the keys whose last copies the scan did not find."""
        ordering_keys, self._exhausted_keys = self._exhausted_keys, []
        return ordering_keys

    def export_pending_offsets(self) -> PendingOffsets:
        return PendingOffsets.from_offsets([], self.unread.merge_offsets(self._list_unordered_offsets()))

    def export_entry(self) -> LogEntry:
        entry = super().export_entry()
        entry.valid_boundaries = list(self._valid_offsets.boundaries)
        entry.copy_count, entry.through_offset = self._copy_count, self.unordered_through
        return entry

    def restore_entry(self, entry: LogEntry) -> None:
        self._valid_offsets = OffsetRanges(entry.valid_boundaries)
        self._copy_count = self._unordered_count = entry.copy_count
        self.unordered_through = entry.through_offset
        super().restore_entry(entry)

    def restore_key_range(self, ordering_key: bytes, first_offset: int, last_offset: int, count: int) -> None:
        self.key_ranges[ordering_key] = KeyRange(ordering_key, first_offset, last_offset, first_offset, count)
        self._unordered_count -= count

    def check_unordered_copies(self) -> None:
        """Once no unordered record is unread, those that are not buffered are missing."""
        if not self.unread and (missing_count := self._unordered_count - len(self._list_unordered_offsets())):
            self._unordered_count -= missing_count
            self._report_missing_copies(missing_count)

    def close(self) -> None:
        for key_range in self.key_ranges.values():
            self._cache.pop_records(key_range)
        self._requested_from_cache.clear()
        super().close()

    def _list_unordered_offsets(self) -> list[int]:
        return [offset for offset, record in self.uncompleted_records.items() if record.ordering_key is None]

    def _report_missing_copies(self, count: int) -> None:
        self._copy_count -= count
        super()._report_missing_copies(max(count, 0))

    def _drop_below(self, offset: int) -> None:
        super()._drop_below(offset)
        self._valid_offsets.drop_below(offset)

    def _add_pending_offset(self, offset: int, record: Record) -> None:
        if self.is_empty:
            self._valid_offsets, self.unordered_through = OffsetRanges(), NO_INDEX
        self._valid_offsets.append_range(offset, offset + 1)
        self._copy_count += 1
        ordering_key = record.ordering_key
        if ordering_key is None:
            # One range also covers the ordered records in between, which keeps the checkpoint small.
            is_contiguous = bool(self.unread) and self.unread.stop == self._unordered_end
            self.unread.append_range(self._unordered_end if is_contiguous else offset, offset + 1)
            self._unordered_count += 1
            self._unordered_end = offset + 1
            return
        key_range = self.key_ranges.get(ordering_key)
        if key_range is None:
            key_range = self.key_ranges[ordering_key] = KeyRange(ordering_key, offset, offset, offset)
        if key_range.first_offset > key_range.last_offset:
            key_range.first_offset = offset
        if not key_range.needs_fetch:
            key_range.unread_offset = offset
        key_range.last_offset = offset
        key_range.copy_count += 1

    def _cache_record(self, key_range: KeyRange, record: Record) -> bool:
        """Return whether `record`, the key's next copy to fetch, fits into the cache."""
        if self._cache.free_bytes < record.size:
            self._prefetchable[key_range] = None
            return False
        record.log, key_range.unread_offset = self, record.log_offset + 1
        self._cache.append_record(key_range, record)
        return True

    def _on_record_removed(self, record: Record) -> None:
        super()._on_record_removed(record)
        self._copy_count -= 1
        if record.ordering_key is None:
            self._unordered_count -= 1
            return
        key_range = self.key_ranges[record.ordering_key]
        key_range.first_offset = record.log_offset + 1
        key_range.copy_count -= 1
        key_range.buffered_bytes -= record.size

    def _select_cached_records(self, capacity: tuple[float, float], now: float) -> list[Record]:
        """A key with no buffered record gets one at any `capacity`, because it is in memory already."""
        key_ranges, self._requested_from_cache = self._requested_from_cache, {}
        # Each key gets an equal part of what lies below the low watermark.
        free_bytes = (self.quota.low_bytes - self.quota.buffered_bytes) * HOT_KEY_SHARE / len(key_ranges)
        selected: list[Record] = []
        for key_range in key_ranges:
            count = self._count_admissible(self._cache.get_records(key_range), (free_bytes, capacity[1]))
            records = self._cache.pop_records(key_range, max(1, count))
            key_range.buffered_bytes = sum([record.size for record in records])
            selected += records
        return selected

    def _select_records(
        self, records: list[Record], start: int, stop: int, capacity: tuple[float, float], now: float
    ) -> list[Record]:
        if self._scan_offset < start:
            return []
        free_bytes, free_count = capacity
        reads_unordered = any(offset >= start for offset in self._unordered_starts)
        selected: list[Record] = []
        for record in records:
            if free_bytes <= 0 or len(selected) >= free_count:
                stop = record.log_offset
                break
            if record.log_offset <= self.unordered_through:
                record.ordering_key = None
            if (
                reads_unordered and record.log_offset in self.unread
                if record.ordering_key is None
                else self._advance_key(record.ordering_key, record)
            ):
                selected.append(record)
                free_bytes -= record.size
        if reads_unordered:
            self.unread.drop_below(stop)
        self._scan_offset = max(self._scan_offset, stop)
        self._scanned_count += len(records)
        # The records scanned since the last skip amortize its pass over the requested keys.
        if self._scanned_count * 4 >= len(self._requested) or self._scan_offset >= self.end_offset:
            self._skip_ahead()
        return selected

    def _advance_key(self, ordering_key: bytes, record: Record) -> bool:
        """Return whether `record` is the next unread copy of a requested key, and is to be buffered."""
        key_range = self.key_ranges.get(ordering_key)
        if (
            key_range is None
            or key_range not in self._requested
            or record.log_offset < key_range.unread_offset
        ):
            return False
        if not key_range.is_unblocked or self._cache.get_records(key_range):
            if not (self._cache_record(key_range, record) and key_range.needs_fetch):
                del self._requested[key_range]
            return False
        key_range.unread_offset = record.log_offset + 1
        key_range.buffered_bytes += record.size
        has_enough = key_range.buffered_bytes > self.quota.high_bytes * HOT_KEY_SHARE * 2
        if has_enough or not key_range.needs_fetch:
            del self._requested[key_range]
        return True

    def _skip_ahead(self) -> None:
        self._scanned_count = 0
        for key_range in [each for each in self._requested if each.last_offset < self._scan_offset]:
            del self._requested[key_range]
            key_range.unread_offset = key_range.last_offset + 1
            self._exhausted_keys.append(key_range.ordering_key)
        starts = [key_range.unread_offset for key_range in self._requested] + self._unordered_starts
        self._scan_offset = max(self._scan_offset, min(starts, default=0))

    def _rewind_scan(self, now: float, *, is_scanning: bool) -> None:
        starts = [key_range.unread_offset for key_range in self._requested_behind] + self._unordered_starts
        if not starts or (is_scanning and not self._requested_behind and starts[0] >= self._scan_offset):
            return
        for key_range in self._requested:
            key_range.unread_offset = max(key_range.unread_offset, self._scan_offset)
        if self._cache.free_bytes > self.quota.high_bytes:
            key_ranges, self._prefetchable = [each for each in self._prefetchable if each.needs_fetch], {}
            starts += [key_range.unread_offset for key_range in key_ranges]
            self._requested |= dict.fromkeys(key_ranges)
        self._rewound_from, self._rewind_at = self._scan_offset, now + MAX_REWIND_INTERVAL_S
        self._scan_offset = min(*starts, self._scan_offset) if is_scanning else min(starts)
        self._requested |= self._requested_behind
        self._requested_behind.clear()
