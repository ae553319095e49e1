"""A 2025 session's answers, cancels and end: across workers, and never across callers."""

import asyncio

import pytest

from fastapi_mcp_server import Ask, Cancelation, McpContext, McpRouter, Progress
from fastapi_mcp_server.backends import MemoryBackend
from tests.support.apps import app_of
from tests.support.questions import OLD, Name, accept, connect, who

pytestmark = pytest.mark.anyio

ADA = accept(name="Ada")


class Fleet:
    def __init__(self, backend):
        self.release = asyncio.Event()
        self.tokens = []
        self.apps = [self._worker(backend), self._worker(backend)]

    def _worker(self, backend):
        mcp = McpRouter(name="fleet", backend=backend, auth=who)

        @mcp.tool
        def greet(ask: Ask) -> str:
            return ask.form("Who?", Name).name

        @mcp.tool
        async def wait(progress: Progress, cancelation: Cancelation) -> str:
            self.tokens.append(cancelation)
            await progress.report(1)
            await self.release.wait()
            return "finished"

        @mcp.tool
        async def chatter(context: McpContext) -> None:
            await context.log("info", "hello")

        return app_of(mcp)


@pytest.fixture
def fleet():
    return Fleet(MemoryBackend())


@pytest.fixture
async def ada(fleet):
    async with connect(fleet.apps[0], OLD, user="ada") as client:
        await client.discover()
        yield client


@pytest.fixture
async def ada_elsewhere(fleet, ada):
    async with connect(fleet.apps[1], OLD, user="ada") as client:
        client.session_id = ada.session_id
        yield client


@pytest.fixture(params=[0, 1], ids=["same worker", "other worker"])
def either_app(request, fleet):
    return fleet.apps[request.param]


@pytest.fixture(params=[{"user": "bob"}, {"user": "ada", "tenant": "globex"}], ids=["subject", "tenant"])
async def other(request, either_app, ada):
    """A second caller who has the first one's session id."""
    async with connect(either_app, OLD, **request.param) as client:
        client.session_id = ada.session_id
        yield client


async def started(client, name):
    call = await client.start("tools/call", {"name": name})
    return call, await call.next_message()


def end(client):
    return client.http("DELETE", headers={"mcp-session-id": client.session_id})


async def test_an_answer_reaches_the_worker_that_asked(ada, ada_elsewhere):
    call, question = await started(ada, "greet")
    assert (await ada_elsewhere.respond(question["id"], ADA)).status_code == 202
    assert (await call.reply()).text == "Ada"


async def test_a_cancel_reaches_the_worker_that_runs_the_call(fleet, ada, ada_elsewhere):
    call, progress = await started(ada, "wait")
    await ada_elsewhere.notify("notifications/cancelled", {"requestId": 1, "reason": "enough"})
    assert (await call.reply()).messages == [progress]
    assert (fleet.tokens[0].reason, fleet.tokens[0].message) == ("canceled", "enough")


async def test_the_reason_for_a_cancel_is_logged_on_one_line(ada, caplog):
    caplog.set_level("DEBUG", "fastapi_mcp_server")
    call, _ = await started(ada, "wait")
    await call.cancel("too\nslow")
    await call.reply()
    assert "'wait' was canceled: its client said 'too\\nslow'." in caplog.text


async def test_canceling_a_call_withdraws_its_question(ada):
    call, question = await started(ada, "greet")
    await call.cancel()
    assert [message["params"] for message in (await call.reply()).messages[1:]] == [{"requestId": question["id"]}]


async def test_delete_ends_the_session_and_its_calls_on_every_worker(ada, ada_elsewhere):
    call, progress = await started(ada, "wait")
    assert (await end(ada_elsewhere)).status_code == 204
    assert (await call.reply()).messages == [progress]
    assert (await ada.request("ping")).status_code == 404


async def test_the_log_level_holds_on_every_worker(ada, ada_elsewhere):
    assert (await ada.call_tool("chatter")).logs
    await ada_elsewhere.request("logging/setLevel", {"level": "error"})
    assert not (await ada.call_tool("chatter")).logs


async def test_without_a_backend_a_stray_answer_names_the_setting(caplog):
    first, second = Fleet(None).apps
    async with connect(first, OLD, user="ada") as asked, connect(second, OLD, user="ada") as stray:
        _, question = await started(asked, "greet")
        stray.session_id = asked.session_id
        reply = await stray.respond(question["id"], ADA)
    assert reply.status_code == 400 and "backend=" in reply.error["message"] and "backend=" in caplog.text


# The backend keeps order. So what the first caller sends later, through the other worker, comes after the second's.


async def test_a_second_caller_cannot_answer(ada, ada_elsewhere, other):
    call, question = await started(ada, "greet")
    await other.respond(question["id"], accept(name="Bob"))
    await ada_elsewhere.respond(question["id"], ADA)
    assert (await call.reply()).text == "Ada"


async def test_a_second_caller_cannot_cancel_or_end_or_change_the_session(fleet, ada, ada_elsewhere, other):
    call, _ = await started(ada, "wait")
    await other.request("logging/setLevel", {"level": "error"})
    await other.notify("notifications/cancelled", {"requestId": 1})
    await end(other)
    later, question = await started(ada, "greet")
    await ada_elsewhere.respond(question["id"], ADA)
    await later.reply()
    fleet.release.set()
    assert (await call.reply()).text == "finished"
    assert (await ada.call_tool("chatter")).logs


async def test_another_session_of_the_same_caller_cannot_cancel(fleet, ada):
    call, _ = await started(ada, "wait")
    async with connect(fleet.apps[0], OLD, user="ada") as twin:
        await twin.discover()
        await twin.notify("notifications/cancelled", {"requestId": 1})
    fleet.release.set()
    assert (await call.reply()).text == "finished"
