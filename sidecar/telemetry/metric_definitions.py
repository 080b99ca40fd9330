"""The metrics of `sidecar run`, for `/metrics`, OTLP and the manual's table.

`TelemetryService` adds `sidecar.spans.dropped` if tracing is configured.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import get_args

from sidecar.core.model.result import DeliveryStatus
from sidecar.core.model.snapshot import (
    LATENCY_BOUNDS_S,
    Health,
    InternalTopicSnapshot,
    RouteSnapshot,
    Snapshot,
    TierSnapshot,
)
from sidecar.telemetry import conventions
from sidecar.telemetry.diagnostics import get_retention_s
from sidecar.telemetry.metrics import Histogram, Metric, Sample

SampleReader = Callable[[Snapshot], Iterable[Sample]]

_SCOPE_LABELS = ("group", "route", "topic", "type", "tenant", "reason")


def _read_per_pod(get_value: Callable[[Snapshot], float]) -> SampleReader:
    return lambda snapshot: [({"group": snapshot.group}, get_value(snapshot))]


def _read_per_tier(get_value: Callable[[TierSnapshot], float | None]) -> SampleReader:
    return lambda snapshot: [
        ({"group": snapshot.group, "tier": str(tier.tier)}, value)
        for tier in snapshot.engine.tiers
        if (value := get_value(tier)) is not None
    ]


def _read_per_route(get_value: Callable[[RouteSnapshot], float]) -> SampleReader:
    return lambda snapshot: [
        ({"group": snapshot.group, "route": route.name}, get_value(route)) for route in snapshot.engine.routes
    ]


def _read_per_internal_topic(get_value: Callable[[InternalTopicSnapshot], float]) -> SampleReader:
    return lambda snapshot: [
        ({"group": snapshot.group, "topic": topic.source, "purpose": topic.suffix}, get_value(topic))
        for topic in snapshot.engine.internal_topics
    ]


def _read_retention(snapshot: Snapshot) -> Iterable[Sample]:
    return _read_per_tier(lambda tier: get_retention_s(snapshot, tier))(snapshot)


def _read_health(snapshot: Snapshot) -> Iterator[Sample]:
    for route in snapshot.engine.routes:
        for health in get_args(Health):
            yield {"group": snapshot.group, "route": route.name, "health": health}, route.health == health


def _read_failing_scopes(snapshot: Snapshot) -> Iterator[Sample]:
    # Scopes whose labels were truncated or replaced can collide, and a series must appear only once.
    durations_s: dict[tuple[str, ...], float] = {}
    for route in snapshot.engine.routes:
        for scope in route.failing_scopes:
            values = (
                snapshot.group,
                route.name,
                scope.topic,
                scope.type or "",
                scope.tenant or "",
                scope.reason,
            )
            durations_s[values] = max(scope.failing_s, durations_s.get(values, 0))
    for label_values, duration_s in durations_s.items():
        yield dict(zip(_SCOPE_LABELS, label_values, strict=True)), duration_s


def _read_status_counts(snapshot: Snapshot) -> Iterator[Sample]:
    for route in snapshot.engine.routes:
        for status in DeliveryStatus:
            labels = {"group": snapshot.group, "route": route.name, "verdict": status.value}
            yield labels, route.status_counts.get(status, 0)


def _read_per_process_operation(get_value: Callable[[RouteSnapshot], float | Histogram]) -> SampleReader:
    return lambda snapshot: [
        (
            {
                "group": snapshot.group,
                "route": route.name,
                **conventions.build_process_attributes(snapshot.group),
            },
            get_value(route),
        )
        for route in snapshot.engine.routes
    ]


def _read_copy_counts(snapshot: Snapshot) -> Iterator[Sample]:
    # The source topics share the internal topics, and a series must appear only once.
    counts: Counter[str] = Counter()
    for each in snapshot.engine.internal_topics:
        counts[each.topic] += each.copied
    for topic, count in counts.items():
        yield {"group": snapshot.group, **conventions.build_send_attributes(topic)}, count


# fmt: off
METRICS: list[Metric[Snapshot]] = [
    Metric("sidecar.ready", "gauge", "", "1 while /readyz passes.",
           _read_per_pod(lambda snapshot: snapshot.ready)),
    Metric("sidecar.kafka.problems", "gauge", "{problem}", "Current Kafka errors. /status lists them.",
           _read_per_pod(lambda snapshot: len(snapshot.problems))),
    Metric("sidecar.lease.expired", "gauge", "", "1 while unconfirmed commits suspend delivery.",
           _read_per_pod(lambda snapshot: snapshot.engine.lease_expired)),
    Metric("sidecar.budget", "gauge", "By", "Memory budget for buffered records and deferred keys.",
           _read_per_pod(lambda snapshot: snapshot.engine.budget_bytes)),

    Metric("sidecar.backlog.records", "gauge", "{record}", "Consumer lag: buffered and unread records.",
           _read_per_tier(lambda tier: tier.backlog_records)),
    Metric("sidecar.backlog.work", "gauge", "s", "The backlog divided by the measured delivery rate.",
           _read_per_tier(lambda tier: tier.backlog_s)),
    Metric("sidecar.backlog.age", "gauge", "s", "Age of the oldest pending record in a source topic.",
           _read_per_tier(lambda tier: tier.oldest_age_s)),
    Metric("sidecar.oldest_unprocessed.age", "gauge", "s",
           "Age of the oldest record that is neither accepted nor dead-lettered, internal topics included.",
           _read_per_tier(lambda tier: tier.oldest_unprocessed_age_s)),
    Metric("sidecar.retention", "gauge", "s", "The shortest retention of the tier's source topics.",
           _read_retention),
    Metric("sidecar.buffer.records", "gauge", "{record}", "Records in memory.",
           _read_per_tier(lambda tier: tier.buffered_records)),
    Metric("sidecar.buffer.used", "gauge", "By", "Memory used by buffered records.",
           _read_per_tier(lambda tier: tier.buffered_bytes)),
    Metric("sidecar.buffer.high_watermark", "gauge", "By", "Fetching pauses above this.",
           _read_per_tier(lambda tier: tier.high_watermark_bytes)),
    Metric("sidecar.buffer.low_watermark", "gauge", "By", "Fetching resumes below this.",
           _read_per_tier(lambda tier: tier.low_watermark_bytes)),
    Metric("sidecar.lanes", "gauge", "{lane}", "Assigned source partitions.",
           _read_per_tier(lambda tier: tier.partition_count)),
    Metric("sidecar.lanes.paused", "gauge", "{lane}", "Assigned partitions that are paused.",
           _read_per_tier(lambda tier: tier.paused_partition_count)),
    Metric("sidecar.paused", "gauge", "", "1 while `sidecar pause` or `group drain` affects the tier.",
           _read_per_tier(lambda tier: tier.is_paused)),
    Metric("sidecar.pauses", "counter", "{pause}", "Times that fetching paused.",
           _read_per_tier(lambda tier: tier.pauses)),
    Metric("sidecar.accepted", "counter", "{record}", "Records that a target accepted.",
           _read_per_tier(lambda tier: tier.accepted)),
    Metric("sidecar.demotion.probability", "gauge", "", "0 below the lower bound, 1 above the upper.",
           _read_per_tier(lambda tier: tier.demotion_probability)),
    Metric("sidecar.demoted", "counter", "{record}", "Records demoted out of the tier.",
           _read_per_tier(lambda tier: tier.demoted)),
    Metric("sidecar.shared", "counter", "{record}", "Records transferred to an idle pod.",
           _read_per_tier(lambda tier: tier.shared)),
    Metric("sidecar.dropped", "counter", "{record}", "Records dropped by SIDECAR_WHEN_FULL=drop.",
           _read_per_tier(lambda tier: tier.dropped)),

    Metric("sidecar.route.health", "gauge", "", "1 for the route's state: well, busy, failing or absent.",
           _read_health),
    Metric("sidecar.route.failing_scopes", "gauge", "{scope}", "Failing scopes, counted up to 20.",
           _read_per_route(lambda route: len(route.failing_scopes))),
    Metric("sidecar.route.healthy_scopes", "gauge", "{scope}", "Other scopes with a recent acceptance.",
           _read_per_route(lambda route: route.healthy_scope_count)),
    Metric("sidecar.scope.failing", "gauge", "s", "How long a scope has been failing. Absent otherwise.",
           _read_failing_scopes),
    Metric("sidecar.requests.in_flight", "gauge", "{request}", "Requests without a response.",
           _read_per_route(lambda route: route.in_flight)),
    Metric("sidecar.requests.limit", "gauge", "{request}", "The adaptive concurrency limit.",
           _read_per_route(lambda route: route.limit)),
    Metric("sidecar.requests.ceiling", "gauge", "{request}", "The maximum concurrency limit.",
           _read_per_route(lambda route: route.max_concurrency)),
    Metric("sidecar.route.ready_records", "gauge", "{record}", "Records that wait only to be scheduled.",
           _read_per_route(lambda route: route.ready_records)),
    Metric("sidecar.route.parked_records", "gauge", "{record}", "Records in the route's overflow topics.",
           _read_per_route(lambda route: route.overflow_records)),
    Metric("sidecar.verdicts", "counter", "{record}", "Delivery results, by status.",
           _read_status_counts),
    Metric("sidecar.retries", "counter", "{record}", "Records sent to a retry topic.",
           _read_per_route(lambda route: route.retries)),
    Metric("sidecar.dead_letters", "counter", "{record}", "Records sent to the dead-letter topic.",
           _read_per_route(lambda route: route.dead_letters)),

    Metric("sidecar.side.waiting_records", "gauge", "{record}", "Pending records in an internal topic.",
           _read_per_internal_topic(lambda topic: topic.waiting_records)),
    Metric("sidecar.side.overdue", "gauge", "s", "Time since a retry topic's first record became due.",
           _read_per_internal_topic(lambda topic: topic.overdue_s)),
    Metric("sidecar.side.refusing", "gauge", "{topic}", "Internal topics to which writes fail.",
           _read_per_pod(lambda snapshot: len(snapshot.engine.copy_errors))),
    Metric("sidecar.side.missing_copies", "counter", "{record}", "Pending copies that were deleted.",
           _read_per_pod(lambda snapshot: snapshot.engine.missing_copies)),
    Metric("sidecar.detoured_keys", "gauge", "{key}", "Keys with a record in an internal topic.",
           _read_per_pod(lambda snapshot: snapshot.engine.deferred_key_count)),
    Metric("sidecar.lanes.at_key_cap", "gauge", "{lane}", "Partitions paused at the deferred-key limit.",
           _read_per_pod(lambda snapshot: snapshot.engine.partitions_at_key_limit)),

    Metric("messaging.process.duration", "histogram", "s", "Time from a request to its response.",
           _read_per_process_operation(
               lambda route: Histogram(LATENCY_BOUNDS_S, route.latency_counts, route.latency_sum_s))),
    Metric("messaging.client.consumed.messages", "counter", "{message}", "Deliveries, with any result.",
           _read_per_process_operation(lambda route: sum(route.status_counts.values()))),
    Metric("messaging.client.sent.messages", "counter", "{message}", "Copies written to an internal topic.",
           _read_copy_counts),
]
# fmt: on
