from math import inf
from time import monotonic

from sidecar.core.model.result import ACCEPTED
from tests.targets.driver import build_record


def test_leading_requests_need_an_idle_connection_and_the_lease(open_driver, app):
    driver = open_driver(app.url)
    driver.send(build_record(b"opens a connection"))
    records = [build_record(b"first"), build_record(b"second")]

    assert driver.send_leading_requests(records, expires_at=monotonic()) == []
    assert driver.send_leading_requests(records, expires_at=inf) == [ACCEPTED]
    assert [request.body for request in app.requests[1:]] == [b"first"]
