"""One caller's backlog does not delay another caller's task."""

import asyncio
import threading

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


def test_a_newcomer_starts_at_once_and_a_free_slot_goes_to_the_caller_with_the_fewest(server):
    create, started, finish = server
    create("greedy", 12)
    poll(lambda: len(started), lambda count: count >= 7)
    create("newcomer", 3)
    poll(lambda: len(started), lambda count: count >= 8)
    assert started == ["greedy"] * 7 + ["newcomer"]

    finish.release(2)
    poll(lambda: len(started), lambda count: count >= 9)
    assert started[8] == "newcomer"


def test_callers_with_one_task_each_fill_every_slot(server):
    create, started, _ = server
    for number in range(8):
        create(str(number))
    poll(lambda: len(started), lambda count: count == 8)
    assert sorted(started) == list("01234567")
