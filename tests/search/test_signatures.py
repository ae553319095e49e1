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
