"""One function behind three doors: a REST route, a tool and an exposed route. The same rules hold at each."""

import json
from dataclasses import dataclass
from typing import Annotated

import httpx2
import pytest
from fastapi import Depends, FastAPI, HTTPException, Security
from fastapi.responses import JSONResponse
from fastapi.security import OAuth2PasswordBearer, SecurityScopes
from pydantic import BaseModel

from fastapi_mcp_server import McpRouter
from fastapi_mcp_server.auth import Identity
from fastapi_mcp_server.testing import AsyncMcpTestClient

pytestmark = pytest.mark.anyio

TOKENS = {"writer": ["write"], "reader": []}


def who(needed: SecurityScopes, token: Annotated[str, Depends(OAuth2PasswordBearer("/token"))]) -> Identity:
    if token not in TOKENS:
        raise HTTPException(401, "Bad token", {"WWW-Authenticate": "Bearer"})
    if not set(needed.scopes) <= set(TOKENS[token]):
        raise HTTPException(403, "No", {"WWW-Authenticate": 'Bearer error="insufficient_scope", scope="write"'})
    return Identity(token, TOKENS[token])


def clock():
    return "real"


class Note(BaseModel):
    author: str
    at: str


class Locked(Exception):
    pass


@dataclass
class Seen:
    refusal: int | None
    challenge: str
    failed: bool
    text: str


@pytest.fixture
def rows():
    return []


@pytest.fixture
def app(rows):
    def db():
        pending = []
        yield pending
        rows.extend(pending)

    def write(
        text: str,
        user: Annotated[Identity, Security(who, scopes=["write"])],
        db: Annotated[list, Depends(db)],
        at: Annotated[str, Depends(clock)],
    ) -> Note:
        db.append(text)
        if error := {"http": HTTPException(409, "Taken."), "mapped": Locked(), "crash": OSError("secret")}.get(text):
            raise error
        return {"author": "secret"} if text == "misshapen" else {"author": user.subject, "at": at, "hash": "secret"}

    app, mcp = FastAPI(), McpRouter(auth=who)
    app.add_exception_handler(Locked, lambda request, error: JSONResponse({"detail": "Locked."}, 423))
    app.post("/notes")(write)
    mcp.tool(write, name="tool")
    mcp.expose(write, name="exposed")
    app.include_router(mcp)
    return app


@pytest.fixture(params=["rest", "tool 2025-11-25", "tool 2026-07-28", "exposed 2025-11-25", "exposed 2026-07-28"])
def write(request, app):
    door, _, version = request.param.partition(" ")

    async def write(text, token="writer"):
        headers = {"authorization": f"Bearer {token}"} if token else {}
        if door == "rest":
            transport = httpx2.ASGITransport(app, raise_app_exceptions=False)
            async with httpx2.AsyncClient(transport=transport, base_url="http://testserver") as http:
                reply = await http.post("/notes", params={"text": text}, headers=headers)
        else:
            async with AsyncMcpTestClient(app, headers=headers, protocol_version=version) as client:
                reply = await client.call_tool(door, {"text": text})
        if reply.status_code in (401, 403):
            return Seen(reply.status_code, reply.headers["www-authenticate"], True, "")
        return Seen(None, "", reply.is_error, reply.text)

    return write


@pytest.mark.parametrize("token", [None, "forged"])
async def test_nothing_runs_without_a_valid_token(write, rows, token):
    seen = await write("a", token)
    assert (seen.refusal, seen.challenge, rows) == (401, "Bearer", [])


async def test_a_missing_scope_is_a_challenge(write, rows):
    seen = await write("a", "reader")
    assert (seen.refusal, seen.challenge, rows) == (403, 'Bearer error="insufficient_scope", scope="write"', [])


async def test_success_commits_and_only_declared_fields_leave(write, rows):
    assert json.loads((await write("a")).text) == {"author": "writer", "at": "real"}
    assert rows == ["a"]


async def test_overrides_apply(write, app):
    await write("before")
    app.dependency_overrides[clock] = lambda: "frozen"
    app.dependency_overrides[who] = lambda: Identity("tester", ["write"])
    assert json.loads((await write("a", None)).text) == {"author": "tester", "at": "frozen"}


@pytest.mark.parametrize(
    ("text", "detail"), [("http", "Taken."), ("mapped", "Locked."), ("crash", ""), ("misshapen", "")]
)
async def test_a_failure_rolls_back_and_shows_only_intended_detail(write, rows, text, detail):
    seen = await write(text)
    assert seen.failed and detail in seen.text and "secret" not in seen.text
    assert rows == []


@pytest.mark.parametrize(("token", "names"), [("writer", {"tool", "exposed"}), ("reader", set())])
async def test_scopes_decide_who_sees_either_tool(app, token, names):
    async with AsyncMcpTestClient(app, headers={"authorization": f"Bearer {token}"}) as client:
        assert {tool["name"] for tool in await client.list_tools()} == {*names, "read_result"}
