"""The resources that scenarios share: the broker, topics, apps, sidecars and CPU affinity."""

import contextlib
import functools
import itertools
import os
import subprocess
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import psutil

from bench.app import ZERO_LATENCY, App
from bench.records import LiveTraffic, interleave_streams
from tests.fixtures.cluster import Cluster
from tests.fixtures.kafka import Kafka
from tests.fixtures.process import Sidecar, run_command

REPOSITORY_ROOT = Path(__file__).parent.parent
OUTPUT_DIRECTORY = REPOSITORY_ROOT / ".cache" / "bench"
PARTITION_COUNT = 12
MAX_WARM_UP_RUN_COUNT = 20
MAX_COMPILER_CPU_SHARE = 0.05


class Environment(contextlib.ExitStack):
    """Pins the driver and its children to one core. `pinned_launcher` runs a command on the other."""

    def __init__(self, options, report):
        super().__init__()
        self.options = options
        self.report = report
        self.cores = sorted(os.sched_getaffinity(0))
        self.pinned_launcher = ["taskset", "--cpu-list", str(self.cores[0])]
        self.directory = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="bench-")))
        self._path_counter = itertools.count()
        self._backlog_topics = {}

    def start(self):
        self._app_executable = OUTPUT_DIRECTORY / "app"
        source_directory = REPOSITORY_ROOT / "bench" / "go-app"
        subprocess.run(["go", "build", "-o", self._app_executable], cwd=source_directory, check=True)
        os.sched_setaffinity(0, self.cores[-1:])
        # The default garbage collector pauses the broker for 20 to 50 ms, which would dominate each p99.
        cluster = self.enter_context(Cluster(java_options=("-Xms1g", "-Xmx1g", "-XX:+UseZGC")))
        (self.broker,) = cluster.children.values()
        self.kafka = Kafka(cluster.brokers)

    @functools.cached_property
    def certificate_path(self):
        """A PEM file with a self-signed certificate for 127.0.0.1 and its private key."""
        path = self.directory / "app.pem"
        arguments = "req -x509 -newkey rsa:2048 -nodes -subj /CN=app -addext subjectAltName=IP:127.0.0.1"
        subprocess.run(
            ["openssl", *arguments.split(), "-keyout", path, "-out", path], check=True, capture_output=True
        )
        return path

    @functools.cached_property
    def collector(self):
        """An `App` that counts the spans it receives by OTLP over HTTP."""
        return self.enter_context(self.start_app(scheme="otlp"))

    def scale_amount(self, amount):
        """Return a count or a duration, divided by 10 under --quick."""
        return type(amount)(amount / 10) if self.options.quick else amount

    def select_cases(self, cases):
        """Return the items of the mapping `cases` that --cases selects."""
        return [(name, case) for name, case in cases.items() if name in (self.options.cases or cases)]

    def allocate_path(self, stem):
        return self.directory / f"{stem}-{next(self._path_counter)}"

    def allocate_group_id(self):
        return self.kafka.generate_name("group")

    def create_topic(self, partition_count=PARTITION_COUNT):
        return self.kafka.create_unique_topic(
            partitions=partition_count, config={"max.message.bytes": 8 * 2**20}
        )

    def produce_streams(self, topic, *streams, producer_config=None):
        """Produce `streams`, interleaved, and return the record count."""
        streams = [replace(records, count=self.scale_amount(records.count)) for records in streams]
        self.kafka.produce(topic, interleave_streams(streams), producer_config)
        return sum(records.count for records in streams)

    def get_backlog_topic(self, *streams, partition_count=PARTITION_COUNT):
        """Return a topic that contains `streams`. It is cached, since each run has its own offsets."""
        if (streams, partition_count) not in self._backlog_topics:
            topic = self._backlog_topics[streams, partition_count] = self.create_topic(partition_count)
            self.produce_streams(topic, *streams)
            os.sync()  # prevents page cache writeback during a measurement
        return self._backlog_topics[streams, partition_count]

    def start_traffic(self, topic, records, rate_per_s, max_count=None):
        return LiveTraffic(self.kafka, topic, records, rate_per_s, max_count)

    def delete_topics(self):
        """Delete every topic, since stored data and idle partitions slow the broker."""
        self._backlog_topics.clear()
        self.kafka.delete_topics()

    def wait_for_internal_topics(self, group):
        for topic in self.kafka.get_partition_counts(f"{group}."):
            self.kafka.get_end_offsets(topic)  # blocks until each partition has a leader
        # The broker's background work after topic changes competes with the app for CPU. Wait up to 10 s.
        for _ in range(50):
            start_cpu_s = self.broker.get_cpu_time_s()
            time.sleep(0.2)
            if self.broker.get_cpu_time_s() - start_cpu_s < 0.025:
                return

    def warm_up_broker(self, run_workload):
        """Repeat `run_workload` until the JIT compiler of the broker, which dominates a p99, is idle."""
        for _ in range(self.scale_amount(MAX_WARM_UP_RUN_COUNT)):
            started_at, start_cpu_s = time.monotonic(), self._get_compiler_cpu_time_s()
            run_workload()
            cpu_s = self._get_compiler_cpu_time_s() - start_cpu_s
            if cpu_s < MAX_COMPILER_CPU_SHARE * (time.monotonic() - started_at):
                return

    def _get_compiler_cpu_time_s(self):
        cpu_s = 0
        for thread in psutil.Process(self.broker.pid).threads():
            with contextlib.suppress(psutil.NoSuchProcess):
                if "Compiler" in psutil.Process(thread.id).name():
                    cpu_s += thread.user_time + thread.system_time
        return cpu_s

    def start_app(self, behavior=ZERO_LATENCY, scheme="http", port=None):
        certificate_path = self.certificate_path if scheme == "https" else ""
        return App(self._app_executable, self.allocate_path("app"), behavior, scheme, certificate_path, port)

    def start_sidecar(self, *topics, env=None, precreate_topics=True, **settings):
        """Start the installed command on its own core, with one tier per topic and by default a new group.

        `precreate_topics` excludes the one-time creation of internal topics from the measurement.
        """
        settings = {"brokers": self.kafka.brokers, "topics": ",".join(topics)} | settings
        settings["group"] = settings.get("group") or self.allocate_group_id()
        if precreate_topics:
            result = run_command("topics", "--create", env=env, timeout=600, **settings)
            if result.returncode:
                raise ChildProcessError(result.stdout + result.stderr)
            self.wait_for_internal_topics(settings["group"])
        return Sidecar(self.allocate_path("sidecar"), launcher=self.pinned_launcher, env=env, **settings)
