"""What docs/moving.md says of its examples."""

from docs.examples import from_fastapi_mcp, from_fastmcp, from_sdk
from fastapi_mcp_server.testing import McpTestClient


def test_the_server_from_fastmcp(era):
    with McpTestClient(from_fastmcp.app, protocol_version=era) as client:
        [tool] = client.list_tools()
        assert (list(tool["inputSchema"]["properties"]), tool["annotations"]) == (["titles"], {"readOnlyHint": True})
        found = client.call_tool("locate", {"titles": ["Emma", "Ulysses"]})
        assert found.structured == {"result": ["A3", "C1"]}
        assert [report["progress"] for report in found.progress] == [1, 2]
        missing = client.call_tool("locate", {"titles": ["Dune"]})
        assert (missing.is_error, missing.text) == (True, "We do not have Dune.")
        assert client.read_resource("shelves://Emma").text == "A3"


def test_the_server_from_the_sdk_renews_once_although_it_asks(era):
    def answer(*question):
        return {"action": "accept", "content": {"days": 7}}

    with McpTestClient(from_sdk.app, protocol_version=era, answer=answer) as client:
        assert client.call_tool("renew", {"title": "Emma"}).structured == {"result": 21}
        assert client.call_tool("renew", {"title": "Dune"}).text == "Dune is not on loan."


def test_the_server_from_fastapi_mcp(era, monkeypatch):
    monkeypatch.setattr(from_fastapi_mcp, "seats", {})
    with McpTestClient(from_fastapi_mcp.app, protocol_version=era) as client:
        assert {tool["name"] for tool in client.list_tools()} == {"read_room", "set_room", "read_result"}
        assert client.call_tool("read_room", {"number": 3}).text == "There is no room 3."
        client.call_tool("set_room", {"number": 3, "room": {"seats": 2}})
        assert client.call_tool("read_room", {"number": 3}).structured == {"seats": 2}
