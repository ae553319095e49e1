"""Generates JSON Schemas, and simplifies them to the form that every host accepts."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from inspect import cleandoc
from typing import Any, ClassVar, NamedTuple

from pydantic import TypeAdapter
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaMode, JsonSchemaValue, JsonSchemaWarningKind
from pydantic_core import PydanticSerializationError, core_schema, to_json

from .._protocol.codec import JsonObject
from .._protocol.param_headers import KEYWORD
from .._protocol.secrets import is_secret_name
from .._pydantic import is_builtin_serializer, under_own_names

REF = "#/$defs/"
ALIASES = "x-aliases"
"""Lists the names that an object accepts besides those of its properties. This keyword is never published."""
SYNONYMS = "x-synonyms"
"""Lists the names of each field that has several. This keyword is never published."""
PREPROCESSED = "x-preprocessed"
"""Marks a model with a `mode="before"` validator, which may read any key. This keyword is never published."""
DECIMAL = "x-decimal"
"""Marks the number and the text that a `Decimal` accepts. This keyword is never published."""
TYPE_ADVICE = {
    "class-not-fully-defined": "is not fully defined. Define every type that it names above the handler",
    "typed-dict-version": "uses typing.TypedDict, which Pydantic refuses on Python 3.11. Import TypedDict from "
    "typing_extensions",
}
"""By the code of a `PydanticUserError`: what is wrong with a type, and what to do."""

JSON_TYPES = {dict: "object", list: "array", str: "string", bool: "boolean", int: "integer", float: "number"}

_SINGLE_KEYWORDS = (
    "items",
    "additionalProperties",
    "propertyNames",
    "contains",
    "not",
    "if",
    "then",
    "else",
    "contentSchema",
)
_LIST_KEYWORDS = ("anyOf", "oneOf", "allOf", "prefixItems")
_MAP_KEYWORDS = ("properties", "patternProperties", "dependentSchemas")
_UNPUBLISHED = ("discriminator", ALIASES, SYNONYMS, PREPROCESSED, DECIMAL)
_ANNOTATION_KEYWORDS = ("title", "description", "examples", "deprecated")

_MAX_INLINED_BYTES = 4096  # Hosts prefer schemas without `$ref`, so up to this size every model is inlined.
_MAX_REPEATED_BYTES = 128  # In a larger schema, a reference would save little on a definition as small as this.

# Hosts check results against the output schema, so it keeps only constraints that Pydantic's output always meets:
# - Pydantic's times, durations, URLs and e-mail addresses allow more than the JSON Schema formats of those names.
# - Its patterns are not ECMAScript's, and dict keys are always written as text.
# - Validators disagree on floating-point multiples, and distinct members of a set can have the same JSON.
_OUTPUT_FORMATS = ("date", "date-time", "uuid", "ipv4")
_NOT_IN_OUTPUT = ("pattern", "propertyNames", "multipleOf", "contentSchema", "uniqueItems")


class _Generator(GenerateJsonSchema):
    ignored_warning_kinds: ClassVar[set[JsonSchemaWarningKind]] = {  # type: ignore[misc]
        "skipped-choice",
        "non-serializable-default",
    }

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False  # A title made from the name tells a model nothing, and costs it tokens.

    def datetime_schema(self, schema: core_schema.DatetimeSchema) -> JsonSchemaValue:
        described = super().datetime_schema(schema)
        if self.mode == "serialization" and schema.get("tz_constraint") in (None, "naive"):
            described.pop("format", None)
        return described

    def decimal_schema(self, schema: core_schema.DecimalSchema) -> JsonSchemaValue:
        described = super().decimal_schema(schema)
        if "anyOf" in described:
            described["anyOf"] = [{**branch, DECIMAL: True} for branch in described["anyOf"]]
        return described

    def encode_default(self, dft: Any) -> Any:
        encoded = super().encode_default(dft)
        if "'$ref'" in repr(encoded):
            raise PydanticSerializationError("Pydantic would follow this reference, so the default is left out.")
        return encoded

    def model_schema(self, schema: core_schema.ModelSchema) -> JsonSchemaValue:
        described = super().model_schema(schema)
        for name, field in schema["cls"].model_fields.items():
            key = field.serialization_alias if self.mode == "serialization" else field.validation_alias
            if (text := annotated_text(field.metadata)) and isinstance(key := key or name, str):
                described.get("properties", {}).get(key, {}).setdefault("description", text)
        return described if schema.get("root_model") else self._with_aliases(described, schema)

    def typed_dict_schema(self, schema: core_schema.TypedDictSchema) -> JsonSchemaValue:
        return self._with_aliases(super().typed_dict_schema(schema), schema)

    def dataclass_schema(self, schema: core_schema.DataclassSchema) -> JsonSchemaValue:
        return self._with_aliases(super().dataclass_schema(schema), schema)

    def _with_aliases(self, described: JsonSchemaValue, schema: Any) -> JsonSchemaValue:
        config = schema.get("config", {})
        by_name, by_alias = config.get("validate_by_name"), config.get("validate_by_alias", True)
        while "schema" in schema:  # The fields lie inside the class's own validators.
            schema = schema["schema"]
            if schema["type"] == "function-before":
                described = {**described, PREPROCESSED: True}
        fields = schema.get("fields", {})
        named = fields.items() if isinstance(fields, dict) else ((item["name"], item) for item in fields)
        aliases = {name: _alias_paths(field.get("validation_alias") or name) for name, field in named}
        if not by_alias and self.mode == "validation":
            described = under_own_names(described, aliases)
        paths = [
            dict.fromkeys([*own, (name,)] if by_name else own) if by_alias else [(name,)]
            for name, own in aliases.items()
        ]
        uses = Counter(path[0] for own in paths for path in own)
        groups = ([path[0] for path in own if len(path) == 1 and uses[path[0]] == 1] for own in paths)
        if synonyms := [group for group in groups if len(group) > 1]:
            described = {**described, SYNONYMS: synonyms}
        others = sorted(uses.keys() - described.get("properties", {}).keys())
        return {**described, ALIASES: others} if others else described

    def ser_schema(self, schema: Any) -> JsonSchemaValue | None:
        described = super().ser_schema(schema)
        function = schema.get("function")
        if described is None and function and not is_builtin_serializer(function):
            return {}  # An application's serializer without a return annotation can return anything.
        return described


def _alias_paths(alias: Any) -> list[tuple[Any, ...]]:
    """A core schema's alias, which is a name, a path or a list of paths, as a list of paths."""
    paths = [[alias]] if isinstance(alias, str) else alias if isinstance(alias[0], list) else [alias]
    return [tuple(path) for path in paths]


def generate(adapter: TypeAdapter[Any], mode: JsonSchemaMode) -> JsonObject:
    schema = adapter.json_schema(mode=mode, schema_generator=_Generator)
    titled = set(_untagged_variants(schema)) if mode == "validation" else set()
    for name, node in [("", schema), *schema.get("$defs", {}).items()]:
        if name not in titled:
            node.pop("title", None)  # The class's name.
    return schema


def _untagged_variants(schema: JsonObject) -> Iterator[str]:
    """The models that only their names tell apart in a union, because they have no `Literal` field."""
    for node in all_nodes(schema):
        names = [branch.get("$ref", "").removeprefix(REF) for branch in node.get("anyOf", ())]
        models = {name: fields for name in names if (fields := schema.get("$defs", {}).get(name, {}).get("properties"))}
        if len(models) > 1:
            yield from (name for name, fields in models.items() if not any("const" in f for f in fields.values()))


def annotated_text(metadata: Iterable[Any]) -> str | None:
    """The description in `Annotated[int, "text"]` or `Annotated[int, Doc("text")]`."""
    texts = (getattr(item, "documentation", item) for item in metadata)
    return "\n".join(cleandoc(text) for text in texts if type(text) is str) or None


def children(schema: JsonObject) -> Iterator[JsonObject]:
    """The direct subschemas. Property names, defaults and examples are never mistaken for them."""
    for keyword, value in schema.items():
        group = value.values() if keyword in _MAP_KEYWORDS else value if keyword in _LIST_KEYWORDS else [value]
        if keyword in _MAP_KEYWORDS or keyword in _LIST_KEYWORDS or keyword in _SINGLE_KEYWORDS:
            yield from (child for child in group if isinstance(child, dict))


def map_children(schema: JsonObject, change: Callable[[JsonObject], JsonObject]) -> JsonObject:
    def apply(child: Any) -> Any:
        return change(child) if isinstance(child, dict) else child

    mapped = dict(schema)
    for keyword, value in schema.items():
        if keyword in _SINGLE_KEYWORDS:
            mapped[keyword] = apply(value)
        elif keyword in _LIST_KEYWORDS and isinstance(value, list):  # Another server's schema can hold anything.
            mapped[keyword] = [apply(child) for child in value]
        elif keyword in _MAP_KEYWORDS and isinstance(value, dict):
            mapped[keyword] = {name: apply(child) for name, child in value.items()}
    return mapped


def _nodes(schema: JsonObject) -> Iterator[JsonObject]:
    yield schema
    for child in children(schema):
        yield from _nodes(child)


def _references(schema: JsonObject) -> list[str]:
    return [node["$ref"].removeprefix(REF) for node in _nodes(schema) if node.get("$ref", "").startswith(REF)]


def all_nodes(schema: JsonObject) -> Iterator[JsonObject]:
    """The schema, its definitions and everything below them."""
    for root in (schema, *schema.get("$defs", {}).values()):
        yield from _nodes(root)


def dereference(schema: JsonObject, definitions: JsonObject) -> JsonObject:
    """Replace a reference at the top of `schema` by what it refers to."""
    if not schema.get("$ref", "").startswith(REF):
        return schema
    siblings = {keyword: value for keyword, value in schema.items() if keyword != "$ref"}
    return {**dereference(definitions[schema["$ref"].removeprefix(REF)], definitions), **siblings}


def inline(schema: JsonObject) -> JsonObject:
    """Inline definitions, except cycles and, in a large schema, those that are used more than once."""
    inlined = _inline(schema, _MAX_INLINED_BYTES)
    is_large = "$defs" in schema and size_of(inlined) > _MAX_INLINED_BYTES
    return _inline(schema, _MAX_REPEATED_BYTES) if is_large else inlined


def size_of(schema: JsonObject) -> int:
    """The bytes of a schema as JSON."""
    return len(to_json(schema, serialize_unknown=True))


def _inline(schema: JsonObject, max_repeated_bytes: int) -> JsonObject:
    definitions = schema.get("$defs", {})
    root = dereference({k: v for k, v in schema.items() if k != "$defs"}, definitions)
    edges = {name: _references(body) for name, body in definitions.items()}
    uses = Counter(_references(root) + [target for targets in edges.values() for target in targets])
    expanded: JsonObject = {}

    def reachable(names: list[str]) -> set[str]:
        found: set[str] = set()
        while names := [name for name in set(names) if name not in found]:
            found.update(names)
            names = [target for name in names for target in edges[name]]
        return found

    kept = {name for name in definitions if name in reachable(edges[name])}

    def expand(node: JsonObject) -> JsonObject:
        node = map_children(node, expand)
        name = node.get("$ref", "").removeprefix(REF)
        if name not in definitions or name in kept:
            return node
        if name not in expanded:
            expanded[name] = expand(definitions[name])
            if uses[name] > 1 and size_of(expanded[name]) > max_repeated_bytes:
                kept.add(name)
                return node
        return {**expanded[name], **{keyword: value for keyword, value in node.items() if keyword != "$ref"}}

    used = reachable(_references(root))
    root = expand(root)
    bodies = {name: expand(body) for name, body in definitions.items() if name in used}
    remaining = {name: body for name, body in bodies.items() if name in kept}
    return {**root, "$defs": remaining} if remaining else root


def normalize(schema: JsonObject, mode: JsonSchemaMode) -> JsonObject:
    """Turn a generated schema into the one that is published. ARCHITECTURE.md lists the rules."""

    def simplify(node: JsonObject) -> JsonObject:
        node = {k: v for k, v in map_children(node, simplify).items() if k not in _UNPUBLISHED and _is_finite(v, k)}
        if "oneOf" in node and "anyOf" not in node:
            node["anyOf"] = node.pop("oneOf")  # A discriminator picks the branch, so branches may overlap.
        if branches := node.get("anyOf"):  # Two can differ by an unpublished keyword alone, as in `Decimal | float`.
            node["anyOf"] = [branch for index, branch in enumerate(branches) if branch not in branches[:index]]
        if "const" in node:
            node["enum"] = [node.pop("const")]  # Google's converters drop `const`, and with it a union's tags.
        if node.get("type") == "array" and "items" not in node:
            # Checkers of older drafts ignore `prefixItems` and apply `items` to every position.
            kinds = node.get("prefixItems", [])
            kinds = [kind for index, kind in enumerate(kinds) if kind not in kinds[:index]]
            node["items"] = {"anyOf": kinds} if len(kinds) > 1 else kinds[0] if kinds else {}
        elif "prefixItems" in node and node.get("items") not in ({}, True, False, None):
            node["items"] = {"anyOf": [*node["prefixItems"], node["items"]]}
        if mode == "serialization":
            return _for_output(node)
        # google-genai crashes on a boolean here. Without `{}`, pydantic-ai would close a dict to all keys for OpenAI.
        if node.get("additionalProperties") is True:
            node["additionalProperties"] = {}
        elif node.get("additionalProperties") is False:
            del node["additionalProperties"]  # Validation still enforces `extra="forbid"`.
        if "properties" in node:
            node["properties"] = {name: _as_optional(item) for name, item in node["properties"].items()}
        return node

    schema = inline(_require_tags(schema) if mode == "validation" else schema)
    published = simplify(schema)
    if "$defs" in schema:
        published["$defs"] = {name: simplify(body) for name, body in schema["$defs"].items()}
    return published


def _require_tags(schema: JsonObject) -> JsonObject:
    """Require the tags that choose a union's variant. Pydantic leaves out a tag that has a default, and then refuses a
    value without it, or takes that value for the wrong variant. The same model outside a union stays as it is."""
    definitions = dict(schema.get("$defs", {}))
    wanted: dict[int, tuple[str, ...]] = {}  # By the id of a branch.
    for node in all_nodes(schema):
        for branch, tag in _missing_tags(node, definitions) if "anyOf" in node or "oneOf" in node else ():
            wanted[id(branch)] = tuple(sorted({*wanted.get(id(branch), ()), tag}))
    if not wanted:
        return schema
    uses: dict[str, set[tuple[str, ...]]] = {}
    for node in all_nodes(schema):
        uses.setdefault(node.get("$ref", "").removeprefix(REF), set()).add(wanted.get(id(node), ()))

    def name_for(name: str, tags: tuple[str, ...]) -> str:
        # Some providers refuse a keyword beside `$ref`, so a model with several uses gets a definition for each.
        return name if len(uses[name]) == 1 or not tags else f"{name}.{sorted(uses[name]).index(tags)}"

    def change(node: JsonObject, tags: tuple[str, ...] = ()) -> JsonObject:
        tags = tags or wanted.get(id(node), ())
        node = map_children(node, change)
        if tags and (name := node.get("$ref", "").removeprefix(REF)) in definitions:
            return {**node, "$ref": REF + name_for(name, tags)}
        return {**node, "required": [*tags, *node.get("required", ())]} if tags else node

    changed = {
        name_for(name, tags): change(body, tags)
        for name, body in definitions.items()
        for tags in sorted(uses.get(name, ()))
    }
    return {**change(schema), "$defs": changed} if changed else change(schema)


def _missing_tags(union: JsonObject, definitions: JsonObject) -> Iterator[tuple[JsonObject, str]]:
    """Each branch of a union with a field that it does not require, and needs in order to be told from the others."""
    variants = list(_variants(union, definitions, set()))
    declared = union["discriminator"].get("propertyName") if isinstance(union.get("discriminator"), dict) else None
    for own in variants:
        if declared is not None:
            if declared in own.choices and declared not in own.required:
                yield own.branch, declared
            continue
        required = set(own.required)
        for other in variants if own.defaulted else ():
            tags = [name for name in own.choices if own.differs(name, other)]
            tag = next((name for name in tags if name in own.defaulted), None)
            if tag is not None and required.isdisjoint(tags) and other.required <= own.choices.keys() - tags:
                required.add(tag)
                yield own.branch, tag


class _Variant(NamedTuple):
    """An object among a union's branches."""

    branch: JsonObject
    required: frozenset[str]
    choices: dict[str, list[Any]]
    """For each property, the values to which it is limited, if any."""
    defaulted: frozenset[str]
    """The properties whose default is such a value. To send that is the same as to leave it out."""

    def differs(self, name: str, other: "_Variant") -> bool:
        """Whether this property's value alone shows that an object is not the other variant."""
        if name not in other.choices:
            return len(self.choices[name]) == 1
        own, theirs = self.choices[name], other.choices[name]
        return bool(own and theirs) and not any(value in theirs for value in own)


def _variants(union: JsonObject, definitions: JsonObject, seen: set[int]) -> Iterator[_Variant]:
    """The objects in a union, and in the unions inside it."""

    def follow(node: Any) -> JsonObject:
        found = definitions.get(node.get("$ref", "").removeprefix(REF), node) if isinstance(node, dict) else None
        return found if isinstance(found, dict) else {}

    seen.add(id(union))
    for branch in union.get("anyOf") or union.get("oneOf") or ():
        if isinstance((body := follow(branch)).get("properties"), dict):
            fields = {name: {**follow(f), **f} for name, f in body["properties"].items() if isinstance(f, dict)}
            choices = {name: [f["const"]] if "const" in f else f.get("enum", []) for name, f in fields.items()}
            defaulted = frozenset(name for name, f in fields.items() if f.get("default", ...) in choices[name])
            yield _Variant(branch, frozenset(body.get("required", ())), choices, defaulted)
        elif id(body) not in seen:
            yield from _variants(body, definitions, seen)


def with_hidden_secrets(schema: JsonObject) -> JsonObject:
    """An output schema that a result still fits when its secrets have been replaced."""
    loose = map_children(schema, with_hidden_secrets)
    if isinstance(fields := loose.get("properties"), dict):
        loose["properties"] = {name: {} if is_secret_name(name) else each for name, each in fields.items()}
    if isinstance(bodies := loose.get("$defs"), dict):
        loose["$defs"] = map_children({"properties": bodies}, with_hidden_secrets)["properties"]
    return loose


def _for_output(node: JsonObject) -> JsonObject:
    """Remove the constraints that a correct result could still break."""
    dropped: tuple[str, ...] = _NOT_IN_OUTPUT
    if node.get("format", "date") not in _OUTPUT_FORMATS:
        dropped += ("format", "minLength", "maxLength")  # The length of bytes or of a secret is not that of its text.
    if node.get("additionalProperties") is False:
        dropped += ("additionalProperties",)  # A field can be hidden from the schema and still be sent.
    node = {keyword: value for keyword, value in node.items() if keyword not in dropped}
    if node.get("default", ...) is None and not _takes_null(node):  # `name: str = None`: defaults are not validated.
        return {"anyOf": [without_null_default(node), {"type": "null"}], "default": None}
    return node


def _takes_null(node: JsonObject) -> bool:
    if "anyOf" in node:
        return any(map(_takes_null, node["anyOf"]))
    return "$ref" not in node and node.get("type", "null") == "null" and None in node.get("enum", [None])


def _as_optional(schema: Any) -> Any:
    """`int | None = None` allows null, but has no default: in a patch, leaving a field out is not sending null."""
    bare = without_null_default(schema)
    if bare is schema or not _takes_null(schema) or _takes_null(bare):
        return bare
    if any(KEYWORD in node for node in _nodes(bare)):
        return bare  # Clients drop a tool that has a mirrored header inside a union.
    rest = {keyword: value for keyword, value in bare.items() if keyword not in _ANNOTATION_KEYWORDS}
    branches = rest["anyOf"] if rest.keys() == {"anyOf"} else [rest]
    return {
        "anyOf": [*branches, {"type": "null"}],
        **{keyword: bare[keyword] for keyword in _ANNOTATION_KEYWORDS if keyword in bare},
    }


def without_null_default(schema: Any) -> Any:
    """`int | None = None` as an optional integer, for places that have no null, such as forms."""
    if not isinstance(schema, dict) or schema.get("default", ...) is not None:
        return schema
    schema = {keyword: value for keyword, value in schema.items() if keyword != "default"}
    if choices := [choice for choice in schema.get("enum", ()) if choice is not None]:
        kinds = {JSON_TYPES.get(type(choice)) for choice in choices}
        return {**({"type": kinds.pop()} if len(kinds) == 1 else {}), **schema, "enum": choices}
    branches = [branch for branch in schema.get("anyOf", ()) if branch != {"type": "null"}]
    if len(branches) == 1:
        del schema["anyOf"]
        return {**branches[0], **schema}
    return {**schema, "anyOf": branches} if branches else schema


def _is_finite(value: Any, keyword: str = "") -> bool:
    """False for a default, example or bound such as infinity, which would make the whole list invalid JSON."""
    if keyword in (*_SINGLE_KEYWORDS, *_LIST_KEYWORDS, *_MAP_KEYWORDS, "$defs"):
        return True
    if isinstance(value, dict | list):
        return all(map(_is_finite, value.values() if isinstance(value, dict) else value))
    return not isinstance(value, float) or math.isfinite(value)
