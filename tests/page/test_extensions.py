"""Apps views and skills, in Chromium."""

import json
from typing import Annotated

import pytest
from fastapi import Depends, FastAPI
from fastapi.middleware.cors import CORSMiddleware
from fastapi.security import HTTPBearer
from playwright.sync_api import expect

from fastapi_mcp_server import Ask, McpContext, McpRouter
from tests.page.actions import authorize, outcome, press
from tests.support.servers import serve_in_thread

VIEW = """<!doctype html><title>Probe</title><p>waiting</p><script>
  const received = [], waiting = new Map();
  const notify = (method, params) => parent.postMessage({ jsonrpc: "2.0", method, params }, "*");
  const request = (method, params, id = Math.random()) => new Promise((resolve) => {
    waiting.set(id, resolve);
    parent.postMessage({ jsonrpc: "2.0", id, method, params }, "*");
  });
  addEventListener("message", ({ data }) => {
    received.push(data);
    waiting.get(data.id)?.(data.result ?? data.error);
    if (data.method?.endsWith("tool-result")) document.querySelector("p").textContent = data.params.content[0].text;
    if (data.params?.theme) document.title = data.params.theme;
  });
  request("ui/initialize", {}).then(() => notify("ui/notifications/initialized"));
</script>"""

SKILL = {
    "SKILL.md": "---\nname: brew\ndescription: Make tea.\n---\nSee [green](<kinds/green tea.md>) and [lost](lost.md).",
    "kinds/green tea.md": "Run `scripts/boil.py`, or go [back](../SKILL.md#top). <b>Hot</b> [x](javascript:alert)",
    "scripts/boil.py": "print(100)",
}


@pytest.fixture(scope="module")
def outside():
    """Another origin, which any page may read."""
    app = FastAPI()
    app.add_middleware(CORSMiddleware, allow_origins=["*"])
    app.get("/")(lambda: "outside")
    with serve_in_thread(app) as url:
        yield url


@pytest.fixture(scope="module")
def url(outside):
    def caller(bearer: Annotated[object, Depends(HTTPBearer())]):
        return "ada"

    app, mcp = FastAPI(), McpRouter(auth=caller)
    mcp.view("ui://probe", connect_domains=[outside])(lambda: VIEW)
    mcp.add_tool(lambda: "For the model", name="hidden", visibility=["model"])
    mcp.view("ui://broken", name="broken")(lambda: "<!doctype html><script>Promise.reject(Error('No data'))</script>")
    mcp.add_tool(lambda: "Line\n" * 50, name="broken", app="ui://broken")
    mcp.add_skill(SKILL)

    @mcp.tool(app="ui://probe")
    def show(context: McpContext, word: str = "") -> str:
        return f"Views: {context.shows_views}"

    @mcp.tool(visibility=["app"])
    def erase(ask: Ask) -> str:
        return f"Erased: {ask.confirm('Erase it?')}"

    app.include_router(mcp)
    with serve_in_thread(app) as url:
        yield url


@pytest.fixture
def view(page, url):
    page.goto(f"{url}/mcp/docs#tool/show")
    authorize(page, "secret-token")
    page.get_by_label("word").fill("hello")
    press(page, "Run")
    expect(page.frame_locator("iframe").locator("p")).to_have_text("Views: True")
    return page.frames[1]


def test_a_view_and_the_page_exchange_the_extensions_messages(page, view):
    expect(outcome(page)).to_have_text("Views: True")
    expect(page.get_by_role("tabpanel", name="View")).to_have_text("")
    started, given, _ = view.evaluate("received")
    assert started["result"]["hostContext"]["toolInfo"]["tool"]["name"] == "show"
    assert given["params"] == {"arguments": {"word": "hello"}}
    assert "visibility" in view.evaluate("request('tools/call', {name: 'hidden'})")["message"]
    assert view.evaluate("request('tools/list')")["code"] == -32601

    view.evaluate("erased = request('tools/call', {name: 'erase'}); null")
    question = page.get_by_role("form", name="The server asks")
    expect(question).to_contain_text("Erase it?")
    press(question, "Decline")
    assert view.evaluate("erased")["content"][0]["text"] == "Erased: False"

    view.evaluate("notify('ui/notifications/size-changed', {height: 123})")
    expect(page.locator("iframe")).to_have_css("height", "123px")
    view.evaluate("request('ui/message', {role: 'user', content: [{type: 'text', text: '<b>Hi</b>'}]})")
    expect(page.get_by_role("tabpanel", name="View")).to_contain_text("<b>Hi</b>")
    assert view.evaluate("request('ui/request-display-mode', {mode: 'fullscreen'})") == {"mode": "fullscreen"}
    press(page, "Exit full screen")
    press(page, "Switch between light and dark")
    expect(page.frame_locator("iframe").locator("title")).to_have_js_property("text", "dark")


def test_a_view_is_back_after_a_visit_to_another_tool(page, view):
    page.get_by_role("navigation").get_by_role("link", name="hidden").click()
    expect(page.locator("iframe")).to_have_count(0)
    page.go_back()
    expect(page.frame_locator("iframe:visible").locator("p")).to_have_text("Views: True")


def test_a_view_has_only_its_declared_origins_and_never_the_token(page, view, url, outside, faults):
    assert view.evaluate("url => fetch(url).then((reply) => reply.json())", outside) == "outside"
    assert view.evaluate("url => fetch(url, {mode: 'no-cors'}).catch(() => 'blocked')", f"{url}/docs") == "blocked"
    expect(page.get_by_role("tabpanel", name="View")).to_contain_text("The view's policy blocked")
    assert all(url in fault for fault in faults)
    faults.clear()
    for target in ("parent.document", "localStorage", "document.cookie"):
        assert view.evaluate(f"try {{ {target} }} catch (error) {{ error.name }}") == "SecurityError"
    for method, params in [
        ("ui/message", {"role": {"id": "planted"}, "content": []}),
        ("ui/update-model-context", {"content": [{"type": "text", "text": {"id": "planted"}}]}),
    ]:
        assert "code" in view.evaluate("([method, params]) => request(method, params)", [method, params])
    assert page.locator("#planted").count() == 0
    assert "secret-token" not in json.dumps(view.evaluate("received"))
    opened_alone = page.request.get(f"{url}/mcp/docs/_mcp/sandbox.html")
    assert opened_alone.headers["content-security-policy"].startswith("sandbox allow-scripts allow-forms;")


def test_a_view_that_fails_to_start_says_why_and_is_in_sight_on_a_phone(page, url, faults):
    page.set_viewport_size({"width": 360, "height": 500})
    page.goto(f"{url}/mcp/docs#tool/broken")
    authorize(page, "any")
    press(page, "Run")
    card = page.get_by_role("region", name="View")
    expect(card).to_contain_text("Uncaught (in promise) Error: No data")
    expect(card).to_contain_text("The view gets the call once it has sent ui/initialize")
    expect(page.get_by_role("status")).to_contain_text("Done")
    expect(page.locator("iframe")).to_be_in_viewport(ratio=0.5)
    assert set(faults) <= {"No data"}
    faults.clear()


def test_a_skills_files_are_a_tree_and_its_links_work(page, url):
    page.goto(f"{url}/mcp/docs#skill/brew")
    authorize(page, "any")
    tree, file = page.get_by_role("region", name="Files"), page.get_by_role("region", name="File", exact=True)
    expect(tree.locator("code")).to_have_text(["SKILL.md", "kinds/", "green tea.md", "scripts/", "boil.py"])
    expect(file.get_by_role("link")).to_have_text(["kinds/green tea.md"])
    file.get_by_role("link").click()
    expect(file.get_by_role("link")).to_have_text(["scripts/boil.py", "../SKILL.md#top"])
    expect(file).to_contain_text("<b>Hot</b>")
    file.get_by_role("link", name="boil.py").click()
    expect(file).to_contain_text("print(100)")
    page.go_back()
    expect(tree.get_by_role("link", name="green tea.md")).to_have_attribute("aria-current", "page")
