"""Where the copies of one log lie in the internal partitions: a sparse index from offsets to positions."""

from bisect import bisect_right
from itertools import pairwise
from operator import attrgetter

from sidecar.core.model.checkpoint import Extent
from sidecar.core.model.record import PartitionId

_MAX_EXTENT_COUNT = 64

_get_stop_offset = attrgetter("stop_offset")


class CopyIndex:
    """It has one extent for each copy while there are few. Then the closest neighbors merge."""

    def __init__(self) -> None:
        self.extents: list[Extent] = []
        self._max_span = 0
        """An extent grows until it covers this many positions."""
        self._bookmark = (-1, 0)
        """An offset, and a position below which its extent has no copy from that offset on."""

    def append_copy(self, offset: int, partition: PartitionId, position: int) -> None:
        if not self._extend_last_extent(partition, offset + 1, position, position + 1):
            self.extents.append(Extent(partition, offset, offset + 1, position, position + 1))
            if len(self.extents) > _MAX_EXTENT_COUNT:
                self._compact_extents()

    def find_extent(self, offset: int) -> Extent | None:
        """Return the first extent that has copies from `offset` on."""
        index = bisect_right(self.extents, offset, key=_get_stop_offset)
        return self.extents[index] if index < len(self.extents) else None

    def find_position(self, extent: Extent, offset: int) -> int:
        """Return a position below which `extent` has no copy from `offset` on."""
        if not extent.has_sequences:
            return extent.first_position + max(0, offset - extent.first_offset)
        bookmark_offset, position = self._bookmark
        is_usable = extent.first_offset <= bookmark_offset <= offset
        return max(position, extent.first_position) if is_usable else extent.first_position

    def set_bookmark(self, offset: int, position: int) -> None:
        self._bookmark = offset, position

    def drop_below(self, offset: int) -> None:
        extents = self.extents
        del extents[: bisect_right(extents, offset, key=_get_stop_offset)]
        if extents and offset > extents[0].first_offset:
            extents[0].first_position, extents[0].first_offset = (
                self.find_position(extents[0], offset),
                offset,
            )
        if len(extents) < _MAX_EXTENT_COUNT / 8:
            self._max_span //= 2

    def _compact_extents(self) -> None:
        spans = sorted(right.stop_position - left.first_position for left, right in pairwise(self.extents))
        self._max_span = spans[len(spans) // 2]
        extents, self.extents = self.extents, []
        for each in extents:
            if not self._extend_last_extent(
                each.partition, each.stop_offset, each.first_position, each.stop_position
            ):
                self.extents.append(each)

    def _extend_last_extent(
        self, partition: PartitionId, stop_offset: int, first_position: int, stop_position: int
    ) -> bool:
        """Add the copies at these positions to the last extent, if they are close. Return whether it grew."""
        if (
            not self.extents
            or stop_position - (last := self.extents[-1]).first_position > self._max_span
            or last.stop_position > first_position
            or last.partition != partition
            or not last.has_sequences
        ):
            return False
        last.stop_offset, last.stop_position = stop_offset, stop_position
        return True
