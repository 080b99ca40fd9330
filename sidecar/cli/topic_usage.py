"""Which internal topics a group owns, and which of them its records still need."""

from confluent_kafka.admin import AdminClient

from sidecar.config.internal_topics import list_internal_topics
from sidecar.core.model.checkpoint import CommitMetadata
from sidecar.core.model.policy import Policy
from sidecar.core.model.record import PartitionId
from sidecar.core.model.topic_names import INBOX, get_inbox_partition
from sidecar.core.model.topic_patterns import find_format_1_topics, find_internal_topics, is_format_1_suffix
from sidecar.kafka import offsets
from sidecar.kafka.checkpoint_store import open_checkpoint_reader
from sidecar.kafka.inbox import find_pending_inbox_records
from sidecar.kafka.source_topics import resolve_source_topics
from sidecar.kafka.topic_ownership import TopicOwnership


class TopicUsage:
    """A snapshot at construction. Raises SetupError if another group has claimed the prefix."""

    def __init__(self, admin: AdminClient, policy: Policy, ownership: TopicOwnership) -> None:
        self._admin, self._policy, self._scanner = admin, policy, ownership.scanner
        ownership.read_claims()
        self._required_topics = {topic.name for topic in list_internal_topics(policy)}
        self._format_1_sources = find_format_1_topics(policy.group, ownership.cluster_topics)
        self._registered_sources = ownership.registered_sources
        self.other_owners: dict[str, str] = {}
        self.partition_counts: dict[str, int] = {}
        """Of the topics that the group owns."""
        self._classify_topics(admin, ownership)
        self._nonempty_topics = {
            partition.topic for partition in offsets.list_nonempty_partitions(admin, [*self.partition_counts])
        }
        sources = {*tier for tier in resolve_source_topics(admin, policy)}
        sources |= {*self._registered_sources, *self._format_1_sources.values()}
        partitions = offsets.list_partitions(offsets.get_topic_metadata(admin, sources))
        commits = offsets.get_committed_offsets(self._scanner.consumer, partitions) if partitions else {}
        self.metadata_by_partition = {
            partition: commits[partition].metadata if partition in commits else None
            for partition in partitions
        }

    @property
    def commits(self) -> list[CommitMetadata]:
        return [metadata for metadata in self.metadata_by_partition.values() if metadata]

    def list_unused_topics(self) -> list[str]:
        """Return the topics that neither the settings nor any source partition needs."""
        reserved_topics = {partition.topic for commit in self.commits for partition in commit.reservations}
        used_topics = self._required_topics | reserved_topics | self.find_unaccounted_topics()
        # The format 1 topics of one source are deleted together, because only together are they recognized.
        used_sources = {source for topic, source in self._format_1_sources.items() if topic in used_topics}
        return [
            topic
            for topic in self.partition_counts
            if topic not in used_topics and self._format_1_sources.get(topic) not in used_sources
        ]

    def list_pending_partitions(self) -> list[PartitionId]:
        """Return the source partitions with undelivered records in an internal topic."""
        partitions = {
            partition
            for partition, metadata in self.metadata_by_partition.items()
            if metadata and metadata.has_pending_copies
        }
        return sorted(partitions | self._find_partitions_with_unread_inbox())

    def find_unaccounted_topics(self) -> set[str]:
        """Return the topics with records that may be pending although no reservation says so.

        That is so if offsets were reset or have expired, or if the commits still have format 1.
        """
        return {
            topic
            for topic in self._nonempty_topics
            for metadata in self._list_writer_metadata(topic)
            if metadata is None
            or (not metadata.generation and (metadata.has_pending_copies or topic.endswith(f".{INBOX}")))
        }

    def _classify_topics(self, admin: AdminClient, ownership: TopicOwnership) -> None:
        # An empty topic shows no owner, so an unclaimed one counts only beside the other topics of a group.
        candidates = self._required_topics | self._format_1_sources.keys()
        candidates &= find_internal_topics(ownership.cluster_topics)
        topics = sorted({*candidates, *ownership.claimed_topic_ids})
        for topic, metadata in offsets.get_topic_metadata(admin, topics).items():
            if ownership.claimed_topic_ids.get(topic) == metadata.id:
                self.partition_counts[topic] = metadata.partition_count
            elif owner := ownership.find_other_owner(topic):
                self.other_owners[topic] = owner
            elif topic in candidates:
                self.partition_counts[topic] = metadata.partition_count

    def _list_writer_metadata(self, topic: str) -> list[CommitMetadata | None]:
        """Return the commit metadata of each source partition that can have copies in `topic`."""
        if topic in self._format_1_sources:
            sources = {self._format_1_sources[topic]}
        elif is_format_1_suffix(topic.removeprefix(f"{self._policy.topic_prefix}.")):
            sources = self._registered_sources
        else:
            return []
        metadata = {
            partition: each
            for partition, each in self.metadata_by_partition.items()
            if partition.topic in sources
        }
        deleted_sources = sources - {partition.topic for partition in metadata}
        return [*metadata.values(), *(None for _ in deleted_sources)]

    def _find_partitions_with_unread_inbox(self) -> set[PartitionId]:
        """A dead letter that is replayed while the group is stopped appears in no commit."""
        inbox = get_inbox_partition(self._policy.topic_prefix)
        if inbox.topic not in self._nonempty_topics:
            return set()
        commits = {partition: each for partition, each in self.metadata_by_partition.items() if each}
        reader = open_checkpoint_reader(self._admin, self._scanner)
        return {owner for _, owner in find_pending_inbox_records(self._scanner, reader, inbox, commits)}
