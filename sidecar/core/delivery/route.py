"""One target's limits, requests in flight and health."""

from collections import Counter
from collections.abc import Collection
from itertools import takewhile
from math import inf

from sidecar.core.delivery.concurrency_limiter import ConcurrencyLimiter
from sidecar.core.delivery.delay_queue import DelayQueue
from sidecar.core.delivery.health import RouteHealth
from sidecar.core.delivery.latency_stats import LatencyStats
from sidecar.core.delivery.outage_detector import EVIDENCE_TIMEOUT_S, OutageDetector
from sidecar.core.delivery.overload_limiter import OverloadLimiter
from sidecar.core.delivery.retry_policy import RetryPolicy
from sidecar.core.delivery.scheduler import Scheduler, Slots
from sidecar.core.delivery.scope import MAX_FAILURE_TOKENS, ReadyQueue, Scope, get_queue
from sidecar.core.model.clock import WallClock
from sidecar.core.model.policy import Policy
from sidecar.core.model.rate_meter import RateMeter
from sidecar.core.model.record import Record, Request
from sidecar.core.model.result import ACCEPTED, DeliveryResult, DeliveryStatus, RequestResult
from sidecar.core.model.route_matching import count_route_topics
from sidecar.core.model.topic_names import get_route_suffix
from sidecar.core.model.tuning import MEASUREMENT_WINDOW_S, STEP_S


class Route:
    def __init__(self, index: int, policy: Policy, delays: DelayQueue, clock: WallClock) -> None:
        self.index = index
        self.policy = own = policy.routes[index]
        self.overflow_suffix = get_route_suffix(own.name)
        self.scheduler = Scheduler(index, policy.weights, own.batch, count_route_topics(policy, own))
        self.detector = OutageDetector()
        self.retry_policy = RetryPolicy(own, self.detector, delays, clock)
        self.health = RouteHealth.HEALTHY
        self.is_paused = False
        """Set by an operator. No request starts."""
        self.meters = [RateMeter() for _ in policy.weights]
        """By base tier."""
        self.in_flight_requests: dict[Record, tuple[float, Request]] = {}
        """Each request under its first record, with its send time. The oldest comes first."""
        self.slow_requests: list[Request] = []
        self.stalled_scopes: set[Scope] = set()
        """The scopes that accept nothing and can send little, because they are throttled or hang."""
        self.wake_at = inf
        self.last_failure: DeliveryResult | None = None
        self.status_counts: Counter[DeliveryStatus] = Counter()
        self.latency = LatencyStats()
        self._is_adaptive = policy.adaptive
        self._latency_limiter = ConcurrencyLimiter(own.concurrency)
        self._overload_limiter = OverloadLimiter()
        self.lagging_queues: set[ReadyQueue] = set()
        self._busy_scope: Scope | None = None
        """The scope of the last busy response that the overload limiter was given."""
        self._consecutive_failure_count = 0
        self._rate_limited_until = -inf

    @property
    def concurrency_limit(self) -> int:
        if not self._is_adaptive:
            return self.policy.concurrency
        return int(min(self._latency_limiter.limit, self._overload_limiter.limit))

    @property
    def rate_per_s(self) -> float:
        return sum(meter.rate_per_s for meter in self.meters if meter.busy_s)

    def is_silent(self, now: float) -> bool:
        return now - self.detector.accepted_at > EVIDENCE_TIMEOUT_S

    def is_rate_limited(self, now: float) -> bool:
        return now < self._rate_limited_until + STEP_S

    def estimate_wait_s(self, record_count: int) -> float:
        """Return how long that many records would take. A route that ran out of work has its last rate."""
        if self.health is RouteHealth.STARTING:
            return 0.0
        rate_per_s = self.rate_per_s or max(meter.rate_per_s for meter in self.meters)
        return record_count / rate_per_s if rate_per_s and self.health.is_available else inf

    def take_requests(self, max_count: int, expired_tiers: Collection[int], now: float) -> list[Request]:
        """Start up to `max_count` requests. Set `wake_at` if records wait only for time to pass."""
        policy, scheduler = self.policy, self.scheduler
        if now < self._rate_limited_until:
            self.wake_at = self._rate_limited_until
            return []
        # A rate limit makes up for a late timer by at most one step, so that it allows no burst.
        start = max(self._rate_limited_until, now - STEP_S)
        if policy.rate_per_s:
            max_count = min(max_count, 1 + int((now - start) * policy.rate_per_s))
        if self._consecutive_failure_count:
            self._update_throttling(now)
        requests = scheduler.take_requests(max_count, self._count_slots(), expired_tiers, now)
        self.wake_at = scheduler.wake_at
        if scheduler.was_limited and self._overload_limiter.limit == inf:
            self._latency_limiter.mark_reached()
        if policy.rate_per_s and requests:
            self.wake_at = self._rate_limited_until = start + len(requests) / policy.rate_per_s
        in_flight_requests = self.in_flight_requests
        for request in requests:
            in_flight_requests[request[0]] = now, request
        return requests

    def cancel_request(self, request: Request) -> None:
        """Forget a request that was never sent."""
        del self.in_flight_requests[request[0]]
        self.scheduler.release_slots({get_queue(request[0]): 1})

    def handle_results(self, results: list[tuple[Request, RequestResult]], now: float) -> list[Record]:
        """Return the accepted records. The others go to the retry policy."""
        in_flight_requests = self.in_flight_requests
        accepted: list[Record] = []
        # Requests that were sent in one step took equally long, so they are timed together.
        accepted_counts: dict[float, int] = {}
        for request, result in results:
            sent_at = in_flight_requests.pop(request[0])[0]
            if result is ACCEPTED:
                accepted += request
            elif records := self._handle_other_result(request, result, sent_at, now):
                accepted += records
            else:
                self.latency.record_responses(now - sent_at, 1)
                self._latency_limiter.record_failure()
                continue
            accepted_counts[sent_at] = accepted_counts.get(sent_at, 0) + 1
        accepted_by_queue = _count_by_queue(accepted)
        is_one_to_one = self.policy.batch == 1 and len(accepted) == len(results)
        self.scheduler.release_slots(
            accepted_by_queue if is_one_to_one else _count_by_queue([request[0] for request, _ in results])
        )
        if self.scheduler.probed_queues:
            self.scheduler.follow_probes(accepted)
        if accepted:
            self._record_acceptances(accepted_by_queue, len(accepted), accepted_counts, now)
        return accepted

    def skip_ready_records(self, now: float) -> list[Record]:
        """Accept all ready records without a request."""
        records = [] if self.is_paused else self.scheduler.take_all_records()
        if records:
            self._record_acceptances(_count_by_queue(records), len(records), {}, now)
        return records

    def update_health(self, now: float) -> None:
        scheduler = self.scheduler
        self.slow_requests = self._list_requests_older_than(
            max(EVIDENCE_TIMEOUT_S, 4 * self.latency.mean_s), now
        )
        lagging_requests = self._list_requests_older_than(
            max(EVIDENCE_TIMEOUT_S / 20, 4 * self.latency.min_s), now
        )
        self.lagging_queues = {get_queue(request[0]) for request in lagging_requests}
        self._update_throttling(now)
        hanging_scopes = {get_queue(request[0]).scope for request in self.slow_requests}
        self.stalled_scopes = {
            scope
            for scope in scheduler.scopes.values()
            if (
                self.is_paused
                or scope in hanging_scopes
                or scope.paused_until > now
                or scheduler.is_throttled(scope)
            )
            and scope.is_silent(now)
        }
        if self._busy_scope and self._is_failing_alone(self._busy_scope):
            self._busy_scope = None
            self._overload_limiter.reset_limit()
        self.health = self._compute_health(now)
        busy_tiers = {
            queue.base_tier for queue in scheduler.queues.values() if queue or queue.in_flight_count
        }
        for tier, meter in enumerate(self.meters):
            # An outage says as little about the app's rate as idle time does.
            is_busy = tier in busy_tiers and (self.health.is_available or self.health is RouteHealth.STALLED)
            meter.add_sample(scheduler.taken_counts[tier], now, is_busy=is_busy)

    def _count_slots(self) -> Slots:
        # A slow request says nothing about the app's capacity, and must not use up a small limit.
        max_concurrency = self.policy.concurrency
        limit = min(self.concurrency_limit + len(self.slow_requests), max_concurrency)
        # A lagging queue can fill that limit with requests that are not slow yet, so the others ignore those.
        lagging_count = sum([queue.in_flight_count for queue in self.lagging_queues]) - len(
            self.slow_requests
        )
        extra_slots = max(0, min(lagging_count, max_concurrency - limit))
        return Slots(
            limit,
            limit - len(self.in_flight_requests),
            extra_slots,
            self.lagging_queues,
            max_concurrency - limit,
        )

    def _list_requests_older_than(self, age_s: float, now: float) -> list[Request]:
        entries = takewhile(lambda entry: entry[0] < now - age_s, self.in_flight_requests.values())
        return [request for _, request in entries]

    def _compute_health(self, now: float) -> RouteHealth:
        failure = self.last_failure
        if self.is_paused:
            return RouteHealth.PAUSED
        if failure and self._is_unreachable:
            return RouteHealth.UNREACHABLE
        if failure and self.detector.is_outage(now):
            is_busy = failure.verdict is DeliveryStatus.BUSY and not failure.is_target_failure
            return RouteHealth.THROTTLED if is_busy else RouteHealth.FAILING
        if self.slow_requests and self.is_silent(now):
            return RouteHealth.STALLED
        is_paused = any(scope.paused_until > now for scope in self.stalled_scopes)
        if is_paused or now - self._overload_limiter.reduced_at < EVIDENCE_TIMEOUT_S:
            return RouteHealth.BUSY
        is_new = max(meter.busy_s for meter in self.meters) < MEASUREMENT_WINDOW_S
        return RouteHealth.STARTING if is_new and self.scheduler.has_ready_records else RouteHealth.HEALTHY

    @property
    def _is_unreachable(self) -> bool:
        is_absent = self.last_failure is not None and self.last_failure.verdict is DeliveryStatus.ABSENT
        return is_absent and self.detector.is_suspected

    def _update_throttling(self, now: float) -> None:
        """However many scopes there are, a route that accepts nothing gets two failure budgets in all."""
        is_outage = self._is_unreachable or self.detector.is_outage(now)
        is_exhausted = self._is_unreachable or self._consecutive_failure_count >= 2 * MAX_FAILURE_TOKENS
        self.scheduler.set_throttling(is_outage=is_outage, throttles_all=is_outage and is_exhausted)
        if is_outage:
            self._overload_limiter.reset_limit()

    def _handle_other_result(
        self, request: Request, result: RequestResult, sent_at: float, now: float
    ) -> list[Record]:
        """Return the accepted records of `request`."""
        if isinstance(result, list):
            parts = [([record], each) for record, each in zip(request, result, strict=True)]
        else:
            parts = [(request, result)]
        accepted: list[Record] = []
        for records, part_result in parts:
            if part_result.verdict is DeliveryStatus.ACCEPTED:
                accepted += records
            else:
                self._handle_failure(records, part_result, now)
        is_busy = not accepted and parts[0][1].verdict is DeliveryStatus.BUSY
        scope = get_queue(request[0]).scope
        if is_busy and not self._is_failing_alone(scope):
            self._busy_scope = scope
            in_flight_count = len(self.in_flight_requests)
            self._overload_limiter.record_busy_response(
                sent_at, in_flight_count, self._latency_limiter.limit, now
            )
        return accepted

    def _is_failing_alone(self, scope: Scope) -> bool:
        """A scope that accepts nothing while others do is not overloading the app."""
        return self.detector.accepted_at - scope.accepted_at > max(
            EVIDENCE_TIMEOUT_S, 2 * self.latency.mean_s
        )

    def _handle_failure(self, records: list[Record], result: DeliveryResult, now: float) -> None:
        self.status_counts[result.verdict] += len(records)
        self.last_failure = result
        if result.sent:
            record = records[0]
            takes_token = not record.attempts or self.detector.is_outage(now)
            get_queue(record).scope.record_failure(record, result, now, takes_token=takes_token)
            self._consecutive_failure_count += takes_token or not self._consecutive_failure_count
        self.retry_policy.handle_failure(records, result, now)

    def _record_acceptances(
        self,
        counts_by_queue: dict[ReadyQueue, int],
        count: int,
        counts_by_send_time: dict[float, int],
        now: float,
    ) -> None:
        self.status_counts[DeliveryStatus.ACCEPTED] += count
        last_sent_at = max(counts_by_send_time) if counts_by_send_time else now
        if self.retry_policy.undecided_failures:
            self.retry_policy.handle_acceptance(last_sent_at, now)
        self.detector.record_acceptances(count, last_sent_at, now)
        if self._consecutive_failure_count:
            self._consecutive_failure_count = 0
            self._update_throttling(now)
        for queue, queue_count in counts_by_queue.items():
            queue.scope.record_acceptances(queue_count, now)
        for sent_at, request_count in counts_by_send_time.items():
            latency_s = now - sent_at
            self.latency.record_responses(latency_s, request_count)
            self.latency.update_averages(latency_s)
            self._latency_limiter.record_latency(latency_s, request_count, now)
            self._overload_limiter.record_acceptances(
                latency_s, request_count, self._latency_limiter.limit, now
            )


def _count_by_queue(records: list[Record]) -> dict[ReadyQueue, int]:
    """Creating a `Counter` costs more than counting a few records."""
    counts: dict[ReadyQueue, int] = {}
    for record in records:
        counts[record.queue] = counts.get(record.queue, 0) + 1
    return counts
