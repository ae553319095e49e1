"""A router's message bus and storage: a `Backend` with a key prefix, timeouts and local delivery."""

import asyncio
import concurrent.futures
import contextvars
import hashlib
import json
import os
import secrets
import threading
import time
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from contextlib import aclosing, suppress
from typing import Any, TypeVar

from .._log import logger
from .._protocol.errors import Rejection, unavailable
from .connections import Refused
from .memory import MemoryBackend
from .protocol import Backend

T = TypeVar("T")
Listener = Callable[[Any], None]

RECONNECTED = "reconnected"
"""Listeners at this address are notified when messages from other workers may have been missed."""

_CONNECT_ATTEMPTED = "attempted"  # Notified when an attempt to subscribe to the backend succeeds or fails.
_FORMAT = 1
_TIMEOUT = 2.0  # A backend that takes longer counts as down.
_BACKGROUND_TIMEOUT = 5.0  # Longer, for work that no request is waiting for.
# After a failure that took this long, calls fail at once until the backend answers again.
_CIRCUIT_BREAKER_THRESHOLD = 1.0
_RETRY_DELAY = 0.5
_LOG_INTERVAL = 30.0
_DOWN = "The server's `backend` is unreachable. Try again shortly."
_REFUSED = "The server's `backend` refused the request. The server's log has the cause."


class _SingletonTask:
    """A background task of which a process runs at most one, on whichever loop first needs it."""

    def __init__(self, function: Callable[[], Coroutine[Any, Any, None]]) -> None:
        self._function = function
        # By process id. A forked child must keep its parent's task: garbage-collecting it would close shared sockets.
        self._tasks: dict[int, asyncio.Task[None]] = {}
        self._lock = threading.Lock()

    @property
    def loop(self) -> asyncio.AbstractEventLoop | None:
        """The event loop on which the task is running, or None."""
        task = self._tasks.get(os.getpid())
        return task.get_loop() if task and not task.done() and task.get_loop().is_running() else None

    def start(self) -> bool:
        """Start the task unless it is running. Returns True if this call started it."""
        with self._lock:
            if self.loop:
                return False
            self._cancel()
            self._tasks[os.getpid()] = asyncio.create_task(self._function(), context=contextvars.Context())
            return True

    def release(self) -> bool:
        """Unregister the current task as it ends. Returns False if it was already stopped or replaced."""
        with self._lock:
            task = self._tasks.get(os.getpid())
            return task is asyncio.current_task() and self._tasks.pop(os.getpid(), None) is not None

    async def stop(self) -> None:
        with self._lock:
            task = self._cancel()
        if task and task.get_loop() is asyncio.get_running_loop():
            await asyncio.wait([task], timeout=_TIMEOUT)

    def _cancel(self) -> asyncio.Task[None] | None:
        if task := self._tasks.pop(os.getpid(), None):
            with suppress(RuntimeError):  # The task's event loop has closed.
                task.get_loop().call_soon_threadsafe(task.cancel)
        return task


class Bus:
    def __init__(self, backend: Backend | None, namespace: str) -> None:
        self.is_shared = backend is not None
        self._backend: Backend = MemoryBackend() if backend is None else backend
        self._prefix = f"v{_FORMAT}:{hashlib.sha256(namespace.encode()).hexdigest()[:16]}"
        self._seed = secrets.token_hex(4)
        self._listeners: dict[str, dict[Listener, asyncio.AbstractEventLoop]] = {}
        self._cross_thread: dict[asyncio.AbstractEventLoop, list[tuple[str, Listener, Any]]] = {}
        self._lock = threading.Lock()
        self._receiver = _SingletonTask(self._receive)
        self._health_check = _SingletonTask(self._wait_until_healthy)
        self._resync_sender = _SingletonTask(self._retry_resync)
        self._announcements: set[asyncio.Task[None]] = set()
        self._is_subscribed: bool | None = None
        """Whether messages from other workers arrive. None until the first attempt to subscribe has ended."""
        self._failure = _DOWN
        """What clients are told about the latest failure to subscribe."""
        self._missed_messages = False
        self._needs_resync = False
        self._next_log_time = 0.0

    @property
    def worker(self) -> str:
        """An id that is unique to this process, even after a fork."""
        return f"{self._seed}{os.getpid():x}"

    def listen(self, address: str, listener: Listener) -> None:
        """Call `listener`, on the current loop, with each message to the address."""
        with self._lock:
            self._listeners.setdefault(address, {})[listener] = asyncio.get_running_loop()
        self.start()

    def forget(self, address: str, listener: Listener) -> None:
        with self._lock:
            listeners = self._listeners.get(address, {})
            listeners.pop(listener, None)
            if not listeners:
                self._listeners.pop(address, None)

    def deliver(self, address: str, payload: Any = None) -> None:
        """Notify this process's listeners. Safe to call from any thread, and never blocks."""
        current_loop = _running_loop()
        if current_loop is not None and current_loop in self._cross_thread:
            self._flush(current_loop)  # Keeps this message behind earlier ones from other threads.
        for listener, loop in self._listeners.get(address, {}).copy().items():
            if loop is current_loop:
                self._notify(address, listener, payload)
            else:
                self._send_to_loop(loop, (address, listener, payload))

    def _send_to_loop(self, loop: asyncio.AbstractEventLoop, message: tuple[str, Listener, Any]) -> None:
        with self._lock:
            self._cross_thread.setdefault(loop, []).append(message)
            with suppress(RuntimeError):
                loop.call_soon_threadsafe(self._flush, loop)
            for closed in [other for other in self._cross_thread if other.is_closed()]:
                del self._cross_thread[closed]

    def _flush(self, loop: asyncio.AbstractEventLoop) -> None:
        with self._lock:
            messages = self._cross_thread.pop(loop, [])
        for message in messages:
            self._notify(*message)

    def _notify(self, address: str, listener: Listener, payload: Any) -> None:
        # The listener may have been removed since the message was sent.
        if listener in self._listeners.get(address, ()):
            try:
                listener(payload)
            except Exception:
                logger.exception("A listener failed on a message.")

    async def publish(self, address: str, payload: Any = None) -> None:
        """Notify the listeners of every worker. Local listeners are notified even while the backend is down."""
        self.deliver(address, payload)
        if self.is_shared:
            await self._call(self._backend.publish, self._prefix, self._envelope(address, payload))

    async def announce(self, address: str, payload: Any = None) -> None:
        """Like `publish`, but survives cancelation, and after a backend failure makes other workers refresh."""
        self.deliver(address, payload)
        if self.is_shared:
            task = asyncio.create_task(self._announce(self._envelope(address, payload)))
            self._announcements.add(task)
            task.add_done_callback(self._announcements.discard)
            await asyncio.shield(task)

    def _envelope(self, address: str, payload: Any) -> str:
        return json.dumps([self.worker, address, payload], ensure_ascii=False, separators=(",", ":"))

    async def _announce(self, message: str) -> None:
        try:
            await self._call(self._backend.publish, self._prefix, message)
        except Rejection:
            self._needs_resync = True
            self._resync_sender.start()
        else:
            await self._send_resync()  # The retry task may have ended with its event loop.

    async def _send_resync(self) -> None:
        """If a message was lost, tell the other workers to have their subscribers refresh."""
        if self._needs_resync:
            self._needs_resync = sent = False  # Cleared before sending, because another message can be lost meanwhile.
            try:
                sent = await _succeeds(self._backend.publish(self._prefix, self._envelope(RECONNECTED, None)), _TIMEOUT)
            finally:
                self._needs_resync |= not sent

    async def _retry_resync(self) -> None:
        while self._needs_resync:
            await asyncio.sleep(_RETRY_DELAY)
            await self._send_resync()

    def run_sync(self, function: Callable[[], Awaitable[None]]) -> None:
        """Run `function` from a thread: on the event loop that has the connections, or else on a new one."""
        if _running_loop():
            raise TypeError("from_thread is for `def` code. In `async def`, await the method itself.")

        async def run(*, close: bool) -> None:
            try:
                await function()
            finally:
                if close:
                    await _succeeds(self._backend.close(), _TIMEOUT)

        if loop := self._receiver.loop:
            future = asyncio.run_coroutine_threadsafe(run(close=False), loop)
            with suppress(concurrent.futures.CancelledError, TimeoutError):  # The event loop is ending, or is blocked.
                return future.result(_BACKGROUND_TIMEOUT)
            future.cancel()
        return asyncio.run(run(close=True))

    def read(self, key: str) -> Awaitable[Mapping[str, str]]:
        return self._call(self._backend.read, f"{self._prefix}:{key}")

    def write(self, key: str, field: str, value: str | None, ttl: float) -> Awaitable[None]:
        return self._call(self._backend.write, f"{self._prefix}:{key}", field, value, ttl)

    def take(self, key: str, rate: float, burst: int) -> Awaitable[float]:
        return self._call(self._backend.take, f"{self._prefix}:{key}", rate, burst)

    def _call(self, method: Callable[..., Awaitable[T]], *arguments: Any) -> Awaitable[T]:
        return self._call_shared(method, *arguments) if self.is_shared else method(*arguments)

    async def _call_shared(self, method: Callable[..., Awaitable[T]], *arguments: Any) -> T:
        if self._health_check.loop:
            raise unavailable(_DOWN)
        began = time.monotonic()
        try:
            async with asyncio.timeout(_TIMEOUT):
                return await method(*arguments)
        except Exception as error:
            now = time.monotonic()
            if now - began >= _CIRCUIT_BREAKER_THRESHOLD:
                self._health_check.start()
            if now >= self._next_log_time:
                self._next_log_time = now + _LOG_INTERVAL
                logger.warning("The `backend` failed: %s", _describe(error))
            raise unavailable(_message_for(error)) from None

    async def _wait_until_healthy(self) -> None:
        """Poll until the backend answers. While this runs, requests fail at once instead of timing out."""
        while True:
            if await _succeeds(self._backend.read(f"{self._prefix}:probe"), _BACKGROUND_TIMEOUT):
                return
            await asyncio.sleep(_RETRY_DELAY)

    def start(self) -> None:
        """Subscribe to other workers' messages, unless already subscribed."""
        if self.is_shared and self._receiver.start():
            self._is_subscribed = None

    async def connected(self) -> None:
        """Wait until other workers' messages arrive here. Raises a 503 rejection if the backend is down."""
        if not self.is_shared:
            return
        attempted = asyncio.Event()

        def on_attempt(_: None) -> None:
            attempted.set()

        self.listen(_CONNECT_ATTEMPTED, on_attempt)
        try:
            if self._is_subscribed is None:
                with suppress(TimeoutError):
                    await asyncio.wait_for(attempted.wait(), _TIMEOUT)
        finally:
            self.forget(_CONNECT_ATTEMPTED, on_attempt)
        if not self._is_subscribed or self._health_check.loop:
            raise unavailable(_DOWN if self._is_subscribed else self._failure)

    async def _receive(self) -> None:
        try:
            while True:
                try:
                    await self._consume()
                    raise EOFError("Its `listen` ended.")
                except Exception as error:
                    if self._is_subscribed is not False or self._failure != _message_for(error):
                        logger.warning("Cannot listen to the `backend`, and will keep trying: %s", _describe(error))
                    self._failure = _message_for(error)
                self._is_subscribed, self._missed_messages = False, True
                self.deliver(_CONNECT_ATTEMPTED)
                await asyncio.sleep(_RETRY_DELAY)
        except asyncio.CancelledError:
            if self._receiver.release():
                self._move_receiver()
            raise

    async def _consume(self) -> None:
        async with aclosing(self._backend.listen(self._prefix)) as messages:
            async with asyncio.timeout(_BACKGROUND_TIMEOUT):
                await anext(messages)
            if self._is_subscribed is False:
                logger.info("The `backend` is reachable again.")
            self._is_subscribed, missed, self._missed_messages = True, self._missed_messages, False
            self.deliver(_CONNECT_ATTEMPTED)
            if missed:
                self.deliver(RECONNECTED)
            if self._needs_resync:
                self._resync_sender.start()
            async for message in messages:
                self._route(message)

    def _move_receiver(self) -> None:
        """The receiver's event loop is ending, so restart the receiver on another loop that has listeners."""
        with self._lock:
            loops = {loop for listeners in self._listeners.values() for loop in listeners.values()}
        loops.discard(asyncio.get_running_loop())
        self._missed_messages = bool(loops)
        for loop in loops:
            with suppress(RuntimeError):  # That event loop has closed too.
                loop.call_soon_threadsafe(self.start)

    def _route(self, message: str | None) -> None:
        try:
            worker, address, payload = json.loads(message or "")
            if worker != self.worker:
                self.deliver(address, payload)
        except (ValueError, TypeError, RecursionError):
            logger.warning("A message from the `backend` is not in this server's format, and was dropped.")

    async def stop(self) -> None:
        if not self.is_shared:
            return
        current_loop = asyncio.get_running_loop()
        if pending := [task for task in self._announcements.copy() if task.get_loop() is current_loop]:
            await asyncio.wait(pending, timeout=_TIMEOUT)
        hanging = self._health_check.loop is not None
        for job in (self._receiver, self._health_check, self._resync_sender):
            await job.stop()
        self._missed_messages = False
        if not hanging:
            await self._send_resync()
        await _succeeds(self._backend.close(), _TIMEOUT)


async def _succeeds(operation: Awaitable[object], timeout: float) -> bool:
    with suppress(Exception):
        async with asyncio.timeout(timeout):
            await operation
            return True
    return False


def _running_loop() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None


def _message_for(error: Exception) -> str:
    return _REFUSED if isinstance(error, Refused) else _DOWN


def _describe(error: Exception) -> str:
    if isinstance(error, TimeoutError):
        return "It did not answer in time."
    return f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"
