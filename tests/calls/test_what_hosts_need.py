"""What the server does so that every host's model gets what it needs. tests/hosts/ checks it in the real hosts."""

import asyncio
import datetime
import json
from itertools import pairwise
from typing import Annotated

import pytest
from fastapi import Depends, HTTPException, Security
from pydantic import BaseModel, Field, create_model

from fastapi_mcp_server import (
    Ask,
    Image,
    Limits,
    McpContext,
    McpRouter,
    Progress,
    ResourceLink,
    ToolResult,
)
from fastapi_mcp_server.testing import AsyncMcpTestClient, McpTestClient
from tests.support.apps import app_of
from tests.support.callers import who
from tests.support.results import SUCCEEDED

DATA, COPY = {"id": 7}, '{"id":7}'
LINK, LINK_TEXT = ResourceLink("https://files.example/a.pdf", "report"), "report: https://files.example/a.pdf"
VIEWS = {"extensions": {"io.modelcontextprotocol/ui": {"mimeTypes": ["text/html;profile=mcp-app"]}}}


def named(name):
    return {"io.modelcontextprotocol/clientInfo": {"name": name, "version": "1"}}


CODEX = named("codex-mcp-client")


def texts(reply):
    return [block["text"] for block in reply.result["content"] if block["type"] == "text"]


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (None, [SUCCEEDED]),
        ("", ["", SUCCEEDED]),
        (ToolResult(is_error=True), ["The call failed."]),
        (LINK, [LINK_TEXT]),
        (ToolResult(Image(b"png", "image/png"), structured=DATA), [COPY]),
        (ToolResult("Found one", structured=DATA), ["Found one", COPY]),
        (ToolResult("Closed", structured=DATA, is_error=True), ["Closed", COPY]),
        (ToolResult(LINK, structured=DATA), [LINK_TEXT, COPY]),
        # The copies that other servers write are not doubled.
        (ToolResult('{\n "id": 7\n}', structured=DATA), ['{\n "id": 7\n}']),
        (ToolResult("7", structured={"result": "7"}), ["7"]),
        (ToolResult([COPY, COPY], structured=[DATA, DATA]), [COPY, COPY]),
    ],
)
def test_the_text_of_a_result_is_enough(mcp, app, version, value, expected):
    mcp.add_tool(lambda: value, name="tool")
    with McpTestClient(app, protocol_version=version) as client:
        assert texts(client.call_tool("tool")) == expected


@pytest.mark.parametrize("host", ["claude-code", "codex-mcp-client"])
def test_data_gives_way_where_it_would_hide_the_text_and_nothing_demands_it(mcp, app, host):
    def tool(fail: bool = False):
        return ToolResult("Escalated", structured=DATA, is_error=fail)

    mcp.add_tool(tool, name="untyped")
    mcp.add_tool(tool, name="typed", response_model=dict[str, int])
    with McpTestClient(app) as client:
        for name, fail, has_data in [("untyped", False, False), ("typed", True, False), ("typed", False, True)]:
            reply = client.call_tool(name, {"fail": fail}, meta=named(host))
            assert (texts(reply), "structuredContent" in reply.result) == (["Escalated", COPY], has_data)
    with McpTestClient(app, capabilities=VIEWS) as client:
        assert client.call_tool("untyped", meta=named(host)).structured == DATA


def test_a_links_text_is_not_doubled(mcp, app):
    mcp.add_tool(lambda: [LINK, LINK_TEXT], name="tool")
    with McpTestClient(app) as client:
        assert texts(client.call_tool("tool")) == [LINK_TEXT]


def test_the_text_copy_counts_towards_the_limit_of_a_result(mcp, app):
    mcp.add_tool(lambda: ToolResult("a" * 700, structured={"b": "b" * 700}), name="tool", max_result_chars=1000)
    with McpTestClient(app) as client:
        assert "read_result" in client.call_tool("tool").text


def test_a_view_can_have_the_data_and_the_model_a_summary(mcp, app):
    mcp.view("ui://chart", name="chart")(lambda: "<!doctype html>")
    options = {"app": "ui://chart", "text_mirror": False}
    mcp.add_tool(lambda: ToolResult("One ticket", structured=DATA), name="summary", **options)
    mcp.add_tool(lambda: DATA, name="bare", **options)
    with McpTestClient(app) as client:
        assert [texts(client.call_tool(name)) for name in ("summary", "bare")] == [["One ticket"], [COPY]]


@pytest.mark.anyio
@pytest.mark.parametrize("logs", [False, True])
async def test_a_silent_call_reports_progress_that_fits_its_own(era, logs):
    mcp, reports, arrived = McpRouter(limits=Limits(keep_alive=0.02, call_timeout=10)), [], asyncio.Event()

    def note(*report):
        reports.append(report)
        arrived.set()

    @mcp.tool
    async def work(progress: Progress, context: McpContext) -> str:
        for step in (0, 1, 2, None):
            wanted = len(reports) + 3
            while len(reports) < wanted:
                arrived.clear()
                await (context.log("info", "Still here") if logs else arrived.wait())
            if step is not None:
                await progress.report(step, total=2, message=f"step {step}")
        return "done"

    async with AsyncMcpTestClient(app_of(mcp), protocol_version=era, log_level="info") as client:
        reply = await client.call_tool("work", on_progress=note)
    assert reply.text == "done" and reply.progress[0]["progress"] == 0
    assert all(a["progress"] < b["progress"] for a, b in pairwise(reply.progress))
    assert all(report["progress"] <= report.get("total", 3) for report in reply.progress)
    steps = dict.fromkeys((round(report["progress"], 2), report.get("message")) for report in reply.progress)
    assert list(steps) == [(0, None), (0, "step 0"), (1, "step 1"), (2, "step 2")]
    assert {1, 2} < {report["progress"] for report in reply.progress}


@pytest.mark.anyio
async def test_no_progress_is_sent_without_a_token_or_before_the_caller_is_known():
    async def slow_auth():
        await asyncio.sleep(0.05)
        return "ada"

    mcp = McpRouter(auth=slow_auth, limits=Limits(keep_alive=0.01))

    @mcp.tool
    async def work() -> None:
        await asyncio.sleep(0.05)

    async def refuse():
        await asyncio.sleep(0.05)
        raise HTTPException(401)

    async with AsyncMcpTestClient(app := app_of(mcp)) as client:
        assert (await client.call_tool("work", meta={"progressToken": None})).progress == []
        app.dependency_overrides[slow_auth] = refuse
        assert (await client.call_tool("work")).status_code == 401


def arguments_for_codex(app):
    with McpTestClient(app) as client:
        return client.request("tools/list", {"_meta": CODEX}).result["tools"][0]["inputSchema"]


def test_only_codex_gets_constraints_in_words(mcp, app):
    class Guest(BaseModel):
        default: Annotated[str, Field(max_length=9)]
        guests: list["Guest"] = []

    @mcp.tool
    def book(
        day: datetime.date | None,
        guest: Guest,
        floors: list[Annotated[int, Field(gt=0)]],
        note: Annotated[str, Field(pattern="x" * 200)],
        seats: Annotated[int, Field(ge=0, le=37, description="How many.")] = 2,
    ) -> None: ...

    schema = arguments_for_codex(app)
    assert {name: field.get("description") for name, field in schema["properties"].items()} == {
        "day": '(format "date")',
        "guest": None,
        "floors": "(each item's exclusiveMinimum 0)",
        "note": None,
        "seats": "How many. (default 2, minimum 0, maximum 37)",
    }
    assert schema["$defs"]["Guest"]["properties"]["default"] == {"type": "string", "description": "(maxLength 9)"}
    with McpTestClient(app) as client:
        seats = client.list_tools()[0]["inputSchema"]["properties"]["seats"]
    assert seats == {"type": "integer", "description": "How many.", "default": 2, "minimum": 0, "maximum": 37}


@pytest.mark.parametrize(
    ("fields", "outer", "inner"),
    [(30, "Size. (default 1)", "A field. (default 5)"), (85, "Size.", "A field."), (130, "Size. (default 1)", None)],
)
def test_codex_gets_the_most_that_it_keeps(mcp, app, fields, outer, inner):
    model = create_model("Wide", **{f"f{n}": (int, Field(5, description="A field.")) for n in range(fields)})

    @mcp.tool
    def save(record: model, size: Annotated[int, "Size."] = 1) -> None: ...

    schema = arguments_for_codex(app)
    assert len(json.dumps(schema, separators=(",", ":"))) < 5000
    assert schema["properties"]["size"]["description"] == outer
    assert schema["properties"]["record"]["properties"]["f0"].get("description") == inner


@pytest.mark.parametrize("search", [False, True])
def test_a_tool_for_views_is_listed_only_where_there_are_views(era, search):
    mcp = McpRouter(tool_search=search)
    mcp.add_tool(lambda: "redrawn", name="redraw", visibility=["app"], pinned=True)
    for capabilities in ({}, VIEWS):
        with McpTestClient(app_of(mcp), protocol_version=era, capabilities=capabilities) as client:
            assert ("redraw" in [tool["name"] for tool in client.list_tools()]) == bool(capabilities)
            assert client.call_tool("redraw").text == "redrawn"


def test_pinned_and_search_tools_ask_to_be_loaded():
    mcp = McpRouter(tool_search=True)
    mcp.add_tool(lambda: None, name="pinned", pinned=True)
    mcp.add_tool(lambda: None, name="quiet", pinned=True, meta={"anthropic/alwaysLoad": False})
    with McpTestClient(app_of(mcp)) as client:
        hints = {tool["name"]: tool["_meta"]["anthropic/alwaysLoad"] for tool in client.list_tools()}
    assert hints.pop("quiet") is False and {"pinned", "search_tools"} < hints.keys() and all(hints.values())


@pytest.mark.parametrize("host", ["codex-mcp-client", "gemini-cli-mcp-client", "opencode", "claude-code"])
def test_a_missing_scope_is_named_where_the_model_can_read_it(host):
    def own_check():
        raise HTTPException(403, "No.", {"WWW-Authenticate": 'Bearer error="insufficient_scope", scope="pay"'})

    mcp, ran = McpRouter(auth=who), []
    mcp.add_tool(lambda: ran.append(1), name="declared", dependencies=[Security(who, scopes=["read", "pay"])])
    mcp.add_tool(lambda: ran.append(1), name="checked", dependencies=[Depends(own_check)])
    with McpTestClient(app_of(mcp), headers={"scopes": "read"}) as client:
        declared, checked = (client.call_tool(name, meta=named(host)) for name in ("declared", "checked"))
    assert ran == []
    if host == "claude-code":
        assert (declared.status_code, checked.status_code) == (403, 403)
        assert "lacks pay," in declared.error["message"]
    else:
        assert declared.is_error and "lacks pay," in declared.text
        assert checked.is_error and 'scope="pay"' in checked.text


@pytest.mark.parametrize(
    ("answer", "said"),
    [
        ({"action": "accept", "content": {"confirm": "Yes"}}, "True"),
        ({"action": "accept", "content": {"confirm": "No"}}, "False"),
        ({"action": "decline"}, "False"),
        ({"action": "cancel"}, "closed without an answer"),
    ],
)
def test_codex_is_asked_yes_or_no(mcp, app, answer, said):
    @mcp.tool
    def delete(ask: Ask) -> str:
        return str(ask.confirm("Delete it?"))

    def reply(question):
        assert question["params"]["requestedSchema"]["properties"]["confirm"]["enum"] == ["Yes", "No"]
        return answer

    with McpTestClient(app, answer=reply) as client:
        assert said in client.call_tool("delete", meta=CODEX).text
