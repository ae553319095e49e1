"""One database for the backend, tasks and logins, beside the app's own tables."""

import asyncio
import re
import sqlite3
from contextlib import closing

import psycopg
import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from fastapi import Depends, FastAPI
from fastapi.testclient import TestClient

from fastapi_mcp_server import Limits, McpRouter, RateLimit
from fastapi_mcp_server._storage.database import Table
from fastapi_mcp_server._storage.sql_backend import SqlBackend
from fastapi_mcp_server._storage.urls import open_database
from fastapi_mcp_server.auth import AuthorizationServer
from fastapi_mcp_server.backends import MemoryBackend, PostgresBackend, include_name
from fastapi_mcp_server.tasks import DurableTaskManager
from tests.support.apps import app_of
from tests.support.login import ORIGIN, RESOURCE, Host, bearer, browser_user, build
from tests.support.tasks import KEY, start, task_client, text, until

NOTES = Table("mcp_notes_1", "id TEXT PRIMARY KEY, expires DOUBLE PRECISION NOT NULL")


@pytest.fixture(params=["sqlite", "postgres"])
def url(request, tmp_path):
    is_file = request.param == "sqlite"
    return f"sqlite:///{tmp_path}/mcp.db" if is_file else request.getfixturevalue("postgres").new_database()


def proposals(url, **options):
    """What Alembic's autogenerate would do for an app that has no tables."""
    engine = sa.create_engine(url.replace("postgresql:", "postgresql+psycopg:"), poolclass=sa.NullPool)
    with engine.connect() as connection:
        changes = compare_metadata(MigrationContext.configure(connection, opts=options), sa.MetaData())
    return {change[1].name for change in changes if change[0] == "remove_table"}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::sqlalchemy.exc.SAWarning")  # About reflecting DBOS's indexes.
def test_backend_alone_stores_logins_tasks_and_a_tasks_large_result_and_alembic_leaves_them(url):
    def new_app():
        limits = Limits(kept_result_lifetime=1e-6)
        settings = {"name": "one", "backend": url, "secret_key": KEY, "max_result_chars": 1000, "limits": limits}
        app = build(None, router=settings)
        app.state.mcp.add_tool(lambda: "a" * 5000, name="job", read_only=True, task=True, rate_limit=RateLimit(9))
        return app

    with TestClient(app := new_app(), base_url=ORIGIN, follow_redirects=False) as browser:
        headers = bearer(Host(browser).log_in())
        with task_client(app, headers=headers) as client:
            notice = text(until(client, start(client, "job")))
    with task_client(new_app(), headers=headers) as client:
        assert "aaaa" in client.call_tool("read_result", {"result_id": re.search(r'_id="(\w+)"', notice)[1]}).text
    if url.startswith("postgres"):
        assert proposals(url) == set()
        assert {"mcp_tasks", "mcp_logins_1", "workflow_status"} <= proposals(url, include_schemas=True)
        assert proposals(url, include_schemas=True, include_name=include_name) == set()


@pytest.mark.parametrize("backend", [None, MemoryBackend(), "redis://127.0.0.1:1"], ids=["none", "memory", "url"])
def test_tasks_and_logins_ask_for_a_database(backend):
    line = re.escape('backend="sqlite:///mcp.db"')
    mcp = McpRouter(name="x", backend=backend)
    mcp.add_tool(lambda: None, name="job", read_only=True, task=True)
    with pytest.raises(ValueError, match=line), TestClient(app_of(mcp)):
        pass
    with pytest.raises(ValueError, match=line):
        McpRouter(name="x", backend=backend, tasks=DurableTaskManager())
    with pytest.raises(RuntimeError, match=line), TestClient(build(None, router={"name": "x", "backend": backend})):
        pass


def test_logins_find_a_router_whose_auth_only_depends_on_their_bearer(tmp_path):
    app, login = FastAPI(), AuthorizationServer(resource=RESOURCE, user=browser_user)
    app.include_router(login)
    app.include_router(
        McpRouter(name="x", backend=f"sqlite:///{tmp_path}/mcp.db", auth=lambda who=Depends(login.bearer): who)
    )
    with TestClient(app, base_url=ORIGIN) as browser:
        assert Host(browser).register().status_code == 201


@pytest.mark.parametrize(
    "make", [build, lambda url: app_of(McpRouter(name="x", backend=url))], ids=["store", "backend"]
)
def test_a_file_that_cannot_be_used_stops_the_start_and_is_left_as_it_was(tmp_path, monkeypatch, make):
    with closing(sqlite3.connect(file := tmp_path / "app.db")) as connection:
        connection.execute("CREATE TABLE orders (id)")
    before = file.read_bytes()
    for path, cause in [(file, "a SQLite file of its own"), (tmp_path / "no" / "mcp.db", "does not exist")]:
        with pytest.raises(RuntimeError, match=cause), TestClient(make(f"sqlite:///{path}")):
            pass
    assert file.read_bytes() == before
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 34, 1))
    with pytest.raises(RuntimeError, match=r"SQLite 3\.35"), TestClient(make(f"sqlite:///{tmp_path}/mcp.db")):
        pass


@pytest.mark.anyio
async def test_a_transaction_is_whole_fails_alone_and_old_rows_go(url):
    database, add = open_database(url, "test"), "INSERT INTO mcp_notes_1 VALUES (:id, :now + :ttl)"
    work = [(add, "kept", 60), (f"{add}; {add}", "twice", 60), (add, "old", -1)]
    outcomes = await asyncio.gather(
        *(database.execute(NOTES, statement, {"id": id_, "ttl": ttl}) for statement, id_, ttl in work),
        return_exceptions=True,
    )
    assert [isinstance(outcome, ConnectionError) for outcome in outcomes] == [False, True, False]
    await database.sweep(NOTES)
    assert await database.run(NOTES, "SELECT id FROM mcp_notes_1", {}) == [("kept",)]
    await database.close()


@pytest.mark.anyio
async def test_a_table_full_of_ended_sessions_still_holds_a_confirmation(url):
    backend = SqlBackend(open_database(url, "test"), max_entries=10)
    for number in range(30):
        await backend.write(f"session {number}", "ended", "1", 86_400)
        if number == 20:
            await backend.write("confirmation", "offered", "1", 600)
    assert await backend.read("confirmation") == {"offered": "1"}
    assert [bool(await backend.read(f"session {number}")) for number in (15, 25)] == [False, True]
    await backend.close()


def test_a_tasks_large_result_keeps_to_the_bound_of_the_backend(postgres):
    url = postgres.new_database()
    mcp = McpRouter(name="x", backend=PostgresBackend(url, max_entries=200_000), secret_key=KEY, max_result_chars=1000)
    mcp.add_tool(lambda: "a" * 5000, name="job", task=True)
    fill = "INSERT INTO mcp1_records SELECT int4send(n), '{}', extract(epoch FROM now()) + 600 + n * 1e-3"
    with task_client(app_of(mcp)) as client, psycopg.connect(url, autocommit=True) as connection:
        client.call_tool("read_result", {"result_id": "none"})  # So that the table exists.
        connection.execute("SET search_path = fastapi_mcp_server")
        connection.execute(f"{fill} FROM generate_series(1, 100100) AS n")
        until(client, start(client, "job"))
        assert connection.execute("SELECT count(*) FROM mcp1_records").fetchone()[0] > 100_100


@pytest.mark.anyio
async def test_apps_that_a_search_path_keeps_apart_stay_apart(postgres):
    url = postgres.new_database()
    with psycopg.connect(url) as connection:
        connection.execute('CREATE SCHEMA "EU"')
    backends = [PostgresBackend(url + query) for query in ("", '?options=-csearch_path="EU"') * 2]
    assert [await backend.take("key", 1e-6, 1) == 0 for backend in backends] == [True, True, False, False]
    for backend in backends:
        await backend.close()


def test_a_password_can_hold_a_space():
    assert open_database("postgresql+psycopg://app:two words@db/app", "store").options["password"] == "two words"
