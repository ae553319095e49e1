"""Reads a handler's parameters at declaration: their types, names, descriptions and schemas."""

import inspect
import warnings
from collections.abc import Callable, Collection, Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass
from types import NoneType, UnionType
from typing import Annotated, Any, Self, Union, get_args, get_origin

from pydantic import (
    AliasChoices,
    AliasPath,
    BaseModel,
    ConfigDict,
    Field,
    GetJsonSchemaHandler,
    PydanticUserError,
    RootModel,
    TypeAdapter,
    with_config,
)
from pydantic.fields import FieldInfo
from pydantic.json_schema import SkipJsonSchema
from pydantic_core import SchemaError
from starlette.datastructures import UploadFile
from typing_extensions import TypedDict

from .._cache import BoundedCache
from .._fastapi import EMPTY, Function, Parameter, innermost, is_embedded, name_of, not_an_argument
from .._protocol.codec import JsonObject
from .._protocol.param_headers import KEYWORD
from .._protocol.sdk import is_sdk_context
from .docstrings import describe
from .json_schema import TYPE_ADVICE, annotated_text, generate
from .repair import Shape
from .type_aliases import without_alias

_FOREIGN_CONTEXT = "has the Context of another MCP library. Annotate it as McpContext"
_SIMPLE = (NoneType, bool, int, str)
_adapters: BoundedCache[Any, tuple[TypeAdapter[Any], JsonObject]] = BoundedCache(256)
_STRICTER: dict[str, Callable[[Any, Any], Any]] = {
    **dict.fromkeys(("minimum", "exclusiveMinimum", "minLength", "minItems"), max),
    **dict.fromkeys(("maximum", "exclusiveMaximum", "maxLength", "maxItems"), min),
    "enum": lambda first, second: [choice for choice in first if choice in second],
}


@dataclass(frozen=True)
class McpHeader:
    """Tells clients to repeat an argument in an `Mcp-Param-*` header, so that proxies can route on it.

    ```python
    def query(region: Annotated[str, McpHeader("Region")], sql: str) -> Rows: ...
    ```
    """

    name: str

    def __get_pydantic_json_schema__(self, schema: Any, handler: GetJsonSchemaHandler) -> JsonObject:
        return {**handler(schema), KEYWORD: self.name}


def _label(parameter: Parameter) -> str:
    return f"parameter {parameter.name!r}" + (f" of {name_of(parameter.owner)}" if parameter.owner else "")


def _warn(parameter: Parameter, problem: str) -> None:
    warnings.warn(f"The {_label(parameter)} {problem}.", stacklevel=1)


def _classes(annotation: Any) -> Iterator[type]:
    """Every class that an annotation names, at any depth."""
    if inspect.isclass(cls := get_origin(annotation) or annotation):
        yield cls
    for argument in get_args(annotation):
        yield from _classes(argument)


def validating_annotation(parameter: Parameter) -> Any:
    """The annotation that validates a parameter. Raises `TypeError` for a parameter that cannot be an argument."""
    extras: list[Any] = [Field(validation_alias=parameter.key)]
    for cls in _classes(parameter.annotation):
        if issubclass(cls, UploadFile):
            raise TypeError(f"{_label(parameter)} is an upload, but arguments are JSON. Declare pydantic.Base64Bytes")
        if is_sdk_context(cls):
            if parameter.default is EMPTY or not issubclass(cls, BaseModel):
                raise TypeError(f"{_label(parameter)} {_FOREIGN_CONTEXT}")
            _warn(parameter, f"always gets its default, because it {_FOREIGN_CONTEXT}")
            extras.append(SkipJsonSchema())  # type: ignore[type-arg]
    if _looks_unbound(parameter):
        if parameter.name == "self":
            raise TypeError(f"{_label(parameter)} is not bound. Pass the method of an instance: add_tool(shop.stock)")
        _warn(parameter, "becomes an argument. If this is a class method, pass it bound: add_tool(Shop.stock)")
    if parameter.default is not EMPTY:
        is_field = isinstance(parameter.default, FieldInfo)
        extras.insert(0, parameter.default if is_field else Field(default=parameter.default))
    return Annotated[Any if parameter.annotation is EMPTY else parameter.annotation, *extras]


def _looks_unbound(parameter: Parameter) -> bool:
    """Whether this is the first parameter of a function in a class, named and declared as `self` or `cls` are."""
    if parameter.name not in ("self", "cls") or parameter.annotation not in (EMPTY, Self) or not parameter.owner:
        return False
    function = innermost(parameter.owner)
    function = getattr(function, "__func__", function)  # A bound method's signature lacks its first parameter.
    in_class = "." in getattr(function, "__qualname__", "").rpartition("<locals>.")[2]
    return in_class and parameter.default is EMPTY and [*inspect.signature(function).parameters][:1] == [parameter.name]


def _metadata(annotation: Any) -> list[Any]:
    """The extras of `Annotated[int, ...]`, also behind a type alias or in `Annotated[int, ...] | None`."""
    annotation = without_alias(annotation)
    members = get_args(annotation)
    if get_origin(annotation) in (Union, UnionType) and len(members) == 2 and NoneType in members:
        return [item for member in members for item in _metadata(member)]
    return list(getattr(annotation, "__metadata__", ()))


def description_of(parameter: Parameter) -> str | None:
    documented = describe(parameter.owner)[1] if parameter.owner else {}
    return annotated_text(_metadata(parameter.annotation)) or documented.get(parameter.name)


def _declared_names(parameter: Parameter) -> list[str]:
    """A parameter's name or its alias. With `AliasChoices` or `AliasPath`, the aliases and then its name."""
    infos = (parameter.default, *reversed(getattr(parameter.annotation, "__metadata__", ())))
    aliases = (info.validation_alias or info.alias for info in infos if isinstance(info, FieldInfo))
    alias = next(filter(None, aliases), parameter.name)
    if isinstance(alias, str):
        return [alias]
    choices = alias.choices if isinstance(alias, AliasChoices) else [alias]
    paths = [choice.path if isinstance(choice, AliasPath) else [choice] for choice in choices]
    if any(len(path) > 1 for path in paths):
        _warn(parameter, "has a nested AliasPath, which no schema can show, so it is not read. Declare a nested model")
    return [*(str(path[0]) for path in paths if len(path) == 1), parameter.name]


def accepted_names(
    parameters: Sequence[Parameter], models: Collection[str], generated: JsonObject
) -> dict[str, list[str]]:
    """By parameter key, the names under which a client may send it. The first is published."""
    schemas, definitions = generated["properties"], generated.get("$defs", {})
    declared = {p.key: _declared_names(p) for p in parameters if p.key not in models}
    fields = Shape([schemas.get(key) for key in models], definitions, {}).accepted
    in_headers = {name for key, names in declared.items() if KEYWORD in schemas.get(key, ()) for name in names}
    accepted = {key: list(dict.fromkeys(names)) for key, names in declared.items()}
    for parameter in (p for p in parameters if len(accepted.get(p.key, ())) > 1):
        *aliases, name = declared[parameter.key]
        taken = fields.union(*(names for names in declared.values() if names[:-1] != aliases))
        if not in_headers.isdisjoint([*aliases, name]):  # An alias would get past the comparison with the header.
            _warn(parameter, f"is sent in a header, so only {name!r} is read. Remove its aliases")
            accepted[parameter.key] = [name]
        elif not taken.isdisjoint([*aliases, name]):
            if clashes := sorted(taken.intersection(aliases) - {name}):
                _warn(parameter, f"does not read its aliases {clashes}, which other arguments have. Rename one")
            accepted[parameter.key] = [name, *(alias for alias in aliases if alias not in {*taken, name})]
    return accepted


def build_adapter(parameters: Sequence[Parameter], hints: dict[str, Any]) -> tuple[TypeAdapter[Any], JsonObject]:
    """The validator and the schema. They are half of a declaration's cost, so equal parameters share them.

    Only classes and simple defaults are compared. Other annotations can be equal and still differ.
    """
    if not all(
        isinstance(p.annotation, type) and (p.default is EMPTY or type(p.default) in _SIMPLE) for p in parameters
    ):
        return _build_adapter(parameters, hints)
    key = tuple((p.key, p.annotation, type(p.default), p.default) for p in parameters)
    _adapters.put(key, built := _adapters.get(key) or _build_adapter(parameters, hints))
    return built[0], deepcopy(built[1])


def _build_adapter(parameters: Sequence[Parameter], hints: dict[str, Any]) -> tuple[TypeAdapter[Any], JsonObject]:
    try:
        # Unlike a model, a TypedDict takes any name as a field: `schema`, `model_config`, `_private`.
        fields = TypedDict("Arguments", hints)  # type: ignore[misc]
        # JSON has no NaN, but Pydantic would read one from text.
        adapter: TypeAdapter[Any] = TypeAdapter(with_config(ConfigDict(allow_inf_nan=False))(fields))
        return adapter, generate(adapter, "validation")
    except (PydanticUserError, SchemaError) as error:
        if len(parameters) > 1:
            for parameter in parameters:
                _build_adapter([parameter], {parameter.key: hints[parameter.key]})
        failed = parameters[0]
        if isinstance(error, SchemaError):
            raise TypeError(f"{_label(failed)} has an invalid constraint: {' '.join(str(error).split())}") from None
        if advice := TYPE_ADVICE.get(error.code or ""):
            raise TypeError(f"the type of {_label(failed)} {advice}") from error
        raise not_an_argument(failed.name, failed.owner, failed.annotation) from error


def find_sole_model(handler: Function | None, parameters: Sequence[Parameter]) -> str | None:
    """The name of the parameter whose fields are the arguments, if there is one."""
    candidates = [parameter for parameter in parameters if parameter.owner == handler] or parameters
    if len({p.name for p in candidates}) != 1 or any(is_embedded(p) or p.is_query_model for p in candidates):
        return None
    kind = candidates[0].annotation
    if get_origin(kind) is Annotated:
        kind = get_args(kind)[0]
    is_model = inspect.isclass(kind) and not get_origin(kind) and issubclass(kind, BaseModel)
    return candidates[0].name if is_model and not issubclass(kind, RootModel) else None


def combine_schemas(first: JsonObject | None, second: JsonObject, definitions: JsonObject, by: Parameter) -> JsonObject:
    """The stricter schema of two parameters that share one argument."""
    if first is None:
        return second
    types = [Shape([schema], definitions, {}).types - {"null"} for schema in (first, second)]
    if all(types) and types[0].isdisjoint(types[1]):
        raise TypeError(
            f"{_label(by)} is {' or '.join(sorted(types[1]))}, but the argument of "
            f"that name is {' or '.join(sorted(types[0]))} elsewhere. One name is one argument: rename one of them"
        )
    if any(keyword in schema for schema in (first, second) for keyword in ("anyOf", "oneOf", "$ref")):
        narrower, wider = (second, first) if "anyOf" in first and "anyOf" not in second else (first, second)
        return {**{key: wider[key] for key in ("description", KEYWORD) if key in wider}, **narrower}
    shared = {key: pick(first[key], second[key]) for key, pick in _STRICTER.items() if key in first and key in second}
    return {**second, **first, **shared}
