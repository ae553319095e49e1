"""`max_result_chars=`: a larger result is kept, and the model is told how to read it."""

import re
from contextlib import suppress
from typing import Annotated

from pydantic import Field
from pydantic_core import from_json
from starlette.requests import Request

from ..._call import access
from ..._call.call import SCOPE_KEY, Call
from ..._call.context import CallContext
from ..._call.server import Feature, Server
from ..._catalog.tool import Tool
from ..._protocol.codec import JsonObject, dump
from ..._protocol.content import Text, as_block
from ..._protocol.errors import ToolError
from ..._protocol.shaping import LARGE_RESULT_CHARS, LINKS, ToolOutput, count_chars, text_of
from .chunks import Chunks
from .kept import GONE, KeptResults
from .parts import main_path, outline, parsed, read_part

_PAGING = re.compile(
    r"limit|offset|skip|take|top|size|count|fields|before|after|(next)?cursor|"
    r"page(size|token|number|num)?|perpage|max(results|items|rows)|start(index|ingafter)"
)
_MIN_OUTLINE_CHARS, _MAX_OUTLINE_CHARS = 80, 1500
_MIN_FIRST_CHARS, _MAX_FIRST_CHARS = 200, 4000
_FIRST_PART = "Its first part: "


class BoundedResults(Feature):
    def __init__(self, server: Server) -> None:
        self._server = server
        self._kept = KeptResults()
        server.catalog.rules.append(self._note_limit)
        if server.catalog.shared.get("max_result_chars"):
            self._add_reader()

    def _note_limit(self, tool: Tool) -> Tool:
        if tool.result_limit is not None and self._server.trim is None:
            self._add_reader()
        self.needs_identity |= isinstance(tool.max_result_chars, int)  # Otherwise only its random id guards a result.
        return tool

    def _add_reader(self) -> None:
        options = {"pinned": True, "read_only": True, "open_world": False, "response_model": None}
        self._server.catalog.add(Tool.of(self.read_result, options, added_by="max_result_chars="))
        self._server.trim = self._trim

    async def _trim(self, call: Call, tool: Tool, output: ToolOutput) -> ToolOutput:
        if (limit := tool.result_limit) is None or (chars := count_chars(output)) <= limit:
            return output
        goes_to_view = not tool.is_for_models or (tool.app is not None and CallContext(call).shows_views)
        if goes_to_view and limit == call.server.catalog.shared.get("max_result_chars", tool.runner.max_result_chars):
            return output  # A view reads this result, and the default limit is for models.
        encoded = _as_json(output)
        id_, value = await self._kept.keep(call, tool.name, limit, encoded), from_json(encoded)
        path = main_path(value)
        lines = [f"{_outcome(tool, output)} Its result has {chars:,} characters, over the limit of {limit:,}."]
        if id_ is None:
            lines.append("The result could not be kept for reading in parts.")
        else:
            where = f", path={dump(path).decode()}" if path else ""
            lines.append(f'Read it in parts or by field: read_result(result_id="{id_}"{where}).')
        arguments = call.plan(tool).arguments.schema.get("properties", ())
        if paging := [name for name in arguments if _PAGING.fullmatch(re.sub(r"[\W_]", "", name).lower())]:
            when = "To get less, call it again" if tool.read_only else "In later calls, ask for less"
            lines.append(f"{when} with: {', '.join(paging)}.")
        if isinstance(value, dict) and LINKS in value and len(links := dump(value[LINKS]).decode()) < limit // 4:
            lines.append(f"From the response's headers: {links}")
        room = limit - len("\n".join([*lines, "Shape: ..."]))
        lines.append(f"Shape: {outline(value, min(max(room, _MIN_OUTLINE_CHARS), _MAX_OUTLINE_CHARS))}")
        room = min(limit - len("\n".join([*lines, _FIRST_PART])), _MAX_FIRST_CHARS)
        if room >= _MIN_FIRST_CHARS and (first := await read_part(Chunks({"value": value}), path, room))["value"]:
            lines.append(_FIRST_PART + dump(first).decode())
        media = [block for block in output.blocks if text_of(block) is None]
        return ToolOutput(["\n".join(lines), *media], is_error=output.is_error, meta=output.meta)

    async def read_result(
        self,
        request: Request,
        result_id: Annotated[str, Field(max_length=64)],
        path: Annotated[str, Field(max_length=2000, description="A JSON Pointer, such as /items/0/name.")] = "",
        fields: Annotated[list[str], Field(max_length=100, description="Only these keys of each object.")] = [],  # noqa: B006
        offset: Annotated[int, Field(description="The first item, key or character. -20 gives the last 20.")] = 0,
        contains: Annotated[str, Field(max_length=200, description="Only the items or lines with this text.")] = "",
    ) -> JsonObject:
        """Read a part of a result that was too large to return. For the next part, pass next_offset as offset."""
        call: Call = request.scope[SCOPE_KEY]
        kept = await self._kept.load(call, result_id)
        tool = await access.named(call, "tool", kept.tool) if kept else None
        if kept is None or tool is None or not await access.exists(call, tool):
            raise ToolError(GONE)
        access.require_scopes(call, tool)  # The same caller can have another token, with fewer scopes.
        return await read_part(kept.chunks, path, min(kept.max_chars, LARGE_RESULT_CHARS), fields, offset, contains)


def _outcome(tool: Tool, output: ToolOutput) -> str:
    if output.is_error:
        return f"{tool.name} failed."
    if tool.read_only:
        return f"{tool.name} succeeded."
    return f"{tool.name} succeeded, and any changes that it made are saved. Do not repeat the call."


def _as_json(output: ToolOutput) -> bytes:
    """The structured content, the content, or an object with both."""
    blocks = [as_block(block) for block in output.blocks if text_of(block) is not None]
    texts = [block.text for block in blocks if isinstance(block, Text)]
    # Links and embedded resources stay blocks, so that each keeps its URI.
    content = dump("\n".join(texts) if len(texts) == len(blocks) else [block._wire() for block in blocks])
    if len(texts) == len(blocks) == 1 and output.structured is None and parsed(texts[0]) is not texts[0]:
        return texts[0].encode()  # JSON that came as text.
    if output.structured is None or not blocks:
        return output.structured or content
    with suppress(ValueError):
        if len(texts) == len(blocks) == 1 and from_json(texts[0]) == from_json(output.structured):
            return output.structured  # The text is the copy that the specification asks for.
    return b'{"content":%b,"structured":%b}' % (content, output.structured)
