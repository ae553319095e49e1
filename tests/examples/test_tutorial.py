"""The tutorial, followed as it is written."""

import os
import re
import runpy
import shlex
import subprocess
import sys

import pytest
from fastapi.testclient import TestClient

from fastapi_mcp_server.auth import Identity
from fastapi_mcp_server.testing import McpTestClient
from tests.support.login import Host, answer_of
from tests.support.servers import ROOT

PAGE = (ROOT / "docs" / "index.md").read_text(encoding="utf-8")
LOCAL = "http://127.0.0.1:8000"


@pytest.fixture
def follow(tmp_path, monkeypatch):
    """Writes the files that the reader has after a step, in the working directory."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SECRET_KEY", "k" * 32)
    for name in ("MCP_URL", "BACKEND_URL"):
        monkeypatch.delenv(name, raising=False)

    def follow(step):
        blocks = re.findall(r'```(\w+) title="(.+?)(, continued)?"\n((?s:.*?))```', PAGE.split(f"## {step + 1}. ")[0])
        for language, name, continued, text in blocks:
            file = tmp_path / name
            if language == "diff":
                old, new = (re.sub(rf"(?m)^(\{sign}.*\n|.)", "", text) for sign in "+-")
                assert file.read_text(encoding="utf-8").count(old) == 1
                text = file.read_text(encoding="utf-8").replace(old, new)
            elif continued:
                text = file.read_text(encoding="utf-8") + text
            else:
                text = (ROOT / text.split('"')[1]).read_text(encoding="utf-8")
            file.write_text(text, encoding="utf-8")
        return tmp_path / "main.py"

    return follow


def run(*module):
    environment = {**os.environ, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    done = subprocess.run([sys.executable, "-m", *module], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stderr + done.stdout


def adas_headers(app):
    reply = TestClient(app).post("/token", data={"username": "ada", "password": "lovelace"})
    return {"Authorization": f"Bearer {reply.json()['access_token']}"}


def test_the_tagged_routes_become_tools_for_the_apps_users(follow):
    app = runpy.run_path(follow(2))["app"]
    headers = adas_headers(app)
    with McpTestClient(app, headers=headers) as client:
        arguments = {tool["name"]: list(tool["inputSchema"]["properties"]) for tool in client.list_tools()}
        assert arguments.popitem()[0] == "read_result"
        assert arguments == {"list_todos": ["limit"], "add_todo": ["title"]}
        todo = client.call_tool("add_todo", {"title": "Buy milk"}).structured
        assert client.call_tool("list_todos", headers={"Authorization": "Bearer wrong"}).status_code == 401
    assert TestClient(app).get("/todos", headers=headers).json() == [todo]


def test_the_readmes_ten_lines_add_tools_to_the_same_app(follow):
    lines = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(encoding="utf-8"), re.DOTALL)[1]
    assert len(list(filter(None, lines.splitlines()))) == 10
    file = follow(1)
    file.write_text(file.read_text(encoding="utf-8") + lines, encoding="utf-8")
    app = runpy.run_path(file)["app"]
    with McpTestClient(app, headers=adas_headers(app)) as client:
        client.call_tool("add_todo", {"title": "Buy milk"})
        assert client.call_tool("count_todos").structured == {"result": 1}
        assert client.call_tool("count_todos", headers={"Authorization": "Bearer wrong"}).status_code == 401


def test_todos_are_cleared_only_once_the_user_agrees(follow, era):
    app = runpy.run_path(follow(3))["app"]
    answers = iter([{"action": "decline"}, {"action": "accept", "content": {"confirm": True}}])
    with McpTestClient(app, headers=adas_headers(app), protocol_version=era, answer=lambda _: next(answers)) as client:
        todo = client.call_tool("add_todo", {"title": "Buy milk"}).structured
        assert client.call_tool("clear_todos").text == "The user wants to keep them."
        assert client.call_tool("search_todos", {"text": "MILK"}).structured == {"result": [todo]}
        assert client.call_tool("clear_todos").structured == {"result": 1}
        assert client.call_tool("list_todos").structured == {"result": []}


def test_a_host_logs_in_to_the_finished_app(follow):
    app = runpy.run_path(follow(7))["app"]
    with TestClient(app, base_url=LOCAL, follow_redirects=False) as http:
        host = Host(http, resource=f"{LOCAL}/mcp")
        allowed = host.decide(host.authorize(), username="ada", password="lovelace")
        tokens = host.exchange(answer_of(allowed)["code"]).json()
        assert "Buy milk" in host.text(tokens, "add_todo", title="Buy milk")
        assert "Buy milk" in host.text(tokens, "search_todos", text="milk")
        assert http.get("/todos", headers={"Authorization": f"Bearer {tokens['access_token']}"}).status_code == 401
        assert http.post("/mcp", json={}, headers=adas_headers(app)).status_code == 401


def test_the_hosts_setting_is_the_one_shown(follow):
    follow(5)
    arguments, shown = re.search(r"\$ fastapi-mcp-server (.*?)\n(.*?)```", PAGE, re.DOTALL).groups()
    assert run("fastapi_mcp_server", *shlex.split(arguments)) == shown


def test_the_readers_tests_pass(follow):
    follow(6)
    assert "2 passed" in run("pytest")


def test_a_test_can_use_a_real_token_in_place_of_the_login(follow):
    main = runpy.run_path(follow(6))
    main["app"].dependency_overrides[main["login"].bearer] = lambda: Identity("ada")
    with McpTestClient(main["app"], headers=adas_headers(main["app"])) as client:
        todo = client.call_tool("add_todo", {"title": "Buy milk"}).structured
        assert client.call_tool("search_todos", {"text": "milk"}).structured == {"result": [todo]}


def test_the_tutorial_leads_to_every_other_page():
    others = {path.name for path in (ROOT / "docs").glob("*.md")} - {"index.md"}
    assert set(re.findall(r"\(([\w-]+\.md)", PAGE)) == others
