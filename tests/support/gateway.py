from typing import Annotated

from fastapi import Depends
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from fastapi_mcp_server import McpRouter
from fastapi_mcp_server.auth import Identity
from fastapi_mcp_server.client import McpServerConfig
from tests.support.apps import app_of


async def user(bearer: Annotated[HTTPAuthorizationCredentials, Depends(HTTPBearer())]):
    """A token is a name and its scopes, with dots between them."""
    name, *scopes = bearer.credentials.split(".")
    return Identity(name, scopes=scopes)


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def gateway_to(target, *, mode="auto", router=None, prefix="", **options):
    """A router that includes the server at a URL or with a command, and its app."""
    where = {"url": target} if isinstance(target, str) else {"command": str(target[0]), "args": [*map(str, target[1:])]}
    mcp = McpRouter(**router or {})
    mcp.include_server(McpServerConfig(id="up", mode=mode, **where), prefix=prefix, **options)
    return mcp, app_of(mcp)


async def names(client):
    return [tool["name"] for tool in await client.list_tools()]
