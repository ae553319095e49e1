"""One caller's connection to one included server, and the catalog that the server shows that caller."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AsyncExitStack, suppress
from contextvars import Context
from functools import partial
from weakref import WeakSet

import anyio

from ..._call.call import Call
from ..._catalog.declaration import Declaration
from ..._features.subscriptions.subscription import list_address, resource_address
from ..._log import logger
from ..._protocol.codec import JsonObject
from ..._protocol.errors import METHOD_NOT_FOUND
from ...client._changes import Kind
from ...client._errors import McpClientError, McpProtocolError, McpTimeout, McpTransportError
from ...client._relay import Exchange, RelayClient
from ..upstream import FIRST_WAIT, RETRY_RANGE

_LISTS: tuple[tuple[str, Kind, tuple[str, ...]], ...] = (
    ("tool", "tools", ("tools/list",)),
    ("prompt", "prompts", ("prompts/list",)),
    ("resource", "resources", ("resources/list", "resources/templates/list")),
)
SHORT_WAIT = 3.0
"""Seconds to wait for a server where the request can do without it."""
_REFRESH = 60.0  # Seconds after which the lists are read again, for a server that announces no changes.
_IDLE = 600.0  # Seconds without a request after which the session closes.
_PAUSE = 0.1  # Seconds between two readings of the lists, however often callers ask for unknown names.


class Health:
    """What the sessions with one server have found. While it is down, one of them tries each second, for all."""

    def __init__(self) -> None:
        self.error: Exception | None = None
        self._next_try = 0.0

    def may_try(self) -> bool:
        if self.error is not None and time.monotonic() < self._next_try:
            return False
        self._next_try = time.monotonic() + RETRY_RANGE[0]
        return True

    def note(self, error: Exception | None) -> None:
        """A refusal can be for one caller alone, so it does not count."""
        is_unreachable = isinstance(error, McpTransportError) and error.status_code in (None, 502, 503, 504)
        if error is None or is_unreachable or isinstance(error, McpTimeout):
            self.error = error


class Session:
    def __init__(
        self,
        name: str,
        client: RelayClient,
        declare: Callable[[str, list[JsonObject]], Iterator[Declaration | None]],
        health: Health,
        call: Call,
    ) -> None:
        self.client = client
        self.catalog: dict[str, dict[str, Declaration]] = {}
        """By kind, once the server has listed that kind. After a later failure, the last list stays."""
        self.error: Exception | None = None
        self.held: dict[str, tuple[Exchange, asyncio.TimerHandle]] = {}
        """A 2025 server's calls that wait for the caller's answers."""
        self.listeners: WeakSet[Call] = WeakSet()
        """The caller's open subscriptions, which keep the session from closing."""
        self.used = time.monotonic()
        self.instructions: str | None = None
        self.has_resources = False
        self.has_listed_all = False
        self.has_called = False
        """False while only lists were read, so that the server keeps nothing that closing would lose."""
        self._name = name
        self._health = health
        self._declare = declare
        self._server = call.server
        self._caller = call.caller
        self._first_wait_ends = self.used + (FIRST_WAIT if health.error is None else RETRY_RANGE[0])
        self._waiting = 0
        self._wake = asyncio.Event()
        self._attempted = asyncio.Event()
        self._next_attempt = asyncio.Event()
        self._watched: dict[str, Callable[[str], Awaitable[None]]] = {}
        self._scope = anyio.CancelScope()
        self.task = asyncio.create_task(self._run(), context=Context())

    @property
    def is_open(self) -> bool:
        return not (self._scope.cancel_called or self.task.done())

    @property
    def is_busy(self) -> bool:
        return bool(self.client.exchanges or self.held or self._waiting)

    @property
    def has_listeners(self) -> bool:
        return any(not call.has_ended for call in self.listeners)

    def has_view(self, uri: str) -> bool:
        views = (item.meta.get("ui") for item in self.catalog["tool"].values())
        return any(isinstance(view, dict) and view.get("resourceUri") == uri for view in views)

    def close(self) -> None:
        self._scope.cancel()

    async def ready(self) -> None:
        """Wait for the server's first answer, but not for a server that is slow or known to be down."""
        if not self._attempted.is_set():
            await self.refresh(self._first_wait_ends - time.monotonic())
            if not (self._attempted.is_set() or self.catalog):
                self._health.note(McpTimeout("The server has not answered."))

    async def refresh(self, seconds: float) -> None:
        """Read the lists again now, and wait up to `seconds` for that."""
        attempt = self._next_attempt if self._attempted.is_set() else self._attempted
        if attempt is self._next_attempt:
            self._wake.set()
        self._waiting += 1
        try:
            with anyio.move_on_after(seconds):
                await attempt.wait()
        finally:
            self._waiting -= 1

    async def _run(self) -> None:
        delay, is_connected, attempt = RETRY_RANGE[0], False, self._attempted
        with self._scope:
            async with AsyncExitStack() as stack:
                stack.callback(self._end_calls)
                stack.callback(lambda: attempt.set())
                while self.is_busy or self.has_listeners or time.monotonic() < self.used + _IDLE:
                    may_try = self._wake.is_set() or self._health.may_try()
                    self._wake.clear()
                    attempt, self._next_attempt = self._next_attempt, asyncio.Event()
                    try:
                        if may_try and not is_connected:
                            await stack.enter_async_context(self.client)
                            is_connected, self.instructions = True, self.client.instructions
                            self.has_resources = self.client.capabilities.resources is not None
                            await self._watch_lists()
                        if may_try:
                            await self._load()
                            self._health.note(None)
                            delay = RETRY_RANGE[0]
                        self.error = self._health.error
                    except Exception as error:
                        if self.error is None and self._health.error is None:
                            logger.warning("The included server %r does not answer: %r", self._name, error)
                        self.error = error
                        self._health.note(error)
                    attempt.set()
                    self._attempted.set()
                    await asyncio.sleep(_PAUSE)
                    with anyio.move_on_after(delay if self.error else _REFRESH):
                        await self._wake.wait()
                    delay = min(delay * 2, RETRY_RANGE[1]) if self.error else delay
                self.close()

    def _end_calls(self) -> None:
        self._attempted.set()
        self._next_attempt.set()
        for exchange in self.client.exchanges:
            exchange.task.cancel()
        for _, timer in self.held.values():
            timer.cancel()

    async def _load(self) -> None:
        """Each kind is offered as it arrives, so a list of resources that hangs or fails does not cost the tools."""
        has_failed = False
        for kind, family, methods in _LISTS:
            members: dict[str, Declaration] = {}
            for method in methods:
                try:
                    entries = await self.client.entries(family, method)
                except McpProtocolError as error:
                    if kind == "tool":
                        raise
                    logger.warning("The included server %r failed in %s: %r", self._name, method, error)
                    has_failed |= kind == "resource" and error.code != METHOD_NOT_FOUND
                    continue
                for item in self._declare(kind, entries):
                    if item and members.setdefault(item.key, item) is not item:
                        logger.warning("The included server %r has a second %s %r.", self._name, kind, item.key)
                    await asyncio.sleep(0)  # Declaring a long list must not hold up other calls.
            before, self.catalog[kind] = self.catalog.get(kind, {}), members
            if members != before and (self._attempted.is_set() or time.monotonic() >= self._first_wait_ends):
                self._announce(kind)
        self.has_listed_all = not has_failed

    def _announce(self, kind: str) -> None:
        self._server.bus.deliver(list_address(kind), self._caller)

    async def _watch_lists(self) -> None:
        async def changed(kind: str, _: str) -> None:
            before = self.catalog.get(kind)
            await self.refresh(_REFRESH)
            if self.catalog.get(kind) == before:  # Otherwise `_load` has announced the change.
                self._announce(kind)

        for kind, family, _ in _LISTS if self._server.settings.subscriptions else ():
            with anyio.move_on_after(SHORT_WAIT), suppress(McpClientError):  # Then `_REFRESH` finds the changes.
                await self.client.watch(family, "", partial(changed, kind))

    async def watch(self, uri: str, own_uri: str) -> None:
        """Pass on the changes to a resource, to this caller in any worker, if the server announces them. `own_uri` is
        how the server spells `uri`."""

        async def updated(_: str) -> None:
            await self._server.bus.announce(resource_address(uri), self._caller)

        listener = self._watched[uri] = self._watched.pop(uri, updated)
        if len(self._watched) > self._server.settings.limits.max_subscribed_uris:
            await self.client.remove_listener(self._watched.pop(next(iter(self._watched))))
        with anyio.move_on_after(SHORT_WAIT), suppress(McpClientError):
            await self.client.watch("resource", own_uri, listener)
