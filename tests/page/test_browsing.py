"""Finding one's way around the page, in Chromium."""

import json
import re
import shlex
import tomllib

import pytest
from fastapi import FastAPI
from playwright.sync_api import expect
from typer.testing import CliRunner

from fastapi_mcp_server import McpRouter
from fastapi_mcp_server._cli.commands import app as cli
from tests.page.actions import authorize
from tests.support.servers import serve_in_thread


def entries(page):
    return page.get_by_role("navigation").get_by_role("link")


def test_every_page_of_the_catalog_is_listed_and_searched(page, shop):
    page.goto(f"{shop.url}/mcp/docs")
    expect(page.get_by_role("heading", level=1)).to_have_text("Shop")
    expect(page.get_by_role("navigation").get_by_role("heading")).to_have_text(["Tools14", "Resources2", "Prompts1"])
    page.get_by_label("Search").fill("SHELVES list")
    expect(entries(page)).to_have_text(["products"])
    entries(page).click()
    expect(page.locator(".intro .badge")).to_have_text(["read-only", "#stock"])
    expect(page.get_by_role("region", name="Returns")).to_contain_text("pricenumberrequiredIn euros.")


def test_the_page_shows_what_the_token_may_see(page, shop):
    page.goto(f"{shop.url}/private/mcp/docs")
    expect(page.get_by_role("alert")).to_contain_text("Authorization needed")
    authorize(page, "wrong")
    expect(page.get_by_role("alert")).to_contain_text("No such token.")
    authorize(page, "clerk-token")
    expect(entries(page).filter(has_text="products")).to_be_visible()
    expect(entries(page).filter(has_text="open_till")).to_have_count(0)
    authorize(page, "Bearer owner-token")
    entries(page).filter(has_text="open_till").click()
    expect(page.locator(".intro .badge")).to_have_text(["till"])
    assert "token" not in page.evaluate("JSON.stringify([localStorage, sessionStorage, document.cookie, location])")

    page.get_by_role("button", name="Authorized").click()
    page.get_by_role("button", name="Forget").click()
    expect(page.get_by_role("alert")).to_contain_text("Authorization needed")
    expect(page.get_by_text("open_till")).to_have_count(0)


def test_a_missing_scope_is_named_and_can_be_supplied(page, shop):
    page.goto(f"{shop.url}/step-up/mcp/docs#tool/open_till")
    authorize(page, "clerk-token")
    page.get_by_role("button", name="Run").click()
    expect(page.get_by_role("alert")).to_contain_text("Authorize with a token that has till.")
    with page.expect_response(lambda response: "prompts/list" in (response.request.post_data or "")):
        authorize(page, "owner-token")
    expect(page.get_by_role("main")).not_to_have_attribute("aria-busy", "true")
    page.get_by_role("button", name="Run").click()
    expect(page.get_by_role("tabpanel", name="Result")).to_have_text("Opened")


def test_connect_gives_host_configuration_without_the_secret(page, shop):
    page.goto(f"{shop.url}/private/mcp/docs")
    authorize(page, "clerk-token")
    expect(page.get_by_role("button", name="Authorized")).to_be_visible()
    page.get_by_role("button", name="Connect").click()
    url, panel = f"{shop.url}/private/mcp", page.get_by_role("dialog").get_by_role("tabpanel")
    expect(panel).to_contain_text(f"claude mcp add --transport http shop {url}")
    page.get_by_role("tab", name="Cursor").click()
    assert json.loads(panel.locator("pre").inner_text()) == {
        "mcpServers": {"shop": {"url": url, "headers": {"Authorization": "Bearer ${env:MCP_TOKEN}"}}}
    }
    expect(page.get_by_role("dialog")).not_to_contain_text("clerk-token")


def private_app():
    app = FastAPI(title="Tea_Shop 2")
    app.include_router(McpRouter(auth=lambda: "me"))
    return app


def test_connect_agrees_with_the_config_command(page):
    hosts = {
        "Claude Code": ("claude-code", lambda text: shlex.split(text.replace("\\\n", ""))),
        "Cursor": ("cursor", json.loads),
        "VS Code": ("vscode", json.loads),
        "Codex": ("codex", tomllib.loads),
        "Gemini CLI": ("gemini-cli", json.loads),
        "opencode": ("opencode", json.loads),
    }
    with serve_in_thread(private_app()) as url:
        page.goto(f"{url}/mcp/docs")
        authorize(page, "any")
        expect(page.get_by_role("button", name="Authorized")).to_be_visible()
    page.get_by_role("button", name="Connect").click()
    for label, (host, parse) in hosts.items():
        page.get_by_role("tab", name=label).click()
        shown = page.get_by_role("dialog").get_by_role("tabpanel").locator("pre").inner_text()
        printed = CliRunner().invoke(cli, ["config", f"{__name__}:private_app", "--for", host, "--url", url]).stdout
        assert parse(shown) == parse(printed)


def test_an_earlier_revision_can_be_chosen(page, shop):
    page.goto(f"{shop.url}/mcp/docs")
    with page.expect_request(
        lambda request: "tools/list" in (request.post_data or "") and "mcp-session-id" in request.headers
    ) as listed:
        page.get_by_label("Protocol revision").select_option("2025-03-26")
    assert listed.value.headers["mcp-protocol-version"] == "2025-03-26"


def test_a_call_needs_only_the_keyboard(page, shop):
    page.goto(f"{shop.url}/mcp/docs")
    expect(page.get_by_role("heading", level=1)).to_be_visible()
    page.keyboard.press("/")
    for _ in range(2):  # Past the whole list.
        page.keyboard.press("Tab")
    expect(page.get_by_role("main").get_by_role("button", name="Copy")).to_be_focused()
    page.keyboard.type("/route\n")
    expect(page.get_by_role("heading", name="route", level=1)).to_be_focused()
    for _ in range(2):
        page.keyboard.press("Tab")
    page.keyboard.type("west\n")
    expect(page.get_by_role("tabpanel", name="Result")).to_have_text("west via main")
    page.keyboard.press("Shift+Tab")
    page.keyboard.press("ArrowRight")
    expect(page.get_by_label("Arguments as JSON")).to_be_visible()


def test_a_phone_needs_no_sideways_scrolling(page, shop):
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto(f"{shop.url}/mcp/docs")
    for name in ("order", "graffiti", "shop://shelves"):
        page.get_by_role("main").get_by_role("link", name=name).first.click()
        expect(page.get_by_role("form", name="Arguments")).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        page.get_by_role("link", name="Everything").click()
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_on_a_phone_the_way_back_fits_a_thumb_and_leads_to_everything(page, shop):
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto(f"{shop.url}/mcp/docs")
    page.get_by_label("Search").fill("refund")
    entries(page).click()
    back = page.get_by_role("link", name="Everything")
    assert back.bounding_box()["height"] >= 44
    back.click()
    expect(page.get_by_role("heading", name="Shop")).to_be_visible()


def test_the_theme_follows_the_system_until_it_is_switched(page, shop):
    page.goto(f"{shop.url}/mcp/docs")
    header, white = page.get_by_role("banner"), "rgb(255, 255, 255)"
    expect(header).to_have_css("background-color", white)
    page.emulate_media(color_scheme="dark")
    expect(header).not_to_have_css("background-color", white)
    page.get_by_role("button", name="Switch between light and dark").click()
    page.reload()
    expect(header).to_have_css("background-color", white)


@pytest.fixture(scope="module")
def nested_site():
    app = FastAPI()
    for prefix, options in {
        "/tenants/{tenant}": {},
        "/own": {"path": "/{tenant}/rpc", "docs_url": "/try/{tenant}/it/"},
        "/bare/{tenant}": {"path": ""},
    }.items():
        mcp = McpRouter(**options)
        mcp.add_tool(lambda tenant: tenant, name="whose")
        app.include_router(mcp, prefix=prefix)
    outer = FastAPI()
    outer.mount("/v1", app)

    async def behind_proxy(scope, receive, send):
        await outer({**scope, "root_path": "/proxy"}, receive, send)

    with serve_in_thread(behind_proxy) as url:
        yield f"{url}/proxy/v1"


@pytest.mark.parametrize(
    ("address", "endpoint"),
    [
        ("/tenants/a%20b/mcp/docs", "/tenants/a%20b/mcp"),
        ("/tenants/a%20b/mcp/docs/", "/tenants/a%20b/mcp"),
        ("/own/try/a%20b/it", "/own/a%20b/rpc"),
        ("/bare/a%20b/docs", "/bare/a%20b"),
    ],
)
def test_the_page_finds_its_endpoint(page, nested_site, address, endpoint):
    page.goto(nested_site + address)
    expect(page.locator(".address code")).to_have_text(nested_site + endpoint)
    entries(page).filter(has_text="whose").click()
    page.get_by_role("button", name="Run").click()
    expect(page.get_by_role("tabpanel", name="Result")).to_have_text("a b")


def test_with_tool_search_unlisted_tools_are_found_and_called(page):
    app, mcp = FastAPI(), McpRouter(tool_search=True)

    @mcp.tool
    def refund_invoice(number: int) -> str:
        return f"Refunded {number}"

    app.include_router(mcp)
    with serve_in_thread(app) as url:
        page.goto(f"{url}/mcp/docs#tool/refund_invoce")
        expect(page.get_by_role("main")).to_contain_text("Did you mean refund_invoice?")
        page.keyboard.type("/refunding invoices\n")
        expect(page.get_by_role("heading", name="refund_invoice", level=1)).to_be_focused()
        page.get_by_label("number").fill("7")
        page.keyboard.press("Enter")
        expect(page.get_by_role("tabpanel", name="Result")).to_have_text("Refunded 7")


@pytest.mark.parametrize(
    ("tool_search", "cure"), [(False, "Pass McpRouter(tool_search=True)"), (True, "Pin fewer tools")]
)
def test_the_overview_gives_the_cost_that_start_up_logs_and_the_cure(page, caplog, tool_search, cure):
    app, mcp = FastAPI(), McpRouter(tool_search=tool_search)
    for number in range(129):
        mcp.add_tool(lambda: None, name=f"tool_{number}", description="é" * number, pinned=True)
    app.include_router(mcp)
    with serve_in_thread(app) as url:
        page.goto(f"{url}/mcp/docs")
        cost = re.search(r"about [\d,]+ tokens\. Largest: .*", caplog.text)[0]
        expect(page.get_by_text("This list costs a model")).to_contain_text(cost.split(" (")[0])
        expect(page.get_by_text("VS Code takes at most 128 tools")).to_contain_text(cure)
