"""Arguments whose shape or size could make validation cost far more than they weigh."""

import datetime
import difflib
import enum
import uuid
import warnings
from typing import Annotated, Any, Literal, Union

import pytest
from fastapi import FastAPI
from pydantic import BaseModel, Discriminator, Field, JsonValue, Tag, create_model, field_validator

from fastapi_mcp_server import McpContext, McpRouter
from fastapi_mcp_server.testing import McpTestClient
from tests.support.schemas import needs_pydantic

checked = []


class Leaf(BaseModel):
    op: Literal["leaf"] = "leaf"
    field: str

    @field_validator("field")
    @classmethod
    def count(cls, value):
        checked.append(value)
        return value


class And(BaseModel):
    op: Literal["and"]
    args: list["And | Or | Leaf"]


class Or(BaseModel):
    op: Literal["or"]
    args: list["And | Or | Leaf"]


class TaggedAnd(BaseModel):
    op: Literal["and"]
    args: list[Annotated["TaggedAnd | TaggedOr | Leaf", Field(discriminator="op")]]


class TaggedOr(BaseModel):
    op: Literal["or"]
    args: list[
        Annotated[
            Annotated[TaggedAnd, Tag("and")] | Annotated["TaggedOr", Tag("or")] | Annotated[Leaf, Tag("leaf")],
            Discriminator(lambda value: value["op"]),
        ]
    ]


class All(BaseModel):
    every: list["All | Some | Leaf"]


class Some(BaseModel):
    some: list["All | Some | Leaf"]


class Chain(BaseModel):
    rest: "Chain | dict[str, Chain] | None" = None


def tree(levels):
    value = {"op": "leaf", "field": "a"}
    for _ in range(levels):
        value = {"op": "or", "args": [value]}
    return value


def client_of(kind, handle=lambda value, context: "ran"):
    mcp, app = McpRouter(), FastAPI()

    @mcp.tool
    def search(where: kind, context: McpContext, padding: str = "") -> str:
        return handle(where, context)

    app.include_router(mcp)
    return McpTestClient(app)


def test_a_recursive_union_draws_a_warning_and_deep_input_is_refused_unchecked():
    with pytest.warns(UserWarning, match="Tool 'search'.*discriminator") as warned:
        client = client_of(And | Or | Leaf)
    assert warned[0].filename == __file__
    with client:
        assert client.call_tool("search", {"where": tree(8)}).text == "ran"
        assert client.call_tool("search", {"where": {"op": "or", "args": [tree(1)] * 5000}}).text == "ran"
        checked.clear()
        for deep in (tree(14), tree(50), str(tree(14)).replace("'", '"')):
            assert "nest too deeply" in client.call_tool("search", {"where": deep}).text
    assert checked == []


def test_a_model_and_a_mapping_can_be_rivals_too():
    with pytest.warns(UserWarning, match="discriminator"):
        client_of(Chain)


@pytest.mark.parametrize("kind", [TaggedOr, All | Some | Leaf, JsonValue])
def test_a_union_whose_cost_does_not_multiply_is_left_alone(kind):
    deep = {"field": "a"}
    for _ in range(40):
        deep = {"some": [deep]}
    with warnings.catch_warnings(action="error"), client_of(kind) as client:
        assert client.call_tool("search", {"where": tree(40) if kind is TaggedOr else deep}).text == "ran"


class Color(enum.Enum):
    RED = "red"


class Row(BaseModel):
    count: int = 0
    ratio: float = 0
    done: bool = False
    name: str | None = Field(None, alias="Name")
    color: Color = Color.RED
    kind: Literal["a", "b"] = "a"
    day: datetime.date | None = None
    at: datetime.datetime | None = None
    key: uuid.UUID | None = None
    tally: dict[int, list[float]] = {}


class StrictRow(Row, strict=True):
    pass


class Open(BaseModel, extra="allow"):
    pass


VALUES = [None, True, 1, 1.0, 1.5, 10**30, "1", " 1", "yes", "red", "b", "2026-01-02", "2026-01-02T03:04:05Z", "nan"]
VALUES += [86400, str(uuid.UUID(int=1)), [], [1], {}, {"1": [2]}, {"x": []}]
LARGE = "x" * 600_000


@pytest.mark.parametrize("kind", [Row, StrictRow])
@pytest.mark.slow
def test_large_arguments_are_read_just_as_small_ones(kind):
    with client_of(kind, lambda row, context: repr(row)) as client:
        for name in kind.model_json_schema()["properties"]:
            for value in VALUES:
                small, large = (client.call_tool("search", {"where": {name: value}, "padding": p}) for p in ("", LARGE))
                assert large.text == small.text


@pytest.mark.parametrize("kind", [dict[str, Any], dict[str, list[int]], Open])
def test_changing_large_arguments_leaves_those_that_were_sent(kind):
    def handle(value, context):
        dict(value)["items"].clear()
        return str(context.arguments["where"])

    with client_of(kind, handle) as client:
        assert client.call_tool("search", {"where": {"items": [1]}, "padding": LARGE}).text == "{'items': [1]}"


def test_large_plain_arguments_are_not_copied():
    with client_of(list[str], lambda value, context: str(value[0] is context.arguments["where"][0])) as client:
        assert client.call_tool("search", {"where": [LARGE]}).text == "True"


def test_many_unknown_names_are_not_each_compared_with_every_field(monkeypatch):
    compared = []
    monkeypatch.setattr(difflib, "get_close_matches", lambda name, fields, *_: compared.extend(fields) or [])
    wide = create_model("Wide", **{f"field_{number}": (int, 0) for number in range(200)})
    with client_of(wide) as client:
        reply = client.call_tool("search", {"where": {"field_0": 1, **{f"other_{number}": 1 for number in range(250)}}})
    assert "- where.other_0: unknown name" in reply.text and 0 < len(compared) < 3000


@pytest.mark.parametrize(
    ("kind", "item"),
    [
        (Literal[tuple(f"choice_{number}" for number in range(2000))], "other"),
        (create_model("Demanding", **{f"field_{number}": (int, ...) for number in range(200)}), {}),
    ],
)
def test_a_wide_schema_does_not_multiply_the_errors_of_a_list(kind, item):
    with client_of(list[kind]) as client:
        text = client.call_tool("search", {"where": [item] * 2000}).text
    assert "where[0]" in text and "where[1]" not in text and len(text) < 2000


@pytest.mark.parametrize("depth", [1, pytest.param(2, marks=needs_pydantic(2, 13))])
def test_a_wide_union_does_not_multiply_the_errors_of_a_list(depth):
    kind, sent = int, [{}] * 900
    for level in range(depth):
        members = [create_model(f"M{level}{n}", inner=(list[kind], ...), **{f"f{n}": (int, ...)}) for n in range(20)]
        kind, sent = Union[tuple(members)], [{"inner": sent}] if level else sent  # noqa: UP007
    mcp, app = McpRouter(), FastAPI()

    @mcp.tool
    def save(blocks: list[kind]) -> None: ...

    app.include_router(mcp)
    with McpTestClient(app) as client:
        assert "blocks[0]" in client.call_tool("save", {"blocks": sent}).text  # Not only how many values are wrong.


def test_errors_do_not_each_copy_a_large_object():
    fields = [{f"f{n}_{k}": (int, ...) for k in range(10)} for n in range(20)]
    members = [create_model(f"M{n}", kind=(Literal[n], n), text=(str, ""), **own) for n, own in enumerate(fields)]
    union, sent = Union[tuple(members)], {"kind": 19, "text": LARGE, **dict.fromkeys(fields[19], 1)}  # noqa: UP007
    with client_of(union) as client:
        assert client.call_tool("search", {"where": {**sent, "text": ""}, "padding": LARGE}).text == "ran"
        assert "where: too large" in client.call_tool("search", {"where": sent}).text
    with client_of(Annotated[union, Field(discriminator="kind")]) as client:
        assert client.call_tool("search", {"where": sent}).text == "ran"
    with client_of(create_model("Wide", **{f"f{n}": (int, ...) for n in range(200)})) as client:
        assert "where.f1: missing\n" in client.call_tool("search", {"where": {"f0": LARGE}}).text


def test_members_that_forbid_other_names_do_not_each_report_them_all():
    members = [create_model(f"M{n}", __config__={"extra": "forbid"}, **{f"f{n}": (int, 0)}) for n in range(20)]
    with client_of(Union[tuple(members)]) as client:  # noqa: UP007
        reply = client.call_tool("search", {"where": {f"k{n}": 0 for n in range(5000)}})
    assert "more than 256 names are unknown" in reply.text
