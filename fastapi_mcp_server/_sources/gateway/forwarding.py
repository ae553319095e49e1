"""One round of a call to an included server: progress, logs and questions on the way, then its result or error."""

import asyncio
import math
import secrets

from mcp import MCPError

from ..._call.call import Call
from ..._call.context import CallContext
from ..._call.errors import Unconfirmed
from ..._features.telemetry.signals import carrier_for
from ..._log import logger
from ..._protocol import errors
from ..._protocol.codec import JsonObject, dump
from ..._protocol.content import compact
from ..._protocol.errors import McpError, ToolError
from ..._protocol.questions import InputRequired
from ...client._errors import McpAuthRequired, McpClientError, McpProtocolError, McpTimeout, McpTransportError
from ...client._relay import Exchange
from .session import Session

_MAX_HELD = 64  # Calls of one caller to one server that wait for answers. One more cancels the oldest.


async def forward(
    call: Call, name: str, session: Session, method: str, params: JsonObject
) -> JsonObject | InputRequired:
    """A question ends the round, as any handler's does. A 2026 server is then sent the request again with the
    answers, as it asks to be. A 2025 server's request is still open, and the next round goes on waiting for it."""
    context = CallContext(call)
    state, answers = context.state or {}, context.answers
    if "held" in state:
        if (held := session.held.pop(state["held"], None)) is None:
            raise failure(
                call,
                f"The server {name!r} is no longer waiting for this answer, or waits in another worker. "
                "The call was not sent again.",
            )
        exchange, timer = held
        timer.cancel()
        for key in answers.keys() & exchange.questions.keys():
            exchange.questions.pop(key)[1].set_result(answers[key])
    else:
        # Answers to the gateway's own questions, such as a dependency's, are not for the server.
        keys = state.get("keys", answers.keys() - (call.questions.shown if call.questions else ()))
        responses = {key: answers[key] for key in keys if key in answers}
        params = {
            **params,
            **compact(inputResponses=responses or None, requestState=state.get("state"), _meta=carrier_for(call)),
        }
        wants_progress = "progressToken" in call.message.meta
        exchange = session.client.start(method, params, progress=wants_progress, log_level=call.delivery.log_level)
    call.note_effect()
    try:
        await _relay(context, call, exchange)
    except BaseException:
        exchange.task.cancel()
        raise
    if not exchange.task.done():
        return _hold(call, session, exchange)
    if exchange.task.cancelled():
        raise failure(call, f"The connection to the server {name!r} was closed.")
    try:
        result = exchange.task.result()
    except McpClientError as error:
        raise _translate(call, name, error) from None
    if result.get("resultType") != "input_required":
        return result
    requests = result.get("inputRequests") or {}
    return InputRequired(requests, {"keys": list(requests), "state": result.get("requestState")})


async def _relay(context: CallContext, call: Call, exchange: Exchange) -> None:
    """Pass on notifications, until the server has answered or asks a question."""
    while True:
        exchange.changed.clear()
        while exchange.notifications:
            kind, fields = exchange.notifications.popleft()
            if kind == "log":
                await context.log(**fields)
            elif call.may_notify and math.isfinite(fields["progress"] + fields.get("total", 0)):
                token = call.message.meta.get("progressToken")
                if token is not None:
                    await call.delivery.report_progress(call, {"progressToken": token, **fields})
        if exchange.task.done() or exchange.questions:
            return
        await exchange.changed.wait()


def _hold(call: Call, session: Session, exchange: Exchange) -> InputRequired:
    def abandon(token: str) -> None:
        abandoned, timer = session.held.pop(token)
        abandoned.task.cancel()
        timer.cancel()

    if len(session.held) >= _MAX_HELD:
        abandon(next(iter(session.held)))
    token = secrets.token_hex(16)
    seconds = call.limits.state_lifetime if call.message.stateless else call.limits.answer_timeout
    session.held[token] = exchange, asyncio.get_running_loop().call_later(seconds, abandon, token)
    return InputRequired({key: request for key, (request, _) in exchange.questions.items()}, {"held": token})


def failure(call: Call, message: str) -> Exception:
    """A tool's failure is a result, so that the model reads it."""
    return ToolError(message) if call.message.method == "tools/call" else McpError(errors.INTERNAL_ERROR, message)


def unavailable(call: Call, name: str, error: Exception | None) -> Exception:
    """The error's own text goes only to the log, because it can name the server's address or command."""
    if isinstance(error, McpAuthRequired):
        return failure(call, f"The server {name!r} refused the credentials that it was sent.")
    if _is_too_many(error):
        return failure(call, f"The server {name!r} refused the request, because it gets too many.{_wait(error)}")
    if isinstance(error, McpTimeout | None):
        return failure(call, f"The server {name!r} did not answer in time.")
    return failure(call, f"The server {name!r} could not be reached, or gave no valid answer.{_wait(error)}")


def _is_too_many(error: Exception | None) -> bool:
    return isinstance(error, McpTransportError) and error.status_code == 429


def _wait(error: Exception | None) -> str:
    wait = (error.retry_after or "")[:64] if isinstance(error, McpClientError) else ""
    return wait and (f" Try again in {wait} s." if wait.isdecimal() else f" Try again after {wait}.")


def _translate(call: Call, name: str, error: McpClientError) -> Exception:
    if not (isinstance(error, McpProtocolError) and isinstance(error.__cause__, MCPError)):
        logger.warning("A request to the included server %r failed: %r", name, error)
        failed = unavailable(call, name, error)
        is_unsure = isinstance(failed, ToolError) and not (isinstance(error, McpAuthRequired) or _is_too_many(error))
        return Unconfirmed(f"{failed} The call was not sent again.") if is_unsure else failed
    is_missing = error.code == errors.INVALID_PARAMS and isinstance(error.data, dict) and "uri" in error.data
    if is_missing and call.message.method == "resources/read" and not call.message.stateless:
        return McpError(errors.RESOURCE_NOT_FOUND, str(error), error.data)
    if error.code in errors.RESERVED_CODES and not (call.message.stateless and error.code == errors.MISSING_CAPABILITY):
        # These codes are about one connection, or belong to one revision, and would mislead this client.
        return failure(call, f"{error} {dump(error.data).decode()}" if error.data else str(error))
    return McpError(error.code, f"{error}{_wait(error)}", error.data)
