"""A write never reports success without happening."""

from datetime import date
from typing import Annotated, Literal

import pytest
from fastapi import Depends
from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from fastapi_mcp_server import McpHeader
from tests.support.results import SUCCEEDED
from tests.support.schemas import check, failure, listed, properties, taking


class Address(BaseModel):
    city: str | None = Field(None, min_length=1)


class Change(BaseModel):
    title: str | None = Field(None, min_length=1, max_length=3)
    code: Annotated[str, Field(min_length=5)] | list[int] | None = None
    state: Literal["open", "closed"] | None = None
    due: date | None = None
    owner: int | None = None
    size: int | None = None
    homes: list[Address] | None = None
    rank: int = 0

    @field_validator("size")
    @classmethod
    def cannot_be_cleared(cls, size):
        if size is None:
            raise ValueError("cannot be cleared")
        return size


@pytest.fixture(params=["tool", "exposed route"])
def update(request, app, mcp, client):
    @app.patch("/items/{id}")
    def update(id: int, change: Change) -> dict:
        return change.model_dump(exclude_unset=True)

    (mcp.add_tool if request.param == "tool" else mcp.expose)(update)
    return lambda change, **more: client.call_tool("update", {"id": 1, "change": change, **more})


def texts(reply):
    return [block["text"] for block in reply.result["content"]]


@pytest.mark.parametrize(
    "change",
    [{"title": ""}, {"title": "null"}, {"code": ""}, {"code": "[1]"}, {"state": ""}, {"due": ""}, {"size": None}],
    ids=str,
)
def test_a_value_of_the_right_type_that_breaks_a_rule_is_an_error(update, change):
    assert f"- change.{next(iter(change))}: " in failure(update({"owner": 1, **change}))


def test_a_broken_rule_is_an_error_at_any_depth(update):
    assert "- change.homes[0].city: String should have" in failure(update({"homes": [{"city": ""}]}))


def test_an_object_whose_keys_are_all_unknown_is_refused(update):
    assert "- change.heading: unknown name. Use code, due, homes," in failure(update({"heading": "New"}))
    assert "- change.homes[1].town: unknown name. Use city" in failure(update({"homes": [{}, {"town": "Rome"}]}))
    assert update({}).structured == {}


def test_unknown_keys_beside_known_ones_are_refused_with_the_names_to_use(update):
    text = failure(update({"owner": 1, "heading": "New", "homes": [{"city": "Rome", "zip": 1}]}, force=True))
    assert "- force: unknown name" in text and "- change.homes[0].zip: unknown name" in text
    assert "- change.heading: unknown name. Use " in text and "rank" in text


def test_empty_text_that_may_have_meant_null_is_refused(update):
    assert "- change.owner: " in failure(update({"owner": ""}))


def test_a_repair_that_leaves_nothing_to_set_is_refused(update):
    assert "- change.rank: " in failure(update({"rank": None}))


@pytest.mark.parametrize("update", ["tool"], indirect=True)
def test_a_function_takes_null_for_a_field_that_was_left_out(update):
    assert texts(update({"rank": None, "owner": 1})) == ['{"owner":1}']


@pytest.mark.parametrize("update", ["exposed route"], indirect=True)
def test_null_in_a_routes_body_is_never_dropped(update):
    assert "- change.rank: " in failure(update({"rank": None, "owner": 1}))


def test_keys_that_hosts_add_need_no_note(update):
    reply = update({"owner": 1}, toolCallId="1", sessionId="2", action="sendMessage", chatInput="Hi")
    assert texts(reply) == ['{"owner":1}']


def test_a_field_that_null_clears_allows_null(update, client):
    cleared = dict.fromkeys(["title", "code", "state", "due", "owner", "homes"])
    check(listed(client, "update")["inputSchema"], {"id": 1, "change": cleared})
    assert update(cleared).structured == cleared


def test_arguments_that_are_all_unknown_are_refused_unless_a_host_added_them(mcp, client):
    received = taking(mcp, int, 1)
    mcp.add_tool(lambda: "pong", name="ping")
    assert "- amount: unknown name" in failure(client.call_tool("tool", {"amount": 5, "toolCallId": "1"}))
    assert received == []
    assert "- amount: unknown name. Leave it out" in failure(client.call_tool("ping", {"amount": 5}))
    assert texts(client.call_tool("ping", {"random_string": "a"})) == ["pong"]


def test_an_argument_of_a_dependency_does_not_hide_that_the_model_got_nothing(mcp, client):
    def item(id: int): ...

    @mcp.tool(dependencies=[Depends(item)])
    def tool(change: Change): ...

    assert "- heading: unknown name" in failure(client.call_tool("tool", {"id": 1, "heading": "New"}))


def test_a_field_of_another_member_of_a_union_is_refused(mcp, client):
    class Cat(BaseModel):
        kind: Literal["cat"]
        lives: int = 9

    class Dog(BaseModel):
        kind: Literal["dog"]

    taking(mcp, Cat | Dog, None)
    assert "- value.lives: " in failure(client.call_tool("tool", {"value": {"kind": "dog", "lives": 1}}))
    assert texts(client.call_tool("tool", {"value": {"kind": "cat", "lives": 1}})) == [SUCCEEDED]


def test_a_model_with_a_validator_that_runs_first_refuses_unknown_keys_too(mcp, client):
    class Renamed(BaseModel):
        title: str = ""

        @model_validator(mode="before")
        @classmethod
        def tidy(cls, sent):
            return sent

    received = taking(mcp, Renamed, None)
    assert "- value.heading: unknown name. Use title" in failure(
        client.call_tool("tool", {"value": {"heading": "New"}})
    )
    assert received == []


def test_a_model_that_forbids_extra_keys_never_sees_the_hosts(mcp, client):
    class Closed(BaseModel):
        model_config = ConfigDict(extra="forbid")
        title: str

    @mcp.tool
    def tool(closed: Closed): ...

    assert not client.call_tool("tool", {"title": "a", "toolCallId": "1"}).is_error
    assert "- more: " in failure(client.call_tool("tool", {"title": "a", "more": 1}))


def test_an_optional_mirrored_argument_keeps_the_plain_type_that_clients_demand(mcp, client):
    taking(mcp, Annotated[str | None, McpHeader("Region")], None)
    assert properties(client)["value"] == {"type": "string", "x-mcp-header": "Region"}
