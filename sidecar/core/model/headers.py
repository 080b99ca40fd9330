"""A record's headers, as a tuple of names and a tuple of values.

A producer uses few lists of names, so its records share one interned tuple. That needs a third of the
objects that pairs would, and whatever depends only on the names is computed once.
"""

from collections.abc import Iterator, Sequence

from msgspec import Struct

from sidecar.core.model.cache import BoundedCache
from sidecar.core.model.header_conventions import needs_normalization, normalize_headers

type HeaderNames = tuple[str, ...]
type HeaderPairs = list[tuple[str, bytes | None]]
"""The Kafka client's representation."""

# CPython's memory overhead for the whole object, and for each header.
_OVERHEAD_BYTES = 150
_HEADER_OVERHEAD_BYTES = 110


class Headers(Struct, frozen=True, gc=False):
    """`names` and `values` are normalized. Iteration yields the headers as the producer wrote them."""

    names: HeaderNames
    values: tuple[bytes | None, ...]
    size: int
    """Their memory cost in bytes, if no other record shares the names."""
    original: Headers | None = None
    """The producer's headers, if normalization changed them. Each keeps its index."""

    def __iter__(self) -> Iterator[tuple[str, bytes | None]]:
        headers = self.original or self
        return zip(headers.names, headers.values)  # noqa: B905 (as in `build_headers`)

    def last_index(self, name: str) -> int:
        """Return the index of the last occurrence of `name`, which must be present."""
        return len(self.names) - 1 - self.names[::-1].index(name)


def build_headers(pairs: Sequence[tuple[str, bytes | None]] | None) -> Headers | None:
    if not pairs:
        return None
    names, values = zip(*pairs)  # noqa: B905 (pairs; the keyword alone would cost 0.1 µs)
    names, size, may_change = _interned_names[names]
    headers = Headers(names, values, size + len(b"".join(filter(None, values))))
    return _build_normalized_headers(headers) if may_change else headers


def _build_normalized_headers(original: Headers) -> Headers:
    names, values = normalize_headers(original.names, original.values)
    if values == original.values:
        return original
    return Headers(_interned_names[names][0], values, 2 * original.size, original)


def estimate_names_bytes(names: HeaderNames) -> int:
    return _OVERHEAD_BYTES + _HEADER_OVERHEAD_BYTES * len(names) + sum(map(len, names))


_interned_names = BoundedCache(
    lambda names: (names, estimate_names_bytes(names), needs_normalization(names)),
    256 * 1024,
    estimate_names_bytes,
)

UNREADABLE_HEADERS = Headers(("sidecar-unreadable-headers",), (b"true",), 0)
"""Replaces headers that the client could not decode."""
