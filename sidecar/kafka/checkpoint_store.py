"""The state topic, which holds the checkpoints that commit metadata points to.

Each checkpoint has its own key, so compaction keeps it until its tombstone is written.
The topic also holds the source registry: one key for each source topic that the group has read.
Its remaining keys are the claims of `topic_ownership`.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple
from uuid import uuid4
from zlib import crc32

from confluent_kafka import OFFSET_BEGINNING, Message
from confluent_kafka.admin import AdminClient

from sidecar.core.model.checkpoint import Checkpoint, CheckpointLocation, decode_checkpoint, merge_checkpoints
from sidecar.core.model.record import PartitionId
from sidecar.core.model.reservations import get_checkpoint_reservations
from sidecar.kafka import offsets
from sidecar.kafka.partition_scanner import PartitionScanner

REGISTRY_PARTITION = 0
REGISTRY_KEY_PREFIX = "source "
INITIAL_SOURCE, LATER_SOURCE = b"1", b"later"
"""The values of the registry. SIDECAR_START does not apply to a topic that appeared later."""

# A seek costs about as much as skipping this many checkpoints of a typical size.
_MAX_SKIPPED_RECORDS = 100

# Format 1 has digits in place of `g<generation>`. They rank its checkpoints among themselves.
_KEY_PATTERN = re.compile(
    r"(?P<base>(?P<topic>[\w.-]+)/(?P<number>\d+) (?P<rank>g?\d+) \w+)(?:\.\d+\.(?P<count>\d+))?"
)


class StoredCheckpoint(NamedTuple):
    """The fields of a checkpoint that are parsed from its keys in the state topic."""

    source: PartitionId
    rank: str
    location: CheckpointLocation
    is_complete: bool

    @property
    def generation(self) -> int:
        return int(self.rank[1:]) if self.rank.startswith("g") else 0


def list_checkpoint_partitions(state_partition_count: int) -> range:
    """Where possible the registry has a partition to itself, so that it is read quickly."""
    return range(int(state_partition_count > 1), state_partition_count)


def create_checkpoint_key(
    partition: PartitionId, generation: int, state_partition_count: int
) -> tuple[int, str]:
    """Return the state topic's partition and the key for the next checkpoint of `partition`."""
    numbers = list_checkpoint_partitions(state_partition_count)
    number = numbers[crc32(str(partition).encode()) % len(numbers)]
    return number, f"{partition} g{generation:09} {uuid4().hex[:12]}"


def list_part_keys(key: str, part_count: int) -> list[str]:
    return [key] if part_count == 1 else [f"{key}.{index}.{part_count}" for index in range(part_count)]


def read_source_registry(scanner: PartitionScanner) -> dict[str, bytes | None]:
    messages = scanner.read_messages(PartitionId(scanner.state_topic, REGISTRY_PARTITION), OFFSET_BEGINNING)
    return {
        key.removeprefix(REGISTRY_KEY_PREFIX): message.value()
        for message in messages
        if (key := _decode_key(message)).startswith(REGISTRY_KEY_PREFIX)
    }


class CheckpointReader:
    """Reads the checkpoints that exist when it is created. It blocks, and raises KafkaException."""

    def __init__(self, admin: AdminClient, scanner: PartitionScanner, state_partition_count: int) -> None:
        self._scanner = scanner
        partitions = [
            PartitionId(scanner.state_topic, each)
            for each in list_checkpoint_partitions(state_partition_count)
        ]
        self._end_offsets = offsets.list_offsets(admin, partitions, offsets.LATEST, strict=True)

    def read_checkpoints(
        self, locations: Iterable[CheckpointLocation]
    ) -> dict[CheckpointLocation, Checkpoint]:
        """Return them with their deltas applied. Omit those with a deleted or undecodable part."""
        tops = self.read_layers(locations)
        bases = self.read_layers({*top.base_locations for top in tops.values()})
        return {
            location: merge_checkpoints([*(bases[each] for each in top.base_locations), top])
            for location, top in tops.items()
            if all(each in bases for each in top.base_locations)
        }

    def read_layers(self, locations: Iterable[CheckpointLocation]) -> dict[CheckpointLocation, Checkpoint]:
        """Return single snapshots or deltas. Omit those with a deleted or undecodable part."""
        runs: list[list[CheckpointLocation]] = []
        for location in sorted(locations):
            if location.offset >= self._end_offsets.get(self._get_partition(location), 0):
                continue
            if not runs or not _are_adjacent(runs[-1][-1], location):
                runs.append([])
            runs[-1].append(location)
        return {location: layer for run in runs for location, layer in self._read_run(run) if layer}

    def find_reservations(
        self, is_selected: Callable[[PartitionId], bool]
    ) -> dict[PartitionId, dict[PartitionId, int]]:
        """Search for the source partitions that have pending copies, although no commit may say so."""
        locations = self.find_latest_locations(is_selected)
        # Each layer lists the extents of all logs.
        layers = self.read_layers(locations.values())
        return {
            source: reservations
            for source, location in locations.items()
            if location in layers and (reservations := get_checkpoint_reservations(layers[location]))
        }

    def find_latest_locations(
        self, is_selected: Callable[[PartitionId], bool]
    ) -> dict[PartitionId, CheckpointLocation]:
        """Search for the checkpoints of source partitions whose commit metadata was reset or has expired."""
        checkpoints = [
            each for each in self.list_checkpoints() if each.is_complete and is_selected(each.source)
        ]
        return {each.source: each.location for each in sorted(checkpoints)}

    def list_checkpoints(self) -> Iterator[StoredCheckpoint]:
        """Yield those that have no tombstone."""
        for partition in [each for each, end_offset in self._end_offsets.items() if end_offset]:
            live_offsets: dict[str, int] = {}
            for message in self._scanner.read_messages(partition, OFFSET_BEGINNING):
                if message.value() is None:
                    live_offsets.pop(_decode_key(message), None)
                else:
                    live_offsets[_decode_key(message)] = message.offset() or 0
            yield from _group_parts(partition.number, live_offsets)

    def _get_partition(self, location: CheckpointLocation) -> PartitionId:
        return PartitionId(self._scanner.state_topic, location.partition)

    def _read_run(
        self, run: list[CheckpointLocation]
    ) -> Iterator[tuple[CheckpointLocation, Checkpoint | None]]:
        """Read the ascending locations `run` with one cursor."""
        keys_by_location = {each: list_part_keys(each.key, each.part_count) for each in run}
        unread_keys = {*keys for keys in keys_by_location.values()}
        parts: dict[str, bytes] = {}
        partition = self._get_partition(run[0])
        for message in self._scanner.read_messages(partition, run[0].offset, expects_record=True):
            if (key := _decode_key(message)) in unread_keys:
                parts[key] = message.value() or b""
                unread_keys.remove(key)
                if not unread_keys:
                    break
        for location, keys in keys_by_location.items():
            if all(map(parts.get, keys)):
                yield location, decode_checkpoint(b"".join(map(parts.pop, keys)))


def open_checkpoint_reader(admin: AdminClient, scanner: PartitionScanner) -> CheckpointReader:
    """A missing state topic has no checkpoints."""
    state = offsets.get_topic_metadata(admin, [scanner.state_topic]).get(scanner.state_topic)
    return CheckpointReader(admin, scanner, state.partition_count if state else 0)


def _are_adjacent(left: CheckpointLocation, right: CheckpointLocation) -> bool:
    return left.partition == right.partition and right.offset - left.offset <= _MAX_SKIPPED_RECORDS


def _group_parts(number: int, offsets_by_key: dict[str, int]) -> Iterator[StoredCheckpoint]:
    matches = {match["base"]: match for match in map(_KEY_PATTERN.fullmatch, offsets_by_key) if match}
    for key, match in matches.items():
        part_offsets = [
            offsets_by_key.get(each, -1) for each in list_part_keys(key, int(match["count"] or 1))
        ]
        location = CheckpointLocation(number, part_offsets[0], key, len(part_offsets))
        source = PartitionId(match["topic"], int(match["number"]))
        yield StoredCheckpoint(source, match["rank"], location, -1 not in part_offsets)


def _decode_key(message: Message) -> str:
    return (message.key() or b"").decode(errors="replace")
