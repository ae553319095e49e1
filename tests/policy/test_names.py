"""Names and descriptions that need no work."""

import re
from contextlib import ExitStack
from typing import Annotated

import pytest
from fastapi import FastAPI, Query, Request
from pydantic import create_model

from fastapi_mcp_server import Argument, McpRouter
from fastapi_mcp_server.client import McpServerConfig
from fastapi_mcp_server.testing import McpTestClient
from tests.support.apps import app_of
from tests.support.client import by_hand
from tests.support.results import without_reader
from tests.support.servers import serve_in_thread
from tests.support.sources import SOURCES

PORTABLE = re.compile(r"[A-Za-z0-9_-]{1,64}")
PORTABLE_ARGUMENT = re.compile(r"[A-Za-z0-9_.-]{1,64}")
LONG = "/organizations/departments/subdivisions/projects/milestones/deliverables"
CLASHING = [
    ("GET", "/api/recipes/{id}", "get_one"),
    ("GET", "/api/admin/users/{id}", "get_one"),
    ("GET", "/api/users/{id}", "get_one"),
    ("PUT", "/api/recipes/{id}", "change"),
    ("PATCH", "/api/recipes/{id}", "change"),
    ("GET", "/api/meal-plans", "get_all"),
    ("GET", "/api/meal_plans", "get_all"),
    ("GET", "/api/meal-plans/{id}", "get_all"),
    ("GET", f"{LONG}/first/attachments", "get_all"),
    ("GET", f"{LONG}/second/attachments", "get_all"),
    ("GET", "/api/about", "about"),
]


@pytest.fixture(scope="module")
def echo_url():
    app = FastAPI()

    @app.api_route("/{path:path}", methods=["GET", "PUT", "PATCH"])
    async def echo(request: Request):
        return {"request": f"{request.method} {request.url.path}", "query": dict(request.query_params)}

    with serve_in_thread(app) as url:
        yield url


def route_function(path, name):
    async def with_id(id: int, request: Request) -> dict:
        return await without_id(request)

    async def without_id(request: Request) -> dict:
        return {"request": f"{request.method} {request.url.path}"}

    function = with_id if "{id}" in path else without_id
    function.__name__ = name
    return function


@pytest.fixture(params=["routes", "openapi"])
def select(request, echo_url):
    """Makes a client of a router that selects these (method, path, name), none of which has a docstring."""

    def select(operations, *, mcp=None, options=None, **fields):
        mcp, app, paths = mcp or McpRouter(), FastAPI(), {}
        for method, path, name in operations:
            if request.param == "routes":
                app.add_api_route(path, route_function(path, name), methods=[method], **fields)
            id_ = {"name": "id", "in": "path", "required": True, "schema": {"type": "integer"}}
            operation = {"operationId": name, "parameters": [id_] if "{id}" in path else [], **fields}
            paths.setdefault(path, {})[method.lower()] = operation
        if request.param == "routes":
            mcp.expose_routes(where=lambda route: True, options=options)
        else:
            document = {"openapi": "3.1.0", "paths": paths}
            mcp.expose_openapi(document, base_url=echo_url, where=lambda route: True, options=options)
        app.include_router(mcp)
        return McpTestClient(app)

    return select


def names_by_request(client):
    """Each tool's name, by the request that a call of it really makes."""
    names = {}
    with client:
        for tool in without_reader(client.list_tools()):
            arguments = {"id": 7} if "id" in tool["inputSchema"].get("properties", {}) else {}
            names[client.call_tool(tool["name"], arguments).structured["request"]] = tool["name"]
    return names


def test_tools_that_would_share_a_name_are_told_apart_by_path_and_method(select):
    names = names_by_request(select(CLASHING))
    assert names.keys() == {f"{method} {path.format(id=7)}" for method, path, _ in CLASHING}
    assert [name for name in names.values() if not PORTABLE.fullmatch(name)] == []
    assert "recipes" in names["GET /api/recipes/7"] and "users" in names["GET /api/users/7"]
    assert "admin" in names["GET /api/admin/users/7"]
    assert "put" in names["PUT /api/recipes/7"] and "patch" in names["PATCH /api/recipes/7"]
    assert names["GET /api/about"] == "about"


def test_the_order_of_the_routes_does_not_change_their_names(select):
    assert names_by_request(select(CLASHING)) == names_by_request(select(CLASHING[::-1]))


def test_a_name_that_the_user_wrote_is_never_changed(select):
    def options(route):
        return {"name": "get_one"} if route.path == "/api/users/{id}" else None

    names = names_by_request(select(CLASHING[:3], options=options))
    assert len(names) == 3 and names["GET /api/users/7"] == "get_one"


def test_a_made_name_gives_way_to_one_that_the_user_wrote(select):
    made = names_by_request(select(CLASHING[:3]))["GET /api/recipes/7"]
    operations = [*CLASHING[:3], CLASHING[-1]]
    names = names_by_request(select(operations, options=lambda route: {"name": made} if "about" in route.path else {}))
    assert len(names) == 4 and names["GET /api/about"] == made


def test_two_equal_names_that_the_user_wrote_fail_at_start_up(select):
    with pytest.raises(ValueError, match="fetch"), select(CLASHING[:2], options=lambda route: {"name": "fetch"}):
        pass


def test_a_tool_without_a_docstring_is_described_by_its_summary_method_and_path(select):
    with select(CLASHING[:1], summary="Open a recipe") as client:
        (tool,) = without_reader(client.list_tools())
    assert "Open a recipe" in tool["description"] and "GET /api/recipes/{id}" in tool["description"]


def test_without_a_summary_it_still_has_its_method_and_path(select):
    with select(CLASHING[:1]) as client:
        assert "GET /api/recipes/{id}" in client.list_tools()[0]["description"]


def test_a_description_that_was_written_is_left_alone(select):
    with select(CLASHING[:1], summary="Open a recipe", description="Read one recipe.") as client:
        assert "/api/recipes" not in client.list_tools()[0]["description"]


ODD = ["ids[]", "$top", "top", "DateSent<", "DateSent>", "DateSent", "filter[a b]", "颜色", "$", "x" * 70]
PROPERTIES = {name: {"type": "integer", "description": str(index)} for index, name in enumerate(ODD)}
"""Each description is the argument's place in `ODD`, by which a test knows it under any name."""


@pytest.fixture(params=SOURCES)
def odd(request, echo_url):
    """Makes a client of a router whose tool `odd` has the arguments in `ODD`, and returns what it got as `query`."""

    def make(**options):
        app = app_of(mcp := McpRouter())
        if request.param in ("function", "route"):

            async def odd(query) -> dict:
                return {"query": query.model_dump(by_alias=True)}

            fields = {f"f{i}": (int, Query(alias=name, description=str(i))) for i, name in enumerate(ODD)}
            model = create_model("Odd", **fields)
            odd.__annotations__["query"] = Annotated[model, Query()]
            if request.param == "route":
                mcp.expose(app.get("/odd")(odd), **options)
            else:
                mcp.add_tool(odd, **options)
        elif request.param == "openapi":
            parameters = [{"name": k, "in": "query", "required": True, "schema": v} for k, v in PROPERTIES.items()]
            document = {
                "openapi": "3.1.0",
                "paths": {"/odd": {"get": {"operationId": "odd", "parameters": parameters}}},
            }
            mcp.expose_openapi(document, base_url=echo_url, where=lambda route: True, options=lambda route: options)
        else:
            url = stack.enter_context(serve_in_thread(odd_server()))
            config = McpServerConfig(id="odd", url=f"{url}/mcp", mode="legacy")
            mcp.include_server(config, prefix="", options=lambda tool: options)
        return stack.enter_context(McpTestClient(app))

    with ExitStack() as stack:
        yield make


def odd_server():
    """Written by hand, because an `McpRouter` would itself respell the arguments."""
    sent = []

    def answer(reply):
        return {**reply, "result": {"content": [], "structuredContent": {"query": sent[-1]["params"]["arguments"]}}}

    app = by_hand({"properties": PROPERTIES, "required": ODD}, answer)

    @app.middleware("http")
    async def record(request, call_next):
        if request.method == "POST":
            sent.append(await request.json())
        return await call_next(request)

    return app


def published_names(client):
    schema = client.list_tools()[0]["inputSchema"]
    assert sorted(schema["required"]) == sorted(schema["properties"])
    return {ODD[int(item["description"].split()[0])]: name for name, item in schema["properties"].items()}


def test_argument_names_that_providers_refuse_are_respelled_and_mapped_back(odd):
    names = published_names(client := odd())
    assert names.keys() == set(ODD)
    assert [name for name in names.values() if not PORTABLE_ARGUMENT.fullmatch(name)] == []
    assert (names["top"], names["DateSent"]) == ("top", "DateSent") and "ids" in names["ids[]"]
    got = client.call_tool("odd", {names[name]: index for index, name in enumerate(ODD)}).structured["query"]
    assert {name: int(value) for name, value in got.items()} == {name: index for index, name in enumerate(ODD)}


def test_arguments_takes_the_original_name(odd):
    names = published_names(client := odd(arguments={"$top": Argument(name="limit"), "ids[]": Argument(value=5)}))
    assert names["$top"] == "limit" and "ids[]" not in names
    got = client.call_tool("odd", {**dict.fromkeys(names.values(), 0), "limit": 3}).structured["query"]
    assert [int(got[name]) for name in ("$top", "top", "ids[]")] == [3, 0, 5]
