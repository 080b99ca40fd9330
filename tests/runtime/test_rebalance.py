"""Crashes, suspensions, rebalances and settings changes lose no record and keep the key order."""

import time
from contextlib import closing
from functools import partial

import pytest
from confluent_kafka import Consumer, ConsumerGroupTopicPartitions, TopicPartition
from confluent_kafka.admin import NewPartitions

from tests import guarantees
from tests.fixtures.app import Response
from tests.fixtures.history import build_keyed_records
from tests.fixtures.wait import wait_until

SHORT_SESSION_TIMEOUT = {"kafka_session_timeout_ms": 3000}


def count_partitions(process):
    return sum(tier["lanes"] for tier in process.get_status()["flow"]["tiers"])


def count_waiting_records(process, suffix):
    return sum(
        topic["waiting_records"]
        for topic in process.get_status()["flow"]["sides"]
        if topic["purpose"] == suffix
    )


def wait_for_two_commits(kafka, group, topic):
    """The second commit is prepared after the first is visible, so it covers all completed records."""
    metadata_values = set()
    with closing(Consumer(kafka.config | {"group.id": group})) as consumer:

        def count_commits():
            metadata_values.add(consumer.committed([TopicPartition(topic, 0)], 30)[0].metadata)
            return len(metadata_values) - 1

        wait_until(lambda: count_commits() >= 2, 30, "two commits")


def check_guarantees(recorder, *topics):
    history = recorder.build_history(*topics)
    guarantees.check_no_loss(history)
    guarantees.check_key_order(history)
    guarantees.check_duplicates(history)
    return history


def test_crash_redelivers_no_record_accepted_after_a_pending_offset(kafka, app, sidecar, recorder):
    topic = kafka.create_unique_topic()
    kafka.produce(topic, build_keyed_records(5001, key_count=5001))
    app.response = lambda request: Response(hold=request.body == b"0")
    first_process = sidecar(topics=topic, **SHORT_SESSION_TIMEOUT)
    app.wait_for_accepted(5000)
    wait_for_two_commits(kafka, sidecar.group, topic)
    assert kafka.get_committed_offsets(sidecar.group, topic) == {0: 0}

    first_process.kill()
    app.response = 200
    sidecar(topics=topic)
    recorder.wait_for_commit(topic)

    assert [request.body for request in app.requests[5001:]] == [b"0"]


@pytest.mark.parametrize("protocol", ["classic", pytest.param("consumer", marks=pytest.mark.long)])
def test_rolling_restart_under_load_causes_no_duplicates(kafka, app, sidecar, recorder, protocol):
    top_topic, low_topic = kafka.create_unique_topic(partitions=6), kafka.create_unique_topic(partitions=3)
    kafka.produce(top_topic, build_keyed_records(12_000, key_count=120))
    kafka.produce(low_topic, build_keyed_records(3000, key_count=60))
    is_rolling = True

    def build_response(request):
        should_fail = request.attempt == 1 and request.origin[2] % 50 == 7
        return Response(500 if should_fail else 200, delay_s=0.25 if is_rolling else 0)

    app.response = build_response
    settings = {
        "topics": f"{top_topic},{low_topic}",
        "retry_delays": "500ms",
        "kafka_group_protocol": protocol,
    }
    pods = [sidecar(**settings) for _ in range(3)]
    for index, old_pod in enumerate(pods):
        assert old_pod.stop() == 0
        pods[index] = new_pod = sidecar(**settings)
        new_pod.wait_until(partial(count_partitions, new_pod))
    assert len(app.accepted_requests) < 15_000, "the load ended before the restarts did"
    is_rolling = False
    recorder.wait_for_distinct_records(15_000, timeout=100)

    history = check_guarantees(recorder, top_topic, low_topic)
    assert history.duplicate_count == 0
    guarantees.check_retry_timing(history, [0.5])


def test_resumed_process_with_expired_session_sends_and_commits_nothing(kafka, app, sidecar, recorder):
    topic = kafka.create_unique_topic()
    kafka.produce(topic, build_keyed_records(50, key_count=1))
    app.response = lambda request: Response(500, hold=True) if request.body == b"5" else 200
    suspended_process = sidecar(topics=topic, retry_delays="100ms", **SHORT_SESSION_TIMEOUT)
    app.wait_for_requests(6)
    suspended_process.suspend()
    recorder.record_fault()
    app.response = 200
    sidecar(topics=topic, retry_delays="100ms", **SHORT_SESSION_TIMEOUT)
    recorder.wait_for_commit(topic)
    request_count = len(app.requests)

    app.release()
    suspended_process.resume()
    suspended_process.wait_for_log("Released")
    assert suspended_process.stop() == 0

    assert len(app.requests) == request_count
    assert kafka.get_lag(sidecar.group, topic) == 0
    check_guarantees(recorder, topic)


def test_new_owner_recovers_blocked_records_and_keeps_the_retry_due_time(kafka, app, sidecar, recorder):
    topic = kafka.create_unique_topic()
    kafka.produce(topic, build_keyed_records(3000, key_count=3, size_bytes=200))
    app.response = lambda request: 500 if request.origin[2] == 0 and request.attempt == 1 else 200
    settings = {
        "topics": topic,
        "retry_delays": "12s",
        "high_watermark": "200 records",
        **SHORT_SESSION_TIMEOUT,
    }
    first_process = sidecar(**settings)
    app.wait_for_accepted(2000)
    assert count_waiting_records(first_process, "held") > 800
    assert first_process.get_status()["flow"]["blocked_keys"][0]["key"] == "k0"

    wait_for_two_commits(kafka, sidecar.group, topic)
    recorder.record_fault()
    first_process.kill()
    sidecar(**settings)
    recorder.wait_for_distinct_records(3000)

    guarantees.check_retry_timing(check_guarantees(recorder, topic), [12], max_lateness_s=1)


@pytest.mark.parametrize(
    "change",
    [
        "retry delays",
        "tiers",
        "topic removed",
        "order",
        "offsets reset",
        pytest.param("state topic deleted", marks=pytest.mark.long),
    ],
)
def test_pending_records_are_delivered_after_a_change(kafka, app, sidecar, recorder, change):
    topic, other_topic = kafka.create_unique_topic(), kafka.create_unique_topic()
    kafka.produce(topic, build_keyed_records(600, key_count=3))
    app.response = lambda request: 500 if request.origin[2] < 2 and request.attempt == 1 else 200
    settings = {"topics": f"{topic},{other_topic}", "retry_delays": "4s", "high_watermark": "50 records"}
    first_process = sidecar(**settings)
    app.wait_for_accepted(200)
    assert first_process.stop() == 0
    assert recorder.count_records(recorder.get_internal_topic("held")) > 300
    if change == "offsets reset":
        offsets = [TopicPartition(topic, 0, kafka.get_committed_offsets(sidecar.group, topic)[0])]
        request = [ConsumerGroupTopicPartitions(sidecar.group, offsets)]
        kafka.admin.alter_consumer_group_offsets(request)[sidecar.group].result(30)
    if change == "state topic deleted":
        kafka.delete_topics(f"{sidecar.group}.state")

    changed_settings = {
        "retry delays": {"retry_delays": "1m"},
        "tiers": {"topics": f"{other_topic}+{topic}"},
        "topic removed": {"topics": other_topic},
        "order": {"order": "none"},
    }
    sidecar(**settings | changed_settings.get(change, {}))
    recorder.wait_for_distinct_records(
        600 if change != "topic removed" else len({request.origin for request in app.requests}) + 300
    )

    if change in ("retry delays", "tiers", "offsets reset"):
        guarantees.check_key_order(recorder.build_history(topic))


def test_new_partitions_are_read_from_their_beginning_and_can_retry(kafka, app, sidecar, recorder):
    topic = kafka.create_unique_topic(partitions=2)
    app.response = lambda request: 500 if request.attempt == 1 else 200
    sidecar(topics=topic, start="latest", retry_delays="100ms", kafka_topic_metadata_refresh_interval_ms=1000)

    kafka.admin.create_partitions([NewPartitions(topic, 4)])[topic].result(30)
    wait_until(lambda: kafka.get_partition_counts(topic)[topic] == 4, 30, "four partitions")
    kafka.produce(topic, [{"key": b"k", "value": b"new", "partition": 3}] * 5)

    assert {request.attempt for request in app.wait_for_accepted(5, timeout=60)} == {2}


@pytest.mark.parametrize("count", [10, 2000])
@pytest.mark.long
def test_recreated_topic_is_read_from_its_start(kafka, app, sidecar, recorder, count):
    topic = kafka.create_unique_topic()
    kafka.produce(topic, [b"old"] * 1000)
    app.response = lambda request: Response(hold=request.origin[2] == 999 and request.body == b"old")
    sidecar(topics=topic, **SHORT_SESSION_TIMEOUT)
    app.wait_for_accepted(999)

    kafka.admin.delete_topics([topic])[topic].result(30)
    wait_until(lambda: topic not in kafka.get_partition_counts(topic), 30, "the deletion")
    kafka.create_topic(topic)
    kafka.produce(topic, [b"new"] * count)
    app.release()

    wait_until(
        lambda: len({request.origin for request in app.accepted_requests if request.body == b"new"}) == count,
        30,
        f"{count} new records",
    )


def test_slow_requests_cause_no_rebalance_and_no_duplicate(kafka, app, sidecar, recorder):
    topic = kafka.create_unique_topic()
    kafka.produce(topic, build_keyed_records(4))
    app.response = Response(delay_s=4)

    process = sidecar(
        topics=topic, concurrency=2, timeout="6s", kafka_max_poll_interval_ms=3000, **SHORT_SESSION_TIMEOUT
    )
    recorder.wait_for_commit(topic)

    assert len(app.requests) == 4
    assert "Released" not in process.log


def test_second_process_with_the_same_instance_id_fences_the_first(kafka, sidecar):
    settings = {"topics": kafka.create_unique_topic(), "kafka_group_instance_id": "pod-0"}
    first_process = sidecar(**settings)

    sidecar(**settings)

    assert first_process.wait_for_exit() == 1
    assert "group.instance.id" in first_process.log


def test_shutdown_completes_in_flight_requests_without_new_requests_or_dead_letters(
    kafka, app, sidecar, recorder
):
    topic = kafka.create_unique_topic()
    kafka.produce(topic, build_keyed_records(1000, key_count=1000))
    app.response = lambda request: Response(400 if request.origin[2] % 2 else 200, hold=True)
    process = sidecar(topics=topic, concurrency=10, adaptive="false")
    app.wait_for_requests(10)

    process.process.terminate()
    process.wait_until(lambda: process.get_status()["phase"] == "draining")
    app.release()

    assert process.wait_for_exit() == 0
    assert len(app.requests) == 10
    assert recorder.read_dead_letters() == []
    app.response, restarted_at = 200, time.time()
    sidecar(topics=topic)
    recorder.wait_for_commit(topic)
    assert sum(request.time > restarted_at for request in app.requests) == 995


@pytest.mark.parametrize("protocol", ["classic", "consumer"])
def test_pod_without_partitions_is_ready(kafka, sidecar, protocol):
    settings = {"topics": kafka.create_unique_topic(), "kafka_group_protocol": protocol}

    first_process, second_process = sidecar(**settings), sidecar(**settings)

    assert count_partitions(first_process) + count_partitions(second_process) == 1
