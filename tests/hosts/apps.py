"""The servers that the hosts connect to."""

import base64
import datetime
from typing import Annotated

import anyio
from fastapi import APIRouter, Depends, FastAPI, HTTPException, Security
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from pydantic import BaseModel, Field

from fastapi_mcp_server import (
    Ask,
    EmbeddedResource,
    Image,
    McpRouter,
    Progress,
    ResourceLink,
    ToolError,
    ToolResult,
)
from fastapi_mcp_server.auth import AuthorizationServer, Identity

TOKEN = "the-token-of-ada"
TOKEN_LIFETIME = 5
PIXEL = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
)


class Ticket(BaseModel):
    id: int = 7
    title: str = "Printer on fire"


def caller(credentials: Annotated[HTTPAuthorizationCredentials, Depends(HTTPBearer())]) -> Identity:
    if credentials.credentials != TOKEN:
        raise HTTPException(401, "The token is not valid.")
    return Identity("ada")


def serving(*routers):
    app = FastAPI()
    for router in routers:
        app.include_router(router)
    return app


mcp, routes = McpRouter(auth=caller), APIRouter()


@mcp.tool
def text() -> str:
    return "Plain words"


@mcp.tool
def data() -> Ticket:
    return Ticket()


@mcp.tool
def nothing() -> None:
    pass


@mcp.tool
def image() -> Image:
    return Image(PIXEL, "image/png")


@mcp.tool
def data_and_image() -> ToolResult:
    return ToolResult(Image(PIXEL, "image/png"), structured=Ticket())


@mcp.tool
def data_and_text() -> ToolResult:
    return ToolResult("Escalated today", structured=Ticket())


@mcp.tool(response_model=Ticket)
def typed_data_and_text() -> ToolResult:
    return data_and_text()


@mcp.tool
def link() -> ResourceLink:
    return ResourceLink("https://files.example/report.pdf", "report")


@mcp.tool
def data_and_link() -> ToolResult:
    return ToolResult(link(), structured=Ticket())


@mcp.tool
def document() -> EmbeddedResource:
    return EmbeddedResource("notes://1", "Minutes of Monday", mime_type="text/plain")


@mcp.tool
def refuse() -> Ticket:
    raise ToolError("Ticket 8 is closed.")


@mcp.tool
def refuse_with_data() -> ToolResult:
    return ToolResult("Ticket 8 is closed.", structured={"reopen_with": "reopen_ticket"}, is_error=True)


@mcp.tool
def crash() -> str:
    raise RuntimeError("The database password is swordfish.")


@mcp.tool(pinned=True)
def book(
    day: datetime.date,
    seats: Annotated[int, Field(ge=1, le=37, description="How many people come.")] = 23,
    room: Annotated[str | None, Field(pattern="^R[0-9]{3}$")] = None,
) -> str:
    """Book a room."""
    return f"Booked {seats} seats for {day}"


@mcp.tool(max_result_chars=8000, read_only=True)
def large() -> list[Ticket]:
    return [Ticket(id=number, title=f"Ticket number {number}") for number in range(3000)]


@mcp.tool(timeout=120)
async def slow(seconds: float, progress: Progress) -> str:
    await anyio.sleep(seconds)
    await progress.report(0, total=1)
    return "Finished at last"


@mcp.tool
def delete(id: int, ask: Ask) -> str:
    if not ask.confirm(f"Delete ticket {id}?"):
        raise ToolError("The user said no.")
    return f"Deleted ticket {id}"


@mcp.view("ui://probe/board")
def board() -> str:
    return "<!doctype html><title>Board</title>"


@mcp.tool(app="ui://probe/board", visibility=["app"])
def redraw_board() -> str:
    return "Redrawn"


@mcp.expose
@routes.delete("/tickets/{id}", status_code=204)
def close(id: int) -> None:
    pass


probe = serving(routes, mcp)

searched = McpRouter(tool_search=True)
searched.add_tool(book)
catalog = serving(searched)


def approving(url, folder, sent):
    """An app whose hosts log in, with a tool that needs a confirmation."""
    store = f"sqlite:///{folder}/logins.db"
    login = AuthorizationServer(resource=f"{url}/mcp", store=store, user=lambda: "ada", client_documents=False)
    mcp = McpRouter(auth=login.bearer)

    @mcp.tool(confirm=True)
    def send(to: str) -> str:
        """Send the report."""
        sent.append(to)
        return "Sent"

    return serving(login, mcp)


def account(url, folder):
    """An app whose hosts log in. Its user may only read."""
    login = AuthorizationServer(
        resource=f"{url}/mcp",
        store=f"sqlite:///{folder}/logins.db",
        user=lambda: Identity("ada", ["tickets:read"]),
        scopes={"tickets:read": "Read your tickets", "tickets:write": "Change your tickets"},
        default_scopes=["tickets:read"],
        client_documents=False,  # Offline, no host's document can be fetched.
        token_lifetime=TOKEN_LIFETIME,
    )
    mcp = McpRouter(auth=login.bearer, list_unauthorized=True)
    mcp.add_tool(data, dependencies=[Security(login.bearer, scopes=["tickets:read"])])
    mcp.add_tool(nothing, dependencies=[Security(login.bearer, scopes=["tickets:write"])])
    return serving(login, mcp)
