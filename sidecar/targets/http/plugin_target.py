"""The HTTP target with a plugin, which may transform each request and classify each response."""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

from sidecar.config import RouteSettings, Settings
from sidecar.core.model.record import Record
from sidecar.core.model.result import DeliveryResult, DeliveryStatus
from sidecar.targets.delivery import DeliveryBuilder
from sidecar.targets.executor import Call, UserCodeExecutor
from sidecar.targets.http.pool import Callbacks, Pool
from sidecar.targets.http.status import parse_retry_after_s
from sidecar.targets.http.target import HttpTarget
from sidecar.targets.http.wire import EncodedRequest, Response, encode_headers, split_request
from sidecar.targets.plugin import Plugin, Request
from sidecar.targets.result_parser import ResultParser
from sidecar.targets.setup import build_setup_error, load_object, validate_function
from sidecar.targets.target import NOT_SENT, USER_AGENT, ResultCallback, SendCheck

_TIMED_OUT = DeliveryResult(DeliveryStatus.FAILED, "plugin_timeout")
_INCOMPLETE = DeliveryResult(DeliveryStatus.FAILED, "bad_answer: the body is too large or incomplete")


class _Exchange(NamedTuple):
    records: list[Record]
    request: Request


class PluginHttpTarget(HttpTarget):
    def __init__(
        self, route: RouteSettings, settings: Settings, on_result: ResultCallback, can_send: SendCheck
    ) -> None:
        super().__init__(route, settings, on_result, can_send)
        self._callbacks = Callbacks(self._on_response, lambda exchange: can_send(exchange.records))
        self._route_header_names = {*self._headers, *(["authorization"] if route.oauth_token_url else [])}
        self._encode = self._encoder.encode  # Requests are signed after `reshape`.
        plugin = load_object(route, "PLUGIN", str(route.plugin))
        self._reshape = _get_plugin_method(route, plugin, "reshape", "request")
        self._judge = _get_plugin_method(route, plugin, "judge", "request", "response")
        if not (self._reshape or self._judge):
            raise build_setup_error(
                route, "PLUGIN", f"{route.plugin} has neither a reshape nor a judge method"
            )
        self._is_reshape_async = inspect.iscoroutinefunction(self._reshape)
        self._is_judge_async = inspect.iscoroutinefunction(self._judge)
        self._build_delivery = DeliveryBuilder(self._content_type, settings.type_header).build_delivery
        self._result_parser = ResultParser(route, "plugin")
        self._executor = UserCodeExecutor(route.timeout_s, route.concurrency)

    def send(self, records: list[Record], request: EncodedRequest | DeliveryResult) -> None:
        if isinstance(request, DeliveryResult):
            self._on_result(records, request)
            return
        head, body = split_request(request)
        lines = head.removeprefix(self._head_prefix).decode().splitlines()
        headers = dict([line.split(": ", 1) for line in lines])
        del headers["content-length"]
        exchange = _Exchange(records, Request(headers, body, list(map(self._build_delivery, records))))
        if self._reshape:
            call = Call(self._reshape, (exchange.request,), self._on_reshape_complete, exchange)
            self._executor.start(call, is_async=self._is_reshape_async)
        else:
            self._pool.send(self._signer.sign_request(records, head, body), exchange, self._callbacks)

    def send_leading_requests(self, jobs: list[list[Record]], requests: list[Any], expires_at: float) -> int:
        return 0  # Each request passes through the plugin.

    async def close(self) -> None:
        self._executor.close()
        await super().close()

    def _open_pool(self, route: RouteSettings) -> Pool[Any, Any]:
        return Pool(self._endpoint, route.timeout_s, lambda response: response)

    def _get_call_failure(self, call: Call) -> DeliveryResult | None:
        if call.is_expired:
            return _TIMED_OUT
        return None if call.error is None else self._result_parser.parse_exception(call.error)

    def _on_reshape_complete(self, call: Call) -> None:
        if not self._callbacks.can_send(call.job):
            self._on_result(call.job.records, NOT_SENT)
        elif failure := self._get_call_failure(call):
            self._on_result(call.job.records, failure)
        else:
            self._send_request(call.job if call.result is None else call.job._replace(request=call.result))

    def _send_request(self, exchange: _Exchange) -> None:
        records, request = exchange
        try:
            if not (isinstance(request, Request) and isinstance(request.body, bytes)):
                raise TypeError("reshape must produce a Request whose body is bytes")
            headers = {"user-agent": USER_AGENT}
            headers.update(zip(map(str.lower, request.headers), request.headers.values(), strict=True))
            for name in self._route_header_names:
                headers.pop(name, None)
            lines = encode_headers(headers)
        except (AttributeError, TypeError, ValueError) as error:
            self._on_result(records, self._result_parser.build_error(f"invalid request: {error}"))
        else:
            head = b"%b%bcontent-length: %d\r\n" % (self._head_prefix, lines, len(request.body))
            self._pool.send(self._signer.sign_request(records, head, request.body), exchange, self._callbacks)

    def _on_response(self, exchange: _Exchange, result: Response | DeliveryResult) -> None:
        if self._judge is None or isinstance(result, DeliveryResult):
            self._report_result(exchange.records, result)
        elif result.complete:
            # The pool caches responses, so the plugin gets a copy.
            response = result._replace(headers=dict(result.headers))
            arguments = exchange.request, response
            call = Call(self._judge, arguments, self._on_judge_complete, (exchange.records, result))
            self._executor.start(call, is_async=self._is_judge_async)
        else:
            # The missing part of the body may report a failure.
            self._report_result(exchange.records, _INCOMPLETE if result.status < 300 else result)

    def _on_judge_complete(self, call: Call) -> None:
        records, response = call.job
        default = self._classify_response(records, response)
        result = self._get_call_failure(call) or self._result_parser.parse_return_value(
            call.result, len(records), default
        )
        is_target_failure = isinstance(default, DeliveryResult) and default.is_target_failure
        if isinstance(result, list):
            self._on_result(
                records, [_add_response_details(element, response, is_target_failure) for element in result]
            )
        else:
            self._on_result(records, _add_response_details(result, response, is_target_failure))


def _add_response_details(
    result: DeliveryResult, response: Response, is_target_failure: bool
) -> DeliveryResult:
    """Complete a plugin's `result`, so that a `judge` that raises on a proxy's 502 page counts no attempt."""
    if result.verdict is DeliveryStatus.BUSY and not result.retry_after_s:
        result = result._replace(retry_after_s=parse_retry_after_s(response.headers))
    if is_target_failure and result.verdict in (DeliveryStatus.FAILED, DeliveryStatus.BUSY):
        result = result._replace(is_target_failure=True)
    return result


def _get_plugin_method(
    route: RouteSettings, plugin: object, name: str, *parameters: str
) -> Callable[..., Any] | None:
    method = getattr(plugin, name, None)
    if method is None or getattr(method, "__func__", None) is getattr(Plugin, name):
        return None
    return validate_function(route, "PLUGIN", f"{route.plugin}.{name}", method, *parameters)
