"""A router's features and sources: how they plug in, and their start-up and lifespan."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, nullcontext
from typing import Any
from weakref import WeakSet

from starlette.applications import Starlette

from .._catalog.catalog import Catalog
from .._catalog.declaration import Declaration
from .._catalog.handler import Handler, prefix_errors
from .._fastapi import Dependencies, DependencyGraph, HandlersRoute, inclusions, warn_if_hidden
from .._protocol.codec import JsonObject
from .._storage.bus import NEEDS_DATABASE, Bus
from .call import Call, Outcome
from .questions.ask import get_ask
from .runtime import Method, MountedEndpoint, Runtime, Settings


class Feature:
    """A part of the server that the core does not know. Override what you need, and pass it to `Server.use`."""

    identifier: str | None = None
    """The extension that this feature is, if any. A router cannot have two with one identifier."""
    dependencies: Dependencies = ()
    """Added to the endpoint's dependencies, before the router's own. They are read once, as the router is made."""
    needs_identity = False
    """Whether this feature keeps anything by caller."""

    def methods(self) -> Mapping[str, Method]:
        """The methods that this feature serves, by name. If two features serve one name, the later wins."""
        return {}

    def capabilities(self) -> JsonObject:
        """What to add to the capabilities that the server advertises."""
        return {}

    def mount(self, app: Any) -> None:
        """See `Runtime.mount`."""

    def check(self, endpoint: MountedEndpoint) -> None:
        """Raise at start-up for a mistake that only shows once everything is declared."""

    def lifespan(self, app: Any, route: HandlersRoute) -> AbstractAsyncContextManager[None]:
        return nullcontext()

    async def around_message(self, call: Call, proceed: Callable[[], Awaitable[Outcome]]) -> Outcome:
        """Wraps all of a call, or of a child call. Errors are outcomes here: `proceed` raises none, nor may this."""
        return await proceed()

    async def after_admission(self, call: Call) -> None:
        """Called in every round, once the endpoint's dependencies have passed. It refuses the call by raising."""


class Source(Feature):
    """Tools from outside the router's own functions. A source adds those that it knows beforehand to the catalog."""

    async def declarations(self, call: Call, kind: str, key: str | None) -> Sequence[Declaration]:
        """Tools, prompts or resources beyond the catalog's, for this caller. With `key`, those that it names."""
        return ()

    def handlers(self) -> Iterator[Handler]:
        """What start-up checks and OAuth metadata must know of, besides the catalog."""
        return iter(())

    async def close(self) -> None:
        """Called when a lifespan has ended, to release what calls have opened on this event loop."""


class Server(Runtime[Call]):
    def __init__(self, settings: Settings, catalog: Catalog, bus: Bus) -> None:
        super().__init__(settings, catalog, bus)
        self.apps: WeakSet[Starlette] = WeakSet()
        """The apps that have begun to serve the router."""
        self.lifespans = 0
        """How many lifespans are running. Several apps can include one router."""
        self.set_features([])

    def use(self, *features: Feature) -> None:
        """Add features after those that there are, or read their methods again."""
        for feature in features:
            others = [other.identifier for other in self.features if other is not feature]
            if feature.identifier is not None and feature.identifier in others:
                raise ValueError(f"This router already has the extension {feature.identifier!r}.")
            self.set_features(self.features if feature in self.features else [*self.features, feature])

    def set_features(self, features: Sequence[Feature]) -> None:
        def overridden(base: type[Feature], name: str) -> list[Any]:
            """So that a call pays only for the hooks that do something."""
            own = [each for each in features if isinstance(each, base)]
            return [getattr(each, name) for each in own if getattr(type(each), name) is not getattr(base, name)]

        self.features: list[Feature] = list(features)
        self.sources = [feature for feature in features if isinstance(feature, Source)]
        self.methods = {name: row for feature in features for name, row in feature.methods().items()}
        self.around_message = overridden(Feature, "around_message")
        self.after_admission = overridden(Feature, "after_admission")
        self.listers = overridden(Source, "declarations")

    def mount(self, app: Any) -> None:
        if isinstance(app, Starlette):
            self.apps.add(app)
        for feature in self.features:
            feature.mount(app)

    def capabilities(self) -> JsonObject:
        merged: JsonObject = {}
        for feature in self.features:
            for name, members in feature.capabilities().items():
                merged.setdefault(name, {}).update(members)
        return merged

    def handlers(self) -> Iterator[Handler]:
        yield from self.catalog.handlers()
        for source in self.sources:
            yield from source.handlers()

    def needs_identity(self, graphs: Sequence[DependencyGraph]) -> bool:
        asks = any(get_ask in graph.calls for graph in graphs)
        confirms = any(tool.confirm for tool in self.catalog.members["tool"].values())
        return asks or confirms or any(feature.needs_identity for feature in self.features)

    def check(self, app: Any, route: HandlersRoute) -> None:
        """Raise for a mistake that only shows in an app."""
        for inclusion in inclusions(app, route):
            with prefix_errors(f"The MCP endpoint {inclusion.path}"):
                endpoint = MountedEndpoint(self, app, inclusion, inclusion.path_names)
            for handler in self.handlers():
                with prefix_errors(f"{handler.runner.origin.removeprefix('the function ')} at {inclusion.path}"):
                    handler.check(endpoint.graph_context)
            for feature in self.features:
                feature.check(endpoint)
        for tool in self.catalog.members["tool"].values():
            if tool.task and self.defer is None:
                raise ValueError(
                    f"Tool {tool.name!r} has task=. {NEEDS_DATABASE.format(what='Tasks', setting='tasks=')}"
                )
        warn_if_hidden(app, route)

    @asynccontextmanager
    async def lifespan(self, app: Any, route: HandlersRoute) -> AsyncIterator[None]:
        self.bus.start()
        self.lifespans += 1
        try:
            async with AsyncExitStack() as stack:
                stack.push_async_callback(self._close_sources)
                for feature in self.features:
                    await stack.enter_async_context(feature.lifespan(app, route))
                yield
        finally:
            self.lifespans -= 1
            if not self.lifespans:
                self.shutdown.begin()
                await self.bus.stop()

    async def _close_sources(self) -> None:
        for source in self.sources:  # Also those that were added after start-up.
            await source.close()
