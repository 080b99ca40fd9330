"""Output formats that several commands share. Control characters in record data are escaped."""

import sys
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from urllib.parse import quote_from_bytes

from sidecar.core.model.ordering_keys import shorten_key
from sidecar.telemetry.formatting import escape_unprintable

_EPOCH = datetime.fromtimestamp(0, UTC)
_MAX_TIMESTAMP_MS = 253_402_300_799_999  # the end of the year 9999
_MAX_KEY_CELL_BYTES = 120


def format_key(key: bytes | None) -> str | None:
    return None if key is None else quote_from_bytes(key, safe="")


def format_key_cell(key: bytes | None) -> str:
    """A long key is truncated and ends in a digest, as on the status page. `--key` accepts that form."""
    return format_key(shorten_key(key) if key and len(key) > _MAX_KEY_CELL_BYTES else key) or "-"


def format_timestamp(timestamp_ms: int, timespec: str = "milliseconds") -> str | None:
    if not 0 <= timestamp_ms <= _MAX_TIMESTAMP_MS:
        return None
    return (_EPOCH + timedelta(milliseconds=timestamp_ms)).isoformat(timespec=timespec).replace("+00:00", "Z")


def print_table(header: Sequence[str], rows: Sequence[Sequence[str | int | None]]) -> None:
    """Integer columns are right-aligned. Prints nothing if `rows` is empty."""
    if not rows:
        return
    cells = [header, *([_format_cell(value) for value in row] for row in rows)]
    specs = [
        f"{'>' if isinstance(value, int) else '<'}{max(len(row[index]) for row in cells)}"
        for index, value in enumerate(rows[0])
    ]
    for row in cells:
        print("  ".join(map(format, row, specs, strict=True)).rstrip())


def print_note(text: str) -> None:
    sys.stdout.flush()
    print(escape_unprintable(text), file=sys.stderr)


def _format_cell(value: str | int | None) -> str:
    return f"{value:,}" if isinstance(value, int) else escape_unprintable(value or "-")
