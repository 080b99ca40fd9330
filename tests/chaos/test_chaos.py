"""Three brokers, three sidecars and an app, killed and suspended in turn while commands are issued."""

import contextlib
import random
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests import guarantees
from tests.fixtures.child import ChildProcess
from tests.fixtures.history import add_stored_records
from tests.fixtures.kafka import Kafka
from tests.fixtures.ports import find_free_port
from tests.fixtures.process import Sidecar, run_command
from tests.fixtures.wait import wait_until
from tests.guarantees import DeliveryAttempt, History

GROUP = "chaos"
SESSION_TIMEOUT_S = 6
FAULTS = [(action, component) for component in ("sidecar", "broker", "app") for action in ("kill", "suspend")]
COMMANDS = [
    ("retry", "--all"),
    ("skip", "--key", "7"),
    ("skip", "--key", "57", "--all"),
    ("pause",),
    ("pause", "--topic", "bulk"),
    ("pause", "--route", "main"),
    ("group", "drain"),
]
# The group is rewound once, after the fault with this index.
REWIND_FAULT_INDEX = 2
# Broker failures are detected sooner than by default, so that one run can inject many faults.
BROKER_PROPERTIES = {
    "broker.session.timeout.ms": 4000,
    "broker.heartbeat.interval.ms": 500,
    "replica.lag.time.max.ms": 5000,
}


class Deployment(contextlib.ExitStack):
    def __init__(self, cluster, output_directory):
        super().__init__()
        self.cluster, self.output_directory = cluster, output_directory
        self.journal_path = output_directory / "journal"
        self.port = find_free_port()
        self.random = random.Random(1)

    def start_app(self):
        command = [sys.executable, "-m", "tests.chaos.app", str(self.port), self.journal_path]
        self.app = self.enter_context(ChildProcess(command, self.output_directory / "app.log"))

    def start_sidecar(self, index):
        settings = {
            "brokers": self.cluster.brokers,
            "group": GROUP,
            "topics": "urgent,bulk",
            "target": f"http://127.0.0.1:{self.port}/",
            "retry_delays": "1s,3s,10s",
            "congestion": "2000..10000,1000000..2000000",
            "kafka_session_timeout_ms": SESSION_TIMEOUT_S * 1000,
        }
        return self.enter_context(Sidecar(self.output_directory / f"sidecar-{index}.log", **settings))

    def inject_fault(self, action, component):
        """Apply `action` to one instance of `component`, wait until the failure is detected, and undo it."""
        index = self.random.randrange(3)
        child = {
            "sidecar": self.sidecars[index],
            "broker": self.cluster.children[index + 1],
            "app": self.app,
        }[component]
        print(f"{action} {component}", flush=True)
        getattr(child, action)()
        time.sleep(2 if component == "app" else SESSION_TIMEOUT_S + 2)
        if action == "suspend":
            child.resume()
        elif component == "sidecar":
            self.sidecars[index] = self.start_sidecar(index)
        elif component == "broker":
            self.cluster.restart(index + 1)
        else:
            self.start_app()

    def issue_command(self, *args):
        """Return whether it succeeded, which it need not while a broker is down."""
        return run_command(*args, env=self.sidecars[0].env, timeout=180).returncode == 0

    def rewind_group(self):
        """Kill every sidecar. The command is refused until their sessions have expired."""
        for sidecar in self.sidecars:
            sidecar.kill()
        args = "group", "rewind", "--to", "unprocessed"
        wait_until(lambda: self.issue_command(*args), 120, "`sidecar group rewind`")
        self.sidecars = [self.start_sidecar(index) for index in range(3)]

    def wait_for_journal_size(self, size_bytes):
        wait_until(lambda: self.journal_path.stat().st_size > size_bytes, 120, "deliveries")

    def read_attempts(self):
        for line in self.journal_path.read_text().splitlines():
            topic, partition, offset, attempt, status, timestamp = line.split()
            yield DeliveryAttempt(
                (sys.intern(topic), int(partition), int(offset)),
                int(attempt),
                float(timestamp),
                float(timestamp),
                status == "200",
            )


@pytest.mark.timeout(1800)
@pytest.mark.parametrize(
    ("record_count", "round_count"),
    [pytest.param(60_000, 1, id="short"), pytest.param(1_000_000, 4, id="full")],
)
@pytest.mark.long
def test_faults_cause_no_loss_and_keep_the_key_order(create_cluster, tmp_path, record_count, round_count):
    with (
        create_cluster(nodes=3, properties=BROKER_PROPERTIES) as cluster,
        Deployment(cluster, tmp_path) as deployment,
    ):
        kafka = Kafka(cluster.brokers, {"log_level": 0})
        topics = [kafka.create_topic(name, partitions=6) for name in ("urgent", "bulk")]
        deployment.start_app()
        deployment.sidecars = [deployment.start_sidecar(index) for index in range(3)]
        for sidecar in deployment.sidecars:
            sidecar.wait_until_ready()

        faults = [*deployment.random.sample(FAULTS, len(FAULTS)) for _ in range(round_count)]
        commands = [*deployment.random.sample(COMMANDS, len(COMMANDS)) for _ in range(round_count)]
        records_per_fault = record_count // (len(faults) + 1) // 2 + 1
        command_results = []
        with ThreadPoolExecutor(3) as pool:
            for index, fault in enumerate([*faults, None]):
                min_journal_bytes = deployment.journal_path.stat().st_size + records_per_fault * 8
                produce_futures = [
                    pool.submit(_produce_records, kafka, topic, records_per_fault) for topic in topics
                ]
                # Inject the fault while records are being delivered.
                deployment.wait_for_journal_size(min_journal_bytes)
                if fault:
                    command = commands[index % len(commands)]
                    command_future = pool.submit(deployment.issue_command, *command)
                    deployment.inject_fault(*fault)
                    command_results.append(command_future.result())
                    if command[0] in ("pause", "group"):
                        wait_until(lambda: deployment.issue_command("resume"), 120, "`sidecar resume`")
                if index == REWIND_FAULT_INDEX:
                    deployment.rewind_group()
                for future in produce_futures:
                    future.result()
        wait_until(lambda: _is_drained(cluster, deployment, topics), 300, "the drain")

        history = History(attempts=list(deployment.read_attempts()))
        add_stored_records(history, Kafka(cluster.brokers), GROUP, topics)
    print(
        f"{len(history.ordering_keys):,} records, {len(faults)} faults, "
        f"{len(history.dead_letters)} dead letters, {history.duplicate_count:,} duplicates"
    )
    assert len(history.ordering_keys) >= record_count
    assert any(command_results)
    guarantees.check_no_loss(history)
    # A record that is skipped before the app has seen it has no position in its key's order.
    history.ordering_keys |= dict.fromkeys(history.dead_letters.keys() - history.group_by_origin().keys())
    guarantees.check_key_order(history)
    print("No record was lost or delivered out of order.")


def _produce_records(kafka, topic, count):
    records = ((b"%d" % (index % 5000), bytes(100)) for index in range(count))
    kafka.produce(
        topic, records, {"enable.idempotence": True, "socket.timeout.ms": 5000, "request.timeout.ms": 4000}
    )


def _is_drained(cluster, deployment, topics):
    for sidecar in deployment.sidecars:
        assert sidecar.is_running, sidecar.log[-3000:]
    snapshots = [
        sidecar.get_status()["flow"] for sidecar in deployment.sidecars if sidecar.get("/readyz")[0] == 200
    ]
    if sum(tier["lanes"] for snapshot in snapshots for tier in snapshot["tiers"]) != 12:
        return False
    if any(snapshot["detoured_keys"] or snapshot["buffered_bytes"] for snapshot in snapshots):
        return False
    kafka = Kafka(cluster.brokers, {"log_level": 0})
    return not any(kafka.get_lag(GROUP, topic) for topic in topics)
