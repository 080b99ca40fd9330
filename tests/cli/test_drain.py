import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

from tests.fixtures.app import Response
from tests.fixtures.child import ChildProcess
from tests.fixtures.ports import find_free_port
from tests.fixtures.process import run_command


def test_drain_returns_after_in_flight_requests_are_committed(kafka, app, sidecar):
    topic = kafka.create_unique_topic()
    app.response = Response(hold=True)
    process = sidecar(topics=topic)
    kafka.produce(topic, [b"v"])
    app.wait_for_requests(1)

    with ThreadPoolExecutor() as pool:
        drain = pool.submit(run_command, "drain", listen=process.listen.replace("127.0.0.1", "0.0.0.0"))
        process.wait_until(lambda: process.get_status()["phase"] == "draining")
        assert not drain.done()
        app.release()

    assert drain.result().returncode == 0
    assert kafka.get_committed_offsets(sidecar.group, topic) == {0: 1}
    assert process.wait_for_exit() == 0


def test_drain_fails_when_no_sidecar_listens():
    result = run_command("drain", listen=f"127.0.0.1:{find_free_port()}")

    assert result.returncode == 1
    assert result.stderr.startswith("No sidecar responds at 127.0.0.1:")


def test_process_that_does_not_own_the_port_is_not_signalled(app, tmp_path):
    unrelated_process = ChildProcess(
        [sys.executable, "-c", "import signal; signal.pause()"], tmp_path / "log"
    )
    app.response = Response(body=json.dumps({"pid": unrelated_process.pid}).encode())
    try:
        result = run_command("drain", listen=f"127.0.0.1:{app.port}")

        assert (result.returncode, unrelated_process.is_running) == (1, True)
        assert "Run this in its container" in result.stderr
    finally:
        unrelated_process.kill()


def test_drain_imports_no_large_library():
    script = "import sys, sidecar.cli.main, sidecar.cli.drain; print(*sys.modules)"
    loaded_modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()

    assert not {"pydantic", "confluent_kafka", "rich", "psycopg"} & {*loaded_modules}
