"""The copies of a topic that SIDECAR_TOPICS no longer names are found through the source registry."""

from contextlib import closing

import pytest

from sidecar.kafka.checkpoint_store import read_source_registry
from sidecar.kafka.offsets import list_nonempty_partitions
from sidecar.kafka.partition_scanner import PartitionScanner
from tests.cli.operator_commands import Operator
from tests.cli.settings import build_settings
from tests.fixtures.wait import wait_until

pytestmark = [pytest.mark.long, pytest.mark.timeout(300)]


def test_drain_and_deletion_wait_for_the_records_of_a_removed_topic(kafka, app, sidecar, tmp_path):
    operator = Operator(kafka, sidecar)
    app.response = lambda request: {b"invalid": 400, b"failing": 500}.get(request.body, 200)
    kafka.produce(operator.topic, [(b"a", b"invalid"), (b"b", b"failing")])
    process = operator.start_sidecar()
    operator.wait_for_last_retries(1)
    assert process.stop() == 0
    operator.run("dead", "replay", "--all")
    app.response = 200

    operator.settings["topics"] = kafka.create_unique_topic()
    operator.run("retry", "--topic", operator.topic)
    with operator.start_command(tmp_path / "drain.log", "group", "drain") as drain:
        drain.wait_for_log("Waiting for 1 partition")
        process = operator.start_sidecar()
        assert drain.wait_for_exit(60) == 0
    assert {b"invalid", b"failing"} <= {request.body for request in app.accepted_requests}

    assert process.stop() == 0
    operator.run("topics", "--delete", "--dry-run")
    operator.start_sidecar()
    inbox = f"{operator.group}.inbox"
    wait_until(lambda: not list_nonempty_partitions(kafka.admin, [inbox]), 120, "the deletion", interval=1)


def test_drain_waits_for_records_whose_commit_was_replaced(kafka, app, sidecar, tmp_path):
    operator = Operator(kafka, sidecar)
    app.response = lambda request: 500 if request.body == b"failing" else 200
    kafka.produce(operator.topic, [(b"a", b"failing")])
    process = operator.start_sidecar()
    operator.wait_for_last_retries(1)
    assert process.stop() == 0
    operator.run_plain_consumer()
    app.response = 200

    with operator.start_command(tmp_path / "drain.log", "group", "drain") as drain:
        drain.wait_for_log("Waiting for 1 partition")
        operator.start_sidecar()
        operator.run("retry", "--all")
        assert drain.wait_for_exit(60) == 0
    assert b"failing" in {request.body for request in app.accepted_requests}


def test_drain_fails_for_a_replay_that_no_pod_will_deliver(kafka, app, sidecar):
    operator = Operator(kafka, sidecar)
    app.response = 400
    kafka.produce(operator.topic, [(b"a", b"invalid")])
    process = operator.start_sidecar()
    operator.wait_for_zero_lag()
    assert process.stop() == 0
    operator.settings["topics"] = kafka.create_unique_topic()
    process = operator.start_sidecar()
    process.wait_for_log("may have pending records: none", timeout=60)
    assert process.stop() == 0

    operator.run("dead", "replay", "--all")
    operator.start_sidecar()

    assert f"record of {operator.topic}/0 is pending" in operator.run("group", "drain", exit_code=1).stderr


def test_running_pod_registers_its_topics_in_a_recreated_state_topic(kafka, sidecar):
    topic, state_topic = kafka.create_unique_topic(), f"{sidecar.group}.state"
    process = sidecar(topics=topic)
    partition_count = len(kafka.get_end_offsets(state_topic))

    process.suspend()
    kafka.delete_topics(state_topic)
    wait_until(lambda: not kafka.get_partition_counts(state_topic))
    kafka.create_topic(state_topic, partition_count, {"cleanup.policy": "compact"})
    process.resume()

    with closing(PartitionScanner(build_settings(kafka, group=sidecar.group, topics=topic))) as scanner:
        wait_until(lambda: topic in read_source_registry(scanner), 60, "the registration", interval=1)
