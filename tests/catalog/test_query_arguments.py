"""`Query()` and `Path()` parameters are arguments."""

from dataclasses import dataclass
from queue import SimpleQueue
from typing import Annotated

import pytest
from fastapi import Depends, FastAPI, Path, Query, Security
from fastapi.security import APIKeyQuery
from pydantic import BaseModel, ConfigDict, Field

from fastapi_mcp_server import McpRouter
from fastapi_mcp_server.tasks import MemoryTaskManager
from fastapi_mcp_server.testing import McpTestClient
from tests.support.schemas import failure, listed, properties


def paging(limit: Annotated[int, Query(le=50, description="Rows.")] = 20, start: int = Query(0, alias="from")):
    return [limit, start]


def rows(page: Annotated[list, Depends(paging)]) -> list:
    return page


def item(item_id: Annotated[int, Path(ge=1)], tags: Annotated[list[str] | None, Query()] = None) -> list:
    return [item_id, tags]


class Filters(BaseModel):
    model_config = ConfigDict(extra="forbid")
    text: str = ""
    sort_by: str = Field("id", alias="sort")


@pytest.fixture
def mcp():
    return McpRouter()


def serve(mcp, path="/mcp", **include):
    app = FastAPI()
    app.include_router(mcp, **include)
    return McpTestClient(app, path=path)


def result(client, name, arguments=None):
    return client.call_tool(name, arguments).structured["result"]


def test_a_dependencys_query_parameters_are_arguments(mcp):
    mcp.add_tool(rows)
    with serve(mcp, "/mcp?limit=1") as client:
        assert properties(client, "rows") == {
            "limit": {"type": "integer", "maximum": 50, "default": 20, "description": "Rows."},
            "from": {"type": "integer", "default": 0},
        }
        assert result(client, "rows") == [20, 0]
        assert result(client, "rows", {"limit": 5, "from": 2}) == [5, 2]
        assert "- limit: Input should be less" in failure(client.call_tool("rows", {"limit": 51}))


def test_one_function_serves_as_a_route_and_as_a_tool(mcp, app, client):
    app.get("/items/{item_id}")(item)
    mcp.add_tool(item)
    assert listed(client, "item")["inputSchema"]["required"] == ["item_id"]
    assert result(client, "item", {"item_id": 1, "tags": ["a", "b"]}) == [1, ["a", "b"]]
    assert "- item_id: Input should be greater" in failure(client.call_tool("item", {"item_id": 0}))


def test_query_models_are_flattened_beside_other_arguments(mcp, client):
    class Window(BaseModel):
        days: int

    def window(given: Annotated[Window, Query()]):
        return given.days

    @mcp.tool(dependencies=[Depends(paging)])
    def tool(team: str, filters: Annotated[Filters, Query()], days: Annotated[int, Depends(window)]) -> list:
        return [team, filters.sort_by, days]

    assert list(properties(client)) == ["team", "text", "sort", "limit", "from", "days"]
    assert listed(client)["inputSchema"]["required"] == ["team", "days"]
    sent = {"team": "a", "days": 3, "limit": 1, "toolCallId": "1"}
    assert result(client, "tool", sent) == ["a", "id", 3]
    assert result(client, "tool", {**sent, "sort": "name"}) == ["a", "name", 3]
    assert "- colour: Extra inputs" in failure(client.call_tool("tool", {**sent, "colour": "red"}))
    assert "- days: missing" in failure(client.call_tool("tool", {"team": "a"}))


def test_a_query_model_stands_beside_the_tools_own_model(mcp, client):
    class Note(BaseModel):
        body: str

    def filtered(filters: Filters = Query()):
        return filters.text

    @mcp.tool
    def tool(note: Note, text: Annotated[str, Depends(filtered)]) -> list:
        return [note.body, text]

    assert result(client, "tool", {"body": "a", "text": "b"}) == ["a", "b"]


def test_a_class_contributes_its_query_parameters(mcp, client):
    @dataclass
    class Search:
        text: Annotated[str, Query(min_length=2)]
        fields: list[str] = Query(default_factory=list)

    @mcp.tool
    def tool(search: Annotated[Search, Depends()]) -> list:
        return [search.text, search.fields]

    assert result(client, "tool", {"text": "ab"}) == ["ab", []]


def test_they_are_arguments_under_overrides(mcp, app, client):
    def other(): ...

    mcp.add_tool(rows, dependencies=[Depends(other)])
    mcp.add_tool(item, dependencies=[Depends(other)])
    app.dependency_overrides[other] = lambda: None
    assert result(client, "rows", {"limit": 5}) == [5, 0]
    assert result(client, "item", {"item_id": 5}) == [5, None]
    app.dependency_overrides[paging] = lambda limit=Query(1): [limit]
    assert result(client, "rows", {"limit": 5}) == [5]


def test_prompts_resources_and_completers_take_them_too(mcp, client):
    def project(name: Annotated[str, Query(alias="project")]):
        return name

    @mcp.prompt(dependencies=[Depends(project)], completions={"topic": lambda name=Depends(project): [name]})
    def prompt(topic: str, page: Annotated[list, Depends(paging)]) -> str:
        return str(page)

    mcp.add_resource("items://{item_id}", item)
    assert client.get_prompt("prompt", {"topic": "a", "project": "b", "limit": "5"}).text == "[5, 0]"
    assert client.complete("topic", prompt="prompt", context={"project": "b"}).result["completion"]["values"] == ["b"]
    assert client.read_resource("items://7").text == "[7,null]"


def test_what_guards_the_endpoint_and_what_is_hidden_is_never_an_argument():
    def guard(account: str): ...

    def shown(plan: Annotated[str, Query()]):
        return True

    def everything(
        tenant: Annotated[str, Path()],
        account: Annotated[str, Query()],
        plan: Annotated[str, Query()],
        raw_key: Annotated[str, Query(alias="key")],
        key: Annotated[str, Security(APIKeyQuery(name="key"))],
        debug: Annotated[str, Query(include_in_schema=False)],
        limit: Annotated[int, Query()],
    ) -> list:
        return [tenant, account, plan, raw_key, key, debug, limit]

    mcp = McpRouter(dependencies=[Depends(guard)], visible=shown)
    mcp.add_tool(everything, name="own")
    mcp.add_tool(lambda values=Depends(everything): values, name="inner")
    sent = {**dict.fromkeys(["tenant", "account", "plan", "key", "debug"], "sent"), "limit": 5}
    with serve(mcp, "/url/mcp?account=url&plan=url&key=url&debug=url", prefix="/{tenant}") as client:
        for name in ("own", "inner"):
            assert list(properties(client, name)) == ["limit"]
            assert failure(client.call_tool(name, sent)).count("unknown name") == 5
            assert result(client, name, {"limit": 5}) == [*["url"] * 6, 5]


def test_a_query_model_with_a_field_that_a_guard_reads_is_refused():
    mcp = McpRouter(dependencies=[Depends(lambda text="": None)])

    @mcp.tool
    def tool(filters: Annotated[Filters, Query()]): ...

    with pytest.raises(TypeError, match="its field 'text' can only come from the URL"), serve(mcp):
        pass


def test_a_task_keeps_them():
    mcp, app, ran = McpRouter(tasks=MemoryTaskManager()), FastAPI(), SimpleQueue()
    mcp.add_tool(lambda page=Depends(paging): ran.put(page), name="tool", task="required")
    app.include_router(mcp)
    capabilities = {"extensions": {"io.modelcontextprotocol/tasks": {}}}
    with McpTestClient(app, path="/mcp?limit=1", capabilities=capabilities) as client:
        assert "taskId" in client.call_tool("tool", {"limit": 5}).result
        assert ran.get(timeout=10) == [5, 0]
