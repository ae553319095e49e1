"""The state of one message while it is served, and how its progress, questions and cancels travel."""

import asyncio
import math
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, Literal, NamedTuple, Protocol, TypeVar

from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Receive, Scope

from .._catalog.declaration import Declaration
from .._catalog.handler import Handler, Plan
from .._catalog.tool import Tool
from .._fastapi import Solver
from .._protocol.client import Session, supports
from .._protocol.codec import JsonObject
from .._protocol.errors import INVALID_REQUEST, METHOD_NOT_FOUND, McpError, Rejection
from .._protocol.jsonrpc import RequestId, Result, notification
from .._protocol.param_headers import Headers
from .._protocol.shaping import ToolOutput, shape
from .._protocol.versions import STATELESS, ProtocolVersion
from .._settings import Limits
from .cancelation import Canceled, CancelState
from .identity import Identity, address_of, owner_of
from .question_state import QuestionState, RoundEnded
from .runtime import MountedEndpoint, Runtime

T = TypeVar("T")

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

    @property
    def has_answers(self) -> bool:
        """Whether a stateless client brings back the state of a call that asked questions, or answers to them."""
        return ("requestState" in self.params or "inputResponses" in self.params) and self.stateless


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
    narrow: Callable[[ToolOutput], ToolOutput] | None = None
    """Picks the fields of the result that a call through tool search asked for."""
    has_begun: bool = False
    """True once a tool has passed every check, and its runner has been called."""


class Login(NamedTuple):
    """The grant behind a call, if the app's own `AuthorizationServer` issued its token."""

    host: str
    read_only: bool
    ask: Callable[["Call", list[str], dict[str, bool]], Awaitable[None]]
    """Adds the user's answers to these yes-or-no questions to the dict, or raises with a link to give them at."""


@dataclass(slots=True)
class Children:
    """The calls that one round makes through `Tools`."""

    turn: asyncio.Lock = field(default_factory=asyncio.Lock)
    count: int = 0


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
    children: Children | None = None
    has_ended: bool = False
    """True from when the dependencies begin to close."""


@dataclass(slots=True, eq=False, repr=False, weakref_slot=True)
class Call:
    endpoint: MountedEndpoint
    scope: Scope
    message: ClientMessage
    delivery: "Delivery"
    parent: "Call | None" = None
    """The call that has made this one through `Tools`."""
    is_internal: bool = False
    """True for a child call whose result only the application's own code gets."""
    server: "Runtime[Call]" = field(init=False)
    cancelation: CancelState = field(init=False)
    phase: Phase = Phase.AUTHORIZING
    round: Round | None = None
    target: Target = field(default_factory=Target)
    identity: Identity | None = None
    """Set by the auth feature."""
    login: Login | None = None
    """Set by the login's bearer."""
    locale: str | None = None
    """Set by the localization feature in the first round, and kept."""
    questions: QuestionState | None = None
    """Set for a call that asks any. A child's are those of the client's call."""
    secrets: tuple[str, ...] = ()
    """The credentials that this call or a child has sent to a route or a service. No result may repeat them."""
    relays_secrets: bool = False
    """True once a child has given this call a result whose secrets were not hidden."""
    background_of_children: list[Callable[[], Awaitable[None]]] = field(default_factory=list)
    """They run after the reply, whatever this call's outcome, because those children have committed."""
    has_effect: bool = False
    guard: Callable[[Tool], None] | None = None
    """For a script's call: raises for a tool that the script may not call."""
    writes: list[str] = field(default_factory=list)
    """The tools, other than read-only ones, that have run as children of this call, at any depth."""

    def __post_init__(self) -> None:
        self.server = self.endpoint.server
        self.cancelation = CancelState(self.delivery.channel.interrupted if self.parent is None else None)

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

    @property
    def is_indirect(self) -> bool:
        """Whether the client named another tool than the target, as it does behind tool search."""
        return self.message.params.get("name") != self.target.name

    def lineage(self) -> "Iterator[Call]":
        """This call, its parent, and so on up to the client's call."""
        yield self
        if self.parent is not None:
            yield from self.parent.lineage()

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

    def leave_slot(self) -> None:
        """Let another call run. A call does so when its dependencies have closed, or before its background tasks."""
        if self.round is not None and self.round.slot_owner is not None:
            self.server.capacity.slots.release(self.round.slot_owner)
            self.round.slot_owner = None

    def note_effect(self) -> None:
        """Record that work may have been done that no rollback undoes, so that a used confirmation stays used."""
        self.has_effect = True
        if self.questions is not None:
            self.questions.has_run = True

    def run_from_thread(self, work: Callable[[], Coroutine[Any, Any, T]], name: str) -> T | None:
        """Run `work` on the call's event loop, for the `_sync` form of the method `name`."""
        try:
            asyncio.get_running_loop()
        except RuntimeError:
            if self.has_ended:
                return None
        else:
            raise RuntimeError(f"{name}_sync would block the event loop. In `async def`, use `await {name}(...)`.")
        longest = max(call.cancelation.timeout for call in self.lineage()) + self.limits.write_timeout
        return asyncio.run_coroutine_threadsafe(work(), self.cancelation.loop).result(longest)


class Channel(Protocol):
    """The connection to the client, for the messages that come before the result."""

    can_stream: bool
    lost: bool
    """The client has gone, or has stopped reading."""
    write_failed: bool
    is_streaming: bool
    """The reply has become an event stream, so its status is 200."""

    async def send(self, message: bytes) -> None:
        """Queue a message, waiting while the queue is full. Does nothing once the reply has ended."""

    def open(self) -> None:
        """Begin the stream now, although there is no message yet."""

    def interrupted(self) -> None:
        """Called when a running call is canceled, so that the reply need not wait for a slow `def` handler."""

    def receiver(self) -> Receive:
        """An ASGI `receive` that gives the request's body again."""


class Delivery:
    """Delivery in a stateless revision: messages go on the reply, and closing the connection cancels the call.

    `SessionDelivery` and the tasks feature's `TaskDelivery` override what differs for them.
    """

    ends_with_connection = True
    can_ask = True
    """Whether questions can reach the client."""
    requires_headers: bool | None = True
    """Whether the client must repeat marked arguments in headers. None if there is no HTTP request to check."""
    has_failed_status = False
    """True for a task, whose internal errors become the status `failed` instead of a tool error."""
    new_session_id: str | None = None
    task_id: str | None = None
    checkpoint: Any = None
    progress_reports = 0
    progress_time = -math.inf
    """When progress was last sent, by the event loop's clock. Infinite while a report waits for a slow client."""
    _highest_reported = -math.inf
    _last_progress: JsonObject | None = None

    def __init__(self, channel: Channel, log_level: str | None = None) -> None:
        self.channel = channel
        self.log_level = log_level

    def listen(self, call: Call) -> None:
        """Start listening for a cancel of this call that the client sends in another request."""

    def close(self, call: Call) -> None:
        """Stop listening for cancels of this call."""

    async def admit(self, call: Call) -> None:
        """Called after authentication. Load what is stored for the call, or raise to refuse the call."""

    async def take_turn(self, call: Call, timeout: float | None = None) -> None:
        """Wait for a free slot (`Limits.max_running_calls`). The call keeps the slot until its dependencies close.

        A handler's own `timeout=` replaces the call's timeout, and starts before the wait.
        """
        if timeout is not None:
            call.cancelation.set_timeout(timeout, "its timeout=")
        if call.round is not None and call.round.slot_owner is None:
            owner = call.owner
            await call.server.capacity.slots.acquire(owner)
            call.round.slot_owner = owner

    async def before_commit(self, call: Call) -> None:
        """Called just before the dependencies commit: the last chance to cancel the call and so roll it back."""

    async def ask(
        self, call: Call, requests: Mapping[str, JsonObject], as_result: Callable[[], Awaitable[Result]]
    ) -> JsonObject | Result:
        """Put questions to the client. Returns its answers by key, or a result that ends this request without them.

        `as_result` makes the result that holds the questions, for a client that answers in a new request.
        """
        return await as_result()

    async def receive(self, call: Call) -> None:
        """Serve a message that is not a request: a notification, or a client's response."""
        if call.message.method is None:
            raise Rejection(400, INVALID_REQUEST, f"A client of MCP {call.message.version} cannot send responses.")

    def unknown_method(self, text: str) -> McpError:
        return Rejection(404, METHOD_NOT_FOUND, text)

    async def report_progress(self, call: Call, fields: JsonObject) -> None:
        # A later round starts again from its beginning, but the client's token is the same and progress must rise.
        if fields["progress"] > self._highest_reported:
            self._highest_reported, self.progress_time = fields["progress"], math.inf
            self.progress_reports += 1
            try:
                await self._send_progress(self._rising(shape("progress", fields, call.message.version)))
            finally:
                self.progress_time = call.cancelation.loop.time()
        else:
            await asyncio.sleep(0)

    def heartbeat(self, call: Call) -> bytes:
        """The last report again, or a first one of 0. Hosts end a call that reports no progress for too long."""
        self.progress_time = call.cancelation.loop.time()
        fields = self._last_progress or {"progressToken": call.message.meta["progressToken"], "progress": 0}
        return notification("notifications/progress", self._rising(fields))

    def _rising(self, fields: JsonObject) -> JsonObject:
        """The protocol demands a higher value each time, so one that a heartbeat has reached rises by a millionth."""
        if self._last_progress is not None and fields["progress"] <= (last := self._last_progress["progress"]):
            fields = {**fields, "progress": max(round(last + 1e-6, 6), math.nextafter(last, math.inf))}
            if fields["progress"] > fields.get("total", math.inf):
                del fields["total"]
        self._last_progress = fields
        return fields

    async def _send_progress(self, fields: JsonObject) -> None:
        await self.channel.send(notification("notifications/progress", fields))

    async def save_checkpoint(self, call: Call, value: Any) -> None:
        self.checkpoint = value

    @contextmanager
    def waiting(self, call: Call) -> Iterator[None]:
        """Within this block, a disconnect or a shutdown cancels the call at once. Use it around an idle wait."""
        before, self.ends_with_connection = self.ends_with_connection, True
        try:
            with call.server.shutdown.notifying(call.cancelation.shut_down):
                yield
        finally:
            self.ends_with_connection = before
