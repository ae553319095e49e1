"""How a call's progress, questions and cancels travel."""

import asyncio
import math
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Protocol

from starlette.types import Receive

from .._protocol.codec import JsonObject
from .._protocol.errors import INVALID_REQUEST, METHOD_NOT_FOUND, McpError, Rejection
from .._protocol.jsonrpc import Result, notification
from .._protocol.shaping import shape
from .call import Call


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
    _progress_sent = -math.inf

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
        if fields["progress"] > self._progress_sent:
            self._progress_sent = fields["progress"]
            self.progress_reports += 1
            await self._send_progress(shape("progress", fields, call.message.version))
        else:
            await asyncio.sleep(0)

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
