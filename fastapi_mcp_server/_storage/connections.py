"""A connection pool that works on any event loop, and after a fork.

The drivers' own pools are tied to one event loop, and psycopg's makes callers wait out its reconnection backoff.
"""

import asyncio
import contextvars
import os
import re
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import Generic, TypeVar
from urllib.parse import unquote

C = TypeVar("C")
T = TypeVar("T")

HEARTBEAT = 2.5
"""Seconds between pings on a subscribed connection, and also the timeout of each ping."""

_IDLE_LIFETIME = 60  # Firewalls silently drop connections that are idle for some minutes.


class Refused(ConnectionError):
    """The server is reachable, and answered with an error such as a missing permission."""


def passwords_in(url: str, setting: str) -> list[str]:
    """The URL's passwords, as written and decoded."""
    login, at, _ = url.partition("://")[2].rpartition("@")
    if re.search("[@/?#]", login):
        # A driver would take part of the password for the host, and quote it in errors.
        raise ValueError(f"The URL of the {setting} is ambiguous. Percent-encode @ / ? # in user, password and query.")
    found = [login.partition(":")[2] if at else "", *re.findall(r"[?&]\w*password=([^&]*)", url)]
    return sorted({form for text in found if text for form in (text, unquote(text))}, key=len, reverse=True)


def encode(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def decode(data: bytes) -> str:
    return data.decode(errors="surrogatepass")


class _Pool(Generic[C]):
    def __init__(self, size: int) -> None:
        self.slots = asyncio.Semaphore(size)
        self.idle: list[C] = []
        self.fewest_idle = 0
        self.closed = False
        self.reaper: asyncio.Task[None]


class Connections(Generic[C]):
    """Up to `size` connections for each event loop, opened on demand. They close when their loop ends.

    Args:
        disconnect: Closes a connection. It must not block, because it also runs in canceled tasks.
        connection_error: The driver's exceptions after which a new connection may succeed.
        refusal: The driver's exceptions for an error that the server sent.
        passwords: Strings to redact from error messages.
    """

    def __init__(
        self,
        connect: Callable[[], Awaitable[C]],
        disconnect: Callable[[C], Awaitable[None]],
        *,
        size: int,
        connection_error: tuple[type[Exception], ...],
        refusal: tuple[type[Exception], ...],
        passwords: list[str],
    ) -> None:
        if size < 1:
            raise ValueError("max_connections must be at least 1.")
        self._connect = connect
        self._disconnect = disconnect
        self._size = size
        self._connection_errors = connection_error
        self._refusal: tuple[type[Exception], ...] = (Refused, *refusal)
        self._passwords = passwords
        self._pools: dict[tuple[int, asyncio.AbstractEventLoop], _Pool[C]] = {}

    async def run(self, operation: Callable[[C], Awaitable[T]]) -> T:
        pool = self._pool()
        async with pool.slots:
            try:
                if pool.idle:
                    connection = pool.idle.pop()
                    pool.fewest_idle = min(pool.fewest_idle, len(pool.idle))
                    with suppress(*self._connection_errors):  # The server may have restarted or failed over.
                        return await self._run_on(pool, connection, operation)
                return await self._run_on(pool, await self._connect(), operation)
            except Exception as error:
                failure = self._redacted(error)
        # Raised outside `except`, so that the driver's error, which can hold the password, is not chained.
        raise failure

    @asynccontextmanager
    async def dedicated(self) -> AsyncIterator[C]:
        """A connection outside the pool, to listen on."""
        pid = os.getpid()
        try:
            connection = await self._connect()
            try:
                yield connection
            finally:
                await self._close_all(pid, [connection])
        except Exception as error:
            raise self._redacted(error) from None

    async def close(self) -> None:
        """Close this event loop's idle connections now, and the busy ones when they finish."""
        if pool := self._pools.pop((os.getpid(), asyncio.get_running_loop()), None):
            pool.closed = True
            pool.reaper.cancel()
            await self._close_all(os.getpid(), pool.idle)
            await asyncio.wait([pool.reaper])

    def _pool(self) -> _Pool[C]:
        key = pid, _ = os.getpid(), asyncio.get_running_loop()
        if (pool := self._pools.get(key)) is None:
            for other in list(self._pools):
                if other[0] == pid and other[1].is_closed():  # The loop was closed without canceling its tasks.
                    self._pools.pop(other, None)
            pool = self._pools[key] = _Pool(self._size)
            pool.reaper = asyncio.create_task(self._close_idle(key, pool), context=contextvars.Context())
        return pool

    async def _close_idle(self, key: tuple[int, asyncio.AbstractEventLoop], pool: _Pool[C]) -> None:
        """Close unused connections periodically, and all of them when the event loop cancels this task."""
        try:
            while True:
                await asyncio.sleep(_IDLE_LIFETIME)
                unused, pool.idle = pool.idle[: pool.fewest_idle], pool.idle[pool.fewest_idle :]
                pool.fewest_idle = len(pool.idle)
                await self._close_all(key[0], unused)
        finally:
            pool.closed = True
            if self._pools.get(key) is pool:
                del self._pools[key]
            await self._close_all(key[0], pool.idle)

    async def _run_on(self, pool: _Pool[C], connection: C, operation: Callable[[C], Awaitable[T]]) -> T:
        pid = os.getpid()
        try:
            result = await operation(connection)
        except BaseException:
            await self._close_all(pid, [connection])
            await self._close_all(pid, pool.idle)  # The cause has probably broken the idle connections too.
            raise
        if pool.closed:
            await self._close_all(pid, [connection])
        else:
            pool.idle.append(connection)
        return result

    async def _close_all(self, owner: int, connections: list[C]) -> None:
        # A forked child shares its parent's sockets, so closing them there would end the parent's sessions.
        while connections and owner == os.getpid():
            with suppress(Exception):
                await self._disconnect(connections.pop())

    def _redacted(self, error: Exception) -> ConnectionError:
        kind = type(error).__name__
        text = (str(error) if kind in ("ConnectionError", "Refused") else f"{kind}: {error}") if str(error) else kind
        for password in self._passwords:
            text = text.replace(password, "***")
        return Refused(text) if isinstance(error, self._refusal) else ConnectionError(text)
