"""A command's writes to the group's internal topics. Each function blocks."""

from collections.abc import Callable
from contextlib import closing
from functools import partial
from typing import Any, NamedTuple

from confluent_kafka import KafkaError, KafkaException, Message, Producer
from confluent_kafka.admin import AdminClient

from sidecar.config import GroupSettings
from sidecar.core.model.topic_names import get_internal_topic
from sidecar.kafka.topic_ownership import TopicOwnership


class ProducerRecord(NamedTuple):
    topic: str
    partition: int
    key: bytes | None
    value: bytes | None
    headers: Any = None


def verify_own_topics(admin: AdminClient, settings: GroupSettings, *suffixes: str) -> None:
    """Raise SetupError if another group or an application owns one of these internal topics."""
    with closing(TopicOwnership(admin, settings)) as ownership:
        ownership.verify_topics([get_internal_topic(settings.get_topic_prefix(), each) for each in suffixes])


def produce_records(producer: Producer, records: list[ProducerRecord]) -> list[int | KafkaError]:
    """Block until each record is acknowledged or has failed, and return its offset or its error."""
    results: dict[int, Any] = {}

    def on_delivery(index: int, error: KafkaError | None, message: Message) -> None:
        results[index] = error or message.offset()

    for index, record in enumerate(records):
        try:
            _enqueue_record(producer, record, partial(on_delivery, index))
        except KafkaException as exception:
            results[index] = exception.args[0]
    producer.flush()
    return [results[index] for index in range(len(records))]


def produce_all_records(producer: Producer, records: list[ProducerRecord]) -> list[int]:
    """Return the offsets. Raises KafkaException if any record fails."""
    offsets = []
    for result in produce_records(producer, records):
        if isinstance(result, KafkaError):
            raise KafkaException(result)
        offsets.append(result)
    return offsets


def _enqueue_record(producer: Producer, record: ProducerRecord, on_delivery: Callable[..., None]) -> None:
    """Wait while the client's queue is full. Raises KafkaException if an empty queue refuses `record` too."""
    topic, partition, key, value, headers = record
    while True:
        was_empty = not len(producer)
        try:
            return producer.produce(topic, value, key, partition, on_delivery, headers=headers)
        except BufferError:
            if was_empty:
                raise KafkaException(KafkaError(KafkaError._QUEUE_FULL)) from None
            producer.flush()
