import json

import pytest

from sidecar.kafka import fetch_tuner
from sidecar.kafka.statistics import parse_statistics

KIB, MIB = 1 << 10, 1 << 20


class FakeFetcher:
    """Applies each configuration that its tuner requests, and reports librdkafka statistics to it."""

    def __init__(self, partition_count=12):
        self.tuner = fetch_tuner.FetchTuner(partition_count)
        self._replace_consumer()

    def get_config(self):
        if self.tuner.needs_reconfiguration:
            self._replace_consumer()
        return self._config

    def get_size_and_wait(self):
        config = self.get_config()
        return config["fetch.max.bytes"], config["fetch.wait.max.ms"]

    def fetch_bytes(self, record_bytes, compression_ratio=1, broker_count=1):
        self.get_config()
        self._record_bytes += record_bytes
        self._wire_bytes += record_bytes // compression_ratio
        statistics = {
            "rx_bytes": self._wire_bytes,
            "rxmsg_bytes": self._record_bytes,
            "brokers": {str(number): {"toppars": {"pay-0": {}}} for number in range(broker_count)},
        }
        self.tuner.record_statistics(parse_statistics(json.dumps(statistics)))

    def _replace_consumer(self):
        self._config = self.tuner.reconfigure()
        self._wire_bytes = self._record_bytes = 0


@pytest.fixture
def lagging_fetcher():
    fetcher = FakeFetcher()
    fetcher.tuner.record_lag()
    return fetcher


def test_fetcher_without_lag_uses_small_fetches_and_long_waits():
    fetcher = FakeFetcher()
    fetcher.fetch_bytes(10 * MIB)

    assert fetcher.get_size_and_wait() == (4 * KIB, 500)


def test_lag_shortens_wait_immediately_but_fetch_size_requires_a_sample(lagging_fetcher):
    lagging_fetcher.fetch_bytes(10 * KIB)

    assert lagging_fetcher.get_size_and_wait() == (4 * KIB, 10)


@pytest.mark.parametrize(
    ("compression_ratio", "broker_count", "expected_bytes"),
    [(1, 1, MIB), (10, 1, 256 * KIB), (10, 6, 64 * KIB), (1000, 1, 4 * KIB), (10_000, 1, KIB)],
)
def test_fetch_size_depends_on_compression_ratio_and_broker_count(
    lagging_fetcher, compression_ratio, broker_count, expected_bytes
):
    lagging_fetcher.fetch_bytes(10 * MIB, compression_ratio, broker_count)

    assert lagging_fetcher.get_size_and_wait() == (expected_bytes, 10)


@pytest.mark.parametrize("compression_ratio", [1, 1000, 2000])
def test_statistics_interval_is_one_second_after_first_sample(lagging_fetcher, compression_ratio):
    lagging_fetcher.fetch_bytes(10 * MIB, compression_ratio)

    assert lagging_fetcher.get_config()["statistics.interval.ms"] == 1000


def test_fetch_size_decreases_when_compression_ratio_increases(lagging_fetcher):
    lagging_fetcher.fetch_bytes(10 * MIB)
    lagging_fetcher.fetch_bytes(10 * MIB, compression_ratio=200)

    assert lagging_fetcher.get_size_and_wait() == (16 * KIB, 10)


def test_wait_is_long_again_after_30_seconds_without_lag(lagging_fetcher, monkeypatch):
    lagging_fetcher.fetch_bytes(10 * MIB)
    future_time = fetch_tuner.monotonic() + 31
    monkeypatch.setattr(fetch_tuner, "monotonic", lambda: future_time)

    lagging_fetcher.fetch_bytes(0)

    assert lagging_fetcher.get_size_and_wait() == (MIB, 500)


def test_internal_topics_never_need_reconfiguration():
    fetcher = FakeFetcher(partition_count=None)
    fetcher.tuner.record_lag()

    assert not fetcher.tuner.needs_reconfiguration
