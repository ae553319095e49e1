"""From a call's arguments to the HTTP request that a route expects."""

import re
import secrets
from collections.abc import Iterable, Iterator, Sequence
from typing import Any
from urllib.parse import quote, unquote_plus, urlencode

from opentelemetry import propagate
from starlette.types import Scope

from ..._call.call import SCOPE_KEY, Call
from ..._call.identity import STORED_CLAIMS
from ..._catalog.uri_template import MAX_URI_LENGTH
from ..._fastapi.operations import Input, Operation
from ..._protocol import errors
from ..._protocol.codec import dump
from ..._schema.argument_errors import InvalidArguments
from .signature import Upload, is_json

Values = Sequence[tuple[Input, Any]]

_VARIABLE = re.compile(r"{(\w+)}")
_CONNECTION = ("http_version", "scheme", "client", "server", "root_path", "app_root_path", "router")
_CREDENTIALS = ("user", "auth", "session", STORED_CLAIMS)  # Middleware around the app does not run again.
# These describe the MCP message and the reply that it wants, not the caller.
_DROPPED = (b"accept", b"accept-encoding", b"connection", b"expect", b"range", b"te", b"transfer-encoding", b"upgrade")
_DROPPED_PREFIXES = (b"content-", b"if-", b"mcp-")


def build_request(call: Call, operation: Operation, values: Values) -> tuple[Scope, bytes]:
    """A fresh scope and a body. Arguments reach the path, the query and the body, and nothing else."""
    outer = call.request.scope
    root = outer.get("root_path", "")
    path = (root if outer["path"].startswith(root + "/") else "") + _path(operation, values)
    media_type, body = _body(operation, [(item, value) for item, value in values if item.place in ("body", "form")])
    headers = _traced(
        [(k, v) for k, v in outer["headers"] if k not in _DROPPED and not k.startswith(_DROPPED_PREFIXES)]
    )
    headers.append((b"accept", b"application/json, */*;q=0.8"))
    if media_type:
        headers += [(b"content-type", media_type.encode()), (b"content-length", b"%d" % len(body))]
    # What is left belongs to the mounts above the app.
    mounts = {k: v for k, v in outer.get("path_params", {}).items() if k not in call.endpoint.inclusion.path_names}
    scope = {
        **{key: outer[key] for key in (*_CONNECTION, *_CREDENTIALS) if key in outer},
        "type": "http",
        "asgi": {"version": "3.0", "spec_version": "2.4"},
        "method": operation.method,
        "path": path,
        "raw_path": quote(path).encode(),
        "query_string": _query(operation, values, outer.get("query_string", b"")),
        "headers": headers,
        "state": dict(outer.get("state", {})),
        "path_params": mounts,
        "extensions": {key: value for key, value in (outer.get("extensions") or {}).items() if key == "tls"},
        SCOPE_KEY: call,
    }
    return scope, body


def _traced(headers: list[tuple[bytes, bytes]]) -> list[tuple[bytes, bytes]]:
    """Make the route's span a child of the call's. FastAPI reads the parent with the global propagator."""
    carrier: dict[str, str] = {}
    propagate.inject(carrier)
    if not carrier:
        return headers
    stale = {name.lower().encode() for name in propagate.get_global_textmap().fields}
    own = [(name.lower().encode(), value.encode()) for name, value in carrier.items()]
    return [*((name, value) for name, value in headers if name not in stale), *own]


def as_text(value: Any) -> str:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return dump(value).decode() if isinstance(value, bool | dict | list) else str(value)


def _path(operation: Operation, values: Values) -> str:
    texts = {item.name: as_text(value) for item, value in values if item.place == "path"}
    if not texts:
        return operation.path
    for name, text in texts.items():
        if len(text) > MAX_URI_LENGTH:  # The app tries the path against every one of its routes.
            raise InvalidArguments([f"{name}: a part of a path can have {MAX_URI_LENGTH} characters at most"])
    path = _VARIABLE.sub(lambda variable: texts[variable[1]], operation.path)
    match = operation.pattern.match(path)
    unsafe = [
        name
        for name, text in texts.items()
        if "\0" in text or text.startswith("/") or not {".", ".."}.isdisjoint(re.split(r"[/\\]", text))
    ]
    if unsafe or match is None or match.groupdict() != texts:
        names = unsafe or [name for name, text in texts.items() if "/" in text or not text] or list(texts)
        raise InvalidArguments(
            f"{name}: cannot be part of this path (got {errors.quote(texts[name])})" for name in names
        )
    return path


def _flat(values: Values) -> Iterator[tuple[str, str | Upload]]:
    for item, value in values:
        for each in value if isinstance(value, list) else [value]:
            if each is not None:
                yield item.name, each if isinstance(each, Upload) else as_text(each)


def _query(operation: Operation, values: Values, outer: bytes) -> bytes:
    """The endpoint's own query comes along, because it can hold a credential."""
    arguments = {item.name for item in operation.inputs if item.place == "query"}
    if not arguments:
        return outer
    kept = [p for p in outer.split(b"&") if unquote_plus(p.partition(b"=")[0].decode("latin-1")) not in arguments]
    own = urlencode(list(_flat([(item, value) for item, value in values if item.place == "query"])))
    return b"&".join(filter(None, [own.encode(), *kept]))


def _body(operation: Operation, values: Values) -> tuple[str, bytes]:
    media_type = operation.media_type
    if any(item.place == "form" for item in operation.inputs):
        if media_type == "multipart/form-data" or any(item.is_file for item in operation.inputs):
            return multipart(_flat(values))
        return "application/x-www-form-urlencoded", urlencode(list(_flat(values))).encode()
    json_type = media_type if is_json(media_type) else "application/json"
    if operation.embeds_body:
        return json_type, dump({item.name: value for item, value in values})
    if not values:
        return "", b""
    value = values[0][1]
    if isinstance(value, Upload):
        return media_type, value.data
    if isinstance(value, str) and not is_json(media_type):
        return media_type, value.encode()
    return json_type, dump(value)


def multipart(fields: Iterable[tuple[str, str | Upload]]) -> tuple[str, bytes]:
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
