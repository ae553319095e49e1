"""`tool_search=`: the short list, and what a search finds."""

import json

import pytest
from fastapi import FastAPI, Security
from pydantic import create_model

from fastapi_mcp_server import CatalogItem, McpRouter
from fastapi_mcp_server.testing import McpTestClient
from tests.support.apps import app_of
from tests.support.callers import is_staff, who
from tests.support.search import found


@pytest.fixture
def mcp():
    return McpRouter(tool_search=True, auth=who)


def test_the_list_has_five_tools_with_true_hints_and_the_pinned_ones(mcp, app):
    for number in range(200):
        mcp.add_tool(lambda: None, name=f"tool_{number}", pinned=number == 7)
    with McpTestClient(app) as client:
        tools = client.list_tools()
    assert {tool["name"]: tool.get("annotations", {}).get("readOnlyHint") for tool in tools} == {
        "search_tools": True,
        "describe_tool": True,
        "call_read_only_tool": True,
        "call_tool": False,
        "call_destructive_tool": False,
        "tool_7": None,
    }
    assert len(json.dumps(tools)) < 8000


@pytest.fixture(scope="module")
def shop():
    app, mcp = FastAPI(), McpRouter(tool_search=True)
    for name, options in {
        "read_order": {},
        "read_orders": {},
        "delete_order": {},
        "createShippingLabel": {},
        "sync": {"description": "Copies issues from GitHub."},
        "checkout": {},
        "close": {"title": "End the fiscal year", "tags": ["accounting"]},
        "menu": {"description": "Le café du jour"},
        "weather": {"description": "查询天气预报"},
    }.items():
        mcp.add_tool(lambda: None, name=name, **options)
    mcp.add_tool(lambda postcode: None, name="locate")
    mcp.expose(app.get("/warehouses")(lambda: None), name="index")
    app.include_router(mcp)
    with McpTestClient(app) as client:
        yield client


@pytest.mark.parametrize(
    ("query", "best"),
    [
        ("list all orders", "read_orders"),
        ("get an order", "read_order"),
        ("remove the order", "delete_order"),
        ("delete_order", "delete_order"),
        ("ship labels", "createShippingLabel"),
        ("shippinglabel", "createShippingLabel"),
        ("GITHUB", "sync"),
        ("check out", "checkout"),
        ("chekcout", "checkout"),
        ("fiscal", "close"),
        ("accounts", "close"),
        ("cafe", "menu"),
        ("明天的天气", "weather"),
        ("postcode", "locate"),
        ("warehouse", "index"),
    ],
)
def test_the_best_match_is_first(shop, query, best):
    assert found(shop, query)[0] == best


@pytest.mark.parametrize("query", ["", "the", "zebra", "?!"])
def test_without_a_match_the_tags_are_offered(shop, query):
    result = shop.call_tool("search_tools", {"query": query}).structured
    assert result == {"tools": [], "hint": "No tool matches. Try other words, such as: accounting."}


def test_a_wrong_name_suggests_its_meaning_before_a_similar_spelling(shop):
    assert "Did you mean read_order or" in shop.call_tool("describe_tool", {"name": "get_order"}).text


def test_a_hit_is_compact_and_the_definition_is_whole(mcp, app, version):
    @mcp.tool(read_only=True, description="Finds a book. " * 50 + "\n\nThe end.")
    def find_book(title: str, year: int = 0) -> int: ...

    with McpTestClient(app, protocol_version=version) as client:
        [hit] = json.loads(client.call_tool("search_tools", {"query": "books"}).text)["tools"]
        whole = json.loads(client.call_tool("describe_tool", {"name": "find_book", "schemas": True}).text)
    assert hit.pop("description") == "Finds a book."
    assert hit == {"name": "find_book", "read_only": True, "arguments": "title: str, year?: int", "returns": "int"}
    assert whole["description"].endswith("The end.")
    assert whole["inputSchema"]["required"] == ["title"]


@pytest.mark.parametrize(
    ("text", "query"),
    [
        ("주문을 취소합니다", "주문 취소"),
        ("Zeigt die Kundenrechnung", "Rechnung"),
        ("Zeigt die Rechnungsliste", "Rechnung"),
        ("Zeigt eine Rechnung", "Kundenrechnung"),
        ("Zeigt eine Rechnung", "Rechnungen"),
        ("Отмена заказа", "заказы"),
        ("Siparişleri listeler", "sipariş"),
    ],
)
def test_parts_of_compounds_and_words_with_endings_match(mcp, app, text, query):
    mcp.add_tool(lambda: None, name="wanted", description=text)
    mcp.add_tool(lambda: None, name="other", description="Zeigt das Wetter, 날씨를 알려줍니다")
    with McpTestClient(app) as client:
        assert found(client, query) == ["wanted"]


@pytest.mark.parametrize(
    ("query", "best"),
    [
        ("Create a ticket", "one"),
        ("tickets", "two"),
        ("remove a ticket", "three"),
        ("create a star", "four"),
    ],
)
def test_the_method_is_a_verb_and_a_name_that_the_query_covers_goes_first(mcp, app, query, best):
    story = "Any member of staff may do this, and managers are told by mail. " * 5
    mcp.expose(app.post("/tickets", description=story)(lambda: None), name="one")
    mcp.expose(app.get("/tickets", description=story)(lambda: None), name="two")
    mcp.expose(app.delete("/tickets/{number}", description=story)(lambda number: None), name="three")
    mcp.expose(app.post("/tickets/stars", description="Create a star for a ticket.")(lambda: None), name="four")
    with McpTestClient(app) as client:
        assert found(client, query)[0] == best


def test_every_hit_shows_the_required_arguments_and_those_that_the_query_names(mcp, app):
    options = {f"option_{number}": (int, 0) for number in range(40)}
    required = {f"needed_{number}": (int, ...) for number in range(30)}
    filters = create_model("Filters", **options, **required, keyWord=(str, ""))

    def search(filters: filters) -> None: ...

    mcp.add_tool(search, name="seeds")
    mcp.add_tool(search, name="bulbs_and_seeds")
    with McpTestClient(app) as client:
        hits = client.call_tool("search_tools", {"query": "seeds by keyword"}).structured["tools"]
    expected = ", ".join([*(f"{name}: int" for name in required), "keyWord?: str", "..."])
    assert [hit["arguments"] for hit in hits] == [expected] * 2


def test_one_search_finds_each_step_of_a_job(shop):
    assert found(shop, "delete an order", also=["shipping label", "zebra"], limit=1) == [
        "delete_order",
        "createShippingLabel",
    ]


def test_the_search_follows_the_catalog(mcp, app):
    with McpTestClient(app) as client:
        assert found(client, "apples") == []
        mcp.add_tool(lambda: None, name="pick", description="Picks apples.")
        assert found(client, "apples") == ["pick"]
        mcp.remove_tool("pick")
        mcp.add_tool(lambda: None, name="pick", description="Picks pears.")
        assert (found(client, "apples"), found(client, "pears")) == ([], ["pick"])


def test_hidden_tools_are_not_found_and_do_not_crowd_out_others(mcp, app):
    for number in range(30):
        mcp.add_tool(lambda: None, name=f"salary_{number}", visible=is_staff, tags=["payroll"])
    mcp.add_tool(lambda: None, name="salary_raise", dependencies=[Security(who, scopes=["hr"])])
    mcp.add_tool(lambda: None, name="salary_chart", visibility=["app"])
    mcp.add_tool(lambda: None, name="faq", description="Answers about holidays, desks and your salary.")
    with McpTestClient(app) as client:
        assert found(client, "salary", limit=2) == ["faq"]
        assert found(client, "salary", {"scopes": "hr"}) == ["salary_raise", "faq"]
        assert found(client, "salary", {"user": "staff"}, limit=2) == ["salary_0", "salary_1"]
        assert "payroll" not in client.call_tool("search_tools", {"query": "zebra"}).text
        for name in ("salary_1", "salary_raise", "salary_chart"):
            reply = client.call_tool("describe_tool", {"name": name})
            assert reply.text == f"Unknown tool: '{name}'. Did you mean faq? Find tools with search_tools."


def test_a_routers_predicate_does_not_hide_the_search():
    def is_public(item: CatalogItem):
        return "public" in item.tags

    mcp = McpRouter(tool_search=True, visible=is_public)
    mcp.add_tool(lambda: None, name="open_door", tags=["public"])
    mcp.add_tool(lambda: None, name="open_safe")
    with McpTestClient(app_of(mcp)) as client:
        assert found(client, "open") == ["open_door"]


def test_an_own_ranker_sees_and_returns_only_what_the_caller_may_see():
    seen = {}

    class Ranker:
        async def rank(self, query, tools):
            seen.update(tools)
            return ["secret", "b", "invented", "b", "a"]

    mcp = McpRouter(tool_search=Ranker())
    mcp.add_tool(lambda: None, name="a", description="First.")
    mcp.add_tool(lambda: None, name="b")
    mcp.add_tool(lambda: None, name="secret", visible=is_staff)
    with McpTestClient(app_of(mcp)) as client:
        assert found(client, "anything") == ["b", "a"]
    assert seen == {"a": "a\nFirst.", "b": "b"}


def test_a_clash_with_an_added_tool_names_the_setting(mcp, app):
    with pytest.raises(ValueError, match="tool_search= adds a tool named 'call_tool'"):
        mcp.add_tool(lambda: None, name="call_tool")
    mcp.add_tool(lambda: None, name="read_result")
    with pytest.raises(ValueError, match="max_result_chars= adds a tool named 'read_result'"):
        mcp.add_tool(lambda: None, name="dump", max_result_chars=1000)


def test_start_up_names_the_tools_of_views_that_are_not_listed(mcp, app, caplog):
    for name, options in {"refresh": {}, "listed": {"pinned": True}, "left_out": {"pinned": False}}.items():
        mcp.add_tool(lambda: None, name=name, visibility=["app"], **options)
    with McpTestClient(app):
        assert "tool_search= hides refresh. Pass pinned=True" in caplog.text


@pytest.mark.parametrize("setting", [{"tool_search": "bm25"}, {"max_result_chars": 0}, {"output_schemas": "no"}])
def test_a_wrong_setting_is_refused(setting):
    with pytest.raises((TypeError, ValueError), match=f"{next(iter(setting))}= (takes|must be)"):
        McpRouter(**setting)
