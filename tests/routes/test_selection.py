"""Which routes become tools, and what is published for them."""

import gc
import weakref
from enum import Enum
from typing import Literal

import pytest
from fastapi import APIRouter, Depends, FastAPI, HTTPException, Request, WebSocket
from fastapi.sse import EventSourceResponse
from pydantic import create_model

from fastapi_mcp_server import McpRouter, RateLimit, ToolError
from fastapi_mcp_server.testing import AsyncMcpTestClient
from tests.support.results import without_reader
from tests.support.versions import needs_fastapi

pytestmark = pytest.mark.anyio


async def tools(app):
    async with AsyncMcpTestClient(app) as client:
        return {tool["name"]: tool for tool in without_reader(await client.list_tools())}


async def call(app, name, arguments=None):
    async with AsyncMcpTestClient(app) as client:
        return await client.call_tool(name, arguments)


@needs_fastapi("0.137")
async def test_only_what_is_selected_is_offered_whatever_the_order(app, mcp):
    class Tag(Enum):
        TICKETS = "tickets"

    mcp.expose_routes(tags=[Tag.TICKETS], prefix="t_")
    api = APIRouter()
    app.include_router(api, prefix="/v1", tags=["tickets"])

    @api.get("/a")
    def tagged(): ...

    @api.get("/b")
    @mcp.expose(name="renamed")
    def named(): ...

    @api.get("/c", include_in_schema=False)
    def hidden(): ...

    @app.get("/d")
    def other(): ...

    assert set(await tools(app)) == {"t_tagged", "renamed"}
    assert not (await call(app, "t_tagged")).is_error


@pytest.mark.parametrize(
    ("method", "hints"),
    [
        ("GET", {"readOnlyHint": True}),
        ("POST", {"readOnlyHint": False}),
        ("PUT", {"readOnlyHint": False, "idempotentHint": True}),
        ("DELETE", {"readOnlyHint": False, "destructiveHint": True, "idempotentHint": True}),
    ],
)
async def test_name_description_and_hints_come_from_the_route(app, mcp, method, hints):
    @mcp.expose
    @app.api_route("/it", methods=[method, "HEAD"], summary="Short")
    def it():
        """Long.\fPrivate."""

    tool = (await tools(app))["it"]
    assert (tool["title"], tool["description"], tool["annotations"]) == ("Short", "Long.", hints)


@pytest.mark.parametrize(
    ("method", "path", "name", "destructive"),
    [
        ("POST", "/recipes/bulk-delete", "bulk", True),
        ("POST", "/backups/restore/{name}", "backup", True),
        ("PUT", "/cache", "purgeCache", True),
        ("POST", "/delete/requests", "ask_to_delete", None),
        ("GET", "/recipes/delete", "preview", None),
    ],
)
async def test_a_write_that_says_it_deletes_is_destructive(app, mcp, method, path, name, destructive):
    def act(name: str): ...

    act.__name__ = name
    mcp.expose(app.api_route(path, methods=[method])(act))
    assert (await tools(app))[name]["annotations"].get("destructiveHint") is destructive


@pytest.mark.parametrize(("field", "destructive"), [("action", True), ("event", None)])
async def test_a_write_whose_action_can_be_to_delete_is_destructive(app, mcp, field, destructive):
    add, drop = (create_model(verb, **{field: (Literal[verb], ...)}) for verb in ("create", "delete"))

    @mcp.expose
    @app.patch("/pools")
    def bulk(actions: list[add | drop]): ...

    assert (await tools(app))["bulk"]["annotations"].get("destructiveHint") is destructive


async def test_tool_options_apply(app, mcp):
    def not_seven(id: int):
        if id == 7:
            raise ToolError("Not seven.")

    @mcp.expose(read_only=True, description="Mine.", dependencies=[Depends(not_seven)], rate_limit=RateLimit(2))
    @app.post("/it/{id}")
    def it(id: int):
        return id

    tool = (await tools(app))["it"]
    assert (tool["description"], tool["annotations"]) == ("Mine.", {"readOnlyHint": True})
    async with AsyncMcpTestClient(app) as client:
        assert (await client.call_tool("it", {"id": 7})).text == "Not seven."
        assert (await client.call_tool("it", {"id": 8})).structured == {"result": 8}
        assert (await client.call_tool("it", {"id": 8})).status_code == 429


async def test_the_routers_predicate_sees_the_routes_tags():
    mcp, app = McpRouter(visible=lambda item: "admin" not in item.tags), FastAPI()
    app.include_router(mcp)
    mcp.expose(app.get("/a", tags=["admin"])(lambda: 1), name="a")
    mcp.expose(app.get("/b")(lambda: 2), name="b")
    assert set(await tools(app)) == {"b"}


async def test_the_guards_of_an_include_run_and_path_chooses_one(app, mcp):
    def refuse():
        raise HTTPException(403, "Staff only.")

    api = APIRouter()
    it = api.get("/it")(lambda: "ran")
    app.include_router(api, prefix="/staff", dependencies=[Depends(refuse)])
    app.include_router(api, prefix="/all")
    mcp.expose(it, name="staff", path="/staff/it")
    mcp.expose(it, name="all", path="/all/it", method="get")
    assert [(await call(app, name)).text for name in ("staff", "all")] == ["Staff only.", "ran"]


def plain(): ...


async def socket(websocket: WebSocket): ...


async def events():
    yield 1


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda app, mcp: mcp.expose(plain), r"expose\(plain\): no such FastAPI route"),
        (lambda app, mcp: mcp.expose_routes(tags=["nope"]), "nothing has the tag 'nope'"),
        (lambda app, mcp: mcp.expose(app.websocket("/ws")(socket)), "it is a WebSocket"),
        (lambda app, mcp: mcp.expose(app.get("/e", response_class=EventSourceResponse)(events)), "event stream"),
        (lambda app, mcp: mcp.expose(app.get("/a")(app.put("/a")(plain))), "PUT /a, GET /a. Choose one"),
        (
            lambda app, mcp: (
                app.get("/a", tags=["t"])(app.get("/b", tags=["t"])(plain)),
                mcp.expose_routes(tags=["t"], options=lambda route: {"name": "plain"}),
            ),
            "'plain': GET /b, GET /a",
        ),
        (lambda app, mcp: mcp.expose(mcp.tool(app.get("/a")(plain))), "declared twice"),
    ],
)
async def test_a_bad_selection_stops_start_up(app, mcp, declare, message):
    declare(app, mcp)
    with pytest.raises((TypeError, ValueError), match=message):
        await tools(app)


async def test_wrong_options_raise_at_once(mcp):
    with pytest.raises(TypeError, match="did you mean 'read_only'"):
        mcp.expose(plain, readonly=True)
    with pytest.raises(TypeError, match="a list"):
        mcp.expose_routes(tags="tickets")


async def test_routes_can_be_exposed_and_removed_while_serving(app, mcp):
    async with AsyncMcpTestClient(app) as client:
        assert await client.list_tools() == []
        with pytest.raises(ValueError, match="no such FastAPI route"):
            mcp.expose(plain)
        mcp.expose(app.get("/late")(lambda: "late"), name="late")
        assert (await client.call_tool("late")).text == "late"
        mcp.remove_tool("late")
    assert await tools(app) == {}


def make_app(mcp, name, *, extra=False, kind=int):
    app = FastAPI(title=name)
    app.include_router(mcp)

    @app.get(f"/{name}", tags=["t"])
    def title(request: Request, n: kind = 0):
        return app.title + request.url.path

    if extra:
        app.get("/extra", tags=["t"])(plain)
    return app


async def test_each_app_that_shares_a_router_serves_its_own_routes(mcp):
    mcp.expose_routes(tags=["t"])
    first, second = make_app(mcp, "a"), make_app(mcp, "b", extra=True)
    assert [(await call(app, "title")).text for app in (first, second, first)] == ["a/a", "b/b", "a/a"]
    assert [set(await tools(app)) for app in (first, second)] == [{"title"}, {"title", "plain"}]
    with pytest.raises(ValueError, match="in another app"):
        await tools(make_app(mcp, "c", kind=float))


async def test_a_router_keeps_no_app_alive(mcp):
    mcp.expose(plain)
    app = FastAPI()
    app.include_router(mcp)
    app.get("/plain")(plain)
    assert not (await call(app, "plain")).is_error
    reference = weakref.ref(app)
    del app
    await tools(make_other(mcp))  # Also lets the loop drop what it holds of the last request.
    gc.collect()
    assert reference() is None


def make_other(mcp):
    app = FastAPI()
    app.include_router(mcp)
    app.get("/other")(plain)
    return app
