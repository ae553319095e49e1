"""A union's tag is required where it chooses the variant, so whatever fits the schema arrives as what was meant."""

from enum import Enum
from typing import Annotated, Literal

import jsonschema_rs
import pytest
from pydantic import BaseModel, Discriminator, Field, Tag
from typing_extensions import TypeAliasType

from tests.support.schemas import listed, properties, returning, taking


class Mail(BaseModel):
    kind: Literal["mail"] = "mail"
    to: str


class Text(BaseModel):
    kind: Literal["text", "sms"] = "text"
    to: str


class Letter(BaseModel):
    kind: Literal["letter"] = "letter"
    street: str


class Fax(BaseModel):
    kind: Literal["fax"]
    to: str


class Urgent(BaseModel):
    urgent: Literal[True] = True
    to: str


class Plain(BaseModel):
    to: str


class Size(Enum):
    SMALL = "small"
    LARGE = "large"


class Small(BaseModel):
    size: Literal[Size.SMALL] = Field(Size.SMALL, alias="Size")
    version: Literal[1] = 1


class Large(BaseModel):
    size: Literal[Size.LARGE] = Field(Size.LARGE, alias="Size")
    version: Literal[1] = 1


class BlackCat(BaseModel):
    pet: Literal["cat"] = "cat"
    color: Literal["black"] = "black"


class WhiteCat(BaseModel):
    pet: Literal["cat"] = "cat"
    color: Literal["white"] = "white"


class Dog(BaseModel):
    pet: Literal["dog"] = "dog"


class All(BaseModel):
    op: Literal["all"] = "all"
    of: list[Annotated["All | Some", Field(discriminator="op")]] = []


class Some(BaseModel):
    op: Literal["some"] = "some"
    of: list[Annotated["All | Some", Field(discriminator="op")]] = []


def tagged(union, name="kind"):
    return Annotated[union, Field(discriminator=name)]


def required_in(schema):
    """What each object in a union, or in the unions inside it, requires."""
    if "anyOf" in schema:
        return [names for branch in schema["anyOf"] for names in required_in(branch)]
    return [" ".join(sorted(schema.get("required", ())))] if "properties" in schema else []


BY_FUNCTION = Annotated[Annotated[Mail, Tag("mail")] | Annotated[Text, Tag("text")], Discriminator(lambda v: v["kind"])]
UNIONS = {
    "discriminator": (tagged(Mail | Letter), ["kind to", "kind street"]),
    "optional": (tagged(Mail | Text) | None, ["kind to", "kind to"]),
    "function": (BY_FUNCTION, ["kind to", "kind to"]),
    "plain": (Mail | Text | int, ["kind to", "kind to"]),
    "plain, through an alias": (TypeAliasType("Digital", Mail | int) | Text, ["kind to", "kind to"]),
    "told apart by other fields": (Mail | Letter, ["to", "street"]),
    "told apart by the other's tag": (Mail | Fax, ["to", "kind to"]),
    "a tag that only one has": (Plain | Urgent, ["to", "to urgent"]),
    "an enum with an alias": (Small | Large, ["Size", "Size"]),
    "nested": (tagged(tagged(BlackCat | WhiteCat, "color") | Dog, "pet"), ["color pet", "color pet", "pet"]),
    "nested and plain": (BlackCat | WhiteCat | Dog, ["color", "color", "pet"]),
    "one model": (Mail | None, ["to"]),
}


@pytest.mark.parametrize("case", UNIONS)
def test_a_tag_is_required_where_it_chooses_the_variant(mcp, client, case):
    annotation, expected = UNIONS[case]
    taking(mcp, annotation)
    assert required_in(properties(client)["value"]) == expected


def test_a_model_outside_the_union_keeps_its_default(mcp, client):
    class Plan(BaseModel):
        first: Mail
        then: list[tagged(Mail | Text)]

    received = taking(mcp, Plan)
    fields = properties(client)["value"]["properties"]
    assert (required_in(fields["first"]), required_in(fields["then"]["items"])) == (["to"], ["kind to", "kind to"])
    client.call_tool("tool", {"other": 0, "value": {"first": {"to": "a"}, "then": [{"kind": "sms", "to": "b"}]}})
    assert received == [Plan(first=Mail(to="a"), then=[Text(kind="sms", to="b")])]


@pytest.mark.parametrize(
    ("value", "is_valid"),
    [({}, True), ({"of": [{"op": "all", "of": [{"op": "some"}]}]}, True), ({"of": [{"op": "all", "of": [{}]}]}, False)],
)
def test_a_recursive_schema_allows_what_the_server_does(mcp, client, value, is_valid):
    taking(mcp, All)
    schema, arguments = listed(client)["inputSchema"], {"other": 0, "value": value}
    for draft in (jsonschema_rs.Draft202012Validator, jsonschema_rs.Draft7Validator):
        assert draft(schema).is_valid(arguments) is is_valid
    assert client.call_tool("tool", arguments).is_error is not is_valid


def test_an_output_schema_is_left_alone(mcp, client):
    returning(mcp, tagged(Mail | Text), Mail(to="a"))
    assert required_in(listed(client)["outputSchema"]["properties"]["result"]) == ["to", "to"]
