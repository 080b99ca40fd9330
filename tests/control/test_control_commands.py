"""The commands, from the command line through Kafka to running pods."""

import json
import re
import shlex

import pytest

from tests.fixtures.process import run_command
from tests.fixtures.wait import wait_until

UNSAFE_KEY = b"a'; echo $(id) <b>\xff" + b"k" * 60


@pytest.fixture
def settings(kafka, sidecar):
    topic = kafka.create_unique_topic(partitions=2)
    return {"brokers": kafka.brokers, "group": sidecar.group, "topics": topic, "retry_delays": "30m"}


def run_json_command(settings, *args):
    result = run_command(*args, "--json", **settings)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def wait_for_blocked_keys(pod, count):
    def get_blocked_keys():
        keys = pod.get_status()["flow"]["blocked_keys"]
        return len(keys) == count and all(key["records"] == 2 for key in keys) and keys

    return wait_until(get_blocked_keys)


def list_accepted_values(app):
    return sorted(request.body for request in app.accepted_requests)


def test_commands_control_a_running_group_and_its_next_owner(kafka, app, sidecar, settings):
    topic, failing_values = settings["topics"], {b"a1", b"b1", b"c1"}
    app.response = lambda request: 500 if request.body in failing_values else 200
    pod = sidecar(**settings)
    keys = {b"a": UNSAFE_KEY, b"b": b"b", b"c": b"c"}
    for name, key in keys.items():
        kafka.produce(topic, [(key, name + b"1"), (key, name + b"2"), (None, b"valid")])
    blocked_key = max(wait_for_blocked_keys(pod, 3), key=lambda entry: len(entry["key"]))
    assert (blocked_key["reason"], blocked_key["due_in_s"]) == ("http_500", pytest.approx(1800, abs=60))

    report = run_json_command(settings, *shlex.split(blocked_key["skip_command"])[1:])
    assert (report["record_count"], report["applied_partition_count"]) == (1, 2)
    wait_until(lambda: b"a2" in list_accepted_values(app), 2)
    [dead_letter] = kafka.read_records(f"{sidecar.group}.dead")
    assert (dead_letter.value, dead_letter.get_header("sidecar-reason")) == (b"a1", b"skipped")

    assert run_json_command(settings, "pause")["state"]["is_paused"]
    kafka.produce(topic, [(b"d", b"d1")])
    pod.stop()
    assert "Applied command 0, `skip" in pod.log
    assert re.search(r"[2-4] records of this pod's partitions still wait in internal topics", pod.log)

    failing_values.clear()
    request_count = len(app.requests)
    assert run_json_command(settings, "retry", "--all", "--dry-run")["record_count"] == 2
    assert run_json_command(settings, "retry", "--key", "b")["pending_partition_count"] == 2
    pod = sidecar(**settings, start="earliest")
    wait_until(lambda: pod.get_status()["flow"]["tiers"][0]["oldest_age_s"] > 0)
    assert len(app.requests) == request_count
    assert "SIDECAR_START has no effect" in pod.log

    run_json_command(settings, "resume")
    wait_until(lambda: {b"b1", b"b2", b"d1"} <= set(list_accepted_values(app)), 2)
    assert b"c1" not in list_accepted_values(app)

    assert run_json_command(settings, "retry", "--topic", topic)["record_count"] == 1
    assert run_json_command(settings, "group", "drain")["state"]["is_draining"]
    assert b"c2" in list_accepted_values(app)
    assert kafka.get_lag(sidecar.group, topic) == 0


@pytest.mark.long
def test_applied_commands_are_deleted_and_the_state_remains(kafka, sidecar, settings):
    pod = sidecar(**settings)
    run_json_command(settings, "pause", "--topic", settings["topics"])
    for _ in range(2):
        run_json_command(settings, "retry", "--all")

    wait_until(lambda: len(kafka.read_records(f"{sidecar.group}.control")) == 1, 45, interval=1)
    pod.stop()

    assert sidecar(**settings).get_status()["flow"]["control"]["paused_topics"] == [settings["topics"]]


@pytest.mark.long
def test_invalid_selectors_are_refused_and_store_nothing(kafka, sidecar, settings):
    assert "sidecar topics --create" in run_command("pause", **settings).stderr
    run_command("topics", "--create", **settings)
    for args, expected_message in {
        ("retry",): "Select what to retry",
        ("pause", "--topic", ""): "--topic is empty",
        ("pause", "--topic", "unknown"): "has no topic 'unknown'",
        ("skip", "--key", "k", "--route", "unknown"): "has no route 'unknown'; it has main",
    }.items():
        result = run_command(*args, **settings)
        assert (result.returncode, expected_message in result.stderr) == (2, True), result.stderr

    assert kafka.read_records(f"{sidecar.group}.control") == []


@pytest.mark.long
def test_a_blocked_key_waits_until_its_dead_letter_is_replayed_or_discarded(kafka, app, sidecar, settings):
    settings |= {"on_dead_letter": "block"}
    app.response = lambda request: 400 if request.body.endswith(b"1") else 200
    pod = sidecar(**settings)
    kafka.produce(
        settings["topics"], [(UNSAFE_KEY, b"a1"), (UNSAFE_KEY, b"a2"), (b"b", b"b1"), (b"b", b"b2")]
    )
    wait_for_blocked_keys(pod, 2)
    pod.stop()
    app.response = 200
    blocked_key = max(wait_for_blocked_keys(sidecar(**settings), 2), key=lambda entry: len(entry["key"]))
    assert not app.accepted_requests

    run_json_command(settings, *shlex.split(blocked_key["retry_command"])[1:])
    assert [request.body for request in app.wait_for_accepted(2)] == [b"a1", b"a2"]
    run_json_command(settings, "dead", "discard", "--key", "b")
    assert app.wait_for_accepted(3)[-1].body == b"b2"


@pytest.mark.long
def test_replay_leaves_out_a_record_older_than_the_blocking_one(kafka, app, sidecar, settings):
    app.response = 400
    kafka.produce(settings["topics"], [(b"a", b"a1")])
    pod = sidecar(**settings)
    wait_until(lambda: kafka.read_records(f"{sidecar.group}.dead"))
    pod.stop()
    pod = sidecar(**settings, on_dead_letter="block")
    kafka.produce(settings["topics"], [(b"a", b"a2")])
    wait_until(lambda: run_json_command(settings, "group", "status")["blocked_key_count"] == 1)
    app.response = 200

    result = run_command("dead", "replay", "--key", "a", "--json", **settings)

    assert json.loads(result.stdout).items() >= {"replayed": 1, "superseded": 1}.items()
    assert [request.body for request in app.wait_for_accepted(1)] == [b"a2"]


@pytest.mark.long
def test_skip_command_of_a_blocked_key_affects_only_its_route(kafka, app, sidecar, settings):
    settings |= {"routes__audit__types": "audit", "routes__audit__target": app.url}
    app.response = lambda request: 500 if request.body == b"failing" else 200
    pod = sidecar(**settings)
    for event_type in (b"audit", b"payment"):
        records = [(b"a", b"failing"), (b"a", event_type)]
        headers = [("ce_type", event_type)]
        kafka.produce(
            settings["topics"], [{"key": key, "value": value, "headers": headers} for key, value in records]
        )
    blocked_key, _ = wait_for_blocked_keys(pod, 2)

    assert run_json_command(settings, *shlex.split(blocked_key["skip_command"])[1:])["record_count"] == 1
    assert wait_for_blocked_keys(pod, 1)[0]["skip_command"] != blocked_key["skip_command"]
