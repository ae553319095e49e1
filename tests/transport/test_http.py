"""Tolerant in, exact out."""

import json

import anyio
import pytest
from fastapi import Request
from starlette.middleware.base import BaseHTTPMiddleware
from starlette.middleware.gzip import GZipMiddleware

from fastapi_mcp_server import Progress
from fastapi_mcp_server.testing import AsyncMcpTestClient, McpTestClient
from tests.support.messages import COUNT, INITIALIZED, PING, initialize, request

JSON, STREAM = "application/json", "text/event-stream"


@pytest.mark.parametrize(
    ("accept", "plain", "with_progress"),
    [
        (None, JSON, STREAM),
        ("", JSON, STREAM),
        ("*/*", JSON, STREAM),
        ("application/json", JSON, JSON),
        ("application/*", JSON, JSON),
        ("text/event-stream", STREAM, STREAM),
        ("TEXT/Event-Stream; q=0.5", STREAM, STREAM),
        ("*/*, text/event-stream;q=0", JSON, JSON),
        ("application/json;q=0.0, */*", STREAM, STREAM),
        ("text/html, " * 40 + "application/json;q=0.01", JSON, JSON),
    ],
)
def test_the_reply_has_a_type_that_the_client_takes(client, accept, plain, with_progress):
    for body, expected in ((PING, plain), (COUNT, with_progress)):
        reply = client.http("POST", body, headers={"accept": accept})
        assert reply.headers["content-type"] == expected and not reply.is_error


@pytest.mark.parametrize("accept", ["text/html", "*/*;q=0", "application/jsonp"])
def test_406_when_it_takes_neither(client, accept):
    assert client.http("POST", PING, headers={"accept": accept}).status_code == 406


@pytest.mark.parametrize(
    ("kind", "status"),
    [
        ("Application/JSON; charset=utf-8", 200),
        ("application/json ;charset=UTF-8", 200),
        ("text/plain", 415),
        ("text/plain; x=application/json", 415),
        ("application/json-patch+json", 415),
        ("application/x-www-form-urlencoded", 415),
        (None, 415),
    ],
)
def test_only_json_is_served(client, kind, status):
    assert client.http("POST", PING, headers={"content-type": kind}).status_code == status


def test_a_byte_order_mark_is_skipped(client):
    assert client.http("POST", json.dumps(PING).encode("utf-8-sig")).result == {}


@pytest.mark.parametrize(
    "body",
    [
        INITIALIZED,
        {"jsonrpc": "2.0", "method": "notifications/unheard-of"},
        {"jsonrpc": "2.0", "id": "x", "error": {"code": 1, "message": ""}},
    ],
)
def test_what_needs_no_answer_gets_an_empty_202(client, body):
    reply = client.http("POST", body)
    assert (reply.status_code, reply.body, reply.headers.get("content-type")) == (202, b"", None)


def test_a_call_without_an_id_does_not_run(mcp, app):
    ran = []
    mcp.add_tool(lambda: ran.append(1), name="work")
    with McpTestClient(app) as client:
        client.notify("tools/call", {"name": "work"})
    assert ran == []


@pytest.mark.parametrize("id", [0, -1, "007", "", "é\u2028", 2**70])
def test_an_id_is_echoed_exactly(client, id):
    for method in ("ping", "unknown"):
        echoed = client.http("POST", request(method, id)).json()["id"]
        assert (echoed, type(echoed)) == (id, type(id))


@pytest.mark.parametrize(
    "body",
    [
        *(request("ping", id) for id in (None, 1.5, True, [], {})),
        {**PING, "jsonrpc": "1.0"},
        {**PING, "method": 7},
        {**PING, "params": []},
        {"jsonrpc": "2.0", "id": 1},
        {},
        "ping",
        None,
    ],
    ids=str,
)
def test_a_malformed_message_is_an_invalid_request(client, body):
    reply = client.http("POST", body)
    assert (reply.status_code, reply.error["code"]) == (400, -32600)


@pytest.mark.parametrize("body", [b"", b"{", b"\xff", b'{"a": NaN}', b'"\\ud800"', b"{} {}", b"9" * 5000], ids=len)
def test_what_is_not_json_is_a_parse_error(client, body):
    reply = client.http("POST", body)
    assert (reply.status_code, reply.error["code"]) == (400, -32700)


@pytest.mark.parametrize("number", [b"1e999", b"-1E+400", b"[1" + b"0" * 400 + b".5]"], ids=len)
def test_a_number_that_overflows_does_not_reach_a_handler_as_infinity(mcp, app, number):
    seen = []

    @mcp.tool
    def pay(amount: float | list[float]) -> None:
        seen.append(amount)

    body = json.dumps(request("tools/call", name="pay", arguments={"amount": "?"})).encode().replace(b'"?"', number)
    with McpTestClient(app) as client:
        reply = client.http("POST", body)
    assert seen == [] and (reply.error or reply.is_error)


@pytest.mark.anyio
async def test_one_id_twice_at_once_gets_two_answers(mcp, app):
    arrived, both, answers = [], anyio.Event(), {}

    @mcp.tool
    async def meet(name: str) -> str:
        arrived.append(name)
        if len(arrived) == 2:
            both.set()
        await both.wait()
        return name

    async def ask(name):
        body = request("tools/call", name="meet", arguments={"name": name})
        answers[name] = (await client.http("POST", body, headers={"mcp-session-id": client.session_id})).text

    async with AsyncMcpTestClient(app, protocol_version="2025-11-25") as client:
        await client.discover()
        async with anyio.create_task_group() as group:
            group.start_soon(ask, "a")
            group.start_soon(ask, "b")
    assert answers == {"a": "a", "b": "b"}


@pytest.mark.parametrize("host", ["mcp.example.com", "mcp.example.com:8443", "localhost", "[::1]:8000", None])
def test_any_host_is_served(client, host):
    assert client.http("POST", PING, headers={"host": host}).status_code == 200


@pytest.mark.parametrize("middleware", ["gzip", "base"])
def test_progress_passes_middleware_as_it_happens_and_a_cancel_comes_back(mcp, app, middleware, era):
    stopped = []

    @mcp.tool
    async def work(progress: Progress) -> None:
        try:
            await progress.report(1, message="x" * 2000)
            await anyio.sleep_forever()
        finally:
            stopped.append(True)

    if middleware == "gzip":
        app.add_middleware(GZipMiddleware, minimum_size=1)
    else:
        app.add_middleware(BaseHTTPMiddleware, dispatch=lambda request, call_next: call_next(request))
    with McpTestClient(app, protocol_version=era, headers={"accept-encoding": "gzip"}) as client:
        running = client.start("tools/call", {"name": "work"})
        assert running.next_message()["method"] == "notifications/progress"
        running.cancel()
        running.reply()
        assert stopped == [True]
        assert client.list_tools()[0]["name"] == "work"


@pytest.mark.anyio
async def test_middleware_sees_a_response_when_the_client_leaves_a_silent_call(mcp, app):
    started, statuses = anyio.Event(), []

    @mcp.tool
    async def silent() -> None:
        started.set()
        await anyio.sleep_forever()

    async def observed(scope, receive, send):
        async def note(message):
            statuses.append(message.get("status"))
            await send(message)

        await app(scope, receive, note)

    async with AsyncMcpTestClient(observed, path="/mcp") as client:
        running = await client.start("tools/call", {"name": "silent"})
        await started.wait()
        await running.disconnect()
        await running.reply()
    assert list(filter(None, statuses)) == [499]


@pytest.mark.parametrize("name", ["echo", "count"])
def test_a_large_reply_arrives_whole(client, name):
    text = "é" * 400_000
    assert client.call_tool(name, {"text": text}).text == text


def test_a_new_token_within_a_session_is_the_one_that_the_handler_sees(mcp, app):
    @mcp.tool
    def token(request: Request) -> str:
        return request.headers["authorization"]

    with McpTestClient(app, protocol_version="2025-11-25", headers={"authorization": "Bearer old"}) as client:
        assert client.call_tool("token").text == "Bearer old"
        assert client.call_tool("token", headers={"Authorization": "Bearer new"}).text == "Bearer new"


def test_an_event_is_one_line_to_any_line_splitter(client):
    text = "a\u0085b\u2028c\u2029d\ne\rf\x0b\x0c\x1c"
    reply = client.call_tool("count", {"text": text})
    events = [json.loads(line[5:]) for line in reply.body.decode().splitlines() if line.startswith("data:")]
    assert events == reply.messages and reply.text == reply.progress[0]["message"] == text


def test_a_stream_tells_proxies_not_to_hold_it(client):
    headers = client.call_tool("count").headers
    assert headers["x-accel-buffering"] == "no" and "no-transform" in headers["cache-control"]


def batch(client, *messages, version="2025-03-26"):
    return client.http("POST", list(messages), headers={"mcp-protocol-version": version})


@pytest.mark.parametrize("version", ["2025-03-26", None])
def test_a_batch_answers_each_request_and_each_malformed_item(client, version):
    echo = request("tools/call", "b", name="echo", arguments={"text": "hi"})
    answers = batch(client, PING, INITIALIZED, echo, 7, request("unknown", 3), initialize(), version=version).json()
    assert [(answer.get("id"), answer.get("error", {}).get("code")) for answer in answers] == [
        (1, None),
        ("b", None),
        (None, -32600),
        (3, -32601),
        (1, -32600),
    ]


def test_a_batch_of_notifications_is_202(client):
    assert batch(client, INITIALIZED, INITIALIZED).status_code == 202


def test_a_batch_can_stream(client):
    reply = batch(client, COUNT, request("ping", 2))
    assert [message.get("id") for message in reply.messages] == [None, 1, 2]


@pytest.mark.parametrize("version", ["2024-11-05", "2025-06-18", "2025-11-25", "2026-07-28"])
def test_no_other_revision_has_batches(client, version):
    reply = batch(client, PING, version=version)
    assert (reply.status_code, reply.error["code"]) == (400, -32600)


def test_a_cancel_reaches_a_request_that_waits_its_turn_in_a_batch(mcp, app):
    ran = []

    @mcp.tool
    async def first() -> None:
        await client.notify("notifications/cancelled", {"requestId": 2})

    mcp.add_tool(lambda: ran.append("second"), name="second")
    client = AsyncMcpTestClient(app, protocol_version="2025-03-26")

    async def main():
        async with client:
            await client.discover()
            body = [request("tools/call", 1, name="first"), request("tools/call", 2, name="second")]
            return await client.http("POST", body, headers={"mcp-session-id": client.session_id})

    assert [message["id"] for message in anyio.run(main).messages] == [1]
    assert ran == []


@pytest.mark.parametrize("id_", [{}, {"id": None}], ids=str)
def test_a_clients_error_about_an_unreadable_message_is_accepted_without_an_answer(client, id_):
    reply = client.http("POST", {"jsonrpc": "2.0", **id_, "error": {"code": -32700, "message": "Parse error"}})
    assert (reply.status_code, reply.body) == (202, b"")
