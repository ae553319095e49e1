"""One database URL for every setting, also through PgBouncer in transaction mode."""

import logging
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import psycopg
import pytest
import sqlalchemy as sa
from dbos import DBOS
from fastapi.testclient import TestClient

from fastapi_mcp_server import RateLimit
from fastapi_mcp_server._features.tasks.engine import _migration_lock, _new_engine
from fastapi_mcp_server._storage.urls import open_database
from tests.support.databases import POOL_SIZE, left_on_connections, pgbouncer
from tests.support.login import ORIGIN, Host, bearer, build
from tests.support.servers import free_port
from tests.support.tasks import KEY, job_app, start, task_client, text, until


def test_one_pooled_url_serves_logins_tasks_and_the_backend(postgres):
    with pgbouncer(postgres) as pooler:
        direct = pooler.new_database()
        url = direct.replace("postgresql:", "postgresql+asyncpg:").replace("@", f"@127.0.0.1:{free_port()},")
        app = build(None, router={"name": "pooled", "secret_key": KEY, "backend": url})
        app.state.mcp.add_tool(lambda: "done", name="job", read_only=True, task=True, rate_limit=RateLimit(100))
        with TestClient(app, base_url=ORIGIN, follow_redirects=False) as browser:
            host = Host(browser)
            with task_client(app, headers=bearer(host.exchange(host.code()).json())) as client:
                tasks = [start(client, "job") for _ in range(8)]  # psycopg would prepare a statement on its sixth use.
                assert [text(until(client, task_id)) for task_id in tasks] == ["done"] * 8
        # DBOS subscribes to its own channels, on which nothing is ever sent for tasks.
        assert [found for found in left_on_connections(direct) if not found.startswith("dbos_")] == []


def test_workers_that_wait_to_start_leave_the_pooler_a_connection_for_the_one_whose_turn_it_is(postgres):
    def launch(url):
        with ExitStack() as stack:
            stack.callback((engine := _new_engine(open_database(url, "tasks"))).dispose)
            together.wait(30)
            with _migration_lock(engine), psycopg.connect(url) as connection:
                return connection.execute("SELECT 1").fetchone()

    together = threading.Barrier(count := 2 * POOL_SIZE)
    with ThreadPoolExecutor(count) as threads, pgbouncer(postgres) as pooler:
        assert list(threads.map(launch, [pooler.url] * count, timeout=30)) == [(1,)] * count


def test_tasks_can_join_the_sqlite_file_of_the_login_store(sqlite_url):
    with TestClient(build(sqlite_url), base_url=ORIGIN, follow_redirects=False) as browser:
        host = Host(browser)
        headers = bearer(host.exchange(host.code()).json())
    app = build(sqlite_url, router={"tasks": sqlite_url})
    app.state.mcp.add_tool(lambda: "done", name="job", read_only=True, task=True)
    with task_client(app, headers=headers) as client:
        assert text(until(client, start(client, "job"))) == "done"


def test_a_connection_that_is_lost_as_dbos_begins_a_transaction_is_discarded(postgres_url):
    engine = _new_engine(open_database(postgres_url, "tasks"))
    with engine.connect() as connection, psycopg.connect(postgres_url) as admin:
        pid = connection.connection.driver_connection.info.backend_pid
        admin.execute("SELECT pg_terminate_backend(%s, 10000)", [pid])
        with pytest.raises(sa.exc.OperationalError) as caught:
            connection.begin()
    engine.dispose()
    assert caught.value.connection_invalidated


def test_the_retries_of_dbos_are_logged_once_and_on_one_line(sqlite_url):
    handler, logged = logging.Handler(), []
    handler.emit = lambda record: logged.append(handler.format(record))
    with task_client(job_app(sqlite_url)[0]):
        DBOS.logger.addHandler(handler)
        for attempt in range(3):
            DBOS.logger.warning("Attempt %d failed\nIs the server running?", attempt, exc_info=OSError())
        DBOS.logger.warning('Polling: Traceback (most recent call last):\n  File "x"\n    y()\nOSError: down\n')
        DBOS.logger.removeHandler(handler)
    assert logged == ["Attempt 0 failed", "Polling: OSError: down"]
