"""Delivery for 2025 clients, whose answers and cancels are requests of their own and can reach any worker."""

import asyncio
import hashlib
import secrets
from collections.abc import Awaitable, Callable, Mapping
from functools import lru_cache, partial
from typing import Any

import anyio

from .._log import logger
from .._protocol import shaping
from .._protocol.client import unknown_session
from .._protocol.codec import JsonObject, dump
from .._protocol.errors import INVALID_REQUEST, METHOD_NOT_FOUND, McpError, Rejection, ToolError, quote
from .._protocol.jsonrpc import Result, read_cancel, write_cancel
from .._storage.bus import OTHER_MACHINE, Listener
from .call import Call, Channel, Delivery, Phase
from .cancelation import Canceled

_MAX_EARLY_CANCELS = 8
_ENDED = "ended"
_LOG_LEVEL = "log_level"
_USER_REJECTED = -1  # The code with which a client reports that its user refused a sampling request.


class SessionDelivery(Delivery):
    """Questions are requests on the reply's stream. A call outlives its connection, as these revisions demand."""

    ends_with_connection = False
    requires_headers = False
    _listener: Listener | None = None
    _has_ended = False
    _is_checked = False
    """True once `admit` has read the session's record. Until then, the news of its end gives a 404, not a cancel."""

    def __init__(self, channel: Channel, log_level: str | None) -> None:
        super().__init__(channel, log_level)
        self.can_ask = channel.can_stream
        self._early_cancels: dict[str, str | None] = {}
        """The reasons of cancels that came before the caller was known, by the session key of their sender."""

    def listen(self, call: Call) -> None:
        if call.message.session is not None and self._listener is None:
            self._listener = partial(self._on_stop, call)
            call.server.bus.listen(_stop_address(call), self._listener)

    def close(self, call: Call) -> None:
        if self._listener is not None:
            call.server.bus.forget(_stop_address(call), self._listener)
            self._listener = None

    def _on_stop(self, call: Call, payload: JsonObject) -> None:
        is_cancel = "cancel" in payload and payload["cancel"] == call.message.id
        if call.phase is Phase.ADMITTED:
            if payload["from"] != session_key(call):
                return
            self._has_ended |= "end" in payload
            if is_cancel or (self._has_ended and self._is_checked):
                call.cancelation.cancel("canceled", payload.get("reason"))
        elif is_cancel and len(self._early_cancels) < _MAX_EARLY_CANCELS:  # `admit` finds an ended session by itself.
            self._early_cancels[payload["from"]] = payload.get("reason")

    async def admit(self, call: Call) -> None:
        if call.message.session is None:
            return
        key = session_key(call)
        if key in self._early_cancels:
            call.cancelation.cancel("canceled", self._early_cancels[key])
            call.check()
        try:
            record = await call.server.bus.read(key)
        except Rejection:
            record = {}  # The backend is down. The session id holds all that a plain call needs.
        if _ENDED in record or self._has_ended:
            raise unknown_session()
        self.log_level, self._is_checked = record.get(_LOG_LEVEL, self.log_level), True

    def unknown_method(self, text: str) -> McpError:
        return McpError(METHOD_NOT_FOUND, text)  # To these clients, a 404 says that the session has ended.

    async def ask(
        self, call: Call, requests: Mapping[str, JsonObject], as_result: Callable[[], Awaitable[Result]]
    ) -> JsonObject:
        bus, cancelation = call.server.bus, call.cancelation
        worker = await bus.introduce()
        keys = {f"{worker}.{secrets.token_urlsafe(12)}": key for key in requests}
        messages = [dump(shaping.question(requests[key], id_, call.message.version)) for id_, key in keys.items()]
        addresses = [_answer_address(call, id_) for id_ in keys]
        responses: JsonObject = {}
        complete = asyncio.Event()

        def collect(response: JsonObject) -> None:
            responses.setdefault(response["id"], response)
            if len(responses) == len(keys):
                complete.set()

        # Streams are not resumed and the round has rolled back, so a call whose stream is gone need not wait.
        with call.server.capacity.awaiting_answers.hold(call.owner), self.waiting(call):
            try:
                for address in addresses:
                    bus.listen(address, collect)
                with anyio.move_on_after(call.limits.answer_timeout) as scope:
                    cancelation.arm(scope)
                    if keys and not (cancelation.reason or self.channel.lost):
                        await bus.connected()
                        for message in messages:
                            await self.channel.send(message)
                        await complete.wait()
            finally:
                cancelation.arm(None)
                for address in addresses:
                    bus.forget(address, collect)
        if unanswered := keys.keys() - responses.keys():
            for id_ in unanswered:
                await self.channel.send(write_cancel(id_))
            if cancelation.reason or self.channel.lost:
                raise Canceled(cancelation.reason or "disconnected")
            raise ToolError(f"No answer came within {call.limits.answer_timeout:g} s (Limits.answer_timeout).")
        return {keys[id_]: _answer_in(response) for id_, response in responses.items()}

    async def receive(self, call: Call) -> None:
        message, bus = call.message, call.server.bus
        if message.session is None:
            return  # Without a session, a request id could be anyone's.
        if message.method is None:
            await _pass_on_answer(call)
        elif cancel := read_cancel(message.method, message.params):
            request_id, reason = cancel
            await bus.publish(_stop_address(call), {"cancel": request_id, "reason": reason, "from": session_key(call)})


def session_key(call: Call) -> str:
    """The key of a session's stored state. The caller is part of it, so a session id alone gives access to nothing."""
    return _digest(call.owner, call.path, call.message.session.nonce if call.message.session else "")


@lru_cache(maxsize=256)
def _digest(*parts: str) -> str:
    return "session:" + hashlib.sha256("\0".join(parts).encode()).hexdigest()


def _stop_address(call: Call) -> str:
    """Where cancels are published. It leaves out the caller, so that a call can listen before it is authenticated."""
    return f"stop:{call.message.session.nonce if call.message.session else ''}"


def _answer_address(call: Call, question_id: str) -> str:
    return f"{session_key(call)}:answer:{question_id}"


def _answer_in(response: JsonObject) -> Any:
    if "result" in response:
        return response["result"]
    error = response["error"] if isinstance(response["error"], dict) else {}
    if error.get("code") == _USER_REJECTED:
        return {"action": "decline"}
    raise ToolError(f"The client could not answer: {quote(error.get('message'))}")


async def _pass_on_answer(call: Call) -> None:
    """Take a client's response to the call that waits for it. A question's id begins with its worker's name."""
    bus, question_id = call.server.bus, str(call.message.id)
    worker, dot, _ = question_id.partition(".")
    if not dot:
        return
    if worker == bus.worker:
        bus.deliver(_answer_address(call, question_id), call.message.params)
    elif await bus.is_foreign(worker):
        text = f"This answers a question that another machine asked. {OTHER_MACHINE}"
        logger.warning(text)
        raise Rejection(400, INVALID_REQUEST, text)
    else:
        await bus.publish(_answer_address(call, question_id), call.message.params)


async def set_log_level(call: Call, level: str) -> None:
    if call.message.session is not None:
        await call.server.bus.write(session_key(call), _LOG_LEVEL, level, call.limits.session_lifetime)


async def end_session(call: Call) -> None:
    """Serve `DELETE`: refuse the session's later requests, and cancel those that are running."""
    if call.message.session is None:
        raise Rejection(400, INVALID_REQUEST, "DELETE ends a session, and needs its Mcp-Session-Id.")
    try:
        await call.server.bus.write(session_key(call), _ENDED, "1", call.limits.session_lifetime)
    except Rejection as error:
        if call.server.bus.has_backend:
            raise
        # The disk is read-only. Clients take a 405 to mean that sessions never end here, and close without an error.
        raise Rejection(405, INVALID_REQUEST, error.message, headers={"allow": "POST"}) from None
    await call.server.bus.publish(_stop_address(call), {"end": True, "from": session_key(call)})
