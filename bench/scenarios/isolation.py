"""Latency and throughput of healthy records while other records fail permanently."""

import math
import time
from dataclasses import replace

from bench.app import AppBehavior
from bench.comparison import compute_ratio, is_selected, warm_up_program
from bench.programs import PARALLEL_CONSUMER_BY_KEY, SIDECAR, BentoWithRetryTopics, Job
from bench.records import RecordStream

PROGRAMS = SIDECAR, PARALLEL_CONSUMER_BY_KEY, BentoWithRetryTopics()
NO_FAILURES = "0%"
FAILING_FRACTIONS = {"5%": 0.05, "50%": 0.5, "95%": 0.95}

APP_BEHAVIOR = AppBehavior(latency_ms=20)
LIVE_RATE_PER_S = 1000
# Not reduced by --quick, since it must exceed the first retry delay of 5 s.
MIN_LIVE_DURATION_S = 6
# Keys are unique, so that key order never blocks a healthy record behind a failing one.
WARM_UP_RECORDS = RecordStream(stream=0, key_count=0)
LIVE_RECORDS = RecordStream(stream=1, key_count=0)
BACKLOG_RECORDS = RecordStream(20_000, stream=2, key_count=0)
LIVE_TIMEOUT_S = 2
BACKLOG_TIMEOUT_S = 8

P99 = "live p99 ms"
RETRIES = "live retries"


def measure_isolation(environment):
    """Healthy records' p99 and throughput while 0, 5, 50 and 95% of the records always get a 500."""
    fractions = {NO_FAILURES: 0} | dict(environment.select_cases(FAILING_FRACTIONS))
    environment.warm_up_broker(lambda: _run_program(environment, SIDECAR, failing_fraction=0))
    for program in PROGRAMS:
        if not is_selected(environment, program):
            continue
        warm_up_program(environment, program)
        results = {name: _run_program(environment, program, fraction) for name, fraction in fractions.items()}
        environment.report.add_table(f"{program.name}: healthy records, by failing fraction", results)
        if program is SIDECAR:
            _check_goals(environment, results)


def _check_goals(environment, results):
    # On an overloaded machine, a high p99 without failures would satisfy every ratio below.
    environment.report.check_goal(f"{NO_FAILURES} failing: p99, ms", results[NO_FAILURES][P99], "≤", 100)
    for name, _ in environment.select_cases(FAILING_FRACTIONS):
        p99_ratio = compute_ratio(results, P99, name, NO_FAILURES)
        environment.report.check_goal(f"{name} failing: healthy p99 / no failures", p99_ratio, "≤", 2)
        environment.report.check_goal(f"{name} failing: retries measured", results[name][RETRIES], "≥", 1)


def _run_program(environment, program, failing_fraction):
    """Measure live traffic, then a backlog, while the same process retries the failed records."""
    environment.delete_topics()
    topic = environment.create_topic()
    with (
        environment.start_app(APP_BEHAVIOR) as app,
        program.start_job(environment, Job([topic], environment.allocate_group_id(), app)) as process,
    ):
        with environment.start_traffic(topic, WARM_UP_RECORDS, LIVE_RATE_PER_S) as traffic:
            app.wait_for_records(1, process)
            time.sleep(environment.scale_amount(2.0))
        app.wait_for_records(traffic.sent_count, process)
        live_metrics = _measure_live_traffic(environment, topic, app, failing_fraction)
        return live_metrics | _measure_backlog(environment, topic, app, failing_fraction)


def _measure_live_traffic(environment, topic, app, failing_fraction):
    records = replace(LIVE_RECORDS, failing_fraction=failing_fraction)
    with environment.start_traffic(topic, records, LIVE_RATE_PER_S) as traffic:
        time.sleep(max(environment.scale_amount(12.0), MIN_LIVE_DURATION_S))
    healthy_count = records.count_healthy(traffic.sent_count)
    counts = _wait_for_stream(app, records.stream, healthy_count, LIVE_TIMEOUT_S)
    latencies_s = sorted(latency_s for _, latency_s in app.get_latencies(records.stream))
    # Nearest-rank percentile, in which an undelivered record has infinite latency.
    p99_index = math.ceil(0.99 * healthy_count) - 1
    return {
        P99: latencies_s[p99_index] * 1000 if p99_index < len(latencies_s) else math.inf,
        "live delivered %": len(latencies_s) / healthy_count * 100,
        RETRIES: counts.repeated_failures,
    }


def _measure_backlog(environment, topic, app, failing_fraction):
    records = replace(BACKLOG_RECORDS, failing_fraction=failing_fraction)
    record_count = environment.scale_amount(records.count)
    backlog = [records.build_record(index) for index in range(record_count)]
    healthy_count = records.count_healthy(record_count)
    started_at = time.time()
    environment.kafka.produce(topic, backlog)
    counts = _wait_for_stream(app, records.stream, healthy_count, BACKLOG_TIMEOUT_S)
    delivered_count, duration_s = counts.records_by_stream[records.stream], counts.timestamp - started_at
    return {
        "backlog records/s": delivered_count / duration_s,
        "backlog drain s": duration_s,
        "backlog delivered %": delivered_count / healthy_count * 100,
    }


def _wait_for_stream(app, stream, record_count, timeout_s):
    """Return the app's counts once `stream` has `record_count` accepted records, or after `timeout_s`."""
    deadline = time.monotonic() + timeout_s
    while (counts := app.get_counts()).records_by_stream[
        stream
    ] < record_count and time.monotonic() < deadline:
        time.sleep(0.02)
    return counts
