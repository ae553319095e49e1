"""A call through `call_tool` or `call_read_only_tool` is the inner tool's own call."""

import json
import re
from pathlib import Path
from typing import Annotated

import pytest
from fastapi import Depends, Security

from fastapi_mcp_server import Ask, McpContext, McpHeader, McpRouter, Progress, RateLimit
from fastapi_mcp_server.tasks import MemoryTaskManager
from fastapi_mcp_server.testing import McpTestClient
from tests.support.apps import app_of
from tests.support.callers import is_staff, who
from tests.support.tasks import start, task_client, text, until


@pytest.fixture
def mcp():
    return McpRouter(tool_search=True, auth=who)


def test_questions_progress_interceptors_and_records_are_the_inner_tools(mcp, app, era):
    seen, records = set(), []
    mcp.on_call_finish(lambda context, record: records.append(record.target))

    @mcp.interceptor
    async def note(context, call_next):
        seen.add((context.name, *context.arguments))
        return await call_next()

    @mcp.tool
    async def wipe(disk: int, ask: Ask, progress: Progress) -> int:
        assert ask.confirm("Sure?")
        await progress.report(1, 1)
        return disk

    with McpTestClient(app, protocol_version=era, answer=lambda question: {"action": "accept"}) as client:
        reply = client.call_tool("call_tool", {"name": "wipe", "arguments": {"disk": 3}})
    assert (reply.structured, len(reply.progress)) == ({"result": 3}, 1)
    assert (seen, set(records) - {None}) == ({("wipe", "disk")}, {"wipe"})


def test_scopes_and_the_rate_limit_are_shared_with_direct_calls(mcp, app):
    mcp.add_tool(lambda: "ran", name="pay", rate_limit=RateLimit(2), dependencies=[Security(who, scopes=["pay"])])
    with McpTestClient(app) as client:
        refused = client.call_tool("call_tool", {"name": "pay"})
        assert refused.status_code == 403
        assert 'scope="pay"' in refused.headers["www-authenticate"]
        client.headers["scopes"] = "pay"
        assert client.call_tool("pay").text == client.call_tool("call_tool", {"name": "pay"}).text == "ran"
        assert client.call_tool("call_tool", {"name": "pay"}).status_code == 429


def test_a_dependency_shared_with_a_predicate_sees_the_inner_call(mcp, app):
    def asked(context: McpContext):
        return f"{context.name} {dict(context.arguments)}"

    def is_visible(_: Annotated[str, Depends(asked)]):
        return True

    @mcp.tool(visible=is_visible)
    def wipe(disk: int, seen: Annotated[str, Depends(asked)]) -> str:
        return seen

    with McpTestClient(app) as client:
        assert client.call_tool("call_tool", {"name": "wipe", "arguments": {"disk": 3}}).text == "wipe {'disk': 3}"


@pytest.mark.parametrize("arguments", [None, "", "null", "{}", {}])
def test_no_arguments_can_be_written_in_several_ways(mcp, app, arguments):
    mcp.add_tool(lambda: "ran", name="ping")
    with McpTestClient(app) as client:
        assert client.call_tool("call_tool", {"name": "ping", "arguments": arguments}).text == "ran"


def test_a_task_is_started():
    mcp = McpRouter(tool_search=True, tasks=MemoryTaskManager())
    mcp.add_tool(lambda word: word, name="echo", task="required")
    with task_client(app_of(mcp)) as client:
        assert text(until(client, start(client, "call_tool", {"name": "echo", "arguments": {"word": "hi"}}))) == "hi"


@pytest.mark.parametrize(
    ("outer", "arguments", "error"),
    [
        ("call_read_only_tool", {"name": "delete_rows"}, "Call it with call_tool"),
        ("call_read_only_tool", {"name": "call_tool", "arguments": {"name": "delete_rows"}}, "cannot call call_tool"),
        ("call_tool", {"name": "delete_rows", "table": "old"}, "inside `arguments`"),
        ("call_tool", {"name": "delete_rows", "arguments": 5}, "Invalid arguments"),
        ("call_tool", {}, "name: missing"),
        ("call_tool", {"name": "deleteRow"}, "Did you mean delete_rows?"),
        ("call_tool", {"name": "for_staff"}, "Unknown tool: 'for_staff'. Find"),
        ("call_tool", {"name": "for_views"}, "Unknown tool: 'for_views'. Find"),
    ],
)
def test_a_wrong_call_runs_nothing_and_tells_the_model_why(mcp, app, outer, arguments, error):
    ran = []
    for name, options in {
        "delete_rows": {},
        "for_staff": {"visible": is_staff},
        "for_views": {"visibility": ["app"]},
    }.items():
        mcp.add_tool(lambda table="all": ran.append(table), name=name, **options)
    with McpTestClient(app) as client:
        reply = client.call_tool(outer, arguments)
    assert (reply.is_error, ran) == (True, [])
    assert error in reply.text


@pytest.mark.parametrize(
    ("typed", "meant"),
    [("get_invoice", "read_invoice"), ("ehco", "echo"), ("mcp__shop__echo", "echo"), ("search_tool", "search_tools")],
)
def test_a_wrong_name_in_a_direct_call_is_a_protocol_error_with_suggestions(mcp, app, typed, meant):
    for name in ("read_invoice", "echo"):
        mcp.add_tool(lambda: None, name=name)
    mcp.add_tool(lambda: None, name="ehcoo", visible=is_staff)
    with McpTestClient(app) as client:
        error = client.call_tool(typed).error
    assert error["code"] == -32602
    assert error["message"].split("Did you mean ")[1].split()[0].rstrip("?") == meant


def test_arguments_can_be_json_text_and_a_header_must_agree_if_sent(mcp, app):
    @mcp.tool(read_only=True)
    def forecast(region: Annotated[str, McpHeader("Region")]) -> str:
        return region

    arguments = {"name": "forecast", "arguments": '{"region": "north"}'}
    with McpTestClient(app) as client:
        assert client.call_tool("call_read_only_tool", arguments).text == "north"
        assert client.call_tool("call_tool", arguments, headers={"Mcp-Param-Region": "south"}).status_code == 400


def test_each_calling_tool_reaches_only_what_its_hints_admit(mcp, app):
    ran = []
    for name, hints in {"read": {"read_only": True}, "write": {}, "delete": {"destructive": True}}.items():
        mcp.add_tool(lambda name=name: ran.append(name), name=name, **hints)
    with McpTestClient(app) as client:
        for outer, allowed in (("call_read_only_tool", 1), ("call_tool", 2), ("call_destructive_tool", 3)):
            ran.clear()
            replies = [client.call_tool(outer, {"name": name}) for name in ("read", "write", "delete")]
            assert ran == ["read", "write", "delete"][:allowed]
            assert allowed == 3 or replies[2].text.endswith("Call it with call_destructive_tool.")
        hits = client.call_tool("search_tools", {"query": "write delete"}).structured["tools"]
    assert {hit["name"]: hit.get("destructive") for hit in hits} == {"write": None, "delete": True}


ADA = {"id": 1, "name": "Ada", "team": {"id": 7, "name": "Core"}, "tags": [{"name": "new"}], "a.b": 2}


@pytest.mark.parametrize(
    ("result", "fields", "picked"),
    [
        (ADA, ["name", "a.b"], {"name": "Ada", "a.b": 2}),
        (ADA, ["id", "team.name", "tags.name"], {"id": 1, "team": {"name": "Core"}, "tags": [{"name": "new"}]}),
        ([ADA, {"id": 2}], ["name"], {"result": [{"name": "Ada"}, {}]}),
        (json.dumps([ADA]), ["id"], {"result": [{"id": 1}]}),
        ({"items": [ADA], "next": "b"}, ["id", "team.id"], {"items": [{"id": 1, "team": {"id": 7}}], "next": "b"}),
        ({"items": [ADA], "total": 9, "page": 1}, ["id", "total"], {"items": [{"id": 1}], "total": 9}),
        ({"data": {"rows": [ADA]}}, ["id"], {"data": {"rows": [{"id": 1}]}}),
        ({"items": [], "total": 0}, ["id"], {"items": [], "total": 0}),
        ("Done.", ["id"], {"result": "Done."}),
    ],
)
def test_fields_are_picked_before_the_size_is_counted(result, fields, picked):
    mcp = McpRouter(tool_search=True, max_result_chars=80)

    @mcp.tool
    def people() -> list | dict | str:
        return result

    with McpTestClient(app_of(mcp)) as client:
        reply = client.call_tool("call_tool", {"name": "people", "fields": fields})
    assert reply.structured == picked
    assert result == "Done." or json.loads(reply.text) == picked


def test_a_wrong_field_is_named_and_does_not_fail_the_write(mcp, app):
    mcp.add_tool(lambda: ADA, name="hire")
    with McpTestClient(app) as client:
        reply = client.call_tool("call_tool", {"name": "hire", "fields": ["id", "nmae"]})
    assert not reply.is_error and reply.structured["result"]["id"] == 1
    assert reply.structured["note"].startswith("The call succeeded. There is no field 'nmae' in {id: number, name:")


def test_the_manuals_match_and_script_are_real():
    from docs.examples.large_apis import INVOICES, app

    section = Path("docs/large-apis.md").read_text()
    hit, script = (re.search(rf"```{start}(.*?)```", section, re.S)[1] for start in ("json", r"python\n(?=invoices)"))
    with McpTestClient(app) as client:
        assert client.call_tool("search_tools", {"query": "list invoices"}).structured["tools"][0] == json.loads(hit)
        assert client.call_tool("run_script", {"code": script}).structured == {"result": [7], "writes": "pay_invoice"}
    assert INVOICES[7].paid
    INVOICES[7].paid = False
