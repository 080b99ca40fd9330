"""Matches topic names against SIDECAR_TOPICS. A pattern never matches an internal topic."""

from collections.abc import Iterable, Iterator, Set
from fnmatch import fnmatchcase

from sidecar.core.model.policy import Policy
from sidecar.core.model.topic_names import CONTROL, DEAD, HELD, RESOLVED, STATE, is_internal_suffix

_SYSTEM_TOPIC_PREFIXES = ("__", "_confluent", "_schemas")


def is_pattern(entry: str) -> bool:
    return "*" in entry or "?" in entry


def is_format_1_suffix(suffix: str) -> bool:
    """Whether storage format 1 had a topic with this suffix for each source topic."""
    return is_internal_suffix(suffix) and suffix not in (STATE, DEAD, RESOLVED, CONTROL)


def find_topic_tier(policy: Policy, topic: str) -> int | None:
    """Return the highest tier that names or matches `topic`.

    Another group's internal topic is not recognizable by its name alone; see `find_internal_topics`.
    """
    is_internal = topic.startswith(_SYSTEM_TOPIC_PREFIXES) or is_own_topic(policy, topic)
    return find_named_tier(policy, topic) if is_internal else find_matching_tier(policy.topics, topic)


def find_named_tier(policy: Policy, topic: str) -> int | None:
    """Return the tier that lists `topic` by name."""
    return next((tier for tier, entries in enumerate(policy.topics) if topic in entries), None)


def find_internal_topics(topics: Set[str]) -> set[str]:
    """Return those of a cluster's `topics` that belong to any sidecar group, in either storage format.

    A suffix alone proves nothing: `cdc.public.inbox` can be a table. Every group has a `state`,
    a `dead` and a `held` topic, so those three identify its prefix.
    """
    held_topics = [topic for topic in topics if topic.endswith(f".{HELD}")]
    prefixes = {*list_group_prefixes(topic, topics) for topic in held_topics}
    return {
        topic
        for topic in topics
        for stem, suffix in _split_at_each_dot(topic)
        if (stem in prefixes and is_internal_suffix(suffix))
        or (f"{stem}.{HELD}" in topics and is_format_1_suffix(suffix) and list_group_prefixes(topic, topics))
    }


def find_format_1_topics(group: str, topics: Set[str]) -> dict[str, str]:
    """Map each `<group>.<source topic>.<suffix>` among a cluster's `topics` to its source topic.

    Only format 2 has a `control` topic, which excludes the topics of the prefix `<group>.<source topic>`.
    """
    return {
        topic: stem.removeprefix(f"{group}.")
        for topic in topics
        if topic.startswith(f"{group}.")
        for stem, suffix in _split_at_each_dot(topic)
        if len(stem) > len(group)
        and is_format_1_suffix(suffix)
        and f"{stem}.{HELD}" in topics
        and f"{stem}.{CONTROL}" not in topics
    }


def list_group_prefixes(topic: str, topics: Set[str]) -> list[str]:
    """Return each prefix of `topic` that has a `state` and a `dead` topic among `topics`."""
    return [
        prefix
        for prefix, _ in _split_at_each_dot(topic)
        if f"{prefix}.{STATE}" in topics and f"{prefix}.{DEAD}" in topics
    ]


def list_stems(topic: str) -> list[str]:
    """Return each `stem` for which `topic` is `<stem>.<internal suffix>`."""
    return [stem for stem, suffix in _split_at_each_dot(topic) if is_internal_suffix(suffix)]


def is_own_topic(policy: Policy, topic: str) -> bool:
    """Whether `topic` is `<prefix>.<suffix>`, or format 1's `<group>.<source topic>.<suffix>`."""
    for stem, suffix in _split_at_each_dot(topic):
        if stem == policy.topic_prefix and is_internal_suffix(suffix):
            return True
        source = stem.removeprefix(f"{policy.group}.")
        if (
            source != stem
            and is_format_1_suffix(suffix)
            and find_matching_tier(policy.topics, source) is not None
        ):
            return True
    return False


def _split_at_each_dot(topic: str) -> Iterator[tuple[str, str]]:
    return ((topic[:index], topic[index + 1 :]) for index, character in enumerate(topic) if character == ".")


def find_matching_tier(tiers: Iterable[Iterable[str]], topic: str) -> int | None:
    """Return the index of the first of `tiers` with an entry that names or matches `topic`."""
    for tier, entries in enumerate(tiers):
        if any(fnmatchcase(topic, entry) if is_pattern(entry) else topic == entry for entry in entries):
            return tier
    return None
