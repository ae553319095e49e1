import asyncio

import pytest
from fastapi import Response

from fastapi_mcp_server import Ask, McpError, Progress
from fastapi_mcp_server.client import McpClient, McpProtocolError, McpTimeout
from fastapi_mcp_server.tasks import MemoryTaskManager
from tests.support.client import Name, build, soon, text

pytestmark = pytest.mark.anyio


class Desk:
    def __init__(self):
        self.app, self.mcp = build(tasks=MemoryTaskManager())
        self.started, self.release, self.stopped = asyncio.Event(), asyncio.Event(), asyncio.Event()

        @self.mcp.tool(task=True)
        async def work(progress: Progress) -> str:
            await progress.report(1, total=4, message="step (one)")
            self.started.set()
            try:
                await self.release.wait()
            finally:
                self.stopped.set()
            return "done"


@pytest.fixture
def desk():
    return Desk()


async def test_a_call_follows_its_task_with_progress(desk):
    reports = []

    async def on_progress(*report):
        reports.append(report)
        desk.release.set()

    async with McpClient(desk.app) as client:
        assert text(await client.call_tool("work", on_progress=on_progress)) == "done"
    assert reports == [(1, 4, "step (one)")]


async def test_a_tasks_question_is_answered_once(desk):
    @desk.mcp.tool(task=True)
    def greet(ask: Ask) -> str:
        return ask.form("Who?", Name).name

    answers = [{"name": "Ada"}]
    async with McpClient(desk.app, on_question=lambda question: answers.pop()) as client:
        task_id = await client.start_task("greet")
        assert text(await client.wait_for_task(task_id)) == "Ada"


async def test_another_client_resumes_a_task_that_took_too_long(desk):
    async with McpClient(desk.app, task_timeout=0.05) as first:
        with pytest.raises(McpTimeout) as caught:
            await first.call_tool("work")
        desk.release.set()
        async with McpClient(desk.app, lifespan=False) as second:
            assert text(await second.wait_for_task(caught.value.task_id)) == "done"


async def test_a_task_is_canceled_by_its_id(desk):
    async with McpClient(desk.app) as client:
        task_id = await client.start_task("work")
        await soon(desk.started.wait())
        await client.cancel_task(task_id)
        result = await client.wait_for_task(task_id)
    assert result.is_error and "canceled" in text(result)


async def test_canceling_a_call_cancels_its_task(desk):
    async def on_progress(*report):
        call.cancel()

    async with McpClient(desk.app) as client:
        call = asyncio.create_task(client.call_tool("work", on_progress=on_progress))
        await soon(desk.stopped.wait())
        await asyncio.wait([call])
        assert call.cancelled()


async def test_a_failed_or_unknown_task_is_a_protocol_error(desk):
    @desk.mcp.tool(task=True)
    async def refuse():
        raise McpError(4711, "No.")

    async with McpClient(desk.app) as client:
        with pytest.raises(McpProtocolError) as caught:
            await client.call_tool("refuse")
        assert caught.value.code == 4711
        with pytest.raises(McpProtocolError, match="Unknown task"):
            await client.wait_for_task("nothing")


async def test_without_tasks_the_result_comes_at_once(desk):
    desk.release.set()
    async with McpClient(desk.app, tasks=False) as client:
        assert text(await client.start_task("work")) == "done"


async def test_a_failed_poll_is_not_the_end(desk):
    outages = [Response(status_code=503)]

    async def app(scope, receive, send):
        is_down = outages and (b"mcp-method", b"tasks/get") in scope.get("headers", ())
        await (outages.pop() if is_down else desk.app)(scope, receive, send)

    desk.release.set()
    async with McpClient(app) as client:
        assert text(await client.call_tool("work")) == "done"
    assert not outages
