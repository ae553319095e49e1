"""What the client gets for each exception."""

import secrets
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from fastapi.exceptions import RequestValidationError
from starlette.responses import Response

from .._catalog.tool import Tool
from .._fastapi import mapped_response
from .._log import logger
from .._protocol import errors, shaping
from .._protocol.errors import McpError, Rejection, ResourceNotFound, ToolError, quote
from .._protocol.hosts import quirks_of
from .._protocol.secrets import hide_secrets
from .._protocol.shaping import ToolOutput
from .._schema.results import InvalidResult
from .call import Call, Phase
from .cancelation import Canceled
from .challenges import challenge
from .responses import ResponseError, detail_of, invalid_request

MAY_HAVE_RUN = "It may have taken effect, so check before you call it again."


class Explanation(NamedTuple):
    reply: ToolOutput | McpError | Response | None
    failure_code: int | None = None
    """Set where the application failed, and not the request."""


class SanitizerFailed(Exception):
    """The app's sanitizer raised. The client gets no tool error, which would go through the sanitizer again."""


class Unconfirmed(ToolError):
    """Another service failed, or fell silent, after it was sent the call."""


class FailedResult(ToolError):
    """Carries a `ToolResult(is_error=True)` through teardown, so that dependencies roll back."""

    def __init__(self, output: ToolOutput) -> None:
        super().__init__("The tool returned an error result.")
        self.output = output


async def explain(call: Call, error: BaseException) -> Explanation:
    reply, code = await _explain(call, error)
    faults = (errors.INTERNAL_ERROR, errors.TIMED_OUT, errors.UNAVAILABLE)
    is_fault = (
        isinstance(error, Unconfirmed) or code in faults or (isinstance(reply, McpError) and reply.code in faults)
    )
    note = effects_of(call) if is_fault else ""
    hides = call.target.has_begun and isinstance(tool := call.target.declaration, Tool) and tool.hides_secrets
    if isinstance(reply, ToolOutput) and note:
        reply = reply._replace(blocks=[*reply.blocks, note.strip()])
    elif isinstance(reply, McpError) and (note or call.secrets or hides):
        message, data = hide_secrets([reply.message + note, reply.data], call.secrets, only_known=not hides)
        if isinstance(reply, Rejection):
            return Explanation(Rejection(reply.status, reply.code, message, data, reply.headers), code)
        reply = McpError(reply.code, message, data)
    return Explanation(reply, code)


def effects_of(call: Call) -> str:
    """What to add to a crash or a timeout. A rollback proves nothing: the code may have committed, or sent a mail."""
    tool = call.target.declaration
    may_write = call.target.has_begun and isinstance(tool, Tool) and not (tool.read_only or tool.added_by)
    return f" {MAY_HAVE_RUN}" * may_write


async def _explain(call: Call, error: BaseException) -> Explanation:
    if isinstance(error, Rejection) and error.status == 403 and _hides_403(call):
        return _handler_failure(call, error.code, error.message)
    if isinstance(error, McpError):
        return Explanation(shaping.error(error, call.message.version))
    if isinstance(error, Canceled):
        return _canceled(call, error)
    if isinstance(error, SanitizerFailed):
        raise error
    if isinstance(error, FailedResult):
        return Explanation(error.output, errors.INVALID_PARAMS)
    if isinstance(error, ResponseError):
        return _from_response(call, error.response)
    if isinstance(error, ResourceNotFound):
        return _not_found(call) or _handler_failure(call, errors.INVALID_PARAMS, str(error) or "Resource not found.")
    if isinstance(error, RequestValidationError) and call.phase is Phase.ADMITTED:
        error = invalid_request(error.errors(), " (a part of the HTTP request, not an argument)")
    if isinstance(error, ToolError):
        return _handler_failure(call, errors.INVALID_PARAMS, str(error))
    if isinstance(error, InvalidResult):
        reference = secrets.token_hex(8)
        logger.error("The result of %s is invalid: %s (reference %s).", _describe(call), error, reference)
        message = f"The server's result is invalid: {error} (reference {reference})."
        return _handler_failure(call, errors.INTERNAL_ERROR, message)
    response = await mapped_response(call.request, error) if isinstance(error, Exception) else None
    if response is not None:
        return _from_response(call, response)
    if call.phase is not Phase.ADMITTED:
        return Explanation(Rejection(500, errors.INTERNAL_ERROR, log_internal_error(call, error)))
    return _handler_failure(call, errors.INTERNAL_ERROR, log_internal_error(call, error))


def _canceled(call: Call, error: Canceled) -> Explanation:
    said = call.cancelation.message
    logger.debug(
        "%s was canceled: %s.", _describe(call), error.reason if said is None else f"its client said {quote(said)}"
    )
    if error.reason == "timeout":
        message = f"The call timed out after {call.cancelation.timeout:g} s ({call.cancelation.timeout_setting})."
        return _handler_failure(call, errors.TIMED_OUT, message)
    if error.reason == "shutdown" and call.writes:  # A 503 would have the client send the call again.
        return _handler_failure(call, errors.CANCELED, "The server is shutting down.")
    if error.reason == "shutdown":
        return Explanation(errors.unavailable("The server is shutting down. Try again shortly."))
    if call.delivery.channel.can_stream and (call.cancelation.reason or call.delivery.channel.lost):
        return Explanation(None)
    finished = f" These writes had finished: {tally(call.writes)}." if call.writes else ""
    return Explanation(McpError(errors.CANCELED, f"The call was canceled.{finished}"))


def _from_response(call: Call, response: Response) -> Explanation:
    status, header = response.status_code, ", ".join(filter(None, response.headers.getlist("www-authenticate")))
    if status == 403 and header and _hides_403(call):
        return _handler_failure(call, status, f"{detail_of(response)} ({header})")
    if status == 401 or (status == 403 and header):
        header = header or "Bearer"  # HTTP demands a challenge on every 401, and many apps send none.
        if resource := call.server.settings.protected_resource:
            scopes = sorted({*resource.scopes, *call.endpoint.graph.scopes}) if status == 401 else ()
            header = challenge(resource, scopes=scopes, base=header)
        response.headers["www-authenticate"] = header
        return Explanation(response)
    if call.phase is not Phase.ADMITTED:
        return Explanation(response)
    if status == 404 and (missing := _not_found(call)):
        return missing
    detail = detail_of(response)
    if wait := response.headers.get("retry-after"):
        detail += f" (Retry-After: {wait})"
    return _handler_failure(call, errors.INVALID_PARAMS if status < 500 else errors.INTERNAL_ERROR, detail)


def _hides_403(call: Call) -> bool:
    """Whether a refusal must be a tool error, because the host would not tell its model the reason for a 403."""
    is_tool = call.phase is Phase.ADMITTED and call.message.method == "tools/call"
    return is_tool and quirks_of(call.message.client_info).hides_403


def tally(writes: Sequence[str]) -> str:
    """The child calls that have changed something, such as `create_plan, add_meal (6 times)`."""
    return ", ".join(name if count == 1 else f"{name} ({count} times)" for name, count in Counter(writes).items())


def _not_found(call: Call) -> Explanation | None:
    """The protocol's not-found error if the call is a `resources/read`, or else None."""
    if call.message.method != "resources/read" or not call.target.name:
        return None
    return Explanation(shaping.resource_not_found(call.target.name, call.message.version), errors.INVALID_PARAMS)


def _handler_failure(call: Call, code: int, message: str) -> Explanation:
    """Report a failure: for a tool as an error result, which the model sees, and otherwise as a JSON-RPC error."""
    if call.writes and call.parent is None:
        message += f"\nThese writes had finished, and are not undone: {tally(call.writes)}."
    text, method, name = message.encode(errors="replace").decode(), call.message.method, call.target.name
    is_status = code == errors.INTERNAL_ERROR and call.delivery.has_failed_status
    if method == "tools/call" and call.message.is_request and not is_status:
        return Explanation(ToolOutput([text], is_error=True), code)
    return Explanation(McpError(code, text, {"uri": name} if method == "resources/read" and name else None), code)


def _describe(call: Call) -> str:
    # A URI holds the caller's values, which stay out of logs.
    named = call.target.name and call.message.method in ("tools/call", "prompts/get")
    return f"{quote(call.message.method)} {quote(call.target.name)}" if named else quote(call.message.method)


def log_internal_error(call: Call, error: BaseException) -> str:
    """Log an exception, and return a text for the client that holds only a reference to the log."""
    reference = secrets.token_hex(8)
    logger.error("%s failed (reference %s).", _describe(call), reference, exc_info=error)
    return f"Internal error (reference {reference})."
