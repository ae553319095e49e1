"""`check --against`."""

from pathlib import Path
from typing import Annotated, Any, Literal

import pytest
from fastapi import FastAPI, Security
from pydantic import BaseModel, Field, create_model

from fastapi_mcp_server import McpRouter


def model(**fields):
    return create_model("Model", **fields)


def tree(leaf):
    class Tree(BaseModel):
        value: leaf
        children: list["Tree"]

    return Tree


def serving(declare=lambda mcp: None, **options):
    app, mcp = FastAPI(), McpRouter(**options)
    declare(mcp)
    app.include_router(mcp)
    return app


def tool(takes=None, gives=None, **options):
    def work(arguments: takes or model()) -> gives:
        """Works."""

    return serving(lambda mcp: mcp.add_tool(work, **options))


@pytest.fixture
def breaks(invoke, tmp_path):
    def compare(old, new):
        (tmp_path / "old.json").write_text(invoke(old, "inspect", "--json").stdout)
        result = invoke(new, "check", "--against", tmp_path / "old.json")
        found = [line.split(": ", 2)[2] for line in result.stdout.splitlines() if line.startswith("breaking: ")]
        assert result.exit_code == (1 if found else 0), result.error
        return found

    return compare


# Each row has a type, and a narrower one.
NARROWINGS = [
    (float, int),
    (int | str, int),
    (Any, str),
    (str, Literal["a", "b"]),
    (Literal["a", "b"], Literal["a"]),
    (Literal["a", 1], Literal["a"]),
    (int, Annotated[int, Field(le=5)]),
    (Annotated[int, Field(ge=0)], Annotated[int, Field(ge=1)]),
    (str, Annotated[str, Field(min_length=1)]),
    (Annotated[list[int], Field(max_length=3)], Annotated[list[int], Field(max_length=2)]),
    (list[float], list[int]),
    (tuple[float, str], tuple[int, str]),
    (dict[str, float], dict[str, int]),
    (model(y=(float, ...)), model(y=(int, ...))),
    (model(y=(float, ...)) | str, model(y=(int, ...)) | str),
    (tree(float), tree(int)),
]


@pytest.mark.parametrize(("wide", "narrow"), NARROWINGS)
def test_arguments_may_widen_and_results_may_narrow(breaks, wide, narrow):
    wide, narrow = model(x=(wide, ...)), model(x=(narrow, ...))
    assert breaks(tool(narrow, wide), tool(wide, narrow)) == []
    found = breaks(tool(wide, narrow), tool(narrow, wide))
    assert found[0].startswith("argument x") and found[-1].startswith("result field x")


def test_arguments_may_be_added_if_they_are_optional(breaks):
    old = model(a=(int, 0), b=(int, ...))
    assert breaks(tool(old), tool(model(a=(int, 0), b=(int, 0), c=(int, 0)))) == []
    assert breaks(tool(old), tool(model(a=(int, ...), c=(int, ...)))) == [
        "argument b: it was removed",
        "argument a: it is now required",
        "argument c: it is now required",
    ]


@pytest.mark.parametrize(
    ("old", "new", "problems"),
    [
        ((bool, True), (bool, False), ["argument x: the default was true, and is now false"]),
        ((int | None, None), (int | None, 0), ["argument x: the default was not set, and is now 0"]),
        ((str, "a"), (str | None, None), ['argument x: the default was "a", and is now not set']),
        ((model(y=(int, 1)), ...), (model(y=(int, 2)), ...), ["argument x.y: the default was 1, and is now 2"]),
        ((int, 1), (float, 1.0), []),
    ],
)
def test_an_arguments_default_may_not_change(breaks, old, new, problems):
    assert breaks(tool(model(x=old)), tool(model(x=new))) == problems


def test_a_result_fields_default_may_change(breaks):
    assert breaks(tool(gives=model(x=(int, 1))), tool(gives=model(x=(int, 2)))) == []


def test_a_new_pattern_counts_as_narrower(breaks):
    old, new = (tool(model(x=(str, Field(pattern=pattern)))) for pattern in ("^a", "^b"))
    assert breaks(old, new) == ["argument x: pattern was ^a, and is now ^b"]


def test_results_may_gain_fields_but_not_lose_them(breaks):
    old = model(a=(int, ...), b=(int, ...))
    assert breaks(tool(gives=old), tool(gives=model(a=(int, ...), b=(int, ...), c=(int, ...)))) == []
    assert breaks(tool(gives=old), tool(gives=model(a=(int | None, ...)))) == [
        "result field a: the type was integer, and is now integer or null",
        "result field b: it was removed",
    ]
    assert breaks(tool(gives=old), tool(gives=str)) == ["the result no longer has a schema"]


@pytest.mark.parametrize(
    ("lenient", "strict", "problem"),
    [
        ({}, {"dependencies": [Security(lambda: None, scopes=["admin"])]}, "it now needs the scope admin"),
        ({}, {"requires": ["sampling"]}, "it now needs the client capability sampling"),
        ({}, {"visible": lambda: True}, "it is now hidden from some callers"),
        ({}, {"protocol_versions": ["2026-07-28"]}, "it is no longer served in revision 2025-11-25"),
        ({}, {"visibility": ["app"]}, "its visibility no longer has model"),
        ({"read_only": True}, {}, "readOnlyHint is no longer true"),
    ],
)
def test_a_tool_may_not_ask_more_or_promise_less(breaks, lenient, strict, problem):
    assert breaks(tool(**strict), tool(**lenient)) == []
    assert breaks(tool(**lenient), tool(**strict))[0] == problem


def test_the_server_may_not_move_lock_or_shrink(breaks):
    assert breaks(serving(), tool()) == []
    assert breaks(tool(), tool(name="renamed")) == ["it was removed"]
    old = serving(subscriptions=True, protocol_versions=["2025-11-25", "2026-07-28"])
    assert breaks(old, serving(path="/v2", auth=lambda: "me", protocol_versions=["2026-07-28"])) == [
        "the path was /mcp, and is now /v2",
        "it now needs credentials",
        "subscriptions were removed",
        "revision 2025-11-25 was removed",
    ]


def test_templates_are_compared_by_the_uris_that_they_match(breaks):
    def template(uri, **options):
        def read(a: str = "", b: str = "", q: str = "") -> str: ...

        return serving(lambda mcp: mcp.add_resource(uri, read, **options))

    assert breaks(template("x://{a}"), template("x://{b}{?q}")) == []
    assert breaks(template("x://{a}{?q}"), template("x://{a}")) == ["it was removed"]
    assert breaks(template("x://a", mime_type="text/csv"), template("x://a", mime_type="text/html")) == [
        "the media type was text/csv, and is now text/html"
    ]


def test_a_prompt_may_not_need_more(breaks):
    def old(topic: str = "") -> str: ...
    def new(topic: str) -> str: ...

    old, new = (serving(lambda mcp, function=function: mcp.add_prompt(function, name="p")) for function in (old, new))
    assert (breaks(new, old), breaks(old, new)) == ([], ["argument topic: it is now required"])


@pytest.mark.parametrize("content", ["", "[]", '{"format": "1"}', '{"format": 1, "tools": 3}'])
def test_another_file_is_refused(invoke, app, tmp_path, content):
    (tmp_path / "old.json").write_text(content)
    result = invoke(app, "check", "--against", tmp_path / "old.json")
    assert result.exit_code == 2 and "not what `inspect --json` prints" in result.error


def test_a_newer_format_asks_for_an_upgrade(invoke, app, tmp_path):
    (tmp_path / "old.json").write_text('{"format": 2}')
    result = invoke(app, "check", "--against", tmp_path / "old.json")
    assert result.exit_code == 2 and "format 2, and this release reads 1. Upgrade" in result.error


def test_a_file_that_the_first_release_wrote_is_still_read(invoke):
    def search(text: str, limit: int = 20) -> list[str]:
        """Find orders."""

    def declare(mcp):
        mcp.add_tool(search, read_only=True, requires=["sampling"])
        mcp.add_resource("shop://hours", lambda: "", name="hours", mime_type="text/plain")
        mcp.add_resource("shop://orders/{number}", lambda number: "", name="order")
        mcp.add_prompt(lambda reason: "", name="apologize", protocol_versions=["2026-07-28"])

    stored = Path(__file__).with_name("snapshot-format-1.json")  # Users have such files. Never write it again.
    same = invoke(serving(declare), "check", "--against", stored)
    assert (same.exit_code, same.stdout) == (0, "0 warnings, 0 breaking changes.\n")
    assert invoke(serving(), "check", "--against", stored).stdout.count("it was removed") == 4
