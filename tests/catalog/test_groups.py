import pytest
from fastapi import Depends, FastAPI

from fastapi_mcp_server import McpGroup, McpRouter
from fastapi_mcp_server.testing import McpTestClient
from tests.support.schemas import listed, properties


def refund() -> str:
    return "done"


def saying(text):
    return lambda n=0: text


def tool_names(client):
    return [tool["name"] for tool in client.list_tools()]


def test_decorators_return_the_function_with_or_without_parentheses(mcp, client):
    decorators = [mcp.tool, mcp.tool(name="again"), mcp.prompt, mcp.prompt(name="again"), mcp.resource("x://a")]
    assert all(decorate(refund) is refund for decorate in decorators)
    assert tool_names(client) == ["refund", "again"]


def test_a_prefix_goes_before_names_but_not_uris(mcp, client):
    group = McpGroup()
    group.add_tool(refund)
    group.add_prompt(refund)
    group.add_resource("x://a", refund)
    mcp.include(group, prefix="billing_")
    replies = [client.call_tool("billing_refund"), client.get_prompt("billing_refund"), client.read_resource("x://a")]
    assert [reply.text for reply in replies] == ["done"] * 3
    assert client.call_tool("refund").error["code"] == -32602


def test_dependencies_and_tags_add_up_from_the_outside_in(mcp, client):
    ran = []

    def level(name):
        return {"tags": [name], "dependencies": [Depends(lambda: ran.append(name))]}

    outer, inner = McpGroup(**level("outer")), McpGroup(**level("inner"))
    inner.add_tool(refund, **level("own"))
    mcp.include(outer, prefix="a_", **level("include"))
    outer.include(inner, prefix="b_")
    client.call_tool("a_b_refund")
    assert ran == ["include", "outer", "inner", "own"]
    assert listed(client, "a_b_refund")["_meta"] == {"fastapi-mcp-server/tags": ran}


def test_a_group_dependencys_plain_parameter_is_an_argument(mcp, client):
    def in_project(project: int): ...

    group = McpGroup(dependencies=[Depends(in_project)])
    group.add_tool(refund)
    mcp.include(group)
    assert properties(client, "refund") == {"project": {"type": "integer"}}


def test_changes_to_a_group_reach_every_router_that_includes_it(mcp, client):
    group, other, app = McpGroup(), McpRouter(), FastAPI()
    app.include_router(other)
    mcp.include(group, prefix="a_")
    mcp.include(group, prefix="b_")
    other.include(group)
    with McpTestClient(app) as second:
        group.add_tool(refund)
        assert (tool_names(client), tool_names(second)) == (["a_refund", "b_refund"], ["refund"])
        mcp.remove_tool("a_refund")
        assert (tool_names(client), tool_names(second)) == (["b_refund"], ["refund"])
        group.remove_tool("refund")
        assert (tool_names(client), tool_names(second)) == ([], [])


def test_a_refused_include_leaves_nothing_behind(mcp, client):
    group = McpGroup()
    group.add_tool(refund, name="first")
    group.add_tool(refund)
    mcp.add_tool(refund)
    with pytest.raises(ValueError, match="'refund' is declared twice"):
        mcp.include(group)
    assert tool_names(client) == ["refund"]
    mcp.include(group, prefix="b_")
    assert tool_names(client) == ["refund", "b_first", "b_refund"]


def test_a_refused_addition_leaves_nothing_behind(mcp, client):
    group = McpGroup()
    mcp.include(group, prefix="a_")
    mcp.include(group)
    mcp.add_tool(refund)
    with pytest.raises(ValueError, match="declared twice"):
        group.add_tool(refund)
    assert tool_names(client) == ["refund"]


def test_a_group_cannot_include_itself():
    outer, inner = McpGroup(), McpGroup()
    outer.include(inner)
    with pytest.raises(ValueError, match="cannot include itself"):
        inner.include(outer)


def test_handlers_come_go_and_are_replaced_at_run_time(mcp, any_client):
    def replies():
        return [any_client.call_tool("a"), any_client.get_prompt("a"), any_client.read_resource("x://é/1")]

    for text in ("first", "second"):
        assert all(reply.error for reply in replies())
        function = saying(text)
        mcp.add_tool(function, name="a")
        mcp.add_prompt(function, name="a")
        mcp.add_resource("x://é/{n}", function, name="a")
        assert [reply.text for reply in replies()] == [text] * 3
        mcp.remove_tool("a")
        mcp.remove_prompt("a")
        mcp.remove_resource("x://é/{n}")
    with pytest.raises(KeyError, match="no tool 'a'"):
        mcp.remove_tool("a")


def test_a_call_that_has_begun_outlives_its_tool(mcp, client):
    @mcp.tool
    def once() -> str:
        mcp.remove_tool("once")
        return "done"

    assert client.call_tool("once").text == "done"
    assert client.call_tool("once").error["code"] == -32602
