"""Token buckets for each caller."""

import asyncio
import math

import pytest
from fastapi import Depends, FastAPI
from pydantic import BaseModel

from fastapi_mcp_server import Ask, McpGroup, McpRouter, RateLimit
from fastapi_mcp_server.backends import MemoryBackend
from fastapi_mcp_server.testing import AsyncMcpTestClient
from tests.support.callers import who

pytestmark = pytest.mark.anyio

DAY = 24 * 3600


def serve(**options):
    mcp, app = McpRouter(**{"auth": who, **options}), FastAPI()
    mcp.tool(lambda: "ran", name="it")
    app.include_router(mcp)
    return mcp, app


async def allowed(client, name="it", **headers):
    """How many of six calls are served."""
    return sum([(await client.call_tool(name, headers=headers)).status_code == 200 for _ in range(6)])


async def test_each_caller_has_a_bucket(era):
    _, app = serve(rate_limit=RateLimit(2, per=DAY))
    async with AsyncMcpTestClient(app, protocol_version=era) as client:
        assert [await allowed(client), await allowed(client, user="bob"), await allowed(client, org="b")] == [2, 2, 2]
        await client.discover()
        assert await allowed(client) == 0
        assert await client.list_tools()


async def test_a_tools_limit_overrides_its_groups_and_that_the_routers():
    mcp, app = serve(rate_limit=RateLimit(1, per=DAY))
    group = McpGroup(rate_limit=RateLimit(2, per=DAY))
    group.tool(lambda: 1, name="member")
    group.tool(lambda: 1, name="sibling")
    group.tool(lambda: 1, name="own", rate_limit=RateLimit(3, per=DAY))
    mcp.include(group)
    async with AsyncMcpTestClient(app) as client:
        assert [await allowed(client, name) for name in ("own", "member", "sibling", "it")] == [3, 2, 0, 1]


async def test_one_object_is_one_bucket():
    mcp, app = serve()
    shared = RateLimit(100, per=DAY, burst=2)
    mcp.tool(lambda: 1, name="a", rate_limit=shared)
    mcp.tool(lambda: 1, name="b", rate_limit=shared)
    async with AsyncMcpTestClient(app) as client:
        mcp.tool(lambda: 1, name="c", rate_limit=RateLimit(100, per=DAY, burst=2))
        assert [await allowed(client, name) for name in ("a", "b", "c", "it")] == [2, 0, 2, 6]


async def test_the_request_limit_counts_every_request_but_lets_a_cancel_through():
    _, app = serve(request_rate_limit=RateLimit(3, per=DAY))
    async with AsyncMcpTestClient(app, protocol_version="2025-11-25") as client:
        statuses = [(await client.request(method)).status_code for method in ("tools/list", "nope", "ping")]
        assert statuses == [200, 200, 429]  # `initialize` was the first.
        assert (await client.notify("notifications/cancelled", {"requestId": 1})).status_code == 202


async def test_a_batch_pays_for_each_call():
    _, app = serve(rate_limit=RateLimit(2, per=DAY))
    batch = [{"jsonrpc": "2.0", "id": n, "method": "tools/call", "params": {"name": "it"}} for n in range(3)]
    async with AsyncMcpTestClient(app) as client:
        messages = (await client.http("POST", batch)).messages
    assert [message.get("error", {}).get("code") for message in messages] == [None, None, 429]


async def test_a_refused_call_runs_nothing_and_retry_after_is_true():
    mcp, app = serve()
    solved = []
    guard = Depends(lambda: solved.append(1))
    mcp.tool(lambda: 1, name="slow", rate_limit=RateLimit(2, per=2 * DAY, burst=1), dependencies=[guard])
    mcp.tool(lambda: 1, name="fast", rate_limit=RateLimit(1, per=0.9))
    async with AsyncMcpTestClient(app) as client:
        assert await allowed(client, "slow") == len(solved) == 1
        refused = await client.call_tool("slow")
        assert DAY - 120 < int(refused.headers["retry-after"]) == refused.error["data"]["retryAfter"] <= DAY
        for _ in range(50):
            if (refused := await client.call_tool("fast")).status_code == 429:
                break
        await asyncio.sleep(int(refused.headers["retry-after"]))
        assert (await client.call_tool("fast")).status_code == 200


async def test_rounds_that_the_server_runs_are_one_call():
    class Confirm(BaseModel):
        sure: bool

    mcp, app = serve(rate_limit=RateLimit(1, per=DAY))

    @mcp.tool
    def asks(ask: Ask) -> bool:
        return ask.form("Sure?", Confirm).sure

    answer = {"action": "accept", "content": {"sure": True}}
    async with AsyncMcpTestClient(app, protocol_version="2025-11-25", answer=lambda question: answer) as client:
        assert await allowed(client, "asks") == 1


async def test_anonymous_callers_are_told_apart_by_address():
    _, app = serve(auth=None, rate_limit=RateLimit(1, per=DAY))

    @app.middleware("http")
    async def pretend(request, call_next):
        request.scope["client"] = (request.headers["address"], 1)
        return await call_next(request)

    addresses = ["192.0.2.1", "192.0.2.2", "::ffff:192.0.2.1", "2001:db8::1", "2001:db8::2", "2001:db8:0:1::1"]
    async with AsyncMcpTestClient(app) as client:
        assert [await allowed(client, address=address) for address in addresses] == [1, 1, 0, 1, 0, 1]


@pytest.mark.parametrize(("verdict", "ran", "wait"), [(None, True, None), (0, True, None), (2.5, False, "3")])
async def test_an_application_brings_its_own_limiter(verdict, ran, wait):
    seen = []

    async def quota(context):
        seen.append((context.identity.subject, context.name))
        return verdict

    async with AsyncMcpTestClient(serve(rate_limit=quota)[1]) as client:
        reply = await client.call_tool("it")
    assert (b"ran" in reply.body, reply.headers.get("retry-after"), seen) == (ran, wait, [("ada", "it")])


@pytest.mark.parametrize("verdict", [True, False, math.nan, math.inf, "soon", OSError()])
async def test_a_broken_limiter_lets_nothing_through(verdict):
    async def quota(context):
        if isinstance(verdict, Exception):
            raise verdict
        return verdict

    async with AsyncMcpTestClient(serve(rate_limit=quota)[1]) as client:
        assert (await client.call_tool("it")).text.startswith("Internal error")


@pytest.mark.parametrize(("fail_open", "status"), [(False, 503), (True, 200)])
async def test_without_its_backend_a_limit_refuses_unless_told_otherwise(fail_open, status):
    class Down(MemoryBackend):
        async def take(self, key, rate, burst):
            raise ConnectionError

    _, app = serve(name="s", backend=Down(), rate_limit=RateLimit(1, fail_open=fail_open))
    async with AsyncMcpTestClient(app) as client:
        assert (await client.call_tool("it")).status_code == status


async def test_the_request_limit_counts_a_2025_stream():
    _, app = serve(request_rate_limit=RateLimit(2, per=DAY), subscriptions=True)
    async with AsyncMcpTestClient(app, protocol_version="2025-11-25", timeout=20) as client:
        await client.listen()
        assert (await (await client.listen()).reply()).status_code == 429
