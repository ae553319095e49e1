"""The `Tools` dependency. The child comes from each source in turn, wherever its source could matter."""

import asyncio
import threading
from contextlib import suppress
from contextvars import ContextVar
from typing import Annotated

import anyio
import pytest
from fastapi import BackgroundTasks, Depends, FastAPI, Request
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from pydantic import BaseModel, SecretStr

from fastapi_mcp_server import Argument, Ask, Limits, RateLimit, ToolError, Tools
from fastapi_mcp_server.auth import Identity
from tests.support.callers import is_staff, who
from tests.support.questions import YES, User
from tests.support.sources import NOTE, SAVED, hang, listed, only, refuse, report, save
from tests.support.versions import needs_fastapi
from tests.support.waiting import until

pytestmark = pytest.mark.anyio


async def relay(name: str, arguments: dict, tools: Tools) -> dict:
    """Call a tool, and report its value or its error."""
    try:
        return {"value": await tools.call(name, arguments)}
    except ToolError as error:
        return {"error": str(error)}


async def relayed(client, name, arguments=None, **headers):
    return (await client.call_tool("relay", {"name": name, "arguments": arguments or {}}, headers=headers)).structured


def transaction(steps, label):
    async def dependency():
        try:
            yield
        except Exception:
            steps.append(f"{label} rolled back")
            raise
        steps.append(f"{label} committed")

    return Depends(dependency)


class Slow:
    """The tool `slow`, which writes only once it is released."""

    def __init__(self, bench):
        self.started, self.release = asyncio.Event(), asyncio.Event()

        @bench.mcp.tool(dependencies=[transaction(bench.reached, "child")])
        async def slow() -> None:
            self.started.set()
            await self.release.wait()
            bench.reached.append("written")


@pytest.mark.parametrize("kind", ["async def", "def", "route", "dependency"])
async def test_a_tool_builds_on_two_others(bench, kind):
    async def async_def(tools: Tools) -> str:
        rows = (await tools.call("report", {"size": 3}))["rows"]
        return (await tools.call("save", {**NOTE, "text": rows[-1]}))["text"]

    def plain_def(tools: Tools) -> str:
        rows = tools.call_sync("report", {"size": 3})["rows"]
        return tools.call_sync("save", {**NOTE, "text": rows[-1]})["text"]

    async def dependent(text: Annotated[str, Depends(async_def)]) -> str:
        return text

    bench.offer(report)
    bench.offer(save)
    if kind == "route":
        bench.mcp.expose(bench.app.post("/parent")(async_def), name="parent")
    else:
        bench.mcp.add_tool({"async def": async_def, "def": plain_def, "dependency": dependent}[kind], name="parent")
    async with bench.connect() as client:
        assert not (await listed(client))["parent"]["inputSchema"].get("properties")
        assert (await client.call_tool("parent")).text == "row 2"
    assert bench.reached == [{"size": 3}, {**SAVED, "text": "row 2"}]
    assert bench.records == [("report", "complete"), ("save", "complete"), ("parent", "complete")]


@only("function", "route")
@pytest.mark.parametrize("value", [3, "text", None, [1, 2], {"result": 1}, True], ids=repr)
async def test_the_value_is_the_plain_one_in_both_eras(bench, value, era):
    async def child():
        return value

    child.__annotations__["return"] = None if value is None else type(value)
    if bench.source == "route":
        bench.mcp.expose(bench.app.get("/child")(child))
    else:
        bench.mcp.add_tool(child)
    bench.mcp.add_tool(relay)
    async with bench.connect(protocol_version=era) as client:
        assert await relayed(client, "child") == {"value": value}


async def test_a_large_value_arrives_whole(bench):
    bench.offer(report, max_result_chars=1000)
    bench.mcp.add_tool(relay)
    async with bench.connect() as client:
        assert len((await relayed(client, "report", {"size": 500}))["value"]["rows"]) == 500


async def test_a_failure_is_a_tool_error_that_says_why(bench):
    bench.offer(save)
    bench.offer(refuse)
    bench.mcp.add_tool(relay)
    async with bench.connect() as client:
        assert "The folder is locked." in (await relayed(client, "refuse"))["error"]
        assert "text" in (await relayed(client, "save", {"folder": "home"}))["error"]
        assert "gone" in (await relayed(client, "gone"))["error"]
    assert bench.reached == ["refuse"]


@only("function")
async def test_a_childs_crash_keeps_its_details_on_the_server(bench):
    @bench.mcp.tool
    async def crash() -> None:
        raise OSError("/var/lib/private")

    bench.mcp.add_tool(relay)
    async with bench.connect() as client:
        assert "private" not in (await relayed(client, "crash"))["error"]


async def test_the_child_has_its_own_scopes_visibility_and_rate_limit(bench):
    bench.offer(save, scopes=["write"], rate_limit=RateLimit(1, per=3600))
    bench.offer(report, visible=is_staff)
    bench.mcp.add_tool(relay)
    async with bench.connect() as client:
        assert "write" in (await relayed(client, "save", NOTE))["error"]
        assert "error" in await relayed(client, "report")
        assert bench.reached == []
        assert await relayed(client, "save", NOTE, scopes="write") == {"value": SAVED}
        assert "error" in await relayed(client, "save", NOTE, scopes="write")
        assert (await client.call_tool("save", NOTE, headers={"scopes": "write"})).status_code == 429
        assert "value" in await relayed(client, "report", user="staff")
    assert bench.reached == [SAVED, {"size": 2}]


async def test_an_internal_tool_runs_as_the_same_caller_with_its_published_arguments(bench):
    async def subject(caller: Annotated[Identity, Depends(who)]):
        return caller.subject

    arguments = {"folder": Argument(value=Depends(subject)), "text": Argument(name="words")}
    bench.offer(save, internal=True, arguments=arguments)
    bench.mcp.add_tool(relay)
    async with bench.connect() as client:
        assert await relayed(client, "save", {"words": "Buy tea"}, user="bob") == {"value": {**SAVED, "folder": "bob"}}


async def test_interceptors_surround_the_child_too(bench):
    @bench.mcp.interceptor
    async def record(context, call_next):
        bench.reached.append(context.name)
        return await call_next()

    bench.offer(save)
    bench.mcp.add_tool(relay)
    async with bench.connect() as client:
        await relayed(client, "save", NOTE)
    assert bench.reached == ["relay", "save", SAVED]


@only("function")
async def test_each_call_has_its_own_transaction_from_one_dependency(bench):
    async def session():
        written = []
        try:
            yield written
        except Exception:
            bench.reached.append(("rolled back", *written))
            raise
        bench.reached.append(("committed", *written))

    @bench.mcp.tool
    async def write(row: str, db: Annotated[list, Depends(session)]) -> None:
        db.append(row)
        if row == "bad":
            raise ToolError("A bad row.")

    @bench.mcp.tool
    async def parent(tools: Tools, db: Annotated[list, Depends(session)]) -> None:
        db.append("own")
        await tools.call("write", {"row": "good"})
        await tools.call("write", {"row": "bad"})

    async with bench.connect() as client:
        reply = await client.call_tool("parent")
    assert reply.is_error and "A bad row." in reply.text
    assert bench.reached == [("committed", "good"), ("rolled back", "bad"), ("rolled back", "own")]


@needs_fastapi("0.142")
async def test_the_childs_span_lies_inside_its_parents(bench):
    exporter, provider = InMemorySpanExporter(), TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    bench.configure(app=FastAPI(telemetry={"tracer_provider": provider}))
    bench.offer(save)
    bench.mcp.add_tool(relay)
    async with bench.connect() as client:
        await relayed(client, "save", NOTE)
    spans = {span.context.span_id: span for span in exporter.get_finished_spans()}
    span, above = next(span for span in spans.values() if span.name == "tools/call save"), []
    while span.parent:
        span = spans[span.parent.span_id]
        above.append(span.name)
    assert "tools/call relay" in above


async def test_children_share_their_parents_only_slot(bench):
    bench.configure(limits=Limits(max_running_calls=1))
    bench.offer(report)

    @bench.mcp.tool
    async def parent(tools: Tools) -> list[int]:
        reports = await asyncio.gather(*(tools.call("report", {"size": size}) for size in (3, 1, 2)))
        return [len(each["rows"]) for each in reports]

    async with bench.connect() as client:
        for _ in range(2):
            assert (await client.call_tool("parent")).structured == {"result": [3, 1, 2]}


async def test_the_parents_deadline_ends_the_child(bench):
    bench.offer(hang, timeout=600)
    bench.mcp.add_tool(relay, timeout=0.3)
    async with bench.connect() as client:
        await client.list_tools()
        assert (await client.call_tool("relay", {"name": "hang", "arguments": {}})).is_error
        assert [name for name, _ in bench.records] == ["hang", "relay"]
    assert bench.records[-1] == ("relay", "timeout")


async def test_a_childs_own_timeout_is_an_error_that_the_parent_outlives(bench):
    bench.offer(hang, timeout=0.2)
    bench.mcp.add_tool(relay)
    async with bench.connect() as client:
        await client.list_tools()
        assert "0.2" in (await relayed(client, "hang"))["error"]
    assert bench.records == [("hang", "timeout"), ("relay", "complete")]


@only("function")
@pytest.mark.parametrize("kind", ["async def", "def"])
async def test_a_cancel_rolls_back_the_child_and_then_the_parent(bench, kind, era):
    async def async_def(tools: Tools) -> None:
        await tools.call("slow", {})

    def plain_def(tools: Tools) -> None:
        tools.call_sync("slow", {})

    slow, parent = Slow(bench), async_def if kind == "async def" else plain_def
    bench.mcp.add_tool(parent, name="parent", dependencies=[transaction(bench.reached, "parent")])
    async with bench.connect(protocol_version=era) as client:
        running = await client.start("tools/call", {"name": "parent"})
        await asyncio.wait_for(slow.started.wait(), 30)
        await running.cancel()
        await until(lambda: len(bench.records) == 2)
    assert bench.reached == ["child rolled back", "parent rolled back"]


@only("function")
async def test_a_child_that_is_not_awaited_ends_with_its_parent(bench):
    slow, left = Slow(bench), {}

    @bench.mcp.tool
    async def parent(tools: Tools) -> None:
        left.update(tools=tools, task=asyncio.create_task(tools.call("slow", {})))
        await slow.started.wait()

    async with bench.connect() as client:
        await client.call_tool("parent")
        assert bench.reached == ["child rolled back"]
        slow.release.set()
        await asyncio.gather(left["task"], return_exceptions=True)
        with pytest.raises((ToolError, RuntimeError)):
            await left["tools"].call("slow", {})
    assert bench.reached == ["child rolled back"]


@only("function")
async def test_depth_has_a_limit(bench):
    bench.configure(limits=Limits(max_tool_depth=3))

    @bench.mcp.tool
    async def again(tools: Tools) -> None:
        bench.reached.append("again")
        await tools.call("again", {})

    async with bench.connect() as client:
        reply = await client.call_tool("again")
    assert reply.is_error and "max_tool_depth" in reply.text
    assert len(bench.reached) == 1 + 3  # The client's own call, and three levels below it.


@only("function")
async def test_the_limit_on_children_counts_all_below_one_call(bench):
    bench.configure(limits=Limits(max_child_calls=6))
    bench.offer(report)
    bench.mcp.add_tool(relay)

    @bench.mcp.tool
    async def loop(tools: Tools) -> None:
        for _ in range(10):
            await tools.call("relay", {"name": "report", "arguments": {}})

    async with bench.connect() as client:
        for reports in (3, 6):
            reply = await client.call_tool("loop")
            assert reply.is_error and "max_child_calls" in reply.text
            assert len(bench.reached) == reports


async def test_a_question_can_follow_a_read_and_come_before_a_write(bench, era):
    bench.offer(report)
    bench.offer(save)

    @bench.mcp.tool
    async def parent(tools: Tools, ask: Ask) -> dict:
        rows = (await tools.call("report", {}))["rows"]
        return await tools.call("save", NOTE) if ask.confirm(f"Save {len(rows)} rows?") else {}

    async with bench.connect(protocol_version=era, answer=User(YES)) as client:
        assert (await client.call_tool("parent")).structured == SAVED
    assert bench.reached.count(SAVED) == 1


@pytest.mark.parametrize("asker", ["the parent", "a later child", "the grandparent"])
async def test_a_question_after_a_write_fails_and_repeats_nothing(bench, asker, era):
    bench.offer(save)
    bench.mcp.add_tool(lambda: None, name="risky", confirm=True)
    bench.mcp.add_tool(relay, read_only=True)

    @bench.mcp.tool
    async def parent(tools: Tools, ask: Ask) -> None:
        if asker == "the grandparent":
            await tools.call("relay", {"name": "save", "arguments": NOTE})
        else:
            await tools.call("save", NOTE)
        await tools.call("risky", {}) if asker == "a later child" else ask.confirm("Go on?")

    async with bench.connect(protocol_version=era, answer=(user := User(YES))) as client:
        reply = await client.call_tool("parent")
    assert reply.error or reply.is_error
    assert (bench.reached, user.questions) == ([SAVED], [])


@pytest.mark.parametrize("answer", [YES, {"action": "decline"}], ids=["yes", "no"])
async def test_a_child_that_needs_a_confirmation_never_runs_without_one(bench, answer, era):
    bench.offer(save, confirm=True)
    bench.mcp.add_tool(relay)
    async with bench.connect(protocol_version=era, answer=(user := User(answer))) as client:
        outcome = await relayed(client, "save", NOTE)
    confirmed = answer is YES and len(user.questions) == 1
    assert ([*outcome], bench.reached) == ((["value"], [SAVED]) if confirmed else (["error"], []))


@only("function")
@pytest.mark.parametrize("ending", ["times out", "crashes", "returns bad data", "refuses"])
async def test_a_question_does_not_repeat_a_child_that_failed_after_its_work(bench, ending, era):
    @bench.mcp.tool(timeout=0.05 if ending == "times out" else None)
    async def pay() -> int:
        if ending == "refuses":
            raise ToolError("No funds.")
        bench.reached.append("paid")
        if ending == "times out":
            await asyncio.Event().wait()
        return 1 // 0 if ending == "crashes" else "many"

    @bench.mcp.tool
    async def parent(tools: Tools, ask: Ask) -> None:
        with suppress(ToolError):
            await tools.call("pay")
        ask.confirm("Go on?")

    async with bench.connect(protocol_version=era, answer=(user := User(YES))) as client:
        await client.call_tool("parent")
    assert (bench.reached, user.messages) == (([], ["Go on?"]) if ending == "refuses" else (["paid"], []))


@only("function")
async def test_a_childs_dependencies_leave_its_parents_session_alone(bench):
    current = ContextVar("session")

    async def session(request: Request):
        current.set(own := object())
        request.state.session = own
        yield own, asyncio.current_task()

    @bench.mcp.tool
    async def child(own: Annotated[tuple, Depends(session)]) -> None:
        bench.reached.append(own[1])

    @bench.mcp.tool
    async def parent(tools: Tools, request: Request, own: Annotated[tuple, Depends(session)]) -> list[bool]:
        await tools.call("child")
        return [current.get() is own[0], request.state.session is own[0], bench.reached[0] is not own[1]]

    async with bench.connect() as client:
        assert (await client.call_tool("parent")).structured == {"result": [True, True, True]}


@only("function")
@pytest.mark.parametrize("library", ["anyio", "asyncio"])
async def test_a_parents_own_time_limit_rolls_back_the_child(bench, library):
    steps, limits = [], []

    @bench.mcp.tool(dependencies=[transaction(steps, "child")])
    async def child() -> None:
        limits[0].cancel() if library == "anyio" else limits[0].reschedule(0)
        await asyncio.Event().wait()

    @bench.mcp.tool
    async def parent(tools: Tools) -> None:
        if library == "anyio":
            with anyio.CancelScope() as scope:
                limits.append(scope)
                await tools.call("child")
        else:
            with suppress(TimeoutError):
                async with asyncio.timeout(None) as timeout:
                    limits.append(timeout)
                    await tools.call("child")
        steps.append("parent went on")

    async with bench.connect() as client:
        assert not (await client.call_tool("parent")).is_error
    assert steps == ["child rolled back", "parent went on"]


async def test_errors_do_not_name_an_internal_child(bench):
    bench.offer(refuse, internal=True)
    bench.offer(save, internal=True)
    bench.mcp.add_tool(relay)

    @bench.mcp.tool
    async def parent(tools: Tools, ask: Ask) -> None:
        await tools.call("save", NOTE)
        ask.confirm("Go on?")

    async with bench.connect(answer=User(YES)) as client:
        said = (await relayed(client, "refuse"))["error"]
        assert said.startswith("An internal tool failed: ") and "The folder is locked." in said
        assert "repeat an internal tool" in (await client.call_tool("parent")).text


async def test_a_secret_reaches_the_child_and_not_its_mask(bench):
    class Login(BaseModel):
        folder: str
        text: SecretStr

    bench.offer(save)

    @bench.mcp.tool
    async def parent(tools: Tools) -> None:
        await tools.call("save", dict(Login(**NOTE)))

    async with bench.connect() as client:
        await client.call_tool("parent")
    assert bench.reached == [SAVED]


@only("function")
@pytest.mark.parametrize("holder", ["the router", "a fixed argument"])
async def test_a_yield_dependency_stays_open_for_a_tool_that_takes_tools(bench, holder):
    steps = []
    held = transaction(steps, "lease")
    bench.configure(dependencies=[held] if holder == "the router" else [])

    @bench.mcp.tool(arguments={"key": Argument(value=held if holder == "a fixed argument" else None)})
    async def parent(key: str | None, tools: Tools) -> None:
        steps.append("handler")

    async with bench.connect() as client:
        await client.list_tools()
        steps.clear()
        assert not (await client.call_tool("parent")).is_error
    assert steps == ["handler", "lease committed"]


@only("function")
async def test_a_question_does_not_repeat_a_child_that_is_still_running(bench, era):
    started, asked = asyncio.Event(), threading.Event()
    loop = asyncio.get_running_loop()

    @bench.mcp.tool
    def pay() -> None:
        loop.call_soon_threadsafe(started.set)
        asked.wait(30)
        bench.reached.append("paid")

    @bench.mcp.tool
    async def parent(tools: Tools, ask: Ask) -> None:
        payment = asyncio.gather(tools.call("pay"), return_exceptions=True)
        await started.wait()
        try:
            ask.confirm("Go on?")
        finally:
            asked.set()
        await payment

    async with bench.connect(protocol_version=era, answer=(user := User(YES))) as client:
        reply = await client.call_tool("parent")
    assert reply.is_error and "repeat pay" in reply.text
    assert (bench.reached, user.questions) == (["paid"], [])


@only("function")
async def test_a_childs_background_task_runs_after_its_parent(bench):
    @bench.mcp.tool
    async def child(background: BackgroundTasks) -> None:
        background.add_task(bench.reached.append, "background")

    @bench.mcp.tool(dependencies=[transaction(bench.reached, "parent")])
    async def parent(tools: Tools) -> str:
        await tools.call("child")
        return "done"

    async with bench.connect() as client:
        assert (await client.call_tool("parent")).text == "done"
        await until(lambda: "background" in bench.reached)
    assert bench.reached == ["parent committed", "background"]
