"""The targets that receive records, and the public API for handlers, plugins and custom targets."""

from collections.abc import Callable
from functools import partial
from importlib.metadata import entry_points
from typing import cast

from sidecar.config import RouteSettings, Settings
from sidecar.core.model.policy import MAIN_ROUTE
from sidecar.core.model.result import DeliveryResult, DeliveryStatus
from sidecar.targets.base import AsyncTarget
from sidecar.targets.delivery import Delivery
from sidecar.targets.http.plugin_target import PluginHttpTarget
from sidecar.targets.http.target import HttpTarget
from sidecar.targets.http.wire import Response
from sidecar.targets.plugin import Plugin, Request
from sidecar.targets.python import PythonTarget
from sidecar.targets.setup import build_setup_error
from sidecar.targets.target import ResultCallback, SendCheck, Target
lazy from sidecar.targets.grpc.stream_target import GrpcStreamTarget
lazy from sidecar.targets.grpc.target import GrpcTarget

__all__ = ["Answer", "AsyncTarget", "Delivery", "Plugin", "Request", "Response", "Verdict", "open_target"]

# The public names of the result types.
Answer = DeliveryResult
Verdict = DeliveryStatus

TargetFactory = Callable[[RouteSettings, Settings, ResultCallback], Target]

ENTRY_POINT_GROUP = "sidecar.targets"


def open_target(
    route: RouteSettings, settings: Settings, done: ResultCallback, *, can_send: SendCheck = lambda _: True
) -> Target:
    """Create the target of `route` on the running event loop, without connecting. Raises SetupError.

    `can_send` is called before each request that starts after `Target.send` has returned. If it returns
    False, the request does not start and `done` receives `NOT_SENT`.
    """
    return _get_target_factory(route, settings, can_send)(route, settings, done)


def _get_target_factory(route: RouteSettings, settings: Settings, can_send: SendCheck) -> TargetFactory:
    scheme = route.target.partition(":")[0].lower()
    if scheme in ("http", "https", "http+unix"):
        _refuse_own_setting(route, settings, "grpc_stream", "it applies only to gRPC targets")
        if route.batch > 1:
            _refuse_own_setting(route, settings, "forward_headers", "a batch has no headers for each record")
        elif route.batch_format == "ndjson":
            _refuse_own_setting(route, settings, "batch_format", "it requires a BATCH above 1")
        return partial(PluginHttpTarget if route.plugin else HttpTarget, can_send=can_send)
    if scheme in ("python", "grpc", "grpcs"):
        _refuse_http_settings(route, settings)
    if scheme == "python":
        if route.oauth_token_url:
            raise build_setup_error(route, "OAUTH_TOKEN_URL", "a Python handler takes no token; unset it")
        return partial(PythonTarget, can_send=can_send)
    if scheme in ("grpc", "grpcs"):
        try:
            return partial(GrpcStreamTarget if route.grpc_stream else GrpcTarget, can_send=can_send)
        except ImportError as error:
            raise build_setup_error(
                route, "TARGET", f"gRPC requires the extra `grpc` of kafka-sidecar ({error})"
            ) from None
    for entry_point in entry_points(group=ENTRY_POINT_GROUP, name=scheme):
        try:
            return cast("TargetFactory", entry_point.load())
        except Exception as error:
            raise build_setup_error(route, "TARGET", f"cannot load {entry_point.value}: {error!r}") from None
    raise build_setup_error(route, "TARGET", f"no installed package provides a target for {scheme}:")


def _refuse_http_settings(route: RouteSettings, settings: Settings) -> None:
    if route.secrets:
        raise build_setup_error(route, "SECRET", "only HTTP requests are signed; unset it")
    _refuse_own_setting(route, settings, "plugin", "plugins work only on HTTP targets")
    _refuse_own_setting(route, settings, "forward_headers", "this target already receives every header")
    if route.batch_format == "ndjson":
        _refuse_own_setting(route, settings, "batch_format", "only HTTP batches have a format")


def _refuse_own_setting(route: RouteSettings, settings: Settings, field: str, cause: str) -> None:
    """Refuse `field` if it is set on `route`. A value that the route inherits is ignored."""
    value = getattr(route, field)
    if value and (route.name == MAIN_ROUTE or value != getattr(settings, field)):
        raise build_setup_error(route, field, f"{cause}; unset it")
