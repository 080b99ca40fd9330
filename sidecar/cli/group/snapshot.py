"""What Kafka holds about a group's unprocessed records. It needs no running pod, and changes nothing.

The commits are read first, then the inbox's end and the dead letters. So while the group runs, a record
that moves can be counted twice, but is not missed.
"""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass

from confluent_kafka.admin import AdminClient

from sidecar.cli.acls import require_visible_sources
from sidecar.cli.broker import connect_admin, get_offset_ranges
from sidecar.cli.dead_letters.store import DeadLetterStore
from sidecar.cli.group.members import Member, list_members
from sidecar.cli.group.stored_partition import StoredPartition
from sidecar.config import FlowSettings
from sidecar.core.model import topic_names
from sidecar.core.model.record import PartitionId
from sidecar.errors import FatalError, SetupError
from sidecar.kafka import offsets
from sidecar.kafka.checkpoint_store import LATER_SOURCE, read_source_registry
from sidecar.kafka.partition_scanner import PartitionScanner
from sidecar.kafka.recovery_reader import RecoveryReader
from sidecar.kafka.source_topics import resolve_source_topics


@dataclass(frozen=True)
class GroupSnapshot:
    admin: AdminClient
    scanner: PartitionScanner
    members: list[Member]
    partitions: dict[PartitionId, StoredPartition]
    """Of the topics in SIDECAR_TOPICS, and of the existing ones that the group has read before."""
    dead_letters: DeadLetterStore
    inbox_end: int
    state_partition_count: int


@contextmanager
def open_group_snapshot(settings: FlowSettings) -> Iterator[GroupSnapshot]:
    with connect_admin(settings) as admin, closing(PartitionScanner(settings)) as scanner:
        yield _read_snapshot(admin, scanner, settings)


def _read_snapshot(admin: AdminClient, scanner: PartitionScanner, settings: FlowSettings) -> GroupSnapshot:
    policy = settings.build_policy()
    state_topic = topic_names.get_internal_topic(policy.topic_prefix, topic_names.STATE)
    inbox = topic_names.get_inbox_partition(policy.topic_prefix)
    internal_topics = offsets.get_topic_metadata(admin, [state_topic, inbox.topic])
    if state_topic not in internal_topics:
        raise SetupError(
            f"The topic {state_topic} does not exist, or its Describe ACL is missing. "
            "Check SIDECAR_GROUP, or run `sidecar topics --create`."
        )
    # First, because without the group's Describe ACL a request for its commits only times out.
    members = list_members(admin, settings.group)
    registry = read_source_registry(scanner)
    require_visible_sources(admin, scanner, policy, registry)
    sources = {*tier for tier in resolve_source_topics(admin, policy)} | registry.keys()
    if not (partition_ids := offsets.list_partitions(offsets.get_topic_metadata(admin, sorted(sources)))):
        raise SetupError("No topic of SIDECAR_TOPICS exists and has the Describe ACL.")
    state_partition_count = internal_topics[state_topic].partition_count
    recovery_reader = RecoveryReader(admin, settings, offsets.get_topic_metadata, state_partition_count)
    recoveries = recovery_reader.read_partitions(
        partition_ids, lambda name, _: registry.get(name) == LATER_SOURCE
    )
    inputs = {each.partition: each for each in recoveries}
    if missing_ids := [each for each in partition_ids if each not in inputs]:
        raise FatalError(f"{missing_ids[0]} has no leader, so its unprocessed records are unknown.")
    start_offsets = offsets.list_offsets(admin, partition_ids, offsets.EARLIEST, strict=True)
    # A group of storage format 1 has no shared inbox yet.
    inbox_end = get_offset_ranges(admin, inbox.topic, [0])[0].stop if inbox.topic in internal_topics else 0
    partitions = {
        each: StoredPartition(inputs[each], policy, start_offsets[each], inbox_end) for each in partition_ids
    }
    dead_letters = DeadLetterStore(admin, scanner, policy.topic_prefix)
    return GroupSnapshot(admin, scanner, members, partitions, dead_letters, inbox_end, state_partition_count)
