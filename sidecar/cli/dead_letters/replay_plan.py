"""Decides which of the selected dead letters are replayed, and in which order. It changes nothing."""

import sys
from collections import Counter
from collections.abc import Iterator
from functools import cached_property

from confluent_kafka import KafkaError
from confluent_kafka.admin import AdminClient

from sidecar.cli.broker import describe_group
from sidecar.cli.dead_letters.blocked_keys import read_blocking_origins
from sidecar.cli.dead_letters.key_history import KeyHistory
from sidecar.cli.dead_letters.record import DeadLetter
from sidecar.cli.dead_letters.replay_index import IndexEntry, ReplayIndex
from sidecar.cli.dead_letters.search import DeadLetterSearch
from sidecar.cli.progress import ProgressCallback, show_progress
from sidecar.config import GroupSettings
from sidecar.core.model.record import PartitionId
from sidecar.kafka.offsets import get_topic_metadata
from sidecar.kafka.partition_scanner import PartitionScanner


class ReplayPlan:
    def __init__(
        self, admin: AdminClient, settings: GroupSettings, index: ReplayIndex, limit: int | None
    ) -> None:
        self._admin, self._settings, self._index, self._limit = admin, settings, index, limit
        self._partition_counts: dict[str, int] = {}
        self._histories_by_topic: dict[str, KeyHistory] = {}
        self._blocking_origins: set[tuple[PartitionId, int]] = set()
        self.left_counts: Counter[str] = Counter()
        """The number of dead letters that are left out, by reason."""
        self.superseded_count = 0
        """How many of them have a key that has had, or may have had, a newer record."""

    @property
    def max_record_count(self) -> int:
        return self._index.dead_letter_count

    @cached_property
    def assigned_topics(self) -> set[str]:
        """The topics of the group's members. Empty if it has no member, or cannot be described."""
        description = describe_group(self._admin, self._settings.group)
        members = [] if isinstance(description, KafkaError) else description.members
        return {partition.topic for member in members for partition in member.assignment.topic_partitions}

    def add_search_results(self, search: DeadLetterSearch) -> None:
        with show_progress("Reading", search.max_record_count) as on_progress:
            for dead_letters in search.read_batches(on_progress):
                replayable = []
                for dead_letter in dead_letters:
                    if reason := self._get_unreplayable_reason(dead_letter):
                        self.left_counts[reason] += 1
                    else:
                        replayable.append(dead_letter)
                self._index.add_dead_letters(replayable)

    def scan_source_topics(self, scanner: PartitionScanner) -> None:
        """Scan the source topics, so that `read_batches` omits superseded dead letters."""
        self._blocking_origins = read_blocking_origins(self._admin, self._settings, self._index.partitions)
        self._index.add_blocking_origins(self._blocking_origins)
        for topic in sorted({partition.topic for partition in self._index.partitions}):
            history = self._histories_by_topic[topic] = KeyHistory(self._admin, scanner, self._index, topic)
            with show_progress(f"Checking {topic}", history.unscanned_offset_count) as on_progress:
                history.scan_topic(on_progress)

    def read_batches(self, on_progress: ProgressCallback) -> Iterator[list[DeadLetter]]:
        """Yield the dead letters to replay, in origin order. A batch may be empty."""
        remaining_count = self._limit or sys.maxsize
        for partition in sorted(self._index.partitions):
            history = self._histories_by_topic.get(partition.topic)
            cursor = None
            while remaining_count:
                if history:
                    # A large replay takes minutes, during which producers write newer records.
                    history.scan_new_records(partition.number)
                entries, cursor = self._index.read_entries(partition, cursor)
                batch = self._select_entries(entries, history, remaining_count)
                remaining_count -= len(batch)
                on_progress(len(entries))
                yield batch
                if cursor is None:
                    break

    def _select_entries(
        self, entries: list[IndexEntry], history: KeyHistory | None, max_count: int
    ) -> list[DeadLetter]:
        selected: list[DeadLetter] = []
        for entry in entries:
            if len(selected) == max_count:
                break
            record = entry.dead_letter.record
            blocks_key = (record.source, record.offset) in self._blocking_origins
            if history and not blocks_key and (reason := history.get_exclusion_reason(entry)):
                self.left_counts[f"{reason}. To replay them anyway, add --include-superseded"] += 1
                self.superseded_count += 1
            else:
                selected.append(entry.dead_letter)
        return selected

    def _get_unreplayable_reason(self, dead_letter: DeadLetter) -> str | None:
        if not dead_letter.has_origin:
            return "not written by a sidecar, so they can only be discarded"
        topic, partition = dead_letter.record.source
        if self.assigned_topics and topic not in self.assigned_topics:
            return f"no running sidecar of this group consumes {topic}; add it to SIDECAR_TOPICS"
        if topic not in self._partition_counts:
            metadata = get_topic_metadata(self._admin, [topic]).get(topic)
            self._partition_counts[topic] = metadata.partition_count if metadata else 0
        if not 0 <= partition < self._partition_counts[topic]:
            return f"their source partition of {topic} no longer exists, so no sidecar would deliver them"
        return None
