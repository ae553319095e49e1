import asyncio
import json
import re
import sys
import threading
from typing import Annotated

import psutil
import pytest
from fastapi import Depends, FastAPI
from fastapi.testclient import TestClient

from fastapi_mcp_server import Ask, Progress
from fastapi_mcp_server.client import McpServerConfig, McpTimeout, McpToolset, McpTransportError
from tests.support.client import EVERYTHING, Name, build, soon, text
from tests.support.servers import serve_in_thread

pytestmark = pytest.mark.anyio

HANGING = {"command": sys.executable, "args": ["-S", "-c", "import time; time.sleep(100)"]}


@pytest.fixture
def desk():
    app, mcp = build()
    mcp.calls = []

    @mcp.tool(read_only=True)
    def look() -> str:
        """Look around."""
        mcp.calls.append("look")
        return "seen"

    @mcp.tool
    async def sign(ask: Ask, progress: Progress, ink: str = "blue") -> str:
        name = ask.form("Who?", Name).name
        await progress.report(1)
        mcp.calls.append("sign")
        return name

    with serve_in_thread(app) as url:
        mcp.url = f"{url}/mcp"
        yield mcp


def one(desk, settings=None, **options):
    return McpToolset([McpServerConfig(id="desk", url=desk.url, **settings or {})], **{"timeout": 60, **options})


async def names(toolset):
    return [tool.name for tool in await toolset.list_tools()]


async def test_dead_and_hanging_servers_are_skipped_and_no_child_outlives_the_toolset(desk):
    before = set(psutil.Process().children())
    servers = {
        "hanging": HANGING,
        "dead": {"command": sys.executable, "args": ["-S", "-c", "pass"]},
        "good": {"url": desk.url},
        "off": {**HANGING, "disabled": True},
    }
    async with McpToolset({"mcpServers": servers}, timeout=4) as toolset:
        assert await names(toolset) == ["good__look", "good__sign"]
        status = toolset.status
        assert [entry.state for entry in status.values()] == ["failed", "failed", "ready", "disabled"]
        assert isinstance(status["hanging"].error, McpTimeout) and isinstance(status["dead"].error, McpTransportError)
        assert text(await toolset.call_tool("good__look")) == "seen"
        assert await names(toolset) and toolset.status["hanging"] is status["hanging"]
    assert set(psutil.Process().children()) <= before


async def test_children_end_even_if_the_toolsets_task_is_canceled_twice():
    before = set(psutil.Process().children())

    async def use():
        servers = {"hanging": HANGING, "npm": {"command": EVERYTHING[0], "args": EVERYTHING[1:]}}
        async with toolsets.setdefault(0, McpToolset({"mcpServers": servers}, timeout=60)) as toolset:
            await toolset.list_tools()

    toolsets = {}
    task = asyncio.create_task(use())
    while not (toolsets and toolsets[0].status["npm"].state != "pending"):  # noqa: ASYNC110
        await asyncio.sleep(0.05)
    assert len(set(psutil.Process().children()) - before) == 2
    for _ in range(2):
        task.cancel()
        await asyncio.wait([task], timeout=0.05)
    await asyncio.wait([task])
    assert set(psutil.Process().children()) <= before


async def test_lists_are_cached_until_invalidated_or_old(desk):
    async with one(desk) as cached, one(desk, cache_lifetime=1e-9) as brief:
        assert await names(cached) == await names(brief) == ["desk__look", "desk__sign"]
        desk.remove_tool("sign")
        assert (len(await names(cached)), len(await names(brief))) == (2, 1)
        cached.invalidate()
        assert await names(cached) == ["desk__look"]


async def test_names_are_valid_unique_and_stable(desk):
    def handler() -> str:
        return "called"

    for name in ("a.b", "a_b", "b__c", "c", "x" * 60 + "1", "x" * 60 + "2"):
        desk.add_tool(handler, name=name, read_only=True)
    servers = [McpServerConfig(id=id_, url=desk.url) for id_ in ("a", "a__b", "my server", "my_server", "s" * 70)]
    async with McpToolset(servers, timeout=60) as every, McpToolset(servers[1:2], timeout=60) as alone:
        listed = await names(every)
        assert len(set(listed)) == 5 * 8
        assert all(re.fullmatch(r"[\w-]{1,64}", name, re.ASCII) for name in listed)
        assert await names(alone) == listed[8:16]
        assert text(await every.call_tool(listed[-1])) == "called"


@pytest.mark.parametrize(
    ("approval", "verdict", "calls"),
    [
        ("unless_read_only", None, ["look"]),
        ("unless_read_only", False, ["look"]),
        ("unless_read_only", "no", ["look"]),
        ("unless_read_only", True, ["look", "sign"]),
        ("always", None, []),
        ("always", True, ["look", "sign"]),
        ("never", False, ["look", "sign"]),
    ],
)
async def test_approval(desk, approval, verdict, calls):
    approve = None if verdict is None else lambda server, tool, arguments: verdict
    async with one(desk, {"approval": approval}, approve=approve, on_question=lambda _: {"name": "Ada"}) as toolset:
        succeeded = [name for name in ("look", "sign") if not (await toolset.call_tool(f"desk__{name}")).is_error]
    assert succeeded == desk.calls == calls


async def test_approval_questions_and_progress_reach_the_caller(desk):
    seen = []
    async with one(desk) as toolset:
        result = await toolset.call_tool(
            "desk__sign",
            {"ink": "red"},
            approve=lambda server, tool, arguments: not seen.append((server.id, tool.name, arguments)),
            on_question=lambda question: {"name": "Ada"},
            on_progress=lambda *report: seen.append(report),
        )
    assert (text(result), seen) == ("Ada", [("desk", "sign", {"ink": "red"}), (1, None, None)])


async def test_disabled_tools_are_neither_listed_nor_called(desk):
    async with one(desk, {"disabled_tools": ["look"]}) as toolset:
        assert await names(toolset) == ["desk__sign"]
        assert "No tool named" in text(await toolset.call_tool("desk__look"))
    assert desk.calls == []


async def test_definitions(desk):
    async with one(desk) as toolset:
        [mcp, _] = await toolset.definitions()
        common, schema = {"name": "desk__look", "description": "Look around."}, mcp["inputSchema"]
        assert mcp.items() >= common.items() and mcp["annotations"]["readOnlyHint"]
        function = {**common, "parameters": schema}
        assert (await toolset.definitions("anthropic"))[0] == {**common, "input_schema": schema}
        assert (await toolset.definitions("openai"))[0] == {"type": "function", "function": function}
        assert (await toolset.definitions("openai-responses"))[0] == {"type": "function", **function, "strict": False}


def test_it_is_a_dependency_and_its_lifespan_can_run_again(desk):
    toolset = one(desk)
    app = FastAPI(lifespan=toolset.lifespan)

    @app.get("/")
    async def index(tools: Annotated[McpToolset, Depends(toolset)]):
        return await names(tools)

    for _ in range(2):
        with TestClient(app) as client:
            assert client.get("/").json() == ["desk__look", "desk__sign"]
    with pytest.raises(RuntimeError, match="lifespan"):
        TestClient(app).get("/")


def test_configuration_loads_and_round_trips(tmp_path):
    servers = {
        "files": {"type": "stdio", "command": "files", "args": ["."], "env": {"KEY": "secret"}, "autoApprove": []},
        "web": {"type": "sse", "url": "http://127.0.0.1/sse", "disabled": True, "disabledTools": ["drop"]},
    }
    (tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": servers}))
    files, web = McpServerConfig.load(tmp_path / "mcp.json")
    assert (files.command, files.args, files.env) == ("files", ["."], {"KEY": "secret"}) and "secret" not in repr(files)
    assert (web.transport, web.enabled, web.disabled_tools) == ("sse", False, ["drop"])
    assert McpServerConfig.model_validate_json(web.model_dump_json()) == web


@pytest.mark.parametrize(
    ("servers", "message"),
    [
        ({"a": {}}, "mcpServers"),
        ({"mcpServers": {"a": {}}}, "either a url or a command"),
        ([McpServerConfig(id="a", command="a"), McpServerConfig(id="b", url="http://b", auth="oauth")], "needs oauth="),
        ({"mcpServers": {"a": {"url": "file:///a"}}}, "starts with http"),
        ({"mcpServers": {"a": {"command": "a", "approval": "maybe"}}}, "approval"),
        ({"mcpServers": {"a": {"url": "http://127.0.0.1", "auth": "token"}}}, "needs tokens="),
        ([McpServerConfig(id="a", command="a")] * 2, "Two servers"),
    ],
)
def test_mistakes_are_named(servers, message):
    with pytest.raises(ValueError, match=message):
        McpToolset(servers)


@pytest.mark.parametrize("rule", [{"includeTools": ["look"]}, {"excludeTools": ["s*"]}])
async def test_a_restricted_tool_is_neither_listed_nor_called(desk, rule):
    async with McpToolset({"desk": {"url": desk.url, "approval": "never", **rule}}) as toolset:
        assert await names(toolset) == ["desk__look"]
        assert "No tool named" in text(await toolset.call_tool("desk__sign"))


async def test_an_unusable_entry_shows_in_the_status_and_the_others_work(desk):
    servers = {"desk": {"url": desk.url}, "blank": {"url": ""}, "login": {"url": desk.url, "auth": "oauth"}}
    async with McpToolset({"mcpServers": servers}) as toolset:
        toolset.invalidate("blank")
        assert await names(toolset) == ["desk__look", "desk__sign"]
        states = {id_: status.state for id_, status in toolset.status.items()}
        assert states == {"desk": "ready", "blank": "failed", "login": "failed"}
        assert "needs oauth=" in str(toolset.status["login"].error)


async def test_a_files_oauth_settings_do_not_demand_a_login(desk):
    servers = McpServerConfig.load({"mcpServers": {"desk": {"url": desk.url, "oauth": {}}}})
    async with McpToolset(servers) as toolset:
        assert await names(toolset) == ["desk__look", "desk__sign"]


async def test_a_tool_that_is_kept_for_views_is_not_offered(desk):
    desk.add_tool(lambda: None, name="redraw", meta={"ui": {"visibility": ["app"]}})
    async with one(desk) as toolset:
        assert await names(toolset) == ["desk__look", "desk__sign"]


def test_a_configurations_repr_hides_the_places_where_keys_are_put():
    assert "secret" not in repr(McpServerConfig(id="a", url="http://me:secret@127.0.0.1/?key=secret"))
    assert "secret" not in repr(McpServerConfig(id="a", command="a", args=["--key", "secret"]))


@pytest.mark.parametrize("id_", ["desk", "my desk", "d" * 70])
async def test_a_call_starts_no_other_server(desk, id_):
    servers = {"mcpServers": {id_: {"url": desk.url}, "hanging": HANGING}}
    async with McpToolset([McpServerConfig(id=id_, url=desk.url)], timeout=60) as toolset:
        look, _ = await names(toolset)
    async with McpToolset(servers, timeout=60) as toolset:
        assert text(await toolset.call_tool(look)) == "seen"
        assert (await toolset.call_tool("made__up")).is_error
        assert toolset.status["hanging"].state == "pending"


async def test_a_list_that_was_on_its_way_before_invalidate_is_not_given_to_later_callers():
    inner, mcp = build()
    mcp.add_tool(lambda: None, name="old")
    listed, release = threading.Event(), threading.Event()

    async def app(scope, receive, send):
        async def hold(message):
            if b'"old"' in message.get("body", b""):
                listed.set()
                await asyncio.to_thread(release.wait, 60)
            await send(message)

        await inner(scope, receive, hold)

    with serve_in_thread(app) as url:
        async with McpToolset([McpServerConfig(id="a", url=f"{url}/mcp")], timeout=60) as toolset:
            early = asyncio.create_task(names(toolset))
            assert await asyncio.to_thread(listed.wait, 60)
            mcp.add_tool(lambda: None, name="new")
            toolset.invalidate()
            release.set()
            assert sorted(await names(toolset)) == ["a__new", "a__old"]
            await soon(early)
