"""Reads each internal partition with one cursor, for all of this pod's logs that have copies in it.

The cursor sweeps upwards, and serves every log whose position it passes. That costs the least, but a log
could wait for gigabytes. So every other turn goes to the log that has waited longest.

Logs far behind the sweep are eligible only after a delay in proportion to the records skipped since the
previous rewind, so that one sweep serves many logs and keys.
"""

from bisect import bisect_left
from collections.abc import Iterator
from math import inf
from typing import NamedTuple

from sidecar.core.model.checkpoint import Extent
from sidecar.core.model.commands import Batch, FetchCommand, FetchCursor
from sidecar.core.model.extents import get_copy_offset
from sidecar.core.model.record import PartitionId, Record
from sidecar.core.model.tuning import FETCH_TURN_S, MIN_SEEK_DISTANCE
from sidecar.core.partition.internal_log import MAX_REWIND_INTERVAL_S, InternalLog
from sidecar.core.partition.truncation import EndOffsetMonitor
from sidecar.errors import FatalError

_SKIP_RATE_PER_S = 10_000


class LogBatch(NamedTuple):
    """`records` are the log's copies from the offset `start` up to `stop`."""

    log: InternalLog
    records: list[Record]
    start: int
    stop: int


class _Request(NamedTuple):
    offset: int
    position: int


class SharedReader:
    """For one internal partition."""

    def __init__(self, partition: PartitionId) -> None:
        self.partition = partition
        self.requests: dict[InternalLog, _Request] = {}
        """The log that has waited longest comes first."""
        self.owners: frozenset[PartitionId] = frozenset()
        """The assigned partitions that have read here. A cursor decodes only their copies."""
        self.cursor: FetchCursor | None = None
        self.position = 0
        self.skipped_count = 0
        """Since the last rewind."""
        self._turn_ends_at = self._rewound_at = -inf
        self._sweep_position: int | None = None
        """Where the sweep continues, during a turn for the log that has waited longest."""

    def move_cursor(self, now: float) -> list[FetchCommand]:
        positions = self._list_eligible_positions(now)
        position = self._select_position(positions, now) if positions else None
        if position is not None and position < self.position - MIN_SEEK_DISTANCE:
            self._rewound_at, self.skipped_count = now, 0
        commands = []
        is_ahead = position is not None and 0 <= position - self.position < MIN_SEEK_DISTANCE
        if self.cursor and not (is_ahead and self.cursor.owners is self.owners):
            commands.append(FetchCommand(self.cursor, None))
            self.cursor = None
        if self.cursor is None and position is not None:
            self.cursor, self.position = FetchCursor(self.partition, None, self, self.owners), position
            commands.append(FetchCommand(self.cursor, position))
        return commands

    def _list_eligible_positions(self, now: float) -> list[int]:
        """Return them in the order of `requests`."""
        if not self.cursor and all(log.is_prefetching for log in self.requests):
            return []
        positions = [request.position for request in self.requests.values()]
        if now - self._rewound_at >= min(self.skipped_count / _SKIP_RATE_PER_S, MAX_REWIND_INTERVAL_S):
            return positions
        start = self.position if self._sweep_position is None else min(self.position, self._sweep_position)
        return [each for each in positions if each > start - MIN_SEEK_DISTANCE]

    def _select_position(self, positions: list[int], now: float) -> int:
        is_served = any(_is_near(each, self.position) for each in positions)
        if now >= self._turn_ends_at or (self._sweep_position is not None and not is_served):
            start = self._start_turn(positions[0], now)
        elif self.cursor and (ahead := [each for each in positions if each >= self.position]):
            return min(ahead)  # Returning for what the cursor has just passed would discard its prefetch.
        else:
            start = self.position
        return min([each for each in positions if each > start - MIN_SEEK_DISTANCE] or positions)

    def _start_turn(self, oldest_position: int, now: float) -> int:
        """Return the position at which the turn starts."""
        self._turn_ends_at = now + FETCH_TURN_S
        if self._sweep_position is not None:
            start, self._sweep_position = self._sweep_position, None
            return start
        if _is_near(oldest_position, self.position):
            return self.position
        self._sweep_position = self.position
        return oldest_position


class SharedReaders:
    def __init__(self, inbox: PartitionId) -> None:
        self._inbox = inbox
        self._readers: dict[PartitionId, SharedReader] = {}
        self._readers_by_log: dict[InternalLog, SharedReader] = {}
        self._changed_readers: dict[SharedReader, None] = {}
        self._lost_extents: dict[InternalLog, LogBatch] = {}
        self._monitors: dict[PartitionId, EndOffsetMonitor] = {}

    def list_partitions(self) -> list[PartitionId]:
        """Return the partitions that are being read."""
        return [partition for partition, reader in self._readers.items() if reader.requests]

    def request_offset(self, log: InternalLog, offset: int | None) -> None:
        """Read `log` from `offset`, or stop reading it if that is None."""
        previous_reader = self._readers_by_log.pop(log, None)
        reader = None if offset is None else self._add_request(log, offset)
        if previous_reader and previous_reader is not reader:
            del previous_reader.requests[log]
            self._changed_readers[previous_reader] = None
        for each in self._readers.values() if log.owner.is_revoking else ():
            if log.owner.id in each.owners:
                each.owners -= {log.owner.id}

    def pop_lost_extents(self) -> list[LogBatch]:
        """Return an empty batch for each requested extent that lies beyond the end of its partition."""
        batches, self._lost_extents = list(self._lost_extents.values()), {}
        return batches

    def move_cursors(self, now: float) -> list[FetchCommand]:
        if not self._changed_readers:
            return []
        readers, self._changed_readers = self._changed_readers, {}
        return [*reader.move_cursor(now) for reader in readers]

    def split_batch(self, batch: Batch, now: float) -> Iterator[LogBatch]:
        """The caller must buffer each log's records before it takes the next."""
        reader: SharedReader = batch.cursor.reader
        records, start, stop = batch.records, reader.position, batch.next_offset
        if (records[0].log_offset if records else stop) < start:
            raise _build_truncation_error(reader.partition, start)
        reader.position = stop
        reader.skipped_count += len(records)
        self._changed_readers[reader] = None
        records_by_owner: dict[PartitionId | None, list[Record]] = {}
        for record in records:
            records_by_owner.setdefault(record.copy_id.owner if record.copy_id else None, []).append(record)
        # A copy of format version 1 names no owner, because its partition has only one.
        unowned_records = [] if reader.partition == self._inbox else records_by_owner.get(None, [])
        for log, request in list(reader.requests.items()):
            if start <= request.position < stop:
                reader.requests[log] = reader.requests.pop(log)
                owned_records = records_by_owner.get(log.owner.id) or unowned_records
                yield from self._read_log(reader, log, owned_records, request.offset)
                if records and log in reader.requests and reader.requests[log].position >= stop:
                    log.handle_scanned_copy(records[-1], now)

    def check_end_position(self, partition: PartitionId, end_position: int, now: float) -> None:
        """A cursor at the end of a truncated partition would wait forever."""
        reader = self._readers.get(partition)
        known_end = max([each.position + 1 for each in reader.requests.values()], default=0) if reader else 0
        if self._monitors.setdefault(partition, EndOffsetMonitor()).is_truncated(
            end_position, known_end, now
        ):
            raise _build_truncation_error(partition, end_position)

    def _add_request(self, log: InternalLog, offset: int) -> SharedReader | None:
        """Return the reader that takes the request, or None if no copy from `offset` on can be fetched."""
        if (extent := log.index.find_extent(offset)) is None:
            return None
        if (position := log.index.find_position(extent, offset)) >= extent.stop_position:
            self._lost_extents[log] = LogBatch(log, [], offset, extent.stop_offset)
            return None
        if extent.partition not in self._readers:
            self._readers[extent.partition] = SharedReader(extent.partition)
        reader = self._readers_by_log[log] = self._readers[extent.partition]
        reader.requests[log] = _Request(offset, position)
        if log.owner.id not in reader.owners:
            reader.owners |= {log.owner.id}
        self._changed_readers[reader] = None
        return reader

    def _read_log(
        self, reader: SharedReader, log: InternalLog, records: list[Record], start: int
    ) -> Iterator[LogBatch]:
        copies, positions, stop = _select_copies(reader, log, records, start)
        admitted_count = log.quota.admitted_count
        yield LogBatch(log, copies, start, stop)
        reader.skipped_count -= log.quota.admitted_count - admitted_count
        offset = log.next_read_offset
        if start <= offset <= stop:
            index = bisect_left(copies, offset, key=lambda record: record.log_offset)
            extent = log.index.find_extent(offset)
            if (
                extent
                and extent.partition == reader.partition
                and (extent.first_offset < offset or offset == start)
            ):
                position = positions[index] if index < len(copies) else reader.position
                log.index.set_bookmark(offset, position)
        self.request_offset(log, offset)


def _select_copies(
    reader: SharedReader, log: InternalLog, records: list[Record], offset: int
) -> tuple[list[Record], list[int], int]:
    """Return the copies of `log` from `offset`, with their positions, and the offset where they stop.

    The selected `records` get their offset in `log` as `log_offset`, and leave the list.
    """
    copies, positions = [], []
    min_position = index = 0
    while (extent := log.index.find_extent(offset)) and _is_reached(extent, reader, min_position):
        offset = max(offset, extent.first_offset)
        while index < len(records) and records[index].log_offset < extent.stop_position:
            record = records[index]
            copy_offset = get_copy_offset(extent, log.suffix, record)
            if offset <= copy_offset < extent.stop_offset and log.is_offset_expected(copy_offset):
                copies.append(record)
                positions.append(record.log_offset)
                record.log_offset, offset = copy_offset, copy_offset + 1
                del records[index]
            else:
                index += 1
        if reader.position < extent.stop_position:
            if not extent.has_sequences:
                offset = extent.first_offset + reader.position - extent.first_position
            break
        offset, min_position = extent.stop_offset, extent.stop_position
    return copies, positions, offset


def _is_near(position: int, cursor_position: int) -> bool:
    return abs(position - cursor_position) < MIN_SEEK_DISTANCE


def _is_reached(extent: Extent, reader: SharedReader, min_position: int) -> bool:
    return extent.partition == reader.partition and min_position <= extent.first_position < reader.position


def _build_truncation_error(partition: PartitionId, position: int) -> FatalError:
    return FatalError(
        f"{partition} no longer has offset {position}: the topic was recreated or truncated. "
        "Restart the sidecar to resume."
    )
