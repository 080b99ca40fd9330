"""Consumed copies are deleted from the shared internal topics within 2 minutes. Pending ones never are."""

from contextlib import closing

import pytest
from confluent_kafka import Consumer, TopicPartition

from sidecar.kafka.offsets import list_nonempty_partitions
from tests.fixtures.wait import wait_until
from tests.kafka.topics import get_end_offset_sum

pytestmark = [pytest.mark.long, pytest.mark.timeout(400)]

DELETION_TIMEOUT_S = 120


@pytest.fixture
def wait_for_deletion(kafka, app, sidecar):
    """Makes records in partition 0 of `topic` fail once, and waits until their copies are deleted."""

    def produce_and_wait(topic):
        retry_topic = f"{sidecar.group}.retry.1s"
        app.response = lambda request: 500 if request.body == b"once" and request.attempt == 1 else 200
        kafka.produce(
            topic, [{"partition": 0, "value": value} for value in [b"once", *[b"healthy"] * 9] * 20]
        )
        wait_until(lambda: sum(request.body == b"once" for request in app.accepted_requests) == 20, 60)
        assert get_end_offset_sum(kafka, retry_topic)
        wait_until(
            lambda: not list_nonempty_partitions(kafka.admin, [retry_topic]),
            DELETION_TIMEOUT_S,
            "the deletion",
            interval=1,
        )

    return produce_and_wait


def reset_offset(kafka, group, topic):
    """Remove the commit metadata, as `kafka-consumer-groups --reset-offsets --to-latest` does."""
    with closing(Consumer(kafka.config | {"group.id": group})) as consumer:
        consumer.commit(
            offsets=[TopicPartition(topic, 0, get_end_offset_sum(kafka, topic))], asynchronous=False
        )


def test_consumed_copies_are_deleted_with_idle_partitions_and_two_pods(kafka, sidecar, wait_for_deletion):
    active_topic, idle_topic = (kafka.create_unique_topic(partitions=4) for _ in range(2))
    for _ in range(2):
        pod = sidecar(topics=f"{active_topic},{idle_topic}", retry_delays="1s", internal_partitions=1)
    pod.wait_for_log("Acquired")

    wait_for_deletion(active_topic)


def test_pending_copies_survive_a_reset_an_unsubscription_and_more_partitions(
    kafka, app, sidecar, stop_with_retries, wait_for_deletion
):
    # Each topic has its own retry topic, so that no reservation protects another topic's copy.
    topics_by_delay = {f"{hours}h": kafka.create_unique_topic() for hours in range(1, 5)}
    reset_topic, _, reset_unsubscribed_topic, unchanged_topic = topics_by_delay.values()
    for delay, topic in topics_by_delay.items():
        stop_with_retries(topic, [(b"account", b"failing")], retry_delay=delay)
    for topic in (reset_topic, reset_unsubscribed_topic):
        reset_offset(kafka, sidecar.group, topic)
    for topic in (reset_topic, unchanged_topic):
        kafka.produce(topic, [(b"account", b"successor")])

    process = sidecar(
        topics=f"{reset_topic}+{unchanged_topic}",
        retry_delays=",".join(["1s", *topics_by_delay]),
        internal_partitions=7,
    )
    wait_for_deletion(unchanged_topic)

    for delay in topics_by_delay:
        retry_topic = f"{sidecar.group}.retry.{delay}"
        assert len(kafka.get_end_offsets(retry_topic)) == 7
        assert [record.value for record in kafka.read_records(retry_topic)] == [b"failing"]
    assert b"successor" not in [request.body for request in app.requests]
    assert f"{reset_unsubscribed_topic}/0 has pending records" in process.log
