"""Whatever the model, hosts accept its schemas, and its results fit them."""

import dataclasses
import json
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from enum import Enum
from ipaddress import IPv4Address, IPv6Address
from itertools import count
from pathlib import PurePosixPath
from typing import Annotated, Any, Literal, NamedTuple
from uuid import UUID

import jsonschema_rs
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pydantic import (
    AnyUrl,
    AwareDatetime,
    Base64Bytes,
    ConfigDict,
    Field,
    PlainSerializer,
    SecretStr,
    TypeAdapter,
    create_model,
)
from pydantic.alias_generators import to_camel
from typing_extensions import TypedDict

from tests.support.schemas import PYDANTIC, checked_call, listed, returning, taking

SEEDED = settings(derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))


class Kind(NamedTuple):
    annotation: Any
    values: st.SearchStrategy


class Color(Enum):
    RED = "red"
    ONE = 1


zones = st.sampled_from([UTC, timezone(timedelta(hours=-3, minutes=-30)), timezone(timedelta(seconds=3208))])
moments = {"min_value": datetime(1, 1, 2), "max_value": datetime(9999, 12, 30)}
json_values = st.recursive(st.none() | st.booleans() | st.integers() | st.text(), st.lists, max_leaves=3)
PLAIN = [
    Kind(int, st.integers()),
    Kind(float, st.floats(allow_nan=False, allow_infinity=False)),
    Kind(bool, st.booleans()),
    Kind(str, st.text()),
    Kind(date, st.dates()),
    Kind(UUID, st.uuids()),
    Kind(Color, st.sampled_from(Color)),
    Kind(Literal["a", 2, None], st.sampled_from(["a", 2, None])),
    Kind(Annotated[int, Field(ge=0, lt=9)], st.integers(0, 8)),
    Kind(Annotated[str, Field(min_length=1, max_length=2)], st.text(min_size=1, max_size=2)),
    Kind(Any, json_values),
]
RICH = [
    Kind(Decimal, st.decimals(allow_nan=False, allow_infinity=False)),
    Kind(Annotated[Decimal, Field(ge=0, decimal_places=2)], st.decimals(0, 9, places=2)),
    Kind(Annotated[float, Field(multiple_of=0.1)], st.sampled_from([0.3, 0.7])),
    Kind(datetime, st.datetimes(**moments, timezones=st.none() | zones)),
    Kind(AwareDatetime, st.datetimes(**moments, timezones=zones)),
    Kind(time, st.times()),
    Kind(timedelta, st.timedeltas(timedelta(days=-999), timedelta(days=999))),
    Kind(IPv4Address, st.ip_addresses(v=4)),
    Kind(IPv6Address, st.ip_addresses(v=6)),
    Kind(AnyUrl, st.sampled_from(["https://example.com/a|b", "x:é"]).map(AnyUrl)),
    Kind(PurePosixPath, st.just(PurePosixPath("a/b"))),
    Kind(Annotated[bytes, Field(min_length=2)], st.sampled_from([b"ab", "é".encode()])),
    Kind(Base64Bytes, st.just(b"AAAA")),
    Kind(Annotated[SecretStr, Field(max_length=3)], st.text(max_size=3).map(SecretStr)),
    Kind(Annotated[str, Field(pattern=r"^\w$")], st.sampled_from("aé")),
    Kind(Annotated[int, PlainSerializer(hex, return_type=str)], st.integers()),
    Kind(Annotated[date, PlainSerializer(lambda day: day.year)], st.dates()),
    Kind(frozenset[date | str], st.just(frozenset({date(2026, 1, 2), "2026-01-02"}))),
    Kind(dict[Color, int], st.dictionaries(st.sampled_from(Color), st.integers())),
    Kind(dict[Annotated[str, Field(pattern=r"^\w$")], int], st.just({"é": 1})),
]
CONFIGS = [
    ConfigDict(),
    ConfigDict(extra="forbid"),
    ConfigDict(alias_generator=to_camel, validate_by_name=True),
    # Before 2.14, Pydantic's schemas take no account of `ser_json_temporal`.
    ConfigDict(ser_json_bytes="base64", ser_json_temporal="milliseconds" if PYDANTIC >= (2, 14) else "iso8601"),
]
NAMES = ["title", "type", "default", "items", "properties", "required", "page_size"]
serial = count()


@st.composite
def records(draw, inner, configs):
    fields = draw(st.dictionaries(st.sampled_from(NAMES), inner, max_size=4))
    hints = {name: kind.annotation for name, kind in fields.items()}
    values = {name: kind.values for name, kind in fields.items()}
    name = f"Record{next(serial)}"
    style = draw(st.sampled_from(["model", "model", "dataclass", "typed dict"]))
    if style == "typed dict":
        return Kind(TypedDict(name, hints), st.fixed_dictionaries(values))
    if style == "dataclass":
        made = dataclasses.make_dataclass(name, hints.items())
    else:
        optional = draw(st.sets(st.sampled_from(NAMES)))
        declared = {key: (hint | None, None) if key in optional else (hint, ...) for key, hint in hints.items()}
        made = create_model(name, __config__=draw(st.sampled_from(configs)), **declared)
        values = {key: value | st.none() if key in optional else value for key, value in values.items()}
    return Kind(made, st.fixed_dictionaries(values).map(lambda given: made(**given)))


def kinds(leaves, configs):
    def containers(inner):
        pairs = st.tuples(inner, inner)
        return st.one_of(
            records(inner, configs),
            records(inner, configs),
            inner.map(lambda k: Kind(list[k.annotation], st.lists(k.values, max_size=2))),
            inner.map(lambda k: Kind(dict[str, k.annotation], st.dictionaries(st.text(), k.values, max_size=2))),
            pairs.map(lambda p: Kind(tuple[p[0].annotation, p[1].annotation], st.tuples(p[0].values, p[1].values))),
            inner.map(lambda k: Kind(list[k.annotation] | int | None, st.lists(k.values, max_size=2) | st.none())),
        )

    return containers(st.recursive(st.sampled_from(leaves), containers, max_leaves=6))


@pytest.mark.slow
def test_any_result_fits_its_published_schema(mcp, client):
    @settings(SEEDED, max_examples=200)
    @given(st.data())
    def fits(data):
        kind = data.draw(kinds(PLAIN + RICH, CONFIGS))
        returning(mcp, kind.annotation, data.draw(kind.values))
        try:
            jsonschema_rs.meta.validate(listed(client)["outputSchema"])
            checked_call(client)
        finally:
            mcp.remove_tool("tool")

    fits()


@pytest.mark.slow
def test_any_value_arrives_unchanged_even_as_json_text(mcp, client):
    @settings(SEEDED, max_examples=100)
    @given(st.data())
    def arrives(data):
        kind = data.draw(kinds(PLAIN, CONFIGS[:3]))
        value = data.draw(kind.values)
        sent = TypeAdapter(kind.annotation).dump_python(value, mode="json", by_alias=True)
        received = taking(mcp, kind.annotation)
        try:
            jsonschema_rs.meta.validate(listed(client)["inputSchema"])
            for form in (sent, json.dumps(sent)):
                client.call_tool("tool", {"other": 0, "value": form})
            assert received == [value, value]
        finally:
            mcp.remove_tool("tool")

    arrives()
