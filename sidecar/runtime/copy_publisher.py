"""Produces the engine's copies, and reports the results."""

from collections import deque
from collections.abc import Callable
from functools import partial

from sidecar.core.model.commands import PendingCopy
from sidecar.kafka.copy_headers import build_copy_headers
from sidecar.kafka.error_tracker import ErrorTracker
from sidecar.kafka.producer import ProduceRequest, ProduceResult, ProducerThread
lazy from sidecar.telemetry.tracing import Tracing

# The memory of a copy in flight is outside the buffer quotas: the client's copy of the record, and the copy
# headers, callbacks and delivery report. So these are built only when the copy fits into this window.
_MAX_IN_FLIGHT_BYTES = 4 << 20
_COPY_OVERHEAD_BYTES = 1500


class CopyPublisher:
    def __init__(
        self,
        group: str,
        producer: ProducerThread,
        errors: ErrorTracker,
        tracing: Tracing | None,
        on_results_ready: Callable[[], None],
    ) -> None:
        self._group = group
        self._producer = producer
        self._errors = errors
        self._tracing = tracing
        self._on_results_ready = on_results_ready
        self._results: list[tuple[PendingCopy, int | str]] = []
        self._queued_copies: deque[PendingCopy] = deque()
        self._in_flight_bytes = 0

    @property
    def has_queued_copies(self) -> bool:
        return bool(self._queued_copies)

    def pop_results(self) -> list[tuple[PendingCopy, int | str]]:
        """Return each copy with its offset, or with the description of an error."""
        results, self._results = self._results, []
        return results

    def publish_copies(self, copies: list[PendingCopy]) -> None:
        """Call it again after results, even without new `copies`, so that the queued ones are produced."""
        self._queued_copies += copies
        while self._queued_copies and self._in_flight_bytes < _MAX_IN_FLIGHT_BYTES:
            copy = self._queued_copies.popleft()
            record = copy.record
            self._in_flight_bytes += record.size + _COPY_OVERHEAD_BYTES
            end_span = (
                self._tracing.start_copy_span(record, copy.destination.topic) if self._tracing else None
            )
            headers, on_result = (
                build_copy_headers(record, copy.reason, self._group, copy.copy_id),
                partial(self._handle_result, copy, end_span),
            )
            self._producer.produce_record(
                ProduceRequest(copy.destination, record.key, record.value, headers, on_result)
            )

    def _handle_result(
        self, copy: PendingCopy, end_span: Callable[[str | None], None] | None, result: ProduceResult
    ) -> None:
        self._in_flight_bytes -= copy.record.size + _COPY_OVERHEAD_BYTES
        if end_span:
            end_span(None if isinstance(result, int) else result.name())
        if not self._results:
            self._on_results_ready()
        if isinstance(result, int):
            self._results.append((copy, result))
        else:
            self._errors.report_error(f"{copy.destination.topic} cannot be written to", result)
            self._results.append((copy, self._errors.describe_cause(result)))
