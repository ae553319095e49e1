"""From a call's arguments to the path, the query and the body of a request, in OpenAPI's styles."""

import re
from collections.abc import Iterable, Iterator
from typing import Any
from urllib.parse import parse_qsl, quote

from ..._catalog.uri_template import MAX_URI_LENGTH
from ..._protocol import errors
from ..._protocol.codec import JsonObject, dump
from ..._schema.argument_errors import InvalidArguments
from ..routes.encoding import as_text, multipart
from ..routes.signature import Upload, decode_file, is_json
from .operations import FORM, MULTIPART, VARIABLE, Input, Operation

_DELIMITERS = {"spaceDelimited": "%20", "pipeDelimited": "%7C"}


def _escape(value: Any) -> str:
    return quote(as_text(value), safe="")


def _members(value: Any, *, explode: bool) -> list[str]:
    """The escaped pieces of a value, which a style joins."""
    if isinstance(value, dict):
        return [f"{_escape(k)}{'=' if explode else ','}{_escape(v)}" for k, v in value.items() if v is not None]
    return [_escape(item) for item in (value if isinstance(value, list) else [value]) if item is not None]


def _segment(item: Input, value: Any) -> str:
    style, explode = item.spec.get("style", "simple"), item.spec.get("explode") is True
    pieces = [_escape(dump(value).decode())] if "content" in item.spec else _members(value, explode=explode)
    if style == "label":
        return "." + ("." if explode else ",").join(pieces)
    if style == "matrix":
        start = ";" if explode and isinstance(value, dict) else f";{_escape(item.name)}="
        return start + (start if explode else ",").join(pieces)
    return ",".join(pieces)


def build_path(operation: Operation, arguments: JsonObject) -> str:
    """Escaping is not enough for a slash: many servers unescape a path before they choose its route."""
    names = {item.name: name for name, item in operation.inputs.items() if item.place == "path"}
    segments = []
    for template in operation.path.split("/"):
        texts = {
            key: _segment(operation.inputs[names[key]], arguments[names[key]]) for key in VARIABLE.findall(template)
        }
        segment = VARIABLE.sub(lambda variable: texts[variable[1]], template)  # noqa: B023
        for key, text in texts.items():
            if len(text) > MAX_URI_LENGTH:  # The path is compared with that of every other operation.
                raise InvalidArguments([f"{names[key]}: a part of a path can have {MAX_URI_LENGTH} characters at most"])
            if not text or segment.partition(";")[0] in (".", "..") or re.search("%2F|%5C|%00|^\\.\\.?%3B", text):
                value = errors.quote(arguments[names[key]])
                raise InvalidArguments([f"{names[key]}: cannot be part of this path (got {value})"])
        segments.append(segment)
    return "/".join(segments)


def _pairs(name: str, value: Any, spec: JsonObject) -> Iterator[str]:
    """The `name=value` pairs of one query parameter or form field."""
    style = spec.get("style", "form")
    explode = spec.get("explode", style == "form")
    if value is None:
        return
    if "content" in spec or is_json(spec.get("contentType", "")):
        yield f"{_escape(name)}={_escape(dump(value).decode())}"
    elif style == "deepObject" and isinstance(value, dict | list):
        for key, member in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _pairs(f"{name}[{key}]", member, spec)
    elif not explode:
        yield f"{_escape(name)}={_DELIMITERS.get(style, ',').join(_members(value, explode=False))}"
    elif isinstance(value, dict):
        yield from _members(value, explode=True)
    else:
        yield from (f"{_escape(name)}={piece}" for piece in _members(value, explode=True))


def build_query(operation: Operation, arguments: JsonObject, keys: dict[str, str]) -> str:
    """`keys` are credentials. An exploded object names its own pairs, and must not replace one of those, nor
    one that is part of the operation's path, as in `/api?action=read`."""
    inputs = [(item, arguments.get(name)) for name, item in operation.inputs.items() if item.place == "query"]
    pairs = [pair for item, value in inputs for pair in _pairs(item.name, value, item.spec)]
    fixed = {name for name, _ in parse_qsl(operation.query)} - {item.name for item, _ in inputs}
    for name in (*keys, *fixed):
        if any(pair.startswith(f"{_escape(name)}=") for pair in pairs):
            raise InvalidArguments([f"{name}: cannot be set by an argument"])
    return "&".join(filter(None, [operation.query, *pairs, *(f"{_escape(k)}={_escape(v)}" for k, v in keys.items())]))


def build_body(operation: Operation, arguments: JsonObject) -> tuple[str, bytes]:
    """The media type, which is empty without a body, and the content."""
    kind = operation.media_type
    fields: list[tuple[Input, Any]] = []
    has_body = operation.needs_body
    for name, value in arguments.items():
        item = operation.inputs.get(name)
        if item is None and "additionalProperties" in operation.schema:
            fields.append((Input("field", name, {}), value))
        elif item is not None and item.place == "field":
            fields.append((item, value))
        elif item is not None and item.place == "body":
            if kind not in (FORM, MULTIPART):
                data = _file(name, value).data if item.is_file else dump(value) if is_json(kind) else value.encode()
                return kind, data
            if not isinstance(value, dict):
                raise InvalidArguments([f"{name}: a form must be an object"])
            fields, has_body = [(Input("field", key, {}), member) for key, member in value.items()], True
    if not (kind and (fields or has_body)):
        return "", b""
    if kind == FORM:
        return kind, "&".join(pair for item, value in fields for pair in _pairs(item.name, value, item.spec)).encode()
    if kind == MULTIPART:
        return multipart(_parts(fields))
    return kind, dump({item.name: value for item, value in fields})


def _parts(fields: Iterable[tuple[Input, Any]]) -> Iterator[tuple[str, str | Upload]]:
    for item, value in fields:
        is_repeated = isinstance(value, list) and not is_json(item.spec.get("contentType", ""))
        for each in value if is_repeated else [value]:
            if each is not None:
                yield item.name, _file(item.name, each) if item.is_file and isinstance(each, str) else as_text(each)


def _file(name: str, text: str) -> Upload:
    try:
        return decode_file(text)
    except ValueError as error:
        raise InvalidArguments([f"{name}: {error}"]) from None
