"""`max_result_chars=` and `read_result`."""

import asyncio
import json
import re
from pathlib import Path

import pytest
from fastapi import Depends, Security
from pydantic import BaseModel

from docs.examples import large_apis
from fastapi_mcp_server import EmbeddedResource, Image, Limits, McpGroup, McpRouter, ResourceLink, ToolError, ToolResult
from fastapi_mcp_server.backends import MemoryBackend
from fastapi_mcp_server.tasks import MemoryTaskManager
from fastapi_mcp_server.testing import McpTestClient
from tests.support.apps import app_of
from tests.support.callers import who
from tests.support.databases import redis_server
from tests.support.search import found
from tests.support.servers import ROOT
from tests.support.tasks import start, task_client, until


class Row(BaseModel):
    id: int
    text: str


ROWS = [{"id": number, "text": "é" * 40} for number in range(100)]


def rows(count: int = 100) -> list[Row]:
    return ROWS[:count]


def router(**options):
    mcp = McpRouter(**{"name": "rows", "auth": who, "max_result_chars": 1000, **options})
    mcp.add_tool(rows, read_only=True)
    return mcp


def id_of(reply):
    return re.search(r'result_id="(\w+)"', reply.text)[1]


def read(client, id_, headers=None, **arguments):
    return client.call_tool("read_result", {"result_id": id_, **arguments}, headers=headers)


def parts(client, id_, **arguments):
    offset = 0
    while offset is not None:
        reply = read(client, id_, offset=offset, **arguments)
        assert len(reply.text) <= 1000
        yield reply.structured["value"]
        offset = reply.structured.get("next_offset")


def test_the_manuals_example_gives_the_message_shown(era):
    with McpTestClient(large_apis.app, protocol_version=era) as client:
        assert found(client, "mark as paid")[0] == "pay_invoice"
        reply = client.call_tool("call_read_only_tool", {"name": "list_invoices"})
        assert {"count_unpaid", "read_result"} < {tool["name"] for tool in client.list_tools()}
    shown = reply.text.replace(id_of(reply), "...")
    assert re.sub(r',{"id":1,.*\]', ",...]", shown) in (ROOT / "docs/large-apis.md").read_text(encoding="utf-8")


def test_a_large_result_is_read_whole_in_parts_or_by_field(era):
    with McpTestClient(app_of(router()), protocol_version=era) as client:
        assert [tool["name"] for tool in client.list_tools() if "outputSchema" not in tool] == ["rows", "read_result"]
        assert client.call_tool("rows", {"count": 2}).structured == {"result": ROWS[:2]}
        reply = client.call_tool("rows")
        assert (reply.is_error, "structuredContent" in reply.result) == (False, False)
        id_ = id_of(reply)
        assert [row for part in parts(client, id_, path="/result") for row in part] == ROWS
        ids = [row for part in parts(client, id_, path="/result", fields=["id"]) for row in part]
        assert ids == [{"id": number} for number in range(100)]
        assert read(client, id_, path="/result/99/id").structured == {"value": 99}
        assert "path='/result'" in read(client, id_).structured["note"]
        for wrong, error in [
            ({"path": "/result/100"}, "[100 x {id: number, text: string}]"),
            ({"path": "/result", "fields": ["txt"]}, "no field 'txt'"),
            ({"path": "/result", "offset": 100}, "below 100"),
        ]:
            assert error in read(client, id_, **wrong).text


def test_text_is_kept_and_images_pass():
    mcp, text = McpRouter(), 'a "line"\n' * 500
    mcp.add_tool(lambda: [text, Image(b"x" * 5000, "image/png")], name="report", max_result_chars=1000)
    with McpTestClient(app_of(mcp)) as client:
        reply = client.call_tool("report")
        assert (reply.is_error, [block["type"] for block in reply.result["content"]]) == (False, ["text", "image"])
        assert "".join(parts(client, id_of(reply))) == text


def test_links_count_and_resources_keep_their_uris():
    mcp, uris = router(), [f"file:///{number}" for number in range(50)]
    mcp.add_tool(lambda: [ResourceLink(uri, "A file") for uri in uris], name="links")
    mcp.add_tool(lambda: [EmbeddedResource(uri, "x" * 100) for uri in uris], name="files")
    with McpTestClient(app_of(mcp)) as client:
        links, files = (id_of(client.call_tool(name)) for name in ("links", "files"))
        assert [link["uri"] for part in parts(client, links) for link in part] == uris
        assert read(client, files, path="/49/resource/uri").structured["value"] == uris[49]


def test_a_large_success_is_no_error_however_it_is_called():
    with McpTestClient(app_of(router(tool_search=True))) as client:
        direct, indirect = client.call_tool("rows"), client.call_tool("call_read_only_tool", {"name": "rows"})
        assert (direct.is_error, indirect.is_error) == (False, False)
        assert read(client, id_of(indirect), path="/result/7").structured["value"] == ROWS[7]


def test_the_routers_limit_spares_tools_without_one_and_those_for_views():
    mcp, group = router(), McpGroup()
    group.add_tool(rows, name="grouped", max_result_chars=None)
    mcp.include(group)
    mcp.add_tool(rows, name="for_views", visibility=["app"])
    app = app_of(mcp)
    mcp.expose(app.get("/rows")(rows), name="exposed", max_result_chars=None)
    with McpTestClient(app) as client:
        for name in ("grouped", "for_views", "exposed"):
            assert client.call_tool(name).structured == {"result": ROWS}


def test_a_definition_is_kept_only_if_hosts_would_cut_it():
    mcp = router(tool_search=True)
    mcp.add_tool(rows, name="long", description="x" * 2000)
    mcp.add_tool(rows, name="huge", description="x" * 50_000)
    with McpTestClient(app_of(mcp)) as client:
        assert client.call_tool("describe_tool", {"name": "long"}).structured["name"] == "long"
        id_ = id_of(client.call_tool("describe_tool", {"name": "huge", "schemas": True}))
        assert read(client, id_, path="/name").structured["value"] == "huge"


def test_a_tasks_result_is_kept_as_long_as_the_task():
    mcp = router(tasks=MemoryTaskManager(), limits=Limits(kept_result_lifetime=1e-6))
    mcp.add_tool(rows, name="export", task=True)
    with task_client(app_of(mcp)) as client:
        text = until(client, start(client, "export"))["result"]["content"][0]["text"]
        id_ = re.search(r'result_id="(\w+)"', text)[1]
        assert read(client, id_, path="/result/7").structured["value"] == ROWS[7]


def test_a_write_whose_response_is_too_large_to_read_says_that_it_ran():
    mcp = router(limits=Limits(max_body_bytes=2000))
    app = app_of(mcp)
    mcp.expose(app.post("/rows")(rows), name="import_rows")
    with McpTestClient(app) as client:
        assert "The route has run, so its changes may be saved" in client.call_tool("import_rows").text


def test_a_write_commits_and_says_so_even_if_nothing_can_be_kept():
    class Down(MemoryBackend):
        async def write(self, *arguments):
            raise ConnectionError

    def transaction():
        yield
        commits.append(True)

    commits = []
    for options in ({"backend": Down()}, {"limits": Limits(max_kept_bytes_per_caller=100)}):
        mcp = router(**options)
        mcp.add_tool(rows, name="import_rows", dependencies=[Depends(transaction)])
        with McpTestClient(app_of(mcp)) as client:
            text = client.call_tool("import_rows").text
        assert "are saved. Do not repeat the call." in text
        assert "could not be kept" in text
    assert commits == [True, True]


def test_a_long_error_is_bounded_and_stays_a_failure():
    mcp = router()

    @mcp.tool
    def explode() -> str:
        raise ToolError("no " * 1000)

    with McpTestClient(app_of(mcp)) as client:
        reply = client.call_tool("explode")
    assert reply.is_error
    assert reply.text.startswith("explode failed. Its result has 3,000 characters")


def test_what_the_sanitizer_removes_is_not_kept():
    mcp = router()
    mcp.add_tool(lambda: "secret " * 500, name="leak")

    @mcp.sanitizer
    async def redact(result, context):
        return ToolResult(result.content[0].text.replace("secret", "hidden")) if context.name == "leak" else result

    with McpTestClient(app_of(mcp)) as client:
        assert "".join(parts(client, id_of(client.call_tool("leak")))) == "hidden " * 500


def test_only_the_same_caller_with_the_same_rights_can_read():
    mcp = router()
    mcp.add_tool(rows, name="payroll", dependencies=[Security(who, scopes=["hr"])])
    with McpTestClient(app_of(mcp), headers={"scopes": "hr"}) as client:
        id_ = id_of(client.call_tool("payroll"))
        assert not read(client, id_).is_error
        assert read(client, id_, {"user": "bob"}).text == read(client, "unknown").text
        assert read(client, id_, {"scopes": "other"}).status_code == 403


def test_a_callers_oldest_results_make_room_before_those_of_others():
    size = len(json.dumps(ROWS))  # A little more than it takes in the store.
    limits = Limits(max_kept_bytes_per_caller=2 * size, max_kept_bytes=3 * size)
    with McpTestClient(app_of(router(limits=limits))) as client:
        kept = []

        def keep(*users):
            kept.extend((id_of(client.call_tool("rows", headers={"user": user})), {"user": user}) for user in users)
            return [not read(client, *each).is_error for each in kept]

        assert keep("bob", "ada", "ada", "ada") == [True, False, True, True]
        assert keep("eve") == [False, False, True, True, True]


def test_a_result_expires():
    with McpTestClient(app_of(router(limits=Limits(kept_result_lifetime=1e-6)))) as client:
        assert "may have expired" in read(client, id_of(client.call_tool("rows"))).text


def test_another_worker_reads_it_from_the_backend():
    with redis_server() as redis:
        with McpTestClient(app_of(router(backend=redis.url))) as client:
            id_ = id_of(client.call_tool("rows"))
        with McpTestClient(app_of(router(backend=redis.url))) as client:
            assert read(client, id_, path="/result/7").structured["value"] == ROWS[7]


def test_the_first_stored_format_is_read():
    backend, stored = MemoryBackend(), json.loads(Path(__file__).with_name("kept_format_1.json").read_bytes())
    asyncio.run(backend.write(stored["key"], stored["field"], stored["value"], 60))
    with McpTestClient(app_of(router(backend=backend))) as client:
        assert read(client, stored["result_id"], path="/result/7").structured["value"] == ROWS[7]


def test_without_a_limit_a_large_result_is_sent_and_logged_once(mcp, app, caplog):
    mcp.add_tool(lambda: "x" * 40_001, name="dump")
    mcp.add_tool(lambda: "é" * 40_000, name="fits")
    with McpTestClient(app) as client:
        assert [len(client.call_tool(name).text) for name in ("dump", "dump", "fits")] == [40_001, 40_001, 40_000]
        assert len(client.list_tools()) == 2
    [message] = caplog.messages
    assert "'dump' returned 40,001 characters" in message


def kept(value, **options):
    (mcp := McpRouter(max_result_chars=2000)).add_tool(lambda: value, name="act", response_model=None, **options)
    return McpTestClient(app_of(mcp))


@pytest.mark.parametrize("wrap", [lambda rows: {"rows": rows, "total": 500}, json.dumps])
def test_the_notice_has_the_first_items_and_the_keys_of_all(wrap):
    rows = [{"id": number, "owner": None} for number in range(499)] + [{"id": 499, "owner": "ada", "late": True}]
    with kept(wrap(rows)) as client:
        text = client.call_tool("act").text
    first = json.loads(text.partition("Its first part: ")[2])
    assert "500 x {id: number, owner: string, late: boolean}" in text and len(text) <= 2000
    assert first == {"value": rows[: first["next_offset"]], "total": 500, "next_offset": len(first["value"])}
    assert len(first["value"]) > 50


@pytest.mark.parametrize("count", [500, 20_000])  # The larger is stored in chunks.
def test_a_result_is_read_by_text_from_the_end_and_inside_json_that_came_as_text(count):
    rows = [{"id": number, "text": 'Said "Grüß"' if number % 200 == 7 else "Nothing"} for number in range(count)]
    log = "".join(f"{row['id']} {row['text']}\n" for row in rows)
    last = count - 1 - (count - 8) % 200
    with kept({"rows": rows, "body": json.dumps(rows), "log": log, "line": "." * 298 + "needle"}) as client:
        id_ = id_of(client.call_tool("act"))

        def value(path, **arguments):
            return read(client, id_, path=path, **arguments).structured["value"]

        assert (value("/rows", offset=-2), value("/log", offset=-8)) == (rows[-2:], "Nothing\n")
        assert value("/rows/0", offset=-99) == value("/body/0") == rows[0]
        for path in ("/rows", "/body"):
            assert value(path, contains='"grüß', fields=["id"], offset=-1) == {str(last): {"id": last}}
        assert value("/body", fields=["id"])[:2] == [{"id": 0}, {"id": 1}]
        [(offset, line)] = value("/log", contains="SAID", offset=-1).items()
        assert line == f'{last} Said "Grüß"' and value("/log", offset=int(offset)).startswith(line)
        assert value("/line", contains="needle")["0"].endswith("needle")
        assert value("/rows", contains="zebra") == {}
