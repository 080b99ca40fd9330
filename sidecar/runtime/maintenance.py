"""Periodic requests to the broker. None of them is on a record's path to the app."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from time import monotonic, time

from confluent_kafka import KafkaError
from confluent_kafka.admin import AdminClient

from sidecar.core.engine import Engine
from sidecar.core.model.record import PartitionId
from sidecar.errors import SetupError
from sidecar.kafka import offsets
from sidecar.kafka.admin import get_retention_s
from sidecar.kafka.error_tracker import ErrorTracker
from sidecar.kafka.group_member import GroupMember
from sidecar.kafka.storage_cleaner import StorageCleaner
from sidecar.kafka.topics import ensure_internal_topics
from sidecar.runtime.checkpoint_writer import CheckpointWriter
from sidecar.runtime.control_reader import ControlReader
from sidecar.runtime.subscriptions import Subscriptions
from sidecar.runtime.tasks import TaskRunner, get_aligned_delay_s

# Keeps the sampling of end offsets near 1% of a core, however many partitions there are.
_SAMPLE_DELAY_PER_PARTITION_S = 0.002
_CHECKPOINT_SCAN_INTERVAL_S = 600.0


class MaintenanceTasks:
    def __init__(
        self,
        engine: Engine,
        admin: AdminClient,
        member: GroupMember,
        subscriptions: Subscriptions,
        control_reader: ControlReader,
        cleaner: StorageCleaner,
        writer: CheckpointWriter,
        tasks: TaskRunner,
        errors: ErrorTracker,
        schedule_step: Callable[[], None],
    ) -> None:
        """`member` is any of the pod's group members."""
        self._engine = engine
        self._admin = admin
        self._member = member
        self._subscriptions = subscriptions
        self._control_reader = control_reader
        self._cleaner = cleaner
        self._writer = writer
        self._tasks = tasks
        self._errors = errors
        self._schedule_step = schedule_step
        self._checkpoint_scan_at = self._sample_lagging_at = 0.0
        self._sample_lock = asyncio.Lock()
        self.retention_s: dict[str, float] = {}

    def start_tasks(self, *, manages_topics: bool) -> None:
        intervals_s: dict[Callable[[], Awaitable[object]], float] = {
            self._poll_end_offsets: 0.5,
            self._read_offers: 0.5,
            self._sample_all_partitions: 4.0,
        }
        if manages_topics:
            intervals_s |= {
                self._repair_internal_topics: 2.0,
                self._clean_storage: 20.0,
                self._read_retention: 300.0,
            }
        for function, interval_s in intervals_s.items():
            self._tasks.start_task(_run_periodically(function, interval_s))

    async def _poll_end_offsets(self) -> None:
        """One request samples the control topic and, unless they are too many, the lagging partitions."""
        self._admin.poll(0)  # Serves the log and error callbacks.
        control, partitions = self._control_reader, []
        if (now := monotonic()) >= self._sample_lagging_at:
            partitions = self._engine.list_partitions_to_sample(lagging_only=True)
            self._sample_lagging_at = now + len(partitions) * _SAMPLE_DELAY_PER_PARTITION_S
        requested_ms = int(time() * 1000)
        end_offsets = await self._sample_end_offsets([control.partition, *partitions])
        if control.partition in end_offsets:
            await control.handle_end_offset(end_offsets[control.partition], requested_ms)

    async def _sample_all_partitions(self) -> None:
        await self._sample_end_offsets(self._engine.list_partitions_to_sample(lagging_only=False))

    async def _sample_end_offsets(self, partitions: list[PartitionId]) -> dict[PartitionId, int]:
        async with self._sample_lock:
            get_end_offsets = partial(offsets.get_end_offsets, self._admin, partitions)
            end_offsets = await self._tasks.run_blocking_call(
                "The backlog cannot be measured", get_end_offsets
            )
            for partition, end_offset in (end_offsets or {}).items():
                self._engine.update_end_offset(partition, end_offset, monotonic())
            return end_offsets or {}

    async def _read_offers(self) -> None:
        engine = self._engine
        for tier in filter(engine.needs_offers, range(len(engine.policy.topics))):
            others = [
                each for each in self._subscriptions.list_partitions(tier) if not engine.is_claimed(each)
            ]
            if others and (commits := await self._member.get_committed_offsets(others)):
                engine.handle_offers(tier, commits, monotonic())
                self._schedule_step()

    async def _repair_internal_topics(self) -> None:
        """An internal topic may have been deleted."""
        if self._errors.has_error(
            KafkaError.UNKNOWN_TOPIC_OR_PART, KafkaError._UNKNOWN_TOPIC, KafkaError._UNKNOWN_PARTITION
        ):
            await self._ensure_internal_topics()

    async def _ensure_internal_topics(self) -> None:
        context = "The internal topics cannot be created"
        try:
            await self._tasks.run_blocking_call(
                context, partial(ensure_internal_topics, self._admin, self._engine.policy)
            )
        except SetupError as error:
            self._errors.report_error(context, str(error))

    async def _clean_storage(self) -> None:
        """One pod is enough: the owner of the first partition."""
        topics = list(self._subscriptions.topics)
        if not (topics and self._engine.is_claimed(PartitionId(min(topics), 0))):
            return
        await self._tasks.run_blocking_call(
            "Consumed copies cannot be deleted", partial(self._cleaner.delete_copies, topics)
        )
        if self._control_reader.has_deletable_entries and (
            commits := await self._subscriptions.read_active_commits()
        ):
            await self._control_reader.delete_applied_entries(commits)
        if monotonic() >= self._checkpoint_scan_at:
            self._checkpoint_scan_at = monotonic() + _CHECKPOINT_SCAN_INTERVAL_S
            find_checkpoints = self._cleaner.find_abandoned_checkpoints
            for location in (
                await self._tasks.run_blocking_call("The state topic cannot be read", find_checkpoints) or ()
            ):
                self._writer.delete_checkpoint(location)

    async def _read_retention(self) -> None:
        get_retention = partial(get_retention_s, self._admin, list(self._subscriptions.topics))
        self.retention_s = (
            await self._tasks.run_blocking_call("Retention cannot be read", get_retention) or self.retention_s
        )


async def _run_periodically(function: Callable[[], Awaitable[object]], interval_s: float) -> None:
    while True:
        await function()
        await asyncio.sleep(get_aligned_delay_s(interval_s))
