"""The dead letters of one replay, sorted by origin, with the newest source offset of each key.

They are held in a temporary SQLite database, so memory use does not depend on their number. SQLite
creates the file only when the page cache is full, and unlinks it at once, so no payload outlives the process.
"""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from typing import NamedTuple

from confluent_kafka import Message
from msgspec import msgpack

from sidecar.cli.dead_letters.record import DeadLetter
from sidecar.core.model.headers import build_headers
from sidecar.core.model.record import PartitionId, Record
from sidecar.errors import FatalError
from sidecar.kafka.partition_scanner import MAX_BATCH_RECORDS

type Cursor = tuple[int, int]
"""The origin offset and payload ID of the last entry that was read."""

_MAX_BATCH_BYTES = 4 * 2**20
_SCHEMA = """
PRAGMA journal_mode = OFF;
PRAGMA cache_size = -16384;  -- KiB
CREATE TABLE payloads (id INTEGER PRIMARY KEY, payload BLOB);
CREATE TABLE origins (
    topic_id, partition, offset, payload_id, key, timestamp_ms, is_found DEFAULT FALSE,
    PRIMARY KEY (topic_id, partition, offset, payload_id)
) WITHOUT ROWID;
CREATE TABLE keys (
    topic_id, key, partition, newest_offset DEFAULT -1, other_partition_timestamp_ms,
    PRIMARY KEY (topic_id, key, partition)
) WITHOUT ROWID;
"""
# The parameters of these three are: topic_id, partition, offset, key, timestamp_ms.
_MARK_ORIGIN_FOUND = """
UPDATE origins SET is_found = TRUE WHERE (topic_id, partition, offset, key, timestamp_ms) = (?, ?, ?, ?, ?)
"""
_UPDATE_NEWEST_OFFSET = """
UPDATE keys SET newest_offset = max(newest_offset, ?3)
WHERE (topic_id, key, partition) = (?1, ?4, ?2) AND NOT EXISTS (
    SELECT * FROM origins WHERE (topic_id, partition, offset, key, timestamp_ms) = (?1, ?2, ?3, ?4, ?5)
)
"""
_UPDATE_OTHER_PARTITIONS = """
UPDATE keys SET other_partition_timestamp_ms = max(?5, coalesce(other_partition_timestamp_ms, ?5))
WHERE (topic_id, key) = (?1, ?4) AND partition != ?2
"""
_COUNT_ORIGIN_AS_NEWER = """
UPDATE keys SET newest_offset = max(newest_offset, ?3) WHERE (topic_id, partition) = (?1, ?2) AND key IN (
    SELECT key FROM origins WHERE (topic_id, partition, offset) = (?1, ?2, ?3)
)
"""
_SELECT_ENTRIES = """
SELECT offset, payload_id, payload, key, timestamp_ms, is_found, newest_offset, other_partition_timestamp_ms
FROM origins JOIN payloads ON id = payload_id LEFT JOIN keys USING (topic_id, key, partition)
WHERE (topic_id, partition) = (?, ?) AND (offset, payload_id) > (?, ?)
ORDER BY offset, payload_id LIMIT ?
"""


class IndexEntry(NamedTuple):
    dead_letter: DeadLetter
    is_origin_found: bool
    """The source has a record at the origin offset, with the same key and timestamp."""
    newest_offset: int
    """Of the key in the origin partition, ignoring this replay's non-blocking origins; -1 if none."""
    other_partition_timestamp_ms: int | None
    """Of the key's newest record in another partition."""


@contextmanager
def open_replay_index() -> Iterator[ReplayIndex]:
    try:
        with closing(sqlite3.connect("")) as connection:
            yield ReplayIndex(connection)
    except sqlite3.OperationalError as error:
        raise FatalError(
            f"The selected dead letters cannot be sorted in a temporary file: {error}. "
            "Set TMPDIR to a writable directory with enough free space, or select fewer."
        ) from None


class ReplayIndex:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        self._topic_ids: dict[str, int] = {}
        self.partitions: set[PartitionId] = set()
        """The origin partitions of the dead letters."""
        self.dead_letter_count = 0
        connection.executescript(_SCHEMA)

    def add_dead_letters(self, dead_letters: list[DeadLetter]) -> None:
        payloads, origins, keys = [], [], []
        for payload_id, dead_letter in enumerate(dead_letters, self.dead_letter_count):
            record = dead_letter.record
            topic, partition = record.source
            topic_id = self._topic_ids.setdefault(topic, len(self._topic_ids))
            self.partitions.add(record.source)
            payloads.append((payload_id, _encode_payload(dead_letter)))
            origins.append((topic_id, partition, record.offset, payload_id, record.key, record.timestamp_ms))
            if record.key is not None:
                keys.append((topic_id, record.key, partition))
        self._connection.executemany("INSERT INTO payloads VALUES (?, ?)", payloads)
        self._connection.executemany("INSERT INTO origins VALUES (?, ?, ?, ?, ?, ?, FALSE)", origins)
        self._connection.executemany("INSERT OR IGNORE INTO keys VALUES (?, ?, ?, -1, NULL)", keys)
        self.dead_letter_count += len(dead_letters)

    def add_blocking_origins(self, origins: Iterable[tuple[PartitionId, int]]) -> None:
        """The replay of a blocking dead letter goes first in its key, so it supersedes the older ones."""
        rows = [(self._topic_ids[source.topic], source.number, offset) for source, offset in origins]
        self._connection.executemany(_COUNT_ORIGIN_AS_NEWER, rows)

    def get_oldest_origin(self, partition: PartitionId, start_offset: int) -> tuple[int, int] | None:
        """Return the minimum offset and timestamp of the origins that have a key, from `start_offset` on."""
        offset, timestamp_ms = self._connection.execute(
            "SELECT min(offset), min(timestamp_ms) FROM origins "
            "WHERE (topic_id, partition) = (?, ?) AND offset >= ? AND key IS NOT NULL",
            (self._topic_ids[partition.topic], partition.number, start_offset),
        ).fetchone()
        return None if offset is None else (offset, timestamp_ms)

    def add_source_messages(
        self, partition: PartitionId, messages: list[Message], *, match_other_partitions: bool
    ) -> None:
        """Match `messages` of a source `partition`, in offset order, against the dead letters."""
        topic_id = self._topic_ids[partition.topic]
        rows = [
            (topic_id, partition.number, message.offset(), key, message.timestamp()[1])
            for message in messages
            if (key := message.key()) is not None
        ]
        self._connection.executemany(_MARK_ORIGIN_FOUND, rows)
        self._connection.executemany(_UPDATE_NEWEST_OFFSET, rows)
        if match_other_partitions:
            self._connection.executemany(_UPDATE_OTHER_PARTITIONS, rows)

    def read_entries(
        self, partition: PartitionId, cursor: Cursor | None
    ) -> tuple[list[IndexEntry], Cursor | None]:
        """Return the batch after `cursor` (None for the first), and the next cursor (None after the last)."""
        parameters = (
            self._topic_ids[partition.topic],
            partition.number,
            *(cursor or (-1, -1)),
            MAX_BATCH_RECORDS,
        )
        entries, size_bytes = [], 0
        with closing(self._connection.execute(_SELECT_ENTRIES, parameters)) as rows:
            for offset, payload_id, payload, key, timestamp_ms, *evidence in rows:
                record = Record(partition, offset, key, None, None, timestamp_ms)
                entries.append(IndexEntry(_decode_payload(payload, record), *evidence))
                size_bytes += len(payload) + len(key or b"")
                if size_bytes >= _MAX_BATCH_BYTES or len(entries) == MAX_BATCH_RECORDS:
                    return entries, (offset, payload_id)
        return entries, None


def _encode_payload(dead_letter: DeadLetter) -> bytes:
    """Encode the fields that `origins` does not have."""
    record = dead_letter.record
    location = dead_letter.partition, dead_letter.offset, dead_letter.dead_lettered_at_ms
    return msgpack.encode(
        (location, dead_letter.reason, record.attempts, record.value, [*(record.headers or ())])
    )


def _decode_payload(payload: bytes, record: Record) -> DeadLetter:
    """Complete `record`, which has the fields of `origins`, and return its dead letter."""
    location, reason, record.attempts, record.value, headers = msgpack.decode(payload)
    record.headers = build_headers(headers)
    partition, offset, dead_lettered_at_ms = location
    return DeadLetter(partition, offset, dead_lettered_at_ms, reason, record, has_origin=True)
