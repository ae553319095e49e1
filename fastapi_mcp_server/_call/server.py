"""What calls share: a router's settings and state, and each place where an app serves the router."""

from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakSet

from starlette.applications import Starlette

from .._catalog.catalog import Catalog
from .._catalog.declarations import Declaration
from .._catalog.handler import prefix_errors
from .._fastapi import GraphContext, HandlersRoute, Inclusion, build_graph, inclusions, name_of, warn_if_hidden
from .._protocol.codec import JsonObject, dump
from .._protocol.content import ToolResult
from .._protocol.jsonrpc import SERVER_INFO_KEY
from .._protocol.versions import ProtocolVersion
from .._settings import Cache, Limits
from .._storage.bus import Bus
from .call import Call
from .capacity import Capacity
from .challenges import ProtectedResource
from .context import CallContext
from .feature import Feature, Hooks
from .keys import StateProtector
from .shutdown import Shutdown


@dataclass(frozen=True, kw_only=True, slots=True)
class Settings:
    """The checked arguments of `McpRouter` that the core, or more than one feature, reads."""

    info: JsonObject
    instructions: str | None
    versions: frozenset[ProtocolVersion]
    limits: Limits
    cache: Cache
    strict_arguments: bool
    strict_headers: bool
    subscriptions: bool
    has_auth: bool
    list_unauthorized: bool
    tool_search: bool
    protected_resource: ProtectedResource | None
    protector: StateProtector = field(repr=False)


@dataclass
class Policy:
    """The application's functions from `@mcp.interceptor` and `@mcp.sanitizer`."""

    interceptors: list[Callable[[CallContext, Callable[[], Awaitable[Any]]], Awaitable[Any]]]
    sanitizer: Callable[[ToolResult, CallContext], Any] | None = None


class Server:
    """One router in one process."""

    def __init__(self, settings: Settings, catalog: Catalog, bus: Bus) -> None:
        self.settings = settings
        self.catalog = catalog
        self.bus = bus
        self.policy = Policy([])
        self.capacity = Capacity(settings.limits, settings.has_auth)
        self.shutdown = Shutdown()
        self.calls: set[Call] = set()
        """The calls that are being served."""
        self.warned: set[str] = set()
        """The warnings that have been logged, of those that are logged only once."""
        self.apps: WeakSet[Starlette] = WeakSet()
        """The apps that have begun to serve the router."""
        self.lifespans = 0
        """How many lifespans are running. Several apps can include one router."""
        self.set_features([])
        catalog.on_change = self._changed

    def set_features(self, features: Sequence[Feature]) -> None:
        """Build the dispatch tables and the hooks from these features."""
        self.features = list(features)
        self.active = [feature for feature in features if feature.in_use]
        self.methods = {name: row for feature in self.active for name, row in feature.methods().items()}
        self.http_methods = {name: row for feature in self.active for name, row in feature.http_methods().items()}
        self.hooks = Hooks(self.active)

    def use(self, feature: Feature) -> None:
        """Turn a feature on, or read its methods again. One that is not yet in the list goes last."""
        others = [other.identifier for other in self.active if other is not feature]
        if feature.identifier is not None and feature.identifier in others:
            raise ValueError(f"This router already has the extension {feature.identifier!r}.")
        feature.in_use = True
        self.set_features(self.features if feature in self.features else [*self.features, feature])

    def _changed(self, declaration: Declaration) -> None:
        for feature in self.features:
            feature.changed(declaration)

    def capabilities(self) -> JsonObject:
        """What the features advertise, merged."""
        merged: JsonObject = {}
        for feature in self.active:
            for name, members in feature.capabilities().items():
                merged.setdefault(name, {}).update(members)
        return merged

    def check(self, app: Any, route: HandlersRoute) -> None:
        """Raise for a mistake that only shows in an app."""
        for inclusion in inclusions(app, route):
            with prefix_errors(f"The MCP endpoint {inclusion.path}"):
                endpoint = MountedEndpoint(self, app, inclusion, inclusion.path_names)
            for handler in self.catalog.handlers():
                with prefix_errors(f"{name_of(handler.function)} at {inclusion.path}"):
                    handler.check(endpoint.graph_context)
            for feature in self.active:
                feature.check(endpoint)
        warn_if_hidden(app, route)

    @asynccontextmanager
    async def lifespan(self, app: Any, route: HandlersRoute) -> AsyncIterator[None]:
        self.lifespans += 1
        self.bus.start()
        try:
            async with AsyncExitStack() as stack:
                stack.push_async_callback(self._close_features)
                for feature in self.active:
                    await stack.enter_async_context(feature.lifespan(app, route))
                yield
        finally:
            self.lifespans -= 1
            if not self.lifespans:
                self.shutdown.begin()
                await self.bus.stop()

    async def _close_features(self) -> None:
        for feature in self.active:
            await feature.close()


class MountedEndpoint:
    """A router as one `include_router` of one app serves it. It is made again when the app's overrides change."""

    def __init__(self, server: Server, app: Any, inclusion: Inclusion, path_names: frozenset[str]) -> None:
        if isinstance(app, Starlette):
            server.apps.add(app)
        for feature in server.active:
            feature.mount(app)
        self.server = server
        self.inclusion = inclusion
        self.graph = build_graph(None, inclusion.dependencies, GraphContext(path_names, inclusion.overrides))
        """The endpoint's dependencies, which run for every message."""
        calls, reserved = frozenset(self.graph.calls), frozenset(self.graph.reserved)
        self.graph_context = GraphContext(path_names, inclusion.overrides, calls, reserved)
        defaults = {"name": getattr(app, "title", "mcp"), "version": getattr(app, "version", "0")}
        self.info = {**defaults, **server.settings.info}
        self.brief_info = SERVER_INFO_KEY + dump({key: self.info[key] for key in ("name", "version")})
        """The `_meta` member that names the server in every result of a stateless revision."""
