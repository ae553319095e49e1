"""What docs/policy.md says of its example."""

from docs.examples import policy
from fastapi_mcp_server.testing import McpTestClient


def connect(user):
    return McpTestClient(policy.app, headers={"authorization": f"Bearer {user}-token"})


def test_ada_has_every_tool_within_its_limit():
    with connect("ada") as client:
        assert len(client.list_tools()) == 3
        assert [client.call_tool("refund", {"order_id": 1}).status_code for _ in range(3)] == [200, 200, 429]


def test_bob_has_one_tool_which_is_logged_and_sanitized(caplog):
    caplog.set_level("INFO", "calls")
    with connect("bob") as client:
        assert [tool["name"] for tool in client.list_tools()] == ["last_payment"]
        assert client.call_tool("last_payment").text == "12 EUR, by card [card]."
        assert 'scope="refund"' in client.call_tool("refund", {"order_id": 1}).headers["www-authenticate"]
        assert client.call_tool("forecast").error["message"] == "Unknown tool: 'forecast'."
    assert "'bob' calls 'last_payment'" in caplog.messages


def test_a_stranger_has_none():
    with connect("eve") as client:
        assert client.call_tool("last_payment").status_code == 401
