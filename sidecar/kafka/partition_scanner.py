"""Reads partitions from a given offset, without joining the group."""

from bisect import bisect_left
from collections.abc import Iterator
from itertools import chain
from typing import cast

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, KafkaException, Message, TopicPartition

from sidecar.config import GroupSettings
from sidecar.core.model import topic_names
from sidecar.core.model.record import PartitionId, Record
from sidecar.kafka.admin import TIMEOUT_S
from sidecar.kafka.config import build_consumer_config, describe_error
from sidecar.kafka.consumers import build_standalone_config, create_consumer, refresh_metadata
from sidecar.kafka.decode import decode_messages

MAX_BATCH_RECORDS = 1000
SCAN_BATCH_RECORDS = 32
"""A batch of this size stays in the CPU cache, so that a scan is about a third faster than at the maximum."""
# Fetch sizes count compressed bytes. Either can expand to about 32 MiB.
_ANY_CODEC_FETCH_BYTES = 32 << 10
LZ4_FETCH_BYTES = 128 << 10

_CONFIG = {
    "enable.partition.eof": True,
    "fetch.queue.backoff.ms": 2,
    # The next read waits for the fetch that the previous one left at the end of its partition.
    "fetch.wait.max.ms": 1,
    "queued.max.messages.kbytes": 1024,
    "queued.min.messages": 5 * MAX_BATCH_RECORDS,
}


class PartitionReadError(KafkaException):
    def __init__(self, error: KafkaError, description: str) -> None:
        super().__init__(error)
        self.description = description
        """A sentence that names the topic and the cause."""


def get_offset(message: Message) -> int:
    return cast("int", message.offset())  # None only for an error event


class PartitionScanner:
    """Its methods block, and raise KafkaException if the broker does not respond or refuses.

    Starting a read invalidates the iterator of the previous one.
    """

    def __init__(self, settings: GroupSettings, fetch_bytes: int = _ANY_CODEC_FETCH_BYTES) -> None:
        self.state_topic = topic_names.get_internal_topic(settings.get_topic_prefix(), topic_names.STATE)
        self._settings = settings
        self._config = build_standalone_config(build_consumer_config(settings, settings.group)) | _CONFIG
        self._config["max.partition.fetch.bytes"] = fetch_bytes
        self._consumers_by_isolation_level: dict[str, Consumer] = {}
        self._known_topics: set[tuple[Consumer, str]] = set()

    @property
    def consumer(self) -> Consumer:
        """It reads uncommitted records, so that an open transaction does not hide the end of a partition."""
        return self._get_consumer("read_uncommitted")

    def close(self) -> None:
        for consumer in self._consumers_by_isolation_level.values():
            consumer.close()

    def get_cluster_id(self) -> str:
        return self.consumer.list_topics(self.state_topic, TIMEOUT_S).cluster_id or ""

    def read_records(self, partition: PartitionId, offset: int = OFFSET_BEGINNING) -> Iterator[Record]:
        """Read from `offset` to the end. Copy headers are not parsed."""
        for message in self.read_messages(partition, offset):
            yield from decode_messages(partition, [message])

    def read_messages(
        self, partition: PartitionId, offset: int, *, expects_record: bool = False
    ) -> Iterator[Message]:
        """Read to the end. With `expects_record`, an end at `offset` itself is taken to be stale.

        A new leader can briefly report an end offset just before a record that it has.
        """
        return chain.from_iterable(
            self._consume_batches(self.consumer, partition, offset, SCAN_BATCH_RECORDS, expects_record)
        )

    def read_range(
        self,
        partition: PartitionId,
        offset_range: range,
        stable_offset: int = 0,
        batch_size: int = MAX_BATCH_RECORDS,
    ) -> Iterator[list[Message]]:
        """Yield non-empty batches in offset order, without the aborted records before `stable_offset`.

        `stable_offset` must not exceed the last stable offset, where a `read_committed` consumer stops.
        """
        stable_length = max(stable_offset - offset_range.start, 0)
        for isolation_level, offsets in (
            ("read_committed", offset_range[:stable_length]),
            ("read_uncommitted", offset_range[stable_length:]),
        ):
            if offsets:
                yield from self._consume_range(
                    self._get_consumer(isolation_level), partition, offsets, batch_size
                )

    def _consume_range(
        self, consumer: Consumer, partition: PartitionId, offsets: range, batch_size: int
    ) -> Iterator[list[Message]]:
        for messages in self._consume_batches(consumer, partition, offsets.start, batch_size):
            if get_offset(messages[-1]) >= offsets[-1]:
                if record_count := bisect_left(messages, offsets.stop, key=get_offset):
                    yield messages[:record_count]
                consumer.unassign()
                return
            yield messages

    def _consume_batches(
        self,
        consumer: Consumer,
        partition: PartitionId,
        offset: int,
        batch_size: int,
        expects_record: bool = False,
    ) -> Iterator[list[Message]]:
        """Yield non-empty batches of records from `offset` to the end."""
        if (consumer, partition.topic) not in self._known_topics:
            refresh_metadata(consumer, [partition.topic])
            self._known_topics.add((consumer, partition.topic))
        consumer.assign([TopicPartition(*partition, offset)])
        while True:
            # With a timeout, `consume` would wait for a full batch.
            messages = consumer.consume(batch_size, 0) or [self._wait_for_message(consumer, partition)]
            while error := next(filter(None, map(Message.error, messages)), None):
                index = next(index for index, message in enumerate(messages) if message.error())
                if index:
                    yield messages[:index]
                if error.code() == KafkaError._PARTITION_EOF:
                    if not (expects_record and messages[index].offset() == offset):
                        consumer.unassign()
                        return
                # The consumer looks up the group's coordinator, which reading does not require.
                elif error.code() != KafkaError.GROUP_AUTHORIZATION_FAILED:
                    raise self._build_read_error(partition, error, messages[index].offset())
                messages = messages[index + 1 :]
            if messages:
                yield messages

    def _wait_for_message(self, consumer: Consumer, partition: PartitionId) -> Message:
        if (message := consumer.poll(TIMEOUT_S)) is None:
            error = KafkaError(KafkaError._TIMED_OUT, f"{partition} returned no records")
            raise PartitionReadError(error, f"No record of {partition} arrived within {TIMEOUT_S} s.")
        return message

    def _get_consumer(self, isolation_level: str) -> Consumer:
        if isolation_level not in self._consumers_by_isolation_level:
            consumer = create_consumer(self._config | {"isolation.level": isolation_level}, self.state_topic)
            self._consumers_by_isolation_level[isolation_level] = consumer
            self._known_topics.add((consumer, self.state_topic))
        return self._consumers_by_isolation_level[isolation_level]

    def _build_read_error(
        self, partition: PartitionId, error: KafkaError, offset: int | None
    ) -> PartitionReadError:
        if error.code() == KafkaError.TOPIC_AUTHORIZATION_FAILED:
            return PartitionReadError(error, f"The Read ACL on topic {partition.topic} is missing.")
        position = "" if offset is None else f" from offset {offset}"
        cause = describe_error(error, self._settings)
        return PartitionReadError(error, f"{partition} cannot be read{position}: {cause}")
