"""The relay's two loops: one reconnects and publishes while it holds the lease, the other counts rows."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager

from sidecar.config.outbox import OutboxSettings
from sidecar.outbox.connection import connect_database
from sidecar.outbox.database import DatabaseError
from sidecar.outbox.leader_session import LeaderSession, SpanRecorder
from sidecar.outbox.lease import Lease, LeaseLostError
from sidecar.outbox.producer import BrokerError, OutboxProducer
from sidecar.outbox.state import RelayState
from sidecar.outbox.table import OutboxTable

log = logging.getLogger(__name__)

_RETRY_DELAY_S = 0.25
_BROKER_PROBE_INTERVAL_S = 5.0
_MIN_COUNT_INTERVAL_S = 1.0
_COUNT_RETRY_DELAY_S = 5.0
_COUNT_DUTY_CYCLE = 0.03
"""The maximum fraction of time spent counting rows, at any table size."""


class Relay:
    """`run_publish_loop` and `run_count_loop` each block their own thread until `stop_event` is set."""

    def __init__(self, settings: OutboxSettings, record_span: SpanRecorder | None) -> None:
        self.state = RelayState()
        self.stop_event = threading.Event()
        self._settings = settings
        self._record_span = record_span
        self._lease = Lease(settings.outbox_lease_s)
        self._next_probe_at = 0.0

    def run_publish_loop(self) -> None:
        """Raises SetupError for an error that requires an operator, and retries after any other."""
        while not self.stop_event.is_set():
            try:
                with self._open_table() as table:
                    table.verify_schema()
                    self._set_dependency_error("database", None)
                    with closing(OutboxProducer(self._settings)) as producer:
                        # The broker is checked first, so a relay that cannot reach it never takes the lease.
                        self._wait_for_producer(producer)
                        if self._wait_for_lease(table, producer):
                            self._run_leader_session(table, producer)
            except DatabaseError as error:
                self._set_dependency_error("database", str(error))
            except BrokerError as error:
                self._set_dependency_error("broker", str(error))
            except LeaseLostError:
                log.warning("Lost the lease: it expired during a stall, and another relay acquired it.")
            self.stop_event.wait(_RETRY_DELAY_S)

    def run_count_loop(self) -> None:
        while not self.stop_event.is_set():
            try:
                with self._open_table() as table:
                    while not self.stop_event.is_set():
                        started_at = time.monotonic()
                        self.state.row_counts = table.count_rows()
                        duration_s = time.monotonic() - started_at
                        self.stop_event.wait(max(_MIN_COUNT_INTERVAL_S, duration_s / _COUNT_DUTY_CYCLE))
            except DatabaseError as error:
                log.warning("Cannot count the outbox rows, so no held key is released: %s", error)
                self.state.row_counts = None
                self.stop_event.wait(_COUNT_RETRY_DELAY_S)

    @contextmanager
    def _open_table(self) -> Iterator[OutboxTable]:
        with closing(connect_database(self._settings.outbox_url.get_secret_value())) as database:
            yield OutboxTable(database)

    def _wait_for_producer(self, producer: OutboxProducer) -> None:
        for topic, *_ in self._settings.topics:
            if error := producer.verify_topic(topic):
                log.warning("Rows for a topic in SIDECAR_TOPICS will fail: %s", error)
        self.stop_event.wait(producer.ready_at - time.monotonic())
        self._set_dependency_error("broker", None)

    def _wait_for_lease(self, table: OutboxTable, producer: OutboxProducer) -> bool:
        """Return False if the relay is stopped first."""
        while not self._lease.try_acquire(table):
            if self.stop_event.wait(_RETRY_DELAY_S):
                return False
            self._probe_broker(producer)
        return True

    def _run_leader_session(self, table: OutboxTable, producer: OutboxProducer) -> None:
        log.info("Acquired the lease. This relay is publishing.")
        self.state.is_leader = True
        try:
            session = LeaderSession(
                self._settings, self.state, table, producer, self._lease, self._record_span
            )
            while not self.stop_event.is_set():
                session.run_step()
                self._probe_broker(producer)
        finally:
            self.state.is_leader = False
        # Not in `finally`: after an error a write may still be in flight, so the lease must expire instead.
        table.release_lease(self._lease.holder)

    def _probe_broker(self, producer: OutboxProducer) -> None:
        """Keeps the readiness probe accurate while there is nothing to publish."""
        if time.monotonic() >= self._next_probe_at:
            producer.verify_topic(self._settings.topics[0][0])
            self._next_probe_at = time.monotonic() + _BROKER_PROBE_INTERVAL_S

    def _set_dependency_error(self, dependency: str, error: str | None) -> None:
        if error != self.state.error_by_dependency[dependency]:
            if error:
                log.warning("Waiting for the %s: %s", dependency, error)
            else:
                log.info("Connected to the %s.", dependency)
        self.state.error_by_dependency[dependency] = error
