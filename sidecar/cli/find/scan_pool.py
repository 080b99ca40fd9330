"""Searches offset ranges in worker processes. Threads would not help: the client holds the GIL."""

import os
import signal
from collections.abc import Iterator
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from multiprocessing import get_context, parent_process
from threading import Thread
from typing import NamedTuple

from sidecar.cli.broker import report_kafka_errors
from sidecar.cli.event_attributes import read_event_id
from sidecar.cli.find.query import Query
from sidecar.cli.progress import show_progress
from sidecar.config import GroupSettings
from sidecar.core.model.record import PartitionId, Record
from sidecar.errors import FatalError
from sidecar.kafka.copy_headers import parse_copy_headers
from sidecar.kafka.partition_scanner import LZ4_FETCH_BYTES, SCAN_BATCH_RECORDS, PartitionScanner

# The command may share a container's memory limit with the sidecar.
_MAX_WORKERS = 4
# Limits the matches in memory. Each task also costs a seek.
_MAX_TASK_OFFSETS = 25_000


class ScanMatch(NamedTuple):
    partition: PartitionId
    """The partition that it was read from."""
    record: Record
    """Without its value and headers."""
    event_id: bytes
    copy_reason: str | None


class _Task(NamedTuple):
    partition: PartitionId
    offsets: range
    is_source: bool


class ScanPool:
    """Create it before any Kafka client: it forks, so that the workers share the imported modules."""

    def __init__(self, settings: GroupSettings, query: Query) -> None:
        self._worker_count = min(os.process_cpu_count() or 1, _MAX_WORKERS)
        self._executor = ProcessPoolExecutor(
            self._worker_count, get_context("fork"), _start_worker, (settings, query)
        )
        self._executor.submit(os.getpid)  # The first task forks every worker.

    def close(self) -> None:
        self._executor.terminate_workers()

    def find_matches(
        self, description: str, ranges: list[tuple[PartitionId, range]], *, is_source: bool
    ) -> Iterator[ScanMatch]:
        """Yield in the order of `ranges`. A source's range must not exceed its last stable offset."""
        tasks = [
            _Task(partition, offsets[index : index + _MAX_TASK_OFFSETS], is_source)
            for partition, offsets in ranges
            for index in range(0, len(offsets), _MAX_TASK_OFFSETS)
        ]
        with show_progress(description, sum(len(task.offsets) for task in tasks)) as on_progress:
            try:
                results = self._executor.map(_run_task, tasks, buffersize=self._worker_count + 1)
                for task, matches in zip(tasks, results, strict=True):
                    on_progress(len(task.offsets))
                    yield from matches
            except BrokenProcessPool:
                raise FatalError("A worker process was killed; check the memory limit.") from None


class _Worker:
    def __init__(self, settings: GroupSettings, query: Query) -> None:
        self._settings, self._query = settings, query
        self._source_scanner = PartitionScanner(settings)
        self._copy_scanner = PartitionScanner(settings, LZ4_FETCH_BYTES)

    def find_matches(self, task: _Task) -> Iterator[ScanMatch]:
        partition, offsets, is_source = task
        scanner, stable_offset = (
            (self._source_scanner, offsets.stop) if is_source else (self._copy_scanner, 0)
        )
        with report_kafka_errors(self._settings):
            for messages in scanner.read_range(partition, offsets, stable_offset, SCAN_BATCH_RECORDS):
                for record in self._query.decode_candidates(partition, messages):
                    copy_reason = None if is_source else parse_copy_headers(record)
                    if (is_source or copy_reason is not None) and self._query.is_match(record):
                        event_id = read_event_id(record)
                        record.value = record.headers = None
                        yield ScanMatch(partition, record, event_id, copy_reason)


_worker: _Worker
"""Set only in a worker process."""


def _start_worker(settings: GroupSettings, query: Query) -> None:
    global _worker
    _worker = _Worker(settings, query)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent handles Ctrl-C.
    Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    """A parent that is killed cannot terminate its workers."""
    if parent := parent_process():
        parent.join()
        os._exit(1)


def _run_task(task: _Task) -> list[ScanMatch]:
    return list(_worker.find_matches(task))
