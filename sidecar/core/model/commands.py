"""What the engine asks of the I/O layer."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import Literal, NamedTuple

from msgspec import Struct

from sidecar.core.model.checkpoint import CheckpointLocation, CommitMetadata, EpochOffset
from sidecar.core.model.control import ControlCommand
from sidecar.core.model.record import CopyId, Handle, PartitionId, Record, Request


class SendCommand(NamedTuple):
    route_index: int
    requests: list[Request]


class FetchCursor(Struct, eq=False):
    """One continuous read of a partition. The engine ignores batches of a cursor that it has stopped."""

    partition: PartitionId
    tier: int | None
    """The tier whose fetcher reads it; None for an internal partition, whose copy headers must be parsed."""
    reader: Handle
    """A `SourceLog` or a `SharedReader`."""
    owners: frozenset[PartitionId] | None = None
    """If set, the copies of other source partitions are not decoded, and must not be delivered."""


class Batch(NamedTuple):
    """`records` are all that the partition holds from the cursor's position up to `next_offset`."""

    cursor: FetchCursor
    records: list[Record]
    next_offset: int
    end_offset: int
    """A lower bound of the partition's last stable offset."""
    leader_epoch: int = -1
    """Of the last record; negative if unknown."""
    is_continuous: bool = False
    """The client has read the preceding record too, so it has checked for truncation in between."""


class TruncationCheck(NamedTuple):
    """Asks for the offset at which `last_fetched.leader_epoch` now ends."""

    partition: PartitionId
    last_fetched: EpochOffset


class FetchCommand(NamedTuple):
    cursor: FetchCursor
    offset: int | None
    """Where the cursor starts; None stops it."""


class CopyKind(Enum):
    RETRY = auto()
    DEAD_LETTER = auto()
    OVERFLOW = auto()
    ROUTE_OVERFLOW = auto()
    TRANSFER = auto()
    """To the inbox of another pod's partition."""


class PendingCopy(Struct, eq=False):
    """One attempt to produce a copy of `record`."""

    kind: CopyKind
    destination: PartitionId
    record: Record
    reason: str
    was_queued: bool = False
    """It waited after a failure, so its acknowledgement shows that the destination works again."""
    copy_id: CopyId | None = None
    """None for a dead letter."""
    min_position: int = 0
    """The destination's end when the copy was sent, or earlier."""
    position: int = -1
    """The offset that the broker assigned."""


class LogEvent(Struct):
    kind: Literal["retry", "dead_letter", "dropped"]
    record: Record
    reason: str


class AppliedCommand(Struct):
    offset: int
    """In the control topic."""
    command: ControlCommand
    record_count: int = 0
    """The records that it matched in this pod's partitions."""


class Commands(Struct):
    sends: list[SendCommand]
    fetches: list[FetchCommand]
    copies: list[PendingCopy]
    log_events: list[LogEvent]
    truncation_checks: list[TruncationCheck]
    applied_commands: list[AppliedCommand]
    wake_at: float
    """The monotonic time by which `Engine.run_step` must be called again."""


@dataclass(eq=False)
class PendingCommit:
    """A partition's progress at one instant."""

    partition: PartitionId
    metadata: CommitMetadata
    encoded_metadata: str
    checkpoint: bytes | None
    """If set, it must be stored in the state topic before the commit is sent."""
    checkpoint_locations: list[CheckpointLocation]
    """The stored snapshot and deltas that it needs."""
    source_progress: tuple[int, ...]
    revision: int
    tracker: Handle
