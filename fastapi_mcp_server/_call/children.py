"""`Tools`: a tool calls other tools. Each is a child call, which takes all the steps that a client's call does."""

import asyncio
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Annotated, Any

import anyio
from fastapi import Depends
from fastapi.exceptions import RequestValidationError
from pydantic_core import from_json
from starlette.exceptions import HTTPException
from starlette.requests import HTTPConnection
from starlette.responses import Response

from .._catalog.tool import Tool
from .._protocol.content import Text, as_block
from .._protocol.errors import McpError, ToolError
from .._protocol.shaping import LINKS, ToolOutput, text_of
from .._schema.reshaping import as_sent
from .background import forget
from .call import SCOPE_KEY, Call, Children, Delivery, Outcome
from .question_state import RoundEnded, Unanswered
from .responses import detail_of
from .serve import serve
from .tools import ChildResult

_WITHOUT_EFFECT = (HTTPException, RequestValidationError, ToolError, McpError, RoundEnded)
"""A handler that raises one of these has refused, or has stopped at a question."""


class ToolCaller:
    """Calls this router's tools as the current caller. Each call has its own scopes, rate limit and transaction.

    ```python
    @mcp.tool
    async def close_ticket(ticket_id: int, tools: Tools) -> None:
        ticket = await tools.call("get_ticket", {"ticket_id": ticket_id})
        await tools.call("save_ticket", {**ticket, "status": "closed"})
    ```
    """

    def __init__(self, _call: Call, /) -> None:
        self._call = _call

    async def call(self, name: str, arguments: Mapping[str, Any] | None = None) -> Any:
        """Returns the result's plain value, whole. Raises `ToolError` if the call fails or is refused."""
        return plain_value(await call_child(self._call, name, arguments))

    def call_sync(self, name: str, arguments: Mapping[str, Any] | None = None) -> Any:
        """`call`, for `def` code."""
        _children_of(self._call)
        return self._call.run_from_thread(partial(self.call, name, arguments), "tools.call")


async def get_tools(connection: HTTPConnection) -> ToolCaller:
    """The provider behind `Tools`, for `app.dependency_overrides`."""
    if (call := connection.scope.get(SCOPE_KEY)) is None:
        raise RuntimeError("Tools exists only in an MCP request.")
    if call.target.declaration is None:  # Each child runs the endpoint's dependencies again.
        raise RuntimeError("Only a tool, a prompt or a resource can take Tools, and not the endpoint or a predicate.")
    _children_of(call)
    return ToolCaller(call)


Tools = Annotated[ToolCaller, Depends(get_tools)]
"""Declare a parameter of this type to get a `ToolCaller`."""


class _ChildDelivery(Delivery):
    """A child has its parent's slot and deadline, and speaks to the client only through its log and its questions."""

    requires_headers = None

    def __init__(self, parent: Call) -> None:
        super().__init__(parent.delivery.channel, parent.delivery.log_level)
        self.can_ask = parent.delivery.can_ask
        self._owner = parent.owner

    async def admit(self, call: Call) -> None:
        if call.owner != self._owner:
            raise ToolError("The request's credentials no longer name the same caller.")

    async def take_turn(self, call: Call, timeout: float | None = None) -> None:
        call.cancelation.set_timeout(timeout, "its timeout=")


async def call_child(
    parent: Call, name: str, arguments: Mapping[str, Any] | None, guard: Callable[[Tool], None] | None = None
) -> ToolOutput:
    """A script has a `guard`. Its values may reach a model, so internal tools are unknown and results are cleaned."""
    children, limits = _children_of(parent), parent.limits
    ancestors = list(parent.lineage())
    if len(ancestors) > limits.max_tool_depth:
        raise ToolError(f"Tools can call tools {limits.max_tool_depth} levels deep (Limits.max_tool_depth).")
    first = _children_of(ancestors[-1])
    first.count += 1
    if first.count > limits.max_child_calls:
        raise ToolError(f"One call can make {limits.max_child_calls} calls of other tools (Limits.max_child_calls).")
    params: dict[str, Any] = {"name": name, "arguments": dict(arguments or {})}
    if guard is None:  # A script's arguments are JSON already.
        params["arguments"] = as_sent(params["arguments"])
    meta = {key: value for key, value in parent.message.meta.items() if key != "progressToken"}
    message = parent.message._replace(method="tools/call", params=params, meta=meta, read_digits=None)
    # Its dependencies must not replace what the parent's have put on `request.state`, such as a session.
    scope = {**message.scope, "state": dict(message.scope.get("state", {}))}
    child = Call(parent.endpoint, scope, message, _ChildDelivery(parent), parent, guard is None)
    child.locale, child.login, child.guard = parent.locale, parent.login, guard

    async with children.turn:  # They share one slot, so they run one at a time.
        _children_of(parent)
        parent.check()
        with parent.cancelation.forwarding(child.cancelation):
            outcome = await _in_own_task(child)
    if outcome.kind == "paused":
        raise Unanswered
    parent.check()
    return _output_of(child, outcome)


async def _in_own_task(child: Call) -> Outcome:
    """In its parent's task, a child would share context variables, and sessions that are scoped to the task.

    A cancelation reaches the child through its own state, so that its commit or rollback is never cut short.
    """
    task = asyncio.create_task(_run(child))
    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        child.cancelation.cancel("canceled")
        with anyio.CancelScope(shield=True):
            while not task.done():
                with suppress(asyncio.CancelledError):
                    await asyncio.wait([task])
        raise


async def _run(child: Call) -> Outcome:
    outcome = await serve(child)
    if _may_have_written(child):
        for ancestor in list(child.lineage())[1:]:
            ancestor.note_effect()
            ancestor.writes.append(
                "perhaps " * (outcome.kind != "committed") + (_public_name(child) or "an internal tool")
            )
    if outcome.kind == "committed" and child.solver.background is not None:
        [*child.lineage()][-1].background_of_children.append(child.solver.background)
    forget(child)
    return outcome


def _may_have_written(child: Call) -> bool:
    """A rollback does not undo the payment that a handler made before it timed out, crashed or returned bad data."""
    tool = child.target.declaration
    if not isinstance(tool, Tool) or tool.read_only or child.round is None:
        return False
    cause = child.round.rolled_back_by
    return child.has_effect or (child.target.has_begun and not (cause and issubclass(cause, _WITHOUT_EFFECT)))


def _public_name(child: Call) -> str | None:
    """None for an internal tool, because a message about a child can reach the client."""
    tool = child.target.declaration
    return None if isinstance(tool, Tool) and tool.internal else str(child.message.params["name"])


def _children_of(call: Call) -> Children:
    if call.round is None or call.round.has_ended:
        raise RuntimeError("Tools works only while its call runs, and not in a teardown or a background task.")
    if call.round.children is None:
        call.round.children = Children()
    return call.round.children


def _output_of(child: Call, outcome: Outcome) -> ToolOutput:
    reply, name = outcome.reply, _public_name(child) or "An internal tool"
    if not isinstance(reply, ChildResult):
        said = reply.message if isinstance(reply, McpError) else detail_of(reply) if isinstance(reply, Response) else ""
        raise ToolError(f"{name} failed: {said or 'The call was canceled.'}")
    output: ToolOutput = reply.output
    if output.is_error:
        said = "\n".join(filter(None, map(text_of, output.blocks))) or (output.structured or b"").decode()
        raise ToolError(f"{name} failed: {said}")
    return output


def plain_value(output: ToolOutput) -> Any:
    if output.structured is not None:
        value = from_json(output.structured)
        return value["result"] if output.is_wrapped and value.keys() - {LINKS} == {"result"} else value
    blocks = [block.text if isinstance(block, Text) else block for block in map(as_block, output.blocks)]
    return blocks[0] if len(blocks) == 1 else blocks or None
