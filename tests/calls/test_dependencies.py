"""FastAPI's mechanisms work in a call as they do on a route."""

import threading
from contextlib import asynccontextmanager
from contextvars import ContextVar
from typing import Annotated

import anyio
import pytest
from fastapi import (
    APIRouter,
    BackgroundTasks,
    Cookie,
    Depends,
    FastAPI,
    Header,
    HTTPException,
    Query,
    Request,
    Response,
    Security,
)
from fastapi.routing import APIRoute
from fastapi.security import SecurityScopes

from fastapi_mcp_server import McpGroup, McpRouter, Progress, ToolError
from fastapi_mcp_server.testing import AsyncMcpTestClient, McpTestClient
from tests.support.versions import needs_fastapi


def serve(mcp, **options):
    app = FastAPI(**options)
    app.include_router(mcp)
    return app


def call(app, name, arguments=None, **options):
    with McpTestClient(app, **options) as client:
        return client.call_tool(name, arguments)


def test_the_order_of_one_call():
    events = []

    def step(name):
        def dependency():
            events.append(name)
            yield
            events.append(f"/{name}")

        return [Depends(dependency)]

    mcp, group = McpRouter(dependencies=step("router")), McpGroup(dependencies=step("group"))

    @group.tool(dependencies=step("tool"))
    def work(tasks: BackgroundTasks) -> None:
        events.append("handler")
        tasks.add_task(events.append, "background")

    mcp.include(group)
    app = FastAPI(dependencies=step("app"))
    app.include_router(mcp, dependencies=step("include"))

    async def watched(scope, receive, send):
        async def note(message):
            if message["type"] == "http.response.body":
                events.append("reply")
            await send(message)

        await app(scope, receive, note)

    call(watched, "work", path="/mcp")
    opened = ["app", "include", "router", "group", "tool"]
    assert events == [*opened, "handler", *(f"/{name}" for name in reversed(opened)), "reply", "background"]


def test_a_shared_dependency_runs_once_for_each_scope_set():
    runs = []

    def user(scopes: SecurityScopes):
        runs.append(scopes.scopes)
        return "ada"

    def profile(name=Depends(user)): ...

    mcp = McpRouter(dependencies=[Depends(user)])

    @mcp.tool
    def who(a=Depends(user), b=Depends(profile), c=Security(user, scopes=["write"])) -> str:
        return a

    assert call(serve(mcp), "who").text == "ada"
    assert runs == [[], ["write"]]


def test_nothing_is_cached_between_calls_or_with_use_cache_off(mcp, app):
    counter = iter(range(10))

    def number():
        return next(counter)

    @mcp.tool
    def pair(a=Depends(number), b=Depends(number, use_cache=False)) -> str:
        return f"{a}{b}"

    with McpTestClient(app) as client:
        assert [client.call_tool("pair").text for _ in range(2)] == ["01", "23"]


def test_overrides_apply_and_lapse_while_the_app_runs(mcp, app):
    def inner():
        return "real"

    def outer(value=Depends(inner)):
        return value

    def fake(x_name: Annotated[str, Header()]):
        yield x_name

    @mcp.tool
    def which(value=Depends(outer)) -> str:
        return value

    with McpTestClient(app, headers={"x-name": "fake"}) as client:
        assert client.call_tool("which").text == "real"
        app.dependency_overrides[inner] = fake
        assert client.call_tool("which").text == "fake"
        app.dependency_overrides = {}
        assert client.call_tool("which").text == "real"


def test_an_override_belongs_to_its_app():
    def refuse():
        raise HTTPException(403)

    mcp = McpRouter(dependencies=[Depends(refuse)])
    mcp.add_tool(lambda: "in", name="enter")
    lenient, strict = serve(mcp), serve(mcp)
    lenient.dependency_overrides[refuse] = lambda: None
    assert [call(app, "enter").status_code for app in (lenient, strict, lenient)] == [200, 403, 200]


def test_what_comes_from_the_request_cannot_be_set_by_an_argument():
    def guard(key: str):
        return key

    mcp = McpRouter(dependencies=[Depends(guard)])

    @mcp.tool
    def read(
        agent: Annotated[str, Header()],
        theme: Annotated[str, Cookie()],
        page: Annotated[int, Query(include_in_schema=False)],
        key: str,
        checked=Depends(guard),
    ) -> str:
        return f"{agent} {theme} {page} {checked} {key}"

    headers = {"agent": "real", "cookie": "theme=dark"}
    with McpTestClient(serve(mcp), path="/mcp?page=2&key=query", headers=headers) as client:
        assert list(client.list_tools()[0]["inputSchema"]["properties"]) == ["key"]
        sent = {"agent": "x", "theme": "x", "checked": "x", "key": "argument"}
        assert client.call_tool("read", sent).is_error
        assert client.call_tool("read", {"key": "argument"}).text == "real dark 2 query argument"


def test_lifespan_state_of_the_app_and_the_router():
    def giving(**state):
        @asynccontextmanager
        async def lifespan(app):
            yield state

        return lifespan

    mcp = McpRouter(lifespan=giving(cache="warm"))

    @mcp.tool
    def state(request: Request) -> str:
        return f"{request.state.pool} {request.state.cache}"

    app = serve(mcp, lifespan=giving(pool="open"))
    assert [call(app, "state").text for _ in range(2)] == ["open warm"] * 2


@needs_fastapi("0.166")
def test_a_lifespan_dependency_is_opened_once_for_each_run(mcp, app):
    events = []

    async def pool():
        events.append("open")
        yield "pool"
        events.append("close")

    def connection(pool=Depends(pool, scope="lifespan")):
        return f"from {pool}"

    @mcp.tool
    def query(connection=Depends(connection)) -> str:
        return connection

    for _ in range(2):
        with McpTestClient(app) as client:
            assert events == ["open"]
            assert [client.call_tool("query").text for _ in range(2)] == ["from pool"] * 2
        assert events == ["open", "close"]
        events.clear()


@needs_fastapi("0.166")
def test_a_lifespan_dependency_can_be_overridden(mcp, app):
    async def pool():
        yield "real"

    async def fake():
        yield "fake"

    @mcp.tool
    def query(pool=Depends(pool, scope="lifespan")) -> str:
        return pool

    app.dependency_overrides[pool] = fake
    assert call(app, "query").text == "fake"


def test_background_tasks_run_only_after_a_success(caplog):
    ran = []

    def audit(tasks: BackgroundTasks):
        tasks.add_task(ran.append, "audit")

    mcp = McpRouter(dependencies=[Depends(audit)])

    @mcp.tool
    def work(fail: bool, tasks: BackgroundTasks) -> str:
        tasks.add_task(ran.append, "mail")
        tasks.add_task(lambda: 1 / 0)
        if fail:
            raise ToolError("No.")
        return "done"

    app = serve(mcp)
    assert call(app, "work", {"fail": True}).is_error and ran == []
    assert call(app, "work", {"fail": False}).text == "done" and ran == ["audit", "mail"]
    assert "ZeroDivisionError" in caplog.text


@pytest.mark.parametrize("streamed", [False, True])
def test_headers_set_on_the_injected_response_are_sent(streamed):
    def stamp(response: Response):
        response.headers["x-guard"] = "1"

    mcp = McpRouter(dependencies=[Depends(stamp)])

    @mcp.tool
    async def work(response: Response, progress: Progress) -> None:
        response.set_cookie("a", "1")
        response.set_cookie("b", "2")
        response.status_code = 201
        if streamed:
            await progress.report(1)

    reply = call(serve(mcp), "work")
    assert (reply.status_code, reply.headers["x-guard"], len(reply.headers.getlist("set-cookie"))) == (200, "1", 2)
    assert not reply.is_error


def test_a_dependency_can_read_the_body_and_leave_state_for_middleware():
    seen = []

    async def inspect(request: Request):
        request.state.method = (await request.json())["method"]

    app = serve(McpRouter(dependencies=[Depends(inspect)]))

    @app.middleware("http")
    async def observe(request, call_next):
        response = await call_next(request)
        seen.append(request.state.method)
        return response

    with McpTestClient(app) as client:
        client.list_tools()
    assert seen == ["tools/list"]


def test_a_route_class_wraps_the_endpoint():
    class Stamped(APIRoute):
        def get_route_handler(self):
            handler = super().get_route_handler()

            async def stamped(request):
                await request.body()
                response = await handler(request)
                response.headers["x-stamp"] = "yes"
                return response

            return stamped

    mcp = McpRouter(route_class=Stamped)
    mcp.add_tool(lambda: "ok", name="work")
    reply = call(serve(mcp), "work")
    assert (reply.text, reply.headers["x-stamp"]) == ("ok", "yes")


@pytest.mark.anyio
async def test_context_variables_reach_handlers_and_stay_apart(mcp, app):
    tenant, both = ContextVar("tenant"), threading.Barrier(2, timeout=30)

    async def enter(name: str):
        token = tenant.set(name)
        yield
        tenant.reset(token)

    @mcp.tool(dependencies=[Depends(enter)])
    def blocking() -> str:
        both.wait()
        return tenant.get()

    @mcp.tool(dependencies=[Depends(enter)])
    async def awaiting() -> str:
        await anyio.to_thread.run_sync(both.wait)
        return tenant.get()

    async with AsyncMcpTestClient(app) as client:
        calls = [
            await client.start("tools/call", {"name": n, "arguments": {"name": n}}) for n in ("blocking", "awaiting")
        ]
        assert [(await running.reply()).text for running in calls] == ["blocking", "awaiting"]


def test_a_dependency_may_hold_a_task_group_open(mcp, app):
    async def workers():
        async with anyio.create_task_group() as group:
            group.start_soon(anyio.sleep_forever)
            yield
            group.cancel_scope.cancel()

    @mcp.tool(dependencies=[Depends(workers)], timeout=0.3)
    async def work(how: str) -> str:
        if how == "fail":
            raise ToolError("Failed.")
        if how == "hang":
            await anyio.sleep_forever()
        return "Done."

    with McpTestClient(app) as client:
        assert [client.call_tool("work", {"how": how}).text for how in ("well", "fail")] == ["Done.", "Failed."]
        assert "timed out" in client.call_tool("work", {"how": "hang"}).text


def test_several_routers_keep_their_own_catalogs():
    app = FastAPI()
    for name in ("one", "two"):
        mcp = McpRouter(name=name, path=f"/{name}")
        mcp.add_tool(lambda: None, name=name)
        app.include_router(mcp)
    for name in ("one", "two"):
        with McpTestClient(app, path=f"/{name}") as client:
            assert [tool["name"] for tool in client.list_tools()] == [name]


def test_each_include_of_one_router_has_its_own_dependencies(mcp):
    def refuse():
        raise HTTPException(403)

    mcp.add_tool(lambda: "in", name="enter")
    app = FastAPI()
    app.include_router(mcp, prefix="/open")
    app.include_router(mcp, prefix="/shut", dependencies=[Depends(refuse)])
    paths = ["/open/mcp", "/shut/mcp", "/open/mcp/", "/shut/mcp/"]
    assert [call(app, "enter", path=path).status_code for path in paths] == [200, 403, 200, 403]


def test_nested_includes_give_path_parameters_to_handlers_and_dependencies(mcp, era):
    def known(tenant: str):
        if tenant == "nobody":
            raise HTTPException(404)

    def database(tenant: str):
        return f"db-{tenant}"

    @mcp.tool
    def where(tenant: str, shard: int, text: str, db=Depends(database)) -> str:
        return f"{tenant} {shard + 1} {db} {text}"

    tenants, app = APIRouter(prefix="/t/{tenant}", dependencies=[Depends(known)]), FastAPI()
    tenants.include_router(mcp)
    app.include_router(tenants, prefix="/s/{shard}")
    with McpTestClient(app, path="/s/1/t/acme/mcp", protocol_version=era) as client:
        assert list(client.list_tools()[0]["inputSchema"]["properties"]) == ["text"]
        assert client.call_tool("where", {"text": "hi"}).text == "acme 2 db-acme hi"
        assert "- tenant: unknown name" in client.call_tool("where", {"text": "hi", "tenant": "other"}).text
    assert call(app, "where", path="/s/1/t/nobody/mcp", protocol_version=era).status_code == 404


@pytest.mark.parametrize("path", ["/acme/api/mcp", "/acme/api/mcp/"])
def test_a_mounted_app_serves_with_its_own_dependencies_and_the_mounts_parameters(mcp, path):
    ran = []

    @mcp.tool
    def where(request: Request) -> str:
        return request.path_params["tenant"]

    outer = FastAPI()
    outer.mount("/{tenant}/api", serve(mcp, dependencies=[Depends(lambda: ran.append("inner"))]))
    assert call(outer, "where", path=path).text == "acme"
    assert ran == ["inner"]


def test_a_router_that_is_mounted_instead_of_included_says_so(mcp):
    app = FastAPI()
    app.mount("/api", mcp)
    with pytest.raises(RuntimeError, match="include_router"):
        call(app, "any", path="/api/mcp")


def test_tools_come_and_go_while_the_app_runs(mcp, app):
    with McpTestClient(app) as client:
        assert client.list_tools() == []
        mcp.add_tool(lambda: "here", name="late")
        assert client.call_tool("late").text == "here"
        mcp.remove_tool("late")
        assert client.call_tool("late").error["code"] == -32602


def test_a_def_prompts_value_is_read_in_its_thread(mcp, app):
    threads = []

    class LazyRows(list):
        def __iter__(self):
            threads.append(threading.current_thread())
            return iter(["row"])

    @mcp.prompt
    def rows():
        threads.append(threading.current_thread())
        return LazyRows()

    app.include_router(mcp)
    with McpTestClient(app) as client:
        assert client.get_prompt("rows").result["messages"][0]["content"]["text"] == "row"
    assert len(threads) > 1
    assert len(set(threads)) == 1
