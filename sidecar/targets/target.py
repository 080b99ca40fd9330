"""The interface between the runtime and a target."""

from collections.abc import Callable
from importlib.metadata import version
from typing import Any, Protocol

from sidecar.core.model.record import Record
from sidecar.core.model.result import DeliveryResult, DeliveryStatus, RequestResult

ResultCallback = Callable[[list[Record], RequestResult], None]
SendCheck = Callable[[list[Record]], bool]
"""Returns whether this process still holds the lease on the records. It is called from any thread."""

USER_AGENT = f"kafka-sidecar/{version('kafka-sidecar')}"
CONNECT_TIMEOUT_S = 5.0
CONNECTION_LOST = DeliveryResult(DeliveryStatus.FAILED, "connection_lost", is_target_failure=True)
TIMED_OUT = DeliveryResult(DeliveryStatus.FAILED, "timeout")
NOT_SENT = DeliveryResult(DeliveryStatus.ABSENT, "revoked", sent=False)
"""The result of a deferred request that did not start because its `SendCheck` returned False."""


class Target(Protocol):
    """Created and used on the event loop. No method blocks or raises."""

    def compose(self, records: list[Record]) -> Any:
        """Build the request for `send`. It has no side effects, because the request may never be sent."""

    def send(self, records: list[Record], request: Any) -> None:
        """Start one request immediately; the core has already applied every limit.

        The `ResultCallback` is called exactly once, on the event loop, with the same `records` list,
        possibly before `send` returns. The route's timeout applies to the request and to each plugin call.
        """

    async def reachable(self) -> bool:
        """Return whether a connection can be opened now. No record is delivered."""

    async def close(self) -> None:
        """Abandon the requests in flight, without reporting their results."""


class BulkTarget:
    """A target that starts many requests faster in one call than through `send`."""

    def send_leading_requests(self, jobs: list[list[Record]], requests: list[Any], expires_at: float) -> int:
        """Start the first few `requests` before `expires_at`, and return how many. The others need `send`."""
        raise NotImplementedError
