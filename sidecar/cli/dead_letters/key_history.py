"""Determines from a source topic whether a dead letter's key has had a newer record.

Retention and compaction remove a key's older records before its newer ones. So while the origin record
is still in the source, any newer record of its key is there too. Once it is gone, nothing can be proved.

A newer record counts whether or not the app has received it: the sidecar reads the source and the inbox
independently, so the replayed copy could arrive second. Dead letters of the same replay do not count,
because they are replayed in origin order.
"""

from collections.abc import Collection, Iterator
from math import inf

from confluent_kafka import KafkaError, Message
from confluent_kafka.admin import AdminClient

from sidecar.cli.broker import get_offset_ranges
from sidecar.cli.dead_letters.replay_index import IndexEntry, ReplayIndex
from sidecar.cli.progress import ProgressCallback, ignore_progress
from sidecar.core.model.record import PartitionId
from sidecar.kafka.admin import describe_topics
from sidecar.kafka.offsets import LATEST, list_offsets
from sidecar.kafka.partition_scanner import PartitionReadError, PartitionScanner, get_offset

_SUPERSEDED = "the key has had a newer record"
_UNVERIFIABLE = "the key may have had a newer record"


class KeyHistory:
    """Scans one source topic into a ReplayIndex, and evaluates that topic's entries."""

    def __init__(self, admin: AdminClient, scanner: PartitionScanner, index: ReplayIndex, topic: str) -> None:
        self._admin, self._scanner, self._index, self._topic = admin, scanner, index, topic
        self._next_offsets: dict[int, int] = {}
        """The scan position of each partition that must be scanned."""
        self._offset_ranges: dict[int, range] = {}
        self._read_error: str | None = None
        self._partitioned_since_ms = -inf
        """The topic has had its current partition count since this timestamp at the latest."""
        self._scans_all_partitions = False
        self._gapless_since_ms: dict[int, float] = {}
        """By partition, the timestamp of the first record after the last offset gap."""
        description = describe_topics(admin, [topic])[topic]
        if isinstance(description, KafkaError):
            self._read_error = f"The topic {topic} cannot be described: {description.str()}"
            return
        try:
            self._select_partitions(len(description.partitions))
        except PartitionReadError as error:
            self._read_error = error.description

    @property
    def unscanned_offset_count(self) -> int:
        return sum(len(self._get_unscanned_range(number)) for number in self._next_offsets)

    def scan_topic(self, on_progress: ProgressCallback) -> None:
        self._scan_partitions(self._next_offsets.keys(), on_progress)

    def scan_new_records(self, origin_partition: int) -> None:
        """Scan the records produced since the last scan that can supersede one of `origin_partition`."""
        numbers = self._next_offsets.keys()
        self._scan_partitions(
            numbers if self._scans_all_partitions else numbers & {origin_partition}, ignore_progress
        )

    def get_exclusion_reason(self, entry: IndexEntry) -> str | None:
        """Return None if the key has had no newer record. A record without a key has none."""
        record = entry.dead_letter.record
        if record.key is None:
            return None
        if self._read_error:
            return f"{_UNVERIFIABLE}. {self._read_error.removesuffix('.')}"
        if entry.newest_offset > record.offset:
            return _SUPERSEDED
        # The range is checked too, because retention can overtake a scan that has found the origin.
        if not entry.is_origin_found or record.offset not in self._offset_ranges[record.source.number]:
            return f"{_UNVERIFIABLE}. The original record is no longer in {self._topic}"
        if record.timestamp_ms < self._partitioned_since_ms:
            return self._check_other_partitions(entry)
        return None

    def _check_other_partitions(self, entry: IndexEntry) -> str | None:
        """Adding partitions moves keys. Records of two partitions can be compared only by timestamp."""
        record, other_timestamp_ms = entry.dead_letter.record, entry.other_partition_timestamp_ms
        if other_timestamp_ms is not None and other_timestamp_ms >= record.timestamp_ms:
            return f"{_SUPERSEDED} in another partition"
        if any(
            number != record.source.number and since_ms > record.timestamp_ms
            for number, since_ms in self._gapless_since_ms.items()
        ):
            return f"{_UNVERIFIABLE}. {self._topic} may have gained partitions and lost records since"
        return None

    def _select_partitions(self, partition_count: int) -> None:
        self._offset_ranges = get_offset_ranges(self._admin, self._topic, range(partition_count))
        oldest_timestamp_ms = inf
        for number, offset_range in self._offset_ranges.items():
            if origin := self._index.get_oldest_origin(PartitionId(self._topic, number), offset_range.start):
                self._next_offsets[number], timestamp_ms = origin
                oldest_timestamp_ms = min(oldest_timestamp_ms, timestamp_ms)
        if partition_count > 1 and self._next_offsets:
            # Kafka does not record when partitions were added, but the last one existed at its first record.
            self._partitioned_since_ms = self._read_first_timestamp_ms(partition_count - 1)
        self._scans_all_partitions = oldest_timestamp_ms < self._partitioned_since_ms
        if self._scans_all_partitions:
            self._next_offsets = dict.fromkeys(self._offset_ranges, 0)

    def _read_first_timestamp_ms(self, number: int) -> float:
        batches = self._read_batches(PartitionId(self._topic, number), self._offset_ranges[number])
        return next((messages[0].timestamp()[1] for messages in batches), inf)

    def _read_batches(self, partition: PartitionId, offset_range: range) -> Iterator[list[Message]]:
        """Records of an open transaction count, because it may commit. Aborted records do not."""
        if offset_range:
            stable_offset = list_offsets(self._admin, [partition], LATEST, read_committed=True, strict=True)[
                partition
            ]
            yield from self._scanner.read_range(partition, offset_range, stable_offset)

    def _get_unscanned_range(self, number: int) -> range:
        offset_range = self._offset_ranges[number]
        return range(max(self._next_offsets[number], offset_range.start), offset_range.stop)

    def _scan_partitions(self, numbers: Collection[int], on_progress: ProgressCallback) -> None:
        if self._read_error:
            return
        self._offset_ranges |= get_offset_ranges(self._admin, self._topic, numbers)
        try:
            for number in numbers:
                self._scan_partition(number, on_progress)
        except PartitionReadError as error:
            self._read_error = error.description

    def _scan_partition(self, number: int, on_progress: ProgressCallback) -> None:
        partition, offset_range = PartitionId(self._topic, number), self._get_unscanned_range(number)
        for messages in self._read_batches(partition, offset_range):
            self._index.add_source_messages(
                partition, messages, match_other_partitions=self._scans_all_partitions
            )
            self._advance_position(number, messages)
            on_progress(len(messages))
        if self._next_offsets[number] < offset_range.stop:
            self._next_offsets[number], self._gapless_since_ms[number] = offset_range.stop, inf

    def _advance_position(self, number: int, messages: list[Message]) -> None:
        next_offset = self._next_offsets[number]
        for message in messages:
            if (offset := get_offset(message)) != next_offset:
                self._gapless_since_ms[number] = message.timestamp()[1]
            next_offset = offset + 1
        self._next_offsets[number] = next_offset
