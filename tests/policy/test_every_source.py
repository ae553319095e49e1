"""A rule means the same for a function, an exposed route, an OpenAPI operation and a tool of an included server."""

import re

import pytest
from fastapi import Depends, HTTPException, Security

from fastapi_mcp_server import CatalogItem, RateLimit, ToolError, ToolResult
from tests.support.callers import is_staff, who
from tests.support.sources import NOTE, SAVED, hang, listed, refuse, report, save

pytestmark = pytest.mark.anyio


async def test_a_tool_is_listed_and_called(bench, era):
    bench.offer(save)
    async with bench.connect(protocol_version=era) as client:
        tool = (await listed(client))["save"]
        assert tool["description"] == "Save a note in a folder."
        assert tool["inputSchema"]["properties"].keys() == SAVED.keys()
        if bench.has_result_limit:
            assert "outputSchema" not in tool
        else:
            assert tool["outputSchema"]["properties"].keys() == SAVED.keys()
        assert sorted(tool["inputSchema"]["required"]) == ["folder", "text"]
        everything = {**NOTE, "copies": 2, "color": "blue"}
        assert (await client.call_tool("save", NOTE)).structured == SAVED
        assert (await client.call_tool("save", everything)).structured == everything
    assert bench.reached == [SAVED, everything]


async def test_invalid_arguments_are_named_and_reach_nothing(bench):
    bench.offer(save)
    async with bench.connect() as client:
        reply = await client.call_tool("save", {"folder": "home", "copies": "many"})
    assert reply.is_error and "text" in reply.text and "copies" in reply.text
    assert bench.reached == []


@pytest.mark.parametrize("place", ["tool", "router"])
async def test_a_hidden_tool_answers_as_one_that_was_never_declared(bench, place):
    if place == "router":
        bench.configure(visible=is_staff)
    bench.offer(save, **{"visible": is_staff} if place == "tool" else {})
    async with bench.connect() as client:
        assert [*await listed(client)] == bench.added
        hidden, absent = [(await client.call_tool(name, NOTE)).error for name in ("save", "gone")]
        assert hidden == {**absent, "message": absent["message"].replace("gone", "save")}
        assert bench.reached == []
        client.headers["user"] = "staff"
        assert [*await listed(client)] == ["save", *bench.added]
        assert (await client.call_tool("save", NOTE)).structured == SAVED


async def test_tags_are_published_and_a_predicate_sees_them(bench):
    async def not_finance(item: CatalogItem):
        return "finance" not in item.tags

    bench.configure(visible=not_finance)
    bench.offer(save, tags=["notes"])
    bench.offer(report, tags=["finance"])
    async with bench.connect() as client:
        tool, *others = await client.list_tools()
        assert [other["name"] for other in others] == bench.added
    assert (tool["name"], tool["_meta"]["fastapi-mcp-server/tags"]) == ("save", ["notes"])


async def test_dependencies_surround_the_call_and_see_its_failure(bench):
    async def transaction():
        bench.reached.append("begin")
        try:
            yield
        except Exception:
            bench.reached.append("rollback")
            raise
        bench.reached.append("commit")

    bench.offer(save, dependencies=[Depends(transaction)])
    bench.offer(hang, dependencies=[Depends(transaction)], timeout=0.5)
    async with bench.connect() as client:
        await client.list_tools()
        await client.call_tool("save", NOTE)
        await client.call_tool("hang")
    steps = [step for step in bench.reached if step != "hang"]
    if bench.source == "route":  # They close first, so that a call never holds their connection and the route's.
        assert steps == ["begin", "commit", SAVED, "begin", "commit"]
    else:
        assert steps == ["begin", SAVED, "commit", "begin", "rollback"]


async def test_a_dependency_that_raises_stops_the_call(bench):
    async def closed():
        raise HTTPException(423, "Closed for the night.")

    bench.offer(save, dependencies=[Depends(closed)])
    async with bench.connect() as client:
        reply = await client.call_tool("save", NOTE)
    assert reply.is_error and "Closed for the night." in reply.text
    assert bench.reached == []


async def check_needs_write(bench):
    async with bench.connect(headers={"scopes": "read"}) as client:
        assert [*await listed(client)] == bench.added
        reply = await client.call_tool("save", NOTE)
        assert (reply.status_code, reply.error["data"]) == (403, {"requiredScopes": ["write"]})
        assert "insufficient_scope" in reply.headers["www-authenticate"]
        assert bench.reached == []
        client.headers["scopes"] = "write"
        assert [*await listed(client)] == ["save", *bench.added]
        assert (await client.call_tool("save", NOTE)).structured == SAVED


async def test_a_dependency_can_require_a_scope(bench):
    bench.offer(save, dependencies=[Security(who, scopes=["write"])])
    await check_needs_write(bench)


async def test_scopes_are_required(bench):
    bench.offer(save, scopes=["write"])
    await check_needs_write(bench)


@pytest.mark.parametrize("place", ["tool", "router"])
async def test_a_rate_limit_counts_each_callers_calls(bench, place):
    limit = {"rate_limit": RateLimit(1, per=3600)}
    if place == "router":
        bench.configure(**limit)
    bench.offer(save, **limit if place == "tool" else {})
    async with bench.connect() as client:
        replies = [await client.call_tool("save", NOTE, headers={"user": user}) for user in ("ada", "ada", "bob")]
    assert [reply.status_code for reply in replies] == [200, 429, 200]
    assert int(replies[1].headers["retry-after"]) > 3000
    assert bench.reached == [SAVED, SAVED]


async def test_a_timeout_ends_the_call(bench):
    bench.offer(hang, timeout=0.2)
    async with bench.connect() as client:
        await client.list_tools()
        reply = await client.call_tool("hang")
    assert reply.is_error and "0.2" in reply.text
    assert bench.records == [("hang", "timeout")]


async def test_interceptors_surround_the_call_in_order(bench):
    def interceptor(label):
        async def intercept(context, call_next):
            bench.reached.append(f"{label} {context.identity.subject} {context.name}")
            result = await call_next()
            bench.reached.append(f"{label} done")
            return result

        return intercept

    bench.offer(save)
    bench.mcp.interceptor(interceptor("outer"))
    bench.mcp.interceptor(interceptor("inner"))
    async with bench.connect() as client:
        assert (await client.call_tool("save", NOTE)).structured == SAVED
    assert bench.reached == ["outer ada save", "inner ada save", SAVED, "inner done", "outer done"]


async def test_an_interceptor_can_refuse_the_call(bench):
    @bench.mcp.interceptor
    async def frozen(context, call_next):
        raise ToolError("Writes are frozen.")

    bench.offer(save)
    async with bench.connect() as client:
        reply = await client.call_tool("save", NOTE)
    assert (reply.is_error, reply.text, bench.reached) == (True, "Writes are frozen.", [])


async def test_the_sanitizer_sees_results_and_errors_last(bench):
    @bench.mcp.sanitizer
    async def redact(result, context):
        if result.is_error:
            return ToolResult(result.content[0].text.replace("locked", "***"))
        return ToolResult(structured={**result.structured, "text": "***"})

    bench.offer(save)
    bench.offer(refuse)
    async with bench.connect() as client:
        saved, refused = await client.call_tool("save", NOTE), await client.call_tool("refuse")
    assert saved.structured == {**SAVED, "text": "***"} and b"Buy tea" not in saved.body
    assert refused.is_error and "The folder is ***." in refused.text and b"locked" not in refused.body


async def test_nothing_of_a_result_leaves_if_the_sanitizer_fails(bench):
    bench.mcp.sanitizer(lambda result, context: 1 / 0)
    bench.offer(save)
    async with bench.connect() as client:
        reply = await client.call_tool("save", NOTE)
    assert (reply.error or reply.is_error) and b"Buy tea" not in reply.body
    assert bench.records == [("save", "internal_error")]


@pytest.mark.parametrize("place", ["tool", "router"])
async def test_a_large_result_is_kept_for_its_caller(bench, place):
    limit = {"max_result_chars": 1000}
    if place == "router":
        bench.configure(**limit)
    bench.offer(report, **limit if place == "tool" else {})
    async with bench.connect() as client:
        assert (await client.call_tool("report")).structured == {"rows": ["row 0", "row 1"]}
        cut = await client.call_tool("report", {"size": 500})
        assert "row 499" not in cut.text
        last = {"result_id": re.search(r'result_id="(.+?)"', cut.text)[1], "path": "/rows/499"}
        assert "row 499" in (await client.call_tool("read_result", last)).text
        assert (await client.call_tool("read_result", last, headers={"user": "bob"})).is_error
    assert bench.reached == [{"size": 2}, {"size": 500}]


async def test_a_tool_is_published_as_its_options_say(bench):
    hints = {"read_only": False, "destructive": True, "idempotent": True, "open_world": False}
    bench.offer(save, name="file_note", title="File a note", description="Files it.", meta={"a/b": 1}, **hints)
    async with bench.connect() as client:
        tool, *others = await client.list_tools()
        assert [other["name"] for other in others] == bench.added
        assert "Unknown tool" in (await client.call_tool("save", NOTE)).error["message"]
        assert (await client.call_tool("file_note", NOTE)).structured == SAVED
    assert [tool[key] for key in ("name", "title", "description")] == ["file_note", "File a note", "Files it."]
    assert tool["_meta"]["a/b"] == 1
    published = {"readOnlyHint": False, "destructiveHint": True, "idempotentHint": True, "openWorldHint": False}
    assert tool["annotations"].items() >= published.items()


async def test_output_schemas_can_be_left_out(bench):
    bench.configure(output_schemas=False)
    bench.offer(save)
    async with bench.connect() as client:
        assert "outputSchema" not in (await listed(client))["save"]
        assert (await client.call_tool("save", NOTE)).structured == SAVED


async def test_search_finds_describes_and_calls_a_tool(bench):
    bench.configure(tool_search=True)
    bench.offer(save)
    bench.offer(report)
    async with bench.connect() as client:
        assert not {"save", "report"} & (await listed(client)).keys()
        for query, name, read_only in (("yearly report", "report", True), ("save a note", "save", False)):
            best = (await client.call_tool("search_tools", {"query": query})).structured["tools"][0]
            assert (best["name"], best["read_only"]) == (name, read_only)
        assert "copies" in (await client.call_tool("describe_tool", {"name": "save"})).text
        write = {"name": "save", "arguments": NOTE}
        assert (await client.call_tool("call_read_only_tool", write)).is_error
        assert (await client.call_tool("call_tool", write)).structured == SAVED
    assert bench.reached == [SAVED]
    assert bench.records[-1] == ("save", "complete")


async def test_search_is_no_way_around_a_tools_rules(bench):
    bench.configure(tool_search=True)
    bench.offer(save, visible=is_staff)
    bench.offer(report, dependencies=[Security(who, scopes=["read"])], rate_limit=RateLimit(1, per=3600))
    async with bench.connect() as client:
        assert (await client.call_tool("search_tools", {"query": "save note report"})).structured["tools"] == []
        assert (await client.call_tool("describe_tool", {"name": "save"})).is_error
        assert (await client.call_tool("call_tool", {"name": "save", "arguments": NOTE})).is_error
        replies = [
            await client.call_tool("call_tool", {"name": "report"}, headers={"scopes": scopes})
            for scopes in ("", "read", "read")
        ]
    assert [reply.status_code for reply in replies] == [403, 200, 429]
    assert bench.reached == [{"size": 2}]


async def test_each_call_has_one_record_with_its_outcome(bench):
    bench.offer(save, rate_limit=RateLimit(2, per=3600))
    bench.offer(refuse)
    async with bench.connect() as client:
        for name, arguments in (("save", NOTE), ("save", {}), ("save", NOTE), ("refuse", {})):
            await client.call_tool(name, arguments)
    outcomes = ["complete", "application_error", "rejected", "application_error"]
    assert bench.records == [*zip(["save", "save", "save", "refuse"], outcomes, strict=True)]
