"""Keep-alive connections to one endpoint, each with at most one request in flight.

A request needs no task and no timer of its own: one timer enforces every deadline. A connection is reused
only after a complete response, so a response is never attributed to the wrong request.
"""

import asyncio
import ssl
from collections.abc import Callable
from time import monotonic
from typing import cast

from msgspec import Struct

from sidecar.core.model.result import DeliveryResult, DeliveryStatus
from sidecar.targets.http.endpoint import Endpoint, classify_connection_error
from sidecar.targets.http.response_parser import ResponseParser
from sidecar.targets.http.wire import EncodedRequest, Response
from sidecar.targets.target import CONNECTION_LOST, NOT_SENT, TIMED_OUT

# Well below the idle timeout after which a NAT silently drops a connection.
_IDLE_TIMEOUT_S = 30.0
_MIN_TIMER_DELAY_S = 0.01
_MAX_CACHED_RESPONSE_BYTES = 2048
_MAX_CACHED_RESPONSE_COUNT = 16
_NOT_HTTP = DeliveryResult(
    DeliveryStatus.FAILED, "bad_answer: not HTTP/1, or the head is too large", is_target_failure=True
)

# A server that does not read a body parses it as the start of the next request. It then finds an
# unknown method, or it fails to parse the request and closes the connection (RFC 9112, section 2.2).
_UNKNOWN_METHOD_STATUSES = frozenset({405, 501})
_UNREAD_BODY_STATUSES = _UNKNOWN_METHOD_STATUSES | {413}
_PARSE_ERROR_STATUSES = frozenset({400, 414, 431, 505})


class Callbacks[Job, Result](Struct, frozen=True):
    """How a pool calls back the sender of a request. Several routes may share one pool."""

    on_result: Callable[[Job, Result | DeliveryResult], None]
    """Called once: with the parsed response, or with a `DeliveryResult` if there is no response."""
    can_send: Callable[[Job], bool]
    """Called before a request is written to a new connection."""


class Pool[Job, Result]:
    def __init__(
        self, endpoint: Endpoint, timeout_s: float, classify_response: Callable[[Response], Result]
    ) -> None:
        self.classify_response = classify_response
        self.result_cache: dict[bytes, Result] = {}
        """The results of recent responses. Most responses equal an earlier one byte for byte."""
        self.idle_connections: list[_Connection[Job, Result]] = []
        self._endpoint = endpoint
        self._timeout_s = timeout_s
        self._loop = asyncio.get_running_loop()
        self._connections: set[_Connection[Job, Result]] = set()
        self._connect_tasks: set[asyncio.Task[None]] = set()
        self._timer: asyncio.TimerHandle | None = None
        self._timer_deadline = 0.0

    def send(self, request: EncodedRequest, job: Job, callbacks: Callbacks[Job, Result]) -> None:
        if self.idle_connections:
            # LIFO order lets surplus connections reach the idle timeout.
            self.idle_connections.pop().send(request, job, callbacks, monotonic() + self._timeout_s)
        else:
            self.send_on_new_connection(request, job, callbacks, monotonic() + self._timeout_s)

    def send_leading_requests(
        self,
        requests: list[EncodedRequest],
        jobs: list[Job],
        callbacks: Callbacks[Job, Result],
        expires_at: float,
    ) -> int:
        """Send `requests` while a connection is idle and `expires_at` has not passed. Return how many."""
        idle_connections, deadline = self.idle_connections, monotonic() + self._timeout_s
        count = min(len(requests), len(idle_connections))
        for index in range(count):
            if monotonic() >= expires_at:
                return index
            idle_connections.pop().send(requests[index], jobs[index], callbacks, deadline)
        return count

    def send_on_new_connection(
        self, request: EncodedRequest, job: Job, callbacks: Callbacks[Job, Result], deadline: float
    ) -> None:
        task = self._loop.create_task(self._connect_and_send(request, job, callbacks, deadline))
        self._connect_tasks.add(task)
        task.add_done_callback(self._connect_tasks.discard)

    async def reachable(self) -> bool:
        try:
            connection = await self._endpoint.connect(lambda: _Connection(self), self._timeout_s)
        except OSError:
            return False
        connection.abort()
        return True

    async def close(self) -> None:
        for task in self._connect_tasks:
            task.cancel()
        for connection in list(self._connections):
            connection.abort()
        if self._timer:
            self._timer.cancel()
        await asyncio.gather(*self._connect_tasks, asyncio.sleep(0), return_exceptions=True)

    def cache_result(self, data: bytes, result: Result) -> None:
        if len(self.result_cache) >= _MAX_CACHED_RESPONSE_COUNT:
            self.result_cache.clear()
        self.result_cache[data] = result

    def remove_connection(self, connection: _Connection[Job, Result]) -> None:
        self._connections.discard(connection)
        if connection in self.idle_connections:
            self.idle_connections.remove(connection)

    async def _connect_and_send(
        self, request: EncodedRequest, job: Job, callbacks: Callbacks[Job, Result], deadline: float
    ) -> None:
        try:
            connection = await self._endpoint.connect(lambda: _Connection(self), deadline - monotonic())
        except OSError as error:
            self._loop.call_soon(callbacks.on_result, job, classify_connection_error(error))
            return
        if connection.close_error:
            self._loop.call_soon(callbacks.on_result, job, classify_connection_error(connection.close_error))
            return
        if not callbacks.can_send(job):
            connection.abort()
            self._loop.call_soon(callbacks.on_result, job, NOT_SENT)
            return
        self._connections.add(connection)
        connection.send(request, job, callbacks, deadline)
        self._schedule_timer(deadline)

    def _schedule_timer(self, deadline: float) -> None:
        if self._timer:
            if self._timer_deadline <= deadline:
                return
            self._timer.cancel()
        self._timer_deadline = min(deadline, monotonic() + min(self._timeout_s, _IDLE_TIMEOUT_S))
        self._timer = self._loop.call_later(
            max(self._timer_deadline - monotonic(), _MIN_TIMER_DELAY_S), self._expire_connections
        )

    def _expire_connections(self) -> None:
        self._timer = None
        now = monotonic()
        for connection in list(self._connections):
            if connection.job is None:
                if now > connection.deadline - self._timeout_s + _IDLE_TIMEOUT_S:
                    connection.abort()
            elif now >= connection.deadline:
                connection.close_with_result(TIMED_OUT)
        if self._connections:
            deadlines = (
                connection.deadline for connection in self._connections if connection.job is not None
            )
            self._schedule_timer(min(deadlines, default=now + _IDLE_TIMEOUT_S))


class _Connection[Job, Result](asyncio.Protocol):
    _callbacks: Callbacks[Job, Result]

    def __init__(self, pool: Pool[Job, Result]) -> None:
        self.job: Job | None = None
        self.deadline = 0.0
        self.close_error: OSError | None = None
        self._pool = pool
        self._idle_connections = pool.idle_connections
        self._request: EncodedRequest = b""
        self._parser = ResponseParser()
        self._is_reused = False
        self._result_cache: dict[bytes, Result] = {}
        """The pool's cache, or an empty one while a response is partly read or a request partly written."""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast("asyncio.Transport", transport)
        self._write = self._transport.write

    def send(
        self, request: EncodedRequest, job: Job, callbacks: Callbacks[Job, Result], deadline: float
    ) -> None:
        self.job = job
        self._callbacks = callbacks
        self.deadline = deadline
        self._request = request
        try:
            if type(request) is bytes:
                self._write(request)
            else:
                self._transport.writelines(cast("tuple[bytes, bytes]", request))
                if self._transport.get_write_buffer_size():
                    self._result_cache = {}
        except RuntimeError:
            pass  # uvloop has closed the transport, and `connection_lost` will complete the job.

    def data_received(self, data: bytes) -> None:
        job = self.job
        if job is None:
            self.abort()
        elif (result := self._result_cache.get(data)) is not None:
            self.job, self._request = None, b""
            self._idle_connections.append(self)
            self._callbacks.on_result(job, result)
        else:
            self._result_cache = {}
            if self._parser.feed(data):
                self._complete_request(job, data)

    def eof_received(self) -> None:
        self._parser.feed_eof()
        self.connection_lost(None)

    def connection_lost(self, error: Exception | None) -> None:
        self.close_error = error if isinstance(error, OSError) else ConnectionResetError()
        if self.job is None or self._parser.received_bytes:
            self.close_with_result(CONNECTION_LOST)
        elif self._is_reused:
            self._resend_request(self.job)
        else:
            # In TLS 1.3, the client learns only after the handshake that its certificate was refused.
            self.close_with_result(
                classify_connection_error(error) if isinstance(error, ssl.SSLError) else CONNECTION_LOST
            )

    def close_with_result(self, fallback: DeliveryResult) -> None:
        """Close the connection. The result comes from the response head if it arrived, else `fallback`."""
        job, response = self.job, self._parser.build_response()
        self.abort()
        if job is not None:
            self._callbacks.on_result(job, self._pool.classify_response(response) if response else fallback)

    def abort(self) -> None:
        self.job = None
        self._request = b""
        self._parser.reset()
        self._pool.remove_connection(self)
        self._transport.abort()

    def _complete_request(self, job: Job, data: bytes) -> None:
        parser = self._parser
        response = parser.build_response()
        if self._is_reused and _suggests_desync(response, parser.is_reusable):
            self._resend_request(job)
        elif response is None or not parser.is_reusable or self._is_request_unread(response):
            self.close_with_result(_NOT_HTTP)
        else:
            result = self._pool.classify_response(response)
            # A date in Retry-After yields a different delay each time, so it is not cached.
            if parser.received_bytes == len(data) < _MAX_CACHED_RESPONSE_BYTES and (
                response.status < 300 or "retry-after" not in response.headers
            ):
                self._pool.cache_result(data, result)
            parser.reset()
            self.job, self._request = None, b""
            self._result_cache, self._is_reused = self._pool.result_cache, True
            self._idle_connections.append(self)
            self._callbacks.on_result(job, result)

    def _is_request_unread(self, response: Response) -> bool:
        return response.status in _UNREAD_BODY_STATUSES or self._transport.get_write_buffer_size() > 0

    def _resend_request(self, job: Job) -> None:
        request = self._request
        self.abort()
        self._pool.send_on_new_connection(request, job, self._callbacks, self.deadline)


def _suggests_desync(response: Response | None, is_keep_alive: bool) -> bool:
    if response is None:
        return True
    return response.status in _UNKNOWN_METHOD_STATUSES or (
        response.status in _PARSE_ERROR_STATUSES and not is_keep_alive
    )
