"""An app with no setting for its workers, which uses all that they must share."""

import os

from fastapi import FastAPI

from fastapi_mcp_server import Ask, McpRouter, RateLimit

mcp, app = McpRouter(max_result_chars=1000, subscriptions=True), FastAPI()
app.include_router(mcp)


@mcp.tool
def plain() -> str:
    return "done"


@mcp.tool
def pay(ask: Ask) -> str:
    return f"paid by {os.getpid()}" if ask.confirm("Pay?") else "not paid"


@mcp.tool(rate_limit=RateLimit(5, per=86_400))
def limited() -> str:
    return "done"


@mcp.tool(response_model=None)
def large() -> str:
    return "é" * 5000
