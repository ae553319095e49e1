"""Large results, scripts and uploads, in Chromium."""

import hashlib
import re

import pytest
from fastapi import FastAPI, UploadFile
from playwright.sync_api import expect

from fastapi_mcp_server import Limits, McpRouter
from tests.page.actions import open_tool, outcome, press, returned_json, run
from tests.support.servers import serve_in_thread


@pytest.fixture(scope="module")
def url():
    limits = Limits(max_body_bytes=50_000, max_upload_bytes=200_000)
    app, mcp = FastAPI(), McpRouter(scripts=True, max_result_chars=1000, limits=limits)

    @mcp.tool(read_only=True)
    def stock() -> dict[str, object]:
        return {"items": [{"id": id_, "name": f"Tea {id_}"} for id_ in range(1, 201)], "it's/\\": "Memo. " * 300}

    @mcp.tool
    def label(text: str, count: int, gift: bool | None) -> list[object]:
        return [text, str(count), gift]

    @mcp.expose
    @app.post("/scans")
    def upload(scan: UploadFile) -> str:
        return f"{scan.filename} {scan.content_type} {hashlib.sha256(scan.file.read()).hexdigest()}"

    app.include_router(mcp, prefix="/shop")
    with serve_in_thread(app) as url:
        yield f"{url}/shop"


def test_a_large_result_is_paged_searched_and_opened_by_path(page, url):
    run(page, url, "stock")
    ids, seen = outcome(page).locator("td:first-child"), []
    while len(seen) < 200:
        expect(ids.first).to_have_text(str(len(seen) + 1))
        start = len(seen)
        seen += ids.all_inner_texts()
        page.get_by_role("button", name="Next").click(force=True)
    assert seen == [str(id_) for id_ in range(1, 201)]
    expect(page.get_by_role("button", name="Next")).to_be_disabled()
    press(page, "Previous")
    expect(ids.last).to_have_text(str(start))

    page.get_by_label("Text to find").fill("tea 77")
    press(page, "Find")
    expect(ids).to_have_text(["77"])
    press(page, "Whole result")
    expect(outcome(page)).to_contain_text("Keys 1\N{EN DASH}1 of 2")
    press(page, "Next")
    expect(outcome(page)).to_contain_text("Keys 2\N{EN DASH}2 of 2")
    press(page, "Open it")
    expect(outcome(page).locator("pre").first).to_contain_text("Memo. Memo.")


def test_forms_become_the_lines_of_a_script(page, url):
    open_tool(page, url, "label")
    page.get_by_label("text").fill('"é"\n\\n')
    page.get_by_label("count").fill(str(2**63 - 1))
    press(page, "Add to a script")
    expect(page.get_by_role("heading", level=1)).to_have_text("run_script")
    page.go_back()
    page.get_by_label("gift").select_option("true")
    press(page, "Add to a script")
    press(page, "Run")
    result = returned_json(page)
    assert result["result"] == ['"é"\n\\n', str(2**63 - 1), True]
    assert result["writes"] == "label (2 times)"


def test_a_file_that_is_too_large_for_a_call_goes_by_link(page, url):
    def upload(content):
        page.get_by_label("A file for scan").set_input_files({"name": "é #1.png", "mimeType": "a/b", "buffer": content})
        press(page, "Upload by link")

    open_tool(page, url, "upload")
    upload(bytes(200_001))
    expect(page.get_by_role("alert")).to_contain_text("Limits.max_upload_bytes")
    upload(content := bytes(range(256)) * 500)
    expect(page.get_by_label("scan", exact=True)).to_have_value(re.compile("upload:"))
    press(page, "Run")
    expect(outcome(page)).to_contain_text(f"é #1.png a/b {hashlib.sha256(content).hexdigest()}")
