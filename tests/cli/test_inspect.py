"""`inspect`, and the warnings of `check`."""

import json
from contextlib import asynccontextmanager
from typing import Any

import pytest
from fastapi import FastAPI, HTTPException, Security
from pydantic import BaseModel
from starlette.middleware.gzip import GZipMiddleware

from docs.examples import agent_skills, extensions
from fastapi_mcp_server import McpRouter


def nobody():
    raise HTTPException(401)


class Tree(BaseModel):
    children: list["Tree"]


@pytest.fixture
def guarded():
    app, mcp = FastAPI(title="shop"), McpRouter(auth=nobody)

    @app.get("/orders/{number}")
    def get_order(number: int) -> dict[str, int]:
        """Read an order."""

    @mcp.tool(destructive=True, visible=lambda: False, dependencies=[Security(nobody, scopes=["admin"])])
    def wipe(table: str, force: bool = False) -> None:
        """Delete [bold]all[/bold] \x1b[2J rows."""

    @mcp.resource("shop://hours", mime_type="text/plain")
    def hours() -> str: ...

    @mcp.resource("shop://orders/{number}")
    def order(number: int) -> str: ...

    @mcp.prompt(protocol_versions=["2026-07-28"])
    def apologize(reason: str) -> str: ...

    mcp.expose(get_order)
    app.include_router(mcp)
    return app


def test_json_has_the_whole_catalog_without_credentials(guarded, invoke):
    catalog = json.loads(invoke(guarded, "inspect", "--json").stdout)
    assert [(tool["name"], tool.get("declared")) for tool in catalog["tools"]] == [
        ("get_order", {"route": "GET /orders/{number}"}),
        ("read_result", None),
        ("wipe", {"conditional": True}),
    ]
    assert catalog["resources"][0]["uri"] == "shop://hours"
    assert catalog["resourceTemplates"][0]["uriTemplate"] == "shop://orders/{number}"
    assert catalog["prompts"][0]["declared"] == {"protocolVersions": ["2026-07-28"]}
    assert catalog["extensions"] == {}
    assert (catalog["serverInfo"]["name"], catalog["authenticated"]) == ("shop", True)


def test_the_table_shows_descriptions_as_text(guarded, invoke):
    table = invoke(guarded, "inspect").stdout
    assert "wipe(table, force?)" in table and "GET /orders/{number}, read-only" in table
    assert r"Delete [bold]all[/bold] \x1b[2J rows." in table
    assert "destructive, conditional, scope admin" in table


def test_extension_methods_and_skills_are_shown_and_compared(invoke, app, tmp_path):
    def inspect(example):
        (tmp_path / "old.json").write_text(invoke(example.app, "inspect", "--json").stdout)
        assert invoke(example.app, "check", "--against", tmp_path / "old.json").exit_code == 0
        return invoke(example.app, "inspect").stdout

    table = inspect(agent_skills)
    assert "SKILL.md" in table and "unlisted" in table
    assert "glossary/define(term)" in inspect(extensions)
    assert json.loads((tmp_path / "old.json").read_text())["extensions"] == {
        "com.example/glossary": {"languages": ["en"]}
    }
    assert "method glossary/define: it was removed" in invoke(app, "check", "--against", tmp_path / "old.json").stdout


def test_json_is_the_same_in_every_process_and_holds_no_noise(command):
    first, second = (command("inspect", "tests.cli.desk:app", "--json", env={"PYTHONHASHSEED": seed}) for seed in "12")
    assert first.stdout == second.stdout
    names = [tool["name"] for tool in json.loads(first.stdout)["tools"]]
    assert names == sorted(names) and "shout" in names
    assert "noise: import descriptor" in first.stderr


def test_the_lifespan_runs_only_on_request(invoke, mcp):
    @asynccontextmanager
    async def lifespan(app):
        print("starting")
        mcp.add_tool(lambda: None, name="late", description="Late.")
        yield

    app = FastAPI(lifespan=lifespan)
    app.include_router(mcp)
    assert "no tools" in invoke(app, "inspect").stdout
    assert json.loads(invoke(app, "inspect", "--json", "--lifespan").stdout)["tools"][0]["name"] == "late"
    mcp.remove_tool("late")
    assert ["Late." in invoke(app, "messages", *option).stdout for option in ([], ["--lifespan"])] == [False, True]


def test_path_chooses_among_endpoints_in_mounted_and_wrapped_apps(invoke, app):
    inner, other = FastAPI(), McpRouter()

    @other.tool
    def search(tenant: str, text: str) -> None: ...

    inner.include_router(other, prefix="/v2")
    app.mount("/{tenant}", inner)
    wrapped = GZipMiddleware(app)
    assert "Choose an endpoint. The app has /mcp, /{tenant}/v2/mcp." in invoke(wrapped, "inspect").error
    assert "'/nothing' is not an MCP endpoint" in invoke(wrapped, "inspect", "--path", "/nothing").error
    for path in ("/{tenant}/v2/mcp", "/acme/v2/mcp/"):
        assert "search(text)" in invoke(wrapped, "inspect", "--path", path).stdout


@pytest.mark.parametrize("mistake", ["view", "task", "route", "variable"])
def test_check_fails_on_what_would_stop_the_start(invoke, app, mcp, mistake):
    def faulty(number: int) -> str: ...

    if mistake == "task":
        mcp.add_tool(faulty, task=True)
    elif mistake == "view":
        mcp.add_tool(faulty, app="ui://shop/missing")
    elif mistake == "route":
        mcp.expose(faulty)
    else:
        mcp.add_resource("shop://fixed", faulty)
    result = invoke(app, "check")
    assert result.exit_code == 1
    assert result.error.startswith("error: ") and "faulty" in result.error


def test_check_passes_a_sound_app(guarded, invoke):
    result = invoke(guarded, "check", "--strict")
    assert (result.exit_code, result.stdout) == (0, "0 warnings.\n")


def test_check_warns_of_what_hosts_reject(invoke, app, mcp):
    @mcp.tool(name="trees.plant")
    def plant(tree: Tree, extra: Any) -> None: ...

    properties = {"tags": {"type": "array"}}
    schema = {
        "type": "object",
        "properties": {**properties, "größe": {}},
        "anyOf": [{"required": ["tags"]}],
        "required": ["gone"],
    }
    mcp.add_tool(lambda **rest: None, name="written", description="x" * 1025, input_schema=schema)
    with pytest.warns(UserWarning):
        mcp.add_tool(lambda: None, name="n" * 65, description="Long.")
    for number in range(126):
        mcp.add_tool(lambda: None, name=f"tool_{number}", description="One of many.")
    result = invoke(app, "check")
    for warning in [
        "server: 129 tools",
        "the name has 65 characters",
        "tool trees.plant: the name has a dot",
        "tool trees.plant: there is no description",
        "tool written: argument 'größe'",
        "tool trees.plant: argument extra: there is no type",
        "do not follow `$ref`",
        "tool written: the description has 1025 characters",
        "tool written: the input schema has `anyOf` at its root",
        "tool written: argument tags: an array needs `items`",
        "'gone' is required, but is not a property",
    ]:
        assert warning in result.stdout
    assert (result.exit_code, invoke(app, "check", "--strict").exit_code) == (0, 1)


def test_check_knows_the_limits_of_hosts(invoke):
    app, mcp = FastAPI(title="My Shop"), McpRouter(instructions="x" * 4097)
    app.include_router(mcp)
    for length in (51, 52):
        mcp.add_tool(lambda: None, name="n" * length, description="Long.")
    schema = {"type": "object", "properties": {"text": {"type": "string", "description": "x" * 5000}}}
    mcp.add_tool(lambda **rest: None, name="wordy", description="Wordy.", input_schema=schema)
    instructions, name, size, count = invoke(app, "check").stdout.splitlines()
    assert "4097 characters, and Claude Code cuts them" in instructions
    assert f"Gemini CLI cuts mcp_my-shop_{'n' * 52} to 63" in name
    assert "tool wordy" in size and "Codex drops" in size
    assert count == "3 warnings."
