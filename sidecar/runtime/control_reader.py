"""Passes operators' commands from the control topic to the engine, and deletes those that are applied."""

from collections.abc import Callable
from functools import partial
from time import monotonic

from msgspec.structs import replace

from sidecar.core.engine import Engine
from sidecar.core.model.checkpoint import CommitMetadata
from sidecar.kafka.control_topic import ControlTopic
from sidecar.runtime.tasks import TaskRunner

_CONTEXT = "The control topic cannot be read"


class ControlReader:
    def __init__(
        self, topic: ControlTopic, engine: Engine, tasks: TaskRunner, on_applied: Callable[[], None]
    ) -> None:
        self.partition = topic.partition
        self._topic = topic
        self._engine = engine
        self._tasks = tasks
        self._on_applied = on_applied
        self._read_end_offset = self._read_end_ms = 0
        """At the time `_read_end_ms`, the topic still ended at `_read_end_offset`."""
        self._base_offset = self._deleted_offset = 0

    async def handle_end_offset(self, end_offset: int, requested_ms: int) -> None:
        """`requested_ms` is the wall time at which `end_offset` was requested."""
        if offsets := self._engine.select_control_range(end_offset, monotonic()):
            log = await self._tasks.run_blocking_call(_CONTEXT, partial(self._topic.read_log, offsets.start))
            if log is None:
                return
            # A new command was issued after `_read_end_ms`, even if the operator's clock is behind.
            for offset, command in log.list_commands(self._read_end_offset):
                issued_ms = max(command.issued_ms, self._read_end_ms)
                log.entries[offset].command = replace(command, issued_ms=issued_ms)
            self._base_offset = log.base_offset
            self._engine.apply_control_log(log, monotonic())
            self._on_applied()
        self._read_end_offset, self._read_end_ms = end_offset, requested_ms

    @property
    def has_deletable_entries(self) -> bool:
        return self._base_offset > self._deleted_offset

    async def delete_applied_entries(self, commits: list[CommitMetadata]) -> None:
        """`commits` are those of all partitions. The entries that the state depends on remain."""
        offset = min([self._base_offset, *(metadata.control_offset for metadata in commits)])
        if offset > self._deleted_offset:
            self._deleted_offset = offset
            await self._tasks.run_blocking_call(
                "Applied commands cannot be deleted", partial(self._topic.delete_entries, offset)
            )
