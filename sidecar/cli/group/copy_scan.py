"""Reads the pending copies of a group. Each internal partition is read once, one batch at a time."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple

from sidecar.cli.group.snapshot import GroupSnapshot
from sidecar.cli.group.stored_log import StoredLog
from sidecar.cli.group.stored_partition import StoredPartition
from sidecar.cli.progress import show_progress
from sidecar.core.model.record import PartitionId, Record
from sidecar.kafka.copy_headers import parse_copy_headers
from sidecar.kafka.decode import decode_messages

# Starting another read costs about as much as skipping this many records.
_MIN_SEEK_DISTANCE = 10_000


class StoredCopy(NamedTuple):
    owner: StoredPartition
    """The partition that delivers it. It differs from the origin after a transfer."""
    log: StoredLog
    record: Record


class CopyLocator:
    """Locates the pending copies of the logs that `select_log` accepts."""

    def __init__(
        self,
        snapshot: GroupSnapshot,
        *,
        keys: set[bytes] | None = None,
        select_log: Callable[[StoredLog], bool] = bool,
    ) -> None:
        """`keys` are shortened keys. They only narrow `position_ranges`, which contain other keys too."""
        self._partitions = snapshot.partitions
        self._logs: dict[tuple[PartitionId, PartitionId], dict[StoredLog, None]] = defaultdict(dict)
        # A copy of format 1 names no owner, because its internal partition has only one.
        self._owner_ids: dict[PartitionId, PartitionId] = {}
        ranges: dict[PartitionId, list[range]] = defaultdict(list)
        for owner in snapshot.partitions.values():
            for log in filter(select_log, owner.logs):
                for partition, positions in log.list_position_ranges(keys):
                    ranges[partition].append(positions)
                    self._logs[partition, owner.id][log] = None
                    self._owner_ids[partition] = owner.id
        self.position_ranges = [
            (partition, each) for partition in sorted(ranges) for each in _merge_ranges(ranges[partition])
        ]

    def find_pending_copies(self, partition: PartitionId, record: Record) -> Iterator[StoredCopy]:
        """`record` was read from `partition`, and its copy headers are parsed."""
        owner_id = record.copy_id.owner if record.copy_id else self._owner_ids[partition]
        for log in self._logs.get((partition, owner_id), ()):
            if log.is_copy_pending(partition, record):
                yield StoredCopy(self._partitions[owner_id], log, record)


def scan_pending_copies(
    snapshot: GroupSnapshot, select_log: Callable[[StoredLog], bool] = bool
) -> Iterator[StoredCopy]:
    locator = CopyLocator(snapshot, select_log=select_log)
    position_count = sum(len(positions) for _, positions in locator.position_ranges)
    with show_progress("Reading internal topics", position_count) as on_progress:
        for partition, positions in locator.position_ranges:
            for messages in snapshot.scanner.read_range(partition, positions):
                on_progress(len(messages))
                for record in decode_messages(partition, messages):
                    if parse_copy_headers(record) is not None:
                        yield from locator.find_pending_copies(partition, record)


def _merge_ranges(ranges: list[range]) -> list[range]:
    merged: list[range] = []
    for each in sorted(filter(None, ranges), key=lambda each: each.start):
        if merged and each.start < merged[-1].stop + _MIN_SEEK_DISTANCE:
            merged[-1] = range(merged[-1].start, max(merged[-1].stop, each.stop))
        else:
            merged.append(each)
    return merged
