"""JSON-RPC envelopes, and the notification that cancels a request."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

from pydantic_core import from_json, to_json

from .codec import JsonObject, TooDeep, dump, load, parse_digits
from .errors import INVALID_PARAMS, INVALID_REQUEST, PARSE_ERROR, McpError, Rejection

RequestId = str | int

CANCEL = "notifications/cancelled"
SERVER_INFO = "io.modelcontextprotocol/serverInfo"
SERVER_INFO_KEY = to_json(SERVER_INFO) + b":"

_BOM = b"\xef\xbb\xbf"
_TYPE_NAMES = {str: "a string", dict: "an object", list: "an array", bool: "true or false"}
_MAX_REASON = 500  # The reason is sent to every worker, and kept until the call ends.


@dataclass(slots=True)
class Envelope:
    """A request (id and method), a notification (no id) or a client's response (no method)."""

    id: RequestId | None
    method: str | None
    params: JsonObject
    """For a response: the whole message."""
    problem: McpError | None = None
    """The error for a malformed message. It is sent only after the endpoint's dependencies, such as auth, pass."""
    read_digits: Callable[[], JsonObject] | None = None
    """Parses the whole message again, with each fraction as its source text."""


@dataclass(slots=True)
class Result:
    """An encoded result. The parts are JSON members without braces, so nothing is encoded twice."""

    members: bytes = b""
    meta: bytes = b""
    type: bytes = b"complete"

    @classmethod
    def of(cls, fields: JsonObject, meta: Any = None, type: bytes = b"complete") -> "Result":
        return cls(dump(fields)[1:-1], dump(dict(meta))[1:-1] if meta else b"", type)


def is_id(value: Any) -> bool:
    return type(value) is int or type(value) is str


def parse(body: bytes, max_depth: int, max_batch: int) -> Envelope | list[Envelope]:
    """Read a request body. A bad one becomes an envelope with a `problem`."""
    try:
        value = load(body.removeprefix(_BOM), max_depth)
    except TooDeep:
        return invalid(None, f"The JSON nests deeper than {max_depth} levels (Limits.max_json_depth).")
    except ValueError as error:
        return Envelope(None, None, {}, Rejection(400, PARSE_ERROR, f"The body is not valid JSON: {error}."))
    if type(value) is not list:
        return envelope(value, partial(parse_digits, body))
    if not 0 < len(value) <= max_batch:
        return invalid(None, f"A batch must hold 1 to {max_batch} messages (Limits.max_batch_size).")
    batch = cache(partial(parse_digits, body))
    return [envelope(item, partial(lambda index: batch()[index], index)) for index, item in enumerate(value)]


def peek(head: bytes) -> tuple[RequestId | None, str | None]:
    """The id and the method of a message, as far as its first bytes hold them."""
    try:
        value = from_json(head.removeprefix(_BOM).rpartition(b",")[0], allow_partial=True)  # Only whole members.
        id_, method = value.get("id"), value.get("method")
    except (ValueError, AttributeError):
        return None, None
    return id_ if is_id(id_) else None, method if type(method) is str else None


def envelope(value: Any, read_digits: Callable[[], JsonObject] | None = None) -> Envelope:
    if type(value) is not dict:
        return invalid(None, "A JSON-RPC message must be an object.")
    id_, method, params = value.get("id"), value.get("method"), value.get("params")
    if id_ is None and "method" not in value and "error" in value and value.get("jsonrpc") == "2.0":
        return Envelope(None, None, value)  # The client's own parse error. A reply to it could start a loop.
    if "id" in value and not is_id(id_):
        return invalid(None, "`id` must be a string or an integer.")
    if value.get("jsonrpc") != "2.0":
        return invalid(id_, '`jsonrpc` must be "2.0".')
    if "method" not in value and id_ is not None and ("result" in value) != ("error" in value):
        return Envelope(id_, None, value)
    if type(method) is not str:
        return invalid(id_, "`method` must be a string.")
    if params is not None and type(params) is not dict:
        return invalid(id_, "`params` must be an object.")
    return Envelope(id_, method, params or {}, None, read_digits)


def invalid(id_: RequestId | None, message: str) -> Envelope:
    return Envelope(id_, None, {}, Rejection(400, INVALID_REQUEST, message))


def optional(params: JsonObject, key: str, kind: type) -> Any:
    """Read a parameter that may be absent or null."""
    value = params.get(key)
    if value is not None and type(value) is not kind:
        raise McpError(INVALID_PARAMS, f"`{key}` must be {_TYPE_NAMES[kind]}.")
    return value


def required(params: JsonObject, key: str, kind: type) -> Any:
    value = params.get(key)
    if type(value) is not kind:
        raise McpError(INVALID_PARAMS, f"`{key}` is required and must be {_TYPE_NAMES[kind]}.")
    return value


def result_message(id_: RequestId | None, result: Result, server_info: bytes | None) -> bytes:
    """Encode a success. `server_info` is the `_meta` member that stateless revisions add, or None for others."""
    members, meta = result.members, result.meta
    if server_info is None:
        tail = b'"_meta":{%b}' % meta if meta else b""
    else:
        if SERVER_INFO_KEY not in meta:
            meta = b"%b,%b" % (meta, server_info) if meta else server_info
        tail = b'"resultType":"%b","_meta":{%b}' % (result.type, meta)
    comma = b"," if members and tail else b""
    return b'{"jsonrpc":"2.0","id":%b,"result":{%b%b%b}}' % (to_json(id_), members, comma, tail)


def error_object(error: McpError) -> JsonObject:
    fields = {"code": error.code, "message": error.message}
    return fields if error.data is None else {**fields, "data": error.data}


def error_message(id_: RequestId | None, error: McpError) -> bytes:
    return dump({"jsonrpc": "2.0", **({} if id_ is None else {"id": id_}), "error": error_object(error)})


def notification(method: str, params: JsonObject) -> bytes:
    return dump({"jsonrpc": "2.0", "method": method, **({"params": params} if params else {})})


def write_cancel(request_id: RequestId) -> bytes:
    return notification(CANCEL, {"requestId": request_id})


def read_cancel(method: str | None, params: JsonObject) -> tuple[RequestId, str | None] | None:
    """The id of the request to cancel, and the reason. None if the notification is not a well-formed cancel."""
    if method != CANCEL or not is_id(params.get("requestId")):
        return None
    reason = params.get("reason")
    return params["requestId"], reason[:_MAX_REASON] if type(reason) is str else None
