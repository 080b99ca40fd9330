"""Delivery latency, startup time and idle CPU usage."""

import time
from collections import Counter

import psutil

from bench.comparison import (
    compare_programs,
    compute_best_peer_ratio,
    compute_ratio,
    is_selected,
    warm_up_program,
)
from bench.programs import BARE_LIVE, BENTO, DAPR, PARALLEL_CONSUMER, SIDECAR, Job
from bench.records import RecordStream

# The tiers join the group concurrently, so the startup time varies between restarts.
RESTART_COUNT = 8
CPU_PERCENT = "CPU %"
BROKER_CONNECTIONS = "connections per broker"


def measure_latency(environment):
    """Latency from produce to response, and CPU usage, at 1,000 records/s."""
    peers = PARALLEL_CONSUMER, BENTO, DAPR
    if is_selected(environment, PARALLEL_CONSUMER):
        warm_up_program(environment, PARALLEL_CONSUMER)
    environment.warm_up_broker(lambda: _measure_live_latency(environment, SIDECAR))
    entries = [(program, _measure_live_latency) for program in (SIDECAR, *peers, BARE_LIVE)]
    results = compare_programs(environment, "1,000 records/s", entries)
    for percentile in ("p50", "p99"):
        java_ratio = compute_ratio(results, f"{percentile} ms", SIDECAR.name, PARALLEL_CONSUMER.name)
        bento_ratio = compute_ratio(results, f"{percentile} ms", SIDECAR.name, BENTO.name)
        environment.report.check_goal(f"{percentile} / Parallel Consumer", java_ratio, "<", 1)
        environment.report.check_goal(f"{percentile} / Bento", bento_ratio, "≤", 1.1)
    cpu_ratio = compute_best_peer_ratio(results, CPU_PERCENT, SIDECAR, peers, select_best=min)
    environment.report.check_goal("CPU / best peer", cpu_ratio, "≤", 1)


def _measure_live_latency(environment, program):
    topic = environment.create_topic()
    with (
        environment.start_app() as app,
        program.start_job(environment, Job([topic], environment.allocate_group_id(), app)) as process,
    ):
        with environment.start_traffic(topic, RecordStream(), rate_per_s=1000) as traffic:
            app.wait_for_records(1, process)
            warm_at = time.time() + 1
            cpu_percent = _measure_cpu_percent(process, environment.scale_amount(6.0))
        app.wait_for_records(traffic.sent_count, process)
        return {CPU_PERCENT: cpu_percent} | {
            f"p{percentile} ms": app.get_latency_percentile_ms(percentile, stream=0, since=warm_at)
            for percentile in (50, 99)
        }


def measure_idle(environment):
    """Three empty tiers: time to the first delivery, idle CPU usage and broker connections."""
    results = compare_programs(environment, "Three idle tiers", [(SIDECAR, _measure_startup_and_idle)])
    metrics = results.get(SIDECAR.name, {})
    environment.report.check_goal("idle CPU, % of a core", metrics.get("idle CPU %"), "<", 1)
    environment.report.check_goal(BROKER_CONNECTIONS, metrics.get(BROKER_CONNECTIONS), "≤", 8)
    for metric in ("first start s", "slowest restart s"):
        environment.report.check_goal(f"time to first delivery, {metric}", metrics.get(metric), "≤", 2)


def _measure_startup_and_idle(environment, _program):
    """The first start includes the creation of the group's internal topics."""
    topics = [environment.create_topic() for _ in range(3)]
    settings = {"group": environment.allocate_group_id(), "precreate_topics": False}
    startup_times_s = []
    for start_index in range(RESTART_COUNT + 1):
        environment.kafka.produce(topics[0], [RecordStream().build_record(0)])
        with environment.start_app() as app:
            started_at = time.time()
            with environment.start_sidecar(*topics, target=app.url, **settings) as sidecar:
                startup_times_s.append(app.wait_for_records(1, sidecar).first_record_at - started_at)
                if start_index == RESTART_COUNT:
                    idle_percent = _measure_cpu_percent(sidecar, environment.scale_amount(15.0))
                    connection_count = _count_broker_connections(environment, sidecar)
                sidecar.stop()
    return {
        "first start s": startup_times_s[0],
        "slowest restart s": max(startup_times_s[1:]),
        "idle CPU %": idle_percent,
        BROKER_CONNECTIONS: connection_count,
    }


def _count_broker_connections(environment, process):
    """Return the highest number of connections to one broker."""
    connections = psutil.Process(process.pid).net_connections("tcp")
    counts_by_port = Counter(connection.raddr.port for connection in connections if connection.raddr)
    broker_ports = [int(address.rpartition(":")[2]) for address in environment.kafka.brokers.split(",")]
    return max(counts_by_port[port] for port in broker_ports)


def _measure_cpu_percent(process, duration_s):
    """Measure for `duration_s`, after a warm-up of one second."""
    time.sleep(1)
    start_cpu_s = process.get_cpu_time_s()
    time.sleep(duration_s)
    return (process.get_cpu_time_s() - start_cpu_s) / duration_s * 100
