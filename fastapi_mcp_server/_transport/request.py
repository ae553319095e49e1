"""Reading an HTTP request: its headers, its body, and what they say of the revision and the client."""

import asyncio
import re
from collections.abc import AsyncIterator
from functools import lru_cache
from typing import Any

from anyio.lowlevel import checkpoint_if_cancelled
from starlette.types import Scope

from .._call.call import ClientMessage
from .._call.capacity import FairSemaphore
from .._protocol import client
from .._protocol.codec import JsonObject
from .._protocol.errors import (
    INVALID_PARAMS,
    INVALID_REQUEST,
    TIMED_OUT,
    UNSUPPORTED_VERSION,
    Rejection,
    quote,
    unavailable,
)
from .._protocol.jsonrpc import Envelope, is_id
from .._protocol.param_headers import Headers, check_header, mismatch
from .._protocol.versions import BY_NAME, HANDSHAKE, STATELESS, ProtocolVersion, newest_first
from .._settings import Limits
from .._timeouts import within

Versions = frozenset[ProtocolVersion]

_NAMED_BY = {"tools/call": "name", "prompts/get": "name", "resources/read": "uri"}
_STATELESS_METHODS = ("server/discover", "subscriptions/listen")
_MAX_CACHED_HEADER = 256
_HEAD = 1024  # Enough for a message's id and method, where they come before its parameters.
_PLAIN = re.compile(r"[A-Za-z0-9_./-]+")  # A value that a header holds as it is, with no encoding to undo.


def read_headers(scope: Scope) -> Headers:
    """The headers by name. A repeated header's values are joined, so that a right copy cannot hide a wrong one."""
    pairs = scope["headers"]
    headers = dict(pairs)
    if len(headers) < len(pairs):
        grouped: dict[bytes, list[bytes]] = {}
        for name, value in pairs:
            grouped.setdefault(name, []).append(value)
        return {name: b", ".join(values) for name, values in grouped.items()}
    return headers


def accepted(headers: Headers) -> tuple[bool, bool]:
    """Whether the client takes JSON, and whether it takes an event stream."""
    accept = headers.get(b"accept") or b"*/*"
    return _accepted(accept) if len(accept) <= _MAX_CACHED_HEADER else _accepted.__wrapped__(accept)


@lru_cache(maxsize=64)
def _accepted(accept: bytes) -> tuple[bool, bool]:
    ranges = {}
    for item in accept.lower().replace(b" ", b"").replace(b"\t", b"").split(b","):
        kind, *parameters = item.split(b";")
        ranges[kind] = not any(part.startswith(b"q=0") and not part[3:].strip(b".0") for part in parameters)

    def takes(*specific_first: bytes) -> bool:
        return next((ranges[kind] for kind in (*specific_first, b"*/*") if kind in ranges), False)

    return takes(b"application/json", b"application/*"), takes(b"text/event-stream", b"text/*")


def media_problem(headers: Headers, accepts: tuple[bool, bool]) -> Rejection | None:
    kind = headers.get(b"content-type", b"")
    if kind != b"application/json" and kind.partition(b";")[0].strip().lower() != b"application/json":
        return Rejection(415, INVALID_REQUEST, "Send `Content-Type: application/json`.")
    if accepts == (False, False):
        return Rejection(406, INVALID_REQUEST, "Send `Accept: application/json, text/event-stream`.")
    return None


class Body:
    """A request's body. A large one is read in two steps, and holds a share of `Limits.max_total_body_bytes`."""

    is_complete = False
    owner = ""
    """The caller, once known."""
    _shareholder = ""
    _size = _share = 0

    def __init__(self, chunks: AsyncIterator[bytes], headers: Headers, limits: Limits, shares: FairSemaphore) -> None:
        declared = headers.get(b"content-length", b"")
        self._declared = int(declared[:20]) if declared.isdigit() else 0
        self._chunks, self._limits, self._shares = chunks, limits, shares
        self._parts: list[bytes] = []

    async def begin(self) -> bool:
        """Read the body unless it is large. Returns whether it is."""
        self._check_size(self._declared)
        await self._read_past(min(self._limits.large_body_bytes, self._limits.max_body_bytes))
        return not self.is_complete

    def head(self) -> bytes:
        """The first bytes of a large body."""
        return b"".join(part[:_HEAD] for part in self._parts[:_HEAD])[:_HEAD]

    async def read(self) -> bytes:
        """The whole body."""
        if not self.is_complete:
            await checkpoint_if_cancelled()  # `Request.is_disconnected` cancels a read, which would end the stream.
            await self._read_rest()
        if len(self._parts) != 1:
            self._parts = [b"".join(self._parts)]
        return self._parts[0]

    def close(self) -> None:
        """Free the body now. A reference cycle in a dependency could otherwise keep it until a garbage collection."""
        self._parts, self.is_complete = [], True
        if self._share:
            self._shares.release(self._shareholder, self._share)
            self._share = 0

    async def _read_rest(self) -> None:
        # The whole share is taken first. Bodies that each held a part of theirs could wait for each other forever.
        most = self._declared if self._declared >= self._size else self._limits.max_body_bytes
        if not self._share:
            try:
                async with asyncio.timeout(self._limits.call_timeout):
                    await self._shares.acquire(self.owner, most)
            except TimeoutError:
                raise unavailable("Other large bodies leave no room (Limits.max_total_body_bytes).") from None
            self._share, self._shareholder = most, self.owner
        await self._read_past(self._limits.max_body_bytes)
        if self._size < self._share:
            self._shares.release(self._shareholder, self._share - self._size)
            self._share = self._size

    async def _read_past(self, size: int) -> None:
        """Read to the end, or until more than `size` bytes have arrived."""
        try:
            await within(self._limits.call_timeout, self._collect(size))
        except TimeoutError:
            message = f"The body did not arrive within {self._limits.call_timeout:g} s (Limits.call_timeout)."
            raise Rejection(408, TIMED_OUT, message) from None
        self._check_size(self._size)
        self.is_complete = self._size <= size

    async def _collect(self, size: int) -> None:
        while self._size <= size and (chunk := await anext(self._chunks, None)) is not None:
            self._size += len(chunk)
            self._parts += [chunk] if chunk else []

    def _check_size(self, size: int) -> None:
        if size > (limit := self._limits.max_body_bytes):
            raise Rejection(413, INVALID_REQUEST, f"The body is larger than {limit} bytes (Limits.max_body_bytes).")


def read_message(envelope: Envelope, scope: Scope, headers: Headers, versions: Versions) -> ClientMessage:
    """The message with its revision and client. A faulty one keeps what was read before the fault, for its reply."""
    found: dict[str, Any] = {
        "meta": {},
        "capabilities": {},
        "error": envelope.problem,
        "read_digits": envelope.read_digits,
    }
    if envelope.problem is None:
        try:
            _negotiate(envelope, headers, versions, found)
        except Rejection as rejection:
            found["error"] = rejection
    return ClientMessage(envelope.id, envelope.method, envelope.params, dict(scope), headers, **found)


def _negotiate(envelope: Envelope, headers: Headers, versions: Versions, found: dict[str, Any]) -> None:
    method, params = envelope.method, envelope.params
    is_request = method is not None and envelope.id is not None
    if method and (meta := params.get("_meta")) is not None:
        if type(meta) is not dict:
            raise Rejection(400, INVALID_PARAMS, "`_meta` must be an object.")
        if meta.get("progressToken") is not None and not is_id(meta["progressToken"]):
            raise Rejection(400, INVALID_PARAMS, "`_meta.progressToken` must be a string or an integer.")
        found["meta"] = meta
    raw = headers.get(b"mcp-protocol-version")
    header = None if raw is None else raw.decode("latin-1").strip()
    claimed = found["meta"].get(client.VERSION_KEY)
    looks_stateless = not header and (method in _STATELESS_METHODS or client.CAPABILITIES_KEY in found["meta"])
    if method == "initialize" and claimed is None:
        found["version"] = _counter_offer(params.get("protocolVersion"), versions)
        for name, key in (("capabilities", "capabilities"), ("client_info", "clientInfo")):
            found[name] = params[key] if type(params.get(key)) is dict else {}
    elif is_request and claimed is None and (header in STATELESS or looks_stateless):
        raise _missing(client.VERSION_KEY)
    elif is_request and claimed is not None and claimed != header:
        raise mismatch("MCP-Protocol-Version " + ("is missing" if header is None else "differs from the body"))
    elif header in STATELESS:
        found["version"] = _supported(header, versions)
        if is_request:
            _read_stateless(found["meta"], found)
    else:
        _read_session(method, header, headers.get(b"mcp-session-id"), versions, found)
    if method is not None:
        is_required = is_request and found["version"] in STATELESS
        _check_repeated(headers, b"mcp-method", method, is_required)
        if (field := _NAMED_BY.get(method)) and type(params.get(field)) is str:
            _check_repeated(headers, b"mcp-name", params[field], is_required)


def _check_repeated(headers: Headers, name: bytes, value: str, is_required: bool) -> None:
    """Refuse a header that differs from the body's value. Most values need no decoding to compare."""
    if not (_PLAIN.fullmatch(value) and headers.get(name) == value.encode()):
        check_header(headers, name, value, required=is_required)


def _read_stateless(meta: JsonObject, found: dict[str, Any]) -> None:
    capabilities, info = meta.get(client.CAPABILITIES_KEY), meta.get(client.INFO_KEY)
    if type(capabilities) is not dict:
        raise _missing(client.CAPABILITIES_KEY)
    found["capabilities"], found["client_info"] = capabilities, info if type(info) is dict else None
    if (level := meta.get(client.LOG_LEVEL_KEY)) is not None:
        if level not in client.LOG_LEVELS:
            raise Rejection(400, INVALID_PARAMS, f"The log level must be one of {', '.join(client.LOG_LEVELS)}.")
        found["log_level"] = level


def _read_session(
    method: str | None, header: str | None, session_id: bytes | None, versions: Versions, found: dict[str, Any]
) -> None:
    session = None
    if header:
        found["version"] = _supported(header, versions)
    if session_id and not versions.isdisjoint(HANDSHAKE):
        session = client.parse_session_id(session_id)
        if session is None or session.version not in HANDSHAKE:
            raise client.unknown_session()
        found.update(session=session, capabilities=session.capabilities, client_info=session.info)
    if not header:
        found["version"] = _supported(session.version, versions) if session else _assumed(method, versions)
    found["log_level"] = "info"


def _assumed(method: str | None, versions: Versions) -> ProtocolVersion:
    """The revision of a message that names none."""
    if ProtocolVersion.V2025_03_26 in versions:
        return ProtocolVersion.V2025_03_26
    if method == "ping" and (offered := versions & HANDSHAKE):  # It may come before `initialize`.
        return newest_first(offered)[0]
    raise mismatch(f"MCP-Protocol-Version is missing. This server speaks {', '.join(newest_first(versions))}")


def _counter_offer(asked: object, versions: Versions) -> ProtocolVersion:
    offered = versions & HANDSHAKE
    if isinstance(asked, str) and asked in offered:
        return BY_NAME[asked]
    if not offered:
        raise _unsupported(str(asked), versions)
    return newest_first(offered)[0]


def _supported(name: str, versions: Versions) -> ProtocolVersion:
    if name not in versions:
        raise _unsupported(name, versions)
    return BY_NAME[name]


def _unsupported(name: str, versions: Versions) -> Rejection:
    supported = newest_first(versions)
    message = f"Unsupported protocol version {quote(str(name))}. This server speaks {', '.join(supported)}."
    return Rejection(400, UNSUPPORTED_VERSION, message, {"supported": supported, "requested": name[:64]})


def _missing(key: str) -> Rejection:
    return Rejection(400, INVALID_PARAMS, f"`params._meta` must hold `{key}`.")
