"""Calls an ASGI app as a server would, without a socket."""

import asyncio
from collections.abc import AsyncIterator, Collection, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Any
from urllib.parse import unquote, urlsplit

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message

JSON_RPC_HEADERS = {"accept": "application/json, text/event-stream", "content-type": "application/json"}

_MARK = "fastapi_mcp_server.exchange"
_BUFFERED_CHUNKS = 16  # Small, like a socket's buffer, so that the app waits for a slow reader.


@asynccontextmanager
async def running(app: ASGIApp, *, as_server: bool = False) -> AsyncIterator[dict[str, Any]]:
    """Run the app's lifespan, and give its state. With `as_server`, its routers join this machine's other workers."""
    state: dict[str, Any] = {}
    events: asyncio.Queue[Message] = asyncio.Queue()
    answers: asyncio.Queue[Message] = asyncio.Queue()
    asgi = {"version": "3.0", "spec_version": "2.0"} if as_server else {"version": "3.0"}
    scope = {"type": "lifespan", "asgi": asgi, "state": state}
    task = asyncio.ensure_future(app(scope, events.get, answers.put))

    async def announce(event: str) -> None:
        events.put_nowait({"type": f"lifespan.{event}"})
        answer = asyncio.ensure_future(answers.get())
        await asyncio.wait([answer, task], return_when=asyncio.FIRST_COMPLETED)
        if not answer.done() or answer.result()["type"].endswith("failed"):
            answer.cancel()
            await task
            if answer.done() and not answer.cancelled():  # The app reported the failure without raising it.
                raise RuntimeError(f"The app's {event} failed: {answer.result().get('message', '')}")

    await announce("startup")
    try:
        yield state
    finally:
        await announce("shutdown")
        await task


class HttpExchange:
    """Sends one HTTP request to an ASGI app in a task of its own, and lets the caller read the response in pieces."""

    def __init__(
        self, app: ASGIApp, state: Mapping[str, Any], method: str, url: str, headers: Mapping[str, str], body: bytes
    ) -> None:
        self._mark = object()
        parts = urlsplit(url)
        all_headers = {"host": parts.netloc, "content-length": str(len(body)), **headers}
        scope = {
            "type": "http",
            "asgi": {"version": "3.0"},  # With a `spec_version`, a router would take this for a server.
            "http_version": "1.1",
            "method": method,
            "scheme": parts.scheme,
            "path": unquote(parts.path),
            "raw_path": parts.path.encode(),
            "root_path": "",
            "query_string": parts.query.encode(),
            "headers": [(name.lower().encode(), value.encode()) for name, value in all_headers.items()],
            "client": ("127.0.0.1", 0),
            "server": (parts.hostname, parts.port or (443 if parts.scheme == "https" else 80)),
            "state": dict(state),
            _MARK: self._mark,
        }
        self.status = 0
        self.headers = Headers()
        self._body: bytes | None = body
        self._chunks: list[bytes] = []
        self._over = False
        self._changed = asyncio.Event()
        self.task = asyncio.ensure_future(app(scope, self._receive, self._send))
        self.task.add_done_callback(lambda _: self.disconnect())

    def made(self, scope: Mapping[str, Any]) -> bool:
        """Whether a scope is this request's, or middleware's copy of it."""
        return scope.get(_MARK) is self._mark

    def _signal(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()

    async def _receive(self) -> Message:
        if self._body is not None:
            body, self._body = self._body, None
            return {"type": "http.request", "body": body, "more_body": False}
        while not self._over:
            await self._changed.wait()
        return {"type": "http.disconnect"}

    async def _send(self, message: Message) -> None:
        while len(self._chunks) >= _BUFFERED_CHUNKS and not self._over:
            await self._changed.wait()
        if self._over:
            return
        if message["type"] == "http.response.start":
            self.status, self.headers = message["status"], Headers(raw=list(message.get("headers", ())))
        elif message["type"] == "http.response.body":
            self._chunks.append(message.get("body", b""))
            self._over = not message.get("more_body", False)
        self._signal()

    async def started(self) -> None:
        """Wait for the status and headers."""
        while not (self.status or self._over):
            await self._changed.wait()

    async def read(self) -> bytes | None:
        """The next piece of the body, or None at its end."""
        while not (self._chunks or self._over):
            await self._changed.wait()
        if not self._chunks:
            return None
        self._signal()
        return self._chunks.pop(0)

    def disconnect(self) -> None:
        self._over = True
        self._signal()


async def disconnect_all(exchanges: Collection[HttpExchange], grace: float) -> set[asyncio.Future[None]]:
    """Drop these requests. Those that have not rolled back after `grace` seconds are canceled, and returned."""
    if not exchanges:
        return set()
    for exchange in exchanges:
        exchange.disconnect()
    _, stuck = await asyncio.wait([exchange.task for exchange in exchanges], timeout=grace)
    for task in stuck:
        task.cancel()
    return set(stuck)


class SseReader:
    """Reads the events of this package's endpoint, which writes each event's data on one line."""

    def __init__(self) -> None:
        self._partial_line = bytearray()

    def feed(self, chunk: bytes) -> list[bytes]:
        """The data of each event that this chunk of the stream completes."""
        self._partial_line += chunk
        if b"\n" not in chunk:
            return []
        *lines, self._partial_line = self._partial_line.split(b"\n")
        return [bytes(line[5:].strip()) for line in lines if line.startswith(b"data:")]


async def wait_for_signal(signaled: asyncio.Event) -> None:
    """Wait for an event that a `signal.signal` handler sets.

    This wakes the loop regularly, as uvicorn does, because a signal that comes just as the loop goes idle is not
    handled until it wakes. Windows has no `loop.add_signal_handler`.
    """
    while not signaled.is_set():
        with suppress(TimeoutError):
            await asyncio.wait_for(signaled.wait(), 0.5)
