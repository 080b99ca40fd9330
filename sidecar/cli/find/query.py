"""What `sidecar find` searches for.

Decoding a record costs several times more than fetching it. So `decode_candidates` first tests the raw
messages, with as little Python code per message as possible. That test has false positives only.
"""

import re
from itertools import chain
from operator import itemgetter

from confluent_kafka import Message

from sidecar.cli.arguments import KeyPattern, parse_spellings
from sidecar.cli.event_attributes import read_event_id
from sidecar.core.model.header_conventions import SPRING_TYPES_HEADER
from sidecar.core.model.headers import UNREADABLE_HEADERS, HeaderPairs
from sidecar.core.model.record import PartitionId, Record
from sidecar.kafka.decode import decode_messages, read_headers

type Query = KeyQuery | IdQuery

# Ends the default id, `payments-3-88120`, and the origin, `payments/3@88120`.
_ORIGIN_SUFFIX = re.compile(rb"(?:-\d+-|/\d+@)(\d{1,19})$")
_ESCAPABLE_CHARACTER = re.compile(rb"[^\w.:-]")


class KeyQuery:
    def __init__(self, text: str) -> None:
        self._pattern = KeyPattern(text)
        self.keys: set[bytes] | None = self._pattern.shortened_keys

    def decode_candidates(self, partition: PartitionId, messages: list[Message]) -> list[Record]:
        is_match = self._pattern.is_match
        return decode_messages(partition, [message for message in messages if is_match(message.key())])

    def is_match(self, record: Record) -> bool:
        return self._pattern.is_match(record.key)


class IdQuery:
    """Matches the event's id, or the origin as commands print it, such as `payments/3@88120`.

    An id that names an origin still needs a full scan: a producer can forward it as another record's id.
    """

    def __init__(self, text: str) -> None:
        self._ids = parse_spellings(text)
        self.keys: set[bytes] | None = None
        origin_offsets = {match[1] for each in self._ids if (match := _ORIGIN_SUFFIX.search(each))}
        self._offsets = set(map(int, origin_offsets))
        # A copy has its origin offset in a header, and Spring encodes a header as a JSON string.
        self._header_values = origin_offsets | self._ids | {b'"%s"' % each for each in self._ids}
        self._may_be_escaped = any(map(_ESCAPABLE_CHARACTER.search, self._ids))
        self._id_attribute_pattern = re.compile(
            rb'"id"\s*:\s*"(?:(?:%s)"|[^"\\]*+\\)' % b"|".join(map(re.escape, self._ids))
        )

    def decode_candidates(self, partition: PartitionId, messages: list[Message]) -> list[Record]:
        if not self._has_candidate(messages):
            return []
        return decode_messages(partition, [message for message in messages if self._has_candidate([message])])

    def is_match(self, record: Record) -> bool:
        return read_event_id(record) in self._ids or f"{record.source}@{record.offset}".encode() in self._ids

    def _has_candidate(self, messages: list[Message]) -> bool:
        headers, values = _read_raw_headers(messages), b"".join(filter(None, map(Message.value, messages)))
        return (
            not self._header_values.isdisjoint(map(itemgetter(1), chain(*headers)))
            or (self._may_be_escaped and SPRING_TYPES_HEADER in map(itemgetter(0), chain(*headers)))
            or not self._offsets.isdisjoint(map(Message.offset, messages))
            or self._id_attribute_pattern.search(values) is not None
        )


def _read_raw_headers(messages: list[Message]) -> list[HeaderPairs]:
    """Unlike `decode_messages`, it can be called repeatedly for a message."""
    header_lists = []
    for message in messages:
        try:
            header_lists.append(read_headers(message) or [])
        except SystemError, UnicodeDecodeError:
            # The message has cached a corrupt list, which the next call would return.
            message.set_headers([*UNREADABLE_HEADERS])
    return header_lists
