"""Operations of an OpenAPI document as tools, against a service that echoes each request."""

import json
import logging
import runpy
import socket
from typing import Annotated

import pytest
from fastapi import Depends, FastAPI, File, Form, Request, Response, UploadFile
from pydantic import BaseModel
from typer.testing import CliRunner

from fastapi_mcp_server import CatalogItem, McpRouter, RateLimit
from fastapi_mcp_server._cli.commands import app as commands
from fastapi_mcp_server.auth import Identity
from fastapi_mcp_server.testing import AsyncMcpTestClient, McpTestClient
from tests.support.apps import app_of
from tests.support.gateway import bearer, names, user
from tests.support.questions import answered, confirmed, connect
from tests.support.results import without_reader
from tests.support.servers import ROOT, free_port, serve_in_thread

pytestmark = pytest.mark.anyio
TEXT, NUMBER = {"type": "string"}, {"type": "integer"}
shop = FastAPI()
received, received_headers = [], []


class Item(BaseModel):
    id: int
    name: str
    parts: list["Item"] = []


@shop.put("/items/{id}", operation_id="put_item", tags=["items"])
async def put_item(id: int, item: Item) -> Item:
    """Replace an item."""
    return item.model_copy(update={"name": f"{item.name} at {id}"})


@shop.post("/upload", operation_id="upload", tags=["files"])
async def upload(file: Annotated[UploadFile, File()], note: Annotated[str, Form()]):
    return [file.filename, file.content_type, (await file.read()).decode(), note]


@shop.api_route("/echo/{rest:path}", methods=["GET", "POST"], include_in_schema=False)
async def echo(request: Request, response: Response, status: int = 200):
    url = f"{request.scope['raw_path'].decode()}?{request.scope['query_string'].decode()}"
    received.append(url)
    received_headers.append(request.headers)
    response.status_code = status
    response.headers.update({"set-cookie": "a=1", "www-authenticate": "Bearer", "location": "/echo/elsewhere"})
    return {"url": url.removeprefix("/echo").rstrip("?"), "body": await request.body(), "headers": request.headers}


@pytest.fixture(scope="module")
def url():
    with serve_in_thread(shop) as url:
        yield url


def document(paths, **components):
    return {"openapi": "3.0.3", "paths": paths, "components": components}


def every(route):
    return True


def client_for(url, paths, *, components=None, router=None, **options):
    mcp = McpRouter(**router or {})
    mcp.expose_openapi(document(paths, **components or {}), base_url=f"{url}/echo", where=every, **options)
    return AsyncMcpTestClient(app_of(mcp))


def get(*parameters, name="op", **more):
    return {"get": {"operationId": name, "parameters": list(parameters), **more}}


def post(kind, schema, **more):
    body = {"required": True, "content": {kind: {"schema": schema, **more}}}
    return {"post": {"operationId": "op", "requestBody": body}}


async def test_a_fastapi_services_document_at_a_url(url):
    mcp = McpRouter()
    mcp.expose_openapi(f"{url}/openapi.json", prefix="shop_", where=every)
    async with AsyncMcpTestClient(app_of(mcp)) as client:
        [tool] = [each for each in await client.list_tools() if "item" in each["name"]]
        assert tool["name"] == "shop_put_item"
        assert tool["description"] == "Replace an item.\n\nThis replaces whole objects, so give every field."
        assert tool["annotations"] == {"readOnlyHint": False, "idempotentHint": True}
        assert tool["inputSchema"]["required"] == ["id", "body_id", "name", "parts"]
        assert "outputSchema" not in tool
        sent = {"id": "7", "body_id": 8, "name": "pot", "parts": '[{"id": 1, "name": "lid"}]'}
        reply = await client.call_tool("shop_put_item", sent)
        assert reply.structured == {"id": 8, "name": "pot at 7", "parts": [{"id": 1, "name": "lid", "parts": []}]}
        wrong = (await client.call_tool("shop_put_item", {"id": 7, "body_id": 8, "nmae": "pot", "namee": "pot"})).text
        assert "namee: unknown name. Did you mean 'name'?" in wrong and "name: missing (expected string)" in wrong
        reply = await client.call_tool("shop_upload", {"file": "data:text/csv;name=a.csv;base64,aGk=", "note": "é"})
        assert reply.structured == {"result": ["a.csv", "text/csv", "hi", "é"]}


async def test_an_operation_id_in_another_script_gives_way_to_the_path(url):
    async with client_for(url, {"/users": get(name="用户"), "/orders": get(name="订单")}) as client:
        assert await names(client) == ["get_users", "get_orders", "read_result"]


async def test_parameter_styles(url):
    array, colour = ["a b", "c"], {"R": 1, "G": 2}
    cases = [
        ("path", {}, array, "/a%20b,c"),
        ("path", {"explode": True}, colour, "/R=1,G=2"),
        ("path", {"style": "label", "explode": True}, array, "/.a%20b.c"),
        ("path", {"style": "matrix"}, colour, "/;v=R,1,G,2"),
        ("path", {"style": "matrix", "explode": True}, array, "/;v=a%20b;v=c"),
        ("query", {}, array, "?v=a%20b&v=c"),
        ("query", {}, colour, "?R=1&G=2"),
        ("query", {}, True, "?v=true"),
        ("query", {}, "a&b=#", "?v=a%26b%3D%23"),
        ("query", {"explode": False}, array, "?v=a%20b,c"),
        ("query", {"style": "pipeDelimited"}, array, "?v=a%20b%7Cc"),
        ("query", {"style": "spaceDelimited"}, [1, 2], "?v=1%202"),
        ("query", {"style": "deepObject"}, {"a": {"b": [5]}}, "?v%5Ba%5D%5Bb%5D%5B0%5D=5"),
        ("query", {"content": {"application/json": {}}}, [1], "?v=%5B1%5D"),
    ]
    paths = {
        f"/{n}{'/{v}' * (place == 'path')}": get({"name": "v", "in": place, **style}, name=f"op{n}")
        for n, (place, style, *_) in enumerate(cases)
    }
    async with client_for(url, paths) as client:
        for n, (*_, value, expected) in enumerate(cases):
            assert (await client.call_tool(f"op{n}", {"v": value})).structured["url"] == f"/{n}{expected}"


async def test_no_argument_leaves_the_operations_path(url):
    paths = {"/users/{id}": get(), "/users/me": get(name="me"), "/users/{id}:wipe": get(name="wipe")}
    async with client_for(url, paths, exclude=["me", "wipe"]) as client:
        received.clear()
        for value in ("", ".", "..", "..;", "../admin", "a/b", "a\\b", "//127.0.0.1", "me", "ME", "7:wipe", "a" * 8193):
            assert (await client.call_tool("op", {"id": value})).is_error, value
        assert received == []
        assert (await client.call_tool("op", {"id": "%2e?a#@"})).structured["url"] == "/users/%252e%3Fa%23%40"


async def test_references_all_of_nullable_and_read_only(url):
    base = {"type": "object", "required": ["id", "name"], "properties": {"id": {"readOnly": True}, "name": TEXT}}
    age = {"type": "integer", "nullable": True, "minimum": 0, "exclusiveMinimum": True}
    pet = {"allOf": [{"$ref": "#/components/schemas/Base"}, {"properties": {"age": age}}]}
    paths = {"/pets": post("application/json", pet)}
    async with client_for(url, paths, components={"schemas": {"Base": base}}) as client:
        assert (await client.list_tools())[0]["inputSchema"] == {
            "type": "object",
            "properties": {
                "name": TEXT,
                "age": {"anyOf": [{"type": "integer", "exclusiveMinimum": 0}, {"type": "null"}]},
            },
            "required": ["name"],
        }
        assert "- colour: unknown name" in (await client.call_tool("op", {"name": "Rex", "colour": "red"})).text
        reply = await client.call_tool("op", {"name": "Rex", "age": None})
        assert json.loads(reply.structured["body"]) == {"name": "Rex", "age": None}
        assert "age: 0 is less than or equal" in (await client.call_tool("op", {"name": "Rex", "age": 0})).text


@pytest.mark.parametrize(
    ("kind", "schema", "arguments", "body"),
    [
        (
            "application/x-www-form-urlencoded",
            {"properties": {"a": {"type": "array"}}},
            {"a": ["x y", 2]},
            "a=x%20y&a=2",
        ),
        ("application/x-www-form-urlencoded", {"properties": {"a": {}}}, {"a": [1]}, "a=%5B1%5D"),
        ("application/json", {"type": "array", "items": NUMBER}, {"body": [1]}, "[1]"),
        ("application/json", {"properties": {"a": {}}, "additionalProperties": True}, {"b": 1}, '{"b":1}'),
        ("text/plain", TEXT, {"body": "é"}, "é"),
        ("image/png", {"type": "string", "format": "binary"}, {"body": "aGk="}, "hi"),
    ],
)
async def test_bodies(url, kind, schema, arguments, body):
    async with client_for(url, {"/a": post(kind, schema)}) as client:
        echoed = (await client.call_tool("op", arguments)).structured
        assert (echoed["body"], echoed["headers"]["content-type"]) == (body, kind)


def test_an_operation_that_cannot_be_offered_is_named_and_costs_no_other(url, caplog):
    paths = {
        "/fine": get(),
        "/outside": get({"$ref": f"{url}/echo/other.json#/a"}, name="a"),
        "/dangling": get({"name": "v", "in": "query", "schema": {"$ref": "#/components/schemas/No"}}, name="b"),
        "/loop": get({"$ref": "#/paths/~1loop/get/parameters/0"}, name="c"),
        "/header": get({"name": "X-Key", "in": "header", "required": True}, name="d"),
        "/events": get(name="e", responses={200: {"content": {"text/event-stream": {}}}}),
        "/nameless": get({"in": "query"}, name="f"),
        "@127.0.0.1/": get(name="g"),
    }
    received.clear()
    left_out = McpRouter().expose_openapi(document(paths), base_url=url, where=every)
    reasons = ["not fetched", "does not have", "loop", "X-Key", "event stream", "malformed", "'/'"]
    for path, reason in zip([*paths][1:], reasons, strict=True):
        assert reason in left_out[f"GET {path}"] and f"GET {path} is left out" in caplog.text
    assert len(left_out) == len(reasons) and received == []


async def test_credentials_differ_by_caller_and_policy_applies(url):
    async def keys(caller: Annotated[Identity, Depends(user)]):
        return {"X-Key": f"key-of-{caller.subject}", "api_key": "k"}

    components = {"securitySchemes": {"key": {"type": "apiKey", "in": "query", "name": "api_key"}}}
    paths = {"/a": get({"name": "api_key", "in": "query"}), "/b": get(name="admin")}
    options = {"credentials": keys, "rate_limit": RateLimit(1, per=3600), "components": components}
    options["options"] = lambda route: {"scopes": ["admin"]} if route.path == "/b" else None
    async with client_for(url, paths, router={"auth": user}, **options) as client:
        for name in ("ann", "bob"):
            client.headers = bearer(name)
            trace = {"traceparent": f"00-{'a' * 32}-{'b' * 16}-01"}
            echoed = (await client.call_tool("op", meta=trace)).structured
            assert (received[-1], received_headers[-1]["x-key"]) == ("/echo/a?api_key=k", f"key-of-{name}")
            assert (echoed["url"], echoed["headers"]["x-key"]) == ("/a?api_key=[hidden]", "[hidden]")
            assert "a" * 32 in echoed["headers"]["traceparent"]
            assert not echoed["headers"].keys() & {"authorization", "cookie"}
        assert await names(client) == ["op", "read_result"]
        assert (await client.call_tool("admin")).error["code"] == 403
        assert (await client.call_tool("op")).error["code"] == 429


async def test_visibility_interceptors_and_a_services_own_result_limit_apply(url):
    async def visible(item: CatalogItem):
        return item.name != "hidden"

    mcp, intercepted = McpRouter(visible=visible, tool_search=True), []
    paths = {"/invoices": get({"name": "v", "in": "query"}), "/invoices/all": get(name="hidden")}
    mcp.expose_openapi(document(paths), base_url=f"{url}/echo", where=every, max_result_chars=1000)

    @mcp.interceptor
    async def record(context, call_next):
        intercepted.append(context.name)
        return await call_next()

    async with AsyncMcpTestClient(app_of(mcp)) as client:
        found = (await client.call_tool("search_tools", {"query": "invoices"})).structured["tools"]
        assert [tool["name"] for tool in found] == ["op"]
        assert "Unknown tool" in (await client.call_tool("call_tool", {"name": "hidden"})).text
        assert "read_result" in (await client.call_tool("op", {"v": "a" * 2000})).text
    assert intercepted == ["search_tools", "op"]


async def test_a_service_that_hangs_times_out():
    with socket.create_server(("127.0.0.1", 0)) as mute:
        async with client_for(f"http://127.0.0.1:{mute.getsockname()[1]}", {"/a": get()}, timeout=0.1) as client:
            assert "timed out after 0.1 s" in (await client.call_tool("op")).text


async def test_failures_are_tool_errors_and_are_sent_once(url):
    promised = {200: {"content": {"application/json": {"schema": {"properties": {"url": NUMBER}}}}}}
    paths = {"/a": get({"name": "status", "in": "query"}), "/b": get(name="misfit", responses=promised)}
    async with client_for(url, paths) as client:
        for status in (307, 401, 503):
            received.clear()
            reply = await client.call_tool("op", {"status": status})
            assert reply.is_error and reply.text.startswith(f"HTTP {status}") and len(received) == 1
        misfit = await client.call_tool("misfit")
        assert not misfit.is_error and misfit.structured["url"] == "/b"
    async with client_for(f"http://127.0.0.1:{free_port()}", paths) as client:
        assert "nothing was sent" in (await client.call_tool("op")).text


async def test_a_document_that_is_down_arrives_later():
    port, mcp = free_port(), McpRouter(subscriptions=True)
    mcp.expose_openapi(f"http://127.0.0.1:{port}/openapi.json", tags=["files"])
    async with AsyncMcpTestClient(app_of(mcp)) as client:
        assert await names(client) == []
        call = await client.listen()
        with serve_in_thread(shop, port=port):
            while (await call.next_message())["method"] != "notifications/tools/list_changed":
                pass
        assert await names(client) == ["upload", "read_result", "create_upload_link"]


YAML = """\ufeffopenapi: 3.1.0
servers: [{url: "http://127.0.0.1:1/v1"}]
paths:
  /days/{day}:
    get:
      parameters: [{name: day, in: path, schema: {enum: [2026-01-01, no, 010]}}]
      responses: {200: {description: Fine}}
"""


def test_yaml_has_jsons_types(tmp_path, mcp, app):
    (file := tmp_path / "api.yaml").write_bytes(YAML.replace("\n", "\r\n").encode())
    mcp.expose_openapi(file, where=every)
    with McpTestClient(app) as client:
        (tool,) = without_reader(client.list_tools())
    assert (tool["name"], tool["inputSchema"]["properties"]) == (
        "get_days_day",
        {"day": {"enum": ["2026-01-01", "no", "010"]}},
    )


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ({"swagger": "1.2"}, {}, "not Swagger 2.0"),
        (document({"/a": get()}), {"where": None}, "needs a selection"),
        (document({"/a": get()}), {"base_url": None}, "pass base_url="),
        (document({"/a": get()}), {"base_url": "shop"}, "must begin with http"),
        (document({"/a": get()}), {"tags": ["pets"]}, "nothing has the tag 'pets'"),
        (document({"/a": get()}), {"exclude": ["opp"]}, "neither a tag nor an operationId"),
        (document({"/a": get()}), {"options": lambda route: {"readonly": True}}, "did you mean 'read_only'"),
    ],
)
def test_a_mistake_stops_the_start(mcp, source, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        mcp.expose_openapi(source, **{"base_url": "http://127.0.0.1:1", "where": every, **options})


def test_the_command_serves_a_document(url, tmp_path, monkeypatch):
    served = []
    monkeypatch.setattr("uvicorn.run", lambda app, **options: served.append(app))
    monkeypatch.setattr("logging.basicConfig", lambda **options: None)
    (file := tmp_path / "api.yaml").write_text(YAML, encoding="utf-8")
    done = CliRunner().invoke(commands, ["gateway", str(file), "--base-url", f"{url}/echo", "-H", "X-Key: k"])
    assert "MCP endpoint: http://127.0.0.1:8000/mcp" in done.output
    with McpTestClient(served[0]) as client:
        assert client.call_tool("get_days_day", {"day": "no"}).structured["headers"]["x-key"] == "k"


async def test_tool_search_and_result_limits_apply(url):
    paths = {"/a": get({"name": "v", "in": "query"}, summary="List invoices")}
    async with client_for(url, paths, router={"tool_search": True, "max_result_chars": 1000}) as client:
        assert (await client.call_tool("search_tools", {"query": "invoices"})).structured["tools"][0]["name"] == "op"
        reply = await client.call_tool("call_read_only_tool", {"name": "op", "arguments": {"v": "a" * 2000}})
        assert "read_result" in reply.text


async def test_the_manuals_example(url, monkeypatch):
    monkeypatch.setenv("SHOP_URL", url)
    monkeypatch.setenv("SHOP_KEY", "k")
    async with AsyncMcpTestClient(runpy.run_path(ROOT / "docs/examples/openapi_service.py")["app"]) as client:
        reply = await client.call_tool("shop_put_item", {"id": 1, "body_id": 1, "name": "pot", "parts": []})
        assert reply.structured["name"] == "pot at 1"


async def test_a_confirmed_request_is_sent_once_even_if_it_fails(url):
    mcp, status = McpRouter(), {"name": "status", "in": "query"}
    mcp.expose_openapi(
        document({"/pay": get(status)}), base_url=f"{url}/echo", where=every, dependencies=[Depends(confirmed)]
    )
    async with connect(app_of(mcp)) as client:
        received.clear()
        final = await answered(client, "op", arguments={"status": 504})
        assert "HTTP 504" in (await client.request("tools/call", final)).text
        assert "Nothing was run" in (await client.request("tools/call", final)).text
    assert received == ["/echo/pay?status=504"]


async def test_credentials_appear_in_no_error_and_no_log(url, caplog):
    caplog.set_level(logging.WARNING, "uvicorn.access")  # The service's own log.
    caplog.set_level(logging.INFO)
    components = {"securitySchemes": {"key": {"type": "apiKey", "in": "query", "name": "api_key"}}}
    keys = {"Authorization": "Bearer secret-token", "api_key": "secret/key+1"}
    paths = {"/echo/a": get({"name": "status", "in": "query"}), "/openapi.json/": get(name="moved")}
    mcp = McpRouter()
    mcp.expose_openapi(document(paths, **components), base_url=url, where=every, credentials=lambda: keys)
    async with AsyncMcpTestClient(app_of(mcp)) as client:
        refused, moved = (await client.call_tool("op", {"status": 401})).text, (await client.call_tool("moved")).text
    assert "api_key=[hidden]" in refused and f"{url}/openapi.json?api_key=[hidden]" in moved
    assert "not followed" in moved
    assert f"GET {url}/echo/a " in caplog.text
    assert "secret" not in refused + moved + caplog.text


async def test_an_object_cannot_replace_the_query_that_names_the_operation(url):
    paths = {"/api?action=read": get({"name": "filter", "in": "query", "schema": {"type": "object"}})}
    async with client_for(url, paths) as client:
        assert (await client.call_tool("op", {"filter": {"a": 1}})).structured["url"] == "/api?action=read&a=1"
        assert "action: cannot be set" in (await client.call_tool("op", {"filter": {"action": "wipe"}})).text


@pytest.mark.parametrize(
    "text",
    [
        "a: " + "[" * 300 + "]" * 300,
        "a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40)),
    ],
    ids=["deep", "aliases"],
)
def test_yaml_that_would_exhaust_the_process_is_refused(tmp_path, mcp, text):
    (file := tmp_path / "api.yaml").write_text(f"openapi: 3.1.0\n{text}")
    with pytest.raises(ValueError, match="nested too deeply, or is too large"):
        mcp.expose_openapi(file, where=every)
