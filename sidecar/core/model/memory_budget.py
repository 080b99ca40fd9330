"""The division of the container's memory, and the quotas that enforce it."""

from math import inf

from sidecar.core.model.policy import Policy, Watermark
from sidecar.core.model.record import Handle

MIB = 1 << 20

# The interpreter with its libraries and the producer, then each fetcher's prefetch.
_PROCESS_BYTES = 72 * MIB
_FETCHER_BYTES = 8 * MIB
# The remainder covers allocator fragmentation, requests being written and copies being produced.
_USABLE_SHARE = 0.6
_MIN_BUDGET_BYTES = 12 * MIB

_SOURCE_SHARE = 0.45
_INTERNAL_SHARE = 0.25
_DEFERRED_KEY_BYTES = 510

_WORK_AHEAD_S = 30.0
_MIN_SOURCE_BYTES = 4 * MIB


def compute_budget_bytes(memory_bytes: int, source_tier_count: int) -> int:
    return int((memory_bytes - _compute_fixed_bytes(source_tier_count)) * _USABLE_SHARE)


def compute_min_memory_bytes(source_tier_count: int) -> int:
    return _compute_fixed_bytes(source_tier_count) + round(_MIN_BUDGET_BYTES / _USABLE_SHARE)


def _compute_fixed_bytes(source_tier_count: int) -> int:
    return _PROCESS_BYTES + _FETCHER_BYTES * (source_tier_count + 1)


class BufferQuota:
    """The buffered records of some logs. It is full from the high watermark down to the low one."""

    def __init__(self, tier: int, max_bytes: float) -> None:
        self.tier = tier
        self.logs: dict[Handle, None] = {}
        self.buffered_bytes = self.record_count = 0
        self.admitted_bytes = self.admitted_count = self.completed_count = 0
        self.is_full = False
        self.pause_count = 0
        self.mean_record_bytes = 1024.0
        """Over the last few megabytes, so that it recovers quickly after a run of large records."""
        self.high_bytes = max_bytes * Policy.high_watermark.amount
        self.low_bytes = max_bytes * Policy.low_watermark.amount
        self.high_records = self.low_records = inf
        self._max_bytes = max_bytes
        self._exempt_bytes = self._exempt_count = 0

    @property
    def utilization(self) -> float:
        """1 at the high watermark."""
        return max(
            (self.buffered_bytes - self._exempt_bytes) / self.high_bytes,
            (self.record_count - self._exempt_count) / self.high_records,
        )

    @property
    def watermark_bytes(self) -> tuple[int, int]:
        """The high and the low watermark as sizes, also if they are configured in records."""
        return (
            int(min(self.high_bytes, self.high_records * self.mean_record_bytes)),
            int(min(self.low_bytes, self.low_records * self.mean_record_bytes)),
        )

    def add_log(self, log: Handle) -> None:
        self.logs[log] = None

    def remove_log(self, log: Handle) -> None:
        del self.logs[log]

    def admit_records(self, count: int, size: int) -> None:
        self.buffered_bytes += size
        self.record_count += count
        self.admitted_bytes += size
        self.admitted_count += count
        if size:
            weight = size / min(self.admitted_bytes, size + _MIN_SOURCE_BYTES / 2)
            self.mean_record_bytes = 1 / ((1 - weight) / self.mean_record_bytes + weight * count / size)

    def release_records(self, count: int, size: int, *, are_completed: bool) -> None:
        self.buffered_bytes -= size
        self.record_count -= count
        if are_completed:
            self.completed_count += count

    def set_exempt_records(self, count: int, size: int) -> None:
        """Exclude that many buffered records from the watermarks, though not from the total budget."""
        self._exempt_count, self._exempt_bytes = count, size

    def get_free_capacity(self, max_utilization: float = 1.0) -> tuple[float, float]:
        """Return the bytes and the number of records that fit below `max_utilization`."""
        return (
            self.high_bytes * max_utilization - self.buffered_bytes + self._exempt_bytes,
            self.high_records * max_utilization - self.record_count + self._exempt_count,
        )

    def update_pause_state(self) -> bool:
        """Update `is_full`, and return whether it changed."""
        if self.is_full:
            if (
                self.buffered_bytes - self._exempt_bytes > self.low_bytes
                or self.record_count - self._exempt_count > self.low_records
            ):
                return False
        elif self.utilization < 1:
            return False
        self.is_full = not self.is_full
        self.pause_count += self.is_full
        return True

    def update_watermarks(self, policy: Policy, drained_bytes_per_s: float) -> None:
        """Size a source quota. A slow pod gains nothing by buffering more than it can pass on."""
        budget_bytes = min(self._max_bytes, max(_MIN_SOURCE_BYTES, drained_bytes_per_s * _WORK_AHEAD_S))
        high, low = policy.high_watermark, policy.low_watermark
        self.high_records = high.amount if high.unit == "records" else inf
        self.high_bytes = {
            "share": budget_bytes * high.amount,
            "bytes": min(high.amount, self._max_bytes),
            "records": self._max_bytes * Policy.high_watermark.amount,
        }[high.unit]
        # The low watermark scales with the high one, unless it is configured in the unit being counted.
        ratio = _compute_low_to_high_ratio(high, low)
        is_explicit = low.unit == "bytes" and low.amount < self.high_bytes
        self.low_bytes = low.amount if is_explicit else self.high_bytes * ratio
        self.low_records = low.amount if low.unit == "records" else self.high_records * ratio


def _compute_low_to_high_ratio(high: Watermark, low: Watermark) -> float:
    default_high = Policy.high_watermark.amount
    if low.unit != "share":
        return Policy.low_watermark.amount / default_high
    ratio = low.amount / (high.amount if high.unit == "share" else default_high)
    return min(max(ratio, 1e-9), 0.99)  # Never 0, because an infinite `high_records` times 0 is NaN.


class DeferredKeyQuota:
    """Limits the number of deferred keys over all partitions."""

    def __init__(self, max_key_count: int) -> None:
        self.key_count = 0
        self._max_key_count = max_key_count
        self._partition_count = 0

    def adjust_counts(self, *, keys: int = 0, partitions: int = 0) -> None:
        self.key_count += keys
        self._partition_count += partitions

    def has_capacity(self, partition_key_count: int, share: float) -> bool:
        """Whether a partition with that many keys may add one, using at most `share` of the limit.

        A partition with less than a quarter of its fair share may continue when others fill the quota.
        """
        max_key_count = self._max_key_count * share
        return (
            self.key_count < max_key_count or partition_key_count * 4 * self._partition_count < max_key_count
        )


class MemoryBudget:
    """Each tier has separate quotas for its sources and its internal topics, so none can pause another."""

    def __init__(self, policy: Policy) -> None:
        tier_bytes = policy.budget_bytes / len(policy.topics)
        self.source_quotas = [
            BufferQuota(tier, tier_bytes * _SOURCE_SHARE) for tier in range(len(policy.topics))
        ]
        for quota in self.source_quotas:
            quota.update_watermarks(policy, 0)
        self.quotas = list(self.source_quotas)
        key_bytes = policy.budget_bytes * (1 - _SOURCE_SHARE - _INTERNAL_SHARE)
        self.deferred_key_quota = DeferredKeyQuota(round(key_bytes / _DEFERRED_KEY_BYTES))
        self._budget_bytes = policy.budget_bytes
        self._internal_bytes = tier_bytes * _INTERNAL_SHARE
        self._internal_quotas: dict[tuple[int, str], BufferQuota] = {}

    @property
    def buffered_bytes(self) -> int:
        return sum([quota.buffered_bytes for quota in self.quotas])

    @property
    def spare_bytes(self) -> float:
        """What the buffers and the deferred keys leave unused, below the default high watermark."""
        used_bytes = self.buffered_bytes + self.deferred_key_quota.key_count * _DEFERRED_KEY_BYTES
        return self._budget_bytes * Policy.high_watermark.amount - used_bytes

    @property
    def is_exceeded(self) -> bool:
        return self.buffered_bytes > self._budget_bytes

    def get_internal_quota(self, tier: int, name: str, quota_count: int) -> BufferQuota:
        """Return one of `quota_count` quotas that divide a third of the tier's share for internal topics."""
        if (tier, name) not in self._internal_quotas:
            self.quotas.append(BufferQuota(tier, self._internal_bytes / 3 / max(1, quota_count)))
            self._internal_quotas[tier, name] = self.quotas[-1]
        return self._internal_quotas[tier, name]
