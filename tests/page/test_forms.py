"""A form sends exactly what was typed."""

import json
import subprocess
from decimal import Decimal
from typing import Annotated, Literal

import pytest
from fastapi import FastAPI, UploadFile
from playwright.sync_api import expect
from pydantic import Base64UrlBytes, BaseModel, Field

from fastapi_mcp_server import Ask, McpRouter
from tests.page.actions import open_tool, outcome, press, type_row
from tests.support.servers import serve_in_thread


class Card(BaseModel):
    kind: Literal["card"]
    number: str


class Transfer(BaseModel):
    kind: Literal["transfer"]
    iban: str


class Folder(BaseModel):
    name: str
    children: list["Folder"] = []


class Link(BaseModel):
    target: str


class Cat(BaseModel):
    name: str


class Dog(BaseModel):
    name: str
    barks: bool = True


class Remark(BaseModel):
    note: str = ""
    signature: str = "Ada"


@pytest.fixture(scope="module")
def url():
    app, mcp = FastAPI(), McpRouter()

    @mcp.tool
    def adopt(pet: Cat | Dog) -> str:
        return repr(pet)

    @mcp.tool
    def remark(ask: Ask) -> str:
        return repr(ask.form("Any remarks?", Remark))

    @mcp.prompt(completions={"text": ["tea", "toys", "jam"]})
    def quote(text: str) -> str:
        return repr(text)

    @mcp.tool
    def numbers(amount: Decimal, count: int) -> dict[str, str | int]:
        return {"amount": str(amount), "count": count}

    @mcp.tool
    def states(
        tags: Annotated[list[str] | None, Field(default=["new"])],
        note: str | None = "none yet",
        email: Annotated[str, Field(json_schema_extra={"format": "email"})] = "",
    ) -> None: ...

    @mcp.tool
    def shapes(
        code: str | int | None = None,
        payment: Annotated[Card | Transfer, Field(discriminator="kind")] | None = None,
        entry: Folder | Link | None = None,
        stock: dict[str, int] | None = None,
        prices: dict[str, Decimal] | None = None,
        point: tuple[int, str] | None = None,
        size: Literal["small", "large"] = "small",
    ) -> None: ...

    @mcp.tool
    def files(text: bytes = b"", token: Base64UrlBytes = b"") -> str:
        return f"{text!r} {token!r}"

    @app.post("/upload")
    async def upload(scan: UploadFile) -> str:
        return f"{scan.filename} {scan.content_type} {len(await scan.read())}"

    mcp.expose(upload, name="upload")
    app.include_router(mcp)
    with serve_in_thread(app) as url:
        yield url


def sent(page):
    """Runs the tool, and returns its arguments as they went over the wire, with fractions as text."""
    with page.expect_request("**/mcp") as request:
        press(page, "Run")
    expect(page.get_by_role("status")).not_to_contain_text("Running")
    return json.loads(request.value.post_data, parse_float=str)["params"]["arguments"]


def field(page, name):
    return page.locator(".field").filter(has=page.get_by_text(name, exact=True)).last


def test_numbers_travel_and_are_shown_digit_for_digit(page, url):
    open_tool(page, url, "numbers")
    page.get_by_label("count").fill("9007199254740993")
    for amount in ("12345678901234567.89", "19.90"):
        page.get_by_label("amount").fill(amount)
        press(page, "Run")
        expect(outcome(page)).to_contain_text(f'"amount": "{amount}", "count": 9007199254740993')
    page.get_by_role("tab", name="JSON").click()
    assert '"amount": 19.90' in page.get_by_label("Arguments as JSON").input_value()
    page.get_by_role("tab", name="Form").click()
    page.get_by_label("count").fill("1,5")
    assert sent(page)["count"] == "1,5"
    expect(page.get_by_role("alert")).to_contain_text("count: Input should be a valid integer")


def test_unset_empty_and_null_are_told_apart(page, url):
    open_tool(page, url, "states")
    tags, note = field(page, "tags"), field(page, "note")
    expect(tags).to_contain_text('default ["new"]')
    page.get_by_label("email").fill("jörg@bücher.de")
    assert sent(page) == {"email": "jörg@bücher.de"}
    page.get_by_label("email").clear()

    press(tags, "Edit the default")
    press(note, "empty")
    assert sent(page) == {"tags": ["new"], "note": ""}
    press(tags, "Remove item")
    press(note, "null")
    assert sent(page) == {"tags": [], "note": None}
    press(tags, "null")
    page.get_by_label("note").fill("typed")
    assert sent(page) == {"tags": None, "note": "typed"}


def test_unions_dicts_and_tuples_have_fields(page, url):
    open_tool(page, url, "shapes")
    page.get_by_label("code").fill("ABC-1")
    page.get_by_label("payment").select_option("transfer")
    page.get_by_label("iban").fill("DE02")
    expect(page.get_by_label("entry").get_by_role("option")).to_have_text(["Not set", "Folder", "Link"])
    page.get_by_label("entry").select_option("Folder")
    page.get_by_label("name", exact=True).fill("root")
    press(field(page, "stock"), "Add entry")
    type_row(page, "tea", "3")
    press(page, "Set point")
    type_row(page, "1", "x")
    assert sent(page) == {
        "code": "ABC-1",
        "payment": {"kind": "transfer", "iban": "DE02"},
        "entry": {"name": "root"},
        "stock": {"tea": 3},
        "point": [1, "x"],
    }
    page.get_by_label("code").fill("12")
    assert sent(page)["code"] == 12
    field(page, "code").get_by_label("Type").select_option("string")
    assert sent(page)["code"] == "12"

    press(field(page, "stock"), "Add entry")
    page.keyboard.type("tea")
    assert page.evaluate("document.activeElement.validationMessage") == "This key is already given."


def test_the_form_keeps_every_value_of_the_json(page, url):
    fitting = {
        "code": "12",
        "payment": {"kind": "card", "number": ""},
        "entry": {"name": "a", "children": [{"name": "b", "children": []}]},
        "stock": {},
        "point": None,
    }
    odd = {
        "code": "two\r\nlines",
        "payment": {"kind": "cash"},
        "entry": {"name": 5, "children": "none"},
        "stock": {"__proto__": None},
        "point": [1, "x", True],
        "size": "huge",
        "unknown": {"a": [1]},
    }
    open_tool(page, url, "shapes")
    for arguments, notices in ((fitting, 0), (odd, 8)):
        page.get_by_role("tab", name="JSON").click()
        page.get_by_label("Arguments as JSON").fill(json.dumps(arguments))
        page.get_by_role("tab", name="Form").click()
        expect(page.locator(".notice:visible")).to_have_count(notices)
        assert sent(page) == arguments


def test_a_dicts_value_has_room_on_a_phone(page, url):
    page.set_viewport_size({"width": 360, "height": 700})
    open_tool(page, url, "shapes")
    press(field(page, "prices"), "Add entry")
    assert page.get_by_label("Value in prices").bounding_box()["width"] > 80


def test_a_file_is_sent_in_the_encoding_of_its_type(page, url):
    def pick(name, data):
        file = {"name": "é.png", "mimeType": "image/png", "buffer": data}
        page.get_by_label(f"A file for {name}").set_input_files(file)

    open_tool(page, url, "files")
    pick("text", b"\xff")
    expect(page.get_by_role("alert")).to_contain_text("Declare pydantic.Base64Bytes")
    pick("text", b"\xef\xbb\xbfa\r\n")
    pick("token", b"\xfb\xff")
    expect(page.get_by_label("token", exact=True)).to_have_value("é.png (2 bytes)")
    press(page, "Run")
    expect(outcome(page)).to_have_text(r"b'\xef\xbb\xbfa\r\n' b'\xfb\xff'")
    pick("text", b"")
    expect(page.get_by_label("text", exact=True)).to_have_value("é.png (0 bytes)")
    press(page, "Remove the file for token")
    assert sent(page) == {"text": ""}

    open_tool(page, url, "upload")
    page.get_by_label("scan", exact=True).fill("abcd")
    press(page, "Run")
    expect(outcome(page)).to_contain_text("scan.txt text/plain 4")
    pick("scan", bytes(150_000))
    expect(page.get_by_label("scan", exact=True)).to_have_value("é.png (150,000 bytes)")
    press(page, "Run")
    expect(outcome(page)).to_contain_text("é.png image/png 150000")
    press(page.get_by_role("form", name="Arguments"), "Copy as curl")
    expect(page.get_by_text("Copied")).to_be_attached()
    script = "export no_proxy=127.0.0.1; " + page.evaluate("navigator.clipboard.readText()")
    assert b"image/png 150000" in subprocess.run(["sh"], input=script.encode(), capture_output=True, timeout=60).stdout


def test_a_variant_that_would_arrive_as_another_is_held_back_with_the_cure(page, url):
    open_tool(page, url, "adopt")
    page.get_by_label("pet").select_option("Dog")
    page.get_by_label("name", exact=True).fill("Rex")
    press(page, "Run")
    expect(page.get_by_role("alert")).to_contain_text("as Cat, not as Dog. To tell them apart, fill in barks.")
    expect(page.get_by_role("status")).to_be_empty()
    page.get_by_label("barks").select_option("true")
    press(page, "Run")
    expect(outcome(page)).to_have_text("Dog(name='Rex', barks=True)")


def test_a_questions_text_fields_send_what_they_show(page, url):
    open_tool(page, url, "remark")
    press(page, "Run")
    page.get_by_label("Note").fill("plain text")
    page.get_by_label("Signature").clear()
    press(page, "Answer")
    expect(outcome(page)).to_have_text("Remark(note='plain text', signature='')")


def test_a_field_with_suggestions_takes_one_or_several_lines(page, url):
    page.goto(f"{url}/mcp/docs#prompt/quote")
    page.get_by_label("text").fill("t")
    expect(page.get_by_role("option")).to_have_text(["tea", "toys"])
    for key in ("ArrowDown", "ArrowDown", "Enter", "Shift+Enter", "x", "Enter"):
        page.keyboard.press(key)
    expect(outcome(page)).to_contain_text(r"'toys\nx'")


def test_a_double_click_or_a_held_key_makes_one_call(page, url):
    open_tool(page, url, "states")
    page.evaluate("calls = 0; fetch = new Proxy(fetch, {apply: (...all) => (calls++, Reflect.apply(...all))}); null")
    done = page.get_by_role("status").filter(has_text="Done")
    press(page, "Run")
    expect(done).to_be_visible()
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)
    assert page.evaluate("calls") == 1

    page.get_by_label("note").focus()
    page.keyboard.down("Enter")
    expect(done).to_be_visible()
    page.keyboard.down("Enter")
    page.keyboard.up("Enter")
    assert page.evaluate("calls") == 2
