import pytest

from sidecar.config import Settings, load_settings
from sidecar.targets.http.endpoint import Endpoint


@pytest.mark.parametrize(
    ("authority", "expected_host"),
    [
        ("app.test", "app.test"),
        ("user:secret@app.test:8080", "app.test:8080"),
        ("[::1]:8080", "[::1]:8080"),
        ("app.bücher:8080", "app.xn--bcher-kva:8080"),
        (f"{'a' * 63}:8080", f"{'a' * 63}:8080"),
    ],
)
def test_host_header_encodes_the_name_without_the_port(authority, expected_host):
    values = {"BROKERS": "127.0.0.1:1", "GROUP": "g", "TOPICS": "orders", "TARGET": f"http://{authority}/"}
    settings = load_settings(Settings, {f"SIDECAR_{name}": value for name, value in values.items()})

    assert Endpoint(settings.list_routes()[-1]).headers["host"] == expected_host
