"""Tasks and the backend behind PgBouncer, and through a PostgreSQL outage, a killed worker and a Redis failover."""

import asyncio
import secrets
import socket
import tempfile
import time
from argparse import ArgumentParser, Namespace
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from os import environ
from pathlib import Path
from typing import Annotated, Any

from fastapi import FastAPI, Header

from fastapi_mcp_server import McpRouter, RateLimit
from tests.support.backends import next_update, worker
from tests.support.databases import left_on_connections, pgbouncer, postgres_server, redis_with_replica
from tests.support.servers import serve_in_process
from tests.support.tasks import FINISHED, poll, post
from tests.tasks.faults import read_runs

from .report import Report
from .visits import expect

APP = "endurance.services:app"
JOURNALING_APP = "tests.tasks.fault_app:app"
WORKERS = 3
OUTAGE = 10
MAX_LOG_LINES = 40


async def _who(user: Annotated[str, Header()]) -> str:
    return user


async def _work(seconds: float) -> str:
    await asyncio.sleep(seconds)
    return "done"


if _url := environ.get("SERVICES_DATABASE_URL"):  # Set in the worker processes.
    app, _mcp = FastAPI(), McpRouter(name="services", auth=_who, backend=_url, tasks=_url)
    _mcp.add_tool(_work, name="work", task=True, rate_limit=RateLimit(10_000))
    app.include_router(_mcp)


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("--tasks", type=int, default=90, help="tasks to run through the pooler")


def run(options: Namespace, report: Report) -> None:
    with postgres_server() as postgres:
        with pgbouncer(postgres) as pooler:
            _behind_a_pooler(pooler.new_database(), options.tasks, report)
        _through_an_outage(postgres, report)
        _past_a_hung_host(postgres.new_database(), report)
    with tempfile.TemporaryDirectory() as folder:
        _after_a_kill(Path(folder), report)
    asyncio.run(report.attempt("after a Redis failover, subscribers refresh and every event arrives", _fail_over()))


def _environment(url: str) -> dict[str, str]:
    return {"SERVICES_DATABASE_URL": url, "MCP_SECRET_KEY": secrets.token_urlsafe(32)}


def _create(server: Any, user: str, seconds: float) -> str:
    params = {"name": "work", "arguments": {"seconds": seconds}}
    return post(server.url, "tools/call", params, {"user": user})["result"]["taskId"]


def _status(server: Any, user: str, task_id: str) -> str | None:
    return post(server.url, "tasks/get", {"taskId": task_id}, {"user": user}).get("result", {}).get("status")


def _completes(server: Any, user: str, task_id: str) -> bool:
    return poll(lambda: _status(server, user, task_id), lambda status: status in FINISHED) == "completed"


def _behind_a_pooler(url: str, count: int, report: Report) -> None:
    env = _environment(url)
    with ExitStack() as stack, ThreadPoolExecutor() as threads:
        servers = list(threads.map(lambda _: stack.enter_context(serve_in_process(APP, env=env)), range(WORKERS)))
        tasks = [_create(servers[number % WORKERS], str(number), 0) for number in range(count)]
        done = sum(_completes(servers[0], str(number), task_id) for number, task_id in enumerate(tasks))
        report.check("every task completes behind PgBouncer", done == count, f"{done} of {count}")

        backlog = [_create(servers[number % WORKERS], "greedy", 60) for number in range(90)]
        began = time.monotonic()
        served = _completes(servers[0], "newcomer", _create(servers[0], "newcomer", 0))
        waited, first = time.monotonic() - began, _status(servers[0], "greedy", backlog[0])
        report.check("a task passes another caller's backlog", served and first == "working", f"in {waited:.2f} s")
    # DBOS subscribes to its own channels, on which nothing is ever sent for tasks.
    left = [found for found in left_on_connections(url) if not found.startswith("dbos_")]
    report.check("nothing is left on the pooler's connections", not left, left)


def _through_an_outage(postgres: Any, report: Report) -> None:
    with serve_in_process(APP, env=_environment(postgres.new_database())) as server:
        tasks = [_create(server, "ada", 2) for _ in range(20)]
        postgres.stop()
        time.sleep(OUTAGE)
        postgres.start()
        report.check("tasks complete after an outage", all(_completes(server, "ada", task_id) for task_id in tasks))
    lines = [line for line in server.log.splitlines() if not line.startswith("INFO:")]
    report.check(f"the outage logs at most {MAX_LOG_LINES} lines", len(lines) <= MAX_LOG_LINES, len(lines))
    for line in lines[:MAX_LOG_LINES]:
        report.note(line[:160])


def _past_a_hung_host(url: str, report: Report) -> None:
    with socket.create_server(("127.0.0.1", 0)) as hung:
        hosts = url.replace("@", f"@127.0.0.1:{hung.getsockname()[1]},")
        with serve_in_process(APP, env=_environment(hosts)) as server:
            params = {"name": "work", "arguments": {"seconds": 0}}
            task = poll(lambda: post(server.url, "tools/call", params, {"user": "ada"}).get("result"), bool)
            report.check("a task completes while the first host hangs", _completes(server, "ada", task["taskId"]))


def _after_a_kill(folder: Path, report: Report) -> None:
    """The tasks are short and many, so that each workflow runs several."""
    (journal := folder / "journal").touch()
    env = {"TASKS_URL": f"sqlite:///{folder}/tasks.db", "JOURNAL": str(journal)}
    with serve_in_process(JOURNALING_APP, env=env) as server:
        tasks = [_create(server, "ada", 0.4) for _ in range(200)]
        finished = [task_id for task_id in tasks[:100] if _completes(server, "ada", task_id)]
        tasks += [_create(server, "ada", 1) for _ in range(30)]
        server.process.kill()
    with serve_in_process(JOURNALING_APP, env=env) as server:
        done = sum(_completes(server, "ada", task_id) for task_id in tasks)
    runs = read_runs(journal)
    report.check("a killed worker loses no task on SQLite", done == len(tasks), f"{done} of {len(tasks)}")
    once = sum(len(runs[task_id]) == 1 for task_id in finished)
    report.check("no task that had finished runs again", once == 100, f"{once} of 100 ran once")


async def _fail_over() -> None:
    items = [f"items://{number}" for number in range(6)]
    async with redis_with_replica() as redis, worker(redis.url, "moved") as one, worker(redis.url, "moved") as other:
        stream = await one.listen(resources=items)
        await asyncio.to_thread(redis.fail_over)
        expect({await next_update(stream) for _ in items} == set(items), "The subscriber was not told to refresh.")
        for number, uri in enumerate(items):
            await other.call_tool("touch", {"item": str(number)})
            expect(await next_update(stream) == uri, uri)
