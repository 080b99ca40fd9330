"""The service's lifecycle: start, run, leave the group while the app is unreachable, and drain."""

import asyncio
import logging
import os
from contextlib import suppress
from functools import partial
from math import inf
from random import Random
from time import monotonic, time
from typing import Any

from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import AdminClient

from sidecar.config import Settings
from sidecar.config.rotation import wait_for_rotation
from sidecar.core.engine import Engine
from sidecar.core.model import topic_names
from sidecar.core.model.migration import is_old_release_running
from sidecar.core.model.snapshot import Phase, Snapshot
from sidecar.decoding import create_preprocessor
from sidecar.errors import FatalError
from sidecar.kafka import offsets
from sidecar.kafka.admin import DEFAULT_MAX_MESSAGE_BYTES, get_max_message_bytes
from sidecar.kafka.config import build_admin_config, build_consumer_config, build_producer_config
from sidecar.kafka.control_topic import ControlTopic
from sidecar.kafka.error_tracker import ErrorTracker
from sidecar.kafka.fetch_tuner import FetchTuner
from sidecar.kafka.fetcher import Fetcher
from sidecar.kafka.producer import ProducerThread
from sidecar.kafka.recovery_reader import RecoveryReader
from sidecar.kafka.storage_cleaner import StorageCleaner
from sidecar.kafka.topic_ownership import prepare_internal_topics
from sidecar.runtime.assignment import AssignmentManager
from sidecar.runtime.checkpoint_writer import CheckpointWriter
from sidecar.runtime.control_reader import ControlReader
from sidecar.runtime.engine_driver import EngineDriver
from sidecar.runtime.maintenance import MaintenanceTasks
from sidecar.runtime.subscriptions import Subscriptions
from sidecar.runtime.tasks import TaskRunner, get_aligned_delay_s, wait_until
from sidecar.telemetry.control import describe_pending_copies, describe_state
from sidecar.telemetry.service import TelemetryService

_log = logging.getLogger("sidecar")

# The coordinator's session timer can start slightly before the lease does.
_LEASE_FRACTION = 0.8
_MAX_UNREACHABLE_S = 30.0
_REACHABILITY_INTERVAL_S = 1.0
_CLOSE_TIMEOUT_S = 1.0


class Service:
    def __init__(self, settings: Settings, *, manages_topics: bool = True) -> None:
        """Turn `manages_topics` off for a broker without the admin API."""
        self._settings = settings
        self._manages_topics = manages_topics
        self._describe_topics = (
            offsets.get_topic_metadata if manages_topics else offsets.get_topic_metadata_without_ids
        )
        self._started_at = monotonic()
        lease_s = settings.session_timeout_s * _LEASE_FRACTION
        self._engine = Engine(settings.build_policy(), Random(), lease_s, time() - monotonic())
        self._preprocessor = create_preprocessor(settings)
        self._state_topic = topic_names.get_internal_topic(settings.get_topic_prefix(), topic_names.STATE)
        self._errors = ErrorTracker(settings, self._on_failure)
        self._tasks = TaskRunner(self._errors)
        self._phase: Phase = "starting"
        self._assignments: list[AssignmentManager] = []
        self._maintenance: MaintenanceTasks | None = None
        self._loop: asyncio.AbstractEventLoop | None = None
        self._stop_requested = asyncio.Event()
        self._failure: BaseException | None = None

    async def run(self) -> None:
        """Return after `stop`, once drained. Raises SetupError or FatalError."""
        self._loop = asyncio.get_running_loop()
        settings, errors = self._settings, self._errors
        telemetry = TelemetryService(settings, self.build_snapshot)
        producer = ProducerThread(build_producer_config(settings), errors)
        driver = EngineDriver(settings, self._engine, errors, producer, self._tasks, telemetry.tracing)
        await telemetry.start()
        try:
            producer.start()
            self._tasks.start_task(self._start_consuming(driver, producer))
            self._tasks.start_task(self._stop_on_rotation())
            await self._stop_requested.wait()
            if not errors.has_failed:
                await self._drain_partitions()
        finally:
            await self._close_clients(driver, producer)
            await telemetry.stop()
        if self._failure:
            raise self._failure

    def stop(self) -> None:
        """Any thread may call it."""
        if self._loop is None:
            self._stop_requested.set()
        else:
            with suppress(RuntimeError):  # The loop has already closed.
                self._loop.call_soon_threadsafe(self._stop_requested.set)

    def build_snapshot(self) -> Snapshot:
        now = monotonic()
        return Snapshot(
            group=self._settings.group,
            pid=os.getpid(),
            phase=self._phase,
            live=self._failure is None,
            ready=self._phase in ("running", "stepped_aside", "upgrading"),
            uptime_s=now - self._started_at,
            problems=self._errors.messages,
            retention_s=self._maintenance.retention_s if self._maintenance else {},
            engine=self._engine.build_snapshot(now),
        )

    async def _start_consuming(self, driver: EngineDriver, producer: ProducerThread) -> None:
        settings, engine, tasks, errors = self._settings, self._engine, self._tasks, self._errors
        admin_config: dict[str, Any] = build_admin_config(settings) | {"error_cb": errors.on_client_error}
        admin = AdminClient(admin_config)
        partition_count, max_message_bytes = await tasks.retry_blocking_call(
            "The sidecar cannot start", partial(self._prepare_topics, admin)
        )
        reader = RecoveryReader(admin, settings, self._describe_topics, partition_count)
        writer = CheckpointWriter(self._state_topic, partition_count, max_message_bytes, producer, errors)
        control_topic = ControlTopic(admin, settings)
        for tier in range(len(settings.topics)):
            self._assignments.append(
                AssignmentManager(
                    tier, settings, engine, reader, control_topic, writer, tasks, errors, driver.schedule_step
                )
            )
            self._assignments[-1].member.start()
        subscriptions = Subscriptions(
            settings, engine.policy, admin, self._describe_topics, self._assignments, writer, tasks
        )
        await subscriptions.load_topics()
        self._start_fetchers(driver, subscriptions)
        await self._wait_for_old_release(subscriptions)
        await self._report_unused_start(subscriptions)
        for assignment in self._assignments:
            assignment.join_group()
            tasks.start_task(assignment.run_commit_loop())
        cleaner, member = StorageCleaner(admin, settings, partition_count), self._assignments[0].member
        control_reader = ControlReader(
            control_topic, engine, tasks, partial(self._acknowledge_commands, driver)
        )
        self._maintenance = MaintenanceTasks(
            engine,
            admin,
            member,
            subscriptions,
            control_reader,
            cleaner,
            writer,
            tasks,
            errors,
            driver.schedule_step,
        )
        self._maintenance.start_tasks(manages_topics=self._manages_topics)
        tasks.start_task(subscriptions.run_update_loop())
        driver.schedule_step()
        await wait_until(lambda: all(assignment.is_ready for assignment in self._assignments), inf)
        if self._phase != "draining":
            self._phase = "running"
            _log.info(
                "Delivering %s as group %s.",
                ", ".join(subscriptions.topics) or "no topic yet",
                settings.group,
            )
        for text in describe_state(self.build_snapshot().engine.control):
            _log.warning("%s", text)
        await self._monitor_targets(driver)

    def _prepare_topics(self, admin: AdminClient) -> tuple[int, int]:
        """Return the state topic's partition count and maximum message size."""
        topic = self._state_topic
        if self._manages_topics:
            for warning in prepare_internal_topics(admin, self._settings):
                _log.warning("%s", warning)
        if topic not in (topics := self._describe_topics(admin, [topic])):
            raise KafkaException(KafkaError(KafkaError.UNKNOWN_TOPIC_OR_PART, topic))
        max_message_bytes = (
            get_max_message_bytes(admin, topic) if self._manages_topics else DEFAULT_MAX_MESSAGE_BYTES
        )
        return topics[topic].partition_count, max_message_bytes

    async def _wait_for_old_release(self, subscriptions: Subscriptions) -> None:
        """The pod is ready meanwhile, so that a rolling upgrade goes on to replace the old pods."""
        while True:
            commits = await subscriptions.read_commit_metadata(subscriptions.topics)
            if commits is not None and self._phase != "draining":
                if not is_old_release_running([metadata for _, metadata in commits], time()):
                    return
                if self._phase == "starting":
                    _log.info("Pods of release 0.1 are running: joining the group once they have stopped.")
                    self._phase = "upgrading"
            await asyncio.sleep(_REACHABILITY_INTERVAL_S)

    async def _report_unused_start(self, subscriptions: Subscriptions) -> None:
        if "start" not in self._settings.model_fields_set:
            return
        partitions = offsets.list_partitions(subscriptions.topics)
        if commits := await self._assignments[0].member.get_committed_offsets(partitions):
            _log.warning(
                "SIDECAR_START has no effect on %s, because the group has committed offsets. "
                "To move them, use `sidecar group rewind`.",
                ", ".join(sorted({partition.topic for partition in commits})),
            )

    def _acknowledge_commands(self, driver: EngineDriver) -> None:
        driver.schedule_step()
        for assignment in self._assignments:
            assignment.request_commit()

    def _start_fetchers(self, driver: EngineDriver, subscriptions: Subscriptions) -> None:
        settings = self._settings
        config = build_consumer_config(settings, settings.group)

        def add_fetcher(tier: int | None, topic: str, tuner: FetchTuner) -> Fetcher:
            fetcher = Fetcher(topic, config, tuner, self._errors, driver.on_batches, self._preprocessor)
            driver.add_fetcher(tier, fetcher)
            return fetcher

        for tier, names in enumerate(subscriptions.topics_by_tier):
            partition_count = len(subscriptions.list_partitions(tier))
            add_fetcher(tier, names[0] if names else self._state_topic, FetchTuner(partition_count)).start()
        # It starts with its first cursor, which a group without failures or congestion never has.
        add_fetcher(None, self._state_topic, FetchTuner(None))

    async def _monitor_targets(self, driver: EngineDriver) -> None:
        """A pod whose app stays unreachable leaves the group, so that healthy pods take its partitions.

        Leaving and rejoining use the same check, so a target that only reports `absent` causes no loop.
        """
        while True:
            await asyncio.sleep(get_aligned_delay_s(_REACHABILITY_INTERVAL_S))
            if self._phase == "running" and self._engine.get_unreachable_s(monotonic()) <= _MAX_UNREACHABLE_S:
                continue
            is_reachable = any([await target.reachable() for target in driver.targets.values()])
            if self._phase == "running" and not is_reachable:
                _log.warning(
                    "The app has been unreachable for %d s: leaving the group until it recovers.",
                    _MAX_UNREACHABLE_S,
                )
                self._phase = "stepped_aside"
                for assignment in self._assignments:
                    assignment.leave_group()
            elif self._phase == "stepped_aside" and is_reachable:
                _log.info("The app is reachable: joining the group again.")
                self._phase = "running"
                self._engine.reset_outages()
                for assignment in self._assignments:
                    assignment.join_group()

    async def _stop_on_rotation(self) -> None:
        path = await wait_for_rotation(self._settings)
        self._failure = FatalError(
            f"{path} has changed. The sidecar has drained, so that a restart loads it."
        )
        self._stop_requested.set()

    async def _drain_partitions(self) -> None:
        _log.info("Draining.")
        self._phase = "draining"
        self._engine.begin_shutdown()
        await asyncio.gather(*(assignment.revoke_all_partitions() for assignment in self._assignments))
        _log.info("%s", describe_pending_copies(self.build_snapshot().engine.pending_copies))

    async def _close_clients(self, driver: EngineDriver, producer: ProducerThread) -> None:
        driver.close()
        self._tasks.cancel_tasks()
        threads = [
            producer,
            *driver.fetchers.values(),
            *(assignment.member for assignment in self._assignments),
        ]
        closing = [
            *(thread.stop() for thread in threads),
            *(target.close() for target in driver.targets.values()),
        ]
        with suppress(TimeoutError):
            await asyncio.wait_for(asyncio.gather(*closing), _CLOSE_TIMEOUT_S)

    def _on_failure(self, error: BaseException) -> None:
        self._failure = self._failure or error
        self.stop()
