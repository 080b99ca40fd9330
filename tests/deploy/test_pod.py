"""Runs the real process with the environment, probes and hooks that the chart renders."""

import contextlib
import time

import pytest

from tests.deploy.chart import MINIMAL_VALUES, RELAY_VALUES, get_container, get_pod_spec, render_chart
from tests.deploy.kubelet import Container
from tests.deploy.outbox import create_outbox
from tests.fixtures.app import App, Response
from tests.fixtures.ports import find_free_port


@pytest.fixture
def values(kafka, app):
    kafka_values = {
        "brokers": kafka.brokers,
        "group": kafka.generate_name("group"),
        "topics": [kafka.create_unique_topic()],
    }
    return (
        MINIMAL_VALUES | kafka_values | {"target": app.url, "port": find_free_port(), "readinessProbe": True}
    )


@pytest.fixture
def start_container(tmp_path):
    with contextlib.ExitStack() as exit_stack:
        yield lambda spec, **options: exit_stack.enter_context(Container(spec, tmp_path / "log", **options))


def terminate_pod(pod, sidecar):
    """Return the sidecar's exit code. It must exit before the app's preStop hook ends."""
    app_sleep_s = get_container(pod, "app")["lifecycle"]["preStop"]["sleep"]["seconds"]
    assert app_sleep_s < pod["terminationGracePeriodSeconds"]
    deadline = time.monotonic() + app_sleep_s
    sidecar.begin_termination(app_sleep_s)
    return sidecar.wait_for_exit(deadline - time.monotonic())


def test_sidecar_starts_before_the_app_and_delivers_once_the_app_listens(values, start_container, kafka, app):
    kafka.produce(values["topics"][0], [b"payment"])
    app.close()

    sidecar = start_container(get_container(get_pod_spec(render_chart(values))))
    sidecar.wait_until(lambda: sidecar.is_probe_passing("readinessProbe"))
    app.open()

    assert [(request.body, request.attempt) for request in app.wait_for_accepted(1)] == [(b"payment", 1)]


@pytest.mark.parametrize("pod_ip", ["127.0.0.1", "::1"])
def test_probes_pass_over_ipv4_and_ipv6(values, start_container, pod_ip):
    sidecar = start_container(get_container(get_pod_spec(render_chart(values))))

    assert sidecar.is_probe_passing("startupProbe", pod_ip)


def test_sidecar_is_live_but_not_ready_without_kafka(values, start_container):
    sidecar = start_container(
        get_container(get_pod_spec(render_chart(values | {"brokers": f"127.0.0.1:{find_free_port()}"})))
    )

    sidecar.wait_for_log("no broker responds")

    assert sidecar.is_probe_passing("livenessProbe")
    assert not sidecar.is_probe_passing("readinessProbe")


@pytest.mark.parametrize("native", [True, False])
def test_sidecar_drains_and_commits_before_the_app_stops(values, start_container, kafka, app, native):
    [topic] = values["topics"]
    kafka.produce(topic, [(b"account", b"payment")] * 1000)
    app.response = Response(delay_s=0.5)
    pod = get_pod_spec(render_chart(values | {"native": native}))
    sidecar = start_container(get_container(pod))
    app.wait_for_requests(2)

    assert terminate_pod(pod, sidecar) == 0

    assert (
        len(app.requests)
        == len(app.accepted_requests)
        == kafka.get_committed_offsets(values["group"], topic)[0]
        < 1000
    )


@pytest.mark.parametrize("native", [True, False])
def test_sidecar_exits_before_an_app_that_never_responds(values, start_container, kafka, app, native):
    [topic] = values["topics"]
    kafka.produce(topic, [b"payment"])
    app.response = Response(hold=True)
    pod = get_pod_spec(render_chart(values | {"native": native, "drainSeconds": 1}))
    sidecar = start_container(get_container(pod))
    app.wait_for_requests(1)

    assert terminate_pod(pod, sidecar) == 0

    assert kafka.get_lag(values["group"], topic) == 1
    assert kafka.read_records(f"{values['group']}.dead") == []


def build_service_links(service, port):
    address, link = f"tcp://127.0.0.1:{port}", f"{service}_PORT_{port}_TCP"
    return {
        f"{service}_SERVICE_HOST": "127.0.0.1",
        f"{service}_SERVICE_PORT": port,
        f"{service}_SERVICE_PORT_HTTP": port,
        f"{service}_PORT": address,
        link: address,
        f"{link}_PROTO": "tcp",
        f"{link}_PORT": port,
        f"{link}_ADDR": "127.0.0.1",
    }


def test_service_links_and_proxy_variables_are_ignored(values, start_container, kafka, app):
    kafka.produce(values["topics"][0], [b"payment"])
    with App() as other_app:
        injected = {
            "HTTP_PROXY": other_app.url,
            "http_proxy": other_app.url,
            "NO_PROXY": None,
            "no_proxy": None,
        }
        for service in ("KAFKA", "SIDECAR", "SIDECAR_METRICS", "SIDECAR_KAFKA", "SIDECAR_OUTBOX"):
            injected |= build_service_links(service, other_app.port)
        pod = get_pod_spec(render_chart(values))

        sidecar = start_container(get_container(pod), env=injected)
        app.wait_for_accepted(1)

        assert not other_app.connections
        assert terminate_pod(pod, sidecar) == 0
        assert not other_app.requests


def test_relay_becomes_ready_publishes_and_stops(start_container, kafka, tmp_path):
    urgent_topic, bulk_topic = kafka.create_unique_topic(), kafka.create_unique_topic()
    database_url = create_outbox(tmp_path / "app.db", [("payment.made", b"paid")])
    values = {
        "brokers": kafka.brokers,
        "topics": [urgent_topic, bulk_topic],
        "settings": {"priorities": "payment.*=1"},
    }
    pod = get_pod_spec(render_chart(RELAY_VALUES | values | {"port": find_free_port()}), "billing-outbox")

    relay = start_container(get_container(pod, "outbox-relay"), read_secret=lambda *_: database_url)

    relay.wait_until(lambda: relay.is_probe_passing("readinessProbe"))
    assert [record.value for record in relay.wait_until(lambda: kafka.read_records(urgent_topic))] == [
        b"paid"
    ]
    assert relay.is_probe_passing("livenessProbe")
    assert relay.stop() == 0
