import re
import sqlite3
from collections.abc import Callable
from typing import Annotated

import pytest
from fastapi import Depends, FastAPI, Form, UploadFile
from pydantic import BaseModel, Field

from fastapi_mcp_server import McpHeader
from fastapi_mcp_server.testing import McpTestClient


class Unfinished(BaseModel):
    part: "Undefined"  # noqa: F821


def fine(n: int = 0): ...


class Dependency:
    """As FastMCP's markers are."""


def foreign_depends(user: str = Dependency()): ...


def forgot_depends(n: int, db: sqlite3.Connection): ...
def takes_function(n: int, hook: Callable[[], None]): ...
def nested(n: int, rows=Depends(forgot_depends)): ...
def clashing(n: str, other=Depends(fine)): ...
def form(text: Annotated[str, Form()]): ...
def upload(file: UploadFile): ...
def positional(n: int, /): ...
def star(*names: str): ...
def keywords(**rest): ...
def returns_connection() -> sqlite3.Connection: ...
def unfinished(n: int, thing: Unfinished): ...
def returns_unfinished() -> Unfinished: ...
def bad_pattern(n: int, code: Annotated[str, Field(pattern="(")]): ...
def mirrored_list(regions: Annotated[list[str], McpHeader("Region")]): ...
def needs(n: int): ...
def generator():
    yield


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (forgot_depends, ["'db'", "Depends(...)"]),
        (foreign_depends, ["'user'", "another library", "fastapi.Depends(...)"]),
        (takes_function, ["'hook'", "Depends(...)"]),
        (nested, ["'db' of forgot_depends", "Depends(...)"]),
        (clashing, ["'n' of fine", "rename"]),
        (form, ["'text'", "plain parameter"]),
        (upload, ["'file'", "Base64Bytes"]),
        (positional, ["'n'", "by name"]),
        (star, ["'names'", "by name"]),
        (keywords, ["input_schema="]),
        (returns_connection, ["Connection", "response_model="]),
        (unfinished, ["'thing'", "not fully defined"]),
        (returns_unfinished, ["Unfinished", "not fully defined"]),
        (bad_pattern, ["'code'", "regex"]),
        (mirrored_list, ["regions"]),
        (generator, ["Progress"]),
    ],
)
def test_a_wrong_signature_names_the_handler_the_parameter_and_the_fix(mcp, client, function, words):
    with pytest.raises((TypeError, ValueError)) as error:
        mcp.add_tool(function)
    for word in (f"Tool {function.__name__!r}", *words):
        assert word in str(error.value)
    assert client.list_tools() == []


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"readonly": True}, "did you mean 'read_only'"),
        ({"tags": "billing"}, "tags= takes a list"),
        ({"dependencies": Depends(needs)}, "dependencies= takes a list"),
        ({"timeout": 0}, "timeout"),
        ({"protocol_versions": ["2020-01-01"]}, "2020-01-01"),
        ({"protocol_versions": []}, "protocol_versions"),
        ({"meta": {"a": float("nan")}}, "NaN"),
    ],
)
def test_a_wrong_option_names_the_handler(mcp, options, words):
    with pytest.raises((TypeError, ValueError), match=f"Tool 'fine'.*{re.escape(words)}"):
        mcp.add_tool(fine, **options)


@pytest.mark.parametrize("name", ["", "a b", "é", "a/b", "a\n", "x" * 129])
def test_an_invalid_name_is_refused(mcp, name):
    with pytest.raises(ValueError, match="1 to 128"):
        mcp.add_tool(fine, name=name)


def test_a_name_is_unique(mcp):
    mcp.add_tool(fine, name="A-z_0.9")
    with pytest.raises(ValueError, match=r"'A-z_0\.9' is declared twice"):
        mcp.add_tool(needs, name="A-z_0.9")


def test_a_name_past_64_characters_draws_a_warning_at_its_line(mcp):
    mcp.add_tool(fine, name="x" * 64)
    with pytest.warns(UserWarning, match="64") as caught:
        mcp.tool(name="x" * 65)(fine)
    assert caught[0].filename == __file__


def test_a_decorator_used_wrongly_shows_the_right_way(mcp):
    with pytest.raises(TypeError, match="name='search'"):
        mcp.tool("search")
    with pytest.raises(TypeError, match="needs its URI"):
        mcp.resource(fine)


@pytest.mark.parametrize(
    ("uri", "function", "options", "words"),
    [
        ("x://{m}", fine, {}, "'m'.*needs a parameter"),
        ("x://all{?n}", needs, {}, "'n' needs a default"),
        ("x://{n}", fine, {"size": 1}, "size="),
        ("x://{n}", fine, {"completions": {"m": ["a"]}}, "'m'"),
        ("x://{n}", fine, {"completions": {"n": "abc"}}, "list of strings"),
    ],
)
def test_a_wrong_resource_is_refused(mcp, uri, function, options, words):
    with pytest.raises((TypeError, ValueError), match=f"Resource {function.__name__!r}.*{words}"):
        mcp.add_resource(uri, function, **options)


def test_two_templates_for_the_same_uris_are_refused(mcp):
    mcp.add_resource("x://{n}", fine)
    with pytest.raises(ValueError, match="match the same URIs"):
        mcp.add_resource("x://{m}", lambda m: "")


@pytest.mark.parametrize(
    ("uri", "prefix", "words"),
    [("x://all", "", r"'n'\. Add \{n\}"), ("x://{n}", "/t/{n}", "'n'.*endpoint's path")],
)
def test_a_mistake_that_needs_the_app_stops_start_up(mcp, uri, prefix, words):
    mcp.add_resource(uri, needs)
    app = FastAPI()
    app.include_router(mcp, prefix=prefix)
    with pytest.raises(TypeError, match=f"needs.*{words}"), McpTestClient(app, path="/mcp"):
        pass


@pytest.mark.parametrize("value", [False, True, 0, "", [False]])
def test_visible_takes_only_a_function_so_that_false_cannot_leave_a_handler_open(mcp, value):
    skill = {"SKILL.md": "---\nname: a\ndescription: A.\n---\n"}
    for declare, subject in [(mcp.add_tool, fine), (mcp.add_prompt, fine), (mcp.expose, fine), (mcp.add_skill, skill)]:
        with pytest.raises(TypeError, match="visible= takes a function"):
            declare(subject, visible=value)
    with pytest.raises(TypeError, match="select= takes a dependency"):
        mcp.add_skill_variants({"en": skill}, select=value)


@pytest.mark.parametrize(
    "option",
    [
        {"title": 3},
        {"read_only": "no"},
        {"icons": ["a.png"]},
        {"meta": "a"},
        {"requires": [1]},
        {"dependencies": False},
    ],
    ids=str,
)
def test_an_option_of_the_wrong_type_is_not_published(mcp, option):
    with pytest.raises(TypeError, match=f"Tool 'fine': .*{min(option)}="):
        mcp.add_tool(fine, **option)


@pytest.mark.parametrize("option", [{"size": "3"}, {"mime_type": 3}, {"cache": 60}, {"annotations": "a"}], ids=str)
def test_nor_is_a_resources(mcp, option):
    with pytest.raises(TypeError, match=f"Resource 'fine': {min(option)}= takes"):
        mcp.add_resource("a://b", fine, **option)
