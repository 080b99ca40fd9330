"""The gRPC target that makes one call of `sidecar.v1.Receiver` for each request."""

import asyncio
from time import monotonic

import grpc
from grpc import StatusCode

from sidecar.config import RouteSettings, Settings
from sidecar.core.model.record import Record
from sidecar.core.model.result import ACCEPTED, DeliveryResult, DeliveryStatus, RequestResult
from sidecar.targets.delivery import Delivery
from sidecar.targets.grpc.channel import Channel
from sidecar.targets.grpc.client import TIMEOUT_FRACTION, Client, Metadata
from sidecar.targets.grpc.messages import decode_batch_receipt, encode_batch, encode_record
from sidecar.targets.grpc.status import StatusClassifier
from sidecar.targets.target import CONNECTION_LOST, NOT_SENT, TIMED_OUT, ResultCallback, SendCheck
from sidecar.targets.task_target import TaskTarget

# By default, servers accept 8 KiB of metadata in total.
_MAX_TRACE_HEADER_LENGTH = 2048

_FAILED = DeliveryResult(DeliveryStatus.FAILED, "grpc_ok: listed as failed")
_REJECTED = DeliveryResult(DeliveryStatus.REJECTED, "grpc_ok: listed as rejected")


class GrpcTarget(TaskTarget):
    def __init__(
        self, route: RouteSettings, settings: Settings, on_result: ResultCallback, can_send: SendCheck
    ) -> None:
        super().__init__(route, settings, on_result)
        self._can_send = can_send
        self._classifier = StatusClassifier(route.status_map)
        self._client = Client(route)

    async def reachable(self) -> bool:
        return not isinstance(await self._client.prepare_call(), DeliveryResult)

    async def close(self) -> None:
        await super().close()
        await self._client.close()

    async def _run_request(self, records: list[Record], deliveries: list[Delivery]) -> RequestResult:
        is_reused = self._client.channel.is_reused
        metadata = await self._client.prepare_call()
        result = await self._call_receiver(records, deliveries, metadata)
        if is_reused and result is CONNECTION_LOST:
            return await self._call_receiver(records, deliveries, await self._client.prepare_call())
        if self._is_token_rejected(result) and not isinstance(metadata, DeliveryResult):
            return await self._call_receiver(records, deliveries, await self._client.prepare_call(metadata))
        return result

    def _is_timeout(self, elapsed_s: float) -> bool:
        """An earlier DEADLINE_EXCEEDED comes from a proxy or the app's own dependency."""
        return elapsed_s > TIMEOUT_FRACTION * self.route.timeout_s

    def _is_token_rejected(self, result: RequestResult) -> bool:
        is_unauthenticated = isinstance(result, DeliveryResult) and result.reason == "grpc_unauthenticated"
        return is_unauthenticated and bool(self.route.oauth_token_url)

    async def _call_receiver(
        self, records: list[Record], deliveries: list[Delivery], metadata: Metadata | DeliveryResult
    ) -> RequestResult:
        if isinstance(metadata, DeliveryResult):
            return metadata
        if not self._can_send(records):
            return NOT_SENT
        if trace := deliveries[0].trace:
            metadata += tuple(item for item in trace.items() if len(item[1]) <= _MAX_TRACE_HEADER_LENGTH)
        channel, started_at = self._client.channel, monotonic()
        try:
            result = await self._call_method(channel, deliveries, metadata)
        except grpc.aio.AioRpcError as error:
            code = error.code()
            if code is StatusCode.DEADLINE_EXCEEDED and self._is_timeout(monotonic() - started_at):
                self._client.replace_unresponsive_channel()
                return TIMED_OUT
            if code is StatusCode.UNAVAILABLE and not channel.is_connected:
                channel.record_disconnection()
                return CONNECTION_LOST
            result = self._classifier.classify_error(error)
        channel.record_response()
        return result

    async def _call_method(
        self, channel: Channel, deliveries: list[Delivery], metadata: Metadata
    ) -> RequestResult:
        """Raises AioRpcError for a status other than OK."""
        timeout_s = self.route.timeout_s
        if self.route.batch == 1:
            await channel.deliver(encode_record(deliveries[0]), timeout=timeout_s, metadata=metadata)
            return ACCEPTED
        receipt = await channel.deliver_batch(encode_batch(deliveries), timeout=timeout_s, metadata=metadata)
        return _parse_receipt(receipt, len(deliveries))

    def _on_timeout(self, task: asyncio.Task[RequestResult]) -> None:
        self._client.replace_unresponsive_channel()
        super()._on_timeout(task)


def _parse_receipt(receipt: bytes, record_count: int) -> RequestResult:
    failed, rejected = decode_batch_receipt(receipt)
    if max(failed | rejected, default=0) >= record_count:
        return DeliveryResult(
            DeliveryStatus.FAILED, "bad_answer: the receipt lists an index that is not in the batch"
        )
    return [
        _FAILED if index in failed else _REJECTED if index in rejected else ACCEPTED
        for index in range(record_count)
    ]
