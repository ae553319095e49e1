"""The test clients."""

import inspect
import threading
from contextlib import asynccontextmanager
from datetime import date
from typing import Annotated, Literal

import anyio
import pytest
from fastapi import Depends, FastAPI, Header, HTTPException, Request

from fastapi_mcp_server import Limits, McpHeader, McpRouter, Progress
from fastapi_mcp_server.testing import AsyncMcpTestClient, AsyncOpenCall, McpTestClient, OpenCall


@pytest.fixture
def mcp():
    mcp = McpRouter(limits=Limits(page_size=1))

    @mcp.tool
    def add(a: int, b: Annotated[int, McpHeader("B")] = 0) -> int:
        return a + b

    @mcp.tool
    async def hang(progress: Progress) -> None:
        await progress.report(1)
        await anyio.sleep_forever()

    @mcp.prompt
    def greet(tone: Literal["warm", "cold"]) -> str:
        return f"A {tone} hello"

    @mcp.resource("notes://{kind}")
    def note(kind: Literal["long", "short"]) -> str:
        return kind

    return mcp


def test_the_blocking_client_speaks_every_revision(app, version):
    with McpTestClient(app, protocol_version=version) as client:
        assert client.call_tool("add", {"a": 1, "b": 2}).text == '{"result":3}'
        assert [tool["name"] for tool in client.list_tools()] == ["add", "hang"]
        assert (len(client.list_prompts()), len(client.list_resource_templates()), client.list_resources()) == (
            1,
            1,
            [],
        )
        assert client.get_prompt("greet", {"tone": "warm"}).text == "A warm hello"
        assert client.read_resource("notes://long").text == "long"
        assert client.complete("tone", "w", prompt="greet").result["completion"]["values"] == ["warm"]
        assert client.complete("kind", "s", template="notes://{kind}").result["completion"]["values"] == ["short"]
        assert "tools" in client.discover().result["capabilities"]
        assert (client.session_id is None) == (version == "2026-07-28")


@pytest.mark.anyio
async def test_the_async_client_gives_the_raw_reply(app):
    async with AsyncMcpTestClient(app) as client:
        reply = await client.call_tool("add", {"a": 1})
    assert (reply.status_code, reply.headers["Content-Type"]) == (200, "application/json")
    assert reply.json()["result"]["structuredContent"] == reply.structured == {"result": 1}


@pytest.mark.parametrize(("blocking", "awaiting"), [(McpTestClient, AsyncMcpTestClient), (OpenCall, AsyncOpenCall)])
def test_the_two_forms_have_the_same_methods(blocking, awaiting):
    def methods(kind):
        return {name for name, _ in inspect.getmembers(kind, inspect.isfunction) if not name.startswith("_")}

    assert methods(blocking) == methods(awaiting)


def test_progress_is_shown_while_the_handler_runs(mcp, app):
    shown, reports = threading.Event(), []

    @mcp.tool
    def work(progress: Progress) -> bool:
        progress.report_sync(1, message="begun")
        return shown.wait(30)

    def show(*report):
        reports.append(report)
        shown.set()

    with McpTestClient(app) as client:
        assert client.call_tool("work", on_progress=show).structured == {"result": True}
    assert reports == [(1, None, "begun")]


@pytest.mark.parametrize("targets", [{}, {"prompt": "greet", "template": "notes://{kind}"}])
def test_a_completion_is_for_one_prompt_or_template(app, targets):
    with McpTestClient(app) as client, pytest.raises(TypeError, match="either prompt= or template="):
        client.complete("tone", **targets)


def test_a_refused_handshake_is_the_reply_and_is_tried_again(mcp, era):
    def guard(authorization: Annotated[str, Header()] = ""):
        if not authorization:
            raise HTTPException(401)

    app = FastAPI(dependencies=[Depends(guard)])
    app.include_router(mcp)
    with McpTestClient(app, protocol_version=era) as client:
        reply = client.call_tool("add", {"a": 1})
        assert reply.status_code == 401
        with pytest.raises(AssertionError, match="HTTP 401"):
            assert reply.structured
        assert client.call_tool("add", {"a": 1}, headers={"Authorization": "once"}).structured == {"result": 1}
        client.headers["Authorization"] = "always"
        assert client.call_tool("add", {"a": 1}).structured == {"result": 1}


def test_a_cancel_is_sent_as_the_caller_of_its_call():
    def user(x_user: Annotated[str, Header()]):
        return x_user

    mcp, app = McpRouter(auth=user), FastAPI()
    app.include_router(mcp)

    @mcp.tool
    async def hang(progress: Progress) -> None:
        await progress.report(1)
        await anyio.sleep_forever()

    with McpTestClient(app, protocol_version="2025-11-25", headers={"x-user": "ada"}) as client:
        running = client.start("tools/call", {"name": "hang"}, headers={"x-user": "bob"})
        running.next_message()
        running.cancel()
        assert len(running.reply().messages) == 1


def test_the_structured_content_of_a_failed_tool_raises_with_its_text(app):
    with McpTestClient(app) as client, pytest.raises(AssertionError, match="seven"):
        assert client.call_tool("add", {"a": "seven"}).structured


def test_the_lifespan_runs_and_its_failure_is_raised(mcp):
    events = []

    @asynccontextmanager
    async def lifespan(app):
        if events:
            raise OSError("no database")
        events.append("up")
        yield
        events.append("down")

    app = FastAPI(lifespan=lifespan)
    app.include_router(mcp)
    with McpTestClient(app):
        assert events == ["up"]
    assert events == ["up", "down"]
    with pytest.raises(OSError, match="no database"), McpTestClient(app):
        pass


def test_an_exception_in_middleware_is_raised_in_the_test(app):
    @app.middleware("http")
    async def broken(request: Request, call_next):
        raise OSError("broken")

    with McpTestClient(app) as client, pytest.raises(OSError, match="broken"):
        client.list_tools()


def test_a_silent_call_times_out_and_is_ended_with_the_client(mcp, app, era):
    ended = []

    @mcp.tool
    async def silent() -> None:
        try:
            await anyio.sleep_forever()
        finally:
            ended.append(True)

    with McpTestClient(app, protocol_version=era, timeout=0.5) as client, pytest.raises(TimeoutError, match="timeout="):
        client.call_tool("silent")
    assert ended == [True]


def test_a_call_can_be_canceled_as_soon_as_it_is_started(app, era):
    with McpTestClient(app, protocol_version=era) as client:
        running = client.start("tools/call", {"name": "hang"})
        running.cancel()
        assert not any("result" in message for message in running.reply().messages)


def test_what_is_captured_is_bounded(mcp, app):
    @mcp.tool
    async def endless(progress: Progress) -> None:
        for n in range(10**6):
            await progress.report(n)

    with McpTestClient(app, max_captured_bytes=5000) as client, pytest.raises(AssertionError, match="max_captured"):
        client.call_tool("endless")


def test_a_client_can_be_used_again_but_not_outside_its_block(app):
    client = McpTestClient(app, protocol_version="2025-11-25")
    for _ in range(2):
        with pytest.raises(RuntimeError, match="`with` block"):
            client.list_tools()
        with client:
            assert client.call_tool("add", {"a": 1}).structured == {"result": 1}


def test_the_endpoint_is_found_in_a_mounted_app(app):
    outer = FastAPI()
    outer.mount("/inner", app)
    with McpTestClient(outer) as client:
        assert client.list_prompts()


def test_with_several_endpoints_it_asks_which(app):
    app.include_router(McpRouter(path="/other"))
    with pytest.raises(ValueError, match=r"path=.*/other"):
        McpTestClient(app)


def test_arguments_may_be_anything_that_fastapi_can_encode(mcp, app):
    @mcp.tool
    def year(day: date) -> int:
        return day.year

    with McpTestClient(app) as client:
        assert client.call_tool("year", {"day": date(2020, 1, 2)}).structured == {"result": 2020}
