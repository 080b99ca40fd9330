"""The prefilter on raw messages must keep every record whose decoded id matches."""

from contextlib import closing

from sidecar.cli.find.query import IdQuery
from sidecar.core.model.record import PartitionId
from sidecar.kafka.partition_scanner import PartitionScanner
from tests.cli.settings import build_settings

SPRING_TYPES = ("spring_json_header_types", b'{"ce_id":"java.lang.String"}')


def test_every_kind_of_id_is_found(kafka):
    topic = kafka.create_unique_topic()
    records_by_id = {
        f"{topic}-0-0": {"value": None},
        f"{topic}/0@1": {"headers": [("ce_id", b"own"), ("empty", None)]},
        f"{topic}-0-2": {"headers": [(b"\xff", b"header")]},
        "header": {"headers": [("ce_id", b"header")]},
        "alias": {"headers": [("ce-id", b"alias")]},
        "spring": {"headers": [("ce_id", b'"spring"'), SPRING_TYPES]},
        "spring/é": {"headers": [("ce_id", rb'"spring\/\u00E9"'), SPRING_TYPES]},
        "dapr": {"value": b'{"specversion": "1.0", "type": "paid", "id" : "dapr"}'},
        "escaped": {"value": rb'{"specversion":"1.0","type":"paid","id":"esc\u0061ped"}'},
        "typed": {
            "value": b'{"type":"paid","id":"typed"}',
            "headers": [("content-type", b"application/cloudevents+json")],
        },
        f"{topic}-0-3": {"headers": [("ce_id", f"{topic}-0-3".encode())]},
    }
    false_positive = {"value": b'{"id":"dapr"}', "headers": [("correlation", b"header")]}
    kafka.produce(topic, [*records_by_id.values(), false_positive])
    partition = PartitionId(topic, 0)

    with closing(PartitionScanner(build_settings(kafka, group="reader", topics=topic))) as scanner:
        for expected_offset, event_id in enumerate(records_by_id):
            query = IdQuery(event_id)
            assert [
                record.offset
                for messages in scanner.read_range(partition, range(len(records_by_id) + 1))
                for record in query.decode_candidates(partition, messages)
                if query.is_match(record)
            ] == [expected_offset], event_id
