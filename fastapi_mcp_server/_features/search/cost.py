"""What the tool list costs a model, and which limits of hosts it passes."""

import heapq
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any

from pydantic_core import from_json

from ..._call.runtime import MountedEndpoint
from ..._call.server import Feature
from ..._catalog.tool import Tool
from ..._fastapi import HandlersRoute
from ..._log import logger
from ..._protocol.versions import newest_first
from ..._schema.arguments import listed
from ..._schema.json_schema import size_of
from ..._schema.shortening import MAX_INPUT_SCHEMA_BYTES, shorten
from ..._settings import Limits

# The browser page has the same figures, in static/cost.js.
_MAX_TOOLS = 128  # VS Code, for all its servers together.
_MAX_TOKENS = 50_000  # A quarter of a context of 200,000 tokens.
_BYTES_PER_TOKEN = 4
_MAX_NAMED = 3
SEARCH = "tool_search="


@dataclass(frozen=True)
class Cost:
    summary: str
    problems: list[str]


def fits_hosts(entries: Sequence[bytes], limits: Limits) -> bool:
    size = min(_MAX_TOKENS * _BYTES_PER_TOKEN, limits.max_list_bytes)
    return len(entries) <= _MAX_TOOLS and sum(map(len, entries)) <= size and not any(map(_has_oversized_input, entries))


def stays_listed(tool: Tool) -> bool:
    """Where search has turned itself on. Hosts use views only with listed tools."""
    return not tool.is_selected or _needs_pin(tool) if tool.pinned is None else tool.pinned


def measure(endpoint: MountedEndpoint) -> Cost:
    """The cost of `tools/list` for a caller who may see every tool."""
    settings = endpoint.server.settings
    version, limits = newest_first(settings.versions)[0], settings.limits
    catalog = endpoint.server.catalog.members["tool"].values()
    tools = [tool for tool in catalog if tool.listed and version in tool.versions]
    if settings.tool_search:
        tools = [tool for tool in tools if tool.pinned]
    elif any(tool.added_by == SEARCH for tool in tools):
        tools = list(filter(stays_listed, tools))
    full = [tool.entry(tool.plan(endpoint.graph_context), version) for tool in tools]
    pages = (full[start : start + limits.page_size] for start in range(0, len(full), limits.page_size))
    sent = [entry for page in pages for entry in shorten(page, limits.max_list_bytes)]
    entries = {tool.name: entry for tool, entry in zip(tools, sent, strict=True)}
    tokens = sum(map(len, sent)) // _BYTES_PER_TOKEN

    def problems() -> Iterator[str]:
        cure = "Pin fewer tools" if settings.tool_search else "Pass McpRouter(tool_search=True)"
        if len(tools) > _MAX_TOOLS:
            yield f"{len(tools)} tools, and VS Code takes at most {_MAX_TOOLS} from all its servers. {cure}"
        if tokens > _MAX_TOKENS:
            has_outputs = any("outputSchema" in from_json(entry) for entry in sent)
            yield (
                f"the tool list takes about {tokens:,} tokens of a model's context, in hosts that load all of it. "
                f"{cure}{', or pass output_schemas=False' * has_outputs}"
            )
        if shortened := sum(before != after for before, after in zip(full, sent, strict=True)):
            yield (
                f"the tool list is over {limits.max_list_bytes:,} bytes (Limits.max_list_bytes), so {shortened} tools "
                f"are listed without their output schema or the descriptions of nested fields. {cure}"
            )
        if oversized := [name for name, entry in entries.items() if _has_oversized_input(entry)]:
            yield (
                f"Claude Desktop drops tools with an input schema of over {MAX_INPUT_SCHEMA_BYTES:,} bytes: "
                f"{listed(oversized)}. {cure}, or take a smaller model as the argument"
            )
        if settings.tool_search and (unlisted := [tool.name for tool in catalog if _needs_pin(tool)]):
            yield f"hosts use views only with listed tools, and tool_search= hides {listed(unlisted)}. Pass pinned=True"

    largest = heapq.nlargest(_MAX_NAMED, entries, key=lambda name: len(entries[name]))
    named = ", ".join(f"{name} ({len(entries[name]) // _BYTES_PER_TOKEN:,})" for name in largest)
    summary = f"The tool list has {len(tools)} tool{'s' * (len(tools) != 1)} and costs about {tokens:,} tokens."
    return Cost(f"{summary} Largest: {named}." if len(tools) > 1 else summary, list(problems()))


def _needs_pin(tool: Tool) -> bool:
    """Whether the tool has a view or is only for views, and the application has not said whether to list it."""
    return tool.pinned is None and tool.listed and (tool.app is not None or not tool.is_for_models)


def _has_oversized_input(entry: bytes) -> bool:
    return len(entry) > MAX_INPUT_SCHEMA_BYTES and size_of(from_json(entry)["inputSchema"]) > MAX_INPUT_SCHEMA_BYTES


class CostWarning(Feature):
    """Logs at start-up if hosts would refuse the tool list, or it would crowd a model's context."""

    _warning: str | None = None

    def check(self, endpoint: MountedEndpoint) -> None:
        """Only measures, because the command line also checks an app, and prints the cost in its own way."""
        cost = measure(endpoint)
        lines = [f"The MCP endpoint {endpoint.inclusion.path} does not suit every host. {cost.summary}"]
        self._warning = "\n- ".join([*lines, *(f"{problem}." for problem in cost.problems)]) if cost.problems else None

    @asynccontextmanager
    async def lifespan(self, app: Any, route: HandlersRoute) -> AsyncIterator[None]:
        if self._warning is not None:
            logger.warning("%s", self._warning)
        yield
