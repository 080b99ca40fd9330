"""Searches the dead letters, the internal topics and the unread part of the sources, in that order."""

import json
from argparse import Namespace
from collections.abc import Generator, Iterator
from contextlib import closing
from itertools import islice
from typing import NamedTuple

from sidecar.cli.arguments import reject_empty_values, validate_limit
from sidecar.cli.event_attributes import read_event_id
from sidecar.cli.find.query import IdQuery, KeyQuery, Query
from sidecar.cli.find.scan_pool import ScanPool
from sidecar.cli.group.copy_scan import CopyLocator
from sidecar.cli.group.snapshot import GroupSnapshot, open_group_snapshot
from sidecar.cli.output import format_key, format_key_cell, format_timestamp, print_note
from sidecar.config import FlowSettings, load_settings
from sidecar.core.model.record import Record
from sidecar.core.model.topic_names import DEAD, get_internal_topic
from sidecar.telemetry.formatting import escape_unprintable, format_count

_ROW_FORMAT = "{:28}  {:20}  {:28}  {:<8}  {:20}  {}"


class _Match(NamedTuple):
    record: Record
    event_id: bytes
    state: str
    stored_in: str
    last_error: str | None = None
    dead_letter_id: str | None = None

    def format_json(self) -> str:
        record = self.record
        return json.dumps(
            {
                "state": self.state,
                "stored_in": self.stored_in,
                "topic": record.source.topic,
                "partition": record.source.number,
                "offset": record.offset,
                "key": format_key(record.key),
                "id": self.event_id.decode(errors="replace"),
                "attempts": record.attempts,
                "last_error": self.last_error,
                "due": format_timestamp(record.due_ms) if record.due_ms else None,
                "dead_letter_id": self.dead_letter_id,
            }
        )

    def format_row(self) -> str:
        record = self.record
        location = "unread" if self.state == "unread" else f"{self.stored_in} {self.dead_letter_id or ''}"
        due = format_timestamp(record.due_ms, "seconds") if record.due_ms else None
        cells = f"{record.source}@{record.offset}", format_key_cell(record.key), location, record.attempts
        return escape_unprintable(_ROW_FORMAT.format(*cells, due or "-", self.last_error or "-"))


def main(args: Namespace) -> int:
    reject_empty_values(id=args.id)
    validate_limit(args.limit)
    query = IdQuery(args.id.strip()) if args.key is None else KeyQuery(args.key)
    settings = load_settings(FlowSettings)
    match_count = 0
    with (
        closing(ScanPool(settings, query)) as pool,
        open_group_snapshot(settings) as snapshot,
        closing(_find_matches(snapshot, pool, settings, query)) as matches,
    ):
        for match_count, match in enumerate(islice(matches, args.limit), 1):
            if match_count == 1 and not args.json:
                print(_ROW_FORMAT.format("ORIGIN", "KEY", "LOCATION", "ATTEMPTS", "DUE", "LAST ERROR"))
            print(match.format_json() if args.json else match.format_row())
    if not match_count:
        print_note("No unprocessed record matches. Records that the app has accepted are not searched.")
    elif not args.json:
        print_note(f"{format_count(match_count, 'record')}.")
    return 0


def _find_matches(
    snapshot: GroupSnapshot, pool: ScanPool, settings: FlowSettings, query: Query
) -> Generator[_Match]:
    dead_topic = get_internal_topic(settings.get_topic_prefix(), DEAD)
    for each in snapshot.dead_letters.read_all_unresolved("Reading dead letters", query.decode_candidates):
        if query.is_match(each.record):
            yield _Match(each.record, read_event_id(each.record), "dead", dead_topic, each.reason, each.id)
    yield from _find_pending_copies(CopyLocator(snapshot, keys=query.keys), pool)
    yield from _find_unread_records(snapshot, pool)


def _find_pending_copies(locator: CopyLocator, pool: ScanPool) -> Iterator[_Match]:
    for match in pool.find_matches("Reading internal topics", locator.position_ranges, is_source=False):
        for copy in locator.find_pending_copies(match.partition, match.record):
            last_error = match.copy_reason if copy.log.is_retry else None
            yield _Match(match.record, match.event_id, "pending", match.partition.topic, last_error)


def _find_unread_records(snapshot: GroupSnapshot, pool: ScanPool) -> Iterator[_Match]:
    """Every partition is read, because the producer's partitioner is unknown."""
    ranges = [
        (partition.id, range(partition.unread_offsets.start, partition.recovery.end_offset))
        for partition in snapshot.partitions.values()
        if partition.unread_count
    ]
    for match in pool.find_matches("Reading source topics", ranges, is_source=True):
        if match.record.offset in snapshot.partitions[match.partition].unread_offsets:
            yield _Match(match.record, match.event_id, "unread", match.partition.topic)
