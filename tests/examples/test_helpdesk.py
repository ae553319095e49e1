import asyncio
import json
import os
import re
import subprocess
import sys
import threading
from itertools import takewhile

import httpx2
import pytest
from fastapi.testclient import TestClient
from mcp import Client
from mcp.client.streamable_http import streamable_http_client
from sqlalchemy import event
from sqlalchemy.orm import Session

from examples.helpdesk import exports
from examples.helpdesk.app import create_app
from examples.helpdesk.auth import DELETE, READ, WRITE, issue_token
from examples.helpdesk.database import open_database
from examples.helpdesk.sample import add_sample_tickets
from fastapi_mcp_server import get_cancelation
from fastapi_mcp_server.tasks import MemoryTaskManager
from fastapi_mcp_server.testing import AsyncMcpTestClient, McpTestClient
from tests.support.login import Host, answer_of, bearer
from tests.support.servers import ROOT, stop
from tests.support.tasks import start, task_client, until

BUILT_IN = {"run_script", "run_read_only_script", "read_result"}


@pytest.fixture
def app(tmp_path):
    return create_app(tmp_path, tasks=MemoryTaskManager())


@pytest.fixture
def headers(tmp_path):
    """A fresh database, and the headers of an administrator and of a reader."""
    with open_database(tmp_path) as engine, Session(engine) as db, db.begin():
        add_sample_tickets(db)
        users = {"ada": [READ, WRITE, DELETE], "noor": [READ]}
        return {user: {"Authorization": f"Bearer {issue_token(db, user, scopes)}"} for user, scopes in users.items()}


@pytest.fixture
def client(app, headers, era):
    with McpTestClient(app, headers=headers["ada"], protocol_version=era) as client:
        yield client


def read(client, ticket_id):
    return json.loads(client.read_resource(f"tickets://{ticket_id}").text)


def test_search_finds_tickets_and_treats_wildcards_as_text(client):
    def ids(**arguments):
        return [ticket["id"] for ticket in client.call_tool("search_tickets", arguments).structured["result"]]

    assert ids(text="printer") == [4, 1]
    assert ids(text="printer", status="open") == [1]
    assert ids(text="%") == []


def test_every_description_comes_in_german_and_nothing_else_changes(client):
    def published():
        lists = client.list_tools, client.list_prompts, client.list_resource_templates
        own = [item for each in lists for item in each() if item["name"] not in BUILT_IN]
        text, description = json.dumps(own), r'"description": ("[^"]*")'
        return re.sub(description, "", text), re.findall(description, text)

    structure, english = published()
    client.headers["accept-language"] = "de-AT"
    same_structure, german = published()
    assert same_structure == structure
    assert len(german) == len(english) > 15
    assert set(german).isdisjoint(english)


def test_the_skill_names_tools_that_exist(client):
    (skill,) = client.request("skills/list").result["skills"]
    named = set(re.findall(r"`(\w+_\w+)`", client.read_resource(skill["uri"]).text))
    assert "update_ticket" in named
    assert named <= {tool["name"] for tool in client.list_tools()}
    assert "urgent" in client.read_resource("skill://triage/references/priorities.md").text


def test_a_script_changes_many_tickets_as_its_caller(client, headers):
    code = """
for ticket in await call("search_tickets", {"text": "printer"}):
    await call("update_ticket", {"ticket_id": ticket["id"], "change": {"assignee": "noor"}})
"""
    assert "write" in client.call_tool("run_script", {"code": code}, headers=headers["noor"]).text
    assert client.call_tool("run_script", {"code": code}).structured["writes"] == "update_ticket (2 times)"
    assert read(client, 1)["assignee"] == read(client, 4)["assignee"] == "noor"


def test_a_comment_is_committed_under_the_callers_name(client):
    assert not client.call_tool("add_comment", {"ticket_id": 2, "text": "Looking."}).is_error
    assert read(client, 2)["comments"] == [{"author": "ada", "text": "Looking."}]
    assert "reporter_ip" not in read(client, 2)


@pytest.mark.parametrize(("ticket_id", "words"), [(4, "is closed"), (99, "no ticket 99"), (2**63, "ticket_id")])
def test_a_refused_comment_says_why(client, ticket_id, words):
    reply = client.call_tool("add_comment", {"ticket_id": ticket_id, "text": "Hello"})
    assert reply.is_error
    assert words in reply.text


def test_handing_over_reports_progress(client):
    reply = client.call_tool("hand_over", {"leaving": "sam", "successor": "mei"})
    assert reply.structured == {"result": [1, 2]}
    assert [(report["progress"], report["total"]) for report in reply.progress] == [(1, 2), (2, 2)]
    assert [read(client, ticket_id)["assignee"] for ticket_id in (1, 2, 4)] == ["mei", "mei", "sam"]


def test_the_prompt_embeds_the_ticket_and_completes_its_arguments(client):
    instruction, ticket = client.get_prompt("draft_reply", {"ticket_id": "2", "tone": "formal"}).result["messages"]
    assert "formal" in instruction["content"]["text"]
    assert "VPN" in ticket["content"]["resource"]["text"]
    assert client.complete("tone", "fo", prompt="draft_reply").result["completion"]["values"] == ["formal"]
    assert client.complete("ticket_id", "3", prompt="draft_reply").result["completion"]["values"] == ["3"]
    assert client.complete("ticket_id", template="tickets://{ticket_id}").result["completion"]["values"] == list("1234")


@pytest.mark.parametrize(
    ("answer", "deleted"),
    [
        ({"action": "accept", "content": {"confirm": True}}, True),
        ({"action": "accept", "content": {"confirm": False}}, False),
        ({"action": "decline"}, False),
    ],
)
def test_deleting_asks_first(app, headers, era, answer, deleted):
    asked = []

    def user(question):
        asked.append((question["params"]["message"], app.state.engine.pool.checkedout()))
        return answer

    with McpTestClient(app, headers=headers["ada"], protocol_version=era, answer=user) as client:
        assert client.call_tool("delete_ticket", {"ticket_id": 1}).is_error is not deleted
        assert bool(client.read_resource("tickets://1").error) is deleted
    assert asked == [('Delete ticket 1, "Printer on floor 2 jams"?', 0)]


def test_a_reader_sees_and_calls_only_what_reads(app, headers, era):
    with McpTestClient(app, headers=headers["noor"], protocol_version=era) as client:
        names = {tool["name"] for tool in client.list_tools()}
        assert names - BUILT_IN == {"search_tickets", "list_tickets", "get_ticket", "export_tickets", "count_tickets"}
        refused = client.call_tool("delete_ticket", {"ticket_id": 1})
    assert refused.status_code == 403
    assert "insufficient_scope" in refused.headers["www-authenticate"]


def test_rest_checks_the_same_tokens_and_scopes(app, headers):
    with TestClient(app) as rest:
        assert rest.get("/tickets/1", headers=headers["noor"]).json()["title"] == "Printer on floor 2 jams"
        assert rest.patch("/tickets/1", json={"status": "closed"}, headers=headers["noor"]).status_code == 403
        for wrong in ({}, {"Authorization": "Bearer wrong"}):
            assert rest.get("/tickets", headers=wrong).status_code == 401
            assert rest.post("/mcp", json={}, headers=wrong).status_code == 401


def test_exposed_routes_are_tools(client):
    created = client.call_tool("create_ticket", {"title": "Mouse is gone"}).structured
    assert (created["id"], created["reporter"]) == (5, "ada")
    changed = client.call_tool("update_ticket", {"ticket_id": 5, "change": {"status": "waiting"}}).structured
    assert changed["status"] == "waiting"
    waiting = client.call_tool("list_tickets", {"status": "waiting"}).structured["result"]
    assert [ticket["id"] for ticket in waiting] == [5, 3]
    assert client.call_tool("get_ticket", {"ticket_id": 5}).structured == read(client, 5)


def exported_ids(client, result):
    return [json.loads(line)["id"] for line in client.read_resource(result["content"][0]["uri"]).text.splitlines()]


def test_the_export_is_a_plain_call_for_a_client_without_tasks(client, monkeypatch):
    monkeypatch.setattr(exports, "BATCH_SIZE", 3)
    reply = client.call_tool("export_tickets")
    assert [report["progress"] for report in reply.progress] == [3, 4]
    assert exported_ids(client, reply.result) == [1, 2, 3, 4]


def test_the_export_goes_on_from_its_checkpoint_after_a_restart(tmp_path, headers, monkeypatch):
    asked_after, halfway, next_batch = [], threading.Event(), exports.next_batch

    def stalling_once(request, after):
        asked_after.append(after)
        if after == 2 and not halfway.is_set():
            halfway.set()
            token = asyncio.run(get_cancelation(request))
            token.wait_sync(60)
            token.raise_if_canceled()
        return next_batch(request, after)

    monkeypatch.setattr(exports, "BATCH_SIZE", 2)
    monkeypatch.setattr(exports, "next_batch", stalling_once)
    with task_client(create_app(tmp_path), headers=headers["noor"]) as client:
        task_id = start(client, "export_tickets")
        assert halfway.wait(60)
    with task_client(create_app(tmp_path), headers=headers["noor"]) as client:
        assert exported_ids(client, until(client, task_id)["result"]) == [1, 2, 3, 4]
    assert asked_after == [0, 2, 2, 4]


@pytest.mark.anyio
@pytest.mark.parametrize(("tool", "arguments"), [("get_ticket", {"ticket_id": 1}), ("search_tickets", {"text": "vpn"})])
async def test_a_burst_of_calls_is_served(app, headers, tool, arguments):
    async with AsyncMcpTestClient(app, headers=headers["ada"], timeout=60) as client:
        replies = await asyncio.gather(*(client.call_tool(tool, arguments) for _ in range(80)))
    assert not any(reply.is_error for reply in replies)


@pytest.mark.anyio
async def test_a_rest_update_notifies_subscribers_after_its_commit(app, headers, era, monkeypatch):
    order, notify = [], app.state.mcp.notify_resource_updated

    async def recording(uri):
        order.append("notify")
        await notify(uri)

    monkeypatch.setattr(app.state.mcp, "notify_resource_updated", recording)
    async with AsyncMcpTestClient(app, headers=headers["noor"], protocol_version=era) as client:
        stream = await client.listen(resources=["tickets://2"], lists=False)
        event.listen(app.state.engine, "commit", lambda _: order.append("commit"))
        async with httpx2.AsyncClient(transport=httpx2.ASGITransport(app), base_url="http://testserver") as rest:
            await rest.patch("/tickets/2", json={"status": "closed"}, headers=headers["ada"])
        assert order == ["commit", "notify"]
        while (message := await stream.next_message())["method"] != "notifications/resources/updated":
            pass
        assert message["params"]["uri"] == "tickets://2"
        assert json.loads((await client.read_resource("tickets://2")).text)["status"] == "closed"


@pytest.mark.anyio
async def test_the_demo_prints_what_a_host_needs_and_leaves_nothing_behind(tmp_path):
    command = [sys.executable, "-m", "examples.helpdesk", "--port", "0"]
    environment = {**os.environ, "TMPDIR": str(tmp_path)}
    with subprocess.Popen(command, cwd=ROOT, env=environment, stdout=subprocess.PIPE, text=True) as demo:  # noqa: ASYNC220
        try:
            printed = "".join(takewhile(lambda line: "Ctrl+C" not in line, demo.stdout))
            server = json.loads(re.search(r'{"mcpServers".*', printed)[0])["mcpServers"]["helpdesk"]
            password, token = (re.search(rf"{label}: +(\S+)", printed)[1] for label in ("Password", "API token"))
            assert re.fullmatch(r"http://127\.0\.0\.1:\d+/mcp", server["url"])
            with httpx2.Client(base_url=server["url"].removesuffix("/mcp"), timeout=60, trust_env=False) as browser:
                user = Host(browser, server["url"])
                assert user.decide(user.authorize(), username="ada", password="wrong").status_code == 400
                code = answer_of(user.decide(user.authorize(), username="ada", password=password))["code"]
                tokens = user.exchange(code).json()
            for mode, headers in (("auto", bearer(tokens)), ("legacy", bearer({"access_token": token}))):
                async with (
                    httpx2.AsyncClient(headers=headers, timeout=60, trust_env=False) as http,
                    Client(streamable_http_client(server["url"], http_client=http), mode=mode) as host,
                ):
                    found = await host.call_tool("search_tickets", {"text": "vpn"})
                    assert found.structured_content["result"][0]["id"] == 2
        finally:
            stop(demo)
    assert demo.returncode == 0
    assert not list(tmp_path.iterdir())
