"""The responses that the test clients return."""

import asyncio
import json
import zlib
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Any

from .._protocol.codec import JsonObject
from .._transport.in_process import HttpExchange, SseReader

OnMessage = Callable[[JsonObject], Awaitable[None]]
SendCancel = Callable[[str | None], Awaitable[None]]


@dataclass(frozen=True, kw_only=True)
class McpReply:
    """A complete response. `result`, `text` and the like raise `AssertionError` if it has no result."""

    status_code: int
    """The HTTP status."""
    headers: Mapping[str, str]
    """The HTTP headers."""
    body: bytes
    """The HTTP body, with any gzip undone: JSON, or server-sent events."""
    messages: list[JsonObject] = field(repr=False)
    """Every JSON-RPC message in the body, in order."""

    def json(self) -> Any:
        """The body, parsed as JSON."""
        return json.loads(self.body)

    @property
    def error(self) -> JsonObject | None:
        """The JSON-RPC error, if that is how the request ended."""
        return self.messages[-1].get("error") if self.messages else None

    @property
    def result(self) -> JsonObject:
        """The JSON-RPC result."""
        if not self.messages or "result" not in self.messages[-1]:
            raise AssertionError(f"There is no result. HTTP {self.status_code}: {self.body[-500:]!r}")
        result: JsonObject = self.messages[-1]["result"]
        return result

    @property
    def _complete(self) -> JsonObject:
        if (kind := self.result.get("resultType", "complete")) != "complete":
            raise AssertionError(f"The call has not finished: its result is of the type {kind!r}. See `result`.")
        return self.result

    @property
    def is_error(self) -> bool:
        """Whether a tool's result is an error."""
        return bool(self._complete.get("isError"))

    @property
    def structured(self) -> Any:
        """A tool's `structuredContent`, or None. Raises `AssertionError` if the tool failed without any."""
        if self.is_error and "structuredContent" not in self.result:
            raise AssertionError(f"The tool failed: {self.text}")
        return self.result.get("structuredContent")

    @property
    def text(self) -> str:
        """The text of a tool's content, a resource's contents or a prompt's messages, one item on each line."""
        result = self._complete
        items = result.get("content") or result.get("contents") or [m["content"] for m in result.get("messages", ())]
        return "\n".join(item["text"] for item in items if "text" in item)

    @property
    def progress(self) -> list[JsonObject]:
        """The parameters of each progress notification."""
        return self._params("notifications/progress")

    @property
    def logs(self) -> list[JsonObject]:
        """The parameters of each log message."""
        return self._params("notifications/message")

    def _params(self, method: str) -> list[JsonObject]:
        return [message["params"] for message in self.messages if message.get("method") == method]


class AsyncOpenCall:
    """A request in flight, read message by message. `start` and `listen` return one."""

    def __init__(
        self,
        _exchange: HttpExchange,
        _timeout: float,
        _max_bytes: int,
        _on_message: OnMessage | None,
        _send_cancel: SendCancel | None,
        /,
    ) -> None:
        self._exchange = _exchange
        self._timeout = _timeout
        self._max_bytes = _max_bytes
        self._on_message = _on_message
        self._send_cancel = _send_cancel
        self._body = bytearray()
        self._gzip = zlib.decompressobj(zlib.MAX_WBITS | 16)
        self._events = SseReader()
        self._ended = False
        self._messages: list[JsonObject] = []
        self._returned_count = 0

    async def next_message(self) -> JsonObject | None:
        """Wait for the next JSON-RPC message. None means that the response has ended."""
        async with self._time_limit("send a message"):
            while self._returned_count == len(self._messages):
                if not await self._read():
                    return None
        self._returned_count += 1
        message = self._messages[self._returned_count - 1]
        if self._on_message is not None:
            await self._on_message(message)
        return message

    @asynccontextmanager
    async def _time_limit(self, what: str) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(self._timeout) as timeout:
                yield
        except TimeoutError:
            if not timeout.expired():
                raise
            raise TimeoutError(f"The app did not {what} within {self._timeout:g} s (the client's timeout=).") from None

    async def _started(self) -> None:
        async with self._time_limit("begin its response"):
            await self._exchange.started()

    async def _read(self) -> bool:
        chunk = await self._exchange.read()
        encoding = self._exchange.headers.get("content-encoding")
        if chunk and encoding == "gzip":
            chunk = self._gzip.decompress(chunk, self._max_bytes + 1)
        self._body += chunk or b""
        if len(self._body) > self._max_bytes:
            self._exchange.disconnect()
            raise AssertionError(f"The reply is larger than {self._max_bytes} bytes (max_captured_bytes=).")
        kind = self._exchange.headers.get("content-type", "")
        if kind.startswith("text/event-stream"):
            texts = self._events.feed(chunk or b"")
        elif chunk is None and not self._ended and kind.startswith("application/json") and encoding in (None, "gzip"):
            texts = [bytes(self._body)]
        else:
            texts = []
        self._ended = chunk is None
        for value in map(json.loads, filter(None, texts)):
            items = value if isinstance(value, list) else [value]
            self._messages += [item for item in items if isinstance(item, dict) and "jsonrpc" in item]
        return not self._ended or self._returned_count < len(self._messages)

    async def reply(self) -> McpReply:
        """Read to the end, and wait until the app has finished, background tasks included."""
        while await self.next_message() is not None:
            pass
        async with self._time_limit("finish the request"):
            await asyncio.shield(self._exchange.task)
        return McpReply(
            status_code=self._exchange.status,
            headers=self._exchange.headers,
            body=bytes(self._body),
            messages=self._messages,
        )

    async def disconnect(self) -> None:
        """Drop the connection."""
        self._exchange.disconnect()

    async def cancel(self, reason: str | None = None) -> None:
        """Cancel the request: by disconnecting from 2026-07-28 on, and with a notification in earlier revisions."""
        await (self._send_cancel(reason) if self._send_cancel else self.disconnect())
