"""Reads the partitions that the core requests, from the requested offsets.

A fetcher does not join the consumer group, so a rebalance discards none of its prefetched records.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from threading import Thread
from time import monotonic, sleep
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, TopicPartition

from sidecar.core.model.commands import Batch, FetchCommand, FetchCursor
from sidecar.core.model.record import PartitionId, Record
from sidecar.decoding import RecordPreprocessor
from sidecar.kafka.client_thread import ClientThread
from sidecar.kafka.consumers import build_standalone_config, create_consumer, refresh_metadata
from sidecar.kafka.copy_headers import parse_copy_headers
from sidecar.kafka.decode import decode_messages
from sidecar.kafka.error_tracker import ErrorTracker
from sidecar.kafka.fetch_assignment import FetchAssignment
from sidecar.kafka.fetch_tuner import FetchTuner
from sidecar.kafka.statistics import parse_statistics

# No other thread can interrupt a poll, so its timeout is the maximum latency of a command.
_POLL_TIMEOUT_S = 0.05
_IDLE_POLL_TIMEOUT_S = 0.19
_EMPTY_POLLS_UNTIL_IDLE = 20
_UNASSIGNED_POLL_INTERVAL_S = 1.0
_INITIAL_RECORD_COUNT = 16
_MAX_POLL_BYTES = 2 << 20
_LAG_THRESHOLD_RECORDS = 600
_RECONFIGURE_BACKOFF_S = 5.0
_PARTITION_RETRY_INTERVAL_S = 1.0


@dataclass(eq=False, slots=True)
class _PartitionReader:
    partition: PartitionId
    cursor: FetchCursor
    next_offset: int
    last_stable_offset: int = -1
    """From the statistics. The cached high watermark is newer, but includes open transactions."""
    is_continuous: bool = False
    """The client has returned a record since it was assigned the partition, so it knows the leader epoch."""

    def get_position(self) -> TopicPartition:
        return TopicPartition(*self.partition, self.next_offset)


class Fetcher(ClientThread):
    """Passes batches to `on_batches` while the window that `request_batches` opens has room, as TCP does.

    At a low rate the window never closes, so the two threads do not wake each other for every record.
    """

    def __init__(
        self,
        metadata_topic: str,
        config: dict[str, Any],
        tuner: FetchTuner,
        errors: ErrorTracker,
        on_batches: Callable[[Fetcher, list[Batch]], None],
        preprocessor: RecordPreprocessor | None = None,
    ) -> None:
        """`metadata_topic` is any topic with the Describe ACL. `on_batches` is called on the event loop."""
        super().__init__(f"fetcher-{metadata_topic}", errors)
        self._config = {
            "fetch.error.backoff.ms": 100,
            "error_cb": errors.on_client_error,
            **build_standalone_config(config),
            # Only the EOF event shows that the position has passed a trailing transaction marker.
            "enable.partition.eof": True,
        }
        self._metadata_topic = metadata_topic
        self._known_topics = frozenset({metadata_topic})
        self._tuner = tuner
        self._is_reconfiguring = False
        self._consumer_generation = 0
        self._on_batches = on_batches
        self._preprocessor = preprocessor
        self._readers: dict[tuple[str | None, int | None], _PartitionReader] = {}
        self._retry_at: dict[_PartitionReader, float] = {}
        """The readers that are stopped after an error, with the monotonic time of their retry."""
        self._fetched_count = 0
        self._received_count = 0
        """The part of `_fetched_count` that has reached the event loop. Only the event loop uses it."""
        self._window_end = _INITIAL_RECORD_COUNT
        """Fetching stops when `_fetched_count` reaches it."""
        self._empty_poll_count = 0

    def update_cursors(self, commands: list[FetchCommand]) -> None:
        self.start()
        self._commands.put(partial(self._update_assignment, commands))

    def request_batches(self, record_count: int) -> None:
        """Allow at most `record_count` records beyond those that `on_batches` has received."""
        self._commands.put(partial(self._set_window_end, self._received_count + record_count))

    def _set_window_end(self, window_end: int) -> None:
        self._window_end = window_end

    def _run_client_loop(self) -> None:
        self._consumer = create_consumer(self._build_consumer_config(), self._metadata_topic)
        self._assignment = FetchAssignment(self._consumer)
        while not self._is_stopping:
            self._assignment.unassign_stopped_partitions()
            if not self._readers:
                self._run_commands(_UNASSIGNED_POLL_INTERVAL_S)
                if not self._readers:
                    self._consumer.poll(0)  # serves the callbacks, and frees discarded records
            elif self._fetched_count >= self._window_end:
                self._run_commands(timeout_s=None)
            else:
                self._reconfigure_if_needed()
                self._retry_suspended_partitions()
                self._fetch_batches()
                self._run_commands()
        self._consumer.close()

    def _fetch_batches(self) -> None:
        # A variable in `_run_client_loop` would keep the last records alive while the fetcher is paused.
        if batches := self._build_batches(messages := self._poll_messages()):
            self._fetched_count += len(messages)
            if batches[-1].cursor.tier is None:
                # A batch of copies often moves its cursor, and a poll would delay that command.
                self._window_end = 0
            self._call_on_loop(self._pass_batches, batches, self._fetched_count)

    def _pass_batches(self, batches: list[Batch], fetched_count: int) -> None:
        self._received_count = fetched_count
        self._on_batches(self, batches)

    def _poll_messages(self) -> list[Message]:
        # `consume` blocks until it has the full count or times out, so only `poll` gets a timeout.
        is_idle = self._empty_poll_count >= _EMPTY_POLLS_UNTIL_IDLE
        first = self._consumer.poll(_IDLE_POLL_TIMEOUT_S if is_idle else _POLL_TIMEOUT_S)
        if first is None:
            self._empty_poll_count += 1
            return []
        self._empty_poll_count = 0
        # The window is based on the size of earlier records, which may be much smaller.
        self._window_end = min(
            self._window_end, self._fetched_count + max(1, _MAX_POLL_BYTES // max(1, len(first)))
        )
        count = self._window_end - self._fetched_count
        return [first, *self._consumer.consume(count - 1, 0)] if count > 1 else [first]

    def _build_batches(self, messages: list[Message]) -> list[Batch]:
        batches: list[Batch] = []
        start = 0
        error_flags = map(bool, map(Message.error, messages))
        keys = zip(map(Message.topic, messages), map(Message.partition, messages), error_flags, strict=True)
        for (topic, number, is_error), equal_keys in groupby(keys):
            group = messages[start : (start := start + len(list(equal_keys)))]
            if is_error:
                batches += filter(None, map(self._handle_event, group))
            elif (
                (reader := self._readers.get((topic, number)))
                and reader not in self._retry_at
                and (records := self._read_records(reader, group))
            ):
                batches.append(self._build_batch(reader, records, group[len(records) - 1]))
        return batches

    def _read_records(self, reader: _PartitionReader, messages: list[Message]) -> list[Record]:
        """Return the leading records that can be prepared. The others are fetched again."""
        records = own_records = decode_messages(reader.partition, messages)
        if reader.cursor.tier is None:
            for record in records:
                parse_copy_headers(record)
            if (owners := reader.cursor.owners) is not None:
                own_records = [each for each in records if not each.copy_id or each.copy_id.owner in owners]
        if self._preprocessor:
            prepared_count, error = self._preprocessor.prepare_records(own_records)
            if prepared_count < len(own_records):
                if error:
                    self._errors.report_error("Records cannot be decoded", error)
                self._suspend_partition(reader, _PARTITION_RETRY_INTERVAL_S if error else 0.0)
                del records[records.index(own_records[prepared_count]) :]
        return records

    def _build_batch(self, reader: _PartitionReader, records: list[Record], last_message: Message) -> Batch:
        reader.next_offset = records[-1].log_offset + 1
        high_watermark = self._consumer.get_watermark_offsets(reader.get_position(), cached=True)[1]
        # Estimates the total lag by assuming that all partitions lag equally.
        if (high_watermark - reader.next_offset) * len(self._readers) > _LAG_THRESHOLD_RECORDS:
            self._tuner.record_lag()
        end_offset = max(reader.next_offset, reader.last_stable_offset)
        epoch = last_message.leader_epoch()
        is_continuous, reader.is_continuous = reader.is_continuous, reader not in self._retry_at
        return Batch(
            reader.cursor,
            records,
            reader.next_offset,
            end_offset,
            -1 if epoch is None else epoch,
            is_continuous,
        )

    def _handle_event(self, message: Message) -> Batch | None:
        """Handle an error or EOF event. Return an empty batch if an EOF advances the position."""
        error, offset = message.error(), message.offset()
        assert error is not None
        reader = self._readers.get((message.topic(), message.partition()))
        if reader in self._retry_at:
            return None
        if error.code() == KafkaError._PARTITION_EOF:
            if reader and offset is not None and offset != reader.next_offset:
                reader.next_offset = offset
                return Batch(reader.cursor, [], offset, offset)
        elif reader:
            # librdkafka continues after a corrupt batch, and the core would mistake the gap for compaction.
            context = f"{reader.partition} cannot be read at offset {reader.next_offset}"
            self._errors.report_error(context, error)
            self._suspend_partition(reader, _PARTITION_RETRY_INTERVAL_S)
        else:
            self._errors.report_error(f"{message.topic() or 'A topic'} cannot be read", error)
        return None

    def _suspend_partition(self, reader: _PartitionReader, delay_s: float) -> None:
        """Stop reading for `delay_s`, and discard the partition's messages and events until then."""
        self._assignment.stop_partitions([reader.get_position()])
        self._retry_at[reader], reader.is_continuous = monotonic() + delay_s, False

    def _retry_suspended_partitions(self) -> None:
        for reader, retry_at in list(self._retry_at.items()):
            if retry_at <= monotonic():
                del self._retry_at[reader]
                self._assignment.start_partitions([reader.get_position()])

    def _update_assignment(self, commands: list[FetchCommand]) -> None:
        """A partition's old cursor is stopped before its new one is started."""
        removed, added = [], []
        for cursor, offset in commands:
            if offset is None:
                reader = self._readers.pop(cursor.partition)
                if self._retry_at.pop(reader, None) is None:
                    removed.append(reader.get_position())
            else:
                reader = self._readers[cursor.partition] = _PartitionReader(cursor.partition, cursor, offset)
                added.append(reader.get_position())
        if removed:
            self._assignment.stop_partitions(removed)
        if new_topics := {partition.topic for partition in added} - self._known_topics:
            refresh_metadata(self._consumer, new_topics)
            self._known_topics |= new_topics
        if added:
            self._assignment.start_partitions(added)

    def _build_consumer_config(self) -> dict[str, Any]:
        self._consumer_generation += 1
        stats_cb = partial(self._on_statistics, self._consumer_generation)
        return self._tuner.reconfigure() | self._config | {"stats_cb": stats_cb}

    def _on_statistics(self, consumer_generation: int, text: str) -> None:
        # A replaced consumer still calls this until it is closed.
        if consumer_generation == self._consumer_generation:
            statistics = parse_statistics(text)
            self._tuner.record_statistics(statistics)
            for reader in self._readers.values():
                reader.last_stable_offset = statistics.get_last_stable_offset(reader.partition)

    def _reconfigure_if_needed(self) -> None:
        if self._tuner.needs_reconfiguration and not self._is_reconfiguring:
            self._is_reconfiguring = True
            Thread(
                target=self._create_next_consumer, args=[self._build_consumer_config()], daemon=True
            ).start()

    def _create_next_consumer(self, config: dict[str, Any]) -> None:
        """Runs on its own thread while the current consumer continues, because authentication may fail."""
        while not self._is_stopping:
            try:
                consumer = create_consumer(config, self._metadata_topic)
            except KafkaException as exception:
                self._errors.report_error("A new consumer cannot be created", exception.args[0])
            else:
                if refresh_metadata(consumer, self._known_topics):
                    self._commands.put(partial(self._replace_consumer, consumer))
                    return
                consumer.close()
            sleep(_RECONFIGURE_BACKOFF_S)

    def _replace_consumer(self, consumer: Consumer) -> None:
        self._assignment = FetchAssignment(consumer)
        self._assignment.start_partitions(
            [reader.get_position() for reader in self._readers.values() if reader not in self._retry_at]
        )
        for reader in self._readers.values():
            reader.is_continuous = False
        previous, self._consumer = self._consumer, consumer
        self._is_reconfiguring = False
        previous.unassign()
        Thread(target=previous.close, daemon=True).start()
