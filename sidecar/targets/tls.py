"""Loads a route's TLS files, and reloads them after a certificate rotation."""

import contextlib
import ssl
from functools import lru_cache
from pathlib import Path

from sidecar.config import RouteSettings
from sidecar.errors import SetupError
from sidecar.targets.setup import build_setup_error


class Certificates:
    def __init__(self, route: RouteSettings, *, keeps_system_authorities: bool = False) -> None:
        """`CA_FILE` replaces the system's CAs, unless `keeps_system_authorities` is set."""
        self._route = route
        self._keeps_system_authorities = keeps_system_authorities
        self._load_files()

    def reload_files(self) -> bool:
        """Return whether the files have changed. Partially written files are ignored."""
        previous_context = self.context
        with contextlib.suppress(SetupError, OSError):
            self._load_files()
        return self.context is not previous_context

    def _load_files(self) -> None:
        route = self._route
        files = (route.ca_file, route.cert_file, route.key_file)
        authority, certificate, key = pems = [Path(file).read_bytes() if file else None for file in files]
        try:
            self.context = _create_context(*files, self._keeps_system_authorities, tuple(pems))
        except _InvalidFileError as error:
            raise build_setup_error(route, *error.args) from None
        self.authority, self.certificate, self.key = authority, certificate, key or certificate


class _InvalidFileError(Exception):
    """Its arguments are the route field and the error message."""


# Routes share contexts, because loading the system's CA certificates takes 20 ms and 1 MB.
@lru_cache(maxsize=128)
def _create_context(
    ca_file: str | None,
    cert_file: str | None,
    key_file: str | None,
    keeps_system_authorities: bool,
    _contents: object,
) -> ssl.SSLContext:
    """The context verifies the certificate and the host name. `_contents` is only part of the cache key."""
    try:
        context = ssl.create_default_context(cafile=ca_file)
    except OSError as error:
        raise _InvalidFileError("CA_FILE", f"{ca_file} contains no PEM certificate ({error})") from None
    if ca_file and keeps_system_authorities:
        context.load_default_certs()
    # Strict verification rejects many private CAs that curl, Go and Java accept.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if cert_file:
        try:
            # Without `password`, OpenSSL would prompt for one on the terminal.
            context.load_cert_chain(cert_file, key_file, password="")
        except OSError as error:
            message = f"expected a PEM certificate, with its unencrypted key in it or in KEY_FILE ({error})"
            raise _InvalidFileError("CERT_FILE", message) from None
    return context
