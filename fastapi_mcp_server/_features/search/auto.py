"""`tool_search="auto"`: where the list would not fit a host, the tools of selections move behind search."""

from collections.abc import Callable, Mapping, Sequence

from ..._call import access
from ..._call.call import Call
from ..._call.methods import lists
from ..._call.runtime import Method, MountedEndpoint
from ..._call.server import Feature, Server
from ..._catalog.tool import Tool
from ..._protocol.jsonrpc import Result
from ..._protocol.versions import NEWEST
from .cost import SEARCH, CostWarning, fits_hosts, stays_listed


class AutoSearch(Feature):
    """Search is set up when it is first needed: at start-up, or when a caller's included servers have answered."""

    def __init__(self, server: Server, make_search: Callable[[], Feature]) -> None:
        self._server = server
        self._make_search: Callable[[], Feature] | None = make_search
        server.find_tool = self._find

    def methods(self) -> Mapping[str, Method]:
        return {"tools/list": Method(self._list)}

    def check(self, endpoint: MountedEndpoint) -> None:
        if self._is_needed(endpoint, list(self._server.catalog.members["tool"].values())):
            for warning in (each for each in self._server.features if isinstance(each, CostWarning)):
                warning.check(endpoint)  # It has measured the list as it was without search.

    def _is_needed(self, endpoint: MountedEndpoint, tools: Sequence[Tool]) -> bool:
        plain = [tool for tool in tools if tool.listed and tool.added_by != SEARCH]
        entries = [tool.entry(tool.plan(endpoint.graph_context), NEWEST) for tool in plain]
        if not any(tool.is_selected for tool in plain) or fits_hosts(entries, endpoint.server.settings.limits):
            return False
        if self._make_search is not None:
            make, self._make_search = self._make_search, None
            others = [feature for feature in self._server.features if feature is not self]
            self._server.set_features([*others, make(), self])  # This feature still answers `tools/list`.
        return True

    async def _list(self, call: Call) -> Result:
        """It goes by every tool that the caller's sources have, so that scopes do not change how a host calls them."""
        is_on = self._is_needed(call.endpoint, await access.declared(call, "tool"))
        tools = await access.declared(call, "tool")  # Search may have just added its own.
        return await lists.tool_page(call, [t for t in tools if (stays_listed(t) if is_on else t.added_by != SEARCH)])

    async def _find(self, call: Call, name: str) -> Tool:
        """Until search is set up. Another worker may have listed its tools, or this one before a restart."""
        is_unknown = await access.named(call, "tool", name) is None
        if is_unknown and self._is_needed(call.endpoint, await access.declared(call, "tool")):
            assert self._server.find_tool is not None
            return await self._server.find_tool(call, name)
        tool: Tool = await access.find(call, "tool", name)
        return tool
