"""`Tools`: a tool calls other tools. Each is a child call, which takes all the steps that a client's call does."""

from collections.abc import Mapping
from functools import partial
from typing import Annotated, Any

import anyio
from fastapi import Depends
from pydantic_core import from_json, to_jsonable_python
from starlette.requests import HTTPConnection
from starlette.responses import Response

from .._catalog.tool import Tool
from .._protocol.content import Text, as_block
from .._protocol.errors import McpError, ToolError
from .._protocol.shaping import ToolOutput, text_of
from .call import SCOPE_KEY, Call, Children, Delivery, Outcome
from .question_state import Unanswered
from .responses import detail_of
from .serve import run_background, serve
from .tools import ChildResult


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
        return await call_child(self._call, name, arguments, is_internal=True)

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


async def call_child(parent: Call, name: str, arguments: Mapping[str, Any] | None, *, is_internal: bool) -> Any:
    """Without `is_internal` the value may reach a model, so internal tools are unknown and the result is cleaned."""
    children, limits = _children_of(parent), parent.limits
    ancestors = list(parent.lineage())
    if len(ancestors) > limits.max_tool_depth:
        raise ToolError(f"Tools can call tools {limits.max_tool_depth} levels deep (Limits.max_tool_depth).")
    first = _children_of(ancestors[-1])
    first.count += 1
    if first.count > limits.max_child_calls:
        raise ToolError(f"One call can make {limits.max_child_calls} calls of other tools (Limits.max_child_calls).")
    params = {"name": name, "arguments": to_jsonable_python(arguments or {})}
    meta = {key: value for key, value in parent.message.meta.items() if key != "progressToken"}
    message = parent.message._replace(method="tools/call", params=params, meta=meta, read_digits=None)
    child = Call(parent.endpoint, dict(message.scope), message, _ChildDelivery(parent), parent, is_internal)
    child.locale = parent.locale

    async with children.turn:  # They share one slot, so they run one at a time.
        _children_of(parent)
        parent.check()
        # A cancelation reaches the child through its own state, so that its commit or rollback is never cut short.
        with anyio.CancelScope(shield=True), parent.cancelation.forwarding(child.cancelation):
            outcome = await serve(child)
            tool = child.target.declaration
            if (outcome.kind == "committed" or child.has_effect) and not (isinstance(tool, Tool) and tool.read_only):
                for ancestor in ancestors:
                    ancestor.note_effect()
                    ancestor.writes.append(name)
            await run_background(child, outcome)
    if outcome.kind == "paused":
        raise Unanswered
    parent.check()
    return _plain_value(name, outcome)


def _children_of(call: Call) -> Children:
    if call.round is None or call.round.has_ended:
        raise RuntimeError("Tools works only while its call runs, and not in a teardown or a background task.")
    if call.round.children is None:
        call.round.children = Children()
    return call.round.children


def _plain_value(name: str, outcome: Outcome) -> Any:
    reply = outcome.reply
    if not isinstance(reply, ChildResult):
        said = reply.message if isinstance(reply, McpError) else detail_of(reply) if isinstance(reply, Response) else ""
        raise ToolError(f"{name} failed: {said or 'The call was canceled.'}")
    output: ToolOutput = reply.output
    if output.is_error:
        said = "\n".join(filter(None, map(text_of, output.blocks))) or (output.structured or b"").decode()
        raise ToolError(f"{name} failed: {said}")
    if output.structured is not None:
        value = from_json(output.structured)
        return value["result"] if output.is_wrapped and list(value) == ["result"] else value
    blocks = [block.text if isinstance(block, Text) else block for block in map(as_block, output.blocks)]
    return blocks[0] if len(blocks) == 1 else blocks or None
