import os
import secrets
from typing import Annotated

from fastapi import Depends, FastAPI, HTTPException
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from fastapi_mcp_server import McpIdentity, McpRouter
from fastapi_mcp_server.auth import Identity

API_KEY = os.environ["API_KEY"].encode()


def who(token: Annotated[HTTPAuthorizationCredentials, Depends(HTTPBearer())]) -> Identity:
    if not secrets.compare_digest(token.credentials.encode(), API_KEY):
        raise HTTPException(401, "Unknown key", {"WWW-Authenticate": "Bearer"})
    return Identity("reporting-job", scopes=["read"], partition={"tenant": "acme"})


app = FastAPI()
mcp = McpRouter(auth=who)


@mcp.tool(read_only=True)
def whoami(me: McpIdentity) -> str:
    """Say who is calling."""
    return f"{me.subject} at {me.partition['tenant']}"


app.include_router(mcp)
