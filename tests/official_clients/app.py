"""A server with no configuration, for real clients."""

import os
from typing import Annotated, Literal

import anyio
from fastapi import FastAPI
from pydantic import AwareDatetime, BaseModel

from fastapi_mcp_server import Cancelation, Image, McpContext, McpHeader, McpRouter, Progress, ToolError

mcp = McpRouter(name="library", version="1.0")
endings = {}


class Book(BaseModel):
    title: str
    added: AwareDatetime


@mcp.tool(read_only=True)
def book(title: Annotated[str, McpHeader("Title")]) -> Book:
    if not title:
        raise ToolError("A book needs a title.")
    return Book(title=title, added="2020-01-02T03:04:05Z")


@mcp.tool
def cover() -> Image:
    return Image(b"\x89PNG\r\n\x1a\n", mime_type="image/png")


@mcp.tool
def index(progress: Progress) -> list[int]:
    for done in (1, 2):
        progress.report_sync(done, total=2, message="line\u2028break")
    return [1, 2]


@mcp.tool
async def wait(key: str, progress: Progress, cancelation: Cancelation) -> None:
    ended = anyio.Event()
    endings[key] = ended, cancelation
    try:
        await progress.report(0)
        await anyio.sleep_forever()
    finally:
        ended.set()


@mcp.tool
async def ending(key: str) -> str:
    """Why `wait` ended, once it has."""
    ended, token = endings.pop(key)
    await ended.wait()
    return token.reason


@mcp.tool
async def whereabouts(context: McpContext) -> dict:
    return {"pid": os.getpid(), "client": context.client_info.get("name"), "roots": context.supports("roots")}


@mcp.resource("books://catalog")
def catalog() -> bytes:
    return b"\x00\xff"


@mcp.resource("books://title/{title}")
def page(title: str) -> str:
    return f"About {title}"


@mcp.prompt
def review(tone: Literal["kind", "keen", "harsh"], words: int = 100) -> str:
    return f"Write a {tone} review in {words} words."


app = FastAPI()
app.include_router(mcp)
