"""Unordered records from other pods, and replayed dead letters, that are addressed to one partition."""

from typing import Any

from sidecar.core.model.checkpoint import INBOX_BASE_OFFSET, Extent, LogEntry
from sidecar.core.model.offset_ranges import UNBOUNDED, OffsetRanges
from sidecar.core.partition.internal_log import InternalLog
from sidecar.core.partition.log import LogKind
from sidecar.core.partition.unbounded_log import UnboundedLog


class InboxLog(UnboundedLog, InternalLog):
    """Every position of the inbox has an offset here. The records of other partitions are gaps."""

    kind = LogKind.INBOX

    def __init__(self, *log_arguments: Any) -> None:
        super().__init__(*log_arguments)
        self.restore_offsets(OffsetRanges((INBOX_BASE_OFFSET, UNBOUNDED)), INBOX_BASE_OFFSET)
        self._append_inbox_extent()

    @property
    def pending_count(self) -> int:
        """An estimate: unread records count only while some are known to be for this partition."""
        return super().pending_count if self.uncompleted_records else 0

    @property
    def is_idle(self) -> bool:
        return self.unread.start >= self.end_offset

    def select_fetch_offset(self, now: float) -> int | None:
        return self.unread.start if self.unread_count else None

    def update_end_position(self, position: int) -> None:
        self.update_end_offset(INBOX_BASE_OFFSET + position)

    def drop_completed(self) -> None:
        self._drop_below(self.lowest_pending_offset)  # Passing a gap does not change the revision.

    def restore_entry(self, entry: LogEntry) -> None:
        super().restore_entry(entry)
        self.end_offset = INBOX_BASE_OFFSET
        self.index.extents = [each for each in self.index.extents if each.first_offset < INBOX_BASE_OFFSET]
        self._append_inbox_extent()

    def restore_position(self, reserved_position: int, end_position: int | None) -> None:
        """Passing other partitions' records changes only the commit's reservation, not the checkpoint."""
        if self.unread.start >= INBOX_BASE_OFFSET:
            self.unread.drop_below(INBOX_BASE_OFFSET + reserved_position)
        if end_position is not None:
            self.end_offset = INBOX_BASE_OFFSET + end_position
            if self.unread.boundaries[-2] > self.end_offset:  # The inbox was recreated.
                self.unread.drop_from(INBOX_BASE_OFFSET)
                self.unread.append_range(INBOX_BASE_OFFSET, UNBOUNDED)

    def _append_inbox_extent(self) -> None:
        self.index.extents.append(
            Extent(self.destination, INBOX_BASE_OFFSET, UNBOUNDED, 0, UNBOUNDED, has_sequences=False)
        )
