"""One call of `DeliverStream`, which many records share."""

import asyncio
import contextlib
from collections import deque
from collections.abc import AsyncIterator, Callable
from itertools import batched, chain, repeat, takewhile
from time import monotonic_ns, time_ns
from typing import NamedTuple

from sidecar.core.model.record import Record, Request
from sidecar.core.model.result import ACCEPTED, DeliveryResult
from sidecar.targets.grpc.client import Client
from sidecar.targets.grpc.receiver_pb2 import Failure, StreamReceipt
from sidecar.targets.grpc.stream_encoder import EncodedRecord
from sidecar.targets.target import NOT_SENT, TIMED_OUT, ResultCallback, SendCheck

# A stream takes records for this long. Short streams let a server shut down gracefully and a proxy balance
# the load, carry a current token, and bound the time between a record's timeout and the cancellation.
_OPEN_DURATION_S = 1.0
# Servers accept 4 MiB by default. A message ends with the first record that reaches this size.
_MESSAGE_BYTES = 512 * 1024
# A larger record would delay those behind it, and ends the call if it exceeds the server's limit.
_MAX_RECORD_BYTES = 1024 * 1024
_MAX_WRITE_DELAY_S = 0.001
_MIN_TIMER_DELAY_S = 0.005

type _Entry = tuple[Request, int]
"""A request of one record, and the start of its timeout on the clock of `monotonic_ns`."""


class StreamCallbacks(NamedTuple):
    encode_record: Callable[[Record, int, int], EncodedRecord]
    can_send: SendCheck
    on_result: ResultCallback
    on_failure: Callable[[Request, Failure, float], None]
    """Also receives the seconds since the start of the record's timeout."""
    on_undelivered: Callable[[Request], None]
    """The record is too large for a shared call, or the call ended without its result."""


class Stream:
    """Passes each request that it is given to exactly one callback, unless it is abandoned.

    Requests are added in deadline order, so one timer for the oldest enforces every timeout.
    """

    def __init__(self, client: Client, timeout_s: float, callbacks: StreamCallbacks) -> None:
        self._client = client
        self._timeout_ns = int(timeout_s * 1e9)
        self._callbacks = callbacks
        self._loop = asyncio.get_running_loop()
        self._queued: deque[_Entry] = deque()
        self._in_flight: dict[int, _Entry] = {}
        """By delivery id."""
        self._last_delivery_id = 0
        self._changed = asyncio.Event()
        self.channel = client.channel
        self.is_open = True
        """Whether `add_requests` may be called."""
        self._seal_timer = self._loop.call_later(_OPEN_DURATION_S, self._seal_stream)
        self._timeout_timer = self._loop.call_later(timeout_s, self._expire_requests)
        self.task = self._loop.create_task(self._run_call())
        self.task.add_done_callback(self._on_call_end)

    def add_requests(self, requests: list[Request]) -> None:
        self._queued += zip(requests, repeat(monotonic_ns()))
        self._changed.set()

    def _seal_stream(self) -> None:
        """Take no more requests, and half-close the call once the queued ones are written."""
        self.is_open = False
        self._changed.set()

    def abandon_records(self) -> None:
        self._take_requests()
        self.task.cancel()

    async def _run_call(self) -> None:
        # An error cannot be attributed to one record. If it persists, each record's own call reports it.
        # A task that stored it would form a reference cycle with the call, and keep its connection open.
        with contextlib.suppress(Exception, asyncio.CancelledError):
            await self._exchange_messages()

    async def _exchange_messages(self) -> None:
        metadata = await self._client.prepare_call()
        if isinstance(metadata, DeliveryResult):
            for request in self._take_requests():
                self._callbacks.on_result(request, metadata)
            return
        self.channel = self._client.channel
        call = self.channel.open_stream(self._generate_messages(), metadata=metadata)
        try:
            async for receipt in call:
                self.channel.record_response()
                self._handle_receipt(StreamReceipt.FromString(receipt))
        finally:
            call.cancel()

    def _on_call_end(self, _: asyncio.Task[None]) -> None:
        self._seal_timer.cancel()
        self._timeout_timer.cancel()
        if self._in_flight and not self.channel.is_connected:
            self.channel.record_disconnection()
        for request in self._take_requests():
            self._callbacks.on_undelivered(request)

    def _take_requests(self) -> list[Request]:
        self._seal_stream()
        requests = [request for request, _ in (*self._in_flight.values(), *self._queued)]
        self._in_flight.clear()
        self._queued.clear()
        return requests

    async def _generate_messages(self) -> AsyncIterator[bytes]:
        """grpcio asks for a message when flow control has admitted the previous one."""
        while self.is_open or self._queued:
            if not self._queued:
                await self._wait_for_change()
                continue
            if len(self._queued) < len(self._in_flight):
                await self._wait_for_more_requests()
            if message := self._build_message():
                yield message

    async def _wait_for_more_requests(self) -> None:
        """Merge small messages, as Nagle's algorithm does: a message costs as much CPU as 20 records."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_MAX_WRITE_DELAY_S):
                while len(self._queued) < len(self._in_flight):
                    await self._wait_for_change()

    async def _wait_for_change(self) -> None:
        self._changed.clear()
        await self._changed.wait()

    def _build_message(self) -> bytes:
        """Move requests from the queue to `_in_flight`, and return them as a `Batch`."""
        queued, in_flight, encode_record = self._queued, self._in_flight, self._callbacks.encode_record
        deadline_offset_ns = time_ns() - monotonic_ns() + self._timeout_ns
        delivery_id, size = self._last_delivery_id, 0
        parts: list[bytes] = []
        records = []
        while queued and size < _MESSAGE_BYTES:
            delivery_id += 1
            request, added_at_ns = in_flight[delivery_id] = queued.popleft()
            fields, value = encoded = encode_record(request[0], delivery_id, added_at_ns + deadline_offset_ns)
            parts += encoded
            records += request
            size += len(fields) + len(value)
        first_id, self._last_delivery_id = self._last_delivery_id + 1, delivery_id
        if size > _MAX_RECORD_BYTES or not self._callbacks.can_send(records):
            encoded_records = enumerate(map(b"".join, batched(parts, 2, strict=True)), first_id)
            parts = [data for delivery_id, data in encoded_records if self._admit_record(delivery_id, data)]
        return b"".join(parts)

    def _admit_record(self, delivery_id: int, data: bytes) -> bool:
        """Return whether the record may be written. Otherwise pass it to a callback."""
        request = self._in_flight[delivery_id][0]
        if len(data) > _MAX_RECORD_BYTES:
            del self._in_flight[delivery_id]
            self._callbacks.on_undelivered(request)
        elif not self._callbacks.can_send(request):
            del self._in_flight[delivery_id]
            self._callbacks.on_result(request, NOT_SENT)
        return delivery_id in self._in_flight

    def _handle_receipt(self, receipt: StreamReceipt) -> None:
        """An id that is not in flight has timed out, or has had a result already."""
        pop_entry, on_result = self._in_flight.pop, self._callbacks.on_result
        for failure in receipt.failures:
            if entry := pop_entry(failure.delivery_id, None):
                self._callbacks.on_failure(entry[0], failure, (monotonic_ns() - entry[1]) / 1e9)
        for delivery_id in receipt.accepted[:]:  # A list is faster to iterate than a repeated field.
            if entry := pop_entry(delivery_id, None):
                on_result(entry[0], ACCEPTED)
        self._changed.set()

    def _expire_requests(self) -> None:
        """Cancel the call once nothing is pending, so that the app stops processing expired records."""
        self._seal_stream()
        cutoff_ns, in_flight, queued = monotonic_ns() - self._timeout_ns, self._in_flight, self._queued
        expired_ids = list(takewhile(lambda delivery_id: in_flight[delivery_id][1] <= cutoff_ns, in_flight))
        expired = [in_flight.pop(delivery_id) for delivery_id in expired_ids]
        while queued and queued[0][1] <= cutoff_ns:
            expired.append(queued.popleft())
        if oldest := next(chain(in_flight.values(), queued), None):
            delay_s = max((oldest[1] - cutoff_ns) / 1e9, _MIN_TIMER_DELAY_S)
            self._timeout_timer = self._loop.call_later(delay_s, self._expire_requests)
        else:
            self.task.cancel()
        if expired:
            self._client.replace_unresponsive_channel()
        for request, _ in expired:
            self._callbacks.on_result(request, TIMED_OUT)
