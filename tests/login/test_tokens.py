"""Codes, tokens and clients at the token, revocation and registration endpoints."""

import asyncio
import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote_plus

import httpx2
import pytest

from fastapi_mcp_server._features.login import clients, documents
from tests.support.login import CALLBACK, CONFIGURED, ORIGIN, RESOURCE, SECRET, answer_of, error_of

DAY = 24 * 3600
INVALID_GRANT, INVALID_CLIENT = (400, "invalid_grant"), (401, "invalid_client")


def test_a_host_without_a_token_is_told_where_to_log_in(serve):
    challenge = serve(default_scopes=["read"]).http.post("/mcp", json={}).headers["www-authenticate"]
    assert challenge == f'Bearer scope="read", resource_metadata="{ORIGIN}/.well-known/oauth-protected-resource/mcp"'


def test_a_code_that_is_used_twice_revokes_its_tokens(host):
    code = host.code()
    response = host.exchange(code)
    assert response.headers["cache-control"] == "no-store"
    assert error_of(host.exchange(code, code_verifier="w" * 43)) == INVALID_GRANT
    assert host.works(response.json())  # Whoever only saw the code can revoke nothing.
    assert error_of(host.exchange(code)) == INVALID_GRANT
    assert not host.works(response.json())


def test_a_code_is_for_one_client_and_redirect_and_expires(host, wait):
    other = host.register().json()["client_id"]
    host.register(redirect_uris=[CALLBACK, f"{CALLBACK}2"])
    code = host.code()
    assert error_of(host.exchange(code, client_id=other)) == INVALID_GRANT
    assert error_of(host.exchange(code, redirect_uri=f"{CALLBACK}2")) == INVALID_GRANT
    assert error_of(host.refresh(host.log_in(), client_id=other)) == INVALID_GRANT
    wait(121)
    assert error_of(host.exchange(code)) == INVALID_GRANT


def test_the_only_redirect_and_the_only_resource_may_be_left_out_or_spelled_loosely(host):
    for resource in (None, "HTTPS://Notes.Example/mcp/"):
        code = host.code(redirect_uri=None, resource=resource, state=None)
        assert host.works(host.exchange(code, redirect_uri=None, resource=resource).json())
    host.register(redirect_uris=[CALLBACK, f"{CALLBACK}2"])
    assert "redirect_uri is missing" in host.authorize(redirect_uri=None).text


def test_tokens_and_grants_expire(serve, wait):
    host = serve(grant_lifetime=50 * DAY, recheck=lambda grant: grant.subject)
    used, unused = host.log_in(), host.log_in()
    assert used["expires_in"] == 3600
    wait(3601)
    assert 'error="invalid_token"' in host.me(used).headers["www-authenticate"]
    for _ in range(2):
        wait(20 * DAY)
        assert host.works(used := host.refresh(used).json())
    assert error_of(host.refresh(unused)) == INVALID_GRANT
    wait(10 * DAY)
    assert error_of(host.refresh(used)) == INVALID_GRANT


@pytest.mark.parametrize(("hook", "days"), [(None, 7), ("recheck", 365), ("credential", 365)])
def test_a_grant_lasts_a_week_unless_the_app_is_asked_about_its_user(serve, wait, hook, days):
    host = serve(refresh_lifetime=400 * DAY, **({hook: lambda grant: "ada"} if hook else {}))
    tokens = host.log_in()
    wait(days * DAY - 60)
    assert host.works(tokens := host.refresh(tokens).json())
    wait(61)
    assert (host.works(tokens), error_of(host.refresh(tokens))) == (False, INVALID_GRANT)


def test_a_shorter_lifetime_ends_an_older_grant_at_its_next_refresh(serve, wait):
    host = serve(recheck=lambda grant: grant.subject)
    tokens = host.log_in()
    wait(8 * DAY)
    assert error_of(serve().refresh(tokens, client_id=host.client_id)) == INVALID_GRANT


def test_an_unknown_scope_is_refused_and_those_that_hosts_add_are_passed_over(serve):
    host = serve(default_scopes=["read"])
    host.redirect_uri = "http://localhost/callback"
    for scope in ("raed", "Read", "read wirte", "openid read,write"):
        answer = answer_of(host.authorize(scope=scope))
        assert (answer["error"], answer["error_description"].endswith("read write.")) == ("invalid_scope", True)
    assert host.text(host.log_in(scope="openid profile email claudeai"), "whoami") == "ada read"
    tokens = host.log_in(scope="openid write")
    assert host.text(tokens, "whoami") == "ada write"
    assert error_of(host.refresh(tokens, scope="wirte")) == (400, "invalid_scope")


def test_a_thief_who_refreshes_within_the_grace_period_is_still_found_out(host, wait):
    stolen = host.log_in()
    own, thiefs = host.refresh(stolen).json(), host.refresh(stolen).json()
    thiefs = host.refresh(thiefs).json()
    wait(61)
    assert error_of(host.refresh(own)) == INVALID_GRANT
    assert not host.works(thiefs)


def test_the_grace_period_is_not_renewed_by_use(host, wait):
    first = host.log_in()
    for status in (200, 200, 400):
        assert (response := host.refresh(first)).status_code == status
        assert status == 400 or host.works(response.json())
        wait(40)


@pytest.mark.parametrize("proof", ["a request", "a refresh"])
def test_a_refresh_whose_response_was_lost_can_be_repeated_until_one_is_seen_to_arrive(host, wait, proof):
    held = host.log_in()
    for _ in range(3):
        latest = host.refresh(held).raise_for_status().json()
        assert host.works(held)  # The older access token shows nothing.
        wait(600)
    assert host.works(latest) if proof == "a request" else host.refresh(latest).status_code == 200
    assert error_of(host.refresh(held)) == INVALID_GRANT
    assert not host.works(latest)


def test_knowing_a_grants_id_gives_no_way_to_revoke_it(host):
    tokens = host.log_in()
    [grant] = host.run("grants", "ada")
    assert error_of(host.refresh({"refresh_token": f"mcpr_{grant.id}_{'0' * 32}_{'0' * 64}"})) == INVALID_GRANT
    assert host.post("revoke", token=f"mcpa_{grant.id}_{'0' * 64}").status_code == 200
    assert host.works(tokens)


@pytest.mark.parametrize("kind", ["access_token", "refresh_token"])
def test_a_client_revokes_its_own_grant_with_either_token(host, kind):
    other = host.register().json()["client_id"]
    host.register()
    tokens, spared = host.log_in(), host.log_in()
    assert error_of(host.post("revoke", token=tokens[kind], client_id=other)) == INVALID_GRANT
    assert host.works(tokens)
    for _ in range(2):
        assert host.post("revoke", token=tokens[kind]).status_code == 200
    assert (host.works(tokens), host.works(spared)) == (False, True)
    assert error_of(host.refresh(tokens)) == INVALID_GRANT


def test_scopes_are_stepped_up_by_a_new_login_and_never_by_a_refresh(serve):
    host = serve(default_scopes=["read"])
    tokens = host.log_in(scope="openid")
    for scope in (None, "read write"):
        refused = host.call(host.refresh(tokens, scope=scope).json(), "write")
        assert refused.status_code == 403
        assert 'error="insufficient_scope", scope="read write"' in refused.headers["www-authenticate"]
    wider = host.log_in(scope="read write")
    narrowed = host.refresh(wider, scope="read").json()
    assert (host.text(wider, "write"), host.call(narrowed, "write").status_code) == ("written", 403)
    assert host.refresh(narrowed).json()["scope"] == "read write"


def test_a_confidential_client_needs_its_secret(serve):
    host = serve(clients=[{**CONFIGURED, "client_secret": SECRET}], registration=False)
    assert host.http.post("/oauth/register", json={}).status_code == 404
    assert "registration_endpoint" not in host.http.get("/.well-known/oauth-authorization-server").json()
    host.client_id = "partner"
    code = host.code()
    for wrong in ({}, {"client_secret": "wrong"}, {"auth": ("partner", "wrong")}):
        assert error_of(host.exchange(code, **wrong)) == INVALID_CLIENT
    tokens = host.exchange(code, client_id=None, auth=("partner", quote_plus(SECRET))).json()
    assert error_of(host.refresh(tokens)) == error_of(host.post("revoke", token=tokens["access_token"]))
    assert error_of(host.refresh(tokens)) == INVALID_CLIENT
    assert host.works(host.refresh(tokens, client_secret=SECRET).json())
    # Taken out of `clients=`, it does not become a client without a secret.
    assert error_of(serve().refresh(tokens, client_id="partner")) == INVALID_CLIENT


def test_stricter_settings_reach_earlier_logins_at_their_next_refresh(serve, host, web):
    for client_id, stricter in ((None, {"registration": False}), (web.URL, {"client_documents": False})):
        host.client_id = client_id
        tokens, client = host.log_in(), {"client_id": host.client_id}
        assert serve(**stricter).authorize(**client).status_code == 400
        assert error_of(serve(**stricter).refresh(tokens, **client)) == INVALID_CLIENT
        assert error_of(serve(allowed_redirects=[]).refresh(tokens, **client)) == INVALID_GRANT
    assert serve(scopes={"read": "Read"}).refresh(tokens, **client).json()["scope"] == "read"


def test_anonymous_registrations_are_bounded_and_expire_and_approved_ones_stay(host, wait, monkeypatch):
    monkeypatch.setattr(clients.Registration, "max_per_owner", 5)
    tokens, approved = host.log_in(), host.client_id
    flood = [host.register().json()["client_id"] for _ in range(8)]
    assert [host.authorize(client_id=each).status_code for each in flood] == [400] * 3 + [200] * 5
    wait(DAY + 1)
    assert host.authorize(client_id=flood[-1]).status_code == 400
    assert error_of(host.refresh(tokens, client_id=flood[-1])) == INVALID_CLIENT  # So that the host registers again.
    wait(400 * DAY)
    assert host.authorize(client_id=approved).status_code == 200


def test_malformed_requests_get_an_oauth_error(host):
    host.register()
    form = {"content-type": "application/x-www-form-urlencoded"}
    refresh = "grant_type=refresh_token&refresh_token=%00%ff&client_id="
    for body, headers, expected in [
        ("", form, (400, "invalid_request")),
        ('{"grant_type": "refresh_token"}', {"content-type": "application/json"}, (400, "invalid_request")),
        ("grant_type=password", form, (400, "unsupported_grant_type")),
        (f"{refresh}a&client_id=b", form, (400, "invalid_request")),
        (refresh, form, (400, "invalid_request")),
        (f"{refresh}%00%ff", form, INVALID_CLIENT),
        (refresh + host.client_id, form, INVALID_GRANT),
        (refresh, {**form, "authorization": "Basic ///"}, INVALID_CLIENT),
        (f"{refresh}a", {**form, "authorization": "Basic Yjo="}, (400, "invalid_request")),
        ("x" * 20_000, form, (413, "invalid_request")),
    ]:
        assert error_of(host.http.post("/oauth/token", content=body, headers=headers)) == expected, body[:80]
    odd = [[], {"redirect_uris": []}, {"redirect_uris": CALLBACK}, {"redirect_uris": [CALLBACK], "client_name": 1}]
    for body in ("", "[" * 5000, '{"redirect_uris": ["\\ud800"]}', *map(json.dumps, odd)):
        assert error_of(host.http.post("/oauth/register", content=body)) == (400, "invalid_client_metadata")
    assert host.http.get("/oauth/authorize?client_id=a&client_id=b").status_code == 400
    assert host.authorize(client_id="\0").status_code == 400


def test_a_registration_cannot_choose_its_id(serve):
    host = serve(clients=[CONFIGURED])
    registered = host.register(client_id="partner", client_secret=SECRET, client_name=None).json()
    assert registered["client_id"] != "partner"
    assert "client_secret" not in registered
    assert "An unnamed app" in host.authorize().text


@pytest.mark.parametrize(
    "change", [{"client_id": "https://host.example/other.json"}, {"client_name": None}, {"client_secret": "shared"}]
)
def test_a_faulty_document_is_refused_and_not_kept(host, web, change):
    good, web.document = web.document, web.document | change
    assert host.authorize(client_id=web.URL).status_code == 400
    web.document = good
    assert "<dt>Published by</dt><dd>host.example</dd>" in host.authorize(client_id=web.URL).text


@pytest.mark.parametrize(("header", "fetches"), [("public", 1), ("max-age=600", 1), ("max-age=0", 2), ("No-Store", 2)])
def test_a_document_is_kept_as_its_headers_say_and_a_refresh_needs_none(host, web, header, fetches):
    web.headers, host.client_id = {"cache-control": header}, web.URL
    assert host.works(host.refresh(host.log_in()).json())
    assert len(web.requests) == fetches


def test_a_documents_next_address_is_tried_and_a_slow_one_is_given_up(host, web, monkeypatch):
    respond, web.addresses = web.respond, ["2606:2800:220:1::1", web.ADDRESS]

    async def without_ipv6(request):
        if ":" in request.url.host:
            raise httpx2.ConnectError("unreachable")
        return await respond(request)

    web.respond = without_ipv6
    assert "code" in answer_of(host.decide(host.authorize(client_id=web.URL)))
    monkeypatch.setattr(documents, "_TIMEOUT", 0.05)
    web.respond = lambda request: asyncio.Event().wait()
    assert "could not be fetched" in host.authorize(client_id=f"{web.URL}?slow").text


def test_a_refresh_for_none_of_the_grants_scopes_is_refused_and_costs_no_token(host, wait):
    tokens = host.log_in(scope="read")
    assert error_of(host.refresh(tokens, scope="write")) == (400, "invalid_scope")
    wait(61)
    assert host.refresh(tokens).json()["scope"] == "read"


def test_the_resource_may_be_repeated_but_no_other_added(host):
    twice, other = [RESOURCE, f"{RESOURCE}/"], [RESOURCE, "https://other.example/mcp"]
    code = host.code(resource=twice)
    for resources in (other, other[::-1], " "):
        assert error_of(host.exchange(code, resource=resources)) == (400, "invalid_target")
    assert host.works(host.exchange(code, resource=twice).json())


@pytest.mark.parametrize("uri", ["https://host.example:99999/back", "web+mail://host/back", "mailto:/a@host.example"])
def test_a_redirect_with_no_such_port_or_a_scheme_that_websites_handle_is_refused(host, uri):
    assert error_of(host.register(redirect_uris=[uri])) == (400, "invalid_redirect_uri")


def test_a_client_that_is_no_longer_allowed_can_still_revoke_its_token(serve, host):
    tokens, stricter = host.log_in(), serve(allowed_redirects=["https://other.example/callback"])
    assert stricter.post("revoke", client_id=host.client_id, token=tokens["access_token"]).status_code == 200
    assert not host.works(tokens)


def test_a_few_stalled_lookups_do_not_hold_up_other_documents(host, web, monkeypatch):
    resolve, stalled, release = socket.getaddrinfo, threading.Semaphore(0), threading.Event()

    def stall(name, *arguments, **keywords):
        if name == "slow.example":
            stalled.release()
            release.wait(30)
        return resolve(name, *arguments, **keywords)

    monkeypatch.setattr(socket, "getaddrinfo", stall)
    with ThreadPoolExecutor(4) as pool:
        for _ in range(4):
            pool.submit(host.authorize, client_id="https://slow.example/client.json")
            assert stalled.acquire(timeout=30)
        status = host.authorize(client_id=web.URL).status_code
        release.set()
    assert status == 200
