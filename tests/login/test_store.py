"""SQLite and PostgreSQL: races, outages, bounds and the stored format."""

import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import psycopg
import pytest

from fastapi_mcp_server._features.login import grants, passwords
from tests.support.databases import PASSWORD, postgres_server
from tests.support.login import bearer, check_password, error_of
from tests.support.tasks import poll


@pytest.fixture(scope="module")
def postgres():
    with postgres_server() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgres"])
def store(request, store):
    return store if request.param == "sqlite" else request.getfixturevalue("postgres").new_database()


on_postgres = pytest.mark.parametrize("store", ["postgres"], indirect=True)
on_sqlite = pytest.mark.parametrize("store", ["sqlite"], indirect=True)


def execute(store, statement):
    if store.startswith("sqlite"):
        with closing(sqlite3.connect(store.removeprefix("sqlite:///"), isolation_level=None)) as connection:
            return connection.execute(statement).fetchall()
    with psycopg.connect(store, autocommit=True) as connection:
        connection.execute("SET search_path = public, fastapi_mcp_server")
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else []


def together(workers, action):
    barrier = threading.Barrier(len(workers))

    def run(worker):
        barrier.wait(30)
        return action(worker)

    with ThreadPoolExecutor(len(workers)) as pool:
        return list(pool.map(run, workers))


def test_workers_start_together_use_a_code_once_and_all_refresh(serve, store):
    if store.startswith("postgres"):  # The strictest isolation, in which a statement that loses a race fails.
        execute(store, f"ALTER DATABASE {store.rpartition('/')[2]} SET default_transaction_isolation = serializable")
    workers = [serve() for _ in range(3)]
    assert together(workers, lambda worker: worker.register().status_code) == [201] * 3
    host, client = workers[0], {"client_id": workers[0].client_id}
    code, tokens = host.code(), host.log_in()
    assert sorted(together(workers * 2, lambda each: each.exchange(code, **client).status_code)) == [200] + [400] * 5
    racers = together(workers * 2, lambda each: each.refresh(tokens, **client).json())
    assert all(host.works(each) and host.works(host.refresh(each).json()) for each in racers)


def test_no_secret_is_stored_and_the_table_stays_bounded(serve, store, wait, monkeypatch):
    monkeypatch.setattr(grants.GrantRecord, "max_per_owner", 2)
    monkeypatch.setattr(grants, "_MAX_TOKENS", 3)
    host = serve()
    oldest, _, code = host.log_in(), host.log_in(), host.code()
    chain = [host.exchange(code).json()]
    for _ in range(3):
        chain.append(host.refresh(chain[-1]).json())
    assert [host.works(tokens) for tokens in (oldest, *chain)] == [False, False, True, True, True]
    stored = str(execute(store, "SELECT * FROM mcp_logins_1"))
    secrets = [code, chain[-1]["access_token"].split("_")[2], *chain[-1]["refresh_token"].split("_")[2:]]
    assert not any(secret[:32] in stored for secret in secrets)
    wait(3 * 365 * 24 * 3600)
    host.register()
    assert execute(store, "SELECT kind FROM mcp_logins_1") == [("client",)]


def test_what_format_1_stored_still_opens(serve, store, monkeypatch):
    dump = Path(__file__).with_name("format_1.sql").read_text()
    saved = dict(line.split()[1:] for line in dump.splitlines() if line.startswith("-- "))
    for statement in dump.split(";\n")[:-1]:
        execute(store, statement)
    monkeypatch.setattr(time, "time", lambda: float(saved["time"]))
    host = serve()
    host.client_id = saved["client_id"]
    assert host.text(saved, "whoami") == "ada read write"
    assert host.works(host.refresh(saved).json())
    assert host.works(host.exchange(saved["code"]).json())
    assert host.authorize().status_code == 200
    assert host.text(saved, "write") == "written"
    assert [(grant.host, grant.read_only) for grant in host.run("grants", "ada")] == [("Host (host.example)", False)]
    guarded = serve(password=check_password)
    monkeypatch.setattr(passwords, "_MAX_FROM_ANYWHERE", 10)  # The stored count.
    assert guarded.decide(guarded.authorize(), username="bob", password="right").status_code == 429


def breaker_of(host):
    return host.http.app.state.login._settings.store.database.breaker


def assert_unavailable(host, tokens):
    for response in (host.me(tokens), host.call(tokens, "whoami"), host.refresh(tokens), host.register()):
        assert (response.status_code, response.headers["retry-after"]) == (503, "1")
        assert "www-authenticate" not in response.headers
    assert host.authorize().status_code == 503


@on_postgres
def test_postgres_that_is_down_or_hangs_gives_503_and_logins_survive(serve, postgres, caplog, monkeypatch):
    host = serve()
    tokens = host.log_in()
    with postgres.frozen(), monkeypatch.context() as patch:
        patch.setattr(breaker_of(host), "timeout", 0.05)
        assert_unavailable(host, tokens)
    postgres.stop()
    try:
        assert_unavailable(host, tokens)
        started_meanwhile = serve()
        started_meanwhile.client_id = host.client_id
        assert_unavailable(started_meanwhile, tokens)
    finally:
        postgres.start()
    assert host.works(poll(lambda: host.refresh(tokens), lambda response: response.status_code != 503).json())
    assert ("The `store` failed" in caplog.text, PASSWORD in caplog.text) == (True, False)


def test_a_refresh_that_was_stored_but_never_answered_logs_nobody_out(host, wait):
    held = host.log_in()
    host.refresh(held).raise_for_status()
    wait(3600)
    assert host.works(host.refresh(held).json())


@on_sqlite
def test_a_locked_file_still_checks_tokens_and_a_broken_one_gives_503(serve, tmp_path, monkeypatch):
    host = serve()
    tokens = host.log_in()
    assert (tmp_path / "logins.db").stat().st_mode & 0o077 == 0
    monkeypatch.setattr(breaker_of(host), "timeout", 0.05)
    with closing(sqlite3.connect(tmp_path / "logins.db")) as writer:
        writer.execute("BEGIN EXCLUSIVE")
        assert host.http.get("/me", headers=bearer(tokens)).status_code == 200
        assert error_of(host.refresh(tokens)) == (503, "temporarily_unavailable")
    (tmp_path / "broken.db").write_text("not a database" * 100)
    broken = serve(store=f"sqlite:///{tmp_path}/broken.db")
    broken.client_id = host.client_id
    assert_unavailable(broken, tokens)


@on_postgres
def test_a_url_may_name_a_driver_and_several_hosts(serve, store, postgres):
    here = f"127.0.0.1:{postgres.port}"
    url = store.replace("postgresql://", "postgresql+asyncpg://").replace(here, f"{here},{here}")
    assert serve().works(serve(store=f"{url}?target_session_attrs=read-write").log_in())
