"""Which topics each tier subscribes to.

They are those that match the settings now, and unsubscribed ones until their pending copies are delivered.
"""

import asyncio
import logging
from contextlib import closing
from functools import partial
from time import monotonic, time

from confluent_kafka.admin import AdminClient

from sidecar.config import Settings
from sidecar.core.model.checkpoint import CommitMetadata
from sidecar.core.model.policy import Policy
from sidecar.core.model.record import PartitionId
from sidecar.core.model.topic_patterns import find_named_tier, find_topic_tier
from sidecar.kafka import offsets
from sidecar.kafka.checkpoint_store import INITIAL_SOURCE, LATER_SOURCE, read_source_registry
from sidecar.kafka.partition_scanner import PartitionScanner
from sidecar.kafka.source_topics import resolve_source_topics
from sidecar.runtime.assignment import AssignmentManager
from sidecar.runtime.checkpoint_writer import CheckpointWriter
from sidecar.runtime.tasks import RETRY_INTERVAL_S, TaskRunner, get_aligned_delay_s

_log = logging.getLogger("sidecar")

_UPDATE_INTERVAL_S = 5.0
_MIN_REGISTRY_INTERVAL_S, _MAX_REGISTRY_INTERVAL_S = 15.0, 600.0
# During a rolling change of settings, other pods still read the topic and put the time in each commit.
_UNSUBSCRIBED_AFTER_MS = 10_000


class Subscriptions:
    def __init__(
        self,
        settings: Settings,
        policy: Policy,
        admin: AdminClient,
        describe_topics: offsets.DescribeTopics,
        assignments: list[AssignmentManager],
        writer: CheckpointWriter,
        tasks: TaskRunner,
    ) -> None:
        self._settings = settings
        self._policy = policy
        self._admin = admin
        self._describe_topics = describe_topics
        self._assignments = assignments
        self._writer = writer
        self._tasks = tasks
        self.topics: dict[str, offsets.TopicMetadata] = {}
        """The existing topics that match SIDECAR_TOPICS."""
        self.topics_by_tier: list[list[str]] = [[] for _ in assignments]
        self._registry: dict[str, bytes | None] = {}
        self._deleted_topics: set[str] = set()
        self._draining_topics: list[str] = []

    def list_partitions(self, tier: int) -> list[PartitionId]:
        return offsets.list_partitions({topic: self.topics[topic] for topic in self.topics_by_tier[tier]})

    async def read_commit_metadata(
        self, topics: dict[str, offsets.TopicMetadata]
    ) -> list[tuple[str, CommitMetadata]] | None:
        """Return each commit's topic and metadata, or None if the request fails."""
        commits = await self._assignments[0].member.get_committed_offsets(offsets.list_partitions(topics))
        return (
            None
            if commits is None
            else [(key.topic, each.metadata) for key, each in commits.items() if each.metadata]
        )

    async def read_active_commits(self) -> list[CommitMetadata]:
        """Return those of the partitions that are or will be assigned, or none if a request fails."""
        unsubscribed_topics = await self._describe_unsubscribed_topics()
        if unsubscribed_topics is None:
            return []
        commits = await self.read_commit_metadata(self.topics | unsubscribed_topics)
        return [each for topic, each in commits or () if topic in self.topics or _is_unfinished(each)]

    async def load_topics(self) -> None:
        await self._read_registry()
        while not await self._update_topics(is_starting=True):  # noqa: ASYNC110 (no event signals a broker's recovery)
            await asyncio.sleep(RETRY_INTERVAL_S)

    async def run_update_loop(self) -> None:
        started_at = read_at = monotonic()
        while True:
            await self._update_draining_topics()
            await asyncio.sleep(get_aligned_delay_s(_UPDATE_INTERVAL_S))
            await self._update_topics(is_starting=False)
            # Pods with the old settings keep registering topics for a while, so the interval grows.
            interval_s = min(_MAX_REGISTRY_INTERVAL_S, max(_MIN_REGISTRY_INTERVAL_S, read_at - started_at))
            if monotonic() >= read_at + interval_s:
                read_at = monotonic()
                await self._read_registry()

    async def _read_registry(self) -> None:
        def read_registry() -> dict[str, bytes | None]:
            with closing(PartitionScanner(self._settings)) as scanner:
                return read_source_registry(scanner)

        self._registry = await self._tasks.retry_blocking_call(
            "The state topic cannot be read", read_registry
        )

    def _resolve_topics(self) -> tuple[list[list[str]], dict[str, offsets.TopicMetadata]]:
        tiers = resolve_source_topics(self._admin, self._policy)
        topics = self._describe_topics(self._admin, names) if (names := [*tier for tier in tiers]) else {}
        return tiers, topics

    async def _update_topics(self, *, is_starting: bool) -> bool:
        """Return whether it succeeded. A topic is registered first, so that its copies are never deleted."""
        if not (
            resolved := await self._tasks.run_blocking_call(
                "The topics cannot be listed", self._resolve_topics
            )
        ):
            return False
        tiers, topics = resolved
        topics = {name: topic for name, topic in topics.items() if not self._is_recreated(name, topic.id)}
        # A topic that reappears is registered again, as is each one after the state topic was recreated.
        registered = self._registry.keys() if is_starting else self._registry.keys() & self.topics.keys()
        entries = {
            name: INITIAL_SOURCE
            if is_starting and (not self._registry or find_named_tier(self._policy, name) is not None)
            else LATER_SOURCE
            for name in topics.keys() - registered
        }
        if not all(
            await asyncio.gather(*(self._writer.register_source(*entry) for entry in entries.items()))
        ):
            return False
        if entries and not is_starting:
            _log.info("New topics: %s.", ", ".join(sorted(entries)))
        self._registry |= entries
        self._deleted_topics = (self._deleted_topics | self.topics.keys()) - topics.keys()
        self.topics = topics
        self.topics_by_tier = [[name for name in tier if name in topics] for tier in tiers]
        self._apply_topics()
        return True

    def _is_recreated(self, name: str, topic_id: str) -> bool:
        """Such a topic counts as deleted until the partitions of its predecessor are revoked."""
        if name in self._deleted_topics:
            return any(assignment.member.has_partitions(name) for assignment in self._assignments)
        if name in self.topics and self.topics[name].id != topic_id:
            _log.warning("The topic %s was recreated, so it is read from its beginning.", name)
            return True
        return False

    def _is_later_topic(self, name: str, topic_id: str) -> bool:
        """Any thread may call it. A recreated topic can be assigned before it is registered again."""
        known_topic = self.topics.get(name)
        is_recreated = name in self._deleted_topics or (
            known_topic is not None and known_topic.id != topic_id
        )
        return is_recreated or self._registry.get(name) == LATER_SOURCE

    async def _describe_unsubscribed_topics(self) -> dict[str, offsets.TopicMetadata] | None:
        """Return None if the request fails."""
        if not (names := [name for name in self._registry if find_topic_tier(self._policy, name) is None]):
            return {}
        describe_topics = partial(self._describe_topics, self._admin, names)
        return await self._tasks.run_blocking_call("Unsubscribed topics cannot be checked", describe_topics)

    async def _update_draining_topics(self) -> None:
        topics = await self._describe_unsubscribed_topics()
        if topics is None or not (topics or self._draining_topics):
            return
        if (commits := await self.read_commit_metadata(topics)) is None:
            return
        read_topics = {
            topic for topic, each in commits if each.committed_ms > time() * 1000 - _UNSUBSCRIBED_AFTER_MS
        }
        pending_topics = {topic for topic, each in commits if _is_unfinished(each)}
        if (draining_topics := sorted(pending_topics - read_topics)) != self._draining_topics:
            self._deleted_topics |= set(self._draining_topics) - topics.keys()
            self._draining_topics = draining_topics
            _log.info(
                "Unsubscribed topics that may have pending records: %s.", ", ".join(draining_topics) or "none"
            )
            self._apply_topics()

    def _apply_topics(self) -> None:
        for assignment, topics in zip(self._assignments, self.topics_by_tier, strict=True):
            draining_topics = self._draining_topics if assignment is self._assignments[-1] else []
            assignment.set_topics([*topics, *draining_topics], self._is_later_topic, self._deleted_topics)


def _is_unfinished(commit: CommitMetadata) -> bool:
    """Whether the partition of an unsubscribed topic still needs an owner."""
    return commit.has_pending_copies or bool(commit.reservations)
