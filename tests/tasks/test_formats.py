"""What this release stores must open in every later one, and what a later one stores must survive this one."""

import json
import sqlite3
import time
from contextlib import closing
from pathlib import Path
from typing import Annotated

import pytest
from fastapi import Cookie, Depends, FastAPI, Header, Query, Security
from jose import jwt
from pydantic import BaseModel

from fastapi_mcp_server import Ask, McpContext, McpRouter
from fastapi_mcp_server.auth import Identity, JwtBearer
from tests.support.tasks import poll, task_client, text, until

FORMAT_1 = Path(__file__).with_name("format_1.sql")
KEY = "the key of the saved format 1 database"
ISSUER, RESOURCE = "https://issuer.example", "https://api.example/mcp"


class Name(BaseModel):
    name: str


def connect(url, *, headers=None, path="/t/4/mcp"):
    """To the app that made the saved database."""

    def identify(claims):
        return Identity(claims["sub"], claims["scope"].split(), claims, partition={"org": claims["org"]})

    bearer = JwtBearer(issuer=ISSUER, resource=RESOURCE, key=KEY, algorithms=["HS256"], identify=identify)
    app, mcp = FastAPI(), McpRouter(name="saved", tasks=url, auth=bearer, secret_key=KEY)

    def place(
        region: Annotated[str, Header()],
        theme: Annotated[str, Cookie()],
        plan: Annotated[str, Query(include_in_schema=False)],
        tenant: int,
    ):
        return f"{region} {theme} {plan} {tenant}"

    @mcp.tool(task=True)
    async def greet(
        greeting: str,
        ask: Ask,
        context: McpContext,
        where: Annotated[str, Depends(place)],
        caller: Annotated[Identity, Security(bearer, scopes=["greet"])],
    ) -> str:
        await context.save_checkpoint(context.checkpoint or greeting.upper())
        names = ask.form("Who?", Name).name, ask.form("And who?", Name).name
        return f"{greeting} {names}, {context.checkpoint}, {caller.claims['org']}, {where}"

    app.include_router(mcp, prefix="/t/{tenant:int}")
    claims = {"iss": ISSUER, "aud": RESOURCE, "sub": "ada", "scope": "greet", "org": "é", "exp": time.time() + 600}
    return task_client(
        app, path=path, headers={"authorization": f"Bearer {jwt.encode(claims, KEY)}", **(headers or {})}
    )


def answer(client, task_id, name):
    task = until(client, task_id, lambda task: task["status"] != "working")
    responses = {key: {"action": "accept", "content": {"name": name}} for key in task["inputRequests"]}
    client.request("tasks/update", {"taskId": task_id, "inputResponses": responses})


def sql(path, statement, *values):
    with closing(sqlite3.connect(path)) as database, database:
        return database.execute(statement, values).fetchall()


@pytest.fixture
def saved(tmp_path):
    with closing(sqlite3.connect(path := tmp_path / "tasks.db")) as database:
        database.executescript(FORMAT_1.read_text())
    return path


def test_a_database_saved_in_format_1_opens_whole(sqlite_url, saved):
    (finished,), (waiting,), (queued,) = sql(saved, "SELECT id FROM mcp_tasks ORDER BY state")
    with connect(sqlite_url) as client:
        answer(client, queued, "Ada")
        for task_id in (waiting, queued):
            answer(client, task_id, "Bob")
        assert [text(until(client, task_id)) for task_id in (finished, waiting, queued)] == [
            f"{word} ('Ada', 'Bob'), {word.upper()}, é, eu dark gold 4" for word in ("Finished", "Waiting", "Queued")
        ]


def test_a_database_in_a_newer_format_is_refused_untouched(sqlite_url, saved):
    sql(saved, "UPDATE mcp_task_format SET version = 2")
    before = saved.read_bytes()
    with pytest.raises(RuntimeError, match="format 2"), connect(sqlite_url):
        pass
    assert saved.read_bytes() == before
    assert list(saved.parent.iterdir()) == [saved]


@pytest.mark.parametrize("newer", ["format", "revision"])
def test_a_task_of_a_newer_release_waits_for_a_worker_that_can_run_it(sqlite_url, saved, caplog, newer):
    [(task_id, data)] = sql(saved, "SELECT id, data FROM mcp_tasks WHERE state = 'working'")
    task = json.loads(data)
    task |= {"format": 2} if newer == "format" else {"request": {**task["request"], "version": "2099-01-01"}}
    sql(saved, "UPDATE mcp_tasks SET data = ? WHERE id = ?", json.dumps(task), task_id)
    with connect(sqlite_url) as client:
        poll(lambda: sql(saved, "SELECT job FROM mcp_tasks WHERE id = ?", task_id), lambda rows: rows[0][0] > 2)
        reply = client.request("tasks/get", {"taskId": task_id})
    assert "newer release" in reply.error["message"] if newer == "format" else reply.result["status"] == "working"
    assert sql(saved, "SELECT revision, data FROM mcp_tasks WHERE id = ?", task_id) == [(1, json.dumps(task))]
    assert caplog.text.count("A newer release") == 1
