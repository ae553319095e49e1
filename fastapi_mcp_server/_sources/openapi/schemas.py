"""From OpenAPI's schemas to a tool's input schema, and to the outline of a response.

A value must fit several of the document's schemas at once: those that `$ref` and `allOf` name, and the branch
that was chosen of each union. These are its *parts*. Each set of parts is merged once, when an operation first
needs it. So an object shows all its fields, and nothing is written out twice.
"""

import math
import re
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import count
from typing import Any, NamedTuple

from ..._protocol.codec import JsonObject
from ..._schema.json_schema import REF, all_nodes
from .document import Document, is_schema_name, is_true
from .keywords import CONSTRAINTS, constraints_of, kinds_of, notes_of

_OTHER_FIELDS = ("additionalProperties", "unevaluatedProperties")
_OF_OBJECTS = {"properties", "required", "patternProperties", "then", "else", "dependentSchemas", *_OTHER_FIELDS}
_LARGE = frozenset({*_OF_OBJECTS, "items", "prefixItems", "enum"})
_SIGNIFICANT = _LARGE | CONSTRAINTS
_MAX_COMBINATIONS = 16  # Of several unions on one value. With more, their fields are all offered, as optional.
_MAX_PARTS, _MAX_DEFINITIONS = 100_000, 2_000  # For one operation.
_OUTPUT_DEPTH = 3  # Response schemas often reach most of the document, and every model would have to read them.
_MAX_OUTPUT_FIELDS = 100
_TOO_LARGE = f"its input needs more than {_MAX_PARTS} schemas, or more than {_MAX_DEFINITIONS} definitions"

Parts = Sequence[JsonObject]


class _Union(NamedTuple):
    holder: JsonObject
    choices: list[list[Any]]
    """For each branch, the parts that it adds."""
    tag: str | None


class _Merge(NamedTuple):
    parts: Parts
    own: Parts
    """Those that describe the merged schema. A branch does not repeat the description of its union."""
    unions: list[_Union]


class Schemas:
    """Converts the schemas of one document to JSON Schema 2020-12, for what may be sent."""

    def __init__(self, document: Document) -> None:
        self._document = document
        self._names: dict[Hashable, str] = {}
        self._uses: Counter[str] = Counter()
        self._merges: dict[str, _Merge] = {}
        self._definitions: dict[str, tuple[JsonObject, int]] = {}
        self._made: dict[Hashable, JsonObject] = {}
        self._outlines: dict[int, tuple[Any, JsonObject]] = {}
        self.spent = 0
        """The parts that the present operation has needed."""

    def _make(self, key: Hashable, node: JsonObject) -> JsonObject:
        """A part that the document only implies. Parts are told apart by identity, so each is made once."""
        return self._made.setdefault(key, node)

    def _spend(self, parts: int) -> None:
        self.spent += parts
        if self.spent > _MAX_PARTS:
            raise ValueError(_TOO_LARGE)

    def parts(self, nodes: Iterable[Any], seen: set[int] | None = None) -> list[JsonObject]:
        """The schemas with all that they include, each after what it includes."""
        found: list[JsonObject] = []
        seen = set() if seen is None else seen
        for node in nodes:
            if isinstance(node, dict) and id(node) not in seen:
                seen.add(id(node))
                if isinstance(node.get("$ref"), str):
                    found += self.parts([self._document.lookup(node["$ref"])], seen)
                if "allOf" in node:
                    found += self.parts(node["allOf"] or (), seen)
                found.append(node)
        return found

    def convert(self, schema: Any) -> JsonObject:
        return self._convert(self.parts([schema]))

    def _convert(
        self, own: Parts, inherited: Parts = (), *, is_shared: bool = False, name: str = "Schema"
    ) -> JsonObject:
        parts = [*inherited, *own]
        self._spend(len(parts) + 1)
        is_listed = any(part.get("enum") or "const" in part for part in parts)  # No union can add to such a list.
        kinds, unions = kinds_of(parts), [] if is_listed else list(self._unions(parts))
        holders = {id(union.holder) for union in unions}
        solid = {id(part): part for part in parts if id(part) in holders or not _SIGNIFICANT.isdisjoint(part)}
        references = [part["$ref"] for part in own if isinstance(part.get("$ref"), str)]
        is_large = unions or any(not _LARGE.isdisjoint(part) for part in solid.values())
        notes = notes_of(own, kinds)
        if is_large and (references or is_shared or any(id(part) in solid for part in inherited)):
            merge = _Merge(parts, [part for part in own if id(part) in solid], unions)
            node = {"$ref": REF + self._define(tuple(solid), merge, references[-1] if references else name)}
            notes = notes_of((part for part in own if id(part) not in solid), kinds)
        else:
            node = self._merged(_Merge(parts, (), unions), name)
        is_nullable = any(is_true(part.get("nullable")) or is_true(part.get("x-nullable")) for part in own)
        if node and kinds != ["null"] and (is_nullable or ("null" in kinds and "null" in kinds_of(own))):
            node = _any_of([node, {"type": "null"}])
        return {**node, **notes}

    def _define(self, identities: tuple[int, ...], merge: _Merge, hint: str) -> str:
        key = identities, len(merge.own), *(id(union.choices[0][0]) for union in merge.unions)
        if key not in self._names:
            name = re.sub(r"[^A-Za-z0-9_-]", "_", re.sub(r"\.(json|ya?ml)$", "", hint.rpartition("/")[2]))
            self._uses[name] += 1
            self._names[key] = name if self._uses[name] == 1 else f"{name}.v{self._uses[name]}"
            self._merges[self._names[key]] = merge
        return self._names[key]

    def _definition(self, name: str) -> JsonObject:
        if name in self._definitions:
            self._spend(self._definitions[name][1])
        else:
            before, merge = self.spent, self._merges[name]
            node = {**self._merged(merge, name), **notes_of(merge.own, kinds_of(merge.parts))}
            self._definitions[name] = node, self.spent - before
        return self._definitions[name][0]

    def expand(self, schema: JsonObject) -> JsonObject:
        """A converted schema with any reference at its top followed."""
        while "$ref" in schema:
            beside = {key: value for key, value in schema.items() if key != "$ref"}
            schema = {**self._definition(schema["$ref"].removeprefix(REF)), **beside}
        return schema

    def complete(self, schema: JsonObject) -> JsonObject:
        """The schema with the definitions that it needs."""
        needed: JsonObject = {}
        pending = [schema]
        while pending:
            for node in all_nodes(pending.pop()):
                if (name := node.get("$ref", "").removeprefix(REF)) and name not in needed:
                    needed[name] = self._definition(name)
                    pending.append(needed[name])
            if len(needed) > _MAX_DEFINITIONS:
                raise ValueError(_TOO_LARGE)
        return {**schema, "$defs": needed}

    def _merged(self, merge: _Merge, name: str) -> JsonObject:
        """Alternatives become one `anyOf` whose branches stand alone, which is the form that argument repair reads."""
        parts, _, unions = merge
        if len(unions) == 1 or (unions and math.prod(len(union.choices) for union in unions) <= _MAX_COMBINATIONS):
            added = (self.parts(choice, {*map(id, parts)}) for choice in unions[0].choices)
            node = _any_of([self._convert(own, parts, name=name.partition(".")[0]) for own in added])
            tag = unions[0].tag
            return {**node, "discriminator": {"propertyName": tag}} if tag and "anyOf" in node else node
        kinds = kinds_of(parts)
        common, branches = constraints_of(parts, kinds), []
        for kind in [kind for kind in kinds if kind != "null"] or kinds or [""]:
            branches.append({"type": kind, **common} if kind else dict(common))
            if kind in ("object", ""):
                branches[-1] |= self._object(parts, unions)
            if kind in ("array", ""):
                branches[-1] |= self._array(parts, name)
        return _any_of(branches)

    def _object(self, parts: Parts, unions: Sequence[_Union]) -> JsonObject:
        parts = [part for part in parts if not _OF_OBJECTS.isdisjoint(part)]
        declared: dict[str, list[Any]] = {}
        for name, field in (pair for part in parts for pair in (part.get("properties") or {}).items()):
            declared.setdefault(name, []).append(field)
        required = [str(name) for part in parts if isinstance(part.get("required"), list) for name in part["required"]]
        required += [
            name for name, own in declared.items() if isinstance(own[-1], dict) and own[-1].get("required") is True
        ]
        declared = {**declared, **{k: v for k, v in self._conditional(parts, unions).items() if k not in declared}}
        is_shared, fields = len(parts) > 1, {}
        for name, written in declared.items():
            own = self.parts(written)
            if not is_true(next((part["readOnly"] for part in reversed(own) if "readOnly" in part), False)):
                fields[name] = self._convert(own, is_shared=is_shared or bool(unions), name=name)
        required = [name for name in dict.fromkeys(required) if name in fields or name not in declared]
        others = [part[key] for part in parts for key in _OTHER_FIELDS if key in part]
        node: JsonObject = {}
        if any("patternProperties" in part for part in parts):
            node["additionalProperties"] = True
        elif others and all(each is False or each == "false" for each in others):
            node["additionalProperties"] = False
        elif others:
            node["additionalProperties"] = self._convert(self.parts(others), is_shared=is_shared) or True
        if fields:
            node["properties"] = fields | {name: {} for name in required if name not in fields}
        return {**node, "required": required} if required else node

    def _conditional(self, parts: Parts, unions: Sequence[_Union]) -> dict[str, list[Any]]:
        """The fields that some values have. The service checks which."""
        found: dict[str, list[Any]] = {}
        seen, pending = {*map(id, parts)}, [each for union in unions for choice in union.choices for each in choice]
        pending += (each for part in parts for each in _consequences(part))
        while added := self.parts(pending, seen):
            self._spend(len(added))
            pending = [each for part in added for each in (*_consequences(part), *_branches(part))]
            for name, field in (pair for part in added for pair in (part.get("properties") or {}).items()):
                found.setdefault(name, []).append(field)
        return {name: [self._make(tuple(map(id, own)), {"anyOf": own})] for name, own in found.items()}

    def _array(self, parts: Parts, name: str) -> JsonObject:
        node: JsonObject = {}
        is_shared = sum(not _SIGNIFICANT.isdisjoint(part) for part in parts) > 1
        if items := [part["items"] for part in parts if isinstance(part.get("items"), dict)]:
            node["items"] = self._convert(self.parts(items), is_shared=is_shared, name=name.partition(".")[0])
        for listed in (part["prefixItems"] for part in parts if isinstance(part.get("prefixItems"), list)):
            node["prefixItems"] = [self._convert(self.parts([each]), is_shared=True) for each in listed]
        return node

    def _unions(self, parts: Parts) -> Iterator[_Union]:
        """Those of which no branch is among the parts yet."""
        for part in (part for part in parts if "anyOf" in part or "oneOf" in part or "discriminator" in part):
            present = {*map(id, parts)}
            written = part.get("discriminator")
            tag = written.get("propertyName") if isinstance(written, dict) else written
            tag = tag if isinstance(tag, str) else None
            for key in [key for key in ("oneOf", "anyOf") if part.get(key)] or (["discriminator"] if tag else []):
                chosen = self._make((id(part), key), {})
                if id(chosen) in present:
                    continue
                if key == "discriminator":
                    choices = self._subtypes(part, str(tag), present)
                elif present.isdisjoint(id(self._target(each)) for each in part[key]):
                    mapped = self._mapped(part)
                    choices = [
                        [each, *self._tagged(each, tag, mapped.get(id(self._target(each))))] for each in part[key]
                    ]
                else:
                    continue
                if choices:
                    yield _Union(part, [[chosen, *choice] for choice in choices], tag)

    def _target(self, node: Any) -> Any:
        return self._document.lookup(node["$ref"]) if isinstance(node, dict) and "$ref" in node else node

    def _mapped(self, holder: JsonObject) -> dict[int, tuple[str, list[str]]]:
        """By the identity of each schema in a discriminator's mapping: its reference, and its tags."""
        found: dict[int, tuple[str, list[str]]] = {}
        written = holder.get("discriminator")
        for tag, reference in (written.get("mapping") or {}).items() if isinstance(written, dict) else ():
            reference = self._reference(reference) if is_schema_name(reference) else reference
            with suppress(ValueError):  # The other tags can still be used.
                found.setdefault(id(self._document.lookup(reference)), (reference, []))[1].append(tag)
        return found

    def _reference(self, name: str) -> str:
        return f"#/definitions/{name}" if self._document.version < (3, 0) else f"#/components/schemas/{name}"

    def _tagged(self, branch: Any, tag: str | None, mapped: tuple[str, list[str]] | None) -> list[JsonObject]:
        """The part that gives a branch its tags, unless the branch lists them itself."""
        if not (tag and mapped):
            return []
        fields = self.parts((part.get("properties") or {}).get(tag) for part in self.parts([branch]))
        return [] if any("enum" in each or "const" in each for each in fields) else [self._tag(tag, mapped[1])]

    def _tag(self, name: str, values: list[str]) -> JsonObject:
        return self._make((name, *values), {"properties": {name: {"enum": values}}, "required": [name]})

    def _subtypes(self, parent: JsonObject, tag: str, present: set[int]) -> list[list[Any]]:
        """A discriminator with no union beside it stands for the schemas that include its own, and for that one."""
        mapped = self._mapped(parent)
        known = {**self._heirs.get(id(parent), {}), **mapped}
        reached = present.intersection(known)
        choices = []
        for identity, (reference, tags) in known.items():
            heir = self._make(("$ref", reference), {"$ref": reference})
            if identity not in present and reached - {id(parent)} <= {*map(id, self.parts([heir]))}:
                choices.append([heir, self._tag(tag, tags)])
        return choices and [*choices, []]

    @cached_property
    def _heirs(self) -> dict[int, dict[int, tuple[str, list[str]]]]:
        heirs: dict[int, dict[int, tuple[str, list[str]]]] = {}
        for name in self._document.components("schemas"):
            with suppress(ValueError, TypeError, RecursionError):
                *included, own, _ = self.parts([{"$ref": (reference := self._reference(name))}])
                for parent in (part for part in included if "discriminator" in part and "allOf" in own):
                    tags = [str(own.get("x-ms-discriminator-value", name))]
                    heirs.setdefault(id(parent), {})[id(own)] = reference, tags
        return heirs

    def outline(self, schema: Any) -> JsonObject:
        """The names and types of a response's outer fields. Each may be missing or null, because services keep to
        their documents only roughly."""
        if id(schema := self._target(schema)) not in self._outlines:
            for depth in range(_OUTPUT_DEPTH, 0, -1):
                fields = count()
                outline = self._outline(schema, depth, fields if depth > 1 else iter(int, 1))
                if next(fields) <= _MAX_OUTPUT_FIELDS:
                    break
            self._outlines[id(schema)] = schema, {**outline, "type": outline["type"][0]} if outline else {}
        return self._outlines[id(schema)][1]

    def _outline(self, schema: Any, depth: int, counter: Iterator[int]) -> JsonObject:
        if next(counter) > _MAX_OUTPUT_FIELDS:
            return {}
        parts = self.parts([schema])
        fields = [part["properties"] for part in parts if part.get("properties")]
        kinds = [kind for kind in kinds_of(parts) if kind != "null"] or ["object"] * bool(fields)
        if len(kinds) != 1:
            return {}
        outline: JsonObject = {"type": [kinds[0], "null"]}
        if kinds == ["array"]:
            items = next((part["items"] for part in parts if "items" in part), None)
            outline["items"] = self._outline(items, depth - 1, counter) if depth else {}
        elif fields and depth:
            outline["properties"] = {k: self._outline(v, depth - 1, counter) for own in fields for k, v in own.items()}
        return outline


def _any_of(schemas: Sequence[JsonObject]) -> JsonObject:
    if len(schemas) == 1:
        return schemas[0]
    return {"anyOf": [each for schema in schemas for each in (schema["anyOf"] if [*schema] == ["anyOf"] else [schema])]}


def _consequences(part: JsonObject) -> list[Any]:
    return [part.get("then"), part.get("else"), *(part.get("dependentSchemas") or {}).values()]


def _branches(part: JsonObject) -> list[Any]:
    return [*(part.get("oneOf") or ()), *(part.get("anyOf") or ())]
