"""Transports for a URL, a command or an ASGI app."""

import asyncio
import os
import subprocess
import sys
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from contextvars import Context
from typing import Any, Literal, TextIO, TypeAlias, cast
from urllib.parse import urlsplit

import httpx2
from mcp import StdioServerParameters, stdio_client
from mcp.client import Transport
from mcp.client.oauth import Challenge
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from starlette.types import ASGIApp

from .._httpx import check_headers, tls_context
from .._log import logger
from .._transport.in_process import HttpExchange, disconnect_all, running
from ._auth import Auth, http_auth
from ._bounds import MAX_MESSAGE_BYTES, with_bounded_lines, with_bounded_writes
from ._errors import McpTransportError
from ._operation import current

Target: TypeAlias = str | Sequence[str | os.PathLike[str]] | StdioServerParameters | ASGIApp
TransportKind: TypeAlias = Literal["http", "sse", "stdio"]

_GRACE = 10.0  # Seconds for disconnected requests to roll back before the app's lifespan ends.
_MAX_CONNECTIONS = 512  # Each call and each subscription holds an HTTP connection.


class _AppBody(httpx2.AsyncByteStream):
    def __init__(self, exchange: HttpExchange) -> None:
        self._exchange = exchange

    async def __aiter__(self) -> AsyncIterator[bytes]:
        try:
            while (chunk := await self._exchange.read()) is not None:
                yield chunk
        finally:
            self._exchange.disconnect()

    async def aclose(self) -> None:
        self._exchange.disconnect()


class _AppTransport(httpx2.AsyncBaseTransport):
    """Calls an ASGI app. Unlike httpx2's `ASGITransport`, it streams responses and reports disconnects."""

    def __init__(self, app: ASGIApp, state: dict[str, Any]) -> None:
        self._app = app
        self._state = state
        self._open: set[HttpExchange] = set()

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        arguments = (self._app, self._state, request.method, str(request.url), request.headers, await request.aread())
        # As over a real socket, the app sees none of the caller's context variables.
        exchange = Context().run(lambda: HttpExchange(*arguments))
        self._open.add(exchange)
        exchange.task.add_done_callback(lambda _: self._finished(exchange))
        try:
            await exchange.started()
        except BaseException:
            exchange.disconnect()
            raise
        return httpx2.Response(exchange.status or 500, headers=exchange.headers.raw, stream=_AppBody(exchange))

    def _finished(self, exchange: HttpExchange) -> None:
        self._open.discard(exchange)
        if not exchange.task.cancelled() and (error := exchange.task.exception()):
            logger.error("The app raised an exception.", exc_info=error)

    async def drain(self) -> None:
        await disconnect_all(self._open, _GRACE)


def check_url(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("A server's URL starts with http:// or https://. A command is a list, as in ['node', 'a.js'].")
    return url


class _BoundedBody(httpx2.AsyncByteStream):
    """Limits a response body's decompressed size. The SDK limits SSE events, but not JSON bodies."""

    def __init__(self, response: httpx2.Response) -> None:
        self._source = httpx2.Response(200, headers=response.headers.raw, stream=response.stream)
        response.headers.pop("content-encoding", None)

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        async for chunk in self._source.aiter_bytes():
            size += len(chunk)
            if size > MAX_MESSAGE_BYTES:
                message = f"The server's answer is larger than {MAX_MESSAGE_BYTES // 2**20} MiB."
                if operation := current.get():
                    operation.forced_error = McpTransportError(message)
                raise httpx2.ReadError(message)
            yield chunk

    async def aclose(self) -> None:
        await self._source.aclose()


class Connector:
    """Opens transports to one server. `transport_kinds` lists those to try, in order."""

    def __init__(
        self,
        target: Target,
        headers: Mapping[str, str] | None,
        auth: Auth | None,
        transport: Literal["auto", "http", "sse"],
        path: str,
        lifespan: bool,
    ) -> None:
        if transport not in ("auto", "http", "sse"):
            raise ValueError(f"transport= is 'auto', 'http' or 'sse', not {transport!r}.")
        self.transport_kinds: list[TransportKind] = ["http", "sse"] if transport == "auto" else [transport]
        self._app: ASGIApp | None = None
        self.http_transport: httpx2.AsyncBaseTransport | None = None
        """Carries the requests, in place of a connection pool of this client's own."""
        self._lifespan = lifespan
        if isinstance(target, str):
            self._url = check_url(target)
        elif callable(target):
            self._app, self._url = target, f"http://localhost/{path.lstrip('/')}"
        elif headers or auth is not None:
            raise ValueError("A command takes no headers= or auth=. Use StdioServerParameters(env=...).")
        else:
            self._command, self._url, self.transport_kinds = _command(target), "", ["stdio"]
        self._kind = self.transport_kinds[0]
        self._headers = httpx2.Headers(check_headers(headers or {}))
        self._auth = http_auth(auth, self._url)
        self.failure: McpTransportError | None = None
        """Why this client closed its latest connection, where the SDK knows only that it has closed."""
        self.session_stream: asyncio.Event | None = None
        """For a 2025 session over HTTP: set once the server has answered the GET that carries notifications."""

    @asynccontextmanager
    async def serving(self) -> AsyncIterator[None]:
        """If the target is an ASGI app, run its lifespan once, across all reconnections."""
        async with AsyncExitStack() as stack:
            if self._app is not None:
                state = await stack.enter_async_context(running(self._app)) if self._lifespan else {}
                self.http_transport = in_process = _AppTransport(self._app, state)
                stack.push_async_callback(in_process.drain)
            yield

    @asynccontextmanager
    async def transport(self, kind: TransportKind) -> AsyncIterator[Any]:
        self.session_stream, self.failure, self._kind = None, None, kind
        async with AsyncExitStack() as stack:
            if kind == "stdio":
                command = with_bounded_lines(self._command, lambda error: setattr(self, "failure", error))
                # A replaced `sys.stderr`, as in a notebook, has no descriptor to give to a child.
                transport: Transport = stdio_client(command, sys.__stderr__ or cast(TextIO, subprocess.DEVNULL))
            elif kind == "sse":
                transport = sse_client(self._url, httpx_client_factory=self._http, max_sse_event_size=MAX_MESSAGE_BYTES)
            else:
                http = await stack.enter_async_context(self._http())
                transport = streamable_http_client(
                    self._url, http_client=http, max_sse_event_size=MAX_MESSAGE_BYTES, keep_open_on_network_error=True
                )
            yield await stack.enter_async_context(with_bounded_writes(transport))

    def _http(self, headers: object = None, timeout: object = None, auth: object = None) -> httpx2.AsyncClient:
        return httpx2.AsyncClient(
            headers=self._headers,
            auth=self._auth,
            timeout=None,  # Each call has its own timeout, and a subscription may be silent for hours.
            limits=httpx2.Limits(max_connections=_MAX_CONNECTIONS, max_keepalive_connections=20),
            transport=self.http_transport,
            verify=tls_context(),
            event_hooks={"response": [self._on_response]},
        )

    async def _on_response(self, response: httpx2.Response) -> None:
        media_type = response.headers.get("content-type", "").lower()
        is_events = media_type.startswith("text/event-stream")
        if not (is_events and response.is_success):
            response.stream = _BoundedBody(response)
        if response.request.method == "GET" and self.session_stream:
            self.session_stream.set()
        elif response.request.method == "POST":
            if self.session_stream is None and "mcp-session-id" in response.headers:
                self.session_stream = asyncio.Event()
            if operation := current.get():
                operation.error_response = response if response.is_error else None
                is_page = response.status_code == 200 and not (is_events or media_type.startswith("application/json"))
                operation.got_other_content = self._kind == "http" and (is_page or response.is_redirect)
                auth_handles_it = self._auth is not None and Challenge.from_response(response, self._url)
                if self._kind == "sse" and response.is_error and not auth_handles_it:
                    operation.interrupt()  # The SDK only logs this error, so the call would wait until its timeout.


def _command(target: object) -> StdioServerParameters:
    if isinstance(target, StdioServerParameters):
        return target
    if not isinstance(target, list | tuple) or not target:
        raise ValueError("The target is a URL, a command as a list of words, or an ASGI app.")
    program, *arguments = map(os.fspath, target)
    return StdioServerParameters(command=program, args=arguments)
