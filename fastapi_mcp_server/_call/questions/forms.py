"""From a Pydantic model to the flat schema that a host can show as a form."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from pydantic import BaseModel, GetCoreSchemaHandler, GetJsonSchemaHandler
from pydantic_core import core_schema

from ..._protocol.codec import JsonObject
from ..._schema.json_schema import dereference, without_null_default

_COMMON = ("title", "description", "default")
_KEYWORDS = {
    "string": ("minLength", "maxLength", "format", "enum", "enumNames", "oneOf"),
    "integer": ("minimum", "maximum"),
    "number": ("minimum", "maximum"),
    "boolean": (),
    "array": ("minItems", "maxItems", "items"),
}
_FORMATS = ("email", "uri", "date", "date-time")


class Choices:
    """The values that a form field can take, each with the title that people see.

    ```python
    class Routing(BaseModel):
        team: Annotated[str, Choices({"ops": "Operations", "fin": "Finance"})]
        notify: list[Annotated[str, Choices({"sms": "By text", "mail": "By e-mail"})]] = []
    ```
    """

    def __init__(self, titles: Mapping[str, str]) -> None:
        if not titles or not all(isinstance(text, str) for pair in titles.items() for text in pair):
            raise ValueError("Choices takes a mapping, not empty, from string values to their titles.")
        self._titles = dict(titles)

    def __get_pydantic_core_schema__(self, source: Any, handler: GetCoreSchemaHandler) -> core_schema.CoreSchema:
        return core_schema.no_info_after_validator_function(self._check, handler(source))

    def __get_pydantic_json_schema__(self, schema: Any, handler: GetJsonSchemaHandler) -> JsonObject:
        inner = handler.resolve_ref_schema(handler(schema))
        kinds = {branch.get("type") for branch in inner.get("anyOf", [inner])}
        if kinds - {"string", "null", None}:
            raise TypeError(
                "Choices goes on a string. For a multiple choice, write list[Annotated[str, Choices(...)]]."
            )
        return {"type": "string", "oneOf": [{"const": value, "title": title} for value, title in self._titles.items()]}

    def _check(self, value: Any) -> Any:
        if value is not None and getattr(value, "value", value) not in self._titles:
            raise ValueError(f"must be one of {', '.join(self._titles)}")
        return value


def form_schema(model: type[BaseModel]) -> JsonObject:
    if not (isinstance(model, type) and issubclass(model, BaseModel)):
        raise TypeError(f"ask.form takes a Pydantic model class, not {model!r}.")
    return _schema_of(model)


@lru_cache(maxsize=256)
def _schema_of(model: type[BaseModel]) -> JsonObject:
    generated = model.model_json_schema()
    definitions = {
        name: {keyword: value for keyword, value in body.items() if keyword != "title"}
        for name, body in generated.get("$defs", {}).items()
    }
    generated = dereference(generated, definitions)
    if "properties" not in generated:
        raise TypeError(f"A form cannot show {model.__name__}: it needs a model with fields.")
    fields = {}
    for name, declared in generated["properties"].items():
        schema = dereference(without_null_default(declared), definitions)
        if schema.get("format") == "password":
            raise TypeError(
                f"A form cannot show the field {name!r} of {model.__name__}: MCP forbids forms that ask for "
                "secrets, because the answer passes through the client. Use ask.url."
            )
        fields[name] = _field(schema, definitions)
        if fields[name] is None:
            raise TypeError(
                f"A form cannot show the field {name!r} of {model.__name__}. Fields can be text, numbers, booleans, "
                "a choice of strings or a list of such choices; one that allows None needs the default None."
            )
    required = {"required": generated["required"]} if "required" in generated else {}
    return {"type": "object", "properties": fields, **required}


def _field(schema: JsonObject, definitions: JsonObject) -> JsonObject | None:
    schema = {**schema, **_choice(schema)}
    kind = schema.get("type")
    if not isinstance(kind, str) or kind not in _KEYWORDS or ("enum" in schema and kind != "string"):
        return None
    if kind == "array":
        items = _choice(dereference(schema.get("items", {}), definitions))
        if not items:
            return None
        schema["items"] = {"anyOf": items["oneOf"]} if "oneOf" in items else items
    if kind == "integer":
        for exclusive, bound, step in (("exclusiveMinimum", "minimum", 1), ("exclusiveMaximum", "maximum", -1)):
            if exclusive in schema:
                schema[bound] = schema[exclusive] + step
    if schema.get("format") not in _FORMATS:
        schema.pop("format", None)
    # What the form cannot say, such as a pattern, is still enforced when the answer is validated.
    return {keyword: schema[keyword] for keyword in ("type", *_COMMON, *_KEYWORDS[kind]) if keyword in schema}


def _choice(schema: JsonObject) -> JsonObject:
    """The schema as a choice of strings, or nothing if it is not one."""
    if branches := schema.get("oneOf") or schema.get("anyOf"):
        if all(isinstance(branch.get("const"), str) for branch in branches):
            titled = [{"const": item["const"], "title": item.get("title", item["const"])} for item in branches]
            return {"type": "string", "oneOf": titled}
        return {}
    values = [schema["const"]] if "const" in schema else schema.get("enum")
    return {"type": "string", "enum": values} if values and all(isinstance(v, str) for v in values) else {}
