"""The `sidecar-*` headers of a copy in an internal topic. Format version 2.

They follow the original headers and start at the last `sidecar-version`, so an original header
with the same name is preserved and is never parsed as a copy header.

Version 2 adds the copy's identity to version 1. A dead letter has no identity, and stays at version 1.
"""

import re
from functools import lru_cache
from string import ascii_letters, digits
from typing import Any
from urllib.parse import quote_from_bytes, unquote_to_bytes

from sidecar.core.model.headers import HeaderPairs, build_headers
from sidecar.core.model.record import CopyId, PartitionId, Record
from sidecar.errors import FatalError

_VERSION_HEADER = "sidecar-version"
_VERSIONS = (b"1", b"2")
_VERSION_PATTERN = re.compile(rb"[1-9][0-9]*")
_MAX_REASON_CHARS = 300
_SAFE_BYTES = f"{ascii_letters}{digits}_.-~/".encode()
GROUP_HEADER = "sidecar-group"
REPLAY_REASON = "replayed"


def build_copy_headers(record: Record, reason: str, group: str, copy_id: CopyId | None) -> HeaderPairs:
    """Return the original headers of `record`, followed by its copy headers."""
    headers: HeaderPairs = [
        *(record.headers or ()),
        *_build_source_headers(b"2" if copy_id else b"1", group, record.source),
        ("sidecar-offset", b"%d" % record.offset),
        ("sidecar-timestamp", b"%d" % record.timestamp_ms),
        *_build_attempt_headers(record.attempts, reason[:_MAX_REASON_CHARS]),
    ]
    if copy_id:
        prefix = _build_copy_id_prefix(copy_id.owner, copy_id.suffix)
        headers.append(("sidecar-copy", prefix + b"%d" % copy_id.sequence))
    if record.due_ms:
        headers.append(("sidecar-due", b"%d" % record.due_ms))
    if (key := record.ordering_key) is not None:
        headers.append(("sidecar-chain", quote_from_bytes(key).encode() if key.strip(_SAFE_BYTES) else key))
    if record.is_replay:
        headers.append(("sidecar-replay", b"true"))
    return headers


@lru_cache(maxsize=1024)
def _build_source_headers(version: bytes, group: str, source: PartitionId) -> HeaderPairs:
    return [
        (_VERSION_HEADER, version),
        (GROUP_HEADER, group.encode()),
        ("sidecar-topic", source.topic.encode()),
        ("sidecar-partition", b"%d" % source.number),
    ]


@lru_cache(maxsize=64)
def _build_attempt_headers(attempts: int, reason: str) -> HeaderPairs:
    return [("sidecar-attempts", b"%d" % attempts), ("sidecar-reason", reason.encode(errors="replace"))]


@lru_cache(maxsize=1024)
def _build_copy_id_prefix(owner: PartitionId, suffix: str) -> bytes:
    return f"{owner}/{suffix}/".encode()


def parse_copy_headers(record: Record) -> str | None:
    """Restore the origin and the original headers of a copy in place, and return its reason code.

    Returns None and leaves `record` unchanged if it is foreign: another producer wrote it.
    """
    headers = record.headers
    if headers is None or _VERSION_HEADER not in headers.names:
        return None
    names, values = headers.names, headers.values
    start = headers.last_index(_VERSION_HEADER)
    if (version := values[start]) not in _VERSIONS:
        if not _VERSION_PATTERN.fullmatch(version or b""):
            return None
        raise FatalError(f"{record.source} has copies in a newer format: run the newer release again.")
    fields: dict[str, Any] = dict(zip(names[start:], values[start:], strict=True))
    try:
        copy_id = None if version == b"1" else _parse_copy_id(fields["sidecar-copy"])
        record.source, record.offset, record.timestamp_ms, record.attempts, record.due_ms, reason = (
            PartitionId(str(fields["sidecar-topic"], "utf-8"), int(fields["sidecar-partition"])),
            int(fields["sidecar-offset"]),
            int(fields["sidecar-timestamp"]),
            int(fields["sidecar-attempts"]),
            int(fields.get("sidecar-due", 0)),
            str(fields["sidecar-reason"], "utf-8"),
        )
    except KeyError, TypeError, ValueError:
        return None
    record.copy_id = copy_id
    original = record.headers = build_headers([*headers][:start]) if names[:start] else None
    record.size -= headers.size - (original.size if original else 0)
    if (ordering_key := fields.get("sidecar-chain")) is not None:
        record.ordering_key = unquote_to_bytes(ordering_key)
    record.is_replay = reason == REPLAY_REASON or "sidecar-replay" in fields
    return reason


def _parse_copy_id(value: bytes) -> CopyId:
    topic, number, suffix, sequence = str(value, "utf-8").split("/")
    return CopyId(PartitionId(topic, int(number)), suffix, int(sequence))
