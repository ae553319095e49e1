"""The state of one message while it is served."""

import asyncio
from collections.abc import Callable, Coroutine
from dataclasses import dataclass, field
from enum import IntEnum
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import anyio
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Scope

from .._catalog.declarations import Declaration
from .._catalog.handler import Handler, Plan
from .._fastapi import Solver
from .._protocol.client import Session, supports
from .._protocol.codec import JsonObject
from .._protocol.errors import McpError
from .._protocol.jsonrpc import RequestId, Result
from .._protocol.param_headers import Headers
from .._protocol.versions import STATELESS, ProtocolVersion
from .._settings import Limits
from .cancelation import Canceled, CancelToken, Reason
from .identity import Identity, address_of, owner_of
from .question_state import QuestionState, RoundEnded

if TYPE_CHECKING:
    from .delivery import Channel, Delivery
    from .server import MountedEndpoint, Server

SCOPE_KEY = "fastapi_mcp_server.call"
"""Where dependencies find the `Call` in the ASGI scope."""
TRANSPORT_KEY = "fastapi_mcp_server.transport"
"""In the scope of a request that did not come over a socket: the name of its transport, for telemetry."""


class ClientMessage(NamedTuple):
    """One JSON-RPC message, and what its headers and `_meta` say of the client."""

    id: RequestId | None
    method: str | None
    params: JsonObject
    scope: Scope
    """A copy of the ASGI scope from before any dependency wrote to it."""
    headers: Headers
    meta: JsonObject
    capabilities: JsonObject
    error: McpError | None = None
    """Why the message will be refused. The client is told only after the endpoint's dependencies have passed."""
    version: ProtocolVersion = ProtocolVersion.V2025_03_26
    session: Session | None = None
    client_info: JsonObject | None = None
    log_level: str | None = None
    is_partial: bool = False
    """True while a large body is unread. Only its `id` and `method` may be known, from its first bytes."""
    read_digits: Callable[[], JsonObject] | None = None
    """Parses the whole message again, with each fraction as its source text. None in a task's runs."""

    @property
    def is_request(self) -> bool:
        """False for a notification, a client's response or an unreadable message."""
        return self.id is not None and self.method is not None

    @property
    def stateless(self) -> bool:
        return self.version in STATELESS


class Phase(IntEnum):
    """How far a call has come. Only `serve.py` changes a call's phase."""

    AUTHORIZING = 0
    """The endpoint's dependencies have not passed in this round, so the reply may still have to be a 401."""
    ADMITTED = 1
    """The endpoint's dependencies have passed."""
    REFUSED = 2
    """The call has ended without being admitted."""
    ENDED = 3


class Outcome(NamedTuple):
    """How a call ended, and what its client gets."""

    kind: Literal["committed", "paused", "failed"]
    """A paused call has rolled back, and goes on later: with the client's answers, or as a task."""
    reply: Result | McpError | Response | None
    """None for a notification, and for a request that its client canceled."""
    failure_code: int | None = None
    """The JSON-RPC code for a handler's failure, also where the client gets a tool error that has no code."""


@dataclass(slots=True)
class Target:
    """What a request asks for, as far as its method has found out."""

    name: str | None = None
    """The tool, prompt or URI, as the client wrote it."""
    arguments: JsonObject | None = None
    declaration: Declaration | None = None


@dataclass(slots=True)
class Round:
    """One pass through the dependencies and the handler. A question ends a round, and its answer begins another."""

    solver: Solver
    is_repeat: bool
    """True from the second round of a request on, and in a task's runs."""
    rolled_back_by: type[BaseException] | None = None
    """The kind of exception that the dependencies saw. None if they were left to commit."""
    slot_owner: str | None = None
    """The caller for whom this round holds one of `Limits.max_running_calls`, if it holds one."""
    credential_headers: frozenset[bytes] = frozenset()
    """The request headers into which `auth` has put the app's own credential, which must not leave the process."""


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

    def __init__(self, channel: "Channel") -> None:
        self.loop = asyncio.get_running_loop()
        self._channel = channel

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
            self._channel.interrupted()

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
            self._timer = None
        if seconds is not None:
            self.timeout, self.timeout_setting = seconds, setting
            self._timer = self.loop.call_later(seconds, self.cancel, "timeout")


@dataclass(slots=True, eq=False, repr=False, weakref_slot=True)
class Call:
    endpoint: "MountedEndpoint"
    scope: Scope
    message: ClientMessage
    delivery: "Delivery"
    server: "Server" = field(init=False)
    cancelation: CancelState = field(init=False)
    phase: Phase = Phase.AUTHORIZING
    round: Round | None = None
    target: Target = field(default_factory=Target)
    identity: Identity | None = None
    """Set by the auth feature."""
    locale: str | None = None
    """Set by the localization feature in the first round, and kept."""
    questions: QuestionState | None = None
    """Set by the questions feature, for a call that asks any."""

    def __post_init__(self) -> None:
        self.server = self.endpoint.server
        self.cancelation = CancelState(self.delivery.channel)

    @property
    def limits(self) -> Limits:
        return self.server.settings.limits

    @property
    def solver(self) -> Solver:
        """The dependency solver of the current round, or of the last one. There is none before the first round."""
        assert self.round is not None
        return self.round.solver

    @property
    def request(self) -> Request:
        return Request(self.scope) if self.round is None else self.round.solver.request

    @property
    def owner(self) -> str:
        """The key of everything that belongs to the caller. It is empty for anonymous callers."""
        return "" if self.identity is None else owner_of(self.identity)

    @property
    def caller(self) -> str:
        """Whom the call counts against in limits: its identity, or without one its network address."""
        return self.owner or address_of(self.scope)

    @property
    def path(self) -> str:
        """The request's path, which holds the values of path parameters such as a tenant."""
        path: str = self.scope["path"]
        return path.removesuffix("/")

    @property
    def has_ended(self) -> bool:
        return self.phase >= Phase.REFUSED

    @property
    def may_notify(self) -> bool:
        """Whether progress and log messages may be sent now. Sending one fixes the reply's status at 200."""
        return self.phase is Phase.ADMITTED and self.message.id is not None and self.cancelation.reason is None

    def plan(self, handler: Handler) -> Plan:
        """The handler's dependencies and arguments at this call's endpoint."""
        return handler.plan(self.endpoint.graph_context)

    def supports(self, capability: str) -> bool:
        return supports(self.message.capabilities, self.message.version, capability)

    def check(self) -> None:
        """Raise if the call is canceled or has an open question, even if the handler caught the first exception."""
        if self.cancelation.reason is not None:
            raise Canceled(self.cancelation.reason)
        if self.questions is not None and self.questions.open:
            raise RoundEnded

    def note_effect(self) -> None:
        """Record that work may have been done that no rollback undoes, so that a used confirmation stays used."""
        if self.questions is not None:
            self.questions.has_run = True

    def run_from_thread(self, work: Callable[[], Coroutine[Any, Any, None]], name: str) -> None:
        """Run `work` on the call's event loop, for the `_sync` form of the method `name`."""
        try:
            asyncio.get_running_loop()
        except RuntimeError:
            if not self.has_ended:
                longest = self.cancelation.timeout + self.limits.write_timeout
                asyncio.run_coroutine_threadsafe(work(), self.cancelation.loop).result(longest)
        else:
            raise RuntimeError(f"{name}_sync would block the event loop. In `async def`, use `await {name}(...)`.")
