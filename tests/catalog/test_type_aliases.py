"""A generic alias, as `type Maybe[T] = T | None` makes one, means what it stands for."""

from typing import Annotated, Generic, TypeVar

import numpy as np
import pytest
from pydantic import BaseModel
from typing_extensions import TypeAliasType

from fastapi_mcp_server import Image, Text
from tests.support.schemas import checked_call, failure, properties, returning, taking

T, U = TypeVar("T"), TypeVar("U")


class Page(BaseModel, Generic[T]):
    items: list[T]


Same = TypeAliasType("Same", T, type_params=(T,))
Maybe = TypeAliasType("Maybe", T | None, type_params=(T,))
Many = TypeAliasType("Many", list[T], type_params=(T,))
Swapped = TypeAliasType("Swapped", dict[U, T], type_params=(T, U))
Paged = TypeAliasType("Paged", Page[T], type_params=(T,))
Array = TypeAliasType("Array", np.ndarray[tuple[int], np.dtype[T]], type_params=(T,))
Counted = TypeAliasType("Counted", Annotated[T, "How many."], type_params=(T,))


@pytest.mark.parametrize(
    ("kind", "value", "expected"),
    [
        (Same[int], 1, {"result": 1}),
        (Maybe[int], None, {"result": None}),
        (Swapped[int, str], {"a": 1}, {"a": 1}),
        (Paged[int], {"items": [1]}, {"items": [1]}),
    ],
)
def test_data_keeps_its_schema(mcp, client, kind, value, expected):
    returning(mcp, kind, value)
    assert checked_call(client) == expected


@pytest.mark.parametrize("kind", [Same[Text], Maybe[Text], Maybe[Same[Text | Image]]])
def test_content_is_sent_as_content(mcp, client, kind):
    returning(mcp, kind, Text("a"))
    assert client.call_tool("tool").result["content"] == [{"type": "text", "text": "a"}]


def test_a_list_of_content_is_sent_as_content(mcp, client):
    returning(mcp, Many[Text], [Text("a"), Text("b")])
    assert [block["text"] for block in client.call_tool("tool").result["content"]] == ["a", "b"]


def test_the_aliass_argument_is_checked(mcp, client):
    returning(mcp, Text | Maybe[int], "many")
    assert "does not fit the declared type" in failure(client.call_tool("tool"))


def test_an_array_is_a_list(mcp, client):
    returning(mcp, Array[np.int64], np.arange(2))
    assert client.call_tool("tool").structured == {"result": [0, 1]}


def test_an_argument_keeps_its_description(mcp, client):
    taking(mcp, Counted[int])
    assert properties(client)["value"] == {"type": "integer", "description": "How many."}
