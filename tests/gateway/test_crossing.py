"""What crosses the gateway, between either kind of client and either kind of server."""

import anyio
import pytest

from fastapi_mcp_server.client import McpClient
from fastapi_mcp_server.testing import AsyncMcpTestClient
from tests.client import sdk_server
from tests.support.client import EVERYTHING
from tests.support.gateway import bearer, gateway_to, names, user
from tests.support.servers import serve_in_thread

pytestmark = pytest.mark.anyio
TRACE = "4bf92f3577b34da6a3ce929d0e0e4736"


def accept(*given):
    answers = iter(given)
    return lambda question: {"action": "accept", "content": {"name": next(answers)}}


async def test_entries_results_and_errors_are_the_servers_own(upstream, era, mode):
    async def everything(client):
        replies = [
            await client.call_tool("add", {"a": "1", "b": 2}),
            await client.call_tool("add", {"a": "many"}),
            await client.call_tool("picture"),
            await client.call_tool("locked"),
            await client.call_tool("route", {"region": "eu"}),
            await client.read_resource("notes://all"),
            await client.read_resource("notes://topic/caf%C3%A9"),
            await client.read_resource("notes://topic/none"),
            await client.read_resource("notes://missing"),
            await client.get_prompt("review", {"topic": "tea"}),
            await client.complete("topic", "t", prompt="review"),
            await client.complete("topic", "to", template="notes://topic/{topic}"),
        ]
        for reply in replies:
            if not reply.error:
                reply.result.get("_meta", {}).pop("io.modelcontextprotocol/serverInfo", None)
        lists = (client.list_tools, client.list_prompts, client.list_resources, client.list_resource_templates)
        progress = [{**each, "progressToken": 0} for each in replies[0].progress]
        return [await each() for each in lists], [r.error or r.result for r in replies], progress, replies[0].logs

    options = {"protocol_version": era, "log_level": "info"}
    async with AsyncMcpTestClient(gateway_to(upstream.url, mode=mode)[1], **options) as client:
        through = await everything(client)
    direct = AsyncMcpTestClient(upstream.app, **options)
    direct._state = {}  # Its lifespan is running already.
    assert through == await everything(direct)
    assert through[2] == [{"progressToken": 0, "progress": 1, "total": 2, "message": "half"}]
    assert [log["data"] for log in through[3]] == ["adding"]


async def test_questions_cancelation_and_trace_context_cross(upstream, era, mode):
    app = gateway_to(upstream.url, mode=mode, prefix="up_")[1]
    async with AsyncMcpTestClient(app, protocol_version=era, answer=accept("Ada", "King")) as client:
        assert (await client.call_tool("up_greet")).text == "Ada King"

        seen = await client.call_tool("up_seen", meta={"traceparent": f"00-{TRACE}-00f067aa0ba902b7-01"})
        assert TRACE in seen.structured["meta"]["traceparent"]

        upstream.canceled.clear()
        call = await client.start("tools/call", {"name": "up_hang", "arguments": {}})
        assert (await call.next_message())["method"] == "notifications/progress"
        await call.cancel()
        assert await anyio.to_thread.run_sync(upstream.canceled.wait, 10)


async def test_a_replayed_answer_does_not_send_a_2025_servers_call_again(upstream):
    app = gateway_to(upstream.url, mode="legacy")[1]
    async with AsyncMcpTestClient(app, capabilities={"elicitation": {}}) as client:
        asked = (await client.call_tool("greet")).result
        answers = {key: {"action": "decline"} for key in asked["inputRequests"]}
        retry = {"name": "greet", "arguments": {}, "inputResponses": answers, "requestState": asked["requestState"]}
        assert "declined" in (await client.request("tools/call", retry)).text
        assert "was not sent again" in (await client.request("tools/call", retry)).text


async def test_changes_cross_to_the_caller_who_subscribed(upstream, era, mode):
    async def next_of(call, method):
        while (message := await call.next_message())["method"] != method:
            pass
        return message

    app = gateway_to(upstream.url, mode=mode, router={"subscriptions": True, "auth": user})[1]
    async with AsyncMcpTestClient(app, protocol_version=era, headers=bearer("ann")) as client:
        call = await client.listen(resources=["notes://all"])
        await upstream.mcp.notify_resource_updated("notes://all")
        assert (await next_of(call, "notifications/resources/updated"))["params"]["uri"] == "notes://all"
        upstream.mcp.add_tool(lambda: "new", name="added")
        try:
            await next_of(call, "notifications/tools/list_changed")
            assert "added" in await names(client)
        finally:
            upstream.mcp.remove_tool("added")


async def test_the_official_sdks_server_through_the_official_client(mode):
    with serve_in_thread(sdk_server.build().streamable_http_app()) as url:
        app = gateway_to(f"{url}/mcp", mode=mode, prefix="sdk_")[1]
        async with McpClient(app, on_question=lambda question: {"name": "Ada"}) as client:
            assert "sdk_add" in [tool.name for tool in await client.list_tools()]
            assert (await client.call_tool("sdk_add", {"a": 1, "b": 2})).structured_content == {"result": 3}
            assert (await client.call_tool("sdk_greet")).content[0].text == "Hello, Ada"
            assert (await client.call_tool("sdk_fail")).is_error
            assert (await client.read_resource("notes://topic/tea")).contents[0].text == "TEA"
            assert (await client.complete("topic", "t", prompt="sdk_review")).values == ["tea"]


async def test_the_reference_server_over_stdio():
    def answer(question):
        assert question["method"] == "sampling/createMessage"
        return {"role": "assistant", "model": "m", "content": {"type": "text", "text": "a haiku"}}

    async with AsyncMcpTestClient(gateway_to(EVERYTHING)[1], answer=answer, timeout=60) as client:
        assert (await client.call_tool("echo", {"message": "hi"})).text == "Echo: hi"
        assert "a haiku" in (await client.call_tool("trigger-sampling-request", {"prompt": "Write."})).text
        assert "get-roots-list" not in await names(client)
        links = (await client.call_tool("get-resource-links", {"count": 2})).result["content"][1:3]
        assert [(await client.read_resource(link["uri"])).error for link in links] == [None, None]
        slow = await client.call_tool("trigger-long-running-operation", {"duration": 0.1, "steps": 2})
        assert [report["progress"] for report in slow.progress] == [1, 2]
        assert (await client.get_prompt("args-prompt", {"city": "Oslo"})).result["messages"]
