"""Tasks that a release, or a worker that hangs, could leave stranded."""

import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import psycopg
import sqlalchemy as sa
from dbos import DBOS

from tests.support.servers import serve_in_process
from tests.support.tasks import APP, KEY, create, job_app, outcome, poll, start, task_client, text, until


@contextmanager
def own_dbos(url, version):
    DBOS(config={"name": "the-app", "system_database_url": url, "application_version": version, "log_level": "ERROR"})
    DBOS.launch()
    try:
        yield
    finally:
        DBOS.destroy()


def leave_two_tasks(url):
    """Two that were running when their worker stopped."""
    app, runs = job_app(url, go=threading.Event(), concurrency=2)
    with task_client(app) as client:
        tasks = [start(client, "job") for _ in range(2)]
        poll(lambda: DBOS.list_workflows(), lambda found: len(runs) == 2 <= len(found))
    return tasks


def test_tasks_go_on_when_an_app_with_its_own_dbos_returns_to_an_older_version(sqlite_url):
    with own_dbos(sqlite_url, "1"):
        pass
    with own_dbos(sqlite_url, "2"):
        tasks = leave_two_tasks(sqlite_url)
    with own_dbos(sqlite_url, "1"), task_client(job_app(sqlite_url)[0]) as client:
        assert [text(until(client, task_id)) for task_id in [*tasks, start(client, "job")]] == ["done"] * 3


def test_tasks_go_on_when_a_release_puts_another_router_first(sqlite_url):
    tasks = leave_two_tasks(sqlite_url)
    with task_client(job_app(sqlite_url, ("/new", "/mcp"))[0], path="/mcp") as client:
        assert [text(until(client, task_id)) for task_id in tasks] == ["done"] * 2


def test_a_dead_workers_workflow_is_deleted_when_it_is_old(sqlite_url):
    leave_two_tasks(sqlite_url)
    with (engine := sa.create_engine(sqlite_url)).begin() as database:
        assert database.exec_driver_sql("UPDATE workflow_status SET status = 'PENDING', created_at = 0").rowcount
    engine.dispose()
    with task_client(job_app(sqlite_url, takeover_after=60)[0]):
        poll(lambda: DBOS.list_workflows(end_time="2000-01-01T00:00:00+00:00"), lambda found: not found)


def test_a_task_that_waits_its_turn_is_not_taken_over(sqlite_url, caplog):
    app, runs = job_app(sqlite_url, go=(go := threading.Event()))
    with task_client(app) as client:
        tasks = [start(client, "job") for _ in range(3)]
        go.wait(3.5)  # `takeover_after`, and a few rounds.
        go.set()
        assert [text(until(client, task_id)) for task_id in tasks] == ["done"] * 3
    assert sorted(runs) == sorted(tasks)
    assert "Taking over" not in caplog.text


def test_a_backlog_of_short_tasks_shares_workflows_and_each_runs_once(sqlite_url, monkeypatch):
    workflows, enqueue = [], DBOS.enqueue_workflow_with_options
    monkeypatch.setattr(DBOS, "enqueue_workflow_with_options", lambda *given: workflows.append(enqueue(*given)))
    app, runs = job_app(sqlite_url, go=(go := threading.Event()), concurrency=3, takeover_after=60)
    with task_client(app) as client:
        tasks = [start(client, "job") for _ in range(30)]
        go.set()
        assert [text(until(client, task_id)) for task_id in tasks] == ["done"] * 30
    assert sorted(runs) == sorted(tasks)
    assert len(workflows) < len(tasks)


def test_a_worker_that_freezes_while_it_stores_a_task_does_not_block_the_others(postgres, monkeypatch):
    url, frozen, thaw = postgres.new_database(), threading.Event(), threading.Event()
    execute = psycopg.AsyncClientCursor.execute

    async def freeze_once(cursor, statement, values):
        await execute(cursor, statement, values)
        if "INSERT INTO mcp_tasks" in statement and not frozen.is_set():
            frozen.set()
            thaw.wait(60)

    monkeypatch.setattr(psycopg.AsyncClientCursor, "execute", freeze_once)
    with ThreadPoolExecutor() as threads, task_client(job_app(url, concurrency=0)[0]) as first:
        with task_client(job_app(url, concurrency=0)[0]) as second:
            stuck = threads.submit(start, first, "job")
            try:
                assert frozen.wait(30)
                assert start(second, "job")
            finally:
                thaw.set()
        stuck.exception()


def test_a_paused_worker_loses_its_task_and_works_on_when_it_resumes(postgres, tmp_path):
    journal = tmp_path / "journal"
    journal.touch()
    env = {"TASKS_URL": postgres.new_database(), "JOURNAL": str(journal), "MCP_SECRET_KEY": KEY}
    with serve_in_process(APP, env=env) as paused:
        task_id = create(paused.url, "work", seconds=2)
        poll(journal.read_text, bool)
        paused.process.send_signal(signal.SIGSTOP)
        try:
            with serve_in_process(APP, env=env) as other:
                ending = outcome(other.url, task_id)
        finally:
            paused.process.send_signal(signal.SIGCONT)
        assert text(ending).startswith(f"{other.process.pid}-")
        assert text(outcome(paused.url, create(paused.url, "work", seconds=0))).startswith(f"{paused.process.pid}-")
        assert outcome(paused.url, task_id) == ending


def test_a_process_ends_although_its_database_hangs(postgres):
    env = {"TASKS_URL": postgres.new_database(), "MCP_SECRET_KEY": KEY}
    with serve_in_process(APP, env=env) as server, postgres.frozen():
        server.process.terminate()
        server.process.wait(30)
    assert "Application shutdown complete" in server.log
