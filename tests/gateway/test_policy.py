"""The router's policy applies to included servers, and callers are kept apart."""

import re
import runpy
import subprocess
import sys
from typing import Annotated

import pytest
from fastapi import Depends, HTTPException

from fastapi_mcp_server import CatalogItem, McpRouter, RateLimit, ToolResult
from fastapi_mcp_server.auth import Identity
from fastapi_mcp_server.client import McpServerConfig
from fastapi_mcp_server.testing import AsyncMcpTestClient
from tests.support.apps import app_of
from tests.support.gateway import bearer, gateway_to, names, user
from tests.support.servers import ROOT

pytestmark = pytest.mark.anyio


async def key_of(caller: Annotated[Identity, Depends(user)]):
    if caller.subject == "eve":
        raise HTTPException(403, "Connect your account first.")
    return f"key-of-{caller.subject}"


async def test_each_caller_has_credentials_a_session_and_a_catalog_of_their_own(upstream):
    app = gateway_to(upstream.url, mode="legacy", router={"auth": user}, credentials=key_of)[1]
    async with AsyncMcpTestClient(app) as client:
        seen = {}
        for name in ("ann", "bob"):
            client.headers = {**bearer(name), "Cookie": "session=1"}
            assert (await client.call_tool("seen")).structured["headers"]["authorization"] == "[hidden]"
            seen[name] = upstream.headers
            assert seen[name]["authorization"] == f"Bearer key-of-{name}"
            assert "cookie" not in seen[name]
            assert ("only_ann" in await names(client)) == (name == "ann")
        assert (await client.call_tool("only_ann")).error["message"] == "Unknown tool: 'only_ann'."
        assert seen["ann"]["mcp-session-id"] != seen["bob"]["mcp-session-id"]
        client.headers = bearer("eve")
        assert await names(client) == []
        assert (await client.call_tool("seen")).text == "Connect your account first."


async def test_the_callers_own_token_is_never_passed_on(upstream, caplog):
    async with AsyncMcpTestClient(gateway_to(upstream.url, router={"auth": user})[1], headers=bearer("ann")) as client:
        assert "authorization" not in (await client.call_tool("seen")).structured["headers"]
    app = gateway_to(upstream.url, router={"auth": user}, credentials=lambda: "ann")[1]
    async with AsyncMcpTestClient(app, headers=bearer("ann")) as client:
        assert (await client.call_tool("seen")).is_error
    assert "the caller's own token" in caplog.text


async def test_scopes_visibility_rate_limits_interceptors_and_the_sanitizer_apply(upstream):
    async def visible(item: CatalogItem):
        return item.name not in ("picture", "notes")

    options = {"scopes": ["crm"], "visible": visible, "rate_limit": RateLimit(1, per=3600)}
    mcp, app = gateway_to(upstream.url, router={"auth": user}, **options)
    intercepted = []

    @mcp.interceptor
    async def record(context, call_next):
        intercepted.append(context.name)
        return await call_next()

    @mcp.sanitizer
    async def redact(result, context):
        return ToolResult(result.content[0].text.replace("secret", "***"))

    async with AsyncMcpTestClient(app, headers=bearer("ann")) as client:
        assert await names(client) == await client.list_resources() == []
        assert (await client.call_tool("add")).error["data"] == {"requiredScopes": ["crm"]}
        assert (await client.read_resource("notes://topic/tea")).error["data"] == {"requiredScopes": ["crm"]}
        client.headers = bearer("ann.crm")
        assert "picture" not in await names(client)
        assert "Unknown tool" in (await client.call_tool("picture")).error["message"]
        assert "not found" in (await client.read_resource("notes://all")).error["message"]
        assert (await client.call_tool("echo.text", {"text": "a secret"})).text == "a ***"
        assert (await client.call_tool("echo.text", {"text": "again"})).error["code"] == 429
    assert intercepted == ["echo.text"]


async def test_own_tools_win_and_disabled_tools_do_not_exist(upstream):
    mcp = McpRouter()
    mcp.add_tool(lambda: "own", name="my_crm__add")
    mcp.include_server(McpServerConfig(id="my crm", url=upstream.url, enabled_tools=["add", "s*", "echo.text"]))
    mcp.include_server(McpServerConfig(id="off", url=upstream.url, enabled=False))
    async with AsyncMcpTestClient(app_of(mcp)) as client:
        assert await names(client) == ["my_crm__add", "my_crm__seen", "my_crm__echo.text"]
        assert (await client.call_tool("my_crm__add")).text == "own"
        assert "Unknown tool" in (await client.call_tool("my_crm__picture")).error["message"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"credentials": "token"}, "takes a dependency"),
        ({"credentials": lambda region: region}, "would be an argument"),
        ({"scopes": ["crm"]}, "without McpRouter"),
        ({"prefix": "a b"}, "prefix="),
        ({"max_sessions": 0}, "max_sessions"),
        ({"timeout": -1}, "timeout"),
        ({"colour": 1}, "no option 'colour'"),
    ],
)
def test_a_wrong_option_is_named(options, message):
    with pytest.raises((TypeError, ValueError), match=f"The included server 'up'.*{message}"):
        gateway_to("http://127.0.0.1:1/mcp", **options)


def test_the_client_is_imported_only_when_it_is_used():
    code = "import sys, fastapi_mcp_server as m; m.McpRouter(); print({'mcp', 'httpx2', 'yaml'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


async def test_tool_search_and_result_limits_apply(upstream):
    app = gateway_to(upstream.url, router={"tool_search": True, "max_result_chars": 1000})[1]
    async with AsyncMcpTestClient(app) as client:
        assert "add" not in await names(client)
        found = (await client.call_tool("search_tools", {"query": "add numbers"})).structured["tools"][0]
        assert (found["name"], found["read_only"], found["arguments"]) == ("add", True, "a: int, b: int")
        reply = await client.call_tool("call_read_only_tool", {"name": "add", "arguments": {"a": 1, "b": 2}})
        assert reply.structured == {"result": 3}
        assert "read_result" in (await client.call_tool("echo.text", {"text": "long " * 1000})).text


async def test_a_search_and_a_kept_result_are_the_callers_own(upstream):
    async def visible(item: CatalogItem):
        return item.name != "picture"

    router = {"auth": user, "tool_search": True, "visible": visible}
    app = gateway_to(upstream.url, router=router, credentials=key_of, scopes=["crm"], max_result_chars=1000)[1]
    async with AsyncMcpTestClient(app) as client:
        for token, expected in (("ann.crm", {"only_ann", "add"}), ("bob.crm", {"add"}), ("ann", set())):
            reply = await client.call_tool("search_tools", {"query": "ann picture add"}, headers=bearer(token))
            assert {tool["name"] for tool in reply.structured["tools"]} == expected
        echo = {"name": "echo.text", "arguments": {"text": "long " * 1000}}
        assert (await client.call_tool("call_tool", echo, headers=bearer("ann"))).error["code"] == 403
        cut = await client.call_tool("call_tool", echo, headers=bearer("ann.crm"))
        kept = {"result_id": re.search(r'result_id="(.+?)"', cut.text)[1]}
        assert "long long" in (await client.call_tool("read_result", kept, headers=bearer("ann.crm"))).text
        assert "no result" in (await client.call_tool("read_result", kept, headers=bearer("bob.crm"))).text


async def test_each_server_has_its_own_rate_limit_or_else_the_routers(upstream):
    mcp = McpRouter(rate_limit=RateLimit(1, per=3600), output_schemas=False)
    tools = {"add": {"a": 1, "b": 2}, "picture": {}, "seen": {}}
    for name in tools:
        own = {} if name == "add" else {"rate_limit": RateLimit(1, per=3600)}
        mcp.include_server(McpServerConfig(id=name, url=upstream.url, enabled_tools=[name]), prefix="", **own)
    async with AsyncMcpTestClient(app_of(mcp)) as client:
        assert ["outputSchema" in tool for tool in await client.list_tools()] == [False] * 3
        assert [(await client.call_tool(*each)).error for each in tools.items()] == [None] * 3
        assert [(await client.call_tool(*each)).error["code"] for each in tools.items()] == [429] * 3


async def test_the_manuals_example(upstream, monkeypatch):
    monkeypatch.setenv("CRM_URL", upstream.url)
    app = runpy.run_path(ROOT / "docs/examples/gateway.py")["app"]
    async with AsyncMcpTestClient(app, headers=bearer("token-of-ann")) as client:
        assert (await client.call_tool("crm__only_ann")).text == "hers"
