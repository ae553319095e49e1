"""From a call's arguments to the path, the query and the body of a request, in OpenAPI's styles."""

import base64
import re
import secrets
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from itertools import islice
from typing import Any, TypeVar
from urllib.parse import parse_qsl, quote, unquote

from .._catalog.uri_template import MAX_URI_LENGTH
from .._protocol import errors
from .._protocol.codec import JsonObject, dump
from .._schema.arguments import InvalidArguments
from .._schema.repair import added_by_host
from .http import FORM, MULTIPART, VARIABLE, Input, Operation, is_json

T = TypeVar("T")

SLASHES = "x-slashes"
"""In a path parameter's `spec`: how a slash in its value is sent. Without it, such a value is refused."""
ANY_VALUE = "x-any-value"
"""In a form field's `spec`: its schema has no type, so a list is one JSON value and not several values."""

_MAX_QUERY = 65_536  # As much as uvicorn takes.
_MAX_FIELDS = 10_000  # Of a form. Starlette takes 1,000.
_MAX_NESTED_NAME = 512  # A name such as a[b][0] is repeated for each value below it.
_BINARY = "application/octet-stream"
_DELIMITERS = {"spaceDelimited": "%20", "pipeDelimited": "%7C", "tabDelimited": "%09"}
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


def _is_json(operation: Operation, item: Input, value: Any) -> bool:
    """Whether a parameter or a form field is sent as JSON text, in place of a style."""
    kinds = [*item.spec.get("content", ()), item.spec.get("contentType", "")]
    if is_json(kinds[0].partition(";")[0]):
        return True
    names_style = not item.spec.keys().isdisjoint(("style", "explode", "allowReserved"))
    has_style = item.place != "field" or names_style
    if isinstance(value, dict):
        return "content" in item.spec or (operation.is_fastapi and item.place != "path") or not has_style
    if not isinstance(value, list):
        return False
    if item.place == "query" and not (names_style or operation.is_fastapi) and any(type(v) is dict for v in value):
        return True  # No style can write a list of objects. Services that take one, such as Box, read a JSON array.
    return "content" in item.spec or (item.spec.get(ANY_VALUE, False) and not has_style)


def _segment(operation: Operation, item: Input, value: Any) -> str:
    style, explode = item.spec.get("style", "simple"), item.spec.get("explode") is True
    pieces = [_escape(dump(value).decode())] if _is_json(operation, item, value) else _members(value, explode=explode)
    if style == "label":
        return "." + ("." if explode else ",").join(pieces)
    if style == "matrix":
        start = ";" if explode and isinstance(value, dict) else f";{_escape(item.name)}="
        return start + (start if explode else ",").join(pieces)
    return ",".join(pieces).replace("%2F", item.spec.get(SLASHES) or "%2F")


def build_path(operation: Operation, arguments: JsonObject) -> str:
    """Escaping is not enough for a slash: many servers unescape a path before they choose its route."""
    names = {item.name: name for name, item in operation.inputs.items() if item.place == "path"}
    texts = {key: _segment(operation, operation.inputs[name], arguments[name]) for key, name in names.items()}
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
            slashes = operation.inputs[name].spec.get(SLASHES)
            is_whole = all(parts) and (len(parts) == 1 or (slashes and "\\" not in text))
            is_root = (
                not text and slashes == "/" and operation.method == "GET" and operation.path.endswith(f"/{{{key}}}")
            )
            if climbs or "\0" in text or text.startswith("/") or not (operation.is_fastapi or is_whole or is_root):
                raise unfit_for_path([name], arguments)
    return "/".join(segments)


def unfit_for_path(names: Iterable[str], arguments: JsonObject) -> InvalidArguments:
    return InvalidArguments(f"{n}: cannot be part of this path (got {errors.quote(arguments[n])})" for n in names)


def build_headers(operation: Operation, arguments: JsonObject) -> dict[str, str]:
    headers = {}
    for name, item in operation.inputs.items():
        if item.place == "header" and arguments.get(name) is not None:
            headers[item.name] = text = unquote(_segment(operation, item, arguments[name]))
            if not (text.isascii() and text.isprintable()) or text != text.strip():
                raise InvalidArguments([f"{name}: a header is one line of ASCII text, with no space at either end"])
    return headers


def _pairs(operation: Operation, item: Input, value: Any, name: str | None = None) -> Iterator[str]:
    """The `name=value` pairs of one query parameter or form field."""
    name, style = name or item.name, item.spec.get("style", "form")
    explode = item.spec.get("explode", style == "form")
    if value is None:
        return
    if _is_json(operation, item, value):
        yield f"{_escape(name)}={_escape(dump(value).decode())}"
    elif style == "deepObject" and isinstance(value, dict | list):
        if len(name) > _MAX_NESTED_NAME:
            raise InvalidArguments([f"{item.name}: nested keys can have {_MAX_NESTED_NAME} characters together"])
        for key, member in value.items() if isinstance(value, dict) else enumerate(value):
            if member in ([], {}):
                raise InvalidArguments([f"{name}[{key}]: an empty value cannot be sent"])
            yield from _pairs(operation, item, member, f"{name}[{key}]")
    elif not explode:
        pieces, delimiter = _members(value, explode=False), _DELIMITERS.get(style, ",")
        if style in _DELIMITERS and isinstance(value, list) and any(delimiter in piece for piece in pieces):
            raise InvalidArguments([f"{name}: {unquote(delimiter)!r} separates the items, so none can hold it"])
        yield f"{_escape(name)}={delimiter.join(pieces)}"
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
    for pair in _pairs(operation, item, value):
        if (key := pair.partition("=")[0]) in others and key != _escape(item.name):
            raise InvalidArguments([f"{item.name}: cannot hold the key {unquote(key)!r}"])
        yield pair


def refuse_empty(operation: Operation, arguments: JsonObject) -> None:
    """A query or a form has no way to send an empty list. It would vanish, and no filter usually means everything."""
    places = ("query", "field") if operation.media_type in (FORM, MULTIPART) else ("query",)
    for name, value in arguments.items():
        if isinstance(value, list | dict) and (item := operation.inputs.get(name)) and item.place in places:
            is_empty = all(each is None for each in (value.values() if isinstance(value, dict) else value))
            if is_empty and not (_is_json(operation, item, value) or item.has_empty_default):
                raise InvalidArguments(
                    [f"{name}: an empty value cannot be sent, and leaving it out may mean all. Nothing was run"]
                )


def build_query(operation: Operation, arguments: JsonObject, reserved: Collection[str] = ()) -> str:
    """An exploded object names its own pairs. They must replace neither a `reserved` one nor the operation's own."""
    inputs = [(item, arguments.get(name)) for name, item in operation.inputs.items() if item.place == "query"]
    # Escaping multiplies the size, so the values are measured before it too.
    _refuse_long_query({item.name: len(as_text(value)) for item, value in inputs})
    written = {item.name: list(_own_pairs(operation, item, value)) for item, value in inputs}
    _refuse_long_query({name: len("&".join(each)) for name, each in written.items()})
    pairs = [pair for each in written.values() for pair in each]
    fixed = (
        {name for name, _ in parse_qsl(operation.query)} - {item.name for item, _ in inputs} if operation.query else ()
    )
    for name in (*reserved, *fixed):
        if any(pair.startswith(f"{_escape(name)}=") for pair in pairs):
            raise InvalidArguments([f"{name}: cannot be set by an argument"])
    return "&".join(filter(None, [operation.query, *pairs]))


def _refuse_long_query(sizes: dict[str, int]) -> None:
    if sum(sizes.values()) > _MAX_QUERY:
        name = max(sizes, key=sizes.__getitem__)
        raise InvalidArguments([f"{name}: too long, because a URL's query can have {_MAX_QUERY} bytes at most"])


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
            if item.is_file:
                upload = _as_declared(item, _file(name, value))
                return upload.media_type if "contentType" in item.spec else kind, upload.data
            if isinstance(value, str) and not is_json(kind) and kind not in (FORM, MULTIPART):
                try:
                    return kind, value.encode(item.spec.get("charset", "utf-8"))
                except UnicodeEncodeError as error:
                    raise InvalidArguments([f"{name}: the service takes only text in {error.encoding}"]) from None
            if kind not in (FORM, MULTIPART):
                return json_kind, dump(value)
            if not isinstance(value, dict):
                raise InvalidArguments([f"{name}: a form must be an object"])
            encodings, has_body = item.spec.get("encoding", {}), True
            fields += [(Input("field", key, encodings.get(key, {})), member) for key, member in value.items()]
    if not (kind and (fields or has_body)):
        return "", b""
    if kind == FORM:
        pairs = (pair for item, value in fields for pair in _own_pairs(operation, item, value))
        return kind, "&".join(_limited(pairs)).encode()
    if kind == MULTIPART:
        # Box wants its attributes before the file, and S3 ignores what follows one.
        order = {id(item): index for index, item in enumerate(operation.inputs.values())}
        return _multipart(_limited(_parts(operation, sorted(fields, key=lambda each: order.get(id(each[0]), -1)))))
    return json_kind, dump({item.name: value for item, value in fields})


def _limited(fields: Iterable[T]) -> list[T]:
    if len(found := list(islice(fields, _MAX_FIELDS + 1))) > _MAX_FIELDS:
        raise InvalidArguments([f"a form can have {_MAX_FIELDS} values at most"])
    return found


def _parts(operation: Operation, fields: Iterable[tuple[Input, Any]]) -> Iterator[tuple[str, str, str | Upload]]:
    """Each part's name, its media type unless that is plain text, and its content."""
    for item, value in fields:
        if not item.is_file and not item.spec.keys().isdisjoint(("style", "explode")):
            pairs = (pair.partition("=") for pair in _pairs(operation, item, value))
            yield from ((unquote(name), "", unquote(text)) for name, _, text in pairs)
            continue
        declared = item.spec.get("contentType", "").partition(",")[0]
        is_repeated = isinstance(value, list) and (item.is_file or not _is_json(operation, item, value))
        for each in value if is_repeated else [value]:
            if item.is_file and isinstance(each, str):
                upload = _as_declared(item, _file(item.name, each))
                yield item.name, upload.media_type, upload
            elif isinstance(each, dict | list):
                yield item.name, declared if "json" in declared else "application/json", as_text(each)
            elif each is not None:
                yield item.name, "" if "*" in declared else declared, as_text(each)


def _as_declared(item: Input, upload: Upload) -> Upload:
    """The file with a media type that the document allows."""
    declared = [kind.strip() for kind in item.spec.get("contentType", "*/*").split(",")]
    if any(fnmatchcase(upload.media_type.lower(), kind.partition(";")[0].lower()) for kind in declared):
        return upload
    if _BINARY in declared or (upload.media_type == _BINARY and len(declared) == 1 and "*" not in declared[0]):
        return replace(upload, media_type=_BINARY if _BINARY in declared else declared[0])
    raise InvalidArguments(
        [f"{item.name}: begin the file with data:<type>;base64, and a type of {', '.join(declared)}"]
    )


def _file(argument: str, text: str) -> Upload:
    header = _DATA_URL.match(text[:4096])
    try:
        data = base64.b64decode("".join(text[header.end() if header else 0 :].split()), validate=True)
    except ValueError:
        raise InvalidArguments([f"{argument}: a file must be base64"]) from None
    name = re.search(r";name=([^;]+)", header[2]) if header else None
    return Upload(data, (header and header[1]) or _BINARY, unquote(name[1]) if name else None)


def _multipart(fields: Iterable[tuple[str, str, str | Upload]]) -> tuple[str, bytes]:
    boundary = secrets.token_hex(16)
    parts = []
    for name, media_type, value in fields:
        head = f'--{boundary}\r\nContent-Disposition: form-data; name="{_quoted(name)}"'
        if isinstance(value, Upload):
            head += f'; filename="{_quoted(_file_name(value) or name)}"'
        head += f"\r\nContent-Type: {' '.join(media_type.split())}" if media_type else ""
        parts += [head.encode(), b"\r\n\r\n", value.data if isinstance(value, Upload) else value.encode(), b"\r\n"]
    return f"multipart/form-data; boundary={boundary}", b"".join([*parts, f"--{boundary}--\r\n".encode()])


def _file_name(upload: Upload) -> str:
    """Without directories, as a browser sends it."""
    name = re.split(r"[/\\]", upload.name or "")[-1]
    return name if name.strip(".") else ""


def _quoted(text: str) -> str:
    return re.sub(r'[\x00-\x1f"\\]', lambda character: quote(character[0]), text)
