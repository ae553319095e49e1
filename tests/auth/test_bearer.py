"""What both kinds of bearer do as a FastAPI security scheme, on routes and on the router."""

import subprocess
import sys
from typing import Annotated

import pytest
from fastapi import Depends, FastAPI, Security, WebSocket
from fastapi.responses import Response
from fastapi.testclient import TestClient
from pydantic import BaseModel

from fastapi_mcp_server import Ask, McpContext, McpRouter
from fastapi_mcp_server.auth import Identity, IntrospectionBearer
from fastapi_mcp_server.testing import AsyncMcpTestClient
from tests.support.issuer import METADATA_URL, RESOURCE, authorization, client_of, present, public_jwk

pytestmark = pytest.mark.anyio


class Confirm(BaseModel):
    sure: bool


class Tokens:
    """A bearer of either kind, which counts its verifications."""

    def __init__(self, issuer, kind):
        self.issuer, self.verified = issuer, 0
        options = {"scopes": ["read"], "identify": self._identify}
        if kind == "jwt":
            self.bearer = issuer.bearer(keys_lifetime=0, **options)
        else:
            credentials = {"client_id": "api", "client_secret": "secret"}
            self.bearer = IntrospectionBearer(
                issuer=issuer.url, resource=RESOURCE, timeout=60, **credentials, **options
            )

    def _identify(self, claims):
        self.verified += 1
        return Identity(claims["sub"], claims["scope"].split(), claims)

    def issue(self, key="rsa", **claims):
        self.issuer.publish(public_jwk(key))
        token = self.issuer.token(key, **claims)
        self.issuer.opaque[token] = self.issuer.claims(active=True, **claims)
        return token

    def revoke_all(self):
        self.issuer.publish()
        self.issuer.opaque.clear()


@pytest.fixture(params=["jwt", "introspection"])
def tokens(issuer, request):
    return Tokens(issuer, request.param)


@pytest.fixture
def mcp(tokens):
    return McpRouter(auth=tokens.bearer, subscriptions=True)


@pytest.mark.parametrize("headers", [{}, {"authorization": "Basic YTpi"}, {"authorization": ""}])
async def test_without_a_token_the_challenge_has_no_error_and_says_where_to_log_in(tokens, headers):
    response = await present(tokens.bearer, scopes=["write"], headers=headers)
    assert response.status_code == 401
    assert response.headers["www-authenticate"] == f'Bearer scope="read write", resource_metadata="{METADATA_URL}"'


@pytest.mark.parametrize("token", [b"", b"a b", b"\xe9", b"a" * 40_000], ids=["empty", "two", "latin", "long"])
async def test_a_malformed_token_never_reaches_the_issuer(tokens, issuer, token):
    response = await present(tokens.bearer, headers={b"authorization": b"Bearer " + token})
    assert (response.status_code, issuer.requests) == (401, [])
    assert response.headers["www-authenticate"] == (
        'Bearer error="invalid_token", error_description="The token is malformed.", scope="read", '
        f'resource_metadata="{METADATA_URL}"'
    )


async def test_the_scheme_is_read_in_any_case(tokens):
    assert (await present(tokens.bearer, headers={"authorization": f"bEARER  {tokens.issue()}"})).status_code == 200


async def test_two_authorization_headers_are_a_bad_request(tokens):
    response = await present(tokens.bearer, headers=[("authorization", f"Bearer {tokens.issue()}")] * 2)
    assert response.status_code == 400
    assert 'error="invalid_request"' in response.headers["www-authenticate"]


async def test_a_token_in_the_query_is_ignored(tokens, app):
    async with AsyncMcpTestClient(app, path=f"/mcp?access_token={tokens.issue()}") as client:
        assert (await client.discover()).status_code == 401


async def test_a_missing_scope_is_a_403_that_names_all_that_is_needed(tokens):
    response = await present(tokens.bearer, tokens.issue(scope="read writer"), ["write", "read"])
    assert response.status_code == 403
    header = response.headers["www-authenticate"]
    assert header.startswith('Bearer error="insufficient_scope"')
    assert header.endswith(f'scope="read write", resource_metadata="{METADATA_URL}"')


async def test_a_request_is_verified_once_whatever_the_scope_sets(tokens, mcp, app, era):
    def reader(caller: Annotated[Identity, Security(tokens.bearer, scopes=["read"])]):
        return caller

    @app.get("/both")
    @mcp.tool
    def both(a=Depends(reader), b=Security(reader, scopes=["write"]), c=Depends(tokens.bearer, use_cache=False)) -> str:
        return f"{a.subject} {a is b is c}"

    headers = authorization(tokens.issue(scope="read write"))
    async with AsyncMcpTestClient(app, headers=headers, protocol_version=era) as client, client_of(app) as http:
        await client.discover()
        tokens.verified = 0
        assert ((await client.call_tool("both")).text, tokens.verified) == ("alice True", 1)
        assert ((await http.get("/both", headers=headers)).json(), tokens.verified) == ("alice True", 2)


async def test_one_bearer_does_not_vouch_for_another(tokens, issuer, app):
    other = issuer.bearer(audience="admin")
    app.get("/admin", dependencies=[Depends(tokens.bearer), Depends(other)])(lambda: None)
    async with client_of(app) as http:
        assert (await http.get("/admin", headers=authorization(tokens.issue()))).status_code == 401


async def test_the_handler_sees_the_token_of_this_request(tokens, mcp, app, version):
    @mcp.tool
    def serial(context: McpContext) -> str:
        return context.identity.claims["jti"]

    async with AsyncMcpTestClient(app, protocol_version=version) as client:
        for number in ("1", "2"):
            client.headers.update(authorization(tokens.issue(jti=number)))
            assert (await client.call_tool("serial")).text == number


@pytest.mark.parametrize("revoked", [False, True])
async def test_the_round_after_a_question_verifies_afresh(tokens, mcp, app, era, revoked):
    done = []

    @mcp.tool
    def delete(ask: Ask) -> None:
        done.append(ask.form("Sure?", Confirm).sure)

    def answer(question):
        if revoked:
            tokens.revoke_all()
            if client.session_id:  # There the answer is a request of its own, and the call keeps its first token.
                client.headers.update(authorization(tokens.issue("p256")))
        return {"action": "accept", "content": {"sure": True}}

    headers = authorization(tokens.issue())
    async with AsyncMcpTestClient(app, headers=headers, protocol_version=era, answer=answer) as client:
        reply = await client.call_tool("delete")
    assert done == ([] if revoked else [True])
    assert (b"invalid_token" in reply.body or "invalid_token" in reply.headers.get("www-authenticate", "")) == revoked


async def test_a_subscription_ends_when_its_token_is_no_longer_good(tokens, mcp, app):
    mcp.resource("notes://a", name="a")(lambda: "a")
    async with AsyncMcpTestClient(app, headers=authorization(tokens.issue())) as client:
        stream = await client.listen(resources=["notes://a"])
        tokens.revoke_all()
        await mcp.reauthorize_subscriptions()
        await mcp.notify_resource_updated("notes://a")
        reply = await stream.reply()
    assert "notifications/resources/updated" not in [message.get("method") for message in reply.messages]


async def test_nothing_runs_while_the_issuer_is_down(tokens, issuer, mcp, app, era):
    ran = []
    mcp.tool(name="work")(lambda: ran.append(1))
    headers = authorization(tokens.issue())
    issuer.pages.update(dict.fromkeys(["/keys", "/ask"], Response(status_code=500)))
    async with AsyncMcpTestClient(app, headers=headers, protocol_version=era) as client:
        reply = await client.call_tool("work")
    assert (reply.status_code, "retry-after" in reply.headers, ran) == (503, True, [])


async def test_an_override_replaces_the_bearer(tokens, mcp, app):
    @mcp.tool
    def who(caller=Security(tokens.bearer, scopes=["read"])) -> str:
        return caller.subject

    app.dependency_overrides[tokens.bearer] = lambda: Identity("tester", ["read"])
    async with AsyncMcpTestClient(app) as client:
        assert (await client.call_tool("who")).text == "tester"


def test_a_websocket_route_can_use_it(tokens):
    app = FastAPI()

    @app.websocket("/live")
    async def live(socket: WebSocket, caller=Depends(tokens.bearer)):
        await socket.accept()
        await socket.send_text(caller.subject)

    with TestClient(app).websocket_connect("/live", headers=authorization(tokens.issue())) as socket:
        assert socket.receive_text() == "alice"


def test_openapi_shows_the_scheme_and_each_routes_scopes(tokens, app):
    app.get("/notes", dependencies=[Security(tokens.bearer, scopes=["write"])])(lambda: None)
    document, name = app.openapi(), type(tokens.bearer).__name__
    scheme = document["components"]["securitySchemes"][name]
    assert (scheme["type"], scheme["scheme"]) == ("http", "bearer")
    assert document["paths"]["/notes"]["get"]["security"] == [{name: ["write"]}]
    assert "parameters" not in document["paths"]["/notes"]["get"]
    assert document["paths"]["/mcp"]["post"]["security"] == [{name: []}]


def test_without_the_extra_the_module_imports_and_a_bearer_names_what_is_missing():
    script = """if True:
        import sys
        sys.modules.update(jose=None, httpx2=None)
        from fastapi_mcp_server.auth import IntrospectionBearer, JwtBearer
        urls = {"issuer": "http://127.0.0.1", "resource": "http://127.0.0.1/mcp"}
        for kind, options in ((JwtBearer, {}), (IntrospectionBearer, {"client_id": "a", "client_secret": "b"})):
            try:
                kind(**urls, **options)
            except ImportError as error:
                print(error)
    """
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert "JwtBearer needs the 'jwt' extra" in output and "IntrospectionBearer needs the 'jwt' extra" in output


@pytest.mark.parametrize("scope", ["", "openid profile", "admin", "write", "openid read"])
async def test_a_token_needs_one_of_the_bearers_scopes(issuer, scope):
    response = await present(issuer.bearer(scopes=["read", "write"]), issuer.token(scope=scope))
    if scope in ("write", "openid read"):
        assert response.status_code == 200
    else:
        assert response.status_code == 403
        assert 'error="insufficient_scope"' in response.headers["www-authenticate"]
        assert 'scope="read write"' in response.headers["www-authenticate"]


async def test_keycloaks_id_token_is_not_an_access_token(issuer):
    assert (await present(issuer.bearer(), issuer.token(typ="Bearer"))).status_code == 200
    assert (await present(issuer.bearer(), issuer.token(typ="ID"))).status_code == 401
