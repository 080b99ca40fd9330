"""What each command does, and how soon. The random seeds check that the guarantees hold under them."""

from math import inf

import pytest

from sidecar.core.model.policy import Bounds, Order, RoutePolicy
from sidecar.core.model.record import PartitionId, Routing
from tests import guarantees
from tests.simulator.app import ABSENT, FAILED, REJECTED, UNAVAILABLE
from tests.simulator.scenario import Scenario, build_policy
from tests.simulator.simulation import Simulation

HALF_HOUR_MS = 1_800_000
MAIN = RoutePolicy(delays_ms=(HALF_HOUR_MS,))
BANK = RoutePolicy("bank", ("bank",), delays_ms=(HALF_HOUR_MS,))


def start_simulation(**policy_overrides):
    policy = build_policy(**{"routes": (MAIN,)} | policy_overrides)
    return Simulation(1, Scenario(policy, app_latency_s=0.005, fetch_record_count=200))


def produce_failing_records(simulation, keys, record_type="plain", result=FAILED):
    """Valid records lie between them, so that the failures are no outage."""
    origins = []
    for key in keys:
        origins.append(simulation.produce_record("t0", key, record_type))
        simulation.app.invalid_records[origins[-1]] = result
        for _ in range(2):
            simulation.produce_record("t0", None, record_type)
    return origins


def list_accepted(simulation, origins):
    return [each.origin for each in simulation.history.attempts if each.accepted and each.origin in origins]


def restart_pod(simulation, **policy_overrides):
    simulation.crash_pod(simulation.pods[0], **policy_overrides)
    simulation.run_for(5)


@pytest.mark.parametrize("order", [Order.KEY, Order.NONE])
def test_retry_releases_only_the_selected_records_of_a_long_retry_log(order):
    simulation = start_simulation(routes=(MAIN, BANK), order=order)
    main_origins = produce_failing_records(simulation, [b"%d" % index for index in range(300)])
    bank_origins = produce_failing_records(simulation, [b"bank%d" % index for index in range(50)], "bank")
    origins = {*main_origins, *bank_origins}
    simulation.run_for(10)
    simulation.app.invalid_records.clear()

    simulation.operator.issue_command("retry", keys=(b"250",))
    simulation.run_for(1)
    assert list_accepted(simulation, origins) == [main_origins[250]]

    simulation.operator.issue_command("retry", route="bank")
    simulation.run_for(2)
    assert sorted(list_accepted(simulation, origins)) == [main_origins[250], *bank_origins]

    restart_pod(simulation)
    simulation.operator.issue_command("retry")
    simulation.run_for(2)
    assert sorted(list_accepted(simulation, origins)) == sorted(origins)
    results = simulation.broker.get_committed_offset(PartitionId("t0", 0)).metadata.control_results
    assert [each.record_count for each in results] == ([1, 50, 299] if order is Order.KEY else [0, 0, 299])


def test_a_retry_issued_without_a_pod_applies_once_and_survives_a_crash_during_a_pause():
    simulation = start_simulation()
    [origin] = produce_failing_records(simulation, [b"a"])
    simulation.run_for(3)
    simulation.crash_pod(simulation.pods[0])
    simulation.operator.issue_command("pause")
    simulation.operator.issue_command("retry")
    [later_origin] = produce_failing_records(simulation, [b"b"])
    simulation.run_for(5)

    restart_pod(simulation)
    simulation.operator.issue_command("resume")
    simulation.run_for(3)
    restart_pod(simulation)

    attempts = simulation.history.group_by_origin()
    assert [each.attempt for each in attempts[origin]] == [1, 2]
    assert [each.attempt for each in attempts[later_origin]] == [1]


@pytest.mark.parametrize("is_paused", [False, True])
def test_skip_dead_letters_the_failed_record_or_all_of_its_key(is_paused):
    simulation = start_simulation()
    a_origin, b_origin, _ = produce_failing_records(simulation, [b"a", b"b", b"c"])
    a_successor = simulation.produce_record("t0", b"a")
    b_successors = [simulation.produce_record("t0", b"b") for _ in range(1000)]
    simulation.run_for(15)
    if is_paused:
        simulation.operator.issue_command("pause")

    simulation.operator.issue_command("skip", keys=(b"a",))
    simulation.operator.issue_command("skip", keys=(b"b",), includes_successors=True)
    simulation.run_for(1)
    b_later = simulation.produce_record("t0", b"b")
    simulation.run_for(1)

    assert sorted(simulation.history.dead_letters) == [a_origin, b_origin, *b_successors]
    simulation.operator.issue_command("resume")
    simulation.run_for(1)
    assert list_accepted(simulation, {a_successor, b_later, *b_successors}) == [a_successor, b_later]
    assert [each.key for each in simulation.pods[0].snapshot.blocked_keys] == ["c"]


def test_the_next_owner_skips_the_records_that_were_waiting_in_memory():
    simulation = start_simulation()
    origins = produce_failing_records(simulation, [b"a"])
    origins += [simulation.produce_record("t0", b"a") for _ in range(3)]
    simulation.run_for(2)
    simulation.crash_pod(simulation.pods[0])

    simulation.operator.issue_command("skip", keys=(b"a",), includes_successors=True)
    later_origin = simulation.produce_record("t0", b"a")
    simulation.run_for(5)

    assert sorted(simulation.history.dead_letters) == origins
    assert list_accepted(simulation, [later_origin]) == [later_origin]


def test_a_drain_completes_the_pending_records_and_reads_no_new_ones():
    simulation = start_simulation(routes=(RoutePolicy(delays_ms=(20_000,)),))
    origins = [*produce_failing_records(simulation, [b"a"]), simulation.produce_record("t0", b"a")]
    simulation.run_for(2)
    simulation.app.invalid_records.clear()

    simulation.operator.issue_command("drain")
    simulation.run_for(1)
    unread_origin = simulation.produce_record("t0", b"b")
    simulation.run_for(20)

    assert list_accepted(simulation, [*origins, unread_origin]) == origins
    offset, metadata = simulation.broker.get_committed_offset(PartitionId("t0", 0))
    assert (offset, metadata.has_pending_copies) == (unread_origin[2], False)


def test_skip_applies_to_a_record_that_never_spends_an_attempt_but_not_to_one_that_fails_later():
    simulation = start_simulation()
    origin = simulation.produce_record("t0", b"a")
    simulation.app.invalid_records[origin] = ABSENT
    simulation.run_for(3)
    simulation.operator.issue_command("skip", keys=(b"a",))
    simulation.run_for(1.1)

    simulation.operator.issue_command("skip", keys=(b"b",))
    simulation.run_for(0.01)
    produce_failing_records(simulation, [b"b"])
    simulation.run_for(5)

    assert list(simulation.history.dead_letters) == [origin]


def test_a_paused_topic_copies_nothing_delays_no_other_and_reports_its_age():
    bounds = (Bounds(5000, 6000, "records"), Bounds(1e6, 2e6, "records"))
    simulation = start_simulation(
        topics=(("t0", "t1"),), weights=(4.0, 1.0), bounds=bounds, budget_bytes=1 << 20
    )
    simulation.scenario.app_latency_s = 1.0
    paused_origins = {simulation.produce_record("t0", b"%d" % index) for index in range(2000)}
    simulation.run_for(0.9)
    simulation.operator.issue_command("pause", topic="t0")
    simulation.run_for(2)
    simulation.scenario.app_latency_s = 0.005
    accepted_count = len(list_accepted(simulation, paused_origins))
    paused_origins |= {simulation.produce_record("t0", None) for _ in range(6000)}
    other_origins = {simulation.produce_record("t1", None) for _ in range(2000)}

    simulation.run_for(2)
    assert len(list_accepted(simulation, other_origins)) == 2000
    restart_pod(simulation)

    assert len(list_accepted(simulation, paused_origins)) == accepted_count
    assert not simulation.broker.written_topics
    tier = simulation.pods[0].snapshot.tiers[0]
    assert (tier.is_paused, tier.oldest_age_s) == (True, pytest.approx(simulation.now, abs=0.1))


@pytest.mark.parametrize(("result", "health"), [(ABSENT, "absent"), (UNAVAILABLE, "failing")])
def test_an_outage_is_reported_only_while_a_topic_that_is_not_paused_sees_it(result, health):
    simulation = start_simulation(topics=(("t0", "t1"),))
    simulation.app.outages["main"] = result, inf
    simulation.produce_record("t0", b"a")
    simulation.run_for(3)

    simulation.operator.issue_command("pause", topic="t0")
    simulation.run_for(10)
    assert simulation.pods[0].snapshot.routes[0].health == "well"

    simulation.produce_record("t1", b"a")
    simulation.run_for(3)
    assert simulation.pods[0].snapshot.routes[0].health == health


def test_repeated_pauses_do_not_raise_the_high_watermark():
    simulation = start_simulation(routes=(RoutePolicy(concurrency=1),), budget_bytes=200_000)
    simulation.scenario.app_latency_s = 0.5
    for _ in range(2000):
        simulation.produce_record("t0", None)
    simulation.run_for(1.05)
    peak_bytes = simulation.peak_bytes

    for action in ("pause", "resume") * 3:
        simulation.operator.issue_command(action)
        simulation.run_for(1)

    assert simulation.peak_bytes <= peak_bytes * 1.2


def test_a_paused_route_spends_no_attempt_and_delays_no_other():
    simulation = start_simulation(routes=(MAIN, BANK), budget_bytes=1 << 20)
    simulation.scenario.app_latency_s = 2.0
    [in_flight_origin] = produce_failing_records(simulation, [b"a"], "bank")
    simulation.run_for(0.1)
    simulation.scenario.app_latency_s = 0.005
    simulation.operator.issue_command("pause", route="bank")
    simulation.run_for(5)
    origins = [
        simulation.produce_record("t0", b"%d" % (index % 50), name)
        for index in range(1500)
        for name in ("bank", "plain")
    ]
    simulation.run_for(5)

    assert set(list_accepted(simulation, set(origins))) == set(origins[1::2])
    simulation.app.invalid_records.clear()
    simulation.operator.issue_command("resume", route="bank")
    assert simulation.run_until_drained(30)
    assert [each.attempt for each in simulation.history.group_by_origin()[in_flight_origin]] == [1, 1]
    guarantees.check_key_order(simulation.history)


def test_a_dead_letter_blocks_its_key_across_restarts_until_it_is_resolved():
    route = RoutePolicy(blocks_on_dead_letter=True)
    simulation = start_simulation(routes=(route,))
    keys = [b"replay", b"discard", b"skip", b"continue"]
    origins = produce_failing_records(simulation, keys, result=REJECTED)
    successors = [simulation.produce_record("t0", key) for key in keys]
    simulation.run_for(15)
    restart_pod(simulation)
    simulation.app.invalid_records.clear()
    assert not list_accepted(simulation, successors)

    simulation.operator.replay_dead_letter(origins[0])
    simulation.operator.discard_dead_letter(origins[1])
    simulation.operator.issue_command("skip", keys=(b"skip",))
    simulation.run_for(2)
    assert list_accepted(simulation, [origins[0], successors[0]]) == [origins[0], successors[0]]
    assert sorted(list_accepted(simulation, successors)) == successors[:3]

    restart_pod(simulation, routes=(MAIN,))
    assert sorted(list_accepted(simulation, successors)) == successors


@pytest.mark.parametrize("blocks_on_dead_letter", [False, True])
def test_a_retry_that_has_become_undecodable_is_dead_lettered_in_key_order(blocks_on_dead_letter):
    route = RoutePolicy(delays_ms=(20_000,), blocks_on_dead_letter=blocks_on_dead_letter)
    simulation = start_simulation(routes=(route,), is_content_routed=True)
    [origin] = produce_failing_records(simulation, [b"a"])
    successor = simulation.produce_record("t0", b"a")
    simulation.run_for(3)
    fetch_records = simulation.broker.fetch_records

    def fetch_undecodable_record(*arguments, **options):
        records, stop = fetch_records(*arguments, **options)
        for record in records:
            record.routing = Routing(0, error="undecodable" if record.offset == origin[2] else None)
        return records, stop

    simulation.broker.fetch_records = fetch_undecodable_record
    simulation.run_for(20)

    assert len(simulation.history.group_by_origin()[origin]) == 1
    assert list_accepted(simulation, [successor]) == ([] if blocks_on_dead_letter else [successor])
    blocked_keys = simulation.pods[0].snapshot.blocked_keys
    assert [each.reason for each in blocked_keys] == ["undecodable"] * blocks_on_dead_letter
