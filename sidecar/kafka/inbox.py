"""Finds the records in the inbox that their partitions have not completed."""

from collections.abc import Iterator, Mapping

from confluent_kafka import OFFSET_BEGINNING

from sidecar.core.model.checkpoint import INBOX_BASE_OFFSET, CommitMetadata
from sidecar.core.model.record import PartitionId
from sidecar.core.model.topic_names import INBOX
from sidecar.kafka.checkpoint_store import CheckpointReader
from sidecar.kafka.copy_headers import parse_copy_headers
from sidecar.kafka.partition_scanner import PartitionScanner


def find_pending_inbox_records(
    scanner: PartitionScanner,
    reader: CheckpointReader,
    inbox: PartitionId,
    commits: Mapping[PartitionId, CommitMetadata],
    start_position: int = OFFSET_BEGINNING,
) -> Iterator[tuple[int, PartitionId]]:
    """Yield the position of each, with its partition. Blocks, and raises KafkaException."""
    positions = _read_inbox_positions(reader, inbox, commits)
    for record in scanner.read_records(inbox, start_position):
        if parse_copy_headers(record) is not None:
            owner = record.copy_id.owner if record.copy_id else record.source
            if record.log_offset >= positions.get(owner, 0):
                yield record.log_offset, owner


def _read_inbox_positions(
    reader: CheckpointReader, inbox: PartitionId, commits: Mapping[PartitionId, CommitMetadata]
) -> dict[PartitionId, int]:
    """The last commit for an unsubscribed topic reserves nothing, so its checkpoint has the position."""
    positions = {source: each.reservations.get(inbox, 0) for source, each in commits.items()}
    sources = {
        each.checkpoint_location: source
        for source, each in commits.items()
        if each.generation and each.checkpoint_location and not each.reservations
    }
    for location, layer in reader.read_layers(sources).items():
        for entry in layer.logs:
            if entry.suffix == INBOX:
                positions[sources[location]] = entry.pending_offsets.to_ranges().start - INBOX_BASE_OFFSET
    return positions
