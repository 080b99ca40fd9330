"""The wire format of requests, and the parsed response."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from msgspec import Struct, json

# Node.js has the lowest limit of the common servers: 16 KiB for the whole head.
MAX_HEAD_BYTES = 16_000
MAX_RESPONSE_BYTES = 256 * 1024
# Below this size, concatenating the head and the body is faster than writing two buffers.
MAX_INLINE_BODY_BYTES = 16 * 1024
FRAMING_HEADERS = frozenset({"content-length", "transfer-encoding", "expect", "upgrade"})
HEADER_NAME = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")

_HEADER_VALUE = re.compile(r"[\t -~]*")

EncodedRequest = bytes | tuple[bytes, bytes]
"""A whole request, or its head and a large body."""


format_integer = json.Encoder().encode
"""Takes half of the time of `b"%d"`."""


class EventTemplate(Struct, frozen=True, gc=False):
    """The constant parts of the events of one partition. Joining parts is twice as fast as `%` formatting."""

    offset_prefix: bytes
    """Everything up to the value of the Kafka offset."""
    id_prefix: bytes
    """From there to the offset in the derived id; empty if the record has its own id."""
    has_derived_time: bool


class EncodingError(Exception):
    """The record cannot be encoded as a request. The message is the result's reason."""


class Response(NamedTuple):
    status: int
    headers: Mapping[str, str]
    """Names are in lower case."""
    body: bytes
    complete: bool = True
    """False if the body exceeded the size limit or the timeout, or the connection closed early."""


def split_request(request: EncodedRequest) -> tuple[bytes, bytes]:
    """The returned head lacks the final empty line, so that more headers can be appended."""
    if isinstance(request, tuple):
        return request[0][:-2], request[1]
    head, _, body = request.partition(b"\r\n\r\n")
    return head + b"\r\n", body


def join_request(head: bytes, body: bytes) -> EncodedRequest:
    return b"\r\n".join((head, body)) if len(body) < MAX_INLINE_BODY_BYTES else (head + b"\r\n", body)


def build_batch_request(head_prefix: bytes, body: bytes, traceparent: bytes | None) -> EncodedRequest:
    trace_line = b"traceparent: %b\r\n" % traceparent if traceparent else b""
    return join_request(b"%bcontent-length: %d\r\n%b" % (head_prefix, len(body), trace_line), body)


def insert_header_lines(request: EncodedRequest, lines: bytes) -> EncodedRequest:
    """Insert `lines` after the request line."""
    if isinstance(request, tuple):
        return request[0].replace(b"\n", b"\n" + lines, 1), request[1]
    return request.replace(b"\n", b"\n" + lines, 1)


def get_head_size(request: EncodedRequest) -> int:
    return len(request[0]) if isinstance(request, tuple) else request.index(b"\r\n\r\n") + 4


def encode_headers(headers: Mapping[str, str]) -> bytes:
    """Raise ValueError for an invalid header. The message never contains a header's value."""
    template = _build_header_template(tuple(headers))
    if not _HEADER_VALUE.fullmatch("".join(headers.values())):
        name = next(name for name, value in headers.items() if not _HEADER_VALUE.fullmatch(value))
        raise ValueError(f"the header {name} must be one line of printable ASCII")
    return (template % tuple(headers.values())).encode()


@lru_cache(maxsize=32)
def _build_header_template(names: tuple[str, ...]) -> str:
    for name in names:
        if not HEADER_NAME.fullmatch(name):
            raise ValueError("a header name contains a character that HTTP forbids")
        if name.lower() in FRAMING_HEADERS:
            raise ValueError(f"the header {name} is reserved for the sidecar")
    return "".join(name.replace("%", "%%") + ": %s\r\n" for name in names)
