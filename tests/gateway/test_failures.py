"""A server that is down, slow or wrong, and the bounds on sessions."""

import asyncio
import json
import logging
import socket
import sys
from pathlib import Path
from typing import Annotated

import psutil
import pytest
from fastapi import Depends, FastAPI, Request, Response
from fastapi.responses import HTMLResponse, JSONResponse, RedirectResponse

from fastapi_mcp_server import Limits, McpRouter
from fastapi_mcp_server.auth import Identity
from fastapi_mcp_server.client import McpClient, McpServerConfig
from fastapi_mcp_server.testing import AsyncMcpTestClient
from tests.support.apps import app_of
from tests.support.gateway import bearer, gateway_to, names, user
from tests.support.questions import answered, confirmed, connect
from tests.support.servers import free_port, serve_in_thread

pytestmark = pytest.mark.anyio
ECHO = [sys.executable, "-S", str(Path(__file__).with_name("echo_server.py"))]


async def test_a_server_that_is_down_or_hangs_costs_only_its_own_tools_and_comes_back(upstream):
    port, late = free_port(), McpRouter()
    late.add_tool(lambda: "back", name="hello")
    with socket.create_server(("127.0.0.1", 0)) as mute:
        mcp, app = gateway_to(upstream.url, prefix="up_")
        mcp.include_server(McpServerConfig(id="down", url=f"http://127.0.0.1:{port}/mcp?key=secret"))
        mcp.include_server(McpServerConfig(id="mute", url=f"http://127.0.0.1:{mute.getsockname()[1]}"), timeout=0.2)
        mcp.include_server(McpServerConfig(id="missing", command="no-such-program"))
        async with AsyncMcpTestClient(app) as client:
            assert (await client.call_tool("up_add", {"a": 1, "b": 2})).text == '{"result":3}'
            assert {name.partition("_")[0] for name in await names(client)} == {"up"}
            refused = await client.call_tool("down__hello")
            assert refused.text == "The server 'down' could not be reached, or gave no valid answer."
            assert (await client.call_tool("mute__hello")).text == "The server 'mute' did not answer in time."
            with serve_in_thread(app_of(late), port=port):
                assert (await client.call_tool("down__hello")).text == "back"
                assert "down__hello" in await names(client)


async def test_a_command_that_fails_is_started_again_and_its_call_is_not_repeated(tmp_path):
    async with AsyncMcpTestClient(gateway_to([*ECHO, tmp_path / "log"], timeout=1)[1]) as client:
        first = (await client.call_tool("pid")).text
        assert "gave no valid answer" in (await client.call_tool("nonsense")).text
        assert "timed out after 1 s" in (await client.call_tool("silent")).text
        assert "was not sent again" in (await client.call_tool("crash")).text
        second = await client.call_tool("pid")
        assert not second.is_error and second.text != first
    assert (tmp_path / "log").read_text() == "ran\n"
    assert not psutil.pid_exists(int(second.text.split()[0]))


async def test_odd_entries_break_neither_a_shortened_list_nor_a_search():
    schema, long = {"type": "object"}, {"type": "object", "description": "long " * 4000}
    odd = [
        {"name": "odd_nulls", "inputSchema": {**schema, "properties": None, "required": None}},
        {"name": "odd_view", "inputSchema": schema, "_meta": {"ui": {"visibility": 5}}},
        {"name": "odd_schema", "inputSchema": {**long, "$defs": 5, "properties": {"a": {"properties": 1, "anyOf": 2}}}},
        {"name": f"odd name/{'long' * 50}", "inputSchema": schema},
    ]
    options = {"credentials": lambda: {"MORE_TOOLS": json.dumps(odd)}}
    app = gateway_to(ECHO, router={"limits": Limits(max_list_bytes=2000), "tool_search": False}, **options)[1]
    async with AsyncMcpTestClient(app) as client:
        tools = (await client.list_tools())[4:]
    assert tools[0]["inputSchema"] == schema
    assert tools[3]["name"].startswith("odd_name_long") and len(tools[3]["name"]) == 64
    async with AsyncMcpTestClient(gateway_to(ECHO, router={"tool_search": True}, **options)[1]) as client:
        found = (await client.call_tool("search_tools", {"query": "odd"})).structured["tools"]
    assert {tool["name"] for tool in found} == {tool["name"] for tool in tools}


async def test_processes_are_one_for_each_caller_and_bounded():
    async def environment(caller: Annotated[Identity, Depends(user)]):
        return {"KEY": f"key-of-{caller.subject}"}

    app = gateway_to(ECHO, router={"auth": user}, credentials=environment, max_sessions=1)[1]
    async with AsyncMcpTestClient(app) as client:
        pids = []
        for name in ("ann", "ann", "bob"):
            pid, shown = (await client.call_tool("pid", headers=bearer(name))).text.split()
            assert (psutil.Process(int(pid)).environ()["KEY"], shown) == (f"key-of-{name}", "[hidden]")
            pids.append(int(pid))
        ann, again, bob = pids
        assert ann == again != bob
        await client.start("tools/call", {"name": "silent"}, headers=bearer("bob"))
        await client.call_tool("pid", headers=bearer("bob"))
        assert "max_sessions" in (await client.call_tool("pid", headers=bearer("ann"))).text
    assert not any(map(psutil.pid_exists, pids))


async def test_the_command_serves_a_hosts_file_over_stdio(upstream, tmp_path):
    servers = {"echo": {"command": ECHO[0], "args": ECHO[1:]}, "up": {"url": upstream.url}}
    (file := tmp_path / "mcp.json").write_text(f"// Servers\n{json.dumps({'mcpServers': servers})}")
    async with McpClient([sys.executable, "-m", "fastapi_mcp_server", "gateway", file, "--stdio"]) as client:
        assert not (await client.call_tool("echo__pid")).is_error
        assert (await client.call_tool("up__route", {"region": "eu"})).content[0].text == "eu"


async def test_a_confirmed_call_that_may_have_run_is_not_forwarded_again(tmp_path):
    async with connect(gateway_to([*ECHO, tmp_path / "log"], dependencies=[Depends(confirmed)])[1]) as client:
        final = await answered(client, "crash")
        assert "may have taken effect" in (await client.request("tools/call", final)).text
        assert "Nothing was run" in (await client.request("tools/call", final)).text
    assert (tmp_path / "log").read_text() == "ran\n"


@pytest.fixture(scope="module")
def wrong():
    """A 2025 server whose list of prompts fails, and whose tools answer with things other than MCP."""
    app, calls = FastAPI(), []
    answers = {
        "moved": RedirectResponse("http://127.0.0.1:1/internal"),
        "page": HTMLResponse("<p>internal</p>"),
        "cut": Response('{"internal', media_type="application/json"),
    }

    @app.post("/mcp")
    async def serve(request: Request):
        message = await request.json()
        method, params = message["method"], message.get("params", {})
        if method == "initialize":
            info, offers = {"name": "wrong", "version": "1"}, {"tools": {}, "prompts": {}}
            reply = {"result": {"protocolVersion": "2025-06-18", "capabilities": offers, "serverInfo": info}}
        elif method == "tools/list":
            reply = {"result": {"tools": [{"name": n, "inputSchema": {"type": "object"}} for n in (*answers, "own")]}}
        elif method == "tools/call":
            calls.append(params)
            if params["name"] in answers:
                return answers[params["name"]]
            reply = {"error": {"code": -32600, "message": "Its own."}}
        else:
            return Response(status_code=500 if "id" in message else 202)
        return JSONResponse({"jsonrpc": "2.0", "id": message["id"], **reply})

    with serve_in_thread(app) as url:
        yield f"{url}/mcp?key=secret", calls


async def test_an_answer_that_is_not_mcp_is_a_tool_error_that_shows_no_address(wrong, caplog):
    caplog.set_level(logging.WARNING, "uvicorn.access")  # The server's own log.
    caplog.set_level(logging.INFO)
    url, calls = wrong
    calls.clear()
    async with AsyncMcpTestClient(gateway_to(url, mode="legacy")[1]) as client:
        assert await names(client) == ["moved", "page", "cut", "own"]
        assert "could not be reached" in (await client.get_prompt("any")).error["message"]
        for name in ("moved", "page", "cut"):
            reply = await client.call_tool(name)
            assert reply.is_error and "may have taken effect" in reply.text and "internal" not in reply.text
        assert (await client.call_tool("own", {"a": None})).error == {"code": -32600, "message": "Its own."}
    assert len(calls) == 4 and calls[-1]["arguments"] == {"a": None}
    assert f"POST {url.partition('?')[0]} " in caplog.text and "secret" not in caplog.text


async def test_the_answer_to_a_dependencys_question_stays_in_the_gateway(wrong):
    url, calls = wrong
    async with connect(gateway_to(url, mode="legacy", dependencies=[Depends(confirmed)])[1]) as client:
        await client.request("tools/call", await answered(client, "own"))
    assert calls[-1]["name"] == "own" and "inputResponses" not in calls[-1]


async def test_an_invalid_entry_costs_only_itself(caplog):
    schema = {"type": "object"}
    invalid = [
        {"name": "no_schema"},
        {"name": "list_schema", "inputSchema": {"type": "array"}},
        {"name": "nan", "inputSchema": {**schema, "maximum": float("nan")}},
        {"inputSchema": schema},
        None,
    ]
    more = json.dumps([*invalid, {"name": "last", "inputSchema": schema}])
    async with AsyncMcpTestClient(gateway_to(ECHO, credentials=lambda: {"MORE_TOOLS": more})[1]) as client:
        assert await names(client) == ["pid", "crash", "nonsense", "silent", "last"]
        assert not (await client.call_tool("pid")).is_error
    assert "4 invalid" in caplog.text and "no_schema" in caplog.text and "'nan'" in caplog.text


async def test_a_resource_of_a_server_that_has_never_answered_is_unavailable_until_it_does(upstream):
    port, late = free_port(), McpRouter()
    late.resource("late://a")(lambda: "back")
    mcp, app = gateway_to(upstream.url)
    mcp.include_server(McpServerConfig(id="down", url=f"http://127.0.0.1:{port}/mcp"))
    async with AsyncMcpTestClient(app) as client:
        assert (await client.read_resource("notes://all")).text == "tea"
        assert "'down' could not be reached" in (await client.read_resource("late://a")).error["message"]
        with serve_in_thread(app_of(late), port=port):
            assert (await client.read_resource("late://a")).text == "back"
            assert "not found" in (await client.read_resource("other://a")).error["message"]


async def test_a_new_caller_does_not_close_a_session_that_is_still_connecting():
    async with AsyncMcpTestClient(gateway_to(ECHO, router={"auth": user}, max_sessions=1)[1]) as client:
        first, second = await asyncio.gather(*(client.call_tool("pid", headers=bearer(n)) for n in ("ann", "bob")))
    assert sorted((reply.is_error, "max_sessions" in reply.text) for reply in (first, second)) == [
        (False, False),
        (True, True),
    ]
