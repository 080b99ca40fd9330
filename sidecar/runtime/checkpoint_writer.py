"""Writes checkpoints, and the registry of source topics, to the state topic."""

import asyncio
from collections import Counter, defaultdict, deque
from functools import partial
from typing import NamedTuple

from confluent_kafka import KafkaError

from sidecar.core.model.checkpoint import CheckpointLocation
from sidecar.core.model.commands import PendingCommit
from sidecar.core.model.record import PartitionId
from sidecar.kafka.checkpoint_store import (
    REGISTRY_KEY_PREFIX,
    REGISTRY_PARTITION,
    create_checkpoint_key,
    list_part_keys,
)
from sidecar.kafka.error_tracker import ErrorTracker
from sidecar.kafka.producer import ProduceRequest, ProduceResult, ProducerThread

# Well within the lease, which the commit of the other partitions must renew.
_WRITE_TIMEOUT_S = 4.0
# Hosted brokers can have a lower limit than they report, but accept Kafka's default.
_MAX_MESSAGE_BYTES = 1_000_000
_MIN_PART_BYTES = 1024
# For the batch header, and the key of a part of full size.
_BATCH_OVERHEAD_BYTES = 1024
_RECORD_OVERHEAD_BYTES = 32


class _Write(NamedTuple):
    number: int
    """The partition number in the state topic."""
    key: bytes
    value: bytes | None
    future: asyncio.Future[ProduceResult]

    @property
    def size(self) -> int:
        return len(self.key) + len(self.value or b"") + _RECORD_OVERHEAD_BYTES


class CheckpointWriter:
    def __init__(
        self,
        state_topic: str,
        state_partition_count: int,
        max_message_bytes: int,
        producer: ProducerThread,
        errors: ErrorTracker,
    ) -> None:
        self._state_topic = state_topic
        self._state_partition_count = state_partition_count
        self._part_bytes = max(
            min(max_message_bytes, _MAX_MESSAGE_BYTES) - _BATCH_OVERHEAD_BYTES, _MIN_PART_BYTES
        )
        self._producer = producer
        self._errors = errors
        self._queues: defaultdict[int, deque[_Write]] = defaultdict(deque)
        self._in_flight_bytes: Counter[int] = Counter()

    async def register_source(self, topic: str, value: bytes) -> bool:
        """Return False after reporting a failure."""
        return await self._write_record(REGISTRY_PARTITION, REGISTRY_KEY_PREFIX + topic, value) is not None

    async def store_checkpoint(self, commit: PendingCommit) -> CheckpointLocation | None:
        """Return None after reporting a failure."""
        value = commit.checkpoint or b""
        parts = [value[start : start + self._part_bytes] for start in range(0, len(value), self._part_bytes)]
        number, key = create_checkpoint_key(
            commit.partition, commit.metadata.generation, self._state_partition_count
        )
        part_offsets = []
        for part_key, part in zip(list_part_keys(key, len(parts)), parts, strict=True):
            if (offset := await self._write_record(number, part_key, part)) is None:
                # Earlier parts are stored, and a write can succeed after its timeout.
                self.delete_checkpoint(CheckpointLocation(number, 0, key, len(parts)))
                return None
            part_offsets.append(offset)
        return CheckpointLocation(number, part_offsets[0], key, len(parts))

    def delete_checkpoint(self, location: CheckpointLocation) -> None:
        for key in list_part_keys(location.key, location.part_count):
            self._enqueue_record(location.partition, key, None)

    async def _write_record(self, number: int, key: str, value: bytes) -> int | None:
        future = self._enqueue_record(number, key, value)
        try:
            result = await asyncio.wait_for(future, _WRITE_TIMEOUT_S)
        except TimeoutError:
            result = KafkaError(KafkaError._MSG_TIMED_OUT)
        if isinstance(result, int):
            return result
        self._errors.report_error(f"{self._state_topic} cannot be written to", result)
        return None

    def _enqueue_record(self, number: int, key: str, value: bytes | None) -> asyncio.Future[ProduceResult]:
        write = _Write(number, key.encode(), value, asyncio.get_running_loop().create_future())
        self._queues[number].append(write)
        self._send_queued_records(number)
        return write.future

    def _send_queued_records(self, number: int) -> None:
        """The size limit applies to a whole batch, which the client forms from the records in flight."""
        queue, in_flight_bytes = self._queues[number], self._in_flight_bytes
        while queue and (
            not in_flight_bytes[number] or in_flight_bytes[number] + queue[0].size <= self._part_bytes
        ):
            if not (write := queue.popleft()).future.cancelled():
                in_flight_bytes[number] += write.size
                partition = PartitionId(self._state_topic, number)
                on_result = partial(self._on_result, write, self._part_bytes)
                self._producer.produce_record(
                    ProduceRequest(partition, write.key, write.value, None, on_result)
                )

    def _on_result(self, write: _Write, part_bytes: int, result: ProduceResult) -> None:
        """`part_bytes` was the limit when `write` was sent."""
        if isinstance(result, KafkaError) and result.code() == KafkaError.MSG_SIZE_TOO_LARGE:
            # The topic's limit was lowered, or the broker does not report it.
            self._part_bytes = max(_MIN_PART_BYTES, min(self._part_bytes, part_bytes // 2))
        if not write.future.cancelled():
            write.future.set_result(result)
        self._in_flight_bytes[write.number] -= write.size
        self._send_queued_records(write.number)
