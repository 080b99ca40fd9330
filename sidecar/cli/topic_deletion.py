"""`sidecar topics --delete`: deletes a group's internal topics, or only the unused ones."""

import json
import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import closing

from confluent_kafka import KafkaError
from confluent_kafka.admin import AdminClient

from sidecar.cli.broker import connect_admin
from sidecar.cli.dead_letters.store import DeadLetterStore
from sidecar.cli.group.members import list_members
from sidecar.cli.topic_usage import TopicUsage
from sidecar.config import FlowSettings
from sidecar.core.model.topic_names import DEAD, STATE, get_internal_topic
from sidecar.errors import FatalError
from sidecar.kafka.admin import AUTHORIZATION_ERRORS, TIMEOUT_S, collect_results
from sidecar.kafka.partition_scanner import PartitionScanner
from sidecar.kafka.topic_ownership import TopicOwnership
from sidecar.telemetry.formatting import escape_unprintable, format_count

_DRAIN_ADVICE = "run the sidecar until `sidecar group drain` completes."


def delete_internal_topics(settings: FlowSettings, args: Namespace) -> int:
    with connect_admin(settings) as admin, closing(TopicOwnership(admin, settings)) as ownership:
        # Members come first: a pod that leaves after this has made its last commit before the snapshot.
        has_members = bool(list_members(admin, settings.group))
        usage = TopicUsage(admin, settings.build_policy(), ownership)
        for topic, owner in usage.other_owners.items():
            print(f"{topic} is kept: it belongs to {escape_unprintable(owner)}.", file=sys.stderr)
        if args.unused and has_members and not any(commit.generation for commit in usage.commits):
            raise FatalError(
                "Nothing is deleted: the running pods have made no commit in format 2; upgrade them."
            )
        if not (args.unused or args.force) and (
            errors := [*_list_precondition_errors(admin, settings, usage, has_members)]
        ):
            raise FatalError(
                "\n".join([*errors, "Nothing is deleted. --force deletes the topics with their records."])
            )
        topics = usage.list_unused_topics() if args.unused else [*usage.partition_counts]
        if not topics:
            print("There is no topic to delete.", file=sys.stderr)
        # The state topic has the claims on the others, so an interrupted command can be repeated.
        state_topic = get_internal_topic(settings.get_topic_prefix(), STATE)
        for batch in (sorted({*topics} - {state_topic}), [*{*topics} & {state_topic}]):
            if batch and not args.dry_run:
                _delete_topics(admin, batch)
            for topic in batch:
                state = "would be deleted" if args.dry_run else "deleted"
                entry = {"name": topic, "state": state, "partitions": usage.partition_counts[topic]}
                print(json.dumps(entry) if args.json else f"{topic} {state}")
    return 0


def _list_precondition_errors(
    admin: AdminClient, settings: FlowSettings, usage: TopicUsage, has_members: bool
) -> Iterator[str]:
    if has_members:
        yield f"The group {settings.group} has members; stop its pods."
    if partitions := usage.list_pending_partitions():
        partition_count = format_count(len(partitions), "partition")
        yield f"Records of {partition_count}, such as {partitions[0]}, are pending; {_DRAIN_ADVICE}"
    elif topics := usage.find_unaccounted_topics():
        yield f"{min(topics)} has records that may be pending; {_DRAIN_ADVICE}"
    prefix = settings.get_topic_prefix()
    if get_internal_topic(prefix, DEAD) in usage.partition_counts:
        with closing(PartitionScanner(settings)) as scanner:
            if any(DeadLetterStore(admin, scanner, prefix).get_unresolved_ranges().values()):
                yield "Dead letters exist; replay or discard them with `sidecar dead`."


def _delete_topics(admin: AdminClient, topics: list[str]) -> None:
    futures = admin.delete_topics(topics, request_timeout=3 * TIMEOUT_S, operation_timeout=2 * TIMEOUT_S)
    errors = [
        f"{topic} cannot be deleted: "
        + ("the Delete ACL on it is missing." if error.code() in AUTHORIZATION_ERRORS else error.str())
        for topic, error in collect_results(futures).items()
        if error is not None and error.code() != KafkaError.UNKNOWN_TOPIC_OR_PART
    ]
    if errors:
        raise FatalError("\n".join(errors))
