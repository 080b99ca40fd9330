"""Waits until the commits of a draining group show no pending record."""

from time import sleep

from confluent_kafka.admin import AdminClient

from sidecar.cli.control.group import GroupCommits
from sidecar.cli.output import print_note
from sidecar.core.model.checkpoint import CommitMetadata
from sidecar.core.model.record import PartitionId
from sidecar.core.model.topic_names import get_inbox_partition
from sidecar.core.model.topic_patterns import find_topic_tier
from sidecar.errors import FatalError
from sidecar.kafka import offsets
from sidecar.kafka.checkpoint_store import open_checkpoint_reader
from sidecar.kafka.inbox import find_pending_inbox_records
from sidecar.kafka.partition_scanner import PartitionScanner
from sidecar.telemetry.formatting import format_count

_POLL_INTERVAL_S = 0.5


def wait_until_drained(
    admin: AdminClient, scanner: PartitionScanner, group: GroupCommits, topics: set[str], command_offset: int
) -> None:
    """Of the `topics` that the settings no longer name, the pods deliver only the pending copies."""
    inbox = get_inbox_partition(group.policy.topic_prefix)
    partitions = offsets.list_partitions(offsets.get_topic_metadata(admin, topics))
    subscribed = {each for each in partitions if find_topic_tier(group.policy, each.topic) is not None}
    previous_count = 0
    while True:
        commits = group.read_metadata(partitions)
        # Sampled after the commits, so that it includes every record that they have transferred.
        inbox_end = offsets.list_offsets(admin, [inbox], offsets.LATEST, strict=True)[inbox]
        has_members = group.has_members()
        count = sum(
            each.has_pending_copies
            or each.reservations.get(inbox, inbox_end) < inbox_end
            or (
                partition in subscribed
                and (_has_source_gaps(each) or (has_members and each.control_offset <= command_offset))
            )
            for partition, each in commits.items()
        )
        count = count or _count_uncommitted_partitions(
            admin, scanner, set(partitions) - commits.keys(), subscribed
        )
        if not count:
            break
        if count != previous_count:
            hint = "`sidecar group status` shows what is pending" if has_members else "no pod is running"
            print_note(f"Waiting for {format_count(count, 'partition')}; {hint}.")
        previous_count = count
        sleep(_POLL_INTERVAL_S)
    if unsubscribed := commits.keys() - subscribed:
        reader = open_checkpoint_reader(admin, scanner)
        for _, owner in find_pending_inbox_records(scanner, reader, inbox, commits):
            if owner in unsubscribed:
                raise FatalError(f"A replayed record of {owner} is pending; add its topic to SIDECAR_TOPICS.")


def _count_uncommitted_partitions(
    admin: AdminClient, scanner: PartitionScanner, partitions: set[PartitionId], subscribed: set[PartitionId]
) -> int:
    """Count those of `partitions`, whose commits were reset or have expired, that have pending copies."""
    if not partitions:
        return 0
    pending = open_checkpoint_reader(admin, scanner).find_reservations(partitions.__contains__).keys()
    if unsubscribed := pending - subscribed:
        raise FatalError(f"Records of {min(unsubscribed)} are pending; add its topic to SIDECAR_TOPICS.")
    return len(pending)


def _has_source_gaps(metadata: CommitMetadata) -> bool:
    """Whether completed records lie between the pending ones. A plain consumer would deliver them again."""
    pending = metadata.pending_offsets
    return pending is None or bool(pending.buffered_deltas) or len(pending.unread_boundary_deltas) > 2
