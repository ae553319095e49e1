"""Three uvicorn processes on one backend or with none, and a new connection for every request."""

import asyncio
import itertools
import json
import secrets
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager

import httpx2
import pytest

from tests.support.backends import ALLOWANCE, CAPABILITIES, LEGACY, PATIENCE, eventually
from tests.support.servers import serve_in_process

pytestmark = pytest.mark.anyio

MODERN = "2026-07-28"


@pytest.fixture(scope="module", params=["default", "redis", "postgres"])
def urls(request):
    server = None if request.param == "default" else request.getfixturevalue(request.param)
    url = server.new_database() if request.param == "postgres" else getattr(server, "url", "")
    env = {"BACKEND_URL": url, "SERVER_NAME": secrets.token_hex(8)}
    with ExitStack() as stack, ThreadPoolExecutor() as threads:

        def start(_):
            target = "tests.support.backends:from_environment"
            return stack.enter_context(serve_in_process(target, "--factory", env=env))

        processes = list(threads.map(start, range(3)))
        yield [f"{process.url}/mcp" for process in processes]
    assert not [process.log for process in processes if "Traceback" in process.log or "Warning" in process.log]


@pytest.fixture
async def http():
    headers = {"accept": "application/json, text/event-stream", "connection": "close"}
    async with httpx2.AsyncClient(headers=headers, timeout=PATIENCE, trust_env=False) as client:
        yield client


def message(method, id_=None, **params):
    return {"jsonrpc": "2.0", "method": method, "params": params} | ({} if id_ is None else {"id": id_})


def call(tool, **arguments):
    return message("tools/call", 1, name=tool, arguments=arguments, _meta={"progressToken": 1})


async def new_session(http, url):
    info = {"name": "test", "version": "1"}
    hello = message("initialize", 0, protocolVersion=LEGACY, capabilities=CAPABILITIES, clientInfo=info)
    response = await http.post(url, json=hello)
    return {"mcp-session-id": response.headers["mcp-session-id"], "mcp-protocol-version": LEGACY}


@asynccontextmanager
async def events(http, url, headers, body=None):
    async with http.stream("POST" if body else "GET", url, headers=headers, json=body) as response:
        assert response.status_code == 200, await response.aread()
        lines = response.aiter_lines()

        async def next_event():
            async with asyncio.timeout(PATIENCE):
                async for line in lines:
                    if line.startswith("data:") and line[5:].strip():
                        return json.loads(line[5:])
            return None

        yield next_event
        await lines.aclose()


async def test_every_subscriber_gets_every_distinct_event(urls, http):
    uris = [f"items://{n}" for n in range(30)]
    meta = {"io.modelcontextprotocol/protocolVersion": MODERN, "io.modelcontextprotocol/clientCapabilities": {}}
    listen = message("subscriptions/listen", 1, notifications={"resourceSubscriptions": uris}, _meta=meta)
    anywhere = itertools.cycle(urls)
    async with AsyncExitStack() as stack:
        streams = []
        for url in urls:
            headers = {"mcp-protocol-version": MODERN, "mcp-method": "subscriptions/listen"}
            streams.append(await stack.enter_async_context(events(http, url, headers, listen)))
            assert (await streams[-1]())["method"] == "notifications/subscriptions/acknowledged"
            session = await new_session(http, next(anywhere))
            for n, uri in enumerate(uris):
                if n == len(uris) // 2:  # Half are read from the backend, and half reach the open stream.
                    streams.append(await stack.enter_async_context(events(http, url, session)))
                body = message("resources/subscribe", n, uri=uri)
                assert "result" in (await http.post(next(anywhere), headers=session, json=body)).json()
        for n in range(len(uris)):
            await http.post(next(anywhere), json=call("touch", item=str(n)))
        for next_event in streams:
            assert sorted([(await next_event())["params"]["uri"] for _ in uris]) == sorted(uris)


async def test_a_2025_answer_reaches_the_process_that_asked(urls, http):
    session = await new_session(http, urls[0])
    note = "é\0" * 10_000
    for asking, answering in itertools.product(urls, urls):
        async with events(http, asking, session, call("take_note")) as next_event:
            question = await next_event()
            answer = {"jsonrpc": "2.0", "id": question["id"], "result": {"action": "accept", "content": {"text": note}}}
            assert (await http.post(answering, headers=session, json=answer)).status_code == 202
            assert (await next_event())["result"]["content"][0]["text"] == note


async def test_a_2025_cancel_reaches_the_process_that_runs_the_call(urls, http):
    for running, canceling in itertools.permutations(urls, 2):
        session = await new_session(http, canceling)
        async with events(http, running, session, call("linger")) as next_event:
            assert (await next_event())["method"] == "notifications/progress"
            cancel = message("notifications/cancelled", requestId=1)
            assert (await http.post(canceling, headers=session, json=cancel)).status_code == 202
            while await next_event():
                pass

    async def all_were_interrupted():
        replies = [await http.post(url, json=call("count_canceled")) for url in urls]
        return [reply.json()["result"]["content"][0]["text"] for reply in replies] == ["2"] * 3

    await eventually(all_were_interrupted)


async def test_a_rate_limit_holds_in_total(urls, http):
    replies = await asyncio.gather(*(http.post(url, json=call("limited")) for url in urls * 20))
    assert sorted(reply.status_code for reply in replies) == [200] * ALLOWANCE + [429] * (60 - ALLOWANCE)
