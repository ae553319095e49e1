"""Telling subscriptions and waiting questions that the server is stopping, so that they do not hold it up."""

import asyncio
import contextvars
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_POLL_INTERVAL = 0.1


def _server_is_stopping() -> bool:
    # uvicorn waits for open responses before it ends the lifespan, so an app hears nothing while a stream is open.
    # Its signal handler is a method of the server, which says whether it has been asked to exit. An app may have
    # put a handler of its own in front of one of the two.
    servers = (getattr(signal.getsignal(number), "__self__", None) for number in (signal.SIGTERM, signal.SIGINT))
    return any(getattr(server, "should_exit", False) is True or _has_closed(server) for server in servers)


def _has_closed(server: object) -> bool:
    """Whether uvicorn has closed its sockets. At `--limit-max-requests`, that is the only sign that it stops."""
    listeners = getattr(server, "servers", None)
    if not (isinstance(listeners, list) and listeners):
        return False
    return all(hasattr(listener, "is_serving") and not listener.is_serving() for listener in listeners)


class Shutdown:
    def __init__(self) -> None:
        self._waiting: dict[asyncio.AbstractEventLoop, set[Callable[[], None]]] = {}

    @contextmanager
    def notifying(self, callback: Callable[[], None]) -> Iterator[None]:
        """Call `callback` if the server begins to stop within this block."""
        loop = asyncio.get_running_loop()
        if loop not in self._waiting:
            self._waiting = {other: group for other, group in self._waiting.items() if not other.is_closed()}
            self._waiting[loop] = set()
            loop.call_soon(self._poll, loop, context=contextvars.Context())
        callbacks = self._waiting[loop]
        callbacks.add(callback)
        try:
            yield
        finally:
            callbacks.discard(callback)

    def _poll(self, loop: asyncio.AbstractEventLoop) -> None:
        if not self._waiting[loop]:
            del self._waiting[loop]
            return
        if _server_is_stopping():
            self.begin()
        loop.call_later(_POLL_INTERVAL, self._poll, loop)

    def begin(self) -> None:
        for callback in list(self._waiting.get(asyncio.get_running_loop(), ())):
            callback()
