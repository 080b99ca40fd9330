"""Frees buffer memory from records that cannot be sent soon, so that sendable ones can be fetched.

The rule: while a quota's utilization exceeds `_SPILL_UTILIZATION`, records whose estimated wait exceeds
`MAX_BUFFER_WAIT_S` leave it. Records blocked behind a deferred key leave after `_MAX_BLOCKED_AGE_S` at any
utilization, so that the committed offset advances.

If no record of a topic is being accepted, nothing shows that sendable records lie behind. Spilling is then a
search, which is paced and bounded, so that an outage does not copy a whole backlog.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from enum import Enum, auto
from itertools import islice
from math import inf
from operator import attrgetter
from typing import NamedTuple

from sidecar.core.delivery.health import RouteHealth
from sidecar.core.delivery.route import Route
from sidecar.core.delivery.scope import ReadyQueue, get_queue
from sidecar.core.model.clock import WallClock
from sidecar.core.model.memory_budget import BufferQuota, MemoryBudget
from sidecar.core.model.policy import Order, Policy
from sidecar.core.model.record import Record, RecordState
from sidecar.core.model.tuning import HOT_KEY_SHARE, STEP_RECORDS
from sidecar.core.partition.log import LogKind, PartitionLog
from sidecar.core.partition.registry import PartitionRegistry
from sidecar.core.partition.state import PartitionState, get_partition

MAX_BUFFER_WAIT_S = 2.0
_SPILL_UTILIZATION = 0.5
_MAX_BLOCKED_AGE_S = 5.0
_MAX_SEARCH_RECORDS = 20_000
# A faster search would spill a run of valid records before any probe samples it.
_SEARCH_RATE_PER_S = 1200


class SpillAction(Enum):
    HOLD = auto()
    """Copy the records, with all that waits in their keys, to the `held` topic."""
    MOVE_TO_ROUTE_OVERFLOW = auto()
    PAUSE = auto()
    """Unload records that were read from an overflow topic, and stop reading their keys."""
    RESCHEDULE = auto()
    """Copy due retries to the shortest retry topic, without counting an attempt."""


class SpillDecision(NamedTuple):
    action: SpillAction
    records: list[Record]


class SpillPolicy:
    def __init__(
        self,
        policy: Policy,
        budget: MemoryBudget,
        registry: PartitionRegistry,
        routes: list[Route],
        clock: WallClock,
    ) -> None:
        self._policy = policy
        self._budget = budget
        self._registry = registry
        self._routes = routes
        self._clock = clock
        self._active_topics: set[tuple[int, str]] = set()
        """The (route index, topic) pairs that have had a record accepted recently."""
        self._searched_counts: Counter[tuple[int, str]] = Counter()
        """For the other pairs, the number of records spilled."""
        self._next_scan_at: dict[BufferQuota, float] = {}
        self._next_search_at: dict[BufferQuota, float] = {}
        self._next_age_check_at = -inf
        self._blocked_keys_at_age_check: dict[PartitionState, set[bytes]] = {}

    def select_blocked_records(self, log: PartitionLog) -> SpillDecision:
        """Call it after a fetch, because blocked records can fill a buffer between two ticks."""
        ordering = log.owner.key_ordering
        is_crowded = ordering.blocked_count * 4 > len(log.uncompleted_records)
        is_due = is_crowded and log.quota.utilization > _SPILL_UTILIZATION
        return self._hold_blocked_keys(log.owner, list(ordering.blocked_records) if is_due else [])

    def should_spill_behind_route(
        self, route: Route, backlog_count: int, blocked_since: float, now: float
    ) -> bool:
        """Whether records blocked by a route overflow topic join it, or wait for it to drain.

        If they always joined it, a backlog would refill it as fast as it drains.
        """
        return max(route.estimate_wait_s(backlog_count), now - blocked_since) > MAX_BUFFER_WAIT_S

    def select_spills(self, now: float) -> Iterator[SpillDecision]:
        """The caller must apply each decision before it takes the next."""
        self._active_topics = {
            (route.index, scope.id.topic)
            for route in self._routes
            for scope in route.scheduler.scopes.values()
            if not scope.is_silent(now)
        }
        for key in self._active_topics & self._searched_counts.keys():
            del self._searched_counts[key]
        if now >= self._next_age_check_at:
            self._next_age_check_at = now + _MAX_BLOCKED_AGE_S
            yield from self._select_old_blocked_records()
        for quota in list(self._budget.quotas):
            is_crowded = quota.is_full or quota.utilization > _SPILL_UTILIZATION
            if is_crowded and now >= self._next_scan_at.get(quota, -inf):
                self._next_scan_at[quota] = now + MAX_BUFFER_WAIT_S / 8
                if logs := [log for log in quota.logs if log.uncompleted_records and log.owner.is_active]:
                    yield from self._select_from_quota(quota, logs, now)

    def _select_old_blocked_records(self) -> Iterator[SpillDecision]:
        partitions = [
            each for each in self._registry.list_active_partitions() if each.key_ordering.blocked_count
        ]
        for partition in partitions:
            old_keys = self._blocked_keys_at_age_check.get(partition, ())
            yield self._hold_blocked_keys(
                partition, [key for key in partition.key_ordering.blocked_records if key in old_keys]
            )
        self._blocked_keys_at_age_check = {
            each: set(each.key_ordering.blocked_records) for each in partitions
        }

    def _select_from_quota(
        self, quota: BufferQuota, logs: list[PartitionLog], now: float
    ) -> Iterator[SpillDecision]:
        match logs[0].kind:
            case LogKind.OVERFLOW:
                yield SpillDecision(
                    SpillAction.PAUSE, _exclude_newest(self._list_stalled_records(logs, now), quota)
                )
            case LogKind.RETRY:
                # A copy is worth its cost only if another scope's retries can use the memory.
                if quota.is_full and (self._active_topics or self._policy.has_several_routes):
                    now_ms, records = self._clock.to_wall_ms(now), self._list_stalled_records(logs, now)
                    yield SpillDecision(
                        SpillAction.RESCHEDULE, [each for each in records if each.due_ms <= now_ms]
                    )
            case _:
                if self._policy.has_several_routes:
                    yield from self._select_slow_routes(logs)
                for partition in dict.fromkeys(log.owner for log in logs if quota.is_full):
                    yield self._hold_blocked_keys(partition, list(partition.key_ordering.blocked_records))
                if self._policy.order is not Order.PARTITION:
                    yield SpillDecision(SpillAction.HOLD, self._select_held_records(quota, logs, now))

    def _hold_blocked_keys(self, partition: PartitionState, keys: list[bytes]) -> SpillDecision:
        ordering, records = partition.key_ordering, []
        for key in keys:
            blocked_records, head = ordering.blocked_records[key], ordering.deferred_keys[key]
            is_available = self._get_route(blocked_records[0]).health.is_available
            has_failed = head.is_dead_letter or (
                head.head_log is not None and head.head_log.kind is LogKind.RETRY
            )
            is_justified = (has_failed and is_available) or self._policy.has_several_routes
            if is_justified or self._charge_search(blocked_records[0], len(blocked_records)):
                records.append(blocked_records[0])
        return SpillDecision(SpillAction.HOLD, records)

    def _select_slow_routes(self, logs: list[PartitionLog]) -> Iterator[SpillDecision]:
        records_by_route: dict[int, list[Record]] = {}
        for record in (*log.uncompleted_records.values() for log in logs if log.kind is LogKind.SOURCE):
            records_by_route.setdefault(record.queue.route_index, []).append(record)
        for index, records in records_by_route.items():
            route = self._routes[index]
            if not route.policy.skip and route.estimate_wait_s(len(records)) > MAX_BUFFER_WAIT_S:
                # Records that were left behind when the topic came into use precede all that it holds.
                records = [record for record in records if not _uses_route_overflow(record, route)]
                yield SpillDecision(SpillAction.MOVE_TO_ROUTE_OVERFLOW, records)

    def _select_held_records(self, quota: BufferQuota, logs: list[PartitionLog], now: float) -> list[Record]:
        records_by_queue: defaultdict[ReadyQueue, list[Record]] = defaultdict(list)
        for record in self._list_stalled_records(logs, now):
            records_by_queue[record.queue].append(record)
        selected = [
            *records
            for records in records_by_queue.values()
            if _get_topic_key(records[0]) in self._active_topics
        ]
        if not (quota.is_full and any(log.unread_count for log in quota.logs)):
            self._next_search_at.pop(quota, None)
        # Before a full buffer is spilled, probes get time to find valid records, and demotion to take hot
        # keys.
        elif now >= self._next_search_at.setdefault(quota, now + MAX_BUFFER_WAIT_S):
            candidates = [
                *records for records in records_by_queue.values() if self._is_searchable(records[0])
            ]
            selected += _find_hot_keys(logs, self._routes)
            selected += _exclude_newest(sorted(candidates, key=attrgetter("timestamp_ms")), quota)
            if not selected:
                del self._next_search_at[quota]
            elif not (get_queue(selected[-1]).scope.tokens or self._has_other_scopes(selected[-1])):
                self._next_search_at[quota] = now + min(len(selected), STEP_RECORDS) / _SEARCH_RATE_PER_S
        allowed = (record for record in selected if self._charge_search(record, _count_key_queue(record)))
        if len(selected := list(islice(allowed, STEP_RECORDS))) == STEP_RECORDS:
            self._next_scan_at[quota] = now
        return selected

    def _is_searchable(self, record: Record) -> bool:
        """Whether the search may spill a stalled record, because sendable ones could lie behind it."""
        route, scope = self._get_route(record), get_queue(record).scope
        if _get_topic_key(record) in self._active_topics or self._is_search_exhausted(record):
            return False
        if route.health in (RouteHealth.UNREACHABLE, RouteHealth.PAUSED):
            return self._policy.has_several_routes and record.log.kind is LogKind.SOURCE
        # Behind a scope that hangs or is paused, only another scope's records could be sent.
        return not scope.tokens or self._has_other_scopes(record)

    def _has_other_scopes(self, record: Record) -> bool:
        """Whether the topic and route of `record` have records of another type or tenant."""
        scope_id, scopes = get_queue(record).scope.id, self._get_route(record).scheduler.scopes
        return any(each.topic == scope_id.topic and each != scope_id for each in scopes)

    def _is_search_exhausted(self, record: Record) -> bool:
        return self._searched_counts[_get_topic_key(record)] >= _MAX_SEARCH_RECORDS

    def _list_stalled_records(self, logs: list[PartitionLog], now: float) -> list[Record]:
        """Return the first records of their keys that wait for a stalled scope or a long `Retry-After`."""
        stalled_scopes = {*route.stalled_scopes for route in self._routes}
        horizon_ms = self._clock.to_wall_ms(now + MAX_BUFFER_WAIT_S)
        return [
            record
            for log in logs
            for record in log.uncompleted_records.values()
            if (record.due_ms > horizon_ms or record.queue.scope in stalled_scopes)
            and record.state in (RecordState.READY, RecordState.DELAYED)
        ]

    def _charge_search(self, record: Record, record_count: int) -> bool:
        """Return whether `record_count` records of the topic and route of `record` may be spilled."""
        key = _get_topic_key(record)
        if key in self._active_topics:
            return True
        is_allowed = not self._is_search_exhausted(record)
        self._searched_counts[key] += record_count
        return is_allowed

    def _get_route(self, record: Record) -> Route:
        return self._routes[get_queue(record).route_index]


def _find_hot_keys(logs: list[PartitionLog], routes: list[Route]) -> list[Record]:
    """Return the first record of each key whose successors wait behind many records or a slow one."""
    records = [*log.uncompleted_records.values() for log in logs]
    linked_records = [record for record in records if record.next]
    key_counts = Counter([(record.log, record.ordering_key) for record in linked_records])
    is_starving = not any(record.state is RecordState.READY for record in records)
    slow_records = {*request for route in routes for request in route.slow_requests if is_starving}

    def is_hot(record: Record) -> bool:
        count = key_counts[record.log, record.ordering_key]
        wait_s = count * routes[get_queue(record).route_index].latency.mean_s
        return record in slow_records or (count > len(records) * HOT_KEY_SHARE and wait_s > MAX_BUFFER_WAIT_S)

    return [each for each in linked_records if each.state is not RecordState.BLOCKED_BY_KEY and is_hot(each)]


def _get_topic_key(record: Record) -> tuple[int, str]:
    queue = get_queue(record)
    return queue.route_index, queue.scope.id.topic


def _uses_route_overflow(record: Record, route: Route) -> bool:
    log = get_partition(record).route_overflow_logs.get(route.overflow_suffix)
    return log is not None and log.is_in_use


def _count_key_queue(first_record: Record) -> int:
    count, record = 1, first_record
    while record.next:
        count, record = count + 1, record.next
    return count


def _exclude_newest(records: list[Record], quota: BufferQuota) -> list[Record]:
    """The last of `records` stay in the buffer, up to a quarter of it, so that their scope can probe."""
    free_bytes = quota.watermark_bytes[0] / 4
    while records and (free_bytes := free_bytes - records[-1].size * _count_key_queue(records[-1])) > 0:
        records.pop()
    return records
