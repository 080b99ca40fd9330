"""Chooses which ready records of one route get its free concurrency slots.

Tiers share the slots by weight (stride scheduling), and an idle tier's share goes to the others. Within a
tier the scopes take turns, and due retries get every second turn. A demoted record shares the turns of its
new tier and takes those that its base tier leaves unused, so demotion never slows a backlog.

Slots are reserved by dynamic thresholds (Choudhury and Hahne): a queue or a tier may hold at most
`_SLOTS_PER_FREE_SLOT` times the slots that remain free, so one that hangs never holds them all.
"""

from collections import deque
from collections.abc import Collection, Iterable, Sequence
from itertools import islice
from math import ceil, inf
from operator import attrgetter

from msgspec import Struct

from sidecar.core.delivery.queue_operations import move_probe_to_front, sort_by_distance
from sidecar.core.delivery.scope import (
    MAX_FAILURE_TOKENS,
    MAX_SCOPES,
    THROTTLED_RATE_PER_S,
    ReadyQueue,
    Scope,
    ScopeId,
)
from sidecar.core.model.record import Record, RecordState, Request
from sidecar.core.model.tuning import OBSERVATION_TTL_S

_SLOTS_PER_FREE_SLOT = 16
_MAX_REQUEST_BYTES = 1 << 20

_get_in_flight_count = attrgetter("in_flight_count")
_get_served_index = attrgetter("served_index")
_get_is_retry = attrgetter("is_retry")
_get_tier = attrgetter("tier")


class Slots(Struct, gc=False):
    limit: int
    free: int
    extra: int
    """Slots beyond `limit` for the queues that are not lagging."""
    lagging_queues: Collection[ReadyQueue]
    max_extra: int
    """The distance from `limit` to the maximum concurrency."""


class Scheduler:
    def __init__(self, route_index: int, weights: Sequence[float], batch_size: int, topic_count: int) -> None:
        """`topic_count` is the number of source topics whose records can take this route."""
        self._route_index = route_index
        self._weights = weights
        self._batch_size = batch_size
        self._topic_count = topic_count
        self.scopes: dict[ScopeId, Scope] = {}
        self.queues: dict[tuple[Scope, int, int, bool], ReadyQueue] = {}
        self.taken_counts = [0 for _ in weights]
        """Records taken so far, by base tier."""
        self.probed_queues: set[ReadyQueue] = set()
        self.wake_at = inf
        """When a queue that the last `take_requests` passed over may send."""
        self.was_limited = False
        """The last `take_requests` left records waiting for a slot."""
        self._tier_queues: list[list[ReadyQueue]] = [[] for _ in weights]
        self._tier_clocks = [0.0 for _ in weights]
        self._is_retry_turn = [True for _ in weights]
        self._virtual_time = 0.0
        self._turn_index = 0
        self._is_outage = self._throttles_all = False

    @property
    def ready_count(self) -> int:
        return sum(map(len, self.queues.values()))

    @property
    def has_ready_records(self) -> bool:
        return any(self.queues.values())

    def open_queue(
        self, scope_id: ScopeId, source_tier: int, base_tier: int, tier: int, *, is_retry: bool
    ) -> ReadyQueue:
        """Beyond `MAX_SCOPES`, new types and tenants share the scope of their topic's untyped records."""
        if scope_id not in self.scopes and len(self.scopes) >= MAX_SCOPES:
            scope_id = ScopeId(scope_id.topic, None, None)
        if scope_id not in self.scopes:
            self.scopes[scope_id] = Scope(scope_id, source_tier)
        key = self.scopes[scope_id], base_tier, tier, is_retry
        if key not in self.queues:
            self.queues[key] = ReadyQueue(self._route_index, *key[:3], is_retry=is_retry)
            self._tier_queues[tier].append(self.queues[key])
        return self.queues[key]

    def remove_scopes(self, scopes: Collection[Scope]) -> None:
        """No buffered record may refer to a queue of `scopes`."""
        self.scopes = {scope_id: scope for scope_id, scope in self.scopes.items() if scope not in scopes}
        self.probed_queues.clear()
        self.queues = {key: queue for key, queue in self.queues.items() if queue.scope not in scopes}
        self._tier_queues = [
            [each for each in queues if each.scope not in scopes] for queues in self._tier_queues
        ]

    def set_throttling(self, *, is_outage: bool, throttles_all: bool) -> None:
        """In an outage, retries need tokens too. With `throttles_all`, no scope has any."""
        self._is_outage, self._throttles_all = is_outage, throttles_all

    def is_throttled(self, scope: Scope) -> bool:
        return self._throttles_all or not scope.tokens

    def release_slots(self, request_counts: dict[ReadyQueue, int]) -> None:
        for queue, count in request_counts.items():
            queue.in_flight_count -= count

    def follow_probes(self, accepted_records: list[Record]) -> None:
        """Valid records tend to be adjacent, so a probed queue continues outwards from an accepted record."""
        for accepted in accepted_records:
            if (queue := accepted.queue) in self.probed_queues:
                self.probed_queues.remove(queue)
                sort_by_distance(queue, accepted)

    def take_requests(
        self, max_count: int, slots: Slots, expired_tiers: Collection[int], now: float
    ) -> list[Request]:
        self.wake_at, self.was_limited = inf, False
        queues = list(filter(None, self.queues.values()))
        if expired_tiers:
            queues = [queue for queue in queues if queue.scope.source_tier not in expired_tiers]
        # The last slot is kept for the top tier, unless it is competing for slots already.
        free_slots = slots.free - (slots.limit > 1 and all(map(_get_tier, queues)))
        top_extra_slots = slots.extra
        # The limit can fall below what lower tiers have in flight. An idle top tier may still start a
        # request.
        if (
            free_slots <= 0
            and len(self._weights) > 1
            and not any(map(_get_in_flight_count, self._tier_queues[0]))
        ):
            top_extra_slots = max(slots.extra, min(1 - free_slots, slots.max_extra))

        def take_from(queue: ReadyQueue, count: int, used_slots: int) -> list[Request]:
            extra_slots = (
                0 if queue in slots.lagging_queues else slots.extra if queue.tier else top_extra_slots
            )
            return self._take_from(queue, count, free_slots + extra_slots - used_slots, expired_tiers, now)

        if len(queues) == 1:
            return take_from(queues[0], max_count, 0)
        rotations = self._build_rotations(queues)
        # Retries are the likeliest to hang, so beside first attempts they get at most a quarter of the slots.
        max_retry_slots = (
            inf if all(map(_get_is_retry, queues)) else max(1, (slots.limit + slots.max_extra) // 4)
        )
        requests: list[Request] = []
        # Many free slots are filled in runs, which is cheaper and gives the same shares.
        run_length = 1 + max(0, min(max_count, free_slots)) // 8
        while len(requests) < max_count and (turn := self._select_turn(rotations)):
            if len(requests) >= free_slots + top_extra_slots:
                self.was_limited = True
                break
            tier, rotation = turn
            queue = rotation.popleft()
            count = min(run_length, max_count - len(requests))
            if queue.is_retry:
                count = int(min(count, max_retry_slots - queue.in_flight_count))
            if taken := take_from(queue, count, len(requests)):
                self._virtual_time = max(self._tier_clocks[tier], self._virtual_time)
                self._tier_clocks[tier] = self._virtual_time + sum(map(len, taken)) / self._weights[tier]
                self._is_retry_turn[tier] = not queue.is_retry
                queue.served_index = self._turn_index = self._turn_index + 1
                requests += taken
                if queue:
                    rotation.append(queue)
        return requests

    def take_all_records(self) -> list[Record]:
        return [*self._pop_records(queue, len(queue)) for queue in self.queues.values()]

    def _build_rotations(self, queues: list[ReadyQueue]) -> list[tuple[deque[ReadyQueue], ...]]:
        """Return each tier's retry queues, its other queues, and the queues demoted from it."""
        rotations: list[tuple[deque[ReadyQueue], ...]] = [(deque(), deque(), deque()) for _ in self._weights]
        for queue in sorted(queues, key=_get_served_index):
            rotations[queue.tier][not queue.is_retry].append(queue)
            if queue.tier != queue.base_tier:
                rotations[queue.base_tier][2].append(queue)
        return rotations

    def _select_turn(
        self, rotations: list[tuple[deque[ReadyQueue], ...]]
    ) -> tuple[int, deque[ReadyQueue]] | None:
        selected, earliest_clock = None, inf
        for tier, (retries, others, demoted) in enumerate(rotations):
            rotation = (retries or others if self._is_retry_turn[tier] else others or retries) or demoted
            if rotation and (clock := max(self._tier_clocks[tier], self._virtual_time)) < earliest_clock:
                selected, earliest_clock = (tier, rotation), clock
        return selected

    def _take_from(
        self,
        queue: ReadyQueue,
        count: int,
        free_slots: int,
        expired_tiers: Collection[int],
        now: float,
    ) -> list[Request]:
        scope = queue.scope
        if now < scope.paused_until:
            self.wake_at = min(self.wake_at, scope.paused_until)
            return []
        slot_count = self._count_allowed_slots(queue, free_slots, now)
        if slot_count <= count:
            count = slot_count
            self.was_limited |= len(queue) > (slot_count - 1) * self._batch_size
        if count <= 0 or not queue:
            return []
        if (self._is_outage or not queue.is_retry) and (
            self._throttles_all or scope.tokens < MAX_FAILURE_TOKENS
        ):
            # Each request in flight may still take a token.
            count = 0 if self._throttles_all else min(count, scope.tokens - queue.in_flight_count)
        # In an outage a new record goes first, even while the scope still has tokens.
        requests = self._take_probe(queue, now) if count <= 0 or self._is_outage else []
        count = max(0, count - len(requests))
        if self._batch_size == 1:
            requests += [[record] for record in self._pop_records(queue, count)]
        else:
            requests += [self._build_batch(queue, expired_tiers) for _ in range(count) if queue]
        queue.in_flight_count += len(requests)
        return requests

    def _count_allowed_slots(self, queue: ReadyQueue, free_slots: int, now: float) -> int:
        has_tiers = len(self._weights) > 1
        if has_tiers and len(self._tier_queues[queue.tier]) > 1:
            # The tier's threshold is twice as high, which leaves slots beside one queue that hangs.
            tier_count = sum(map(_get_in_flight_count, self._tier_queues[queue.tier]))
            return min(
                _apply_threshold(queue.in_flight_count, free_slots, _SLOTS_PER_FREE_SLOT),
                _apply_threshold(tier_count, free_slots, 2 * _SLOTS_PER_FREE_SLOT),
            )
        has_competitors = has_tiers or queue.is_retry or self._topic_count > 1 or len(self.scopes) > 1
        # A scope that holds many slots and accepts nothing leaves slots for scopes that have not appeared
        # yet.
        has_competitors |= queue.in_flight_count > 2 * _SLOTS_PER_FREE_SLOT and queue.scope.is_silent(now)
        return (
            _apply_threshold(queue.in_flight_count, free_slots, _SLOTS_PER_FREE_SLOT)
            if has_competitors
            else free_slots
        )

    def _take_probe(self, queue: ReadyQueue, now: float) -> list[Request]:
        scope = queue.scope
        if now < scope.next_probe_at:
            self.wake_at = min(self.wake_at, scope.next_probe_at)
            return []
        move_probe_to_front(queue)
        self.probed_queues.add(queue)
        # The failing scopes share one probe rate.
        scope_count = sum([each.failing_since < inf or each is scope for each in self.scopes.values()])
        scope.record_probe(now + min(scope_count / THROTTLED_RATE_PER_S, OBSERVATION_TTL_S))
        self.wake_at = min(self.wake_at, scope.next_probe_at)
        return [self._pop_records(queue, 1)]

    def _build_batch(self, queue: ReadyQueue, expired_tiers: Collection[int]) -> Request:
        """Scopes without recent failures fill each other's batches. A part of a failed batch stays apart."""
        batch: Request = []
        size_limit = queue[0].max_batch_size
        max_count, free_bytes = size_limit or self._batch_size, _MAX_REQUEST_BYTES

        def is_clean(each: ReadyQueue) -> bool:
            scope = each.scope
            return (
                scope.tokens == MAX_FAILURE_TOKENS
                and not each.is_retry
                and scope.source_tier not in expired_tiers
            )

        sources: Iterable[ReadyQueue] = [queue]
        if len(queue) < max_count and not size_limit and is_clean(queue):
            sources = filter(is_clean, filter(None, [queue, *self._tier_queues[queue.tier]]))
        for source in sources:
            count = 0
            for record in islice(source, max_count - len(batch)):
                free_bytes -= record.size
                if record.max_batch_size != size_limit or (free_bytes < 0 and (batch or count)):
                    break
                count += 1
            batch += self._pop_records(source, count)
            if len(batch) == max_count or free_bytes <= 0:
                break
        return batch

    def _pop_records(self, queue: ReadyQueue, count: int) -> list[Record]:
        if count >= len(queue):
            records = [*queue]
            queue.clear()
        else:
            popleft = queue.popleft
            records = [popleft() for _ in range(count)]
        in_flight = RecordState.IN_FLIGHT
        for record in records:
            record.state = in_flight
        self.taken_counts[queue.base_tier] += len(records)
        return records


def _apply_threshold(in_flight_count: int, free_slots: int, factor: int) -> int:
    """Return how many more slots a holder may take, so that it holds `factor` times the free ones."""
    return ceil((factor * free_slots - in_flight_count) / (factor + 1))
