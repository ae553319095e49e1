"""The manual's examples."""

import runpy
from urllib.parse import urlsplit

import httpx2
import pytest

from fastapi_mcp_server.auth import Upstream
from tests.support.login import answer_of, build, query_of
from tests.support.oidc import run_oidc_provider
from tests.support.servers import ROOT

LOCAL = "http://127.0.0.1:8000"


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def load(name, **env):
        for variable, value in env.items():
            monkeypatch.setenv(variable, value)
        return runpy.run_path(str(ROOT / f"docs/examples/login_{name}.py"))

    return load


def test_a_password_leads_to_the_apps_own_get_current_user(load, visit):
    example = load("password", SECRET_KEY="k" * 32, ADA_PASSWORD="right")
    host = visit(example["app"], LOCAL, resource=f"{LOCAL}/mcp")
    assert host.decide(host.authorize(), username="nobody", password="wrong").status_code == 400
    tokens = host.exchange(answer_of(host.decide(host.authorize(), username="ada", password="right"))["code"]).json()
    assert "Buy milk." in host.text(tokens, "list_notes")
    example["USERS"]["ada"].disabled = True
    assert host.call(tokens, "list_notes").status_code == 401
    assert "This account has no access" in host.decide(host.authorize(), username="ada", password="right").text


def test_a_session_leads_to_a_grant_that_its_user_can_end(load, visit):
    example = load("session")
    host = visit(example["app"], LOCAL, resource=f"{LOCAL}/mcp")
    page = host.http.get(host.authorize(scope="notes:write").headers["location"], follow_redirects=True)
    tokens = host.exchange(answer_of(host.decide(page))["code"]).json()
    assert host.text(tokens, "add_note", text="Hi") == "Noted for ada: Hi"
    [grant] = host.http.portal.call(example["login"].grants, "ada")
    host.decide(host.http.get("/oauth/connections"), "disconnect", grant=grant.id)
    assert host.call(tokens, "add_note", text="Hi").status_code == 401


def test_a_template_takes_the_place_of_the_page(load, serve):
    host = serve(consent_page=load("page")["consent_page"])
    host.register(client_name="<b>")
    assert "<h1>Allow &lt;b&gt;, at host.example?</h1>" in host.authorize().text
    assert host.allow("scope:read")["scope"] == "read"


@pytest.fixture(scope="module")
def oidc():
    with run_oidc_provider() as provider:
        yield provider


def through_the_provider(host, oidc, away=None, **changes):
    """What the client is told after Alice has logged in there. `changes` alter the request to the provider."""
    location = httpx2.URL((away or host.decide(host.authorize())).headers["location"]).copy_merge_params(changes)
    with httpx2.Client(base_url=oidc.issuer, verify=False, trust_env=False, timeout=60) as browser:
        while urlsplit(str(location)).path != "/oauth/callback":
            location = browser.get(location).headers["location"]
    return query_of(location)


def test_a_login_at_an_openid_provider_is_mapped_or_refused(load, visit, oidc):
    settings = {"ISSUER": oidc.issuer, "CLIENT_ID": "login", "CLIENT_SECRET": oidc.client_secret}
    example = load("upstream", MCP_URL=oidc.resource, ADA_SUB="alice", **settings)
    host = visit(example["app"], oidc.resource.removesuffix("/mcp"), resource=oidc.resource)

    def come_back(query):
        return answer_of(host.http.get("/oauth/callback", params=query))

    assert host.text(host.exchange(come_back(through_the_provider(host, oidc))["code"]).json(), "whoami") == "ada"
    injected = {**through_the_provider(host, oidc), "code": through_the_provider(host, oidc)["code"]}
    mixed_up = {**through_the_provider(host, oidc), "iss": "https://other.example"}
    for query in (injected, mixed_up, through_the_provider(host, oidc, nonce="another")):
        assert come_back(query)["error"] == "server_error"
    example["ACCOUNTS"].clear()
    assert come_back(through_the_provider(host, oidc))["error"] == "access_denied"


def test_a_login_at_an_openid_provider_opens_the_connected_apps(load, visit, oidc):
    settings = {"ISSUER": oidc.issuer, "CLIENT_ID": "login", "CLIENT_SECRET": oidc.client_secret}
    example = load("upstream", MCP_URL=oidc.resource, ADA_SUB="alice", **settings)
    host = visit(example["app"], oidc.resource.removesuffix("/mcp"), resource=oidc.resource)
    away = host.decide(host.http.get("/oauth/connections"), "switch")
    assert answer_of(away)["prompt"] == "login"
    back = host.http.get("/oauth/callback", params=through_the_provider(host, oidc, away), follow_redirects=True)
    assert "Logged in as <bdi>ada" in back.text


@pytest.mark.parametrize("suffix", ["", "/"])
def test_the_hook_gets_the_profile_and_the_issuer_must_match_exactly(store, visit, oidc, caplog, suffix):
    people = []
    upstream = Upstream(
        oidc.issuer + suffix,
        client_id="login",
        client_secret=oidc.client_secret,
        identify=lambda who: people.append(who),
    )
    app = build(store, resource=oidc.resource, upstream=upstream)
    host = visit(app, oidc.resource.removesuffix("/mcp"), resource=oidc.resource)
    if suffix:
        assert host.decide(host.authorize()).status_code == 502
        assert "does not match" in caplog.text
    else:
        host.http.get("/oauth/callback", params=through_the_provider(host, oidc))
        assert [(each.subject, each.claims["email"]) for each in people] == [
            (f"{oidc.issuer}|alice", "alice@example.com")
        ]
