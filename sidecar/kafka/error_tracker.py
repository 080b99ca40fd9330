"""Tracks the current Kafka errors. Any thread may report one; it expires unless it is reported again."""

import logging
from collections.abc import Callable
from time import monotonic
from typing import NamedTuple

from confluent_kafka import KafkaError

from sidecar.config import ClientSettings
from sidecar.errors import FatalError
from sidecar.kafka.config import CONNECTION_SETUP_ERRORS, NO_RESPONSE_ERRORS, describe_error

_log = logging.getLogger(__name__)
_ERROR_TTL_S = 12.0


class _ReportedError(NamedTuple):
    code: int | None
    message: str
    expires_at: float


class ErrorTracker:
    def __init__(self, settings: ClientSettings, on_failure: Callable[[BaseException], None]) -> None:
        self._settings = settings
        self._on_failure = on_failure
        self.has_failed = False
        self._errors: dict[tuple[str, int | None], _ReportedError] = {}

    @property
    def messages(self) -> list[str]:
        """The messages of the unexpired errors."""
        return [error.message for error in self._get_current_errors()]

    def stop_service(self, error: BaseException) -> None:
        """Stop the service without a final commit, because the core's state may be inconsistent."""
        self.has_failed = True
        self._on_failure(error)

    def has_error(self, *codes: int) -> bool:
        """Return whether an unexpired error has one of the KafkaError `codes`."""
        return any(error.code in codes for error in self._get_current_errors())

    def report_error(self, context: str, cause: KafkaError | str) -> None:
        """Record `cause`, and log it unless it is current. `context` names the operation that failed."""
        code = cause.code() if isinstance(cause, KafkaError) else None
        if code in NO_RESPONSE_ERRORS and self.has_error(*CONNECTION_SETUP_ERRORS):
            return  # the timeout results from the connection error that is already reported
        message = f"{context}: {self.describe_cause(cause)}"
        if isinstance(cause, KafkaError) and (cause.fatal() or code == KafkaError._FATAL):
            self.stop_service(FatalError(message))
            return
        previous = self._errors.get((context, code))
        if previous is None or previous.expires_at < monotonic():
            _log.warning("%s", message)
        self._errors[context, code] = _ReportedError(code, message, monotonic() + _ERROR_TTL_S)

    def describe_cause(self, cause: KafkaError | str) -> str:
        return describe_error(cause, self._settings) if isinstance(cause, KafkaError) else cause

    def on_client_error(self, error: KafkaError) -> None:
        """The clients' `error_cb`. It must not raise: an exception inside a poll discards records."""
        # A single disconnect is normal, and librdkafka reports _ALL_BROKERS_DOWN separately.
        # Under TLS 1.3, however, a rejected certificate appears only as an alert in a disconnect.
        if error.code() != KafkaError._TRANSPORT or "SSL alert" in error.str():
            self.report_error("Kafka cannot be used", error)

    def _get_current_errors(self) -> list[_ReportedError]:
        now = monotonic()
        return [error for error in self._errors.copy().values() if error.expires_at > now]
