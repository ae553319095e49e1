import asyncio
import threading
from contextlib import asynccontextmanager
from typing import Annotated

import pytest
from fastapi import BackgroundTasks, Depends, FastAPI, HTTPException, Request, Response
from pydantic import BaseModel

from fastapi_mcp_server import (
    Ask,
    Cancelation,
    InputRequired,
    Limits,
    McpContext,
    McpError,
    McpRouter,
    Progress,
    RateLimit,
    ToolError,
    ToolResult,
)
from fastapi_mcp_server.tasks import DurableTaskManager, MemoryTaskManager
from fastapi_mcp_server.testing import McpTestClient
from tests.support.tasks import poll, start, task_client, text, until
from tests.support.versions import needs_fastapi


class Name(BaseModel):
    name: str


def build(**options):
    app, mcp = FastAPI(), McpRouter(**{"tasks": MemoryTaskManager(), **options})
    app.include_router(mcp)
    return app, mcp


def transaction(log):
    def dependency():
        try:
            yield
        except Exception:
            log.append("rollback")
            raise
        log.append("commit")

    return Depends(dependency)


def answer(client, task, name):
    responses = {key: {"action": "accept", "content": {"name": name}} for key in task["inputRequests"]}
    assert client.request("tasks/update", {"taskId": task["taskId"], "inputResponses": responses}).error is None


def is_asking(task):
    return task["status"] == "input_required"


def test_a_task_reports_progress_asks_and_completes(any_manager):
    app, mcp = build(**any_manager)
    go, log = threading.Event(), []

    @mcp.tool(task=True, dependencies=[transaction(log)])
    def export(rows: int, progress: Progress, ask: Ask) -> Name:
        progress.report_sync(1, total=rows, message="exporting")
        assert go.wait(30)
        return {"name": ask.form("Call it what?", Name).name, "secret": "filtered out"}

    with task_client(app) as client:
        task_id = start(client, "export", {"rows": 3})
        assert until(client, task_id, lambda task: "statusMessage" in task)["statusMessage"] == "exporting (1/3)"
        go.set()
        answer(client, until(client, task_id, is_asking), "Q4")
        assert until(client, task_id)["result"]["structuredContent"] == {"name": "Q4"}
    assert log == ["rollback", "rollback", "commit"]  # The request, the round that asked, and the one that finished.


def test_a_cancel_reaches_the_token_and_rolls_back(any_manager):
    app, mcp = build(**any_manager)
    running, log = threading.Event(), []

    @mcp.tool(task=True, dependencies=[transaction(log)])
    def wait(cancelation: Cancelation) -> str:
        running.set()
        cancelation.wait_sync(30)
        log.append(cancelation.reason)
        return "ignored"

    with task_client(app) as client:
        task_id = start(client, "wait")
        assert running.wait(30)
        client.request("tasks/cancel", {"taskId": task_id})
        task = until(client, task_id)
    assert (task["status"], log) == ("cancelled", ["rollback", "canceled", "rollback"])
    assert "result" not in task


def test_a_shutdown_hands_the_task_back_with_its_checkpoint(any_manager):
    app, mcp = build(**any_manager, limits=Limits(max_task_attempts=1))
    saved = threading.Event()

    @mcp.tool(task=True)
    async def resume(context: McpContext) -> str:
        if context.checkpoint is None:
            await context.save_checkpoint({"row": 7})
            saved.set()
            await asyncio.Event().wait()
        return f"{context.checkpoint['row']} {context.task_id}"

    with task_client(app) as client:
        task_id = start(client, "resume")
        assert saved.wait(30)
    with task_client(app) as client:
        assert text(until(client, task_id)) == f"7 {task_id}"


def test_unfinished_tasks_are_bounded_and_results_expire(any_manager):
    app, mcp = build(**any_manager, limits=Limits(max_tasks_per_caller=2, task_retention=0.5))

    @mcp.tool(task=True)
    def asks(ask: Ask) -> str:
        return ask.form("Who?", Name).name

    with task_client(app) as client:
        first, _ = start(client, "asks"), start(client, "asks")
        refused = client.call_tool("asks")
        assert refused.status_code == 429
        assert "max_tasks_per_caller" in refused.error["message"]
        until(client, first, is_asking)
        client.request("tasks/cancel", {"taskId": first})
        start(client, "asks")
        gone = poll(lambda: client.request("tasks/get", {"taskId": first}), lambda reply: reply.error)
        assert gone.error["code"] == -32602


def test_memory_keeps_the_newest_results():
    app, mcp = build(tasks=MemoryTaskManager(max_results=1))
    mcp.add_tool(lambda: "done", name="job", task=True)
    with task_client(app) as client:
        tasks = [until(client, start(client, "job"))["taskId"] for _ in range(3)]
        assert [bool(client.request("tasks/get", {"taskId": id_}).error) for id_ in tasks] == [True, False, False]


def test_arguments_too_large_to_store_are_refused():
    app, mcp = build(limits=Limits(max_task_bytes=2000))
    mcp.add_tool(lambda note: note, name="job", task=True)
    with task_client(app) as client:
        assert "max_task_bytes" in client.call_tool("job", {"note": "x" * 2000}).text
        assert text(until(client, start(client, "job", {"note": "x"}))) == "x"


def test_no_more_than_the_concurrency_run_at_once():
    app, mcp = build(tasks=MemoryTaskManager(concurrency=1))
    entered, leave = threading.Semaphore(0), threading.Event()

    @mcp.tool(task=True)
    def hold() -> str:
        entered.release()
        return str(leave.wait(30))

    with task_client(app) as client:
        first, second = start(client, "hold"), start(client, "hold")
        assert entered.acquire(timeout=30)
        client.request("tasks/cancel", {"taskId": second})
        leave.set()
        assert text(until(client, first)) == "True"
        assert until(client, second)["status"] == "cancelled"
    assert not entered.acquire(blocking=False)


def test_a_client_without_tasks_gets_a_plain_call_or_a_refusal(app, mcp, era):
    mcp.add_tool(lambda: "plain", name="optional", task=True)
    mcp.add_tool(lambda: "never", name="required", task="required")
    with McpTestClient(app, protocol_version=era) as client:
        assert client.call_tool("optional").text == "plain"
        refused = client.call_tool("required")
    if era == "2026-07-28":
        assert refused.error["data"] == {"requiredCapabilities": {"extensions": {"io.modelcontextprotocol/tasks": {}}}}
    else:
        assert refused.is_error
        assert "tasks" in refused.text


def test_arguments_and_dependencies_are_settled_in_the_request(app, mcp):
    asked = []

    def owner(ticket: int, ask: Ask) -> str:
        if ticket != 1:
            raise HTTPException(404, "No such ticket.")
        return ask.form("Who?", Name).name

    @mcp.tool(task=True)
    def assign(who: Annotated[str, Depends(owner)]) -> str:
        return who

    def reply(question):
        asked.append(question)
        return {"action": "accept", "content": {"name": "Ada"}}

    with task_client(app, answer=reply) as client:
        assert "ticket" in client.call_tool("assign", {"ticket": "x"}).text
        assert client.call_tool("assign", {"ticket": 2}).text == "No such ticket."
        assert text(until(client, start(client, "assign", {"ticket": 1}))) == "Ada"
    assert len(asked) == 1


def test_a_question_that_is_asked_again_gets_a_new_key(app, mcp):
    @mcp.tool(task=True)
    def asks(ask: Ask) -> str:
        return ask.form("Who?", Name).name

    with task_client(app) as client:
        task_id = start(client, "asks")
        first = until(client, task_id, is_asking)
        answer(client, first, 5)
        second = until(client, task_id, is_asking)
        assert first["inputRequests"].keys().isdisjoint(second["inputRequests"])
        answer(client, first, "stale")
        wrong = {"taskId": task_id, "inputResponses": dict.fromkeys(second["inputRequests"], "Ada")}
        assert "must be an object" in client.request("tasks/update", wrong).error["message"]
        answer(client, second, "fresh")
        assert text(until(client, task_id)) == "fresh"


def test_the_explicit_form_works_in_a_task(app, mcp):
    @mcp.tool(task=True)
    def count(context: McpContext) -> str | InputRequired:
        step = context.state or 0
        return str(step) if step == 2 else InputRequired(state=step + 1)

    with task_client(app) as client:
        assert text(until(client, start(client, "count"))) == "2"


def test_failures_of_the_tool_complete_and_failures_of_the_server_fail(app, mcp):
    @mcp.tool(task=True, timeout=0.2)
    async def job(how: str) -> int:
        if how == "slow":
            await asyncio.Event().wait()
        if how == "invalid":
            return "not a number"
        raise {"tool": ToolError("No."), "rpc": McpError(7, "Seven."), "crash": KeyError("secret")}[how]

    with task_client(app) as client:
        ends = {
            how: until(client, start(client, "job", {"how": how}))
            for how in ("tool", "slow", "rpc", "crash", "invalid")
        }
    assert (text(ends["tool"]), ends["tool"]["result"]["isError"]) == ("No.", True)
    assert "timed out" in text(ends["slow"])
    assert (ends["rpc"]["status"], ends["rpc"]["error"]) == ("failed", {"code": 7, "message": "Seven."})
    assert ends["crash"]["error"]["code"] == ends["invalid"]["error"]["code"] == -32603
    assert "secret" not in str(ends["crash"])


def test_a_failed_commit_fails_the_task(app, mcp):
    def commit():
        yield
        raise OSError("disk full")

    mcp.add_tool(lambda: "done", name="job", task=True, dependencies=[Depends(commit)])
    with task_client(app) as client:
        assert until(client, start(client, "job"))["status"] == "failed"


def test_the_sanitizer_sees_task_results_and_the_rate_limit_is_paid_once():
    app, mcp = build(rate_limit=RateLimit(1, per=3600))
    mcp.add_tool(lambda: "secret", name="job", task=True)
    mcp.sanitizer(lambda result, context: ToolResult("clean"))
    with task_client(app) as client:
        assert text(until(client, start(client, "job"))) == "clean"
        assert client.call_tool("job").status_code == 429


@needs_fastapi("0.166")
def test_a_task_has_the_apps_state_path_overrides_handlers_and_background_tasks():
    @asynccontextmanager
    async def lifespan(app):
        yield {"pool": "P"}

    async def shared():
        yield "L"

    def replaced():
        return "original"

    app, mcp, done = FastAPI(lifespan=lifespan), McpRouter(tasks=MemoryTaskManager()), threading.Event()
    app.include_router(mcp, prefix="/t/{tenant:int}")
    app.dependency_overrides[replaced] = lambda: "O"
    app.add_exception_handler(LookupError, lambda request, error: Response("Mapped.", 409))

    @mcp.tool(task=True)
    def job(
        tenant: int,
        request: Request,
        background: BackgroundTasks,
        lifelong: Annotated[str, Depends(shared, scope="lifespan")],
        other: Annotated[str, Depends(replaced)],
        fail: bool = False,
    ) -> str:
        if fail:
            raise LookupError
        background.add_task(done.set)
        return f"{request.state.pool}{lifelong}{other}{tenant + request.path_params['tenant']}"

    with task_client(app, path="/t/4/mcp") as client:
        task_id = start(client, "job")
        assert text(until(client, task_id)) == "PLO8"
        assert done.wait(30)
        assert text(until(client, start(client, "job", {"fail": True}))) == "Mapped."
    with task_client(app, path="/t/5/mcp") as client:
        assert client.request("tasks/get", {"taskId": task_id}).error["code"] == -32602


def test_subscribers_get_each_state_of_their_own_tasks():
    app, mcp = build(subscriptions=True)

    @mcp.tool(task=True)
    def asks(ask: Ask) -> str:
        return ask.form("Who?", Name).name

    def next_with(stream, status):
        while (task := stream.next_message()["params"])["status"] != status:
            pass
        return task

    with task_client(app) as client:
        task_id = start(client, "asks")
        stream = client.start("subscriptions/listen", {"notifications": {"taskIds": [task_id, "f" * 32]}})
        assert stream.next_message()["params"]["notifications"] == {"taskIds": [task_id]}
        answer(client, next_with(stream, "input_required"), "Ada")
        assert text(next_with(stream, "completed")) == "Ada"
    with McpTestClient(app) as client:
        assert client.request("subscriptions/listen", {"notifications": {"taskIds": [task_id]}}).error["code"] == -32021


def test_mistakes_in_the_set_up_are_named():
    app, mcp = build(tasks=None)
    mcp.add_tool(lambda: None, name="job", task=True)
    with pytest.raises(ValueError, match=r"'job'.*tasks="), McpTestClient(app):
        pass
    with pytest.raises(ValueError, match="MCP_SECRET_KEY"):
        McpRouter(name="test", tasks="postgresql://127.0.0.1/none")
    for wrong in (True, MemoryTaskManager):
        with pytest.raises(TypeError, match="tasks="):
            McpRouter(tasks=wrong)


@pytest.mark.parametrize(
    "url",
    [
        "mysql://root:hunter2@127.0.0.1/db",
        "postgresql://root:x@hunter2@127.0.0.1/db",
        "postgresql://root:hunter2/db",
        "sqlite://",
        "sqlite:///:memory:",
        "hunter2",
    ],
)
def test_a_wrong_url_is_refused_without_its_password(url):
    with pytest.raises(ValueError, match="tasks") as refusal:
        DurableTaskManager(url)
    assert "hunter2" not in str(refusal.value)
    assert refusal.value.__context__ is None


@pytest.mark.parametrize("member", ["is_error", "text", "structured"])
def test_a_test_cannot_take_a_task_for_a_finished_call(member):
    app, mcp = build(tasks=MemoryTaskManager())
    mcp.add_tool(lambda: "done", name="job", task=True)
    with task_client(app) as client, pytest.raises(AssertionError, match="has not finished"):
        getattr(client.call_tool("job"), member)
