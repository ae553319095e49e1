import asyncio
import runpy
import stat
import time

import pytest
from fastapi import Header, HTTPException
from fastapi.responses import Response

from fastapi_mcp_server.client import McpAuthRequired, McpClient, McpServerConfig, McpToolset, OAuth
from tests.support.client import build, text
from tests.support.oidc import oidc, open_browser, run_oidc_provider  # noqa: F401
from tests.support.servers import ROOT, serve_in_thread

pytestmark = pytest.mark.anyio


class Notes:
    """The manual's OAuth example, behind a gate that can refuse the tokens seen so far."""

    def __init__(self, provider, app):
        self.provider, self.url, self.app = provider, provider.resource, app
        self.seen, self.refused = set(), set()

    async def __call__(self, scope, receive, send):
        token = dict(scope.get("headers", ())).get(b"authorization")
        if token in self.refused:
            refusal = Response(status_code=401, headers={"WWW-Authenticate": 'Bearer error="invalid_token"'})
            return await refusal(scope, receive, send)
        self.seen |= {token} - {None}
        return await self.app(scope, receive, send)


@pytest.fixture
def notes(oidc, monkeypatch):  # noqa: F811
    monkeypatch.setenv("ISSUER", oidc.issuer)
    monkeypatch.setenv("MCP_URL", oidc.resource)
    notes = Notes(oidc, runpy.run_path(str(ROOT / "docs/examples/oauth.py"))["app"])
    with serve_in_thread(notes, port=oidc.port):
        yield notes


@pytest.mark.parametrize("options", [{}, {"auth": "wrong"}, {"headers": {"Authorization": "Bearer wrong"}}])
async def test_a_challenge_says_where_to_log_in(notes, mode, options):
    with pytest.raises(McpAuthRequired) as caught:
        async with McpClient(notes.url, mode=mode, **options):
            pass
    assert caught.value.metadata_url.endswith("/.well-known/oauth-protected-resource/mcp")
    assert caught.value.scope == "read"


@pytest.mark.parametrize("as_header", [True, False])
async def test_a_missing_scope_is_named_and_the_client_goes_on(notes, as_header):
    token = (await notes.provider.log_in("read"))["access_token"]
    options = {"headers": {"Authorization": f"Bearer {token}"}} if as_header else {"auth": token}
    async with McpClient(notes.url, **options) as client:
        with pytest.raises(McpAuthRequired) as caught:
            await client.call_tool("write_note", {"text": "Tea."})
        assert "write" in caught.value.scope.split()
        assert text(await client.call_tool("read_note")) == "alice has no note."


async def test_a_token_callback_is_asked_for_each_request(connect):
    def auth(authorization: str = Header()):
        if not authorization.startswith("Bearer "):
            raise HTTPException(401)
        return authorization

    app, mcp = build(auth=auth)

    @mcp.tool
    def who(authorization: str = Header()) -> str:
        return authorization

    tokens = ["first"]
    async with connect(app, auth=lambda: tokens[-1]) as client:
        tokens.append("second")
        assert text(await client.call_tool("who")) == "Bearer second"


async def test_a_login_steps_up_is_kept_in_a_private_file_and_is_refreshed_once(notes, mode, tmp_path):
    async with open_browser() as browser:
        async with McpClient(notes.url, mode=mode, auth=OAuth("Test", store=tmp_path, open_url=browser.open)) as client:
            assert not (await client.call_tool("write_note", {"text": "Tea."})).is_error
        assert len(browser.logins) == 2
        assert [stat.S_IMODE(file.stat().st_mode) for file in tmp_path.iterdir()] == [0o600]

        async with McpClient(notes.url, mode=mode, auth=OAuth("Test", store=tmp_path, open_url=browser.open)) as client:
            notes.refused = set(notes.seen)
            results = await asyncio.gather(*(client.call_tool("read_note") for _ in range(8)))
        assert {text(result) for result in results} == {"Tea."}
        assert len(notes.seen - notes.refused) == 1
        assert len(browser.logins) == 2


async def test_a_toolset_logs_in_or_says_that_it_must(notes):
    kinds = {"anonymous": "none", "given": "token", "user": "oauth"}
    servers = [McpServerConfig(id=id_, url=notes.url, auth=auth) for id_, auth in kinds.items()]
    tokens = {"given": (await notes.provider.log_in("read"))["access_token"]}
    async with (
        open_browser() as browser,
        McpToolset(servers, tokens=tokens, oauth=OAuth("Test", open_url=browser.open), timeout=60) as toolset,
    ):
        assert text(await toolset.call_tool("user__read_note")) == "alice has no note."
        await toolset.list_tools()
        assert [status.state for status in toolset.status.values()] == ["auth_required", "ready", "ready"]


async def test_a_token_that_the_clock_has_expired_is_refreshed_once_before_it_is_sent(notes):
    async with open_browser() as browser:
        oauth = OAuth("Test", open_url=browser.open)
        async with McpClient(notes.url, auth=oauth) as client:
            login = oauth.for_server(notes.url)
            # The server would still take the token, so only the client's clock can cause a refresh.
            past = {"issued_at": time.time() - 3601, "expires_at": time.time() - 1}
            await login.set_tokens((await login.get_tokens()).model_copy(update=past))
            old, notes.seen = notes.seen, set()
            results = await asyncio.gather(*(client.call_tool("read_note") for _ in range(8)))
    assert not any(result.is_error for result in results)
    assert len(notes.seen) == 1 and notes.seen.isdisjoint(old)
    assert len(browser.logins) == 1


async def test_a_server_that_moves_to_another_issuer_gets_a_new_registration(notes, monkeypatch):
    monkeypatch.setattr("tests.support.oidc.free_port", lambda: notes.provider.port)
    with run_oidc_provider() as other:
        async with open_browser() as browser, McpClient(notes.url, auth=OAuth("Test", open_url=browser.open)) as client:
            monkeypatch.setenv("ISSUER", other.issuer)
            notes.app = runpy.run_path(str(ROOT / "docs/examples/oauth.py"))["app"]
            assert not (await client.call_tool("read_note")).is_error
    before, after = browser.logins
    assert before["client_id"] != after["client_id"]
