"""What middleware and dependencies write to the ASGI scope stays where they wrote it."""

import httpx2
import pytest
from fastapi import BackgroundTasks, FastAPI, Request

from fastapi_mcp_server import Ask, McpRouter
from tests.support.apps import app_of
from tests.support.messages import request as message
from tests.support.questions import OLD, Name, User, accept, connect

pytestmark = pytest.mark.anyio


async def test_a_later_round_begins_clean_and_leaves_middlewares_keys_alone():
    mcp, found, statuses = McpRouter(), [], []

    @mcp.tool
    async def greet(request: Request, ask: Ask) -> str:
        found.append(request.scope.get("cached"))
        request.scope["cached"] = True
        return ask.form("Who?", Name).name

    def access_log(app):
        async def middleware(scope, receive, send):
            async def record(event):
                if event["type"] == "http.response.start":
                    scope["status"] = event["status"]
                await send(event)

            await app(scope, receive, record)
            if scope["type"] == "http":
                statuses.append(scope.get("status"))

        return middleware

    app = app_of(mcp)
    app.add_middleware(access_log)
    async with connect(app, OLD, answer=User(accept(name="Ada"))) as client:
        assert (await client.call_tool("greet")).text == "Ada"
    assert found == [None, None]
    assert set(statuses) == {200, 202}


async def test_each_message_of_a_batch_keeps_its_scope_for_its_background_tasks():
    mcp, app, seen = McpRouter(), FastAPI(), []

    @mcp.tool
    async def note(tenant: str, request: Request, background: BackgroundTasks) -> None:
        before = request.scope.get("tenant")
        request.scope["tenant"] = tenant
        background.add_task(lambda: seen.append((before, request.scope.get("tenant"))))

    app.include_router(mcp)
    batch = [message("tools/call", tenant, name="note", arguments={"tenant": tenant}) for tenant in "abc"]
    async with httpx2.AsyncClient(transport=httpx2.ASGITransport(app)) as client:
        await client.post("http://testserver/mcp", json=batch)
    assert seen == [(None, "a"), (None, "b"), (None, "c")]
