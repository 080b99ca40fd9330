"""Runs one seed and checks every guarantee."""

import sys
import traceback
from math import inf

from tests import guarantees
from tests.simulator.isolation import ISOLATION_CHECKS
from tests.simulator.scenario import GROUP
from tests.simulator.simulation import Simulation

# Workloads with permanent faults take much longer, so only every this-many-th seed is one.
ISOLATION_SEED_INTERVAL = 25
# When commits are lost, the last stored one can be this old.
_MAX_COMMIT_AGE_S = 8.0


def check_seed(seed):
    index, remainder = divmod(seed, ISOLATION_SEED_INTERVAL)
    try:
        if remainder:
            check_transient_faults(Simulation(seed))
        else:
            ISOLATION_CHECKS[index % len(ISOLATION_CHECKS)](seed)
    except Exception as error:
        error.add_note(f"Replay it with: python -m tests.simulator {seed} 1")
        raise


def describe_failure(seed):
    try:
        check_seed(seed)
    except Exception:
        return traceback.format_exc()
    return None


def check_transient_faults(simulation):
    scenario, history, broker = simulation.scenario, simulation.history, simulation.broker
    policy, faults = scenario.policy, scenario.fault_rates.keys()
    simulation.run_for(scenario.traffic_s + 1)
    for pod in simulation.pods:
        partitions = pod.engine._registry.partitions.values()
        assert pod.snapshot.deferred_key_count == sum(
            len(each.key_ordering.deferred_keys) for each in partitions
        )
    is_drained = simulation.run_until_drained()
    guarantees.check_no_loss(history)
    assert is_drained, "the faults stopped, but the simulation did not drain"
    cached_bytes = sum(pod.engine._registry.copy_cache.size_bytes for pod in simulation.pods)
    assert not cached_bytes, f"the copy caches hold {cached_bytes} bytes after the simulation drained"
    assert not any(pod.internal_cursors for pod in simulation.pods), "an internal topic is still fetched"
    simulation.operator.check_rewinds()
    if simulation.is_order_guaranteed:
        guarantees.check_key_order(simulation.operator.build_order_history())
    if not history.faults:
        assert not any(pod.snapshot.missing_copies for pod in simulation.pods), (
            "copies were reported as missing"
        )
    # An unordered record that is transferred to another pod is outside its partition's checkpoint.
    has_transfers = any(topic.endswith(".inbox") for topic in broker.written_topics)
    if not (has_transfers and (history.faults or faults & {"late_publish", "refused_publish"})):
        guarantees.check_duplicates(
            history, _MAX_COMMIT_AGE_S if faults & {"lost_commit", "refused_checkpoint"} else 1.5
        )
    _check_outages(simulation)
    is_lateness_bounded = (
        not (scenario.events or scenario.command_count)
        and faults <= {"fail"}
        and scenario.fault_rates.get("fail", 0) < 0.3
        and policy.budget_bytes > 1 << 20
        and scenario.app_latency_s < 0.1
    )
    delays_s = [delay_ms / 1000 for delay_ms in policy.routes[0].delays_ms]
    guarantees.check_retry_timing(
        simulation.operator.build_timing_history(), delays_s, 1.0 if is_lateness_bounded else inf
    )
    # Each quota may exceed its watermark by one record, which matters in a budget this small.
    guarantees.check_memory_limit(simulation.peak_bytes, policy.budget_bytes + 10_000)
    guarantees.check_written_topics(broker.written_topics, GROUP)


def _check_outages(simulation):
    """Without other failures, an outage that describes the target costs no attempt once it is evident."""
    scenario = simulation.scenario
    if any(command.action == "skip" for _, command in simulation.operator.commands):
        return
    if not simulation.is_order_guaranteed:
        return  # A record and its copy are sent in turns, so the attempt numbers alternate.
    if len(scenario.policy.routes) == 1 and not scenario.fault_rates.keys() & {"busy", "invalid_record"}:
        for start, end, result in simulation.outages:
            if result.is_target_failure and end - start > 2 and len(simulation.outages) == 1:
                guarantees.check_outage_attempts(simulation.history, start + 1, end - 1, max_count=0)


if __name__ == "__main__":
    check_seed(int(sys.argv[1]))
