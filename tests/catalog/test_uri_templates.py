import asyncio
import json
import sys
from itertools import permutations

import pytest
from fastapi import FastAPI
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from mcp.shared.uri_template import UriTemplate

from fastapi_mcp_server import McpRouter
from fastapi_mcp_server.testing import AsyncMcpTestClient


def serve(mcp, template):
    mcp.add_resource(template, lambda **variables: variables, name="variables")


def match(client, uri):
    reply = client.read_resource(uri)
    if reply.error:
        assert reply.error["message"] == "Resource not found."
        return None
    return json.loads(reply.text)


@pytest.mark.parametrize(
    ("template", "uri", "variables"),
    [
        ("x://{a}", "x://one", {"a": "one"}),
        ("x://{a}", "x://one/two", None),
        ("x://{a}", "x://", None),
        ("x://{a}", "x://one?q=1", None),
        ("x://{a}", "x://one#part", None),
        ("x://{a}", "x://one%2Ftwo%3F%23", {"a": "one/two?#"}),
        ("x://{a}", "x://%2541", {"a": "%41"}),
        ("x://{a}", "x://100%", {"a": "100%"}),
        ("x://{a}", "x://c++ é", {"a": "c++ é"}),
        ("x://{a}", "x://%ff", None),
        ("x://{a}/b", "x://one%2Fb", None),
        ("x://{a}.{b}", "x://one.tar.gz", {"a": "one.tar", "b": "gz"}),
        ("x://{a}.txt", "x://oneAtxt", None),
        ("x://{a}20{b}", "x://a20b%20c", {"a": "a", "b": "b c"}),
        ("x://{a}0", "x://a%20", None),
        ("x://{+a}", "x://one/two/three", {"a": "one/two/three"}),
        ("x://{a}/{+b}/{c}", "x://1/2/3/4", {"a": "1", "b": "2/3", "c": "4"}),
        ("x://{+a}/raw", "x://raw/raw/raw", {"a": "raw/raw"}),
        ("x://{+a}", "x://.hidden/a..b", {"a": ".hidden/a..b"}),
        ("x://all{?a,b}", "x://all", {}),
        ("x://all{?a,b}", "x://all?b=2&c=3&a=1", {"a": "1", "b": "2"}),
        ("x://all{?a}", "x://all?a=1+1%262=3", {"a": "1+1&2=3"}),
        ("x://all{?a}", "x://all?a=1&a=2", {"a": "1"}),
        ("x://all{?año}", "x://all?a%C3%B1o=1", {"año": "1"}),
        ("x://café/{a}", "x://caf%c3%a9/1", {"a": "1"}),
        ("x://caf%C3%A9/{a}", "x://café/1", {"a": "1"}),
        ("x://café", "x://caf%C3%A9", {}),
        ("x://~home/{a}", "x://%7Ehome/1", {"a": "1"}),
    ],
)
def test_a_uri_is_matched_and_then_decoded_once(mcp, client, template, uri, variables):
    serve(mcp, template)
    assert match(client, uri) == variables


@pytest.mark.parametrize("template", ["x://{a}", "x://{+a}", "x://all{?a}"])
@pytest.mark.parametrize("value", ["..", ".", "%2e%2E", "a/../b", "a%2F..%2Fb", "..%5Ca", "a\\..", "a%00", "a\0"])
def test_a_dot_segment_or_a_nul_is_refused(mcp, client, template, value):
    serve(mcp, template)
    assert match(client, f"x://all?a={value}" if "?" in template else f"x://{value}") is None


@pytest.mark.parametrize("value", ["/a", "%2Fa", "%5Ca", "C:/a", "c%3A%5Ca"])
def test_an_absolute_path_is_refused(mcp, client, value):
    serve(mcp, "x://{+a}")
    assert match(client, f"x://{value}") is None


def test_the_most_specific_wins_in_any_order(mcp, client):
    templates = {"x://a/b": "x://a/b", "x://a/{n}": "x://a/c", "x://{m}/{n}": "x://c/c", "x://{+p}": "x://a/b/c"}
    for order in permutations(templates):
        for template in order:
            mcp.add_resource(template, (lambda text: lambda **_: text)(template), name="text")
        assert [client.read_resource(uri).text for uri in templates.values()] == list(templates)
        for template in order:
            mcp.remove_resource(template)


@pytest.mark.parametrize("length", [8_000, 1_000_000])
def test_input_that_would_make_a_pattern_backtrack_is_answered(mcp, client, length):
    serve(mcp, "x://{a}-{b}-{c}-{d}-{e}-{f}-{+g}/end")
    assert match(client, "x://" + "-" * length) is None


@pytest.mark.parametrize(
    "template",
    ["{a}", "x://{a", "x://{}", "x://{a*}", "x://{#a}", "x://{a}{b}", "x://{a}/{a}", "x://{+a}/{+b}", "x://{?a}/b"],
)
def test_a_template_that_cannot_be_matched_is_refused_at_registration(template):
    with pytest.raises(ValueError, match="Resource 'variables'") as error:
        serve(McpRouter(), template)
    assert template in str(error.value)


segments = st.text("ab.-_~+%2F é&=:@!", min_size=1, max_size=6).filter(lambda text: text not in (".", ".."))
paths = st.lists(st.text("ab.-+é ", max_size=3).map("p".__add__), min_size=1, max_size=3).map("/".join)


@pytest.mark.parametrize(
    "template",
    ["x://{a}", "x://{a}/b/{b}", "x://{a}-{b}.txt", "x://{a}/{+path}/{b}", "x://{+path}.{a}", "x://{a}{?b,c}"],
)
@pytest.mark.slow
def test_matches_agree_with_the_official_sdk(mcp, client, template):
    serve(mcp, template)
    oracle = UriTemplate.parse(template)

    @settings(derandomize=True, database=None, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck))
    @given(st.fixed_dictionaries({"a": segments, "b": segments, "path": paths}, optional={"c": segments}))
    def agree(values):
        uri = oracle.expand(values)
        expected = oracle.match(uri)
        if expected and not {"", ".", ".."} & set(expected.values()):
            assert match(client, uri) == expected

    agree()


@pytest.mark.parametrize("uri", ["x://" + "é" * 8000, "x://a?" + "é=é&" * 2000, "x://" + "%c3%a9." * 1000 + "%ff"])
def test_a_long_uri_is_not_taken_apart_again_for_each_template(uri):
    def steps(templates):
        mcp, app, count = McpRouter(), FastAPI(), 0

        async def read(a: str, b: str = "") -> str:
            return a

        def on_call(frame, event, argument):
            nonlocal count
            count += 1

        async def run():
            async with AsyncMcpTestClient(app, protocol_version="2025-11-25") as client:
                await client.read_resource("x://warm")
                sys.setprofile(on_call)
                try:
                    assert (await client.read_resource(uri)).error
                finally:
                    sys.setprofile(None)

        for number in range(templates):
            mcp.resource(f"x://{{a}}/{number}{{?b}}", name=f"r{number}")(read)
        app.include_router(mcp)
        asyncio.run(run())
        return count

    assert steps(21) - steps(1) < 20 * 50
