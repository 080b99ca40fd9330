"""The settings of `sidecar run`."""

from datetime import datetime
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from sidecar.config import requests, values
from sidecar.config.client import GroupSettings, KafkaSettings
from sidecar.config.environment import ROUTES_VARIABLE, InvalidSettingError
from sidecar.config.expressions import Expression
from sidecar.config.internal_topics import list_source_topics, validate_internal_topics
from sidecar.config.memory import read_memory_limit_bytes
from sidecar.config.routes import DeliverySettings, RouteSettings, validate_route_names
from sidecar.config.schema_registry import SchemaRegistrySettings
from sidecar.config.units import define_text_field, parse_duration_s, parse_size_bytes, parse_with
from sidecar.core.model.memory_budget import MIB, compute_budget_bytes, compute_min_memory_bytes
from sidecar.core.model.policy import (
    FILTER_ROUTE,
    MAIN_ROUTE,
    TOMBSTONE_ROUTE,
    Bounds,
    Demote,
    Order,
    Policy,
    RoutePolicy,
    Watermark,
    WhenFull,
)
from sidecar.core.model.route_matching import can_take_topic, describe_ambiguity

_TOP_BOUNDS, _MIDDLE_BOUNDS, _LOWEST_BOUNDS = values.parse_congestion("10s..1m,1m..5m,10m..1h")
_WEIGHT_RATIO = 4.0
_LOW_TO_HIGH_RATIO = 3 / 8
# The resident memory of the libraries that these features import.
_REGISTRY_LIBRARY_BYTES = 32 * MIB
_CEL_LIBRARY_BYTES = 16 * MIB
_case_insensitive = parse_with(str.lower)


class FlowSettings(GroupSettings, KafkaSettings, SchemaRegistrySettings, DeliverySettings):
    """`Settings` with an optional target. It is sufficient to name the internal topics."""

    model_config = KafkaSettings.model_config

    start: Annotated[Literal["earliest", "latest"] | datetime, parse_with(values.parse_start)] = Field(
        "earliest",
        description="Where a new group starts: `earliest`, `latest`, or a time such as "
        "`2026-03-01T12:00:00Z` (UTC by default). Earlier records are never delivered.",
    )
    order: Annotated[Order, _case_insensitive] = Field(
        Order.KEY,
        description="`key`, `partition` or `none`. A record waits for its predecessor in the same key "
        "or partition, including the predecessor's retries.",
    )
    weights: Annotated[tuple[float, ...], parse_with(values.parse_weights)] = Field(
        (),
        description="Each tier's share of deliveries while several have a backlog, such as `16,4,1`.",
        json_schema_extra={"unset": "each tier 4 times the next"},
    )
    adaptive: bool = Field(
        True,
        description="Adapt the [concurrency limit](priorities.md#concurrency) to the app.",
    )
    drain_s: Annotated[float, parse_with(parse_duration_s)] = define_text_field(
        "20s",
        "How long shutdown waits for requests in flight; unfinished ones are redelivered. "
        "Keep it at least 5s under the pod's grace period.",
    )
    content_type: Annotated[str, parse_with(requests.validate_header_value)] = Field(
        "application/json", description="The content type of records without a `content-type` header."
    )
    memory_bytes: Annotated[int, parse_with(parse_size_bytes)] = Field(
        default_factory=read_memory_limit_bytes,
        description="The [memory limit](priorities.md#memory) of the whole process. "
        "More memory means fewer copies to internal topics.",
        json_schema_extra={"unset": "the cgroup's limit, else `256MiB`"},
    )
    high_watermark: Annotated[Watermark, parse_with(values.parse_watermark)] = define_text_field(
        "80%",
        "Fetching pauses above it: a share of the budget, or for each tier a size or `5000 records`. "
        "A pause discards prefetched records.",
    )
    low_watermark: Annotated[Watermark, parse_with(values.parse_watermark)] = define_text_field(
        "30%",
        "Fetching resumes below it. Too low leaves the app idle; too high pauses often. "
        "If unset, it is 3/8 of a high watermark that is lower or in another unit.",
    )
    congestion: Annotated[tuple[Bounds, ...], parse_with(values.parse_congestion)] = Field(
        (),
        description="Each tier's lower and upper bound, from the top, in durations of work or in records "
        "(`1000..5000`). Omitted tiers keep their default. Smaller bounds cause more copies.",
        json_schema_extra={"unset": "top `10s..1m`, lowest `10m..1h`, others `1m..5m`"},
    )
    demote: Annotated[Demote, _case_insensitive] = Field(
        Demote.NEXT,
        description="Which lower tier takes a congested tier's records: the `next` with capacity, "
        "the `shortest` queue, or `off`.",
    )
    when_full: Annotated[WhenFull, _case_insensitive] = Field(
        WhenFull.WAIT,
        description="When the lowest tier is congested: `wait` in Kafka, or `drop`, which discards records.",
    )
    tenant_header: str | None = Field(
        None,
        description="The header that identifies a record's tenant. The largest tenant is demoted "
        "first, and each tenant's failures are throttled separately.",
        json_schema_extra={"unset": "the key, for demotion only"},
    )
    filter: Expression = Field(
        None,
        description='A [CEL expression](routes.md#filter-with-cel), such as `data.currency == "EUR"`. '
        "Records for which it is false are skipped and counted.",
    )
    routes: Annotated[dict[str, RouteSettings], AfterValidator(validate_route_names)] = Field(
        {},
        description="All routes as one JSON object. Each adds an internal topic, and one for each new delay.",
    )

    def list_routes(self) -> list[RouteSettings]:
        """Return the routes with their inherited values, the main route first."""
        routes_by_name = {MAIN_ROUTE: RouteSettings.model_validate({})} | self.routes
        return [route.inherit_settings(name, self) for name, route in routes_by_name.items()]

    def build_policy(self) -> Policy:
        tiers = range(self._count_tiers())
        default_bounds = [
            _LOWEST_BOUNDS if tier == tiers[-1] else _MIDDLE_BOUNDS if tier else _TOP_BOUNDS for tier in tiers
        ]
        return Policy(
            group=self.group,
            topics=self.topics,
            weights=self.weights or tuple(_WEIGHT_RATIO**tier for tier in reversed(tiers)),
            bounds=(*self.congestion, *default_bounds[len(self.congestion) :]),
            budget_bytes=compute_budget_bytes(
                self.memory_bytes - self._compute_library_bytes(), len(self.topics)
            ),
            routes=self._build_route_policies(),
            priorities=self.priorities,
            order=self.order,
            adaptive=self.adaptive,
            high_watermark=self.high_watermark,
            low_watermark=self._get_low_watermark(),
            demote=self.demote,
            when_full=self.when_full,
            type_header=self.type_header,
            tenant_header=self.tenant_header,
            content_type=self.content_type.encode(),
            is_content_routed=self._is_content_routed(),
            topic_prefix=self.get_topic_prefix(),
            internal_partition_count=self.internal_partitions,
        )

    def _build_route_policies(self) -> tuple[RoutePolicy, ...]:
        routes = self.list_routes()
        policies = [route.build_policy() for route in routes]
        if self.filter:
            policies.append(RoutePolicy(FILTER_ROUTE, skip=True))
        if any(route.tombstones == "skip" for route in routes):
            policies.append(RoutePolicy(TOMBSTONE_ROUTE, skip=True))
        return tuple(policies)

    def _is_content_routed(self) -> bool:
        return bool(self.schema_registry_url or self.filter) or any(
            route.match or route.tombstones == "skip" or route.value_format == "cloudevents"
            for route in self.list_routes()
        )

    def _compute_library_bytes(self) -> int:
        """Return the memory of the optional libraries that these settings load."""
        has_expressions = self.filter or any(route.match for route in self.routes.values())
        registry_bytes = _REGISTRY_LIBRARY_BYTES if self.schema_registry_url else 0
        return registry_bytes + (_CEL_LIBRARY_BYTES if has_expressions else 0)

    def _count_tiers(self) -> int:
        return max([len(self.topics), *(tier + 1 for _, tier in self.priorities)])

    def _get_low_watermark(self) -> Watermark:
        high, low = self.high_watermark, self.low_watermark
        if "low_watermark" in self.model_fields_set or (low.unit == high.unit and low.amount < high.amount):
            return low
        return Watermark(high.amount * _LOW_TO_HIGH_RATIO, high.unit)

    @model_validator(mode="after")
    def _validate_tiers(self) -> Self:
        tier_count = self._count_tiers()
        if self.weights and len(self.weights) != tier_count:
            raise InvalidSettingError(
                "SIDECAR_WEIGHTS", f"expected one weight for each tier, {tier_count} in total"
            )
        if len(self.congestion) > tier_count:
            raise InvalidSettingError(
                "SIDECAR_CONGESTION", f"expected one range for each tier, at most {tier_count}"
            )
        return self

    @model_validator(mode="after")
    def _validate_memory(self) -> Self:
        min_memory_bytes = compute_min_memory_bytes(len(self.topics)) + self._compute_library_bytes()
        if self.memory_bytes < min_memory_bytes:
            message = f"with these settings the sidecar needs at least {-(-min_memory_bytes // MIB)}MiB"
            if "memory_bytes" not in self.model_fields_set:
                message += f", and has {self.memory_bytes // MIB}MiB; increase the container's memory limit"
            raise InvalidSettingError("SIDECAR_MEMORY", message)
        high, low = self.high_watermark, self._get_low_watermark()
        if not high.amount:
            raise InvalidSettingError("SIDECAR_HIGH_WATERMARK", "must be greater than 0")
        if low.unit == high.unit and low.amount >= high.amount:
            raise InvalidSettingError("SIDECAR_LOW_WATERMARK", "must be less than SIDECAR_HIGH_WATERMARK")
        return self

    @model_validator(mode="after")
    def _validate_routes(self) -> Self:
        policy = self.build_policy()
        for route in self.list_routes():
            if route.name != MAIN_ROUTE and not (route.types or route.topics or route.match):
                raise InvalidSettingError(
                    route.get_variable_name("types"),
                    "a route needs TYPES or TOPICS, or a MATCH expression, to select records",
                )
            if not any(can_take_topic(route.topics, topic) for topic in list_source_topics(policy)):
                raise InvalidSettingError(
                    route.get_variable_name("topics"), "must match at least one topic of SIDECAR_TOPICS"
                )
            if route.key_file and not route.cert_file:
                raise InvalidSettingError(route.get_variable_name("cert_file"), "required with KEY_FILE")
        if self.target == requests.SKIP and not self.routes:
            raise InvalidSettingError(
                "SIDECAR_TARGET", "every record would be skipped; set a URL or add routes"
            )
        if ambiguity := describe_ambiguity(policy.routes):
            raise InvalidSettingError(ROUTES_VARIABLE, ambiguity)
        validate_internal_topics(policy)
        return self


class Settings(FlowSettings):
    target: Annotated[str, parse_with(requests.parse_target)] = Field(
        repr=False,
        description="The app's [address](routes.md#targets), such as `http://127.0.0.1:8080/events`.",
    )
