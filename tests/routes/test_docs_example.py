"""What docs/exposed-routes.md says of its examples."""

from docs.examples import exposed_routes, selecting_routes
from fastapi_mcp_server.testing import McpTestClient


def test_the_selected_routes_are_tools(era, monkeypatch):
    monkeypatch.setitem(exposed_routes.books, 1, dict(exposed_routes.books[1]))
    with McpTestClient(exposed_routes.app, protocol_version=era) as client:
        assert {tool["name"] for tool in client.list_tools()} == {
            "find_books",
            "get_book",
            "change_book",
            "read_result",
        }
        moved = client.call_tool("change_book", {"book_id": 1, "change": {"shelf": "B1"}}).structured
        assert moved == {"title": "Emma", "shelf": "B1"}
        assert client.call_tool("find_books", {"text": "mm"}).structured == {"result": [moved]}
        assert client.call_tool("get_book", {"book_id": 2}).text == "There is no book 2."


def test_each_caller_gets_the_selected_routes_that_its_scopes_allow():
    with McpTestClient(selecting_routes.app, headers={"authorization": "Bearer bob-token"}) as client:
        assert [tool["name"] for tool in client.list_tools()] == ["get_user", "read_result"]
        assert client.call_tool("rename_user", {"user_id": 1, "name": "Bob"}).status_code == 403
    with McpTestClient(selecting_routes.app, headers={"authorization": "Bearer ada-token"}) as client:
        assert {tool["name"] for tool in client.list_tools()} == {"get_user", "rename_user", "read_result"}
        assert client.call_tool("rename_user", {"user_id": 1, "name": "Ada"}).text == "Ada"
