import os
import secrets
from typing import Annotated

from fastapi import Cookie, FastAPI, HTTPException, Security
from fastapi.responses import RedirectResponse

from fastapi_mcp_server import McpRouter
from fastapi_mcp_server.auth import AuthorizationServer, Grant, Identity

app = FastAPI(title="Notes")
PERMISSIONS = {"ada": ["notes:read", "notes:write"]}
SESSIONS: dict[str, str] = {}


@app.get("/login")
def log_in(next: str) -> RedirectResponse:
    """Stands in for your login page. It lets everyone in as Ada."""
    SESSIONS[session := secrets.token_urlsafe()] = "ada"
    response = RedirectResponse(next if next.startswith("/oauth/") else "/", 303)
    response.set_cookie("session", session, httponly=True)
    return response


# --8<-- [start:login]
def browser_user(session: Annotated[str, Cookie()] = "") -> Identity:
    if session not in SESSIONS:
        raise HTTPException(401, "Not logged in")
    return Identity(SESSIONS[session], scopes=PERMISSIONS[SESSIONS[session]])


def user_now(grant: Grant) -> Identity | None:
    return Identity(grant.subject, PERMISSIONS[grant.subject]) if grant.subject in PERMISSIONS else None


login = AuthorizationServer(
    resource=os.environ.get("MCP_URL", "http://127.0.0.1:8000/mcp"),
    store="sqlite:///logins.db",
    user=browser_user,
    login_url="/login?next={next}",
    scopes={"notes:read": "Read your notes", "notes:write": "Add to your notes"},
    default_scopes=["notes:read"],
    recheck=user_now,
)
mcp = McpRouter(auth=login.bearer, list_unauthorized=True)


@mcp.tool
def add_note(text: str, caller: Annotated[Identity, Security(login.bearer, scopes=["notes:write"])]) -> str:
    """Add a note."""
    return f"Noted for {caller.subject}: {text}"


app.include_router(login)
app.include_router(mcp)
# --8<-- [end:login]
