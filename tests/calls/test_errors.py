"""What the client gets for each kind of failure."""

import asyncio
import re
from typing import Annotated

import pytest
from fastapi import Depends, FastAPI, Header, HTTPException, Query
from fastapi.responses import JSONResponse

from fastapi_mcp_server import CallContext, McpError, McpRouter, Progress, ResourceNotFound, ToolError
from fastapi_mcp_server.testing import McpTestClient


def failing(mcp, error):
    async def fail() -> str:
        raise error

    mcp.add_tool(fail)
    mcp.add_prompt(fail)
    mcp.resource("x://fail")(fail)


def every_kind(app, version="2026-07-28"):
    with McpTestClient(app, protocol_version=version) as client:
        return client.call_tool("fail"), client.get_prompt("fail"), client.read_resource("x://fail")


@pytest.mark.parametrize(
    "body",
    [
        {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": {"protocolVersion": "2025-11-25"}},
        {"jsonrpc": "2.0", "id": 1, "method": "tools/list"},
        {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "unknown"}},
        {"jsonrpc": "2.0", "id": 1, "method": "unknown"},
        {"jsonrpc": "2.0", "method": "notifications/initialized"},
        {"jsonrpc": "2.0", "id": 1, "result": {}},
        [{"jsonrpc": "2.0", "id": 1, "method": "ping"}],
        [],
        b"{broken",
    ],
    ids=str,
)
def test_a_refusal_by_the_endpoint_is_that_http_response_for_any_message(body):
    def refuse():
        raise HTTPException(402, "Pay first.", {"x-price": "7"})

    app = FastAPI()
    app.include_router(McpRouter(), dependencies=[Depends(refuse)])
    with McpTestClient(app) as client:
        reply = client.http("POST", body)
    assert (reply.status_code, reply.headers["x-price"], reply.json()) == (402, "7", {"detail": "Pay first."})


def test_a_header_that_the_endpoint_needs_is_a_422_as_on_a_route(mcp):
    def tenant(x_tenant: Annotated[str, Header()]): ...

    app = FastAPI(dependencies=[Depends(tenant)])
    app.include_router(mcp)
    with McpTestClient(app) as client:
        reply = client.discover()
    assert (reply.status_code, reply.json()["detail"][0]["loc"]) == (422, ["header", "x-tenant"])


def test_a_crash_in_the_endpoints_dependency_is_a_500_without_its_text(mcp):
    def crash():
        raise RuntimeError("hunter2")

    app = FastAPI(dependencies=[Depends(crash)])
    app.include_router(mcp)
    with McpTestClient(app) as client:
        reply = client.discover()
    assert reply.status_code == 500 and b"hunter2" not in reply.body


@pytest.mark.parametrize("status", [401, 403])
def test_a_challenge_from_a_handler_is_an_http_response(mcp, app, era, status):
    failing(mcp, HTTPException(status, "Log in.", {"WWW-Authenticate": 'Bearer scope="write"'}))
    for reply in every_kind(app, era):
        assert (reply.status_code, reply.headers["www-authenticate"]) == (status, 'Bearer scope="write"')


def test_a_challenge_after_the_stream_began_is_a_json_rpc_error(mcp, app):
    @mcp.tool
    async def late(progress: Progress) -> None:
        await progress.report(1)
        raise HTTPException(401, "Expired.", {"WWW-Authenticate": "Bearer"})

    with McpTestClient(app) as client:
        error = client.call_tool("late").error
    assert (error["code"], error["data"]) == (401, {"wwwAuthenticate": "Bearer"})


@pytest.mark.parametrize("error", [ToolError("Closed."), HTTPException(403, "Closed."), HTTPException(503, "Closed.")])
def test_an_expected_failure_gives_its_detail(mcp, app, version, error):
    failing(mcp, error)
    tool, prompt, resource = every_kind(app, version)
    assert tool.status_code == 200 and tool.is_error
    assert all("Closed." in text for text in (tool.text, prompt.error["message"], resource.error["message"]))


def test_invalid_arguments_name_each_field_with_what_came_and_what_is_expected(mcp, app):
    @mcp.tool
    def add(first: int, second: int) -> int: ...

    with McpTestClient(app) as client:
        reply = client.call_tool("add", {"first": "seven"})
    assert reply.is_error and all(word in reply.text for word in ("first", "seven", "integer", "second"))


@pytest.mark.parametrize("kind", ["def", "async"])
def test_an_exception_that_the_app_maps_gives_its_detail(mcp, app, kind):
    def blocking(request, error):
        return JSONResponse({"detail": f"No {error.args[0]}."}, 409)

    async def awaiting(request, error):
        return blocking(request, error)

    app.add_exception_handler(LookupError, blocking if kind == "def" else awaiting)
    failing(mcp, KeyError("seat"))
    tool, prompt, _ = every_kind(app)
    assert tool.is_error and "No seat." in tool.text and "No seat." in prompt.error["message"]


def test_an_mcp_error_is_sent_as_it_is(mcp, app, version):
    failing(mcp, McpError(1001, "Locked.", {"until": 12}))
    for reply in every_kind(app, version):
        assert (reply.status_code, reply.error) == (200, {"code": 1001, "message": "Locked.", "data": {"until": 12}})


@pytest.mark.parametrize("error", [ResourceNotFound(), HTTPException(404)])
def test_a_missing_resource_has_its_revisions_code(mcp, app, version, error):
    failing(mcp, error)
    found = every_kind(app, version)[2].error
    assert (found["code"], found["data"]) == (-32602 if version == "2026-07-28" else -32002, {"uri": "x://fail"})


@pytest.mark.parametrize(
    "error",
    [RuntimeError("hunter2"), TimeoutError("hunter2"), asyncio.CancelledError("hunter2"), McpError(1, "a", object())],
    ids=lambda error: type(error).__name__,
)
def test_any_other_exception_gives_a_reference_to_the_logged_traceback(mcp, app, error, caplog):
    app.add_exception_handler(Exception, lambda request, error: JSONResponse({"detail": str(error)}, 500))
    failing(mcp, error)
    for reply in every_kind(app):
        assert reply.status_code == 200 and b"hunter2" not in reply.body
        reference = re.search(r"reference (\w+)", reply.body.decode())[1]
        assert any(reference in record.getMessage() and record.exc_info for record in caplog.records)


def test_a_handler_that_exits_does_not_end_the_server(mcp, app):
    """argparse and click raise SystemExit on bad input."""

    @mcp.tool
    def leave() -> None:
        raise SystemExit(2)

    with McpTestClient(app) as client:
        assert client.call_tool("leave").is_error


def test_an_error_inside_a_task_group_is_unwrapped(mcp, app):
    failing(mcp, ExceptionGroup("tasks", [ToolError("Closed.")]))
    assert every_kind(app)[0].text == "Closed."


def test_a_dependency_can_translate_the_handlers_exception(mcp, app):
    def translate():
        try:
            yield
        except KeyError:
            raise HTTPException(409, "Taken.") from None

    @mcp.tool(dependencies=[Depends(translate)])
    def book() -> None:
        raise KeyError

    with McpTestClient(app) as client:
        assert "Taken." in client.call_tool("book").text


def test_unknown_names_are_invalid_params(app, version):
    with McpTestClient(app, protocol_version=version) as client:
        assert client.call_tool("nothing").error["code"] == client.get_prompt("nothing").error["code"] == -32602


@pytest.mark.parametrize(
    ("raised", "status", "code"),
    [
        (-32002, 200, -32602),
        (-32021, 400, -32021),
        (-32042, 200, -32603),
        (-32023, 200, -32603),
        (-32099, 200, -32603),
        (-32019, 200, -32019),
        (-32100, 200, -32100),
    ],
)
def test_2026_never_gets_a_code_that_it_has_retired_or_reserved(mcp, app, raised, status, code, caplog):
    failing(mcp, McpError(raised, "No."))
    assert {(reply.status_code, reply.error["code"]) for reply in every_kind(app)} == {(status, code)}
    assert (f"forbids the error code {raised}" in caplog.text) == (code == -32603)
    assert {(reply.status_code, reply.error["code"]) for reply in every_kind(app, "2025-11-25")} == {(200, raised)}


@pytest.mark.parametrize("arguments", [("Locked.", 1001), (1.5, "Locked."), (True, "Locked."), (1001, {"a": 1})])
def test_an_mcp_error_needs_an_integer_and_a_text(arguments):
    with pytest.raises(TypeError, match="integer code"):
        McpError(*arguments)


@pytest.mark.parametrize("error", [ResourceNotFound(), HTTPException(404)], ids=["raised", "404"])
def test_a_handler_that_finds_nothing_is_not_counted_as_a_fault_of_the_protocol(mcp, app, error):
    failing(mcp, error)
    every_kind(app)
    with McpTestClient(app) as client:
        client.read_resource("x://undeclared")
    assert mcp.diagnostics().outcomes == {"application_error": 3, "protocol_error": 1}


def test_an_unexpected_type_in_a_result_is_named(mcp, app):
    class Row: ...

    mcp.add_tool(lambda: {"row": Row()}, name="get")
    with McpTestClient(app) as client:
        assert "it holds a Row, which has no JSON form" in client.call_tool("get").text


def test_a_hidden_query_parameter_is_said_to_be_no_argument(mcp, app):
    @mcp.tool
    def search(q: str = Query(include_in_schema=False)): ...

    with McpTestClient(app) as client:
        assert "query.q: Field required (a part of the HTTP request" in client.call_tool("search").text


def test_a_class_in_place_of_its_alias_names_the_alias(mcp):
    def look(context: CallContext): ...

    with pytest.raises(TypeError, match="Annotate it as McpContext"):
        mcp.add_tool(look)
