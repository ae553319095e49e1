"""Keeps a client of the official SDK connected, and runs calls on it.

The SDK's client must be entered and exited by one task, which it cancels when its transport fails. So it runs in a
background task, and callers get an exception instead of being canceled.
"""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from contextvars import Context
from typing import Any, TypeVar

import anyio
from mcp import Client, ClientSession, ConnectionClosedError, SessionNotFoundError
from mcp.client import Transport
from mcp.types.version import MODERN_PROTOCOL_VERSIONS

from .._log import logger
from ._errors import McpAuthRequired, McpTimeout, McpTransportError, translate
from ._operation import Operation, current
from ._targets import Connector, TransportKind

T = TypeVar("T")

_NOT_OPEN = "The client is not open. Use it in a `with` or `async with` block."
_CLOSE_TIMEOUT = 5.0  # Seconds for the request that ends a session.
_MAYBE_OLD_SSE = (400, 404, 405)  # How a server with the old SSE transport answers a POST to its stream's URL.


def is_stateless(client: Client) -> bool:
    return client.protocol_version in MODERN_PROTOCOL_VERSIONS


def _interrupted(operation: Operation, timeout_error: McpTimeout) -> BaseException:
    return timeout_error if operation.error_response is None else translate(TimeoutError(), operation.error_response)


class Background:
    """A set of asyncio tasks. Unlike a task group, any task can add to it or cancel it."""

    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[Any]] = set()

    def start(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(work, context=Context())
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    def cancel(self) -> None:
        for task in self._tasks:
            task.cancel()

    async def join(self) -> None:
        """Wait for every task, even if canceled meanwhile: returning early could leave a child process running."""
        canceled = None
        with anyio.CancelScope(shield=True):
            while self._tasks:
                try:
                    await asyncio.wait(self._tasks)
                except asyncio.CancelledError as error:
                    canceled = error
        if canceled:
            raise canceled


class ConnectionAttempt:
    """One attempt to connect, and the connection that comes of it."""

    client: Client
    transport_kind: TransportKind

    def __init__(self) -> None:
        self.handshake_done = asyncio.Event()
        self.ended = asyncio.Event()
        self.error: BaseException | None = None
        self.scope = anyio.CancelScope()

    def end(self, error: BaseException | None = None) -> None:
        if not self.handshake_done.is_set():
            self.error = error or McpTransportError("The client was closed.")
            self.handshake_done.set()
            self.scope.cancel()
        elif not self.ended.is_set():
            self.scope.deadline = anyio.current_time() + _CLOSE_TIMEOUT
        self.ended.set()


class Connection:
    def __init__(
        self, connector: Connector, build: Callable[[Transport, TransportKind], Client], timeout: float
    ) -> None:
        self.connector = connector
        self.timeout = timeout
        self.is_open = False
        self.operations: set[Operation] = set()
        self.last_session: ClientSession | None = None
        self._build = build
        self._attempt: ConnectionAttempt | None = None
        self._background = Background()

    @property
    def session(self) -> ClientSession:
        """The latest session. The server's info and capabilities stay readable after a disconnect."""
        if not (self.is_open and self.last_session):
            raise RuntimeError(_NOT_OPEN)
        return self.last_session

    async def connect(self) -> ConnectionAttempt:
        """The open connection, reconnecting if needed. Concurrent callers share one attempt."""
        if not self.is_open:
            raise RuntimeError(_NOT_OPEN)
        attempt = self._attempt
        if attempt is None or attempt.ended.is_set():
            attempt = self._attempt = ConnectionAttempt()
            self._background.start(self._connect_and_wait(attempt))
        await attempt.handshake_done.wait()
        if attempt.error:
            raise attempt.error
        return attempt

    async def close(self) -> None:
        self.is_open = False
        if self._attempt:
            self._attempt.end()
        await self._background.join()

    async def _connect_and_wait(self, attempt: ConnectionAttempt) -> None:
        timeout_error = McpTimeout(f"The server did not answer within {self.timeout:g} s of connecting.")
        handshake: Operation = Operation(self.timeout, lambda: attempt.end(_interrupted(handshake, timeout_error)))
        handshake.is_handshake = True
        current.set(handshake)
        handshake.start_clock()
        failure: BaseException | None = None
        try:
            with attempt.scope:
                for kind in self.connector.transport_kinds:
                    handshake.error_response = None
                    try:
                        async with self._build(self.connector.transport(kind), kind) as client:
                            handshake.stop_clock()
                            self.last_session, attempt.client, attempt.transport_kind = client.session, client, kind
                            attempt.handshake_done.set()
                            await attempt.ended.wait()
                        return
                    except Exception as raised:
                        if attempt.handshake_done.is_set():
                            logger.debug("The connection to an MCP server broke.", exc_info=True)
                            return
                        response = handshake.error_response
                        error = self.connector.failure or translate(raised, response)
                        if failure is None or isinstance(error, McpAuthRequired):
                            failure = error
                        if response is None or response.status_code not in _MAYBE_OLD_SSE:
                            return
        finally:
            handshake.stop_clock()
            attempt.end(failure)

    async def run(
        self,
        work: Callable[[Client], Awaitable[T]],
        *,
        timeout: float | None = None,
        on_question: Callable[..., Any] | None = None,
    ) -> T:
        timeout = self.timeout if timeout is None else timeout
        try:
            return await self._run_once(work, timeout, on_question)
        except McpTransportError as error:
            if not isinstance(error.__cause__, SessionNotFoundError):
                raise
        # The session had expired, so the server did not run the request. This is the only automatic retry.
        return await self._run_once(work, timeout, on_question)

    async def _run_once(
        self, work: Callable[[Client], Awaitable[T]], timeout: float, on_question: Callable[..., Any] | None
    ) -> T:
        attempt = await self.connect()
        scope = anyio.CancelScope()
        operation = Operation(timeout, scope.cancel, on_question)
        token = current.set(operation)
        self.operations.add(operation)
        operation.start_clock()
        try:
            with scope:
                result = await work(attempt.client)
                if operation.forced_error is None:
                    return result
            if operation.error_response is not None and attempt.transport_kind == "sse":
                attempt.end()
            error = _interrupted(operation, McpTimeout(f"The server did not answer within {timeout:g} s."))
        except SessionNotFoundError as raised:
            attempt.end()
            # A page is not from the MCP server. A proxy can send one after the server has run the request.
            is_page = (response := operation.error_response) and "html" in response.headers.get("content-type", "")
            error = (
                McpTransportError("The server answered with HTTP 404.", status_code=404)
                if is_page
                else translate(raised)
            )
        except Exception as raised:
            # Over Streamable HTTP, one broken request does not affect the others.
            if isinstance(raised, ConnectionClosedError) and attempt.transport_kind != "http":
                attempt.end()
            error = self.connector.failure or translate(raised, operation.error_response)
        finally:
            operation.stop_clock()
            self.operations.discard(operation)
            current.reset(token)
        raise operation.forced_error or error
