"""One tier's partitions, from their assignment through their commits to their revocation."""

import asyncio
import logging
from collections.abc import Callable, Collection, Container
from contextlib import suppress
from functools import partial
from time import monotonic

from confluent_kafka import KafkaError

from sidecar.config import Settings
from sidecar.core.engine import Engine
from sidecar.core.model import topic_names
from sidecar.core.model.commands import PendingCommit
from sidecar.core.model.record import PartitionId
from sidecar.core.model.recovery import RecoveryInput
from sidecar.kafka.config import build_consumer_config
from sidecar.kafka.control_topic import ControlTopic
from sidecar.kafka.error_tracker import ErrorTracker
from sidecar.kafka.group_member import AssignmentToken, Commit, GroupMember
from sidecar.kafka.recovery_reader import LaterTopicCheck, RecoveryReader
from sidecar.runtime.checkpoint_writer import CheckpointWriter
from sidecar.runtime.tasks import RETRY_INTERVAL_S, TaskRunner, get_aligned_delay_s, wait_until

_log = logging.getLogger("sidecar")

_COMMIT_INTERVAL_S = 0.5
_IDLE_COMMIT_INTERVAL_S = 1.0
_COMMIT_RETRY_INTERVAL_S = 0.1
_FINAL_COMMIT_TIMEOUT_S = 3.0
_MAX_LOGGED_PARTITIONS = 8
_REBALANCE_ERRORS = (
    KafkaError.REBALANCE_IN_PROGRESS,
    KafkaError.ILLEGAL_GENERATION,
    KafkaError.UNKNOWN_MEMBER_ID,
    KafkaError.STALE_MEMBER_EPOCH,
    KafkaError._ASSIGNMENT_LOST,
)


class AssignmentManager:
    def __init__(
        self,
        tier: int,
        settings: Settings,
        engine: Engine,
        recovery_reader: RecoveryReader,
        control_topic: ControlTopic,
        checkpoint_writer: CheckpointWriter,
        tasks: TaskRunner,
        errors: ErrorTracker,
        schedule_step: Callable[[], None],
    ) -> None:
        self._tier = tier
        self._settings = settings
        self._engine = engine
        self._recovery_reader = recovery_reader
        self._control_topic = control_topic
        self._checkpoint_writer = checkpoint_writer
        self._tasks = tasks
        self._errors = errors
        self._schedule_step = schedule_step
        state_topic = topic_names.get_internal_topic(engine.policy.topic_prefix, topic_names.STATE)
        self.member = GroupMember(
            tier, build_consumer_config(settings, settings.group), state_topic, errors, self
        )
        self._topics: list[str] = []
        self._is_later_topic: LaterTopicCheck = lambda *_: False
        self._deleted_topics: Container[str] = ()
        self._is_in_group = self._has_joined = self._is_stopping = False
        self._tokens: dict[PartitionId, AssignmentToken] = {}
        self._recovered_partitions: set[PartitionId] = set()
        self._commit_lock = asyncio.Lock()
        self._commit_requested = asyncio.Event()

    @property
    def is_ready(self) -> bool:
        """The member has joined, and each assigned partition has a confirmed commit."""
        return (self._has_joined or not self._topics) and all(map(self._engine.is_claimed, self._tokens))

    def join_group(self) -> None:
        self._is_in_group = True
        self.member.subscribe(self._topics)

    def leave_group(self) -> None:
        self._is_in_group = False
        self.member.subscribe([])

    def set_topics(
        self, topics: list[str], is_later_topic: LaterTopicCheck, deleted_topics: Container[str]
    ) -> None:
        """`deleted_topics` can no longer be committed."""
        self._is_later_topic, self._deleted_topics = is_later_topic, deleted_topics
        previous_topics, self._topics = self._topics, topics
        if self._is_in_group and topics != previous_topics:
            self.join_group()

    def on_partitions_assigned(self, partitions: list[PartitionId], token: AssignmentToken) -> None:
        self._has_joined = True
        if partitions:
            self._tokens.update(dict.fromkeys(partitions, token))
            self._tasks.start_task(self._recover_partitions(partitions, token))

    def on_partitions_lost(self, partitions: list[PartitionId]) -> None:
        for partition in partitions:
            self._tokens.pop(partition, None)
        self._engine.remove_partitions(partitions)
        if removed := self._recovered_partitions.intersection(partitions):
            self._recovered_partitions -= removed
            self._schedule_step()
            _log.info("Released %s.", _format_partitions(removed))

    async def revoke_partitions(self, partitions: list[PartitionId]) -> None:
        """Let the requests in flight finish, and commit, so that the next owner repeats nothing."""
        engine, errors, drain_s = self._engine, self._errors, self._settings.drain_s
        self.on_partitions_lost([each for each in partitions if each.topic in self._deleted_topics])
        for partition in set(partitions) - self._recovered_partitions:
            self._tokens.pop(partition, None)
        engine.begin_revocation(partitions)
        self._schedule_step()
        with suppress(TimeoutError):
            async with asyncio.timeout(drain_s + _FINAL_COMMIT_TIMEOUT_S):
                await wait_until(lambda: engine.is_drained(partitions) or errors.has_failed, drain_s)
                while not errors.has_failed and engine.list_uncommitted(partitions):
                    if not await self._commit_progress():
                        await asyncio.sleep(_COMMIT_RETRY_INTERVAL_S)
        if uncommitted := engine.list_uncommitted(partitions):
            _log.warning(
                "The last progress on %s is uncommitted, and will be repeated.",
                _format_partitions(uncommitted),
            )
        self.on_partitions_lost(partitions)

    async def revoke_all_partitions(self) -> None:
        self._is_stopping = True
        await self.revoke_partitions(list(self._tokens))

    def request_commit(self) -> None:
        self._commit_requested.set()

    async def run_commit_loop(self) -> None:
        while True:
            self._commit_requested.clear()
            had_progress = bool(self._engine.list_uncommitted(self._recovered_partitions))
            delay_s = _COMMIT_RETRY_INTERVAL_S
            if await self._commit_progress():
                delay_s = _COMMIT_INTERVAL_S if had_progress else get_aligned_delay_s(_IDLE_COMMIT_INTERVAL_S)
            with suppress(TimeoutError):
                async with asyncio.timeout(min(delay_s, self._settings.session_timeout_s / 4)):
                    await self._commit_requested.wait()

    async def _recover_partitions(self, partitions: list[PartitionId], token: AssignmentToken) -> None:
        """A partition that cannot be recovered yet, because it has no leader for example, delays no other."""

        def needs_recovery(partition: PartitionId) -> bool:
            is_assigned = self._tokens.get(partition) is token and not self._is_stopping
            return is_assigned and partition not in self._recovered_partitions

        while partitions := list(filter(needs_recovery, partitions)):
            read_partitions = partial(self._read_partitions, partitions)
            inputs = (
                await self._tasks.run_blocking_call("The checkpoints cannot be read", read_partitions) or []
            )
            if recovered := [
                each.partition
                for each in inputs
                if needs_recovery(each.partition) and self._assign_partition(each)
            ]:
                _log.info("Acquired %s.", _format_partitions(recovered))
                self.request_commit()
                self._schedule_step()
            else:
                await asyncio.sleep(RETRY_INTERVAL_S)

    def _read_partitions(self, partitions: list[PartitionId]) -> list[RecoveryInput]:
        """Blocks."""
        inputs = self._recovery_reader.read_partitions(partitions, self._is_later_topic)
        self._control_topic.attach_log(inputs)
        return inputs

    def _assign_partition(self, recovery: RecoveryInput) -> bool:
        result = self._engine.assign_partition(self._tier, recovery, monotonic())
        for warning in result.warnings:
            _log.warning("%s", warning)
        for loss in result.losses:
            _log.error("%s", loss)
        if result.is_assigned:
            self._recovered_partitions.add(recovery.partition)
        return result.is_assigned

    async def _commit_progress(self) -> bool:
        """Return whether all progress was committed."""
        async with self._commit_lock:
            if self._errors.has_failed:
                return False
            commits = self._engine.prepare_commits(self._tier, monotonic())
            are_stored = await asyncio.gather(
                *(self._store_checkpoint(each) for each in commits if each.checkpoint)
            )
            sendable_commits = self._engine.select_sendable_commits(commits)
            return (not sendable_commits or await self._send_commits(sendable_commits)) and all(are_stored)

    async def _store_checkpoint(self, commit: PendingCommit) -> bool:
        if location := await self._checkpoint_writer.store_checkpoint(commit):
            self._engine.handle_checkpoint_stored(commit, location)
        return location is not None

    async def _send_commits(self, commits: list[PendingCommit]) -> bool:
        requested_at = monotonic()
        error = await self.member.commit(
            [
                Commit(
                    each.partition, self._tokens[each.partition], each.metadata.offset, each.encoded_metadata
                )
                for each in commits
            ]
        )
        if error is None:
            for location in self._engine.handle_commits_confirmed(commits, requested_at):
                self._checkpoint_writer.delete_checkpoint(location)
            self._schedule_step()
        elif error.code() == KafkaError.OFFSET_METADATA_TOO_LARGE:
            self._engine.handle_metadata_refused(commits)
        elif error.code() not in _REBALANCE_ERRORS:
            self._errors.report_error(f"Offsets of {', '.join(self._topics)} cannot be committed", error)
        return error is None


def _format_partitions(partitions: Collection[PartitionId]) -> str:
    omitted_count = len(partitions) - _MAX_LOGGED_PARTITIONS
    names = ", ".join(map(str, sorted(partitions)[:_MAX_LOGGED_PARTITIONS]))
    return f"{names} and {omitted_count} more" if omitted_count > 0 else names
