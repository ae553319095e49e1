"""The audit log: what it stores, its bounds, and the command that reads it."""

import asyncio
import json
import sqlite3
import time
from collections import Counter
from contextlib import closing
from pathlib import Path
from typing import Annotated

import anyio
import httpx2
import pytest
from fastapi import Depends, Header
from pydantic import BaseModel, SecretStr
from typer.testing import CliRunner

from fastapi_mcp_server import Limits, McpRouter, ToolError, Tools
from fastapi_mcp_server._cli.commands import app as cli
from fastapi_mcp_server.testing import AsyncMcpTestClient
from tests.support.apps import app_of
from tests.support.databases import postgres_server
from tests.support.servers import serve_in_process

pytestmark = pytest.mark.anyio
ADA = {"user": "ada"}
TRACE = "4bf92f3577b34da6a3ce929d0e0e4736"


@pytest.fixture
def url(tmp_path):
    return f"sqlite:///{tmp_path}/audit.db"


def who(user: Annotated[str, Header()] = ""):
    return user


def failing_commit():
    yield
    raise RuntimeError("The commit failed.")


def router(audit=True, **options):
    mcp = McpRouter(auth=who, audit=audit, **options)

    @mcp.tool
    async def save(text: str = "", password: str = "", more: dict | None = None):
        if text == "bad":
            raise ToolError("No.")
        if text == "slow":
            await anyio.sleep_forever()

    @mcp.tool
    async def twice(tools: Tools):
        await tools.call("save", {"text": "one"})
        await tools.call("save", {"text": "bad"})

    mcp.add_tool(lambda: None, name="admin", scopes=["admin"])
    mcp.add_tool(lambda: None, name="confirmed", confirm=True)
    mcp.add_tool(lambda: None, name="uncommitted", dependencies=[Depends(failing_commit)])
    mcp.resource("notes://{name}", name="note")(lambda name: name)
    return mcp


async def test_an_entry_says_who_called_what_and_hides_secrets():
    mcp, headers = router(), {**ADA, "traceparent": f"00-{TRACE}-00f067aa0ba902b7-01"}
    async with AsyncMcpTestClient(app_of(mcp), headers=headers) as client:
        await client.list_tools()
        await client.call_tool("save", {"text": "Hi", "password": "hunter2", "more": {"api_key": "hunter2"}})
        [entry] = await mcp.audit_log(subject="ada")
        assert await mcp.audit_log(subject="bob") == await mcp.audit_log(partition={"tenant": "other"}) == []
    assert (entry.name, entry.outcome, entry.method, entry.trace_id) == ("save", "ok", "tools/call", TRACE)
    assert entry.arguments == {"text": "Hi", "password": "[hidden]", "more": {"api_key": "[hidden]"}}
    assert entry.host and 0 < entry.duration <= time.time() - entry.time.timestamp() < 60


async def test_a_secretstr_is_hidden_whatever_its_name_and_also_in_a_refused_call():
    class Card(BaseModel):
        owner: str
        number: SecretStr | None = None

    mcp = router(tool_search=True)

    @mcp.tool
    @mcp.prompt
    def pay(pin: SecretStr, cards: list[Card]): ...

    async with AsyncMcpTestClient(app_of(mcp), headers=ADA) as client:
        await client.get_prompt("pay", {"pin": "1234"})
        await client.call_tool("call_read_only_tool", {"name": "pay", "arguments": {"pin": "1234"}})
        assert [each.arguments for each in await mcp.audit_log()] == [{"pin": "[hidden]"}] * 2
        for pin in ("1234", 1234, [1234]):
            await client.call_tool("pay", {"pin": pin, "cards": [{"owner": "Ada", "number": "4111"}]})
        entries = await mcp.audit_log(limit=3)
    hidden = {"pin": "[hidden]", "cards": [{"owner": "Ada", "number": "[hidden]"}]}
    assert ([each.arguments for each in entries], entries[0].outcome) == ([hidden] * 3, "refused")


async def test_every_call_is_stored_with_its_outcome():
    mcp = router(limits=Limits(call_timeout=0.5))
    async with AsyncMcpTestClient(app_of(mcp), headers=ADA, capabilities={"elicitation": {}}) as client:
        await client.call_tool("save", {"text": "secret"}, headers={"user": None})
        for name, arguments in [("admin", {}), ("nothing", {}), ("save", {"text": []}), ("save", {"text": "slow"})]:
            await client.call_tool(name, arguments)
        for name in ("confirmed", "uncommitted", "twice"):
            await client.call_tool(name)
        await client.read_resource("notes://a")
        entries = (await mcp.audit_log())[::-1]
        assert len(await mcp.audit_log(name="save", outcome="error")) == 2
    assert (entries[0].subject, entries[0].arguments) == (None, {})
    assert [(entry.name, entry.outcome, entry.parent) for entry in entries] == [
        ("save", "refused", None),
        ("admin", "refused", None),
        ("nothing", "refused", None),
        ("save", "refused", None),
        ("save", "error", None),
        ("confirmed", "paused", None),
        ("uncommitted", "error", None),
        ("twice", "error", None),
        ("save", "ok", "twice"),
        ("save", "error", "twice"),
        ("notes://a", "ok", None),
    ]


async def test_a_call_that_the_server_aborts_is_canceled_and_one_without_an_id_is_refused(url):
    mcp, started = router(url), anyio.Event()

    @mcp.tool
    async def hang():
        started.set()
        await anyio.sleep_forever()

    async with httpx2.AsyncClient(transport=httpx2.ASGITransport(app_of(mcp)), headers=ADA) as http:
        message = {"jsonrpc": "2.0", "method": "tools/call", "params": {"name": "hang"}}
        await http.post("http://localhost/mcp", json=message)
        request = asyncio.create_task(http.post("http://localhost/mcp", json={**message, "id": 1}))
        await started.wait()
        request.cancel()  # As uvicorn does at --timeout-graceful-shutdown.
        await asyncio.wait([request])
    async with AsyncMcpTestClient(app_of(mcp)):
        assert [each.outcome for each in await mcp.audit_log(name="hang")] == ["canceled", "refused"]


async def test_a_query_leaves_the_event_loop_free(url):
    async with AsyncMcpTestClient(app_of(mcp := router(url)), headers=ADA) as client:
        await client.call_tool("save")
        asyncio.get_running_loop().call_soon((turn := asyncio.Event()).set)
        assert (await mcp.audit_log(outcome="error"), turn.is_set()) == ([], True)


@pytest.mark.parametrize("wrong", [{"outcome": "cancelled"}, {"limit": -1}])
async def test_a_wrong_filter_is_refused(wrong):
    with pytest.raises(ValueError, match=next(iter(wrong))):
        await router().audit_log(**wrong)


@pytest.mark.slow
async def test_postgres_takes_any_name_and_routers_are_kept_apart():
    with postgres_server() as server:
        backend = server.new_database()
        mcp, other = (router(name=name, backend=backend) for name in ("one", "other"))
        async with AsyncMcpTestClient(app_of(mcp), headers=ADA, protocol_version="2025-11-25") as client:
            await client.call_tool("a\0" + "é" * 5000, {"\0": "\0"})
            [entry] = await mcp.audit_log(subject="ada", outcome="refused")
        async with AsyncMcpTestClient(app_of(other)):
            assert await other.audit_log() == []
    assert (entry.name, entry.arguments) == ("a?" + "é" * 298, {"\0": "\0"})


async def test_entries_are_bounded_in_size_number_and_age(url, monkeypatch):
    mcp = router(url, limits=Limits(max_audit_entries=10, audit_lifetime=2 * 24 * 3600))
    async with AsyncMcpTestClient(app_of(mcp), headers=ADA) as client:
        await client.call_tool("save", {"text": "x" * 50_000, "password": "p", **dict.fromkeys(map(str, range(999)))})
        for _ in range(30):  # A stranger cannot push it out.
            await client.call_tool("save", headers={"user": None})
        *others, entry = await mcp.audit_log()
        assert (len(others) <= 11, entry.arguments["text"][-2:], entry.arguments["password"]) == (
            True,
            "x…",
            "[hidden]",
        )
        assert len(json.dumps(entry.arguments)) < 2000
        later = time.time() + 2 * 24 * 3600
        monkeypatch.setattr(time, "time", lambda: later)
        assert await mcp.audit_log() == []


@pytest.mark.parametrize("value", ["1e999", "9" * 4000, "[" * 120 + "]" * 120, r'"\u0000"'], ids=range(4))
async def test_no_value_keeps_a_call_out_of_the_log(url, value):
    mcp = router(url)
    params = '{"name": "save", "arguments": {"more": {"a": VALUE}}}'.replace("VALUE", value)
    async with httpx2.AsyncClient(transport=httpx2.ASGITransport(app_of(mcp)), headers=ADA) as http:
        body = f'{{"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {params}}}'
        await http.post("http://localhost/mcp", content=body, headers={"content-type": "application/json"})
    assert [list(entry.arguments) for entry in await mcp.audit_log()] == [["more"]]
    async with AsyncMcpTestClient(app_of(mcp)):
        pass  # The end of a lifespan closes the database.


async def test_a_log_that_cannot_be_written_costs_no_result(url, tmp_path, caplog):
    async with AsyncMcpTestClient(app_of(router(url)), headers=ADA) as client:
        await client.call_tool("save")
        with closing(sqlite3.connect(tmp_path / "audit.db")) as database:
            database.execute("CREATE TRIGGER t BEFORE INSERT ON mcp_audit_1 BEGIN SELECT raise(FAIL, 'full'); END")
        assert not (await client.call_tool("save", {"text": "private"})).is_error
    assert ('"name": "save"' in caplog.text, "private" in caplog.text) == (True, False)


async def test_what_format_1_stored_still_opens(url, tmp_path):
    with closing(sqlite3.connect(tmp_path / "audit.db")) as database:
        database.executescript(Path(__file__).with_name("format_1.sql").read_text())
    async with AsyncMcpTestClient(app_of(mcp := router(url))):
        [entry] = await mcp.audit_log(subject="ada", partition={"tenant": "acme"})
    assert (entry.host, entry.parent, entry.arguments) == ("Claude (claude.ai)", "twice", {"text": "one"})


@pytest.mark.slow
def test_an_entry_survives_sigkill_and_the_command_shows_it(monkeypatch):
    with serve_in_process("tests.audit.worker:create_app", "--factory") as server:
        for user in ("ada", "ada", "bob"):
            params = {"name": "save", "arguments": {"text": f"{user}\x1b\n"}}
            message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
            httpx2.post(f"{server.url}/mcp", json=message, headers={"user": user}, trust_env=False).raise_for_status()
        server.process.kill()

    def audit(*options):
        monkeypatch.setattr("fastapi_mcp_server._storage.store._routers", Counter())  # As in a new process.
        result = CliRunner().invoke(cli, ["audit", "tests.audit.worker:create_app", *options], catch_exceptions=False)
        return result.stdout.splitlines()

    assert audit("--sum", "--hours", "1") == ["2\tada\tsave\tok", "1\tbob\tsave\tok"]
    assert [line.split("\t")[1:] for line in audit("--limit", "1")] == [
        ["bob", "-", "save", "ok", r'{"text":"bob\u001b\n"}']
    ]
    assert [json.loads(line)["subject"] for line in audit("--subject", "ada", "--json")] == ["ada", "ada"]
    assert audit("--outcome", "error") == audit("--name", "other") == []


async def test_a_router_without_a_log_or_a_database_says_so():
    with pytest.raises(RuntimeError, match="audit=True"):
        await McpRouter().audit_log()
    with pytest.raises(ValueError, match="name one for the audit log"):
        await router(name="a", backend="redis://127.0.0.1:1").audit_log()
