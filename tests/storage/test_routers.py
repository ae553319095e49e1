"""Routers on one backend: what they share, what they don't, and how long they can be used."""

import asyncio
import runpy
import subprocess
import sys

import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient

from fastapi_mcp_server.backends import MemoryBackend
from fastapi_mcp_server.testing import AsyncMcpTestClient, McpTestClient
from tests.support.backends import LEGACY, PATIENCE, build, next_update, worker
from tests.support.servers import ROOT

pytestmark = pytest.mark.anyio


async def test_workers_of_one_server_share_events_and_buckets(setting, name, era):
    async with worker(setting, name, era) as one, worker(setting, name, era) as other:
        stream = await one.listen(resources=["items://a", "items://b"])
        await one.call_tool("touch", {"item": "a"})
        assert await next_update(stream) == "items://a"
        await other.call_tool("touch", {"item": "b"})
        assert await next_update(stream) == "items://b"
        assert [(await each.call_tool("lenient")).status_code for each in (one, other)] == [200, 429]


@pytest.mark.parametrize("difference", ["name", "path", "prefix"])
async def test_other_servers_share_nothing(setting, name, difference):
    options = {"name": name, difference: "/other"}
    async with worker(setting, name) as one, worker(setting, name) as twin, worker(setting, **options) as stranger:
        stream = await one.listen(resources=["items://foreign", "items://ours"])
        await stranger.call_tool("touch", {"item": "foreign"})
        await twin.call_tool("touch", {"item": "ours"})
        assert await next_update(stream) == "items://ours"
        assert [(await each.call_tool("lenient")).status_code for each in (one, stranger)] == [200, 200]


async def test_routers_in_one_app_can_share_a_backend_object_and_nothing_else(backend, name):
    routers = [build(backend, name, path=path).state.mcp for path in ("/a", "/b")]
    app = FastAPI()
    for router in routers:
        app.include_router(router)
    async with AsyncMcpTestClient(app, path="/a", timeout=PATIENCE) as client, worker(backend, name, path="/a") as twin:
        stream = await client.listen(resources=["items://foreign", "items://ours"])
        await routers[1].notify_resource_updated("items://foreign")
        await twin.call_tool("touch", {"item": "ours"})
        assert await next_update(stream) == "items://ours"


async def test_a_session_that_ends_on_one_worker_has_ended_on_the_other(setting, name):
    async with worker(setting, name, LEGACY) as one, worker(setting, name, LEGACY) as other:
        await one.discover()
        other.session_id = one.session_id
        assert (await other.call_tool("plain")).text == "done"
        await one.http("DELETE", headers={"mcp-session-id": one.session_id})
        assert (await other.call_tool("plain")).status_code == 404


async def test_a_router_serves_many_lifespans(setting, name):
    app = build(setting, name)
    async with worker(setting, name) as other:
        for item in "abc":
            async with AsyncMcpTestClient(app, timeout=PATIENCE) as client:
                stream = await client.listen(resources=["items://decoy", f"items://{item}"])
                await other.call_tool("touch", {"item": item})
                assert await next_update(stream) == f"items://{item}"


def test_without_a_lifespan_each_request_can_have_a_loop_of_its_own(setting, name):
    client = TestClient(build(setting, name))
    body = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "lenient"}}
    assert [client.post("/mcp", json=body).status_code for _ in range(3)] == [200, 429, 429]


async def test_a_thread_can_notify_with_and_without_a_running_app(setting, name):
    app = build(setting, name)
    mcp = app.state.mcp
    async with worker(setting, name) as other:
        stream = await other.listen(resources=["items://script", "items://app"])
        await asyncio.to_thread(mcp.from_thread, mcp.notify_resource_updated, "items://script")
        assert await next_update(stream) == "items://script"
        async with AsyncMcpTestClient(app):
            await asyncio.to_thread(mcp.from_thread, mcp.notify_resource_updated, "items://app")
        assert await next_update(stream) == "items://app"


async def test_an_event_goes_out_although_its_sender_is_canceled(name):
    sending, proceed = asyncio.Event(), asyncio.Event()

    class Slow(MemoryBackend):
        async def publish(self, topic, message):
            sending.set()
            await proceed.wait()
            await super().publish(topic, message)

    backend = Slow()
    async with worker(backend, name) as other:
        stream = await other.listen(resources=["items://a"])
        sender = asyncio.create_task(build(backend, name).state.mcp.notify_resource_updated("items://a"))
        await sending.wait()
        sender.cancel()
        await asyncio.wait([sender])
        proceed.set()
        assert await next_update(stream) == "items://a"


def test_the_manuals_example_limits_its_workers_together(redis, monkeypatch):
    monkeypatch.setenv("BACKEND_URL", redis.url)
    statuses = []
    for _ in range(3):
        with McpTestClient(runpy.run_path(ROOT / "docs" / "examples" / "backends.py")["app"]) as client:
            statuses.append(client.call_tool("export").status_code)
    assert statuses == [200, 200, 429]


FORKING = """
import asyncio, gc, os, sys
from fastapi_mcp_server.testing import AsyncMcpTestClient
from tests.support.backends import PATIENCE, build, next_update

app = build(*sys.argv[1:])
mcp = app.state.mcp

def fork():
    if (pid := os.fork()) == 0:
        try:
            mcp.from_thread(mcp.notify_resource_updated, "items://child")
            gc.collect()
        finally:
            os._exit(0)
    os.waitpid(pid, 0)

async def main():
    async with AsyncMcpTestClient(app, timeout=PATIENCE) as client:
        stream = await client.listen(resources=["items://decoy", "items://child"])
        print((await client.call_tool("lenient")).status_code)
        await asyncio.to_thread(fork)
        print(await next_update(stream), (await client.call_tool("lenient")).status_code)

asyncio.run(main())
"""


def test_a_child_forked_from_a_running_worker_is_another_worker(server, name):
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", FORKING, server.url, name]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=3 * PATIENCE)
    assert (done.stdout.split(), done.stderr) == (["200", "items://child", "429"], "")
