"""Any worker answers any request, with no configuration."""

from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest

from tests.support.messages import CAPABILITIES, INITIALIZED, VERSION, initialize, request
from tests.support.servers import serve_in_process

TARGET = "tests.official_clients.app:app"
HANDSHAKE = initialize(capabilities={"roots": {}}, clientInfo={"name": "host", "version": "1"})


@pytest.fixture(scope="module")
def http():
    """Opens a new connection for each request."""
    with httpx2.Client(headers={"connection": "close"}, timeout=60, trust_env=False) as client:
        yield client


def begin_session(http, url):
    headers = {"mcp-session-id": http.post(url, json=HANDSHAKE).headers["mcp-session-id"]}
    assert http.post(url, json=INITIALIZED, headers=headers).status_code == 202
    return headers


def whereabouts(http, url, headers, **params):
    reply = http.post(url, json=request("tools/call", name="whereabouts", **params), headers=headers)
    return reply.raise_for_status().json()["result"]["structuredContent"]


def test_two_workers_serve_both_eras_and_a_session_survives_their_restart(http):
    stateless = {"mcp-protocol-version": "2026-07-28", "mcp-method": "tools/call", "mcp-name": "whereabouts"}
    meta = {VERSION: "2026-07-28", CAPABILITIES: {"roots": {}}}
    with serve_in_process(TARGET, workers=2) as server, ThreadPoolExecutor(8) as pool:
        url = f"{server.url}/mcp"
        session = begin_session(http, url)
        for headers, params in ((session, {}), (stateless, {"_meta": meta})):
            answers = []
            # The kernel chooses the worker, so go on until it has chosen both.
            while len({answer["pid"] for answer in answers}) < 2:
                assert len(answers) < 4000, "one worker took every connection"
                calls = [pool.submit(whereabouts, http, url, headers, **params) for _ in range(40)]
                answers += [call.result() for call in calls]
            assert all(answer["roots"] for answer in answers)
    assert "Traceback" not in server.log

    with serve_in_process(TARGET) as restarted:
        answer = whereabouts(http, f"{restarted.url}/mcp", session)
    assert answer == {"pid": restarted.process.pid, "client": "host", "roots": True}
