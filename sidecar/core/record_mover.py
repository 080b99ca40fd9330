"""Moves lists of records between the partition and delivery packages, which do not know each other."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from operator import attrgetter

from sidecar.core.delivery.delay_queue import DelayQueue
from sidecar.core.delivery.queue_operations import enqueue_ready_records, remove_ready_records
from sidecar.core.delivery.retry_policy import CountedFailure
from sidecar.core.delivery.route import Route
from sidecar.core.delivery.scope import Scope, get_queue
from sidecar.core.flow.demotion import DROP
from sidecar.core.flow.paused_keys import PausedKeys
from sidecar.core.flow.spill_policy import SpillAction, SpillDecision, SpillPolicy
from sidecar.core.model import topic_names
from sidecar.core.model.clock import WallClock
from sidecar.core.model.commands import CopyKind, LogEvent, PendingCopy
from sidecar.core.model.record import PartitionId, Record, RecordState
from sidecar.core.partition.overflow_log import OverflowLog
from sidecar.core.partition.registry import PartitionRegistry
from sidecar.core.partition.state import ROUTE_STALLED_REASON, PartitionState, complete_records, get_partition
from sidecar.core.record_gate import RecordGate

# A full deferred-key table pauses the sources, so spills and demotions leave a part of it to failures.
_SPILL_KEY_SHARE = 0.8


@dataclass
class RecordCounts:
    copied: Counter[tuple[str, str]] = field(default_factory=Counter)
    """By source topic and topic suffix."""
    retries_by_route: Counter[int] = field(default_factory=Counter)
    dead_letters_by_route: Counter[int] = field(default_factory=Counter)
    dead_letters_by_tier: Counter[int] = field(default_factory=Counter)
    demoted_by_tier: Counter[int] = field(default_factory=Counter)
    dropped_by_tier: Counter[int] = field(default_factory=Counter)
    transferred_by_tier: Counter[int] = field(default_factory=Counter)


class RecordMover:
    def __init__(
        self,
        registry: PartitionRegistry,
        routes: list[Route],
        delays: DelayQueue,
        gate: RecordGate,
        clock: WallClock,
    ) -> None:
        self._registry = registry
        self._routes = routes
        self._delays = delays
        self.gate = gate
        self._clock = clock
        self._paused_keys = PausedKeys(routes)
        self.counts = RecordCounts()
        self._log_events: list[LogEvent] = []

    def pop_log_events(self) -> list[LogEvent]:
        events, self._log_events = self._log_events, []
        return events

    def schedule_records(self, records: list[Record]) -> None:
        """Make ready records available to their routes. A partition that is being revoked sends nothing."""
        if self._registry.revoking_count:
            records = _exclude_revoking(records)
        enqueue_ready_records(self.gate.filter_records(records) if self.gate.is_active else records)

    def schedule_copies(self, records: list[Record], now: float) -> None:
        """As `schedule_records`, for records that may have a due time."""
        now_ms = self._clock.to_wall_ms(now)
        self.schedule_records([record for record in records if record.due_ms <= now_ms])
        for record in records:
            if record.due_ms > now_ms:
                self._delays.add_record(record, self._clock.to_monotonic_s(record.due_ms))

    def reschedule_records(self, records: list[Record]) -> None:
        """As `schedule_records`, for records whose partition may have been removed meanwhile."""
        self.schedule_records(_exclude_revoking(records))

    def expedite_records(self, records: list[Record]) -> None:
        """Clear the due times of `records`, and pass those that wait to be sent to the gate again."""
        waiting_records = []
        for record in records:
            record.due_ms, paused_records = 0, get_partition(record).control.paused_records
            if record.state in (RecordState.READY, RecordState.DELAYED) or record in paused_records:
                paused_records.pop(record, None)
                waiting_records.append(record)
        self.unschedule_records(waiting_records)
        self.reschedule_records(waiting_records)

    def release_key(self, partition: PartitionState, ordering_key: bytes) -> None:
        """Unblock a key that waits for a dead letter."""
        self.gate.update_partition(partition)
        self.schedule_records(partition.key_ordering.release_head(ordering_key))

    def unschedule_records(self, records: list[Record]) -> None:
        if records:
            remove_ready_records(records)
            self._delays.remove_records(records)

    def complete_records(self, records: list[Record]) -> None:
        self.schedule_records(complete_records(records))

    def apply_failures(self, failures: Iterable[CountedFailure]) -> None:
        for failure in failures:
            record = failure.record
            if record.log.is_closed:
                continue
            partition, route_index = get_partition(record), get_queue(record).route_index
            if partition.control.is_skipped(record):
                self.reschedule_records([record])
            elif partition.control.is_paused or self._routes[route_index].is_paused:
                record.attempts, record.resend_count = record.attempts - 1, record.resend_count + 1
                self.reschedule_records([record])
            elif failure.delay_ms is None:
                partition.dead_letter_record(record, failure.reason)
            else:
                self.counts.retries_by_route[route_index] += 1
                self._log_events.append(LogEvent("retry", record, failure.reason))
                partition.schedule_retry(record, failure.delay_ms, failure.reason, failure.failed_at)

    def complete_copy(self, copy: PendingCopy) -> None:
        partition, counts = get_partition(copy.record), self.counts
        if copy.kind is CopyKind.TRANSFER:
            counts.transferred_by_tier[partition.tier] += 1
        elif copy.copy_id:
            counts.copied[partition.id.topic, copy.copy_id.suffix] += 1
        else:
            counts.dead_letters_by_route[get_queue(copy.record).route_index] += 1
            counts.dead_letters_by_tier[partition.tier] += 1
            self._log_events.append(LogEvent("dead_letter", copy.record, copy.reason))
        if ready_records := partition.complete_copy(copy):
            self.schedule_records(ready_records)

    def apply_spill(self, decision: SpillDecision, now: float) -> None:
        action, records = decision
        if not records:
            return
        match action:
            case SpillAction.HOLD:
                self._spill_records(dict.fromkeys(records, topic_names.HELD))
            case SpillAction.MOVE_TO_ROUTE_OVERFLOW:
                self._spill_route_records(records)
            case SpillAction.PAUSE:
                self._pause_keys(records)
            case SpillAction.RESCHEDULE:
                self.unschedule_records(records)
                delay_ms = min(
                    min(route.policy.used_delays_ms or route.policy.delays_ms) for route in self._routes
                )
                for record in records:
                    get_partition(record).schedule_retry(record, delay_ms, ROUTE_STALLED_REASON, now)

    def resume_paused_keys(self, now: float) -> None:
        for group in self._paused_keys.pop_resumable_groups(now):
            group.log.resume_keys(group.ordering_keys)

    def move_route_blocked_records(
        self, partitions: list[PartitionState], policy: SpillPolicy, now: float
    ) -> None:
        """Send records that are blocked by a route overflow topic to their route, or to that topic."""
        routes = {route.overflow_suffix: route for route in self._routes}
        backlogs: Counter[str] = Counter()
        for log in (*partition.route_overflow_logs.values() for partition in partitions):
            backlogs[log.suffix] += log.backlog_count
        for partition in partitions:
            for suffix, log in partition.route_overflow_logs.items():
                if not log.blocked_records:
                    continue
                if not log.backlog_count:
                    self.schedule_records(partition.key_ordering.enqueue_records(log.pop_blocked_records()))
                elif policy.should_spill_behind_route(
                    routes[suffix], backlogs[suffix], log.blocked_since, now
                ):
                    partition.spill_route_records(log.pop_blocked_records(), suffix)

    def demote_records(self, tier: int, target_tiers: dict[Record, int]) -> None:
        suffixes = {
            record: None if each == DROP else topic_names.get_tier_suffix(each)
            for record, each in target_tiers.items()
        }
        self.counts.demoted_by_tier[tier] += self._spill_records(suffixes)

    def transfer_records(self, receiver: PartitionId, records: list[Record]) -> None:
        self.unschedule_records(records)
        for record in records:
            get_partition(record).transfer_record(record, receiver)

    def _dequeue_records(self, records: Iterable[Record]) -> Iterator[tuple[PartitionState, list[Record]]]:
        records_by_partition: dict[PartitionState, list[Record]] = {}
        for record in records:
            partition, ordering_key = get_partition(record), record.ordering_key
            # The key queue of a skipped key can hold several records that are being copied.
            if (
                ordering_key not in partition.control.skip_marks
                or ordering_key in partition.key_ordering.deferred_keys
            ):
                records_by_partition.setdefault(partition, []).append(record)
        dequeued = {
            partition: partition.key_ordering.dequeue_records(chosen, partition.iterate_spillable_records())
            for partition, chosen in records_by_partition.items()
        }
        self.unschedule_records([*chosen for chosen in dequeued.values()])
        return iter(dequeued.items())

    def _spill_records(self, suffixes: dict[Record, str | None]) -> int:
        """Copy records to overflow topics, and return how many. A suffix of None drops its record alone.

        A spilled record takes the other waiting records of its key along.
        """
        key_suffixes: dict[tuple[PartitionState, bytes | None], str] = {
            (record.log.owner, record.ordering_key): suffix
            for record, suffix in reversed(suffixes.items())
            if suffix and record.ordering_key is not None
        }
        spilled_count = 0
        for partition, records in self._dequeue_records(suffixes):
            ordering = partition.key_ordering
            for record in records:
                key = partition, record.ordering_key
                suffix = key_suffixes.get(key) or suffixes.get(record, "")
                needs_key = (
                    record.ordering_key is not None and record.ordering_key not in ordering.deferred_keys
                )
                if suffix is None:
                    record.log.release_record(record)
                    self.counts.dropped_by_tier[partition.tier] += 1
                    self._log_events.append(LogEvent("dropped", record, "congested"))
                elif suffix and (not needs_key or ordering.has_capacity(_SPILL_KEY_SHARE)):
                    partition.spill_record(record, suffix)
                    spilled_count += 1
                else:
                    self._requeue_record(partition, record)
        return spilled_count

    def _spill_route_records(self, records: list[Record]) -> None:
        suffix = self._routes[get_queue(records[0]).route_index].overflow_suffix
        for partition, dequeued in self._dequeue_records(records):
            source_records = [record for record in dequeued if record.log is partition.source]
            if source_records:
                partition.spill_route_records(sorted(source_records, key=attrgetter("log_offset")), suffix)
            for record in dequeued:
                if record.log is not partition.source:
                    self._requeue_record(partition, record)

    def _requeue_record(self, partition: PartitionState, record: Record) -> None:
        for ready_record in partition.key_ordering.enqueue_records([record]):
            # The delay queue keeps a `Retry-After`, and releases any other record in this step.
            self._delays.add_record(ready_record, self._clock.to_monotonic_s(ready_record.due_ms))

    def _pause_keys(self, first_records: list[Record]) -> None:
        self.unschedule_records(first_records)
        due_times: dict[tuple[Scope, OverflowLog], dict[bytes | None, float]] = {}
        unordered_records: dict[OverflowLog, list[Record]] = {}
        for record in first_records:
            log, ordering_key = record.log, record.ordering_key
            key_due_times = due_times.setdefault((get_queue(record).scope, log), {})
            key_due_times.setdefault(ordering_key, self._clock.to_monotonic_s(record.due_ms))
            if ordering_key is None:
                unordered_records.setdefault(log, []).append(record)
            else:
                log.pause_key(
                    ordering_key, get_partition(record).key_ordering.dequeue_key(ordering_key, record)
                )
        for log, records in unordered_records.items():
            log.pause_key(None, records)
        for (scope, log), key_due_times in due_times.items():
            self._paused_keys.add_keys(scope, log, key_due_times)


def _exclude_revoking(records: list[Record]) -> list[Record]:
    return [record for record in records if not record.log.owner.is_revoking]
