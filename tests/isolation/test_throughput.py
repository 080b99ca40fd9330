"""Failing, hanging and throttled records leave the throughput of valid records intact."""

import time

import pytest

from tests.isolation.records import HANG, build_records, select_valid, update_random_share

pytestmark = pytest.mark.long

DEFAULT_CONCURRENCY = 256
DEFAULT_TIMEOUT_S = 30


def measure_duration_s(pipeline, backlog, timeout_s=60, **settings):
    """Return the time from the first request until the acceptance of the last valid record."""
    pipeline.produce(backlog)
    pipeline.start(**settings)
    completed_at = pipeline.wait_for_acceptance(select_valid(backlog), timeout_s)
    pipeline.sidecar.kill()
    return completed_at - pipeline.wait_for_requests(1)


@pytest.fixture
def measure_slowdown(create_pipeline):
    """Return the duration of `backlog` divided by that of an equal backlog without failures."""

    def measure_ratio(backlog):
        baseline_backlog = build_records(len(backlog), delay_s=backlog[0].delay_s)
        baseline_s = measure_duration_s(create_pipeline(), baseline_backlog)
        return measure_duration_s(create_pipeline(), backlog) / baseline_s

    return measure_ratio


@pytest.mark.parametrize(
    ("protocol", "share", "status"),
    [
        ("http", 0.8, 500),
        ("http", 0.95, 400),
        ("http", 0.5, 502),
        ("multi_status_batch", 0.8, 500),
        ("python", 0.95, 400),
    ],
)
def test_failing_share_at_most_triples_the_duration(measure_slowdown, assert_measurement, share, status):
    backlog = build_records(20_000)
    update_random_share(backlog, share, status=status)

    assert_measurement("slowdown", measure_slowdown(backlog), maximum=3)


@pytest.mark.parametrize(("protocol", "status"), [("http", 500), ("http", 400), ("grpc", 500)])
def test_runs_of_1000_failures_at_most_triple_the_duration(measure_slowdown, assert_measurement, status):
    backlog = build_records(20_000)
    for start_index in range(2000, 20_000, 5000):
        for record in backlog[start_index : start_index + 1000]:
            record.status = status

    assert_measurement("slowdown", measure_slowdown(backlog), maximum=3)


@pytest.mark.parametrize(("share", "status"), [(0.001, 503), (0.01, 503), (0.01, 429)])
def test_rare_busy_responses_keep_80_percent_of_the_rate(measure_slowdown, assert_measurement, share, status):
    backlog = build_records(20_000, delay_s=0.1)
    update_random_share(backlog, share, status=status, failure_count=1)

    assert_measurement("relative_rate", 1 / measure_slowdown(backlog), minimum=0.8)


@pytest.mark.parametrize("size_bytes", [0, 2000])
def test_records_behind_10000_failures_are_delivered_within_60_s(pipeline, assert_measurement, size_bytes):
    # At 2,000 bytes each, the failing records do not fit in the buffer.
    backlog = build_records(10_000, status=500, size_bytes=size_bytes) + build_records(500)

    duration_s = measure_duration_s(pipeline, backlog, timeout_s=90, memory="160MiB" if size_bytes else None)

    assert_measurement("duration_s", duration_s, maximum=60)


def test_hanging_share_leaves_a_sustained_rate(pipeline, assert_measurement):
    hanging_share, window_count = 0.03, 3
    backlog = build_records(40_000)
    update_random_share(backlog, hanging_share, delay_s=HANG)
    pipeline.produce(backlog)
    pipeline.start()
    # Slots time out together, so each window is one timeout long and is offset from those bursts.
    first_window_start = pipeline.wait_for_requests(1) + DEFAULT_TIMEOUT_S / 2

    pipeline.sample_status(first_window_start + window_count * DEFAULT_TIMEOUT_S - time.time())

    window_indexes = [
        (record.accepted_at - first_window_start) // DEFAULT_TIMEOUT_S
        for record in backlog
        if record.accepted_at
    ]
    lowest_rate_per_s = min(map(window_indexes.count, range(window_count))) / DEFAULT_TIMEOUT_S
    ideal_rate_per_s = DEFAULT_CONCURRENCY / (hanging_share * DEFAULT_TIMEOUT_S)
    assert_measurement("lowest_rate_per_s", lowest_rate_per_s, minimum=0.6 * ideal_rate_per_s)


def test_20_s_requests_use_70_percent_of_the_concurrency(pipeline, assert_measurement):
    delay_s, duration_s = 20, 120
    pipeline.produce(build_records(3000, delay_s=delay_s))
    pipeline.start()
    deadline = pipeline.wait_for_requests(1) + duration_s

    pipeline.sample_status(deadline - time.time())

    start_times = [request.time for request in pipeline.receiver.requests if request.time < deadline]
    busy_s = sum(min(delay_s, deadline - started_at) for started_at in start_times)
    assert_measurement("utilization", busy_s / (DEFAULT_CONCURRENCY * duration_s), minimum=0.7)
