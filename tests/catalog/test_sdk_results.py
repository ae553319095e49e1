"""Handlers that return the official SDK's types, as ported servers and gateways do."""

from typing import Any

import pytest
from fastapi import Depends, FastAPI
from mcp import types
from mcp.server.mcpserver import Image as SdkImage
from mcp.server.mcpserver.prompts.base import AssistantMessage
from pydantic import BaseModel

from fastapi_mcp_server import Image, McpRouter, Message, ToolError, ToolResult
from fastapi_mcp_server.client import McpClient
from tests.support.schemas import checked_call, failure, listed, returning

NOTES = {"audience": ["user"], "priority": 0.5, "lastModified": "2026-01-02T03:04:05+00:00"}
ICON = {"src": "https://example.com/a.png", "mimeType": "image/png", "sizes": ["48x48"], "theme": "dark"}
WIRE = [
    {"type": "text", "text": "", "annotations": NOTES, "_meta": {"a/b": 1}},
    {"type": "image", "data": "/wA=", "mimeType": "image/png"},
    {"type": "audio", "data": "/wA=", "mimeType": "audio/wav"},
    {"type": "resource_link", "uri": "a://b", "name": "b", "title": "B", "size": 0, "icons": [ICON]},
    {"type": "resource", "resource": {"uri": "a://b", "mimeType": "text/csv", "text": "b"}},
    {"type": "resource", "resource": {"uri": "a://c", "mimeType": "a/b", "blob": "/wA="}},
]
RESULT = types.CallToolResult.model_validate({"content": WIRE})
BLOCKS = RESULT.content


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        (..., RESULT),
        (types.CallToolResult, RESULT),
        (types.CallToolResult | str, RESULT),
        (..., BLOCKS),
        (list[types.ContentBlock], BLOCKS),
        (ToolResult, ToolResult(BLOCKS)),
    ],
)
def test_every_block_is_passed_on_unchanged(mcp, client, kind, value):
    returning(mcp, kind, value)
    reply = client.call_tool("tool")
    assert (reply.result["content"], reply.structured) == ([*WIRE, {"type": "text", "text": "b: a://b"}], None)
    assert "outputSchema" not in listed(client)


@pytest.mark.parametrize("value", [BLOCKS[1], SdkImage(data=b"\xff\0", format="png")])
def test_one_block_is_content(mcp, client, value):
    returning(mcp, type(value), value)
    assert client.call_tool("tool").result["content"] == [WIRE[1]]


@pytest.mark.parametrize("kind", [..., Any, dict, str, types.CallToolResult])
def test_an_error_result_is_an_error_and_rolls_back(mcp, client, kind):
    ends = []

    async def transaction():
        try:
            yield
        except Exception:
            ends.append("rollback")
            raise

    full = types.CallToolResult(content=[types.TextContent(text="The disk is full.")], is_error=True)
    returning(mcp, kind, full, dependencies=[Depends(transaction)])
    assert failure(client.call_tool("tool")) == "The disk is full."
    assert ends == ["rollback"]


def test_the_sdks_other_models_are_data(mcp, client):
    returning(mcp, ..., types.Prompt(name="a"))
    assert client.call_tool("tool").structured["name"] == "a"


def test_a_result_that_cannot_be_passed_on_names_its_replacement(mcp, client):
    with pytest.raises(TypeError, match="Return InputRequired instead"):
        returning(mcp, types.InputRequiredResult, None)
    returning(mcp, ..., types.InputRequiredResult(request_state="a"))
    assert "Return InputRequired instead" in failure(client.call_tool("tool"))


def test_an_image_that_is_not_base64_is_an_error(mcp, client):
    returning(mcp, ..., types.ImageContent(data="<svg/>", mime_type="image/svg+xml"))
    assert "base64" in failure(client.call_tool("tool"))


class Public(BaseModel):
    name: str


class TestGateway:
    @pytest.fixture
    def upstream(self):
        mcp = McpRouter(name="upstream")
        returning(mcp, list[dict], [{"name": "a", "secret": "b"}], name="rows")
        mcp.add_resource("a://logo", lambda: Image(b"\xff\0", "image/png"), name="logo")
        mcp.add_prompt(lambda: Message("Hello.", role="assistant"), name="greet", description="A greeting.")

        @mcp.tool
        def fail():
            raise ToolError("No.")

        app = FastAPI()
        app.include_router(mcp)
        return app

    def test_what_our_client_gets_is_passed_on(self, mcp, client, upstream):
        @mcp.tool
        async def relay(name: str):
            async with McpClient(upstream) as other:
                return await other.call_tool(name)

        @mcp.resource("b://logo")
        async def logo() -> types.ReadResourceResult:
            async with McpClient(upstream) as other:
                return await other.read_resource("a://logo")

        @mcp.prompt
        async def greet() -> types.GetPromptResult:
            async with McpClient(upstream) as other:
                return await other.get_prompt("greet")

        assert failure(client.call_tool("relay", {"name": "fail"})) == "No."
        rows = client.call_tool("relay", {"name": "rows"})
        assert rows.structured == {"result": [{"name": "a", "secret": "b"}]}
        assert b"upstream" not in rows.body
        contents = client.read_resource("b://logo").result["contents"]
        assert contents == [{"uri": "a://logo", "mimeType": "image/png", "blob": "/wA="}]
        prompt = client.get_prompt("greet").result
        assert prompt["messages"] == [{"role": "assistant", "content": {"type": "text", "text": "Hello."}}]
        assert prompt["description"] == "A greeting."

    def test_a_declared_type_filters_the_data_and_its_text_copy(self, mcp, client, upstream):
        @mcp.tool(response_model=list[Public])
        async def tool():
            async with McpClient(upstream) as other:
                return await other.call_tool("rows")

        assert checked_call(client) == {"result": [{"name": "a"}]}


@pytest.mark.parametrize(
    "message",
    [
        AssistantMessage("a"),
        types.PromptMessage(role="assistant", content=types.TextContent(text="a")),
        Message(types.TextContent(text="a"), role="assistant"),
        {"role": "assistant", "content": "a"},
        {"role": "assistant", "content": {"type": "text", "text": "a"}},
        {"role": "assistant", "content": [{"type": "text", "text": "a"}]},
    ],
)
def test_a_prompt_takes_a_message_in_any_form(mcp, client, message):
    mcp.add_prompt(lambda: message, name="one")
    mcp.add_prompt(lambda: [message, BLOCKS[1]], name="two")
    first = {"role": "assistant", "content": {"type": "text", "text": "a"}}
    assert client.get_prompt("one").result["messages"] == [first]
    assert client.get_prompt("two").result["messages"] == [first, {"role": "user", "content": WIRE[1]}]


@pytest.mark.parametrize(
    ("message", "problem"),
    [
        ({"role": "system", "content": "a"}, "role must be one of"),
        ({"role": "user", "content": "a", "name": "b"}, "exactly the keys"),
        ({"role": "user", "content": {"type": "text"}}, "without 'text'"),
        ({"role": "user", "content": {"type": "image_url"}}, "must be text, image"),
    ],
)
def test_a_message_that_the_protocol_lacks_is_a_clear_error(mcp, client, message, problem):
    mcp.add_prompt(lambda: [message], name="prompt")
    assert problem in client.get_prompt("prompt").error["message"]
