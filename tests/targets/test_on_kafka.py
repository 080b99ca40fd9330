"""Routes and each kind of target, through `sidecar run` on a real broker."""

import json
from itertools import pairwise
from pathlib import Path

import grpc
import pytest
from standardwebhooks import Webhook

from tests.fixtures.app import App, Response
from tests.fixtures.ports import find_free_port
from tests.fixtures.process import run_command
from tests.fixtures.wait import wait_until

ROOT = Path(__file__).parents[2]
SECRET = "whsec_" + "c2VjcmV0" * 4


def build_typed_record(record_type, value=b"{}"):
    return {"value": value, "headers": [("ce_type", record_type.encode())]}


@pytest.fixture
def wait_for_dead_letters(kafka, sidecar):
    """Wait for `count` dead letters, and return each one's reason by its value."""

    def wait_for_dead_letters(count):
        wait_until(lambda: len(kafka.read_records(f"{sidecar.group}.dead")) >= count)
        return {
            message.value: message.get_header("sidecar-reason").decode()
            for message in kafka.read_records(f"{sidecar.group}.dead")
        }

    return wait_for_dead_letters


@pytest.mark.long
def test_routes_by_type_and_topic_use_their_own_settings(kafka, sidecar, app, wait_for_dead_letters):
    orders, audit = kafka.create_unique_topic("orders"), kafka.create_unique_topic("audit")
    kafka.produce(
        orders,
        [
            build_typed_record("bank.wire", b"1"),
            build_typed_record("bank.ping", b"2"),
            build_typed_record("mail", b"3"),
        ],
    )
    kafka.produce(audit, [build_typed_record("mail", b"4")])
    with App(500) as bank, App() as archive:
        routes = {
            "bank": {"types": "bank.*", "target": bank.url, "retry_delays": "500ms,1s", "max_attempts": 4},
            "pings": {"types": "bank.ping", "target": "skip"},
            "archive": {"topics": audit, "target": archive.url, "headers": "X-Token: archive-token"},
        }
        sidecar(topics=f"{orders}+{audit}", routes=json.dumps(routes), headers="X-Token: main-token")

        assert "http_500" in wait_for_dead_letters(1)[b"1"]
        wait_until(lambda: kafka.get_lag(sidecar.group, orders) == kafka.get_lag(sidecar.group, audit) == 0)

    assert [(r.body, r.headers["x-token"]) for r in app.requests] == [(b"3", "main-token")]
    assert [(r.body, r.headers["x-token"]) for r in archive.requests] == [(b"4", "archive-token")]
    assert [(r.body, r.attempt, r.headers.get("x-token")) for r in bank.requests] == [
        (b"1", index, None) for index in (1, 2, 3, 4)
    ]
    intervals_s = [later.time - earlier.time for earlier, later in pairwise(bank.requests)]
    assert all(interval_s >= delay_s for interval_s, delay_s in zip(intervals_s, [0.5, 1, 1], strict=True))


def test_rate_limits_only_its_route(kafka, sidecar, app):
    topic = kafka.create_unique_topic()
    kafka.produce(topic, [build_typed_record("slow")] * 40 + [build_typed_record("fast")] * 40)

    sidecar(topics=topic, routes__slow__types="slow", routes__slow__rate="20/s")

    requests = app.wait_for_accepted(80)
    slow_times = [request.time for request in requests if request.headers["ce-type"] == "slow"]
    assert slow_times[-1] - slow_times[0] > 1.7
    assert requests[-1].headers["ce-type"] == "slow"


def test_batches_keep_key_order_and_give_each_record_its_result(kafka, sidecar, app, wait_for_dead_letters):
    accepted_values = []

    def respond(request):
        events = json.loads(request.body)
        if any(event["data"] == 123 for event in events):
            return 422
        failed = [event["id"] for event in events if event["data"] == 45 and event["sidecarattempt"] == 1]
        accepted_values.extend(event["data"] for event in events if event["id"] not in failed)
        return Response(207, body=json.dumps({"failed": failed}).encode())

    app.response = respond
    topic = kafka.create_unique_topic()
    kafka.produce(topic, [(b"%d" % (index % 50), b"%d" % index) for index in range(500)])

    sidecar(topics=topic, batch=20, retry_delays="500ms")

    assert list(wait_for_dead_letters(1)) == [b"123"]
    wait_until(lambda: len(accepted_values) >= 499)
    for key in range(50):
        assert [index for index in accepted_values if index % 50 == key] == [
            index for index in range(key, 500, 50) if index != 123
        ]
    assert 1 < max(len(json.loads(request.body)) for request in app.requests) <= 20


def test_plugin_with_signing_exposes_no_secret(kafka, sidecar, app, wait_for_dead_letters):
    results = iter([b'{"result": "closed"}', b'{"result": "booked"}'])
    app.response = lambda _: Response(body=next(results))
    topic = kafka.create_unique_topic()
    kafka.produce(topic, [b'{"account": "a", "cents": 5}', b"[]"])
    secrets = {
        "secret": SECRET,
        "headers": "Authorization: Bearer token-123",
        "target": f"{app.url}?key=token-123",
    }

    process = sidecar(
        topics=topic, plugin="bank:Bank", retry_delays="500ms", cwd=ROOT / "examples/plugin", **secrets
    )

    reason = wait_for_dead_letters(1)[b"[]"]
    assert "plugin_error: TypeError" in reason
    first, second = app.wait_for_requests(2)
    for request in (first, second):
        Webhook(SECRET).verify(request.body, request.headers, json_parse=False)
    assert first.headers["webhook-id"] == second.headers["webhook-id"]
    assert second.body.endswith(b"&account=a&cents=5")
    exposed_text = (
        reason + process.log + "".join(process.get(page)[1] for page in ("/", "/status", "/metrics"))
    )
    assert "token-123" not in exposed_text
    assert SECRET.removeprefix("whsec_") not in exposed_text


def test_blocked_handler_delays_neither_other_records_nor_shutdown(
    kafka, sidecar, wait_for_dead_letters, tmp_path
):
    topic, log_path = kafka.create_unique_topic(), tmp_path / "handled"
    kafka.produce(topic, [b"block", b"raise", b"reject", b"fine"])
    handler = {
        "target": "python:tests.targets.user_code:log_delivery",
        "cwd": ROOT,
        "env": {"HANDLED": log_path},
    }

    process = sidecar(topics=topic, retry_delays="500ms", timeout="1s", **handler)

    assert "handler_rejected" in wait_for_dead_letters(1)[b"reject"]
    wait_until(lambda: "block 2" in log_path.read_text() and "raise 2" in log_path.read_text())
    assert process.stop() == 0
    assert sorted(log_path.read_text().splitlines()) == [
        "block 1",
        "block 2",
        "fine 1",
        "raise 1",
        "raise 2",
        "reject 1",
    ]


def test_stream_loses_and_repeats_nothing_when_pods_join_and_stop(kafka, sidecar, grpc_app):
    topic, sent_values = kafka.create_unique_topic(partitions=4), []
    settings = {"topics": topic, "target": grpc_app.url, "grpc_stream": "true"}

    def produce_more_records():
        values = [b"%06d" % index for index in range(len(sent_values), len(sent_values) + 50)]
        kafka.produce(topic, [(value[-1:], value) for value in values])
        sent_values.extend(values)

    first_pod = sidecar(**settings)
    second_pod = sidecar(**settings)
    wait_until(lambda: produce_more_records() or "Acquired" in second_pod.log)
    first_pod.process.terminate()
    wait_until(lambda: produce_more_records() or not first_pod.is_running)
    wait_until(lambda: kafka.get_lag(sidecar.group, topic) == 0)

    values = [record.value for record in grpc_app.streamed_records]
    assert sorted(values, key=lambda value: value[-1]) == sorted(sent_values, key=lambda value: value[-1])


def test_grpc_app_that_starts_late_causes_no_counted_attempt(kafka, sidecar, grpc_app, wait_for_dead_letters):
    def respond(message, context):
        if message.value == b"bad" or (message.value == b"flaky" and message.attempt == 1):
            context.abort(
                grpc.StatusCode.INVALID_ARGUMENT if message.value == b"bad" else grpc.StatusCode.INTERNAL, ""
            )

    grpc_app.respond = respond
    grpc_app.close()
    topic = kafka.create_unique_topic()
    kafka.produce(topic, [(b"key", value) for value in (b"flaky", b"bad", b"fine")])
    process = sidecar(topics=topic, target=grpc_app.url, retry_delays="500ms")
    process.wait_until(lambda: "no_connection" in process.get("/status")[1])

    grpc_app.open()

    assert "grpc_invalid_argument" in wait_for_dead_letters(1)[b"bad"]
    wait_until(lambda: len(grpc_app.messages) >= 4)
    calls = [(message.value, message.attempt) for message in grpc_app.messages]
    assert calls == [(b"flaky", 1), (b"flaky", 2), (b"bad", 1), (b"fine", 1)]
    assert process.stop() == 0


def test_records_that_do_not_fit_their_format_delay_no_other_record(
    kafka, sidecar, app, wait_for_dead_letters
):
    orders, logs = kafka.create_unique_topic("orders"), kafka.create_unique_topic("logs")
    kafka.produce(
        orders,
        [
            {"key": b"k", "value": b"large id", "headers": [("ce_id", b"x" * 65536)]},
            {"key": b"k", "value": b"large header", "headers": [("stack-trace", b"x" * 65536)]},
            (b"k", None),
        ],
    )
    lines = [b'{"n":%d}' % index for index in range(40)]
    kafka.produce(logs, [*lines[:13], b"two\nlines", *lines[13:]])
    with App() as log_store:
        route = {"topics": logs, "target": log_store.url, "batch": 20, "batch_format": "NDJSON"}
        sidecar(topics=f"{orders}+{logs}", routes=json.dumps({"logs": route}))

        reasons = wait_for_dead_letters(2)
        wait_until(lambda: kafka.get_lag(sidecar.group, orders) == kafka.get_lag(sidecar.group, logs) == 0)

    assert "headers_too_large" in reasons.pop(b"large id")
    assert "not_ndjson" in reasons.pop(b"two\nlines")
    assert not reasons
    assert [request.body for request in app.requests] == [b"large header", b""]
    assert sorted(b"".join(request.body for request in log_store.requests).splitlines()) == sorted(lines)


def test_token_endpoint_outage_costs_no_attempt_and_exposes_no_secret(kafka, sidecar, app):
    topic = kafka.create_unique_topic()
    kafka.produce(topic, [b"1", b"2"])
    with App(Response(401, body=b'{"error": "invalid_client", "error_description": "secret-123"}')) as issuer:
        process = sidecar(
            topics=topic,
            max_attempts=1,
            oauth_token_url=issuer.url,
            oauth_client_id="billing",
            oauth_client_secret="secret-123",
        )
        issuer.wait_for_requests(3)
        outage_status = process.get("/status")[1]

        issuer.response = Response(body=b'{"access_token": "token-456", "token_type": "Bearer"}')

        requests = app.wait_for_accepted(2)

    assert [(request.attempt, request.headers["authorization"]) for request in requests] == [
        (1, "Bearer token-456")
    ] * 2
    assert "oauth_http_401" in outage_status
    assert process.log.count("SIDECAR_OAUTH_TOKEN_URL: oauth_http_401: invalid_client") == 1
    exposed_text = (
        outage_status + process.log + "".join(process.get(page)[1] for page in ("/", "/status", "/metrics"))
    )
    assert "secret-123" not in exposed_text
    assert "token-456" not in exposed_text


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        pytest.param(
            {"routes__a__types": "bank.*", "routes__b__types": "*.refund"},
            "routes a and b overlap ambiguously",
            marks=pytest.mark.long,
        ),
        ({"plugin": "nowhere:plugin"}, "SIDECAR_PLUGIN: nowhere:plugin does not load"),
    ],
)
def test_invalid_routes_exit_2_with_the_cause(kafka, app, settings, cause):
    required_settings = {
        "brokers": kafka.brokers,
        "group": kafka.generate_name("group"),
        "topics": kafka.create_unique_topic(),
        "target": app.url,
    }

    result = run_command("run", listen=f"127.0.0.1:{find_free_port()}", **required_settings, **settings)

    assert result.returncode == 2
    assert cause in result.stderr
    assert "Traceback" not in result.stderr


def test_structured_event_is_routed_by_its_type_and_dapr_statuses_apply(
    kafka, sidecar, app, wait_for_dead_letters
):
    def build_event(event_type):
        value = json.dumps({"specversion": "1.0", "id": "1", "source": "shop", "type": event_type}).encode()
        return {"value": value, "headers": [("content-type", b"application/cloudevents+json")]}

    topic = kafka.create_unique_topic()
    kafka.produce(topic, [build_event("bank.wire"), build_event("mail")])
    with App(
        lambda request: Response(body=b'{"status": "%b"}' % (b"RETRY", b"DROP")[request.attempt - 1])
    ) as bank:
        sidecar(
            topics=topic, retry_delays="500ms", routes__bank__types="bank.*", routes__bank__target=bank.url
        )

        [reason] = wait_for_dead_letters(1).values()

    assert "status DROP" in reason
    assert [(json.loads(request.body)["type"], request.attempt) for request in bank.requests] == [
        ("bank.wire", 1),
        ("bank.wire", 2),
    ]
    assert [json.loads(request.body)["type"] for request in app.wait_for_accepted(1)] == ["mail"]


@pytest.mark.long
def test_reshape_error_in_a_batch_fails_only_its_record(kafka, sidecar, app, wait_for_dead_letters):
    topic = kafka.create_unique_topic()
    kafka.produce(topic, [b"1", b"2", b"raise", b"4", b"5"])

    sidecar(topics=topic, batch=5, max_attempts=1, plugin="tests.targets.user_code:ScriptedPlugin", cwd=ROOT)

    assert "plugin_error" in wait_for_dead_letters(1)[b"raise"]
    wait_until(lambda: kafka.get_lag(sidecar.group, topic) == 0)
    assert sorted(event["data"] for request in app.requests for event in json.loads(request.body)) == [
        1,
        2,
        4,
        5,
    ]
