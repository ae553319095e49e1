"""Listeners for changed lists and resources, in every revision."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal, TypeAlias

from mcp import Client, types

from .._log import logger
from ._connection import Background, Connection, is_stateless
from ._errors import McpClientError, McpProtocolError
from ._handlers import invoke

Kind: TypeAlias = Literal["tools", "prompts", "resources", "resource"]
Listener: TypeAlias = Callable[[Any], object]

_RETRY_RANGE = (0.5, 30.0)
_LISTS: dict[type, Kind] = {
    types.ToolListChangedNotification: "tools",
    types.PromptListChangedNotification: "prompts",
    types.ResourceListChangedNotification: "resources",
}


@dataclass
class _Topic:
    """One watched list or resource. Only the latest value is kept, so a slow listener builds no queue."""

    kind: Kind
    uri: str
    fetch: Callable[[], Awaitable[Any]]
    value: Any = None
    changed: asyncio.Event = field(default_factory=asyncio.Event)
    listeners: dict[Listener, asyncio.Event] = field(default_factory=dict)
    tasks: list[asyncio.Task[None]] = field(default_factory=list)


class Changes:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._topics: dict[tuple[Kind, str], _Topic] = {}
        self._background = Background()
        self._lock = asyncio.Lock()

    async def add(self, kind: Kind, uri: str, fetch: Callable[[], Awaitable[Any]], listener: Listener) -> None:
        async with self._lock:
            topic = self._topics.get((kind, uri))
            if topic is None:
                topic = self._topics[kind, uri] = _Topic(kind, uri, fetch)
                ready: asyncio.Future[None] = asyncio.get_running_loop().create_future()
                topic.tasks.append(self._background.start(self._stay_subscribed(topic, ready)))
                try:
                    await ready
                except BaseException:
                    self._drop(topic)
                    raise
                topic.tasks.append(self._background.start(self._refetch(topic)))
            if listener not in topic.listeners:
                updated = topic.listeners[listener] = asyncio.Event()
                self._background.start(self._deliver(topic, listener, updated))

    async def remove(self, listener: Listener) -> None:
        async with self._lock:
            for topic in [topic for topic in self._topics.values() if listener in topic.listeners]:
                # Wakes the delivery task to end it. Canceling would break a listener that removes itself.
                topic.listeners.pop(listener).set()
                if not topic.listeners:
                    self._drop(topic)
                    if topic.kind == "resource":
                        with suppress(McpClientError):
                            await self._connection.run(partial(_unsubscribe, topic.uri))

    def _drop(self, topic: _Topic) -> None:
        self._topics.pop((topic.kind, topic.uri), None)
        for task in topic.tasks:
            task.cancel()

    async def close(self) -> None:
        self._topics.clear()
        self._background.cancel()
        await self._background.join()
        self._lock = asyncio.Lock()  # The next use may be on another event loop.

    def on_notification(self, message: object) -> None:
        """Handle a 2025 server's notification, which arrives on the session and not on a subscription."""
        for topic in self._topics.values():
            if isinstance(message, types.ResourceUpdatedNotification):
                uri = message.params.uri
                if topic.kind == "resource" and (uri == topic.uri or uri.startswith(topic.uri.rstrip("/") + "/")):
                    topic.changed.set()
            elif _LISTS.get(type(message)) == topic.kind:
                topic.changed.set()

    async def _stay_subscribed(self, topic: _Topic, ready: asyncio.Future[None]) -> None:
        delay = _RETRY_RANGE[0]
        try:
            while True:
                try:
                    async with AsyncExitStack() as stack:
                        until_lost = await self._subscribe(topic, stack)
                        if ready.done():
                            topic.changed.set()  # Changes may have been missed while disconnected.
                        else:
                            ready.set_result(None)
                        delay = _RETRY_RANGE[0]
                        await until_lost()
                except Exception as error:
                    if not ready.done():
                        ready.set_exception(error)
                        return
                    logger.info("A subscription to an MCP server was lost, and will be renewed: %r", error)
                await asyncio.sleep(delay)
                delay = min(delay * 2, _RETRY_RANGE[1])
        finally:
            ready.cancel()

    async def _subscribe(self, topic: _Topic, stack: AsyncExitStack) -> Callable[[], Awaitable[object]]:
        async def subscribe(client: Client) -> Callable[[], Awaitable[object]]:
            _check_capability(client.server_capabilities, topic.kind)
            if not is_stateless(client):
                if opened := self._connection.connector.session_stream:
                    await opened.wait()
                if topic.kind == "resource":
                    request = types.SubscribeRequest(params=types.SubscribeRequestParams(uri=topic.uri))
                    await client.session.send_request(request, types.EmptyResult)
                return (await self._connection.connect()).ended.wait
            listening = client.listen(
                tools_list_changed=topic.kind == "tools",
                prompts_list_changed=topic.kind == "prompts",
                resources_list_changed=topic.kind == "resources",
                resource_subscriptions=[topic.uri] if topic.kind == "resource" else [],
            )
            events = await stack.enter_async_context(listening)
            if not any(events.honored.model_dump().values()):
                raise McpProtocolError("The server declined the subscription.", code=types.INVALID_PARAMS)

            async def relay() -> None:
                async for _ in events:
                    topic.changed.set()

            return relay

        return await self._connection.run(subscribe)

    async def _refetch(self, topic: _Topic) -> None:
        delay = _RETRY_RANGE[0]
        while True:
            await topic.changed.wait()
            topic.changed.clear()
            try:
                topic.value = await topic.fetch()
            except Exception as error:
                logger.warning("An MCP server's changed %s could not be listed: %r", topic.kind, error)
                topic.changed.set()
                await asyncio.sleep(delay)
                delay = min(delay * 2, _RETRY_RANGE[1])
                continue
            delay = _RETRY_RANGE[0]
            for updated in topic.listeners.values():
                updated.set()

    async def _deliver(self, topic: _Topic, listener: Listener, updated: asyncio.Event) -> None:
        while True:
            await updated.wait()
            if topic.listeners.get(listener) is not updated:
                return
            updated.clear()
            try:
                await invoke(listener, topic.value[:])  # A copy, so that a listener can modify the list.
            except Exception:
                logger.exception("A listener for an MCP server's changes failed.")


def _check_capability(capabilities: types.ServerCapabilities, kind: Kind) -> None:
    family, flag = ("resources", "subscribe") if kind == "resource" else (kind, "list_changed")
    if not getattr(getattr(capabilities, family), flag, False):
        what = "a resource" if kind == "resource" else f"its list of {kind}"
        raise McpProtocolError(f"The server does not announce changes to {what}.", code=types.METHOD_NOT_FOUND)


async def _unsubscribe(uri: str, client: Client) -> None:
    if not is_stateless(client):
        request = types.UnsubscribeRequest(params=types.UnsubscribeRequestParams(uri=uri))
        await client.session.send_request(request, types.EmptyResult)
