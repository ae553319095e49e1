"""One test for each way in which other MCP authorization servers have been attacked."""

import html
import re

import httpx2
import pytest

from tests.support.login import (
    CALLBACK,
    CHALLENGE,
    CONFIGURED,
    ORIGIN,
    VERIFIER,
    answer_of,
    build,
    csrf_of,
    error_of,
    query_of,
)


def to_github(host):
    """The `state` that the browser carries to the provider."""
    return answer_of(host.decide(host.authorize()))["state"]


def from_github(host, state):
    return host.http.get("/oauth/callback", params={"code": "good", "state": state})


def test_consent_is_asked_every_time_and_before_the_upstream_login(serve, github_host):
    host = serve(clients=[CONFIGURED])
    for host.client_id in (None, "partner"):
        host.log_in()
        assert 'value="allow"' in host.authorize(prompt="none").text
    from_github(github_host, to_github(github_host))
    page = github_host.authorize()
    assert page.status_code == 200
    assert "https://github.com" not in page.text
    assert github_host.decide(page).headers["location"].startswith("https://github.com/login/oauth/authorize?")


def test_consent_and_the_upstream_state_are_tied_to_the_browser(host, github_host, github):
    attackers_page = host.authorize()
    cookie = attackers_page.headers["set-cookie"]
    assert re.fullmatch(r"__Host-mcp_login=\w{64}; HttpOnly; Path=/; SameSite=lax; Secure", cookie)
    host.http.cookies.delete("__Host-mcp_login")
    for _ in ("no cookie", "the victim's own cookie"):
        forged = host.decide(attackers_page)
        assert (forged.status_code, forged.headers.get("location")) == (403, None)

    lookalike = b"user=ada; \xa0" + cookie.partition(";")[0].encode()  # A browser lets any subdomain set this name.
    assert host.decide(attackers_page, headers={b"cookie": lookalike}).status_code == 403

    state, attackers_cookies = to_github(github_host), dict(github_host.http.cookies)
    github_host.http.cookies.clear()
    assert from_github(github_host, state).status_code == 400
    github_host.authorize()
    assert from_github(github_host, state).status_code == 400
    assert github.exchanges == []
    github_host.http.cookies.clear()
    github_host.http.cookies.update(attackers_cookies)
    assert "code" in answer_of(from_github(github_host, state))
    assert from_github(github_host, state).status_code == 400


def test_tokens_are_bound_to_the_mcp_url(serve, store, visit):
    host = serve(clients=[CONFIGURED])
    host.client_id = "partner"
    tokens = host.log_in()
    for other in (ORIGIN, f"{ORIGIN}/mcp2", f"{ORIGIN}/MCP", "https://other.example/mcp"):
        assert answer_of(host.authorize(resource=other))["error"] == "invalid_target"
        assert error_of(host.exchange(host.code(), resource=other)) == (400, "invalid_target")
        assert error_of(host.refresh(tokens, resource=other)) == (400, "invalid_target")
    neighbour = visit(build(store, resource=f"{ORIGIN}/admin/mcp", clients=[CONFIGURED]))
    assert (host.works(tokens), neighbour.works(tokens)) == (True, False)
    assert error_of(neighbour.refresh(tokens, client_id="partner")) == (400, "invalid_grant")


UNSAFE = [
    "javascript:alert(1)",
    "javascript://host.example/%0aalert(1)",
    "JavaScript://host.example/",
    " javascript://host.example/",
    "data:text/html,x",
    "vbscript://x",
    "x-safari-https://evil.example/",
    "file:///etc/passwd",
    "http://host.example/callback",
    "http://localhost.evil.example/callback",
    "http://localhost:80@evil.example/callback",
    "http://127.0.0.1.evil.example/",
    "https://host.example@evil.example/",
    "https://evil.example\\@host.example/",
    "https://host%2eexample/",
    "https:/evil.example",
    "https:///evil.example",
    "https://[::1/",
    "https://h\N{CYRILLIC SMALL LETTER O}st.example/",
    "https://host.example/callback/../open",
    "https://host.example/callback/%2e%2E/open",
    "https://host.example/callback/..%2fopen",
    "https://host.example/callback/..;/open",
    "https://host.example/callback#fragment",
    "https://host.example/call\nback",
    "/callback",
]


def test_the_redirect_is_checked_at_authorization_for_every_kind_of_client(serve, web):
    host = serve()
    web.document["redirect_uris"] += UNSAFE[:19]
    for uri in UNSAFE:
        assert error_of(host.register(redirect_uris=[CALLBACK, uri])) == (400, "invalid_redirect_uri"), uri
    host.register()
    for uri in [*UNSAFE, f"{CALLBACK}/more", f"{CALLBACK}?more", "https://host.example:444/callback"]:
        for client_id in (host.client_id, web.URL):
            refused = host.authorize(client_id=client_id, redirect_uri=uri)
            assert (refused.status_code, refused.headers.get("location")) == (400, None), uri
            assert "href" not in refused.text

    strict = serve(allowed_redirects=["https://claude.ai/api/mcp/auth_callback", "https://chatgpt.com/connector/*"])
    for client_id in (host.client_id, web.URL):
        assert "does not allow" in strict.authorize(client_id=client_id).text
    for uri in (CALLBACK, "https://chatgpt.com/connectors", "https://chatgpt.com/connector/../open"):
        assert error_of(strict.register(redirect_uris=[uri])) == (400, "invalid_redirect_uri")
    strict.redirect_uri = "https://chatgpt.com/connector/oauth/1"
    kept = strict.register(redirect_uris=[CALLBACK, strict.redirect_uri]).json()["redirect_uris"]
    assert kept == [strict.redirect_uri]
    assert strict.works(strict.log_in())


def test_s256_is_always_required(serve):
    host = serve(clients=[{**CONFIGURED, "client_secret": "s" * 32}])
    host.client_id = "partner"
    for changes in (
        {"code_challenge": None, "code_challenge_method": None},
        {"code_challenge": None},
        {"code_challenge": "short"},
        {"code_challenge_method": None},
        {"code_challenge": VERIFIER, "code_challenge_method": "plain"},
    ):
        assert answer_of(host.authorize(**changes))["error"] == "invalid_request"
    code, secret = host.code(), {"client_secret": "s" * 32}
    assert error_of(host.exchange(code, code_verifier=None, **secret)) == (400, "invalid_request")
    for verifier in (CHALLENGE, "w" * 43, "é" * 43):
        assert error_of(host.exchange(code, code_verifier=verifier, **secret)) == (400, "invalid_grant")
    assert host.exchange(code, **secret).status_code == 200


def test_whatever_a_client_supplies_is_text_on_the_page(serve):
    host, markup = serve(password=lambda username, password: None), "\"'><img src=x onerror=alert(1)>"
    host.redirect_uri = "https://host.example/'onclick='alert(1)"
    host.register(client_name=f"{markup}\N{RIGHT-TO-LEFT OVERRIDE}\n" + "x" * 500, logo_uri="https://host.example/x")
    page = host.authorize(state=markup)
    again = host.decide(page, username=markup, password="wrong")
    errors = [host.authorize(state=markup, **{name: markup}) for name in ("response_type", "scope", "client_id")]
    for shown in (page, again, *errors):
        assert not re.search("<img|'onclick|\N{RIGHT-TO-LEFT OVERRIDE}|x{100}", shown.text)
        assert "default-src 'none'" in shown.headers["content-security-policy"]
    assert (html.unescape(page.text).count(markup), html.unescape(again.text).count(markup)) == (1, 2)


def test_only_our_own_access_tokens_are_issued_and_accepted(github_host, github, tmp_path):
    back = from_github(github_host, to_github(github_host))
    code = answer_of(back)["code"]
    response = github_host.exchange(code)
    tokens = response.json()
    stored = b"".join(path.read_bytes() for path in tmp_path.iterdir()).decode("latin-1")
    assert "https://github.com|42" in stored
    assert github.TOKEN not in back.headers["location"] + response.text + stored
    assert github_host.works(tokens)
    for other in (github.TOKEN, code, tokens["refresh_token"], tokens["refresh_token"].replace("mcpr", "mcpa")):
        assert not github_host.works({"access_token": other})
    assert error_of(github_host.refresh({"refresh_token": tokens["access_token"]})) == (400, "invalid_grant")


NOT_PUBLIC = """
127.0.0.1 10.1.2.3 172.16.0.1 192.168.0.1 169.254.169.254 100.100.100.200 168.63.129.16 192.0.0.192 0.0.0.0 224.0.0.1
255.255.255.255 198.18.0.1 ::1 :: fe80::1 fd00:ec2::254 fec0::1 ff0e::1 ::ffff:10.0.0.1 ::10.0.0.1 ::ffff:0:10.0.0.1
64:ff9b::10.0.0.1 64:ff9b::169.254.169.254 64:ff9b:1::a00:1 2002:a00:1::1 2001:0:4136:e378:8000:63bf:f5ff:fffe
"""


def test_documents_come_from_public_addresses_only_pinned_and_bounded(host, web):
    for address in NOT_PUBLIC.split():
        web.addresses = [web.ADDRESS, address]
        assert host.authorize(client_id=web.URL).status_code == 400, address
    web.addresses = [web.ADDRESS]
    for name in ("10.0.0.1", "[::1]", "2130706433", "0x7f.0x1", "localhost", "app.localhost", "intranet"):
        assert host.authorize(client_id=f"https://{name}/client.json").status_code == 400, name
    assert web.requests == []

    web.headers = {"cache-control": "no-store"}
    for address in (web.ADDRESS, "2606:2800:220:1::1", f"64:ff9b::{web.ADDRESS}"):
        web.addresses, web.lookups, web.requests = [address], [], []
        assert host.authorize(client_id=web.URL).status_code == 200
        [request] = web.requests
        assert (web.lookups, request.url.host) == (["host.example"], address)
        assert (request.headers["host"], request.extensions["sni_hostname"]) == ("host.example", "host.example")

    async def endless():
        while True:
            yield b" " * 1000

    for response in (httpx2.Response(302, headers={"location": "/other"}), httpx2.Response(200, content=endless())):

        async def respond(request, response=response):
            return response

        web.respond, web.requests = respond, []
        assert "could not be fetched" in host.authorize(client_id=web.URL).text
        assert len(web.requests) == 1


def test_upstream_users_are_told_apart_by_issuer_and_subject_not_by_email(github_host, github):
    subjects = []
    for changes in ({}, {"id": 43}, {"id": 42, "login": "renamed", "email": "new@example.com"}):
        github.profile |= changes
        code = answer_of(from_github(github_host, to_github(github_host)))["code"]
        subjects.append(github_host.me(github_host.exchange(code).json()).json()["subject"])
    assert subjects == ["https://github.com|42", "https://github.com|43", "https://github.com|42"]


def test_a_bad_request_is_no_open_redirect(host):
    page = host.authorize(response_type="token")
    assert (page.status_code, page.headers.get("location")) == (400, None)
    link = html.unescape(re.search(r'<a href="(.+?)">Return to host.example</a>', page.text)[1])
    assert (query_of(link)["error"], query_of(link)["iss"]) == ("unsupported_response_type", ORIGIN)


@pytest.mark.parametrize("forgery", ["another request", "another user", "another site", "no token", "a link"])
def test_consent_holds_only_for_the_page_that_was_shown(host, forgery):
    page = host.authorize(scope="read")
    if forgery == "another user":
        host.browse_as("bob")
    target = host.authorize(scope="write") if forgery == "another request" else page
    token = "" if forgery == "no token" else csrf_of(page)
    if forgery == "a link":
        response = host.authorize(scope="read", csrf_token=token, decision="allow")
    else:
        site = "same-site" if forgery == "another site" else "same-origin"
        response = host.decide(target, csrf_token=token, headers={"sec-fetch-site": site})
    assert response.status_code == (200 if forgery == "a link" else 403)
    assert "code" in answer_of(host.decide(response))


def test_no_page_can_be_framed_or_cached(serve):
    own = serve(consent_page=lambda consent: "<p>Ours")
    for page in (serve().authorize(), own.authorize(), own.authorize(client_id="unknown")):
        assert "frame-ancestors 'none'" in page.headers["content-security-policy"]
        assert (page.headers["x-frame-options"], page.headers["cache-control"]) == ("DENY", "no-store")
