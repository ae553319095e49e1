"""What a recursive union without a discriminator costs to validate.

Pydantic tries every member of such a union. Where several members contain the union again under the same name, the work
multiplies with each level of the input, even if the input is valid.
"""

from collections.abc import Iterator
from typing import Any

from .._protocol.codec import JsonObject
from .json_schema import ALIASES, REF

_DEPTH = 128  # No body nests deeper.
_USUAL_DEPTH = 16
_MAX_CHECKS = 30_000  # Milliseconds for valid input, and a fraction of a second where every check fails.
_MAX_CHECKS_PER_VALUE = 16  # Larger input may take longer, but only in proportion to its size.
_BYTES_PER_CHECK = 64  # Each error keeps a copy of its input, so a long string counts as several values.

NEEDS_DISCRIMINATOR = (
    "an argument has a recursive union without a discriminator. Its cost multiplies with each level of the input, so "
    "deep input will be refused. Give each member a field such as `kind: Literal['and']`, and write the union as "
    "`Annotated[And | Or | Leaf, Field(discriminator='kind')]` wherever it is used."
)

Step = str | int | None
"""A property's name, 0 for an item of an array, or None for a name that no model declares."""


class UnionCost:
    """How often Pydantic may check one value of the input, by the value's depth."""

    def __init__(self, schema: JsonObject) -> None:
        self._definitions: JsonObject = schema.get("$defs", {})
        self._schema = schema
        self._known: dict[tuple[int, int], int] = {}
        self._checks = [1]
        if any(map(self._has_rival_members, self._definitions)):
            self._checks = [self._count(schema, depth) for depth in range(_DEPTH + 1)]
        self._known.clear()
        self.is_exponential = self._checks[-1] > 16 * self._checks[len(self._checks) // 2]

    def is_too_high(self, arguments: JsonObject) -> bool:
        level: list[Any] = [arguments]
        size = checks = 0
        for each in self._checks:
            weight = len(level) + sum(len(value) for value in level if type(value) is str) // _BYTES_PER_CHECK
            size, checks = size + weight, checks + weight * each
            containers = (value for value in level if type(value) in (dict, list))
            level = [child for value in containers for child in (value.values() if type(value) is dict else value)]
        return checks > max(_MAX_CHECKS, size * _MAX_CHECKS_PER_VALUE)

    def most_errors(self) -> int:
        """How many errors one wrong value can cause. Each member of a union reports every field that it lacks."""
        widest = max(self._errors(node) for node in nested_objects(self._schema))
        return widest * self._count(self._schema, _USUAL_DEPTH)

    def _errors(self, schema: Any, seen: tuple[int, ...] = ()) -> int:
        if id(schema := self._resolved(schema)) in seen:
            return 0
        if type(members := schema.get("anyOf")) is list:
            return sum(self._errors(member, (*seen, id(schema))) for member in members)
        required = len(schema["required"]) if type(schema.get("required")) is list else 0
        return max(1, required, len(str(schema.get("enum"))) // 100)  # An enum's error lists all its choices.

    def _has_rival_members(self, name: str) -> bool:
        """Whether a definition holds a union of several containers, and can contain itself. Few schemas have one."""
        unions = (
            node["anyOf"] for node in nested_objects(self._definitions[name]) if isinstance(node.get("anyOf"), list)
        )
        if not any(sum(bool(self._steps(member)) for member in members) > 1 for members in unions):
            return False
        reached: set[str] = set()
        pending = [name]
        while pending:
            targets = (
                str(node.get("$ref")).removeprefix(REF) for node in nested_objects(self._definitions[pending.pop()])
            )
            pending += (found := (self._definitions.keys() & targets) - reached)
            reached |= found
        return name in reached

    def _count(self, schema: Any, depth: int) -> int:
        """The most checks of one value, down to `depth` levels inside a value of this schema."""
        if not depth:
            return 1
        if (key := (id(schema), depth)) not in self._known:
            self._known[key] = max([1, *(self._count_in(schema, step, depth) for step in self._steps(schema))])
        return self._known[key]

    def _count_in(self, schema: Any, step: Step, depth: int, seen: tuple[int, ...] = ()) -> int:
        if id(schema := self._resolved(schema)) in seen:
            return 0
        # Pydantic writes `oneOf` for a union with a discriminator, of which it tries one member.
        for keyword, combine in (("anyOf", sum), ("oneOf", max)):
            if members := schema.get(keyword):
                return int(combine(self._count_in(member, step, depth, (*seen, id(schema))) for member in members))
        return max((self._count(child, depth - 1) for child in _children(schema, step)), default=0)

    def _steps(self, schema: Any, seen: tuple[int, ...] = ()) -> set[Step]:
        if id(schema := self._resolved(schema)) in seen:
            return set()
        if members := schema.get("anyOf") or schema.get("oneOf"):
            return {step for member in members for step in self._steps(member, (*seen, id(schema)))}
        names = [*schema.get("properties", ()), *schema.get(ALIASES, ())]
        return {*names, *(step for step in (0, None) if _children(schema, step))}

    def _resolved(self, schema: Any) -> JsonObject:
        for _ in range(_DEPTH):
            if not (isinstance(schema, dict) and str(schema.get("$ref")).removeprefix(REF) in self._definitions):
                break
            schema = self._definitions[schema["$ref"].removeprefix(REF)]
        return schema if isinstance(schema, dict) else {}


def _children(schema: JsonObject, step: Step) -> list[Any]:
    """The schemas of which one applies to a member of an object or an array."""
    properties = schema.get("properties", {})
    if step in properties:
        return [properties[step]]
    if step in schema.get(ALIASES, ()):
        return list(properties.values())
    if step == 0:
        others = [schema.get("items"), *schema.get("prefixItems", ())]
    else:
        others = [schema.get("additionalProperties"), *schema.get("patternProperties", {}).values()]
    return [child for child in others if isinstance(child, dict)]


def nested_objects(node: Any) -> Iterator[JsonObject]:
    if isinstance(node, dict):
        yield node
    for child in node.values() if isinstance(node, dict) else node if isinstance(node, list) else ():
        yield from nested_objects(child)
