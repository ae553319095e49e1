"""One caller's backlog does not delay another caller's task."""

import asyncio
import threading
import time

import pytest
from fastapi import FastAPI

from fastapi_mcp_server import McpContext, McpRouter
from fastapi_mcp_server.tasks import DurableTaskManager, MemoryTaskManager
from tests.support.callers import who
from tests.support.tasks import poll, task_client


@pytest.fixture(params=["memory", "sqlite"])
def server(request, sqlite_url):
    """Eight slots. Gives a function that creates tasks, the callers whose tasks have started, and a semaphore.

    Each release of the semaphore lets one task finish.
    """
    durable = request.param == "sqlite"
    manager = DurableTaskManager(sqlite_url, concurrency=8) if durable else MemoryTaskManager(concurrency=8)
    app, mcp, started, finish = FastAPI(), McpRouter(tasks=manager, auth=who), [], threading.Semaphore(0)

    @mcp.tool(task=True)
    async def hold(context: McpContext) -> None:
        started.append(context.identity.subject)
        while not finish.acquire(blocking=False):  # noqa: ASYNC110  Another thread releases the semaphore.
            await asyncio.sleep(0.02)

    def create(user, count=1):
        for _ in range(count):
            assert client.call_tool("hold", headers={"user": user}).result["taskId"]

    app.include_router(mcp)
    with task_client(app) as client:
        yield create, started, finish


def test_a_newcomer_starts_at_once_and_does_not_wait_for_the_backlog(server):
    create, started, finish = server
    create("greedy", 60)
    poll(lambda: len(started), lambda count: count >= 7)
    create("newcomer", 3)
    poll(lambda: len(started), lambda count: count >= 8)
    assert started == ["greedy"] * 7 + ["newcomer"]

    time.sleep(1)  # After which a caller's turn ends with its task.
    finish.release(8)
    poll(lambda: started.count("newcomer"), lambda count: count > 1)
    assert started.count("greedy") <= 14


def test_callers_with_one_task_each_fill_every_slot(server):
    create, started, _ = server
    for number in range(8):
        create(str(number))
    poll(lambda: len(started), lambda count: count == 8)
    assert sorted(started) == list("01234567")
