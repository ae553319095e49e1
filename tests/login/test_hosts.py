"""What hosts need. Their requests are rebuilt from their documentation and from server authors' reports."""

from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest
from fastapi import APIRouter, Depends, FastAPI, HTTPException
from fastapi.responses import PlainTextResponse

from tests.support.login import CALLBACK, ORIGIN, answer_of, build, check_password, error_of

CODE_AND_REFRESH = ["authorization_code", "refresh_token"]
CURSOR = [
    "cursor://anysphere.cursor-mcp/oauth/callback",
    "https://www.cursor.com/agents/mcp/oauth/callback",
    "http://localhost:8787/callback",
]
VS_CODE = ["https://insiders.vscode.dev/redirect", "https://vscode.dev/redirect", "http://127.0.0.1:33418/"]
# Each host's metadata, and the redirect URIs that it then uses, if they differ from those that it lists.
HOSTS = {
    "Claude.ai": {
        "redirect_uris": ["https://claude.ai/api/mcp/auth_callback"],
        "grant_types": [*CODE_AND_REFRESH, "urn:ietf:params:oauth:grant-type:jwt-bearer"],
        "registers_with": {"token_endpoint_auth_method": "client_secret_post", "scope": "claudeai"},
    },
    "Claude Code": {
        "redirect_uris": ["http://localhost/callback", "http://127.0.0.1/callback"],
        "uses": ["http://localhost:51234/callback", "http://127.0.0.1:3118/callback"],
    },
    "ChatGPT": {
        "redirect_uris": [
            "https://chatgpt.com/connector_platform_oauth_redirect",
            "https://chatgpt.com/connector/oauth/AbC-12_x",
        ],
        "token_endpoint_auth_method": "private_key_jwt",
        "token_endpoint_auth_methods_supported": ["none", "private_key_jwt"],
        "jwks_uri": "https://chatgpt.com/oauth/jwks.json",
    },
    "Cursor": {"redirect_uris": CURSOR, "token_endpoint_auth_method": "none"},
    "VS Code": {
        "redirect_uris": VS_CODE,
        "grant_types": [*CODE_AND_REFRESH, "urn:ietf:params:oauth:grant-type:device_code"],
        "application_type": "native",
        "uses": [*VS_CODE, "http://127.0.0.1:59656/", "http://127.0.0.1:33418"],
    },
}


@pytest.mark.parametrize("name", HOSTS)
def test_each_host_registers_or_names_its_document_and_logs_in(host, web, name):
    metadata = {"client_name": name, "response_types": ["code"], **HOSTS[name]}
    used, more = metadata.pop("uses", metadata["redirect_uris"]), metadata.pop("registers_with", {})
    web.document = {**metadata, "client_id": web.URL}
    registered = host.register(**metadata, **more)
    method = more.get("token_endpoint_auth_method", "none")
    assert (registered.status_code, registered.json()["token_endpoint_auth_method"]) == (201, method)
    for client_id, secret in ((host.client_id, registered.json().get("client_secret")), (web.URL, None)):
        host.client_id = client_id
        for host.redirect_uri in used:
            back = host.decide(host.authorize(scope="read offline_access"))
            assert back.headers["location"].startswith(f"{host.redirect_uri}?code=")
            tokens = host.exchange(answer_of(back)["code"], client_secret=secret).json()
            tokens = host.refresh(tokens, client_secret=secret).json()
            assert host.text(tokens, "whoami") == "ada read"


@pytest.mark.parametrize("method", ["client_secret_basic", "client_secret_post"])
def test_a_host_that_registers_for_a_secret_gets_one_and_needs_it(host, method):
    registered = host.register(token_endpoint_auth_method=method).json()
    assert registered["client_secret_expires_at"] == 0
    code = host.code()
    for wrong in ({}, {"client_secret": "wrong"}):
        assert error_of(host.exchange(code, **wrong)) == (401, "invalid_client")
    assert host.works(host.exchange(code, auth=(host.client_id, registered["client_secret"])).json())


def test_a_host_that_was_given_a_url_with_a_query_logs_in(host):
    host.resource += "?branch=harbour"
    assert host.works(host.refresh(host.log_in(), resource=host.resource).json())
    assert error_of(host.exchange(host.code(), resource=f"{ORIGIN}/other?/mcp")) == (400, "invalid_target")


@pytest.mark.parametrize("kind", ["route", "mount", "router"])
def test_an_app_that_ends_in_a_catch_all_needs_no_more_than_the_includes(store, visit, kind):
    inner, app = build(store), FastAPI()
    front_end = APIRouter() if kind == "router" else app
    if kind == "mount":
        app.include_router(inner.state.mcp)
        app.mount("/", PlainTextResponse("front end"))
    else:
        front_end.get("/{page:path}", response_class=PlainTextResponse)(lambda page: "front end")
        app.include_router(front_end if kind == "router" else APIRouter())
        app.include_router(inner.state.mcp)
    app.include_router(inner.state.login)
    for host in (visit(app), visit(app)):
        assert host.http.get("/.well-known/oauth-authorization-server").json()["issuer"] == ORIGIN
        assert host.http.get("/.well-known/oauth-protected-resource/mcp").json()["authorization_servers"] == [ORIGIN]
        assert host.text(host.log_in(), "whoami") == "ada read write"
        assert "Connected apps" in host.http.get("/oauth/connections").text
        assert host.http.get("/oauth/other").text == "front end"


def test_the_consent_form_is_answered_with_303(serve):
    host = serve(password=check_password)
    for decision in ("allow", "deny"):
        assert host.decide(host.authorize(), decision, username="ada", password="right").status_code == 303


@pytest.mark.parametrize("name", ["localhost", "127.0.0.1", "[::1]"])
def test_only_the_port_of_a_loopback_redirect_may_differ(host, name):
    host.register(redirect_uris=[f"http://{name}:1234/callback"])
    for host.redirect_uri in (f"http://{name}:4321/callback", f"http://{name}/callback"):
        assert host.works(host.log_in())
    for other in (
        f"http://{name}:1234/other",
        f"https://{name}:4321/callback",
        f"http://{name}:1.evil.example/callback",
    ):
        assert host.authorize(redirect_uri=other).status_code == 400


def test_unknown_grant_types_are_dropped_and_the_plural_auth_methods_are_read(host, web):
    assert host.register(**HOSTS["VS Code"]).json()["grant_types"] == CODE_AND_REFRESH
    web.document["token_endpoint_auth_method"] = "private_key_jwt"
    assert "authentication method none" in host.authorize(client_id=web.URL).text
    web.document["token_endpoint_auth_methods_supported"] = ["private_key_jwt", "none"]
    assert host.authorize(client_id=web.URL).status_code == 200


def test_racing_refreshes_all_work_and_later_reuse_revokes_the_family(host, wait):
    first = host.log_in()
    with ThreadPoolExecutor(8) as pool:
        racers = list(pool.map(lambda _: host.refresh(first).raise_for_status().json(), range(8)))
    assert all(map(host.works, racers))
    wait(3000)
    successors = [host.refresh(tokens).raise_for_status().json() for tokens in racers]
    assert all(map(host.works, successors))
    assert error_of(host.refresh(first)) == (400, "invalid_grant")
    assert not any(map(host.works, successors))
    assert error_of(host.refresh(successors[0])) == (400, "invalid_grant")


@pytest.mark.parametrize("scope", ["read", "read offline_access"])
def test_a_refresh_token_comes_with_or_without_offline_access(host, scope):
    tokens = host.log_in(scope=scope)
    assert host.refresh(tokens, scope=scope).json()["scope"] == tokens["scope"] == scope


def test_a_refresh_without_resource_inherits_that_of_the_grant(host):
    assert host.text(host.refresh(host.log_in(), resource=None).json(), "whoami") == "ada read write"


@pytest.mark.parametrize("issuer", [None, f"{ORIGIN}/"])
def test_every_redirect_has_the_iss_of_the_metadata(serve, issuer):
    host = serve(issuer=issuer)
    host.redirect_uri = "http://localhost/callback?kept=1"
    metadata = host.http.get("/.well-known/oauth-authorization-server").json()
    resource = host.http.get("/.well-known/oauth-protected-resource/mcp").json()
    assert [metadata["issuer"]] == resource["authorization_servers"] == [issuer or ORIGIN]
    assert metadata["authorization_response_iss_parameter_supported"] is True
    responses = host.decide(host.authorize()), host.decide(host.authorize(), "deny"), host.authorize(resource="x")
    answers = list(map(answer_of, responses))
    assert [answer.get("error") for answer in answers] == [None, "access_denied", "invalid_target"]
    assert {(each["iss"], each["state"], each["kept"]) for each in answers} == {
        (issuer or ORIGIN, "a state & more", "1")
    }


def test_a_document_that_cannot_be_fetched_can_be_configured_or_documents_turned_off(serve, web):
    async def forbid(request):
        return httpx2.Response(403)

    web.respond = forbid
    assert serve().authorize(client_id=web.URL).status_code == 400
    web.requests.clear()
    configured, without = serve(clients=[web.document]), serve(client_documents=False)
    configured.client_id = web.URL
    assert configured.works(configured.log_in())
    assert "not registered" in without.authorize(client_id=web.URL).text
    assert not without.http.get("/.well-known/oauth-authorization-server").json()[
        "client_id_metadata_document_supported"
    ]
    assert web.requests == []


def test_no_form_action_and_many_open_pages_share_one_small_cookie(host):
    host.register(redirect_uris=CURSOR)
    pages = [host.authorize(redirect_uri=CURSOR[0], state=str(number)) for number in range(20)]
    assert "form-action" not in pages[0].headers["content-security-policy"]
    [cookie] = {page.headers["set-cookie"] for page in pages}
    assert len(cookie) < 200
    assert [answer_of(host.decide(page))["state"] for page in pages] == [str(number) for number in range(20)]


def test_each_step_may_reach_another_worker_and_no_limit_counts_by_address(serve):
    one, other = serve(password=check_password), serve(password=check_password)
    for number in range(25):  # Bystanders at the same address.
        assert one.register().status_code == 201
        assert one.refresh({"refresh_token": "wrong"}).status_code == 400
        assert one.decide(one.authorize(), username=f"user{number}", password="wrong").status_code == 400
    other.client_id = one.client_id
    page = other.authorize()
    one.http.cookies = other.http.cookies
    tokens = other.exchange(answer_of(one.decide(page, username="ada", password="right"))["code"]).json()
    assert one.works(tokens)
    assert other.post("revoke", token=one.refresh(tokens).json()["refresh_token"]).status_code == 200
    assert not one.works(tokens)


def refuse():
    raise HTTPException(418)


@pytest.mark.parametrize("place", ["prefix", "nested router", "mount", "root"])
def test_metadata_is_at_the_origin_wherever_the_router_is(store, visit, place):
    prefix, path = ("", "") if place == "root" else ("/v1", "/oauth")
    inner = build(store, resource=f"{ORIGIN}{prefix}/mcp", issuer=ORIGIN + prefix, path=path)
    login, app = inner.state.login, FastAPI(dependencies=[Depends(refuse)])
    if place == "mount":
        app.include_router(login.metadata_router)
        app.mount(prefix, inner)
    elif place == "nested router":
        (router := APIRouter(prefix=prefix)).include_router(login, prefix="")
        app.include_router(router)
    else:
        app.include_router(login, prefix=prefix)
    host = visit(app, resource=f"{ORIGIN}{prefix}/mcp", endpoints=prefix + path)
    metadata = host.http.get(f"/.well-known/oauth-authorization-server{prefix}").json()
    assert metadata["authorization_endpoint"] == f"{ORIGIN}{prefix}{path}/authorize"
    assert host.log_in(redirect_uri=CALLBACK)["token_type"] == "Bearer"


def test_a_client_in_a_web_page_can_call_the_endpoints_but_not_read_the_consent_page(host):
    for path in ("/.well-known/oauth-authorization-server", "/oauth/token", "/oauth/register", "/oauth/revoke"):
        assert host.http.options(path).headers["access-control-allow-origin"] == "*"
    assert host.post("token").headers["access-control-allow-origin"] == "*"
    assert "access-control-allow-origin" not in host.authorize().headers
