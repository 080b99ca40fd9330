"""Finds the dead letters that block their keys, as they do with SIDECAR_ON_DEAD_LETTER=block."""

from collections.abc import Iterable
from contextlib import closing

from confluent_kafka.admin import AdminClient

from sidecar.cli.group.members import list_members
from sidecar.config import GroupSettings
from sidecar.core.model.record import PartitionId
from sidecar.kafka import offsets
from sidecar.kafka.checkpoint_store import open_checkpoint_reader
from sidecar.kafka.partition_scanner import PartitionScanner


def read_blocking_origins(
    admin: AdminClient, settings: GroupSettings, partitions: Iterable[PartitionId]
) -> set[tuple[PartitionId, int]]:
    """Return the source partition and offset of each. No newer record of their keys has been delivered."""
    if not (partitions := list(partitions)):
        return set()
    with closing(PartitionScanner(settings)) as scanner:
        # Raises if the group's Describe ACL is missing, whereas the request for its commits would time out.
        list_members(admin, settings.group)
        commits = offsets.get_committed_offsets(scanner.consumer, partitions)
        locations = {
            partition: metadata.checkpoint_location
            for partition, (_, metadata) in commits.items()
            if metadata and metadata.has_pending_copies and metadata.checkpoint_location
        }
        checkpoints = open_checkpoint_reader(admin, scanner).read_checkpoints(locations.values())
        return {
            (partition, failure.origin_offset)
            for partition, location in locations.items()
            if (checkpoint := checkpoints.get(location))
            for failure in checkpoint.list_head_failures()
            if failure and failure.due_ms is None
        }
