"""Staged retries: what follows a result that is not an acceptance.

A failure that counts as an attempt moves its record to the next retry topic, and the last one to the
dead-letter topic. It counts only if it is about the record. So it first waits for evidence:

- The target accepts a request that was sent after the failure. The failure counts.
- `EVIDENCE_TIMEOUT_S` passes, or nothing else can be sent. It counts unless an outage is suspected.

A record whose failure does not count is sent again from memory, with the same attempt number.
"""

from collections import deque
from math import inf

from msgspec import Struct

from sidecar.core.delivery.delay_queue import DelayQueue
from sidecar.core.delivery.outage_detector import EVIDENCE_TIMEOUT_S, OutageDetector
from sidecar.core.model.clock import WallClock
from sidecar.core.model.policy import RoutePolicy
from sidecar.core.model.record import Record, Request
from sidecar.core.model.result import DeliveryResult, DeliveryStatus
from sidecar.core.model.tuning import OBSERVATION_TTL_S, STEP_S

# While nothing is accepted, this many records may become dead letters at once, and then one a second.
_MAX_DEAD_LETTER_TOKENS = 500


class CountedFailure(Struct):
    record: Record
    reason: str
    failed_at: float
    delay_ms: int | None
    """The delay of the record's next retry topic; None for the dead-letter topic."""


class _Failure(Struct):
    record: Record
    result: DeliveryResult
    failed_at: float
    describes_target: bool


class RetryPolicy:
    def __init__(
        self, policy: RoutePolicy, detector: OutageDetector, delays: DelayQueue, clock: WallClock
    ) -> None:
        self._policy = policy
        self._detector = detector
        self._delays = delays
        self._clock = clock
        self.undecided_failures: deque[_Failure] = deque()
        self.counted_failures: list[CountedFailure] = []
        self._is_stopping = False
        self._dead_letter_tokens = float(_MAX_DEAD_LETTER_TOKENS)
        self._refilled_at = -inf

    @property
    def has_failures(self) -> bool:
        return bool(self.undecided_failures or self.counted_failures)

    @property
    def wake_at(self) -> float:
        return self.undecided_failures[0].failed_at + EVIDENCE_TIMEOUT_S if self.undecided_failures else inf

    def begin_shutdown(self) -> None:
        """The app may fail only because the pod is stopping, so dead letters are left to the next owner."""
        self._is_stopping = True

    def pop_counted_failures(self) -> list[CountedFailure]:
        failures, self.counted_failures = self.counted_failures, []
        return failures

    def handle_failure(self, request: Request, result: DeliveryResult, now: float) -> None:
        """`result` applies to all of `request`."""
        detector, record, status = self._detector, request[0], result.verdict
        for each in request:
            each.first_failed_at = min(each.first_failed_at, now)
        is_refused = status is DeliveryStatus.BUSY or status is DeliveryStatus.ABSENT
        describes_target = is_refused or result.is_target_failure
        follows_acceptance = detector.has_accepted_since(record.failed_at)
        if result.sent and status is not DeliveryStatus.REJECTED:
            detector.record_failure(record, now, describes_target=describes_target)
        elif result.sent:
            # Rejections are the app's decisions, until they look like a deployment that rejects everything.
            detector.record_rejection(now, is_over_budget=self._refill_dead_letter_tokens(now) < 2)
        failure = _Failure(record, result, now, describes_target)
        # An outage must not split the whole buffer, which would then be sent one record at a time.
        may_be_partial = not describes_target or follows_acceptance or detector.has_few_target_failures
        if len(request) > 1 and may_be_partial and status is not DeliveryStatus.ABSENT:
            _split_batch(request, result)
        if is_refused:
            for each in request:
                each.busy_count += follows_acceptance
            # A record that stays busy up to the longest backoff, while others are accepted, has failed.
            if (
                _compute_backoff_s(record.busy_count - 1) < EVIDENCE_TIMEOUT_S
                or result.retry_after_s > self._get_delay_ms(record) / 1000
            ):
                self._resend_request(request, result, now)
                return
        if len(request) > 1:
            self._resend_batch(request, failure, follows_acceptance=follows_acceptance)
        elif status is DeliveryStatus.REJECTED or not result.sent:
            self._count_failure(failure, now)
        elif detector.is_outage(now):
            self._resend_request(request, result, now)
        elif follows_acceptance and not is_refused:
            self._count_failure(failure, now)
        else:
            self.undecided_failures.append(failure)

    def handle_acceptance(self, sent_at: float, now: float) -> None:
        """The target accepted a request sent at `sent_at`. Call it before telling the detector."""
        failures, detector = self.undecided_failures, self._detector
        if detector.has_target_failure_run:
            self.undecided_failures = deque(failure for failure in failures if not failure.describes_target)
            for failure in failures:
                if failure.describes_target:
                    self._resend_request([failure.record], failure.result, failure.failed_at)
            failures = self.undecided_failures
        was_outage = detector.is_outage(now)
        while failures and (was_outage or failures[0].failed_at <= sent_at):
            self._decide_failure(failures.popleft(), now, counts=not was_outage)

    def expire_failures(self, now: float, *, is_idle: bool) -> None:
        """With `is_idle`, no request is in flight or ready that could bring evidence."""
        failures, detector = self.undecided_failures, self._detector
        while failures and (now >= self.wake_at or (is_idle and not detector.is_suspected)):
            failure = failures.popleft()
            previous_at = min(failure.record.failed_at, failure.failed_at)
            has_evidence = not failure.describes_target or detector.has_accepted_since(previous_at)
            self._decide_failure(failure, now, counts=has_evidence and not detector.is_suspected)

    def _decide_failure(self, failure: _Failure, now: float, *, counts: bool) -> None:
        if counts:
            self._count_failure(failure, now)
        else:
            self._resend_request([failure.record], failure.result, failure.failed_at)

    def _count_failure(self, failure: _Failure, now: float) -> None:
        record, result = failure.record, failure.result
        is_rejected = result.verdict is DeliveryStatus.REJECTED
        delay_ms: int | None = self._get_delay_ms(record)
        if is_rejected or record.attempts + 1 >= self._policy.max_attempts:
            delay_ms = None
            # A record that has run through its schedule needs no token: that schedule was its rate limit.
            needs_token = result.sent and (is_rejected or not record.attempts)
            if self._is_stopping or (needs_token and self._refill_dead_letter_tokens(now) < 1):
                self._delay_record(record, now, EVIDENCE_TIMEOUT_S)
                return
            self._dead_letter_tokens -= needs_token
        record.attempts += 1
        self.counted_failures.append(CountedFailure(record, result.reason, failure.failed_at, delay_ms))

    def _resend_batch(self, batch: Request, failure: _Failure, *, follows_acceptance: bool) -> None:
        """No attempt counts until a record fails alone, so one invalid record cannot fail the others."""
        is_outage = (
            self._detector.is_outage(failure.failed_at)
            and failure.result.verdict is not DeliveryStatus.REJECTED
        )
        if is_outage or (failure.describes_target and not follows_acceptance):
            self._resend_request(batch, failure.result, failure.failed_at)
        else:
            for record in batch:
                self._delays.add_record(record, failure.failed_at)

    def _resend_request(self, request: Request, result: DeliveryResult, failed_at: float) -> None:
        """Each record has its own delay, so none inherits the backoff of another in its batch."""
        for record in request:
            if result.verdict is DeliveryStatus.FAILED:
                delay_s = min(self._get_delay_ms(record) / 1000, OBSERVATION_TTL_S)
            else:
                delay_s = _compute_backoff_s(record.resend_count)
            if result.retry_after_s:
                # A copy keeps `due_ms`, so the delay survives a spill.
                record.due_ms = self._clock.to_wall_ms(failed_at + result.retry_after_s) + 1
            self._delay_record(record, failed_at, max(delay_s, result.retry_after_s))

    def _delay_record(self, record: Record, failed_at: float, delay_s: float) -> None:
        # The earliest failure without evidence is kept: a slow app's evidence takes longer than a resend.
        if record.failed_at == inf or self._detector.has_accepted_since(record.failed_at):
            record.failed_at = failed_at
        record.resend_count += 1
        self._delays.add_record(record, failed_at + delay_s)

    def _get_delay_ms(self, record: Record) -> int:
        delays_ms = self._policy.delays_ms
        return delays_ms[min(record.attempts, len(delays_ms) - 1)]

    def _refill_dead_letter_tokens(self, now: float) -> float:
        elapsed_s = inf if self._detector.accepted_at >= self._refilled_at else now - self._refilled_at
        self._dead_letter_tokens = min(_MAX_DEAD_LETTER_TOKENS, self._dead_letter_tokens + elapsed_s)
        self._refilled_at = now
        return self._dead_letter_tokens


def _split_batch(batch: Request, result: DeliveryResult) -> None:
    """Halve `batch`. After a timeout each record goes alone, because each halving would take another."""
    size = 1 if result.reason == "timeout" else (len(batch) + 1) // 2
    for record in batch:
        record.max_batch_size = size


def _compute_backoff_s(resend_count: int) -> float:
    return min(STEP_S * 2.0 ** min(resend_count, 16), EVIDENCE_TIMEOUT_S)
