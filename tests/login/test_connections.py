"""A user's connected apps: the page, and the methods behind it."""

import re

import pytest

from fastapi_mcp_server.auth import Identity
from tests.support.login import answer_of, check_password, csrf_of

PAGE = "/oauth/connections"


def rows(page):
    """The grant id of each host on the page."""
    return dict(re.findall(r'<h2><bdi>(.+?)</bdi>.+?name="grant" value="(\w+)"', page.text, re.S))


@pytest.fixture(params=["user", "password", "upstream"])
def connected(request, serve):
    """A host, its tokens, and the page once the user has logged in there."""
    if request.param == "upstream":
        host = request.getfixturevalue("github_host")
    else:
        host = serve(**({"password": check_password} if request.param == "password" else {}))

    def answer(page):
        response = host.decide(page, username="ada", password="right")
        if request.param == "upstream":
            return host.http.get("/oauth/callback", params={"code": "good", "state": answer_of(response)["state"]})
        return response

    tokens, page = host.exchange(answer_of(answer(host.authorize()))["code"]).json(), host.http.get(PAGE)
    if request.param != "user":
        assert "Log in to go on" in page.text  # Consent leaves no session behind.
        assert answer(page).headers["location"] == PAGE
    return host, tokens, host.http.get(PAGE)


def test_a_user_sees_and_disconnects_a_host(connected):
    host, tokens, page = connected
    [(name, grant)] = rows(page).items()
    assert (name, "Read your notes" in page.text, "Make changes" in page.text) == ("Host (host.example)", True, True)
    assert (page.headers["x-frame-options"], page.headers["cache-control"]) == ("DENY", "no-store")
    for forgery in ({"csrf_token": csrf_of(host.authorize())}, {"headers": {"sec-fetch-site": "cross-site"}}):
        assert host.decide(page, "disconnect", grant=grant, **forgery).status_code == 403
    assert host.works(tokens)
    assert host.decide(page, "disconnect", grant=grant).headers["location"] == PAGE
    assert (host.works(tokens), "No app is connected" in host.http.get(PAGE).text) == (False, True)


@pytest.mark.parametrize("end", ["logging out", "time", "revoke_all"])
def test_a_session_ends(serve, wait, end):
    host = serve(password=check_password)
    assert host.decide(host.http.get(PAGE), username="ada", password="wrong").status_code == 400
    host.decide(host.http.get(PAGE), username="ada", password="right")
    page = host.http.get(PAGE)
    assert "Logged in as <bdi>ada" in page.text
    if end == "logging out":
        host.decide(page, "switch")
    elif end == "time":
        wait(15 * 60)
    else:
        host.run("revoke_all", "ada")
    assert "Log in to go on" in host.http.get(PAGE).text


def test_a_browser_without_the_apps_session_goes_to_its_login(serve):
    host = serve(login_url="/login?next={next}")
    host.browse_as("nobody")
    assert answer_of(host.http.get(PAGE))["next"] == PAGE


def test_a_host_is_one_row_however_often_it_registers_and_logs_in(host, wait):
    logins = []
    for port, boxes in ((1111, ["scope:read"]), (2222, ["scope:write", "changes"])):
        host.redirect_uri = f"http://127.0.0.1:{port}/callback"
        host.register(client_name="<i>CLI")
        logins.append(host.allow(*boxes, scope=boxes[0].removeprefix("scope:")))
        wait(100)
    unfinished, client_id = host.code(), host.client_id
    host.register(client_name="Other")
    other = host.log_in()
    assert list(rows(host.http.get(PAGE))) == ["Other (127.0.0.1)", "&lt;i&gt;CLI (127.0.0.1)"]
    _, grant = host.run("grants", "ada")
    assert (grant.scopes, grant.read_only, grant.used_at) == ({"read", "write"}, False, None)
    host.works(logins[0])
    assert (host.run("grants", "ada")[1].used_at - grant.created_at).total_seconds() >= 200
    assert [host.run("revoke", user, grant.id) for user in ("bob", "ada", "ada")] == [False, True, False]
    assert [host.works(tokens) for tokens in (*logins, other)] == [False, False, True]
    assert host.exchange(unfinished, client_id=client_id).status_code == 400


def test_users_see_only_their_own_and_an_operator_all(serve):
    host, tenant = serve(), serve(user=lambda: Identity("ada", ["read"], partition={"tenant": "acme"}))
    adas, _ = host.log_in(), tenant.log_in()
    [grant] = rows(host.http.get(PAGE)).values()
    host.browse_as("bob")
    bobs = host.log_in()
    host.decide(host.http.get(PAGE), "disconnect", grant=grant)
    assert host.works(adas)
    everyone = [(each.subject, each.partition) for each in host.run("all_grants")]
    assert everyone == [("bob", {}), ("ada", {"tenant": "acme"}), ("ada", {})]
    assert (host.run("revoke_all", "ada"), host.works(adas), host.works(bobs)) == (1, False, True)


def test_the_page_can_be_replaced(serve):
    def own(shown):
        return f'<input name="csrf_token" value="{shown.csrf_token}">{" ".join(each.id for each in shown.grants)}'

    host = serve(connections_page=own)
    tokens, page = host.log_in(), host.http.get(PAGE)
    assert page.headers["x-frame-options"] == "DENY"
    host.decide(page, "disconnect", grant=page.text.rpartition(">")[2])
    assert not host.works(tokens)


def test_each_host_shows_its_own_latest_calls_if_the_audit_log_is_on(serve):
    host = serve(router={"audit": True})
    host.call(host.log_in(), "whoami")
    host.register(client_name="Other")
    host.call(host.log_in(), "<b>")
    host.browse_as("bob")
    host.call(host.log_in(), "write")
    host.browse_as("ada")
    calls = [re.findall(r"UTC: <bdi>(.+?)</bdi> \((\w+)", each) for each in host.http.get(PAGE).text.split("<section>")]
    assert calls == [[], [("&lt;b&gt;", "refused")], [("whoami", "ok")]]


def test_a_host_can_be_disconnected_while_the_audit_log_is_broken(serve, tmp_path):
    host = serve(router={"audit": f"sqlite:///{tmp_path}/audit.db"})
    host.log_in()
    (tmp_path / "audit.db").write_bytes(b"Not a database." * 100)
    assert "Disconnect" in host.http.get(PAGE).text
