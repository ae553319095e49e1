import asyncio
import subprocess
import sys
from datetime import date

import pytest
from fastapi import FastAPI, Request, Response

import fastapi_mcp_server.client
from fastapi_mcp_server import Ask, Limits, McpContext, McpError, Progress
from fastapi_mcp_server.client import McpClient, McpProtocolError, McpTimeout, McpTransportError, SyncMcpClient
from tests.support.client import Name, build, soon, text
from tests.support.servers import serve_in_thread

pytestmark = pytest.mark.anyio


def greet(ask: Ask, tag: str = "") -> str:
    return ask.form(f"Who is {tag}?", Name).name


def scripted(results):
    """A 2025 server whose answers are given by method."""
    app = FastAPI()
    hello = {
        "protocolVersion": "2025-11-25",
        "capabilities": {"tools": {}},
        "serverInfo": {"name": "s", "version": "1"},
    }

    @app.post("/mcp")
    async def answer(request: Request):
        message = await request.json()
        if "id" not in message:
            return Response(status_code=202)
        result = hello if message["method"] == "initialize" else results[message["method"]](message)
        return {"jsonrpc": "2.0", "id": message["id"], "result": result}

    return app


async def test_lists_follow_every_page(mode):
    app, mcp = build(limits=Limits(page_size=2))
    for number in range(5):
        mcp.add_tool(greet, name=f"tool{number}")
    async with McpClient(app, mode=mode) as client:
        assert [tool.name for tool in await client.list_tools()] == [f"tool{number}" for number in range(5)]
        assert await client.list_prompts() == await client.list_resources() == []


@pytest.mark.parametrize("cursor", [lambda message: "same", lambda message: str(message["id"])])
async def test_a_list_without_end_is_an_error(cursor):
    app = scripted({"tools/list": lambda message: {"tools": [], "nextCursor": cursor(message)}})
    async with McpClient(app, mode="legacy") as client:
        with pytest.raises(McpProtocolError, match="does not end"):
            await client.list_tools()


async def test_a_result_that_breaks_the_protocol_or_its_schema_is_a_protocol_error():
    tool = {"name": "t", "inputSchema": {"type": "object"}, "outputSchema": {"type": "object", "required": ["n"]}}
    results = {
        "tools/list": lambda message: {"tools": [tool]},
        "tools/call": lambda message: {"content": [], "structuredContent": {}},
        "resources/read": lambda message: {"contents": 7},
    }
    async with McpClient(scripted(results), mode="legacy") as client:
        await client.list_tools()
        with pytest.raises(McpProtocolError, match="'n' is a required"):
            await client.call_tool("t")
        with pytest.raises(McpProtocolError, match="contents"):
            await client.read_resource("a://b")


async def test_a_json_rpc_error_has_its_code_and_data(app, mcp, mode):
    @mcp.tool
    def refuse(day: date):
        raise McpError(4711, "Closed.", {"day": day.day})

    async with McpClient(app, mode=mode) as client:
        with pytest.raises(McpProtocolError, match="Closed") as caught:
            await client.call_tool("refuse", {"day": date(2026, 1, 2)})
        assert (caught.value.code, caught.value.data) == (4711, {"day": 2})
        assert (await client.call_tool("refuse", {"day": "never"})).is_error


async def test_a_timeout_stops_the_tool_and_leaves_the_client_usable(app, mcp, mode):
    started, stopped = asyncio.Event(), asyncio.Event()

    @mcp.tool
    async def hang(progress: Progress):
        started.set()
        try:
            await asyncio.Event().wait()
        finally:
            stopped.set()

    async with McpClient(app, mode=mode) as client:
        while not started.is_set():
            with pytest.raises(McpTimeout):
                await client.call_tool("hang", timeout=0.2)
        await soon(stopped.wait())
        await client.ping()


async def test_the_time_that_a_person_takes_does_not_count(app, mcp, mode):
    mcp.add_tool(greet)

    async def think(question):
        await asyncio.sleep(1.6)
        return {"name": "Ada"}

    async with McpClient(app, mode=mode, on_question=think) as client:
        assert text(await client.call_tool("greet", timeout=1.5)) == "Ada"


async def test_each_of_many_calls_gets_its_own_questions(app, mcp, mode):
    mcp.add_tool(greet)
    everyone = asyncio.Barrier(4)

    async def call(tag):
        async def answer(question):
            await everyone.wait()
            return {"name": f"{tag}: {question.message}"}

        return text(await client.call_tool("greet", {"tag": tag}, on_question=answer))

    async with McpClient(app, mode=mode, on_question=lambda question: None) as client:
        assert await asyncio.gather(*map(call, "abcd")) == [f"{tag}: Who is {tag}?" for tag in "abcd"]
        assert (await client.call_tool("greet")).is_error


async def test_a_handlers_exception_reaches_the_caller(app, mcp, mode):
    mcp.add_tool(greet)

    def broken(question):
        raise RuntimeError("mine")

    async with McpClient(app, mode=mode, on_question=broken) as client:
        with pytest.raises(RuntimeError, match=r"^mine$"):
            await client.call_tool("greet")


async def test_sampling_and_roots_from_several_providers(app, mcp, mode, tmp_path):
    @mcp.tool
    def look(ask: Ask) -> list[str]:
        return [ask.sample("Say it.").text, *(root.uri for root in ask.roots())]

    async def provider():
        return ["file:///srv/b", tmp_path]

    async with McpClient(app, mode=mode, roots=[tmp_path, provider], on_sampling=lambda request: "it") as client:
        await client.notify_roots_changed()
        result = await client.call_tool("look")
    assert result.structured_content["result"] == ["it", tmp_path.as_uri(), "file:///srv/b"]


async def test_progress_comes_in_order_and_a_failing_callback_does_no_harm(app, mcp, mode):
    @mcp.tool
    async def count(progress: Progress) -> str:
        for number in range(1, 51):
            await progress.report(number, total=50)
        return "done"

    seen = []

    def record(progress, total, message):
        seen.append(progress)
        raise ValueError

    async with McpClient(app, mode=mode) as client:
        assert text(await client.call_tool("count", on_progress=record)) == "done"
        assert seen == list(range(1, 51))


@pytest.mark.parametrize("apps", [True, False])
async def test_apps_views_are_offered_only_when_asked(app, mcp, apps):
    @mcp.tool
    async def extensions(request: Request, context: McpContext) -> dict:
        return context.client_capabilities["extensions"]

    async with McpClient(app, apps=apps) as client:
        offered = (await client.call_tool("extensions")).structured_content
    assert offered.get("io.modelcontextprotocol/ui") == ({"mimeTypes": ["text/html;profile=mcp-app"]} if apps else None)


async def test_a_server_that_is_not_there_is_a_transport_error(app, connect, tmp_path):
    with serve_in_thread(app) as url:
        with pytest.raises(McpTransportError) as caught:
            async with connect(f"{url}/elsewhere"):
                pass
        assert caught.value.status_code == 404
    for target in (f"{url}/mcp", [tmp_path / "missing"], [sys.executable, "-S", "-c", "pass"]):
        with pytest.raises(McpTransportError):
            async with connect(target):
                pass


async def test_the_callers_own_exception_is_not_wrapped(app):
    with pytest.raises(KeyError):
        async with McpClient(app):
            raise KeyError


@pytest.mark.parametrize(
    ("target", "options", "message"),
    [
        ("node server.js", {}, "A command is a list"),
        ([], {}, "list of words"),
        (["node"], {"auth": "token"}, "no headers"),
        (["node"], {"timeout": 0}, "timeout="),
        (["node"], {"mode": "new"}, "mode="),
        (["node"], {"transport": "ws"}, "transport="),
    ],
)
def test_mistakes_are_named(target, options, message):
    with pytest.raises(ValueError, match=message):
        McpClient(target, **options)


async def test_a_client_works_only_while_open_and_can_be_opened_again(app):
    client = McpClient(app)
    for _ in range(2):
        with pytest.raises(RuntimeError, match="not open"):
            await client.ping()
        async with client:
            await client.ping()


def test_the_two_clients_have_the_same_names():
    assert {name for name in dir(McpClient) if name[0] != "_"} == {
        name for name in dir(SyncMcpClient) if name[0] != "_"
    }
    assert {name for name in dir(fastapi_mcp_server.client) if name[0] != "_"} == set(fastapi_mcp_server.client.__all__)


def test_without_the_official_package_the_server_works_and_the_client_names_the_extra():
    code = "import sys; sys.modules['mcp'] = None; import fastapi_mcp_server; print('ok')"
    code += "; import fastapi_mcp_server.client"
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=100)
    assert run.stdout == "ok\n" and "needs the 'client' extra" in run.stderr
