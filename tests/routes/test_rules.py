"""Selecting by router and by predicate, excluding, and the options of each route."""

import functools
import inspect
from dataclasses import replace

import pytest
from fastapi import APIRouter, Depends, FastAPI, Header
from fastapi.routing import APIRoute

from fastapi_mcp_server import McpRouter, RouteInfo
from fastapi_mcp_server.auth import Identity
from fastapi_mcp_server.testing import McpTestClient
from tests.support.results import without_reader

login, users, admin = APIRouter(tags=["login"]), APIRouter(prefix="/users", tags=["users"]), APIRouter(tags=["admin"])
ran = []


@login.post("/token")
def token(): ...


@login.post("/reset")
def reset_password(): ...


@users.get("/{id:int}", operation_id="readUser")
def get_user(id: int): ...


@admin.delete("/{id}")
def delete_user(id: int):
    ran.append(id)


@users.get("/hidden", include_in_schema=False)
def hidden(): ...


users.include_router(admin)


def make_app(mcp):
    app = FastAPI()
    for router in (login, users, mcp):
        app.include_router(router, prefix="" if router is mcp else "/v1")
    return app


def names(app, **options):
    with McpTestClient(app, **options) as client:
        return {tool["name"] for tool in without_reader(client.list_tools())}


def every(route):
    return True


@pytest.mark.parametrize(
    ("rules", "expected"),
    [
        ({"tags": ["login"], "exclude": [reset_password]}, {"token"}),
        ({"routers": [users]}, {"get_user", "delete_user"}),
        ({"routers": [admin, login]}, {"delete_user", "token", "reset_password"}),
        ({"routers": [users], "exclude": [admin, hidden]}, {"get_user"}),
        ({"routers": [users], "tags": ["admin", "login"]}, {"delete_user"}),
        ({"tags": ["users"], "where": lambda route: route.method == "GET"}, {"get_user"}),
        ({"where": lambda route: route.function is token}, {"token"}),
        ({"where": every, "exclude": ["login"]}, {"get_user", "delete_user"}),
    ],
)
def test_a_route_must_pass_every_rule(mcp, rules, expected):
    mcp.expose_routes(**rules)
    assert names(make_app(mcp)) == expected


def test_a_router_selects_only_its_own_route_of_a_shared_function(app, mcp):
    public, staff = APIRouter(), APIRouter(dependencies=[Depends(lambda: None)])
    for router, prefix in ((public, "/public"), (staff, "/staff")):
        router.get("/it")(token)
        app.include_router(router, prefix=prefix)
    mcp.expose_routes(routers=[staff], options=lambda route: {"name": route.path.split("/")[1]})
    assert names(app) == {"staff"}


def test_the_predicate_and_the_hook_get_a_description_of_the_route(mcp):
    seen = []
    mcp.expose_routes(routers=[users], where=lambda route: route.method == "GET", options=seen.append)
    names(make_app(mcp))
    expected = RouteInfo(
        method="GET", path="/v1/users/{id}", name="get_user", operation_id="readUser", tags=frozenset({"users"})
    )
    assert set(seen) == {replace(expected, function=get_user)}


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ({"routers": [users, APIRouter(prefix="/lost")]}, "no route is from the router with prefix '/lost'"),
        ({"where": lambda route: False}, "nothing passes"),
        ({"tags": ["login"], "routers": [users]}, "nothing passes"),
        ({"tags": ["login"], "exclude": [login]}, "nothing passes"),
        ({"tags": ["login"], "exclude": [every]}, "exclude=: no route has the function every"),
        ({"tags": ["login"], "exclude": ["reset_password"]}, "exclude=: nothing has the tag 'reset_password'"),
        ({"tags": ["admin"], "options": lambda route: "name"}, "DELETE /v1/users/{id}: return a dict"),
        ({"tags": ["admin"], "options": lambda route: {"readonly": True}}, "did you mean 'read_only'"),
        ({"tags": ["admin"], "options": lambda route: {"scopes": "admin"}}, "a list of strings"),
        ({"tags": ["admin"], "options": lambda route: {"scopes": ["admin"]}}, "without McpRouter.auth="),
    ],
)
def test_a_rule_that_cannot_take_effect_stops_start_up(mcp, rules, message):
    mcp.expose_routes(**rules)
    with pytest.raises((TypeError, ValueError), match=message):
        names(make_app(mcp))


def test_an_async_predicate_is_not_taken_for_true(mcp):
    async def never(route):
        return False

    mcp.expose_routes(where=never)
    with pytest.raises(TypeError, match="plain `def`"):
        names(make_app(mcp))


@pytest.mark.parametrize(
    "rules",
    [
        {},
        {"exclude": [token]},
        {"tags": []},
        {"routers": []},
        {"routers": users},
        {"where": True},
        {"where": every, "exclude": "login"},
        {"where": every, "mounts": ["/api"]},
        {"where": every, "options": {"read_only": True}},
    ],
)
def test_missing_or_malformed_rules_raise_at_once(mcp, rules):
    with pytest.raises(TypeError, match=r"mcp\.expose_routes"):
        mcp.expose_routes(**rules)


def test_the_hook_gives_names_hints_and_visibility(mcp):
    def options(route):
        if route.method == "GET":
            return {"name": route.operation_id, "open_world": False}
        return {"visible": lambda: False} if "admin" in route.tags else None

    mcp.expose_routes(where=every, exclude=[reset_password], prefix="v1_", options=options)
    with McpTestClient(make_app(mcp)) as client:
        tools = {tool["name"]: tool for tool in without_reader(client.list_tools())}
        assert set(tools) == {"v1_token", "v1_readUser"}
        assert tools["v1_readUser"]["annotations"] == {"readOnlyHint": True, "openWorldHint": False}
        assert client.request("tools/call", {"name": "v1_delete_user", "arguments": {"id": 1}}).error


@pytest.mark.parametrize("through", ["hook", "expose"])
def test_scopes_are_enforced(through):
    def who(x_scope: str = Header()):
        return Identity("ada", scopes=[x_scope])

    mcp = McpRouter(auth=who)
    if through == "hook":
        mcp.expose_routes(tags=["admin"], options=lambda route: {"scopes": ["write"]})
    else:
        mcp.expose(delete_user, scopes=["write"])
    app = make_app(mcp)
    ran.clear()
    with McpTestClient(app, headers={"x-scope": "read"}) as client:
        assert without_reader(client.list_tools()) == []
        assert client.call_tool("delete_user", {"id": 1}).status_code == 403
    with McpTestClient(app, headers={"x-scope": "write"}) as client:
        assert not client.call_tool("delete_user", {"id": 2}).is_error
    assert ran == [2]


def test_selections_may_overlap_unless_options_would_be_lost(mcp):
    mcp.expose_routes(tags=["users"])
    mcp.expose_routes(tags=["admin"])
    app = make_app(mcp)
    assert names(app) == {"get_user", "delete_user"}
    with pytest.raises(ValueError, match="selected again, with other options"):
        mcp.expose_routes(where=every, options=lambda route: {"visible": lambda: False})
    assert names(app) == {"get_user", "delete_user"}


def test_every_clash_and_mistake_is_reported_at_once(mcp):
    mcp.add_tool(lambda: None, name="delete_user")
    mcp.expose_routes(where=every, options=lambda route: {"name": "post"} if route.method == "POST" else None)
    mcp.expose_routes(tags=["nope"])
    with pytest.raises(ValueError, match="nothing has the tag 'nope'") as raised:
        names(make_app(mcp))
    assert "'post': POST /v1/token, POST /v1/reset" in str(raised.value)
    assert "'delete_user': DELETE /v1/users/{id}, the tool of the function <lambda>" in str(raised.value)


class Injecting(APIRoute):
    """Takes the function's name but sets no `__wrapped__`, as dishka's route class does."""

    def __init__(self, path, endpoint, **options):
        def wrapper(**keywords):
            return endpoint(**keywords)

        wrapper.__name__, wrapper.__qualname__ = endpoint.__name__, endpoint.__qualname__
        wrapper.__signature__ = inspect.signature(endpoint)
        super().__init__(path, wrapper, **options)


def make_function(answer):
    def ping():
        return answer

    return ping


@pytest.mark.parametrize("by", ["function", "router", "predicate", "exclusion"])
def test_a_function_is_found_behind_its_route_class_and_not_taken_for_its_namesake(app, mcp, by):
    first, second = make_function("first"), make_function("second")
    routers = [APIRouter(route_class=Injecting), APIRouter(route_class=Injecting)]
    for router, function in zip(routers, (first, second), strict=True):
        router.get("/ping")(function)
        app.include_router(router, prefix=f"/{function()}")
    if by == "function":
        mcp.expose(second)
    else:
        rules = {
            "router": {"routers": routers[1:]},
            "predicate": {"where": lambda route: route.function is second},
            "exclusion": {"where": every, "exclude": [first]},
        }
        mcp.expose_routes(**rules[by])
    with McpTestClient(app) as client:
        assert client.call_tool("ping").text == "second"


def test_a_method_is_found_behind_a_partial(app, mcp):
    class Greeter:
        def __init__(self, word):
            self.word = word
            app.get(f"/{word}")(functools.partial(Greeter.greet, self))

        def greet(self):
            return self.word

    Greeter("hello")
    mcp.expose(Greeter("hallo").greet)
    mcp.expose(Greeter.greet, name="english", path="/hello")
    with McpTestClient(app) as client:
        assert [client.call_tool(name).text for name in ("greet", "english")] == ["hallo", "hello"]
