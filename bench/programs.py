"""The programs under test: the sidecar and its peers.

`start_job` returns a context manager for a process that runs the job on a dedicated core.
"""

import contextlib
import functools
import os
import shutil
import subprocess
import sys
import time
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from string import Template

from bench.app import App
from bench.environment import REPOSITORY_ROOT
from tests.fixtures import maven
from tests.fixtures.child import ChildProcess
from tests.fixtures.ports import find_free_port
from tests.fixtures.process import build_environment

PEERS_DIRECTORY = Path(__file__).with_name("peers")
BENTO_TRACER = "open_telemetry_collector"
SIDECAR_EXECUTABLE = Path(sys.executable).with_name("sidecar")


@dataclass(frozen=True)
class Job:
    topics: list[str]
    group: str
    app: App
    batch_size: int = 1
    record_bytes: int = 1024

    def build_variables(self, environment):
        return {
            "BROKERS": environment.kafka.brokers,
            "TOPICS": ",".join(self.topics),
            "GROUP": self.group,
            "URL": self.app.url,
            "BATCH_SIZE": str(self.batch_size),
            "RECORD_BYTES": str(self.record_bytes),
            "CA_FILE": str(environment.certificate_path),
        }


def build_otlp_variables(environment):
    return {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{environment.collector.port}"}


@dataclass(frozen=True)
class Program:
    name: str
    is_ordered: bool = False
    is_traced: bool = False
    """Whether it exports every span to `Environment.collector`."""
    is_installed = True

    def is_warm(self, environment, scheme):
        """By default, the unmeasured start of each run is a sufficient warm-up."""
        return True


@dataclass(frozen=True)
class Sidecar(Program):
    """The sidecar at default settings, plus `env`, in which $URL expands to the app's URL."""

    name: str = "sidecar"
    is_ordered: bool = True
    env: dict[str, str] = field(default_factory=dict)

    def start_job(self, environment, job):
        variables = job.build_variables(environment)
        env = {name: Template(value).substitute(variables) for name, value in self.env.items()}
        if self.is_traced:
            env |= build_otlp_variables(environment)
        if job.app.url.startswith("https"):
            env["SIDECAR_CA_FILE"] = environment.certificate_path
        return environment.start_sidecar(
            *job.topics, group=job.group, target=job.app.url, batch=job.batch_size, env=env
        )


@dataclass(frozen=True)
class SharedGroupSidecar(Program):
    """Runs `executable` at default settings, in one group per topic. For workloads without failures.

    Release 0.1.0 creates six internal partitions per source partition and group; thousands slow the broker.
    The group's offsets are deleted after each run.
    """

    name: str = "sidecar"
    is_ordered: bool = True
    executable: Path = SIDECAR_EXECUTABLE

    @contextlib.contextmanager
    def start_job(self, environment, job):
        group = f"group-of-{job.topics[0]}"
        env = build_environment(
            brokers=environment.kafka.brokers,
            topics=",".join(job.topics),
            group=group,
            target=job.app.url,
            batch=job.batch_size,
            ca_file=environment.certificate_path if job.app.url.startswith("https") else None,
            listen=f"127.0.0.1:{find_free_port()}",
        )
        if not environment.kafka.get_partition_counts(f"{group}."):
            subprocess.run(
                [self.executable, "topics", "--create"], env=env, stdout=subprocess.DEVNULL, check=True
            )
            environment.wait_for_internal_topics(group)
        command = [*environment.pinned_launcher, self.executable, "run"]
        with ChildProcess(command, environment.allocate_path("sidecar"), env) as sidecar:
            yield sidecar
            sidecar.stop()
        environment.kafka.admin.delete_consumer_groups([group])[group].result()


@dataclass(frozen=True)
class ParallelConsumer(Program):
    fetch_wait_ms: int = 500

    def is_warm(self, environment, scheme):
        run_time_s = _get_jvm(environment, self.is_traced).run_time_s
        return environment.options.quick or (
            run_time_s.total() > 20 and run_time_s[self.is_ordered, scheme] > 5
        )

    @contextlib.contextmanager
    def start_job(self, environment, job):
        jvm = _get_jvm(environment, self.is_traced)
        started_at = time.monotonic()
        jvm.resume()
        jvm.send_command(
            environment.kafka.brokers,
            job.group,
            ",".join(job.topics),
            job.app.url,
            "KEY" if self.is_ordered else "UNORDERED",
            environment.certificate_path,
            self.fetch_wait_ms,
        )
        try:
            yield jvm
        finally:
            jvm.run_time_s[self.is_ordered, job.app.url.partition(":")[0]] += time.monotonic() - started_at
            jvm.send_command("stop")
            jvm.wait_for_log(f"stopped {job.group}", 60)
            jvm.suspend()


class Jvm(ChildProcess):
    """The JVM for all traced or all untraced runs of Parallel Consumer. It is suspended between them."""

    def __init__(self, environment, is_traced):
        self.run_time_s = Counter()
        source_directory = PEERS_DIRECTORY / "parallel-consumer"
        class_directory = environment.allocate_path("classes")
        jars = maven.resolve_classpath(source_directory / "pom.xml")
        subprocess.run(
            ["javac", "-cp", jars, "-d", class_directory, source_directory / "Peer.java"], check=True
        )
        flags = [
            # The default heap grows by gigabytes, and the page faults cost about 20% of the throughput.
            "-Xmx512m",
            "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
            # Otherwise it logs an error for each failed request.
            "-Dorg.slf4j.simpleLogger.log.io.confluent.parallelconsumer.vertx=off",
            "-Dvertx.disableDnsResolver=true",
        ]
        env = dict(os.environ)
        if is_traced:
            [agent] = Path(maven.resolve_classpath(source_directory / "agent.pom.xml")).parent.glob("*.jar")
            flags += [f"-javaagent:{agent}", "-Dotel.metrics.exporter=none", "-Dotel.logs.exporter=none"]
            env |= build_otlp_variables(environment)
        command = [*environment.pinned_launcher, "java", *flags, "-cp", f"{jars}:{class_directory}", "Peer"]
        super().__init__(command, environment.allocate_path("jvm"), env, stdin=subprocess.PIPE)

    def send_command(self, *fields):
        self.process.stdin.write("\t".join(map(str, fields)).encode() + b"\n")
        self.process.stdin.flush()


@functools.cache
def _get_jvm(environment, is_traced):
    return environment.enter_context(Jvm(environment, is_traced))


@dataclass(frozen=True)
class Bento(Program):
    name: str = "bento"
    max_in_flight: int = 4  # higher values are slower with a zero-latency app
    config_file: str = "bento.yaml"

    @property
    def is_installed(self):
        """A custom build may omit the tracer."""
        if not shutil.which("bento"):
            return False
        return not self.is_traced or BENTO_TRACER in subprocess.getoutput("bento list tracers")

    def start_job(self, environment, job):
        command = [*environment.pinned_launcher, "bento", "-c", PEERS_DIRECTORY / self.config_file]
        if self.is_traced:
            command += [
                "--set",
                f"tracer.{BENTO_TRACER}.http.-.address=127.0.0.1:{environment.collector.port}",
            ]
        env = os.environ | job.build_variables(environment) | {"MAX_IN_FLIGHT": str(self.max_in_flight)}
        return ChildProcess(command, environment.allocate_path("bento"), env)


@dataclass(frozen=True)
class BentoWithRetryTopics(Bento):
    max_in_flight: int = 256
    config_file: str = "bento-retries.yaml"

    def start_job(self, environment, job):
        for delay in ("5s", "2m"):
            environment.kafka.create_topic(f"{job.group}.retry.{delay}")
        return super().start_job(environment, job)


@dataclass(frozen=True)
class Dapr(Program):
    name: str = "dapr"
    is_ordered: bool = True
    is_installed = bool(shutil.which("daprd"))

    def start_job(self, environment, job):
        resource_directory = environment.allocate_path("resources")
        resource_directory.mkdir()
        config_path = environment.allocate_path("config")
        variables = job.build_variables(environment) | {
            "SAMPLING_RATE": int(self.is_traced),
            "COLLECTOR": f"127.0.0.1:{environment.collector.port}" if self.is_traced else "",
        }
        for name, path in (("resources", resource_directory / "resources.yaml"), ("config", config_path)):
            template = Template((PEERS_DIRECTORY / "dapr" / f"{name}.yaml").read_text())
            path.write_text(template.substitute(variables))
        flags = {
            "app-id": "bench",
            "app-port": job.app.port,
            "config": config_path,
            "resources-path": resource_directory,
            "disable-init-endpoints": "config,subscribe",
            "dapr-listen-addresses": "127.0.0.1",
            "dapr-internal-grpc-listen-address": "127.0.0.1",
            "dapr-http-port": find_free_port(),
            "dapr-grpc-port": find_free_port(),
            "enable-metrics": "false",
            "log-level": "warn",
        }
        arguments = [f"--{name}={value}" for name, value in flags.items()]
        # Without DAPR_HOST_IP, daprd detects its address by dialing an external one.
        env = os.environ | {"DAPR_HOST_IP": "127.0.0.1"}
        return ChildProcess(
            [*environment.pinned_launcher, "daprd", *arguments], environment.allocate_path("dapr"), env
        )


@dataclass(frozen=True)
class PythonPeer(Program):
    """Runs `module` from bench/peers."""

    module: str = ""
    max_in_flight: int = 64
    batch_format: str = ""

    def start_job(self, environment, job):
        command = [*environment.pinned_launcher, sys.executable, "-m", f"bench.peers.{self.module}"]
        variables = {"MAX_IN_FLIGHT": str(self.max_in_flight), "BATCH_FORMAT": self.batch_format}
        env = os.environ | job.build_variables(environment) | variables
        return ChildProcess(command, environment.allocate_path(self.module), env, cwd=REPOSITORY_ROOT)


SIDECAR = Sidecar()
SIDECAR_LINES = Sidecar("sidecar, ndjson", env={"SIDECAR_BATCH_FORMAT": "ndjson"})
SIDECAR_STREAM = Sidecar("sidecar, gRPC stream", env={"SIDECAR_GRPC_STREAM": "true"})
PARALLEL_CONSUMER = ParallelConsumer("parallel-consumer")
PARALLEL_CONSUMER_BY_KEY = ParallelConsumer("parallel-consumer-by-key", is_ordered=True)
BENTO = Bento()
BENTO_LINES = Bento(config_file="bento-batches.yaml")
BENTO_EVENTS = Bento("bento-events", config_file="bento-events.yaml")
DAPR = Dapr()
HTTP_PEERS = PARALLEL_CONSUMER, PARALLEL_CONSUMER_BY_KEY, BENTO, DAPR
# Minimal clients with no delivery guarantees, which give upper bounds on throughput.
BARE_HTTP = PythonPeer("bare-http", module="bare_http")
BARE_SINGLES = PythonPeer("bare-singles", module="bare_singles")
BARE_LIVE = PythonPeer("bare-live", module="bare_live")
BARE_STREAM = PythonPeer("bare-stream", module="bare_stream")
BARE_LINES = PythonPeer("bare-lines", module="bare_batches", batch_format="lines")
BARE_EVENTS = PythonPeer("bare-events", module="bare_batches", batch_format="events")
