"""Who is at the browser, and what the app says of that user later."""

import hashlib
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Annotated

import pytest
from fastapi import Cookie, Depends, HTTPException, Response, WebSocket

from fastapi_mcp_server._protocol.codec import to_token
from fastapi_mcp_server.auth import Grant, Identity, Upstream
from tests.support.login import answer_of, bearer, build, check_password, error_of


def refusing(status, **headers):
    def refuse():
        raise HTTPException(status, headers=headers)

    return refuse


def needs_cookie(session: Annotated[str, Cookie()]):
    return session


@pytest.mark.parametrize("user", [lambda: None, refusing(401), needs_cookie])
def test_a_browser_without_a_session_goes_to_the_apps_login_and_back(serve, user):
    assert "Log in to Notes" in serve(user=user).authorize().text
    host = serve(user=user, login_url="/login?then={next}", common_scopes=["read"])
    assert host.authorize(redirect_uri="https://other.example/").status_code == 400
    way_back = answer_of(host.authorize())["then"]
    assert way_back.startswith("/oauth/authorize?")
    host.http.app.dependency_overrides[user] = lambda: "ada"
    assert answer_of(host.decide(host.http.get(way_back)))["state"] == "a state & more"


def test_the_dependency_can_redirect_or_forbid_by_itself(serve):
    assert serve(user=refusing(303, location="/sso")).authorize().headers["location"] == "/sso"
    assert serve(user=refusing(403), login_url="/login?next={next}").authorize().status_code == 403


def test_a_grant_has_no_more_scopes_than_its_user(serve):
    host = serve()
    host.browse_as("bob")
    page = host.authorize(scope="read write")
    assert ("Read your notes" in page.text, "Change your notes" in page.text) == (True, False)
    assert host.text(host.log_in(scope="read write"), "whoami") == "bob read"


def test_a_token_needs_one_of_the_scopes_unless_hosts_ask_for_none(serve):
    for default_scopes, status in ((["read"], 403), ([], 200)):
        tokens = serve().log_in()
        host = serve(default_scopes=default_scopes, recheck=lambda grant: Identity(grant.subject))
        assert host.call(tokens, "whoami").status_code == status


def test_a_plain_id_has_the_only_scope_or_those_that_everyone_has(serve, caplog):
    for settings in ({"scopes": {"read": "Read"}}, {"common_scopes": ["read"]}):
        host = serve(user=lambda: "cy", **settings)
        assert host.text(host.log_in(), "whoami") == "cy read"
    host = serve(user=lambda: Identity("cy", ["write"]), common_scopes=["read"], recheck=lambda grant: "cy")
    assert host.text(host.log_in(), "whoami") == "cy read write"
    assert serve(user=lambda: "cy").authorize().status_code == 500
    assert "common_scopes=['read']" in caplog.text


def test_a_person_from_a_provider_has_only_the_scopes_that_everyone_has(github_host):
    state = answer_of(github_host.decide(github_host.authorize(scope="read write")))["state"]
    back = answer_of(github_host.http.get("/oauth/callback", params={"code": "good", "state": state}))
    assert github_host.exchange(back["code"]).json()["scope"] == "read"


@pytest.mark.parametrize("result", [True, 7, {"id": "ada"}])
def test_a_result_that_names_no_user_lets_nobody_in(serve, result, caplog):
    host = serve(password=lambda username, password: result)
    assert host.decide(host.authorize(), username="ada", password="right").status_code == 503
    assert "password= must return an Identity" in caplog.text


def test_a_password_is_checked_with_the_apps_dependencies(serve):
    events = []

    def session():
        yield "right"
        events.append("closed")

    def check(name, secret, expected: Annotated[str, Depends(session)], suffix):
        if name != "ada":
            raise HTTPException(404, "No such user")
        return secret == expected and name + suffix

    host = serve(password=partial(check, suffix="!"), common_scopes=["read"])
    page = host.authorize()
    for username, password in (("ada", "not it"), ("eve", "right"), ("ada", "right\0"), ("a\0", "right")):
        page = host.decide(page, username=username, password=password)
        assert (page.status_code, "The user name or the password is wrong." in page.text) == (400, True)
        assert password not in page.text.partition("</style>")[2]
    assert "Enter your" in host.decide(page, username="ada").text
    code = answer_of(host.decide(page, username=" ada ", password="right"))["code"]
    assert host.me(host.exchange(code).json()).json()["subject"] == "ada!"
    assert events == ["closed"] * 2  # The exception skips the line after `yield`.


def test_guesses_are_limited_for_each_user_name_across_workers_and_spellings(serve, wait):
    checked = []

    async def check(username, password):
        checked.append(username)
        return await check_password(username, password)

    workers = [serve(password=check), serve(password=check)]
    for worker in workers:
        worker.register()
        worker.authorize()

    def attempt(number=0, username="ada", password="wrong"):
        host = workers[number % 2]
        return host.decide(host.authorize(), username=username, password=password).status_code

    assert attempt(password="right") == 303  # A success is not counted.
    checked.clear()
    with ThreadPoolExecutor(8) as pool:
        statuses = list(pool.map(attempt, range(15), ["ada", "ADA", "Áda"] * 5))
    assert (sorted(statuses), len(checked)) == ([400] * 10 + [429] * 5, 10)
    assert [attempt(password="right"), attempt(username="bob", password="right")] == [429, 303]
    wait(15 * 60)
    assert attempt(password="right") == 303


def test_a_login_to_an_account_with_a_similar_name_buys_no_more_guesses(serve):
    host = serve(password=lambda username, password: (username, password) == ("ADA", "mine") and username, scopes={})
    attempts = [("ada", "guess")] * 9 + [("ADA", "mine")] + [("ada", "guess")] * 2
    statuses = [host.decide(host.authorize(), username=name, password=word).status_code for name, word in attempts]
    assert statuses == [400] * 9 + [303, 400, 429]


def test_a_stranger_at_one_address_cannot_lock_a_user_out(store, visit):
    app = build(store, password=check_password)

    @app.middleware("http")
    async def from_address(request, call_next):
        request.scope["client"] = request.headers.get("x-address", "192.0.2.1"), 0
        return await call_next(request)

    host = visit(app)
    page = host.authorize()

    def attempt(address, password="wrong"):
        return host.decide(page, headers={"x-address": address}, username="ada", password=password).status_code

    assert [attempt(f"2001:db8::{number}") for number in range(35)] == [400] * 10 + [429] * 25
    assert attempt("192.0.2.1", "right") == 303
    page = host.authorize()
    assert [attempt(f"::ffff:198.51.100.{number}") for number in range(21)] == [400] * 20 + [429]


@pytest.mark.parametrize(
    ("answer", "account", "error"),
    [
        ({"code": "good"}, 42, None),
        ({"code": "good"}, 13, "access_denied"),
        ({"error": "access_denied"}, 42, "access_denied"),
        ({"error": "redirect_uri_mismatch"}, 42, "server_error"),
        ({"code": "bad"}, 42, "server_error"),
    ],
)
def test_the_client_learns_how_a_login_at_github_ended(github_host, github, answer, account, error):
    github.profile["id"] = account
    sent = answer_of(github_host.decide(github_host.authorize()))
    assert (sent["redirect_uri"], sent.get("scope")) == ("https://notes.example/oauth/callback", None)
    back = answer_of(github_host.http.get("/oauth/callback", params={**answer, "state": sent["state"]}))
    assert (back.get("error"), "code" in back, back["state"]) == (error, error is None, "a state & more")
    for exchange in github.exchanges:
        assert to_token(hashlib.sha256(exchange["code_verifier"].encode()).digest()) == sent["code_challenge"]


def test_a_partition_and_claims_reach_every_call_and_keep_users_apart(store, visit):
    ada = Identity(
        "ada", ["read"], {"name": "Ada Lovelace", "client_id": "forged", "exp": 1}, partition={"tenant": "acme"}
    )
    app = build(store, user=lambda: ada)

    @app.get("/identity")
    def identity(caller: Annotated[Identity, Depends(app.state.login.bearer)]):
        assert caller.claims["exp"] > time.time()
        return [caller.partition, caller.claims["name"], caller.claims["client_id"]]

    host = visit(app)
    assert "<dd>Ada Lovelace</dd>" in host.authorize().text
    shown = host.http.get("/identity", headers=bearer(host.log_in())).json()
    assert shown == [{"tenant": "acme"}, "Ada Lovelace", host.client_id]
    others = Identity("ada", partition={"tenant": "other"}), "ada"
    assert [len(host.run("grants", user)) for user in (ada, *others)] == [1, 0, 0]


def test_a_user_who_is_demoted_or_disabled_loses_access_at_the_next_call_or_refresh(serve):
    now = {"ada": Identity("ada", ["read", "write", "admin"])}

    def recheck(grant: Grant):
        if isinstance(user := now[grant.subject], Exception):
            raise user
        return user

    host = serve(recheck=recheck)
    tokens = host.log_in()
    assert host.text(tokens, "whoami") == "ada read write"
    now["ada"] = Identity("ada", ["read"])
    assert (host.call(tokens, "write").status_code, host.refresh(tokens).json()["scope"]) == (403, "read")
    for now["ada"] in (None, HTTPException(400, "Inactive user")):
        assert (host.call(tokens, "whoami").status_code, error_of(host.refresh(tokens))) == (
            401,
            (400, "invalid_grant"),
        )
    now["ada"] = HTTPException(503)
    assert (host.call(tokens, "whoami").status_code, host.refresh(tokens).status_code) == (503, 503)


class AppError(Exception):
    """An app's own exception, which its handler maps to the status in `args`."""


def app_with_own_errors(store, **settings):
    app = build(store, **settings)
    app.add_exception_handler(AppError, lambda request, error: Response(status_code=error.args[0]))
    return app


def test_the_apps_own_exception_for_a_wrong_password_shows_the_form_again(store, visit):
    def check(username, password):
        raise AppError(int(password))

    host = visit(app_with_own_errors(store, password=check))
    page = host.authorize()
    for status in ("400", "404"):
        assert "The user name or the password is wrong." in host.decide(page, username="ada", password=status).text
    for failure in ("503", "no number"):
        assert "could not check" in host.decide(page, username="ada", password=failure).text


def test_the_apps_own_exception_for_no_session_leads_to_its_login(store, visit):
    def user():
        raise AppError(401)

    host = visit(app_with_own_errors(store, user=user, login_url="/login?then={next}"))
    assert answer_of(host.authorize())["then"].startswith("/oauth/authorize?")


@pytest.mark.parametrize("setting", ["recheck", "credential"])
def test_the_apps_own_exception_for_a_deleted_user_ends_access(store, visit, setting):
    statuses = []

    def find(grant):
        if statuses:
            raise AppError(statuses[-1])
        return "ada"

    host = visit(app_with_own_errors(store, **{setting: find}))
    tokens = host.log_in()
    statuses.append(503)
    assert (host.call(tokens, "whoami").status_code, host.refresh(tokens).status_code) == (503, 503)
    statuses.append(404)
    assert (host.call(tokens, "whoami").status_code, error_of(host.refresh(tokens))) == (401, (400, "invalid_grant"))


def test_the_bearer_guards_a_websocket(store, visit):
    app = build(store, recheck=lambda grant: grant.subject)

    @app.websocket("/socket")
    async def greet(socket: WebSocket, caller: Annotated[Identity, Depends(app.state.login.bearer)]):
        await socket.accept()
        await socket.send_text(caller.subject)

    host = visit(app)
    with host.http.websocket_connect("/socket", headers=bearer(host.log_in())) as socket:
        assert socket.receive_text() == "ada"


@pytest.mark.parametrize(
    ("supported", "in_body"),
    [(None, False), (["client_secret_post", "client_secret_basic"], False), (["client_secret_post"], True)],
)
def test_the_secret_goes_to_a_provider_in_a_way_that_it_supports(serve, web, supported, in_body):
    issuer = "https://provider.example"
    metadata = {"issuer": issuer, "authorization_endpoint": f"{issuer}/auth", "token_endpoint": f"{issuer}/token"}
    web.document = metadata | ({"token_endpoint_auth_methods_supported": supported} if supported else {})
    host = serve(upstream=Upstream(issuer, client_id="id", client_secret="ours", identify=lambda person: person))
    state = answer_of(host.decide(host.authorize()))["state"]
    host.http.get("/oauth/callback", params={"code": "good", "state": state})
    sent = web.requests[-1]
    assert (b"client_secret=ours" in sent.content, "authorization" not in sent.headers) == (in_body, in_body)
