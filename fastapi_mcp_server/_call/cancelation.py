"""How a call is canceled, and how its handler learns that its work is no longer wanted."""

import asyncio
import math
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Literal

import anyio

Reason = Literal["timeout", "disconnected", "canceled", "shutdown"]


class Canceled(Exception):
    """What `yield` dependencies see when a call is canceled, and what `raise_if_canceled` raises."""

    def __init__(self, reason: Reason) -> None:
        super().__init__(f"The call was canceled ({reason}).")
        self.reason = reason


class CancelToken:
    """Says whether the call has been canceled, and why. A `def` handler cannot be interrupted, so it asks.

    ```python
    @mcp.tool
    def reindex(cancelation: Cancelation) -> None:
        for batch in batches:
            cancelation.raise_if_canceled()
    ```
    """

    def __init__(self) -> None:
        self.reason: Reason | None = None
        """`"timeout"`, `"disconnected"`, `"canceled"` (by the client) or `"shutdown"`. None until then."""
        self.message: str | None = None
        """The client's own words, if it gave any."""
        self._event = threading.Event()

    @property
    def canceled(self) -> bool:
        """Whether the call has been canceled."""
        return self.reason is not None

    def raise_if_canceled(self) -> None:
        """Raise `Canceled` if the call has been."""
        if self.reason is not None:
            raise Canceled(self.reason)

    def wait_sync(self, timeout: float) -> bool:
        """In a `def` handler, sleep for up to `timeout` seconds. Returns True, at once, when the call is canceled."""
        return self._event.wait(timeout)

    def cancel(self, reason: Reason = "canceled", message: str | None = None) -> None:
        """Mark the token as canceled, as a test does with one that it supplies. The first reason stays."""
        if self.reason is None:
            self.message, self.reason = message, reason
            self._event.set()


class CancelState:
    """Whether a call has been canceled, its timeout, and which part of its work a cancelation interrupts."""

    reason: Reason | None = None
    message: str | None = None
    timeout: float = 0
    timeout_setting = ""
    """The name of the setting that `timeout` came from, for the error message."""
    only_timeout = False
    """True once an exposed route has done its work. Then nothing but a timeout may end the call."""
    is_closed = False
    _token: CancelToken | None = None
    _scope: anyio.CancelScope | None = None
    _timer: asyncio.TimerHandle | None = None
    _deadline: float | None = None
    timer_delay = math.inf
    """If finite, the transport calls `start_timer` within these seconds. Most calls end sooner, and need no timer."""
    child: "CancelState | None" = None

    def __init__(self, on_interrupt: Callable[[], None] | None) -> None:
        self.loop = asyncio.get_running_loop()
        self._on_interrupt = on_interrupt

    @property
    def token(self) -> CancelToken:
        if self._token is None:
            self._token = CancelToken()
            if self.reason:
                self._token.cancel(self.reason, self.message)
        return self._token

    def cancel(self, reason: Reason, message: str | None = None) -> None:
        if self.reason is not None or self.is_closed or (self.only_timeout and reason != "timeout"):
            return
        self.reason, self.message = reason, message
        if self._token is not None:
            self._token.cancel(reason, message)
        if self._scope is not None:
            self._scope.cancel()
            if self._on_interrupt is not None:
                self._on_interrupt()
        if self.child is not None:
            self.child.cancel(reason, message)

    @contextmanager
    def forwarding(self, child: "CancelState") -> Iterator[None]:
        self.child = child
        try:
            yield
        finally:
            self.child = None

    def shut_down(self) -> None:
        self.cancel("shutdown")

    def arm(self, scope: anyio.CancelScope | None) -> anyio.CancelScope | None:
        """Make `scope` the one that a cancelation interrupts, and return the previous one. None protects teardown."""
        previous, self._scope = self._scope, scope
        return previous

    def set_timeout(self, seconds: float | None, setting: str = "Limits.call_timeout") -> None:
        """Start the timeout again, or with None stop it."""
        if self._timer is not None:
            self._timer.cancel()
        self._timer = self._deadline = None
        if seconds is not None:
            self.timeout, self.timeout_setting, self._deadline = seconds, setting, self.loop.time() + seconds
            if seconds <= self.timer_delay:
                self.start_timer()

    def start_timer(self) -> None:
        self.timer_delay = math.inf
        if self._deadline is not None and self._timer is None:
            self._timer = self.loop.call_at(self._deadline, self.cancel, "timeout")
