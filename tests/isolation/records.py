"""Test records. Each one states how the app responds to it, and stores its delivery attempts."""

import itertools
import random
from dataclasses import dataclass, field
from math import inf

from tests.fixtures.app import Request

HANG = inf
"""The `delay_s` of a record that never gets a response."""

_record_ids = itertools.count(1)


@dataclass(slots=True)
class Attempt:
    """One delivery of one record. The records of a batch share `request`."""

    number: int
    request: Request
    status: int

    @property
    def is_accepted(self):
        return self.status == 200 and self.request.responded_at is not None


@dataclass(slots=True, eq=False)
class Record:
    id: int
    key: str
    status: int = 200
    failure_count: float = inf
    """The number of deliveries that get `status`. Later ones get 200."""
    delay_s: float = 0.02
    retry_after_s: int = 0
    type: str = "order.placed"
    tenant: str = "acme"
    size_bytes: int = 0
    topic: str | None = None
    produced_at: float | None = None
    attempts: list[Attempt] = field(default_factory=list)

    @property
    def is_valid(self):
        """Whether the app accepts one of its attempts."""
        return self.delay_s != HANG and (self.status == 200 or self.failure_count < inf)

    @property
    def accepted_at(self):
        return next((attempt.request.responded_at for attempt in self.attempts if attempt.is_accepted), None)

    @property
    def attempt_numbers(self):
        return [attempt.number for attempt in self.attempts]

    def encode(self):
        """Return the arguments for `Producer.produce`. The value is `id` as a JSON number."""
        return {
            "key": self.key,
            "value": str(self.id).ljust(self.size_bytes),
            "headers": {"ce_type": self.type, "tenant": self.tenant},
        }


def generate_records(key_count=None, **fields):
    """Yield records that cycle through `key_count` shared keys. By default each key is unique."""
    for index in itertools.count():
        record_id = next(_record_ids)
        key = f"shared-{index % key_count}" if key_count else f"unique-{record_id}"
        yield Record(record_id, key, **fields)


def build_records(count, key_count=None, **fields):
    return list(itertools.islice(generate_records(key_count, **fields), count))


def update_random_share(records, share, **fields):
    """Set `fields` on a seeded random sample of `records`, and return the sample."""
    sample = random.Random(0).sample(records, round(len(records) * share))
    for record in sample:
        for name, value in fields.items():
            setattr(record, name, value)
    return sample


def select_valid(records):
    return [record for record in records if record.is_valid]
