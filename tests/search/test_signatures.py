"""`describe_tool` writes schemas as short types."""

import datetime
from typing import Annotated, Literal
from uuid import UUID

import pytest
from pydantic import BaseModel, Field, create_model

from fastapi_mcp_server import McpRouter
from fastapi_mcp_server.testing import McpTestClient
from tests.support.apps import app_of


class Cat(BaseModel):
    kind: Literal["cat"]
    lives: int = 9


class Dog(BaseModel):
    kind: Literal["dog"]


class Folder(BaseModel):
    name: str
    children: list["Folder"] = []


class Page(BaseModel):
    items: list[Cat]
    total: int


def described(function, **options):
    (mcp := McpRouter(tool_search=True)).add_tool(function, name="act", **options)
    with McpTestClient(app_of(mcp)) as client:
        return client.call_tool("describe_tool", {"name": "act"}).structured


def taking(annotation):
    def act(x: annotation, y: bool | None = None) -> None: ...

    return described(act)["arguments"].removesuffix(", y?: bool")


@pytest.mark.parametrize(
    ("annotation", "written"),
    [
        (datetime.date | None, "date|null"),
        (list[UUID | int], "(uuid|int)[]"),
        (Literal["a", 1], '"a"|1'),
        (dict[str, float], "{[key]: number}"),
        (tuple[int, str], "[int, str](length>=2 length<=2)"),
        (Annotated[int, Field(ge=1, lt=5, description="Stars, e.g. 3. More.")], "int(>=1 <5) /* Stars, e.g. 3. */"),
        (Annotated[Cat | Dog, Field(discriminator="kind")], '{kind: "cat", lives?: int = 9}|{kind: "dog"}'),
        (Folder, "Folder{name: str, children?: Folder[]}"),
    ],
)
def test_a_type_is_written_with_what_a_call_needs(annotation, written):
    assert taking(annotation) == f"x: {written}"


def test_a_large_model_loses_optional_fields_and_never_required_ones():
    wide = create_model("Wide", **{f"option_{number}": (str, "") for number in range(200)}, pet=(Cat, ...))
    written = taking(create_model("Body", wide=(wide, ...), note=(str, "")))
    assert written == 'x: {wide: {pet: {kind: "cat", ...}, ...}, note?: str}'


def test_the_result_is_written_as_its_keys_also_without_an_output_schema():
    def act() -> Page: ...

    assert described(act, output_schemas=False)["returns"] == "{items: {kind, lives}[], total}"


def test_shared_definitions_do_not_multiply():
    levels = {f"L{n}": {"properties": {key: {"$ref": f"#/$defs/L{n + 1}"} for key in "abcdef"}} for n in range(7)}
    definitions = {name: {**level, "required": [*"abcdef"]} for name, level in levels.items()} | {"L7": {}}
    schema = {"type": "object", "properties": {"x": {"$ref": "#/$defs/L0"}}, "required": ["x"], "$defs": definitions}
    assert len(described(lambda **keywords: None, input_schema=schema)["arguments"]) < 500


def wide(count, default=""):
    return create_model("Wide", **{f"option_{number}": (str, default) for number in range(count)})


def test_an_object_with_no_required_field_names_its_first_ones():
    written = taking(create_model("Body", items=(list[wide(200)], [])))
    assert written.startswith("x: {items?: {option_0?, option_1?, ") and len(written) < 150


def test_a_page_of_wide_items_shows_their_first_keys():
    def act() -> create_model("Page", items=(list[wide(60)], ...), total=(int, ...)): ...

    assert described(act)["returns"].startswith("{items: {option_0, option_1, ")


def test_a_match_prefers_plain_arguments_and_only_the_best_has_all_of_a_large_body():
    def find_runs(filters: wide(60, ...), dag: str) -> None: ...

    def list_runs(a_b_c: int = 0, b_c_d: int = 0, c_d_e: int = 0, d_e_f: int = 0, e_f_g: int = 0, state: str = ""): ...

    (mcp := McpRouter(tool_search=True)).add_tool(find_runs)
    mcp.add_tool(list_runs)
    with McpTestClient(app_of(mcp)) as client:
        found = [client.call_tool("search_tools", {"query": name}).structured for name in ("find_runs", "list_runs")]
    [best, listing], [_, other] = (each["tools"] for each in found)
    assert "option_59: str" in best["arguments"] and len(other["arguments"]) < 100
    assert listing["arguments"].endswith("state?: str, ...")
