"""An app with an audit log, for a process of its own and for the command line."""

from fastapi import FastAPI

from fastapi_mcp_server import McpRouter
from tests.support.callers import who


def create_app():
    app, mcp = FastAPI(), McpRouter(auth=who, audit=True)
    mcp.add_tool(lambda text: "saved", name="save")
    app.include_router(mcp)
    return app
