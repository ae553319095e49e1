"""`run`, `worker`, `config` and `keygen`, and what all commands share."""

import json
import os
import re
import runpy
import shlex
import subprocess
import sys
import tomllib
from contextlib import contextmanager
from importlib import metadata
from pathlib import Path

import httpx2
import psutil
import pytest
from fastapi import FastAPI
from typer.testing import CliRunner

from fastapi_mcp_server import McpRouter
from fastapi_mcp_server._cli import main
from fastapi_mcp_server._cli.commands import app as cli
from fastapi_mcp_server.tasks import MemoryTaskManager
from tests.support.cli import COMMAND, TIMEOUT
from tests.support.servers import ROOT, free_port, stop
from tests.support.tasks import start, task_client, text, until

JOBS = """
import os
from fastapi import FastAPI
from fastapi_mcp_server import McpRouter
from fastapi_mcp_server.tasks import DurableTaskManager

app, mcp = FastAPI(), McpRouter(tasks=DurableTaskManager({url!r}, concurrency=0))
mcp.add_tool(lambda: str(os.getpid()), name="pid", task=True)
app.include_router(mcp)
"""


@contextmanager
def started(*arguments, cwd=ROOT):
    pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    with subprocess.Popen([*COMMAND, *arguments], cwd=cwd, text=True, **pipes) as process:
        try:
            yield process
        finally:
            stop(process)


def test_run_serves_on_loopback_and_says_where():
    port, log = free_port(), ""
    with started("run", "docs.examples.notes:app", "--port", str(port)) as process:
        while "Uvicorn running" not in log:
            line = process.stderr.readline()
            assert line, log
            log += line
        listening = [item.laddr for item in psutil.Process(process.pid).net_connections() if item.status == "LISTEN"]
        assert listening == [("127.0.0.1", port)]
        url = f"http://127.0.0.1:{port}/mcp"
        assert log.split()[2] == url and f"{url}/docs\n" in log
        reply = httpx2.post(url, json={"jsonrpc": "2.0", "id": 1, "method": "tools/list"}, trust_env=False)
        assert "save_note" in [tool["name"] for tool in reply.json()["result"]["tools"]]


@pytest.mark.parametrize(
    ("options", "openapi_url", "page"),
    [
        ({}, "/openapi.json", "/v1/{team}/mcp/docs"),
        ({"docs_url": "/try"}, None, "/v1/{team}/try"),
        ({}, None, None),
        ({"docs_url": None}, "/openapi.json", None),
    ],
)
def test_run_says_where_the_page_is(invoke, monkeypatch, options, openapi_url, page):
    monkeypatch.setattr("uvicorn.run", lambda *arguments, **settings: None)
    outer, inner = FastAPI(), FastAPI(openapi_url=openapi_url)
    inner.include_router(McpRouter(**options), prefix="/{team}")
    outer.mount("/v1", inner)
    expected = ["/v1/{team}/mcp", page] if page else ["/v1/{team}/mcp"]
    assert re.findall(r":8000(\S+)", invoke(outer, "run").stderr) == expected


def test_a_worker_runs_what_another_process_stored(tmp_path, invoke):
    (tmp_path / "jobs.py").write_text(JOBS.format(url=f"sqlite:///{tmp_path}/tasks.db"))
    app = runpy.run_path(str(tmp_path / "jobs.py"))["app"]
    assert "no task would run" in invoke(app, "worker").error
    with task_client(app) as client:
        task = start(client, "pid")
        with started("worker", "jobs:app", "--concurrency", "2", cwd=tmp_path) as process:
            assert str(process.pid) in text(until(client, task))
            process.terminate()
            assert process.wait(TIMEOUT) == 0


@pytest.mark.parametrize("tasks", [None, MemoryTaskManager()])
def test_a_worker_needs_a_shared_store(invoke, tasks):
    app = FastAPI()
    app.include_router(McpRouter(tasks=tasks))
    assert "stores no tasks that another process could run" in invoke(app, "worker").error


def test_the_version_is_the_packages():
    assert CliRunner().invoke(cli, ["--version"]).stdout == f"{metadata.version('fastapi-mcp-server')}\n"


def test_keygen_makes_keys_that_a_router_takes():
    keys = [CliRunner().invoke(cli, ["keygen"]).stdout.strip() for _ in range(2)]
    assert keys[0] != keys[1] and [len(key) for key in keys] == [43, 43]
    McpRouter(secret_key=keys)


def test_only_the_client_commands_need_the_client_extra():
    program = "import sys; sys.modules['mcp'] = None; from fastapi_mcp_server._cli import main; main()"
    result = subprocess.run([sys.executable, "-c", program, "--help"], capture_output=True, text=True)
    assert result.returncode == 0 and all(f" {name} " in result.stdout for name in ("stdio", "list", "call"))


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "typer", None)
    with pytest.raises(SystemExit, match="'standard' extra"):
        main()


@pytest.mark.parametrize(
    ("subject", "target", "problem"),
    [
        (None, "main.py", "as in main:app"),
        (None, "main.py:app", "as in main:app"),
        (None, "no_such.module:app", "There is no module 'no_such.module'"),
        (None, "subject:other", "has no 'other'"),
        (McpRouter(), "subject:app", "Name the app that includes it"),
        (3, "subject:app", "not an ASGI app"),
        (FastAPI(), "subject:app", "no MCP endpoint"),
    ],
)
def test_a_wrong_target_is_explained(invoke, subject, target, problem):
    result = invoke(subject, "inspect", target=target)
    assert result.exit_code == 2 and problem in result.error


def test_a_factory_is_called(invoke, app):
    assert "at /mcp" in invoke(lambda: app, "inspect").stdout


@pytest.mark.parametrize(("options", "here"), [([], True), (["--reload"], False), (["--workers", 2], False)])
def test_run_calls_a_factory_once_in_each_process(invoke, app, monkeypatch, options, here):
    served = []
    monkeypatch.setattr("uvicorn.run", lambda target, factory=False, **settings: served.append((target, factory)))
    invoke(lambda: app, "run", *options)
    assert served == [(app, False) if here else ("subject:app", True)]


@pytest.mark.parametrize("name", ["inspect", "config", "messages"])
def test_a_mistake_in_a_declaration_is_one_line(invoke, app, mcp, name):
    mcp.expose(lambda: None, name="routeless")
    result = invoke(app, name)
    assert (result.exit_code, result.stdout) == (1, "") and result.error.startswith("error: ")


def test_the_manuals_commands_that_end_by_themselves_work(tmp_path):
    lines = (ROOT / "docs" / "command-line.md").read_text(encoding="utf-8").splitlines()
    chosen = [line for line in lines if re.search(r"server (stdio|check) docs|--json >|--url http", line)]
    env = {**os.environ, "PATH": str(Path(sys.executable).parent), "PYTHONPATH": str(ROOT)}
    result = subprocess.run(" && ".join(chosen), shell=True, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert all(text in result.stdout for text in ("two minutes", "0 breaking changes", "http://127.0.0.1:8000/mcp"))


def test_a_failed_import_in_the_module_is_not_taken_for_a_missing_module(invoke, tmp_path):
    (tmp_path / "needy.py").write_text("import not_installed_here")
    with pytest.raises(ModuleNotFoundError, match="not_installed_here"):
        invoke(None, "inspect", "--app-dir", tmp_path, target="needy:app")


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        (["-H", "sesame"], "Name: value"),
        (["-H", "X-Key: sesame\r\nX-Other: 1"], "one line"),
        (["-H", "Mcp-Session-Id: sesame"], "sets mcp-session-id itself"),
        (["--base-url", "localhost:80"], "a scheme and a host"),
        (["--base-url", "https://ali:sesame@desk.example"], "without credentials"),
        (["--base-url", "https://desk.example/mcp"], "The path goes in --path"),
    ],
)
def test_stdio_refuses_bad_options_without_showing_secrets(invoke, app, options, problem):
    result = invoke(app, "stdio", *options)
    assert result.exit_code == 2 and problem in result.error and "sesame" not in result.error


def test_stdio_says_on_stderr_that_it_needs_path_parameters(command):
    result = command("stdio", "tests.cli.desk:tenants", "--path", "/{tenant}/v1/mcp", input="")
    assert (result.returncode, result.stdout) == (2, "") and "a value for each parameter" in result.stderr


@pytest.fixture
def private():
    app = FastAPI(title="My Shop!")
    app.include_router(McpRouter(auth=lambda: "me"), prefix="/{tenant}")
    return app


def test_config_starts_stdio_and_leaves_the_token_out(invoke, private, monkeypatch):
    monkeypatch.setenv("MCP_TOKEN", "sesame")
    hosts = ("claude-desktop", "claude-code", "cursor", "vscode", "codex", "gemini-cli", "opencode")
    printed = {host: invoke(private, "config", "--for", host, "--path", "/a b/mcp").stdout for host in hosts}
    assert all("MCP_TOKEN" in text and "sesame" not in text for text in printed.values())
    expected = [*COMMAND, "stdio", "subject:app", "--directory", str(Path.cwd()), "--path", "/a b/mcp"]
    assert shlex.split(printed["claude-code"].partition(" -- ")[2]) == expected
    assert json.loads(printed["cursor"])["mcpServers"]["my-shop"]["type"] == "stdio"
    assert "--env 'MCP_TOKEN=${MCP_TOKEN}'" in printed["claude-code"]  # The shell must not expand it.
    assert tomllib.loads(printed["codex"])["mcp_servers"]["my-shop"]["required"] is True
    assert json.loads(printed["opencode"])["mcp"]["my-shop"]["command"] == expected
    for servers in (
        json.loads(printed["gemini-cli"])["mcpServers"],
        json.loads(printed["claude-desktop"])["mcpServers"],
        json.loads(printed["cursor"])["mcpServers"],
        json.loads(printed["vscode"])["servers"],
        tomllib.loads(printed["codex"])["mcp_servers"],
    ):
        assert [servers["my-shop"]["command"], *servers["my-shop"]["args"]] == expected


def test_config_points_at_a_url(invoke, private, app):
    options = ["--url", "https://shop.example", "--name", "shop"]
    printed = invoke(private, "config", "--for", "cursor", "--path", "/acme/mcp", *options).stdout
    assert json.loads(printed)["mcpServers"] == {
        "shop": {"url": "https://shop.example/acme/mcp", "headers": {"Authorization": "Bearer ${env:MCP_TOKEN}"}}
    }
    printed = invoke(app, "config", "--for", "claude-code", *options).stdout
    assert printed == "claude mcp add --transport http shop https://shop.example/mcp\n"
    assert "custom connector" in invoke(app, "config", *options).error
    assert "without credentials" in invoke(app, "config", "--for", "codex", "--url", "https://a:b@shop.example").error


@pytest.mark.parametrize(
    ("given", "meant"),
    [
        ("https://shop.example/?team=a", "https://shop.example/mcp?team=a"),
        ("http://[::1]:8000?team=a", "http://[::1]:8000/mcp?team=a"),
        ("https://shop.example/api/mcp?team=a", "https://shop.example/api/mcp?team=a"),
    ],
)
def test_config_puts_the_endpoints_path_before_a_query(invoke, app, given, meant):
    assert shlex.split(invoke(app, "config", "--for", "claude-code", "--url", given).stdout)[-1] == meant
