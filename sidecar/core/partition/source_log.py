"""A source partition, with its cursor.

After an unclean leader election, other records can have the offsets of those that were read. So when a new
cursor finds a newer leader epoch, or a cursor moves back, reading waits until the end of the last known epoch
has been looked up (KIP-320).
"""

from typing import Any

from sidecar.core.model.checkpoint import EpochOffset
from sidecar.core.model.commands import Batch, FetchCommand, FetchCursor
from sidecar.core.model.offset_ranges import UNBOUNDED
from sidecar.core.model.tuning import MIN_SEEK_DISTANCE
from sidecar.core.partition.log import LogKind
from sidecar.core.partition.unbounded_log import UnboundedLog
from sidecar.errors import FatalError


class SourceLog(UnboundedLog):
    kind = LogKind.SOURCE

    def __init__(self, *log_arguments: Any) -> None:
        super().__init__(*log_arguments)
        self.cursor: FetchCursor | None = None
        self.last_fetched: EpochOffset | None = None
        self.is_verifying = False
        self.truncated_at: int | None = None
        """Records from this offset on were replaced. It applies once none of them is buffered."""
        self._cursor_offset = 0
        self._seen_epoch = self._verified_epoch = -1

    @property
    def is_idle(self) -> bool:
        return self.cursor is not None and self.unread.start >= self.end_offset

    def restore_last_fetched(self, last_fetched: EpochOffset | None) -> None:
        self.last_fetched = last_fetched

    def select_fetch_offset(self, now: float) -> int | None:
        return None if self.is_verifying else self.unread.start

    def move_cursor(self, offset: int | None) -> list[FetchCommand]:
        """Fetch from `offset`, or stop fetching if it is None."""
        commands = []
        if self.cursor and (offset is None or not 0 <= offset - self._cursor_offset < MIN_SEEK_DISTANCE):
            commands.append(FetchCommand(self.cursor, None))
            self.cursor = None
        if self.cursor is None and offset is not None:
            self.cursor, self._cursor_offset = FetchCursor(self.owner.id, self.quota.tier, self), offset
            commands.append(FetchCommand(self.cursor, offset))
        return commands

    def advance_cursor(self, batch: Batch) -> int | None:
        """Return the offset at which `batch` starts, or None if a truncation check must precede it."""
        records, last_fetched = batch.records, self.last_fetched
        has_moved_back = (records[0].log_offset if records else batch.next_offset) < self._cursor_offset
        if has_moved_back and not last_fetched:
            raise FatalError(
                f"{self.owner.id} no longer has offset {self._cursor_offset}: "
                "the topic was recreated or truncated. Restart the sidecar to resume."
            )
        has_unverified_epoch = (
            last_fetched is not None
            and not batch.is_continuous
            and batch.leader_epoch > max(last_fetched.leader_epoch, self._verified_epoch)
        )
        if has_moved_back or has_unverified_epoch:
            self.is_verifying, self._seen_epoch = True, batch.leader_epoch
            self._listener.on_log_changed(self)
            return None
        if batch.leader_epoch >= 0 and not (last_fetched and last_fetched.offset >= batch.next_offset):
            self.last_fetched = EpochOffset(batch.next_offset - 1, batch.leader_epoch)
        start, self._cursor_offset = self._cursor_offset, batch.next_offset
        return start

    def handle_epoch_end(self, end_offset: int) -> None:
        """`end_offset` is where the records of the last fetched epoch and earlier ones now end."""
        self._verified_epoch = self._seen_epoch
        self.is_verifying = self.last_fetched is not None and end_offset <= self.last_fetched.offset
        self.truncated_at = end_offset if self.is_verifying else None
        self._listener.on_log_changed(self)

    def apply_truncation(self) -> int | None:
        """Make the offsets from `truncated_at` unread again if possible, and then return that offset."""
        offset = self.truncated_at
        if offset is None or next(reversed(self.uncompleted_records), -1) >= offset:
            return None
        if offset < self.unread.boundaries[-2]:
            self.unread.drop_from(offset)
            self.unread.append_range(offset, UNBOUNDED)
        self.end_offset, self._reread_until = offset, min(self._reread_until, offset)
        self.is_verifying, self.truncated_at, self.last_fetched = False, None, None
        self._listener.on_log_changed(self)
        return offset
