"""Reading HTTP responses that handlers return and exception handlers give."""

import asyncio
import json
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from starlette.background import BackgroundTasks
from starlette.datastructures import Headers
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope

from .._protocol.errors import ToolError
from .._schema.arguments import InvalidArguments, dotted
from .._schema.results import ATTACHMENT, InvalidResult, ResponseBody
from .call import Call
from .threads import extra_thread

_MAX_DETAIL = 8192
_LINK, _RELATION = re.compile(r"<([^<>]*)>([^<]*)"), re.compile(r'\brel\s*=\s*("[^"]*"|\w+)')
_PAGES = ("next", "prev", "previous", "first", "last")
_TEXT_TYPES = ("application/json", "application/xml", "application/x-ndjson", "application/jsonl", "application/yaml")


class ResponseError(ToolError):
    """A response whose status is not success."""

    def __init__(self, response: Response) -> None:
        super().__init__(detail_of(response))
        self.response = response


class _TooLarge(BaseException):
    """Stops a response at the size limit. Not an `Exception`, so that the app does not log it as its own failure."""


def too_large(limit: int) -> InvalidResult:
    return InvalidResult(f"the response is larger than {limit} bytes (Limits.max_body_bytes)")


async def _never() -> Message:
    return await asyncio.get_running_loop().create_future()  # type: ignore[no-any-return]


async def capture(app: ASGIApp, scope: Scope, limit: int, receive: Receive = _never) -> Response:
    """Run an ASGI app or response to its end, and keep what it sends."""
    captured = Response(status_code=500)
    body = bytearray()

    async def send(message: Message) -> None:
        if message["type"] == "http.response.start":
            captured.status_code, captured.raw_headers = message["status"], list(message.get("headers", ()))
        elif message["type"] == "http.response.body":
            body.extend(message.get("body", b""))
            if len(body) > limit:
                raise _TooLarge
            if message.get("more_body"):
                await asyncio.sleep(0)  # A stream that never waits can still be canceled.

    cut = False
    try:
        await app(scope, receive, send)
    except* _TooLarge:
        cut = True
    if cut or len(body) > limit:
        raise too_large(limit)
    captured.body = bytes(body)
    return captured


async def read_returned(call: Call, response: Response) -> ResponseBody:
    """The content of a `Response` that a handler returned. Its background task joins the call's."""
    solver = call.solver
    if response.background is not None and response.background is not solver.background:
        solver.background = solver.background or BackgroundTasks()
        solver.background.tasks.append(response.background)
    if not hasattr(response, "body"):
        response.background = None
        # Without the caller's headers and the server's extensions, a file is sent whole and as bytes.
        scope = {"type": "http", "method": "GET", "headers": [], "asgi": {"spec_version": "2.4"}}
        with extra_thread():  # Starlette reads files and `def` generators in the shared pool.
            response = await capture(response, scope, call.limits.max_body_bytes)
    return _body_of(response)


def _body_of(response: Response) -> ResponseBody:
    """The content of a complete response. Raises `ResponseError` unless it is a success."""
    if not 200 <= response.status_code < 300:
        raise ResponseError(response)
    kind, _, parameters = response.headers.get("content-type", "").lower().partition(";")
    kind = kind.strip()
    data: str | bytes = bytes(response.body)
    if kind.startswith("text/") or kind in _TEXT_TYPES or kind.endswith(("+json", "+xml")):
        charset = parameters.partition("charset=")[2].split(";")[0].strip(' "') or "utf-8"
        try:
            data = bytes(response.body).decode(charset)
        except (UnicodeError, LookupError):
            data = bytes(response.body)
    elif not kind and b"\0" not in response.body:
        with suppress(UnicodeError):
            data = bytes(response.body).decode()
    return ResponseBody(ATTACHMENT, data, mime_type=kind or None, links=_links(response.headers))


def _links(headers: Headers) -> dict[str, str]:
    links = {"location": headers["location"]} if "location" in headers else {}
    for url, parameters in _LINK.findall(",".join(headers.getlist("link"))):
        relations = _RELATION.search(parameters.lower())
        links |= {name: url for name in _PAGES if relations and name in relations[1].strip('"').split()}
    return {name: url for name, url in links.items() if len(url) <= _MAX_DETAIL}


def detail_of(response: Response) -> str:
    """What an error response says, for a model to read."""
    if 300 <= response.status_code < 400 and (location := response.headers.get("location")):
        return f"The response is a redirect (HTTP {response.status_code}) to {location[:_MAX_DETAIL]}, not followed."
    body = bytes(getattr(response, "body", b""))
    if "html" in response.headers.get("content-type", ""):
        body = b""
    text = body.decode(errors="replace")
    try:
        parsed: Any = json.loads(text)
        detail = parsed["detail"] if isinstance(parsed, dict) and parsed.keys() == {"detail"} else parsed
        if isinstance(detail, list) and detail and all(map(_is_validation_error, detail)):
            detail = str(invalid_request(detail))
        text = detail if isinstance(detail, str) else json.dumps(detail, ensure_ascii=False)
    except (ValueError, RecursionError):
        pass
    return text[:_MAX_DETAIL] or f"The request failed with HTTP status {response.status_code}."


def invalid_request(errors: Iterable[Any], note: str = "") -> InvalidArguments:
    """FastAPI's validation errors without their values, which can be headers and cookies that no model may see."""
    return InvalidArguments(f"{dotted(item['loc'])}: {item['msg']}{note}" for item in errors)


def _is_validation_error(item: Any) -> bool:
    steps = item.get("loc") if isinstance(item, dict) and "msg" in item else None
    return isinstance(steps, list) and all(isinstance(step, str | int) for step in steps)
