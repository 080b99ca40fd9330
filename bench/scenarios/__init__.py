"""The scenario registry, in execution order. A scenario takes an `Environment` and checks its goals."""

from bench.scenarios import (
    concurrency,
    decoding,
    demotion,
    features,
    isolation,
    latency,
    memory,
    pods,
    priority,
    regression,
    routes,
    storage,
    targets,
    throughput,
    tracing,
    watermarks,
)
lazy from bench.outbox import main


def measure_outbox(environment):
    """The outbox relay on PostgreSQL."""
    main(environment)


SCENARIOS = {
    # `throughput` runs first, because Parallel Consumer's peak memory includes all earlier runs of its JVM.
    "throughput": throughput.measure_throughput,
    "slow-app": throughput.measure_slow_app,
    "batches": throughput.measure_batches,
    "failures": throughput.measure_transient_failures,
    "isolation": isolation.measure_isolation,
    "tracing": tracing.measure_tracing,
    "sampling": tracing.measure_sampling,
    "latency": latency.measure_latency,
    "idle": latency.measure_idle,
    "workloads": throughput.measure_workloads,
    "regression": regression.measure_regression,
    "unix-socket": targets.measure_unix_socket,
    "grpc": targets.measure_grpc,
    "grpc-stream": targets.measure_grpc_stream,
    "python": targets.measure_python_handlers,
    "features": features.measure_features,
    "decoding": decoding.measure_decoding,
    "filtering": decoding.measure_filtering,
    "routes": routes.measure_route_count,
    "route-outage": routes.measure_route_outage,
    "priority": priority.measure_priority,
    "dominant-tenant": priority.measure_dominant_tenant,
    "types": priority.measure_type_priorities,
    "capacity": concurrency.measure_capacity_tracking,
    "apps": concurrency.measure_adaptive_limit,
    "overload": concurrency.measure_overload,
    "burst": demotion.measure_burst,
    "old-backlog": demotion.measure_old_backlog,
    "probability": demotion.measure_demotion_probability,
    "modes": demotion.measure_demotion_modes,
    "work-sharing": pods.measure_work_sharing,
    "unreachable-app": pods.measure_unreachable_app,
    "rebalance": pods.measure_rebalance,
    "read-amplification": storage.measure_read_amplification,
    "rereads": storage.measure_rereads,
    "state-growth": storage.measure_state_growth,
    "watermarks": watermarks.measure_watermarks,
    "memory": memory.measure_memory,
    "outbox": measure_outbox,
}
# The names that --cases accepts, by scenario.
CASES = {
    "isolation": isolation.FAILING_FRACTIONS,
    "workloads": throughput.WORKLOADS,
    "regression": regression.CASES,
    "dominant-tenant": priority.BURST_SOURCES,
    "apps": concurrency.APPS,
    "overload": concurrency.OVERLOAD_BEHAVIORS,
    "memory": memory.CASES,
}
