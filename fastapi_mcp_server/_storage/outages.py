"""What a request does while storage fails: it waits a bounded time, gets a 503, and the log gets the cause."""

import asyncio
import contextvars
import os
import time
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from typing import Any, ParamSpec, TypeVar

from .._log import logger
from .._protocol.errors import Rejection, unavailable
from .._timeouts import within
from .connections import Refused

P = ParamSpec("P")
T = TypeVar("T")

RETRY_DELAY = 0.5
_PROBE_TIMEOUT = 5.0
_LOG_INTERVAL = 30.0


class Background:
    """An asyncio task of which a process runs at most one, on the event loop that first needs it."""

    def __init__(self, function: Callable[[], Coroutine[Any, Any, None]]) -> None:
        self._function = function
        self._task: asyncio.Task[None] | None = None
        self._pid = 0

    @property
    def loop(self) -> asyncio.AbstractEventLoop | None:
        """The event loop on which the task is running, or None."""
        task = self._task
        is_running = task and not task.done() and task.get_loop().is_running() and self._pid == os.getpid()
        return task.get_loop() if task and is_running else None

    def start(self) -> None:
        if not self.loop:
            self._task, self._pid = asyncio.create_task(self._function(), context=contextvars.Context()), os.getpid()

    async def stop(self) -> None:
        task, self._task = self._task, None
        if task and self._pid == os.getpid() and not task.done() and not task.get_loop().is_closed():
            task.get_loop().call_soon_threadsafe(task.cancel)
            if task.get_loop() is asyncio.get_running_loop():
                await asyncio.wait([task], timeout=_PROBE_TIMEOUT)


class CircuitBreaker:
    """Bounds each use of a store. Once one has failed slowly, the others fail at once until `probe` succeeds.

    Args:
        name: What errors call the store.
        advice: What a client's error ends with, in place of "Try again shortly".
    """

    def __init__(self, name: str, timeout: float, probe: Callable[[], Awaitable[object]], advice: str = "") -> None:
        self.name = name
        self.timeout = timeout
        self._advice = advice
        self._probe = probe
        self.probing = Background(self._wait_until_healthy)
        self._next_log_time = 0.0

    async def call(self, function: Callable[P, Awaitable[T]], /, *args: P.args, **kwargs: P.kwargs) -> T:
        if self.probing.loop:
            raise self.rejection(None)
        began = time.monotonic()
        try:
            return await within(self.timeout, function(*args, **kwargs))
        except Exception as error:
            now = time.monotonic()
            if now - began >= self.timeout / 2:
                self.probing.start()
            if now >= self._next_log_time:
                self._next_log_time = now + _LOG_INTERVAL
                logger.warning("The %s failed: %s", self.name, f"{describe(error)} {self._advice}".strip())
            raise self.rejection(error) from None

    def rejection(self, error: Exception | None) -> Rejection:
        if isinstance(error, Refused) and not self._advice:
            return unavailable(f"The server's {self.name} refused the request. The server's log has the cause.")
        return unavailable(f"The server's {self.name} is unreachable. {self._advice or 'Try again shortly.'}")

    async def _wait_until_healthy(self) -> None:
        while not await succeeds(self._probe(), _PROBE_TIMEOUT):  # noqa: ASYNC110
            await asyncio.sleep(RETRY_DELAY)


async def succeeds(operation: Awaitable[object], timeout: float) -> bool:
    with suppress(Exception):
        async with asyncio.timeout(timeout):
            await operation
            return True
    return False


def describe(error: BaseException) -> str:
    """Only the first line, because a database's errors go on to quote the statement and its values."""
    if isinstance(error, TimeoutError):
        return "It did not answer in time."
    return f"{type(error).__name__}: {next(iter(str(error).splitlines()), '')[:300]}"
