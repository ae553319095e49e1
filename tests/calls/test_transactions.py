"""A real SQLite transaction, held by a `yield` dependency, around each way that a call can end."""

import asyncio
import math
import sqlite3
import threading
from contextlib import closing
from typing import Annotated

import anyio
import pytest
from fastapi import BackgroundTasks, Depends, FastAPI, HTTPException
from pydantic import BaseModel

from fastapi_mcp_server import Cancelation, Canceled, Limits, McpError, McpRouter, Progress, ToolError, ToolResult
from fastapi_mcp_server.testing import AsyncMcpTestClient, McpTestClient

WAIT = 30


class Database:
    def __init__(self, path):
        self.path = path
        self.events = []
        self.errors = []
        self.closed = threading.Event()
        with closing(self.connect()) as connection:
            connection.execute("create table parents (id integer primary key)")
            connection.execute("create table notes (text, parent references parents deferrable initially deferred)")

    def connect(self):
        connection = sqlite3.connect(self.path, check_same_thread=False)
        connection.execute("pragma foreign_keys = on")
        connection.execute("pragma synchronous = off")
        return connection

    @property
    def notes(self):
        with closing(self.connect()) as connection:
            return [text for (text,) in connection.execute("select text from notes")]

    def end(self, connection, error=None):
        try:
            if error is None:
                connection.commit()
                self.events.append("commit")
            else:
                connection.rollback()
                self.errors.append(error)
                self.events.append("rollback")
        finally:
            connection.close()
            self.closed.set()

    def blocking(self):
        connection = self.connect()
        try:
            yield connection
        except Exception as error:
            self.end(connection, error)
            raise
        self.end(connection)

    async def awaiting(self):
        """Waits during teardown, as an async driver does, so that a cancelation that leaks into it shows."""
        connection = self.connect()
        try:
            yield connection
        except Exception as error:
            await asyncio.sleep(0.001)
            self.end(connection, error)
            raise
        await asyncio.sleep(0.001)
        self.end(connection)


def write(db, parent=None):
    db.execute("insert into notes values ('hello', ?)", [parent])


@pytest.fixture
def database(tmp_path):
    return Database(tmp_path / "notes.db")


@pytest.fixture(params=["blocking", "awaiting"])
def get_db(request, database):
    return getattr(database, request.param)


@pytest.fixture
def Db(get_db):
    return Annotated[sqlite3.Connection, Depends(get_db)]


def call(app, name="work", **options):
    with McpTestClient(app, timeout=WAIT, **options) as client:
        return client.call_tool(name)


@pytest.mark.parametrize("scope", ["request", "function"])
def test_success_commits_before_the_reply(mcp, app, database, get_db, scope, era):
    @mcp.tool
    def work(db=Depends(get_db, scope=scope)) -> str:
        write(db)
        return "saved"

    with McpTestClient(app, protocol_version=era) as client:
        message = client.start("tools/call", {"name": "work"}).next_message()
        assert database.notes == ["hello"]
    assert message["result"]["content"][0]["text"] == "saved"


@pytest.mark.parametrize("error", [RuntimeError("boom"), ToolError("no"), HTTPException(409), McpError(7, "no")])
def test_an_exception_reaches_the_dependency_and_rolls_back(mcp, app, database, Db, error):
    @mcp.tool
    def work(db: Db) -> None:
        write(db)
        raise error

    reply = call(app)
    assert reply.error or reply.is_error
    assert (database.notes, database.errors) == ([], [error])


class Note(BaseModel):
    text: str
    weight: float = 0


@pytest.mark.parametrize("value", [{"text": 7}, None, {"text": "a", "weight": math.nan}, {"text": "\ud800"}], ids=ascii)
def test_an_invalid_result_rolls_back(mcp, app, database, Db, value):
    @mcp.tool
    async def work(db: Db) -> Note:
        write(db)
        return value

    reply = call(app)
    assert reply.is_error and "invalid" in reply.text
    assert (database.notes, database.events) == ([], ["rollback"])


def test_an_error_result_rolls_back(mcp, app, database, Db):
    @mcp.tool
    def work(db: Db) -> ToolResult:
        write(db)
        return ToolResult("Not today.", is_error=True)

    assert call(app).text == "Not today."
    assert (database.notes, database.events) == ([], ["rollback"])


def test_a_failed_commit_is_an_error(mcp, app, database, Db, era, caplog):
    @mcp.tool
    def work(db: Db) -> str:
        write(db, parent=404)
        return "saved"

    reply = call(app, protocol_version=era)
    assert reply.is_error and b"saved" not in reply.body
    assert database.notes == []
    assert "FOREIGN KEY" in caplog.text


def test_a_failed_commit_of_the_endpoints_dependency_is_an_error(database, get_db, Db):
    mcp, app, ran = McpRouter(dependencies=[Depends(get_db)]), FastAPI(), []
    app.include_router(mcp)

    @mcp.tool
    async def work(db: Db, progress: Progress, tasks: BackgroundTasks) -> str:
        write(db, parent=404)
        tasks.add_task(ran.append, "mail")
        await progress.report(1)
        return "saved"

    assert call(app).is_error
    assert (database.notes, ran) == ([], [])


def test_a_timeout_interrupts_an_async_handler_and_rolls_back(mcp, app, database, Db):
    @mcp.tool(timeout=0.3)
    async def work(db: Db) -> None:
        write(db)
        await anyio.sleep_forever()

    reply = call(app)
    assert reply.is_error and "timed out" in reply.text
    assert (database.notes, database.events) == ([], ["rollback"])
    assert isinstance(database.errors[0], Canceled) and database.errors[0].reason == "timeout"


def test_a_def_handler_that_returns_after_its_timeout_rolls_back(mcp, app, database, Db):
    @mcp.tool(timeout=0.3)
    def work(db: Db, cancelation: Cancelation) -> str:
        write(db)
        cancelation.wait_sync(WAIT)
        return "saved"

    assert "timed out" in call(app).text
    assert (database.notes, database.events) == ([], ["rollback"])


def test_a_handler_that_swallows_its_interruption_rolls_back(mcp, app, database, Db):
    @mcp.tool(timeout=0.3)
    async def work(db: Db) -> str:
        write(db)
        try:
            await anyio.sleep_forever()
        except BaseException:
            return "saved"

    assert "timed out" in call(app).text
    assert (database.notes, database.events) == ([], ["rollback"])


@pytest.mark.parametrize("kind", ["async", "def"])
def test_a_cancel_rolls_back(mcp, app, database, Db, era, kind):
    @mcp.tool(name="async")
    async def awaits(db: Db, progress: Progress) -> None:
        write(db)
        await progress.report(1)
        await anyio.sleep_forever()

    @mcp.tool(name="def")
    def blocks(db: Db, progress: Progress, cancelation: Cancelation) -> None:
        write(db)
        progress.report_sync(1)
        cancelation.wait_sync(WAIT)

    with McpTestClient(app, protocol_version=era) as client:
        running = client.start("tools/call", {"name": kind})
        running.next_message()
        running.cancel()
        assert len(running.reply().messages) == 1
    assert (database.notes, database.events) == ([], ["rollback"])
    assert database.errors[0].reason == ("disconnected" if era == "2026-07-28" else "canceled")


def test_a_cancel_while_a_later_dependency_is_set_up_lets_teardown_finish(mcp, app, database, Db):
    async def slow(db: Db, progress: Progress):
        write(db)
        await progress.report(1)
        await anyio.sleep_forever()

    @mcp.tool(dependencies=[Depends(slow)])
    async def work() -> None:
        database.events.append("handler")

    with McpTestClient(app) as client:
        running = client.start("tools/call", {"name": "work"})
        running.next_message()
        running.cancel()
        running.reply()
    assert (database.notes, database.events) == ([], ["rollback"])


def test_a_timeout_in_the_queue_lets_the_endpoints_teardown_finish(database, get_db):
    mcp, app = McpRouter(dependencies=[Depends(get_db)], limits=Limits(max_running_calls=1)), FastAPI()
    app.include_router(mcp)

    @mcp.tool
    async def hold(progress: Progress) -> None:
        await progress.report(1)
        await anyio.sleep_forever()

    mcp.add_tool(lambda: None, name="queued", timeout=0.05)
    with McpTestClient(app) as client:
        client.start("tools/call", {"name": "hold"}).next_message()
        assert "timed out" in client.call_tool("queued").text
        assert database.events == ["rollback"]


def test_a_dependency_that_is_in_its_thread_at_a_cancel_is_torn_down(mcp, app, database):
    def slow(progress: Progress, cancelation: Cancelation):
        progress.report_sync(1)
        cancelation.wait_sync(WAIT)
        yield from database.blocking()

    @mcp.tool(dependencies=[Depends(slow)])
    async def work() -> None:
        database.events.append("handler")

    with McpTestClient(app) as client:
        running = client.start("tools/call", {"name": "work"})
        running.next_message()
        running.cancel()
        running.reply()
        assert database.events == ["rollback"]


def test_a_disconnect_does_not_cut_a_commit_short(mcp, app, database):
    committing, gone = threading.Event(), threading.Event()

    async def slow_commit():
        connection = database.connect()
        yield connection
        committing.set()
        await anyio.to_thread.run_sync(gone.wait, WAIT)
        await asyncio.sleep(0.05)
        database.end(connection)

    @mcp.tool
    async def work(db=Depends(slow_commit)) -> None:
        write(db)

    with McpTestClient(app) as client:
        running = client.start("tools/call", {"name": "work"})
        assert committing.wait(WAIT)
        running.disconnect()
        gone.set()
        running.reply()
    assert database.notes == ["hello"]


def test_a_commit_may_outlast_the_timeout(mcp, app, database):
    async def slow_commit():
        connection = database.connect()
        yield connection
        await asyncio.sleep(0.4)
        database.end(connection)

    @mcp.tool(timeout=0.3)
    async def work(db=Depends(slow_commit)) -> str:
        write(db)
        return "saved"

    assert call(app).text == "saved"
    assert database.notes == ["hello"]


def test_a_stuck_thread_delays_teardown_but_not_the_reply(mcp, app, database, get_db):
    release = threading.Event()

    @mcp.tool(timeout=0.3)
    def work(db=Depends(get_db)) -> None:
        release.wait(WAIT)
        write(db)
        database.events.append("thread ended")

    with McpTestClient(app) as client:
        running = client.start("tools/call", {"name": "work"})
        assert "timed out" in running.next_message()["result"]["content"][0]["text"]
        assert database.events == []
        release.set()
        assert len(running.reply().messages) == 1
    assert (database.notes, database.events) == ([], ["thread ended", "rollback"])


@pytest.mark.anyio
async def test_a_server_that_cancels_the_request_does_not_tear_down_under_the_thread(mcp, app, database, Db):
    """uvicorn cancels the tasks of requests when its graceful shutdown runs out of time."""
    tasks, release = [], threading.Event()

    async def note_task():
        tasks.append(asyncio.current_task())

    @mcp.tool(dependencies=[Depends(note_task)])
    def work(db: Db, progress: Progress) -> None:
        write(db)
        progress.report_sync(1)
        release.wait(WAIT)
        database.events.append("thread ended")

    async with AsyncMcpTestClient(app) as client:
        await (await client.start("tools/call", {"name": "work"})).next_message()
        tasks[0].cancel()
        await asyncio.wait(tasks, timeout=0.1)
        release.set()
        await asyncio.wait(tasks, timeout=WAIT)
    assert (database.notes, database.events) == ([], ["thread ended", "rollback"])


def test_a_dependency_that_swallows_the_exception_does_not_make_a_success(mcp, app):
    def swallow():
        try:
            yield
        except ToolError:
            return

    @mcp.tool(dependencies=[Depends(swallow)])
    def work() -> None:
        raise ToolError("It failed.")

    assert call(app).is_error


def test_resources_and_prompts_roll_back_too(mcp, app, database, Db):
    @mcp.resource("notes://new")
    def resource(db: Db) -> Note:
        write(db)
        return {"text": 7}

    @mcp.prompt
    def prompt(db: Db):
        write(db)
        return object()

    with McpTestClient(app) as client:
        assert client.read_resource("notes://new").error["code"] == -32603
        assert client.get_prompt("prompt").error["code"] == -32603
    assert (database.notes, database.events) == ([], ["rollback", "rollback"])
