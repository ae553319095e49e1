"""For stdio: the messages that an HTTP response holds, and the id of a line that was too long."""

import re
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any

from pydantic_core import from_json
from starlette.responses import Response

from .._call.responses import detail_of
from .._protocol.codec import JsonObject, TooDeep, parse
from .._protocol.content import compact
from .._protocol.errors import HEADER_MISMATCH, INVALID_PARAMS, McpError
from .._protocol.jsonrpc import RequestId, is_id
from .._protocol.sse import SseReader
from .in_process import HttpExchange
from .pipes import LongLine

_LAST_ID = re.compile(rb',\s*"id"\s*:\s*(-?[0-9]{1,32}|"[^"\\]*")\s*(,\s*"jsonrpc"\s*:\s*"2\.0"\s*)?}\s*$')
_MAX_REFUSAL = 64 * 1024


def request_id(line: LongLine) -> RequestId | None:
    """The id of a request that was too long to keep, if one of its ends shows it."""
    with suppress(ValueError):
        start = from_json(line.head.rpartition(b",")[0], allow_partial=True)
        if isinstance(start, dict) and "method" in start:
            found = start.get("id")
            if found is None and (last := _LAST_ID.search(line.tail)):
                found = from_json(last[1])
            return found if is_id(found) else None
    return None


def is_stream(exchange: HttpExchange) -> bool:
    return exchange.status == 200 and exchange.headers.get("content-type", "").startswith("text/event-stream")


async def events(exchange: HttpExchange) -> AsyncIterator[bytes]:
    """The data of each event in a stream."""
    reader = SseReader()
    while (chunk := await exchange.read()) is not None:
        for data in reader.feed(chunk):
            yield data


async def whole_body(exchange: HttpExchange) -> bytes:
    """The response's body. Of one that is not JSON only the start is read, to quote in an error."""
    is_json = exchange.headers.get("content-type", "").startswith("application/json")
    body = bytearray()
    while (is_json or len(body) < _MAX_REFUSAL) and (chunk := await exchange.read()) is not None:
        body += chunk
    return bytes(body)


def as_message(text: bytes) -> JsonObject | list[JsonObject] | None:
    """The parsed JSON-RPC message, or None. Middleware and exception handlers can send anything."""
    try:
        value: JsonObject | list[JsonObject] = parse(text)
    except TooDeep:
        return _outline(text)  # Only the endpoint's own results nest this deep.
    except ValueError:
        return None
    items: list[Any] = value if isinstance(value, list) else [value]
    return value if items and all(isinstance(item, dict) and item.get("jsonrpc") == "2.0" for item in items) else None


def _outline(text: bytes) -> JsonObject | None:
    start, found, _ = text.partition(b',"result":')
    outline = as_message(start + b"}") if found else None
    return outline if isinstance(outline, dict) else None


def refusal(exchange: HttpExchange, body: bytes) -> McpError:
    """The JSON-RPC error to send for an HTTP response that holds no answer, such as a 401."""
    message, headers = as_message(body), exchange.headers
    error = message.get("error") if isinstance(message, dict) else None
    if isinstance(error, dict) and type(error.get("code")) is int:
        if error["code"] == HEADER_MISMATCH:  # The headers were made from the body, so the fault is the body's.
            reason = "The protocol version, the method or a mirrored argument is missing or of the wrong kind."
            return McpError(INVALID_PARAMS, f"{reason} {error.get('message')}")
        return McpError(error["code"], str(error.get("message")), error.get("data"))
    if exchange.status < 300:
        return McpError(500, "The server ended the request without an answer.")
    wait = headers.get("retry-after", "")
    data = compact(wwwAuthenticate=headers.get("www-authenticate"), retryAfter=int(wait) if wait.isdecimal() else None)
    return McpError(exchange.status, detail_of(Response(body, exchange.status, headers)), data or None)
