"""Both clients against three implementations."""

import asyncio
import json

import psutil
import pytest
from sqlalchemy.orm import Session

from fastapi_mcp_server.client import McpClient, McpProtocolError, McpTransportError
from fastapi_mcp_server.tasks import MemoryTaskManager
from tests.client import sdk_server
from tests.support.client import EVERYTHING, SDK_COMMAND, soon, text
from tests.support.servers import free_port, serve_in_thread
from tests.support.versions import needs_fastapi

pytestmark = pytest.mark.anyio


def inbox():
    """A queue, and a callback that fills it from any thread."""
    queue, loop = asyncio.Queue(), asyncio.get_running_loop()
    return queue, lambda value: loop.call_soon_threadsafe(queue.put_nowait, value)


@needs_fastapi("0.163")
async def test_the_helpdesk(connect, mode, tmp_path):
    from examples.helpdesk.app import create_app
    from examples.helpdesk.auth import DELETE, READ, WRITE, issue_token
    from examples.helpdesk.database import open_database
    from examples.helpdesk.sample import add_sample_tickets

    with open_database(tmp_path) as engine, Session(engine) as db, db.begin():
        add_sample_tickets(db)
        token = issue_token(db, "ada", [READ, WRITE, DELETE])
    app = create_app(tmp_path, tasks=MemoryTaskManager())
    async with connect(app, auth=token, mode=mode, on_question=lambda question: {"confirm": True}) as client:
        assert client.protocol_version == {"legacy": "2025-11-25", "auto": "2026-07-28"}[mode]
        assert client.server_info.name == "helpdesk" and "existing ticket" in client.instructions
        await client.ping()
        assert "search_tickets" in [tool.name for tool in await client.list_tools()]
        assert "draft_reply" in [prompt.name for prompt in await client.list_prompts()]
        assert "tickets://{ticket_id}" in [item.uri_template for item in await client.list_resource_templates()]
        assert json.loads((await client.read_resource("tickets://1")).contents[0].text)["id"] == 1
        assert "friendly" in (await client.get_prompt("draft_reply", {"ticket_id": "1"})).messages[0].content.text
        assert "1" in (await client.complete("ticket_id", template="tickets://{ticket_id}")).values

        updates, listener = inbox()
        await client.on_resource_updated("tickets://1", listener)
        reports = []
        names = {"leaving": "sam", "successor": "ada"}
        moved = await client.call_tool("hand_over", names, on_progress=lambda *report: reports.append(report))
        assert [report[0] for report in reports] == list(range(1, len(moved.structured_content["result"]) + 1))
        assert await soon(updates.get()) == "tickets://1"

        link = (await client.call_tool("export_tickets")).content[0]
        assert "Printer" in (await client.read_resource(link.uri)).contents[0].text
        assert not (await client.call_tool("delete_ticket", {"ticket_id": 1})).is_error
        with pytest.raises(McpProtocolError) as caught:
            await client.read_resource("tickets://1")
        assert caught.value.code == {"legacy": -32002, "auto": -32602}[mode]
        assert caught.value.data == {"uri": "tickets://1"}


@pytest.fixture(params=["stdio", "sse", "http", "http-legacy"])
def official(request):
    server = sdk_server.build()
    if request.param == "stdio":
        yield SDK_COMMAND, "auto"
    else:
        app, path = (server.sse_app(), "/sse") if request.param == "sse" else (server.streamable_http_app(), "/mcp")
        with serve_in_thread(app) as url:
            yield url + path, "legacy" if request.param == "http-legacy" else "auto"


async def test_a_server_of_the_official_package(connect, official):
    target, mode = official
    async with connect(target, mode=mode, on_question=lambda question: {"name": "Ada"}) as client:
        await client.ping()
        assert [tool.name for tool in await client.list_tools()] == ["add", "greet", "fail", "pid"]
        reports = []
        result = await client.call_tool("add", {"a": 1, "b": 2}, on_progress=lambda *report: reports.append(report))
        assert (result.structured_content, reports) == ({"result": 3}, [(1, 2, "half")])
        assert text(await client.call_tool("greet")) == "Hello, Ada"
        assert text(await client.call_tool("greet", on_question=lambda question: {"name": "Sam"})) == "Hello, Sam"
        assert (await client.call_tool("fail")).is_error
        assert [resource.uri for resource in await client.list_resources()] == ["notes://all"]
        assert (await client.read_resource("notes://topic/tea")).contents[0].text == "TEA"
        assert (await client.get_prompt("review", {"topic": "tea"})).messages[0].content.text == "Review tea"
        assert (await client.complete("topic", "t", prompt="review")).values == ["tea"]


async def test_the_reference_server_from_npm(connect, tmp_path):
    asked, on_roots = inbox()
    folders = [tmp_path / "first"]

    def provider():
        on_roots(folders[:])
        return folders

    options = {"roots": [provider], "on_sampling": lambda request: "a haiku", "on_question": lambda question: None}
    async with connect(EVERYTHING, **options) as client:
        await client.ping()
        assert "echo" in [tool.name for tool in await client.list_tools()]
        assert text(await client.call_tool("echo", {"message": "hi"})) == "Echo: hi"
        reports = []
        await client.call_tool(
            "trigger-long-running-operation",
            {"duration": 0.03, "steps": 3},
            on_progress=lambda *report: reports.append(report[:2]),
        )
        assert reports == [(1, 3), (2, 3), (3, 3)]
        assert "a haiku" in text(await client.call_tool("trigger-sampling-request", {"prompt": "Write."}))
        assert "declined" in text(await client.call_tool("trigger-elicitation-request"))

        await soon(asked.get())
        folders.append(tmp_path / "second")
        await client.notify_roots_changed()
        while len(await soon(asked.get())) < 2:
            pass

        resource = (await client.list_resources())[0]
        assert (await client.read_resource(resource.uri)).contents
        assert await client.list_resource_templates() and await client.list_prompts()
        updates, listener = inbox()
        await client.on_resource_updated(resource.uri, listener)
        await client.call_tool("toggle-subscriber-updates")
        assert await soon(updates.get()) == resource.uri
        await client.call_tool("toggle-subscriber-updates")
        await client.remove_listener(listener)


async def test_a_process_that_died_is_started_again_and_ends_with_the_client():
    async with McpClient(SDK_COMMAND) as client:
        first = int(text(await client.call_tool("pid")))
        psutil.Process(first).kill()
        with pytest.raises(McpTransportError):
            await client.ping()
        second = int(text(await client.call_tool("pid")))
    assert second != first and not psutil.pid_exists(second)


async def test_a_session_that_the_server_forgot_is_opened_again():
    port = free_port()
    client = McpClient(f"http://127.0.0.1:{port}/mcp", mode="legacy")
    try:
        with serve_in_thread(sdk_server.build().streamable_http_app(), port=port, timeout_graceful_shutdown=0):
            await client.__aenter__()
        with serve_in_thread(sdk_server.build().streamable_http_app(), port=port):
            assert text(await client.call_tool("add", {"a": 1, "b": 2})) == "3"
            await client.__aexit__()
    finally:
        await client.__aexit__()
