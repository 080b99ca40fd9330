"""Decides what is fetched, and takes fetched records into their logs, key queues and ready queues."""

from collections.abc import Callable

from sidecar.core.delivery.route import Route
from sidecar.core.delivery.router import Router, RoutingContext
from sidecar.core.delivery.scope import get_queue
from sidecar.core.flow.backpressure import FetchController
from sidecar.core.flow.spill_policy import SpillPolicy
from sidecar.core.model import topic_names
from sidecar.core.model.commands import Batch, FetchCommand, FetchCursor, TruncationCheck
from sidecar.core.model.policy import Order, Policy
from sidecar.core.model.record import PartitionId, Record
from sidecar.core.partition.internal_log import InternalLog
from sidecar.core.partition.log import LogKind, PartitionLog
from sidecar.core.partition.registry import PartitionRegistry
from sidecar.core.partition.retry_log import RetryLog
from sidecar.core.partition.shared_reader import SharedReaders
from sidecar.core.partition.source_log import SourceLog
from sidecar.core.partition.state import PartitionState
from sidecar.core.record_mover import RecordMover


class RecordLoader:
    def __init__(
        self,
        policy: Policy,
        registry: PartitionRegistry,
        routes: list[Route],
        router: Router,
        controller: FetchController,
        spill_policy: SpillPolicy,
        mover: RecordMover,
        on_source_growth: Callable[[int, float], None],
    ) -> None:
        """`on_source_growth` receives the tier and the time."""
        self._policy = policy
        self._registry = registry
        self._routes = routes
        self._router = router
        self._controller = controller
        self._spill_policy = spill_policy
        self._mover = mover
        self._on_source_growth = on_source_growth
        self._inbox = topic_names.get_inbox_partition(policy.topic_prefix)
        self._shared_readers = SharedReaders(self._inbox)
        self._fetch_commands: list[FetchCommand] = []
        self._truncation_checks: list[TruncationCheck] = []

    def add_batch(self, batch: Batch, now: float) -> set[int]:
        """Return the tiers whose buffers may have grown."""
        cursor = batch.cursor
        if cursor.reader.cursor is not cursor:
            return set()
        if cursor.tier is None:
            tiers = set()
            for log, records, start, stop in self._shared_readers.split_batch(batch, now):
                self._buffer_records(log, records, start, stop, now)
                tiers.add(log.owner.tier)
            return tiers
        source: SourceLog = cursor.reader
        if source.is_verifying:
            return set()
        if (start_offset := source.advance_cursor(batch)) is None:
            assert source.last_fetched
            self._truncation_checks.append(TruncationCheck(cursor.partition, source.last_fetched))
            return set()
        if source.update_end_offset(max(batch.next_offset, batch.end_offset)):
            self._on_source_growth(cursor.tier, now)
        if source.owner.is_source_suspended:
            self._read_unread_timestamp(source, batch, start_offset, now)
            return set()
        self._buffer_records(source, batch.records, start_offset, batch.next_offset, now)
        return {cursor.tier}

    def find_cursor_log(self, cursor: FetchCursor) -> PartitionLog | None:
        """Return the log that `cursor` served last."""
        log: PartitionLog | None = (
            next(reversed(cursor.reader.requests), None) if cursor.tier is None else cursor.reader
        )
        return log

    def list_partitions_to_sample(self, *, lagging_only: bool) -> list[PartitionId]:
        partitions = self._registry.partitions.values()
        inboxes = [self._inbox] if partitions else []
        if lagging_only:
            tiers = {each.tier for each in partitions if not each.source.cursor or each.source.pending_count}
            return [*inboxes, *(each.id for each in partitions if each.tier in tiers)]
        internal_partitions = {
            *self._registry.end_positions,
            *self._shared_readers.list_partitions(),
            *inboxes,
        }
        return [*self._registry.partitions, *sorted(internal_partitions)]

    def update_end_offset(self, partition_id: PartitionId, end_offset: int, now: float) -> None:
        if partition := self._registry.partitions.get(partition_id):
            if partition.source.update_end_offset(end_offset):
                self._on_source_growth(partition.tier, now)
        else:
            self._registry.update_end_position(partition_id, end_offset)
            self._shared_readers.check_end_position(partition_id, end_offset, now)

    def stop_fetching(self, partition: PartitionState) -> None:
        self._fetch_commands += partition.source.move_cursor(None)
        for log in partition.internal_logs.values():
            self._shared_readers.request_offset(log, None)

    def _mark_changed(self, logs: list[PartitionLog]) -> None:
        for log in logs:
            self._registry.on_log_changed(log)

    def buffer_retained_copies(self, now: float) -> None:
        """Buffer the cached copies that have become due or whose keys have become unblocked."""
        cache = self._registry.copy_cache
        if not cache.size_bytes:
            return
        self._mark_changed(self._controller.resume_drained_quotas())
        logs = [log for log in self._registry.list_changed_logs() if log.needs_cached_records(now)]
        for log in sorted(logs, key=_get_head_due_ms):
            if log.owner.can_fetch(log) and (log.kind is LogKind.OVERFLOW or self._controller.can_fetch(log)):
                self._enqueue_records(
                    log, log.buffer_cached_records(self._controller.get_capacity(log), now), now
                )
        for record in cache.evict_records():
            record.log.handle_eviction(record)
            self._registry.on_log_changed(record.log)

    def move_cursors(self, now: float) -> list[FetchCommand]:
        self._mark_changed(self._controller.resume_drained_quotas())
        commands, self._fetch_commands = self._fetch_commands, []
        for log in self._registry.pop_changed_logs():
            offset = log.select_fetch_offset(now) if self._can_fetch(log) else None
            if isinstance(log, InternalLog):
                self._shared_readers.request_offset(log, offset)
            else:
                commands += log.owner.source.move_cursor(offset)
        return commands + self._shared_readers.move_cursors(now)

    def pop_truncation_checks(self) -> list[TruncationCheck]:
        checks, self._truncation_checks = self._truncation_checks, []
        return checks

    def run_tick(self, now: float) -> None:
        for log, records, start, stop in self._shared_readers.pop_lost_extents():
            if self._can_fetch(log):
                self._buffer_records(log, records, start, stop, now)
        for partition in self._registry.partitions.values():
            if partition.source.truncated_at is not None:
                self._mover.schedule_records(partition.apply_truncation())
        self._mark_changed(self._controller.run_tick(self._mover.gate.partitions, now))
        self.buffer_retained_copies(now)

    def _can_fetch(self, log: PartitionLog) -> bool:
        return bool(log.owner.can_fetch(log)) and self._controller.can_fetch(log)

    def _read_unread_timestamp(self, source: SourceLog, batch: Batch, start_offset: int, now: float) -> None:
        """Buffer nothing. The age of the backlog shows how near to its retention a paused topic is."""
        source.buffer_records(batch.records, start_offset, batch.next_offset, (0, 0), now)
        for record in batch.records:
            if record.log_offset == source.unread.start:
                source.owner.control.unread_timestamp_ms = record.timestamp_ms

    def _buffer_records(
        self, log: PartitionLog, records: list[Record], start: int, stop: int, now: float
    ) -> None:
        if isinstance(log, RetryLog) and log.needs_routes:
            self._assign_routes(log, records)
        capacity = self._controller.get_capacity(log)
        self._enqueue_records(log, log.buffer_records(records, start, stop, capacity, now), now)

    def _enqueue_records(self, log: PartitionLog, records: list[Record], now: float) -> None:
        partition: PartitionState = log.owner
        ready_records = partition.enqueue_records(
            log, self._route_records(log, records), self._get_route_suffix, now
        )
        if log.suffix:
            self._mover.schedule_copies(ready_records, now)
        else:
            self._mover.schedule_records(ready_records)
        if partition.key_ordering.blocked_count:
            self._mover.apply_spill(self._spill_policy.select_blocked_records(log), now)
        if partition.route_overflow_logs:
            self._mover.move_route_blocked_records([partition], self._spill_policy, now)
        self._mark_changed(self._controller.handle_fetch(log, now))

    def _route_records(self, log: PartitionLog, records: list[Record]) -> list[Record]:
        """Return the records to enqueue. An undecodable one with an ordering key is left to the gate."""
        partition: PartitionState = log.owner
        unsendable_records = self._assign_routes(log, records)
        if log is partition.inbox:
            # Replays are ordered with their key. Transferred and adopted copies have lost their order.
            for record in records:
                record.ordering_key, record.due_ms = record.ordering_key if record.is_replay else None, 0
        if not unsendable_records:
            return records
        reasons = {record: reason for record, reason in unsendable_records if record.ordering_key is None}
        for record, reason in reasons.items():
            partition.dead_letter_record(record, reason)
        return [record for record in records if record not in reasons]

    def _assign_routes(self, log: PartitionLog, records: list[Record]) -> list[tuple[Record, str]]:
        partition: PartitionState = log.owner
        context = RoutingContext(partition.id.topic, partition.tier, log.min_tier, log.kind is LogKind.RETRY)
        order = self._policy.order if log is partition.source or log is partition.inbox else Order.NONE
        return self._router.assign_routes(records, context, order)

    def _get_route_suffix(self, record: Record) -> str:
        return self._routes[get_queue(record).route_index].overflow_suffix


def _get_head_due_ms(log: PartitionLog) -> int:
    return log.head_due_ms if isinstance(log, RetryLog) else 0
