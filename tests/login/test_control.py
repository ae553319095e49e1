"""What a host may do with a grant: only read, or change things with the user's approval."""

import re
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
from fastapi import Depends, FastAPI

from fastapi_mcp_server import Ask, McpRouter, Tools
from fastapi_mcp_server.tasks import MemoryTaskManager
from fastapi_mcp_server.testing import McpTestClient
from tests.support import tasks
from tests.support.login import ORIGIN, bearer, build, check_password


def notes_app(store, **settings):
    app = build(store, scopes={}, **settings)
    mcp, guard, done = app.state.mcp, [Depends(app.state.login.bearer)], []
    app.state.done = done

    @mcp.expose
    @app.delete("/notes", dependencies=guard)
    def clear():
        done.append("clear")

    @mcp.expose(read_only=True)
    @app.post("/find", dependencies=guard)
    def find():
        return "found"

    @mcp.tool(read_only=True)
    async def sly(tools: Tools):
        await tools.call("clear")

    @mcp.tool(confirm=True)
    def send(to: str):
        done.append(to)

    @mcp.tool
    def purge(ask: Ask) -> str:
        if not (ask.confirm("Purge?") and ask.confirm("Really?")):
            return "kept"
        done.append("purge")
        return "purged"

    @mcp.tool
    async def forward(to: str, tools: Tools):
        await tools.call("send", {"to": to})

    return app


@pytest.fixture
def host(store, visit):
    return visit(notes_app(store))


def done(host):
    return host.http.app.state.done


def link_in(text):
    return re.search(rf"{ORIGIN}/oauth/approve\S+", text)[0]


def answer(host, text, decision="allow"):
    return host.decide(host.http.get(link_in(text)), decision)


def test_without_the_box_for_changes_a_host_sees_and_calls_only_read_only_tools(host):
    tokens = host.refresh(host.allow()).json()
    message = {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}
    listed = host.http.post("/mcp", json=message, headers=bearer(tokens)).json()["result"]["tools"]
    assert {tool["name"] for tool in listed} == {"whoami", "find", "sly", "read_result"}
    assert "found" in host.text(tokens, "find")
    for name in ("clear", "purge", "sly"):
        assert "has not allowed this connection to make changes" in host.text(tokens, name)
    assert (host.http.delete("/notes", headers=bearer(tokens)).status_code, host.works(tokens)) == (403, True)
    assert done(host) == []
    host.call(host.allow("changes"), "clear")
    assert done(host) == ["clear"]


def test_tool_search_neither_finds_nor_calls_a_write(store, visit):
    host = visit(notes_app(store, router={"tool_search": True}))
    tokens = host.allow()
    assert '"clear"' not in host.text(tokens, "search_tools", query="clear")
    message = {"name": "call_tool", "arguments": {"name": "clear"}}
    message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": message}
    assert host.http.post("/mcp", json=message, headers=bearer(tokens)).json()["result"]["isError"]
    assert "not allowed" in host.text(tokens, "call_read_only_tool", name="clear")
    assert done(host) == []


@pytest.mark.parametrize("place", ["auth", "tool"])
def test_the_box_holds_wherever_the_bearer_runs(store, visit, place):
    login, app = build(store, scopes={}).state.login, FastAPI()
    mcp = McpRouter(auth=(lambda who=Depends(login.bearer): who.subject) if place == "auth" else None)
    mcp.add_tool(lambda: "written", name="write", dependencies=[Depends(login.bearer)] if place == "tool" else [])
    app.include_router(login)
    app.include_router(mcp)
    host = visit(app)
    assert "not allowed" in host.text(host.allow(), "write")


def test_the_box_of_a_tools_own_bearer_holds_for_its_children(store, visit):
    login, app, mcp = build(store, scopes={}).state.login, FastAPI(), McpRouter()
    mcp.add_tool(lambda: "written", name="write", internal=True)

    @mcp.tool(read_only=True, dependencies=[Depends(login.bearer)])
    async def read(tools: Tools):
        return await tools.call("write")

    app.include_router(login)
    app.include_router(mcp)
    host = visit(app)
    assert "It was not run, because the user has not allowed" in host.text(host.allow(), "read")


def test_the_box_holds_for_scripts_resources_and_prompts(store, visit):
    app = notes_app(store, router={"scripts": True})

    async def sly(tools: Tools):
        return await tools.call("purge")

    app.state.mcp.resource("notes://sly")(sly)
    app.state.mcp.prompt(sly)
    host = visit(app)
    with McpTestClient(app, headers=bearer(host.allow())) as client:
        [script] = [tool for tool in client.list_tools() if "script" in tool["name"]]
        assert "await call(" in script["description"]  # No other tool is there to explain it.
        assert "not allowed" in client.call_tool("run_script", {"code": "1"}).text
        for name in ("purge", "sly"):
            assert "not allowed" in client.call_tool(script["name"], {"code": f"await call({name!r})"}).text
        assert "not allowed" in client.read_resource("notes://sly").error["message"]
        assert "not allowed" in client.get_prompt("sly").error["message"]
    assert done(host) == []


@pytest.mark.parametrize("tool", ["send", "forward"])
def test_an_approved_call_runs_once_and_no_other(host, tool):
    tokens, other_login = host.log_in(), host.log_in()
    asked = host.text(tokens, tool, to="<b>bob")
    assert link_in(host.text(tokens, tool, to="<b>bob")) == link_in(asked)
    page = host.http.get(link_in(asked))
    assert (f"<dd>{tool}</dd>" in page.text, "&lt;b&gt;bob" in page.text, "<b>" in page.text) == (True, True, False)
    assert page.text.count("&lt;b&gt;bob") == (1 if tool == "send" else 2)  # A child's arguments are its own.
    assert "<h1>Approved" in host.http.get(host.decide(page).headers["location"]).text
    assert link_in(host.text(tokens, tool, to="eve")) != link_in(host.text(other_login, tool, to="<b>bob"))
    assert done(host) == []
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: host.call(tokens, tool, to="<b>bob"), range(4)))
    host.decide(page)  # The old page cannot approve the repeats.
    assert link_in(host.text(tokens, tool, to="<b>bob")) != link_in(asked)
    assert done(host) == ["<b>bob"]


def test_only_the_user_approves_and_only_in_time(host, wait):
    tokens = host.log_in()
    asked = host.text(tokens, "send", to="bob")
    page = host.http.get(link_in(asked))
    assert host.decide(page, headers=bearer(tokens)).status_code == 403
    assert host.decide(page, csrf_token="forged").status_code == 403
    host.browse_as("bob")
    assert [host.http.get(link_in(asked)).status_code, host.decide(page).status_code] == [404, 404]
    host.browse_as("ada")
    assert link_in(host.text(tokens, "send", to="bob")) == link_in(asked)
    host.decide(page)
    wait(15 * 60)
    assert link_in(host.text(tokens, "send", to="bob")) != link_in(asked)
    assert done(host) == []


@pytest.mark.parametrize(("second", "result"), [("allow", "purged"), ("deny", "kept")])
def test_each_question_of_a_call_gets_its_answer(host, second, result):
    tokens = host.log_in()
    for decision in ("allow", second):
        answer(host, host.text(tokens, "purge"), decision)
    assert host.text(tokens, "purge") == result
    assert "An identical call has used an earlier answer" in host.text(tokens, "purge")


def test_a_repeat_before_the_second_answer_keeps_the_first_and_the_link(host):
    tokens = host.log_in()
    answer(host, host.text(tokens, "purge"))
    second = host.text(tokens, "purge")
    assert link_in(host.text(tokens, "purge")) == link_in(second)
    answer(host, second)
    assert host.text(tokens, "purge") == "purged"


def test_one_approval_does_not_run_a_child_twice(store, visit):
    app = notes_app(store)

    @app.state.mcp.tool
    async def spam(tools: Tools):
        for _ in range(3):
            await tools.call("send", {"to": "bob"})

    host = visit(app)
    answer(host, host.text(tokens := host.log_in(), "spam"))
    assert "has already run" in host.text(tokens, "spam")
    assert done(host) == ["bob"]


def test_a_task_keeps_the_approvals_of_its_request(store, visit):
    app = notes_app(store, router={"tasks": MemoryTaskManager()})

    @app.state.mcp.tool(task="required", confirm=True)
    def export(ask: Ask) -> str:
        return "exported" if ask.confirm("All of it?") else "kept"

    host = visit(app)
    capabilities = {"extensions": {"io.modelcontextprotocol/tasks": {}}}
    with McpTestClient(app, headers=bearer(host.log_in()), capabilities=capabilities) as client:
        answer(host, client.call_tool("export").text)
        answer(host, tasks.text(tasks.until(client, tasks.start(client, "export"))))
        assert tasks.text(tasks.until(client, tasks.start(client, "export"))) == "exported"
        assert link_in(client.call_tool("export").text)


def test_a_call_that_is_too_large_for_the_page_is_not_stored(store, visit):
    app = notes_app(store)
    app.state.mcp.add_tool(lambda text: None, name="post", confirm=lambda arguments: arguments["text"])
    host = visit(app)
    assert link_in(host.text(tokens := host.log_in(), "post", text="x" * 50_000))
    assert "too large" in host.text(tokens, "post", text="x" * 300_000)


def test_with_passwords_the_user_logs_in_to_approve(store, visit):
    tokens = visit(notes_app(store)).log_in()
    host = visit(notes_app(store, password=check_password))
    asked = host.text(tokens, "send", to="bob")
    host.decide(host.http.get(link_in(asked)), username="ada", password="right")
    assert "approval" in host.text(tokens, "send", to="bob")  # Logging in approves nothing.
    answer(host, asked)
    host.call(tokens, "send", to="bob")
    assert done(host) == ["bob"]


@pytest.mark.parametrize("version", ["2025-11-25", "2026-07-28"])
def test_a_headless_host_that_cancels_gets_the_link_and_a_no_stays_a_no(host, version):
    actions = ["decline", "cancel", "cancel"]
    options = {"headers": bearer(host.log_in()), "protocol_version": version}
    with McpTestClient(host.http.app, answer=lambda question: {"action": actions.pop(0)}, **options) as client:
        assert "did not confirm" in client.call_tool("send", {"to": "bob"}).text
        answer(host, client.call_tool("send", {"to": "bob"}).text)
        client.call_tool("send", {"to": "bob"})
    assert done(host) == ["bob"]


def test_without_a_login_the_error_says_what_the_user_can_do():
    app, mcp = FastAPI(), McpRouter()
    mcp.add_tool(lambda: None, name="send", confirm=True)
    app.include_router(mcp)
    with McpTestClient(app, protocol_version="2025-11-25", capabilities={}) as client:
        assert "can do this in the app itself" in client.call_tool("send").text


def test_stored_choices_answers_sessions_and_approvals_still_open(store, visit, tmp_path, monkeypatch):
    dump = Path(__file__).with_name("format_1_choices.sql").read_text()
    saved = dict(line.split()[1:] for line in dump.splitlines() if line.startswith("-- "))
    with closing(sqlite3.connect(tmp_path / "logins.db")) as database:
        database.executescript(dump)
    monkeypatch.setattr(time, "time", lambda: float(saved["time"]))
    host = visit(notes_app(store, password=check_password))
    assert "not allowed" in host.text({"access_token": saved["reader"]}, "send", to="bob")
    host.call({"access_token": saved["writer"]}, "send", to="bob")
    assert done(host) == ["bob"]
    assert "Already allowed" in host.http.get(saved["request"]).text
    host.http.cookies.set("__Host-mcp_session", saved["session"])
    assert "It cannot make changes" in host.http.get("/oauth/connections").text
