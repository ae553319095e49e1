from typing import Annotated

from fastapi import APIRouter, Depends, FastAPI
from fastapi.security import OAuth2PasswordBearer

from fastapi_mcp_server import McpRouter, RouteInfo
from fastapi_mcp_server.auth import Identity

users = APIRouter(prefix="/users")
names = {1: "Ada"}
callers = {"ada-token": Identity("ada", scopes=["write"]), "bob-token": Identity("bob")}


def caller(token: Annotated[str, Depends(OAuth2PasswordBearer("token"))]) -> Identity | None:
    return callers.get(token)


@users.get("/{user_id}")
def get_user(user_id: int) -> str:
    """Look up a user's name."""
    return names[user_id]


@users.put("/{user_id}")
def set_name(user_id: int, name: str) -> str:
    """Change a user's name."""
    names[user_id] = name
    return name


@users.post("/{user_id}/password")
def reset_password(user_id: int) -> None:
    """Excluded, so it is not a tool."""


def tool_options(route: RouteInfo):
    return {"name": "rename_user"} if route.function is set_name else None


mcp = McpRouter(auth=caller, write_scopes=["write"])
mcp.expose_routes(routers=[users], exclude=[reset_password], options=tool_options)

app = FastAPI()
app.include_router(users)
app.include_router(mcp)
