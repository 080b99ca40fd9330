"""Lists the keys that wait for a retry or a dead letter, for the snapshot."""

from collections.abc import Collection
from heapq import nlargest
from itertools import islice
from operator import itemgetter
from urllib.parse import quote_from_bytes

from sidecar.core.model import topic_names
from sidecar.core.model.ordering_keys import split_ordering_key
from sidecar.core.model.snapshot import BlockedKey
from sidecar.core.model.tuning import STEP_RECORDS
from sidecar.core.partition.key_ordering import DeferredKey
from sidecar.core.partition.state import PartitionState


def list_blocked_keys(
    partitions: list[PartitionState], route_names: Collection[str], max_count: int, now_ms: int
) -> list[BlockedKey]:
    """Every probe builds a snapshot, so only the oldest `STEP_RECORDS` deferred keys are examined."""
    entries = []
    for partition in partitions:
        ordering = partition.key_ordering
        for key, each in islice(ordering.deferred_keys.items(), 1 + STEP_RECORDS // len(partitions)):
            if each.is_dead_letter or (each.head_log and each.head_log is not partition.source):
                count = 1 + each.count_spilled_records(key) + each.copying_count
                entries.append((count + len(ordering.blocked_records.get(key, ())), partition, key, each))
    return [
        _build_blocked_key(*entry, route_names, now_ms)
        for entry in nlargest(max_count, entries, key=itemgetter(0))
    ]


def _build_blocked_key(
    record_count: int,
    partition: PartitionState,
    ordering_key: bytes,
    head: DeferredKey,
    route_names: Collection[str],
    now_ms: int,
) -> BlockedKey:
    key, failure = quote_from_bytes(head.get_key(ordering_key)), head.failure
    route_name, shortened_key = split_ordering_key(ordering_key)
    # No percent-encoded key, topic name or route name contains a quote.
    topic_option = f"--topic='{partition.id.topic}'"
    options = f"{topic_option} --key='{key}'"
    # `--key` matches no dead letter without a key, so its ID must be looked up.
    replay_command = f"sidecar dead replay {options}" if key else f"sidecar dead list {topic_option}"
    if len(route_names) > 1 and route_name in route_names:
        options += f" --route='{route_name}'"
    return BlockedKey(
        key=quote_from_bytes(shortened_key),
        partition=str(partition.id),
        topic_suffix=head.head_log.suffix if head.head_log else topic_names.DEAD,
        records=record_count,
        reason=failure.reason if failure else "",
        due_in_s=max(0, failure.due_ms - now_ms) / 1000 if failure and failure.due_ms is not None else None,
        retry_command=replay_command if head.is_dead_letter else f"sidecar retry {options}",
        skip_command=f"sidecar skip {options}",
    )
