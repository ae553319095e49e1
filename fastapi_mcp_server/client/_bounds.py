"""Bounds that the official SDK's transports lack: on a line from a stdio server, and on a server that does not read."""

import asyncio
import codecs
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from contextvars import ContextVar
from typing import Any

import anyio
from anyio.abc import AsyncResource, TaskGroup
from mcp import StdioServerParameters, types
from mcp.client import Transport
from mcp.shared.message import SessionMessage

from .._log import logger
from ._errors import McpTransportError

MAX_MESSAGE_BYTES = 32 * 1024 * 1024  # For a response body, an SSE event or a line. A result may hold images.

_MAX_UNSENT_RESPONSES = 256
_CANCEL_WAIT = 0.1  # Seconds that a call waits for its cancel to be sent. The rest of the wait is in the background.
_CANCEL_TIMEOUT = 5.0
_CODEC_PREFIX = "fastapi_mcp_server_lines_"
_on_long_line: ContextVar[Callable[[McpTransportError], None]] = ContextVar("on_long_line")


def with_bounded_lines(
    command: StdioServerParameters, on_long_line: Callable[[McpTransportError], None]
) -> StdioServerParameters:
    """The command, with an encoding that counts each line's bytes: only the decoder sees a line before it ends."""
    _on_long_line.set(on_long_line)
    return command.model_copy(update={"encoding": _CODEC_PREFIX + command.encoding})


@codecs.register
def _find_codec(name: str) -> codecs.CodecInfo | None:
    if not name.startswith(_CODEC_PREFIX):
        return None
    codec = codecs.lookup(name.removeprefix(_CODEC_PREFIX))

    class Decoder(codecs.IncrementalDecoder):
        def __init__(self, errors: str = "strict") -> None:
            self._decoder, self._line_bytes = codec.incrementaldecoder(errors), 0

        def decode(self, input: Any, final: bool = False) -> str:
            text = self._decoder.decode(input, final)
            self._line_bytes = 0 if "\n" in text else self._line_bytes + len(input)
            if self._line_bytes > MAX_MESSAGE_BYTES:
                message = f"The server wrote a line of more than {MAX_MESSAGE_BYTES // 2**20} MiB."
                _on_long_line.get()(McpTransportError(message))
                raise anyio.EndOfStream  # The SDK then closes the connection, as if the server had exited.
            return text

    return codecs.CodecInfo(codec.encode, codec.decode, incrementaldecoder=Decoder, name=name)


@asynccontextmanager
async def with_bounded_writes(transport: Transport) -> AsyncIterator[Any]:
    async with transport as (reader, writer), anyio.create_task_group() as background:
        try:
            yield reader, _Writer(writer, background)
        finally:
            background.cancel_scope.cancel()


class _Writer(AsyncResource):
    """The stream to a server that may send requests, such as pings, faster than it reads their responses."""

    def __init__(self, stream: Any, background: TaskGroup) -> None:
        self._stream, self._background = stream, background
        self._unsent_responses = 0
        self._has_warned = False

    async def send(self, item: SessionMessage) -> None:
        if isinstance(item.message, types.JSONRPCResponse | types.JSONRPCError):
            await self._respond(item)
        elif item.message.method == "notifications/cancelled":
            # The SDK sends this on the way out of a call that has timed out, and would hold the call for seconds.
            sent = asyncio.Event()
            self._background.start_soon(self._send_cancel, item, sent)
            with anyio.move_on_after(_CANCEL_WAIT):
                await sent.wait()
        else:
            await self._stream.send(item)

    async def _send_cancel(self, item: SessionMessage, sent: asyncio.Event) -> None:
        with anyio.move_on_after(_CANCEL_TIMEOUT), suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
            await self._stream.send(item)
        sent.set()

    async def _respond(self, item: SessionMessage) -> None:
        if self._unsent_responses >= _MAX_UNSENT_RESPONSES:
            if not self._has_warned:
                self._has_warned = True
                logger.warning("An MCP server sends requests faster than it reads, so some get no response.")
            return
        self._unsent_responses += 1
        try:
            await self._stream.send(item)
        finally:
            self._unsent_responses -= 1

    async def aclose(self) -> None:
        await self._stream.aclose()
