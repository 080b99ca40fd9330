"""Deletes the copies and finds the checkpoints that no source partition of the group needs.

Any pod may do so at any time. Each method blocks, and raises KafkaException if a request fails.
"""

import logging
from collections.abc import Collection
from contextlib import closing
from itertools import islice

from confluent_kafka import OFFSET_BEGINNING, KafkaError, TopicPartition
from confluent_kafka.admin import AdminClient

from sidecar.config import FlowSettings
from sidecar.core.model import topic_names
from sidecar.core.model.checkpoint import CheckpointLocation, CommitMetadata
from sidecar.core.model.record import PartitionId
from sidecar.core.model.reservations import compute_deletable_positions
from sidecar.kafka import offsets
from sidecar.kafka.admin import TIMEOUT_S, collect_results
from sidecar.kafka.checkpoint_store import (
    REGISTRY_PARTITION,
    CheckpointReader,
    StoredCheckpoint,
    read_source_registry,
)
from sidecar.kafka.inbox import find_pending_inbox_records
from sidecar.kafka.partition_scanner import PartitionScanner

_log = logging.getLogger("sidecar")


class StorageCleaner:
    def __init__(self, admin: AdminClient, settings: FlowSettings, state_partition_count: int) -> None:
        self._admin = admin
        self._settings = settings
        self._state_partition_count = state_partition_count
        self._prefix = settings.get_topic_prefix()
        self._inbox = topic_names.get_inbox_partition(self._prefix)
        suffixes = [topic_names.INBOX, *topic_names.list_copy_suffixes(settings.build_policy())]
        self._topics = {topic_names.get_internal_topic(self._prefix, suffix) for suffix in suffixes}
        self._deleted_positions: dict[PartitionId, int] = {}
        self._search_key: object = None
        self._searched_reservations: list[dict[PartitionId, int]] = []

    def delete_copies(self, subscribed_topics: Collection[str]) -> None:
        """Without the Delete ACL, internal topics only grow."""
        partitions = offsets.list_partitions(offsets.get_topic_metadata(self._admin, self._topics))
        end_positions = self._select_changed(offsets.list_offsets(self._admin, partitions, offsets.LATEST))
        if not end_positions:
            return
        with closing(PartitionScanner(self._settings)) as scanner:
            reservations = self._read_reservations(scanner, subscribed_topics, end_positions)
        if reservations is None:
            return
        if positions := self._select_changed(compute_deletable_positions(end_positions, reservations)):
            request = [TopicPartition(*partition, position) for partition, position in positions.items()]
            for key, result in collect_results(
                self._admin.delete_records(request, request_timeout=TIMEOUT_S)
            ).items():
                if not isinstance(result, KafkaError):
                    partition = PartitionId(key.topic, key.partition)
                    self._deleted_positions[partition] = positions[partition]

    def find_abandoned_checkpoints(self) -> list[CheckpointLocation]:
        """Return the obsolete checkpoints that have no tombstone, after a crash or a failed write."""
        with closing(PartitionScanner(self._settings)) as scanner:
            reader = CheckpointReader(self._admin, scanner, self._state_partition_count)
            checkpoints_by_source: dict[PartitionId, list[StoredCheckpoint]] = {}
            for checkpoint in reader.list_checkpoints():
                checkpoints_by_source.setdefault(checkpoint.source, []).append(checkpoint)
            topics = offsets.get_topic_metadata(self._admin, {each.topic for each in checkpoints_by_source})
            commits = self._read_current_metadata(scanner, offsets.list_partitions(topics))
            reader = CheckpointReader(self._admin, scanner, self._state_partition_count)
            return [
                *_select_abandoned(reader, checkpoints_by_source[source], commits[source])
                for source in commits.keys() & checkpoints_by_source.keys()
            ]

    def _select_changed(self, positions: dict[PartitionId, int]) -> dict[PartitionId, int]:
        return {key: each for key, each in positions.items() if each != self._deleted_positions.get(key, 0)}

    def _read_reservations(
        self,
        scanner: PartitionScanner,
        subscribed_topics: Collection[str],
        end_positions: dict[PartitionId, int],
    ) -> list[dict[PartitionId, int]] | None:
        """Return None while a subscribed partition has no commit that states its reservations."""
        names = {*subscribed_topics, *read_source_registry(scanner)}
        topics = offsets.get_topic_metadata(self._admin, names)
        partitions = offsets.list_partitions(topics)
        commits = self._read_current_metadata(scanner, partitions)
        uncommitted = set(partitions) - commits.keys()
        missing_topics = names - topics.keys()
        # A broker with stale metadata omits a new topic, whose owners may be writing copies.
        if not {*missing_topics, *(each.topic for each in uncommitted)}.isdisjoint(subscribed_topics):
            return None
        sources: set[PartitionId | str] = {*uncommitted, *missing_topics}
        # A deleted topic may have existed again since the last search. It was then registered again.
        registry_partition = PartitionId(scanner.state_topic, REGISTRY_PARTITION)
        search_key = (
            sources,
            offsets.list_offsets(self._admin, [registry_partition], offsets.LATEST, strict=True),
        )
        if search_key != self._search_key:
            self._searched_reservations = self._search_reservations(scanner, sources) if sources else []
            self._search_key = search_key
        reservations = [
            *self._searched_reservations,
            *(metadata.reservations for metadata in commits.values()),
        ]
        if self._inbox in end_positions:
            # No commit reserves a replay for an unsubscribed topic.
            reader = CheckpointReader(self._admin, scanner, self._state_partition_count)
            start_position = self._deleted_positions.get(self._inbox, OFFSET_BEGINNING)
            records = find_pending_inbox_records(scanner, reader, self._inbox, commits, start_position)
            reservations += [{self._inbox: position} for position, _ in islice(records, 1)]
        return reservations

    def _search_reservations(
        self, scanner: PartitionScanner, sources: set[PartitionId | str]
    ) -> list[dict[PartitionId, int]]:
        """`sources` are partitions whose offsets have expired, and deleted topics."""
        reader = CheckpointReader(self._admin, scanner, self._state_partition_count)
        reservations_by_source = reader.find_reservations(
            lambda each: each in sources or each.topic in sources
        )
        for source, reservations in reservations_by_source.items():
            _log.warning(
                "%s has pending records in %s, which grows until they are delivered. "
                "Add the topic to SIDECAR_TOPICS with its ACLs, and create it if it was deleted.",
                source,
                min(reservations).topic,
            )
        return list(reservations_by_source.values())

    def _read_current_metadata(
        self, scanner: PartitionScanner, partitions: list[PartitionId]
    ) -> dict[PartitionId, CommitMetadata]:
        """Omit what was written for other internal topics: by the old format, or in another cluster."""
        identity = scanner.get_cluster_id(), self._prefix
        commits = offsets.get_committed_offsets(scanner.consumer, partitions) if partitions else {}
        return {
            partition: metadata
            for partition, (_, metadata) in commits.items()
            if metadata and (metadata.cluster_id, metadata.topic_prefix) == identity
        }


def _select_abandoned(
    reader: CheckpointReader, checkpoints: list[StoredCheckpoint], metadata: CommitMetadata
) -> list[CheckpointLocation]:
    """A new owner first writes a snapshot, and no later commit needs a layer that an earlier one omitted.

    An owner that crashes before its first commit has the same generation as the next one.
    """
    abandoned = [each.location for each in checkpoints if each.generation < metadata.generation]
    if (top := metadata.checkpoint_location) is None:
        return abandoned
    earlier = [
        each.location
        for each in checkpoints
        if each.generation == metadata.generation
        and each.location.partition == top.partition
        and each.location.offset < top.offset
    ]
    if earlier and (layer := reader.read_layers([top]).get(top)):
        base_keys = {location.key for location in layer.base_locations}
        abandoned += [location for location in earlier if location.key not in base_keys]
    return abandoned
