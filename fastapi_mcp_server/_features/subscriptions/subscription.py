"""An open subscription. It holds no dependencies, only the names of what has changed and is not yet sent."""

import asyncio
import secrets
import time
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Iterable
from contextlib import ExitStack
from contextvars import Context
from functools import partial
from typing import Any, Literal, Protocol, Self, TypeVar

import anyio
from anyio.lowlevel import RunVar, checkpoint

from ..._call.call import Call
from ..._call.capacity import Quota
from ..._call.serve import run_round
from ..._call.sessions import session_key
from ..._catalog.uri_template import canonical
from ..._log import logger
from ..._protocol.codec import JsonObject
from ..._protocol.jsonrpc import Result, notification
from ..._storage.bus import RECONNECTED, Listener

T = TypeVar("T")

LISTS = ("tool", "prompt", "resource")
REAUTHORIZE = "reauthorize"

_ID_KEY = "io.modelcontextprotocol/subscriptionId"
_EXPIRED_TOKEN_LEASE = 10  # A token past its expiry can still be within the verifier's leeway.
# A lease is the time for which a subscription's authorization holds. Thousands can end together, and their renewals
# would fill the queue for call slots, so that calls were refused.
_MAX_RENEWALS = 8
_WAKES_PER_TURN = 32
_renewals: RunVar[anyio.Semaphore] = RunVar("renewals")
_due: RunVar[OrderedDict[asyncio.Event, None]] = RunVar("due")


def _per_loop(variable: RunVar[T], create: Callable[[], T]) -> T:
    if (value := variable.get(None)) is None:
        variable.set(value := create())
    return value


class _PacedEvent(asyncio.Event):
    """Wakes its stream in a later turn of the event loop, a few streams per turn.

    Thousands at once would hold up every call until the last had written. What they allocate would also live long
    enough to bring on a full garbage collection, which costs more than the writes.
    """

    def __init__(self) -> None:
        super().__init__()
        self._due = _per_loop(_due, OrderedDict)

    def set_soon(self) -> None:
        if not self._due:
            asyncio.get_running_loop().call_soon(_set_some, self._due, context=Context())
        self._due[self] = None


def _set_some(due: OrderedDict[asyncio.Event, None]) -> None:
    for _ in range(min(len(due), _WAKES_PER_TURN)):
        due.popitem(last=False)[0].set()
    if due:
        asyncio.get_running_loop().call_soon(_set_some, due)


class Topic(Protocol):
    """Something beyond lists and resources that `subscriptions/listen` can follow. `call` is the listening call."""

    field: str
    """The topic's name in the request's filter and in the acknowledgment."""

    def address(self, key: str) -> str:
        """Where the bus announces a change."""

    async def granted(self, call: Call, keys: list[str]) -> list[str]:
        """The keys that this caller may follow."""

    async def notification(self, call: Call, key: str) -> tuple[str, JsonObject] | None:
        """The method and parameters to send now, if any."""


def list_address(kind: str) -> str:
    return f"list:{kind}"


def resource_address(uri: str) -> str:
    return f"resource:{canonical(uri)}"


class Subscription:
    def __init__(self, call: Call, quota: Quota, readable: Callable[[Call, list[str]], Awaitable[list[str]]]) -> None:
        self._call = call
        self._quota = quota
        self._readable = readable
        self._owner = call.owner
        self._meta = {_ID_KEY: call.message.id} if call.message.stateless else None
        self._listeners: dict[str, Listener] = {}
        self._uris: dict[str, str] = {}
        self._topics: dict[str, tuple[Topic, str]] = {}
        self._changed: dict[str, None] = {}
        self._wake = _PacedEvent()
        self._lease_revoked = False
        self._last_revocation = time.monotonic()  # A revocation may have come just before this began to listen.
        self._exit = ExitStack()

    def __enter__(self) -> Self:
        self._exit.enter_context(self._quota.hold(self._owner))
        self._exit.enter_context(self._call.delivery.waiting(self._call))
        self._listen(REAUTHORIZE, self._on_reauthorize)
        self._listen(RECONNECTED, self._on_reconnected)
        return self

    def __exit__(self, *exception: object) -> None:
        self._exit.close()
        for address, listener in self._listeners.items():
            self._call.server.bus.forget(address, listener)

    def _listen(self, address: str, listener: Listener) -> None:
        if address not in self._listeners:
            self._listeners[address] = listener
            self._call.server.bus.listen(address, listener)

    async def authorize(self, step: Callable[[Call], Awaitable[T]]) -> T:
        """Run `step` in a new round. The request's first round is not enough: a revocation may have come after it,
        and before this subscription listened for one."""
        await self._call.server.bus.connected()
        value = await run_round(self._call, step)
        self._lease_revoked |= self._call.owner != self._owner
        return value

    def follow(self, kinds: Iterable[str], uris: Iterable[str]) -> None:
        for kind in kinds:
            self._listen(list_address(kind), partial(self._on_change, list_address(kind)))
        for uri in uris:
            self._add(uri)

    def drop(self, uri: str) -> None:
        if (address := resource_address(uri)) in self._uris:
            del self._uris[address]
            self._call.server.bus.forget(address, self._listeners.pop(address))
            self._changed.pop(address, None)

    def follow_topic(self, topic: Topic, keys: Iterable[str]) -> None:
        """Listen for changes to these keys, and report each one's state now, in case it changed before this."""
        for key in keys:
            address = topic.address(key)
            self._topics[address] = topic, key
            self._listen(address, partial(self._on_topic, address))
            self._on_change(address)

    async def follow_session(self) -> None:
        """End the session's other GET streams, because the protocol allows each message on one stream only."""
        token = secrets.token_hex(8)
        self._call.delivery.listen(self._call)
        self._listen(session_key(self._call), partial(self._on_session, token))
        await self._call.server.bus.connected()
        await self._call.server.bus.publish(session_key(self._call), {"stream": token})

    def _add(self, uri: str) -> None:
        address = resource_address(uri)
        if len(self._uris) < self._call.limits.max_subscribed_uris:
            self._uris[address] = uri
            self._listen(address, partial(self._on_change, address))

    def _on_session(self, token: str, signal: JsonObject) -> None:
        if signal.get("stream", token) != token:
            self._call.cancelation.cancel("canceled")
        elif "subscribe" in signal:
            self._add(signal["subscribe"])
            # The request that subscribed was authorized, but perhaps before a revocation that overtook it.
            if time.monotonic() - self._last_revocation < self._call.limits.call_timeout:
                self._end_lease()
        elif "unsubscribe" in signal:
            self.drop(signal["unsubscribe"])

    def _on_change(self, address: str, audience: Any = None) -> None:
        """`audience` is a partition, or the key of one caller. None means everyone."""
        own = self._call.identity.partition if self._call.identity else {}
        if isinstance(audience, str):
            is_meant = audience == self._call.caller
        else:
            is_meant = all(key in own and str(own[key]) == value for key, value in (audience or {}).items())
        if is_meant:
            self._changed[address] = None
            self._wake.set_soon()

    def _on_topic(self, address: str, _: Any) -> None:
        self._on_change(address)

    def _on_reauthorize(self, subject: str | None) -> None:
        identity = self._call.identity
        if subject is None or (identity and identity.subject == str(subject)):
            self._last_revocation = time.monotonic()
            self._end_lease()

    def _end_lease(self) -> None:
        self._lease_revoked = True
        self._wake.set_soon()

    def _on_reconnected(self, _: None) -> None:
        """Authorize again and report everything as changed, since events were missed while the backend was down."""
        self._on_reauthorize(None)
        for address in self._listeners:
            if address in self._uris or address in self._topics or address.startswith("list:"):
                self._on_change(address)

    async def notify(self, method: str, params: JsonObject) -> None:
        await self._call.delivery.channel.send(
            notification(method, {**params, "_meta": self._meta} if self._meta else params)
        )

    async def serve(self) -> Result | None:
        """Deliver changes until something ends the stream, and return its closing result."""
        call = self._call
        end = anyio.current_time() + call.limits.subscription_lifetime
        lease_end, allowed = anyio.current_time() + self._lease(), True
        while allowed and call.cancelation.reason is None and not call.delivery.channel.lost:
            due = None
            with anyio.CancelScope(deadline=min(end, lease_end)) as scope:
                call.cancelation.arm(scope)
                await checkpoint()  # A topic that is always due must not outlast the lease.
                due = await self._deliver()
            call.cancelation.arm(None)
            if call.cancelation.reason or anyio.current_time() >= end:
                break
            if due is not None:
                allowed = await self._look_up(due)
            else:
                allowed = await self._renew()
                lease_end = anyio.current_time() + self._lease()
        return Result.of({}, self._meta) if self._meta else None

    def _lease(self) -> float:
        call = self._call
        expiry = call.identity.claims.get("exp") if call.identity else None
        lease = call.limits.authorization_lease
        if isinstance(expiry, int | float):
            return min(lease, expiry - time.time() + 0.1 if expiry > time.time() else _EXPIRED_TOKEN_LEASE)
        return lease

    async def _deliver(self) -> str | None:
        """Send changes until the lease is revoked, or until a topic is due, whose address is then returned."""
        while not self._lease_revoked:
            if not self._changed:
                self._wake.clear()
                await self._wake.wait()
                continue
            address = next(iter(self._changed))
            del self._changed[address]
            if address in self._topics:
                return address
            try:
                if address in self._uris:
                    await self.notify("notifications/resources/updated", {"uri": self._uris[address]})
                elif address.startswith("list:"):
                    await self.notify(f"notifications/{address.removeprefix('list:')}s/list_changed", {})
            except asyncio.CancelledError:
                self._changed[address] = None  # The notification may not have gone out, and a repeat does no harm.
                raise
        return None

    async def _renew(self) -> bool:
        self._lease_revoked = False
        uris = list(self._uris.values())
        return await self._authorized(lambda call: self._readable(call, uris)) == uris

    async def _look_up(self, address: str) -> bool:
        """Authorize again, because a topic's notification carries data, and send it. False ends the stream."""
        topic, key = self._topics[address]
        found = await self._authorized(lambda call: topic.notification(call, key))
        if found:
            await self.notify(*found)
        return found is not False

    async def _authorized(self, step: Callable[[Call], Awaitable[T]]) -> T | Literal[False]:
        """Run `step` in a new round. False means that the stream must end."""
        call, turns = self._call, _per_loop(_renewals, lambda: anyio.Semaphore(_MAX_RENEWALS))
        with anyio.CancelScope() as scope:
            call.cancelation.arm(scope)
            await turns.acquire()
        call.cancelation.arm(None)
        if scope.cancelled_caught:
            return False
        try:
            value = await run_round(call, step)
        except Exception as error:
            logger.info("A subscription ended: its authorization could not be renewed (%s).", type(error).__name__)
            return False
        finally:
            turns.release()
        return value if call.owner == self._owner else False
