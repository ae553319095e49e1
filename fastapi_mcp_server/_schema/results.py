"""Builds a handler's output schema from its return type, and encodes the values that it returns."""

import inspect
import math
import re
import sys
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, KeysView, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from types import GenericAlias, NoneType, UnionType
from typing import Annotated, Any, TypeVar, Union, get_args, get_origin

from pydantic import BaseModel, PydanticUserError, TypeAdapter, ValidationError
from pydantic_core import from_json
from starlette.responses import Response

from .._fastapi import EMPTY
from .._protocol.codec import JsonObject, has_non_finite
from .._protocol.content import Audio, Block, EmbeddedResource, Image, Media, ResourceLink, Text, ToolResult
from .._protocol.errors import ResourceNotFound
from .._protocol.questions import InputRequired
from .._protocol.sdk import may_be_from_sdk, sdk_kind
from .._protocol.shaping import ToolOutput
from .arguments import dotted
from .json_schema import TYPE_ADVICE, all_nodes, dereference, generate, normalize
from .nested_values import NestedContent, is_numpy, without_numpy
from .output_check import output_validator
from .sdk_results import as_list, from_sdk
from .type_aliases import without_alias

T = TypeVar("T")

ATTACHMENT = "attachment:result"
_BINARY = "application/octet-stream"
_ALWAYS_ALLOWED = (ToolResult, InputRequired, Response)  # Any handler may return these, whatever it declares.
_NUMBER_OUTLINE = bytes.maketrans(b"123456789,[-", b"000000000:::")
_LONG_INTEGER = b":" + b"0" * 16  # Searching a translated copy is much faster than a regular expression.
_FROM_SDK: dict[str | None, type] = {"block": Block, "tool result": ToolResult, "resource result": list}


class InvalidResult(Exception):
    """A handler's return value cannot be sent. The message never quotes the value, so clients may see it."""


@dataclass(frozen=True)
class ResponseBody(EmbeddedResource):
    """The body of a Starlette `Response` that a handler returned."""

    links: Mapping[str, str] = field(default_factory=dict, kw_only=True)
    """The URLs in its `Location` header, and those of other pages in its `Link` header."""


class Json:
    """Filters, validates and encodes values as a route's `response_model` does."""

    def __init__(self, annotation: Any) -> None:
        if get_origin(annotation) in (Iterable, Iterator, Generator):
            annotation = GenericAlias(list, get_args(annotation)[:1] or Any)  # An iterator can be read only once.
        try:
            self._adapter: TypeAdapter[Any] = TypeAdapter(annotation)
            self.generated = generate(self._adapter, "serialization")
        except PydanticUserError as error:
            if advice := TYPE_ADVICE.get(error.code or ""):
                raise TypeError(f"the return type {annotation!r} {advice}") from error
            raise TypeError(
                f"JSON cannot carry the return type {annotation!r}. Annotate a Pydantic model, or keep the "
                "annotation and pass response_model="
            ) from error
        schema = normalize(self.generated, "serialization")
        nodes = list(all_nodes(schema))
        self._output_validator = output_validator(schema) if schema else None
        self._field_names = {name for node in nodes for name in node.get("properties", ())}
        self._validate = partial(self._adapter.validator.validate_python, from_attributes=True)
        self._to_json = partial(self._adapter.serializer.to_json, by_alias=True, warnings="error")
        unions = ([str(member.get("type")) for member in node.get("anyOf", ())] for node in nodes)
        self._has_number_union = any(len({"boolean", "integer", "number"}.intersection(kinds)) > 1 for kinds in unions)
        self._has_integers = any(node.get("type") == "integer" for node in nodes)
        self._may_hold_floats = any(map(_admits_floats, nodes))

    def encode(self, value: Any) -> bytes:
        # Pydantic reads NumPy's numbers as floats, so True can become 1, and an integer of over 53 bits is rounded.
        if self._has_number_union and "numpy" in sys.modules:
            with suppress(TypeError, ValueError, RecursionError):
                value = without_numpy(value)
        text = self._encode(value)
        if self._has_integers and "numpy" in sys.modules and _LONG_INTEGER in (b":" + text).translate(_NUMBER_OUTLINE):
            with suppress(TypeError, ValueError, RecursionError, InvalidResult):
                return self._encode(without_numpy(value))
        return text

    def _encode(self, value: Any) -> bytes:
        try:
            value = _retry_without_numpy(self._validate, value)[1]
            for item in value if type(value) is list else (value,):
                _load_fields(item)
            value, text = _retry_without_numpy(self._to_json, value)
        except NestedContent as error:
            raise InvalidResult(str(error)) from None
        except ValidationError as error:
            raise self._invalid(error) from error
        except ValueError as error:
            raise InvalidResult(unencodable(error)) from error
        # Pydantic writes NaN as null or as invalid JSON, so only output with either needs a second look.
        if has_non_finite(text) or (self._may_hold_floats and b"null" in text and self._hides_non_finite(value)):
            raise InvalidResult("it holds NaN or infinity, which JSON cannot carry")
        try:
            if self._output_validator is not None:
                self._output_validator.validate_json(text)
        except ValidationError as error:
            if error.errors()[0]["type"] != "json_invalid":  # Nested too deeply to check.
                raise self._invalid(error) from error
        return text

    def _invalid(self, error: ValidationError) -> InvalidResult:
        first = error.errors(include_input=False)[0]
        # Keep indexes and field names. The keys of a dict are data, which the message must not reveal.
        path = [step for step in first["loc"] if isinstance(step, int) or step in self._field_names]
        return InvalidResult(f"{dotted(('result', *path))} does not fit the declared type ({first['type']})")

    def _hides_non_finite(self, value: Any) -> bool:
        try:
            pending = [self._adapter.serializer.to_python(value, warnings=False)]
        except (TypeError, ValueError):  # A set of models has no Python form.
            pending = [self._adapter.serializer.to_python(value, mode="json", warnings=False)]
        while pending:
            item = pending.pop()
            if isinstance(item, float):
                if not math.isfinite(item):
                    return True
            elif isinstance(item, dict):
                pending.extend(item.values())
            elif isinstance(item, (list, tuple, set, frozenset, deque)):  # A tuple of types is the faster test.
                pending.extend(item)
        return False


def _retry_without_numpy(step: Callable[[Any], T], value: Any) -> tuple[Any, T]:
    """The value that `step` accepted, and its result. Converting is slow, so the value is first tried as it is."""
    try:
        return value, step(value)
    except ValueError as error:
        try:
            value = without_numpy(value)
        except (ValueError, RecursionError):
            raise error from None
        return value, step(value)


def _admits_floats(node: JsonObject) -> bool:
    if node.get("type") == "object":
        return node.get("additionalProperties", "properties" not in node) is True
    return node.get("type", "number") == "number" and "anyOf" not in node and "$ref" not in node


@lru_cache(maxsize=1024)
def _field_names(model: type[BaseModel]) -> KeysView[str]:
    return model.model_fields.keys()


def _load_fields(value: Any) -> None:
    """Load the fields of an expired ORM row, which Pydantic would otherwise leave out of the JSON."""
    if isinstance(value, BaseModel) and not (names := _field_names(value.__class__)) <= value.__dict__.keys():
        for name in names:
            if not hasattr(value, name):
                raise InvalidResult(f"the field {name!r} is missing")


def unencodable(error: Exception) -> str:
    """Explain a serialization error without quoting the value."""
    reason = str(error)
    if "surrogate" in reason:
        return "it holds text with a lone surrogate, which is not valid Unicode"
    if "utf-8" in reason:
        return (
            "it holds bytes that are not UTF-8 text. Encode them as base64, or set ser_json_bytes='base64' on a model"
        )
    if unknown := re.search(r"unknown type: <class '([\w.<>]+)'>", reason):
        return f"it holds a {unknown[1].rpartition('.')[2]}, which has no JSON form. Declare a model as the return type"
    field = re.search(r"field_name='(\w+)'", reason)
    return f"{f'the field {field[1]!r}' if field else 'a value'} does not fit its declared type, or has no JSON form"


_ANY = Json(Any)
# Only for classes. Other annotations can be equal and still differ, as `int | str` and `str | int` do.
_json_of_class = lru_cache(maxsize=256)(Json)


def _unwrap(annotation: Any) -> Any:
    """The type inside `Annotated` and type aliases."""
    annotation = without_alias(annotation)
    return _unwrap(get_args(annotation)[0]) if get_origin(annotation) is Annotated else annotation


def _class_of(annotation: Any) -> Any:
    """The annotation's class. For one of the SDK's, the class that its values are converted to."""
    annotation = _unwrap(annotation)
    cls = get_origin(annotation) or annotation
    return _FROM_SDK.get(sdk_kind(cls), cls)


def _is_union(annotation: Any) -> bool:
    return get_origin(annotation) in (Union, UnionType)


def _members(annotation: Any) -> list[Any]:
    """The members of a union. A union of data inside an alias or `Annotated` is not split, to keep its metadata."""
    bare = _unwrap(annotation)
    if not _is_union(bare):
        return [annotation]
    members = [member for item in get_args(bare) for member in _members(item)]
    is_text = all(_class_of(member) in (str, NoneType) for member in members)
    has_content = is_text or any(_is_a(member, _ALWAYS_ALLOWED) or _is_media(member) for member in members)
    return members if bare is annotation or has_content else [annotation]


def _is_a(annotation: Any, kinds: tuple[type, ...]) -> bool:
    kind = _class_of(annotation)
    return inspect.isclass(kind) and issubclass(kind, kinds)


def _is_media(annotation: Any) -> bool:
    if _class_of(annotation) in (list, tuple, Sequence):
        items = [_unwrap(item) for item in get_args(_unwrap(annotation))]
        kinds = [kind for item in items for kind in (get_args(item) if _is_union(item) else [item])]
        return sdk_kind(_unwrap(annotation)) is not None or any(_is_a(kind, (Block,)) for kind in kinds)
    return _is_a(annotation, (Block, bytes))


def _text_encoder(annotation: Any) -> Json | None:
    """Applies the validators and serializers of `Annotated[str, ...]`, which may be there to redact the text."""
    members = _members(annotation)
    if _unwrap(annotation) is not annotation and all(_class_of(member) in (str, NoneType) for member in members):
        return Json(annotation)
    return next((Json(member) for member in members if member is not str and _class_of(member) is str), None)


def _is_content(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(isinstance(item, Block) for item in value)
    return value is None or isinstance(value, str | bytes | Block)


class Output:
    """The return type of a tool or resource: its output schema, and how its values become results."""

    def __init__(self, annotation: Any) -> None:
        members = [member for member in _members(annotation) if not _is_a(member, _ALWAYS_ALLOWED)]
        media = [member for member in members if _is_media(member)]
        content = media + [member for member in members if _class_of(member) in (str, NoneType)]
        data = [member for member in members if member not in content]
        is_array = any(inspect.isclass(cls) and is_numpy(cls) for cls in map(_class_of, data))
        self._undeclared = annotation in (EMPTY, Any, object) or is_array  # NumPy's types have no JSON Schema.
        self._content_types = tuple(
            (list, tuple) if _class_of(member) is Sequence else _class_of(member) for member in content
        )
        self._text = _text_encoder(annotation)
        self._json: Json | None = _ANY if self._undeclared else None
        self.schema: JsonObject | None = None
        self._wrap = False
        self._has_untyped_items = any(get_args(_unwrap(member)) in ((), (Any,)) for member in data)
        if data and not self._undeclared:
            declared: Any = Union[tuple(data if media else members)]  # noqa: UP007
            self._json = (_json_of_class if isinstance(declared, type) else Json)(declared)
            if not media:
                self.publish(self._json.generated)

    def publish(self, generated: JsonObject) -> None:
        definitions = generated.get("$defs", {})
        root = {keyword: value for keyword, value in generated.items() if keyword != "$defs"}
        self._wrap = dereference(root, definitions).get("type") != "object"
        if self._wrap:
            root = {"type": "object", "properties": {"result": root}, "required": ["result"]}
            root["x-fastmcp-wrap-result"] = True  # FastMCP's client unwraps `result` only if the schema says this.
        self.schema = normalize({**root, "$defs": definitions}, "serialization")

    def _is_declared_content(self, value: Any) -> bool:
        if self._undeclared:
            return _is_content(value)
        is_data = self._json is not None and isinstance(value, list | tuple) and value and not _is_content(value)
        return isinstance(value, self._content_types) and not is_data

    def _encode(self, value: Any) -> bytes:
        if self._json is None:
            raise InvalidResult(f"it is of type {type(value).__name__}, which is not the declared type")
        if self._has_untyped_items and isinstance(value, list | tuple) and _is_content(value):
            raise InvalidResult("it is a list of content, but data is declared. Annotate it, as in list[Text | Image]")
        return self._json.encode(value)

    def _checked_text(self, value: Any) -> Any:
        return from_json(self._text.encode(value)) if self._text and isinstance(value, str) else value

    def _structured(self, text: bytes, blocks: Sequence[Block] = (), meta: Any = None) -> ToolOutput:
        if text.startswith(b"{") and not self._wrap:
            return ToolOutput(blocks, text, meta=meta)
        return ToolOutput(blocks, b'{"result":%b}' % text, meta=meta, is_wrapped=True)

    def tool_output(self, value: Any) -> ToolOutput:
        if isinstance(value, ResponseBody):
            value = _from_response(value)
        elif may_be_from_sdk(value.__class__) and (converted := convert(from_sdk, value)) is not value:
            value = self._without_text_copy(converted) if isinstance(converted, ToolResult) else converted
        if isinstance(value, ToolResult):
            if value.is_error or self._json is None or (self.schema is None and value.structured is None):
                return whole_output(value)
            return self._structured(self._json.encode(value.structured), value.content, value.meta)
        if self.schema is None and self._is_declared_content(value):
            return ToolOutput(_blocks(self._checked_text(value)))
        return self._structured(self._encode(value))

    def _without_text_copy(self, result: ToolResult) -> ToolResult:
        """Prepare another server's result for the declared type, which must also filter the text copy of its data."""
        data = result.structured
        if self.schema is None or result.is_error or data is None:
            return result
        bare = data["result"] if self._wrap and isinstance(data, dict) and data.keys() == {"result"} else data
        copies = [data, bare, *(bare if isinstance(bare, list) else ())]  # The SDK writes a block for each item.
        content = [block for block in result.content if not _is_json_of(block, copies)]
        return replace(result, content=content, structured=bare)

    def resource_contents(self, value: Any, uri: str, mime_type: str | None) -> list[EmbeddedResource]:
        returned, value = value, convert(from_sdk, value)
        if value is not returned and any(map(_is_data_in_a_resource, as_list(value))):
            text = (self._json or _ANY).encode(returned).decode()
            return [EmbeddedResource(uri, text, mime_type=mime_type or "application/json")]
        if value is None:
            raise ResourceNotFound
        if isinstance(value, ToolResult):
            raise InvalidResult("a resource cannot return a tool's result. Return its content or its data")
        if isinstance(value, ResponseBody):
            return [replace(value, uri=uri, mime_type=mime_type or value.mime_type)]
        if not self._is_declared_content(value):
            return [EmbeddedResource(uri, self._encode(value).decode(), mime_type=mime_type or "application/json")]
        value = self._checked_text(value)
        if value in ([], ()):
            raise ResourceNotFound  # The specification forbids an empty list of contents.
        return [_as_contents(item, uri, mime_type) for item in as_list(value)]


def convert(converter: Callable[[Any], T], value: Any) -> T:
    """Run a converter from `sdk_results`, and report its failure as an invalid result."""
    try:
        return converter(value)
    except (TypeError, ValueError) as error:
        raise InvalidResult(str(error).rstrip(".")) from None


def may_be_messages(annotation: Any) -> bool:
    """Whether a value of this type could be what a prompt returns."""
    kinds = _members(annotation)
    if all(_class_of(kind) in (list, tuple, Sequence) for kind in kinds):
        kinds = [member for kind in kinds for item in get_args(_unwrap(kind)) for member in _members(item)]
    unusable = (int, float, bytes, NoneType, BaseModel)
    return not kinds or any(not _is_a(kind, unusable) or sdk_kind(_class_of(kind)) for kind in kinds)


def _is_data_in_a_resource(item: Any) -> bool:
    """Links and tools' results cannot be a resource's contents, but the SDK's models of them have a JSON form."""
    return isinstance(item, ResourceLink) or (isinstance(item, ToolResult) and not item.is_error)


def _is_json_of(block: Block, values: list[Any]) -> bool:
    try:
        return isinstance(block, Text) and from_json(block.text) in values
    except ValueError:
        return False


UNDECLARED = Output(Any)


def whole_output(result: ToolResult) -> ToolOutput:
    """Encode a `ToolResult` without checking it against a return type."""
    output = ToolOutput() if result.structured is None else UNDECLARED._structured(_ANY.encode(result.structured))
    return output._replace(blocks=result.content, is_error=result.is_error, meta=result.meta)


def _blocks(value: Any) -> Sequence[Any]:
    if isinstance(value, bytes):
        return [EmbeddedResource(ATTACHMENT, value, mime_type=_BINARY)]
    blocks = [] if value is None else as_list(value)
    for block in blocks:
        if not isinstance(block, str | Block):
            raise InvalidResult(f"a list of content cannot hold an item of type {type(block).__name__}")
    return blocks


def _from_response(body: ResponseBody) -> ToolResult:
    kind, data = body.mime_type or _BINARY, body.data
    if not data:
        return ToolResult()
    if kind == "application/json" or kind.endswith("+json"):
        try:
            return ToolResult(structured=from_json(data, allow_inf_nan=False))
        except ValueError:
            raise InvalidResult("the response is not valid JSON") from None
    if kind.startswith(("image/", "audio/")):
        raw = data.encode() if isinstance(data, str) else data
        return ToolResult(Image(raw, kind) if kind.startswith("image/") else Audio(raw, kind))
    return ToolResult(data if isinstance(data, str) else EmbeddedResource(ATTACHMENT, data, mime_type=kind))


def _as_contents(item: Any, uri: str, mime_type: str | None) -> EmbeddedResource:
    if isinstance(item, EmbeddedResource):
        return item
    if isinstance(item, Media):
        return EmbeddedResource(uri, item.data, mime_type=item.mime_type, meta=item.meta)
    if isinstance(item, Text):
        return EmbeddedResource(uri, item.text, mime_type=mime_type or "text/plain", meta=item.meta)
    if isinstance(item, str | bytes):
        return EmbeddedResource(uri, item, mime_type=mime_type or ("text/plain" if isinstance(item, str) else _BINARY))
    raise InvalidResult(f"a resource's contents cannot be of type {type(item).__name__}")
