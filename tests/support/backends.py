"""An app that uses all that a backend does, and what the tests need around it."""

import asyncio
import os
from contextlib import aclosing, asynccontextmanager

from fastapi import FastAPI
from pydantic import BaseModel

from fastapi_mcp_server import Ask, McpRouter, Progress, RateLimit
from fastapi_mcp_server._storage.urls import open_backend
from fastapi_mcp_server.backends import PostgresBackend, RedisBackend
from fastapi_mcp_server.testing import AsyncMcpTestClient

PATIENCE = 30
LEGACY = "2025-11-25"
ALLOWANCE = 10
CAPABILITIES = {"elicitation": {"form": {}}}


class Note(BaseModel):
    text: str


def build(backend, name, **options):
    mcp = McpRouter(name=name, backend=backend, subscriptions=True, **options)

    @mcp.tool
    def plain() -> str:
        return "done"

    @mcp.tool(rate_limit=RateLimit(ALLOWANCE, per=86_400))
    def limited() -> str:
        return "done"

    @mcp.tool(rate_limit=RateLimit(1, per=86_400, fail_open=True))
    def lenient() -> str:
        return "done"

    @mcp.tool
    async def touch(item: str) -> None:
        await mcp.notify_resource_updated(f"items://{item}")

    @mcp.tool
    def take_note(ask: Ask) -> str:
        return ask.form("What is the note?", Note).text

    @mcp.tool
    async def linger(progress: Progress) -> None:
        try:
            await progress.report(1)
            await asyncio.Event().wait()
        except asyncio.CancelledError:
            app.state.canceled += 1
            raise

    @mcp.tool
    def count_canceled() -> str:
        return str(app.state.canceled)

    @mcp.resource("items://{item}")
    def item(item: str) -> str:
        return item

    app = FastAPI()
    app.state.mcp, app.state.canceled = mcp, 0
    app.include_router(mcp)
    return app


def from_environment():
    return build(os.environ["BACKEND_URL"] or None, os.environ["SERVER_NAME"])


def worker(backend, name, era="2026-07-28", **options):
    app = build(backend, name, **options)
    return AsyncMcpTestClient(app, protocol_version=era, capabilities=CAPABILITIES, timeout=PATIENCE)


def open_url(url, **options):
    if url.startswith("sqlite"):
        return open_backend(url)
    return (RedisBackend if url.startswith("redis") else PostgresBackend)(url, **options)


@asynccontextmanager
async def listening(backend, topic):
    async with asyncio.timeout(PATIENCE), aclosing(backend.listen(topic)) as messages:
        assert await anext(messages) is None
        yield messages


async def next_update(stream):
    """The URI of the next resource that is said to have changed."""
    while (message := await stream.next_message())["method"] != "notifications/resources/updated":
        pass
    return message["params"]["uri"]


async def eventually(check):
    """For what gives no event to wait on: expiry, and recovery."""
    async with asyncio.timeout(PATIENCE):
        while True:
            if await check():
                return
            await asyncio.sleep(0.02)
