"""Signing in from the page, in Chromium."""

import threading
from typing import Annotated

import httpx2
import pytest
from fastapi import Depends, FastAPI, HTTPException, Security
from fastapi.security import APIKeyHeader, OAuth2PasswordBearer, OAuth2PasswordRequestForm
from playwright.sync_api import expect

from fastapi_mcp_server import Ask, McpIdentity, McpRouter
from fastapi_mcp_server.auth import AuthorizationServer, JwtBearer
from tests.page.actions import authorize, outcome, press
from tests.support.oidc import run_oidc_provider
from tests.support.servers import free_port, serve_in_thread


def app_with(auth, app=None, **options):
    app, mcp = app or FastAPI(title="Notes"), McpRouter(auth=auth, **options)

    @mcp.tool(read_only=True)
    def whoami(caller: McpIdentity, note: str = "") -> str:
        return " ".join([caller.subject.rpartition("|")[2], *sorted(caller.scopes)])

    app.include_router(mcp)
    return app, mcp


def open_dialog(page, name="Authorize"):
    page.get_by_role("banner").get_by_role("button", name=name).click()
    return page.get_by_role("dialog")


def enter_account(page, name, password):
    page.get_by_label("User name").fill(name)
    page.get_by_label("Password").and_(page.locator("input")).fill(password)
    page.keyboard.press("Enter")


@pytest.fixture(scope="module")
def url():
    """FastAPI's tutorial app, mounted at /api, and an app with an API key at /keyed."""

    def user(token: Annotated[str, Depends(OAuth2PasswordBearer("token"))]):
        return token.removeprefix("token-")

    app, _ = app_with(user)

    @app.post("/token")
    def log_in(form: Annotated[OAuth2PasswordRequestForm, Depends()]):
        if form.password != "sésame &":
            raise HTTPException(400, "Incorrect username or password")
        return {"access_token": f"token-{form.username}", "token_type": "bearer"}

    def service(key: Annotated[str, Depends(APIKeyHeader(name="X-Key"))]):
        return key

    site = FastAPI()
    site.mount("/api", app)
    site.mount("/keyed", app_with(service)[0])
    with serve_in_thread(site) as url:
        yield url


def test_a_password_signs_in_and_only_another_user_clears_the_work(page, url):
    page.goto(f"{url}/api/mcp/docs#tool/whoami")
    dialog = open_dialog(page)
    enter_account(page, "ada", "wrong")
    expect(dialog.get_by_role("alert")).to_have_text("Incorrect username or password")
    enter_account(page, "ada", "sésame &")
    page.get_by_label("note").fill("private")
    press(page, "Run")
    expect(outcome(page)).to_have_text("ada")

    page.route("**/mcp", lambda route: route.fulfill(status=401), times=1)
    press(page, "Run")
    expect(page.get_by_role("banner").get_by_role("button").last).to_have_text("Authorize")
    authorize(page, "ada")  # Another token of the same user.
    expect(page.get_by_role("button", name="Authorized")).to_be_visible()
    expect(page.get_by_label("note")).to_have_value("private")

    open_dialog(page)
    enter_account(page, "sam", "sésame &")
    expect(outcome(page)).to_contain_text("Run it to see the result")
    expect(page.get_by_label("note")).to_be_empty()
    press(page, "Run")
    expect(outcome(page)).to_have_text("sam")


@pytest.mark.parametrize(
    ("prefix", "header"), [("/api", "Authorization: Bearer ${MCP_TOKEN}"), ("/keyed", "X-Key: ${MCP_HEADER_X_KEY}")]
)
def test_connect_has_the_name_and_the_header_before_anyone_signs_in(page, url, prefix, header):
    page.goto(f"{url}{prefix}/mcp/docs")
    expect(page.get_by_role("banner").get_by_role("link")).to_have_text("Notes")
    expect(open_dialog(page, "Connect").get_by_role("tabpanel").locator("pre")).to_have_text(
        f"claude mcp add --transport http notes {url}{prefix}/mcp \\ --header '{header}'"
    )


def test_signing_in_keeps_a_found_tools_form_and_its_running_call(page):
    app, mcp, release = FastAPI(), McpRouter(tool_search=True), threading.Event()

    @mcp.tool
    def brew(tea: str) -> str:
        return f"{tea} {release.wait(60)}"

    app.include_router(mcp)
    with serve_in_thread(app) as url:
        page.goto(f"{url}/mcp/docs#tool/brew")
        page.get_by_label("tea").fill("Assam")
        press(page, "Run")
        authorize(page, "any")
        expect(page.get_by_role("button", name="Authorized")).to_be_visible()
        release.set()
        expect(outcome(page)).to_have_text("Assam True")
        expect(page.get_by_label("tea")).to_have_value("Assam")


def test_the_code_flow_with_our_authorization_server(page, tmp_path):
    port = free_port()
    login = AuthorizationServer(
        resource=f"http://127.0.0.1:{port}/mcp",
        store=f"sqlite:///{tmp_path}/logins.db",
        password=lambda username, password: username,
        scopes={"read": "Read notes", "write": "Change notes"},
        default_scopes=["read"],
        common_scopes=["read", "write"],
    )
    app, mcp = app_with(login.bearer, list_unauthorized=True)
    mcp.add_tool(lambda note: note, name="save", dependencies=[Security(login.bearer, scopes=["write"])])
    app.include_router(login)

    def sign_in():
        with page.context.expect_page() as opened:
            press(page, "Sign in")
        return opened.value

    with serve_in_thread(app, port=port) as url:
        page.goto(f"{url}/mcp/docs#tool/save")
        expect(open_dialog(page, "Connect")).not_to_contain_text("MCP_TOKEN")
        page.keyboard.press("Escape")
        dialog = open_dialog(page)
        sign_in().get_by_role("button", name="Deny").click(no_wait_after=True)
        expect(dialog.get_by_role("alert")).to_contain_text("The issuer refused")
        page.evaluate("[opens, open] = [open, () => null]; null")
        press(page, "Sign in")
        expect(dialog.get_by_role("alert")).to_contain_text("The browser blocked the window")
        page.evaluate("open = opens; null")

        expect(dialog.get_by_role("checkbox", name="write")).not_to_be_checked()
        first, second = sign_in(), sign_in()
        expect(dialog).to_contain_text("Waiting for the sign-in window")
        second.close()
        expect(dialog.get_by_role("alert")).to_contain_text("seems to be closed")
        page.keyboard.press("Escape")
        enter_account(first, "ada", "any")

        page.get_by_label("note").fill('"Saved"')
        press(page, "Run")
        press(page, "Enter credentials")
        for scope in ("read", "write"):
            expect(dialog.get_by_role("checkbox", name=scope)).to_be_checked()
        enter_account(sign_in(), "ada", "any")
        with page.expect_request(lambda request: "tools/call" in (request.post_data or "")) as call:
            press(page, "Run")
        expect(outcome(page)).to_have_text("Saved")

        press(open_dialog(page), "Forget")
        expect(dialog).to_have_count(0)
        assert httpx2.post(call.value.url, headers=call.value.headers, content=call.value.post_data).status_code == 401
    assert page.context.pages == [page]


def test_confirmations_can_be_approved_by_link(page, tmp_path):
    port, erased = free_port(), []
    resource, store = f"http://127.0.0.1:{port}/mcp", f"sqlite:///{tmp_path}/logins.db"
    login = AuthorizationServer(resource=resource, store=store, password=lambda username, password: username)
    app, mcp = app_with(login.bearer)
    app.include_router(login)

    @mcp.tool(confirm=True)
    def erase(ask: Ask) -> None:
        erased.append(ask.confirm("The backups too?"))

    with serve_in_thread(app, port=port) as url:
        page.goto(f"{url}/mcp/docs#tool/erase")
        open_dialog(page)
        with page.context.expect_page() as opened:
            press(page, "Sign in")
        enter_account(opened.value, "ada", "any")
        press(page, "Run")
        press(page, "Approve by link")
        press(page, "Continue")
        expect(outcome(page)).to_contain_text("still needs an approval")
        with page.context.expect_page() as opened:
            outcome(page).get_by_role("link").click()
        with opened.value as approval:
            enter_account(approval, "ada", "any")
            press(approval, "Approve")
            expect(approval.get_by_role("heading")).to_contain_text("pproved")
            press(page, "Continue")
            approval.goto(outcome(page).get_by_role("link").inner_text())
            press(approval, "Approve")
            expect(approval.get_by_role("heading")).to_contain_text("pproved")
        assert not erased
        press(page, "Continue")
        expect(page.get_by_role("status")).to_contain_text("Done")
        assert erased == [True]


def test_the_code_flow_with_an_outside_issuer(page):
    with run_oidc_provider() as oidc:
        app, _ = app_with(JwtBearer(issuer=oidc.issuer, resource=oidc.resource, scopes=["read"]))
        with serve_in_thread(app, port=oidc.port) as url:
            page.goto(f"{url}/mcp/docs#tool/whoami")
            dialog = open_dialog(page)
            press(page, "Sign in")  # This issuer does not let browsers register.
            expect(dialog.get_by_role("alert")).to_contain_text("enter a client ID")

            dialog.get_by_text("OAuth client").click()
            client = {"redirect_uris": [dialog.locator("code").last.inner_text()], "token_endpoint_auth_method": "none"}
            page.get_by_label("Client ID").fill(httpx2.post(f"{oidc.issuer}/reg", json=client).json()["client_id"])
            press(page, "Sign in")
            press(page, "Run")
            expect(outcome(page)).to_have_text("alice read")
