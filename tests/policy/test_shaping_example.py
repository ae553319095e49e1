from docs.examples import shaping
from fastapi_mcp_server.testing import McpTestClient


def test_one_step_is_changed_through_an_internal_route():
    with McpTestClient(shaping.app) as client:
        tools = {tool["name"]: list(tool["inputSchema"]["properties"]) for tool in client.list_tools()}
        assert tools.popitem()[0] == "read_result"
        assert tools == {"get_recipe": ["slug"], "change_step": ["slug", "number", "text"]}
        assert not client.call_tool("change_step", {"slug": "soup", "number": 2, "text": "Fry them."}).is_error
    assert shaping.RECIPES["home", "soup"] == shaping.Recipe(title="Leek soup", steps=["Wash the leeks.", "Fry them."])
