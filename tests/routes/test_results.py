"""What a route's response becomes."""

import asyncio
from collections.abc import AsyncIterable
from typing import Annotated

import jsonschema_rs
import pytest
from fastapi import FastAPI, HTTPException, Response
from fastapi.middleware.gzip import GZipMiddleware
from fastapi.responses import FileResponse, PlainTextResponse, RedirectResponse, StreamingResponse
from pydantic import BaseModel, Field, PlainSerializer, computed_field

from fastapi_mcp_server import Limits, McpRouter, ToolResult
from fastapi_mcp_server.testing import AsyncMcpTestClient
from tests.support.results import SUCCEEDED, without_reader

pytestmark = pytest.mark.anyio


async def run(app, **options):
    """Call the only route. Returns its output schema and the reply."""
    async with AsyncMcpTestClient(app, **options) as client:
        (tool,) = without_reader(await client.list_tools())
        reply = await client.call_tool(tool["name"])
    return tool.get("outputSchema"), reply


class Price(BaseModel):
    cents: Annotated[int, PlainSerializer(lambda cents: f"{cents / 100:.2f} EUR")] = Field(serialization_alias="amount")
    note: str | None

    @computed_field
    def free(self) -> bool:
        return self.cents == 0


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, {"amount": "1.50 EUR", "note": None, "free": False}),
        ({"response_model_exclude_none": True}, {"amount": "1.50 EUR", "free": False}),
        ({"response_model_exclude": {"note", "free"}}, {"amount": "1.50 EUR"}),
        ({"response_model_by_alias": False}, {"cents": "1.50 EUR", "note": None, "free": False}),
    ],
)
async def test_the_routes_json_is_passed_on_with_no_schema_that_it_could_break(app, mcp, options, expected):
    @mcp.expose
    @app.get("/price", response_model=Price, **options)
    def price():
        return {"cents": 150, "note": None, "cost": 3}

    schema, reply = await run(app)
    assert reply.structured == expected
    assert schema is None


@pytest.mark.parametrize(
    ("model", "value", "structured", "text"),
    [
        (list[int], [1], {"result": [1]}, '{"result":[1]}'),
        (Price | None, None, {"result": None}, '{"result":null}'),
        (str, "hi", None, "hi"),
        (None, None, None, SUCCEEDED),
        (None, {"a": 1}, {"a": 1}, '{"a":1}'),
        (None, Response(b'{\n"a": 1\n}', media_type="application/json"), {"a": 1}, '{"a":1}'),
        (None, Response(status_code=204), None, SUCCEEDED),
        (None, PlainTextResponse("héllo"), None, "héllo"),
    ],
)
async def test_kinds_of_response(app, mcp, model, value, structured, text):
    mcp.expose(app.get("/it", response_model=model)(lambda: value), name="it")
    _, reply = await run(app)
    assert (reply.is_error, reply.structured, reply.text) == (False, structured, text)


async def test_an_image_file_is_image_content(app, mcp, tmp_path):
    (tmp_path / "a.png").write_bytes(b"\x89PNG")
    mcp.expose(app.get("/it")(lambda: FileResponse(tmp_path / "a.png")), name="it")
    _, reply = await run(app, headers={"range": "bytes=0-1"})
    assert reply.result["content"] == [{"type": "image", "data": "iVBORw==", "mimeType": "image/png"}]


async def test_response_model_of_the_exposure_narrows_the_result(app, mcp):
    class Brief(BaseModel):
        id: int

    mcp.expose(
        app.get("/it")(lambda: {"id": 1, "long": "text"}), name="it", response_model=Brief, max_result_chars=None
    )
    async with AsyncMcpTestClient(app) as client:
        (tool,) = await client.list_tools()
        schema, reply = tool["outputSchema"], await client.call_tool("it")
    jsonschema_rs.validate(schema, reply.structured)
    assert list(schema["properties"]) == ["id"] and reply.structured == {"id": 1}


async def test_gzip_middleware_leaves_the_result_readable(app, mcp):
    app.add_middleware(GZipMiddleware, minimum_size=1)
    mcp.expose(app.get("/it")(lambda: "x" * 2000), name="it")
    _, reply = await run(app)
    assert reply.text == "x" * 2000


async def test_a_redirect_is_reported_and_not_followed(app, mcp):
    mcp.expose(app.get("/it")(lambda: RedirectResponse("/other")), name="it")
    _, reply = await run(app)
    assert reply.is_error and "redirect (HTTP 307) to /other" in reply.text


async def test_a_debug_traceback_never_leaves(mcp):
    app = FastAPI(debug=True)
    app.include_router(mcp)
    mcp.expose(app.get("/it")(lambda: {}["secret"]), name="it")
    _, reply = await run(app)
    assert reply.text.startswith("Internal error (reference ")


async def test_a_stream_that_ends_is_collected(app, mcp):
    @mcp.expose
    @app.get("/it")
    async def it() -> AsyncIterable[int]:
        yield 1
        yield 2

    assert (await run(app))[1].text == "1\n2\n"


@pytest.mark.parametrize("middleware", [False, True])
@pytest.mark.parametrize(("pause", "reason"), [(0, "Limits.max_body_bytes"), (60, "timed out")])
async def test_a_stream_without_end_is_cut(middleware, pause, reason):
    mcp, app = McpRouter(limits=Limits(max_body_bytes=5000)), FastAPI()
    app.include_router(mcp)
    if middleware:
        app.middleware("http")(lambda request, call_next: call_next(request))

    async def forever():
        while True:
            yield b"x" * 1000
            if pause:
                await asyncio.sleep(pause)

    mcp.expose(app.get("/it")(lambda: StreamingResponse(forever())), name="it", timeout=0.1 if pause else 30)
    _, reply = await run(app)
    assert reply.is_error and reason in reply.text


async def test_interceptors_and_the_sanitizer_apply(app, mcp):
    seen = []

    @mcp.interceptor
    async def audit(context, call_next):
        try:
            return await call_next()
        except Exception as error:
            seen.append((context.name, str(error)))
            raise

    @mcp.sanitizer
    def redact(result, context):
        return ToolResult("redacted", is_error=result.is_error)

    @mcp.expose
    @app.get("/it")
    def it():
        raise HTTPException(409, "secret")

    _, reply = await run(app)
    assert reply.is_error and reply.text == "redacted" and seen == [("it", "secret")]


@pytest.mark.parametrize(
    ("body", "kind"), [("süß\n".encode(), "text"), (b"\xff\xfe", "resource"), (b"a\0", "resource")]
)
async def test_a_body_without_a_media_type_is_text_if_it_reads_as_text(mcp, app, body, kind):
    mcp.expose(app.get("/watch")(lambda: Response(body)), name="watch")
    assert (await run(app))[1].result["content"][0]["type"] == kind
