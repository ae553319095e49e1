"""A transaction in a dishka request scope, with the manual's dependency and without it."""

import runpy
import sqlite3
from contextlib import closing

import anyio
import pytest
from dishka.integrations.fastapi import DishkaRoute, FromDishka, inject, setup_dishka
from fastapi import APIRouter, Depends, FastAPI, HTTPException
from fastapi.testclient import TestClient
from pydantic import BaseModel

from fastapi_mcp_server import Ask, McpRouter, ToolError
from fastapi_mcp_server.testing import McpTestClient
from tests.support.servers import ROOT

FAILURES = ["crash", "ToolError", "HTTPException", "invalid result", "timeout"]


class Confirm(BaseModel):
    sure: bool


@pytest.fixture
def example():
    return runpy.run_path(ROOT / "docs/examples/with_dishka.py")


@pytest.fixture(autouse=True)
def notes(tmp_path, monkeypatch):
    """A function that gives what has been committed."""
    monkeypatch.setenv("NOTES_DB", str(tmp_path / "notes.db"))

    def read():
        with closing(sqlite3.connect(tmp_path / "notes.db")) as db:
            return [text for (text,) in db.execute("SELECT text FROM notes")]

    return read


def serve(example, kind, *, scope_on="app", timeout=None):
    """An app whose tool `write` adds a note, and then ends as its argument says."""
    scope = {scope_on: [Depends(example["request_scope"])]}
    app, mcp = FastAPI(dependencies=scope.get("app")), McpRouter(dependencies=scope.get("routers", []))
    setup_dishka(example["container"], app)

    async def write(ending: str, db: FromDishka[sqlite3.Connection], ask: Ask) -> int:
        db.execute("INSERT INTO notes VALUES (?)", [ending])
        match ending:
            case "crash":
                raise RuntimeError("Broken.")
            case "ToolError":
                raise ToolError("Refused.")
            case "HTTPException":
                raise HTTPException(409)
            case "invalid result":
                return "many"
            case "timeout":
                await anyio.sleep_forever()
            case "question":
                ask.form("Sure?", Confirm)
        return 1

    if kind == "tool":
        mcp.add_tool(inject(write), timeout=timeout)
    else:
        routes = APIRouter(route_class=DishkaRoute, dependencies=scope.get("routers"))
        routes.post("/notes")(write)
        app.include_router(routes)
        mcp.expose(routes.routes[0].endpoint, timeout=timeout)
    app.include_router(mcp)
    return app


def agree(question):
    return {"action": "accept", "content": {"sure": True}}


def test_the_example_undoes_the_note_that_it_refuses(example, notes):
    with McpTestClient(example["app"]) as client:
        assert list(client.list_tools()[0]["inputSchema"]["properties"]) == ["text"]
        replies = [client.call_tool("add_note", {"text": text}).text for text in "abcd"]
    assert replies == ["Kept.", "Kept.", "Kept.", "The notebook is full."]
    assert notes() == ["a", "b", "c"]


@pytest.mark.parametrize("kind", ["tool", "route"])
@pytest.mark.parametrize("ending", FAILURES)
def test_a_failed_call_rolls_back(example, notes, kind, ending):
    with McpTestClient(serve(example, kind, timeout=0.3 if ending == "timeout" else None)) as client:
        assert client.call_tool("write", {"ending": ending}).is_error
    assert notes() == []


@pytest.mark.parametrize("kind", ["tool", "route"])
@pytest.mark.parametrize("scope_on", ["app", "routers"])
def test_a_call_that_asks_a_question_writes_once(example, notes, kind, scope_on, era):
    with McpTestClient(serve(example, kind, scope_on=scope_on), protocol_version=era, answer=agree) as client:
        assert client.call_tool("write", {"ending": "question"}).structured == {"result": 1}
    assert notes() == ["question"]


@pytest.mark.parametrize("kind", ["tool", "route"])
def test_each_call_of_a_batch_has_its_own_transaction(example, notes, kind):
    batch = [
        {"jsonrpc": "2.0", "id": end, "method": "tools/call", "params": {"name": "write", "arguments": {"ending": end}}}
        for end in ("first", "crash", "last")
    ]
    with McpTestClient(serve(example, kind), protocol_version="2025-03-26") as client:
        client.discover()
        client.http("POST", batch)
    assert notes() == ["first", "last"]


def test_a_rest_route_commits_only_a_success(example, notes):
    @example["app"].post("/notes")
    @inject
    def write(text: str, db: FromDishka[sqlite3.Connection]) -> None:
        db.execute("INSERT INTO notes VALUES (?)", [text])
        if text == "bad":
            raise HTTPException(409)

    client = TestClient(example["app"])
    assert [client.post("/notes", params={"text": text}).status_code for text in ("good", "bad")] == [200, 409]
    assert notes() == ["good"]


@pytest.mark.parametrize("kind", ["tool", "route"])
def test_the_middleware_alone_would_commit_failed_calls_and_stops_the_start(example, kind):
    refusal = pytest.raises(ValueError, match="would commit the writes of a call that has failed, in write")
    with refusal, McpTestClient(serve(example, kind, scope_on=None)):
        pass
