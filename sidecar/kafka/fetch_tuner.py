"""Chooses a consumer's fetch size and fetch wait time.

librdkafka decompresses a whole response before it checks a queue limit, and 1 MiB on the wire can
expand to 1 GiB. Fetches therefore start small, and grow as far as the measured compression ratio allows.

A long wait saves CPU when idle. But librdkafka can send a fetch for only its empty partitions, which
blocks the lagging ones until the wait expires. The wait is therefore short while the consumer lags.
"""

from math import inf
from time import monotonic
from typing import Any, NamedTuple

from sidecar.kafka.statistics import ConsumerStatistics

_FETCH_SIZES = (1 << 10, 4 << 10, 16 << 10, 64 << 10, 256 << 10, 1 << 20)
_MAX_DECOMPRESSED_BYTES = 5 << 20
_CLIENT_BYTES_PER_RECORD = 450
_MIN_SAMPLE_BYTES = 256 << 10
_LONG_WAIT_MS, _SHORT_WAIT_MS = 500, 10
_FIRST_SAMPLE_INTERVAL_MS = 150
# Exceeds the pause of a full buffer, and limits how often bursts cause a reconnect.
_LAG_EXPIRY_S = 30.0


class _FetchConfig(NamedTuple):
    fetch_bytes: int
    wait_ms: int
    statistics_interval_ms: int


# The sidecar compresses internal topics with lz4, whose ratio cannot exceed 255.
_INTERNAL_TOPIC_CONFIG = _FetchConfig(64 << 10, _SHORT_WAIT_MS, 0)


class FetchTuner:
    """A consumer's properties are immutable, so each reconfiguration requires a new consumer."""

    def __init__(self, source_partition_count: int | None) -> None:
        """`source_partition_count` is None for internal topics, whose configuration is constant."""
        self._partition_count = source_partition_count
        self._measured_fetch_bytes: int | None = None
        self._lag_recorded_at = -inf
        self._sample_start = ConsumerStatistics()
        self._current = self._desired = self._choose_config()

    @property
    def needs_reconfiguration(self) -> bool:
        return self._desired != self._current

    def record_lag(self) -> None:
        """Record that a fetch did not reach the end of its partition."""
        self._lag_recorded_at = monotonic()
        if self._desired.wait_ms == _LONG_WAIT_MS:
            self._desired = self._choose_config()

    def record_statistics(self, statistics: ConsumerStatistics) -> None:
        """Update the compression ratio. `statistics` must come from the latest `reconfigure` consumer."""
        start = self._sample_start
        record_count = statistics.record_count - start.record_count
        sample_bytes = statistics.record_bytes - start.record_bytes + record_count * _CLIENT_BYTES_PER_RECORD
        if sample_bytes >= _MIN_SAMPLE_BYTES:
            self._sample_start = statistics
            compression_ratio = sample_bytes / max(1, statistics.wire_bytes - start.wire_bytes)
            self._update_fetch_size(
                _MAX_DECOMPRESSED_BYTES / max(1, statistics.leader_count) / compression_ratio
            )
        self._desired = self._choose_config()

    def reconfigure(self) -> dict[str, Any]:
        """Make the desired configuration current, and return the properties of the next consumer."""
        config = self._current = self._desired
        self._sample_start = ConsumerStatistics()
        return {
            "fetch.max.bytes": config.fetch_bytes,
            # Below fetch.max.bytes, so that a response contains several partitions.
            "max.partition.fetch.bytes": config.fetch_bytes // 2,
            "message.max.bytes": 1000,
            "fetch.wait.max.ms": config.wait_ms,
            # While its queue is full, librdkafka checks every partition at this interval.
            "fetch.queue.backoff.ms": min(max(2, (self._partition_count or 0) // 50), 10),
            "queued.max.messages.kbytes": 2048,
            # Retry topics are paused often, and each pause discards the prefetched records.
            "queued.min.messages": 500 if config is _INTERNAL_TOPIC_CONFIG else 5000,
            "statistics.interval.ms": config.statistics_interval_ms,
        }

    @property
    def _is_lagging(self) -> bool:
        return monotonic() - self._lag_recorded_at < _LAG_EXPIRY_S

    def _choose_config(self) -> _FetchConfig:
        if self._partition_count is None:
            return _INTERNAL_TOPIC_CONFIG
        fetch_bytes = self._measured_fetch_bytes or _FETCH_SIZES[1]
        # The statistics JSON grows with the partition count, so the interval does too.
        interval_ms = max(1000, 3 * self._partition_count)
        if not self._is_lagging:
            return _FetchConfig(fetch_bytes, _LONG_WAIT_MS, 5 * interval_ms)
        if self._measured_fetch_bytes is None:
            interval_ms = _FIRST_SAMPLE_INTERVAL_MS
        return _FetchConfig(fetch_bytes, _SHORT_WAIT_MS, interval_ms)

    def _update_fetch_size(self, max_fetch_bytes: float) -> None:
        current_bytes = self._current.fetch_bytes
        if max_fetch_bytes < current_bytes / 2 or (self._is_lagging and max_fetch_bytes > current_bytes):
            allowed_sizes = (size for size in _FETCH_SIZES if size <= max_fetch_bytes)
            self._measured_fetch_bytes = max(allowed_sizes, default=_FETCH_SIZES[0])
        elif self._is_lagging:
            self._measured_fetch_bytes = current_bytes
