"""Whether every value that one JSON Schema allows is allowed by another."""

import json
from collections.abc import Iterator
from typing import Any

from .._protocol.codec import JsonObject
from .._schema.json_schema import JSON_TYPES

_TYPES = frozenset({"null", *JSON_TYPES.values()})
_LOWER = ("minimum", "exclusiveMinimum", "minLength", "minItems", "minProperties")
_UPPER = ("maximum", "exclusiveMaximum", "maxLength", "maxItems", "maxProperties")
# Two values of these keywords cannot be compared in general, so any change but removal counts as breaking.
_OPAQUE = (
    *("pattern", "format", "multipleOf", "uniqueItems", "contentEncoding", "allOf", "not", "if", "then", "else"),
    *("contains", "propertyNames", "patternProperties", "dependentRequired", "dependentSchemas"),
    *("unevaluatedItems", "unevaluatedProperties"),
)
_MAX_REFERENCES = 32


class Comparison:
    """Finds values that the `source` schema allows and the `target` schema does not.

    Old arguments must pass the new input schema, and new results must pass the old output schema.
    """

    def __init__(self, source: JsonObject, target: JsonObject, *, is_input: bool) -> None:
        self._roots = source, target
        self._is_input = is_input
        self._seen: dict[tuple[int, int], list[tuple[str, str]]] = {}

    def problems(self) -> Iterator[str]:
        noun = "argument" if self._is_input else "result field"
        for path, problem in self._compare(*self._roots):
            whole = "the arguments" if self._is_input else "the result"
            yield f"{noun} {path.removeprefix('.')}: {problem}" if path else f"{whole}: {problem}"

    def _compare(self, source: Any, target: Any) -> list[tuple[str, str]]:
        pair = id(source), id(target)
        if pair not in self._seen:
            self._seen[pair] = []  # Ends the recursion in a recursive schema.
            self._seen[pair] = list(self._compare_unions(source, target))
        return self._seen[pair]

    def _compare_unions(self, source: Any, target: Any) -> Iterator[tuple[str, str]]:
        left, right = list(_branches(source, self._roots[0])), list(_branches(target, self._roots[1]))
        for branch in left:
            for kind in sorted(_types(branch)):
                candidates = [other for other in right if kind in _types(other, widen=True)]
                if not candidates:
                    yield "", self._changed("the type", _describe(left), _describe(right))
                    return
                allowed = [value for other in candidates for value in _values(other) or ()]
                if (values := _values(branch)) and all(_values(other) for other in candidates):
                    for value in values:
                        if value not in allowed and _type_of(value) == kind:
                            verb = "is no longer accepted" if self._is_input else "is a new value"
                            yield "", f"{json.dumps(value)} {verb}"
                else:
                    yield from min((list(self._compare_one(branch, other, kind)) for other in candidates), key=len)

    def _changed(self, what: str, source: object, target: object) -> str:
        was, now = (source, target) if self._is_input else (target, source)
        return f"{what} was {'not set' if was is None else was}, and is now {'not set' if now is None else now}"

    def _compare_one(self, source: JsonObject, target: JsonObject, kind: str) -> Iterator[tuple[str, str]]:
        if kind == "null":
            return
        if _values(target) and not _values(source):
            yield "", self._changed("the list of values", None, json.dumps(_values(target)))
        for keyword in (*_LOWER, *_UPPER, *_OPAQUE):
            left, right = source.get(keyword), target.get(keyword)
            if right is None or left == right or (keyword in _LOWER[2:] and not right):
                continue
            if left is None or keyword in _OPAQUE or (left < right if keyword in _LOWER else left > right):
                yield "", self._changed(keyword, left, right)
        if kind == "array":
            firsts = source.get("prefixItems", []), target.get("prefixItems", [])
            rests = source.get("items", True), target.get("items", True)
            for index in range(max(map(len, firsts)) + 1):
                pair = [first[index] if index < len(first) else rest for first, rest in zip(firsts, rests, strict=True)]
                yield from ((f"[]{path}", problem) for path, problem in self._compare(*pair))
        elif kind == "object":
            yield from self._compare_objects(source, target)

    def _compare_objects(self, source: JsonObject, target: JsonObject) -> Iterator[tuple[str, str]]:
        left, right = source.get("properties", {}), target.get("properties", {})
        old, new = (left, right) if self._is_input else (right, left)
        others = target.get("additionalProperties", True)
        for name in old:
            if name not in new:
                yield f".{name}", "it was removed"
            else:
                yield from ((f".{name}{path}", problem) for path, problem in self._compare(left[name], right[name]))
        for name in old if self._is_input else ():
            if name in new and name not in (*source.get("required", ()), *target.get("required", ())):
                was, now = _default(old[name]), _default(new[name])
                if was != now:
                    yield f".{name}", self._changed("the default", was, now)
        for name in target.get("required", ()):
            if name not in source.get("required", ()) and (self._is_input or name in new):
                yield f".{name}", "it is now required" if self._is_input else "it may now be absent"
        if not self._is_input and others is False:
            yield from ((f".{name}", "it is new, and the schema allowed no others") for name in new if name not in old)
        if "additionalProperties" in source or self._is_input:
            extra = source.get("additionalProperties", True)
            if others is False and extra is not False:
                yield "", self._changed("additionalProperties", "allowed", "false")
            else:
                yield from ((f".*{path}", problem) for path, problem in self._compare(extra, others))


def _branches(schema: Any, root: JsonObject, depth: int = 0) -> Iterator[JsonObject]:
    """A schema's alternatives, with references followed. `false` has none."""
    if not isinstance(schema, dict) or depth > _MAX_REFERENCES:
        yield from [{}] if schema else []
        return
    rest = {keyword: value for keyword, value in schema.items() if keyword not in ("$ref", "anyOf", "oneOf")}
    if "$ref" in schema:
        options = [_resolve(schema["$ref"], root)]
    else:
        options = schema.get("anyOf") or schema.get("oneOf") or [True]
    for option in options:
        yield from ({**rest, **branch} for branch in _branches(option, root, depth + 1))


def _resolve(reference: str, root: JsonObject) -> Any:
    node: Any = root
    for step in reference.split("/")[1:]:
        node = node.get(step.replace("~1", "/").replace("~0", "~"), True) if isinstance(node, dict) else True
    return node


def _values(schema: JsonObject) -> list[Any] | None:
    return [schema["const"]] if "const" in schema else schema.get("enum")


def _default(schema: Any) -> str | None:
    """The default as JSON text, so that 1 equals 1.0 but not true."""
    value = schema.get("default") if isinstance(schema, dict) else None
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return None if value is None else json.dumps(value, sort_keys=True)


def _type_of(value: Any) -> str:
    return JSON_TYPES.get(type(value), "null")


def _types(schema: JsonObject, *, widen: bool = False) -> set[str]:
    declared = [_type_of(value) for value in _values(schema) or ()] or schema.get("type", _TYPES)
    kinds = {declared} if isinstance(declared, str) else set(declared)
    return kinds | {"integer"} if widen and "number" in kinds else kinds


def _describe(branches: list[JsonObject]) -> str:
    kinds = {kind for branch in branches for kind in _types(branch)}
    return "any" if kinds == _TYPES else " or ".join(sorted(kinds)) or "none"
