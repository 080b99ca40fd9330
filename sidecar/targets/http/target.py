"""The HTTP target: it encodes records, sends them through a connection pool and classifies the response."""

import asyncio
import re
from typing import Any
from weakref import WeakValueDictionary

from sidecar.config import RouteSettings, Settings
from sidecar.core.model.record import Record
from sidecar.core.model.result import DeliveryResult, DeliveryStatus, RequestResult
from sidecar.targets.http.authorized_pool import AuthorizedPool
from sidecar.targets.http.batch import BatchEncoder
from sidecar.targets.http.endpoint import Endpoint
from sidecar.targets.http.forwarding import HeaderForwarder
from sidecar.targets.http.ndjson import NdjsonEncoder
from sidecar.targets.http.pool import Callbacks, Pool
from sidecar.targets.http.signing import Signer
from sidecar.targets.http.single import SingleEncoder
from sidecar.targets.http.status import ResponseClassifier
from sidecar.targets.http.wire import (
    MAX_HEAD_BYTES,
    EncodedRequest,
    EncodingError,
    Response,
    encode_headers,
    split_request,
)
from sidecar.targets.oauth import open_token_provider
from sidecar.targets.setup import build_setup_error
from sidecar.targets.target import USER_AGENT, BulkTarget, ResultCallback, SendCheck

Encoder = SingleEncoder | BatchEncoder | NdjsonEncoder

# The part of the head that is reserved for an OAuth access token.
_ACCESS_TOKEN_BYTES = 4000
_pools: WeakValueDictionary[object, Pool[Any, Any]] = WeakValueDictionary()
_RESERVED_HEADER = re.compile(
    r"ce-(specversion|id|source|type|time)|kafka-(topic|partition|offset|key|headers(-omitted)?|tombstone)"
    r"|sidecar-(attempt|replay)|traceparent|webhook-(id|timestamp|signature)"
)


class HttpTarget(BulkTarget):
    def __init__(
        self, route: RouteSettings, settings: Settings, on_result: ResultCallback, can_send: SendCheck
    ) -> None:
        self._on_result = on_result
        self._endpoint = Endpoint(route)
        self._headers = self._endpoint.headers | {
            name.lower(): value.get_secret_value() for name, value in route.headers.items()
        }
        self._content_type = self._headers.pop("content-type", settings.content_type)
        self._head_prefix = self._endpoint.request_line + _encode_route_headers(route, self._headers)
        self._signer = Signer(secret.get_secret_value() for secret in route.secrets)
        self._encoder = self._create_encoder(route, settings.type_header)
        self._encode = self._encode_and_sign if route.secrets else self._encoder.encode
        self._classifier = ResponseClassifier(route.status_map)
        pool, token_provider = self._open_pool(route), open_token_provider(route)
        self._pool = AuthorizedPool(pool, token_provider, route.timeout_s) if token_provider else pool
        self._callbacks: Callbacks[Any, Any] = Callbacks(
            self._report_result if route.batch > 1 else on_result, can_send
        )

    def compose(self, records: list[Record]) -> EncodedRequest | DeliveryResult:
        try:
            return self._encode(records)
        except EncodingError as error:
            return DeliveryResult(DeliveryStatus.REJECTED, str(error), sent=False)

    def send(self, records: list[Record], request: EncodedRequest | DeliveryResult) -> None:
        if isinstance(request, DeliveryResult):
            self._on_result(records, request)
        else:
            self._pool.send(request, records, self._callbacks)

    def send_leading_requests(self, jobs: list[list[Record]], requests: list[Any], expires_at: float) -> int:
        """Each request saves two calls between system calls, where Python code runs slowest."""
        if not isinstance(self._pool, Pool) or DeliveryResult in map(type, requests):
            return 0
        return self._pool.send_leading_requests(requests, jobs, self._callbacks, expires_at)

    async def reachable(self) -> bool:
        return await self._pool.reachable()

    async def close(self) -> None:
        await self._pool.close()

    def _create_encoder(self, route: RouteSettings, type_header: str) -> Encoder:
        user_agent_line = b"" if "user-agent" in self._headers else encode_headers({"user-agent": USER_AGENT})
        head_prefix = self._head_prefix + user_agent_line
        if route.batch == 1:
            forwarder = _create_forwarder(route)
            max_head_bytes = MAX_HEAD_BYTES - (_ACCESS_TOKEN_BYTES if route.oauth_token_url else 0)
            return SingleEncoder(head_prefix, self._content_type, type_header, forwarder, max_head_bytes)
        if route.batch_format == "ndjson":
            return NdjsonEncoder(head_prefix)
        return BatchEncoder(head_prefix, self._content_type, type_header)

    def _open_pool(self, route: RouteSettings) -> Pool[Any, Any]:
        """Routes to one server share a pool, because fewer connections use less CPU per request."""
        classify_response = _return_response if route.batch > 1 else self._classifier.classify_response
        tls_files = route.ca_file, route.cert_file, route.key_file
        status_map = None if route.batch > 1 else frozenset(route.status_map.items())
        key = asyncio.get_running_loop(), self._endpoint.server, tls_files, route.timeout_s, status_map
        return _pools.setdefault(key, Pool(self._endpoint, route.timeout_s, classify_response))

    def _encode_and_sign(self, records: list[Record]) -> EncodedRequest:
        return self._signer.sign_request(records, *split_request(self._encoder.encode(records)))

    def _report_result(self, records: list[Record], result: Response | DeliveryResult) -> None:
        self._on_result(
            records,
            result if isinstance(result, DeliveryResult) else self._classify_response(records, result),
        )

    def _classify_response(self, records: list[Record], response: Response) -> RequestResult:
        result = self._classifier.classify_response(response)
        if not isinstance(self._encoder, SingleEncoder) and self._classifier.is_body_significant(response):
            return self._encoder.parse_record_results(records, response) or result
        return result


def _return_response(response: Response) -> Response:
    return response


def _create_forwarder(route: RouteSettings) -> HeaderForwarder | None:
    forwarder = HeaderForwarder(route.forward_headers, route.headers)
    exact_names = (pattern for pattern in route.forward_headers if set(pattern).isdisjoint("*?["))
    if name := next(filter(forwarder.is_protected, exact_names), None):
        message = f"{name} is reserved for HTTP, the sidecar or HEADERS, so a record cannot set it"
        raise build_setup_error(route, "FORWARD_HEADERS", message)
    return forwarder if route.forward_headers else None


def _encode_route_headers(route: RouteSettings, headers: dict[str, str]) -> bytes:
    if reserved_name := next(filter(_RESERVED_HEADER.fullmatch, headers), None):
        raise build_setup_error(route, "HEADERS", f"the header {reserved_name} is reserved for the sidecar")
    try:
        return encode_headers(headers)
    except ValueError as error:
        raise build_setup_error(route, "HEADERS", str(error)) from None
