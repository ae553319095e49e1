import json
import math
from dataclasses import dataclass
from datetime import date
from enum import Enum
from typing import Annotated, Any, Literal, NamedTuple

import pytest
from fastapi import Body
from fastapi.testclient import TestClient
from pydantic import BaseModel, ConfigDict, Field, RootModel, create_model
from typing_extensions import TypeAliasType

from fastapi_mcp_server import Argument
from fastapi_mcp_server.testing import McpTestClient
from tests.catalog import postponed
from tests.support.schemas import check, failure, listed, properties, taking


class Color(Enum):
    RED = "red"
    BLUE = "blue"


class Address(BaseModel):
    city: str
    color: Color = Color.RED


class Node(BaseModel):
    name: str
    children: list["Node"] = []


class Cat(BaseModel):
    kind: Literal["cat"]


class Dog(BaseModel):
    kind: Literal["dog"]
    tricks: int = 0


class Point(NamedTuple):
    x: int
    label: str


Pet = Annotated[Cat | Dog, Field(discriminator="kind")]


def nodes(schema):
    if isinstance(schema, dict):
        yield schema
        schema = list(schema.values())
    for child in schema if isinstance(schema, list) else ():
        yield from nodes(child)


def test_no_parameters_give_an_object_with_properties(mcp, client):
    mcp.add_tool(lambda: None, name="tool")
    assert listed(client)["inputSchema"] == {"type": "object", "properties": {}}


@pytest.mark.parametrize("kind", [Node, Cat | Dog, Pet, RootModel[list[int]], Address | None, dict[str, int]])
def test_the_root_is_never_a_union_or_a_reference(mcp, client, kind):
    @mcp.tool
    def tool(value: kind): ...

    schema = listed(client)["inputSchema"]
    assert schema["type"] == "object"
    assert schema["properties"]
    assert not schema.keys() & {"$ref", "anyOf", "oneOf", "allOf"}


def test_enums_and_nested_models_are_inlined(mcp, client):
    @mcp.tool
    def tool(home: Address, work: Address, pet: Pet): ...

    assert properties(client)["work"] == {
        "type": "object",
        "properties": {
            "city": {"type": "string"},
            "color": {"type": "string", "enum": ["red", "blue"], "default": "red"},
        },
        "required": ["city"],
    }
    assert "$defs" not in json.dumps(listed(client))


def test_only_a_cycle_keeps_its_reference(mcp, client):
    @mcp.tool
    def tool(tree: Node, home: Address) -> str:
        return tree.children[0].name

    schema = listed(client)["inputSchema"]
    arguments = {"tree": {"name": "a", "children": [{"name": "b"}]}, "home": {"city": "Oslo"}}
    assert list(schema["$defs"]) == ["Node"]
    check(schema, arguments)
    assert client.call_tool("tool", arguments).text == "b"


def test_inlining_cannot_blow_up_the_size(mcp, client):
    model = Address
    for level in range(24):
        model = create_model(f"Level{level}", left=(model | None, None), right=(model | None, None))
    taking(mcp, model)
    schema = listed(client)["inputSchema"]
    assert len(json.dumps(schema)) < 100_000
    check(schema, {"other": 0, "value": {"left": {"right": {}}}})


@pytest.mark.parametrize("default", [None, Field(None), Body(None)])
@pytest.mark.parametrize(
    ("kind", "published"),
    [
        (int | None, {"type": "integer"}),
        (Annotated[int | None, Field(ge=1)], {"type": "integer", "minimum": 1}),
        (Color | None, {"type": "string", "enum": ["red", "blue"]}),
        (int | str | None, {"anyOf": [{"type": "integer"}, {"type": "string"}]}),
        (Literal["a", "b", None], {"type": "string", "enum": ["a", "b"]}),
        (TypeAliasType("Maybe", int | None), {"type": "integer"}),
    ],
)
def test_an_optional_parameter_is_not_required_and_allows_null(mcp, client, kind, published, default):
    received = taking(mcp, kind, default)
    assert listed(client)["inputSchema"].get("required", []) == []
    assert properties(client)["value"] == {"anyOf": [*published.get("anyOf", [published]), {"type": "null"}]}
    client.call_tool("tool", {"value": None})
    assert received == [None]


def test_null_stays_in_the_schema_where_it_differs_from_absence(mcp, client):
    @mcp.tool
    def tool(parent: int | None, limit: int | None = 20): ...

    check(listed(client)["inputSchema"], {"parent": None, "limit": None})


@pytest.mark.parametrize(
    ("kind", "sample"),
    [
        (list, [1, "a"]),
        (tuple, [1, "a"]),
        (set, [1]),
        (tuple[()], []),
        (tuple[int, str], [1, "a"]),
        (tuple[int, ...], [1, 2]),
        (Point, [1, "a"]),
        (dict[str, tuple[list, int]], {"a": [[], 1]}),
    ],
)
def test_every_array_has_items(mcp, client, kind, sample):
    received = taking(mcp, kind)
    schema = listed(client)["inputSchema"]
    arrays = [node for node in nodes(schema) if node.get("type") == "array"]
    assert arrays
    assert all(isinstance(array["items"], dict) for array in arrays)
    check(schema, {"other": 0, "value": sample})
    client.call_tool("tool", {"other": 0, "value": sample})
    assert len(received) == 1


def test_a_literal_is_an_enum_so_that_converters_keep_a_unions_tags(mcp, client):
    received = taking(mcp, Pet)
    tags = [branch["properties"]["kind"] for branch in properties(client)["value"]["anyOf"]]
    assert tags == [{"type": "string", "enum": ["cat"]}, {"type": "string", "enum": ["dog"]}]
    client.call_tool("tool", {"other": 0, "value": {"kind": "dog"}})
    assert received == [Dog(kind="dog")]


@pytest.mark.parametrize(
    ("kind", "others"),
    [
        (dict, {}),
        (dict[str, Any], {}),
        (dict[str, int], {"type": "integer"}),
        (create_model("Closed", __config__=ConfigDict(extra="forbid"), size=int), None),
        (create_model("Open", __config__=ConfigDict(extra="allow"), size=int), {}),
    ],
)
def test_additional_properties_is_never_a_boolean(mcp, client, kind, others):
    taking(mcp, list[kind])
    assert properties(client)["value"]["items"].get("additionalProperties") == others


def test_parameters_named_like_keywords_are_kept_and_callable(mcp, client):
    @mcp.tool
    def tool(title: str, type: str, schema: str, model_config: str, _private: str, self: str, items: str) -> str:
        return title + type + schema + model_config + _private + self + items

    names = ["title", "type", "schema", "model_config", "_private", "self", "items"]
    assert list(properties(client)) == names
    assert client.call_tool("tool", dict(zip(names, "abcdefg", strict=True))).text == "abcdefg"


@pytest.mark.parametrize("name", ["title", "default", "$ref", "$defs", "properties", "discriminator", "anyOf", "enum"])
def test_fields_named_like_keywords_are_kept_and_callable(mcp, client, name):
    model = create_model("Odd", field=(int, Field(alias=name)))

    @mcp.tool
    def tool(first: model, second: Annotated[int, Field(alias=name)]) -> model:
        return first

    assert properties(client)["first"]["properties"] == {name: {"type": "integer"}}
    assert listed(client)["outputSchema"]["properties"] == {name: {"type": "integer"}}
    assert client.call_tool("tool", {"first": {name: 1}, name.lstrip("$"): 2}).structured == {name: 1}


def test_defaults_and_examples_are_never_edited(mcp, client):
    lookalike = {"title": "x", "type": "array", "oneOf": [1], "properties": {"a": {"default": None}}}
    taking(mcp, Annotated[dict[str, Any], Field(examples=[lookalike])], lookalike)
    assert properties(client)["value"]["default"] == lookalike
    assert properties(client)["value"]["examples"] == [lookalike]


def test_a_default_that_looks_like_a_reference_is_not_followed(mcp, client):
    lookalike = {"$ref": "#/$defs/Missing"}
    taking(mcp, Annotated[dict[str, Any], Field(examples=[lookalike])], lookalike)
    assert properties(client)["value"]["examples"] == [lookalike]


@pytest.mark.parametrize("default", [math.inf, object()])
def test_a_default_without_a_json_form_is_used_but_not_published(mcp, client, default):
    received = taking(mcp, float, default)
    assert properties(client)["value"] == {"type": "number"}
    client.call_tool("tool")
    assert received == [default]


def test_constraints_titles_and_descriptions_are_published(mcp, client):
    taking(mcp, Annotated[date, Field(title="Day", description="When.")], date(2026, 1, 2))
    assert properties(client)["value"] == {
        "type": "string",
        "format": "date",
        "title": "Day",
        "description": "When.",
        "default": "2026-01-02",
    }


def test_postponed_annotations_resolve_in_the_functions_module(mcp, client):
    mcp.add_tool(postponed.move, name="tool")
    assert list(properties(client)) == ["to", "steps", "speed"]
    assert client.call_tool("tool", {"to": {"x": 1}, "steps": 2, "speed": 3}).structured == {"x": 6}


def test_an_annotation_that_does_not_resolve_names_the_parameter(mcp):
    with pytest.raises(TypeError, match=r"Tool 'unresolved'.*parameter 'amount'.*Decimal.*import"):
        mcp.add_tool(postponed.unresolved)


class TestSoleModel:
    def test_its_fields_are_the_arguments(self, mcp, client):
        @mcp.tool
        def tool(address: Address) -> str:
            return address.city

        assert list(properties(client)) == ["city", "color"]
        assert listed(client)["inputSchema"]["required"] == ["city"]
        assert client.call_tool("tool", {"city": "Oslo"}).text == "Oslo"
        assert "city: missing" in failure(client.call_tool("tool"))

    def test_embed_nests_it(self, mcp, client):
        @mcp.tool
        def annotated(address: Annotated[Address, Body(embed=True)]) -> str:
            return address.city

        @mcp.tool
        def by_default(address: Address = Body(embed=True)) -> str:
            return address.city

        for name in ("annotated", "by_default"):
            assert listed(client, name)["inputSchema"]["required"] == ["address"]
            assert client.call_tool(name, {"address": {"city": "Oslo"}}).text == "Oslo"

    def test_a_field_can_have_the_parameters_name(self, mcp, client):
        @mcp.tool
        def tool(city: Address) -> str:
            return city.city

        assert client.call_tool("tool", {"city": "Oslo"}).text == "Oslo"

    def test_its_default_is_used_when_no_field_is_sent(self, mcp, client):
        home = Address(city="Bergen")

        @mcp.tool
        def tool(address: Address = home) -> str:
            return address.city

        assert client.call_tool("tool", {"toolCallId": "1"}).text == "Bergen"
        assert client.call_tool("tool", {"city": "Oslo"}).text == "Oslo"
        assert "required" not in listed(client)["inputSchema"]

    def test_fields_sent_under_the_parameters_name_are_not_silently_dropped(self, mcp, client):
        class Filters(BaseModel):
            limit: int = 20

        @mcp.tool
        def tool(filters: Filters): ...

        assert "top level" in failure(client.call_tool("tool", {"filters": {"limit": 1}}))

    def test_one_that_forbids_extras_enforces_it(self, mcp, client):
        class Closed(BaseModel):
            model_config = ConfigDict(extra="forbid")
            size: int

        @mcp.tool
        def tool(closed: Closed): ...

        assert "more" in failure(client.call_tool("tool", {"size": 1, "more": 2}))

    def test_a_dataclass_stays_one_argument(self, mcp, client):
        @dataclass
        class Size:
            width: int

        @mcp.tool
        def tool(size: Size): ...

        assert list(properties(client)) == ["size"]


class TestWrittenSchema:
    @pytest.fixture
    def schema(self):
        return {
            "$schema": "https://json-schema.org/draft/2020-12/schema",
            "type": "object",
            "title": "Kept",
            "$defs": {"size": {"type": "integer", "minimum": 1}},
            "properties": {"size": {"$ref": "#/$defs/size"}, "note": {"type": ["string", "null"], "default": None}},
            "required": ["size"],
            "additionalProperties": False,
        }

    def test_it_is_published_untouched(self, mcp, any_client, schema):
        mcp.add_tool(lambda **arguments: arguments, name="tool", input_schema=schema)
        assert listed(any_client)["inputSchema"] == schema

    def test_it_is_enforced_before_the_handler(self, mcp, client, schema):
        mcp.add_tool(lambda **arguments: arguments, name="tool", input_schema=schema)
        assert client.call_tool("tool", {"size": 2}).structured == {"size": 2}
        message = failure(client.call_tool("tool", {"size": 0, "more": 1}))
        assert "size: 0 is less than" in message
        assert "'more'" in message

    @pytest.mark.parametrize("rule", [{"maximum": 5}, {"type": "number"}])
    def test_a_number_beyond_floats_does_not_arrive_as_infinity(self, mcp, app, rule):
        @mcp.tool(input_schema={"type": "object", "properties": {"size": rule}})
        def tool(start: Annotated[int, Field(alias="from")] = 0, **rest) -> str:
            return repr(rest)

        body = '{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"tool","arguments":{"size":1e999}}}'
        headers = {"content-type": "application/json", "accept": "application/json, text/event-stream"}
        with TestClient(app) as http:
            assert "a number is too large" in http.post("/mcp", content=body, headers=headers).text

    def test_named_parameters_get_typed_values(self, mcp, client):
        @mcp.tool(input_schema={"type": "object"})
        def tool(day: date, **rest) -> str:
            return f"{day.year} {rest}"

        assert client.call_tool("tool", {"day": "2026-01-02", "more": 1}).text == "2026 {'more': 1}"

    def test_a_later_change_to_the_mapping_has_no_effect(self, mcp, app, schema):
        mcp.add_tool(lambda **arguments: arguments, name="tool", input_schema=schema)
        schema["properties"].clear()
        with McpTestClient(app, protocol_version="2025-11-25") as client:
            assert list(properties(client)) == ["size", "note"]

    @pytest.mark.parametrize(
        "written",
        [
            {"type": "array"},
            {"type": "object", "properties": {"a": {"type": "whole"}}},
            {"type": "object", "properties": {"a": {"$ref": "#/$defs/missing"}}},
            {"type": "object", "properties": {"a": {"$ref": "urn:example:elsewhere"}}},
            '{"type": "object"}',
        ],
    )
    def test_a_wrong_one_is_refused_at_registration(self, mcp, written):
        with pytest.raises((TypeError, ValueError), match="Tool 'tool': input_schema"):
            mcp.add_tool(lambda **arguments: None, name="tool", input_schema=written)


def test_tools_with_equal_parameters_share_nothing_that_a_host_sees(mcp, client):
    def first(n: int = 1):
        return n

    def second(n: int = True):
        return n

    def third(n: int = 1):
        """Args:
        n: How many.
        """

    mcp.add_tool(first, name="renamed", arguments={"n": Argument(name="count", description="A count.")})
    for function in (third, first, second):
        mcp.add_tool(function)
    shown = [tool["inputSchema"]["properties"] for tool in client.list_tools()]
    assert [[(name, each.get("description")) for name, each in tool.items()] for tool in shown] == [
        [("count", "A count.")],
        [("n", "How many.")],
        [("n", None)],
        [("n", None)],
    ]
    assert shown[3]["n"]["default"] is True
