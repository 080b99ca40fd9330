from contextlib import ExitStack, closing

import pytest
from confluent_kafka import Consumer

from sidecar.cli.broker import describe_group
from tests.fixtures.ports import find_free_port
from tests.fixtures.wait import wait_until


def list_failures(result):
    return [line.split(maxsplit=2)[1:] for line in result.stdout.splitlines() if line.startswith("FAIL")]


def test_valid_settings_pass_without_side_effects(kafka, group, app, run_cli):
    result = run_cli("check", topics=kafka.create_unique_topic(), target=app.url)

    assert (result.returncode, result.stderr) == (0, "")
    assert [line.split()[:2] for line in result.stdout.splitlines()[:-1]] == [
        ["ok", subject] for subject in ("settings", "broker", "rights", "topics", "target")
    ]
    assert (kafka.get_partition_counts(group), app.requests) == ({}, [])


def test_partition_total_and_too_many_pods_are_reported(kafka, group, app, run_cli):
    top_topic, middle_topic, low_topic = [kafka.create_unique_topic(partitions=2) for _ in range(3)]
    topics = f"{top_topic},{middle_topic},{low_topic}*"
    assert "12 internal topics with 36 partitions" in run_cli("check", topics=topics, target=app.url).stdout

    config = {"group.id": group, "client.id": "kafka-sidecar", "group.protocol": "consumer"}
    with ExitStack() as stack:
        consumers = [stack.enter_context(closing(Consumer(kafka.config | config))) for _ in range(4)]
        for consumer in consumers:
            consumer.subscribe([top_topic])
        wait_until(lambda: len(describe_group(kafka.admin, group).members) == 4)

        result = run_cli("check", topics=f"{top_topic},none-*", target=app.url, internal_partitions=1)

    assert "none-* matches no topic yet" in result.stdout
    assert "Set SIDECAR_INTERNAL_PARTITIONS=2." in result.stdout
    assert result.returncode == 0


def test_all_problems_are_reported_in_one_run(kafka, app, run_cli):
    missing_topic, closed_address = kafka.generate_name(), f"127.0.0.1:{find_free_port()}"
    bank_route = {
        "routes__bank__types": "bank.*",
        "routes__bank__target": f"http://me:hunter2@{closed_address}/hunter2",
    }

    registry_url = f"http://{closed_address}"

    result = run_cli(
        "check", topics=missing_topic, target=app.url, schema_registry_url=registry_url, **bank_route
    )

    [topic_failure, registry_failure, target_failure] = list_failures(result)
    assert (result.returncode, registry_failure[0]) == (1, "registry")
    assert topic_failure[1].startswith(f"The topic {missing_topic} does not exist")
    assert target_failure[1].startswith(
        f"SIDECAR_ROUTES__BANK__TARGET=http://***@{closed_address}/*** cannot be reached"
    )


def test_unreachable_broker_is_reported_with_the_cause(app, run_cli):
    closed_address = f"127.0.0.1:{find_free_port()}"

    result = run_cli("check", brokers=closed_address, topics="pay", target=app.url)

    [(subject, text)] = list_failures(result)
    assert (result.returncode, subject, result.stderr) == (1, "broker", "")
    assert f"no broker responds at {closed_address}" in text
    assert "Connection refused" in text


def test_handler_that_does_not_load_is_a_setup_error(run_cli):
    result = run_cli("check", topics="pay", target="python:nowhere:handle")

    assert result.returncode == 2
    assert result.stderr.startswith("SIDECAR_TARGET: nowhere:handle does not load")


@pytest.mark.parametrize(
    ("config", "expected_level"),
    [
        ({"partition.assignment.strategy": "range"}, "FAIL"),
        ({"partition.assignment.strategy": "cooperative-sticky"}, "warn"),
        ({"group.protocol": "consumer"}, "warn"),
    ],
    ids=["eager", "cooperative", "KIP-848"],
)
def test_old_consumer_in_the_group_is_reported(kafka, group, app, run_cli, config, expected_level):
    topic = kafka.create_unique_topic()
    with closing(Consumer(kafka.config | {"group.id": group} | config)) as consumer:
        consumer.subscribe([topic])
        wait_until(lambda: consumer.poll(0.1) or consumer.assignment())

        result = run_cli("check", topics=topic, target=app.url)

    [finding] = [line for line in result.stdout.splitlines() if line.split()[1] == "group"]
    assert finding.startswith(expected_level)
    assert "Stop the old consumers" in finding
    assert result.returncode == (1 if expected_level == "FAIL" else 0)


def test_running_sidecar_is_not_reported_as_an_old_consumer(kafka, app, sidecar, run_cli):
    topic = kafka.create_unique_topic()
    sidecar(topics=topic)

    result = run_cli("check", topics=topic, target=app.url)

    assert {line.split()[0] for line in result.stdout.splitlines()} == {"ok", "Ready"}
