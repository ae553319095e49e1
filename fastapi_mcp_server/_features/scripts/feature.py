"""`scripts=True`: two tools that run a model's Python, whose `call` makes a child call."""

from collections.abc import Callable
from typing import Annotated, Any

from pydantic import Field
from pydantic_core import from_json, to_json
from pydantic_monty import CollectString
from starlette.requests import Request

from ..._call.call import SCOPE_KEY, Call
from ..._call.capacity import Quota
from ..._call.children import Tools, call_child, plain_value
from ..._call.errors import tally
from ..._call.server import Feature, Server
from ..._catalog.tool import Tool
from ..._protocol.codec import JsonObject
from ..._protocol.content import compact
from ..._protocol.errors import ToolError
from . import sandbox

_SETTING = "scripts="
_RESULT_CHARS = 16_000
_MAX_PRINTED_BYTES = 1024 * 1024
_PRINTED_WITH_ERROR = 2000

Code = Annotated[str, Field(max_length=100_000)]


class Scripts(Feature):
    def __init__(self, server: Server) -> None:
        most = server.settings.limits.max_scripts
        full = "Too many scripts are running (Limits.max_scripts). Try again shortly."
        self._running = Quota(most, full, (most + 1) // 2, full)
        limit = server.catalog.shared.get("max_result_chars", _RESULT_CHARS)
        for function, read_only in ((self.run_read_only_script, True), (self.run_script, False)):
            options = {"pinned": True, "read_only": read_only, "response_model": None, "max_result_chars": limit}
            server.catalog.add(Tool.of(function, options, added_by=_SETTING))

    # Taking `Tools` makes the endpoint's dependencies close first, so that the script holds no connection.

    async def run_read_only_script(self, request: Request, code: Code, _: Tools) -> JsonObject:
        """Run Python that calls this server's read-only tools, to filter, count or join results.

        `await call("tool_name", {"argument": 1})` returns the whole result as dicts and lists, or raises RuntimeError.
        The last expression is returned, with what `print` wrote. json, re, datetime and math can be imported. There
        are no files and no network.
        """
        return await self._run(request.scope[SCOPE_KEY], code, _only_reads)

    async def run_script(self, request: Request, code: Code, _: Tools) -> JsonObject:
        """Run Python as run_read_only_script does, for a job of several calls that also makes changes.

        Writes are not undone if a later line fails. Call destructive tools, and those that ask the user, outside a
        script.
        """
        return await self._run(request.scope[SCOPE_KEY], code, _may_run)

    async def _run(self, call: Call, code: str, guard: Callable[[Tool], None]) -> JsonObject:
        async def call_tool(request: str) -> str:
            if len(request) > call.limits.max_body_bytes:
                raise ToolError(f"Arguments can have {call.limits.max_body_bytes} bytes (Limits.max_body_bytes).")
            match _read(request):
                case [str(name), dict() | None as arguments]:
                    output = await call_child(call, name, arguments, guard)
                    if output.structured is not None and not output.is_wrapped:
                        return output.structured.decode()
                    value = plain_value(output)
                    return to_json(compact(value=value).get("value")).decode()  # Images and links become dicts.
            raise ToolError('Write call("tool_name", {"argument": 1}).')

        printed = CollectString(_MAX_PRINTED_BYTES)
        with self._running.hold(call.owner):
            try:
                result = _read(await sandbox.run(code, call_tool, printed, call.limits))
            except ToolError as error:
                before = f"\nIt printed:\n{printed.output[-_PRINTED_WITH_ERROR:]}" if printed.output else ""
                raise ToolError(f"{error}{before}") from None
        return {"result": result, **compact(printed=printed.output or None, writes=tally(call.writes) or None)}


def _read(text: str) -> Any:
    try:
        return from_json(text, allow_inf_nan=False)
    except ValueError as error:
        raise ToolError(f"The value cannot be sent as JSON: {error}.") from None


def _may_run(tool: Tool) -> None:
    if tool.added_by == _SETTING or not tool.is_for_models:
        raise ToolError("A script cannot call it.")
    if tool.confirm or (tool.destructive and not tool.read_only):
        why = "asks the user first" if tool.confirm else "is destructive"
        raise ToolError(f"It {why}, so call it outside a script: by its name, or as search_tools says.")


def _only_reads(tool: Tool) -> None:
    _may_run(tool)
    if not tool.read_only:
        raise ToolError("It is not marked as read-only, so it was not called. Use run_script.")
