"""HTTP client for `/status` of the sidecar at SIDECAR_LISTEN.

Its callers run within that sidecar's memory limit, so it imports neither `sidecar.config` nor pydantic.
"""

import json
import os
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPException
from typing import Any

from sidecar.errors import FatalError, SetupError
from sidecar.listen_address import DEFAULT_LISTEN, get_connect_host, parse_listen
from sidecar.quoting import strip_quotes

_TIMEOUT_S = 5


def get_sidecar_address() -> tuple[str, int]:
    listen = strip_quotes(os.environ.get("SIDECAR_LISTEN", "")) or DEFAULT_LISTEN
    try:
        host, port = parse_listen(listen)
    except ValueError as error:
        raise SetupError(f"SIDECAR_LISTEN={listen}: {error}") from None
    return get_connect_host(host), port


def read_status(host: str, port: int) -> dict[str, Any]:
    with (
        suppress(OSError, HTTPException, ValueError),
        closing(HTTPConnection(host, port, timeout=_TIMEOUT_S)) as connection,
    ):
        connection.request("GET", "/status")
        status = json.load(connection.getresponse())
        if isinstance(status, dict):
            return status
    raise FatalError(
        f"No sidecar responds at {host}:{port}. "
        "Run this command in the sidecar's container, with the same SIDECAR_LISTEN."
    )
