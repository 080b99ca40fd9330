"""Finds where a leader epoch ends, as OffsetForLeaderEpoch does. The Python client has no such call."""

from bisect import bisect_left
from collections.abc import Iterator
from contextlib import closing

from confluent_kafka import TopicPartition

from sidecar.config import GroupSettings
from sidecar.core.model.commands import TruncationCheck
from sidecar.kafka.admin import TIMEOUT_S
from sidecar.kafka.partition_scanner import PartitionScanner


def find_epoch_ends(settings: GroupSettings, checks: list[TruncationCheck]) -> Iterator[int]:
    """Yield for each check the offset up to which its partition still has the fetched records. Blocks."""
    with closing(PartitionScanner(settings)) as scanner:
        for check in checks:
            yield _find_epoch_end(scanner, check)


def _find_epoch_end(scanner: PartitionScanner, check: TruncationCheck) -> int:
    partition, (last_offset, last_epoch) = check
    start, end = scanner.consumer.get_watermark_offsets(TopicPartition(*partition), TIMEOUT_S)

    def is_replaced(offset: int) -> bool:
        """Epochs never decrease along a log, so this is monotonic. A gap in the offsets is no replacement."""
        message = next(scanner.read_messages(partition, offset), None)
        return message is None or (message.leader_epoch() or 0) > last_epoch

    if last_offset < start or (last_offset < end and not is_replaced(last_offset)):
        return last_offset + 1
    offset = start + bisect_left(range(start, min(end, last_offset)), True, key=is_replaced)
    # Compaction may have removed the last records of the epoch.
    message = next(scanner.read_messages(partition, offset), None)
    return end if message is None else message.offset() or 0
