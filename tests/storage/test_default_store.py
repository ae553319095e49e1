"""A router with no `backend=`: on several workers, after a restart, on another machine, and in a test."""

import asyncio
import re
import runpy
import stat
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import httpx2
import pytest
from fastapi.testclient import TestClient

from fastapi_mcp_server.testing import McpTestClient
from tests.support.backends import CAPABILITIES, LEGACY
from tests.support.servers import ROOT, serve_in_process, serve_in_thread
from tests.support.tasks import post

APP = "tests.storage.shop:app"
YES = {"action": "accept", "content": {"confirm": True}}
LIMITED = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "limited"}}


def new_app():
    """Each has a store of its own, as on another machine."""
    return runpy.run_path(ROOT / "tests" / "storage" / "shop.py")["app"]


def call(url, name, **arguments):
    return post(url, "tools/call", {"name": name, "arguments": arguments})


def said(response):
    return response["error"]["message"] if "error" in response else response["result"]["content"][0]["text"]


def confirmation(url):
    asked = call(url, "pay")["result"]
    answers = dict.fromkeys(asked["inputRequests"], YES)
    return {"name": "pay", "arguments": {}, "requestState": asked["requestState"], "inputResponses": answers}


def result_id(url):
    return re.search(r'result_id="(\w+)"', said(call(url, "large")))[1]


def legacy_session(http):
    hello = {"protocolVersion": LEGACY, "capabilities": CAPABILITIES, "clientInfo": {"name": "test", "version": "1"}}
    response = http.post("/mcp", json={"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": hello})
    return {"mcp-session-id": response.headers["mcp-session-id"], "accept": "application/json, text/event-stream"}


def test_workers_share_confirmations_results_and_limits_and_a_restart_loses_none(state_folder):
    with ExitStack() as stack, ThreadPoolExecutor() as threads:
        one, other = threads.map(lambda _: stack.enter_context(serve_in_process(APP)), range(2))
        used, unused, kept = confirmation(one.url), confirmation(one.url), result_id(one.url)
        racing = threads.map(lambda each: said(post(each.url, "tools/call", used)), [other, one] * 4)
        assert [text.split()[0] for text in sorted(racing)] == ["Nothing"] * 7 + ["paid"]
        assert "ééé" in said(call(other.url, "read_result", result_id=kept))
        assert [said(call(each.url, "limited")) for each in [one, other] * 5].count("done") == 5
    [file] = state_folder.glob("*.db")
    assert [stat.S_IMODE(path.stat().st_mode) for path in (state_folder, file)] == [0o700, 0o600]
    with serve_in_process(APP) as restarted:
        assert "has used this answer" in said(post(restarted.url, "tools/call", used))
        assert said(post(restarted.url, "tools/call", unused)) == f"paid by {restarted.process.pid}"
        assert "ééé" in said(call(restarted.url, "read_result", result_id=kept))
        assert "rate limit" in said(call(restarted.url, "limited"))
    assert (one.log + other.log + restarted.log).count(str(file)) == 1


def test_plain_calls_of_both_eras_make_no_file(state_folder):
    with serve_in_thread(new_app()) as url, httpx2.Client(base_url=url, trust_env=False) as http:
        assert said(call(url, "plain")) == "done"
        message = {**LIMITED, "params": {"name": "plain"}}
        assert said(http.post("/mcp", json=message, headers=legacy_session(http)).json()) == "done"
    assert not state_folder.exists()


def test_where_no_file_can_be_made_plain_calls_work_and_the_rest_names_the_setting(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "file"))  # Even root can make no folder in a file.
    with serve_in_thread(new_app()) as url:
        assert said(call(url, "plain")) == "done"
        assert ["backend=" in said(call(url, name)) for name in ("limited", "pay")] == [True, True]
        with httpx2.Client(base_url=url, trust_env=False) as http:
            assert http.delete("/mcp", headers=legacy_session(http)).status_code == 405


@pytest.mark.parametrize("key", ["", "a key that both machines have: 0123456789"])
def test_what_another_machine_gave_out_is_refused_with_the_setting(monkeypatch, key):
    monkeypatch.setenv("MCP_SECRET_KEY", key)
    with serve_in_thread(new_app()) as here, serve_in_thread(new_app()) as there:
        assert "backend=" in said(post(there, "tools/call", confirmation(here)))
        assert "backend=" in said(call(there, "read_result", result_id=result_id(here)))
        with httpx2.Client(base_url=there, trust_env=False) as http:
            answer = {"jsonrpc": "2.0", "id": "0123456789a.question", "result": YES}
            assert "backend=" in http.post("/mcp", json=answer, headers=legacy_session(http)).text


def test_test_clients_inherit_nothing_and_make_no_file(state_folder):
    app = new_app()
    for _ in range(2):
        with McpTestClient(app) as client:
            assert [client.call_tool("limited").status_code for _ in range(6)] == [200] * 5 + [429]
        with TestClient(app) as http:
            assert [http.post("/mcp", json=LIMITED).status_code for _ in range(6)] == [200] * 5 + [429]

    async def without_a_lifespan():
        async with httpx2.AsyncClient(transport=httpx2.ASGITransport(app), base_url="http://test") as http:
            return (await http.post("/mcp", json=LIMITED)).status_code

    assert asyncio.run(without_a_lifespan()) == 200
    assert not state_folder.exists()
