"""Builds an `EngineSnapshot` from read-only queries."""

from collections.abc import Iterable
from heapq import nlargest
from math import inf
from operator import attrgetter
from urllib.parse import quote_from_bytes

from msgspec.structs import replace

from sidecar.core.blocked_keys import list_blocked_keys
from sidecar.core.delivery.health import RouteHealth
from sidecar.core.delivery.outage_detector import EVIDENCE_TIMEOUT_S
from sidecar.core.delivery.route import Route
from sidecar.core.delivery.scope import Scope, get_queue
from sidecar.core.flow.demotion import DemotionPolicy, count_backlog
from sidecar.core.model import topic_names
from sidecar.core.model.clock import WallClock
from sidecar.core.model.control import ControlState
from sidecar.core.model.memory_budget import MemoryBudget
from sidecar.core.model.policy import Policy
from sidecar.core.model.record import RecordState
from sidecar.core.model.result import DeliveryStatus
from sidecar.core.model.snapshot import (
    EngineSnapshot,
    Health,
    InternalTopicSnapshot,
    RouteSnapshot,
    ScopeSnapshot,
    TierSnapshot,
)
from sidecar.core.partition.log import PartitionLog
from sidecar.core.partition.registry import PartitionRegistry
from sidecar.core.partition.retry_log import RetryLog
from sidecar.core.partition.state import PartitionState
from sidecar.core.record_mover import RecordCounts

_MAX_LISTED = 20
_PUBLIC_HEALTH: dict[RouteHealth, Health] = {
    RouteHealth.BUSY: "busy",
    RouteHealth.THROTTLED: "busy",
    RouteHealth.FAILING: "failing",
    RouteHealth.UNREACHABLE: "absent",
}


class SnapshotBuilder:
    def __init__(
        self,
        policy: Policy,
        budget: MemoryBudget,
        registry: PartitionRegistry,
        routes: list[Route],
        demotion: list[DemotionPolicy],
        counts: RecordCounts,
        clock: WallClock,
    ) -> None:
        self._policy = policy
        self._budget = budget
        self._registry = registry
        self._routes = routes
        self._demotion = demotion
        self._counts = counts
        self._clock = clock

    def build_snapshot(self, control: ControlState, now: float) -> EngineSnapshot:
        registry = self._registry
        partitions = list(registry.partitions.values())
        return EngineSnapshot(
            tiers=[
                self._build_tier(tier, partitions, control, now) for tier in range(self._policy.tier_count)
            ],
            routes=[self._build_route(route, partitions, control, now) for route in self._routes],
            internal_topics=self._build_internal_topics(partitions, now),
            budget_bytes=self._policy.budget_bytes,
            buffered_bytes=self._budget.buffered_bytes,
            deferred_key_count=self._budget.deferred_key_quota.key_count,
            partitions_at_key_limit=sum(
                not partition.key_ordering.has_capacity() for partition in partitions
            ),
            blocked_keys=list_blocked_keys(
                partitions,
                [route.name for route in self._policy.routes],
                _MAX_LISTED,
                self._clock.to_wall_ms(now),
            ),
            lease_expired=-inf < registry.lease_expires_at <= now,
            copy_errors={
                queue.error_topic: queue.error
                for partition in partitions
                for queue in partition.copy_queues.values()
                if queue.error
            },
            missing_copies=registry.missing_copy_count,
            pending_copies=registry.released_copy_count + sum(each.pending_copy_count for each in partitions),
            control=control,
        )

    def _build_tier(
        self, tier: int, all_partitions: list[PartitionState], control: ControlState, now: float
    ) -> TierSnapshot:
        partitions = [partition for partition in all_partitions if partition.tier == tier]
        backlog = count_backlog(self._registry, tier)
        backlog += sum(log.pending_count for each in partitions for log in each.route_overflow_logs.values())
        rate_per_s = sum(route.meters[tier].rate_per_s for route in self._routes if route.meters[tier].busy_s)
        # Records that were demoted into a tier also take the turns that their base tier leaves unused.
        suffix = topic_names.get_tier_suffix(tier)
        has_demoted = any(
            log.pending_count for each in all_partitions if (log := each.overflow_logs.get(suffix))
        )
        drain_rate_per_s = (
            rate_per_s if rate_per_s and not has_demoted else sum(each.rate_per_s for each in self._routes)
        )
        completed_count = sum(quota.completed_count for quota in self._budget.quotas if quota.tier == tier)
        snapshot = TierSnapshot(
            tier=tier + 1,
            weight=self._policy.weights[tier],
            backlog_records=backlog,
            backlog_s=backlog / drain_rate_per_s if drain_rate_per_s else None if backlog else 0.0,
            rate_per_s=rate_per_s,
            accepted=completed_count - self._counts.dead_letters_by_tier[tier],
            is_paused=control.is_paused
            or control.is_draining
            or bool(control.paused_routes)
            or any(each.control.is_paused for each in partitions),
        )
        return (
            self._add_source_fields(snapshot, partitions, now)
            if tier < len(self._policy.topics)
            else snapshot
        )

    def _add_source_fields(
        self, snapshot: TierSnapshot, partitions: list[PartitionState], now: float
    ) -> TierSnapshot:
        tier, counts = snapshot.tier - 1, self._counts
        quota = self._budget.source_quotas[tier]
        return replace(
            snapshot,
            topics=list(self._policy.topics[tier]),
            partition_count=len(partitions),
            paused_partition_count=sum(
                each.is_source_suspended
                or (
                    (quota.is_full or not each.key_ordering.has_capacity())
                    and not (each.source.cursor and each.source.unread_count)
                )
                for each in partitions
            ),
            pauses=quota.pause_count,
            buffered_records=quota.record_count,
            buffered_bytes=quota.buffered_bytes,
            high_watermark_bytes=quota.watermark_bytes[0],
            low_watermark_bytes=quota.watermark_bytes[1],
            oldest_age_s=self._get_oldest_age_s((partition.source for partition in partitions), now),
            oldest_unprocessed_age_s=self._get_oldest_age_s(
                (*partition.logs for partition in partitions), now
            ),
            demotion_probability=self._demotion[tier].probability,
            demoted=counts.demoted_by_tier[tier],
            dropped=counts.dropped_by_tier[tier],
            shared=counts.transferred_by_tier[tier],
        )

    def _get_oldest_age_s(self, logs: Iterable[PartitionLog], now: float) -> float:
        now_ms = self._clock.to_wall_ms(now)
        timestamps_ms = [
            timestamp_ms for log in logs if (timestamp_ms := _get_oldest_timestamp_ms(log)) is not None
        ]
        return (now_ms - min([now_ms, *timestamps_ms])) / 1000

    def _build_route(
        self, route: Route, partitions: list[PartitionState], control: ControlState, now: float
    ) -> RouteSnapshot:
        health, scheduler = _get_public_health(route, control), route.scheduler
        failing_scopes = {} if route.is_paused else _list_failing_scopes(route, control, now)
        return RouteSnapshot(
            name=route.policy.name,
            health=health,
            reason=route.last_failure.reason if route.last_failure else "",
            unhealthy_s=max(0.0, now - route.detector.suspected_since)
            if health in ("failing", "absent")
            else 0.0,
            in_flight=len(route.in_flight_requests),
            limit=route.concurrency_limit,
            max_concurrency=route.policy.concurrency,
            ready_records=scheduler.ready_count,
            rate_limited=route.is_rate_limited(now) and scheduler.has_ready_records,
            overflow_records=sum(
                log.pending_count
                for each in partitions
                if (log := each.route_overflow_logs.get(route.overflow_suffix))
            ),
            status_counts={status.value: route.status_counts[status] for status in DeliveryStatus},
            latency_counts=list(route.latency.bucket_counts),
            latency_sum_s=route.latency.sum_s,
            retries=self._counts.retries_by_route[route.index],
            dead_letters=self._counts.dead_letters_by_route[route.index],
            failing_scopes=nlargest(_MAX_LISTED, failing_scopes.values(), key=attrgetter("failing_s")),
            healthy_scope_count=sum(
                scope.accepted_at > -inf and scope not in failing_scopes
                for scope in scheduler.scopes.values()
            ),
            is_paused=route.is_paused,
        )

    def _build_internal_topics(
        self, partitions: list[PartitionState], now: float
    ) -> list[InternalTopicSnapshot]:
        policy = self._policy
        suffixes = topic_names.list_copy_suffixes(policy)
        keys = [
            (topic, suffix)
            for topic, tier in {partition.id.topic: partition.tier for partition in partitions}.items()
            for suffix in suffixes
            if suffix not in map(topic_names.get_tier_suffix, range(tier + 1))
        ]
        keys += [
            (partition.id.topic, suffix) for partition in partitions for suffix in partition.internal_logs
        ]
        keys += self._counts.copied  # A total over the source topics must not fall when one is revoked.
        snapshots = {
            key: InternalTopicSnapshot(self._get_topic_name(key[1]), *key, 0, self._counts.copied[key], 0.0)
            for key in dict.fromkeys(keys)
        }
        for partition in partitions:
            for suffix, log in partition.internal_logs.items():
                snapshots[partition.id.topic, suffix].waiting_records += log.pending_count
            for suffix, retry_log in partition.retry_logs.items():
                snapshot = snapshots[partition.id.topic, suffix]
                snapshot.overdue_s = max(snapshot.overdue_s, self._get_overdue_s(retry_log, now))
        return list(snapshots.values())

    def _get_topic_name(self, suffix: str) -> str:
        if suffix == topic_names.INBOX:
            return topic_names.get_internal_topic(self._policy.topic_prefix, suffix)
        return self._registry.get_destination(suffix).topic

    def _get_overdue_s(self, log: RetryLog, now: float) -> float:
        due_times_ms = (
            each.due_ms for each in log.uncompleted_records.values() if each.state is RecordState.READY
        )
        due_ms = next(due_times_ms, log.head_due_ms if log.unread else 0)
        return (self._clock.to_wall_ms(now) - due_ms) / 1000 if due_ms else 0.0


def _get_oldest_timestamp_ms(log: PartitionLog) -> int | None:
    partition: PartitionState = log.owner
    unread_ms = partition.control.unread_timestamp_ms
    if log is partition.source and not log.uncompleted_records and unread_ms is not None and unread_ms >= 0:
        return unread_ms
    return log.oldest_timestamp_ms


def _get_public_health(route: Route, control: ControlState) -> Health:
    """No request can end an outage that only a paused topic has seen, so it is not reported."""
    scope = max(route.scheduler.scopes.values(), key=attrgetter("failed_at"), default=None)
    if route.detector.is_suspected and scope and scope.id.topic in control.paused_topics:
        return "well"
    return _PUBLIC_HEALTH.get(route.health, "well")


def _list_failing_scopes(route: Route, control: ControlState, now: float) -> dict[Scope, ScopeSnapshot]:
    """A scope is failing if it has accepted nothing since a failure or a hanging request began."""
    hanging_since: dict[Scope, float] = {}
    for request in reversed(route.slow_requests):
        if request[0] in route.in_flight_requests and (scope := get_queue(request[0]).scope).is_silent(now):
            hanging_since[scope] = route.in_flight_requests[request[0]][0]
    return {
        scope: ScopeSnapshot(
            topic=scope.id.topic,
            type=quote_from_bytes(scope.id.type) if scope.id.type else None,
            tenant=quote_from_bytes(scope.id.tenant) if scope.id.tenant else None,
            reason=scope.reason.partition(":")[0] if scope.failing_since < inf else "no_response",
            failing_s=failing_s,
            is_throttled=route.scheduler.is_throttled(scope) or scope.paused_until > now,
        )
        for scope in route.scheduler.scopes.values()
        if (failing_s := now - min(scope.failing_since, hanging_since.get(scope, inf))) >= EVIDENCE_TIMEOUT_S
        and scope.id.topic not in control.paused_topics
    }
