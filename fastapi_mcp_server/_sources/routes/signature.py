"""From a route's inputs to a tool's parameters."""

import base64
import inspect
import keyword
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from types import NoneType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin
from urllib.parse import unquote

from fastapi import Body
from pydantic import AfterValidator, Discriminator, Field, ValidationError, WithJsonSchema, WrapValidator
from pydantic_core import PydanticUndefined

from ..._fastapi import EMPTY
from ..._fastapi.operations import Input, Operation

_DATA_URL = re.compile(r"data:([\w.+-]+/[\w.+-]+)?((?:;[^;,]*)*);base64,", re.ASCII)
FILE_HELP = "A file, as base64. To give its type and name, begin with data:image/png;name=a.png;base64,"


@dataclass(frozen=True)
class _Sent:
    value: Any


@dataclass(frozen=True)
class Upload:
    data: bytes
    media_type: str
    name: str | None


def _keep(value: Any, validate: Any) -> _Sent:
    """Check a value, but pass on what was sent: dumping a validated one would mask secrets and fill in defaults."""
    try:
        validate(value)
    except ValidationError:
        raise
    except Exception:
        pass  # The validator needs something of a real request. The route runs it again, and decides.
    return _Sent(value)


def decode_file(text: str) -> Upload:
    header = _DATA_URL.match(text[:1024])
    try:
        data = base64.b64decode("".join(text[header.end() if header else 0 :].split()), validate=True)
    except ValueError:
        raise ValueError("a file must be base64") from None
    name = re.search(r";name=([^;]+)", header[2]) if header else None
    return Upload(data, (header and header[1]) or "application/octet-stream", unquote(name[1]) if name else None)


_File = Annotated[str, AfterValidator(decode_file), WithJsonSchema({"type": "string", "contentEncoding": "base64"})]


def is_json(media_type: str) -> bool:
    return media_type == "application/json" or media_type.endswith("+json")


@lru_cache(maxsize=4096)
def _key(index: int, place: str, name: str) -> str:
    # Renamed, or FastAPI would fill it from the MCP endpoint's path parameter of the same name.
    if place == "path" and not keyword.iskeyword(name):
        return name
    return re.sub(r"\W", "_", f"{place}__{name}__{index}", flags=re.ASCII)


def parameters_of(operation: Operation) -> list[inspect.Parameter]:
    """Where two inputs have one name, the later is told apart by its place: `id` and `body_id`."""
    parameters = []
    spelled = {item.name for item in operation.inputs}
    taken: set[str] = set()
    for index, item in enumerate(operation.inputs):
        name = item.name
        while name in taken or (name != item.name and name in spelled):
            name = f"{item.place}_{name}"
        taken.add(name)
        key, info = _key(index, item.place, item.name), item.info
        annotation = _annotation(item, operation)
        if item.place == "body" and operation.embeds_body:
            annotation = Annotated[annotation, Body(embed=True)]
        if key != name:
            annotation = Annotated[annotation, Field(validation_alias=name)]
        default = info.default if info.default is not PydanticUndefined else EMPTY
        if info.default_factory is not None:
            default = Field(default_factory=lambda: None, validation_alias=name)
        parameters.append(
            inspect.Parameter(key, inspect.Parameter.KEYWORD_ONLY, annotation=annotation, default=default)
        )
    return parameters


def _annotation(item: Input, operation: Operation) -> Any:
    info = item.info
    is_raw = item.place == "body" and not is_json(operation.media_type) and not operation.embeds_body
    if item.is_file or (is_raw and info.annotation in (bytes, bytes | None)):
        files: Any = list[_File] if item.is_file and item.is_list else _File
        description = f"{item.description} {FILE_HELP}" if item.description else FILE_HELP
        return Annotated[files, AfterValidator(_Sent), Field(description=description)]
    rules = list(info.metadata)
    if item.place in ("query", "form") and item.is_list and isinstance(info.default, list | tuple) and info.default:
        # A query or form cannot say "no items", and the route would take its default instead.
        rules.insert(0, Field(min_length=1))
    if (tag := info.discriminator) is not None:
        rules.insert(0, Discriminator(tag) if isinstance(tag, str) else tag)
    notes = {name: getattr(info, name) for name in ("title", "examples", "json_schema_extra")}
    notes = {name: value for name, value in {**notes, "description": item.description}.items() if value}
    kind: Any = Any if info.annotation in (None, EMPTY) else info.annotation
    if item.place != "body" and info.default is not None and get_origin(kind) in (Union, UnionType):
        # Only JSON can say "null". Elsewhere it is offered only if leaving the value out means the same.
        kind = Union[tuple(member for member in get_args(kind) if member is not NoneType)]  # noqa: UP007
    return Annotated[kind, *rules, WrapValidator(_keep), Field(**notes)]


def sent_values(operation: Operation, keywords: Mapping[str, Any]) -> list[tuple[Input, Any]]:
    """What the caller gave. Defaults are left to the route, which can then tell them from values."""
    pairs = ((item, keywords.get(_key(index, item.place, item.name))) for index, item in enumerate(operation.inputs))
    return [(item, given.value) for item, given in pairs if isinstance(given, _Sent)]
