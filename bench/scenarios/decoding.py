"""Avro decoding and CEL filtering, compared with Bento on the same records."""

import json
import os
import subprocess
from dataclasses import dataclass
from unittest.mock import patch

import fastavro

from bench.app import compute_rate
from bench.comparison import CPU, RATE, Workload, compare_on_workload, compare_programs, compute_ratio
from bench.programs import Bento, Job, Sidecar
from bench.records import RecordStream
from tests.decoding.registry import MockRegistry, add_prefix, encode_avro

SCHEMA = {
    "type": "record",
    "name": "shop.Payment",
    "fields": [
        *({"name": name, "type": "string"} for name in ("id", "payer", "payee", "currency", "description")),
        {"name": "cents", "type": "long"},
        {"name": "attempt", "type": "int"},
        {"name": "rate", "type": "double"},
        {"name": "is_recurring", "type": "boolean"},
        {"name": "state", "type": {"type": "enum", "name": "State", "symbols": ["NEW", "PAID"]}},
        {"name": "paid_at", "type": {"type": "long", "logicalType": "timestamp-millis"}},
        {"name": "note", "type": ["null", "string"]},
    ],
}
PARSED_SCHEMA = fastavro.parse_schema(SCHEMA)
# Every record has another amount, so that the sidecar cannot reuse a cached result.
FILTER = 'data.currency == "EUR" && data.cents > 100'
RECORDS_PER_MATCH = 10


@dataclass(frozen=True)
class PaymentStream(RecordStream):
    """Payments with 12 fields, of which `id` contains the tracking tag."""

    record_bytes: int = 48
    is_avro: bool = False

    def build_record(self, index, produced_at=0):
        record = super().build_record(index, produced_at)
        payment = {
            "id": json.loads(record["value"])["data"],
            "payer": f"customer-{index % 10_000}",
            "payee": "merchant-42",
            "currency": "USD" if index % RECORDS_PER_MATCH else "EUR",
            "description": "Monthly subscription, standard plan",
            "cents": 1000 + index,
            "attempt": 1,
            "rate": 1.0825,
            "is_recurring": True,
            "state": "PAID",
            "paid_at": 1_772_366_400_000 + index,
            "note": None if index % 2 else "first payment",
        }
        value = add_prefix(1, encode_avro(PARSED_SCHEMA, payment)) if self.is_avro else json.dumps(payment)
        return record | {"value": value}


DECODED_STREAMS = {
    "150 B": PaymentStream(200_000, is_avro=True),
    "20 KB": PaymentStream(30_000, record_bytes=20_000, is_avro=True),
}


class DecodingBento(Bento):
    @property
    def is_installed(self):
        """A custom build may omit the processor."""
        return super().is_installed and "schema_registry" in subprocess.getoutput("bento list processors")


def measure_decoding(environment):
    """Avro with 12 fields to JSON, compared with Bento."""
    with MockRegistry() as registry, patch.dict(os.environ, REGISTRY_URL=registry.url):
        registry.schemas["/schemas/ids/1"] = {"schema": json.dumps(SCHEMA)}
        sidecar = Sidecar(env={"SIDECAR_SCHEMA_REGISTRY_URL": registry.url})
        bento = DecodingBento(config_file="bento-avro.yaml")
        for name, records in DECODED_STREAMS.items():
            results = compare_on_workload(environment, name, Workload(records), sidecar, bento)
            ratio = compute_ratio(results, RATE, sidecar.name, bento.name)
            environment.report.check_goal(f"{name}: rate / Bento", ratio, "≥", 2)


def measure_filtering(environment):
    """A filter on two JSON fields that passes a tenth of the records, compared with Bento."""
    sidecar, bento = Sidecar(env={"SIDECAR_FILTER": FILTER}), Bento(config_file="bento-filter.yaml")
    entries = [(program, measure_filtered_backlog) for program in (sidecar, bento)]
    results = compare_programs(environment, "Filtering, by records read", entries)
    environment.report.check_goal(
        "rate / Bento", compute_ratio(results, RATE, sidecar.name, bento.name), "≥", 1
    )


def measure_filtered_backlog(environment, program):
    records = PaymentStream(500_000)
    match_count = environment.scale_amount(records.count) // RECORDS_PER_MATCH
    topic = environment.get_backlog_topic(records)
    with (
        environment.start_app() as app,
        program.start_job(environment, Job([topic], environment.allocate_group_id(), app)) as process,
    ):
        start, start_cpu_s = app.wait_for_records(match_count * 15 // 100, process), process.get_cpu_time_s()
        end, end_cpu_s = app.wait_for_records(match_count * 85 // 100, process), process.get_cpu_time_s()
        delivered_count = app.wait_for_records(match_count, process).records
    if delivered_count != match_count:
        raise AssertionError(f"{program.name} delivered {delivered_count} records, expected {match_count}")
    read_count = (end.records - start.records) * RECORDS_PER_MATCH
    return {
        RATE: compute_rate(start, end) * RECORDS_PER_MATCH,
        CPU: (end_cpu_s - start_cpu_s) / read_count * 1e6,
    }
