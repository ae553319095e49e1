"""Progress, questions, cancelation and commits in a route that runs as a tool."""

import asyncio
from contextlib import asynccontextmanager, suppress
from typing import Annotated

import anyio
import pytest
from fastapi import BackgroundTasks, Depends, FastAPI, Request
from fastapi.responses import JSONResponse
from mcp import Client
from pydantic import BaseModel

from fastapi_mcp_server import Ask, Cancelation, Limits, McpContext, McpRouter, Progress
from fastapi_mcp_server.tasks import MemoryTaskManager
from fastapi_mcp_server.testing import AsyncMcpTestClient
from tests.support.results import SUCCEEDED
from tests.support.servers import serve_in_thread
from tests.support.tasks import start, task_client, text, until

pytestmark = pytest.mark.anyio


class Confirm(BaseModel):
    sure: bool


@pytest.fixture(params=["bare", "middleware"])
def app(request, app):
    if request.param == "middleware":

        @app.middleware("http")
        async def swallow(request, call_next):
            try:
                return await call_next(request)
            except Exception:
                return JSONResponse({"detail": "Internal error, says the middleware."}, 500)

    return app


@pytest.fixture
def log():
    return []


@pytest.fixture(params=["request", "function"])
def transaction(request, log):
    async def transaction():
        try:
            yield
        except Exception as error:
            await asyncio.sleep(0)
            log.append(type(error).__name__)
            raise
        await asyncio.sleep(0)
        log.append("commit")

    return [Depends(transaction, scope=request.param)]


async def test_state_middleware_progress_and_context_are_there(mcp, era):
    @asynccontextmanager
    async def lifespan(app):
        yield {"pool": "open"}

    async def shared():
        yield "once"

    app, seen = FastAPI(lifespan=lifespan), []
    app.include_router(mcp)

    @app.middleware("http")
    async def measure(request, call_next):
        request.state.path = request.url.path
        response = await call_next(request)
        seen.append(request.scope["route"].path)
        return response

    @mcp.expose
    @app.get("/it")
    def it(
        request: Request, progress: Progress, context: McpContext, s: Annotated[str, Depends(shared, scope="lifespan")]
    ):
        progress.report_sync(1)
        return [request.state.pool, request.state.path, context.name, s]

    async with AsyncMcpTestClient(app, protocol_version=era) as client:
        reply = await client.call_tool("it")
    assert reply.structured == {"result": ["open", "/it", "it", "once"]}
    assert [report["progress"] for report in reply.progress] == [1]
    assert "/it" in seen


@pytest.mark.parametrize("caught", [(), BaseException])
async def test_a_question_rolls_back_and_the_answer_commits(app, mcp, era, transaction, log, caught):
    @mcp.expose
    @app.delete("/it", dependencies=transaction)
    def it(ask: Ask):
        with suppress(caught):
            return ask.form("Sure?", Confirm).sure

    answer = {"action": "accept", "content": {"sure": True}}
    async with AsyncMcpTestClient(app, protocol_version=era, answer=lambda question: answer) as client:
        assert (await client.call_tool("it")).structured == {"result": True}
    assert log == ["RoundEnded", "commit"]


async def test_a_refused_question_is_a_clear_error(app, mcp, transaction, log):
    @mcp.expose
    @app.delete("/it", dependencies=transaction)
    async def it(ask: Ask):
        ask.form("Sure?", Confirm)

    async with AsyncMcpTestClient(app, answer=lambda question: {"action": "decline"}) as client:
        reply = await client.call_tool("it")
    assert reply.is_error and "declined" in reply.text
    assert log == ["RoundEnded", "Declined"]


async def test_a_cancel_interrupts_the_route_and_rolls_back(app, mcp, era, transaction, log):
    @mcp.expose
    @app.post("/it", dependencies=transaction)
    async def it(progress: Progress):
        await progress.report(1)
        await asyncio.Event().wait()

    async with AsyncMcpTestClient(app, protocol_version=era) as client:
        call = await client.start("tools/call", {"name": "it"})
        await call.next_message()
        await call.cancel()
        await call.reply()
    assert log == ["Canceled"]


async def test_a_def_route_that_returns_after_its_timeout_does_not_commit(app, mcp, transaction, log):
    @mcp.expose(timeout=0.3)
    @app.post("/it", dependencies=transaction)
    def it(cancelation: Cancelation):
        cancelation.wait_sync(30)

    async with AsyncMcpTestClient(app) as client:
        assert "timed out" in (await client.call_tool("it")).text
    assert log == ["Canceled"]


@pytest.mark.parametrize("scope", ["request", "function"])
async def test_a_timeout_during_the_commit_neither_cuts_it_nor_hides_the_result(app, mcp, log, scope):
    async def slow_commit(cancelation: Cancelation):
        yield
        await asyncio.to_thread(cancelation.wait_sync, 30)
        log.append(cancelation.reason)

    @mcp.expose(timeout=0.5)
    @app.post("/it", dependencies=[Depends(slow_commit, scope=scope)])
    async def it():
        return "done"

    async with AsyncMcpTestClient(app) as client:
        assert (await client.call_tool("it")).text == "done"
    assert log == ["timeout"]


@pytest.mark.parametrize(("error", "detail"), [(KeyError, "Someone was faster."), (OSError, "Internal error")])
async def test_a_commit_that_fails_after_the_response_is_no_success(app, mcp, error, detail):
    app.add_exception_handler(KeyError, lambda request, error: JSONResponse({"detail": "Someone was faster."}, 409))

    def failing_commit():
        yield
        raise error("secret")

    mcp.expose(app.post("/it", dependencies=[Depends(failing_commit)])(lambda: "done"), name="it")
    async with AsyncMcpTestClient(app) as client:
        reply = await client.call_tool("it")
    assert reply.is_error and reply.text.startswith(detail)


async def test_auth_gives_its_connection_back_before_the_route_asks_for_one():
    pool = asyncio.Semaphore(1)

    async def connection():
        async with pool:
            yield

    def who(_=Depends(connection)):
        return "ada"

    mcp, app = McpRouter(auth=who), FastAPI()
    app.include_router(mcp)
    mcp.expose(app.get("/it", dependencies=[Depends(who)])(lambda: "done"), name="it", dependencies=[Depends(who)])
    async with AsyncMcpTestClient(app) as client:
        replies = await asyncio.gather(*(client.call_tool("it") for _ in range(8)))
    assert [reply.text for reply in replies] == ["done"] * 8


async def test_background_tasks_run(app, mcp, log):
    @mcp.expose
    @app.post("/it", status_code=204)
    def it(tasks: BackgroundTasks):
        tasks.add_task(log.append, "sent")

    async with AsyncMcpTestClient(app) as client:
        assert (await client.call_tool("it")).text == SUCCEEDED
    assert log == ["sent"]


@pytest.mark.parametrize("name", ["route", "tool", "tool_with_a_session"])
async def test_a_slow_background_task_lets_other_calls_run(name):
    app, mcp = FastAPI(), McpRouter(limits=Limits(max_running_calls=1))
    began, may_end = asyncio.Event(), asyncio.Event()
    threads = (pool := anyio.to_thread.current_default_thread_limiter()).total_tokens

    async def slow(*_):
        began.set()
        await may_end.wait()

    async def session():
        yield []

    @mcp.expose
    @app.post("/it")
    async def route(tasks: BackgroundTasks):
        tasks.add_task(slow)

    @mcp.tool
    async def tool(tasks: BackgroundTasks):
        tasks.add_task(slow)

    @mcp.tool
    async def tool_with_a_session(tasks: BackgroundTasks, db: Annotated[list, Depends(session)]):
        tasks.add_task(slow, db)

    mcp.add_tool(lambda: "ran", name="quick")
    app.include_router(mcp)
    async with AsyncMcpTestClient(app) as client:
        first = asyncio.create_task(client.call_tool(name))
        await began.wait()
        assert (await client.call_tool("quick")).text == "ran"
        assert pool.total_tokens == threads  # Without a slot, nothing would bound the threads that calls add.
        may_end.set()
        assert not (await first).is_error


@pytest.mark.parametrize("mode", ["legacy", "auto"])
async def test_the_official_client_calls_a_route(app, mcp, mode):
    @mcp.expose
    @app.get("/it/{sure}")
    def it(sure: bool) -> list[Confirm]:
        return [Confirm(sure=sure)]

    with serve_in_thread(app) as url:
        async with Client(f"{url}/mcp", mode=mode) as client:
            result = await client.call_tool("it", {"sure": True})
    assert result.structured_content == {"result": [{"sure": True}]}


def test_a_route_runs_as_a_task(transaction, log):
    mcp, app = McpRouter(name="jobs", auth=lambda: "ada", tasks=MemoryTaskManager()), FastAPI()
    app.include_router(mcp)

    @mcp.expose(task=True)
    @app.post("/jobs/{n}", dependencies=transaction)
    def job(n: int, context: McpContext):
        return f"{context.identity.subject} {n}"

    with task_client(app) as client:
        assert text(until(client, start(client, "job", {"n": 3}))) == "ada 3"
    assert log == ["commit"]
