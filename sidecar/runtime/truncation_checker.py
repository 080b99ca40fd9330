"""Runs the engine's truncation checks, in batches of partitions."""

import asyncio
import logging
from collections.abc import Callable
from functools import partial

from sidecar.config import Settings
from sidecar.core.engine import Engine
from sidecar.core.model.commands import TruncationCheck
from sidecar.kafka.leader_epochs import find_epoch_ends
from sidecar.runtime.tasks import RETRY_INTERVAL_S, TaskRunner

_log = logging.getLogger("sidecar")


class TruncationChecker:
    def __init__(
        self, settings: Settings, engine: Engine, tasks: TaskRunner, schedule_step: Callable[[], None]
    ) -> None:
        self._settings = settings
        self._engine = engine
        self._tasks = tasks
        self._schedule_step = schedule_step
        self._checks: list[TruncationCheck] = []

    def add_checks(self, checks: list[TruncationCheck]) -> None:
        if not self._checks:
            self._tasks.start_task(self._run_checks())
        self._checks += checks

    async def _run_checks(self) -> None:
        """A check that fails goes last, so that a partition with no leader blocks no other."""
        while checks := list(self._checks):
            end_offsets: list[int] = []
            find_ends = partial(end_offsets.extend, find_epoch_ends(self._settings, checks))
            await self._tasks.run_blocking_call("A leader epoch cannot be checked", find_ends)
            for check, end_offset in zip(checks, end_offsets, strict=False):
                self._report_epoch_end(check, end_offset)
            self._schedule_step()
            if len(end_offsets) < len(checks):
                await asyncio.sleep(RETRY_INTERVAL_S)
                self._checks.append(self._checks.pop(len(end_offsets)))
            self._checks = [
                each for each in self._checks[len(end_offsets) :] if self._engine.is_claimed(each.partition)
            ]

    def _report_epoch_end(self, check: TruncationCheck, end_offset: int) -> None:
        if end_offset <= check.last_fetched.offset:
            _log.warning(
                "%s was truncated at offset %d, as after an unclean leader election. "
                "The records that replace offsets %d to %d are delivered too.",
                check.partition,
                end_offset,
                end_offset,
                check.last_fetched.offset,
            )
        self._engine.handle_epoch_end(check, end_offset)
