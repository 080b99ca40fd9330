"""Findings: sentences that explain why records wait, for the status page, `/status` and `sidecar status`."""

from collections import Counter
from collections.abc import Iterator
from typing import Literal, get_args

from msgspec import Struct

from sidecar.core.model.policy import MAIN_ROUTE
from sidecar.core.model.snapshot import EngineSnapshot, RouteSnapshot, ScopeSnapshot, Snapshot, TierSnapshot
from sidecar.core.model.topic_names import DEAD, RETRY_PREFIX
from sidecar.core.model.topic_patterns import find_matching_tier
from sidecar.telemetry.control import describe_state
from sidecar.telemetry.formatting import format_count, format_duration
from sidecar.telemetry.redaction import REDACTED_KEY

Level = Literal["trouble", "waiting", "fine"]
"""`trouble` needs an operator; `waiting` resolves without one."""

# A smaller backlog is normal operation and is not reported.
_MIN_BACKLOG_S = 1.0
_MIN_BACKLOG_RECORDS = 100
_MIN_OVERDUE_S = 5.0
_MAX_RETENTION_FRACTION = 0.5
_MAX_NAMED_SCOPES = 3


class Finding(Struct, frozen=True):
    level: Level
    text: str


_PHASE_FINDINGS = {
    "starting": Finding("waiting", "The sidecar is starting, and has no assigned partitions yet."),
    "upgrading": Finding("waiting", "This pod joins the group once the pods of release 0.1 have stopped."),
    "stepped_aside": Finding(
        "trouble", "The app is unreachable, so this pod has left the consumer group until it recovers."
    ),
    "draining": Finding(
        "waiting", "The sidecar is stopping: it completes in-flight requests and starts none."
    ),
}


def build_findings(snapshot: Snapshot) -> list[Finding]:
    """Return at least one finding, ordered by severity, and with causes before their effects."""
    engine = snapshot.engine
    has_backlog = any(map(_has_backlog, engine.tiers))
    findings = [
        *_check_process(snapshot),
        *(Finding("trouble", text) for text in describe_state(engine.control)),
    ]
    for route in engine.routes:
        findings += [*_check_route(route, has_backlog), *_check_scopes(route)]
    if has_backlog:
        findings += _check_hot_keys(engine)
    for tier in engine.tiers:
        findings += _check_tier(tier, get_retention_s(snapshot, tier))
    findings += [*_check_retries(engine), *_check_blocked_keys(engine), *_check_undelivered_records(engine)]
    if findings:
        return sorted(findings, key=lambda finding: get_args(Level).index(finding.level))
    has_partitions = any(tier.partition_count for tier in engine.tiers)
    return [Finding("fine", "Nothing waits." if has_partitions else "This pod has no assigned partitions.")]


def describe_probe_failure(snapshot: Snapshot) -> str:
    """Probe bodies are public, so this describes only the process and Kafka, never a record."""
    return next((finding.text for finding in _check_process(snapshot)), "The probe failed; see the log.")


def get_retention_s(snapshot: Snapshot, tier: TierSnapshot) -> float | None:
    """Return the shortest known retention among the source topics of `tier`."""
    tiers = [each.topics for each in snapshot.engine.tiers]
    return min(
        (
            retention_s
            for topic, retention_s in snapshot.retention_s.items()
            if find_matching_tier(tiers, topic) == tier.tier - 1
        ),
        default=None,
    )


def _has_backlog(tier: TierSnapshot) -> bool:
    if tier.backlog_records and tier.oldest_age_s >= _MIN_BACKLOG_S:
        return True
    if tier.backlog_s is None:
        return tier.backlog_records >= _MIN_BACKLOG_RECORDS
    return tier.backlog_s >= _MIN_BACKLOG_S


def _check_process(snapshot: Snapshot) -> Iterator[Finding]:
    for problem in snapshot.problems:
        yield Finding("trouble", problem)
    if snapshot.phase in _PHASE_FINDINGS:
        yield _PHASE_FINDINGS[snapshot.phase]
    if snapshot.engine.lease_expired and snapshot.phase != "starting":
        yield Finding(
            "trouble",
            "Delivery is suspended until Kafka confirms a commit, as another pod may own the partitions.",
        )
    for topic, reason in snapshot.engine.copy_errors.items():
        yield Finding("trouble", f"Writes to {topic} fail ({reason}), so their records stay uncommitted.")


def _check_route(route: RouteSnapshot, has_backlog: bool) -> Iterator[Finding]:
    target = "The app" if route.name == MAIN_ROUTE else f"The target of route {route.name}"
    duration = format_duration(route.unhealthy_s) + (f" ({route.reason})" if route.reason else "")
    match route.health:
        case "absent":
            yield Finding(
                "trouble",
                f"{target} has been unreachable for {duration}. Records wait, and no attempt is counted.",
            )
        case "failing":
            yield Finding(
                "trouble",
                f"{target} has accepted no record for {duration}. This is treated as an outage: failed "
                "records are sent again, and no attempt is counted.",
            )
        case "busy":
            yield Finding("waiting", f"{target} is busy ({route.reason}), so requests are throttled.")
        case "well" if has_backlog or route.overflow_records:
            yield from _check_route_capacity(route, target)


def _check_route_capacity(route: RouteSnapshot, target: str) -> Iterator[Finding]:
    # The scheduler reserves slots for other scopes and higher tiers, so a saturated route has free slots.
    is_saturated = route.ready_records and route.in_flight > route.limit / 2
    if route.rate_limited:
        yield Finding("waiting", f"{target} is getting as many requests as its RATE allows.")
    elif is_saturated and route.limit >= route.max_concurrency:
        requests = format_count(route.in_flight, "request")
        yield Finding("waiting", f"{target} has {requests} in flight, all that its CONCURRENCY allows.")
    elif is_saturated:
        yield Finding("waiting", f"{target} is at its concurrency limit, so records queue by priority.")
    if route.overflow_records:
        records = format_count(route.overflow_records, "record")
        yield Finding("waiting", f"Route {route.name} has {records} in its overflow topic.")


def _check_scopes(route: RouteSnapshot) -> Iterator[Finding]:
    """For example: In topic payments, type invoice.voided gets 404; other types are healthy."""
    scopes = route.failing_scopes
    if not scopes or route.health == "absent":
        return
    clauses = [_describe_scope(scope) for scope in scopes[:_MAX_NAMED_SCOPES]]
    if len(scopes) > _MAX_NAMED_SCOPES:
        clauses.append("more scopes fail too")
    if route.healthy_scope_count and route.health != "failing":
        has_type, has_tenant = any(scope.type for scope in scopes), any(scope.tenant for scope in scopes)
        dimensions = " and ".join(["types"] * has_type + ["tenants"] * has_tenant) or "topics"
        clauses.append(f"other {dimensions} are healthy")
    text = "; ".join(clauses) + "."
    yield Finding(
        "trouble", text[0].upper() + text[1:] if route.name == MAIN_ROUTE else f"Route {route.name}: {text}"
    )


def _describe_scope(scope: ScopeSnapshot) -> str:
    result = "no response" if scope.reason == "no_response" else scope.reason.removeprefix("http_")
    names = [f"{label} {name}" for label, name in (("type", scope.type), ("tenant", scope.tenant)) if name]
    subject = f"in topic {scope.topic}, {' of '.join(names)}" if names else f"topic {scope.topic}"
    return f"{subject} gets {result}"


def _check_hot_keys(engine: EngineSnapshot) -> Iterator[Finding]:
    has_free_slots = all(
        route.health == "well" and not route.ready_records and route.in_flight < route.limit
        for route in engine.routes
    )
    in_flight_count = sum(route.in_flight for route in engine.routes)
    buffered_count = sum(tier.buffered_records for tier in engine.tiers)
    if has_free_slots and 0 < in_flight_count < buffered_count - _MIN_BACKLOG_RECORDS:
        yield Finding(
            "waiting",
            f"Key order allows only {format_count(in_flight_count, 'request')} at once: each buffered "
            "record waits for an earlier one of its key.",
        )


def _check_tier(tier: TierSnapshot, retention_s: float | None) -> Iterator[Finding]:
    name = f"Tier {tier.tier}"
    if retention_s and tier.oldest_age_s > retention_s * _MAX_RETENTION_FRACTION:
        yield Finding(
            "trouble",
            f"{name} has a record that is {format_duration(tier.oldest_age_s)} old, and Kafka deletes "
            f"records after {format_duration(retention_s)}. Add capacity or raise the retention.",
        )
    age_s = max(tier.oldest_age_s, tier.oldest_unprocessed_age_s)
    age_text = f"oldest unprocessed record is {format_duration(age_s)} old."
    if not _has_backlog(tier):
        if age_s - tier.oldest_age_s >= _MIN_BACKLOG_S:
            yield Finding("waiting", f"{name} has records in internal topics. Its {age_text}")
        return
    text = f"{name} has {format_count(tier.backlog_records, 'record')} waiting"
    work_s = tier.backlog_s or 0
    text += (
        f", {format_duration(work_s)} of work." if work_s >= _MIN_BACKLOG_S and not tier.is_paused else "."
    )
    if age_s >= _MIN_BACKLOG_S:
        text += f" Its {age_text}"
    if tier.paused_partition_count:
        partitions = format_count(tier.partition_count, "partition")
        text += f" Fetching is paused on {tier.paused_partition_count} of {partitions}."
    if tier.demotion_probability >= 0.01:
        text += f" It is congested: the demotion probability is {tier.demotion_probability:.0%}."
    yield Finding("waiting", text)


def _check_retries(engine: EngineSnapshot) -> Iterator[Finding]:
    pending_counts: Counter[str] = Counter()
    overdue_s = 0.0
    for topic in engine.internal_topics:
        if topic.suffix.startswith(RETRY_PREFIX) and topic.waiting_records:
            pending_counts[topic.suffix] += topic.waiting_records
            overdue_s = max(overdue_s, topic.overdue_s)
    if pending_counts:
        breakdown = ", ".join(f"{count:,} in {suffix}" for suffix, count in pending_counts.items())
        text = f"A retry is pending for {format_count(pending_counts.total(), 'record')}: {breakdown}."
        if overdue_s >= _MIN_OVERDUE_S:
            text += f" The first is {format_duration(overdue_s)} overdue."
        yield Finding("waiting", text)


def _check_blocked_keys(engine: EngineSnapshot) -> Iterator[Finding]:
    if engine.blocked_keys:
        first = engine.blocked_keys[0]
        subject = f"Key {first.key}" if first.key else f"Partition {first.partition}"
        location = "a dead letter" if first.topic_suffix == DEAD else f"in {first.topic_suffix}"
        text = (
            f"{subject} is blocked: it has {format_count(first.records, 'record')} waiting, "
            f"and the first is {location}."
        )
        if len(engine.blocked_keys) > 1:
            text += " Other keys are blocked too."
        if first.key == REDACTED_KEY:
            text += " To see keys, use `kubectl port-forward` or `kubectl exec`."
        has_dead_letter = any(key.topic_suffix == DEAD for key in engine.blocked_keys)
        yield Finding("trouble" if has_dead_letter else "waiting", text)
    if engine.partitions_at_key_limit:
        partitions = format_count(engine.partitions_at_key_limit, "partition")
        yield Finding("waiting", f"Fetching is paused on {partitions} until fewer keys are blocked.")


def _check_undelivered_records(engine: EngineSnapshot) -> Iterator[Finding]:
    if engine.missing_copies:
        records = format_count(engine.missing_copies, "pending record")
        yield Finding("trouble", f"Internal topics have lost {records}. Check their retention.")
    if dropped_count := sum(tier.dropped for tier in engine.tiers):
        yield Finding(
            "trouble", f"SIDECAR_WHEN_FULL=drop has dropped {format_count(dropped_count, 'record')}."
        )
    if dead_letter_count := sum(route.dead_letters for route in engine.routes):
        dead_letters = format_count(dead_letter_count, "dead letter")
        yield Finding("trouble", f"This process has written {dead_letters}: see `sidecar dead list`.")
