"""A router's message bus and storage: a `Backend` with a key prefix, timeouts and local delivery."""

import asyncio
import concurrent.futures
import hashlib
import json
import os
import secrets
from collections import deque
from collections.abc import Awaitable, Callable, Mapping
from contextlib import aclosing, suppress
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from .._log import logger
from .._protocol.errors import Rejection
from .database import Database
from .outages import RETRY_DELAY, Background, describe, succeeds
from .protocol import Backend
from .sql_backend import SqlBackend
from .store import DefaultStore, Store

T = TypeVar("T")
Listener = Callable[[Any], None]

RECONNECTED = "reconnected"
"""Listeners at this address are notified when messages from other workers may have been missed."""

OTHER_MACHINE = "Machines share nothing unless McpRouter(backend=...) names a database or Redis that all of them use."
NEEDS_DATABASE = (
    '{what} are meant to last, so they need a database: McpRouter(name="…", backend="sqlite:///mcp.db") on one '
    'machine, or backend="postgresql://…" on several. Beside Redis, give one of these URLs as {setting}.'
)

_FORMAT = 1
_CONNECT_ATTEMPTED = "attempted"  # Notified when an attempt to subscribe to the backend succeeds or fails.
_BACKGROUND_TIMEOUT = 5.0
_WORKER_TTL = 30 * 24 * 3600


class Bus:
    def __init__(self, backend: Backend | None, namespace: str) -> None:
        self.has_backend = backend is not None
        self._stores = DefaultStore(namespace) if backend is None else Store(backend)
        self._prefix = f"v{_FORMAT}:{hashlib.sha256(namespace.encode()).hexdigest()[:16]}"
        self._seed = secrets.token_hex(4)
        self._listeners: dict[str, dict[Listener, asyncio.AbstractEventLoop]] = {}
        self._undelivered: WeakKeyDictionary[object, deque[tuple[str, Listener, Any]]] = WeakKeyDictionary()
        self._receiver = Background(self._receive)
        self._resync_sender = Background(self._retry_resync)
        self._announcements: set[asyncio.Task[None]] = set()
        self._is_subscribed: bool | None = None
        """Whether messages from other workers arrive. None until the first attempt to subscribe has ended."""
        self._failure: Exception | None = None
        self._needs_resync = False
        self.task_records: SqlBackend | None = None
        """Records in the database of the router's tasks, for what must last as long as a task."""

    @property
    def _store(self) -> Store:
        return self._stores.current if isinstance(self._stores, DefaultStore) else self._stores

    @property
    def database(self) -> Database | None:
        """For tables of a feature's own. None with Redis, and with another backend that is no database.

        Without `has_backend` it is this machine's state file, and differs between lifespans: ask for it at each use.
        """
        return self._store.database

    @property
    def lasting_database(self) -> Database | None:
        """`database`, unless that is the state file, which a container loses. With None, raise `NEEDS_DATABASE`."""
        return self.database if self.has_backend else None

    def keep_task_records_in(self, database: Database) -> None:
        own: object = self._store.backend if self.has_backend else None
        if not isinstance(own, SqlBackend) or own._database.identity != database.identity:
            own = SqlBackend(database)  # Never in the backend's table, which may have another `max_entries`.
        self.task_records = own

    @property
    def worker(self) -> str:
        """An id that is unique to this process, even after a fork."""
        return f"{self._seed}{os.getpid():x}"

    def notice(self, scope: Mapping[str, Any]) -> None:
        """Call this with the ASGI scope of a lifespan or a request, before the store is used for it."""
        if isinstance(self._stores, DefaultStore) and not self._stores.has_server:
            self._stores.notice(scope)

    def start(self) -> None:
        """Check a configured backend, and subscribe to it."""
        if self.has_backend:
            if self._store.file:
                self._store.file.check()
            self._start_receiver()

    async def introduce(self) -> str:
        """Record that this worker uses the store, and return its id to put in ids that clients bring back."""
        if self.is_local:
            await self.write(f"worker:{self.worker}", "seen", "1", _WORKER_TTL)
        return self.worker

    async def is_foreign(self, worker: str) -> bool:
        """Whether an id from `introduce` was made with another store than this one."""
        return self.is_local and not await self.read(f"worker:{worker}")

    @property
    def is_local(self) -> bool:
        """Whether only this machine has the store."""
        return not self.has_backend or self._store.file is not None

    def listen(self, address: str, listener: Listener) -> None:
        """Call `listener`, on the current loop, with each message to the address."""
        self._listeners.setdefault(address, {})[listener] = asyncio.get_running_loop()
        self._start_receiver()

    def forget(self, address: str, listener: Listener) -> None:
        listeners = self._listeners.get(address, {})
        listeners.pop(listener, None)
        if not listeners:
            self._listeners.pop(address, None)

    def deliver(self, address: str, payload: Any = None) -> None:
        """Notify this process's listeners. Safe to call from any thread, and never blocks."""
        for listener, loop in self._listeners.get(address, {}).copy().items():
            # Through a queue, so that no message from the loop overtakes an earlier one from a thread.
            (queue := self._undelivered.setdefault(loop, deque())).append((address, listener, payload))
            if loop is _running_loop():
                self._notify(queue)
            else:
                with suppress(RuntimeError):  # The listener's loop has closed.
                    loop.call_soon_threadsafe(self._notify, queue)

    def _notify(self, queue: deque[tuple[str, Listener, Any]]) -> None:
        while queue:
            address, listener, payload = queue.popleft()
            try:
                if listener in self._listeners.get(address, ()):  # It may have been removed since.
                    listener(payload)
            except Exception:
                logger.exception("A listener failed on a message.")

    async def publish(self, address: str, payload: Any = None) -> None:
        """Notify the listeners of every worker. Local listeners are notified even while the backend is down."""
        self.deliver(address, payload)
        if self._store.is_shared:
            await self._send(address, payload)

    async def announce(self, address: str, payload: Any = None) -> None:
        """`publish` for subscribers: it survives cancelation, and after a failure makes other workers refresh."""
        self.deliver(address, payload)
        # A subscriber creates the file, in `connected`.
        if self._store.is_shared and (self._store.file is None or self._store.file.exists()):
            task = asyncio.create_task(self._announce(address, payload))
            self._announcements.add(task)
            task.add_done_callback(self._announcements.discard)
            await asyncio.shield(task)

    async def _send(self, address: str, payload: Any) -> None:
        message = json.dumps([self.worker, address, payload], ensure_ascii=False, separators=(",", ":"))
        await self._call(self._store.backend.publish, self._prefix, message)

    async def _announce(self, address: str, payload: Any) -> None:
        try:
            await self._send(address, payload)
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
                sent = await succeeds(self._send(RECONNECTED, None), _BACKGROUND_TIMEOUT)
            finally:
                self._needs_resync |= not sent

    async def _retry_resync(self) -> None:
        while self._needs_resync:
            await asyncio.sleep(RETRY_DELAY)
            await self._send_resync()

    def run_sync(self, function: Callable[[], Awaitable[None]]) -> None:
        """Run `function` from a thread: on the event loop that has the connections, or else on a new one."""
        if _running_loop():
            raise TypeError("from_thread is for `def` code. In `async def`, await the method itself.")

        async def run() -> None:
            await function()

        if loop := self._receiver.loop:
            future = asyncio.run_coroutine_threadsafe(run(), loop)
            with suppress(concurrent.futures.CancelledError, TimeoutError):  # The event loop is ending, or is blocked.
                return future.result(_BACKGROUND_TIMEOUT)
            future.cancel()

        async def run_and_close() -> None:
            try:
                await function()
            finally:
                await succeeds(self._store.backend.close(), _BACKGROUND_TIMEOUT)

        return asyncio.run(run_and_close())

    def read(self, key: str, *, with_tasks: bool = False) -> Awaitable[Mapping[str, str]]:
        if with_tasks and (records := self.task_records):
            return records._database.breaker.call(records.read, f"{self._prefix}:{key}")
        return self._call(self._store.backend.read, f"{self._prefix}:{key}")

    def write(
        self, key: str, field: str, value: str | None, ttl: float, *, with_tasks: bool = False
    ) -> Awaitable[None]:
        if with_tasks and (records := self.task_records):
            return records._database.breaker.call(records.write, f"{self._prefix}:{key}", field, value, ttl)
        return self._call(self._store.backend.write, f"{self._prefix}:{key}", field, value, ttl)

    def take(self, key: str, rate: float, burst: int) -> Awaitable[float]:
        return self._call(self._store.backend.take, f"{self._prefix}:{key}", rate, burst)

    def _call(self, method: Callable[..., Awaitable[T]], *arguments: Any) -> Awaitable[T]:
        store = self._store
        return store.breaker.call(method, *arguments) if store.is_shared else method(*arguments)

    def _start_receiver(self) -> None:
        if self._store.is_shared and not self._receiver.loop:
            self._is_subscribed = None
            self._receiver.start()

    async def connected(self) -> None:
        """Wait until other workers' messages arrive here. Raises a 503 rejection if the backend is down."""
        store, attempted = self._store, asyncio.Event()
        if not store.is_shared:
            return
        if store.file and not store.file.exists():
            await self.introduce()

        def on_attempt(_: None) -> None:
            attempted.set()

        self.listen(_CONNECT_ATTEMPTED, on_attempt)
        try:
            if self._is_subscribed is None:
                await succeeds(attempted.wait(), store.breaker.timeout)
        finally:
            self.forget(_CONNECT_ATTEMPTED, on_attempt)
        if not self._is_subscribed or store.breaker.probing.loop:
            raise store.breaker.rejection(self._failure)

    async def _receive(self) -> None:
        while True:
            try:
                await self._consume()
                raise EOFError("Its `listen` ended.")
            except Exception as error:
                if self._is_subscribed is not False or type(error) is not type(self._failure):
                    name = self._store.breaker.name
                    logger.warning("Cannot listen to the %s, and will keep trying: %s", name, describe(error))
                self._is_subscribed, self._failure = False, error
            self.deliver(_CONNECT_ATTEMPTED)
            await asyncio.sleep(RETRY_DELAY)

    async def _consume(self) -> None:
        async with aclosing(self._store.backend.listen(self._prefix)) as messages:
            async with asyncio.timeout(_BACKGROUND_TIMEOUT):
                await anext(messages)
            was_down, self._is_subscribed, self._failure = self._is_subscribed is False, True, None
            self.deliver(_CONNECT_ATTEMPTED)
            if was_down:
                logger.info("The %s is reachable again.", self._store.breaker.name)
                self.deliver(RECONNECTED)
            if self._needs_resync:
                self._resync_sender.start()
            async for message in messages:
                try:
                    worker, address, payload = json.loads(message or "")
                    if worker != self.worker:
                        self.deliver(address, payload)
                except (ValueError, TypeError, RecursionError):
                    logger.warning("A message from the `backend` is not in this server's format, and was dropped.")

    async def stop(self) -> None:
        store, loop = self._store, asyncio.get_running_loop()
        if pending := [task for task in self._announcements.copy() if task.get_loop() is loop]:
            await asyncio.wait(pending, timeout=store.breaker.timeout)
        await self._resync_sender.stop()
        await self._send_resync()
        await self._receiver.stop()
        await store.breaker.probing.stop()
        await succeeds(store.backend.close(), store.breaker.timeout)
        if isinstance(self._stores, DefaultStore):
            self._stores.reset()


def _running_loop() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None
