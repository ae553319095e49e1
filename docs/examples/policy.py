import logging
import re
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Annotated, Any

from fastapi import Depends, FastAPI
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from fastapi_mcp_server import CallContext, McpIdentity, McpRouter, RateLimit, Text, ToolResult
from fastapi_mcp_server.auth import Identity

log = logging.getLogger("calls")

# Stands in for your user store.
CALLERS = {
    "ada-token": Identity("ada", scopes=["refund"], claims={"beta": True}),
    "bob-token": Identity("bob"),
}


def who(credentials: Annotated[HTTPAuthorizationCredentials, Depends(HTTPBearer())]) -> Identity | None:
    return CALLERS.get(credentials.credentials)


def in_beta(me: McpIdentity) -> bool:
    return me.claims.get("beta", False)


app = FastAPI()
mcp = McpRouter(auth=who, rate_limit=RateLimit(60, per=60))


@mcp.tool(read_only=True)
def last_payment() -> str:
    return "12 EUR, by card 4111111111111111."


@mcp.tool(scopes=["refund"], rate_limit=RateLimit(2, per=3600))
def refund(order_id: int) -> str:
    return f"Order {order_id} is refunded."


@mcp.tool(read_only=True, visible=in_beta)
def forecast() -> str:
    return "Sales will rise."


@mcp.interceptor
async def log_call(context: CallContext, call_next: Callable[[], Awaitable[Any]]) -> Any:
    log.info("%r calls %r", context.identity and context.identity.subject, context.name)
    return await call_next()


@mcp.sanitizer
async def hide_cards(result: ToolResult, context: CallContext) -> ToolResult:
    # These tools return only text. Where tools return data, clean `result.structured` too.
    content = [
        replace(block, text=re.sub(r"\d{13,19}", "[card]", block.text)) if isinstance(block, Text) else block
        for block in result.content
    ]
    return replace(result, content=content)


app.include_router(mcp)
