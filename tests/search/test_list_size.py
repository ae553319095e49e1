"""Lean schemas, and the warning about a list that is too large."""

import json

import jsonschema_rs
from pydantic import Field, create_model

from fastapi_mcp_server import Limits, McpRouter
from fastapi_mcp_server.testing import McpTestClient
from tests.support.apps import app_of


def model(fields):
    return create_model("Filter", **{f"field_{n}": (int, Field(0, description="Words. " * 20)) for n in range(fields)})


def with_tool(kind, **options):
    mcp = McpRouter(**options)

    @mcp.tool
    def compare(left: kind = Field(description="The first."), right: kind | None = None) -> kind:  # noqa: B008
        return left

    return McpTestClient(app_of(mcp))


def test_a_repeated_model_is_defined_once_only_in_a_large_schema():
    with with_tool(model(3)) as small, with_tool(model(15)) as large:
        assert "$ref" not in json.dumps(small.list_tools())
        schema = large.list_tools()[0]["inputSchema"]
    assert json.dumps(schema).count("field_14") == 1
    assert jsonschema_rs.is_valid(schema, {"left": {"field_1": 1}, "right": None})
    assert not jsonschema_rs.is_valid(schema, {"left": {}, "right": {"field_1": "one"}})


def test_output_schemas_can_be_left_out():
    with with_tool(model(1), output_schemas=False) as client:
        assert "outputSchema" not in client.list_tools()[0]
        assert client.call_tool("compare", {"left": {}}).structured == {"field_0": 0}


def test_an_oversized_list_loses_nested_descriptions_and_then_output_schemas(caplog):
    def listed(limit):
        with with_tool(model(100), limits=Limits(max_list_bytes=limit)) as client:
            [tool] = client.list_tools()
        schema = tool["inputSchema"]
        assert schema["properties"]["left"]["description"] == "The first."
        assert not jsonschema_rs.is_valid(schema, {"left": {"field_99": "one"}})
        return "Words." in json.dumps(schema), "outputSchema" in tool

    assert listed(100_000) == (True, True)
    assert "Claude Desktop drops tools with an input schema of over 16,384 bytes: compare." in caplog.text
    assert "max_list_bytes" not in caplog.text
    assert [listed(30_000), listed(10_000)] == [(False, True), (False, False)]
    assert "Limits.max_list_bytes" in caplog.text


def test_start_up_warns_of_too_many_tools_unless_they_are_searched(caplog):
    for tool_search in (True, False):
        assert caplog.messages == []
        mcp = McpRouter(tool_search=tool_search)
        for number in range(129):
            mcp.add_tool(lambda: None, name=f"tool_{number}", description="x" * number * 30)
        with McpTestClient(app_of(mcp)):
            pass
    [message] = caplog.messages
    assert all(part in message for part in ("129 tools", "VS Code", "Largest: tool_128", "context", "tool_search=True"))
