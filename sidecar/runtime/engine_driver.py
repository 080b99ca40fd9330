"""Passes events to the engine and executes its commands, in batches, on the event loop."""

import asyncio
import logging
from math import inf
from time import monotonic, time

from sidecar.config import RouteSettings, Settings
from sidecar.core.engine import Engine
from sidecar.core.model.commands import (
    Batch,
    Commands,
    FetchCommand,
    FetchCursor,
    LogEvent,
    SendCommand,
)
from sidecar.core.model.record import Request
from sidecar.core.model.result import RequestResult
from sidecar.kafka.error_tracker import ErrorTracker
from sidecar.kafka.fetcher import Fetcher
from sidecar.kafka.producer import ProducerThread
from sidecar.runtime.copy_publisher import CopyPublisher
from sidecar.runtime.tasks import TIMER_MARGIN_S, TaskRunner
from sidecar.runtime.truncation_checker import TruncationChecker
from sidecar.targets import open_target
from sidecar.targets.target import NOT_SENT, BulkTarget, ResultCallback, Target
from sidecar.telemetry.control import describe_applied_command
lazy from sidecar.telemetry.tracing import Tracing

_log = logging.getLogger("sidecar")

# Few enough that a record is sent while it is still in the processor's cache.
_MAX_FETCH_RECORDS = 400
# Records in batches cost so little that the fixed cost of a fetch would otherwise dominate.
_MIN_FETCH_REQUESTS = 16
# A pause discards the client's prefetch, so a buffer that is draining first gets this long.
_MAX_FETCH_DELAY_S = 0.05
# For an app slower than this, so many results start a step at once.
_SLOW_APP_LATENCY_S = 0.007
_SLOW_APP_STEP_RESULTS = 32
_MAX_LOG_EVENTS_PER_S = 20
_LOG_FORMATS = {
    "retry": (logging.INFO, "A delivery failed and will be retried: %s"),
    "dead_letter": (logging.WARNING, "A record became a dead letter: %s"),
    "dropped": (logging.WARNING, "A record was dropped, as SIDECAR_WHEN_FULL allows: %s"),
}


class EngineDriver:
    def __init__(
        self,
        settings: Settings,
        engine: Engine,
        errors: ErrorTracker,
        producer: ProducerThread,
        tasks: TaskRunner,
        tracing: Tracing | None,
    ) -> None:
        self._engine = engine
        self._errors = errors
        self._tracing = tracing
        self._loop = asyncio.get_running_loop()
        self._copy_publisher = CopyPublisher(settings.group, producer, errors, tracing, self.schedule_step)
        self._truncation_checker = TruncationChecker(settings, engine, tasks, self.schedule_step)
        max_batch_size = max(route.batch for route in engine.policy.routes)
        self._max_fetch_records = max(_MAX_FETCH_RECORDS, _MIN_FETCH_REQUESTS * max_batch_size)
        self.targets: dict[int, Target] = {
            index: open_target(
                route, settings, self._build_result_callback(index, route), can_send=self._can_send
            )
            for index, route in enumerate(settings.list_routes())
            if not engine.policy.routes[index].skip
        }
        """By route index."""
        self.fetchers: dict[int | None, Fetcher] = {}
        """By `FetchCursor.tier`."""
        self._results: dict[int, list[tuple[Request, RequestResult]]] = {}
        self._waiting_fetchers: dict[Fetcher, tuple[FetchCursor, float]] = {}
        self._is_step_scheduled = self._is_stepping = self._is_closed = False
        self._timer: asyncio.TimerHandle | None = None
        self._timer_at = inf
        self._iteration_s = 0.0
        """The decaying maximum of the event loop's recent iterations, which each latency includes."""
        self._log_second = self._log_count = 0

    def add_fetcher(self, tier: int | None, fetcher: Fetcher) -> None:
        self.fetchers[tier] = fetcher

    def on_batches(self, fetcher: Fetcher, batches: list[Batch]) -> None:
        self._waiting_fetchers[fetcher] = batches[-1].cursor, monotonic() + _MAX_FETCH_DELAY_S
        self._run_step(batches)

    def schedule_step(self) -> None:
        """Run a step once the event loop has handled everything that is ready now."""
        if not self._is_step_scheduled:
            self._is_step_scheduled = True
            self._loop.call_soon(self._run_scheduled_step, monotonic())

    def close(self) -> None:
        self._is_closed = True
        if self._timer:
            self._timer.cancel()

    def _can_send(self, request: Request) -> bool:
        return self._engine.can_send(request, monotonic())

    def _build_result_callback(self, route_index: int, route: RouteSettings) -> ResultCallback:
        results: list[tuple[Request, RequestResult]] = []
        is_slow_app = False
        # A stream reports a whole receipt at once, and writes only after the event loop has run.
        is_stream = route.grpc_stream and route.target.lower().startswith("grpc")
        slow_latency_s = inf if is_stream else _SLOW_APP_LATENCY_S

        def on_result(request: Request, result: RequestResult) -> None:
            nonlocal is_slow_app
            if result is NOT_SENT:
                self._requeue_request(route_index, request)
                self.schedule_step()
                return
            if not results:
                self._results[route_index] = results
                is_slow_app = self._engine.get_min_latency_s(route_index) - self._iteration_s > slow_latency_s
                self.schedule_step()
            results.append((request, result))
            # Waiting for all ready results is cheapest, but leaves a slow app's slots empty meanwhile.
            if is_slow_app and len(results) >= _SLOW_APP_STEP_RESULTS and not self._is_stepping:
                self._run_step([])

        return on_result

    def _on_timer(self) -> None:
        self._timer_at = inf
        if not self._is_step_scheduled:
            self._run_step([])

    def _run_scheduled_step(self, scheduled_at: float) -> None:
        self._is_step_scheduled = False
        self._run_step([])
        self._iteration_s = max(monotonic() - scheduled_at, self._iteration_s / 2)

    def _run_step(self, batches: list[Batch]) -> None:
        if self._is_closed or self._errors.has_failed:
            return
        self._is_stepping = True
        try:
            now = monotonic()
            self._report_events(batches, now)
            self._execute_commands(self._engine.run_step(now), now)
        except Exception as error:
            self._errors.stop_service(error)
        self._is_stepping = False

    def _report_events(self, batches: list[Batch], now: float) -> None:
        engine = self._engine
        engine.update_wall_clock(time(), now)
        for route_index, results in self._results.items():
            if self._tracing:
                self._tracing.end_request_spans(results)
            engine.handle_results(route_index, results, now)
            results.clear()
        self._results.clear()
        if copy_results := self._copy_publisher.pop_results():
            engine.handle_copy_results(copy_results, now)
        for batch in batches:
            engine.add_batch(batch, now)

    def _execute_commands(self, commands: Commands, now: float) -> None:
        if commands.sends:
            self._send_requests(commands.sends)
        if commands.fetches:
            self._update_fetchers(commands.fetches)
        if commands.copies or self._copy_publisher.has_queued_copies:
            self._copy_publisher.publish_copies(commands.copies)
        if commands.truncation_checks:
            self._truncation_checker.add_checks(commands.truncation_checks)
        if commands.log_events:
            self._write_log_events(commands.log_events, now)
        for applied_command in commands.applied_commands:
            _log.warning("%s", describe_applied_command(applied_command))
        wake_at = (
            min(commands.wake_at, self._release_fetchers(now)) if self._waiting_fetchers else commands.wake_at
        )
        if wake_at <= now:
            self.schedule_step()
        elif wake_at < self._timer_at:
            if self._timer:
                self._timer.cancel()
            self._timer_at = wake_at
            self._timer = self._loop.call_later(wake_at - now + TIMER_MARGIN_S, self._on_timer)

    def _send_requests(self, sends: list[SendCommand]) -> None:
        # All are composed first, because Python code runs much slower in between system calls.
        composed = []
        for index, requests in sends:
            if self._tracing:
                self._tracing.start_request_spans(self._engine.policy.routes[index].name, requests)
            target = self.targets[index]
            composed.append((index, target, requests, [target.compose(request) for request in requests]))
        # The process can be suspended between two requests for longer than the session timeout.
        lease_expires_at = self._engine.lease_expires_at
        for index, target, requests, messages in composed:
            sent_count = 0
            if isinstance(target, BulkTarget):
                sent_count = target.send_leading_requests(requests, messages, lease_expires_at)
            for request, message in zip(requests[sent_count:], messages[sent_count:], strict=True):
                if monotonic() < lease_expires_at or self._can_send(request):
                    target.send(request, message)
                else:
                    self._requeue_request(index, request)

    def _requeue_request(self, route_index: int, request: Request) -> None:
        self._engine.requeue_request(route_index, request)
        if self._tracing:
            self._tracing.cancel_request_span(request)

    def _update_fetchers(self, commands: list[FetchCommand]) -> None:
        commands_by_tier: dict[int | None, list[FetchCommand]] = {}
        for command in commands:
            commands_by_tier.setdefault(command.cursor.tier, []).append(command)
        for tier, tier_commands in commands_by_tier.items():
            self.fetchers[tier].update_cursors(tier_commands)

    def _release_fetchers(self, now: float) -> float:
        """Request the next batch of each fetcher that cannot wait. Return when the others must."""
        wake_at = inf
        for fetcher, (cursor, deadline) in list(self._waiting_fetchers.items()):
            if now < deadline and self._engine.can_delay_fetch(cursor, now):
                wake_at = min(wake_at, deadline)
            else:
                del self._waiting_fetchers[fetcher]
                # A buffer that has not drained by the deadline is filled past its watermark, and pauses.
                count = self._engine.estimate_fetch_count(cursor) * (1 if now < deadline else 2)
                fetcher.request_batches(min(self._max_fetch_records, max(1, count)))
        return wake_at

    def _write_log_events(self, events: list[LogEvent], now: float) -> None:
        """The metrics have the counts. A log line for each of thousands of events would slow delivery."""
        if int(now) != self._log_second:
            self._log_second, self._log_count = int(now), 0
        for event in events[: _MAX_LOG_EVENTS_PER_S - self._log_count]:
            self._log_count += 1
            _log.log(*_LOG_FORMATS[event.kind], event.reason, extra={"record": event.record})
