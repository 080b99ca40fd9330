from confluent_kafka import KafkaError, Producer

from sidecar.cli.producer import ProducerRecord, produce_records


def test_full_queue_delays_records_and_refuses_only_one_that_cannot_fit(kafka):
    topic = kafka.create_unique_topic(partitions=1)
    limits = {"queue.buffering.max.messages": 3, "queue.buffering.max.kbytes": 1}
    values = [b"small"] * 5 + [bytes(2048)] + [b"small"] * 5

    results = produce_records(
        Producer(kafka.config | limits), [ProducerRecord(topic, 0, None, value) for value in values]
    )

    assert results.pop(5).code() == KafkaError._QUEUE_FULL
    assert results == list(range(10))
