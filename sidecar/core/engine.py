"""The core's only entry point.

Report events to `Engine`, then call `run_step` and execute the commands that it returns. Call `run_step`
again by `Commands.wake_at` even if nothing happens. All times are monotonic seconds.
"""

from collections.abc import Collection, Iterator
from math import inf
from random import Random

from sidecar.core.command_applier import CommandApplier
from sidecar.core.delivery.delay_queue import DelayQueue
from sidecar.core.delivery.dispatcher import Dispatcher
from sidecar.core.delivery.health import RouteHealth
from sidecar.core.delivery.route import Route
from sidecar.core.delivery.router import Router
from sidecar.core.flow.backpressure import FetchController
from sidecar.core.flow.spill_policy import SpillPolicy
from sidecar.core.load_shedder import LoadShedder
from sidecar.core.model.checkpoint import CheckpointLocation
from sidecar.core.model.clock import WallClock
from sidecar.core.model.commands import (
    Batch,
    Commands,
    FetchCursor,
    PendingCommit,
    PendingCopy,
    TruncationCheck,
)
from sidecar.core.model.control import ControlLog
from sidecar.core.model.memory_budget import MIB, MemoryBudget
from sidecar.core.model.policy import Policy
from sidecar.core.model.record import PartitionId, Record, Request
from sidecar.core.model.recovery import CommittedOffset, RecoveryInput, RecoveryResult
from sidecar.core.model.result import RequestResult
from sidecar.core.model.snapshot import EngineSnapshot
from sidecar.core.model.tuning import IDLE_TICK_S, STEP_RECORDS
from sidecar.core.partition.registry import PartitionRegistry
from sidecar.core.partition.state import PartitionState, get_partition
from sidecar.core.record_gate import RecordGate
from sidecar.core.record_loader import RecordLoader
from sidecar.core.record_mover import RecordMover
from sidecar.core.snapshot_builder import SnapshotBuilder

_BUSY_TICK_S = 0.1


class Engine:
    def __init__(self, policy: Policy, random: Random, lease_s: float, wall_offset_s: float = 0.0) -> None:
        """A confirmed commit allows sending for `lease_s`. `wall_offset_s` is wall minus monotonic time."""
        self.policy = policy
        self._clock = clock = WallClock(wall_offset_s)
        self._budget = budget = MemoryBudget(policy)
        self._registry = registry = PartitionRegistry(policy, budget, clock, lease_s)
        self._delays = delays = DelayQueue()
        self._routes = routes = [Route(index, policy, delays, clock) for index in range(len(policy.routes))]
        self._sending_routes = [route for route in routes if not route.policy.skip]
        self._skipping_routes = [route for route in routes if route.policy.skip]
        self._router = Router(policy, routes)
        self._dispatcher = Dispatcher(self._sending_routes)
        self._fetch_controller = FetchController(policy, budget, routes)
        self._spill_policy = SpillPolicy(policy, budget, registry, routes, clock)
        self._mover = RecordMover(registry, routes, delays, RecordGate(policy), clock)
        self._shedders = [
            LoadShedder(policy, quota, registry, routes, self._mover, clock, random)
            for quota in budget.source_quotas
        ]
        demotion = [shedder.demotion for shedder in self._shedders]
        self._applier = CommandApplier(policy, registry, routes, self._mover, clock)
        self._loader = RecordLoader(
            policy,
            registry,
            routes,
            self._router,
            self._fetch_controller,
            self._spill_policy,
            self._mover,
            lambda tier, now: demotion[tier].record_growth(now),
        )
        self._snapshots = SnapshotBuilder(
            policy, budget, registry, routes, demotion, self._mover.counts, clock
        )
        self._failed_routes: dict[Route, None] = {}
        """Routes with failures that are undecided or not yet applied."""
        self._tick_at = -inf

    # Assignment

    def assign_partition(self, tier: int, recovery: RecoveryInput, now: float) -> RecoveryResult:
        result = self._registry.assign_partition(tier, recovery, now)
        for partition in self._registry.find_partitions([recovery.partition]):
            self._applier.release_unblocked_keys(partition)
            self._applier.apply_log(recovery.control_log, [partition])
        return result

    def begin_revocation(self, partition_ids: Collection[PartitionId]) -> None:
        """Start no more work for these partitions. What is in progress may still complete."""
        self._registry.begin_revocation(partition_ids)
        partitions = self._registry.find_partitions(partition_ids)
        self._mover.unschedule_records(list(_iterate_buffered_records(partitions)))

    def is_drained(self, partition_ids: Collection[PartitionId]) -> bool:
        """Whether these partitions have no request in flight, undecided failure or unacknowledged copy."""
        partitions = set(self._registry.find_partitions(partition_ids))
        records = [*request for route in self._routes for _, request in route.in_flight_requests.values()]
        records += [
            failure.record for route in self._routes for failure in route.retry_policy.undecided_failures
        ]
        has_copies = any(queue for partition in partitions for queue in partition.copy_queues.values())
        return not has_copies and partitions.isdisjoint(map(get_partition, records))

    def remove_partitions(self, partition_ids: Collection[PartitionId]) -> None:
        """A late result or acknowledgement for these partitions changes nothing."""
        self.begin_revocation(partition_ids)
        for partition in self._registry.find_partitions(partition_ids):
            self._loader.stop_fetching(partition)
        self._registry.remove_partitions(partition_ids)

    def begin_shutdown(self) -> None:
        self._registry.is_stopping = True
        for route in self._routes:
            route.retry_policy.begin_shutdown()

    # Operators' commands

    def select_control_range(self, end_offset: int, now: float) -> range:
        """Return the offsets of the control topic to read. `end_offset` is as for `update_end_offset`."""
        return self._applier.select_read_range(end_offset, now)

    def apply_control_log(self, log: ControlLog, now: float) -> None:
        self._applier.apply_log(log, self._registry.partitions.values())
        # A resumed partition's records must count towards the watermarks again before it fetches.
        self._tick_at = now

    # Commits

    def prepare_commits(self, tier: int, now: float) -> list[PendingCommit]:
        """Store the checkpoint of each commit that has one, then send `select_sendable_commits` of them."""
        return self._registry.prepare_commits(tier, now)

    def handle_checkpoint_stored(self, commit: PendingCommit, location: CheckpointLocation) -> None:
        commit.tracker.handle_checkpoint_stored(commit, location)

    def select_sendable_commits(self, commits: list[PendingCommit]) -> list[PendingCommit]:
        return self._registry.select_sendable_commits(commits)

    def handle_commits_confirmed(
        self, commits: list[PendingCommit], requested_at: float
    ) -> list[CheckpointLocation]:
        """Renew the tier's lease, and return the checkpoints that may now be deleted."""
        return self._registry.handle_commits_confirmed(commits, requested_at)

    def handle_metadata_refused(self, commits: list[PendingCommit]) -> None:
        """The broker found some of the metadata too large. Raises SetupError if it cannot be smaller."""
        self._registry.handle_metadata_refused(commits)

    def is_claimed(self, partition_id: PartitionId) -> bool:
        """Whether the partition is assigned and its first commit is confirmed."""
        return any(partition.is_claimed for partition in self._registry.find_partitions([partition_id]))

    def list_uncommitted(self, partition_ids: Collection[PartitionId]) -> list[PartitionId]:
        trackers = self._registry.trackers
        return [each for each in partition_ids if each in trackers and trackers[each].is_dirty]

    # Fetching

    def add_batch(self, batch: Batch, now: float) -> None:
        for tier in self._loader.add_batch(batch, now):
            self._shedders[tier].shed_load(now)
        self._tick_at = min(self._tick_at, now + _BUSY_TICK_S)

    def handle_epoch_end(self, check: TruncationCheck, end_offset: int) -> None:
        for partition in self._registry.find_partitions([check.partition]):
            if partition.source.last_fetched is check.last_fetched:
                partition.source.handle_epoch_end(end_offset)

    def can_delay_fetch(self, cursor: FetchCursor, now: float) -> bool:
        """Whether the cursor's fetcher can wait briefly at no cost. Waiting is cheaper than a pause."""
        log = self._loader.find_cursor_log(cursor)
        if log is None or log.quota.is_full:
            return False
        # Behind records that fail or are being demoted, there may be others that can be sent at once.
        tier = log.quota.tier
        if tier in self._fetch_controller.failing_tiers or self._shedders[tier].demotion.probability:
            return False
        if log.quota.utilization > 3 / 4:
            return True
        return log.quota.record_count >= STEP_RECORDS and self._dispatcher.has_enough_work(now)

    def estimate_fetch_count(self, cursor: FetchCursor) -> int:
        """Return about how many records the next batch of the cursor's fetcher should have."""
        if (log := self._loader.find_cursor_log(cursor)) is None:
            return 1
        free_bytes, free_count = self._fetch_controller.get_capacity(log)
        return int(min(min(2 * MIB, free_bytes * 0.9) / log.quota.mean_record_bytes, free_count - 1))

    def list_partitions_to_sample(self, *, lagging_only: bool) -> list[PartitionId]:
        """Return the partitions whose end offsets are needed, for `update_end_offset`.

        The end offset that comes with a fetch can be seconds old, so a lagging tier is sampled often.
        So is the inbox, which is fetched only when it has grown.
        """
        return self._loader.list_partitions_to_sample(lagging_only=lagging_only)

    def update_end_offset(self, partition_id: PartitionId, end_offset: int, now: float) -> None:
        """`end_offset` must have been requested after the previous call for the partition."""
        self._loader.update_end_offset(partition_id, end_offset, now)

    # Delivery

    @property
    def lease_expires_at(self) -> float:
        """Until this time, `can_send` holds for every request that `run_step` has just returned."""
        return self._registry.lease_expires_at

    def can_send(self, request: Request, now: float) -> bool:
        """The group may have reassigned a partition whose lease has expired, so its requests must not start.

        Unlike the other methods, it may be called from any thread.
        """
        expired_tiers = self._registry.list_expired_tiers(now)
        return not any(record.log.is_closed or record.log.owner.tier in expired_tiers for record in request)

    def requeue_request(self, route_index: int, request: Request) -> None:
        """Take back a request that was never sent."""
        self._routes[route_index].cancel_request(request)
        self._mover.reschedule_records(request)

    def handle_results(
        self, route_index: int, results: list[tuple[Request, RequestResult]], now: float
    ) -> None:
        route = self._routes[route_index]
        self._mover.complete_records(route.handle_results(results, now))
        if route.retry_policy.has_failures:
            self._failed_routes[route] = None

    def handle_copy_results(self, results: list[tuple[PendingCopy, int | str]], now: float) -> None:
        """A result is the position at which the broker acknowledged the copy, or why it did not."""
        for copy, result in results:
            if (queue := get_partition(copy.record).get_copy_queue(copy)) is None:
                continue
            if isinstance(result, str):
                queue.handle_failure(copy, result, now)
                continue
            for acknowledged_copy in queue.handle_acknowledgement(copy, result, now):
                self._mover.complete_copy(acknowledged_copy)

    def get_min_latency_s(self, route_index: int) -> float:
        return self._routes[route_index].latency.min_s

    def get_unreachable_s(self, now: float) -> float:
        """Return how long every route has been unreachable."""
        durations_s = [
            now - route.detector.suspected_since if route.health is RouteHealth.UNREACHABLE else 0.0
            for route in self._sending_routes
        ]
        return min(durations_s, default=0.0)

    def reset_outages(self) -> None:
        """A target accepts connections again, so earlier failures no longer describe it."""
        for route in self._routes:
            route.detector.reset_suspicion()

    def needs_offers(self, tier: int) -> bool:
        return self._shedders[tier].sharing.needs_offers

    def handle_offers(self, tier: int, commits: dict[PartitionId, CommittedOffset], now: float) -> None:
        """`commits` are those of the tier's partitions on other pods."""
        self._shedders[tier].handle_offers(commits, now)

    # Steps

    def update_wall_clock(self, wall_s: float, now: float) -> None:
        self._clock.update(wall_s, now)

    def run_step(self, now: float) -> Commands:
        registry, mover, loader = self._registry, self._mover, self._loader
        loader.buffer_retained_copies(now)
        if now >= self._tick_at:
            self._run_tick(now)
        wake_at = self._apply_failures(now) if self._failed_routes else inf
        if self._delays.next_due_at <= now:
            mover.reschedule_records(self._delays.pop_due_records(now))
        for route in self._skipping_routes:
            while records := route.skip_ready_records(now):
                mover.complete_records(records)
        sends, send_at = self._dispatcher.start_requests(registry.list_expired_tiers(now), now)
        wake_at = min(wake_at, send_at, self._tick_at, self._delays.next_due_at)
        return Commands(
            sends,
            loader.move_cursors(now),
            registry.pop_copies(),
            mover.pop_log_events(),
            loader.pop_truncation_checks(),
            self._applier.pop_applied_commands(),
            wake_at,
        )

    def build_snapshot(self, now: float) -> EngineSnapshot:
        return self._snapshots.build_snapshot(self._applier.state, now)

    def _apply_failures(self, now: float) -> float:
        """Return when the next undecided failure expires."""
        for route in list(self._failed_routes):
            policy = route.retry_policy
            policy.expire_failures(
                now, is_idle=not (route.in_flight_requests or route.scheduler.has_ready_records)
            )
            self._mover.apply_failures(policy.pop_counted_failures())
            if not policy.has_failures:
                del self._failed_routes[route]
        return min([route.retry_policy.wake_at for route in self._failed_routes], default=inf)

    def _run_tick(self, now: float) -> None:
        registry, mover = self._registry, self._mover
        self._applier.run_tick()
        for route in self._routes:
            route.update_health(now)
        for queue in (*partition.copy_queues.values() for partition in registry.partitions.values()):
            queue.retry_failed_copies(now)
        for shedder in self._shedders:
            shedder.run_tick(now)
        partitions = [each for each in registry.list_active_partitions() if each.route_overflow_logs]
        mover.move_route_blocked_records(partitions, self._spill_policy, now)
        mover.resume_paused_keys(now)
        for decision in self._spill_policy.select_spills(now):
            mover.apply_spill(decision, now)
        self._loader.run_tick(now)
        self._router.evict_idle_scopes(_iterate_buffered_records(registry.partitions.values()), now)
        self._tick_at = now + (_BUSY_TICK_S if self._budget.buffered_bytes else IDLE_TICK_S)


def _iterate_buffered_records(partitions: Collection[PartitionState]) -> Iterator[Record]:
    return (*partition.iterate_buffered_records() for partition in partitions)
