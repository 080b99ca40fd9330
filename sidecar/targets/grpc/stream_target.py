"""The gRPC target that sends records over `DeliverStream`.

Records normally share a stream. One that a shared stream does not deliver is sent once more, on a stream of
its own, whose status is then that record's result. A record that ends a stream therefore fails alone.
"""

from time import monotonic, time_ns
from typing import Any

from grpc import StatusCode

from sidecar.config import RouteSettings, Settings
from sidecar.core.model.record import Request
from sidecar.core.model.result import ACCEPTED, DeliveryResult, DeliveryStatus
from sidecar.targets.delivery import Delivery
from sidecar.targets.grpc.channel import Channel
from sidecar.targets.grpc.client import Metadata
from sidecar.targets.grpc.receiver_pb2 import Failure, StreamReceipt
from sidecar.targets.grpc.stream import Stream, StreamCallbacks
from sidecar.targets.grpc.stream_encoder import StreamEncoder, encode_delivery
from sidecar.targets.grpc.target import GrpcTarget
from sidecar.targets.setup import build_setup_error
from sidecar.targets.target import TIMED_OUT, BulkTarget, ResultCallback, SendCheck

_DELIVERY_ID = 1
_NO_RESULT = DeliveryResult(DeliveryStatus.FAILED, "bad_answer: the stream ended without the record's result")


class GrpcStreamTarget(GrpcTarget, BulkTarget):
    def __init__(
        self, route: RouteSettings, settings: Settings, on_result: ResultCallback, can_send: SendCheck
    ) -> None:
        if route.batch > 1:
            raise build_setup_error(
                route,
                "BATCH",
                f"must be 1 with GRPC_STREAM, not {route.batch}; a stream forms its own messages",
            )
        super().__init__(route, settings, on_result, can_send)
        encoder = StreamEncoder(settings.content_type, settings.type_header)
        self._callbacks = StreamCallbacks(
            encoder.encode_record, can_send, on_result, self._on_failure, self._send_alone
        )
        self._stream: Stream | None = None
        self._streams: set[Stream] = set()

    def compose(self, records: Request) -> Any:
        """A record is serialized when it is written, so a blocked stream holds no copy of it."""

    def send(self, records: Request, request: Any) -> None:
        self._select_stream().add_requests([records])

    def send_leading_requests(self, jobs: list[Request], requests: list[Any], expires_at: float) -> int:
        """The stream checks the lease when it writes."""
        self._select_stream().add_requests(jobs)
        return len(jobs)

    async def close(self) -> None:
        for stream in self._streams:
            stream.abandon_records()
        await super().close()

    def _select_stream(self) -> Stream:
        """Return the current stream, or a new one if that takes no more requests."""
        if (stream := self._stream) and stream.is_open and stream.channel is self._client.channel:
            return stream
        stream = self._stream = Stream(self._client, self.route.timeout_s, self._callbacks)
        self._streams.add(stream)
        stream.task.add_done_callback(lambda _: self._streams.remove(stream))
        return stream

    def _on_failure(self, records: Request, failure: Failure, elapsed_s: float) -> None:
        result = self._classify_failure(failure, elapsed_s)
        if self._is_token_rejected(result):
            self._send_alone(records)
        else:
            self._on_result(records, result)

    def _classify_failure(self, failure: Failure, elapsed_s: float) -> DeliveryResult:
        if failure.code == StatusCode.DEADLINE_EXCEEDED.value[0] and self._is_timeout(elapsed_s):
            return TIMED_OUT
        return self._classifier.classify_failure(failure)

    def _send_alone(self, records: Request) -> None:
        super().send(records, super().compose(records))

    async def _call_method(
        self, channel: Channel, deliveries: list[Delivery], metadata: Metadata
    ) -> DeliveryResult:
        timeout_s, started_at = self.route.timeout_s, monotonic()
        message = encode_delivery(deliveries[0], _DELIVERY_ID, time_ns() + int(timeout_s * 1e9))
        call = channel.open_one_message_stream(message, timeout=timeout_s, metadata=metadata)
        try:
            while isinstance(data := await call.read(), bytes):
                receipt = StreamReceipt.FromString(data)
                for failure in receipt.failures:
                    if failure.delivery_id == _DELIVERY_ID:
                        return self._classify_failure(failure, monotonic() - started_at)
                if _DELIVERY_ID in receipt.accepted:
                    return ACCEPTED
        finally:
            call.cancel()
        return _NO_RESULT
