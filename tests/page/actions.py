"""What a person does in the page."""

import json

from playwright.sync_api import expect


def press(scope, name):
    scope.get_by_role("button", name=name, exact=True).click()


def outcome(page):
    return page.get_by_role("region", name="Outcome").get_by_role("tabpanel", name="Result")


def open_tool(page, url, tool):
    page.goto(f"{url}/mcp/docs#tool/{tool}")
    expect(page.get_by_role("heading", level=1)).to_have_text(tool)


def run(page, url, tool):
    open_tool(page, url, tool)
    press(page, "Run")


def returned_json(page):
    expect(page.get_by_role("status")).to_contain_text("Done")
    return json.loads(outcome(page).locator("pre").inner_text())


def authorize(page, token):
    page.get_by_role("banner").get_by_role("button", name="Authorize").click()
    page.get_by_label("Bearer token").fill(token)
    page.keyboard.press("Enter")


def type_row(page, *texts):
    """Types into the focused field and those after it."""
    for index, text in enumerate(texts):
        if index:
            page.keyboard.press("Tab")
        page.keyboard.type(text)
