"""`list` and `call`."""

import json
import logging
import os
import sys
import types
from typing import Literal

import pytest
from fastapi import Depends, HTTPException, Request, Response
from fastapi.responses import StreamingResponse
from fastapi.security import HTTPBearer
from pydantic import BaseModel
from typer.testing import CliRunner

from fastapi_mcp_server import Ask, Image, Progress, ToolError
from fastapi_mcp_server._cli.commands import app as cli
from tests.support.client import build, by_hand, soon
from tests.support.servers import serve_in_thread


class Order(BaseModel):
    cups: int
    size: Literal["small", "large"]
    milk: bool = False
    note: str = "none"


@pytest.fixture
def cafe(monkeypatch):
    app, mcp = build(path="/cafe")

    @mcp.tool
    async def brew(code: str, progress: Progress, cups: int = 1, extras: tuple[str, ...] = ()) -> dict:
        """Brew tea.\x1b[2J"""
        print("noise")
        await progress.report(1, total=2, message="[boiling]")
        return {"code": code, "cups": cups, "extras": extras}

    @mcp.tool
    def order(ask: Ask) -> Order:
        return ask.form("What will it be?", Order)

    @mcp.tool
    def spill() -> Image:
        raise ToolError("Spilled.")

    @mcp.resource("menu://{day}")
    def menu(day: str) -> str:
        return day

    monkeypatch.setitem(sys.modules, "cafe", types.SimpleNamespace(app=app))
    monkeypatch.setattr(sys, "path", sys.path[:])
    monkeypatch.delenv("MCP_TOKEN", raising=False)
    return app


def run(*words, **options):
    return CliRunner().invoke(cli, words, catch_exceptions=False, **options)


def test_list_shows_signatures_and_no_control_characters(cafe):
    result = run("list", "cafe:app")
    assert result.exit_code == 0
    assert "  brew(code, cups?, extras?)  Brew tea.\\x1b[2J\n" in result.stdout
    assert "Resource templates\n  menu://{day}\n" in result.stdout


def test_list_as_json_from_a_url(cafe):
    with serve_in_thread(cafe) as url:
        offers = json.loads(run("list", f"{url}/cafe", "--json").stdout)
    assert [tool["name"] for tool in offers["tools"]] == ["brew", "order", "spill"]


def test_call_types_its_arguments_and_keeps_stdout_for_the_result(cafe):
    result = run("call", "cafe:app", "brew", "code=007", "cups=2", 'extras=["a=b"]', "--json")
    assert result.exit_code == 0
    assert json.loads(result.stdout)["structuredContent"] == {"code": "007", "cups": 2, "extras": ["a=b"]}
    assert "1/2 [boiling]" in result.stderr


def test_a_terminal_gets_a_bar(cafe):
    result = run("call", "cafe:app", "brew", "code=7", env={"FORCE_COLOR": "1", "TERM": "xterm"})
    assert "[boiling]" in result.stderr and "50%" in result.stderr
    assert json.loads(result.stdout)["code"] == "7"


def test_questions_are_asked_until_the_answers_fit(cafe):
    result = run("call", "cafe:app", "order", input="two\n2\nhuge\nlarge\ny\n\n")
    assert "What will it be?" in result.stderr and "Choose from the list." in result.stderr
    assert json.loads(result.stdout.splitlines()[-1]) == {"cups": 2, "size": "large", "milk": True, "note": "none"}


@pytest.mark.parametrize(
    ("words", "status"),
    [
        (["cafe:app", "spill"], 1),
        (["cafe:app", "brew"], 1),
        (["cafe:app", "order"], 1),
        (["cafe:app", "brew", "code"], 2),
        (["cafe:app", "brew", "-H", "no colon"], 2),
        (["cafe:app", "brew", "--timeout", "0"], 2),
        (["cafe:nothing", "brew"], 2),
        (["ftp://127.0.0.1", "brew"], 2),
        (["cafe:app", "nothing"], 3),
        (["cafe:app", "order", "--no-ask"], 3),
    ],
)
def test_the_exit_status_tells_what_went_wrong(cafe, words, status):
    result = run("call", *words)
    assert (result.exit_code, result.stdout.strip()) == (status, "") and result.stderr


def test_credentials_are_sent_and_a_refusal_is_json_too(cafe, monkeypatch):
    monkeypatch.setattr(sys.modules["cafe"], "app", build(dependencies=[Depends(HTTPBearer())])[0])
    refused = run("list", "cafe:app", "--json")
    assert (refused.exit_code, json.loads(refused.stdout)["error"]["type"]) == (3, "McpAuthRequired")
    assert run("list", "cafe:app", env={"MCP_TOKEN": "t"}).exit_code == 0
    assert run("list", "cafe:app", "-H", "Authorization: Bearer t").exit_code == 0


def test_a_403_without_a_challenge_says_how_to_send_another_kind_of_token(cafe, monkeypatch):
    def member(request: Request):
        if request.headers.get("authorization") != "Token t":
            raise HTTPException(403)

    monkeypatch.setattr(sys.modules["cafe"], "app", build(dependencies=[Depends(member)])[0])
    refused = run("list", "cafe:app", env={"MCP_TOKEN": "t"})
    assert (refused.exit_code, "HTTP 403" in refused.stderr, "pass --header" in refused.stderr) == (3, True, True)
    assert run("list", "cafe:app", env={"MCP_HEADER_AUTHORIZATION": "Token t"}).exit_code == 0


def test_headers_come_from_the_same_places_as_for_stdio(cafe, monkeypatch):
    def member(request: Request):
        if (request.headers.get("authorization"), request.headers.get("x-api-key")) != ("Bearer t", "k"):
            raise HTTPException(401, headers={"WWW-Authenticate": "Bearer"})

    monkeypatch.setattr(sys.modules["cafe"], "app", build(dependencies=[Depends(member)])[0])
    env = {"MCP_TOKEN": "t", "MCP_HEADER_X_API_KEY": "k"}
    assert run("list", "cafe:app", env=env).exit_code == 0
    overruled = run("list", "cafe:app", "-H", "X-API-Key: other", env=env)
    assert overruled.exit_code == 3 and "Set MCP_TOKEN" in overruled.stderr


def test_what_an_app_writes_to_the_descriptor_stays_out_of_the_result(cafe, monkeypatch, capfd):
    app, mcp = build()
    mcp.add_tool(lambda: str(os.write(1, b"noise")), name="shout")
    monkeypatch.setattr(sys.modules["cafe"], "app", app)
    result = run("call", "cafe:app", "shout")
    assert result.exit_code == 0 and "noise" not in result.stdout + capfd.readouterr().out


def test_what_the_official_client_logs_is_escaped_too(cafe, monkeypatch):
    monkeypatch.setattr(logging.root, "handlers", [])

    def on_call(answer):
        events = f"event: \x1b[2J\u202e\ndata: x\n\ndata: {json.dumps(answer)}\n\n"
        return Response(events, media_type="text/event-stream")

    with serve_in_thread(by_hand({}, on_call)) as url:
        result = run("call", f"{url}/mcp", "odd", color=True)
    assert result.stdout == "done\n"
    assert "\\x1b[2J\\u202e" in result.stderr and "\x1b" not in result.stderr


@pytest.mark.parametrize("schema", [{"properties": None, "required": None}, {"properties": {"a": {"anyOf": 3}}}])
def test_a_tool_with_a_malformed_schema_is_listed_and_called(cafe, schema):
    with serve_in_thread(by_hand(schema, lambda answer: answer)) as url:
        assert "  odd(" in run("list", f"{url}/mcp").stdout
        assert run("call", f"{url}/mcp", "odd", "a=1").stdout == "done\n"


def test_a_form_with_numbered_choices_and_an_optional_field_is_filled_in(cafe):
    fields = {"cups": {"type": "integer", "enum": [1, 2]}, "note": {"anyOf": [{"type": "string"}, {"type": "null"}]}}
    form = {"message": "Well?", "requestedSchema": {"type": "object", "properties": fields}}

    async def events(answer):
        yield f"data: {json.dumps({'jsonrpc': '2.0', 'id': 'q', 'method': 'elicitation/create', 'params': form})}\n\n"
        answer["result"]["content"][0]["text"] = json.dumps(await soon(app.state.replies.get()))
        yield f"data: {json.dumps(answer)}\n\n"

    app = by_hand({}, lambda answer: StreamingResponse(events(answer), media_type="text/event-stream"))
    with serve_in_thread(app) as url:
        result = run("call", f"{url}/mcp", "odd", input="3\n2\nhot\n")
    assert json.loads(result.stdout.splitlines()[-1])["result"]["content"] == {"cups": 2, "note": "hot"}
