"""Backpressure: fetching pauses at a quota's high watermark and resumes at its low watermark.

One partition whose records cannot be sent must not pause the others. So while a quota is full, a log that
buffers little may continue into a small overcommit, if its backlog is small or its tier has nothing to send.
"""

from collections.abc import Iterable
from math import inf

from sidecar.core.delivery.route import Route
from sidecar.core.flow.fetch_fairness import FetchRoundRobin
from sidecar.core.model.memory_budget import BufferQuota, MemoryBudget
from sidecar.core.model.policy import Policy
from sidecar.core.model.rate_meter import RateMeter
from sidecar.core.partition.log import LogKind, PartitionLog
from sidecar.core.partition.state import PartitionState

_MAX_OVERCOMMIT = 1.2


class FetchController:
    """Methods that return logs return those whose fetching may have to start or stop."""

    def __init__(self, policy: Policy, budget: MemoryBudget, routes: list[Route]) -> None:
        self._policy = policy
        self._budget = budget
        self._routes = routes
        self._round_robins = {quota: FetchRoundRobin(quota) for quota in budget.source_quotas}
        self._meters = {quota: RateMeter() for quota in budget.source_quotas}
        self._full_quotas: dict[BufferQuota, None] = {}
        self._supplied_tiers: set[int] = set()
        self.failing_tiers: set[int] = set()
        """The source tiers whose buffer holds records that are not draining."""
        self._is_over_budget = False

    def can_fetch(self, log: PartitionLog) -> bool:
        quota = log.quota
        # Retries are exempt, so that they stay on time.
        if self._is_over_budget and quota.buffered_bytes and log.kind is not LogKind.RETRY:
            return False
        if quota in self._round_robins and log in self._round_robins[quota].waiting_logs:
            return False
        return not quota.is_full or self._count_overcommit_records(log) > 0

    def get_capacity(self, log: PartitionLog) -> tuple[float, float]:
        """Return the bytes and the number of records that `log` may buffer now."""
        if log.quota.is_full and (count := self._count_overcommit_records(log)):
            return count * log.quota.mean_record_bytes, count
        return log.quota.get_free_capacity()

    def handle_fetch(self, log: PartitionLog, now: float) -> list[PartitionLog]:
        # Exempt records are under no watermark, and a whole buffer can be fetched between two ticks.
        if not self._is_over_budget and self._budget.is_exceeded:
            self._is_over_budget = True
            return self._update_all_quotas()
        round_robin = self._round_robins.get(log.quota)
        return (round_robin.handle_fetch(log, now) if round_robin else []) + self._update_quota(log.quota)

    def resume_drained_quotas(self) -> list[PartitionLog]:
        return [*self._update_quota(quota) for quota in list(self._full_quotas)] if self._full_quotas else []

    def run_tick(self, gated_partitions: Iterable[PartitionState], now: float) -> list[PartitionLog]:
        """`gated_partitions` include all that are paused."""
        failing_scopes = {
            scope
            for route in self._routes
            for scope in route.scheduler.scopes.values()
            if scope in route.stalled_scopes or scope.is_failing(now)
        }
        failing_scopes |= {
            queue.scope
            for route in self._routes
            for queue in route.lagging_queues
            if queue.scope.is_silent(now)
        }
        self._supplied_tiers = {
            queue.scope.source_tier
            for route in self._routes
            for queue in route.scheduler.queues.values()
            if queue and queue.scope not in failing_scopes
        }
        self.failing_tiers = {scope.source_tier for scope in failing_scopes}
        for quota, meter in self._meters.items():
            # Copied records count too, so that a burst which is being demoted gets a deep buffer.
            meter.add_sample(quota.admitted_count - quota.record_count, now, is_busy=quota.record_count > 0)
            # A deep buffer lets healthy records pass failing ones without copies.
            rate_per_s = inf if quota.tier in self.failing_tiers else meter.rate_per_s
            quota.update_watermarks(self._policy, rate_per_s * quota.mean_record_bytes)
            self._round_robins[quota].run_tick(now)
        self._exempt_records(gated_partitions)
        self._is_over_budget = self._budget.is_exceeded
        return self._update_all_quotas()

    def _count_overcommit_records(self, log: PartitionLog) -> float:
        """A dynamic threshold: a log may buffer as many records as the overcommit has free."""
        quota = log.quota
        free_bytes, free_count = quota.get_free_capacity(_MAX_OVERCOMMIT)
        free_count = min(free_bytes / quota.mean_record_bytes, free_count)
        is_small = (log.pending_count - len(log.uncompleted_records)) * len(quota.logs) <= free_count
        # An internal log shares its cursor, which would have to move back after each few records.
        if not is_small and (log.suffix or quota.tier in self._supplied_tiers):
            return 0
        # Taking a part at a time leaves capacity for the logs that fetch later.
        return max(0, free_count - len(log.uncompleted_records)) / 4

    def _exempt_records(self, gated_partitions: Iterable[PartitionState]) -> None:
        """The records of hanging requests and paused topics are not spilled, and must not pause the others.

        A partition with skip marks still fetches, so the watermarks apply to it.
        """
        records = {
            *each.iterate_buffered_records() for each in gated_partitions if not each.control.skip_marks
        }
        if self._policy.has_several_routes:
            records.update(*(request for route in self._routes for request in route.slow_requests))
        sizes: dict[BufferQuota, list[int]] = {quota: [] for quota in self._budget.quotas}
        for record in records:
            if not record.log.is_closed:
                sizes[record.log.quota].append(record.size)
        for quota, quota_sizes in sizes.items():
            quota.set_exempt_records(len(quota_sizes), sum(quota_sizes))

    def _update_all_quotas(self) -> list[PartitionLog]:
        for quota in self._budget.quotas:
            self._update_quota(quota)
        return [log for quota in self._budget.quotas for log in quota.logs if not log.is_idle]

    def _update_quota(self, quota: BufferQuota) -> list[PartitionLog]:
        if not quota.update_pause_state():
            return []
        if quota.is_full:
            self._full_quotas[quota] = None
        else:
            del self._full_quotas[quota]
        return list(quota.logs)
