"""NumPy's values, and images, inside results."""

import json
from collections import namedtuple
from dataclasses import dataclass

import numpy as np
import pytest
from mcp import types
from mcp.server.mcpserver import Image as SdkImage
from numpy.typing import NDArray
from pydantic import BaseModel, JsonValue
from pydantic_core import to_json
from typing_extensions import TypeAliasType

from fastapi_mcp_server import Audio, EmbeddedResource, Image, ResourceLink, ToolResult
from tests.support.schemas import checked_call, failure, returning


@dataclass(frozen=True)
class Count:
    rows: int


Pair = namedtuple("Pair", "x y")


@dataclass(slots=True)
class Slotted:
    pair: tuple


class Report(BaseModel):
    facts: dict


@pytest.mark.parametrize(
    ("kind", "value", "expected"),
    [
        (dict, {"a": np.int64(3), "b": np.float32(0.5), "c": np.True_}, {"a": 3, "b": 0.5, "c": True}),
        (dict, {np.int8(1): [np.eye(2, dtype=int)]}, {"1": [[[1, 0], [0, 1]]]}),
        (dict, {"at": np.datetime64("2026-01-02T03:04:05", "ns")}, {"at": "2026-01-02T03:04:05"}),
        (dict, {"a": np.ma.array([1, 2], mask=[0, 1])}, {"a": [1, None]}),
        (dict[str, float | int | bool], {"a": np.True_, "b": np.int64(2**60 + 1)}, {"a": True, "b": 2**60 + 1}),
        (dict[str, JsonValue], {"a": np.int64(3)}, {"a": 3}),
        (..., Slotted(Pair(np.int64(1), 2)), {"pair": [1, 2]}),
        (int, np.int64(3), {"result": 3}),
        (list[list[float]], np.ones((1, 2)), {"result": [[1.0, 1.0]]}),
        (Count, Count(np.int64(3)), {"rows": 3}),
        (Report, Report(facts={"a": np.uint8(3)}), {"facts": {"a": 3}}),
        (..., np.arange(2), {"result": [0, 1]}),
        (NDArray[np.int64], np.arange(2), {"result": [0, 1]}),
        (np.float32, np.float32(0.5), {"result": 0.5}),
        (ToolResult, ToolResult(structured={"a": np.int64(3)}), {"a": 3}),
    ],
)
def test_numpy_values_are_json_numbers_and_lists(mcp, client, kind, value, expected):
    returning(mcp, kind, value)
    assert client.call_tool("tool").text == json.dumps(expected, separators=(",", ":"))


def test_a_resource_can_hold_numpy_values(mcp, client):
    mcp.add_resource("data://a", lambda: np.arange(2), name="a")
    assert client.read_resource("data://a").text == "[0,1]"


def test_the_handlers_value_is_not_changed(mcp, client):
    value = Report(facts={"a": np.arange(2)})
    returning(mcp, Report, value)
    checked_call(client)
    assert isinstance(value.facts["a"], np.ndarray)


def test_nan_in_an_array_is_an_error(mcp, client):
    returning(mcp, dict, {"a": np.array([np.nan], dtype="float32")})
    assert "NaN" in failure(client.call_tool("tool"))


def test_an_iterator_beside_a_numpy_value_is_not_sent_empty(mcp, client):
    returning(mcp, dict, {"a": iter([1]), "b": np.int64(1)})
    assert "int64" in failure(client.call_tool("tool"))


def test_a_recursive_alias_can_be_returned(mcp, client):
    returning(mcp, Nested, [1, [2]])
    assert checked_call(client) == {"result": [1, [2]]}


Nested = TypeAliasType("Nested", "int | list[Nested]")


@pytest.mark.parametrize(
    "content",
    [
        Image(b"\x89PNG", "image/png"),
        Audio(b"RIFF\xff", "audio/wav"),
        EmbeddedResource("a://b", b"\xff"),
        SdkImage(data=b"a", format="png"),
    ],
)
@pytest.mark.parametrize("kind", [..., dict, Report])
def test_binary_content_inside_data_is_an_error_that_says_what_to_return(mcp, client, kind, content):
    returning(mcp, kind, {"facts": {"all": [content]}})
    message = failure(client.call_tool("tool"))
    assert f"{type(content).__name__} cannot be sent inside" in message
    assert "ToolResult(content, structured=data)" in message


class Plot(BaseModel):
    chart: Image | None


def test_a_declared_image_is_an_error_only_when_json_cannot_carry_it(mcp, client):
    class ForView(Plot, ser_json_bytes="base64"):
        pass

    png = Image(b"\x89PNG", "image/png")
    returning(mcp, Plot, Plot(chart=png))
    returning(mcp, Plot, Plot(chart=None), name="empty")
    returning(mcp, ForView, ForView(chart=png), name="encoded")
    assert "Image cannot be sent inside" in failure(client.call_tool("tool"))
    assert client.call_tool("empty").result["structuredContent"] == {"chart": None}
    assert client.call_tool("encoded").result["structuredContent"]["chart"]["data"] == "iVBORw=="


def test_the_sdks_image_inside_data_is_also_sent_as_content(mcp, any_client):
    returning(mcp, dict, {"charts": [types.ImageContent(data="aGk=", mime_type="image/png")]})
    text, image = any_client.call_tool("tool").result["content"]
    assert text["text"].startswith('{"charts":')
    assert image == {"type": "image", "data": "aGk=", "mimeType": "image/png"}


def test_an_image_that_the_return_type_filters_out_is_not_sent(mcp, client):
    returning(mcp, Plot, {"chart": None, "secret": types.ImageContent(data="aGk=", mime_type="image/png")})
    assert client.call_tool("tool").result["content"] == [{"type": "text", "text": '{"chart":null}'}]


@pytest.mark.parametrize("value", [[types.ResourceLink(uri="a://b", name="b")], types.CallToolResult(content=[])])
def test_a_resource_sends_the_sdks_links_and_tool_results_as_json(mcp, client, value):
    mcp.add_resource("a://all", lambda: value, name="all")
    assert client.read_resource("a://all").text == to_json(value, by_alias=True).decode()


@pytest.mark.parametrize(("kind", "wrap"), [(int, lambda n: n), (list[int], lambda n: [n])])
@pytest.mark.parametrize("number", [2**53 + 1, -(2**62) - 1])
def test_a_large_numpy_integer_keeps_its_digits(mcp, client, kind, wrap, number):
    returning(mcp, kind, wrap(np.int64(number)))
    assert checked_call(client) == {"result": wrap(number)}


def test_a_link_inside_data_is_data(mcp, client):
    returning(mcp, dict, {"link": ResourceLink("a://b", "b")})
    assert checked_call(client)["link"]["uri"] == "a://b"
