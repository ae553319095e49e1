"""One test for each thing that `_fastapi/` relies on and that FastAPI or Starlette does not document.

When a release breaks one of these, its name says what moved. tests/calls/test_same_as_a_route.py covers the
solver's order, cache and teardown.
"""

import inspect
import logging
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial, wraps
from itertools import count
from typing import Annotated

import pytest
from fastapi import APIRouter, Depends, FastAPI, HTTPException, Request, Security, security
from fastapi.dependencies.utils import get_dependant, solve_dependencies
from fastapi.responses import PlainTextResponse
from fastapi.routing import APIRoute
from fastapi.security import APIKeyHeader, SecurityScopes
from fastapi.testclient import TestClient
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider

from fastapi_mcp_server import McpRouter
from fastapi_mcp_server._fastapi import Solver, is_async, is_bare_scheme, is_generator, lifespan_state, route_contexts
from fastapi_mcp_server._fastapi.apps import is_enabled, mount_prefix, own_providers
from fastapi_mcp_server._fastapi.hooks import replace_headers
from fastapi_mcp_server._fastapi.solver import FUNCTION_STACK, REQUEST_STACK
from fastapi_mcp_server._fastapi.subrequests import WatchedScope, late_error
from fastapi_mcp_server._fastapi.tree import Tree
from fastapi_mcp_server.testing import McpTestClient
from tests.support.versions import has_fastapi, needs_fastapi


async def coroutine(): ...


def plain(): ...


def generator():
    yield


async def async_generator():
    yield


class AsyncObject:
    async def __call__(self): ...


class GeneratorObject:
    def __call__(self):
        yield


def decorated(function):
    return wraps(function)(lambda: function())


def test_the_exit_stacks_are_in_the_scope_under_the_keys_that_we_set():
    app = FastAPI()

    @app.get("/")
    def keys(request: Request):
        return [type(request.scope.get(key)) is AsyncExitStack for key in (REQUEST_STACK, FUNCTION_STACK)]

    assert TestClient(app).get("/").json() == [True, True]


@pytest.mark.anyio
async def test_our_cache_keys_are_those_of_fastapi():
    scheme = APIKeyHeader(name="key", auto_error=False)

    async def scoped(scopes: SecurityScopes): ...
    async def keyed(key=Depends(scheme)): ...
    def root(
        a=Security(scoped, scopes=["b", "a"]),
        b=Security(keyed, scopes=["c"]),
        c=Security(coroutine, scopes=["d"]),
        d=Depends(async_generator),
        e=Depends(async_generator, scope="function"),
        f=Depends(coroutine, scope="request"),
    ): ...

    tree = Tree(get_dependant(path="/", call=root))
    solver = Solver({"type": "http", "headers": [], "query_string": b""}, lambda: None)
    async with solver.outer, solver.inner:
        solved = await solve_dependencies(
            request=solver.request, dependant=tree.root, async_exit_stack=solver.outer, embed_body_fields=False
        )
    ours = {branch.key for branch in tree.branches} | {s.key for branch in tree.branches for s in branch.steps or ()}
    assert ours == solved.dependency_cache.keys()


@pytest.mark.parametrize(
    "wrap", [lambda function: function, partial, decorated], ids=["itself", "partial", "decorated"]
)
@pytest.mark.parametrize("function", [coroutine, plain, generator, async_generator, AsyncObject(), GeneratorObject()])
def test_we_classify_a_callable_as_fastapi_does(function, wrap):
    """FastAPI has awaited or entered a dependency if the route gets None, and not a coroutine or a generator."""
    app, function = FastAPI(), wrap(function)
    app.get("/")(lambda value=Depends(function): value is None)
    assert TestClient(app).get("/").json()
    made = function()
    assert is_async(function) == inspect.iscoroutine(made)
    assert is_generator(function) == (inspect.isgenerator(made) or inspect.isasyncgen(made))
    if inspect.iscoroutine(made):
        made.close()


def test_every_scheme_of_fastapi_counts_as_one_that_checks_nothing():
    schemes = [
        *(kind(name="key") for kind in (security.APIKeyCookie, security.APIKeyHeader, security.APIKeyQuery)),
        *(kind() for kind in (security.HTTPBasic, security.HTTPBearer, security.HTTPDigest, security.OAuth2)),
        security.OAuth2AuthorizationCodeBearer("/login", "/token"),
        security.OAuth2PasswordBearer("/token"),
        security.OpenIdConnect(openIdConnectUrl="/openid"),
    ]
    assert all(map(is_bare_scheme, schemes))


def test_a_route_context_has_the_includes_path_and_dependencies():
    app, router, marker = FastAPI(), APIRouter(), Depends(plain)
    router.post("/{item}")(coroutine)
    app.include_router(router, prefix="/{tenant}", dependencies=[marker])
    context = next(context for context in route_contexts(app.routes) if context.endpoint is coroutine)
    assert (context.path, list(context.param_convertors)) == ("/{tenant}/{item}", ["tenant", "item"])
    assert (context.methods, context.dependencies, context.dependency_overrides_provider) == ({"POST"}, [marker], app)
    assert [node.call for node in context.dependant.dependencies] == [plain]


def test_no_two_includes_share_what_get_route_handler_returned():
    class Numbered(APIRoute):
        def get_route_handler(self):
            number = next(numbers)

            async def handler(request):
                return PlainTextResponse(str(number))

            return handler

    numbers, app, outer, router = count(), FastAPI(), APIRouter(), APIRouter(route_class=Numbered)
    router.get("/")(plain)
    outer.include_router(router)
    for prefix, included in {"/a": router, "/b": router, "/c": outer, "/d": outer}.items():
        app.include_router(included, prefix=prefix)
    assert len({TestClient(app).get(f"/{name}/").raise_for_status().text for name in "abcd"}) == 4


def test_a_request_marks_each_of_its_steps_by_a_write_to_the_scope():
    steps, app = [], FastAPI()

    class Watcher:
        def chosen(self, endpoint):
            steps.append("chosen")

        def entered(self, route, path_names):
            steps.append(f"entered {route.path}")

        async def returned(self, error):
            steps.append("returned")

        async def responded(self, error):
            steps.append("responded")

    async def dependency():
        steps.append("set up")
        yield
        steps.append("torn down")

    app.get("/", dependencies=[Depends(dependency)])(lambda: steps.append("route"))

    async def watched(scope, receive, send):
        await app(WatchedScope(scope, Watcher()), receive, send)

    TestClient(watched).get("/")
    assert steps == ["chosen", "entered /", "set up", "route", "returned", "responded", "torn down"]


def test_an_error_after_the_response_began_is_the_cause_of_what_starlette_raises():
    def late():
        yield
        raise HTTPException(409)

    app = FastAPI()
    app.get("/", dependencies=[Depends(late)])(plain)
    with pytest.raises(RuntimeError) as raised:
        TestClient(app).get("/")
    assert late_error(raised.value).status_code == 409


def test_the_lifespans_frame_has_the_state_of_the_whole_app():
    waits = []

    @asynccontextmanager
    async def own(app):
        waits.append(lifespan_state())
        yield

    @asynccontextmanager
    async def later(app):
        yield {"pool": "open"}

    app = FastAPI(lifespan=own)
    app.include_router(APIRouter(lifespan=later))
    with TestClient(app) as client:
        assert client.portal.call(waits[0])["pool"] == "open"


@pytest.mark.anyio
async def test_a_lifespan_without_that_frame_is_reported(caplog):
    with caplog.at_level(logging.WARNING):
        assert await lifespan_state()() == {}
    assert "tasks get no lifespan state" in caplog.text


def test_each_include_has_its_own_openapi_operation():
    app, mcp = FastAPI(), McpRouter()
    app.include_router(mcp, prefix="/a")
    app.include_router(mcp, prefix="/{tenant}")
    paths = app.openapi()["paths"]
    assert "(./a/mcp/docs)" in paths["/a/mcp"]["post"]["description"]
    assert [item["name"] for item in paths["/{tenant}/mcp"]["post"]["parameters"]] == ["tenant"]


@needs_fastapi("0.142")
def test_an_apps_telemetry_settings_can_be_read():
    provider = TracerProvider(shutdown_on_exit=False)
    outer = FastAPI(telemetry={"tracer_provider": provider})
    app = FastAPI(telemetry={"tracer_provider": provider, "metrics": False, "exclude": lambda s: "skip" in s["path"]})

    @app.get("/{name}")
    def read(request: Request):
        scope = request.scope
        is_own = own_providers(scope["app"])[0] is provider
        return [is_own, is_enabled(scope, "tracing"), is_enabled(scope, "metrics"), mount_prefix(scope)]

    outer.mount("/{inner}", app)
    assert TestClient(outer).get("/inner/a").json() == [True, True, False, "/{inner}"]
    assert TestClient(app).get("/skip").json() == [True, False, False, ""]


@needs_fastapi("0.142")
def test_an_exposed_routes_span_never_holds_an_argument_even_as_it_starts():
    at_start = []

    class Recorder(SpanProcessor):
        def on_start(self, span, parent_context=None):
            at_start.append(dict(span.attributes))

    provider = TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(Recorder())
    app, mcp = FastAPI(telemetry={"tracer_provider": provider}), McpRouter()

    @app.get("/people/{name}")
    @mcp.expose
    def person(name: str, note: str, request: Request) -> str:
        return str(request.url)

    app.include_router(mcp)
    with McpTestClient(app) as client:
        assert client.call_tool("person", {"name": "secret", "note": "secret"}).text.endswith("/secret?note=secret")
    assert "/people/{name}" in str(at_start)
    assert "secret" not in str(at_start)


@pytest.mark.skipif(has_fastapi("0.166"), reason="this FastAPI has lifespan dependencies")
def test_a_lifespan_dependency_says_which_fastapi_it_needs(mcp):
    def tool(pool: Annotated[None, Depends(plain, scope="lifespan")]): ...

    with pytest.raises(TypeError, match=r"needs FastAPI 0\.166"):
        mcp.add_tool(tool)


def test_a_request_forgets_the_headers_and_cookies_that_it_has_read():
    request = Request({"type": "http", "headers": [(b"cookie", b"a=1")]})
    assert request.cookies == {"a": "1"}
    replace_headers(request, [(b"cookie", b"a=2")])
    assert (request.headers["cookie"], request.cookies) == ("a=2", {"a": "2"})
