"""Writes a JSON Schema as a short type in the manner of TypeScript, such as `slug: str, tags?: {id: uuid}[]`."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ..._protocol.codec import JsonObject, dump

_MAX_DEPTH = 8
_MAX_NOTE_CHARS = 100
_MAX_OPTIONAL_CHOICES = 12
_MAX_BARE_NAMES = 8
_BOUNDS = {"minimum": ">=", "exclusiveMinimum": ">", "maximum": "<=", "exclusiveMaximum": "<", "pattern": "~"}
_BOUNDS |= {"minItems": "length>=", "maxItems": "length<=", "maxLength": "length<="}
_SHORT = {"string": "str", "integer": "int", "boolean": "bool", "uuid4": "uuid"}
_SENTENCE_END = re.compile(r"(?<!e\.g\.)(?<!i\.e\.)(?<=[.!?])\s|\n\n")
_MARKUP = re.compile(r"</?(?:p|br|a|code|strong|em)\b[^<>]*>|(?<=\])\(https?:[^()\s]*\)")

Named = Callable[[str], bool] | None


class Detail(NamedTuple):
    depth: int
    """How many levels of objects show their optional fields."""
    notes: int = 0
    """How many levels show their descriptions."""
    width: int | None = None
    """How many fields a nested object shows, required or not."""


def first_sentence(text: str, max_chars: int) -> str:
    sentence = " ".join(_SENTENCE_END.split(_MARKUP.sub("", text[: max_chars * 10]).strip(), maxsplit=1)[0].split())
    return sentence if len(sentence) <= max_chars else sentence[:max_chars] + "..."


def arguments_of(schema: JsonObject, max_chars: int, details: Sequence[Detail], named: Named = None) -> str:
    """The first of the details that fits, or the last. `named` says which of a body's fields a query asked for."""
    for detail in details:
        if len(text := _Writer(schema, detail, named).write(schema)) <= max_chars:
            break
    return text[1:-1] if "properties" in schema and not schema.keys() & {"anyOf", "oneOf", "allOf"} else text


def result_of(schema: JsonObject, max_chars: int) -> str:
    """Only the keys, which is what picking fields and writing a script need."""
    node = schema["properties"]["result"] if list(schema.get("properties", ())) == ["result"] else schema
    for detail in (Detail(3), Detail(2), Detail(2, width=12), Detail(1)):
        if len(text := _Writer(schema, detail, is_result=True).write(node)) <= max_chars:
            return text
    return text[:max_chars].rpartition(", ")[0] + ", ..."


def _union(types: list[str], is_optional: bool) -> str:
    """Nearly every optional field takes null, so that is not worth its bytes."""
    return "|".join(dict.fromkeys(each for each in types if each != "null" or not is_optional or len(types) == 1))


@dataclass
class _Writer:
    root: JsonObject
    detail: Detail
    named: Named = None
    is_result: bool = False
    _written: set[str] = field(default_factory=set)

    def write(self, node: JsonObject) -> str:
        try:
            return self.type(node, 0)
        except (TypeError, AttributeError, LookupError, RecursionError):  # An included server's schema can be invalid.
            return "{...}"

    def type(self, node: Any, level: int, *, is_optional: bool = False) -> str:
        if not isinstance(node, dict) or level > _MAX_DEPTH:
            return "any"
        if isinstance(reference := node.get("$ref"), str):
            # A definition is written out once, so that the text cannot grow faster than the schema.
            name = reference.rpartition("/")[2]
            target = (self.root.get("$defs") or self.root.get("definitions") or {}).get(name)
            if reference in self._written and not (isinstance(target, dict) and "enum" in target):
                return name
            self._written.add(reference)
            text = self.type(target, level, is_optional=is_optional)
            return name + text if text.startswith("{") else text
        if choices := [node["const"]] if "const" in node else node.get("enum"):
            shown = choices[:_MAX_OPTIONAL_CHOICES] if is_optional and not self.detail.notes else choices
            return "|".join([*(dump(choice).decode() for choice in shown), *["..."] * (shown != choices)])
        kinds = node.get("type", "object" if "properties" in node else [])
        own = [self._plain(kind, node, level) for kind in (kinds if isinstance(kinds, list) else [kinds])]
        others = [
            self.type(each, level, is_optional=is_optional) for each in node.get("anyOf") or node.get("oneOf") or ()
        ]
        parts = [_union(own, is_optional), _union(others, is_optional)]
        return " & ".join(filter(None, parts + [self.type(each, level) for each in node.get("allOf", ())])) or "any"

    def _plain(self, kind: str, node: JsonObject, level: int) -> str:
        if kind == "object":
            return self._object(node, level)
        bounds = " ".join(f"{sign}{node[key]}" for key, sign in _BOUNDS.items() if key in node and not self.is_result)
        if kind == "array" and "prefixItems" in node:
            kind = f"[{', '.join(self.type(each, level + 1) for each in node['prefixItems'])}]"
        elif kind == "array":
            item = self.type(node.get("items"), level, is_optional=self.is_result)
            kind = f"({item})[]" if "|" in item and not re.fullmatch(r"[\w-]*\{[^{}]*\}", item) else f"{item}[]"
        elif kind == "string":
            kind = str(node.get("contentEncoding") or node.get("format") or kind)
        return _SHORT.get(kind, kind) + (f"({bounds})" if bounds else "")

    def _object(self, node: JsonObject, level: int) -> str:
        fields, required = node.get("properties", {}), () if self.is_result else node.get("required", ())
        named = self.named if level == 1 else None
        shown = [k for k in fields if k in required or level < self.detail.depth or (named and named(k))]
        shown = shown[: self.detail.width] if level else shown
        members = [self._field(name, fields[name], level, name in required) for name in shown]
        if not members and level == 2 and not self.is_result:  # A bare `{...}` would leave the model to guess.
            members = [f"{name}?" for name in fields][:_MAX_BARE_NAMES]
        if len(members) < len(fields):
            members.append("...")
        elif isinstance(rest := node.get("additionalProperties"), dict) and rest:
            members.append(f"[key]: {self.type(rest, level + 1)}")
        return "{" + ", ".join(members) + "}" if members or "properties" in node else "object"

    def _field(self, name: str, node: Any, level: int, is_required: bool) -> str:
        text = self.type(node, level + 1, is_optional=not is_required)
        if self.is_result:
            return f"{name}: {text}" if "{" in text and "{...}" not in text[:5] else name
        details = node if isinstance(node, dict) else {}
        if details.get("default"):
            text += f" = {dump(details['default']).decode()}"
        if level < self.detail.notes and (note := first_sentence(str(details.get("description", "")), _MAX_NOTE_CHARS)):
            text += f" /* {note} */"
        return f"{name}{'?' * (not is_required)}: {text}"
