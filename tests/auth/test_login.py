"""The manual's example against a real authorization server, with the official client."""

import runpy

import httpx2
import pytest
from mcp import Client
from mcp.client.oauth import BrowserAuth

from fastapi_mcp_server.auth import IntrospectionBearer
from fastapi_mcp_server.testing import AsyncMcpTestClient
from tests.support.issuer import assert_refused, authorization, present
from tests.support.oidc import open_browser, run_oidc_provider
from tests.support.servers import ROOT, serve_in_thread

pytestmark = [pytest.mark.anyio, pytest.mark.slow]


@pytest.fixture
def app(oidc, monkeypatch):
    monkeypatch.setenv("ISSUER", oidc.issuer)
    monkeypatch.setenv("MCP_URL", oidc.resource)
    return runpy.run_path(str(ROOT / "docs/examples/oauth.py"))["app"]


@pytest.fixture
async def http(app, oidc):
    with serve_in_thread(app, port=oidc.port) as url:
        async with httpx2.AsyncClient(base_url=url, timeout=60) as http:
            yield http


@pytest.mark.parametrize("mode", ["legacy", "auto"])
async def test_the_official_client_goes_from_a_bare_401_to_a_call_and_steps_up(oidc, http, mode):
    assert (await http.post("/mcp", json={})).status_code == 401
    async with open_browser() as browser:
        auth = BrowserAuth("Notes test", open_url=browser.open)
        async with Client(oidc.resource, auth=auth, mode=mode) as client:
            assert [tool.name for tool in (await client.list_tools()).tools] == ["read_note", "write_note"]
            assert (await client.call_tool("read_note")).content[0].text == "alice has no note."
            [login] = browser.logins
            assert (login["code_challenge_method"], login["resource"]) == ("S256", oidc.resource)
            assert {"read", "write"} & set(login["scope"].split()) == {"read"}

            assert not (await client.call_tool("write_note", {"text": "Buy milk."})).is_error
            [_, step_up] = browser.logins
            assert {"read", "write"} <= set(step_up["scope"].split())
            assert (await client.call_tool("read_note")).content[0].text == "Buy milk."

        token = await auth.for_server(oidc.resource).get_access_token()
    assert (await http.get("/note", headers=authorization(token))).json() == "Buy milk."


@pytest.mark.parametrize("ours", [True, False])
async def test_only_a_token_for_this_audience_opens_the_route_and_the_tool(oidc, app, http, era, ours):
    tokens = await oidc.log_in("read write", oidc.resource if ours else oidc.other_resource)
    headers = authorization(tokens["access_token"])
    async with AsyncMcpTestClient(app, headers=headers, protocol_version=era) as client:
        replies = [await client.call_tool("read_note"), await http.get("/note", headers=headers)]
    for reply in replies:
        assert reply.status_code == (200 if ours else 401)
        assert ours or "another audience" in reply.headers["www-authenticate"]


async def test_an_id_token_is_no_access_token(oidc, http):
    tokens = await oidc.log_in("openid read")
    assert (await http.get("/note", headers=authorization(tokens["id_token"]))).status_code == 401


async def test_an_opaque_token_works_until_it_is_revoked(oidc):
    signed = await oidc.log_in("read")
    with run_oidc_provider("opaque") as provider:
        bearer = IntrospectionBearer(
            issuer=provider.issuer,
            resource=provider.resource,
            client_id=provider.client_id,
            client_secret=provider.client_secret,
            timeout=60,
        )
        tokens = await provider.log_in("read")
        caller = (await present(bearer, tokens["access_token"], ["read"])).json()
        assert (caller["subject"], caller["scopes"]) == ("alice", ["read"])

        other = await provider.log_in("read", provider.other_resource)
        await assert_refused(bearer, other["access_token"], "another audience")
        await assert_refused(bearer, signed["access_token"], "not active")
        await provider.revoke(tokens)
        await assert_refused(bearer, tokens["access_token"], "not active")
