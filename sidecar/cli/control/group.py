"""Reads the group's commits, in which the pods acknowledge commands."""

from collections.abc import Iterable
from random import Random
from time import monotonic, sleep, time
from typing import NamedTuple

from confluent_kafka import Consumer
from confluent_kafka.admin import AdminClient

from sidecar.cli.group.members import list_members
from sidecar.config import FlowSettings
from sidecar.core.model import topic_names
from sidecar.core.model.checkpoint import CommitMetadata
from sidecar.core.model.control import ControlCommand, ControlEntry, ControlLog
from sidecar.core.model.record import PartitionId
from sidecar.core.model.recovery import RecoveryInput
from sidecar.kafka import offsets
from sidecar.kafka.control_topic import ControlTopic
from sidecar.kafka.source_topics import resolve_source_topics
lazy from sidecar.core.engine import Engine
lazy from sidecar.kafka.recovery_reader import RecoveryReader

_ACKNOWLEDGEMENT_TIMEOUT_S = 10.0
_POLL_INTERVAL_S = 0.1


class CommandReport(NamedTuple):
    record_count: int = 0
    candidate_count: int = 0
    """As in `ControlResult`."""
    applied_partition_count: int = 0
    pending_partition_count: int = 0
    """The partitions whose next owner applies the command."""


class GroupCommits:
    def __init__(self, admin: AdminClient, consumer: Consumer, settings: FlowSettings) -> None:
        self._admin, self._consumer, self._settings = admin, consumer, settings
        self.policy = settings.build_policy()
        topics = {*tier for tier in resolve_source_topics(admin, self.policy)}
        # The pods also own the topics that the settings no longer name, while those have pending copies.
        self.topics = topics | {
            each.topic for member in list_members(admin, settings.group) for each in member.partitions
        }
        self.partitions = offsets.list_partitions(offsets.get_topic_metadata(admin, self.topics))

    def has_members(self) -> bool:
        return bool(list_members(self._admin, self._settings.group))

    def read_metadata(self, partitions: list[PartitionId]) -> dict[PartitionId, CommitMetadata]:
        commits = offsets.get_committed_offsets(self._consumer, partitions) if partitions else {}
        return {partition: metadata for partition, (_, metadata) in commits.items() if metadata}

    def wait_for_acknowledgements(self, offset: int) -> CommandReport:
        """Wait for a limited time until each partition has applied the command at `offset`."""
        deadline = monotonic() + (_ACKNOWLEDGEMENT_TIMEOUT_S if self.has_members() else 0)
        while True:
            report = self._build_report(self.read_metadata(self.partitions).values(), offset)
            if not report.pending_partition_count or monotonic() >= deadline:
                return report
            sleep(_POLL_INTERVAL_S)

    def simulate_command(self, topic: ControlTopic, command: ControlCommand) -> CommandReport:
        """Apply `command` as a new owner of all partitions would, in memory."""
        inputs = self._read_recovery_inputs()
        if not inputs:
            return CommandReport()
        topic.attach_log(inputs)
        log = inputs[0].control_log
        entry = ControlEntry(command, log.end_offset, log.compute_state())
        engine = Engine(self.policy, Random(), lease_s=0, wall_offset_s=time())
        for recovery in inputs:
            recovery.control_log = ControlLog(
                log.entries | {log.end_offset: entry}, log.start_offset, log.end_offset + 1
            )
            # A partition with an apparent loss is assigned only once that has persisted.
            if not engine.assign_partition(0, recovery, now=-3600).is_assigned:
                engine.assign_partition(0, recovery, now=0)
        report = self._build_report([each.metadata for each in engine.prepare_commits(0, 0)], log.end_offset)
        return CommandReport(report.record_count, report.candidate_count)

    def _build_report(self, commits: Iterable[CommitMetadata], offset: int) -> CommandReport:
        applied = [metadata for metadata in commits if metadata.control_offset > offset]
        results = [each for metadata in applied for each in metadata.control_results if each.offset == offset]
        return CommandReport(
            sum(each.record_count for each in results),
            sum(each.candidate_count for each in results),
            len(applied),
            len(self.partitions) - len(applied),
        )

    def _read_recovery_inputs(self) -> list[RecoveryInput]:
        if not self.partitions:
            return []
        state_topic = topic_names.get_internal_topic(self.policy.topic_prefix, topic_names.STATE)
        partition_count = len(offsets.list_partitions(offsets.get_topic_metadata(self._admin, [state_topic])))
        reader = RecoveryReader(self._admin, self._settings, offsets.get_topic_metadata, partition_count)
        return reader.read_partitions(self.partitions, is_later_topic=lambda *_: False)
