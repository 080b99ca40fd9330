"""The delivery settings for batch formats, forwarded headers and OAuth 2.0."""

from typing import Annotated, Literal

from pydantic import BaseModel, Field, SecretStr, ValidationInfo, field_validator

from sidecar.config import requests
from sidecar.config.units import parse_with, split_list

OAUTH_FIELDS = (
    "oauth_token_url",
    "oauth_client_id",
    "oauth_client_secret",
    "oauth_scope",
    "oauth_audience",
    "oauth_auth_method",
)


def _parse_scope(text: str) -> str:
    return " ".join(" ".join(split_list(text)).split())


class HttpSettings(BaseModel):
    batch_format: Annotated[Literal["cloudevents", "ndjson"], parse_with(str.lower)] = Field(
        "cloudevents", description="The body of a batch: `cloudevents`, or `ndjson` with one value a line."
    )
    forward_headers: Annotated[tuple[str, ...], parse_with(requests.parse_header_patterns)] = Field(
        (), description="Patterns of record headers to send as HTTP headers, such as `x-request-id,tenant*`."
    )
    oauth_token_url: Annotated[str | None, parse_with(requests.parse_token_url)] = Field(
        None,
        repr=False,
        description="The token endpoint for the OAuth 2.0 client credentials grant. "
        "`none` stops a route from inheriting it.",
    )
    oauth_client_id: Annotated[str | None, parse_with(str)] = Field(
        None, validate_default=True, description="The OAuth client's id."
    )
    oauth_client_secret: Annotated[SecretStr | None, parse_with(str)] = Field(
        None, validate_default=True, description="The OAuth client's secret."
    )
    oauth_scope: Annotated[str | None, parse_with(_parse_scope)] = Field(
        None, description="The scopes to request, separated by spaces or commas."
    )
    oauth_audience: Annotated[str | None, parse_with(str)] = Field(
        None, description="The `audience` parameter of the token request, for servers that require it."
    )
    oauth_auth_method: Annotated[Literal["basic", "post"], parse_with(str.lower)] = Field(
        "basic", description="How the client's id and secret are sent: `basic`, or `post` in the body."
    )

    @field_validator("oauth_client_id", "oauth_client_secret")
    @classmethod
    def _require_with_token_url(cls, value: object, info: ValidationInfo) -> object:
        """Runs before inheritance, so a route never sends inherited credentials to its own endpoint."""
        if info.data.get("oauth_token_url") and not value:
            raise ValueError("required with OAUTH_TOKEN_URL")
        return value
