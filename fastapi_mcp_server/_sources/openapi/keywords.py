"""The keywords of a schema that hold no other schema, read as their author meant them."""

import json
import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

import jsonschema_rs

from ..._protocol.codec import JsonObject
from ..._schema.json_schema import JSON_TYPES
from .document import is_true

_TYPES = {
    **{kind: kind for kind in (*JSON_TYPES.values(), "null")},
    "none": "null",
    "bool": "boolean",
    "int": "integer",
    "long": "integer",
    "float": "number",
    "double": "number",
    "file": "string",
    "str": "string",
    "list": "array",
    "dict": "object",
}
_COUNTS = [f"{end}{what}" for end in ("min", "max") for what in ("Length", "Items", "Properties")]
_TEXTS = ("format", "pattern", "contentMediaType", "contentEncoding")
# Other keywords are OpenAPI's own, or hosts refuse them. The service still enforces whatever they say.
CONSTRAINTS = frozenset(
    {*_COUNTS, *_TEXTS, "type", "enum", "const", "uniqueItems"}
    | {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"}
)
NOTES = ("title", "description", "default", "examples", "deprecated")


def kinds_of(parts: Iterable[JsonObject]) -> list[str]:
    """The types that all parts allow, or none if any will do. Where parts contradict each other, the later holds."""
    kinds: list[str] = []
    for part in parts:
        if not (written := part.get("type")):
            continue
        if not kinds and isinstance(written, str) and written in _TYPES:  # Nearly always.
            kinds = [_TYPES[written]]
            continue
        names = [str(each).lower() for each in (written if isinstance(written, list) else [written])]
        own = list(dict.fromkeys(_TYPES[name] for name in names if name in _TYPES))
        both = ["integer"] if {"integer", "number"} <= {*own, *kinds} and {*own} != {*kinds} else []
        kinds = [kind for kind in own if kind in kinds] or (both if kinds else []) or own or kinds
    return kinds


def _typed(value: Any, kinds: Sequence[str]) -> Any:
    """The value in one of these types, where it is clear what it would be: `2026` for a string, `"5"` for a number."""
    if "string" in kinds and isinstance(value, int | float) and not _fits(value, kinds):
        return json.dumps(value)
    if isinstance(value, str) and not _fits(value, kinds):
        with suppress(ValueError):
            if _fits(parsed := json.loads(value.lower() if "boolean" in kinds else value), kinds):
                return parsed
    return value


def _fits(value: Any, kinds: Sequence[str]) -> bool:
    kind = "integer" if isinstance(value, float) and value.is_integer() else JSON_TYPES.get(type(value), "null")
    return not kinds or kind in kinds or (kind == "integer" and "number" in kinds)


def notes_of(parts: Iterable[JsonObject], kinds: Sequence[str]) -> JsonObject:
    notes: JsonObject = {}
    for part in parts:
        notes |= {key: part[key] for key in ("title", "description") if isinstance(part.get(key), str)}
        if "default" in part and (_fits(default := _typed(part["default"], kinds), kinds) or default is None):
            notes["default"] = default
        if isinstance(part.get("examples"), list):
            notes["examples"] = part["examples"]
        elif isinstance(part.get("example"), str | int | float):
            notes["examples"] = [_typed(part["example"], kinds)]
        if is_true(part.get("deprecated")):
            notes["deprecated"] = True
    return notes


def constraints_of(parts: Iterable[JsonObject], kinds: Sequence[str]) -> JsonObject:
    node: JsonObject = {}
    for part in parts:
        for key in (key for key in part if key in CONSTRAINTS):
            value = part[key]
            if key in _TEXTS and isinstance(value, str):
                node[key] = value
            elif key == "const":
                node[key] = _typed(value, kinds)
            elif key == "enum" and isinstance(value, list):
                own = [each for each in (_typed(each, kinds) for each in value) if _fits(each, kinds)]
                earlier = {*map(repr, node.get(key, ()))}
                node[key] = [each for each in own if repr(each) in earlier] or node.get(key) or own
            elif key == "uniqueItems" and is_true(value):
                node[key] = True
            elif key.lower().endswith("imum") or key in _COUNTS:
                value = _typed(value, ["number"])
                if key in ("minimum", "maximum") and is_true(part.get(f"exclusive{key.title()}")):
                    key = f"exclusive{key.title()}"
                if type(value) in (int, float) and math.isfinite(value) and (key not in _COUNTS or value >= 0):
                    value = int(value) if key in _COUNTS else value
                    bounds: list[Any] = [value, node.get(key, value)]
                    node[key] = max(bounds) if "min" in key.lower() else min(bounds)
        if part.get("type") == "file" or part.get("contentEncoding") == "binary":
            node = {**{key: value for key, value in node.items() if key != "contentEncoding"}, "format": "binary"}
    if node.get("enum") == []:
        del node["enum"]
    if len(pattern := node.pop("pattern", "")) > 2 and pattern.startswith("/^") and pattern.endswith("/"):
        pattern = pattern[1:-1]  # A JavaScript literal.
    return {**node, "pattern": pattern} if pattern and _is_pattern(pattern) else node


def validator_for(schema: JsonObject) -> Any:
    return jsonschema_rs.Draft202012Validator(schema, validate_formats=False, offline=True)


@lru_cache(maxsize=1024)
def _is_pattern(pattern: str) -> bool:
    """Documents also hold patterns in the dialects of Java and Ruby."""
    try:
        validator_for({"pattern": pattern})
    except ValueError:
        return False
    return True
