import asyncio

from sidecar.core.model.commands import FetchCommand, FetchCursor
from sidecar.core.model.record import CopyId, PartitionId, Record
from sidecar.decoding import create_preprocessor
from sidecar.kafka.config import build_consumer_config
from sidecar.kafka.copy_headers import build_copy_headers
from sidecar.kafka.error_tracker import ErrorTracker
from sidecar.kafka.fetch_tuner import FetchTuner
from sidecar.kafka.fetcher import Fetcher
from tests.cli.settings import build_settings
from tests.decoding.registry import MockRegistry, encode_payment

OWN_PARTITION, OTHER_PARTITION = PartitionId("payments", 0), PartitionId("payments", 1)


def build_copy(owner, schema_id):
    record = Record(owner, 0, None, encode_payment(schema_id))
    headers = build_copy_headers(record, "held", "billing", CopyId(owner, "held"))
    return {"value": record.value, "headers": headers}


async def fetch_records(settings, cursor, count):
    errors, queue, records = ErrorTracker(settings, print), asyncio.Queue(), []
    fetcher = Fetcher(
        cursor.partition.topic,
        build_consumer_config(settings, settings.group),
        FetchTuner(None),
        errors,
        lambda _, batches: queue.put_nowait(batches),
        create_preprocessor(settings),
    )
    fetcher.start()
    fetcher.update_cursors([FetchCommand(cursor, 0)])
    try:
        async with asyncio.timeout(30):
            while len(records) < count:
                records += [*batch.records for batch in await queue.get()]
                fetcher.request_batches(count)
    finally:
        await fetcher.stop()
    return records


def test_copies_of_other_pods_are_not_decoded(kafka):
    topic = kafka.create_unique_topic()
    kafka.produce(topic, [build_copy(OTHER_PARTITION, schema_id=2), build_copy(OWN_PARTITION, schema_id=1)])
    cursor = FetchCursor(PartitionId(topic, 0), None, None, frozenset({OWN_PARTITION}))

    with MockRegistry() as registry:
        settings = build_settings(kafka, group="billing", topics="payments", schema_registry_url=registry.url)
        records = asyncio.run(fetch_records(settings, cursor, 2))

    assert [record.decoded is not None for record in records] == [False, True]
    assert not any("/ids/2" in request.path for request in registry.requests)


def test_fetcher_continues_without_a_request_until_its_window_is_full(kafka):
    topic = kafka.create_unique_topic()
    settings = build_settings(kafka, group="billing", topics=topic)

    async def fetch_without_requests():
        queue, config = asyncio.Queue(), build_consumer_config(settings, settings.group)
        errors = ErrorTracker(settings, print)
        fetcher = Fetcher(topic, config, FetchTuner(1), errors, lambda _, batches: queue.put_nowait(batches))
        fetcher.request_batches(5)
        fetcher.update_cursors([FetchCommand(FetchCursor(PartitionId(topic, 0), 0, None), 0)])
        for value in (b"first", b"second"):
            kafka.produce(topic, [value])
            assert [record.value for record in (await queue.get())[0].records] == [value]
        kafka.produce(topic, [b"burst"] * 100)
        record_count = 2
        while record_count < 5:
            record_count += sum(len(batch.records) for batch in await queue.get())
        await fetcher.stop()
        return record_count, queue.qsize()

    assert asyncio.run(asyncio.wait_for(fetch_without_requests(), 30)) == (5, 0)
