"""One Kafka record, from its fetch until it is completed."""

from enum import Enum, auto
from math import inf
from typing import Any, NamedTuple

from msgspec import Struct

from sidecar.core.model.headers import Headers

type Handle = Any
"""A reference to an object of another core package. Only that package calls its methods."""


class PartitionId(NamedTuple):
    topic: str
    number: int

    def __str__(self) -> str:
        return f"{self.topic}/{self.number}"


class RecordState(Enum):
    """Where a buffered record is. The component that receives the record sets it."""

    DEQUEUED = auto()
    """In no queue: just fetched, or between two components."""
    READY = auto()
    BLOCKED_BY_KEY = auto()
    """Behind an earlier record of its ordering key."""
    BLOCKED_BY_ROUTE = auto()
    """Behind the records in its route's overflow topic."""
    DELAYED = auto()
    IN_FLIGHT = auto()
    """In a request, or failed and waiting for the retry policy's decision."""
    COPYING = auto()


class CopyId(Struct, frozen=True, gc=False):
    """Identifies a copy in an internal topic, which all source partitions of the group share."""

    owner: PartitionId
    """The source partition that delivers it."""
    suffix: str
    """The owner's log that it belongs to."""
    sequence: int = 0
    """Its offset in that log. A copy in the inbox has none."""


class DecodedPayload(Struct, gc=False):
    """What the app receives in place of a record's own bytes. Copies keep the original bytes."""

    key: bytes | None
    value: bytes | None
    content_type: bytes | None = None
    """Replaces the record's content type, if set."""
    attributes: tuple[tuple[str, bytes], ...] = ()
    """Additional CloudEvents extension attributes, such as the schema's id and name."""


class Routing(NamedTuple):
    """The decisions about a record that depend on its key or value, which the router does not read."""

    route_index: int
    event_type: bytes | None = None
    """The record's type, if it was read."""
    error: str | None = None
    """The reason for which the record becomes a dead letter without a request."""


class Record(Struct, eq=False):
    """`source` and `offset` are the record's origin, which a copy keeps."""

    source: PartitionId
    offset: int
    key: bytes | None
    value: bytes | None
    headers: Headers | None = None
    """The producer's headers, without the copy headers."""
    timestamp_ms: int = -1
    """The origin's timestamp; negative if it has none."""
    log_offset: int = 0
    """The offset in the partition from which it was fetched."""
    size: int = 0
    """Its memory cost in bytes."""
    attempts: int = 0
    """The number of counted attempts before the current one."""
    due_ms: int = 0
    """The wall time before which it is not sent."""
    ordering_key: bytes | None = None
    """Records of one partition with the same ordering key are delivered sequentially."""
    traceparent: bytes | None = None
    """Set by tracing for the current attempt; it replaces the record's own in the request."""
    is_replay: bool = False
    """The record is a replayed dead letter, or a copy of one."""
    decoded: DecodedPayload | None = None
    routing: Routing | None = None
    """Set for every record if `Policy.is_content_routed`; otherwise the router ignores it."""
    copy_id: CopyId | None = None
    """Set if it was read from an internal topic."""

    state: RecordState = RecordState.DEQUEUED
    log: Handle = None
    """The `PartitionLog` that buffers it."""
    queue: Handle = None
    """The `ReadyQueue` that it enters when it is first in its key queue."""
    next: Record | None = None
    """Its successor in its key queue."""
    demotion_threshold: float = -1.0
    """Drawn once. The record is demoted when the demotion probability exceeds it."""

    # The retry policy's history of failures since the record was fetched.
    first_failed_at: float = inf
    failed_at: float = inf
    resend_count: int = 0
    busy_count: int = 0
    max_batch_size: int = 0
    """Set after a batch that contained it has failed as a whole; 0 means no limit."""

    def get_header(self, name: str) -> bytes | None:
        """Return the last value of header `name`, as Kafka's Java client does."""
        headers = self.headers
        if headers is None or name not in headers.names:
            return None
        return headers.values[headers.last_index(name)]


# msgspec's `__setattr__` starts the garbage collector's tracking, which `source` has already caused. CPython
# specializes only the default one, which takes a third of the time.
Record.__setattr__, Record.__delattr__ = object.__setattr__, object.__delattr__  # type: ignore[method-assign]

type Request = list[Record]
"""The records of one request: a single record, or a batch."""
