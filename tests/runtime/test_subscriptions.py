import asyncio
from unittest.mock import AsyncMock, Mock

from sidecar.kafka.error_tracker import ErrorTracker
from sidecar.kafka.offsets import get_topic_metadata
from sidecar.runtime.subscriptions import Subscriptions
from sidecar.runtime.tasks import TaskRunner
from tests.cli.settings import build_settings


def test_recreated_topic_counts_as_later_before_it_is_registered_again(kafka, sidecar):
    """Otherwise SIDECAR_START=latest would skip its first records."""
    topic, assignment = kafka.create_unique_topic(), Mock()
    kafka.create_topic(f"{sidecar.group}.state")
    settings = build_settings(kafka, group=sidecar.group, topics=topic)

    async def load_topics():
        tasks, policy = TaskRunner(ErrorTracker(settings, print)), settings.build_policy()
        subscriptions = Subscriptions(
            settings, policy, kafka.admin, get_topic_metadata, [assignment], AsyncMock(), tasks
        )
        await subscriptions.load_topics()
        return subscriptions.topics[topic].id

    topic_id = asyncio.run(load_topics())

    _, is_later_topic, _ = assignment.set_topics.call_args.args
    assert not is_later_topic(topic, topic_id)
    assert is_later_topic(topic, "the id of its successor")
