"""An assigned partition: a source partition with its logs in the internal topics.

Methods that return records return those that became ready, unless their docstring says otherwise.
"""

from collections.abc import Callable, Iterator
from math import inf
from typing import Protocol

from sidecar.core.model import topic_names
from sidecar.core.model.checkpoint import CapacityOffer, HeadFailure
from sidecar.core.model.clock import WallClock
from sidecar.core.model.commands import CopyKind, PendingCopy
from sidecar.core.model.memory_budget import MemoryBudget
from sidecar.core.model.ordering_keys import shorten_key
from sidecar.core.model.policy import Order, Policy
from sidecar.core.model.record import CopyId, PartitionId, Record, RecordState
from sidecar.core.model.reservations import merge_reservations
from sidecar.core.model.topic_patterns import find_topic_tier
from sidecar.core.partition.control import PartitionControl
from sidecar.core.partition.copy_queue import CopyQueue
from sidecar.core.partition.inbox_log import InboxLog
from sidecar.core.partition.internal_log import InternalLog
from sidecar.core.partition.key_ordering import KeyOrdering, advance_key_queues
from sidecar.core.partition.log import LogKind, LogListener, PartitionLog, complete_offsets
from sidecar.core.partition.overflow_log import OverflowLog
from sidecar.core.partition.retry_log import RetryLog
from sidecar.core.partition.route_overflow_log import RouteOverflowLog
from sidecar.core.partition.source_log import SourceLog

_ANY_PARTITION = -1
SKIPPED_REASON = "skipped"
ROUTE_STALLED_REASON = "route_stalled"


class PartitionListener(LogListener, Protocol):
    def on_copy_ready(self, copy: PendingCopy) -> None: ...

    def get_destination(self, suffix: str) -> PartitionId: ...


class PartitionState:
    def __init__(
        self,
        partition_id: PartitionId,
        tier: int,
        generation: int,
        policy: Policy,
        budget: MemoryBudget,
        clock: WallClock,
        listener: PartitionListener,
    ) -> None:
        self.id = partition_id
        self.tier = tier
        self.generation = generation
        self._policy = policy
        self._budget = budget
        self._clock = clock
        self._listener = listener
        self.is_unsubscribed = find_topic_tier(policy, partition_id.topic) is None
        """The settings no longer name its topic, so only its pending copies are delivered."""
        self.is_claimed = False
        """Nothing is fetched before the first confirmed commit, so no work starts unrecorded."""
        self.is_revoking = False
        self._is_finished = False
        """It is unsubscribed and has nothing pending, so it reads and writes nothing more."""
        self.offer: CapacityOffer | None = None
        self.key_ordering = KeyOrdering(budget.deferred_key_quota)
        self.control = PartitionControl()
        self.copy_queues: dict[str, CopyQueue] = {}
        """By topic suffix. Skipped records have their own, which keeps their order."""
        quota = budget.source_quotas[tier]
        self.source = SourceLog(self, "", quota, listener)
        inbox_partition = topic_names.get_inbox_partition(policy.topic_prefix)
        self.inbox = InboxLog(inbox_partition, self, topic_names.INBOX, quota, listener)
        self.internal_logs: dict[str, InternalLog] = {topic_names.INBOX: self.inbox}
        """By topic suffix, as are the next three, which are subsets."""
        self.retry_logs: dict[str, RetryLog] = {}
        self.overflow_logs: dict[str, OverflowLog] = {}
        self.route_overflow_logs: dict[str, RouteOverflowLog] = {}

    @property
    def logs(self) -> list[PartitionLog]:
        return [self.source, *self.internal_logs.values()]

    @property
    def has_pending_copies(self) -> bool:
        has_copies = any(log.pending_count for log in self.internal_logs.values())
        return not self._is_finished and (
            has_copies or bool(self.key_ordering.deferred_keys or self.inbox.unread_count)
        )

    @property
    def pending_copy_count(self) -> int:
        return sum(log.pending_count for log in self.internal_logs.values())

    @property
    def is_active(self) -> bool:
        return not (self.is_revoking or self.control.is_paused)

    @property
    def is_source_suspended(self) -> bool:
        """A drain first reads the gaps between completed records, which a plain consumer cannot skip."""
        control, source = self.control, self.source
        is_suspended = control.is_paused or (control.is_draining and len(source.unread.boundaries) == 2)
        return is_suspended and not source.must_reread

    def iterate_buffered_records(self) -> Iterator[Record]:
        return (*log.uncompleted_records.values() for log in self.logs)

    def iterate_spillable_records(self) -> Iterator[Record]:
        """Yield the buffered records that have been in no retry or overflow topic."""
        for log in (self.source, *self.route_overflow_logs.values(), self.inbox):
            yield from log.uncompleted_records.values()

    def can_fetch(self, log: PartitionLog) -> bool:
        if self.is_revoking or self._is_finished or not self.is_claimed:
            return False
        if log is not self.source:
            return not self.control.is_paused or bool(self.control.skip_marks)
        if self.is_source_suspended:
            return self.control.unread_timestamp_ms is None and not self.is_unsubscribed
        return self.source.must_reread or (not self.is_unsubscribed and self.key_ordering.has_capacity())

    def update_reservations(self, end_positions: dict[PartitionId, int]) -> dict[PartitionId, int]:
        """Return what it needs of the internal partitions. `end_positions` has those that it may write."""
        if self.is_unsubscribed and not (self.has_pending_copies or self.source.uncompleted_records):
            self._is_finished = True
            return {}
        reservations = dict(end_positions)
        for queue in self.copy_queues.values():
            if queue.log and (copy := queue.oldest_sent_copy):
                reservations[copy.destination] = min(reservations[copy.destination], copy.min_position)
        for log in self.internal_logs.values():
            log.drop_completed()
            merge_reservations(reservations, log.index.extents)
        return reservations

    def apply_truncation(self) -> list[Record]:
        if (offset := self.source.apply_truncation()) is None:
            return []
        for log in self.route_overflow_logs.values():
            log.handle_source_end(offset)
        return self.key_ordering.release_missing_heads(self.source, offset)

    def open_internal_log(self, suffix: str) -> InternalLog:
        """Logs are created by suffix, so a topic that the settings no longer name is still read."""
        if suffix not in self.internal_logs:
            self.internal_logs[suffix] = self._create_log(suffix)
        return self.internal_logs[suffix]

    def mark_claimed(self) -> None:
        if not self.is_claimed:
            self.is_claimed = True
            self._notify_logs_changed()

    def set_offer(self, offer: CapacityOffer | None) -> None:
        self.offer = offer

    def set_mode(self, *, is_paused: bool, is_draining: bool) -> list[Record]:
        self.offer = None
        self._notify_logs_changed()
        return self.control.set_mode(is_paused=is_paused, is_draining=is_draining)

    def begin_revocation(self) -> None:
        self.is_revoking, self.offer = True, None
        self._notify_logs_changed()

    def close(self) -> None:
        for log in self.logs:
            log.close()
        self.key_ordering.close()
        self.copy_queues.clear()

    def enqueue_records(
        self, log: PartitionLog, records: list[Record], get_route_suffix: Callable[[Record], str], now: float
    ) -> list[Record]:
        """Order the `records` that `log` has just buffered."""
        ordering = self.key_ordering
        if log.kind is LogKind.RETRY:
            ready_records = ordering.enqueue_retries(records)
        elif overflow_log := self.overflow_logs.get(log.suffix):
            ready_records = ordering.append_to_key_queues(records)
            ready_records += [*ordering.resume_key(key) for key in overflow_log.pop_exhausted_keys()]
            overflow_log.check_unordered_copies()
        else:
            if log is self.source and self.route_overflow_logs:
                records = [
                    each for each in records if not self._block_by_route(each, get_route_suffix(each), now)
                ]
            ready_records = ordering.enqueue_records(records)
        if log.has_unverified_heads:
            log.mark_heads_verified()
            ready_records += ordering.release_missing_heads(log)
        return ready_records

    def schedule_retry(self, record: Record, delay_ms: int, reason: str, failed_at: float) -> None:
        """Copy the first record of a key to a retry topic. Until then it blocks its key as a request does."""
        record.due_ms = self._clock.to_wall_ms(failed_at) + delay_ms + 1
        self._copy_to_log(
            record, CopyKind.RETRY, self.open_internal_log(topic_names.get_retry_suffix(delay_ms)), reason
        )

    def dead_letter_record(self, record: Record, reason: str) -> None:
        record.due_ms = 0
        topic = topic_names.get_internal_topic(self._policy.topic_prefix, topic_names.DEAD)
        self._add_copy(PendingCopy(CopyKind.DEAD_LETTER, PartitionId(topic, _ANY_PARTITION), record, reason))

    def skip_record(self, record: Record) -> None:
        """`record` is the first of its key, or follows a skipped record."""
        self.dead_letter_record(record, SKIPPED_REASON)

    def transfer_record(self, record: Record, receiver: PartitionId) -> None:
        copy = PendingCopy(CopyKind.TRANSFER, self.inbox.destination, record, "shared")
        copy.copy_id = CopyId(receiver, topic_names.INBOX)
        self._add_copy(copy)

    def spill_record(self, record: Record, suffix: str) -> None:
        """Copy a dequeued record to the overflow topic `suffix`, or to the one that its key already uses."""
        self.open_internal_log(suffix)
        log = self.overflow_logs[suffix]
        if record.ordering_key is not None:
            log = self.key_ordering.begin_spill(record.ordering_key, log)
        reason = "held" if log.suffix == topic_names.HELD else "demoted"
        self._copy_to_log(record, CopyKind.OVERFLOW, log, reason)

    def spill_route_records(self, records: list[Record], suffix: str) -> None:
        """Copy dequeued source records, in offset order, to the route overflow topic `suffix`."""
        log = self.open_internal_log(suffix)
        self.route_overflow_logs[suffix].begin_copies(len(records))
        for record in records:
            self._copy_to_log(record, CopyKind.ROUTE_OVERFLOW, log, "parked")

    def get_copy_queue(self, copy: PendingCopy) -> CopyQueue | None:
        """None once the partition is closed."""
        return self.copy_queues.get(_get_queue_name(copy))

    def complete_copy(self, copy: PendingCopy) -> list[Record]:
        """In one step, the record stops being pending in its log and becomes pending in the destination."""
        record, ordering_key = copy.record, copy.record.ordering_key
        if copy.copy_id is None:
            if ordering_key is None or not self._blocks_key(copy):
                return complete_records([record])
            complete_offsets([record])
            self.key_ordering.move_head(ordering_key, record, None, 0, self._build_failure(copy, None))
            return []
        record.log.release_record(record)
        suffix, offset = copy.copy_id.suffix, copy.copy_id.sequence
        if (log := self.copy_queues[suffix].log) is None:
            return []
        log.append_copy(offset, copy.position, record)
        if isinstance(log, RetryLog):
            if ordering_key is not None:
                failure = self._build_failure(copy, record.due_ms)
                self.key_ordering.move_head(ordering_key, record, log, offset, failure)
            log.cache_copy(offset, record)
        elif isinstance(log, OverflowLog) and ordering_key is not None:
            return self.key_ordering.complete_spill(ordering_key, record)
        return []

    def _blocks_key(self, dead_letter: PendingCopy) -> bool:
        route = self._policy.routes[dead_letter.record.queue.route_index]
        return route.blocks_on_dead_letter and dead_letter.reason != SKIPPED_REASON

    def _build_failure(self, copy: PendingCopy, due_ms: int | None) -> HeadFailure:
        record = copy.record
        return HeadFailure(
            record.offset,
            "" if copy.reason == ROUTE_STALLED_REASON else copy.reason.partition(":")[0],
            self._clock.to_wall_ms(record.first_failed_at) if record.first_failed_at < inf else 0,
            due_ms,
            shorten_key(record.key or b"") if self._policy.order is Order.PARTITION else None,
        )

    def _get_route_name(self, record: Record) -> str:
        route_index: int = record.queue.route_index
        return self._policy.routes[route_index].name

    def _block_by_route(self, record: Record, suffix: str, now: float) -> bool:
        log = self.route_overflow_logs.get(suffix)
        return (
            log is not None
            and not self.key_ordering.is_deferred_head(record)
            and log.block_record(record, now)
        )

    def _copy_to_log(self, record: Record, kind: CopyKind, log: InternalLog, reason: str) -> None:
        self._add_copy(PendingCopy(kind, log.destination, record, reason), log)

    def _add_copy(self, copy: PendingCopy, log: InternalLog | None = None) -> None:
        copy.record.state = RecordState.COPYING
        name = log.suffix if log else _get_queue_name(copy)
        if name not in self.copy_queues:
            is_ordered = name == SKIPPED_REASON or copy.kind in (CopyKind.OVERFLOW, CopyKind.ROUTE_OVERFLOW)
            self.copy_queues[name] = CopyQueue(log, self._listener.on_copy_ready, is_ordered=is_ordered)
        self.copy_queues[name].add_copy(copy)

    def _notify_logs_changed(self) -> None:
        for log in self.logs:
            self._listener.on_log_changed(log)

    def _create_log(self, suffix: str) -> InternalLog:
        policy = self._policy

        def build_arguments(quota_name: str, quota_count: int) -> tuple[object, ...]:
            quota = self._budget.get_internal_quota(self.tier, quota_name, quota_count)
            return self._listener.get_destination(suffix), self, suffix, quota, self._listener

        if suffix.startswith(topic_names.RETRY_PREFIX):
            self.retry_logs[suffix] = RetryLog(
                self._clock, self._get_route_name, *build_arguments(topic_names.RETRY_PREFIX, 1)
            )
            return self.retry_logs[suffix]
        if suffix.startswith(topic_names.ROUTE_PREFIX):
            arguments = build_arguments(suffix, len(policy.routes))
            self.route_overflow_logs[suffix] = RouteOverflowLog(self.source, *arguments)
            return self.route_overflow_logs[suffix]
        tier = 0 if suffix == topic_names.HELD else int(suffix.removeprefix(topic_names.TIER_PREFIX)) - 1
        arguments = build_arguments(suffix, min(2, policy.tier_count - self.tier))
        self.overflow_logs[suffix] = OverflowLog(min(tier, policy.tier_count - 1), *arguments)
        return self.overflow_logs[suffix]


def _get_queue_name(copy: PendingCopy) -> str:
    if copy.copy_id:
        return copy.copy_id.suffix
    return SKIPPED_REASON if copy.reason == SKIPPED_REASON else topic_names.DEAD


def get_partition(record: Record) -> PartitionState:
    partition: PartitionState = record.log.owner
    return partition


def complete_records(records: list[Record]) -> list[Record]:
    """Complete `records`, of any partitions, and return the successors that became ready."""
    complete_offsets(records)
    return advance_key_queues(records)
