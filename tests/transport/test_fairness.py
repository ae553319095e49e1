"""One busy caller cannot keep another from being served."""

import asyncio
import threading
from collections import defaultdict

import anyio
import httpx2
import pytest
from fastapi import FastAPI
from fastapi.responses import StreamingResponse

from fastapi_mcp_server import Limits, McpRouter
from fastapi_mcp_server.testing import AsyncMcpTestClient
from tests.support.callers import who
from tests.support.waiting import until

pytestmark = pytest.mark.anyio
WAIT = 30


class Crowd:
    """A server whose calls each run until their own name is released."""

    def __init__(self, auth=who, **limits):
        self.mcp, self.app = McpRouter(auth=auth, limits=Limits(**limits)), FastAPI()
        self.started, self.gates, self.calls = [], defaultdict(asyncio.Event), {}
        self.app.include_router(self.mcp)
        self.client = AsyncMcpTestClient(self.app, timeout=WAIT)

        @self.mcp.tool
        async def work(name: str) -> None:
            self.started.append(name)
            await self.gates[name].wait()

    def arrived(self):
        state = self.mcp.diagnostics()
        return state.running_calls + state.waiting_calls + sum(call.done() for call in self.calls.values())

    async def send(self, user, numbers):
        for number in numbers:
            params = {"name": "work", "arguments": {"name": f"{user}{number}"}}
            request = self.client.request("tools/call", params, headers={"user": user})
            self.calls[f"{user}{number}"] = asyncio.ensure_future(request)
        await until(lambda: self.arrived() == len(self.calls))

    async def end(self, name):
        self.gates[name].set()
        await self.calls[name]

    async def end_all(self):
        for name in self.calls:
            self.gates[name].set()
        statuses = {name: (await call).status_code for name, call in self.calls.items()}
        assert self.arrived() == len(self.calls)
        return [name for name, status in statuses.items() if status != 200]


@pytest.mark.parametrize(("auth", "running"), [(who, 240), (None, 256)])
async def test_a_lone_caller_gets_nearly_every_slot(auth, running):
    crowd = Crowd(auth)
    async with crowd.client:
        await crowd.send("ada", range(260))
        assert len(crowd.started) == running
        assert await crowd.end_all() == []


async def test_a_caller_with_nothing_running_starts_at_once_although_the_queue_is_full():
    crowd = Crowd(max_running_calls=32, max_waiting_calls=2)
    async with crowd.client:
        await crowd.send("ada", range(32))
        await crowd.send("bob", [0])
        await crowd.send("cy", [0])
        await until(lambda: crowd.started[30:] == ["bob0", "cy0"])
        assert await crowd.end_all() == []


async def test_a_free_slot_goes_to_the_caller_with_the_fewest_calls_running():
    crowd = Crowd(max_running_calls=4)
    async with crowd.client:
        await crowd.send("ada", range(8))
        await crowd.send("bob", range(3))
        for number in range(3):
            await crowd.end(f"ada{number}")
        await until(lambda: len(crowd.started) == 7)
        assert crowd.started[4:] == ["bob0", "bob1", "ada4"]
        assert await crowd.end_all() == []


async def test_a_full_queue_refuses_the_caller_who_fills_it():
    crowd = Crowd(max_running_calls=1, max_waiting_calls=4)
    async with crowd.client:
        await crowd.send("ada", range(5))
        await crowd.send("bob", range(3))
        assert await crowd.end_all() == ["ada3", "ada4", "bob2"]


async def test_threads_that_outlive_their_callers_do_not_keep_others_out():
    mcp, app, release = McpRouter(auth=who, limits=Limits(max_running_calls=8)), FastAPI(), threading.Event()
    mcp.add_tool(lambda: release.wait(WAIT), name="stuck")
    mcp.add_tool(lambda: "served", name="quick")
    app.include_router(mcp)
    async with AsyncMcpTestClient(app, timeout=WAIT) as client:
        try:
            calls = [await client.start("tools/call", {"name": "stuck"}, headers={"user": "ada"}) for _ in range(8)]
            await until(lambda: mcp.diagnostics().waiting_calls == 1)
            for call in calls:
                await call.disconnect()
            assert (await client.call_tool("quick", headers={"user": "bob"})).text == "served"
        finally:
            release.set()


@pytest.mark.parametrize("name", ["route", "stream"])
async def test_slow_calls_leave_the_thread_pool_to_auth_and_to_routes(name):
    def def_auth():
        return "ada"

    mcp, app, release, inside = McpRouter(auth=def_auth), FastAPI(), threading.Event(), []
    pool = anyio.to_thread.current_default_thread_limiter()
    pool.total_tokens = 3

    @app.get("/route")
    def route() -> str:
        inside.append(1)
        release.wait(WAIT)
        return "done"

    @mcp.tool
    async def stream() -> StreamingResponse:
        return StreamingResponse((route() for _ in range(1)), media_type="text/plain")

    mcp.expose(route)
    app.include_router(mcp)
    async with AsyncMcpTestClient(app, timeout=WAIT) as client:
        calls = [asyncio.ensure_future(client.call_tool(name)) for _ in range(6)]
        try:
            await until(lambda: len(inside) == 6)
            assert pool.available_tokens == 3 and await client.list_tools()
        finally:
            release.set()
        assert [reply.text for reply in await asyncio.gather(*calls)] == ["done"] * 6
    assert pool.total_tokens == 3


async def test_other_work_gets_a_turn_between_the_messages_of_a_batch():
    mcp, app, order = McpRouter(), FastAPI(), []
    app.include_router(mcp)

    @mcp.tool
    async def work() -> None:
        order.append("call")
        asyncio.get_running_loop().call_soon(order.append, "other")

    batch = [{"jsonrpc": "2.0", "id": id_, "method": "tools/call", "params": {"name": "work"}} for id_ in range(3)]
    async with httpx2.AsyncClient(transport=httpx2.ASGITransport(app), base_url="http://localhost") as client:
        assert len((await client.post("/mcp", json=batch)).json()) == 3
    assert order[:5] == ["call", "other", "call", "other", "call"]
