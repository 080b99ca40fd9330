"""The cost of optional features, on small and large records."""

from bench.comparison import Workload, compare_on_workload
from bench.environment import REPOSITORY_ROOT
from bench.programs import SIDECAR, Sidecar
from bench.records import RecordStream

WORKLOADS = {
    "200 B": Workload(RecordStream(100_000, record_bytes=200)),
    "50 KB": Workload(RecordStream(20_000, record_bytes=50_000)),
}
PROGRAMS = (
    SIDECAR,
    Sidecar("sidecar, signed", env={"SIDECAR_SECRET": "whsec_" + "A" * 32}),
    Sidecar(
        "sidecar, plugin", env={"SIDECAR_PLUGIN": "bench.plugin:plugin", "PYTHONPATH": str(REPOSITORY_ROOT)}
    ),
    Sidecar("sidecar, filter", env={"SIDECAR_FILTER": 'data.data != ""'}),
)


def measure_features(environment):
    """Signing, a plugin, and a filter that reads and passes every value, compared with none."""
    for title, workload in WORKLOADS.items():
        compare_on_workload(environment, title, workload, *PROGRAMS)
