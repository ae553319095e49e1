"""`McpContext`, `Progress` and `Cancelation`."""

import json
import math
import threading

import anyio
import pytest
from fastapi import BackgroundTasks, Depends, FastAPI
from fastapi.responses import JSONResponse

from fastapi_mcp_server import Cancelation, CancelToken, McpContext, McpRouter, Progress, get_cancelation, get_context
from fastapi_mcp_server.testing import McpTestClient

WAIT = 30


def test_the_context_describes_the_request(mcp, app, version):
    def describe(context: McpContext):
        return {
            "header": context.request.headers["x-trace"],
            "id": context.request_id,
            "version": context.protocol_version,
            "operation": [context.method, context.name],
            "client": context.client_info["name"],
            "roots": [context.client_capabilities, context.supports("roots"), context.supports("sampling")],
            "meta": context.meta["com.example/flag"],
            "arguments": context.arguments,
        }

    @mcp.tool
    def look(count: int, seen=Depends(describe)) -> dict:
        return seen

    with McpTestClient(app, protocol_version=version, headers={"x-trace": "t"}, capabilities={"roots": {}}) as client:
        reply = client.call_tool("look", {"count": "3"}, meta={"com.example/flag": True})
    assert json.loads(reply.text) == {
        "header": "t",
        "id": reply.messages[-1]["id"],
        "version": version,
        "operation": ["tools/call", "look"],
        "client": "McpTestClient",
        "roots": [{"roots": {}}, True, False],
        "meta": True,
        "arguments": {"count": "3"},
    }


@pytest.mark.parametrize(
    ("version", "asked", "expected"),
    [
        ("2026-07-28", None, []),
        ("2026-07-28", "debug", ["debug", "info", "error"]),
        ("2026-07-28", "warning", ["error"]),
        ("2025-11-25", None, ["info", "error"]),
        ("2025-11-25", "debug", ["debug", "info", "error"]),
        ("2025-11-25", "error", ["error"]),
    ],
)
def test_logs_are_sent_from_the_level_that_the_client_asked_for(mcp, app, version, asked, expected):
    def early(context: McpContext):
        context.log_sync("debug", "early")

    @mcp.tool(dependencies=[Depends(early)])
    async def talk(context: McpContext) -> None:
        await context.log("info", "hello")
        await context.log("error", {"code": 7}, logger="db")

    with McpTestClient(app, protocol_version=version, log_level=asked) as client:
        logs = client.call_tool("talk").logs
    assert [entry["level"] for entry in logs] == expected
    assert logs[-1:] in ([], [{"level": "error", "logger": "db", "data": {"code": 7}}])


def test_progress_from_dependencies_and_handlers_of_both_kinds(mcp, app, version):
    def first(progress: Progress):
        progress.report_sync(0, total=3)

    async def second(progress: Progress):
        await progress.report(1.5, total=3, message="half")

    @mcp.tool(dependencies=[Depends(first), Depends(second)])
    def work(progress: Progress) -> None:
        progress.report_sync(3)
        progress.report_sync(3)

    with McpTestClient(app, protocol_version=version) as client:
        reply = client.call_tool("work", meta={"progressToken": "t"})
    message = {} if version == "2024-11-05" else {"message": "half"}
    assert reply.progress == [
        {"progressToken": "t", "progress": 0, "total": 3},
        {"progressToken": "t", "progress": 1.5, "total": 3, **message},
        {"progressToken": "t", "progress": 3},
    ]


def test_without_a_token_there_is_no_progress_and_no_stream(mcp, app):
    @mcp.tool
    async def work(progress: Progress) -> None:
        await progress.report(1)

    with McpTestClient(app) as client:
        reply = client.call_tool("work", meta={"progressToken": None})
        assert (reply.headers["content-type"], reply.progress) == ("application/json", [])
        assert client.call_tool("work", meta={"progressToken": 0}).progress == [{"progressToken": 0, "progress": 1}]


@pytest.mark.parametrize("bad", [4, math.nan, math.inf])
def test_progress_that_falls_or_is_not_finite_raises(mcp, app, bad):
    @mcp.tool
    async def work(progress: Progress) -> str:
        await progress.report(5)
        with pytest.raises(ValueError, match="Progress"):
            await progress.report(bad)
        return "raised"

    with McpTestClient(app) as client:
        assert client.call_tool("work").text == "raised"


def test_progress_after_the_end_does_nothing(mcp, app):
    kept = []

    @mcp.tool
    def work(progress: Progress, tasks: BackgroundTasks) -> None:
        tasks.add_task(progress.report, 1)
        tasks.add_task(progress.report_sync, 2)
        tasks.add_task(kept.append, "ran")

    with McpTestClient(app) as client:
        assert client.call_tool("work").progress == []
    assert kept == ["ran"]


def test_the_blocking_form_in_async_code_says_what_to_use(mcp, app, caplog):
    @mcp.tool
    async def work(progress: Progress) -> None:
        progress.report_sync(1)

    with McpTestClient(app) as client:
        assert client.call_tool("work").is_error
    assert "await progress.report" in caplog.text


def test_in_a_rest_route_progress_and_cancelation_do_nothing(app):
    @app.get("/rest")
    async def rest(progress: Progress, cancelation: Cancelation):
        await progress.report(1)
        await anyio.to_thread.run_sync(progress.report_sync, 2)
        cancelation.raise_if_canceled()
        return cancelation.canceled

    with McpTestClient(app, path="/rest") as client:
        assert client.http("GET").json() is False


def test_the_token_can_be_overridden(mcp, app):
    token = CancelToken()
    token.cancel("shutdown")
    app.dependency_overrides[get_cancelation] = lambda: token

    @mcp.tool
    def work(cancelation: Cancelation) -> str:
        return cancelation.reason

    with McpTestClient(app) as client:
        assert client.call_tool("work").text == "shutdown"


@pytest.fixture
def waiting(mcp):
    """A tool that runs until it is released, and then records its token."""
    release, seen = threading.Event(), []

    @mcp.tool
    def wait(progress: Progress, cancelation: Cancelation) -> str:
        progress.report_sync(1)
        release.wait(WAIT)
        cancelation.wait_sync(0.05)
        seen.append((cancelation.reason, cancelation.message))
        return "done"

    return release, seen


def begin(client):
    running = client.start("tools/call", {"name": "wait"})
    running.next_message()
    return running


def test_a_cancel_notification_carries_the_clients_reason(app, waiting):
    release, seen = waiting
    with McpTestClient(app, protocol_version="2025-11-25") as client:
        running = begin(client)
        running.cancel("Too slow.")
        release.set()
        assert len(running.reply().messages) == 1
    assert seen == [("canceled", "Too slow.")]


def test_before_2026_a_dropped_connection_does_not_cancel(app, waiting):
    release, seen = waiting
    with McpTestClient(app, protocol_version="2025-11-25") as client:
        running = begin(client)
        running.disconnect()
        release.set()
        running.reply()
    assert seen == [(None, None)]


def test_a_cancel_reaches_only_its_own_id_in_its_own_session(app, waiting):
    release, seen = waiting
    with McpTestClient(app, protocol_version="2025-11-25") as client:
        running = begin(client)
        for other in (2, "1", True, 1.0, None, [1]):
            assert client.notify("notifications/cancelled", {"requestId": other}).status_code == 202
        client.discover()
        client.notify("notifications/cancelled", {"requestId": 1})
        release.set()
        assert running.reply().text == "done"
    assert seen == [(None, None)]


def test_a_disconnect_cancels_a_call_that_has_sent_nothing(mcp, app):
    started, reasons = threading.Event(), []

    @mcp.tool
    async def wait(cancelation: Cancelation) -> None:
        started.set()
        try:
            await anyio.sleep_forever()
        finally:
            reasons.append(cancelation.reason)

    with McpTestClient(app) as client:
        running = client.start("tools/call", {"name": "wait"})
        assert started.wait(WAIT)
        running.disconnect()
        running.reply()
    assert reasons == ["disconnected"]


def test_a_cancel_that_comes_while_the_endpoints_dependencies_run_is_not_lost():
    """A slow token check must not open a window in which the call goes on and commits."""
    entered, release, ran = threading.Event(), threading.Event(), []

    def slow(context: McpContext):
        if context.method == "tools/call":
            entered.set()
            release.wait(WAIT)

    mcp, app = McpRouter(dependencies=[Depends(slow)]), FastAPI()
    mcp.add_tool(lambda: ran.append("handler"), name="work")
    app.include_router(mcp)
    with McpTestClient(app, protocol_version="2025-11-25") as client:
        running = client.start("tools/call", {"name": "work"})
        assert entered.wait(WAIT)
        running.cancel()
        release.set()
        running.reply()
    assert ran == []


def test_an_exception_handler_can_get_the_context(mcp, app):
    @app.exception_handler(KeyError)
    async def missing(request, error):
        return JSONResponse({"detail": f"{(await get_context(request)).name} found nothing"}, 404)

    mcp.add_tool(lambda: {}["key"], name="look")
    with McpTestClient(app) as client:
        assert client.call_tool("look").text == "look found nothing"
