"""A retry topic. Its records become due in the order of their offsets, so only its head is watched.

Only the copies that an operator has made due are read out of that order.
"""

from collections.abc import Callable
from functools import partial
from itertools import takewhile
from typing import Any

from sidecar.core.model.checkpoint import NO_INDEX, DueRange, LogEntry, PendingOffsets
from sidecar.core.model.clock import MAX_CLOCK_SKEW_S, WallClock
from sidecar.core.model.offset_ranges import UNBOUNDED
from sidecar.core.model.record import Record
from sidecar.core.model.topic_names import parse_retry_delay_ms
from sidecar.core.model.tuning import IDLE_TICK_S
from sidecar.core.partition.copy_cache import build_fetched_copy
from sidecar.core.partition.due_ranges import DueRanges
from sidecar.core.partition.internal_log import InternalLog
from sidecar.core.partition.log import LogKind

# A copy is buffered this long before it is due. Buffering starts one tick later, so that a steady stream of
# retries is read in batches.
_LOOK_AHEAD_S = 2 * IDLE_TICK_S
# While memory is spare it is cached this long before, so that a first retry need not be fetched at all.
_CACHE_LOOK_AHEAD_S = 10.0


class RetryLog(InternalLog):
    kind = LogKind.RETRY

    def __init__(
        self, clock: WallClock, get_route_name: Callable[[Record], str], *log_arguments: Any
    ) -> None:
        super().__init__(*log_arguments)
        self._clock = clock
        self._delay_s = parse_retry_delay_ms(self.suffix) / 1000
        self.has_short_delay = self._delay_s <= _CACHE_LOOK_AHEAD_S
        self._cached_stop = 0
        """The unread copies below this offset are cached or missing."""
        self._uncached_due_ms = 0
        """A lower bound of the due time of the first other one."""
        self._evicted_offset = NO_INDEX
        self._capped_until_offset = self._due_cap_ms = 0
        self._due_ranges = DueRanges(get_route_name)

    @property
    def head_due_ms(self) -> int:
        """The due time of the first unread record; 0 if unknown."""
        records = self._cache.get_records(self)
        return records[0].due_ms if records else self._uncached_due_ms

    @property
    def due_offset(self) -> int | None:
        """The next offset to read out of order, if there is one."""
        return self._due_ranges.find_read_offset(self.unread) if self._due_ranges.ranges else None

    @property
    def needs_routes(self) -> bool:
        """Whether a command selects among the fetched records by their routes."""
        return any(each.route is not None for each in self._due_ranges.ranges)

    @property
    def next_read_offset(self) -> int:
        offset = self.due_offset
        return min(self.unread.find_member(self._cached_stop), self.end_offset) if offset is None else offset

    @property
    def lowest_pending_offset(self) -> int:
        return min([*self.uncompleted_records, *self.unread.boundaries[:1], self.end_offset])

    def add_due_range(self, due_range: DueRange) -> None:
        if not self.is_empty:
            self._uncached_due_ms, self._cached_stop = self.head_due_ms, 0
            self._cache.pop_records(self)
            self._due_ranges.add_range(due_range)
            self.revision += 1
            self._listener.on_log_changed(self)

    def drop_completed(self) -> None:
        super().drop_completed()
        if self._due_ranges.ranges:
            self._due_ranges.drop_completed(self.unread, self.uncompleted_records.values())

    def export_pending_offsets(self) -> PendingOffsets:
        return PendingOffsets.from_offsets([], self.unread.merge_offsets(self.uncompleted_records))

    def export_entry(self) -> LogEntry:
        entry = super().export_entry()
        entry.due_ranges = list(self._due_ranges.ranges)
        return entry

    def restore_entry(self, entry: LogEntry) -> None:
        super().restore_entry(entry)
        for due_range in entry.due_ranges:
            self.add_due_range(due_range)

    def close(self) -> None:
        self._cache.pop_records(self)
        super().close()

    def needs_cached_records(self, now: float) -> bool:
        if not (records := self._cache.get_records(self)):
            return False
        wait_s = self._clock.to_monotonic_s(records[0].due_ms) - now
        return wait_s <= IDLE_TICK_S or self._is_implausible(wait_s)

    def cache_copy(self, offset: int, record: Record) -> None:
        """Cache the copy of `record` that has just been appended at `offset`, if it is the next to fetch."""
        if (
            self.has_short_delay
            and not self.quota.is_full
            and self.due_offset is None
            and self.unread.find_member(self._cached_stop) == offset
            and self._cache.free_bytes > record.size
        ):
            self._cache.append_record(self, build_fetched_copy(record, self, offset))
            self._cached_stop = offset + 1

    def handle_eviction(self, record: Record) -> None:
        self._cached_stop = self._evicted_offset = record.log_offset
        self._uncached_due_ms = record.due_ms

    def select_fetch_offset(self, now: float) -> int | None:
        self.is_prefetching = False
        if (offset := self.due_offset) is not None:
            return offset
        if (offset := self.unread.find_member(self._cached_stop)) == UNBOUNDED:
            return None
        wait_s = self._clock.to_monotonic_s(self._uncached_due_ms) - now
        if self._is_implausible(wait_s):
            return offset
        # An evicted copy is not cached twice, because it may never fit.
        can_cache = offset > self._evicted_offset and self._cache.free_bytes > self.quota.high_bytes
        look_ahead_s = _CACHE_LOOK_AHEAD_S if can_cache else _LOOK_AHEAD_S
        # Each stop discards the client's prefetch, so a cursor starts late and reads far.
        self.is_prefetching = wait_s > min(look_ahead_s / 2, _LOOK_AHEAD_S)
        return offset if wait_s <= look_ahead_s else None

    def handle_scanned_copy(self, record: Record, now: float) -> None:
        # Without this, each log would scan ahead to its own next copy. Another pod's clock may be ahead.
        copy_id = record.copy_id
        if (
            copy_id
            and copy_id.suffix == self.suffix
            and not self._due_ranges.ranges
            and self._listener.is_assigned(copy_id.owner)
        ):
            max_due_ms = self._clock.to_wall_ms(now + _CACHE_LOOK_AHEAD_S + _LOOK_AHEAD_S)
            self._uncached_due_ms = min(record.due_ms, max_due_ms)

    def _is_implausible(self, wait_s: float) -> bool:
        """Whether a due time came from a wrong clock. Reading the copy corrects it."""
        return wait_s > self._delay_s + MAX_CLOCK_SKEW_S

    def _add_pending_offset(self, offset: int, record: Record) -> None:
        if self.unread.find_member(self._cached_stop) == UNBOUNDED:
            self._uncached_due_ms = record.due_ms
        self.unread.append_range(offset, offset + 1)
        if not record.due_ms:  # A command made it due while it was being copied.
            self.add_due_range(DueRange(offset, offset + 1))

    def _select_records(
        self, records: list[Record], start: int, stop: int, capacity: tuple[float, float], now: float
    ) -> list[Record]:
        if self.due_offset is not None:
            count_admissible = partial(self._count_admissible, capacity=capacity)
            return self._due_ranges.select_records(records, range(start, stop), self.unread, count_admissible)
        if start <= (offset := self.next_read_offset) < stop:
            max_due_ms = self._clock.to_wall_ms(now + self._delay_s)
            for record in records:
                if record.log_offset >= offset and record.log_offset in self.unread:
                    self._cap_due_time(record, max_due_ms)
                    record.log, self._uncached_due_ms = self, record.due_ms
                    self._cache.append_record(self, record)
            self._cached_stop = stop
        return self._select_cached_records(capacity, now)

    def _select_cached_records(self, capacity: tuple[float, float], now: float) -> list[Record]:
        cached_records = self._cache.get_records(self)
        near_ms, max_due_ms = (self._clock.to_wall_ms(now + each) for each in (_LOOK_AHEAD_S, self._delay_s))
        due_records = takewhile(lambda each: self._cap_due_time(each, max_due_ms) <= near_ms, cached_records)
        records = self._cache.pop_records(self, self._count_admissible(due_records, capacity))
        self._drop_unread(cached_records[0].log_offset if cached_records else self._cached_stop, len(records))
        return records

    def _cap_due_time(self, record: Record, max_due_ms: int) -> int:
        """A copy that exists now is due by `max_due_ms`, unless a clock was wrong. Return its due time."""
        is_implausible = record.due_ms > max_due_ms + MAX_CLOCK_SKEW_S * 1000
        if is_implausible and record.log_offset >= self._capped_until_offset:
            self._capped_until_offset, self._due_cap_ms = self.end_offset, max_due_ms
        if record.log_offset < self._capped_until_offset:
            record.due_ms = min(record.due_ms, self._due_cap_ms)
        return record.due_ms
