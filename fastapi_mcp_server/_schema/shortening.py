"""Shortens a tool list that no model could read, by leaving out what a model needs least."""

from collections.abc import Sequence
from functools import lru_cache

from pydantic_core import from_json

from .._protocol.codec import JsonObject, dump
from .json_schema import map_children, size_of

MAX_INPUT_SCHEMA_BYTES = 16_384  # Claude Desktop drops a tool with a larger input schema.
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
    if size_of(schema) <= MAX_INPUT_SCHEMA_BYTES:
        return entry
    short = map_children(schema, lambda argument: map_children(argument, _without_prose))
    if isinstance(schema.get("$defs"), dict):
        short["$defs"] = {name: _without_prose(body) for name, body in schema["$defs"].items()}
    return dump({**tool, "inputSchema": short})


def _without_prose(schema: JsonObject) -> JsonObject:
    if not isinstance(schema, dict):
        return schema  # A hand-written definition can be `true`.
    return {keyword: value for keyword, value in map_children(schema, _without_prose).items() if keyword not in _PROSE}


@lru_cache(maxsize=2048)
def _without_output_schema(entry: bytes) -> bytes:
    tool = from_json(entry)
    return entry if tool.pop("outputSchema", None) is None else dump(tool)
