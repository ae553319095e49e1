"""Calls made from the page, in Chromium."""

import json
import subprocess

import pytest
from playwright.sync_api import expect

from tests.page.actions import outcome, press, returned_json, run, type_row
from tests.page.shop import MARKUP
from tests.support.tasks import poll

both_eras = pytest.mark.parametrize("prefix", ["", "/old"], ids=["stateless", "handshake"])


def test_a_form_sends_typed_values_and_leaves_out_the_rest(page, shop):
    page.goto(f"{shop.url}/mcp/docs#tool/order")
    page.get_by_label("customer").fill("Ada")
    press(page, "Run")
    assert returned_json(page) == {"customer": "Ada"}

    page.get_by_label("count").fill("9007199254740993")
    page.get_by_label("size").select_option("large")
    page.get_by_label("express").select_option("false")
    press(page, "Add item")
    page.keyboard.type("fragile")
    page.get_by_label("box").check()
    press(page, "Set address")
    page.get_by_label("street").fill("Main")
    press(page, "Add entry")
    type_row(page, "a", "1")
    press(page, "Run")
    expect(outcome(page)).to_contain_text("fragile")
    assert returned_json(page) == {
        "customer": "Ada",
        "count": 9007199254740993,
        "size": "large",
        "express": False,
        "notes": ["fragile"],
        "extras": ["box"],
        "address": {"street": "Main"},
        "labels": {"a": 1},
    }


def test_form_and_json_carry_values_to_each_other(page, shop):
    page.goto(f"{shop.url}/mcp/docs#tool/order")
    page.get_by_label("customer").fill("Ada")
    page.get_by_role("tab", name="JSON").click()
    editor = page.get_by_label("Arguments as JSON")
    assert json.loads(editor.input_value()) == {"customer": "Ada"}

    editor.fill("{broken")
    press(page, "Run")
    assert "not JSON" in editor.evaluate("editor => editor.validationMessage")
    expect(page.get_by_role("status")).to_be_empty()

    arguments = {"customer": "Two\nlines", "category": {"name": "tea", "parent": {"name": "drinks"}}}
    editor.fill(json.dumps(arguments))
    page.get_by_role("tab", name="Form").click()
    expect(page.get_by_label("customer")).to_have_value("Two\nlines")
    press(page, "Run")
    assert returned_json(page) == arguments


def test_a_file_is_sent_as_base64(page, shop):
    page.goto(f"{shop.url}/mcp/docs#tool/weigh")
    page.get_by_label("A file for parcel").set_input_files({"name": "a", "mimeType": "a/b", "buffer": b"\0\xff\1"})
    expect(page.get_by_label("parcel", exact=True)).to_have_value("a (3 bytes)")
    press(page, "Run")
    expect(outcome(page)).to_contain_text("3 bytes")


def test_rows_are_a_table_and_images_are_shown(page, shop):
    run(page, shop.url, "products")
    expect(outcome(page).get_by_role("cell")).to_have_text(["Tea", "3.5", "Jam", "4.0"])
    run(page, shop.url, "photo")
    expect(outcome(page).get_by_role("img")).to_have_js_property("naturalWidth", 1)


def test_a_linked_resource_is_read_in_place(page, shop):
    run(page, shop.url, "photo")
    press(page, "Read it")
    expect(outcome(page).first).to_contain_text("Nine to five")


@both_eras
def test_progress_and_logs_arrive_while_the_call_runs(page, shop, prefix):
    run(page, shop.url + prefix, "restock")
    expect(page.get_by_role("progressbar")).to_have_js_property("position", 0.25)
    expect(outcome(page)).to_contain_text("Top shelf")
    expect(outcome(page)).to_contain_text("The ladder is loose")
    shop.release.set()
    expect(outcome(page)).to_contain_text("Restocked")


@both_eras
def test_cancel_stops_the_handler(page, shop, prefix):
    run(page, shop.url + prefix, "restock")
    expect(outcome(page)).to_contain_text("Top shelf")
    press(page, "Cancel")
    expect(page.get_by_role("status")).to_contain_text("Cancel sent")
    expect(outcome(page)).to_contain_text("may still have it")
    assert shop.interrupted.wait(30)


@both_eras
def test_questions_are_forms_round_after_round(page, shop, prefix):
    run(page, shop.url + prefix, "wrap")
    expect(page.get_by_label("Ribbons")).to_have_value("2")
    page.get_by_label("Paper").select_option("Blue paper")
    page.get_by_label("Card").check()
    press(page, "Answer")
    expect(outcome(page)).to_contain_text("And the second?")
    page.get_by_label("Paper").select_option("Red paper")
    press(page, "Answer")
    expect(outcome(page)).to_contain_text("blue 2 True, then red")


def test_a_question_can_be_declined_or_its_call_canceled(page, shop):
    run(page, shop.url, "wrap")
    press(page, "Decline")
    expect(page.get_by_role("alert")).to_contain_text("declined")
    press(page, "Run")
    expect(outcome(page)).to_contain_text("How is it wrapped?")
    press(page, "Cancel")
    expect(outcome(page)).to_have_text("The call was canceled.")


def test_a_double_click_declines_one_question(page, shop):
    run(page, shop.url, "tip")
    press(page, "Decline")
    expect(outcome(page)).to_contain_text("Round up?")
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)
    press(page, "Answer")
    expect(outcome(page)).to_have_text("False, then answered")


def test_the_user_stands_in_for_the_model_and_the_host(page, shop):
    run(page, shop.url, "advertise")
    expect(outcome(page).get_by_role("link")).to_have_attribute("href", "https://pay.example/1")
    press(page, "Continue")
    page.get_by_label("Roots").fill("file:///shop")
    page.get_by_role("form", name="folders").get_by_role("button").click()
    page.get_by_label("The model's reply").fill("Buy tea")
    press(page, "Answer")
    expect(outcome(page)).to_contain_text("Buy tea in file:///shop")


def start_task(page, shop):
    run(page, shop.url, "stocktake")
    expect(outcome(page)).to_contain_text("task input required")
    page.get_by_label("Paper").select_option("Red paper")
    press(page, "Answer")
    expect(outcome(page)).to_contain_text("Counting")


def test_a_task_is_followed_through_a_question_to_its_end(page, shop):
    start_task(page, shop)
    shop.release.set()
    expect(outcome(page)).to_contain_text("12 rolls of red")
    expect(outcome(page)).to_contain_text("task completed")


def test_cancel_stops_a_task(page, shop):
    start_task(page, shop)
    press(page, "Cancel")
    expect(outcome(page)).to_contain_text("task canceled")
    assert shop.interrupted.wait(30)


def test_a_cancel_that_comes_too_late_shows_the_tasks_result(page, shop):
    start_task(page, shop)
    held = []
    page.route("**/mcp", lambda route: route.continue_() if held else held.append(route))
    poll(lambda: page.evaluate("0") or held, bool)  # The page now waits for this poll, and learns nothing more.
    shop.release.set()
    request = held[0].request
    poll(
        lambda: page.request.post(request.url, headers=request.headers, data=request.post_data).json()["result"],
        lambda task: task["status"] == "completed",
    )
    press(page, "Cancel")
    expect(outcome(page)).to_contain_text("12 rolls of red")
    expect(page.get_by_role("status")).to_contain_text("Done")


def test_cancel_stays_beside_the_status_on_a_phone(page, shop):
    page.set_viewport_size({"width": 375, "height": 700})
    run(page, shop.url, "restock")
    expect(outcome(page)).to_contain_text("Top shelf")
    status, cancel = page.get_by_role("status").bounding_box(), page.get_by_role("button", name="Cancel").bounding_box()
    assert cancel["x"] > status["x"]


def test_resources_and_prompts_are_read_with_suggestions(page, shop):
    page.goto(f"{shop.url}/mcp/docs")
    catalog = page.get_by_role("navigation")
    catalog.get_by_role("link", name="shop://hours").click()
    press(page, "Read")
    expect(outcome(page)).to_contain_text("Nine to five")

    catalog.get_by_role("link", name="shop://shelves").click()
    page.get_by_label("name").fill("t")
    expect(page.get_by_role("option")).to_have_count(2)
    page.get_by_label("name").fill("thé & co?")
    page.get_by_label("row").fill("3")
    press(page, "Read")
    expect(outcome(page)).to_contain_text("Shelf thé & co?, row 3")

    catalog.get_by_role("link", name="greet").click()
    page.get_by_label("customer").fill("Ada")
    press(page, "Get")
    expect(outcome(page).locator(".turn")).to_have_text(["userGreet Ada.", "assistantWelcome!"])


def test_errors_are_explained(page, shop):
    run(page, shop.url, "refund")
    expect(page.get_by_role("alert")).to_contain_text("The tool reported an errorNo receipt.")
    run(page, shop.url, "sample")
    expect(outcome(page)).to_contain_text("Tasty")
    press(page, "Run")
    expect(page.get_by_role("alert")).to_contain_text("Too many requests")
    expect(page.get_by_role("alert")).to_contain_text("Try again in")
    page.route("**/mcp", lambda route: route.abort())
    press(page, "Run")
    expect(page.get_by_role("alert")).to_contain_text("No answer from the server")


def test_markup_stays_text(page, shop):
    page.goto(f"{shop.url}/mcp/docs")
    expect(page.get_by_text(f"Be brief. {MARKUP}")).to_be_visible()
    assert page.locator("body :is(img, script, b)").count() == 0
    run(page, shop.url, "graffiti")
    expect(page.locator(".intro .prose")).to_have_text(MARKUP)
    expect(outcome(page)).to_contain_text(MARKUP)
    expect(outcome(page)).to_contain_text("javascript:window.ran=1")
    page.get_by_role("tab", name="Exchange").click()
    assert page.locator("body :is(img, script, b, a[href^=javascript])").count() == 0
    assert page.evaluate("window.ran") is None


def test_the_exchange_hides_credentials_and_its_curl_repeats_the_call(page, shop):
    page.goto(f"{shop.url}/private/mcp/docs#tool/route")
    press(page, "Authorize")
    page.get_by_label("Bearer token").fill("clerk-token")
    press(page, "Add header")
    page.get_by_label("Header name").fill("X-Branch")
    page.get_by_label("Header value").fill("north")
    press(page, "Apply")
    page.get_by_label("region").fill("Côte d'Or $HOME")
    press(page, "Run")
    expect(outcome(page)).to_contain_text("Côte d'Or $HOME via north")

    page.get_by_role("tab", name="Exchange").click()
    exchange = page.get_by_role("tabpanel", name="Exchange")
    expect(exchange).to_contain_text("Mcp-Param-Region: =?base64?")
    expect(exchange).to_contain_text("HTTP 200")
    expect(exchange).not_to_contain_text("clerk-token")

    page.get_by_role("form", name="Arguments").get_by_role("button", name="Copy as curl").click()
    expect(page.get_by_text("Copied")).to_be_attached()
    command = page.evaluate("navigator.clipboard.readText()")
    assert "clerk-token" not in command
    script = f"MCP_TOKEN=clerk-token MCP_HEADER_X_BRANCH=south; export no_proxy=127.0.0.1; {command}"
    reply = subprocess.run(["sh", "-c", script], capture_output=True, check=True, timeout=60).stdout
    assert json.loads(reply)["result"]["content"][0]["text"] == "Côte d'Or $HOME via south"


def test_a_refusal_in_a_stream_that_has_begun_asks_for_credentials(page, shop):
    run(page, f"{shop.url}/old", "audit")
    expect(outcome(page)).to_contain_text("Opening the books")
    shop.release.set()
    expect(page.get_by_role("alert")).to_contain_text("Authorization needed")
    expect(page.get_by_role("button", name="Enter credentials")).to_be_visible()
