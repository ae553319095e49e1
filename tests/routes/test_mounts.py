"""Routes of mounted apps, and a router that is itself in a mounted app."""

from contextlib import asynccontextmanager

import pytest
from fastapi import Depends, FastAPI, Request
from fastapi.middleware.gzip import GZipMiddleware
from fastapi.responses import JSONResponse
from fastapi.testclient import TestClient
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from pydantic import BaseModel
from starlette.middleware import Middleware
from starlette.routing import Mount

from fastapi_mcp_server import Ask, McpRouter
from fastapi_mcp_server._fastapi.versions import VERSION
from fastapi_mcp_server.testing import McpTestClient


class Confirm(BaseModel):
    sure: bool


@pytest.fixture(params=["plain", "wrapped", "mount middleware", "nested"])
def inner(request, app):
    """An app that is served at /api/v1."""
    inner = FastAPI()
    if request.param == "nested":
        middle = FastAPI()
        middle.mount("/v1", inner)
        app.mount("/api", middle)
    elif request.param == "mount middleware":
        app.routes.append(Mount("/api/v1", inner, middleware=[Middleware(GZipMiddleware)]))
    else:
        app.mount("/api/v1", GZipMiddleware(inner) if request.param == "wrapped" else inner)
    return inner


def test_the_mounted_apps_middleware_overrides_and_handlers_apply(app, mcp, inner):
    def database(): ...

    seen = []
    for each in (app, inner):

        @each.middleware("http")
        async def note(request, call_next):
            response = await call_next(request)
            seen.append((request.url.path, response.status_code))
            return response

    inner.dependency_overrides[database] = lambda: "fake"
    inner.add_exception_handler(KeyError, lambda request, error: JSONResponse({"detail": "No such row."}, 404))

    @mcp.expose
    @inner.get("/rows/{id}")
    def row(id: int, request: Request, db=Depends(database)):
        return {1: [db, request.app is inner]}[id]

    with McpTestClient(app) as client:
        assert client.call_tool("row", {"id": 1}).structured == {"result": ["fake", True]}
        assert client.call_tool("row", {"id": 2}).text == "No such row."
    assert seen.count(("/api/v1/rows/1", 200)) == seen.count(("/api/v1/rows/2", 404)) == 2


@pytest.mark.parametrize(("mounts", "expected"), [(False, {"own"}), (True, {"own", "mounted"})])
def test_a_selection_reaches_into_mounts_only_when_asked(app, mcp, inner, mounts, expected):
    app.get("/own", tags=["t"], operation_id="own")(lambda: 1)
    inner.get("/it", tags=["t"], operation_id="mounted")(lambda: 2)
    mcp.expose_routes(tags=["t"], mounts=mounts, options=lambda route: {"name": route.operation_id})
    with McpTestClient(app) as client:
        assert {tool["name"] for tool in client.list_tools()} == {*expected, "read_result"}


def test_a_tag_that_only_a_mounted_app_has_gets_a_hint(app, mcp, inner):
    inner.get("/it", tags=["t"])(lambda: 2)
    mcp.expose_routes(tags=["t"])
    with pytest.raises(ValueError, match="pass mounts=True"), McpTestClient(app):
        pass


def test_a_function_means_the_apps_own_route_unless_path_says_otherwise(app, mcp, inner):
    @mcp.expose
    @mcp.expose(name="mounted", path="/api/v1/it")
    @app.get("/it", include_in_schema=False)
    @inner.get("/it")
    def it(request: Request):
        return request.url.path

    with McpTestClient(app) as client:
        assert [client.call_tool(name).text for name in ("it", "mounted")] == ["/it", "/api/v1/it"]


@pytest.mark.parametrize("name", ["outer", "mount", "twin", "inner"])
def test_only_the_selected_route_can_run(app, mcp, inner, name):
    ran, other, front = [], FastAPI(), FastAPI()
    other.get("/it")(lambda: ran.append("mount"))
    front.get("/api/v1/outer/it")(lambda: ran.append("outer"))
    front.mount("/api/v1/mount", other)
    front.mount("/api/v1/twin", inner)
    app.router.routes[:0] = front.routes[-3:]
    inner.get("/it")(lambda: ran.append("twin"))
    inner.get("/inner/it")(lambda: ran.append("inner"))

    @mcp.expose(path="/api/v1/{name}/it")
    @inner.get("/{name}/it")
    def it(name: str):
        ran.append(name)

    with McpTestClient(app) as client:
        assert "another route" in client.call_tool("it", {"name": name}).text
        assert not client.call_tool("it", {"name": "mine"}).is_error
    assert ran == ["mine"]


def test_a_parameter_of_the_mount_is_an_argument(app, mcp):
    inner = FastAPI()
    app.mount("/orgs/{org:int}", inner)

    @inner.get("/files/{name:path}")
    def file(name: str, request: Request):
        return request.path_params

    mcp.expose_routes(where=lambda route: route.path == "/orgs/{org}/files/{name}", mounts=True)
    with McpTestClient(app) as client:
        assert client.call_tool("file", {"org": 7, "name": "a/b"}).structured == {"org": 7, "name": "a/b"}
        assert client.call_tool("file", {"org": "x", "name": "a"}).is_error


def test_a_question_rolls_back_and_a_failed_commit_is_no_success(app, mcp, inner):
    log = []

    def transaction():
        try:
            yield
        except Exception:
            log.append("rollback")
            raise
        log.append("commit")
        raise OSError("The disk is full.")

    @mcp.expose
    @inner.delete("/it", dependencies=[Depends(transaction)])
    def it(ask: Ask):
        return ask.form("Sure?", Confirm).sure

    accepted = {"action": "accept", "content": {"sure": True}}
    with McpTestClient(app, answer=lambda question: accepted) as client:
        assert client.call_tool("it").text.startswith("Internal error")
    assert log == ["rollback", "commit"]


@pytest.fixture
def clashing():
    inner, mcp = FastAPI(), McpRouter()
    for path in ("/a1", "/a2", "/b1", "/b2"):
        inner.get(path)(lambda: None)
    mcp.expose_routes(where=lambda route: True, options=lambda route: {"name": route.path[1]})
    inner.include_router(mcp)
    return inner


def test_a_mounted_router_is_checked_at_start_up_if_the_outer_app_runs_its_lifespan(clashing):
    @asynccontextmanager
    async def lifespan(app):
        async with clashing.router.lifespan_context(clashing) as state:
            yield state

    outer = FastAPI(lifespan=lifespan)
    outer.mount("/api", clashing)
    with pytest.raises(ValueError, match=r"'a': GET /a1, GET /a2\n.*'b': GET /b1, GET /b2"), TestClient(outer):
        pass


def test_without_that_lifespan_the_caller_gets_an_error_and_the_log_gets_the_reason(clashing, caplog):
    outer = FastAPI()
    outer.mount("/api", clashing)
    with TestClient(outer) as client:
        response = client.post("/api/mcp", json={"jsonrpc": "2.0", "id": 1, "method": "ping"})
    assert response.status_code == 500 and "misconfigured" in response.json()["error"]["message"]
    assert "/a1" not in response.text
    assert "'b': GET /b1, GET /b2" in caplog.text and "lifespan_context" in caplog.text


@pytest.mark.skipif(VERSION < (0, 166), reason="Needs FastAPI's own telemetry.")
@pytest.mark.parametrize("observed", ["outer", "mounted"])
def test_no_span_holds_an_argument(mcp, observed):
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    on, off = {"tracer_provider": provider}, {"tracing": False, "metrics": False, "logs": False}
    app, inner = (FastAPI(telemetry=on if observed == name else off) for name in ("outer", "mounted"))
    app.include_router(mcp)
    app.mount("/api", inner)
    mcp.expose(inner.get("/it/{a}")(lambda a, b: a + b), name="it")
    with McpTestClient(app) as client:
        assert client.call_tool("it", {"a": "secret", "b": "secret"}).text == "secretsecret"
    spans = exporter.get_finished_spans()
    assert "secret" not in str([dict(span.attributes) for span in spans])
    assert ("GET /api/it/{a}" in [span.name for span in spans]) == (observed == "outer")
