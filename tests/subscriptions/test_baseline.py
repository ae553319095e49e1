"""What clients abandon is let go."""

import asyncio
import gc
import secrets

import pytest
from starlette.requests import Request

from fastapi_mcp_server import Ask, Limits, McpRouter, Progress
from fastapi_mcp_server.backends import MemoryBackend
from tests.support.apps import app_of
from tests.support.questions import OLD, Name, connect, who
from tests.support.subscriptions import follow, with_notes

pytestmark = pytest.mark.anyio

AT_ONCE, WAVES = 40, 3


class Counted(MemoryBackend):
    def __init__(self):
        super().__init__()
        self.keys = set()

    async def write(self, key, field, value, ttl):
        self.keys.add(key)
        await super().write(key, field, value, ttl)

    async def entries(self):
        return sum([len(await self.read(key)) for key in self.keys])


@pytest.mark.slow
async def test_tasks_and_entries_return_to_their_baseline(era):
    # The limits leave room for one wave, so a count that leaks refuses the next.
    counts = (
        "max_subscriptions",
        "max_subscriptions_per_caller",
        "max_waiting_calls",
        "max_questions_per_caller",
    )
    slots = AT_ONCE + 3  # The last sixteenth is kept for other callers.
    backend, limits = Counted(), Limits(max_running_calls=slots, **dict.fromkeys(counts, AT_ONCE))
    settings = {"backend": backend, "limits": limits, "secret_key": secrets.token_hex(32)}
    mcp = with_notes(McpRouter(name="notes", subscriptions=True, auth=who, **settings))

    @mcp.tool
    async def wait(progress: Progress) -> None:
        await progress.report(1)
        await asyncio.Event().wait()

    @mcp.tool
    async def greet(ask: Ask) -> None:
        ask.form("Who?", Name)

    async def stream():
        if era == OLD:  # One session has one stream. Without a session there can be many.
            return await sessionless.listen()
        return await follow(client, era)

    async def call(name):
        opened = await client.start("tools/call", {"name": name})
        assert "error" not in await opened.next_message()
        return opened

    async def abandon(opened, *, cancel=False):
        for each in opened:
            await each.disconnect()
            if cancel:
                await each.cancel()  # Before 2026-07-28, a running call outlives its connection.
        assert {(await each.reply()).status_code for each in opened} == {200}

    async def wave():
        await abandon([await stream() for _ in range(AT_ONCE)])
        await abandon([await call("wait") for _ in range(AT_ONCE)], cancel=True)
        await abandon([await call("greet") for _ in range(AT_ONCE)])

    async def measure():
        await asyncio.sleep(0.05)
        gc.collect()
        requests = sum(type(item) is Request for item in gc.get_objects())
        return len(asyncio.all_tasks()), await backend.entries(), requests

    app = app_of(mcp)
    async with connect(app, era, user="ada") as client, connect(app, era, user="ada") as sessionless:
        sessionless.session_id = ""
        await client.discover()
        await abandon([await follow(client, era)])
        tasks, entries, requests = await measure()
        for _ in range(WAVES):
            await wave()
        after = await measure()
    assert after[:2] == (tasks, entries)
    assert after[2] <= requests + 2  # The event loop can still hold the last ones.


async def test_what_a_vanished_2025_session_stored_expires():
    backend = Counted()
    limits = Limits(session_lifetime=0.2)
    app = app_of(with_notes(McpRouter(name="notes", subscriptions=True, backend=backend, limits=limits)))
    async with connect(app, OLD, log_level="info") as client, asyncio.timeout(30):
        await (await follow(client, OLD)).disconnect()
        assert len(backend.keys) == 2
        while await backend.entries():  # noqa: ASYNC110
            await asyncio.sleep(0.05)
