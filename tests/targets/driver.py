"""Calls a real target from the test's thread, without Kafka or the core."""

import asyncio
import itertools
import threading
from concurrent.futures import Future
from functools import cache
from urllib.parse import unquote, unquote_to_bytes

import uvloop

from sidecar.config import Settings, load_settings
from sidecar.core.model.headers import build_headers
from sidecar.core.model.record import PartitionId, Record
from sidecar.targets import open_target

_offsets = itertools.count()
_loop_errors = []


def build_record(
    value=b"{}", key=b"k", headers=None, *, offset=None, timestamp_ms=1_700_000_000_123, **overrides
):
    offset = next(_offsets) if offset is None else offset
    return Record(
        PartitionId("orders", 3), offset, key, value, build_headers(headers), timestamp_ms, **overrides
    )


def decode_kafka_headers(query):
    """Decode `kafka-headers` with the code from the manual."""
    pairs = [item.partition("=") for item in query.split("&") if item]
    return [(unquote(name), unquote_to_bytes(value) if equals else None) for name, equals, value in pairs]


@cache
def _get_shared_loop():
    """Return one loop for the process, as in the service: grpcio fails once its first loop is closed."""
    loop = uvloop.new_event_loop()
    loop.set_exception_handler(lambda _, context: _loop_errors.append(context))
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return loop


class TargetDriver:
    def __init__(self):
        self._futures = {}
        self._target = None
        self.has_lease = True
        self._loop = _get_shared_loop()

    def open(self, target, **overrides):
        values = {"brokers": "127.0.0.1:1", "group": "g", "topics": "orders", "target": target} | overrides
        settings = load_settings(
            Settings, {f"SIDECAR_{name.upper()}": str(value) for name, value in values.items()}
        )

        async def create_target():
            return open_target(
                settings.list_routes()[-1], settings, self._on_result, can_send=lambda _: self.has_lease
            )

        self._target = self._run_coroutine(create_target())
        return self

    def start(self, *records):
        """Start a request, and return a future of its result."""
        records = list(records) or [build_record()]
        future = self._futures[id(records)] = Future()
        target = self._target
        self._loop.call_soon_threadsafe(lambda: target.send(records, target.compose(records)))
        return future

    def send(self, *records):
        return self.start(*records).result(20)

    def send_leading_requests(self, records, expires_at):
        """Offer one request for each of `records`, and return the results of those that start."""
        jobs = [[record] for record in records]
        futures = [self._futures.setdefault(id(job), Future()) for job in jobs]

        async def start_requests():
            return self._target.send_leading_requests(jobs, [*map(self._target.compose, jobs)], expires_at)

        return [future.result(20) for future in futures[: self._run_coroutine(start_requests())]]

    def get_statuses(self, *records):
        result = self.send(*records)
        return [
            element.verdict for element in (result if isinstance(result, list) else [result] * len(records))
        ]

    def reachable(self):
        return self._run_coroutine(self._target.reachable())

    def close(self):
        target, self._target = self._target, None
        if target:
            self._run_coroutine(target.close())
        errors, _loop_errors[:] = list(_loop_errors), []
        assert not errors, errors

    def _on_result(self, records, result):
        # Raises KeyError, which fails the test, for a different list or a second result.
        self._futures.pop(id(records)).set_result(result)

    def _run_coroutine(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result(20)
