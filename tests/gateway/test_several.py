"""Servers, callers and calls that must not be taken for each other, and must not cost each other anything."""

import asyncio
import json
import socket
import ssl
import sys
import threading
from contextlib import ExitStack
from types import SimpleNamespace

import psutil
import pytest
from fastapi import FastAPI, Request, Response
from fastapi.responses import HTMLResponse, JSONResponse, StreamingResponse

from fastapi_mcp_server import CatalogItem, McpRouter, ResourceLink
from fastapi_mcp_server.client import McpServerConfig
from fastapi_mcp_server.testing import AsyncMcpTestClient
from tests.support.apps import app_of
from tests.support.gateway import bearer, gateway_to, names, user
from tests.support.questions import connect
from tests.support.servers import serve_in_thread

pytestmark = pytest.mark.anyio


def reporting(name):
    mcp = McpRouter(instructions=f"Count in the {name}.")
    mcp.resource("report://latest", name="latest")(lambda: f"latest of {name}")
    mcp.resource(f"{name}://own", name="own")(lambda: f"own of {name}")

    @mcp.resource("report://day/{day}", completions={"day": [name]})
    async def report(day: str) -> str:
        return f"{day} of {name}"

    @mcp.tool
    async def link(uri: str) -> ResourceLink:
        return ResourceLink(uri=uri, name="link")

    return app_of(mcp)


@pytest.fixture(scope="module")
def twins():
    with ExitStack() as stack:
        urls = {name: stack.enter_context(serve_in_thread(reporting(name))) for name in ("north", "south")}
        yield [McpServerConfig(id=name, url=f"{url}/mcp") for name, url in urls.items()]


async def test_a_link_reads_from_the_server_that_gave_it(twins):
    mcp = McpRouter()
    mcp.resource("report://local")(lambda: "the gateway's")
    for config in twins:
        mcp.include_server(config)
    async with AsyncMcpTestClient(app_of(mcp)) as client:

        async def link(uri):
            return (await client.call_tool("south__link", {"uri": uri})).result["content"][0]["uri"]

        for uri, text in (("report://latest", "latest of south"), ("report://day/7", "7 of south")):
            (content,) = (await client.read_resource(given := await link(uri))).result["contents"]
            assert (content["uri"], content["text"]) == (given, text)
            assert f"Use via-north+{uri} or via-south+{uri}." in (await client.read_resource(uri)).error["message"]
        assert (await client.read_resource(await link("report://local"))).error
        assert [await link(uri) for uri in ("south://own", "https://a.example/")] == [
            "south://own",
            "https://a.example/",
        ]
        texts = [(await client.read_resource(each["uri"])).text for each in await client.list_resources()]
        assert sorted(texts) == ["latest of north", "latest of south", "own of north", "own of south", "the gateway's"]
        template = (await client.list_resource_templates())[1]["uriTemplate"]
        params = {"ref": {"type": "ref/resource", "uri": template}, "argument": {"name": "day", "value": ""}}
        assert (await client.request("completion/complete", params)).result["completion"]["values"] == ["south"]


async def test_a_server_that_the_caller_may_not_use_is_no_rival(twins):
    mcp = McpRouter(auth=user)
    mcp.include_server(twins[0], scopes=["north"])
    mcp.include_server(twins[1])
    async with AsyncMcpTestClient(app_of(mcp), headers=bearer("ann")) as client:
        assert (await client.read_resource("report://latest")).text == "latest of south"
        assert (await client.read_resource("via-north+report://latest")).error["code"] == 403


@pytest.mark.parametrize("version", ["2025-06-18", "2026-07-28"])
async def test_the_instructions_of_the_servers_that_the_caller_sees_cross(twins, version):
    mcp = McpRouter(instructions="Be brief.")
    mcp.include_server(twins[0], visible=lambda: False)
    mcp.include_server(twins[1])
    async with AsyncMcpTestClient(app_of(mcp), protocol_version=version) as client:
        assert (await client.discover()).result["instructions"] == (
            "Be brief.\n\nFrom the server 'south', whose tools' names here begin with south__:\nCount in the south."
        )


@pytest.fixture(scope="module")
def old():
    """A 2025 server with sessions and a stream. Its tools answer with the refusal that they are named for."""
    app, state = FastAPI(), SimpleNamespace(calls=[], before_list=lambda: None, can_list=True)
    refusals = {
        "busy": Response(status_code=429, headers={"retry-after": "37"}),
        "page": HTMLResponse("<h1>Not found</h1>", 404),
        "expired": Response(status_code=404),
    }

    @app.get("/mcp")
    async def stream():
        async def events():
            yield ": open\n\n"
            await asyncio.Event().wait()

        return StreamingResponse(events(), media_type="text/event-stream")

    @app.post("/mcp")
    async def serve(request: Request):
        message = await request.json()
        tools = [
            {"name": name, "inputSchema": {"type": "object"}} for name in (*refusals, "查询", "删除", "a/b", "a_b")
        ]
        info = {"name": "old", "version": "1"}
        result = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}, "resources": {}}, "serverInfo": info}
        if "id" not in message:
            return Response(status_code=202)
        if message["method"] == "tools/list":
            await asyncio.to_thread(state.before_list)
            result = {"tools": tools}
        elif message["method"] == "resources/read":
            result = {"contents": [{"uri": message["params"]["uri"], "text": "read"}]}
        elif message["method"] == "resources/list" and state.can_list:
            result = {"resources": [{"name": name, "uri": f"file:///{name}"} for name in ("menu", "wages")]}
        elif message["method"].startswith("resources/"):
            error = {"code": -32603 if message["method"] == "resources/list" else -32601, "message": "No."}
            return {"jsonrpc": "2.0", "id": message["id"], "error": error}
        elif message["method"] == "tools/call":
            state.calls.append(name := message["params"]["name"])
            if name in refusals:
                return refusals[name]
            result = {"content": []}
        return JSONResponse({"jsonrpc": "2.0", "id": message["id"], "result": result}, headers={"mcp-session-id": "s"})

    with serve_in_thread(app) as url:
        state.url = f"{url}/mcp"
        yield state


async def test_a_slow_server_is_in_the_first_list(old, monkeypatch):
    asked, answer = threading.Event(), threading.Event()
    monkeypatch.setattr(old, "before_list", lambda: asked.set() or answer.wait(10))
    mcp, app = gateway_to(old.url, mode="legacy")
    mcp.add_tool(lambda: "here", name="own")
    async with AsyncMcpTestClient(app) as client:
        listing = asyncio.create_task(names(client))
        await asyncio.to_thread(asked.wait, 10)
        assert (await client.call_tool("own")).text == "here" and not listing.done()
        answer.set()
        assert "busy" in await listing


@pytest.mark.parametrize(
    ("hidden", "can_list", "readable"),
    [("nothing", True, 4), ("wages", True, 1), ("wages", False, 0)],
)
async def test_a_hidden_resource_has_no_other_spelling(old, monkeypatch, hidden, can_list, readable):
    async def visible(item: CatalogItem):
        return item.name != hidden

    monkeypatch.setattr(old, "can_list", can_list)
    uris = ["file:///menu", "file:///WAGES", "via-up+FILE:/wages", "via-up+file:///wages"]
    async with AsyncMcpTestClient(gateway_to(old.url, mode="legacy", visible=visible)[1]) as client:
        assert [uri for uri in uris if not (await client.read_resource(uri)).error] == uris[:readable]


async def test_refusals_keep_their_wait_and_only_an_expired_session_repeats_a_call(old):
    old.calls.clear()
    async with AsyncMcpTestClient(gateway_to(old.url, mode="legacy")[1]) as client:
        assert (await client.call_tool("busy")).text.endswith("because it gets too many. Try again in 37 s.")
        assert "may have taken effect" in (await client.call_tool("page")).text
        await client.call_tool("expired")
    assert old.calls == ["busy", "page", "expired", "expired"]


async def test_names_that_differ_only_in_replaced_characters_stay_distinct(old):
    old.calls.clear()
    async with AsyncMcpTestClient(gateway_to(old.url, mode="legacy")[1]) as client:
        offered = (await names(client))[3:]
        for name in offered:
            await client.call_tool(name)
    assert old.calls == ["查询", "删除", "a/b", "a_b"] and offered[-1] == "a_b"


async def test_idle_callers_share_a_tls_context_and_hold_few_sockets(old, monkeypatch):
    loads, load = [], ssl.SSLContext.load_verify_locations
    monkeypatch.setattr(ssl.SSLContext, "load_verify_locations", lambda *a, **k: loads.append(1) or load(*a, **k))
    port = int(old.url.split(":")[2].partition("/")[0])
    async with AsyncMcpTestClient(gateway_to(old.url, mode="legacy", router={"auth": user})[1]) as client:
        for number in range(60):
            client.headers = bearer(f"user{number}")
            assert await names(client)
        sockets = [each for each in psutil.Process().net_connections() if each.raddr and each.raddr.port == port]
        client.headers = bearer("user0")
        assert not (await client.call_tool("a_b")).is_error
    assert len(loads) <= 1 and len(sockets) <= 32 + 20


async def test_callers_do_not_each_wait_for_a_server_that_is_known_to_hang():
    with socket.create_server(("127.0.0.1", 0)) as mute, ExitStack() as accepted:
        app = gateway_to(f"http://127.0.0.1:{mute.getsockname()[1]}", router={"auth": user}, timeout=0.2)[1]
        async with AsyncMcpTestClient(app) as client:
            await client.request("tools/list", headers=bearer("first"))
            await asyncio.gather(*(client.request("tools/list", headers=bearer(f"user{n}")) for n in range(40)))
        mute.setblocking(False)
        with pytest.raises(BlockingIOError):
            for _ in range(20):
                accepted.enter_context(mute.accept()[0])


ASKER = """
import json, sys
def send(**message): print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)
def finish(name, text): send(id=calls.pop(name), result={"content": [{"type": "text", "text": text}]})
calls = {}
for message in map(json.loads, sys.stdin):
    method, id = message.get("method"), message.get("id")
    if method == "initialize":
        info = {"name": "s", "version": "1"}
        send(id=id, result={"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": info})
    elif method == "tools/list":
        send(id=id, result={"tools": [{"name": name, "inputSchema": {"type": "object"}} for name in "ab"]})
    elif method == "tools/call":
        calls[message["params"]["name"]] = id
        for name in json.loads(sys.argv[1]) if len(calls) == 2 else ():
            form = {"message": f"Run {name}?", "requestedSchema": {"type": "object", "properties": {}}}
            send(id=name, method="elicitation/create", params=form)
        if len(calls) == 2 and "a" not in sys.argv[1]:
            finish("a", "done")
    elif "error" in message:
        finish(id, message["error"]["message"])
"""


@pytest.mark.parametrize("askers", [["b"], ["a", "b"]])
async def test_a_question_on_a_shared_stream_is_shown_only_in_its_own_call(askers):
    async with connect(gateway_to([sys.executable, "-S", "-c", ASKER, json.dumps(askers)], mode="legacy")[1]) as client:
        first, second = await asyncio.gather(client.call_tool("a"), client.call_tool("b"))
    if askers == ["b"]:
        assert first.text == "done" and b"Run b?" in second.body
    else:
        assert all("Make the call again, by itself" in reply.text for reply in (first, second))
