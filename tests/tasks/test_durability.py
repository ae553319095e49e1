import asyncio
import os
import re
import stat
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx2
import pytest
from dbos import DBOS
from fastapi import FastAPI
from pydantic import BaseModel

from fastapi_mcp_server import Ask, Limits, McpContext, McpRouter
from fastapi_mcp_server.tasks import DurableTaskManager
from fastapi_mcp_server.testing import AsyncMcpTestClient
from tests.support.servers import ROOT, serve_in_process, stop
from tests.support.tasks import APP, KEY, create, outcome, start, task_client, text, until
from tests.tasks.faults import run_faults


class Name(BaseModel):
    name: str


def build(url, **options):
    app, mcp = FastAPI(), McpRouter(tasks=url, **options)
    app.include_router(mcp)

    @mcp.tool(task=True)
    async def greet(greeting: str, ask: Ask, context: McpContext) -> str:
        await context.save_checkpoint(context.checkpoint or "first")
        return f"{greeting} {ask.form('Who?', Name).name}, {context.checkpoint}"

    return app, mcp


def finish(client, task_id):
    task = until(client, task_id, lambda task: task["status"] == "input_required")
    responses = {key: {"action": "accept", "content": {"name": "Ada"}} for key in task["inputRequests"]}
    client.request("tasks/update", {"taskId": task_id, "inputResponses": responses})
    return until(client, task_id)


@pytest.fixture
def env(sqlite_url, tmp_path):
    return {"TASKS_URL": sqlite_url, "JOURNAL": str(tmp_path / "journal")}


@contextmanager
def separate_worker(env):
    process = subprocess.Popen([sys.executable, "-m", "tests.tasks.fault_app"], cwd=ROOT, env={**os.environ, **env})
    try:
        yield process
    finally:
        stop(process)


def stand_in(url, **options):
    """The server of `APP` in this process, which is quicker to start. It is never to run a task."""
    app, mcp = FastAPI(), McpRouter(name="faults", tasks=url, **options)
    mcp.add_tool(lambda always=False: None, name="die", task=True)
    app.include_router(mcp)
    return task_client(app)


def test_a_task_survives_sigkill_and_a_separate_worker_resumes_it(env, sqlite_url):
    env |= {"TAKEOVER_AFTER": "2"}
    with stand_in(DurableTaskManager(sqlite_url, concurrency=0)) as web:
        resumed = start(web, "die")
        with separate_worker(env) as first:
            assert first.wait(60) == -9
        with separate_worker(env) as second:
            assert text(until(web, resumed)) == f"{first.pid} {second.pid}"
    assert second.returncode == 0


def test_a_task_that_keeps_killing_its_worker_fails(env, sqlite_url):
    with stand_in(DurableTaskManager(sqlite_url, concurrency=0)) as web, separate_worker(env) as worker:
        hopeless = start(web, "die", {"always": True})
        assert worker.wait(60) == -9
    with stand_in(DurableTaskManager(sqlite_url, takeover_after=2), limits=Limits(max_task_attempts=1)) as web:
        assert "max_task_attempts" in until(web, hopeless)["error"]["message"]


def test_two_uvicorn_workers_share_an_sqlite_database_and_take_over(env):
    with serve_in_process(APP, workers=2, env={**env, "TAKEOVER_AFTER": "5"}) as server:
        tasks = [create(server.url, "work", seconds=0.1) for _ in range(10)]
        assert {outcome(server.url, task_id)["status"] for task_id in tasks} == {"completed"}
        assert sorted(line.split()[0] for line in Path(env["JOURNAL"]).read_text().splitlines()) == sorted(tasks)
        doomed = None
        while doomed is None:
            with suppress(httpx2.TransportError):
                doomed = create(server.url, "die")
        died, finished = text(outcome(server.url, doomed)).split()
        assert died != finished


@pytest.mark.timeout(300)
@pytest.mark.slow
def test_no_task_is_lost_or_doubled_while_workers_are_killed_and_the_database_restarts(tmp_path):
    figures = run_faults(tmp_path, count=60, kills=2, takeover_after=6)
    assert figures["acknowledged"] == 60
    assert figures["refused"] >= 3
    assert figures["run again after a kill"] > 0
    assert (figures["lost"], figures["with two results"], figures["run again on a healthy worker"]) == (0, 0, 0)


def test_the_key_file_is_private_and_still_opens_tasks_after_a_key_is_configured(sqlite_url, tmp_path):
    with task_client(build(sqlite_url)[0]) as client:
        tasks = [start(client, "greet", {"greeting": "Hi"}) for _ in range(2)]
    for name in ("tasks.db", "tasks.db.key"):
        assert stat.S_IMODE((tmp_path / name).stat().st_mode) == 0o600
    with task_client(build(sqlite_url, secret_key=KEY)[0]) as client:
        assert text(finish(client, tasks[0])) == "Hi Ada, first"
        until(client, tasks[1], lambda task: task["status"] == "input_required")
    (tmp_path / "tasks.db.key").write_text("")
    with pytest.raises(ValueError, match=r"tasks\.db\.key holds no key"), task_client(build(sqlite_url)[0]):
        pass
    (tmp_path / "tasks.db.key").unlink()
    with task_client(build(sqlite_url, secret_key=KEY)[0]) as client:
        assert "MCP_SECRET_KEY" in finish(client, tasks[1])["error"]["message"]


def test_two_routers_share_the_engine_and_not_their_tasks(sqlite_url):
    app, _ = build(sqlite_url)
    other = McpRouter(tasks=sqlite_url, path="/other")
    other.add_tool(lambda: "other", name="job", task=True)
    app.include_router(other)
    with task_client(app, path="/mcp") as client, task_client(app, path="/other") as second:
        task_id = start(second, "job")
        assert text(until(second, task_id)) == "other"
        assert client.request("tasks/get", {"taskId": task_id}).error["code"] == -32602


def test_apps_that_share_a_postgres_database_run_only_their_own_tasks(postgres_url, env):
    with (
        serve_in_process(APP, env={**env, "TASKS_URL": postgres_url, "MCP_SECRET_KEY": KEY}) as server,
        task_client(build(postgres_url, name="another", secret_key=KEY)[0]) as client,
    ):
        theirs = [create(server.url, "work", seconds=0) for _ in range(5)]
        ours = [start(client, "greet", {"greeting": "Hi"}) for _ in range(3)]
        assert {text(finish(client, task_id)) for task_id in ours} == {"Hi Ada, first"}
        assert {outcome(server.url, task_id)["status"] for task_id in theirs} == {"completed"}


def test_an_app_keeps_its_own_dbos_and_a_task_can_start_its_workflows(sqlite_url, tmp_path):
    @DBOS.workflow()
    def double(number):
        return number * 2

    app, mcp = build(sqlite_url)

    @mcp.tool(task=True)
    def delegate() -> str:
        return f"{DBOS.workflow_id} {double(21)}"

    DBOS(config={"name": "the-app", "system_database_url": f"sqlite:///{tmp_path}/own.db", "log_level": "ERROR"})
    DBOS.launch()
    try:
        with task_client(app) as client:
            assert text(until(client, start(client, "delegate"))) == "None 42"
        assert double(2) == 4
    finally:
        DBOS.destroy()


def test_an_app_that_limits_its_dbos_queues_is_told_which_to_add(sqlite_url):
    def serve(*queues):
        DBOS(config={"name": "the-app", "system_database_url": sqlite_url, "log_level": "ERROR"})
        try:
            DBOS.listen_queues(["emails", *queues])
            DBOS.launch()
            with task_client(build(sqlite_url)[0]) as client:
                return text(finish(client, start(client, "greet", {"greeting": "Hi"})))
        finally:
            DBOS.destroy()

    with pytest.raises(RuntimeError, match=r"add '.*' to DBOS\.listen_queues") as refusal:
        serve()
    assert serve(re.search("add '(.*)' to", str(refusal.value))[1]) == "Hi Ada, first"


def test_an_apps_dbos_that_is_not_launched_is_named(sqlite_url):
    DBOS(config={"name": "the-app", "system_database_url": sqlite_url, "log_level": "ERROR"})
    try:
        with pytest.raises(RuntimeError, match="Launch it"), task_client(build(sqlite_url)[0]):
            pass
    finally:
        DBOS.destroy()


@pytest.mark.anyio
async def test_the_default_executor_still_works_after_the_lifespan(sqlite_url):
    async with AsyncMcpTestClient(build(sqlite_url)[0]):
        pass
    assert await asyncio.to_thread(int, "7") == 7
