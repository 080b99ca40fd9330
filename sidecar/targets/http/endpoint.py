"""Parses an HTTP URL and opens connections to it. Proxy variables are ignored."""

import asyncio
import os
import socket
import ssl
from base64 import b64encode
from collections.abc import Callable
from typing import Any, Literal
from urllib.parse import quote, unquote, unquote_to_bytes, urlsplit

from sidecar.config import RouteSettings
from sidecar.core.model.result import DeliveryResult, DeliveryStatus
from sidecar.targets.setup import build_setup_error
from sidecar.targets.target import CONNECT_TIMEOUT_S
from sidecar.targets.tls import Certificates

_URL_PUNCTUATION = "%/?:@!$&'()*+,;=[]"


class Endpoint:
    def __init__(self, route: RouteSettings, field: Literal["target", "oauth_token_url"] = "target") -> None:
        """`field` holds the URL. `http+unix://%2Frun%2Fapp.sock/path` has a percent-encoded socket path."""
        parts = urlsplit(getattr(route, field))
        address = parts.netloc.rpartition("@")[2]
        # A target with a private CA often has a token endpoint with a public one.
        self._certificates = (
            Certificates(route, keeps_system_authorities=field != "target")
            if parts.scheme == "https"
            else None
        )
        self._lookup: asyncio.Task[list[Any]] | None = None
        self._socket_path = None
        path = parts.path
        if parts.scheme == "http+unix":
            self._socket_path, path = (unquote(address), path) if address else (unquote(path), "")
            self.headers = {"host": "localhost"}
        else:
            self._port = parts.port or (443 if self._certificates else 80)
            try:
                self._host = (parts.hostname or "").encode("idna").decode()
            except UnicodeError:
                raise build_setup_error(route, field, "the host is not a valid name") from None
            host = f"[{self._host}]" if ":" in self._host else self._host
            self.headers = {"host": f"{host}:{parts.port}" if parts.port else host}
        if parts.username or parts.password:
            credentials = unquote_to_bytes(f"{parts.username}:{parts.password or ''}")
            self.headers["authorization"] = f"Basic {b64encode(credentials).decode()}"
        target = (path or "/") + (f"?{parts.query}" if parts.query else "")
        self.server = parts.scheme, self._socket_path or address
        """Equal for all URLs that can share a connection."""
        self.request_line = f"POST {quote(target, safe=_URL_PUNCTUATION)} HTTP/1.1\r\n".encode()

    async def connect[P: asyncio.Protocol](self, protocol: Callable[[], P], timeout_s: float) -> P:
        """Raise OSError on failure; see `classify_connection_error`."""
        loop = asyncio.get_running_loop()
        timeout_s = min(timeout_s, CONNECT_TIMEOUT_S)
        async with asyncio.timeout(timeout_s):
            if self._socket_path is not None:
                return (await loop.create_unix_connection(protocol, self._socket_path))[1]
            if self._certificates:
                self._certificates.reload_files()
            *first_addresses, last_address = await self._resolve_addresses()
            for address in first_addresses:
                try:
                    # An address that drops packets must not use up the timeout of the other addresses.
                    async with asyncio.timeout(timeout_s / 2 / len(first_addresses)):
                        return await self._connect_to_address(address, protocol)
                except ssl.SSLError:
                    raise
                except OSError:
                    continue
            return await self._connect_to_address(last_address, protocol)

    async def _connect_to_address[P: asyncio.Protocol](self, address: str, protocol: Callable[[], P]) -> P:
        context, name = (self._certificates.context, self._host) if self._certificates else (None, None)
        _, connection = await asyncio.get_running_loop().create_connection(
            protocol, address, self._port, ssl=context, server_hostname=name
        )
        return connection

    async def _resolve_addresses(self) -> list[str]:
        # Lookups run on a small thread pool, so concurrent ones for a slow name would stall other routes.
        if self._lookup is None or self._lookup.done():
            lookup = asyncio.get_running_loop().getaddrinfo(self._host, self._port, type=socket.SOCK_STREAM)
            self._lookup = asyncio.ensure_future(lookup)
            # Retrieves the exception, in case every waiter has timed out.
            self._lookup.add_done_callback(lambda task: task.cancelled() or task.exception())
        # Unlike `await`, `wait` does not cancel the shared lookup when this caller times out.
        (completed_lookup,), _ = await asyncio.wait([self._lookup])
        return [address_info[4][0] for address_info in completed_lookup.result()]


def classify_connection_error(error: OSError) -> DeliveryResult:
    match error:
        case ssl.SSLCertVerificationError():
            reason = f"tls: {error.verify_message}"
        case ssl.SSLError():
            reason = f"tls: {str(error.reason or 'handshake failed').lower().replace('_', ' ')}"
        case socket.gaierror():
            reason = f"dns: {error.strerror}"
        case TimeoutError():
            reason = "connect_timeout"
        case ConnectionRefusedError():
            reason = "connection_refused"
        case FileNotFoundError():
            reason = "socket_missing"
        case _:
            reason = (
                f"no_connection: {os.strerror(error.errno) if error.errno else 'closed during the handshake'}"
            )
    return DeliveryResult(DeliveryStatus.ABSENT, reason, is_target_failure=True)
