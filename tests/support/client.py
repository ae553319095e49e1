import asyncio
import inspect
import sys
from contextlib import asynccontextmanager
from functools import partial

from fastapi import FastAPI, Request, Response
from pydantic import BaseModel

from fastapi_mcp_server import McpRouter
from fastapi_mcp_server.client import SyncMcpClient
from tests.support.servers import NODE, NODE_PROJECT, ROOT

SDK_COMMAND = [sys.executable, str(ROOT / "tests/client/sdk_server.py")]
# Only stdio: its HTTP modes listen on every interface.
EVERYTHING = [NODE, str(NODE_PROJECT / "node_modules/@modelcontextprotocol/server-everything/dist/index.js"), "stdio"]


class Name(BaseModel):
    name: str


def build(**options):
    app, mcp = FastAPI(), McpRouter(**options)
    app.include_router(mcp)
    return app, mcp


def by_hand(schema, on_call):
    """A server with one tool, "odd", that can break the rules. `on_call` gets a valid answer and returns any."""
    app = FastAPI()
    app.state.replies = asyncio.Queue()

    @app.post("/mcp")
    async def serve(request: Request):
        message = await request.json()
        if "method" not in message:
            app.state.replies.put_nowait(message)
        if "id" not in message or "method" not in message:
            return Response(status_code=202)
        envelope = {"jsonrpc": "2.0", "id": message["id"]}
        if message["method"] == "tools/call":
            return on_call({**envelope, "result": {"content": [{"type": "text", "text": "done"}]}})
        info = {"name": "odd", "version": "1"}
        results = {
            "initialize": {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": info},
            "tools/list": {"tools": [{"name": "odd", "inputSchema": {"type": "object", **schema}}]},
            "ping": {},
        }
        if message["method"] not in results:
            return {**envelope, "error": {"code": -32601, "message": "Unknown method."}}
        return {**envelope, "result": results[message["method"]]}

    return app


def text(result):
    return "".join(block.text for block in result.content)


async def soon(awaitable):
    return await asyncio.wait_for(awaitable, 60)


class InThreads:
    """Lets one async test drive the blocking client too."""

    def __init__(self, client):
        self._client = client

    def __getattr__(self, name):
        value = getattr(self._client, name)
        return partial(asyncio.to_thread, value) if inspect.ismethod(value) else value


@asynccontextmanager
async def sync_client(target, **options):
    with SyncMcpClient(target, **options) as client:
        yield InThreads(client)
