"""The unresolved dead letters of a group.

Kafka cannot delete a record from the middle of a topic, so a dead letter is resolved by an entry in
`<prefix>.resolved`. Entries are append-only, so concurrent commands cannot overwrite each other's.
"""

from collections.abc import Callable, Iterator
from typing import Any, Literal

import msgspec
from confluent_kafka import KafkaError, Message, TopicPartition
from confluent_kafka.admin import AdminClient

from sidecar.cli.acls import list_denied_operations
from sidecar.cli.broker import get_offset_ranges
from sidecar.cli.dead_letters.record import DeadLetter
from sidecar.cli.progress import show_progress
from sidecar.core.model.record import PartitionId, Record
from sidecar.core.model.topic_names import DEAD, RESOLVED, get_internal_topic
from sidecar.errors import FatalError, SetupError
from sidecar.kafka.admin import TIMEOUT_S, collect_results, describe_topics
from sidecar.kafka.decode import decode_messages
from sidecar.kafka.partition_scanner import PartitionScanner

type MessageDecoder = Callable[[PartitionId, list[Message]], list[Record]]
"""Like `decode_messages`, but it may omit messages."""

Action = Literal["replay", "discard"]
_FORMAT_VERSION = 1


class _Versioned(msgspec.Struct):
    version: int


class Resolution(_Versioned):
    """An entry of `<prefix>.resolved`. It is stored as JSON, so the field names are part of the format."""

    topic_id: str
    """The ID of the dead-letter topic. The entry does not apply to a recreated topic of the same name."""
    partition: int
    ranges: list[tuple[int, int]]
    """Half-open offset ranges."""
    action: Action


class DeadLetterStore:
    """A snapshot of the dead-letter topic at construction. Uses one byte of memory per offset."""

    def __init__(self, admin: AdminClient, scanner: PartitionScanner, prefix: str) -> None:
        self._admin, self._scanner = admin, scanner
        self._topic = get_internal_topic(prefix, DEAD)
        self.resolved_topic = get_internal_topic(prefix, RESOLVED)
        description = self._describe_topic(self._topic)
        self._resolved_description = self._describe_topic(self.resolved_topic)
        if description is None:
            raise SetupError(
                f"The topic {self._topic} does not exist. Has a sidecar run with this SIDECAR_GROUP?"
            )
        self._topic_id = str(description.topic_id)
        self._offset_ranges = get_offset_ranges(admin, self._topic, range(len(description.partitions)))
        self._resolved_flags = {
            partition: bytearray(len(offset_range)) for partition, offset_range in self._offset_ranges.items()
        }
        for _, resolution in self._read_resolutions():
            self.apply_resolution(resolution)

    @property
    def unresolved_count(self) -> int:
        return sum(flags.count(0) for flags in self._resolved_flags.values())

    def get_unresolved_ranges(self) -> dict[int, range]:
        """Return each partition's offsets from its first unresolved dead letter to its end."""
        return {
            partition: offsets[
                len(offsets) if (index := self._resolved_flags[partition].find(0)) < 0 else index :
            ]
            for partition, offsets in self._offset_ranges.items()
        }

    def read_unresolved(
        self, partition: int, offset_range: range, decode_batch: MessageDecoder = decode_messages
    ) -> Iterator[tuple[list[DeadLetter], int]]:
        """Yield batches of unresolved dead letters, each with the number of records that were read for it."""
        flags, start = self._resolved_flags[partition], self._offset_ranges[partition].start
        partition_id = PartitionId(self._topic, partition)
        for messages in self._scanner.read_range(partition_id, offset_range):
            copies = decode_batch(partition_id, messages)
            yield (
                [DeadLetter.from_copy(copy) for copy in copies if not flags[copy.offset - start]],
                len(messages),
            )

    def read_all_unresolved(
        self, description: str, decode_batch: MessageDecoder = decode_messages
    ) -> Iterator[DeadLetter]:
        """Yield the unresolved dead letters of all partitions. `description` labels the progress bar."""
        offset_ranges = self.get_unresolved_ranges()
        with show_progress(description, sum(map(len, offset_ranges.values()))) as on_progress:
            for partition, offset_range in offset_ranges.items():
                for dead_letters, count in self.read_unresolved(partition, offset_range, decode_batch):
                    on_progress(count)
                    yield from dead_letters

    def check_writable(self) -> None:
        """Raise SetupError if no resolution can be written, since the next replay would repeat this one."""
        if self._resolved_description is None:
            raise SetupError(
                f"The topic {self.resolved_topic} does not exist; run `sidecar topics --create`."
            )
        if list_denied_operations(self._resolved_description, "Write"):
            raise SetupError(f"The Write ACL on topic {self.resolved_topic} is missing.")

    def build_resolutions(self, dead_letters: list[DeadLetter], action: Action) -> list[Resolution]:
        """Return one resolution per partition of the dead-letter topic that `dead_letters` come from."""
        ranges_by_partition: dict[int, list[tuple[int, int]]] = {}
        for partition, offset in sorted((entry.partition, entry.offset) for entry in dead_letters):
            ranges = ranges_by_partition.setdefault(partition, [])
            start = ranges.pop()[0] if ranges and ranges[-1][1] == offset else offset
            ranges.append((start, offset + 1))
        return [
            Resolution(_FORMAT_VERSION, self._topic_id, partition, ranges, action)
            for partition, ranges in ranges_by_partition.items()
        ]

    def apply_resolution(self, resolution: Resolution) -> None:
        """Mark dead letters as resolved. The broker must have acknowledged `resolution`."""
        offsets = self._offset_ranges.get(resolution.partition)
        if resolution.topic_id != self._topic_id or offsets is None:
            return
        for start, stop in resolution.ranges:
            start, stop = max(start, offsets.start) - offsets.start, min(stop, offsets.stop) - offsets.start
            if start < stop:
                self._resolved_flags[resolution.partition][start:stop] = b"\1" * (stop - start)

    def delete_resolved_prefix(self) -> None:
        """Delete the dead letters before the first unresolved one, then the resolutions of only those."""
        start_offsets = {number: offsets.start for number, offsets in self.get_unresolved_ranges().items()}
        deletions = [
            TopicPartition(self._topic, partition, offset)
            for partition, offset in start_offsets.items()
            if offset > self._offset_ranges[partition].start
        ]
        if not deletions or not self._delete_records(deletions):
            return
        last_obsolete_offset = -1
        for offset, resolution in self._read_resolutions():
            start = start_offsets.get(resolution.partition, 0)
            if resolution.topic_id == self._topic_id and any(stop > start for _, stop in resolution.ranges):
                break
            last_obsolete_offset = offset
        if last_obsolete_offset >= 0:
            self._delete_records([TopicPartition(self.resolved_topic, 0, last_obsolete_offset + 1)])

    def _delete_records(self, start_offsets: list[TopicPartition]) -> bool:
        """Return False if the broker refuses, as it does without the Delete ACL."""
        results = collect_results(self._admin.delete_records(start_offsets, request_timeout=TIMEOUT_S))
        return not any(isinstance(result, KafkaError) for result in results.values())

    def _read_resolutions(self) -> Iterator[tuple[int, Resolution]]:
        """Yield each resolution with its offset. All are in partition 0."""
        if self._resolved_description is None:
            return
        partition = PartitionId(self.resolved_topic, 0)
        offset_range = get_offset_ranges(self._admin, self.resolved_topic, [0])[0]
        for messages in self._scanner.read_range(partition, offset_range):
            for record in decode_messages(partition, messages):
                try:
                    version = msgspec.json.decode(record.value or b"", type=_Versioned).version
                    if version > _FORMAT_VERSION:
                        raise FatalError(
                            f"{partition}@{record.offset} has a newer format, version {version}. "
                            "Run the release that wrote it."
                        )
                    resolution = msgspec.json.decode(record.value or b"", type=Resolution)
                except msgspec.DecodeError, UnicodeDecodeError:
                    continue  # a foreign record
                yield record.offset, resolution

    def _describe_topic(self, topic: str) -> Any:
        """Return the TopicDescription, or None if `topic` does not exist."""
        result = describe_topics(self._admin, [topic], include_acls=True)[topic]
        if not isinstance(result, KafkaError):
            return result
        if result.code() == KafkaError.UNKNOWN_TOPIC_OR_PART:
            return None
        if result.code() == KafkaError.TOPIC_AUTHORIZATION_FAILED:
            raise SetupError(f"The Read and Describe ACLs on topic {topic} are missing.")
        raise FatalError(f"The topic {topic} cannot be described: {result.str()}")
