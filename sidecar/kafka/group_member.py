"""The consumer group member of one tier. It receives assignments and commits offsets, but never fetches."""

import asyncio
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from functools import partial
from math import inf
from time import monotonic
from typing import Any, NamedTuple, Protocol

from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition

from sidecar.core.model.record import PartitionId
from sidecar.core.model.recovery import CommittedOffset
from sidecar.kafka.client_thread import ClientThread
from sidecar.kafka.consumers import create_consumer, refresh_metadata
from sidecar.kafka.error_tracker import ErrorTracker
from sidecar.kafka.offsets import get_committed_offsets

_POLL_INTERVAL_S = 0.25
_REBALANCE_POLL_INTERVAL_S = 0.01
_EMPTY_ASSIGNMENT_TIMEOUT_S = 6.0
_METADATA_REFRESH_INTERVAL_S = 0.2


class AssignmentToken:
    """Identifies one assignment. A partition that is revoked and assigned again has a new token."""


class Commit(NamedTuple):
    partition: PartitionId
    token: AssignmentToken
    offset: int
    metadata: str


class AssignmentListener(Protocol):
    """Its methods are called on the event loop."""

    def on_partitions_assigned(self, partitions: list[PartitionId], token: AssignmentToken, /) -> None: ...

    def revoke_partitions(self, partitions: list[PartitionId]) -> Coroutine[Any, Any, None]:
        """Called before a revocation. The rebalance waits for it, and `commit` works meanwhile."""

    def on_partitions_lost(self, partitions: list[PartitionId]) -> None: ...


class GroupMember(ClientThread):
    def __init__(
        self,
        tier: int,
        config: dict[str, Any],
        metadata_topic: str,
        errors: ErrorTracker,
        listener: AssignmentListener,
    ) -> None:
        """`metadata_topic` is any topic with the Describe ACL."""
        super().__init__(f"member-{tier + 1}", errors)
        self._config = {"error_cb": errors.on_client_error, **config}
        if instance_id := config.get("group.instance.id"):
            self._config["group.instance.id"] = f"{instance_id}-{tier + 1}"
        self._listener = listener
        self._tokens: dict[PartitionId, AssignmentToken] = {}
        self._pending_subscription: list[str] | None = None
        self._metadata_refresh_at = inf
        self._metadata_topic = metadata_topic
        self._has_joined = False

    def subscribe(self, topics: list[str]) -> None:
        """Replace the subscription. If `topics` is empty, leave the group."""
        self._commands.put(partial(self._set_pending_subscription, topics))

    def has_partitions(self, topic: str) -> bool:
        """Return whether a partition of `topic` is assigned. Any thread may call it."""
        return any(partition.topic == topic for partition in self._tokens.copy())

    async def commit(self, commits: list[Commit]) -> KafkaError | None:
        """Commit in one request, and return the first error."""
        return await self._call_on_thread(partial(self._commit_offsets, commits))

    async def get_committed_offsets(
        self, partitions: list[PartitionId]
    ) -> dict[PartitionId, CommittedOffset] | None:
        """Return the group's offsets, whichever member committed them, or None if the request fails."""
        return await self._call_on_thread(partial(self._fetch_committed_offsets, partitions))

    async def _call_on_thread[Result](self, function: Callable[[], Result]) -> Result:
        future: Future[Result] = Future()
        future.set_running_or_notify_cancel()
        self._commands.put(lambda: future.set_result(function()))
        return await asyncio.wrap_future(future)

    def _set_pending_subscription(self, topics: list[str]) -> None:
        # Commands also run inside `_on_revoke`, so `_run_client_loop` applies the subscription afterwards.
        self._pending_subscription = topics

    def _run_client_loop(self) -> None:
        self._consumer = create_consumer(self._config, self._metadata_topic)
        is_classic_protocol = self._config["group.protocol"] == "classic"
        assignment_deadline = monotonic() + _EMPTY_ASSIGNMENT_TIMEOUT_S
        while not self._is_stopping:
            self._run_commands(_POLL_INTERVAL_S if self._has_joined else _REBALANCE_POLL_INTERVAL_S)
            self._apply_pending_subscription()
            self._poll_events()
            if is_classic_protocol:
                self._interrupt_join_backoff()
            elif not (self._has_joined or self._errors.messages) and monotonic() > assignment_deadline:
                self._report_assignment([])  # Under KIP-848, an empty assignment causes no callback.
        self._consumer.close()

    def _apply_pending_subscription(self) -> None:
        topics, self._pending_subscription = self._pending_subscription, None
        if topics:
            self._consumer.subscribe(
                topics, on_assign=self._on_assign, on_revoke=self._on_revoke, on_lost=self._on_lost
            )
            self._metadata_refresh_at = monotonic() + _METADATA_REFRESH_INTERVAL_S
        elif topics is not None:
            self._consumer.unsubscribe()
            self._metadata_refresh_at = inf

    def _interrupt_join_backoff(self) -> None:
        """If another member's join aborts this one, librdkafka backs off for 2 s and the group waits.

        Any metadata response ends the backoff.
        """
        if monotonic() > self._metadata_refresh_at:
            refresh_metadata(self._consumer, [self._metadata_topic])
            self._metadata_refresh_at = monotonic() + _METADATA_REFRESH_INTERVAL_S

    def _poll_events(self) -> None:
        try:
            message = self._consumer.poll(0)
            error = message.error() if message is not None else None
        except KafkaException as exception:
            error = exception.args[0]
        if error:
            self._errors.report_error("The group cannot be joined", error)

    def _commit_offsets(self, commits: list[Commit]) -> KafkaError | None:
        # The broker checks group membership, but not partition ownership.
        if any(self._tokens.get(commit.partition) is not commit.token for commit in commits):
            return KafkaError(KafkaError._ASSIGNMENT_LOST)
        offsets = [TopicPartition(*commit.partition, commit.offset, commit.metadata) for commit in commits]
        try:
            results = self._consumer.commit(offsets=offsets, asynchronous=False)
        except KafkaException as exception:
            error: KafkaError = exception.args[0]
            return error
        return next((result.error for result in results if result.error), None)

    def _fetch_committed_offsets(
        self, partitions: list[PartitionId]
    ) -> dict[PartitionId, CommittedOffset] | None:
        try:
            return get_committed_offsets(self._consumer, partitions) if partitions else {}
        except KafkaException as exception:
            self._errors.report_error("The group's offsets cannot be read", exception.args[0])
            return None

    def _on_assign(self, consumer: Consumer, assigned: list[TopicPartition]) -> None:
        # The group's assignment is independent of the local one, and only the fetchers read.
        consumer.incremental_assign([])
        self._report_assignment(_to_partition_ids(assigned))

    def _report_assignment(self, partitions: list[PartitionId]) -> None:
        token = AssignmentToken()
        self._tokens.update(dict.fromkeys(partitions, token))
        self._call_on_loop(self._listener.on_partitions_assigned, partitions, token)
        self._has_joined, self._metadata_refresh_at = True, inf

    def _on_revoke(self, consumer: Consumer, revoked: list[TopicPartition]) -> None:
        if not self._is_stopping:
            revocation = asyncio.run_coroutine_threadsafe(
                self._listener.revoke_partitions(_to_partition_ids(revoked)), self._loop
            )
            while not (revocation.done() or self._is_stopping):
                self._run_commands(_REBALANCE_POLL_INTERVAL_S)
            if revocation.done() and not revocation.cancelled() and (error := revocation.exception()):
                self._errors.stop_service(error)
        self._on_lost(consumer, revoked)

    def _on_lost(self, consumer: Consumer, lost: list[TopicPartition]) -> None:
        partitions = _to_partition_ids(lost)
        for partition in partitions:
            self._tokens.pop(partition, None)
        self._call_on_loop(self._listener.on_partitions_lost, partitions)
        consumer.incremental_unassign([])


def _to_partition_ids(partitions: list[TopicPartition]) -> list[PartitionId]:
    return [PartitionId(partition.topic, partition.partition) for partition in partitions]
