"""What would lose data, mislead a model or outreach a grant is refused, or done rightly, with no setting."""

import asyncio
from typing import Annotated

import pytest
from fastapi import BackgroundTasks, Depends, FastAPI, Form, Header, HTTPException, Query, Request, Response
from fastapi.responses import JSONResponse, RedirectResponse
from pydantic import BaseModel

from fastapi_mcp_server import McpRouter, RateLimit, ToolError, Tools
from fastapi_mcp_server.auth import Identity, ProtectedResource
from fastapi_mcp_server.testing import McpTestClient

MAY_HAVE = "may have taken effect"


class Row(BaseModel):
    id: int


def client_of(app, mcp, **settings):
    app.include_router(mcp)
    return McpTestClient(app, **settings)


def starts(app, mcp):
    with client_of(app, mcp):
        return True


def test_a_filter_that_is_empty_never_becomes_no_filter():
    app, mcp, seen = FastAPI(), McpRouter(), []

    @mcp.expose
    @app.delete("/rows")
    def delete(ids: Annotated[list[int] | None, Query()] = None, owner: int | None = None) -> None:
        seen.append(ids)

    @mcp.expose
    @app.post("/rows")
    def tag(ids: Annotated[list[int] | None, Form()] = None, tags: Annotated[list[str], Query()] = []) -> None:  # noqa: B006
        seen.append(tags)

    with client_of(app, mcp) as client:
        for name, arguments in [
            ("delete", {"ids": []}),
            ("delete", {"ids": ""}),
            ("delete", {"owner": ""}),
            ("tag", {"ids": []}),
        ]:
            assert client.call_tool(name, arguments).is_error
        client.call_tool("tag", {"tags": []})
    assert seen == [[]]


@pytest.mark.parametrize(
    "response",
    [
        RedirectResponse("/rows/1", 303),
        Response(status_code=202),
        JSONResponse({"id": "no number"}),
        Response("{", media_type="application/json"),
        JSONResponse([{"id": 1}] * 5000),
    ],
)
def test_a_success_is_no_error_and_breaks_no_schema(response):
    app, mcp = FastAPI(), McpRouter()
    mcp.expose(app.post("/rows", response_model=Row)(lambda: response), name="add")
    with client_of(app, mcp) as client:
        reply, tools = client.call_tool("add"), {tool["name"]: tool for tool in client.list_tools()}
    assert not reply.is_error and len(reply.text) <= 16_000 and "outputSchema" not in tools["add"]


@pytest.mark.parametrize("kind", ["function", "route"])
@pytest.mark.parametrize(
    ("ending", "is_unsure"), [("crash", True), ("500", True), ("timeout", True), ("409", False), ("refusal", False)]
)
@pytest.mark.parametrize("read_only", [False, True])
def test_a_write_that_ends_badly_says_that_it_may_have_run(kind, ending, is_unsure, read_only):
    app, mcp = FastAPI(), McpRouter()

    async def work(number: int) -> None:
        if ending == "timeout":
            await asyncio.Event().wait()
        raise {"crash": OSError(), "refusal": ToolError("No.")}.get(ending) or HTTPException(int(ending))

    options = {"read_only": read_only, "timeout": 0.2 if ending == "timeout" else None}
    mcp.add_tool(work, **options) if kind == "function" else mcp.expose(app.post("/work")(work), **options)
    with client_of(app, mcp) as client:
        assert (MAY_HAVE in client.call_tool("work", {"number": 1}).text) is (is_unsure and not read_only)
        assert MAY_HAVE not in client.call_tool("work", {"number": "one"}).text


def test_a_tool_that_fails_names_the_writes_of_its_children():
    app, mcp = FastAPI(), McpRouter()
    mcp.add_tool(lambda: None, name="pay")

    @mcp.tool
    async def order(tools: Tools) -> None:
        await tools.call("pay")
        raise ToolError("Sold out.")

    with client_of(app, mcp) as client:
        assert "are not undone: pay" in client.call_tool("order").text


@pytest.mark.parametrize("kind", ["function", "route"])
def test_a_background_task_writes_through_a_dependency_and_its_failure_undoes_nothing(kind):
    app, mcp, committed = FastAPI(), McpRouter(), []

    class Session(list): ...

    class Service:
        def __init__(self, session):
            self.session = session

        def log(self):
            self.session.append("log")

    def get_session():
        yield (session := Session())
        committed.extend(session)

    def act(session: Annotated[Session, Depends(get_session)], background: BackgroundTasks) -> str:
        session.append("row")
        background.add_task(Service(session).log)
        background.add_task(lambda: session.append("closure"))
        background.add_task(lambda: 1 / 0)
        return "done"

    mcp.add_tool(act) if kind == "function" else mcp.expose(app.post("/act")(act))
    with client_of(app, mcp) as client:
        assert not client.call_tool("act").is_error
    assert committed == ["row", "log", "closure"]


class TestScopesOfWrites:
    def router(self, scopes, **settings):
        resource = ProtectedResource("https://example.com/mcp", ["https://example.com"], scopes=["read", "write"])
        return McpRouter(auth=lambda: Identity("ada", scopes), protected_resource=resource, **settings)

    def test_a_write_that_needs_none_stops_the_start_and_cannot_be_added_later(self):
        mcp = self.router(["read"])
        mcp.add_tool(lambda: None, name="delete")
        with pytest.raises(ValueError, match=r"change data: delete\. .*write_scopes="):
            starts(FastAPI(), mcp)
        mcp.remove_tool("delete")
        assert starts(FastAPI(), mcp)
        with pytest.raises(ValueError, match="write_scopes="):
            mcp.add_tool(lambda: None, name="later")

    def test_one_line_covers_them_all(self):
        app, mcp = FastAPI(), self.router(["read"], write_scopes=["write"])
        mcp.add_tool(lambda: None, name="look", read_only=True)
        mcp.add_tool(lambda: None, name="change")
        mcp.expose(app.delete("/rows")(lambda: None), name="delete")
        with client_of(app, mcp) as client:
            assert [client.call_tool(name).status_code for name in ("look", "change", "delete")] == [200, 403, 403]


def admin_only(): ...


@pytest.mark.parametrize(
    ("route", "same", "lost"),
    [
        (
            {"dependencies": [Depends(admin_only)]},
            {"dependencies": [Depends(admin_only)]},
            r"dependencies= \(admin_only\)",
        ),
        ({"response_model": Row}, {"response_model": Row}, "response_model="),
    ],
)
def test_a_routes_function_is_a_tool_only_with_the_routes_guards_and_model(route, same, lost):
    def build(options):
        app, mcp = FastAPI(), McpRouter()
        mcp.add_tool(app.get("/row", **route)(lambda: {"id": 1, "hash": "x"}), name="row", **options)
        return app, mcp

    with pytest.raises(ValueError, match=rf"not its {lost}.*mcp\.expose"):
        starts(*build({}))
    assert starts(*build(same))


def by_header(x_user: Annotated[str, Header()]): ...
def by_request(request: Request): ...
def no_guard():
    yield


@pytest.mark.parametrize(("dependency", "is_guard"), [(by_header, True), (by_request, True), (no_guard, False)])
def test_guards_without_auth_stop_the_start_where_anything_is_kept_by_caller(dependency, is_guard):
    assert starts(FastAPI(), McpRouter(dependencies=[Depends(dependency)]))
    mcp = McpRouter(dependencies=[Depends(dependency)], rate_limit=RateLimit(5))
    if is_guard:
        with pytest.raises(ValueError, match=r"McpRouter\(auth="):
            starts(FastAPI(), mcp)
    else:
        assert starts(FastAPI(), mcp)


def test_middleware_that_commits_stops_the_start():
    def build(**options):
        app, mcp = FastAPI(), McpRouter()

        @app.middleware("http")
        async def transaction(request, call_next):
            response = await call_next(request)
            getattr(request.state, "db", None) and request.state.db.commit()
            return response

        mcp.add_tool(lambda: None, name="write", **options)
        return app, mcp

    with pytest.raises(ValueError, match=r"middleware transaction would commit .* in write"):
        starts(*build())
    assert starts(*build(read_only=True)) and starts(*build(own_transaction=True))


@pytest.mark.parametrize(("routes", "has_search"), [(100, False), (130, True)])
def test_past_a_hosts_limits_selected_tools_move_behind_search(routes, has_search, caplog):
    app, mcp = FastAPI(), McpRouter()
    for number in range(routes):
        app.get(f"/rows{number}")(lambda: "row")
    mcp.expose_routes(where=lambda route: True, options=lambda route: {"name": route.path[1:]})
    mcp.add_tool(lambda: None, name="own")
    with client_of(app, mcp) as client:
        names = {tool["name"] for tool in client.list_tools()}
        assert "own" in names and ("search_tools" in names, "rows7" in names) == (has_search, not has_search)
        assert client.call_tool("rows7").text == "row"
        if has_search:
            assert client.call_tool("call_read_only_tool", {"name": "rows7"}).text == "row"
    assert "does not suit" not in caplog.text
