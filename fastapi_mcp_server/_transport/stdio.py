"""The stdio transport. Each line becomes a request to the app's own endpoint, which does all of the protocol."""

import asyncio
import re
from collections.abc import Callable, Coroutine, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from .._call.call import TRANSPORT_KEY
from .._call.cancelation import Reason
from .._call.responses import detail_of
from .._call.runtime import MountedEndpoint
from .._call.server import Server
from .._log import logger
from .._protocol import jsonrpc
from .._protocol.client import VERSION_KEY
from .._protocol.codec import JsonObject, TooDeep, dump, one_line, parse
from .._protocol.content import compact
from .._protocol.errors import HEADER_MISMATCH, INVALID_PARAMS, INVALID_REQUEST, McpError, unavailable
from .._protocol.jsonrpc import CANCEL, Envelope, RequestId, read_cancel, write_cancel
from .._protocol.param_headers import Mirrors, encode_value, mirrored_headers
from .._protocol.versions import HANDSHAKE
from .in_process import JSON_RPC_HEADERS, HttpExchange, SseReader
from .pipes import LineWriter, LongLine, read_lines

_MAX_OTHERS = 64  # Messages in flight that are not requests. They end soon, so reading waits for them.
_POLL_INTERVAL = 0.05
_HANDSHAKE_WAIT = 1.0
_REOPEN_DELAY = 1.0
_TEARDOWN_TIMEOUT = 10.0
_LAST_ID = re.compile(rb',\s*"id"\s*:\s*(-?[0-9]{1,32}|"[^"\\]*")\s*(,\s*"jsonrpc"\s*:\s*"2\.0"\s*)?}\s*$')
_MAX_REFUSAL = 64 * 1024


@dataclass(eq=False)
class _Relay:
    """One line of input, while the endpoint serves it."""

    exchange: HttpExchange
    ids: list[RequestId] = field(default_factory=list)
    """The ids of the line's requests: none for a notification, and several for a batch."""
    method: str | None = None
    is_batch: bool = False
    is_invalid: bool = False
    canceled: bool = False


class StdioBridge:
    """One client's connection to one endpoint of an app whose lifespan is running."""

    def __init__(
        self,
        app: ASGIApp,
        state: Mapping[str, Any],
        url: str,
        headers: Mapping[str, str],
        server: Server,
        locate: Callable[[], MountedEndpoint],
        descriptors: tuple[int, int],
    ) -> None:
        self._app = app
        self._state = state
        self._url = url
        self._headers = headers
        self._server = server
        self._locate = locate
        self._endpoint = locate()
        self._input = descriptors[0]
        self._writer = LineWriter(descriptors[1], self.stop)
        self._session: dict[str, str] = {}
        self._requests: dict[asyncio.Task[None], _Relay] = {}
        self._others: dict[asyncio.Task[None], _Relay] = {}
        self._spawned: set[asyncio.Task[None]] = set()
        self._listener: asyncio.Task[None] | None = None
        self._stopped: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    def stop(self) -> None:
        """End without waiting for calls to finish."""
        if not self._stopped.done():
            self._stopped.set_result(None)

    async def serve(self, grace: float) -> None:
        """Serve until `stop`, or until the input ends and calls have had `grace` seconds to finish."""
        reader = asyncio.ensure_future(self._read())
        try:
            await asyncio.wait([reader, self._stopped], return_when=asyncio.FIRST_COMPLETED)
            if reader.done():
                reader.result()
        finally:
            reader.cancel()
            await self._close(grace)

    async def _read(self) -> None:
        limits = self._server.settings.limits
        async for line in read_lines(self._input, limits.max_body_bytes):
            if isinstance(line, LongLine):
                message = f"The line is longer than {limits.max_body_bytes} bytes (Limits.max_body_bytes)."
                await self._refuse(_request_id(line), McpError(INVALID_REQUEST, message))
            else:
                await self._take(line, jsonrpc.parse(line, limits.max_json_depth, limits.max_batch_size))

    async def _take(self, line: bytes, parsed: Envelope | list[Envelope]) -> None:
        limits, single = self._server.settings.limits, None if isinstance(parsed, list) else parsed
        cancel = read_cancel(single.method, single.params) if single and single.id is None else None
        if cancel and self._cancel(*cancel):
            return
        members = parsed if isinstance(parsed, list) else [parsed]
        ids = [item.id for item in members if item.id is not None and (item.method is not None or item.problem)]
        most = limits.max_running_calls + limits.max_waiting_calls + limits.max_subscriptions_per_caller
        if ids and len(self._requests) >= most:
            for id_ in ids:
                await self._refuse(id_, unavailable(f"{most} requests are in flight. Try again when one has ended."))
            return
        while not ids and len(self._others) >= _MAX_OTHERS:
            await asyncio.wait(self._others, return_when=asyncio.FIRST_COMPLETED)
        exchange = self._open("POST", self._headers_for(single), line)
        method, is_invalid = single.method if single else None, any(item.problem for item in members)
        relay = _Relay(exchange, ids, method, is_batch=single is None, is_invalid=is_invalid)
        task = self._launch(relay)
        if ids and relay.method == "initialize":
            await self._begin_session(exchange, task)

    def _open(self, method: str, headers: Mapping[str, str], body: bytes = b"") -> HttpExchange:
        headers = {**self._headers, **JSON_RPC_HEADERS, **headers}
        return HttpExchange(self._enter, self._state, method, self._url, headers, body)

    async def _enter(self, scope: Scope, receive: Receive, send: Send) -> None:
        scope[TRANSPORT_KEY] = "pipe"
        await self._app(scope, receive, send)

    def _launch(self, relay: _Relay) -> asyncio.Task[None]:
        group = self._requests if relay.ids else self._others
        task = asyncio.ensure_future(self._follow(relay))
        group[task] = relay
        task.add_done_callback(group.pop)
        return task

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        self._spawned.add(task := asyncio.ensure_future(work))
        task.add_done_callback(self._spawned.discard)
        return task

    def _headers_for(self, message: Envelope | None) -> dict[str, str]:
        if message is None or message.method is None:
            return self._session
        meta = message.params.get("_meta")
        claimed = meta.get(VERSION_KEY) if isinstance(meta, dict) else None
        if not isinstance(claimed, str):
            return {} if message.method == "initialize" else self._session
        version = {"mcp-protocol-version": encode_value(claimed)}
        if claimed in HANDSHAKE:
            return {**self._session, **version}
        return {**version, **mirrored_headers(message.method, message.params, self._mirrors(message))}

    def _mirrors(self, request: Envelope) -> Mirrors:
        name = request.params.get("name")
        if request.method != "tools/call" or not isinstance(name, str):
            return {}
        if not self._endpoint.inclusion.is_current:
            self._endpoint = self._locate()
        tool = self._server.catalog.members["tool"].get(name)
        try:
            return tool.plan(self._endpoint.graph_context).mirrors if tool else {}
        except (TypeError, ValueError):
            return {}  # A faulty tool that was added at run time. The endpoint reports it.

    async def _begin_session(self, handshake: HttpExchange, relaying: asyncio.Task[None]) -> None:
        """Relay `initialize` and keep its session id. Input is not read meanwhile, as later requests need the id."""
        await handshake.started()
        if (session_id := handshake.headers.get("mcp-session-id")) is None:
            return
        self._session = {"mcp-session-id": session_id}
        await asyncio.wait([relaying], timeout=_HANDSHAKE_WAIT)  # So that no change is announced before the reply.
        if self._listener is not None:
            self._listener.cancel()
        if self._server.settings.subscriptions:
            stream = self._open("GET", self._session)
            self._listener = self._spawn(self._listen(stream))
            await stream.started()

    async def _listen(self, stream: HttpExchange) -> None:
        """Relay the session's change notifications, and reopen their stream when it ends: a stdio client cannot."""
        try:
            while True:
                await asyncio.wait([self._launch(_Relay(stream))])
                if stream.status not in (200, 429, 503):
                    return
                await asyncio.sleep(_REOPEN_DELAY)
                stream = self._open("GET", self._session)
        finally:
            stream.disconnect()

    def _cancel(self, target: RequestId, reason: str | None) -> bool:
        """Cancel a request. Returns False if it is unknown or in a batch; the endpoint then gets the cancel."""
        found = [relay for relay in self._requests.values() if relay.ids == [target] and not relay.is_batch]
        for relay in found:
            if not relay.canceled:
                relay.canceled = True
                self._spawn(self._interrupt(relay, "canceled", reason))
        return bool(found)

    async def _interrupt(self, relay: _Relay, reason: Reason, message: str | None = None) -> None:
        """Cancel the call directly. A disconnect would give the wrong reason, and would not stop a 2025 call."""
        while not relay.exchange.task.done():  # The call may not have got through the middleware yet.
            for call in list(self._server.calls):
                if relay.exchange.made(call.scope):
                    call.cancelation.cancel(reason, message)
            await asyncio.wait([relay.exchange.task], timeout=_POLL_INTERVAL)

    async def _follow(self, relay: _Relay) -> None:
        exchange = relay.exchange
        try:
            await exchange.started()
            is_stream = exchange.headers.get("content-type", "").startswith("text/event-stream")
            await (self._relay_stream(relay) if is_stream and exchange.status == 200 else self._relay_body(relay))
        finally:
            exchange.disconnect()
        try:
            await exchange.task  # Teardown and background tasks.
        except Exception:
            logger.exception("The app failed while it served a message.")

    async def _relay_stream(self, relay: _Relay) -> None:
        answered, events = False, SseReader()
        while (chunk := await relay.exchange.read()) is not None:
            for text in events.feed(chunk):
                if (message := _as_message(text)) is not None:
                    method = message.get("method") if isinstance(message, dict) else None
                    answered = answered or method is None
                    if not relay.canceled or method == CANCEL:  # A cancel from the server withdraws an open question.
                        await self._write(text)
        if relay.canceled:
            return
        if relay.method == "subscriptions/listen" and relay.ids:  # Over stdio, only a cancel can show its end.
            await self._write(write_cancel(relay.ids[0]))
        elif not answered and not relay.is_batch:
            for id_ in relay.ids:
                await self._refuse(id_, _refusal(relay.exchange, b""))

    async def _relay_body(self, relay: _Relay) -> None:
        exchange = relay.exchange
        body = await _whole_body(exchange)
        if relay.canceled:
            return
        if exchange.status == 200 and _as_message(body) and (relay.ids or relay.is_invalid):
            await self._write(body)
        elif relay.ids:
            for id_ in relay.ids:
                await self._refuse(id_, _refusal(exchange, body))
        elif relay.is_invalid:
            await self._refuse(None, _refusal(exchange, body))
        elif exchange.status >= 300:  # JSON-RPC has no reply to a notification.
            logger.warning("A message that takes no reply was refused: %r", _refusal(exchange, body).message)

    async def _refuse(self, id_: RequestId | None, error: McpError) -> None:
        await self._write(dump({"jsonrpc": "2.0", "id": id_, "error": jsonrpc.error_object(error)}))

    async def _write(self, message: bytes) -> None:
        # In valid JSON a raw line break can only be white space.
        await self._writer.write(one_line(message).translate(None, b"\r\n"))

    async def _close(self, grace: float) -> None:
        loop = asyncio.get_running_loop()
        if self._listener is not None:
            self._listener.cancel()
        deadline = loop.time() + grace
        while (relays := self._requests | self._others) and loop.time() < deadline and not self._stopped.done():
            self._server.shutdown.begin()  # Subscriptions and open questions would wait for nothing.
            await asyncio.wait(relays, timeout=_POLL_INTERVAL)
        for relay in relays.values():
            self._spawn(self._interrupt(relay, "shutdown"))
        if relays and (stuck := (await asyncio.wait(relays, timeout=_TEARDOWN_TIMEOUT))[1]):
            logger.warning("%d calls had not ended %g s after they were canceled.", len(stuck), _TEARDOWN_TIMEOUT)
            for task in stuck:
                task.cancel()
                relays[task].exchange.task.cancel()
        for task in self._spawned:
            task.cancel()


def _request_id(line: LongLine) -> RequestId | None:
    """The id of a request that was too long to keep, if one of its ends shows it."""
    id_, method = jsonrpc.peek(line.head)
    if id_ is None and (last := _LAST_ID.search(line.tail)):
        with suppress(ValueError):
            id_ = parse(last[1])
    return None if method is None else id_


async def _whole_body(exchange: HttpExchange) -> bytes:
    """The response's body. Of one that is not JSON only the start is read, to quote in an error."""
    is_json = exchange.headers.get("content-type", "").startswith("application/json")
    body = bytearray()
    while (is_json or len(body) < _MAX_REFUSAL) and (chunk := await exchange.read()) is not None:
        body += chunk
    return bytes(body)


def _as_message(text: bytes) -> JsonObject | list[JsonObject] | None:
    """The parsed JSON-RPC message, or None. Middleware and exception handlers can send anything."""
    try:
        value: JsonObject | list[JsonObject] = parse(text)
    except TooDeep:
        start, found, _ = text.partition(b',"result":')  # Only the endpoint's own results nest this deep.
        return _as_message(start + b"}") if found else None
    except ValueError:
        return None
    items: list[Any] = value if isinstance(value, list) else [value]
    return value if items and all(isinstance(item, dict) and item.get("jsonrpc") == "2.0" for item in items) else None


def _refusal(exchange: HttpExchange, body: bytes) -> McpError:
    """The JSON-RPC error to send for an HTTP response that holds no answer, such as a 401."""
    message, headers = _as_message(body), exchange.headers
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
