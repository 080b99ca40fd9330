"""Makes the source partitions of one tier take turns while several have a backlog.

The Kafka client fills its prefetch from the same partition every time, and reads the next one only when
that has no more records. So a partition that has had its quantum waits until the others have too.
"""

from math import inf

from sidecar.core.model.memory_budget import MIB, BufferQuota
from sidecar.core.model.tuning import FETCH_TURN_S, OBSERVATION_TTL_S, STEP_S
from sidecar.core.partition.log import PartitionLog


class FetchRoundRobin:
    def __init__(self, quota: BufferQuota) -> None:
        self._quota = quota
        self.waiting_logs: dict[PartitionLog, None] = {}
        self._fetched_bytes: dict[PartitionLog, int] = {}
        self._skipped_logs: set[PartitionLog] = set()
        self._skipped_until = self._progressed_at = self._ticked_at = -inf
        self._quantum_bytes = float(MIB)
        self._bytes_at_fetch = self._bytes_at_tick = 0

    def handle_fetch(self, log: PartitionLog, now: float) -> list[PartitionLog]:
        """Return the logs that stop waiting."""
        new_bytes, self._bytes_at_fetch = (
            self._quota.admitted_bytes - self._bytes_at_fetch,
            self._quota.admitted_bytes,
        )
        self._fetched_bytes[log] = self._fetched_bytes.get(log, 0) + new_bytes
        if log.unread_count:
            self._progressed_at = now
            if self._fetched_bytes[log] < self._quantum_bytes:
                return []
            self.waiting_logs[log] = None
        if self.waiting_logs and not any(map(self._has_turn_left, self._quota.logs)):
            return self._start_round()
        return []

    def run_tick(self, now: float) -> None:
        quota = self._quota
        bytes_per_s = (quota.admitted_bytes - self._bytes_at_tick) / max(now - self._ticked_at, STEP_S)
        self._bytes_at_tick, self._ticked_at = quota.admitted_bytes, now
        # Each partition has two logs in this quota: its source and its inbox.
        share_bytes = quota.high_bytes / max(1, len(quota.logs) // 2)
        self._quantum_bytes = max(MIB, share_bytes, bytes_per_s * FETCH_TURN_S)
        if len(self._fetched_bytes) > len(quota.logs):
            self._start_round()  # Forgets the partitions that were removed.
        if now >= self._skipped_until:
            self._skipped_logs.clear()
        if quota.is_full:
            self._progressed_at = now
        elif self.waiting_logs and now - self._progressed_at > FETCH_TURN_S:
            # No partition with a backlog returned records: a leader is unavailable or a transaction is open.
            self._skipped_logs = set(filter(self._has_turn_left, quota.logs))
            self._skipped_until = now + OBSERVATION_TTL_S
            self._start_round()

    def _has_turn_left(self, log: PartitionLog) -> bool:
        is_passed_over = log in self.waiting_logs or log in self._skipped_logs
        return not is_passed_over and log.unread_count > 0 and log.owner.can_fetch(log)

    def _start_round(self) -> list[PartitionLog]:
        logs, self.waiting_logs = list(self.waiting_logs), {}
        self._fetched_bytes.clear()
        return logs
