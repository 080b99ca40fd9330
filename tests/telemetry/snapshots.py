"""Snapshot builders. Each returns an idle, healthy snapshot with the given fields overridden."""

from sidecar.core.model.control import ControlState
from sidecar.core.model.snapshot import (
    LATENCY_BOUNDS_S,
    BlockedKey,
    EngineSnapshot,
    InternalTopicSnapshot,
    RouteSnapshot,
    ScopeSnapshot,
    Snapshot,
    TierSnapshot,
)

MIB = 2**20


def _build_struct(struct_type, defaults, overrides):
    """Fields in neither `defaults` nor `overrides` are 0."""
    return struct_type(**dict.fromkeys(struct_type.__struct_fields__, 0) | defaults | overrides)


def build_tier(number=1, topic="payments", **overrides):
    defaults = {
        "tier": number,
        "topics": [topic],
        "weight": 4 ** (3 - number),
        "partition_count": 6,
        "high_watermark_bytes": 8 * MIB,
        "low_watermark_bytes": 3 * MIB,
        "is_paused": False,
    }
    return _build_struct(TierSnapshot, defaults, overrides)


def build_scope(**overrides):
    defaults = {
        "topic": "payments",
        "type": "invoice.voided",
        "tenant": None,
        "reason": "http_404",
        "failing_s": 30,
        "is_throttled": False,
    }
    return _build_struct(ScopeSnapshot, defaults, overrides)


def build_route(name="main", **overrides):
    defaults = {
        "name": name,
        "health": "well",
        "reason": "",
        "limit": 8,
        "max_concurrency": 256,
        "rate_limited": False,
        "status_counts": {},
        "latency_counts": [0] * (len(LATENCY_BOUNDS_S) + 1),
        "failing_scopes": [],
        "is_paused": False,
    }
    return _build_struct(RouteSnapshot, defaults, overrides)


def build_internal_topic(suffix="retry.5s", **overrides):
    defaults = {"topic": f"billing.{suffix}", "source": "payments", "suffix": suffix}
    return _build_struct(InternalTopicSnapshot, defaults, overrides)


def build_blocked_key(key="account-7", records=3):
    commands = (f"sidecar {action} --key='{key}'" for action in ("retry", "skip"))
    return BlockedKey(key, "payments/2", "retry.5s", records, "http_500", 4.0, *commands)


def build_snapshot(**overrides):
    """`overrides` holds fields of both `Snapshot` and `EngineSnapshot`."""
    engine_defaults = {
        "tiers": [build_tier()],
        "routes": [build_route()],
        "internal_topics": [build_internal_topic()],
        "budget_bytes": 90 * MIB,
        "blocked_keys": [],
        "lease_expired": False,
        "copy_errors": {},
        "control": ControlState(),
    }
    engine_overrides = {
        name: overrides.pop(name) for name in EngineSnapshot.__struct_fields__ if name in overrides
    }
    defaults = {
        "group": "billing",
        "pid": 7,
        "phase": "running",
        "live": True,
        "ready": True,
        "uptime_s": 60.0,
        "problems": [],
        "retention_s": {},
        "engine": _build_struct(EngineSnapshot, engine_defaults, engine_overrides),
    }
    return _build_struct(Snapshot, defaults, overrides)
