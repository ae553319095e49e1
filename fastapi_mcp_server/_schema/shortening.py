"""Fits a tool list to a host: shortens one that no model could read, and puts into words what a host would drop."""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from typing import Any

from pydantic_core import from_json

from .._protocol.codec import JsonObject, dump
from .json_schema import children, map_children, size_of

MAX_INPUT_SCHEMA_BYTES = 16_384  # Claude Desktop drops a tool with a larger input schema.
MAX_DESCRIBED_BYTES = 4_900  # Codex drops every description at 5,000, after it has added a little.
_MAX_CONSTRAINT_CHARS = 120  # A longer pattern or default would crowd out the descriptions.
_CONSTRAINTS = (
    *("default", "format", "pattern", "minimum", "exclusiveMinimum", "maximum", "exclusiveMaximum", "multipleOf"),
    *("minLength", "maxLength", "maxItems", "uniqueItems"),
)
_PROSE = ("title", "description", "examples")


def shorten(entries: Sequence[bytes], max_bytes: int) -> list[bytes]:
    """Shorten entries that do not fit in `max_bytes`, until they do or nothing more can be left out."""
    if len(b",".join(entries)) <= max_bytes:
        return list(entries)
    shortened = list(map(_without_nested_prose, entries))
    excess = len(b",".join(shortened)) - max_bytes
    savings = [len(entry) - len(_without_output_schema(entry)) for entry in shortened]
    for index in sorted(range(len(savings)), key=savings.__getitem__, reverse=True):
        if excess > 0:
            shortened[index], excess = _without_output_schema(shortened[index]), excess - savings[index]
    return shortened


@lru_cache(maxsize=2048)
def _without_nested_prose(entry: bytes) -> bytes:
    """In an oversized input schema, only the arguments themselves stay described. What is valid does not change."""
    tool = from_json(entry)
    schema = tool["inputSchema"]
    return entry if size_of(schema) <= MAX_INPUT_SCHEMA_BYTES else dump({**tool, "inputSchema": _shallow(schema)})


def _shallow(schema: JsonObject) -> JsonObject:
    return _map_definitions(map_children(schema, lambda each: map_children(each, _without_prose)), _without_prose)


def _map_definitions(schema: JsonObject, change: Callable[[JsonObject], JsonObject]) -> JsonObject:
    if not isinstance(bodies := schema.get("$defs"), dict):
        return schema
    return {**schema, "$defs": map_children({"properties": bodies}, change)["properties"]}


def _without_prose(schema: JsonObject) -> JsonObject:
    return {keyword: value for keyword, value in map_children(schema, _without_prose).items() if keyword not in _PROSE}


@lru_cache(maxsize=2048)
def _without_output_schema(entry: bytes) -> bytes:
    tool = from_json(entry)
    return entry if tool.pop("outputSchema", None) is None else dump(tool)


@lru_cache(maxsize=2048)
def with_constraints_in_words(entry: bytes) -> bytes:
    """For Codex, moves each argument's default, bounds and format into its description, as far as there is room."""
    tool = from_json(entry)
    worded, bare = (_without_constraints(tool["inputSchema"], in_words) for in_words in (True, False))
    fitting = (schema for schema in (worded, bare, _shallow(worded)) if size_of(schema) <= MAX_DESCRIBED_BYTES)
    return dump({**tool, "inputSchema": next(fitting, worded)})


def _without_constraints(schema: JsonObject, in_words: bool) -> JsonObject:
    if in_words and isinstance(fields := schema.get("properties"), dict):
        schema = {**schema, "properties": {name: _described(field) for name, field in fields.items()}}
    change = partial(_without_constraints, in_words=in_words)
    schema = _map_definitions(map_children(schema, change), change)
    return {keyword: value for keyword, value in schema.items() if keyword not in _CONSTRAINTS}


def _described(field: Any) -> Any:
    if not (words := ", ".join(dict.fromkeys(_constraints(field)))):
        return field
    return {**field, "description": f"{field.get('description', '')} ({words})".lstrip()}


def _constraints(schema: Any) -> Iterator[str]:
    if isinstance(schema, dict):
        texts = (f"{name} {dump(schema[name]).decode()}" for name in _CONSTRAINTS if schema.get(name) is not None)
        yield from (text for text in texts if len(text) <= _MAX_CONSTRAINT_CHARS)
        for branch in children({name: schema[name] for name in ("anyOf", "oneOf") if type(schema.get(name)) is list}):
            yield from _constraints(branch)
        yield from (f"each item's {text}" for text in _constraints(schema.get("items")))
