"""`tool_search=`: five tools stand for the whole catalog in `tools/list`."""

import difflib
import threading
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from itertools import islice
from typing import Annotated, Any, NamedTuple
from weakref import WeakKeyDictionary

from pydantic import Field
from pydantic_core import from_json
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request

from ..._cache import BoundedCache
from ..._call import access
from ..._call.call import SCOPE_KEY, Call
from ..._call.methods import lists
from ..._call.runtime import Method
from ..._call.server import Feature, Server
from ..._catalog.tool import Tool
from ..._protocol.codec import JsonObject
from ..._protocol.content import compact
from ..._protocol.errors import INVALID_PARAMS, McpError, ToolError, quote
from ..._protocol.jsonrpc import Result
from ..._protocol.secrets import words_of
from ..._protocol.shaping import LARGE_RESULT_CHARS
from ..._schema.arguments import InvalidArguments
from .fields import narrowed
from .index import Index, Terms, analyze
from .ranker import ToolRanker
from .signature import Detail, arguments_of, first_sentence, result_of
from .words import stem, words

_MAX_INDEXES = 8
_MAX_SUMMARY_CHARS = 150
# The best match is often called at once, and the others seldom.
_BEST_ARGUMENTS, _OTHER_ARGUMENTS = 18, 5
_BEST_DETAILS, _OTHER_DETAILS = (Detail(2), Detail(1)), (Detail(1), Detail(1, width=4))
_DETAILS = (Detail(8, notes=8), Detail(3, notes=1), Detail(2, notes=1), Detail(2))
_SHORT_SIGNATURE_CHARS, _SIGNATURE_CHARS, _RESULT_CHARS = 500, 1500, 400
_MAX_TAGS = 40
_MAX_SUGGESTIONS = 3
_MAX_COMPARED = 50
_ALIKE, _VERY_ALIKE = 0.65, 0.8  # Only a very similar spelling goes before a match by words.
_MAX_NAME_LENGTH = 128

Query = Annotated[str, Field(max_length=2000)]
Name = Annotated[str, Field(description="The tool's name, from search_tools.")]
Arguments = Annotated[dict[str, Any] | None, Field(description="The tool's arguments.")]
Fields = Annotated[
    list[str] | None,
    Field(max_length=100, description='Return only these keys of the result or of its items: ["id", "owner.name"].'),
]


class _Indexed(NamedTuple):
    tools: Mapping[str, Tool]
    ranking: Index


class ToolSearch(Feature):
    def __init__(self, server: Server, ranker: ToolRanker | None) -> None:
        self._ranker = ranker
        self._terms: WeakKeyDictionary[Tool, Terms] = WeakKeyDictionary()
        self._indexes: BoundedCache[tuple[Tool, ...], _Indexed] = BoundedCache(_MAX_INDEXES)
        """By the tools in each. With other servers included, callers can have different tools."""
        self._building = threading.Lock()

        def add(function: Any, options: Mapping[str, Any]) -> Tool:
            """Without the router's `visible=`, which guards the tools that these lead to."""
            return server.catalog.add(Tool.of(function, options, added_by="tool_search="))

        reading = {"pinned": True, "read_only": True}
        lookup = {**reading, "open_world": False, "response_model": None}
        limit = server.catalog.shared.get("max_result_chars")
        describing = {**lookup, "max_result_chars": max(limit, LARGE_RESULT_CHARS)} if limit else lookup
        lookups = [add(self.search_tools, lookup), add(self.describe_tool, describing)]
        self._callers = [
            add(call_read_only_tool, reading),
            add(call_tool, {"pinned": True, "read_only": False}),
            add(call_destructive_tool, {"pinned": True, "read_only": False, "destructive": True}),
        ]
        self._own = [*lookups, *self._callers]
        server.find_tool = self._find

    def methods(self) -> Mapping[str, Method]:
        return {"tools/list": Method(self._list)}

    async def _list(self, call: Call) -> Result:
        return await lists.tool_page(call, [tool for tool in await access.declared(call, "tool") if tool.pinned])

    async def _find(self, call: Call, name: str) -> Tool:
        """A call through one of the calling tools becomes the inner tool's call, before anything of it runs."""
        tool: Tool | None = await access.named(call, "tool", name)
        if tool is None or not await access.exists(call, tool):
            raise McpError(INVALID_PARAMS, await self._unknown(call, name))
        if tool not in self._callers:
            return tool
        # The target changes first, because the tool reuses the dependencies that its `visible=` has solved.
        call.target.declaration = tool
        name, call.target.arguments, fields = _unwrap(call, tool, call.target.arguments or {})
        call.target.name, call.target.narrow = name, partial(narrowed, fields) if fields else None
        return await self._inner(call, tool, name)

    async def _inner(self, call: Call, outer: Tool, name: str) -> Tool:
        tool: Tool | None = await access.named(call, "tool", name)
        if tool is None or not await access.exists(call, tool) or not tool.is_for_models:
            raise ToolError(await self._unknown(call, name))
        if tool in self._callers:
            raise ToolError(f"{outer.name} cannot call {name}. Pass the name of a tool from search_tools.")
        access.require_changes(call, tool)
        needed = 0 if tool.read_only else 2 if tool.destructive else 1
        if needed > self._callers.index(outer):
            what = "marked as destructive" if needed == 2 else "not marked as read-only"
            raise ToolError(f"{name} is {what}, so it was not called. Call it with {self._callers[needed].name}.")
        return tool

    async def search_tools(
        self,
        request: Request,
        query: Annotated[Query, Field(description="What to do, such as 'list open invoices'.")],
        limit: Annotated[int, Field(ge=1, le=25)] = 5,
        also: Annotated[list[Query], Field(max_length=5, description="The job's other steps, to find them too.")] = [],  # noqa: B006
    ) -> JsonObject:
        """Find this server's tools, most of which are not listed. Search first, whatever the task.

        Returns the best matches first, with their main arguments; describe_tool has the rest. Call a match with
        call_read_only_tool if it is read_only, call_destructive_tool if it is destructive, or else call_tool.
        """
        call: Call = request.scope[SCOPE_KEY]
        tools, index = await self._indexed(call)
        hits: dict[str, JsonObject] = {}
        for step in [query, *also]:
            if self._ranker is None:
                names: Iterable[str] = index.search(step)
            else:
                allowed = await _shown(call, tools.values())
                texts = {tool.name: "\n".join(filter(None, _texts_of(tool).values())) for tool in allowed}
                names = [name for name in dict.fromkeys(await self._ranker.rank(step, texts)) if name in tools]
            found = await _shown(call, (tools[name] for name in names), (limit + 1) // 2 if also else limit)
            for tool, entry in zip(found, await _definitions(call, found), strict=True):
                if tool is found[0] or tool.name not in hits:
                    hits[tool.name] = _summary(tool, entry, step, is_best=tool is found[0])
        if hits:
            return {"tools": list(hits.values())}
        everything = await _shown(call, tools.values())
        tags = Counter(tag for tool in everything for tag in tool.item.tags)
        topics = ", ".join(sorted(sorted(tags), key=tags.__getitem__, reverse=True)[:_MAX_TAGS])
        return {"tools": [], "hint": "No tool matches. Try other words" + (f", such as: {topics}." if tags else ".")}

    async def describe_tool(self, request: Request, name: Name, schemas: bool = False) -> JsonObject:
        """Get a tool's description, its arguments (`?` marks optional ones) and the keys of its result.

        Args:
            schemas: Return the full JSON Schemas, which are much longer. Use it for what `...` leaves out.
        """
        call: Call = request.scope[SCOPE_KEY]
        tool = await access.named(call, "tool", name)
        if tool is None or not tool.is_for_models or not await _shown(call, [tool]):
            raise ToolError(await self._unknown(call, name))
        [entry] = await _definitions(call, [tool])
        arguments = arguments_of(entry["inputSchema"], _SIGNATURE_CHARS, _DETAILS)
        return entry if schemas else _brief(tool, entry.get("description"), arguments, _returns(tool))

    async def _indexed(self, call: Call) -> _Indexed:
        declared = tuple(await access.declared(call, "tool"))
        if (indexed := self._indexes.get(declared)) is None:
            indexed = await run_in_threadpool(self._build, declared)
        return indexed

    def _build(self, declared: tuple[Tool, ...]) -> _Indexed:
        with self._building:  # Searches that arrive together wait for one index.
            if (indexed := self._indexes.get(declared)) is None:
                tools = {t.name: t for t in declared if t not in self._own and t.listed and t.is_for_models}
                for tool in tools.values():
                    if tool not in self._terms:
                        self._terms[tool] = analyze(_texts_of(tool))
                indexed = _Indexed(tools, Index({name: self._terms[tool] for name, tool in tools.items()}))
                self._indexes.put(declared, indexed)
            return indexed

    async def _unknown(self, call: Call, name: str) -> str:
        """The same message for a hidden tool as for one that does not exist."""
        typed, (tools, index) = name[:_MAX_NAME_LENGTH], await self._indexed(call)
        related = await _shown(call, (tools[match] for match in index.search(typed)), _MAX_COMPARED)
        # The index corrects only long words, and does not have this feature's own tools.
        as_long = (tool for tool in tools.values() if abs(len(tool.name) - len(typed)) <= 1)
        compared = [tool.name for tool in [*(related or await _shown(call, as_long, _MAX_COMPARED)), *self._own]]
        alike = difflib.get_close_matches(typed, compared, _MAX_SUGGESTIONS, _VERY_ALIKE if related else _ALIKE)
        near = list(dict.fromkeys([*alike, *(tool.name for tool in related)]))[:_MAX_SUGGESTIONS]
        suggestion = f" Did you mean {' or '.join(near)}?" if near else ""
        return f"Unknown tool: {quote(name)}.{suggestion} Find tools with search_tools."


def _calling_tool(name: str, description: str) -> Any:
    """Only declares a schema and a description. `ToolSearch._find` calls the inner tool in its place."""

    async def declared(name: Name, arguments: Arguments = None, fields: Fields = None) -> None:
        raise ToolError("A tool or a script calls another tool by that tool's own name.")

    declared.__name__, declared.__doc__ = name, description
    return declared


call_read_only_tool = _calling_tool("call_read_only_tool", "Call a read_only tool from search_tools.")
call_tool = _calling_tool("call_tool", "Call a tool from search_tools that changes data and is not destructive.")
call_destructive_tool = _calling_tool("call_destructive_tool", "Call a destructive tool, such as one that deletes.")


def _unwrap(call: Call, outer: Tool, sent: JsonObject) -> tuple[str, JsonObject, list[str] | None]:
    try:
        given, _ = call.plan(outer).arguments.bind(sent, strict=call.server.settings.strict_arguments, unknown="refuse")
    except InvalidArguments as error:
        raise ToolError(f"{error}\nPut the tool's own arguments inside `arguments`.") from None
    return given["name"], given["arguments"] or {}, given["fields"]


def _texts_of(tool: Tool) -> dict[str, str]:
    """What a search reads of a tool."""
    return {
        "name": tool.name,
        "title": tool.title or "",
        "description": tool.text or "",
        "tags": " ".join(sorted(map(str, tool.item.tags))),
        "path": tool.runner.route or "",
        "arguments": " ".join(tool.base.arguments.schema.get("properties", ())),
    }


async def _shown(call: Call, tools: Iterable[Tool], limit: int | None = None) -> list[Tool]:
    """The first tools that a list would show this caller. Access is checked in batches, only as far as needed."""
    found: list[Tool] = []
    rest, size = iter(tools), limit
    while (limit is None or len(found) < limit) and (batch := list(islice(rest, size))):
        found += (await lists.shown(call, batch))[0]
        size = len(batch) * 4
    return found[:limit]


async def _definitions(call: Call, tools: Sequence[Tool]) -> list[JsonObject]:
    return [from_json(entry) for entry in (await lists.entries_of(call, tools))[0]]


def _summary(tool: Tool, entry: JsonObject, query: str, *, is_best: bool) -> JsonObject:
    """Shows every required argument, those that the query names, and the plainest of the others."""
    schema, typed = entry["inputSchema"], words(query)
    asked = {*map(stem, typed)} - {*map(stem, words(tool.name))}

    def named(name: str) -> bool:
        """Words of the tool's own name do not count in a longer one: `dag` does not name `dag_run_start_date`."""
        return name in typed or not asked.isdisjoint(map(stem, words(name)))

    everything, required = schema.get("properties", {}), schema.get("required", ())
    wanted = {name for name in everything if name in required or named(name)}
    # `state` is more often needed than `start_date_gte`, wherever the route declares it.
    others = sorted((name for name in everything if name not in wanted), key=lambda name: len(words_of(name)) > 2)
    wanted.update(others[: max(0, (_BEST_ARGUMENTS if is_best else _OTHER_ARGUMENTS) - len(wanted))])
    shown = {**schema, "properties": {name: each for name, each in everything.items() if name in wanted}}
    arguments = arguments_of(shown, _SHORT_SIGNATURE_CHARS, _BEST_DETAILS if is_best else _OTHER_DETAILS, named)
    text = first_sentence(entry.get("description") or entry.get("title", ""), _MAX_SUMMARY_CHARS)
    return _brief(tool, text, arguments + ", ..." * (len(wanted) < len(everything)), is_best and _returns(tool))


def _returns(tool: Tool) -> str | None:
    return result_of(tool.output.schema, _RESULT_CHARS) if tool.output.schema else None


def _brief(tool: Tool, description: str | None, arguments: str, returns: object) -> JsonObject:
    marks = compact(read_only=bool(tool.read_only), destructive=(tool.destructive and not tool.read_only) or None)
    return compact(
        name=tool.name, description=description or None, **marks, arguments=arguments, returns=returns or None
    )
