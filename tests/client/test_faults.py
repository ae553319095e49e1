import asyncio
import gzip
import json
import socket
import sys

import pytest
from fastapi import FastAPI, Response

from fastapi_mcp_server import Ask
from fastapi_mcp_server.client import McpClient, McpTimeout, McpTransportError, SyncMcpClient
from tests.client import sdk_server
from tests.support.client import EVERYTHING, Name, by_hand, soon, text
from tests.support.servers import serve_in_thread

pytestmark = pytest.mark.anyio


async def test_a_server_that_never_answers_is_a_timeout():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        reads_for_ever = [sys.executable, "-S", "-c", "import sys; sys.stdin.read()"]
        for target in (f"http://127.0.0.1:{silent.getsockname()[1]}/mcp", reads_for_ever):
            with pytest.raises(McpTimeout):
                async with McpClient(target, timeout=0.2):
                    pass


async def test_an_http_error_has_its_status():
    app = FastAPI()
    app.post("/mcp")(lambda: Response("Bad gateway", 502))
    with pytest.raises(McpTransportError) as caught:
        async with McpClient(app):
            pass
    assert caught.value.status_code == 502


@pytest.mark.parametrize("value", [float("nan"), "\ud800", object()], ids=["nan", "surrogate", "object"])
async def test_an_argument_that_is_not_json_is_refused_before_it_is_sent(app, mcp, value):
    async with McpClient(app) as client:
        with pytest.raises(ValueError, match="cannot be sent as JSON"):
            await client.call_tool("any", {"value": value})
        await client.ping()


async def test_closing_the_client_fails_the_calls_in_flight(app, mcp, mode):
    started = asyncio.Event()

    @mcp.tool
    async def hang():
        started.set()
        await asyncio.Event().wait()

    async with McpClient(app, mode=mode) as client:
        call = asyncio.create_task(client.call_tool("hang"))
        await soon(started.wait())
    with pytest.raises(McpTransportError):
        await soon(call)


async def test_a_question_that_could_be_either_of_two_callers_is_shown_to_neither():
    asked = []
    running = asyncio.Event()

    async def on_progress(*report):
        running.set()

    async with McpClient(EVERYTHING, on_question=lambda question: asked.append("client")) as client:
        await client.call_tool("trigger-elicitation-request", on_question=lambda question: asked.append("alone"))
        other = asyncio.create_task(
            client.call_tool(
                "trigger-long-running-operation",
                {"duration": 100, "steps": 2000},
                on_progress=on_progress,
                on_question=lambda question: asked.append("other"),
            )
        )
        await soon(running.wait())
        await client.call_tool("trigger-elicitation-request", on_question=lambda question: asked.append("asker"))
        other.cancel()
        await asyncio.wait([other])
    assert asked == ["alone", "client"]


def test_a_blocking_clients_callback_can_use_the_client(app, mcp):
    @mcp.tool
    def name() -> str:
        return "Ada"

    @mcp.tool
    def greet(ask: Ask) -> str:
        return ask.form("Who?", Name).name

    with SyncMcpClient(app, on_question=lambda question: {"name": text(client.call_tool("name"))}) as client:
        assert text(client.call_tool("greet")) == "Ada"


async def test_a_refused_post_on_the_old_transport_fails_its_call_at_once():
    inner, refusals = sdk_server.build().sse_app(), []

    async def app(scope, receive, send):
        is_refused = scope.get("method") == "POST" and refusals
        await (refusals.pop() if is_refused else inner)(scope, receive, send)

    with serve_in_thread(app) as url:
        async with McpClient(f"{url}/sse", transport="sse", timeout=1000) as client:
            await client.ping()  # The last message of the handshake has been sent by now.
            refusals.append(Response(status_code=503))
            with pytest.raises(McpTransportError) as caught:
                await soon(client.ping())
            assert caught.value.status_code == 503
            await client.ping()


async def test_text_that_cannot_be_sent_does_not_end_the_connection(app, mcp):
    async with McpClient(app) as client:
        for method in (client.read_resource, client.call_tool, client.get_prompt, client.wait_for_task):
            with pytest.raises(ValueError, match="cannot be sent as JSON"):
                await method("a://\ud800")
        with pytest.raises(ValueError, match="cannot be sent as JSON"):
            await client.complete("name", "\ud800", prompt="any")


def test_a_header_that_cannot_be_sent_is_named_without_its_value():
    with pytest.raises(ValueError, match="X-Key") as caught:
        McpClient("http://127.0.0.1/mcp", headers={"X-Key": "secret\n"})
    assert "secret" not in str(caught.value)


async def test_an_answer_is_limited_by_its_size_after_decompression():
    paddings = [0, 33 * 2**20]

    def on_call(answer):
        body = gzip.compress(json.dumps(answer).encode() + b" " * paddings.pop(), compresslevel=1)
        return Response(body, headers={"Content-Encoding": "gzip"}, media_type="application/json")

    with serve_in_thread(by_hand({}, on_call)) as url:
        async with McpClient(f"{url}/mcp") as client:
            with pytest.raises(McpTransportError, match="larger than 32 MiB"):
                await client.call_tool("odd")
            assert text(await client.call_tool("odd")) == "done"


async def test_other_calls_questions_do_not_put_off_a_timeout():
    async with McpClient(EVERYTHING, on_question=lambda question: None) as client:
        slow = asyncio.create_task(client.call_tool("trigger-long-running-operation", {"duration": 100}, timeout=0.5))
        async with asyncio.timeout(30):
            while not slow.done():
                await client.call_tool("trigger-elicitation-request")
        with pytest.raises(McpTimeout):
            await slow


async def test_waiting_for_a_call_that_made_no_task_gives_its_result(app, mcp):
    mcp.add_tool(lambda: "at once", name="quick")
    async with McpClient(app) as client:
        started = await client.start_task("quick")
        assert text(await client.wait_for_task(started)) == "at once"
        with pytest.raises(TypeError, match="no task"):
            await client.cancel_task(started)
