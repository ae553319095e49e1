"""From OpenAPI's schemas to a tool's input and output schemas."""

import re
from functools import lru_cache
from typing import Any

import jsonschema_rs

from ..._protocol.codec import JsonObject
from ..._schema.json_schema import REF, all_nodes, dereference, map_children
from .document import Document

FILE = "contentEncoding"
_ANNOTATIONS = ("title", "description", "default", "examples", "deprecated")
# Other keywords are OpenAPI's own, or hosts refuse them. The service still enforces whatever they say.
_KEPT = frozenset(
    {*_ANNOTATIONS, "type", "format", "enum", "const", "pattern", "minLength", "maxLength", "minimum", "maximum"}
    | {"exclusiveMinimum", "exclusiveMaximum", "items", "prefixItems", "minItems", "maxItems", "uniqueItems"}
    | {"properties", "required", "additionalProperties", "minProperties", "maxProperties", "anyOf", "oneOf", "allOf"}
)
_TYPES = ("object", "array", "string", "integer", "number", "boolean", "null")
_OUTPUT_DEPTH = 3  # Response schemas often reach most of the document, and every model would have to read them.
_MAX_OUTPUT_FIELDS = 100


class Schemas:
    """Converts the schemas of one document, each reference once."""

    def __init__(self, document: Document) -> None:
        self._document = document
        self._names: dict[str, str] = {}
        self._definitions: JsonObject = {}

    def convert(self, schema: Any) -> JsonObject:
        """JSON Schema 2020-12 for what may be sent. `allOf` is merged, so that an object shows all its fields."""
        if not isinstance(schema, dict):
            return {}
        node = {key: value for key, value in schema.items() if key in _KEPT}
        if "properties" in node:
            fields = {k: v for k, v in (node.pop("properties") or {}).items() if not self._is_read_only(v)}
            node |= {"properties": fields} if fields else {}
        required = node.pop("required", None)
        if isinstance(required, list):
            hidden = (schema.get("properties") or {}).keys() - node.get("properties", {}).keys()
            node["required"] = [name for name in dict.fromkeys(required) if name not in hidden]
        node = map_children(node, self.convert)
        if "patternProperties" in schema:
            node["additionalProperties"] = {}
        if "example" in schema and isinstance(schema["example"], str | int | float):
            node.setdefault("examples", [schema["example"]])
        for key, kind in (("examples", list), ("title", str), ("description", str), ("enum", list)):
            if not isinstance(node.get(key, kind()), kind):
                del node[key]
        for bound in ("minimum", "maximum"):
            exclusive = f"exclusive{bound.title()}"
            if isinstance(node.get(exclusive), bool) and node.pop(exclusive) and bound in node:
                node[exclusive] = node.pop(bound)
        if "pattern" in node and not _is_pattern(str(node["pattern"])):
            del node["pattern"]
        is_raw = "contentMediaType" in schema and FILE not in schema and "contentSchema" not in schema
        if node.get("format") == "binary" or is_raw or node.get("type") == "file":
            node = {
                **{k: v for k, v in node.items() if k in ("title", "description")},
                "type": "string",
                FILE: "base64",
            }
        parts = node.pop("allOf", [])
        if isinstance(schema.get("$ref"), str):
            parts.insert(0, {"$ref": REF + self._define(schema["$ref"])})
        for part in parts:
            node = self._merge(part, node) if "$ref" in schema else self._merge(node, part)
        if parts:
            node |= {key: schema[key] for key in ("title", "description") if isinstance(schema.get(key), str)}
        return self._as_union(node, nullable=schema.get("nullable") is True)

    def _as_union(self, node: JsonObject, *, nullable: bool) -> JsonObject:
        """Alternatives as one `anyOf` whose branches stand alone, which is the form that argument repair reads."""
        notes = {key: node[key] for key in _ANNOTATIONS if key in node}
        rest = {key: value for key, value in node.items() if key not in notes and key not in ("anyOf", "oneOf")}
        kinds = rest.pop("type", [])
        kinds = [kind for kind in (kinds if isinstance(kinds, list) else [kinds]) if kind in _TYPES]
        nullable |= "null" in kinds and len(kinds) > 1
        kinds = [kind for kind in kinds if kind != "null"] or kinds
        branches = [{**rest, "type": kind} for kind in kinds] or [rest]
        if choices := node.get("anyOf") or node.get("oneOf"):
            branches = [self._merge(branches[0] if len(branches) == 1 else rest, choice) for choice in choices]
        if nullable and branches != [{}]:
            branches.append({"type": "null"})
        return {**branches[0], **notes} if len(branches) == 1 else {"anyOf": branches, **notes}

    def _merge(self, first: JsonObject, second: Any) -> JsonObject:
        """A schema that takes what both do. Where they differ on a keyword, the second's holds."""
        if not isinstance(second, dict):
            return first
        if first.keys() <= set(_ANNOTATIONS) or second.keys() <= set(_ANNOTATIONS):
            return {**first, **second}
        first, second = self.expand(first), self.expand(second)
        for union, other, flip in ((first, second, 1), (second, first, -1)):
            if "anyOf" in union:
                notes = {key: union[key] for key in _ANNOTATIONS if key in union}
                pairs = [(branch, other)[::flip] for branch in union["anyOf"]]
                return {**notes, "anyOf": [self._merge(*pair) for pair in pairs]}
        if "null" in (first.get("type"), second.get("type")):
            return {"type": "null"}
        merged = {**first, **second}
        if "properties" in first and "properties" in second:
            own = first["properties"]
            merged["properties"] = own | {k: self._merge(own.get(k) or {}, v) for k, v in second["properties"].items()}
        if "required" in first and "required" in second:
            merged["required"] = list(dict.fromkeys([*first["required"], *second["required"]]))
        return merged

    def expand(self, schema: JsonObject) -> JsonObject:
        return dereference(schema, self._definitions)

    def _is_read_only(self, schema: Any) -> bool:
        return isinstance(schema, dict) and self._document.resolve(schema).get("readOnly") is True

    def _define(self, reference: str) -> str:
        if reference not in self._names:
            if isinstance(target := self._document.lookup(reference), dict):
                self._document.resolve(target)  # Raises for references that only lead to each other.
            name = re.sub(r"[^A-Za-z0-9_.-]", "_", reference.rpartition("/")[2])
            while name in self._definitions:
                name += "_"
            known = set(self._names)
            self._names[reference], self._definitions[name] = name, {}  # A schema can contain itself.
            try:
                self._definitions[name] = self.convert(target)
            except Exception:
                for partial in self._names.keys() - known:  # These may refer to the one that failed.
                    del self._definitions[self._names.pop(partial)]
                raise
        return self._names[reference]

    def complete(self, schema: JsonObject) -> JsonObject:
        """The schema with the definitions that it needs."""
        needed: JsonObject = {}
        pending = [schema]
        while pending:
            for node in all_nodes(pending.pop()):
                if (name := node.get("$ref", "").removeprefix(REF)) and name not in needed:
                    needed[name] = self._definitions[name]
                    pending.append(needed[name])
        return {**schema, "$defs": needed}

    def outline(self, schema: Any) -> JsonObject:
        """The names and types of a response's outer fields. Each may be missing or null, because hosts refuse a
        result that does not fit, and services keep to their documents only roughly."""
        for depth in range(_OUTPUT_DEPTH, 0, -1):
            outline = self._outline(schema, depth)
            if sum(1 for _ in all_nodes(outline)) <= _MAX_OUTPUT_FIELDS:
                break
        return {**outline, "type": outline["type"][0]} if outline else {}

    def _outline(self, schema: Any, depth: int) -> JsonObject:
        node = self._document.resolve(schema) if isinstance(schema, dict) else {}
        parts = [node, *(self._document.resolve(part) for part in node.get("allOf", ()))]
        fields = {name: field for part in parts for name, field in (part.get("properties") or {}).items()}
        kinds = next((part["type"] for part in parts if "type" in part), "object" if fields else [])
        kinds = [kind for kind in (kinds if isinstance(kinds, list) else [kinds]) if kind != "null"]
        if len(kinds) != 1 or kinds[0] not in _TYPES:
            return {}
        outline: JsonObject = {"type": [kinds[0], "null"]}
        if kinds == ["array"]:
            outline["items"] = self._outline(node.get("items"), depth - 1) if depth else {}
        elif fields and depth:
            outline["properties"] = {name: self._outline(field, depth - 1) for name, field in fields.items()}
        return outline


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
