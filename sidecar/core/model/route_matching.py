"""Which route a record takes.

One pattern is more specific than another if it matches only a part of what the other does. The type
decides first, then the topic. Where neither decides, a conditional route precedes an unconditional one,
and conditional routes are sorted by name. The order in which routes are written never matters.
"""

import re
import string
from collections.abc import Sequence
from fnmatch import fnmatchcase
from functools import cache
from itertools import combinations, product
from typing import NamedTuple

from sidecar.core.model.policy import Policy, RoutePolicy
from sidecar.core.model.topic_patterns import is_pattern

_TOKEN = re.compile(r"\[!?+.[^\]]*\]|.", re.DOTALL)
_MAX_EXAMPLES = 32


class _Rule(NamedTuple):
    route: int
    type: str
    topic: str


def list_candidate_routes(routes: Sequence[RoutePolicy], topic: str, record_type: str) -> list[int]:
    """Return route indexes by precedence. Only the last is unconditional; by default it is the main route."""
    rules, candidates = _build_rules(routes), list[int]()
    while best_rules := _find_most_specific(rules, topic, record_type):
        index = min(
            (rule.route for rule in best_rules),
            key=lambda index: (not routes[index].is_conditional, routes[index].name),
        )
        if not routes[index].is_conditional:
            return [*candidates, index]
        candidates.append(index)
        rules = [rule for rule in rules if rule.route != index]
    return [*candidates, 0]


def match_route(routes: Sequence[RoutePolicy], topic: str, record_type: str) -> int:
    """Return the index of the most specific unconditional route."""
    return list_candidate_routes(routes, topic, record_type)[-1]


def count_route_topics(policy: Policy, route: RoutePolicy) -> int:
    """Return the number of source topics whose records can take `route`. A pattern counts as two."""
    entries = [*tier_entries for tier_entries in policy.topics]
    return sum(1 + is_pattern(entry) for entry in entries if can_take_topic(route.topics, entry))


def can_take_topic(route_topics: tuple[str, ...], topic: str) -> bool:
    """Return whether a route with the patterns `route_topics` overlaps `topic`, a name or a pattern."""
    return any(_list_common_matches(topic, pattern) for pattern in route_topics or ("*",))


def describe_ambiguity(routes: Sequence[RoutePolicy]) -> str | None:
    """Describe two unconditional routes that match some record equally specifically, if there are any."""
    rules = [rule for rule in _build_rules(routes) if not routes[rule.route].is_conditional]
    overlaps = {
        *product(_list_common_matches(one.topic, other.topic), _list_common_matches(one.type, other.type))
        for one, other in combinations(rules, 2)
        if one.route != other.route
    }
    for topic, record_type in sorted(overlaps):
        route_names = sorted(
            {routes[rule.route].name for rule in _find_most_specific(rules, topic, record_type)}
        )
        if len(route_names) > 1:
            return (
                f"routes {route_names[0]} and {route_names[1]} overlap ambiguously: "
                f"both match type {record_type!r} in topic {topic!r}, and neither is more exact. "
                "Narrow the TYPES or TOPICS of one, "
                "or add that pattern to the route that should win"
            )
    return None


def _build_rules(routes: Sequence[RoutePolicy]) -> list[_Rule]:
    return [
        _Rule(index, record_type, topic)
        for index, route in enumerate(routes[1:], start=1)
        if route.types or route.topics or route.is_conditional
        for record_type, topic in product(route.types or ("*",), route.topics or ("*",))
    ]


def _find_most_specific(rules: list[_Rule], topic: str, record_type: str) -> list[_Rule]:
    rules = [rule for rule in rules if fnmatchcase(record_type, rule.type) and fnmatchcase(topic, rule.topic)]
    rules = [rule for rule in rules if not any(_is_narrower(other.type, rule.type) for other in rules)]
    return [
        rule
        for rule in rules
        if not any(
            _covers_pattern(rule.type, other.type) and _is_narrower(other.topic, rule.topic)
            for other in rules
        )
    ]


def _is_narrower(one: str, other: str) -> bool:
    return _covers_pattern(other, one) and not _covers_pattern(one, other)


@cache
def _covers_pattern(wide: str, narrow: str) -> bool:
    """Whether `wide` matches all that `narrow` does."""
    tokens, other_tokens = _TOKEN.findall(wide), _TOKEN.findall(narrow)

    @cache
    def match_from(i: int, j: int) -> bool:
        if i < len(tokens) and tokens[i] == "*":
            return match_from(i + 1, j) or (j < len(other_tokens) and match_from(i, j + 1))
        if i == len(tokens) or j == len(other_tokens):
            return i == len(tokens) and j == len(other_tokens)
        is_covered = other_tokens[j] != "*" and (
            tokens[i] == "?" or _get_characters(other_tokens[j]) <= _get_characters(tokens[i])
        )
        return is_covered and match_from(i + 1, j + 1)

    return match_from(0, 0)


@cache
def _list_common_matches(one: str, other: str) -> list[str]:
    """Examples of what both patterns match. A `*` in one stands for any text."""
    tokens, other_tokens = [*_TOKEN.findall(one), ""], [*_TOKEN.findall(other), ""]

    @cache
    def match_from(i: int, j: int) -> list[str]:
        a, b = tokens[i], other_tokens[j]
        if not a and not b:
            return [""]
        matches = [*(match_from(i + 1, j) if a == "*" else ()), *(match_from(i, j + 1) if b == "*" else ())]
        if a == b == "*":
            matches += ["*" + rest for rest in matches]
        elif a and b and (character := _find_common_character(a, b)):
            matches += [character + rest for rest in match_from(i + (a != "*"), j + (b != "*"))]
        return sorted(set(matches))[:_MAX_EXAMPLES]

    return match_from(0, 0)


def _find_common_character(a: str, b: str) -> str:
    candidates = sorted(_get_characters(a) | _get_characters(b))
    return next((each for each in candidates if fnmatchcase(each, a) and fnmatchcase(each, b)), "")


@cache
def _get_characters(token: str) -> frozenset[str]:
    return frozenset(each for each in string.printable + token if fnmatchcase(each, token))
