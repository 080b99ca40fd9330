"""`sidecar retry`, `skip`, `pause`, `resume` and `group drain`."""

import json
from argparse import Namespace
from collections.abc import Set
from contextlib import closing

import msgspec

from sidecar.cli.acls import require_visible_sources
from sidecar.cli.arguments import parse_spellings, reject_empty_values
from sidecar.cli.broker import connect_admin
from sidecar.cli.control.drain import wait_until_drained
from sidecar.cli.control.group import CommandReport, GroupCommits
from sidecar.cli.control.publisher import build_command, open_control_topic
from sidecar.cli.output import print_note
from sidecar.config import FlowSettings, load_settings
from sidecar.core.model.control import ControlCommand, ControlState
from sidecar.core.model.policy import Order
from sidecar.errors import SetupError
from sidecar.kafka.checkpoint_store import read_source_registry
from sidecar.kafka.partition_scanner import PartitionScanner
from sidecar.telemetry.control import describe_state
from sidecar.telemetry.formatting import escape_unprintable, format_count

_RESULT_BY_ACTION = {"retry": "made due now", "skip": "skipped to the dead-letter topic"}


def main(args: Namespace) -> int:
    command, settings = _parse_command(args), load_settings(FlowSettings)
    with connect_admin(settings) as admin:
        topic = open_control_topic(admin, settings, *(["Read"] if args.dry_run else ["Read", "Write"]))
        with closing(PartitionScanner(settings)) as scanner:
            group, log = GroupCommits(admin, scanner.consumer, settings), topic.read_log()
            registry = read_source_registry(scanner)
            _validate_selectors(command, group, registry.keys(), log.compute_state())
            if command.action == "drain":
                require_visible_sources(admin, scanner, group.policy, registry)
            report = CommandReport()
            if not args.dry_run:
                offset = topic.append_commands([command], log)
                if command.action == "drain":
                    wait_until_drained(admin, scanner, group, group.topics | registry.keys(), offset)
                report = group.wait_for_acknowledgements(offset)
            elif command.action in _RESULT_BY_ACTION:
                report = group.simulate_command(topic, command)
    if command.action == "skip" and not report.record_count and group.policy.order is Order.NONE:
        print_note("With SIDECAR_ORDER=none, no record blocks a key, so there is none to skip.")
    state = log.compute_state().apply_command(command)
    if args.json:
        fields = {"action": command.action, "dry_run": args.dry_run, **report._asdict()}
        print(json.dumps(fields | {"state": msgspec.to_builtins(state, order="deterministic")}))
    else:
        print("\n".join(map(escape_unprintable, _describe_result(command, report, state, args.dry_run))))
    return 0


def _parse_command(args: Namespace) -> ControlCommand:
    reject_empty_values(topic=args.topic, route=args.route)
    if args.action == "retry" and not args.all and (args.key, args.topic, args.route) == (None, None, None):
        raise SetupError("Select what to retry: give --key, --topic, --route or --all.")
    return build_command(
        args.action,
        topic=args.topic and args.topic.strip(),
        route=args.route and args.route.strip().lower(),
        keys=() if args.key is None else tuple(parse_spellings(args.key)),
        includes_successors=args.action == "skip" and args.all,
    )


def _validate_selectors(
    command: ControlCommand, group: GroupCommits, registered_topics: Set[str], state: ControlState
) -> None:
    """A topic or route that is paused can be resumed even if it no longer exists."""
    route_names = {route.name for route in group.policy.routes}
    for option, value, names in (
        ("topic", command.topic, group.topics | registered_topics | state.paused_topics),
        ("route", command.route, route_names | state.paused_routes),
    ):
        if value and value not in names:
            raise SetupError(
                f"The group has no {option} {value!r}; it has {', '.join(sorted(names)) or 'none'}."
            )
    if command.action == "resume" and (command.topic or command.route) and state.is_paused:
        raise SetupError("Everything is paused, which only `sidecar resume` without a selector undoes.")
    if command.action == "drain" and state.has_pause:
        raise SetupError("A paused group cannot drain. Run `sidecar resume` first.")


def _describe_result(
    command: ControlCommand, report: CommandReport, state: ControlState, is_dry_run: bool
) -> list[str]:
    lines = describe_state(state)
    if command.action not in _RESULT_BY_ACTION:
        lines = lines or ["Nothing is paused."]
        if is_dry_run:
            lines = ["This would be the result:", *lines]
        elif command.action == "drain":
            lines.insert(0, "No record is pending.")
    elif is_dry_run or report.applied_partition_count:
        text = f"{format_count(report.record_count, 'record')} {'would be ' * is_dry_run}"
        text += _RESULT_BY_ACTION[command.action]
        if report.candidate_count:
            text += f", and any that match among {report.candidate_count:,} more"
        lines.insert(0, f"{text}.")
    if is_dry_run:
        lines.append("Nothing was changed.")
    if report.applied_partition_count:
        lines.append(f"Applied on {format_count(report.applied_partition_count, 'partition')}.")
    if report.pending_partition_count:
        partitions = format_count(report.pending_partition_count, "partition")
        lines.append(
            f"No pod has confirmed it for {partitions}. It is stored, and the next owner applies it."
        )
    return lines
