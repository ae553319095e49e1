"""What handlers and their dependencies can ask for: the call's context and its cancel token."""

from collections.abc import Mapping
from functools import partial
from typing import Annotated, Any

from fastapi import Depends
from pydantic_core import from_json
from starlette.requests import HTTPConnection, Request

from .._catalog.ui import APPS, VIEW_TYPE
from .._protocol.client import LOG_LEVELS, LogLevel, supports
from .._protocol.codec import dump
from .._protocol.content import compact
from .._protocol.jsonrpc import notification
from .._protocol.versions import ProtocolVersion
from .call import SCOPE_KEY, Call, ClientMessage
from .cancelation import CancelToken
from .identity import Identity
from .question_state import Unanswered


class CallContext:
    """The MCP request that is being served. Except for `identity`, all of it is the client's own claim.

    ```python
    @mcp.tool
    async def reindex(context: McpContext) -> None:
        await context.log("info", f"Started over MCP {context.protocol_version}")
    ```
    """

    def __init__(self, _call: Call, /) -> None:
        self._call = _call

    def _message(self, *, is_known: bool = False) -> ClientMessage:
        """A dependency that needs more than the start of a large body ends its round, and runs again with all of it."""
        if self._call.message.is_partial and not is_known:
            raise Unanswered
        return self._call.message

    @property
    def request(self) -> Request:
        """The HTTP request."""
        return self._call.request

    @property
    def request_id(self) -> str | int | None:
        """The JSON-RPC id. None in an endpoint's dependency when the message has none."""
        return self._message(is_known=self._call.message.id is not None).id

    @property
    def protocol_version(self) -> ProtocolVersion:
        """The revision that the client speaks."""
        return self._call.message.version

    @property
    def method(self) -> str | None:
        """The operation, such as `"tools/call"`. None in an endpoint's dependency when the message has none."""
        return self._message(is_known=self._call.message.method is not None).method

    @property
    def name(self) -> str | None:
        """The name of the tool or prompt, or the URI of the resource."""
        return self._call.target.name

    @property
    def arguments(self) -> Mapping[str, Any]:
        """The arguments as they were sent, before repair and validation."""
        return self._call.target.arguments or {}

    @property
    def meta(self) -> Mapping[str, Any]:
        """The request's `_meta`."""
        return self._message().meta

    @property
    def client_info(self) -> Mapping[str, Any]:
        """The client's `name` and `version`, if it gave them."""
        return self._message().client_info or {}

    @property
    def client_capabilities(self) -> Mapping[str, Any]:
        """The capabilities that the client declared."""
        return self._message().capabilities

    @property
    def identity(self) -> Identity | None:
        """What the router's `auth` returned. None without `auth`, and in dependencies that run before it."""
        return self._call.identity

    @property
    def locale(self) -> str | None:
        """The language that was chosen for this call, the same in all its rounds. None without `localization`."""
        return self._call.locale

    @property
    def answers(self) -> Mapping[str, Any]:
        """The client's answers so far, by key, as it sent them. For handlers that return `InputRequired`."""
        return self._call.questions.answers if self._call.questions else {}

    @property
    def state(self) -> Any:
        """The `state` of the last `InputRequired`, or None."""
        return self._call.questions.state if self._call.questions else None

    @property
    def task_id(self) -> str | None:
        """The task that this is a run of, or None. It is the same in every run, so it suits as an idempotency key."""
        return self._call.delivery.task_id

    @property
    def checkpoint(self) -> Any:
        """What this task last saved with `save_checkpoint`, in this run or an earlier one. None at first."""
        return self._call.delivery.checkpoint

    async def save_checkpoint(self, value: Any) -> None:
        """Store JSON data from which a task that is run again can go on. Outside a task, nothing is stored."""
        call, text = self._call, dump(value)
        if len(text) > (limit := call.limits.max_state_bytes):
            raise ValueError(f"A checkpoint can be at most {limit} bytes (Limits.max_state_bytes).")
        await call.delivery.save_checkpoint(call, from_json(text))

    def save_checkpoint_sync(self, value: Any) -> None:
        """`save_checkpoint`, for `def` code."""
        self._call.run_from_thread(partial(self.save_checkpoint, value), "context.save_checkpoint")

    @property
    def shows_views(self) -> bool:
        """Whether the client declared that it shows views."""
        types = self.supports(f"extensions.{APPS}") and self.client_capabilities["extensions"][APPS].get("mimeTypes")
        return isinstance(types, list) and VIEW_TYPE in types

    def supports(self, capability: str) -> bool:
        """Whether the client declared a capability, such as `"sampling"` or `"extensions.com.example/charts"`."""
        return supports(self._message().capabilities, self.protocol_version, capability)

    async def log(self, level: LogLevel, data: Any, *, logger: str | None = None) -> None:
        """Send text or JSON data to the client's log, if it wants this level."""
        if message := self._log_message(level, data, logger):
            await self._call.delivery.channel.send(message)

    def log_sync(self, level: LogLevel, data: Any, *, logger: str | None = None) -> None:
        """`log`, for `def` code."""
        if message := self._log_message(level, data, logger):
            self._call.run_from_thread(partial(self._call.delivery.channel.send, message), "context.log")

    def _log_message(self, level: str, data: Any, logger: str | None) -> bytes | None:
        if level not in LOG_LEVELS:
            raise ValueError(f"The log level must be one of {', '.join(LOG_LEVELS)}, not {level!r}.")
        wanted = self._call.delivery.log_level
        if not wanted or not self._call.may_notify or LOG_LEVELS.index(level) < LOG_LEVELS.index(wanted):
            return None
        return notification("notifications/message", {**compact(level=level, logger=logger), "data": data})


async def get_context(connection: HTTPConnection) -> CallContext:
    """The provider behind `McpContext`, for `app.dependency_overrides`."""
    call = connection.scope.get(SCOPE_KEY)
    if call is None:
        raise RuntimeError("McpContext exists only in an MCP request. In code that REST routes share, take Request.")
    return CallContext(call)


async def get_identity(connection: HTTPConnection) -> Identity:
    """The provider behind `McpIdentity`, for `app.dependency_overrides`."""
    call: Call | None = connection.scope.get(SCOPE_KEY)
    if call is None or call.identity is None:
        raise RuntimeError(
            "McpIdentity exists only in an MCP request, after McpRouter(auth=...) has run. In code that REST routes "
            "share, or that runs before `auth`, depend on your `auth` function instead."
        )
    return call.identity


async def get_cancelation(connection: HTTPConnection) -> CancelToken:
    """The provider behind `Cancelation`, for `app.dependency_overrides`."""
    call: Call | None = connection.scope.get(SCOPE_KEY)
    return CancelToken() if call is None else call.cancelation.token


McpContext = Annotated[CallContext, Depends(get_context)]
"""Declare a parameter of this type to get the `CallContext`."""
McpIdentity = Annotated[Identity, Depends(get_identity)]
"""Declare a parameter of this type to get the `Identity` that the router's `auth` returned. It is never None."""
Cancelation = Annotated[CancelToken, Depends(get_cancelation)]
"""Declare a parameter of this type to get the `CancelToken`."""
