import asyncio
import json
import sqlite3
from contextlib import AsyncExitStack, ExitStack, closing
from typing import Annotated

import httpx2
import pytest
from fastapi import Depends
from mcp import Client
from mcp.types import ElicitResult

from fastapi_mcp_server import Ask, McpRouter
from tests.support.apps import app_of
from tests.support.questions import EVERYTHING, KEY, NEW, OLD, Confirm, Name, accept
from tests.support.servers import serve_in_process, serve_in_thread
from tests.support.subscriptions import ID, with_notes

pytestmark = [pytest.mark.anyio, pytest.mark.slow]

WORKER = "tests.questions.worker:app"
ACCEPT = {"accept": "application/json, text/event-stream"}


@pytest.mark.parametrize(("mode", "version"), [("legacy", OLD), ("auto", NEW)])
async def test_one_handler_asks_the_official_client_two_questions(mcp, app, tmp_path, mode, version):
    path, bodies, asked = tmp_path / "db.sqlite", [], []

    def open_db():
        return closing(sqlite3.connect(path, timeout=0, check_same_thread=False))

    def transaction():
        with open_db() as db, db:
            db.execute("INSERT INTO log VALUES ('begun')")
            yield db

    def interview(ask: Ask, db=Depends(transaction)) -> str:
        name = ask.form("Who?", Name).name
        return f"{name} {ask.form(f'Sure, {name}?', Confirm).sure}"

    @mcp.tool
    def enroll(outcome: Annotated[str, Depends(interview)]) -> str:
        bodies.append(outcome)
        return outcome

    async def think(context, params):
        with open_db() as db:
            db.execute("BEGIN EXCLUSIVE")  # Fails while the server has a transaction open.
            asked.append((params.message, db.execute("SELECT * FROM log").fetchall()))
        return ElicitResult(action="accept", content={"name": "Ada"} if len(asked) == 1 else {"sure": True})

    with open_db() as db, serve_in_thread(app) as url:
        db.execute("CREATE TABLE log (event)")
        async with Client(f"{url}/mcp", mode=mode, elicitation_callback=think) as client:
            assert client.protocol_version == version
            assert (await client.call_tool("enroll")).content[0].text == "Ada True"
        assert db.execute("SELECT * FROM log").fetchall() == [("begun",)]
    assert asked == [("Who?", []), ("Sure, Ada?", [])]
    assert bodies == ["Ada True"]


async def test_the_official_client_listens():
    mcp = with_notes(McpRouter(subscriptions=True))
    with serve_in_thread(app_of(mcp)) as url:
        async with (
            asyncio.timeout(30),
            Client(f"{url}/mcp") as client,
            client.listen(resource_subscriptions=["notes://a", "no://b"]) as events,
        ):
            assert events.honored.resource_subscriptions == ["notes://a"]
            await mcp.notify_resource_updated("notes://a")
            assert (await anext(aiter(events))).uri == "notes://a"


@pytest.mark.filterwarnings("ignore:.*resources/subscribe")
async def test_the_official_client_subscribes_in_2025():
    mcp, messages = with_notes(McpRouter(subscriptions=True)), asyncio.Queue()
    with serve_in_thread(app_of(mcp)) as url:
        async with asyncio.timeout(30), Client(f"{url}/mcp", mode="legacy", message_handler=messages.put) as client:
            await client.subscribe_resource("notes://a")
            while messages.empty():  # The client does not say when its GET stream is open.
                await mcp.notify_resource_updated("notes://a")
                await asyncio.sleep(0.02)
            assert str((await messages.get()).params.uri) == "notes://a"


def stateless(http, url, method, params, id_=1):
    meta = {"protocolVersion": NEW, "clientCapabilities": EVERYTHING}
    meta = {"progressToken": id_, **{f"io.modelcontextprotocol/{key}": value for key, value in meta.items()}}
    headers = {"mcp-protocol-version": NEW, "mcp-method": method}
    if "name" in params:
        headers["mcp-name"] = params["name"]
    body = {"jsonrpc": "2.0", "id": id_, "method": method, "params": {**params, "_meta": meta}}
    return http.stream("POST", f"{url}/mcp", json=body, headers=headers)


def new_http():
    return httpx2.AsyncClient(headers=ACCEPT, timeout=60, trust_env=False, limits=httpx2.Limits(max_connections=200))


async def test_each_round_runs_on_a_different_process():
    with ExitStack() as stack:
        servers = [stack.enter_context(serve_in_process(WORKER, env={"MCP_SECRET_KEY": KEY})) for _ in range(3)]
        carried = {}
        async with new_http() as http:
            for server, name in zip(servers, ["Ada", "Lovelace", None], strict=True):
                async with stateless(http, server.url, "tools/call", {"name": "interview", **carried}) as response:
                    result = json.loads(await response.aread())["result"]
                if name:
                    answers = dict.fromkeys(result["inputRequests"], accept(name=name))
                    carried = {"requestState": result["requestState"], "inputResponses": answers}
    assert result["content"][0]["text"] == f"Ada Lovelace {servers[2].process.pid}"


async def test_sigterm_closes_subscriptions_and_questions_and_lets_a_call_finish(tmp_path):
    async def events(request):
        response = await stack.enter_async_context(request)
        assert response.status_code == 200
        return (json.loads(line[5:]) async for line in response.aiter_lines() if line.startswith("data:"))

    with serve_in_process(WORKER) as server:
        url, release = f"{server.url}/mcp", tmp_path / "release"
        async with new_http() as http, AsyncExitStack() as stack:
            wanted = {"notifications": {"toolsListChanged": True}}
            streams = [await events(stateless(http, server.url, "subscriptions/listen", wanted, n)) for n in range(100)]
            params = {"name": "wait_for_file", "arguments": {"path": str(release)}}
            call = await events(stateless(http, server.url, "tools/call", params))

            hello = {"protocolVersion": OLD, "capabilities": EVERYTHING, "clientInfo": {"name": "t", "version": "1"}}
            began = await http.post(url, json={"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": hello})
            session = {"mcp-session-id": began.headers["mcp-session-id"]}
            old_stream = await events(http.stream("GET", url, headers=session))
            ask = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "interview"}}
            question = await events(http.stream("POST", url, json=ask, headers=session))
            for each in (*streams, call, question):
                assert "method" in await anext(each)

            server.process.terminate()
            for n, stream in enumerate(streams):
                (closing_,) = [message async for message in stream]
                assert (closing_["id"], closing_["result"]["_meta"][ID]) == (n, n)
            assert [message async for message in old_stream] == []
            assert "shutting down" in [message async for message in question][-1]["error"]["message"]
            release.touch()
            assert [message["result"]["content"][0]["text"] async for message in call] == ["finished"]
        await asyncio.to_thread(server.process.wait, 30)
    assert "Application shutdown complete" in server.log and "ERROR" not in server.log


@pytest.mark.parametrize("loop", ["asyncio", "auto"])
async def test_a_subscription_does_not_keep_a_worn_out_worker_alive(loop):
    with serve_in_process(WORKER, "--limit-max-requests", "1", "--loop", loop) as server:
        async with (
            asyncio.timeout(30),
            new_http() as http,
            stateless(http, server.url, "subscriptions/listen", {"notifications": {}}) as response,
        ):
            await http.get(server.url)
            assert b'"resultType":"complete"' in await response.aread()
        assert await asyncio.to_thread(server.process.wait, 30) == 0
