"""The delivery settings, which exist as main settings and as fields of each route."""

import json
import re
from contextlib import suppress
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, ConfigDict, Field, SecretStr

from sidecar.config import requests, values
from sidecar.config.environment import ALIAS_WITHOUT_UNIT, PREFIX, ROUTES_VARIABLE, InvalidSettingError
from sidecar.config.expressions import Expression
from sidecar.config.http import OAUTH_FIELDS, HttpSettings
from sidecar.config.status_map import StatusMap, parse_status_map
from sidecar.config.units import define_text_field, parse_duration_s, parse_integer, parse_with, split_list
from sidecar.core.model.policy import MAIN_ROUTE, RoutePolicy

PositiveCount = Annotated[int, Field(ge=1, le=1_000_000), parse_with(parse_integer)]
FilePath = Annotated[str | None, parse_with(requests.validate_readable_file)]
# Credentials and trust anchors are inherited only by a route with the same origin.
_CREDENTIALS = {"headers", "secrets", "ca_file", "cert_file", "key_file", *OAUTH_FIELDS}


def _parse_patterns(source: object) -> object:
    """An element of a JSON array may contain commas, as an assembly-qualified .NET type does."""
    if isinstance(source, str):
        with suppress(ValueError, RecursionError):
            source = elements if isinstance(elements := json.loads(source), list) else source
    if isinstance(source, list) and all(isinstance(element, str) for element in source):
        return tuple(filter(None, map(str.strip, source)))
    return source


# Pydantic applies the last of these validators first.
Patterns = Annotated[tuple[str, ...], parse_with(split_list), BeforeValidator(_parse_patterns)]


class DeliverySettings(HttpSettings):
    """The fields that a route shares with the main settings."""

    model_config = ConfigDict(
        alias_generator=ALIAS_WITHOUT_UNIT,
        validate_default=True,
        hide_input_in_errors=True,
        frozen=True,
        extra="forbid",
    )

    target: Annotated[str, parse_with(lambda text: text and requests.parse_target(text))] = Field(
        "", repr=False, description="Like `SIDECAR_TARGET`, or `skip` to commit records without sending them."
    )
    retry_delays_ms: Annotated[tuple[int, ...], parse_with(values.parse_retry_delays_ms)] = define_text_field(
        "5s,2m,10m,30m",
        "The delay before each retry. `5s..1m*3` is an exponential backoff: 5s, 15s, 45s. "
        f"At most {values.MAX_DELAY_COUNT}; each distinct delay needs a retry topic.",
    )
    max_attempts: PositiveCount | None = Field(
        None,
        description="Attempts before a record becomes a dead letter. The last retry delay repeats if needed.",
        json_schema_extra={"unset": "the number of delays plus 1"},
    )
    on_dead_letter: Annotated[Literal["continue", "block"], parse_with(str.lower)] = Field(
        "continue",
        description="`block` holds a key's later records until its dead letter is replayed or discarded.",
    )
    value_format: Annotated[Literal["auto", "raw", "cloudevents"], parse_with(str.lower)] = Field(
        "auto",
        description="`auto` decodes keys and values that have a registry's schema id; `raw` never decodes. "
        "`cloudevents` also treats a value with no content type as a structured CloudEvent.",
    )
    tombstones: Annotated[Literal["deliver", "skip"], parse_with(str.lower)] = Field(
        "deliver", description="`deliver` or `skip` records whose value is null."
    )
    timeout_s: Annotated[float, Field(gt=0), parse_with(parse_duration_s)] = define_text_field(
        "30s", "The request timeout. A hanging request blocks its key and a concurrency slot that long."
    )
    status_map: Annotated[StatusMap, BeforeValidator(parse_status_map)] = Field(
        {},
        description="Overrides the [result](app-contract.md#choose-a-response) of HTTP or gRPC status codes: "
        "`422=failed,409=accepted,NOT_FOUND=rejected`.",
    )
    concurrency: PositiveCount = Field(
        256, description="Maximum requests in flight. Over HTTP, each uses one connection."
    )
    batch: PositiveCount = Field(1, description="Maximum records in a [request](app-contract.md#batches).")
    grpc_stream: bool = Field(
        False, description="Send to a gRPC target over `DeliverStream`, with several records in a message."
    )
    rate_per_s: Annotated[float | None, parse_with(values.parse_rate_per_s)] = Field(
        None, description="The rate limit for requests from one sidecar, such as `50/s` or `1000/m`."
    )
    headers: Annotated[dict[str, SecretStr], BeforeValidator(requests.parse_headers)] = Field(
        {}, description="Added to each request: `Authorization: Bearer abc, X-Team: pay`, or a JSON object."
    )
    secrets: Annotated[tuple[SecretStr, ...], parse_with(requests.parse_signing_secrets)] = Field(
        (),
        validation_alias="secret",
        description="The [signing secrets](app-contract.md#verify-signatures): `whsec_...`.",
    )
    plugin: Annotated[str | None, parse_with(requests.parse_object_reference)] = Field(
        None, description="`module:object`, which may transform requests and classify responses."
    )
    ca_file: FilePath = Field(
        None, description="A PEM file with the certificate authorities to trust for the target."
    )
    cert_file: FilePath = Field(None, description="A PEM file with the client certificate for mutual TLS.")
    key_file: FilePath = Field(
        None, description="A PEM file with its private key, if that is not in `CERT_FILE`."
    )


class RouteSettings(DeliverySettings):
    _name: str = MAIN_ROUTE
    types: Patterns = Field((), description="Patterns for the record's type, such as `bank.*,card.refund`.")
    topics: Patterns = Field((), description="Patterns for the record's source topic.")
    match: Expression = Field(
        None, description="A [CEL expression](routes.md#filter-with-cel) that narrows `TYPES` and `TOPICS`."
    )

    @property
    def name(self) -> str:
        return self._name

    def get_variable_name(self, field: str) -> str:
        """Return the environment variable that sets `field` for this route."""
        return (
            PREFIX if self.name == MAIN_ROUTE else f"{ROUTES_VARIABLE}__{self.name}__"
        ).upper() + field.upper()

    def inherit_settings(self, name: str, main: DeliverySettings) -> Self:
        """Return a copy named `name`, whose unset fields have the values of `main`."""
        inherited_fields = DeliverySettings.model_fields.keys() - self.model_fields_set
        if self.target and requests.get_origin(self.target) != requests.get_origin(main.target):
            inherited_fields -= _CREDENTIALS
        if self.cert_file:
            inherited_fields.discard("key_file")
        route = self.model_copy(update={field: getattr(main, field) for field in inherited_fields})
        route._name = name
        return route

    def build_policy(self) -> RoutePolicy:
        return RoutePolicy(
            name=self.name,
            types=self.types,
            topics=self.topics,
            is_conditional=self.match is not None,
            skip=self.target == requests.SKIP,
            delays_ms=self.retry_delays_ms,
            max_attempts=self.max_attempts or len(self.retry_delays_ms) + 1,
            concurrency=self.concurrency,
            batch=self.batch,
            rate_per_s=self.rate_per_s,
            blocks_on_dead_letter=self.on_dead_letter == "block",
        )


def validate_route_names(routes: dict[str, RouteSettings]) -> dict[str, RouteSettings]:
    for name in routes:
        if name == MAIN_ROUTE or not re.fullmatch(r"[a-z0-9_-]{1,64}", name):
            message = (
                f"rename the route {name[:70]!r}: use up to 64 letters, digits or underscores, not `main`"
            )
            raise InvalidSettingError(ROUTES_VARIABLE, message)
    return routes
