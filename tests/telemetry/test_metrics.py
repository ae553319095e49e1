import asyncio
import threading
from typing import Annotated

import pytest
from fastapi import Depends, Header, HTTPException
from pydantic import BaseModel

from fastapi_mcp_server import Ask, Limits, McpError, McpHeader, Progress, RateLimit, ToolError, ToolResult
from fastapi_mcp_server.testing import AsyncMcpTestClient, McpTestClient
from tests.support.tasks import poll


class Sure(BaseModel):
    sure: bool


def test_only_what_the_conventions_define_is_in_their_namespace(sdk):
    app, mcp = sdk.build()
    mcp.add_resource("notes://{name}", lambda name: name, name="note")
    with McpTestClient(app) as client:
        client.read_resource("notes://tea")
        client.call_tool("missing")
    metrics = {metric.name: metric for metric in sdk.metrics()}
    assert [name for name in metrics if not name.startswith("fastapi_mcp_server.")] == ["mcp.server.operation.duration"]
    assert metrics["fastapi_mcp_server.calls.running"].unit == "{call}"  # Prometheus would call "1" a ratio.
    read, call = metrics["mcp.server.operation.duration"].data.data_points
    assert read.explicit_bounds == (0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 30, 60, 120, 300)
    common = {
        "http.route": "/mcp",
        "mcp.protocol.version": "2026-07-28",
        "network.transport": "tcp",
        "network.protocol.name": "http",
        "network.protocol.version": "1.1",
    }
    assert read.attributes == {
        **common,
        "mcp.method.name": "resources/read",
        "fastapi_mcp_server.resource.template": "notes://{name}",
        "fastapi_mcp_server.outcome": "complete",
    }
    assert call.attributes == {
        **common,
        "mcp.method.name": "tools/call",
        "gen_ai.operation.name": "execute_tool",
        "rpc.status_code": "-32602",
        "rpc.response.status_code": "-32602",
        "fastapi_mcp_server.outcome": "protocol_error",
    }


@pytest.mark.anyio
async def test_made_up_names_add_no_series(sdk):
    app, _ = sdk.build(prefix="/t/{tenant}")

    async def make_up(number):
        async with AsyncMcpTestClient(app, path=f"/t/{number}/mcp") as client:
            await client.call_tool(f"tool{number}", headers={f"mcp-param-{number}": "x"})
            await client.request(f"method/{number}")
            await client.read_resource(f"made://{number}")

    await make_up(0)
    before = sdk.series().keys()
    for number in range(1, 101):
        await make_up(number)
    assert sdk.series().keys() == before
    assert sdk.by("operation.duration", "mcp.method.name") == {
        "tools/call": 101,
        "_OTHER": 101,
        "resources/read": 101,
    }
    assert sdk.by("unknown_headers", "http.route") == {"/t/{tenant}/mcp": 101}
    assert sdk.by("protocol_errors", "rpc.response.status_code") == {"-32602": 202, "-32601": 101}


def test_each_ending_has_its_outcome(sdk):
    def guard(x_deny: Annotated[int, Header()] = 0):
        if x_deny:
            raise HTTPException(x_deny)

    app, mcp = sdk.build(auth=lambda: "ada", dependencies=[Depends(guard)], limits=Limits(max_body_bytes=2000))
    outcomes = []
    mcp.on_call_finish(lambda context, record: outcomes.append(record.outcome))

    @mcp.tool(timeout=0.2)
    async def job(how: str, ask: Ask, region: Annotated[str | None, McpHeader("Region")] = None) -> ToolResult:
        if how == "ask":
            ask.form("Sure?", Sure)
        if how == "slow":
            await asyncio.Event().wait()
        if error := {"tool": ToolError("No."), "rpc": McpError(7, "Seven."), "crash": KeyError()}.get(how):
            raise error
        return ToolResult("Done.", is_error=how == "flag")

    mcp.add_tool(lambda: None, name="once", rate_limit=RateLimit(1, per=3600))
    with McpTestClient(app, capabilities={"elicitation": {}}) as client:
        for how in ("ask", "slow", "tool", "rpc", "flag", "crash"):
            client.call_tool("job", {"how": how})
        client.call_tool("job", {"how": "fine", "region": "eu"}, headers={"mcp-param-region": "eu"})
        client.http("POST", b"{")
        client.call_tool("job", headers={"x-deny": "401"})
        client.call_tool("job", headers={"origin": "https://elsewhere.example"})
        client.call_tool("job", {"how": "x" * 2000})
        client.call_tool("once")
        client.call_tool("once")
    assert outcomes == [
        *("input_required", "timeout", "application_error", "application_error", "application_error"),
        *("internal_error", "complete", "protocol_error", "rejected", "rejected", "rejected", "complete", "rejected"),
    ]
    assert sdk.by("operation.duration", "outcome") == mcp.diagnostics().outcomes
    assert sdk.by("calls.rejected", "reason") == {
        "unauthenticated": 1,
        "forbidden": 1,
        "too_large": 1,
        "rate_limit": 1,
    }
    assert sdk.by("unknown_headers", "http.route") == {}
    assert sdk.by("operation.duration", "error.type")["tool_error"] == 4  # Every result with `isError`.
    assert sdk.by("operation.duration", "rpc.response.status_code").keys() == {None, "-32700"}
    assert "7" in [span.attributes.get("rpc.response.status_code") for span in sdk.spans("tools/call job")]


def test_asking_for_a_stream_that_is_not_offered_is_no_error(sdk):
    app, _ = sdk.build()
    with McpTestClient(app, protocol_version="2025-11-25") as client:
        assert client.http("GET", b"").status_code == 405
    assert sdk.by("operation.duration", "outcome") == {"complete": 1}


def test_running_waiting_and_canceled_calls_are_counted(sdk, era):
    app, mcp = sdk.build(limits=Limits(max_running_calls=1, max_waiting_calls=1))

    @mcp.tool
    async def hold(progress: Progress) -> None:
        await progress.report(1)
        await asyncio.Event().wait()

    with McpTestClient(app, protocol_version=era) as client:
        first = client.start("tools/call", {"name": "hold"})
        first.next_message()
        second = client.start("tools/call", {"name": "hold"})
        now = poll(mcp.diagnostics, lambda now: now.waiting_calls)
        assert (now.state, now.running_calls, now.open_streams, now.tools) == ("running", 1, 1, 1)
        assert client.call_tool("hold").status_code == 503
        for level in ("calls.running", "calls.waiting", "streams.open"):
            assert sdk.by(level, "http.route") == {"/mcp": 1}
        for call in (second, first):
            call.cancel()
            call.reply()
    reason = "disconnected" if era == "2026-07-28" else "canceled"
    assert sdk.by("calls.canceled", "reason") == {reason: 2}
    assert sdk.by("streams.ended", "outcome") == {reason: 1}
    assert sdk.by("progress.sent", "http.route") == {"/mcp": 1}
    assert sdk.by("calls.running", "http.route") == {"/mcp": 0}


def test_a_client_that_stops_reading_is_a_write_failure(sdk):
    app, mcp = sdk.build(limits=Limits(write_timeout=0.1, max_queued_items=1))
    finished = threading.Event()
    mcp.on_call_finish(lambda context, record: finished.set())

    @mcp.tool
    async def chatter(progress: Progress) -> None:
        for step in range(1000):
            await progress.report(step)

    with McpTestClient(app) as client:
        client.start("tools/call", {"name": "chatter"})
        assert finished.wait(30)
    assert sdk.by("operation.duration", "outcome") == {"write_failure": 1}


@pytest.mark.parametrize("reason", ["disconnected", "expired", "unauthorized"])
def test_a_subscription_says_why_it_ended(sdk, era, reason):
    allowed = [True]

    def guard():
        if not allowed[0]:
            raise HTTPException(401)

    limits = Limits(subscription_lifetime=1 if reason == "expired" else 60)
    app, mcp = sdk.build(subscriptions=True, dependencies=[Depends(guard)], limits=limits)
    with McpTestClient(app, protocol_version=era) as client:
        stream = client.listen()
        if reason != "expired":
            assert sdk.by("subscriptions.open", "http.route") == {"/mcp": 1}
        if reason == "disconnected":
            stream.disconnect()
        elif reason == "unauthorized":
            allowed[0] = False
            mcp.from_thread(mcp.reauthorize_subscriptions)
        stream.reply()
    assert sdk.by("subscriptions.ended", "reason") == {reason: 1}
