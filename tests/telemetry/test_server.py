import json
import select
import socket
from contextlib import ExitStack

import pytest

from sidecar.errors import SetupError
from sidecar.telemetry import server
from tests.fixtures.wait import wait_until
from tests.telemetry.snapshots import build_route, build_snapshot

UNFINISHED_REQUEST = b"GET /livez HTTP/1.1\r\nCookie: "


def connect(service):
    host, port = service.listen.split(":")
    return socket.create_connection((host, int(port)), 10)


@pytest.fixture
def open_connection(service):
    """Returns a function that connects, sends `data`, and leaves the connection open and unread."""
    with ExitStack() as stack:

        def open_and_send(data):
            connection = stack.enter_context(connect(service))
            connection.sendall(data)
            return connection

        yield open_and_send


def count_open(connections):
    """Count the connections that the server has not reset."""
    poller = select.poll()
    for connection in connections:
        poller.register(connection, select.POLLHUP)
    return len(connections) - len(poller.poll(0))


def send_raw_request(service, *parts):
    with connect(service) as connection, connection.makefile("rb") as response:
        for part in parts:
            connection.sendall(part)
        return response.read()


def test_probes_reflect_snapshot_and_give_failure_reason(service):
    assert service.request("/livez") == service.request("/readyz") == (200, "ok\n")

    service.snapshot = build_snapshot(ready=False, problems=["No broker responds."])
    assert service.request("/readyz") == (503, "No broker responds.\n")
    assert service.request("/livez")[0] == 200

    service.snapshot = build_snapshot(live=False)
    assert service.request("/livez")[0] == 503


def test_status_has_snapshot_and_findings(service):
    service.snapshot = build_snapshot(routes=[build_route(health="absent")])

    status = json.loads(service.request("/status")[1])

    assert (status["group"], status["pid"], status["flow"]["routes"][0]["health"]) == ("billing", 7, "absent")
    assert status["findings"][0]["level"] == "trouble"


@pytest.mark.parametrize(
    ("method", "path", "status"),
    [("GET", "/readyz/?verbose", 200), ("GET", "/healthz", 404), ("POST", "/status", 405)],
)
def test_only_known_paths_and_read_methods_are_served(service, method, path, status):
    assert service.request(path, method)[0] == status


def test_head_has_a_length_and_no_body(service):
    head, _, body = send_raw_request(service, b"HEAD /liv", b"ez HTTP/1.1\r\n", b"\r\n").partition(
        b"\r\n\r\n"
    )

    assert b"Content-Length: 3" in head
    assert body == b""


@pytest.mark.parametrize(
    ("request_bytes", "status"),
    [
        (b"\x16\x03\x01 a TLS hello", b"400"),
        (b"GET / HTTP/1.1\r\nCookie: ".ljust(64 * 1024 + 1, b"x"), b"413"),
        (b"GET / HTTP/1.1\r\n" + b"A: b\r\n" * 101 + b"\r\n", b"431"),
    ],
    ids=["not HTTP", "too large", "too many headers"],
)
def test_invalid_request_is_refused_and_next_is_served(service, request_bytes, status):
    assert send_raw_request(service, request_bytes).split()[1] == status
    assert service.request("/livez")[0] == 200


def test_handler_exception_returns_500(service, caplog):
    service.snapshot = build_snapshot(tiers=None)

    assert service.request("/metrics")[0] == 500
    assert "The handler for /metrics failed" in caplog.text


def test_port_in_use_error_names_the_setting(service, start_service):
    with pytest.raises(SetupError, match=f"SIDECAR_LISTEN={service.listen} .*in use"):
        start_service(listen=service.listen)


@pytest.fixture
def without_timeout(monkeypatch):
    monkeypatch.setattr(server, "CONNECTION_TIMEOUT_S", 3600)


@pytest.mark.usefixtures("without_timeout")
def test_idle_connections_are_limited_and_do_not_block_probes(service, open_connection):
    connections = [open_connection(b"") for _ in range(server.MAX_CONNECTIONS + 50)]

    wait_until(lambda: count_open(connections) == server.MAX_CONNECTIONS)
    assert service.request("/livez")[0] == 200


@pytest.mark.usefixtures("without_timeout")
def test_unfinished_requests_are_limited_in_bytes(service, open_connection):
    request = UNFINISHED_REQUEST.ljust(60_000, b"x")
    idle_connection = open_connection(b"")

    connections = [open_connection(request) for _ in range(100)]

    wait_until(lambda: count_open(connections) == server.MAX_BUFFERED_BYTES // len(request))
    assert count_open([idle_connection]) == 1
    assert service.request("/livez")[0] == 200


@pytest.mark.usefixtures("without_timeout")
def test_unread_responses_are_limited_in_bytes(service, open_connection):
    service.snapshot = build_snapshot(problems=["x" * (server.MAX_BUFFERED_BYTES // 5)])

    connections = [open_connection(b"GET /status HTTP/1.1\r\n\r\n") for _ in range(10)]

    # The problem appears twice in each response: in `problems` and in `findings`.
    wait_until(lambda: count_open(connections) == 2)


def test_response_larger_than_the_byte_limit_is_delivered(service):
    service.snapshot = build_snapshot(problems=["x" * server.MAX_BUFFERED_BYTES])

    assert json.loads(service.request("/status")[1])["problems"] == service.snapshot.problems


def test_unfinished_request_times_out(open_connection, monkeypatch):
    monkeypatch.setattr(server, "CONNECTION_TIMEOUT_S", 0.2)

    with pytest.raises(ConnectionResetError):
        open_connection(UNFINISHED_REQUEST).recv(1)
