"""From a call's arguments to the path, the query and the body of a request, in OpenAPI's styles."""

import base64
import re
import secrets
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import Any
from urllib.parse import parse_qsl, quote, unquote

from .._catalog.uri_template import MAX_URI_LENGTH
from .._protocol import errors
from .._protocol.codec import JsonObject, dump
from .._schema.arguments import InvalidArguments
from .._schema.repair import added_by_host
from .http import FORM, MULTIPART, VARIABLE, Input, Operation, is_json

_DELIMITERS = {"spaceDelimited": "%20", "pipeDelimited": "%7C"}
_DATA_URL = re.compile(r"data:([\w.+-]+/[\w.+-]+)?((?:;[^;,]*)*);base64,", re.ASCII)


@dataclass(frozen=True)
class Upload:
    data: bytes
    media_type: str
    name: str | None


def as_text(value: Any) -> str:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return dump(value).decode() if isinstance(value, bool | dict | list) else str(value)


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
    texts = {key: _segment(operation.inputs[name], arguments[name]) for key, name in names.items()}
    segments = []
    for template in operation.path.split("/"):
        segments.append(segment := VARIABLE.sub(lambda variable: texts[variable[1]], template))
        for key in VARIABLE.findall(template):
            name, text = names[key], unquote(texts[key])
            if len(text) > MAX_URI_LENGTH:  # The path is compared with that of every other operation.
                raise InvalidArguments([f"{name}: a part of a path can have {MAX_URI_LENGTH} characters at most"])
            parts = re.split(r"[/\\]", text)
            climbs = any(
                part.partition(";")[0] in (".", "..") for part in (parts if len(parts) > 1 else [unquote(segment)])
            )
            if (
                climbs
                or "\0" in text
                or text.startswith("/")
                or not (operation.is_fastapi or (text and len(parts) == 1))
            ):
                raise unfit_for_path([name], arguments)
    return "/".join(segments)


def unfit_for_path(names: Iterable[str], arguments: JsonObject) -> InvalidArguments:
    return InvalidArguments(f"{n}: cannot be part of this path (got {errors.quote(arguments[n])})" for n in names)


def _pairs(operation: Operation, name: str, value: Any, spec: JsonObject) -> Iterator[str]:
    """The `name=value` pairs of one query parameter or form field."""
    style = spec.get("style", "form")
    explode = spec.get("explode", style == "form")
    if value is None:
        return
    if "content" in spec or is_json(spec.get("contentType", "")) or (operation.is_fastapi and isinstance(value, dict)):
        yield f"{_escape(name)}={_escape(dump(value).decode())}"
    elif style == "deepObject" and isinstance(value, dict | list):
        for key, member in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _pairs(operation, f"{name}[{key}]", member, spec)
    elif not explode:
        yield f"{_escape(name)}={_DELIMITERS.get(style, ',').join(_members(value, explode=False))}"
    elif isinstance(value, dict):
        yield from _members(value, explode=True)
    else:
        yield from (f"{_escape(name)}={piece}" for piece in _members(value, explode=True))


def _own_pairs(operation: Operation, item: Input, value: Any) -> Iterator[str]:
    """An exploded object names its own pairs, and must not set another input, which can be fixed."""
    others = (
        {_escape(each.name) for each in operation.inputs.values() if each is not item}
        if isinstance(value, dict)
        else ()
    )
    for pair in _pairs(operation, item.name, value, item.spec):
        if (key := pair.partition("=")[0]) in others and key != _escape(item.name):
            raise InvalidArguments([f"{item.name}: cannot hold the key {unquote(key)!r}"])
        yield pair


def refuse_empty(operation: Operation, arguments: JsonObject) -> None:
    """A query or a form has no way to send an empty list. It would vanish, and no filter usually means everything."""
    places = ("query", "field") if operation.media_type in (FORM, MULTIPART) else ("query",)
    for name, value in arguments.items():
        if isinstance(value, list | dict) and (item := operation.inputs.get(name)) and item.place in places:
            is_empty = all(each is None for each in (value.values() if isinstance(value, dict) else value))
            as_json = (
                "content" in item.spec
                or is_json(item.spec.get("contentType", ""))
                or (isinstance(value, dict) and (operation.is_fastapi or operation.media_type == MULTIPART))
            )
            if is_empty and not (as_json or item.has_empty_default):
                raise InvalidArguments(
                    [f"{name}: an empty value cannot be sent, and leaving it out may mean all. Nothing was run"]
                )


def build_query(operation: Operation, arguments: JsonObject, reserved: Collection[str] = ()) -> str:
    """An exploded object names its own pairs. They must replace neither a `reserved` one nor the operation's own."""
    inputs = [(item, arguments.get(name)) for name, item in operation.inputs.items() if item.place == "query"]
    pairs = [pair for item, value in inputs for pair in _own_pairs(operation, item, value)]
    fixed = (
        {name for name, _ in parse_qsl(operation.query)} - {item.name for item, _ in inputs} if operation.query else ()
    )
    for name in (*reserved, *fixed):
        if any(pair.startswith(f"{_escape(name)}=") for pair in pairs):
            raise InvalidArguments([f"{name}: cannot be set by an argument"])
    return "&".join(filter(None, [operation.query, *pairs]))


def build_body(operation: Operation, arguments: JsonObject) -> tuple[str, bytes]:
    """The media type, which is empty without a body, and the content."""
    kind, has_body = operation.media_type, operation.needs_body
    json_kind = kind if is_json(kind) else "application/json"
    fields: list[tuple[Input, Any]] = []
    for name, value in arguments.items():
        item = operation.inputs.get(name)
        if item is None and operation.takes_any_field and not added_by_host(name, arguments):
            fields.append((Input("field", name), value))
        elif item is not None and item.place == "field":
            fields.append((item, value))
        elif item is not None and item.place == "body":
            if item.is_file or (isinstance(value, str) and not is_json(kind) and kind not in (FORM, MULTIPART)):
                return kind, _file(name, value).data if item.is_file else value.encode()
            if kind not in (FORM, MULTIPART):
                return json_kind, dump(value)
            if not isinstance(value, dict):
                raise InvalidArguments([f"{name}: a form must be an object"])
            fields, has_body = [(Input("field", key), member) for key, member in value.items()], True
    if not (kind and (fields or has_body)):
        return "", b""
    if kind == FORM:
        pairs = (pair for item, value in fields for pair in _own_pairs(operation, item, value))
        return kind, "&".join(pairs).encode()
    if kind == MULTIPART:
        return _multipart(_parts(fields))
    return json_kind, dump({item.name: value for item, value in fields})


def _parts(fields: Iterable[tuple[Input, Any]]) -> Iterator[tuple[str, str | Upload]]:
    for item, value in fields:
        is_repeated = isinstance(value, list) and not is_json(item.spec.get("contentType", ""))
        for each in value if is_repeated else [value]:
            if each is not None:
                yield item.name, _file(item.name, each) if item.is_file and isinstance(each, str) else as_text(each)


def _file(argument: str, text: str) -> Upload:
    header = _DATA_URL.match(text[:4096])
    try:
        data = base64.b64decode("".join(text[header.end() if header else 0 :].split()), validate=True)
    except ValueError:
        raise InvalidArguments([f"{argument}: a file must be base64"]) from None
    name = re.search(r";name=([^;]+)", header[2]) if header else None
    return Upload(data, (header and header[1]) or "application/octet-stream", unquote(name[1]) if name else None)


def _multipart(fields: Iterable[tuple[str, str | Upload]]) -> tuple[str, bytes]:
    boundary = secrets.token_hex(16)
    parts = []
    for name, value in fields:
        head = f'--{boundary}\r\nContent-Disposition: form-data; name="{_quoted(name)}"'
        if isinstance(value, Upload):
            head += f'; filename="{_quoted(_file_name(value) or name)}"\r\nContent-Type: {value.media_type}'
        parts += [head.encode(), b"\r\n\r\n", value.data if isinstance(value, Upload) else value.encode(), b"\r\n"]
    return f"multipart/form-data; boundary={boundary}", b"".join([*parts, f"--{boundary}--\r\n".encode()])


def _file_name(upload: Upload) -> str:
    """Without directories, as a browser sends it."""
    name = re.split(r"[/\\]", upload.name or "")[-1]
    return name if name.strip(".") else ""


def _quoted(text: str) -> str:
    return re.sub(r'[\x00-\x1f"\\]', lambda character: quote(character[0]), text)
