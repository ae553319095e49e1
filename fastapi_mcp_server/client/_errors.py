"""The client's exceptions, and the translation of the official SDK's exceptions into them."""

from typing import Any

import httpx2
from mcp import ConnectionClosedError, MCPError, RequestTimeoutError, SessionNotFoundError
from mcp.client.oauth import Challenge, OAuthError, OAuthUnavailableError
from mcp.client.subscriptions import SubscriptionLost
from mcp.types import INTERNAL_ERROR
from pydantic import ValidationError


class McpClientError(Exception):
    """A request got no result. A tool's own failure is not one of these: it is a result with `is_error`."""

    task_id: str | None = None
    """Set if the call had become a task. Unless the task has ended, `McpClient.wait_for_task` resumes it."""
    retry_after: str | None = None
    """The response's `Retry-After` header, if it had one: seconds or a date."""


class McpTransportError(McpClientError):
    """The server could not be started or reached, went away, or answered with something other than MCP."""

    def __init__(self, message: str, *, status_code: int | None = None) -> None:
        super().__init__(message)
        self.status_code = status_code
        """The HTTP status, if there was a response."""


class McpTimeout(McpClientError, TimeoutError):
    """The server did not answer in time."""


class McpProtocolError(McpClientError):
    """The server answered with a JSON-RPC error, or broke the protocol (code -32603)."""

    def __init__(self, message: str, *, code: int = INTERNAL_ERROR, data: Any = None) -> None:
        super().__init__(message)
        self.code = code
        """The JSON-RPC error code."""
        self.data = data
        """The error's `data`, or None."""


class McpAuthRequired(McpClientError):
    """The server wants a token, a valid one, or one with more scopes. The attributes are from its challenge."""

    def __init__(self, message: str, *, metadata_url: str | None = None, scope: str | None = None) -> None:
        super().__init__(message)
        self.metadata_url = metadata_url
        """The URL of the server's OAuth metadata, which names its authorization server."""
        self.scope = scope
        """The scopes to ask for, with spaces between them."""


def translate(error: BaseException, response: httpx2.Response | None = None) -> BaseException:
    """Our exception for `error`. `response` is the failed HTTP response, which the SDK's errors do not keep."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    translated = _translate(error, response)
    if translated is not error:
        translated.__cause__ = error
        if response is not None and isinstance(translated, McpClientError):
            translated.retry_after = response.headers.get("retry-after")
    return translated


def _translate(error: BaseException, response: httpx2.Response | None) -> BaseException:
    if isinstance(error, McpClientError):
        return error
    if isinstance(error, OAuthUnavailableError):
        return McpTransportError(str(error))
    if isinstance(error, OAuthError):
        return _auth_required(str(error), getattr(error, "challenge", None) or _challenge(response))
    if isinstance(error, httpx2.HTTPStatusError):
        response = error.response
    if response is not None:
        if challenge := _challenge(response):
            wanted = "more scopes" if challenge.insufficient_scope else "a valid token"
            return _auth_required(f"The server requires {wanted}.", challenge)
        if not _is_jsonrpc(response):
            return McpTransportError(
                f"The server answered with HTTP {response.status_code}.", status_code=response.status_code
            )
    if isinstance(error, RequestTimeoutError | TimeoutError | httpx2.TimeoutException):
        return McpTimeout("The server did not answer in time.")
    if isinstance(error, ConnectionClosedError | SessionNotFoundError | SubscriptionLost | httpx2.HTTPError | OSError):
        return McpTransportError(f"The connection to the server failed: {error}")
    if isinstance(error, MCPError):
        return McpProtocolError(error.message, code=error.code, data=error.data)
    if isinstance(error, ValidationError | RuntimeError):  # The SDK raises RuntimeError for some invalid responses.
        return McpProtocolError(f"The server's answer is not valid: {error}")
    return error


def _challenge(response: httpx2.Response | None) -> Challenge | None:
    return None if response is None else Challenge.from_response(response, str(response.url))


def _auth_required(message: str, challenge: Challenge | None) -> McpAuthRequired:
    if challenge is None:
        return McpAuthRequired(message)
    return McpAuthRequired(
        message, metadata_url=challenge.resource_metadata_url, scope=" ".join(challenge.scopes) or None
    )


def _is_jsonrpc(response: httpx2.Response) -> bool:
    try:
        body = response.json()
    except (ValueError, httpx2.StreamError):
        return False
    return isinstance(body, dict) and "jsonrpc" in body and "error" in body
