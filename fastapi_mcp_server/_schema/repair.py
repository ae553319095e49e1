"""Repairs arguments that a model sent in the wrong type, and finds keys that validation would silently ignore."""

import csv
import difflib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property, reduce
from itertools import chain, islice
from typing import Any, NamedTuple

from .._protocol.codec import JsonObject, load
from .json_schema import ALIASES, DECIMAL, JSON_TYPES, PREPROCESSED, REF, SYNONYMS

Path = tuple[str | int, ...]

_ABSENT = object()
_UNREPAIRABLE = object()
_CONTAINERS = (dict, list)
_MAX_REPAIRED_DEPTH = 64
_MAX_NAME_LENGTH = 128
_SIMILARITY = 0.8  # Allows one wrong letter in a name of five.
# What n8n, Cursor, Gemini CLI and Cline add to the arguments that a model wrote.
_HOST_KEYS = frozenset(
    {"toolCallId", "tool_call_id", "sessionId", "chatInput", "random_string", "wait_for_previous", "task_progress"}
) | {"_meta", ""}


class Shape:
    """What a JSON Schema allows for one value or field, with `$ref` followed and the members of unions merged."""

    def __init__(self, schemas: Sequence[Any], definitions: JsonObject, known: dict[Any, "Shape"]) -> None:
        self._definitions = definitions
        self._known = known
        self.tags: set[str] = set()
        """The discriminator values of a union. Pydantic puts them in error locations, among the real keys."""
        self._is_tagged = False
        self._branches = list(self._flatten(schemas, set()))
        objects = [branch for branch in self._branches if branch.get("type", "object") == "object"]
        self.types = {branch["type"] for branch in self._branches if isinstance(branch.get("type"), str)}
        self.choices = [
            value
            for branch in self._branches
            for value in ([branch["const"]] if "const" in branch else branch.get("enum", ()))
        ]
        self.names = frozenset(name for branch in objects for name in branch.get("properties", ()))
        """The published property names."""
        self.accepted = self.names.union(*(branch.get(ALIASES, ()) for branch in objects))
        """`names` and their aliases."""
        self.optional = frozenset(
            name
            for branch in objects
            for name in branch.get("properties", ())
            if name not in branch.get("required", ())
        )
        self.closed = bool(objects) and all("properties" in b and not b.get("additionalProperties") for b in objects)
        """True for a model, which ignores or forbids keys outside `accepted`. False for a dict."""
        self.is_preprocessed = any(PREPROCESSED in branch for branch in objects)
        self.takes_null = "null" in self.types or None in self.choices
        self.takes_any_text = any(
            b.get("type") == "string" and not b.keys() & {"enum", "const"} for b in self._branches
        )
        groups = [branch.get(SYNONYMS, ()) for branch in objects]
        self.synonyms: list[list[str]] = [g for g in chain(*groups[:1]) if all(g in others for others in groups)]
        """The names of each field that has several."""
        self._objects = objects
        self.is_one_object = len(objects) == 1
        self.keywords = {key: value for each in schemas if isinstance(each, dict) for key, value in each.items()}

    def _flatten(self, schemas: Iterable[Any], seen: set[str]) -> Iterator[JsonObject]:
        for schema in schemas:
            if not isinstance(schema, dict):
                continue
            if (reference := schema.get("$ref", "")).startswith(REF):
                if reference not in seen:
                    seen.add(reference)
                    yield from self._flatten([self._definitions[reference.removeprefix(REF)]], seen)
            elif branches := schema.get("anyOf") or schema.get("oneOf"):
                self.tags.update(schema.get("discriminator", {}).get("mapping", ()))
                self._is_tagged |= "oneOf" in schema
                yield from self._flatten(branches, seen)
            else:
                yield schema

    def _cached(self, schemas: list[Any]) -> "Shape":
        key = tuple(map(id, schemas))
        if key not in self._known:
            self._known[key] = Shape(schemas, self._definitions, self._known)
        return self._known[key]

    @cached_property
    def fields(self) -> dict[str, "Shape"]:
        return {
            name: self._cached([b["properties"][name] for b in self._branches if name in b.get("properties", ())])
            for name in self.names
        }

    @cached_property
    def members(self) -> "Shape":
        """The items of an array, or the values of a mapping."""
        return self._cached(
            [
                member
                for branch in self._branches
                for member in (branch.get("items"), branch.get("additionalProperties"), *branch.get("prefixItems", ()))
                if isinstance(member, dict)
            ]
        )

    def child(self, step: str | int) -> "Shape":
        return self.fields[step] if isinstance(step, str) and step in self.names else self.members

    def item(self, index: int) -> "Shape":
        """One item of an array. Unlike `members`, this tells a tuple's positions apart."""
        tuples = [branch["prefixItems"] for branch in self._branches if index < len(branch.get("prefixItems", ()))]
        return self._cached([tuples[0][index]]) if len(tuples) == 1 else self.members

    def at(self, path: Path) -> "Shape":
        return reduce(Shape.child, path, self)

    def narrowed(self, value: JsonObject) -> "Shape":
        """The one member of a union that fits the object's discriminator and required fields, or else `self`."""
        if len(self._objects) < 2:
            return self
        possible = [
            branch
            for branch in self._objects
            if (ALIASES in branch or all(name in value for name in branch.get("required", ())))
            and all(
                value[name] == field["const"]
                for name, field in branch.get("properties", {}).items()
                if name in value and isinstance(field, dict) and "const" in field
            )
        ]
        return self._cached(possible) if len(possible) == 1 else self

    def lacking(self, value: Any) -> list[str]:
        """A name for each error that the models find at the top of `value`. Of a tagged union, only one is tried."""
        found = [
            [name for name in each.get("required", ()) if name not in value] if type(value) is dict else [""]
            for each in self._objects
        ]
        return min(found, key=len, default=[]) if self._is_tagged else [*chain(*found)]

    def knows(self, value: Any) -> bool:
        """A quick test that `value` has no unknown key. False means only that `unknown_keys` has to look at it."""
        if type(value) is list:
            items = self.members
            return not items.has_objects or items.knows_all(value) or all(map(items.knows, value))
        if type(value) is not dict or not self.has_objects:
            return True
        if len(self._objects) != 1 or not self.closed or not self.accepted.issuperset(value):
            return False
        nested = self._fields_with_objects
        return not nested or all(shape.knows(value.get(name)) for name, shape in nested)

    @cached_property
    def _fields_with_objects(self) -> list[tuple[str, "Shape"]]:
        return [(name, shape) for name, shape in self.fields.items() if shape.has_objects]

    def knows_all(self, items: list[Any]) -> bool:
        """A quick test of a list of one flat model. False means only that each item has to be looked at."""
        is_flat = len(self._objects) == 1 and not self.has_inner_objects
        return is_flat and set(map(type, items)) == {dict} and self.accepted.issuperset(chain.from_iterable(items))

    def _any_nested(self, test: Callable[["Shape"], Any]) -> bool:
        seen, pending = {self}, [self]
        while pending:
            shape = pending.pop()
            if test(shape):
                return True
            found = {shape.members, *shape.fields.values()} - seen
            seen |= found
            pending += found
        return False

    @cached_property
    def has_defaults(self) -> bool:
        return self._any_nested(lambda shape: shape.optional)

    @cached_property
    def is_decimal(self) -> bool:
        """Whether only a `Decimal` takes a fraction here, whether that is sent as a number or as text."""
        takers = [branch for branch in self._branches if branch.get("type", "number") in ("number", "string")]
        return bool(takers) and all(DECIMAL in branch for branch in takers)

    @cached_property
    def has_decimals(self) -> bool:
        return self._any_nested(lambda shape: any(DECIMAL in branch for branch in shape._branches))

    @cached_property
    def has_objects(self) -> bool:
        return self._any_nested(lambda shape: shape.closed)

    @cached_property
    def has_synonyms(self) -> bool:
        return self._any_nested(lambda shape: any(branch.get(SYNONYMS) for branch in shape._objects))

    @cached_property
    def has_inner_objects(self) -> bool:
        return any(inner.has_objects for inner in (self.members, *self.fields.values()))

    @cached_property
    def is_recursive(self) -> bool:
        """Whether the schema contains a model that contains itself."""
        return self._any_nested(
            lambda outer: any(inner._any_nested(lambda s: s is outer) for inner in outer.fields.values())
        )

    def expected(self) -> str:
        if self.choices:
            return "one of " + ", ".join(map(repr, self.choices[:20]))
        return " or ".join(sorted(self.types)) or "a value"


class ErrorLocation(NamedTuple):
    """Where validation failed."""

    path: Path
    branches: list[Path]
    """The union members that were being tried, outermost first."""
    missing: bool


def locate(value: Any, shape: Shape, location: Sequence[str | int], *, missing: bool) -> ErrorLocation:
    """Split pydantic's error location into a path in the value and the names of union members."""
    path: list[str | int] = []
    branches: list[Path] = []
    tags = shape.tags
    for index, step in enumerate(location[:-1] if missing else location):
        in_list = isinstance(value, list) and isinstance(step, int) and step < len(value)
        if in_list or (isinstance(value, dict) and step in value and step not in tags):
            path.append(step)
            value, shape = value[step], shape.child(step)
            tags = shape.tags
        else:
            branches.append(tuple(location[: index + 1]))
            tags = set() if step in tags else tags
    return ErrorLocation((*path, *location[-1:]) if missing else tuple(path), branches, missing)


class Repaired(NamedTuple):
    arguments: JsonObject
    dropped: list[tuple[Path, Any, bool]]
    """Each field that was left out, its value, and whether that may have meant null or its object is now empty."""


def repair(
    arguments: JsonObject, locations: Iterable[ErrorLocation], shape: Shape, *, text: bool, scalars: bool
) -> Repaired | None:
    """A repaired copy of the arguments, or None if nothing can be repaired. `text`: all values arrive as strings.
    `scalars`: also read numbers and booleans from strings, for a validator that does not do so as Pydantic does."""
    repairs = [(location, _repair_value(arguments, location, shape, text, scalars)) for location in locations]
    # Skip the repairs for a union member that would fail anyway: they could spoil the value for another member.
    failing = {location.branches[-1] for location, value in repairs if value is _UNREPAIRABLE and location.branches}
    changes = {f.path: value for f, value in repairs if value is not _UNREPAIRABLE and failing.isdisjoint(f.branches)}
    repaired = dict(arguments)
    dropped = []
    copies = {id(repaired)}
    for path, value in changes.items():
        parent: Any = repaired
        for step in path[:-1]:
            if id(parent[step]) not in copies:
                parent[step] = parent[step].copy()
                copies.add(id(parent[step]))
            parent = parent[step]
        if value is _ABSENT:
            sent = parent.pop(path[-1])
            dropped.append((path, sent, shape.at(path).takes_null or (len(path) > 1 and not parent)))
        else:
            parent[path[-1]] = value
    return Repaired(repaired, dropped) if changes else None


def _repair_value(value: Any, location: ErrorLocation, shape: Shape, text: bool, scalars: bool) -> Any:
    """The replacement for one invalid value, `_ABSENT` to use the default, or `_UNREPAIRABLE`."""
    if location.missing or not location.path:
        return _UNREPAIRABLE
    for step in location.path:
        value, parent, shape = value[step], shape, shape.child(step)
    # A prompt's form sends empty text for a field that the user did not fill in.
    if not text and _has_right_type(value, shape):
        return _UNREPAIRABLE
    if value == "null" and shape.takes_null:
        return None
    if value in (None, "", "null") and location.path[-1] in parent.optional:
        return _ABSENT
    if not isinstance(value, str):
        return _UNREPAIRABLE
    parsed = _parse(value, shape, text or scalars)
    if parsed is _UNREPAIRABLE and text and "array" in shape.types and not value.lstrip().startswith("["):
        return _split(value, shape.members)
    return parsed


def _split(typed: str, item_shape: Shape) -> Any:
    """A list as a person types it: one value, or several between commas or on lines, with quotes as in CSV."""
    if isinstance(only := _parse(typed, item_shape, True), dict):
        return [only]
    try:
        rows = csv.reader(typed.splitlines(keepends=True), skipinitialspace=True, strict=True)
        items = [item.strip() for row in rows for item in row if item.strip()]
    except csv.Error:
        return _UNREPAIRABLE
    if item_shape.takes_any_text:
        return items
    return [item if (parsed := _parse(item, item_shape, True)) is _UNREPAIRABLE else parsed for item in items]


def _parse(value: str, shape: Shape, text: bool) -> Any:
    """The JSON in a string, if it has the declared type. Without `text`, only an object, array or choice counts."""
    try:
        parsed = load(value.encode(), _MAX_REPAIRED_DEPTH)
    except ValueError:
        return _UNREPAIRABLE
    if parsed is None or isinstance(parsed, str):
        return _UNREPAIRABLE
    kind = JSON_TYPES[type(parsed)]
    fits = kind in shape.types or (kind == "integer" and "number" in shape.types)
    return parsed if (fits and (text or kind in ("object", "array"))) or parsed in shape.choices else _UNREPAIRABLE


def _has_right_type(value: Any, shape: Shape) -> bool:
    """An invalid value of the right type broke a constraint or a validator. A repair would hide that error."""
    if value is None:
        return shape.takes_null or not (shape.types or shape.choices)
    if shape.takes_any_text or value in shape.choices:
        return True
    if shape.choices:  # For a nullable enum, empty text may mean null, so the default must not replace it.
        return value == "" and shape.takes_null
    return not shape.types


def added_by_host(name: str, arguments: JsonObject) -> bool:
    # `action` is also a word that a model might choose, so it counts only beside the rest of n8n's chat input.
    return name in _HOST_KEYS or (name == "action" and "chatInput" in arguments)


class UnknownKey(NamedTuple):
    """A key in the arguments that matches no field."""

    path: Path
    unused: frozenset[str]
    """The fields of the same object that were not sent."""


def unknown_keys(arguments: JsonObject, root: Shape, limit: int) -> list[UnknownKey]:
    """Up to `limit` unknown keys. A key that repeats, as in every item of a list, is reported once."""
    found: dict[tuple[str, frozenset[str], bool], UnknownKey] = {}
    seen: set[tuple[Shape, tuple[str, ...]]] = set()
    path: list[str | int] = []

    # `visit` is passed to itself, because a closure that names itself is a cycle that would keep the arguments alive.
    def visit(again: Callable[..., None], value: Any, shape: Shape) -> None:
        members: Iterable[tuple[str | int, Any]]
        if type(value) is list:
            members = enumerate(value) if shape.members.has_objects and not shape.members.knows_all(value) else ()
        else:
            shape = shape.narrowed(value)
            if shape.closed and not shape.accepted.issuperset(value) and (kind := (shape, tuple(value))) not in seen:
                seen.add(kind)
                unused = shape.names.difference(value)
                for key in islice((key for key in value if key not in shape.accepted), limit):
                    found.setdefault((key, unused, not path), UnknownKey((*path, key), unused))
            members = value.items()
        for step, member in members:
            if type(member) in _CONTAINERS and member and (inner := shape.child(step)).has_objects:
                if len(found) >= limit:
                    return
                path.append(step)
                again(again, member, inner)
                path.pop()

    visit(visit, arguments, root)
    return list(found.values())[:limit]


def alias_conflict(value: Any, shape: Shape) -> Path | None:
    """A field's name, then the path of another name for it that has a different value. Pydantic would read only one."""
    if type(value) not in _CONTAINERS or not shape.has_synonyms:
        return None
    if type(value) is dict:
        shape = shape.narrowed(value)
        for group in shape.synonyms:
            sent = [name for name in group if name in value]
            for name in (name for name in sent[1:] if value[name] != value[sent[0]]):
                return sent[0], name
    for step, member in value.items() if type(value) is dict else enumerate(value):
        published = next((group[0] for group in shape.synonyms if step in group), step)
        if conflict := alias_conflict(member, shape.child(published)):
            return conflict[0], step, *conflict[1:]
    return None


def nesting_advice(name: str, arguments: JsonObject, root: Shape) -> str | None:
    """Advice for an unknown key that is at the wrong level of nesting, or None."""
    value = arguments[name]
    if isinstance(value, str) and value.lstrip().startswith("{"):
        with suppress(ValueError):
            value = load(value.encode(), _MAX_REPAIRED_DEPTH)
    # If a real argument was also sent, the object is more likely the host's addition than a wrapper.
    if isinstance(value, dict) and not root.accepted.isdisjoint(value) and root.accepted.isdisjoint(arguments):
        return "Send its fields at the top level"
    owners = sorted(other for other in root.names.difference(arguments) if name in root.fields[other].names)
    return f"Send it inside {owners[0]!r}" if owners else None


def suggest(name: str, candidates: Iterable[str]) -> str | None:
    """The candidate that `name` is a respelling or misspelling of."""

    def fold(text: str) -> str:
        return text.lower().replace("_", "").replace("-", "")

    folded = {fold(candidate): candidate for candidate in candidates}
    name = fold(name[:_MAX_NAME_LENGTH])
    close = difflib.get_close_matches(name, folded, 1, _SIMILARITY)
    # In a short name, two letters in the wrong order already fall below the similarity.
    swaps = (name[:at] + name[at + 1] + name[at] + name[at + 2 :] for at in range(len(name) - 1) if len(name) > 2)
    return next((folded[spelling] for spelling in chain(close, swaps) if spelling in folded), None)
