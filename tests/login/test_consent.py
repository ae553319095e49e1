"""The consent page: its choices, and that a request is answered once."""

import html
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from fastapi import Depends, HTTPException

from fastapi_mcp_server.auth import Identity
from tests.support.login import answer_of, bearer, build, check_password, query_of

ADA = {"username": "ada", "password": "right"}


def boxes(page):
    return {name: bool(ticked) for name, ticked in re.findall(r'"checkbox" name="(.+?)"( checked)?', page.text)}


def link_of(page):
    return html.unescape(re.search(r'<a href="(.+?)">', page.text)[1])


def test_every_login_has_a_box_for_changes_and_one_for_each_scope(serve):
    assert boxes(serve().authorize()) == {"scope:read": True, "scope:write": True, "changes": True}
    page = serve(scopes={}).authorize()
    assert (boxes(page), "Read what you can read in Notes" in page.text) == ({"changes": True}, True)
    assert link_of(page) == "https://notes.example/oauth/connections"


def test_a_grant_has_only_what_was_ticked_of_what_was_asked_for(host):
    assert host.allow("scope:read", "changes")["scope"] == "read"
    assert host.allow("scope:read", "scope:write", "scope:admin", scope="read")["scope"] == "read"
    again = host.decide(host.authorize(), has_boxes="1", changes="on")
    assert (again.status_code, "Tick at least one" in again.text) == (400, True)


def test_the_choice_outlasts_a_wrong_password_and_the_way_to_a_provider(serve, github_host):
    host, choice = serve(password=check_password), {"has_boxes": "1", "scope:read": "on"}
    again = host.decide(host.authorize(), username="ada", password="wrong", **choice)
    assert boxes(again) == {"scope:read": True, "scope:write": False, "changes": False}
    state = answer_of(github_host.decide(github_host.authorize(), **choice))["state"]
    back = github_host.http.get("/oauth/callback", params={"code": "good", "state": state})
    github_host.exchange(answer_of(back)["code"])
    assert [grant.read_only for grant in github_host.run("all_grants")] == [True]


def test_what_a_user_declines_is_taken_from_the_hosts_earlier_logins(host):
    earlier = host.log_in()
    host.allow("scope:read", "changes", scope="read")  # It declines nothing.
    assert host.works(earlier)
    later = host.allow("scope:read", "changes")
    assert (host.works(earlier), host.works(later)) == (False, True)
    host.allow("scope:read", scope="read")
    assert not host.works(later)


def test_a_user_with_none_of_the_scopes_is_told_so_and_grants_nothing(serve):
    host = serve(user=lambda: Identity("cy"))
    page = host.authorize()
    assert ("none of the permissions" in page.text, 'value="allow"' in page.text, boxes(page)) == (True, False, {})
    by_password = serve(password=lambda username, password: Identity("cy"))
    for refused in (host.decide(page), by_password.decide(by_password.authorize(), **ADA)):
        assert (refused.status_code, query_of(link_of(refused))["error"]) == (403, "access_denied")
        assert "Nothing was granted" in refused.text


def test_the_page_names_the_account_and_leads_to_another(serve, github_host):
    assert "log out of Notes and reload" in serve().authorize().text
    host = serve(login_url="/login?next={next}", logout_url="/logout?next={next}")
    page = host.authorize()
    assert "<dt>Account</dt><dd>ada</dd>" in page.text
    away = host.decide(page, "switch")
    assert away.headers["location"].startswith("/logout?")
    host.browse_as("bob")
    assert "<dd>bob</dd>" in host.http.get(answer_of(away)["next"]).text
    prompts = [
        answer_of(github_host.decide(github_host.authorize(), each)).get("prompt") for each in ("allow", "switch")
    ]
    assert prompts == [None, "select_account"]


def test_two_clicks_on_allow_give_one_code_and_one_grant(serve):
    host = serve(password=check_password)
    page = host.authorize()
    with ThreadPoolExecutor(2) as pool:
        [code] = set(pool.map(lambda _: answer_of(host.decide(page, **ADA))["code"], range(2)))
    tokens = host.exchange(code).json()
    for later in (host.decide(page, **ADA), host.decide(page, "deny"), host.http.get(page.url)):
        assert (later.status_code, "Already allowed" in later.text, "<form" in later.text) == (200, True, False)
    assert (host.works(tokens), host.run("revoke_all", "ada")) == (True, 1)


def test_another_browser_does_not_get_the_code_of_an_answered_request(host):
    page = host.authorize()
    host.decide(page)
    host.http.cookies.delete("__Host-mcp_login")
    assert "Already allowed" in host.decide(page).text


def test_a_denied_request_stays_denied(host):
    page = host.authorize()
    assert answer_of(host.decide(page, "deny"))["error"] == "access_denied"
    for later in (host.decide(page), host.http.get(page.url)):
        assert "already denied" in later.text
    assert host.run("revoke_all", "ada") == 0


def test_a_denial_in_another_tab_holds_when_the_user_is_back_from_the_provider(github_host):
    page = github_host.authorize()
    state = answer_of(github_host.decide(page))["state"]
    github_host.decide(page, "deny")
    assert "already denied" in github_host.http.get("/oauth/callback", params={"code": "good", "state": state}).text
    assert github_host.run("revoke_all", "https://github.com|42") == 0


def test_a_crash_is_no_wrong_password_but_allows_no_endless_guessing(serve, caplog, monkeypatch):
    monkeypatch.setattr("fastapi_mcp_server._features.login.passwords._MAX_WITH_FAILURES", 13)

    async def check(username, password):
        return await check_password(username, password) or 1 / 0

    host = serve(password=check)

    def attempts(*passwords):
        return [host.decide(host.authorize(), username="ada", password=each).status_code for each in passwords]

    assert attempts(*["other"] * 12, "right", "other", "other") == [503] * 12 + [303, 503, 429]
    assert "ZeroDivisionError" in caplog.text


@pytest.mark.parametrize(
    ("status", "shown"), [(400, "Inactive"), (403, "Inactive"), (423, "Inactive"), (401, "is wrong"), (404, "is wrong")]
)
def test_the_apps_reason_for_a_disabled_account_is_shown(serve, status, shown):
    def check(username, password):
        raise HTTPException(status, "Inactive user")

    host = serve(password=check)
    assert shown in host.decide(host.authorize(), **ADA).text


def test_a_user_whom_the_apps_session_refuses_gets_a_page_with_the_reason(serve):
    def user():
        raise HTTPException(403, "Invalid <b>token")

    page = serve(user=user).authorize()
    assert (page.status_code, "Invalid &lt;b&gt;token. Log in to Notes again" in page.text) == (403, True)


def test_an_account_that_recheck_refuses_learns_so_on_the_page(serve):
    host = serve(recheck=lambda grant: None)
    assert "This account has no access" in host.decide(host.authorize()).text


def test_a_hosts_token_is_no_login_at_a_page_even_if_the_app_takes_it_for_one(store, visit):
    tokens = visit(app := build(store)).log_in()
    host = visit(build(store, user=lambda who=Depends(app.state.login.bearer): who))
    for path in ("/oauth/connections", "/oauth/approve", host.authorize().url):
        assert host.http.get(path, headers=bearer(tokens)).status_code == 403
