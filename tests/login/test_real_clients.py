"""The official clients, mcp-remote and the conformance suite log in through Chromium, nginx and two workers."""

import asyncio
import json
import os
import queue
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext

import httpx2
import pytest
from mcp import Client
from mcp.client.oauth import BrowserAuth
from playwright.sync_api import expect

from endurance.servers import NGINX, nginx
from tests.login.worker import create_app
from tests.support.browser import faults, launch_browser, page, tab  # noqa: F401
from tests.support.conformance import SUITE
from tests.support.login import Host, query_of
from tests.support.servers import NODE, NODE_PROJECT, START_TIMEOUT, free_port, serve_in_process, serve_in_thread, stop

browser = pytest.fixture(launch_browser, scope="module", name="browser")

# ruff: noqa: F811

MCP_REMOTE = NODE_PROJECT / "node_modules" / "mcp-remote" / "dist" / "proxy.js"
# Each step reaches another worker than the step before it.
LOCATIONS = """
location /.well-known/ {{ proxy_pass {one}; }}
location /api/ {{
    rewrite ^/api(/.*) $1;
    set $worker {other};
    if ($request ~ "^GET /api/oauth/authorize|/oauth/token") {{ set $worker {one}; }}
    break;
    proxy_pass $worker;
}}
"""


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    if NGINX is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("nginx is not installed.")
    port, store = free_port(), f"sqlite:///{tmp_path_factory.mktemp('login')}/logins.db"
    url = f"http://127.0.0.1:{port}/api"
    arguments, env = ("--factory", "--root-path", "/api"), {"PUBLIC_URL": url, "STORE": store}
    with (
        serve_in_thread(create_app(url, store), root_path="/api") as one,
        serve_in_process("tests.login.worker:create_app", *arguments, env=env) as other,
        nginx(port, LOCATIONS.format(one=one, other=other.url)),
    ):
        yield url


def approve(page, url):
    """Returns the scopes that the page showed."""
    page.goto(url)
    shown = page.locator("label:has([name^='scope:'])").all_inner_texts()
    page.get_by_label("User name").fill("ada")
    page.get_by_label("Password").fill("right")
    with page.expect_navigation():
        page.keyboard.press("Enter")
    return shown


@contextmanager
def node(*arguments, **options):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen([NODE, *arguments], cwd=NODE_PROJECT, text=True, **pipes, **options) as process:
        try:
            yield process
        finally:
            stop(process)


def next_output(process, pattern):
    lines = []
    for line in process.stdout:
        lines.append(line)
        if found := re.search(pattern, line):
            return found[0]
    pytest.fail("".join(lines))


AUTHORIZE = r"http://\S+/oauth/authorize\?\S+"
READ, READ_AND_WRITE = ["Read your notes"], ["Read your notes", "Change your notes"]


def test_the_python_client_logs_in_and_steps_up(url, page):
    visits = queue.Queue()

    async def open_url(target):
        visits.put(target)

    async def use():
        async with Client(f"{url}/mcp", auth=BrowserAuth("Python", open_url=open_url)) as client:
            async with asyncio.timeout(START_TIMEOUT):
                return [(await client.call_tool(name)).content[0].text for name in ("whoami", "write")]

    with ThreadPoolExecutor(1) as pool:
        results = pool.submit(asyncio.run, use())
        assert [approve(page, visits.get(timeout=START_TIMEOUT)) for _ in range(2)] == [READ, READ_AND_WRITE]
        assert results.result() == ["ada read", "written"]


def test_the_typescript_client_logs_in_refreshes_and_steps_up(url, page):
    with node("login.mjs", f"{url}/mcp") as client:
        assert [approve(page, next_output(client, AUTHORIZE)) for _ in range(2)] == [READ, READ_AND_WRITE]
        assert json.loads(next_output(client, r'^\[".*')) == ["ada read", "ada read", "written"]


def test_mcp_remote_logs_in(url, page, tmp_path):
    env = {**os.environ, "MCP_REMOTE_CONFIG_DIR": str(tmp_path), "BROWSER": "true"}  # It opens no browser of its own.
    hello = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
    with node(MCP_REMOTE, f"{url}/mcp", str(free_port()), "--host", "127.0.0.1", env=env) as proxy:
        approve(page, next_output(proxy, AUTHORIZE))
        for number, (method, params) in enumerate([("initialize", hello), ("tools/call", {"name": "whoami"})]):
            message = {"jsonrpc": "2.0", "id": number, "method": method, "params": params}
            print(json.dumps(message), file=proxy.stdin, flush=True)
            reply = json.loads(next_output(proxy, r'^{".*'))
        assert reply["result"]["content"][0]["text"] == "ada read"


def test_the_conformance_suite_passes(url, page, tmp_path):
    options = ["--client-id", "suite", "--resource", f"{url}/mcp", "--port", str(free_port()), "-o", tmp_path]
    with node(SUITE, "authorization", "--url", url, *options) as suite:
        approve(page, next_output(suite, AUTHORIZE))
        output = suite.communicate(timeout=START_TIMEOUT)[0]
        assert suite.returncode == 0, output
    scenarios = [json.loads(path.read_text()) for path in tmp_path.glob("*/checks.json")]
    assert [{check["status"] for check in checks} for checks in scenarios] == [{"SUCCESS"}] * 2, output


@pytest.fixture
def phone(url, page):
    """A host at whose callback each state counts once, and a page of phone size on its consent form."""
    with httpx2.Client(base_url=url, verify=False, trust_env=False) as http:
        host = Host(http, f"{url}/mcp")
        host.redirect_uri, host.arrived = f"{url}/back", []
        host.register(client_name="W" * 80)

        def note(request):
            if request.url.startswith(host.redirect_uri):
                host.arrived.append(query_of(request.url))

        page.on("request", note)
        page.set_viewport_size({"width": 320, "height": 640})
        page.goto(str(host.authorize(scope="read write").url))
        yield host
        page.remove_listener("request", note)


def fits(page):
    return page.evaluate("document.documentElement.scrollWidth") == 320


def type_in(page, *texts):
    """Type into the field that has the focus and those after it, and send the form."""
    expect(page.locator("input:focus")).to_be_in_viewport()
    for index, text in enumerate(texts):
        page.keyboard.type(text)
        with page.expect_navigation() if index == len(texts) - 1 else nullcontext():
            page.keyboard.press("Enter" if index == len(texts) - 1 else "Tab")


def test_deny_needs_no_password(phone, page):
    with page.expect_navigation():
        page.get_by_role("button", name="Deny").click()
    assert [answer["error"] for answer in phone.arrived] == ["access_denied"]


def test_a_double_click_reaches_the_host_once_and_back_says_so(phone, page):
    type_in(page, "bob", "wrong")
    page.get_by_label("Password").fill("right")
    with page.expect_navigation(url=re.compile("/back")):
        page.get_by_role("button", name="Allow").dblclick(delay=5)
    [answer] = phone.arrived
    assert phone.works(phone.exchange(answer["code"]).json())
    page.go_back()
    expect(page.get_by_role("heading")).to_have_text("Already allowed")


def test_a_user_connects_and_disconnects_by_keyboard_on_a_phone(phone, page, url):
    page.get_by_label("Make changes").press("Space")
    page.get_by_label("User name").focus()
    type_in(page, "ada", "wrong")
    expect(page.get_by_role("alert")).to_be_in_viewport()
    assert fits(page)
    type_in(page, "right")
    tokens = phone.exchange(phone.arrived[0]["code"]).json()
    page.goto(f"{url}/oauth/connections")
    type_in(page, "ada", "right")
    row = page.locator("section", has_text="W" * 80)
    second_click = "it => it.dispatchEvent(new MouseEvent('click', {detail: 2, bubbles: true, cancelable: true}))"
    assert not row.get_by_role("button", name="Disconnect").evaluate(second_click)  # It was meant for the page before.
    assert (fits(page), "It cannot make changes" in row.inner_text(), phone.works(tokens)) == (True, True, True)
    with page.expect_navigation():
        row.get_by_role("button", name="Disconnect").press("Enter")
    assert not phone.works(tokens)
