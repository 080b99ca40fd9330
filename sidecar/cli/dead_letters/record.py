"""A dead letter and its output formats. Control characters in record data are escaped."""

import json
from base64 import b64encode
from typing import NamedTuple, Self

from sidecar.cli.event_attributes import read_event_type
from sidecar.cli.output import format_key, format_key_cell, format_timestamp
from sidecar.config.values import parse_kafka_name
from sidecar.core.model.record import Record
from sidecar.kafka.copy_headers import parse_copy_headers
from sidecar.telemetry.formatting import escape_unprintable

TABLE_HEADER = f"{'ID':10}  {'DIED':20}  {'ATTEMPTS':8}  {'ORIGIN':28}  {'KEY':20}  REASON"


class DeadLetter(NamedTuple):
    partition: int
    offset: int
    """With `partition`, the location in the dead-letter topic. `record` holds the origin."""
    dead_lettered_at_ms: int
    reason: str
    record: Record
    has_origin: bool
    """False for a foreign record: one without valid copy headers."""

    @classmethod
    def from_copy(cls, copy: Record) -> Self:
        location = copy.source.number, copy.offset, copy.timestamp_ms
        if (reason := parse_copy_headers(copy)) is None or not _has_valid_origin(copy):
            return cls(*location, "not written by a sidecar", copy, has_origin=False)
        return cls(*location, reason, copy, has_origin=True)

    @property
    def id(self) -> str:
        return f"{self.partition}:{self.offset}"

    def format_row(self) -> str:
        record = self.record
        key = format_key_cell(record.key)
        timestamp = format_timestamp(self.dead_lettered_at_ms, "seconds") or "-"
        origin = f"{record.source}@{record.offset}"
        row = f"{self.id:10}  {timestamp:20}  {record.attempts:<8}  {origin:28}  {key:20}  {self.reason}"
        return row if row.isprintable() else escape_unprintable(row)

    def format_details(self, type_header: str, decoding_error: str | None) -> str:
        record, fields = (
            self.record,
            self._build_summary(type_header) | self._get_decoded_fields(decoding_error),
        )
        lines = [f"{name:12} {'-' if value is None else value}" for name, value in fields.items()]
        lines += [f"{'header':12} {name}: {_format_value(value)}" for name, value in record.headers or ()]
        lines += ["", *_format_value(record.value).split("\n"), ""]
        return "\n".join(map(escape_unprintable, lines))

    def format_summary_json(self, type_header: str) -> str:
        return json.dumps(self._build_summary(type_header))

    def format_details_json(self, type_header: str, decoding_error: str | None) -> str:
        headers = [{"name": name} | _encode_value(value) for name, value in self.record.headers or ()]
        fields = {
            "headers": headers,
            **_encode_value(self.record.value),
            **self._get_decoded_fields(decoding_error),
        }
        return json.dumps(self._build_summary(type_header) | fields)

    def _get_decoded_fields(self, decoding_error: str | None) -> dict[str, str]:
        """Return the JSON text of the key and the value, for each that has a schema id."""
        record, fields = self.record, {"decoding_error": decoding_error} if decoding_error else {}
        for name in ("key", "value") if record.decoded else ():
            if (data := getattr(record.decoded, name)) != getattr(record, name):
                fields[f"decoded_{name}"] = data.decode(errors="replace")
        return fields

    def _build_summary(self, type_header: str) -> dict[str, object]:
        record = self.record
        return {
            "id": self.id,
            "topic": record.source.topic,
            "partition": record.source.number,
            "offset": record.offset,
            "key": format_key(record.key),
            "type": read_event_type(record, type_header),
            "reason": self.reason,
            "attempts": record.attempts,
            "died": format_timestamp(self.dead_lettered_at_ms),
            "produced": format_timestamp(record.timestamp_ms),
            "value_bytes": None if record.value is None else len(record.value),
        }


def _has_valid_origin(record: Record) -> bool:
    """Return whether Kafka can represent the origin, as it always can if a sidecar wrote the headers."""
    try:
        parse_kafka_name(record.source.topic)
    except ValueError:
        return False
    return record.offset >= 0 and max(record.offset, abs(record.timestamp_ms), abs(record.attempts)) < 2**63


def _encode_value(value: bytes | None) -> dict[str, str | None]:
    try:
        return {"value": None if value is None else value.decode()}
    except UnicodeDecodeError:
        return {"value_base64": b64encode(value or b"").decode()}


def _format_value(value: bytes | None) -> str:
    [(field, text)] = _encode_value(value).items()
    return "(null)" if text is None else text if field == "value" else f"(base64) {text}"
