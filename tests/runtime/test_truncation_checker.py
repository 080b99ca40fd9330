import asyncio
from unittest.mock import Mock

from sidecar.core.model.checkpoint import EpochOffset
from sidecar.core.model.commands import TruncationCheck
from sidecar.core.model.record import PartitionId
from sidecar.runtime.tasks import TaskRunner
from sidecar.runtime.truncation_checker import TruncationChecker
from tests.cli.settings import build_settings


def test_check_of_a_deleted_topic_blocks_no_other(kafka):
    topic = kafka.create_unique_topic()
    kafka.produce(topic, [b"value"])
    checks = [TruncationCheck(PartitionId(name, 0), EpochOffset(0, 0)) for name in (f"{topic}-gone", topic)]
    settings = build_settings(kafka, group=kafka.generate_name("group"), topics=topic)

    async def wait_for_first_result():
        result, engine = asyncio.Future(), Mock()
        engine.handle_epoch_end = lambda *arguments: result.set_result(arguments)
        TruncationChecker(settings, engine, TaskRunner(Mock()), Mock()).add_checks(checks)
        return await asyncio.wait_for(result, 60)

    assert asyncio.run(wait_for_first_result()) == (checks[1], 1)
