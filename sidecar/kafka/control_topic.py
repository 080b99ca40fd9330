"""Reads and appends operators' commands. Each method blocks, and raises KafkaException on failure."""

from contextlib import closing
from functools import cached_property

from confluent_kafka import KafkaError, KafkaException, Message, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, OffsetSpec  # type: ignore[attr-defined]

from sidecar.config import GroupSettings
from sidecar.core.model.control import (
    ControlCommand,
    ControlEntry,
    ControlLog,
    ControlState,
    decode_control_entry,
    encode_control_entry,
)
from sidecar.core.model.record import PartitionId
from sidecar.core.model.recovery import RecoveryInput
from sidecar.core.model.topic_names import CONTROL, get_internal_topic
from sidecar.kafka import offsets
from sidecar.kafka.admin import TIMEOUT_S, collect_results
from sidecar.kafka.config import build_producer_config
from sidecar.kafka.copy_headers import GROUP_HEADER
from sidecar.kafka.partition_scanner import PartitionScanner


class ControlTopic:
    def __init__(self, admin: AdminClient, settings: GroupSettings) -> None:
        self._admin, self._settings = admin, settings
        self.partition = PartitionId(get_internal_topic(settings.get_topic_prefix(), CONTROL), 0)

    def get_end_offset(self) -> int:
        return self._get_offset(offsets.LATEST)

    def read_state(self) -> ControlState:
        """Its cost does not depend on the number of commands in the topic."""
        return self.read_log().compute_state()

    def read_log(self, start_offset: int | None = None) -> ControlLog:
        """Read the entries from `start_offset` on, and those that the current state depends on."""
        if not (end_offset := self.get_end_offset()):
            return ControlLog({}, 0, 0)
        first_offset = self._get_offset(offsets.EARLIEST)
        offset = end_offset - 1 if start_offset is None else min(start_offset, end_offset - 1)
        with closing(PartitionScanner(self._settings)) as scanner:
            while True:
                entries = self._read_entries(scanner, max(offset, first_offset), end_offset)
                log = ControlLog(entries, offset if offset > first_offset else 0, end_offset)
                if log.start_offset <= log.base_offset:
                    return log
                offset = log.base_offset

    def attach_log(self, inputs: list[RecoveryInput]) -> None:
        """Give each of `inputs` the current state, and the commands that its commit has not applied."""
        start_offsets = [offset for each in inputs if (offset := each.control_offset) is not None]
        log = self.read_log(min(start_offsets, default=None))
        for recovery in inputs:
            recovery.control_log = log

    def append_commands(self, commands: list[ControlCommand], log: ControlLog) -> int:
        """Return the offset of the last of `commands`. `log` is a recent result of `read_log`."""
        results: list[tuple[KafkaError | None, Message]] = []
        producer, state = self._producer, log.compute_state()
        for command in commands:
            producer.produce(
                self.partition.topic,
                encode_control_entry(ControlEntry(command, log.end_offset, state)),
                partition=self.partition.number,
                on_delivery=lambda error, message: results.append((error, message)),
                headers=[(GROUP_HEADER, self._settings.group.encode())],
            )
        producer.flush()
        for error, _ in results:
            if error:
                raise KafkaException(error)
        return results[-1][1].offset() or 0

    def delete_entries(self, stop_offset: int) -> None:
        """Does nothing without the Delete ACL."""
        request = [TopicPartition(*self.partition, stop_offset)]
        collect_results(self._admin.delete_records(request, request_timeout=TIMEOUT_S))

    @cached_property
    def _producer(self) -> Producer:
        return Producer(build_producer_config(self._settings))

    def _get_offset(self, spec: OffsetSpec) -> int:
        return offsets.list_offsets(self._admin, [self.partition], spec, strict=True)[self.partition]

    def _read_entries(self, scanner: PartitionScanner, start: int, stop: int) -> dict[int, ControlEntry]:
        entries = {}
        for message in scanner.read_messages(self.partition, start) if start < stop else ():
            offset = message.offset() or 0
            if offset < stop and (entry := decode_control_entry(message.value())):
                entries[offset] = entry
            if offset + 1 >= stop:
                return entries
        if start < stop:
            message_text = f"{self.partition} ended before offset {stop}"
            raise KafkaException(KafkaError(KafkaError.OFFSET_NOT_AVAILABLE, message_text))
        return entries
