"""Secrets stay on the server, for every source whose results were not made for a model."""

import logging
from typing import Annotated

import pytest
from fastapi import Depends, FastAPI, Form, Request
from fastapi.responses import PlainTextResponse
from fastapi.security import OAuth2PasswordBearer
from pydantic import BaseModel

from fastapi_mcp_server import McpRouter, Tools
from fastapi_mcp_server.testing import McpTestClient

JWT = "eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiJraW0ifQ.c2lnbmF0dXJl"
KEY = "k-0123456789/abcdef+"


def shown(value, headers=None, **options):
    app, mcp = FastAPI(), McpRouter()
    mcp.expose(app.get("/value")(lambda: value), name="read", **options)
    app.include_router(mcp)
    with McpTestClient(app, headers=headers) as client:
        reply = client.call_tool("read")
    return reply.structured or reply.text


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ({"password": "x", "name": "kim"}, {"password": "[hidden]", "name": "kim"}),
        ({"a": [{"apiKey": "x", "client_secret": "y"}]}, {"a": [{"apiKey": "[hidden]", "client_secret": "[hidden]"}]}),
        ({"X-API-KEY": "x", "password_hash": "y"}, {"X-API-KEY": "[hidden]", "password_hash": "[hidden]"}),
        ({"tokens": [KEY, "cat"]}, {"tokens": ["[hidden]", "cat"]}),
        ({"key": "DB_PASSWORD", "value": "x"}, {"key": "DB_PASSWORD", "value": "[hidden]"}),
        ({"secret": {"name": "db", "value": "x"}}, {"secret": {"name": "db", "value": "[hidden]"}}),
        ({"note": f"Use {JWT} today"}, {"note": "Use [hidden] today"}),
        ({"url": "postgres://kim:x1@db/app"}, {"url": "postgres://kim:[hidden]@db/app"}),
        ({"next": "/items?api_key=x1&page=2"}, {"next": "/items?api_key=[hidden]&page=2"}),
        ({"extra": '{"token": "x\\"1", "a": 1}'}, {"extra": '{"token": "[hidden]", "a": 1}'}),
        ({"clientsecret": "x", "fernet_key": "y"}, {"clientsecret": "[hidden]", "fernet_key": "[hidden]"}),
        (
            {"homepage_token": "x", "SECRET_KEY_BASE": "y"},
            {"homepage_token": "[hidden]", "SECRET_KEY_BASE": "[hidden]"},
        ),
        ({"env": 'API_KEY="x 1"'}, {"env": 'API_KEY="[hidden]"'}),
        ({"log": "Db(password='x1', port=1)"}, {"log": "Db(password='[hidden]', port=1)"}),
        ({"ini": 'token = "x1"'}, {"ini": 'token = "[hidden]"'}),
        (PlainTextResponse("USER=kim\nDB_PASSWORD=x1\n"), "USER=kim\nDB_PASSWORD=[hidden]\n"),
    ],
)
def test_a_secret_is_hidden(value, expected):
    assert shown(value) == expected


def test_what_only_looks_like_one_is_not():
    value = {
        "next_page_token": "abc",
        "pageToken": "abc",
        "nextpagetoken": "abc",
        "code": "token = read(); get('/a?token=' + token)",
        "total_tokens": 7,
        "token_type": "bearer",
        "token": None,
        "password": "",
        "has_password": True,
        "key": "colour",
        "value": "red",
        "sort_key": "name",
        "text": "The secret: butter. Write to kim@example.com, or see https://example.com:8080/a@b?page_token=2",
    }
    assert shown(value) == value


def test_one_tool_can_show_them_but_never_a_credential_that_was_sent():
    value, headers = {"password": "x", "echo": f"you sent {KEY}"}, {"authorization": f"Bearer {KEY}"}
    assert shown(value, headers, show_secrets=True) == {"password": "x", "echo": "you sent [hidden]"}


def test_a_function_returns_what_its_author_chose():
    app, mcp = FastAPI(), McpRouter()
    mcp.add_tool(lambda: {"password": "made for you"}, name="generate")
    app.include_router(mcp)
    with McpTestClient(app) as client:
        assert client.call_tool("generate").structured == {"password": "made for you"}


def test_a_placeholder_is_never_written_back_and_a_tool_that_calls_tools_gets_the_real_value():
    app, mcp, stored = FastAPI(), McpRouter(), {"host": "db", "password": "x1"}
    mcp.expose(app.get("/database")(lambda: stored), name="read")

    @mcp.expose
    @app.post("/database")
    def save(login: dict[str, str]) -> None:
        stored.update(login)

    @mcp.tool
    async def move(host: str, tools: Tools) -> dict:
        await tools.call("save", {"login": (login := {**await tools.call("read"), "host": host})})
        return login

    app.include_router(mcp)
    with McpTestClient(app) as client:
        assert "stands for a secret" in client.call_tool("save", {"login": client.call_tool("read").structured}).text
        assert client.call_tool("move", {"host": "new"}).structured == {"host": "new", "password": "[hidden]"}
    assert stored == {"host": "new", "password": "x1"}


class ApiToken(BaseModel):
    id: int
    name: str
    token: str


class PasswordChange(BaseModel):
    current_password: str
    new_password: str


class Connection(BaseModel):
    host: str
    port: int
    password: str


def accounts():
    app = FastAPI()

    @app.post("/api/session")
    async def open_session(request: Request): ...
    @app.post("/enter")
    def enter(username: Annotated[str, Form()], password: Annotated[str, Form()]): ...
    @app.post("/integrations")
    def issue(name: str) -> ApiToken: ...
    @app.get("/integrations")
    def issued() -> list[ApiToken]: ...
    @app.post("/me")
    def change(change: PasswordChange): ...
    @app.post("/connections", dependencies=[Depends(OAuth2PasswordBearer("api/session"))])
    def connect(connection: Connection) -> Connection: ...
    @app.get("/auth/log-out")
    def leave(): ...
    @app.get("/items")
    def items(page_token: str): ...
    @app.delete("/invitations/{token}")
    def withdraw(token: str): ...

    return app


@pytest.mark.parametrize("source", ["routes", "openapi"])
def test_a_selection_leaves_out_what_takes_or_issues_a_secret_and_says_so_once(source, caplog):
    app, mcp = accounts(), McpRouter()
    selection = {
        "where": lambda route: True,
        "options": lambda route: {
            "name": route.path.strip("/").replace("/", "_").replace("{token}", "one") + route.method
        },
    }
    with caplog.at_level(logging.WARNING):
        if source == "routes":
            mcp.expose_routes(**selection)
        else:
            mcp.expose_openapi(app.openapi(), base_url="http://127.0.0.1:1", **selection)
        app.include_router(mcp)
        with McpTestClient(app) as client:
            names = {tool["name"] for tool in client.list_tools()}
    assert names == {"connectionsPOST", "itemsGET", "invitations_oneDELETE", "read_result"}
    for route in ("POST /api/session", "POST /enter", "POST /integrations", "GET /integrations", "POST /me"):
        assert caplog.text.count(f"- {route}:") == 1


def test_such_a_route_is_offered_by_name():
    app, mcp = accounts(), McpRouter()
    mcp.expose_routes(where=lambda route: True)
    mcp.expose(next(route.endpoint for route in app.routes if route.name == "change"))
    app.include_router(mcp)
    with McpTestClient(app) as client:
        assert "change" in {tool["name"] for tool in client.list_tools()}
