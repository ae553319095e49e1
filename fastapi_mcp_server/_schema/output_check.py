"""Checks encoded results against their output schema, as hosts will, while there is still time to roll back.

Pydantic does not revalidate a model instance, so one that was changed, built without validation or loaded by an ORM can
break its class's constraints. This checks the JSON, because running the application's validators twice changes values.
"""

from typing import Any

from pydantic_core import CoreSchema, SchemaValidator, core_schema

from .._protocol.codec import JsonObject
from .json_schema import REF, all_nodes

_BOUNDS = {"minimum": "ge", "maximum": "le", "exclusiveMinimum": "gt", "exclusiveMaximum": "lt"}


def output_validator(schema: JsonObject) -> SchemaValidator:
    """A validator for the keywords that a generated output schema has. Other keywords are not checked."""
    # The wrapper gives each definition a node of its own to carry the reference.
    definitions = [
        core_schema.chain_schema([_compile(body)], ref=name) for name, body in schema.get("$defs", {}).items()
    ]
    return SchemaValidator(core_schema.definitions_schema(_compile(schema), list(definitions)))


def _compile(node: Any) -> CoreSchema:
    if not isinstance(node, dict):
        return core_schema.any_schema()
    if node.get("$ref", "").startswith(REF):
        return core_schema.definition_reference_schema(node["$ref"].removeprefix(REF))
    if (branches := node.get("anyOf")) and all(isinstance(branch, dict) for branch in branches):
        if sum(any("$ref" in inner for inner in all_nodes(branch)) for branch in branches) > 1:
            return core_schema.any_schema()  # Trying each member at each level of a tree takes exponential time.
        return core_schema.union_schema([_compile(branch) for branch in branches], mode="left_to_right")
    choices = [node["const"]] if "const" in node else node.get("enum")
    if choices and not any(isinstance(choice, list | dict | float) for choice in choices):
        return core_schema.literal_schema(choices)
    return _typed(node)


def _typed(node: JsonObject) -> CoreSchema:
    bounds = {name: node[keyword] for keyword, name in _BOUNDS.items() if type(node.get(keyword)) in (int, float)}
    match node.get("type"):
        case "object":
            return _object(node)
        case "array":
            return _array(node)
        case "string" if node.get("format") == "date-time":
            return core_schema.datetime_schema(strict=True, tz_constraint="aware")
        case "string":
            return core_schema.str_schema(min_length=node.get("minLength"), max_length=node.get("maxLength"))
        case "integer" if all(type(bound) is int for bound in bounds.values()):
            return core_schema.int_schema(strict=True, **bounds)
        case "integer" | "number":
            return core_schema.float_schema(strict=True, **bounds)
        case "boolean":
            return core_schema.bool_schema(strict=True)
        case "null":
            return core_schema.none_schema()
    return core_schema.any_schema()


def _object(node: JsonObject) -> CoreSchema:
    others = node.get("additionalProperties")
    if "properties" not in node:
        least, most = node.get("minProperties"), node.get("maxProperties")
        return core_schema.dict_schema(values_schema=_compile(others), min_length=least, max_length=most)
    fields = {
        name: core_schema.typed_dict_field(_compile(field), required=name in node.get("required", ()))
        for name, field in node["properties"].items()
    }
    if isinstance(others, dict):
        return core_schema.typed_dict_schema(fields, extra_behavior="allow", extras_schema=_compile(others))
    return core_schema.typed_dict_schema(fields)


def _array(node: JsonObject) -> CoreSchema:
    least, most, positions = node.get("minItems"), node.get("maxItems"), node.get("prefixItems", ())
    if positions and least == most == len(positions):
        return core_schema.tuple_schema([_compile(position) for position in positions])
    return core_schema.list_schema(_compile(node.get("items")), min_length=least, max_length=most)
