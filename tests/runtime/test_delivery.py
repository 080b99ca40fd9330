"""Delivery, ordering, retries, dead letters and commits on a real broker."""

from collections import Counter
from datetime import UTC, datetime

import pytest
from confluent_kafka import Consumer, Producer, TopicPartition

from tests import guarantees
from tests.fixtures.app import Response
from tests.fixtures.history import build_keyed_records, get_origin
from tests.fixtures.wait import wait_until
from tests.runtime.raw_producer import produce_with_raw_header


@pytest.mark.parametrize("protocol", ["classic", "consumer"])
def test_each_record_is_delivered_once_in_order_and_committed(kafka, app, sidecar, recorder, protocol):
    top_topic, low_topic = kafka.create_unique_topic(partitions=3), kafka.create_unique_topic(partitions=2)
    kafka.produce(top_topic, build_keyed_records(2000))
    kafka.produce(low_topic, build_keyed_records(1000))

    process = sidecar(topics=f"{top_topic},{low_topic}", kafka_group_protocol=protocol)
    app.wait_for_accepted(3000)

    assert process.stop() == 0
    assert kafka.get_lag(sidecar.group, top_topic) == kafka.get_lag(sidecar.group, low_topic) == 0
    history = recorder.build_history(top_topic, low_topic)
    guarantees.check_no_loss(history)
    guarantees.check_key_order(history)
    guarantees.check_duplicates(history)


@pytest.mark.parametrize(("order", "expected_in_flight"), [("key", 10), ("partition", 1), ("none", 50)])
def test_order_setting_limits_in_flight_requests_of_a_partition(
    kafka, app, sidecar, order, expected_in_flight
):
    topic = kafka.create_unique_topic()
    kafka.produce(topic, build_keyed_records(200, key_count=10))
    app.response = Response(hold=True)

    process = sidecar(topics=topic, order=order, concurrency=50, adaptive="false")
    process.wait_until(lambda: process.get_status()["flow"]["tiers"][0]["buffered_records"] == 200)

    assert process.get_status()["flow"]["routes"][0]["in_flight"] == expected_in_flight
    assert len(app.wait_for_requests(expected_in_flight)) == expected_in_flight


def test_backlogged_tiers_share_deliveries_by_weight(kafka, app, sidecar, recorder):
    topics = [kafka.create_unique_topic() for _ in range(3)]
    for topic in topics:
        kafka.produce(topic, build_keyed_records(3000, key_count=3000))
    app.close()
    process = sidecar(topics=",".join(topics), weights="6,3,1", concurrency=4)
    process.wait_until(
        lambda: all(tier["buffered_records"] == 3000 for tier in process.get_status()["flow"]["tiers"])
    )

    app.open()
    app.wait_for_accepted(9000)

    guarantees.check_tier_shares(recorder.build_history(*topics), dict(zip(topics, (6, 3, 1), strict=True)))


def test_failing_record_passes_each_retry_topic_and_is_dead_lettered(kafka, app, sidecar, recorder):
    topic = kafka.create_unique_topic(partitions=12)
    headers = [("a", b"1"), ("a", b"2"), ("A", b"3"), ("b", None), ("c", b""), ("sidecar-offset", b"mine")]
    kafka.produce(topic, [{"key": b"k", "value": b"\xff\0", "headers": headers, "partition": 11}])
    app.response = 500

    sidecar(topics=topic, retry_delays="300ms,1s", max_attempts=4)
    [dead_letter] = wait_until(recorder.read_dead_letters, 30, "a dead letter")

    assert [request.attempt for request in app.requests] == [1, 2, 3, 4]
    guarantees.check_retry_timing(recorder.build_history(topic), [0.3, 1], max_lateness_s=1)
    assert (dead_letter.key, dead_letter.value, dead_letter.headers[:6]) == (b"k", b"\xff\0", headers)
    assert get_origin(dead_letter) == (topic, 11, 0)
    assert (dead_letter.get_header("sidecar-attempts"), dead_letter.get_header("sidecar-reason")) == (
        b"4",
        b"http_500",
    )
    assert max(Counter(name for name, _ in dead_letter.headers[6:]).values()) == 1
    assert (
        recorder.count_records(
            recorder.get_internal_topic("retry.300ms"), recorder.get_internal_topic("retry.1s")
        )
        == 3
    )
    recorder.wait_for_commit(topic)


def test_each_response_has_its_documented_result(kafka, app, sidecar, recorder):
    topic = kafka.create_unique_topic()
    first_responses = {
        b"%d" % status: Response(status) for status in (204, 400, 413, 415, 422, 429, 503, 404, 307, 500)
    }
    first_responses[b"slow"] = Response(hold=True)
    kafka.produce(topic, [(name, name) for name in first_responses])
    app.response = lambda request: first_responses.pop(request.body, 200)

    sidecar(topics=topic, retry_delays="200ms", timeout="1s")
    app.wait_for_accepted(7)
    recorder.wait_for_commit(topic)

    assert sorted(dead_letter.value for dead_letter in recorder.read_dead_letters()) == [
        b"400",
        b"413",
        b"415",
        b"422",
    ]
    attempts = {request.body: request.attempt for request in app.accepted_requests}
    assert attempts == {b"204": 1, b"429": 1, b"503": 1, b"404": 2, b"307": 2, b"500": 2, b"slow": 2}


def test_retry_after_delays_the_next_request(kafka, app, sidecar):
    topic = kafka.create_unique_topic()
    kafka.produce(topic, build_keyed_records(3, key_count=1))
    responses = [Response(429, {"retry-after": "1"})]
    app.response = lambda _: responses.pop() if responses else 200

    sidecar(topics=topic)
    app.wait_for_accepted(3)

    assert app.requests[1].time - app.requests[0].responded_at >= 1
    assert {request.attempt for request in app.requests} == {1}


def test_null_empty_binary_and_large_records_are_unchanged_by_a_retry(kafka, app, sidecar, recorder):
    topic = kafka.create_unique_topic(config={"max.message.bytes": 6 << 20})
    values = (None, b"", b"\xff\r\n")
    records = [{"key": key, "value": value} for key in values for value in values]
    records += [{"key": b"k" * 2000, "value": bytes(5 << 20), "headers": [("x", None)]}]
    app.response = lambda request: 500 if request.attempt == 1 else 200
    sidecar(topics=topic, retry_delays="100ms", memory="160MiB")

    # One at a time: if several keys fail and none is accepted, that is an outage and no attempt counts.
    for count, record in enumerate(records, start=1):
        kafka.produce(topic, [record])
        accepted = app.wait_for_accepted(count)

    actual = [
        (request.key, None if "kafka-tombstone" in request.headers else request.body) for request in accepted
    ]
    assert actual == [(record["key"], record["value"]) for record in records]
    guarantees.check_key_order(recorder.build_history(topic))


def test_record_with_non_utf8_header_name_is_dead_lettered(kafka, app, sidecar, recorder):
    topic = kafka.create_unique_topic()
    valid_records = [{"value": b"valid", "headers": [("name", b"1")]}] * 300
    kafka.produce(topic, valid_records)
    produce_with_raw_header(kafka.brokers, topic, b"invalid", header_name=b"\xff\xfe")
    kafka.produce(topic, valid_records)

    sidecar(topics=topic)
    app.wait_for_accepted(600)
    recorder.wait_for_commit(topic)

    [dead_letter] = recorder.read_dead_letters()
    assert dead_letter.value == b"invalid"
    assert dead_letter.get_header("sidecar-reason").startswith(b"unreadable_headers")


def test_commit_skips_transaction_markers_and_aborted_records(kafka, app, sidecar, recorder):
    topic = kafka.create_unique_topic()
    producer = Producer(kafka.config | {"transactional.id": kafka.generate_name()})
    producer.init_transactions(30)
    for name in (b"first", b"aborted", b"second", b"aborted"):
        producer.begin_transaction()
        for _ in range(3):
            producer.produce(topic, name)
        producer.flush(30)
        (producer.abort_transaction if name == b"aborted" else producer.commit_transaction)(30)
    wait_until(lambda: recorder.count_records(topic) == 16, 30, "the last marker")

    process = sidecar(topics=topic)
    recorder.wait_for_commit(topic)

    assert Counter(request.body for request in app.requests) == {b"first": 3, b"second": 3}
    assert process.get_status()["flow"]["tiers"][0]["backlog_records"] == 0


@pytest.mark.parametrize("start", ["latest", "timestamp"])
def test_start_position_is_kept_across_a_restart(kafka, app, sidecar, start):
    topic = kafka.create_unique_topic(partitions=2)
    kafka.produce(topic, [{"value": b"old", "timestamp": 1_000_000_000_000}] * 10)
    start = start if start == "latest" else datetime(2020, 1, 1, tzinfo=UTC).isoformat()
    app.close()
    first_process = sidecar(topics=topic, start=start, kafka_session_timeout_ms=2000)
    kafka.produce(topic, [b"new"] * 10)
    first_process.kill()

    app.open()
    sidecar(topics=topic, start=start)

    assert [request.body for request in app.wait_for_accepted(10)] == [b"new"] * 10


def test_delivery_resumes_at_the_commit_of_another_client(kafka, app, sidecar):
    topic = kafka.create_unique_topic()
    kafka.produce(topic, build_keyed_records(10))
    consumer = Consumer(kafka.config | {"group.id": sidecar.group})
    consumer.commit(offsets=[TopicPartition(topic, 0, 7, "sidecar:what?")], asynchronous=False)
    consumer.close()

    sidecar(topics=topic)

    assert sorted(request.body for request in app.wait_for_accepted(3)) == [b"7", b"8", b"9"]


def test_missing_topic_is_named_in_the_error(sidecar):
    process = sidecar(topics="no-such-topic", ready=False)

    assert process.wait_for_exit() == 2
    assert "no-such-topic does not exist" in process.log
    assert "Traceback" not in process.log


def test_unreachable_broker_is_logged_and_retried(app, sidecar):
    app.close()
    process = sidecar(topics="any", brokers=f"127.0.0.1:{app.port}", ready=False)

    process.wait_for_log(f"no broker responds at 127.0.0.1:{app.port}")

    assert (process.get("/livez")[0], process.get("/readyz")[0]) == (200, 503)
    assert process.stop() == 0
