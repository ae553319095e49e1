"""Aliases, partials, methods and other signatures either work or are refused with the cure."""

import sys
import typing
from functools import partial, update_wrapper, wraps
from typing import Annotated

import pytest
from fastapi import Depends
from mcp.server.mcpserver import Context
from pydantic import AliasChoices, AliasPath, BaseModel, Field

from fastapi_mcp_server import McpGroup, McpHeader, ToolResult
from tests.support.results import SUCCEEDED
from tests.support.schemas import failure, listed, properties, returning, taking

DryRun = Annotated[bool, Field(validation_alias=AliasChoices("dryRun", "simulate", AliasPath("test")))]


class TestAliasChoices:
    @pytest.mark.parametrize("name", ["dryRun", "simulate", "test", "value"])
    def test_each_name_sets_the_parameter_and_the_first_is_published(self, mcp, client, name):
        received = taking(mcp, DryRun, False)
        assert list(properties(client)) == ["other", "dryRun"]
        assert client.call_tool("tool", {name: True}).text == SUCCEEDED
        assert received == [True]

    def test_two_names_cannot_disagree(self, mcp, client):
        received = taking(mcp, DryRun, False)
        assert "different value" in failure(client.call_tool("tool", {"dryRun": False, "simulate": True}))
        client.call_tool("tool", {"dryRun": True, "simulate": True})
        assert received == [True]

    def test_they_work_in_dependencies_prompts_and_resources(self, mcp, client):
        def mode(dry: DryRun):
            return dry

        def handler(dry: Annotated[bool, Depends(mode)]) -> str:
            return repr(dry)

        mcp.add_tool(handler)
        mcp.add_prompt(handler)
        mcp.add_resource("runs://{simulate}", handler)
        assert client.call_tool("handler", {"simulate": True}).text == "True"
        assert client.get_prompt("handler", {"simulate": "true"}).text == "True"
        assert client.read_resource("runs://true").text == "True"

    @pytest.mark.parametrize(
        ("extras", "cure"),
        [
            ([Field(validation_alias=AliasPath("options", "dry"))], "Declare a nested model"),
            ([Field(validation_alias=AliasChoices("a", "other"))], "Rename one"),
            ([Field(validation_alias=AliasChoices("other", "a"))], "Rename one"),
            ([Field(validation_alias=AliasChoices("a", "b")), McpHeader("Dry")], "sent in a header"),
        ],
    )
    def test_an_alias_that_cannot_be_read_draws_a_warning_and_the_name_works(self, mcp, client, extras, cure):
        with pytest.warns(UserWarning, match=cure):
            received = taking(mcp, Annotated[int, *extras])
        assert list(properties(client)) == ["other", "value"]
        client.call_tool("tool", {"other": 1, "value": 2})
        assert received == [2]

    def test_the_parameters_name_works_beside_an_alias_path(self, mcp, client):
        received = taking(mcp, Annotated[int, Field(validation_alias=AliasPath("a"))])
        client.call_tool("tool", {"other": 1, "value": 2})
        assert received == [2]

    def test_an_alias_that_a_model_does_not_read_is_unknown(self, mcp, client):
        class Job(BaseModel, validate_by_name=True, validate_by_alias=False):
            dry: bool = Field(False, alias="simulate")

        taking(mcp, Job)
        assert "simulate: unknown name" in failure(client.call_tool("tool", {"other": 1, "value": {"simulate": True}}))

    def test_a_model_that_reads_no_alias_lists_its_own_names(self, mcp, client):
        class Job(BaseModel, validate_by_name=True, validate_by_alias=False):
            dry: bool = Field(False, alias="simulate")
            size: int = Field(validation_alias=AliasChoices("pageSize", "limit"))

        received = taking(mcp, Job)
        schema = properties(client)["value"]
        assert (list(schema["properties"]), schema["required"]) == (["dry", "size"], ["size"])
        client.call_tool("tool", {"other": 1, "value": {"size": 2, "dry": True}})
        assert received == [Job(size=2, dry=True)]

    def test_a_dependency_still_shares_the_argument_of_that_name(self, mcp, client):
        def mode(dry: bool):
            return dry

        @mcp.tool
        def run(dry: DryRun, shared: Annotated[bool, Depends(mode)]) -> str:
            return f"{dry} {shared}"

        assert [client.call_tool("run", {name: True}).text for name in ("dry", "simulate")] == ["True True"] * 2

    def test_two_names_of_a_models_field_cannot_disagree(self, mcp, client):
        class Job(BaseModel, validate_by_name=True):
            dry: DryRun = False
            size: int = Field(1, alias="pageSize")

        @mcp.tool
        def run(job: Job) -> bool:
            return job.dry

        received = taking(mcp, list[Job | None])
        assert "simulate: another name for 'dryRun'" in failure(client.call_tool("run", {"dryRun": 0, "simulate": 1}))
        reply = client.call_tool("tool", {"other": 1, "value": [None, {"pageSize": 2, "size": 3}]})
        assert "value[1].size: another name for 'pageSize'" in failure(reply)
        assert received == []
        assert client.call_tool("run", {"dryRun": True, "simulate": True}).text == '{"result":true}'
        assert "x-" not in str(properties(client))


def join(a: str, b: str, c: str = "c") -> str:
    """Join."""
    return a + b + c


def wrapped(function, *values, **keywords):
    return update_wrapper(partial(function, *values, **keywords), function)


def decorated(function):
    return wraps(function)(lambda **keywords: function(**keywords))


@pytest.mark.parametrize(
    "function",
    [
        wrapped(join, "a", c="c"),
        wrapped(wrapped(join, c="c"), "a"),
        partial(wrapped(join, "a"), c="c"),
        decorated(wrapped(join, "a", c="c")),
    ],
)
def test_a_wrapped_partial_takes_only_what_is_left(mcp, client, function):
    group = McpGroup()
    group.add_tool(function)
    group.add_prompt(function)
    group.add_resource("letters://{b}", function)
    mcp.include(group)
    assert listed(client, "join")["description"] == "Join."
    assert list(properties(client, "join")) == ["b"]
    replies = client.call_tool("join", {"b": "b"}), client.get_prompt("join", {"b": "b"})
    assert [reply.text for reply in (*replies, client.read_resource("letters://b"))] == ["abc"] * 3


@pytest.mark.parametrize(
    "dependency", [partial(join, "a", c="c"), wrapped(join, "a", c="c"), decorated(wrapped(join, "a", c="c"))]
)
@pytest.mark.parametrize("is_overridden", [False, True])
def test_what_a_partial_fills_in_for_a_dependency_is_no_argument(app, mcp, client, dependency, is_overridden):
    @mcp.tool
    def tool(joined: Annotated[str, Depends(dependency)], other: Annotated[object, Depends(Shop)]) -> str:
        return joined

    if is_overridden:
        app.dependency_overrides[Shop] = lambda: None
    assert list(properties(client)) == ["b"]
    assert client.call_tool("tool", {"b": "b"}).text == "abc"
    assert "- c: unknown name" in client.call_tool("tool", {"b": "b", "c": "mine"}).text


def test_a_partial_can_borrow_the_signature_of_the_function_that_it_calls(mcp, client):
    mcp.add_tool(update_wrapper(partial(lambda function, **keywords: function(**keywords), join), join))
    assert client.call_tool("join", {"a": "a", "b": "b"}).text == "abc"


class Shop:
    def stock(self, item: str = "") -> str:
        return item


@pytest.mark.parametrize(
    "declare",
    [
        lambda mcp: mcp.add_tool(Shop.stock),
        lambda mcp: mcp.add_prompt(Shop.stock),
        lambda mcp: mcp.add_resource("shop://{item}", Shop.stock),
        lambda mcp: mcp.add_tool(join, dependencies=[Depends(Shop.stock)]),
    ],
)
def test_an_unbound_method_is_refused(mcp, declare):
    with pytest.raises(TypeError, match=r"'self' of stock is not bound. Pass the method of an instance"):
        declare(mcp)


def test_a_bound_method_and_a_function_with_such_a_name_work(mcp, client):
    def classify(cls):
        return cls

    mcp.add_tool(Shop().stock)
    mcp.add_tool(classify)
    assert client.call_tool("stock", {"item": "a"}).text == client.call_tool("classify", {"cls": "a"}).text == "a"


def test_a_method_can_have_an_argument_named_cls(mcp, client):
    class Seats:
        def book(self, cls):
            return cls

        @staticmethod
        def price(cls):
            return cls

    mcp.add_tool(Seats().book)
    with pytest.warns(UserWarning, match="If this is a class method, pass it bound"):
        mcp.add_tool(Seats.price)
    assert [client.call_tool(name, {"cls": "first"}).text for name in ("book", "price")] == ["first"] * 2


@pytest.mark.skipif(sys.version_info >= (3, 12), reason="Pydantic takes typing.TypedDict from Python 3.12")
@pytest.mark.parametrize("declare", [taking, partial(returning, value=None)])
def test_the_typeddict_of_python_3_11_is_refused_with_the_cure(mcp, declare):
    class Account(typing.TypedDict):
        name: str

    with pytest.raises(TypeError, match="Import TypedDict from typing_extensions"):
        declare(mcp, list[Account])


@pytest.mark.parametrize("kind", [Context, Context | None])
def test_the_sdks_context_is_not_taken_for_an_argument(mcp, kind):
    with pytest.raises(TypeError, match="Annotate it as McpContext"):
        taking(mcp, kind)


def test_an_optional_context_of_the_sdk_gets_its_default(mcp, client):
    with pytest.warns(UserWarning, match="Annotate it as McpContext"):
        received = taking(mcp, Context | None, None)
    assert list(properties(client)) == ["other"]
    client.call_tool("tool")
    assert received == [None]


class Turn(BaseModel):
    text: str


@pytest.mark.parametrize("kind", [None, int, bytes, Turn, list[Turn]])
def test_a_prompt_whose_return_type_cannot_be_messages_draws_a_warning(mcp, client, kind):
    def prompt() -> kind:
        return "Hello"

    with pytest.warns(UserWarning, match=r"'prompt' cannot return .* Return text"):
        mcp.add_prompt(prompt)
    assert client.get_prompt("prompt").text == "Hello"


@pytest.mark.parametrize(("kind", "value"), [(None, None), (..., None), (..., ToolResult(meta={"a/b": 1}))])
def test_a_tool_with_a_view_always_has_content(mcp, client, kind, value):
    mcp.view("ui://a")(lambda: "<html></html>")
    returning(mcp, kind, value, app="ui://a")
    assert client.call_tool("tool").text == SUCCEEDED


@pytest.mark.parametrize(("kind", "value", "marked"), [(list[int], [1], True), (dict, {"result": 1}, False)])
def test_only_a_wrapped_result_has_fastmcps_marker(mcp, client, kind, value, marked):
    returning(mcp, kind, value)
    assert listed(client)["outputSchema"].get("x-fastmcp-wrap-result", False) is marked
