"""Renders a snapshot for a terminal. Untrusted text is passed as `Text`, so it is never parsed as markup."""

from collections.abc import Iterable

from rich import box
from rich.console import Group
from rich.table import Column, Table
from rich.text import Text

from sidecar.core.model.snapshot import EngineSnapshot, Snapshot, TierSnapshot
from sidecar.telemetry.diagnostics import build_findings
from sidecar.telemetry.formatting import escape_unprintable, format_duration, format_size

Cell = str | int | Text

_COLORS = {
    **dict.fromkeys(("fine", "well"), "green"),
    **dict.fromkeys(("waiting", "busy"), "yellow"),
    **dict.fromkeys(("trouble", "failing", "absent"), "red"),
}
_BAR_CELLS = 10


def render_status(snapshot: Snapshot) -> Group:
    engine = snapshot.engine
    heading = Text.assemble(
        (escape_unprintable(snapshot.group), "bold"),
        f"  {snapshot.phase.replace('_', ' ')}, up {format_duration(snapshot.uptime_s)}, "
        f"buffer {format_size(engine.buffered_bytes)} of {format_size(engine.budget_bytes)}",
    )
    tables = (
        render_tiers_table(engine),
        render_routes_table(engine),
        _render_scopes_table(engine),
        _render_internal_topics_table(engine),
        _render_blocked_keys_table(engine),
    )
    parts = [render_findings(snapshot), *(table for table in tables if table.row_count)]
    return Group(heading, *(line for part in parts for line in ("", part)))


def render_findings(snapshot: Snapshot) -> Table:
    findings = Table.grid(Column(no_wrap=True), Column(overflow="fold"), padding=(0, 1))
    for finding in build_findings(snapshot):
        findings.add_row(Text(finding.level, _COLORS[finding.level]), _render_cell(finding.text))
    return findings


def render_tiers_table(engine: EngineSnapshot) -> Table:
    return _build_table(
        ("Tier", "Buffer", "Paused", "Backlog", "Work", "Oldest", "Accepted", "Demoted"),
        (
            (
                f"{tier.tier} {'+'.join(tier.topics)}",
                _render_buffer_bar(tier),
                Text(
                    f"{tier.paused_partition_count} of {tier.partition_count}",
                    "yellow" if tier.paused_partition_count else "",
                ),
                tier.backlog_records,
                "-" if tier.backlog_s is None else format_duration(tier.backlog_s),
                format_duration(tier.oldest_unprocessed_age_s) if tier.oldest_unprocessed_age_s else "-",
                tier.accepted,
                Text(f"{tier.demoted:,}", "magenta" if tier.demotion_probability else ""),
            )
            for tier in engine.tiers
        ),
    )


def render_routes_table(engine: EngineSnapshot) -> Table:
    return _build_table(
        ("Route", "Health", "In flight", "Accepted", "Retries", "Dead letters"),
        (
            (
                route.name,
                Text("paused", _COLORS["waiting"])
                if route.is_paused
                else Text(route.health, _COLORS[route.health]),
                f"{route.in_flight} of {route.limit}",
                route.status_counts.get("accepted", 0),
                route.retries,
                Text(f"{route.dead_letters:,}", "red" if route.dead_letters else ""),
            )
            for route in engine.routes
        ),
    )


def _render_scopes_table(engine: EngineSnapshot) -> Table:
    return _build_table(
        ("Route", "Failing topic", "Type", "Tenant", "Reason", "For"),
        (
            (
                route.name,
                scope.topic,
                scope.type or "-",
                scope.tenant or "-",
                scope.reason,
                format_duration(scope.failing_s) + (", throttled" if scope.is_throttled else ""),
            )
            for route in engine.routes
            for scope in route.failing_scopes
        ),
    )


def _render_internal_topics_table(engine: EngineSnapshot) -> Table:
    rows = (
        (topic.topic, topic.source, topic.waiting_records)
        for topic in engine.internal_topics
        if topic.waiting_records
    )
    return _build_table(("Internal topic", "Source", "Waiting"), rows)


def _render_blocked_keys_table(engine: EngineSnapshot) -> Table:
    rows = (
        (
            key.key,
            key.partition,
            key.topic_suffix,
            key.reason,
            "" if key.due_in_s is None else format_duration(key.due_in_s),
            key.records,
        )
        for key in engine.blocked_keys
    )
    return _build_table(
        ("Blocked key", "Partition", "Next record in", "Last error", "Due in", "Records"), rows
    )


def _render_buffer_bar(tier: TierSnapshot) -> Text:
    """The bar is full at the high watermark."""
    filled_count = min(
        _BAR_CELLS, round(_BAR_CELLS * tier.buffered_bytes / max(1, tier.high_watermark_bytes))
    )
    return Text.assemble(
        ("#" * filled_count, "yellow" if tier.paused_partition_count else "blue"),
        ("." * (_BAR_CELLS - filled_count), "dim"),
    )


def _build_table(headings: tuple[str, ...], rows: Iterable[tuple[Cell, ...]]) -> Table:
    columns = (
        Column(heading, justify="right" if index else "left", overflow="fold")
        for index, heading in enumerate(headings)
    )
    table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for row in rows:
        table.add_row(*map(_render_cell, row))
    return table


def _render_cell(cell: Cell) -> Text:
    if isinstance(cell, Text):
        return cell
    return Text(f"{cell:,}" if isinstance(cell, int) else escape_unprintable(cell))
