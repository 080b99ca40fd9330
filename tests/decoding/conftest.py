import pytest

from sidecar.config import Settings, load_settings
from sidecar.core.model.headers import build_headers
from sidecar.core.model.record import PartitionId, Record
from sidecar.decoding import create_preprocessor
from tests.decoding.registry import MockRegistry
from tests.fixtures.wait import wait_until

REQUIRED = {"brokers": "kafka:9092", "group": "billing", "topics": "pay,audit", "target": "http://app/in"}


class Pipeline:
    """The preprocessor that `settings` configure."""

    def __init__(self, **settings):
        variables = {f"SIDECAR_{name.upper()}": value for name, value in (REQUIRED | settings).items()}
        self.settings = load_settings(Settings, variables)
        self.preprocessor = create_preprocessor(self.settings)

    @staticmethod
    def build_record(value, key=None, headers=None, topic="pay", timestamp_ms=0):
        pairs = list((headers or {}).items())
        return Record(PartitionId(topic, 0), 0, key, value, build_headers(pairs), timestamp_ms)

    def prepare_record(self, value, **fields):
        record = self.build_record(value, **fields)
        # A load that takes over a second on a busy machine is retried, as the fetcher does.
        wait_until(lambda: self.preprocessor.prepare_records([record]) == (1, None))
        return record

    def get_route_or_reason(self, value, **fields):
        """Return the reason code of a dead letter, or else the name of the record's route."""
        route_index, _, error = self.prepare_record(value, **fields).routing
        return error.partition(":")[0] if error else self.settings.build_policy().routes[route_index].name


@pytest.fixture
def create_pipeline():
    return Pipeline


@pytest.fixture
def registry():
    with MockRegistry() as registry:
        yield registry
