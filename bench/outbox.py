"""The outbox on PostgreSQL: the drain rate, the commit-to-broker latency and the app's commit rate."""

import contextlib
import os
import re
import statistics
import subprocess
import time

import psycopg
from confluent_kafka import Producer

from tests.fixtures.process import Sidecar
from tests.outbox.outbox_client import OutboxClient
from tests.outbox.postgres import start_postgres

RATE_PER_S = 500
BACKLOG_ROWS = 15_000
ROW_BY_ROW_COUNT = 500
VALUE_BYTES = 256
KEY_COUNT = 1000
PRIORITIES = "payment.*=1,*=2"
INSERT = "insert into sidecar_outbox (type, key, value) values ('payment.made', %s, %s)"

CLIENT_COUNT = 16
FLUSH_DELAYS_US = {"local disk": 0, "2 ms flush": 2000}
PGBENCH_SCRIPT = rf"""\set account random(1, {KEY_COUNT})
begin;
insert into payments (account, cents) values (:account, 1250);
insert into sidecar_outbox (type, key, value)
    values ('payment.made', 'payer-' || :account, convert_to(repeat('x', {VALUE_BYTES}), 'UTF8'));
commit;
"""
TRIGGER_CASE = "NOTIFY trigger of release 0.1.0, no relay"
BASELINE_CASE = "no trigger, no relay"
RELAY_CASE = "table upgraded by a running relay"


def main(environment):
    with start_postgres() as postgres:
        report_drain_rates(environment, postgres)
        report_latencies(environment, postgres)
    # As in production, the broker and the relay take no CPU time from the database.
    with contextlib.ExitStack() as stack:
        with pin_to_core(environment.cores[0]):
            postgres = stack.enter_context(start_postgres())
        report_commit_rates(environment, postgres)


def report_drain_rates(environment, postgres):
    row_count = environment.scale_amount(BACKLOG_ROWS)
    measure_drain_rate(environment, reset_outbox(postgres, row_count))  # warms up the broker
    loop_rate = measure_row_by_row_rate(environment, reset_outbox(postgres, ROW_BY_ROW_COUNT))
    relay_rate = measure_drain_rate(environment, reset_outbox(postgres, row_count))
    single_key_rate = measure_drain_rate(environment, reset_outbox(postgres, row_count, key_count=1))
    large_backlog_rate = measure_drain_rate(environment, reset_outbox(postgres, 10 * row_count))
    large_value_rate = measure_drain_rate(environment, reset_outbox(postgres, row_count, value_bytes=20_000))
    rates = {
        "row-by-row loop": loop_rate,
        "relay": relay_rate,
        "relay, one key": single_key_rate,
        "relay, ten times the backlog": large_backlog_rate,
        "relay, 20 KB values": large_value_rate,
    }
    report = environment.report
    report.add_table("Draining a backlog", {name: {"rows/s": rate} for name, rate in rates.items()})
    report.check_goal("rows/s relative to the row-by-row loop", relay_rate / loop_rate, "≥", 10)
    report.check_goal("relative rows/s at ten times the backlog", large_backlog_rate / relay_rate, "≥", 0.8)


def report_latencies(environment, postgres):
    scale_amount = environment.scale_amount

    def measure_steady_latency():
        return measure_latency(environment, reset_outbox(postgres), RATE_PER_S, scale_amount(8.0))

    environment.warm_up_broker(measure_steady_latency)
    runs = [measure_steady_latency() for _ in range(environment.options.runs)]
    steady = {name: statistics.median(run[name] for run in runs) for name in runs[0]}
    backlog_outbox = reset_outbox(postgres, 10 * scale_amount(BACKLOG_ROWS))
    urgent = measure_latency(environment, backlog_outbox, 50, scale_amount(2.0))
    latencies = {f"{RATE_PER_S} rows/s": steady, "urgent, behind a backlog": urgent}
    environment.report.add_table("From before the commit to the broker's log", latencies, runs)
    environment.report.check_goal(
        f"commit to broker at {RATE_PER_S} rows/s, p99 ms", steady["p99 ms"], "<", 20
    )
    # One connection commits the rows, so a disk that needs over 2 ms for a flush lowers the load.
    environment.report.check_goal("committed rows/s", steady["rows/s"], "≥", 0.95 * RATE_PER_S)


def report_commit_rates(environment, postgres):
    """Every case inserts the same rows. The goal's ratio includes the relay's load on the database."""
    runs = {
        case: {disk: [] for disk in FLUSH_DELAYS_US} for case in (TRIGGER_CASE, BASELINE_CASE, RELAY_CASE)
    }
    for _ in range(environment.options.runs):
        for case, rates_by_disk in runs.items():
            with prepare_commit_case(environment, postgres, case) as outbox:
                for disk, rates in rates_by_disk.items():
                    rates.append(measure_commit_rate(environment, outbox, FLUSH_DELAYS_US[disk]))
    medians = {case: {disk: statistics.median(runs[case][disk]) for disk in runs[case]} for case in runs}
    environment.report.add_table(f"The app's commits/s, {CLIENT_COUNT} connections", medians, runs)
    for disk in FLUSH_DELAYS_US:
        ratio = medians[RELAY_CASE][disk] / medians[BASELINE_CASE][disk]
        environment.report.check_goal(f"commit rate / rate without the trigger, {disk}", ratio, "≥", 0.9)


@contextlib.contextmanager
def prepare_commit_case(environment, postgres, case):
    """Yield an outbox that starts with the first release's schema."""
    outbox = create_empty_schema(postgres).apply_first_release_schema()
    outbox.execute("create table payments (id bigserial primary key, account integer, cents integer)")
    if case == BASELINE_CASE:
        outbox.execute("drop trigger sidecar_outbox_notify on sidecar_outbox")
    if case != RELAY_CASE:
        yield outbox
        return
    with start_relay(environment, outbox, environment.create_topic(1), launcher=()) as relay:
        relay.wait_until(lambda: not outbox.count_triggers(), description="the schema upgrade")
        yield outbox
        outbox.wait_for_row_count(0)


@contextlib.contextmanager
def pin_to_core(core):
    """Run this thread, and the threads and processes that it starts in the block, on `core`."""
    original_cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [core])
    try:
        yield
    finally:
        os.sched_setaffinity(0, original_cores)


def create_empty_schema(postgres):
    """Drops the previous tables, because their autovacuum would run during the next measurement."""
    outbox = OutboxClient(postgres.get_url())
    outbox.execute("drop schema public cascade; create schema public")
    return outbox


def reset_outbox(postgres, row_count=0, key_count=KEY_COUNT, value_bytes=VALUE_BYTES):
    outbox = create_empty_schema(postgres).apply_schema()
    if row_count:
        outbox.insert_sequence(row_count, key_count, padding_bytes=value_bytes)
    outbox.execute("checkpoint")  # prevents a checkpoint during the measurement
    return outbox


def start_relay(environment, outbox, *topics, launcher=None):
    return Sidecar(
        environment.allocate_path("relay"),
        args=("outbox", "run"),
        launcher=environment.pinned_launcher if launcher is None else launcher,
        outbox_url=outbox.url,
        brokers=environment.kafka.brokers,
        topics=",".join(topics),
        priorities=PRIORITIES,
    )


def count_records(environment, topic):
    return sum(environment.kafka.get_end_offsets(topic).values())


def measure_commit_rate(environment, outbox, flush_delay_us):
    """Runs pgbench on the database's core. `commit_delay` emulates a slower WAL flush."""
    url = f"{outbox.url}%20-ccommit_siblings%3D0%20-ccommit_delay%3D{flush_delay_us}"
    duration_s = max(1, environment.scale_amount(2))
    command = ["pgbench", "-n", "-Mprepared", f"-c{CLIENT_COUNT}", f"-T{duration_s}", "-f-", url]
    output = subprocess.check_output(
        [*environment.pinned_launcher, *command], input=PGBENCH_SCRIPT, text=True, timeout=60
    )
    return float(re.search(r"^tps = ([\d.]+)", output, re.MULTILINE)[1])


def measure_drain_rate(environment, outbox):
    """Measures from the first record at the broker to the last, which excludes the process start."""
    topic, row_count = environment.create_topic(), outbox.count_rows()
    with start_relay(environment, outbox, topic) as relay:
        initial_count = relay.wait_until(lambda: count_records(environment, topic))
        started_at = time.monotonic()
        relay.wait_until(lambda: count_records(environment, topic) >= row_count, timeout=60)
        duration_s = time.monotonic() - started_at
        outbox.wait_for_row_count(0)
    assert count_records(environment, topic) == row_count, "a row was duplicated"
    return (row_count - initial_count) / duration_s


def measure_row_by_row_rate(environment, outbox):
    """Selects, produces, flushes and deletes one row at a time, on the relay's core."""
    topic = environment.create_topic()
    select_oldest = "select id, key, value from sidecar_outbox where not held order by id limit 1"
    with pin_to_core(environment.cores[0]), psycopg.connect(outbox.url, autocommit=True) as connection:
        producer = Producer(environment.kafka.config | {"linger.ms": 0, "acks": "all"})
        producer.list_topics(topic, timeout=30)
        started_at = time.monotonic()
        while row := connection.execute(select_oldest).fetchone():
            row_id, key, value = row
            producer.produce(topic, value, key)
            producer.flush()
            connection.execute("delete from sidecar_outbox where not held and id = %s", [row_id])
        duration_s = time.monotonic() - started_at
    return count_records(environment, topic) / duration_s


def measure_latency(environment, outbox, rate_per_s, duration_s):
    """Commits rows of the highest tier one at a time. The broker timestamps each as it appends it."""
    high_topic = environment.kafka.create_unique_topic(
        partitions=12, config={"message.timestamp.type": "LogAppendTime"}
    )
    warmup_count = rate_per_s // 2
    row_count = warmup_count + round(rate_per_s * duration_s)
    with (
        start_relay(environment, outbox, high_topic, environment.create_topic()) as relay,
        psycopg.connect(outbox.url, autocommit=True) as connection,
    ):
        connection.execute(INSERT, ["first", b"0"])
        relay.wait_until(lambda: count_records(environment, high_topic), description="the first record")
        started_at = time.monotonic()
        for index in range(row_count):
            time.sleep(max(0, started_at + index / rate_per_s - time.monotonic()))
            timestamp = b"%f" % (time.time() if index >= warmup_count else 0)
            connection.execute(INSERT, [f"payer-{index % KEY_COUNT}", timestamp.ljust(VALUE_BYTES)])
        actual_rate_per_s = row_count / (time.monotonic() - started_at)
        relay.wait_until(lambda: count_records(environment, high_topic) > row_count)
    timestamps = [
        (float(record.value), record.timestamp_ms) for record in environment.kafka.read_records(high_topic)
    ]
    # The broker's timestamp is rounded down to a millisecond.
    latencies_ms = [
        appended_ms + 1 - inserted_s * 1000 for inserted_s, appended_ms in timestamps if inserted_s
    ]
    percentiles = statistics.quantiles(latencies_ms, n=100, method="inclusive")
    return {
        "p50 ms": percentiles[49],
        "p99 ms": percentiles[98],
        "rows/s": actual_rate_per_s,
        "rows remaining": outbox.count_rows(),
    }
