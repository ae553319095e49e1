import asyncio
import logging
import threading
from types import SimpleNamespace
from typing import Annotated

import pytest
from fastapi import Request
from pydantic import BaseModel

from fastapi_mcp_server import Ask, Image, McpContext, McpError, McpHeader, McpRouter, Progress, ToolResult
from tests.support.apps import app_of
from tests.support.servers import serve_in_thread


class Name(BaseModel):
    name: str


@pytest.fixture(params=["legacy", "auto"])
def mode(request):
    """Whether the gateway speaks 2025 or 2026 to the included server."""
    return request.param


@pytest.fixture(autouse=True)
def root_logger(monkeypatch):
    """The official server configures it."""
    monkeypatch.setattr(logging, "basicConfig", lambda **options: None)


@pytest.fixture(scope="package")
def upstream():
    mcp = McpRouter(name="upstream", subscriptions=True)
    state = SimpleNamespace(mcp=mcp, canceled=threading.Event())

    @mcp.tool(read_only=True, title="Add", meta={"com.example/unit": "cents"})
    async def add(a: int, b: int, progress: Progress, context: McpContext) -> int:
        """Add two numbers."""
        await progress.report(1, 2, "half")
        await context.log("info", "adding")
        return a + b

    @mcp.tool
    async def picture() -> ToolResult:
        return ToolResult(["A dot", Image(b"dot", "image/png")], structured={"none": None}, meta={"com.example/a": 1})

    @mcp.tool
    async def locked() -> None:
        raise McpError(1001, "It is locked.", {"until": "noon"})

    @mcp.tool
    async def greet(ask: Ask) -> str:
        return f"{ask.form('First?', Name).name} {ask.form('Last?', Name).name}"

    @mcp.tool
    async def hang(progress: Progress) -> None:
        try:
            await progress.report(1)
            await asyncio.Event().wait()
        finally:
            state.canceled.set()

    @mcp.tool
    async def seen(request: Request, context: McpContext) -> dict:
        state.headers = dict(request.headers)
        return {"headers": state.headers, "meta": dict(context.meta)}

    @mcp.tool
    async def route(region: Annotated[str, McpHeader("Region")]) -> str:
        return region

    @mcp.tool(name="echo.text")
    async def echo(text: str) -> str:
        return text

    async def is_ann(request: Request):
        return request.headers.get("authorization") == "Bearer key-of-ann"

    @mcp.tool(visible=is_ann)
    async def only_ann() -> str:
        return "hers"

    @mcp.resource("notes://all")
    async def notes() -> str:
        return "tea"

    @mcp.resource("notes://topic/{topic}", completions={"topic": ["tea", "toast"]})
    async def note(topic: str) -> str | None:
        return None if topic == "none" else topic.upper()

    @mcp.prompt(completions={"topic": [f"t{number}" for number in range(150)]})
    async def review(topic: str) -> str:
        """Ask for a review."""
        return f"Review {topic}"

    state.app = app_of(mcp)
    with serve_in_thread(state.app) as url:
        state.url = f"{url}/mcp"
        yield state
