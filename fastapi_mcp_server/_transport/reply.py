"""One HTTP response. It is JSON unless a message comes before the result, or the result is long in coming."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress

from starlette.responses import Response
from starlette.types import Message, Receive, Scope, Send

from .._call.call import Call, Outcome, Phase
from .._call.cancelation import Canceled
from .._call.responses import detail_of
from .._call.serve import fail
from .._log import logger
from .._protocol import jsonrpc
from .._protocol.codec import one_line
from .._protocol.errors import McpError, Rejection
from .._protocol.jsonrpc import Result
from .._settings import Limits
from .origin import RawHeaders
from .request import Body

_PIECE = 256 * 1024  # Bytes per write. A server buffers a whole write, so a large one would hide a stalled client.
_SHORT = 0.1  # Seconds before a task starts to watch the connection. Most calls end sooner and need none.
_POLL = 0.02
_EARLY = 0.001  # A timer can fire this much before its time.
_GRACE = 1.0  # How long the reply to a canceled call waits for its handler to stop and its dependencies to close.
_CLIENT_LEFT = 499  # As nginx logs it.
_STREAM_HEADERS = [
    (b"content-type", b"text/event-stream"),
    (b"cache-control", b"no-store, no-transform"),
    (b"x-accel-buffering", b"no"),
]
_OWN_HEADERS = (b"content-type", b"content-length")


def _event(message: bytes | None = None) -> bytes:
    """One server-sent event, or a keep-alive comment if there is no message."""
    from sse_starlette import ServerSentEvent  # Late, because this imports all of uvicorn.

    if message is None:
        return ServerSentEvent(comment="keep-alive", sep="\n").encode()
    return ServerSentEvent(one_line(message).decode(), event="message", sep="\n").encode()


def encode(call: Call, reply: Result | McpError | Response) -> bytes:
    message = call.message
    if isinstance(reply, Result):
        return jsonrpc.result_message(message.id, reply, call.endpoint.brief_info if message.stateless else None)
    if isinstance(reply, Response):  # The HTTP status has already been sent, so this one becomes the error's code.
        challenge = reply.headers.get("www-authenticate")
        reply = McpError(reply.status_code, detail_of(reply), challenge and {"wwwAuthenticate": challenge})
    return jsonrpc.error_message(message.id if message.method or message.error else None, reply)


class Reply:
    def __init__(
        self, receive: Receive, send: Send, limits: Limits, accepts: tuple[bool, bool], headers: RawHeaders
    ) -> None:
        self._receive = receive
        self._send = send
        self._limits = limits
        self._takes_json, self.can_stream = accepts
        self.headers = headers
        self.call: Call | None = None
        self.is_batch = False
        self.body: Body | None = None
        self.lost = False
        """The client has gone, or has stopped reading."""
        self.write_failed = False
        self.is_streaming = self._started = self._finished = False
        self._last_write = 0.0
        self._queue: list[bytes] = []
        self._loop = asyncio.get_running_loop()
        self._timer: asyncio.TimerHandle | None = None
        self._overdue: asyncio.TimerHandle | asyncio.Task[None] | None = None
        self._watcher: asyncio.Task[None] | None = None
        self._writer: asyncio.Task[None] | None = None

    def watch(self) -> None:
        """From now until `close`, notice a disconnect and keep the connection alive."""
        self._last_write = self._loop.time()
        self._timer = self._loop.call_later(min(_SHORT, self._limits.keep_alive), self._tick)

    def take(self, call: Call) -> None:
        """Make `call` the one that is being served. Call `watch` first."""
        self.call = call
        if self._watcher is None:
            call.cancelation.timer_delay = _SHORT

    def close(self) -> None:
        self._finished = True
        self.call = None
        for pending in (self._timer, self._watcher, self._writer, self._overdue):
            if pending is not None:
                pending.cancel()

    def _tick(self) -> None:
        if self._watcher is None:
            self._watcher, self._began = self._loop.create_task(self._listen()), self._last_write
            if self.call is not None:
                self.call.cancelation.start_timer()
        now, interval = self._loop.time(), self._limits.keep_alive
        next_beat, next_comment = self._beat(now), self._last_write + interval
        if now >= next_comment - _EARLY:
            next_comment = now + interval
            # Until the endpoint's dependencies have passed, the reply must stay free to be a 401.
            if not self._queue and (self.is_streaming or self._is_admitted_request()):
                self._enqueue(_event())
        self._timer = self._loop.call_at(min(next_beat, next_comment), self._tick)

    def _beat(self, now: float) -> float:
        """Report progress for a handler that has reported none for a while. Returns when to look again."""
        call, interval = self.call, self._limits.keep_alive
        if call and call.may_notify and call.target.declaration and call.message.meta.get("progressToken") is not None:
            if now < (due := max(call.delivery.progress_time, self._began) + interval) - _EARLY:
                return due
            if len(self._queue) < self._limits.max_queued_items:
                self._enqueue(_event(call.delivery.heartbeat(call)))
        return now + interval

    def _is_admitted_request(self) -> bool:
        return self.call is not None and self.call.phase is Phase.ADMITTED and self.call.message.id is not None

    def interrupted(self) -> None:
        """Reply to a canceled call after `_GRACE` seconds, even if its `def` handler has not stopped by then."""
        call = self.call

        async def respond_early(call: Call) -> None:
            await self._respond(call, await fail(call, Canceled(call.cancelation.reason or "canceled")))

        def start(call: Call) -> None:
            self._overdue = self._loop.create_task(respond_early(call))

        if call is not None and not self.is_batch and self._overdue is None:
            self._overdue = self._loop.call_later(_GRACE, start, call)

    async def _listen(self) -> None:
        try:
            while (await self._receive())["type"] != "http.disconnect":
                await _pause()  # Middleware that replays the body may never block.
        except Exception:
            logger.debug("The connection cannot be watched.", exc_info=True)
        else:
            if not self._finished:
                self._lose()

    def _lose(self) -> None:
        self.lost = True
        self._queue.clear()
        if self._writer is not None and self._writer is not asyncio.current_task():
            self._writer.cancel()
        if self.call is not None and self.call.delivery.ends_with_connection:
            self.call.cancelation.cancel("disconnected")

    def receiver(self) -> Receive:
        unread = True

        async def receive() -> Message:
            nonlocal unread
            if unread:
                body = await self.body.read() if self.body else b""
                unread = False
                return {"type": "http.request", "body": body, "more_body": False}
            while not (self.lost or self._finished):
                await (asyncio.wait([self._watcher]) if self._watcher and not self._watcher.done() else _pause())
            return {"type": "http.disconnect"}

        return receive

    def open(self) -> None:
        self._enqueue(_event())

    async def send(self, message: bytes) -> None:
        while len(self._queue) >= self._limits.max_queued_items and self._writer is not None:
            await asyncio.wait([self._writer])
        self._enqueue(_event(message))
        await asyncio.sleep(0)  # The writer gets its turn even if the handler never waits for anything else.

    def _enqueue(self, chunk: bytes) -> None:
        if self.can_stream and not (self.lost or self._finished):
            self.is_streaming = True
            self._queue.append(chunk)
            if self._writer is None:
                self._writer = self._loop.create_task(self._drain())
                self._writer.add_done_callback(self._drained)

    def _drained(self, writer: asyncio.Task[None]) -> None:
        if self._writer is writer:
            self._writer = None

    async def _drain(self) -> None:
        while self._queue and not self.lost:
            count = len(self._queue)
            await self._write(b"".join(self._queue), more=True)
            del self._queue[:count]
        self._writer = None

    async def _write(self, chunk: bytes, *, more: bool) -> None:
        try:
            if not self._started:
                async with asyncio.timeout(self._limits.write_timeout):
                    await self._start(200, _STREAM_HEADERS)
            for start in range(0, len(chunk) or 1, _PIECE):
                end = start + _PIECE
                piece = {"type": "http.response.body", "body": chunk[start:end], "more_body": more or end < len(chunk)}
                async with asyncio.timeout(self._limits.write_timeout):
                    await self._send(piece)
            self._last_write = self._loop.time()
        except Exception as error:
            if isinstance(error, TimeoutError):
                logger.warning("A client that stopped reading was dropped (Limits.write_timeout).")
            self.write_failed = True
            self._lose()

    async def _start(self, status: int, headers: Iterable[tuple[bytes, bytes]]) -> None:
        self._started = True
        all_headers = [*headers, *self.headers]
        # A dependency that renews the app's own credential would send it in a cookie or a header.
        if self.call and self.call.round and not self.call.round.credential_headers:
            injected = self.call.round.solver.response
            all_headers += [pair for pair in injected.raw_headers if pair[0] not in _OWN_HEADERS] if injected else ()
        await self._send({"type": "http.response.start", "status": status, "headers": all_headers})

    async def respond(self, call: Call, outcome: Outcome) -> None:
        """End the response with a call's outcome."""
        await self._respond(call, outcome)
        if isinstance(self._overdue, asyncio.Task):
            await self._overdue  # The early reply may be in the middle of its write.

    async def _respond(self, call: Call, outcome: Outcome) -> None:
        reply = outcome.reply
        if isinstance(reply, Result):
            if session_id := call.delivery.new_session_id:
                self.headers.append((b"mcp-session-id", session_id.encode()))
            await self.finish(encode(call, reply))
        elif reply is None or (self.is_streaming and not call.message.is_request):
            await self.finish(None, 200 if call.message.is_request else 202 if call.scope["method"] == "POST" else 204)
        elif isinstance(reply, Response) and not self.is_streaming:
            if call.round and call.round.credential_headers:
                del reply.headers["set-cookie"]
            await self._forward(reply, call.scope)
        elif isinstance(reply, Rejection):
            headers = [(name.encode(), value.encode()) for name, value in reply.headers.items()]
            await self.finish(encode(call, reply), reply.status, headers)
        else:
            await self.finish(encode(call, reply), 200 if call.message.is_request else 400)

    async def finish(
        self, message: bytes | None, status: int = 200, headers: Iterable[tuple[bytes, bytes]] = ()
    ) -> None:
        """End the response, unless it has ended. No message with status 200 sends an empty event stream."""
        if self._finished:
            return
        self._finished = True
        if self.lost:
            await self._abandon()
            return
        if self.is_streaming or (status == 200 and (message is None or not self._takes_json)):
            if self._writer is not None:
                await asyncio.wait([self._writer])
            if not self.lost:
                await self._write(_event(message) if message else b"", more=False)
            return
        own = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(message))] if message else []
        try:
            await self._start(status, [*own, *headers] if message or status == 204 else [(b"content-length", b"0")])
            if message and len(message) > _PIECE:
                await self._write(message, more=False)
            else:
                await self._send({"type": "http.response.body", "body": message or b""})
        except OSError:
            self.lost = True

    async def _abandon(self) -> None:
        """Send an empty 499 to a client that has gone, because middleware treats a missing response as a crash."""
        if not self._started:
            with suppress(OSError):
                await self._start(_CLIENT_LEFT, [(b"content-length", b"0")])
                await self._send({"type": "http.response.body", "body": b""})

    async def _forward(self, response: Response, scope: Scope) -> None:
        """Send the app's own response, such as a 401."""
        if self.lost:
            await self.finish(None)
        elif not self._finished:
            self._finished = True

            async def send(message: Message) -> None:
                if message["type"] == "http.response.start":
                    message = {**message, "headers": [*message["headers"], *self.headers]}
                await self._send(message)

            await response(scope, self._receive, send)


async def _pause() -> None:
    await asyncio.sleep(_POLL)
