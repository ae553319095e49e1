"""An answer that is used once runs its call once, however often the client sends it."""

import asyncio
from typing import Annotated

import pytest
from fastapi import Depends, FastAPI, HTTPException
from fastapi.responses import RedirectResponse, StreamingResponse

from fastapi_mcp_server import Ask, McpRouter, ToolResult
from fastapi_mcp_server.backends import MemoryBackend
from fastapi_mcp_server.tasks import MemoryTaskManager
from tests.support.apps import app_of
from tests.support.questions import (
    EVERYTHING,
    OLD,
    YES,
    Bank,
    Name,
    User,
    accept,
    answered,
    confirmed,
    connect,
    retry,
)

pytestmark = pytest.mark.anyio


async def test_a_repeat_runs_nothing_and_a_new_call_asks_again():
    bank = Bank()
    async with connect(bank.app) as client:
        final = await answered(client)
        assert (await client.request("tools/call", final)).text == "1"
        repeat = await client.request("tools/call", final)
        assert repeat.is_error and "That call completed." in repeat.text
        assert (await client.request("tools/call", await answered(client))).text == "2"


async def test_a_repeat_while_the_first_runs_is_told_so():
    bank = Bank()
    bank.proceed.clear()
    async with connect(bank.app) as client:
        final = await answered(client)
        first = await client.start("tools/call", final)
        await bank.inside.wait()
        assert "still running" in (await client.request("tools/call", final)).text
        bank.proceed.set()
        assert (await first.reply()).text == "1"
        assert "completed" in (await client.request("tools/call", final)).text


async def test_a_call_that_rolled_back_can_be_sent_again():
    bank = Bank()
    async with connect(bank.app) as client:
        final = await answered(client)
        for _ in range(2):
            bank.faults.append("raise")
            assert (await client.request("tools/call", final)).text == "raise"
        assert (await client.request("tools/call", final)).text == "1"
        assert (await client.request("tools/call", final)).is_error and bank.paid == [1]


@pytest.mark.parametrize("fault", ["commit", "result", "disconnect"])
async def test_a_call_whose_effect_is_uncertain_is_not_run_again(fault):
    bank = Bank()
    bank.faults.append(fault)
    ended = asyncio.Event()
    async with connect(bank.app) as client:
        final = await answered(client)
        bank.mcp.on_call_finish(lambda context, record: ended.set())
        bank.proceed.clear()
        first = await client.start("tools/call", final)
        await bank.inside.wait()
        await first.disconnect() if fault == "disconnect" else bank.proceed.set()
        await ended.wait()
        bank.proceed.set()
        assert "was interrupted, or failed after" in (await client.request("tools/call", final)).text
    assert bank.paid == [1]


async def test_going_back_to_an_earlier_round_does_not_renew_the_answer():
    mcp, ran = McpRouter(), []

    @mcp.tool
    def sign(ask: Ask) -> None:
        ran.append((ask.confirm("Sign?"), ask.form("As?", Name).name))

    async with connect(app_of(mcp)) as client:
        middle = await answered(client, "sign")
        finals = [retry(await client.request("tools/call", middle), accept(name=name), name="sign") for name in "ab"]
        replies = [await client.request("tools/call", params) for params in (*finals, middle)]
    assert [reply.is_error for reply in replies] == [False, True, True] and ran == [(True, "a")]


@pytest.mark.parametrize(("once", "runs"), [(True, 1), (False, 2)])
@pytest.mark.parametrize(
    ("question", "answer"),
    [
        (lambda ask, **once: ask.form("Who?", Name, **once), accept(name="a")),
        (lambda ask, **once: ask.url("Go", "https://example.com", **once), accept()),
        (lambda ask, **once: ask.sample("Hi", **once), {"content": {"type": "text", "text": "a"}, "model": "m"}),
        (lambda ask, **once: ask.roots(**once), {"roots": []}),
    ],
)
async def test_any_question_can_ask_for_it(question, answer, once, runs):
    mcp, ran = McpRouter(), []

    @mcp.tool
    def act(ask: Ask) -> None:
        ran.append(question(ask, once=once))

    async with connect(app_of(mcp)) as client:
        final = await answered(client, "act", answer)
        for _ in range(2):
            await client.request("tools/call", final)
    assert len(ran) == runs


async def test_a_confirmed_call_starts_one_task():
    mcp = McpRouter(tasks=MemoryTaskManager())

    @mcp.tool(task=True)
    async def export(sure: Annotated[bool, Depends(confirmed)]) -> None: ...

    capabilities = {**EVERYTHING, "extensions": {"io.modelcontextprotocol/tasks": {}}}
    async with connect(app_of(mcp), capabilities=capabilities) as client:
        final = await answered(client, "export")
        assert (await client.request("tools/call", final)).result["resultType"] == "task"
        assert "started a task" in (await client.request("tools/call", final)).text


async def test_an_exposed_route_runs_once():
    mcp, app, ran = McpRouter(), FastAPI(), []

    @app.post("/pay")
    def pay(sure: Annotated[bool, Depends(confirmed)]) -> None:
        ran.append(sure)

    mcp.expose(pay)
    app.include_router(mcp)
    async with connect(app) as client:
        final = await answered(client)
        assert [(await client.request("tools/call", final)).is_error for _ in range(2)] == [False, True]
    assert ran == [True]


def broken_stream():
    yield b"a"
    raise OSError


def refuse():
    raise HTTPException(409)


ENDINGS = {
    "invalid": lambda: "no number",
    "redirect": lambda: RedirectResponse("/receipt", 303),
    "stream": lambda: StreamingResponse(broken_stream()),
    "refusal": refuse,
    "error result": lambda: ToolResult("No funds.", is_error=True),
}


@pytest.mark.parametrize(
    ("kind", "fault", "runs"),
    [
        *((kind, fault, 1) for kind in ("tool", "route") for fault in ("invalid", "redirect", "stream", "commit")),
        *(("tool", "interceptor", 1), ("route", "interceptor", 1), ("route", "middleware", 1)),
        *(("tool", "refusal", 2), ("route", "refusal", 2), ("tool", "error result", 2)),
    ],
)
async def test_whatever_fails_after_a_handler_has_returned_does_not_free_the_answer(kind, fault, runs):
    mcp, app, ran = McpRouter(), FastAPI(), []

    async def session():
        yield
        if fault == "commit":
            raise HTTPException(409)

    def pay(sure: Annotated[bool, Depends(confirmed)], db: Annotated[None, Depends(session)]) -> int:
        ran.append(sure)
        return ENDINGS.get(fault, int)()

    async def audit(context, call_next):
        await call_next()
        raise OSError

    @app.middleware("http")
    async def stamp(request, call_next):
        response = await call_next(request)
        if fault == "middleware" and request.url.path == "/pay" and ran:
            raise OSError
        return response

    if fault == "interceptor":
        mcp.interceptor(audit)
    mcp.add_tool(pay) if kind == "tool" else mcp.expose(app.post("/pay")(pay))
    app.include_router(mcp)
    async with connect(app) as client:
        final = await answered(client)
        first, repeat = [await client.request("tools/call", final) for _ in range(2)]
    assert first.is_error == ((kind, fault) != ("route", "redirect"))  # A 303 says that a write is done.
    assert len(ran) == runs and ("Nothing was run" in repeat.text) == (runs == 1)


async def test_a_claim_outlasts_a_backend_that_loses_its_buckets(monkeypatch):
    """As PostgreSQL does in a crash."""
    backend = MemoryBackend()
    bank = Bank(backend=backend, name="bank")
    bank.proceed.clear()
    async with connect(bank.app) as client:
        final = await answered(client)
        first = await client.start("tools/call", final)
        await bank.inside.wait()
        monkeypatch.setattr(backend, "take", MemoryBackend().take)
        assert "still running" in (await client.request("tools/call", final)).text
        bank.proceed.set()
        assert (await first.reply()).text == "1"


async def test_nothing_runs_while_the_backend_is_down(monkeypatch):
    backend = MemoryBackend()
    bank = Bank(backend=backend, name="bank")
    async with connect(bank.app) as client:
        final = await answered(client)
        with monkeypatch.context() as patch:
            patch.setattr(backend, "take", lambda *_: 1 / 0)
            assert (await client.request("tools/call", final)).status_code == 503
        assert (await client.request("tools/call", final)).text == "1"


async def test_only_the_store_that_asked_honors_the_answer():
    banks = Bank(), Bank()
    async with connect(banks[0].app) as first, connect(banks[1].app) as second:
        final = await answered(first)
        assert "backend=" in (await second.request("tools/call", final)).text
        assert (await first.request("tools/call", final)).text == "1"
    assert [bank.paid for bank in banks] == [[1], []]


async def test_a_2025_client_is_asked_for_each_call():
    bank, user = Bank(), User(YES)
    async with connect(bank.app, OLD, answer=user) as client:
        assert [(await client.call_tool("pay")).text for _ in range(2)] == ["1", "2"]
    assert user.messages == ["Pay?", "Pay?"]
