import json
import re
import subprocess
from pathlib import Path

import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from sidecar.core.model.snapshot import LATENCY_BOUNDS_S
from sidecar.telemetry.metric_definitions import METRICS
from sidecar.telemetry.scope_labels import LABEL_EXPIRY_S, MAX_LABEL_LENGTH, MAX_LABEL_PAIRS
from tests.telemetry.collector import Collector, get_attributes
from tests.telemetry.snapshots import (
    build_internal_topic,
    build_route,
    build_scope,
    build_snapshot,
    build_tier,
)

ROOT = Path(__file__).parents[2]
DASHBOARD = ROOT / "deploy/monitoring/dashboard.json"
ALERTS = ROOT / "deploy/helm/kafka-sidecar/files/alerts.yaml"
ALERT_TESTS = ROOT / "deploy/monitoring/alerts-test.yaml"

LATENCY_COUNTS = [5, 2, *[0] * (len(LATENCY_BOUNDS_S) - 2), 1]
POPULATED_SNAPSHOT = build_snapshot(
    tiers=[
        build_tier(backlog_records=123_456_789, backlog_s=None, demoted=4, oldest_unprocessed_age_s=720),
        build_tier(2, "mail", backlog_s=1.5),
    ],
    routes=[
        build_route(
            status_counts={"accepted": 7, "failed": 1},
            latency_counts=LATENCY_COUNTS,
            latency_sum_s=31.5,
            failing_scopes=[build_scope()],
        )
    ],
    internal_topics=[build_internal_topic(copied=1)],
    retention_s={"mail": 3600},
)


@pytest.fixture
def promtool(find_program):
    def run(*args, text=None):
        command = [find_program("promtool", "prometheus"), *args]
        result = subprocess.run(command, input=text, capture_output=True, text=True, check=False)
        assert result.returncode == 0, result.stdout + result.stderr

    return run


def scrape_metrics(service):
    families = text_string_to_metric_families(service.request("/metrics")[1])
    return [*family.samples for family in families]


def get_values_by_label(samples, name, label):
    return {sample.labels[label]: sample.value for sample in samples if sample.name == name}


def read_dashboard_queries():
    return [
        target["expr"] for panel in json.loads(DASHBOARD.read_text())["panels"] for target in panel["targets"]
    ]


def read_alert_rules():
    return yaml.safe_load(ALERTS.read_text())["groups"][0]["rules"]


def test_copies_from_several_sources_are_one_series(service):
    topics = [build_internal_topic(copied=1), build_internal_topic(source="mail", copied=2)]
    service.snapshot = build_snapshot(internal_topics=topics)

    samples = [
        each for each in scrape_metrics(service) if each.name == "messaging_client_sent_messages_total"
    ]

    assert [each.value for each in samples] == [3]


def test_retention_of_a_topic_counts_for_the_highest_tier_that_matches_it(service):
    tiers = [build_tier(1, "cdc.*"), build_tier(2, "*")]
    service.snapshot = build_snapshot(tiers=tiers, retention_s={"cdc.orders": 60, "mail": 3600})

    samples = scrape_metrics(service)

    assert get_values_by_label(samples, "sidecar_retention_seconds", "tier") == {"1": 60, "2": 3600}


def test_scrape_reads_snapshot_and_omits_unknown_values(service):
    service.snapshot = POPULATED_SNAPSHOT

    samples = scrape_metrics(service)

    assert get_values_by_label(samples, "sidecar_backlog_records", "tier") == {"1": 123_456_789, "2": 0}
    assert get_values_by_label(samples, "sidecar_backlog_work_seconds", "tier") == {"2": 1.5}
    assert get_values_by_label(samples, "sidecar_retention_seconds", "tier") == {"2": 3600}
    assert get_values_by_label(samples, "sidecar_verdicts_total", "verdict")["failed"] == 1
    assert get_values_by_label(samples, "sidecar_route_health", "health") == {
        "well": 1,
        "busy": 0,
        "failing": 0,
        "absent": 0,
    }


def test_scrape_has_oldest_unprocessed_age_and_failing_scope(service):
    service.snapshot = POPULATED_SNAPSHOT

    samples = scrape_metrics(service)

    assert get_values_by_label(samples, "sidecar_oldest_unprocessed_age_seconds", "tier") == {
        "1": 720,
        "2": 0,
    }
    (sample,) = [sample for sample in samples if sample.name == "sidecar_scope_failing_seconds"]
    assert sample.value == 30
    assert sample.labels == {
        "group": "billing",
        "route": "main",
        "topic": "payments",
        "type": "invoice.voided",
        "tenant": "",
        "reason": "http_404",
    }


def scrape_failing_tenants(service, tenants, uptime_s=60):
    route = build_route(failing_scopes=[build_scope(tenant=tenant) for tenant in tenants])
    service.snapshot = build_snapshot(routes=[route], uptime_s=uptime_s)
    return [
        sample.labels["tenant"]
        for sample in scrape_metrics(service)
        if sample.name == "sidecar_scope_failing_seconds"
    ]


def test_scope_label_cardinality_is_bounded_across_scrapes(service):
    exported_tenants = set()
    for start in range(0, 2 * MAX_LABEL_PAIRS, 20):
        exported_tenants.update(scrape_failing_tenants(service, map(str, range(start, start + 20))))

    assert len(exported_tenants - {"(other)"}) == MAX_LABEL_PAIRS
    assert scrape_failing_tenants(service, ["0", "new", "newer"]) == ["0", "(other)"]
    assert scrape_failing_tenants(service, ["new"], uptime_s=60 + LABEL_EXPIRY_S) == ["new"]


def test_long_scope_labels_are_truncated_without_duplicate_series(service):
    prefix = "t" * MAX_LABEL_LENGTH

    assert scrape_failing_tenants(service, [f"{prefix}1", f"{prefix}2"]) == [prefix]


def test_latency_buckets_are_cumulative(service):
    service.snapshot = POPULATED_SNAPSHOT

    buckets = get_values_by_label(scrape_metrics(service), "messaging_process_duration_seconds_bucket", "le")

    assert [buckets[bound] for bound in ("0.005", "0.01", "10.0", "+Inf")] == [5, 7, 7, 8]


def test_label_values_are_escaped(service):
    service.snapshot = build_snapshot(group='a"b\\c\nd')

    assert get_values_by_label(scrape_metrics(service), "sidecar_ready", "group") == {'a"b\\c\nd': 1}


def test_scrape_passes_promtool_check(service, promtool):
    service.snapshot = POPULATED_SNAPSHOT

    promtool("check", "metrics", text=service.request("/metrics")[1])


@pytest.mark.parametrize("protocol", ["http/protobuf", "grpc"])
def test_otlp_exports_every_metric_at_shutdown(start_service, protocol):
    with Collector(protocol) as collector:
        service = start_service(collector.env)
        service.snapshot = POPULATED_SNAPSHOT
        service.stop()

    assert collector.metrics.keys() == {metric.name for metric in METRICS} | {"sidecar.spans.dropped"}
    demoted = collector.metrics["sidecar.demoted"].sum
    assert demoted.is_monotonic
    assert {get_attributes(point)["tier"]: point.as_double for point in demoted.data_points} == {
        "1": 4,
        "2": 0,
    }
    (latency,) = collector.metrics["messaging.process.duration"].histogram.data_points
    assert (list(latency.bucket_counts), latency.count, latency.sum) == (LATENCY_COUNTS, 8, 31.5)
    assert get_attributes(latency)["messaging.consumer.group.name"] == "billing"


def test_alert_rules_pass_promtool_tests(promtool):
    assert all(rule["alert"] in ALERT_TESTS.read_text() for rule in read_alert_rules())

    promtool("test", "rules", ALERT_TESTS)


def test_dashboard_queries_are_valid_promql(promtool, tmp_path):
    rules = [
        {"record": f"panel{number}", "expr": re.sub(r"\$__\w+", "5m", query)}
        for number, query in enumerate(read_dashboard_queries())
    ]
    (tmp_path / "rules.yaml").write_text(yaml.safe_dump({"groups": [{"name": "dashboard", "rules": rules}]}))

    promtool("check", "rules", tmp_path / "rules.yaml")


def test_dashboard_and_alerts_query_only_existing_metrics(service):
    service.snapshot = POPULATED_SNAPSHOT
    queries = " ".join(read_dashboard_queries() + [rule["expr"] for rule in read_alert_rules()])

    queried_names = set(re.findall(r"\b(?:sidecar|messaging)_\w+", queries))

    assert queried_names
    assert queried_names <= {sample.name for sample in scrape_metrics(service)}


def test_manual_lists_every_metric():
    def format_row(metric):
        labels = next(iter(metric.read_samples(POPULATED_SNAPSHOT)))[0]
        label_names = ", ".join(
            label for label in labels if label != "group" and not label.startswith("messaging.")
        )
        return f"| `{metric.prometheus_name}` | {label_names} | {metric.description} |\n"

    table = "".join(map(format_row, METRICS))

    assert f"|---|\n{table}\n" in (ROOT / "docs/observability.md").read_text(), f"Expected table:\n{table}"
