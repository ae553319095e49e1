import asyncio

import pytest

from fastapi_mcp_server.client import McpClient, McpProtocolError
from tests.support.client import build, soon
from tests.support.servers import free_port, serve_in_thread

pytestmark = pytest.mark.anyio


def handler() -> str:
    return ""


def served():
    app, mcp = build(subscriptions=True)
    mcp.add_tool(handler, name="first")
    mcp.add_prompt(handler, name="first")
    mcp.add_resource("notes://first", handler, name="first")
    return app, mcp


async def until_it_has(queue, name):
    while name not in [item.name for item in await soon(queue.get())]:
        pass


@pytest.mark.parametrize("kind", ["tool", "prompt", "resource"])
async def test_every_listener_gets_the_fresh_list_whatever_the_others_do(mode, kind):
    app, mcp = served()
    lists, stuck = asyncio.Queue(), asyncio.Event()

    async def slow(items):
        items.clear()
        stuck.set()
        await asyncio.Event().wait()

    def failing(items):
        raise ValueError

    async with McpClient(app, mode=mode) as client:
        for listener in (slow, failing, lists.put):
            await getattr(client, f"on_{kind}s_changed")(listener)
        for name in ("second", "third"):
            getattr(mcp, f"add_{kind}")(*[f"notes://{name}"] * (kind == "resource"), handler, name=name)
            await getattr(mcp, f"notify_{kind}s_changed")()
            await until_it_has(lists, name)
        assert stuck.is_set()


async def test_a_removed_listener_hears_no_more(mode):
    app, mcp = served()
    kept, removed = asyncio.Queue(), asyncio.Queue()
    async with McpClient(app, mode=mode) as client:
        await client.on_resource_updated("notes://first", removed.put)
        await client.on_resource_updated("notes://first", kept.put)
        await client.remove_listener(removed.put)
        await mcp.notify_resource_updated("notes://first")
        assert await soon(kept.get()) == "notes://first"
        await client.remove_listener(kept.put)
    assert removed.empty()


async def test_listening_to_a_server_that_announces_nothing_is_an_error(app, mcp, mode):
    mcp.add_tool(handler)
    async with McpClient(app, mode=mode) as client:
        with pytest.raises(McpProtocolError, match="does not announce"):
            await client.on_tools_changed(print)


async def test_a_listener_catches_up_after_a_restart():
    port, lists = free_port(), asyncio.Queue()
    client = McpClient(f"http://127.0.0.1:{port}/mcp")
    try:
        with serve_in_thread(served()[0], port=port, timeout_graceful_shutdown=0):
            await client.__aenter__()
            await client.on_tools_changed(lists.put)
        app, mcp = served()
        mcp.add_tool(handler, name="second")
        with serve_in_thread(app, port=port):
            await until_it_has(lists, "second")
            await client.__aexit__()
    finally:
        await client.__aexit__()
