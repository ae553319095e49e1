"""The route classes of the MCP endpoint and its page, and the places where an app includes them."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from fastapi import APIRouter
from fastapi.dependencies.models import Dependant
from fastapi.routing import APIRoute
from starlette.routing import Match, Mount, Route, compile_path
from starlette.types import Receive, Scope, Send

from .functions import Function
from .graph import Dependencies, DependencyGraph
from .versions import route_contexts


class HandlersRoute(APIRoute):
    """One route for many handlers. Each router makes a subclass, by which its routes are known in an app."""

    handler_graphs: Callable[[], Iterable[DependencyGraph]] = tuple

    @property
    def dependant(self) -> Dependant:
        """The route's dependencies and all handlers', because FastAPI looks here for `Depends(scope="lifespan")`."""
        nodes = [node for graph in self.handler_graphs() if graph.tree for node in graph.tree.root.dependencies]
        return replace(self._own, dependencies=[*self._own.dependencies, *nodes]) if nodes else self._own

    @dependant.setter
    def dependant(self, value: Dependant) -> None:
        self._own = value

    def matches(self, scope: Scope) -> tuple[Match, Scope]:
        """Match with and without a final slash, because hosts lose their body or their token in a redirect.

        A second route cannot do this: for the path "/" it would need the empty path, which FastAPI refuses.
        """
        return _match_either_spelling(super().matches, self.path, scope)


class RootRouter(APIRouter):
    """A router with a route that no prefix and no dependency applies to. `add_root_route` puts it on the app.

    Without a lifespan, the app is known only from a request. FastAPI asks a router that the app includes directly
    about every request, so the route also answers when it is the first thing that a process is asked for.
    """

    _root_route: Route | None = None

    def matches(self, scope: Scope) -> tuple[Match, Scope]:
        return (Match.FULL, {}) if self._is_for_root_route(scope) else super().matches(scope)

    async def handle(self, scope: Scope, receive: Receive, send: Send) -> None:
        if self._root_route is not None and self._is_for_root_route(scope):
            await self._root_route.handle(scope, receive, send)
        else:
            await super().handle(scope, receive, send)

    def _is_for_root_route(self, scope: Scope) -> bool:
        return self._root_route is not None and self._root_route.matches(scope)[0] is not Match.NONE


def add_root_route(app: Any, route: Route, *, only_if_hidden: bool = False) -> None:
    """Put a router's route on `app` itself, before the router and before any catch-all that would hide it."""
    for index, entry in enumerate(() if any(other is route for other in app.routes) else app.routes):
        for context in route_contexts([entry]):
            path = (context.path or "") + ("/{path:path}" if isinstance(context.original_route, Mount) else "")
            if (is_own := context.endpoint is route.endpoint) or (
                "{" in path and compile_path(path)[0].match(route.path)
            ):
                if not (is_own and only_if_hidden):
                    app.routes.insert(index, route)
                return


@dataclass(frozen=True)
class Inclusion:
    """One place where an app serves the endpoint, with the dependencies of the app and every include above it."""

    app: Any
    route: Route
    """A plain Starlette route at the full path, so that matching needs nothing of FastAPI's."""
    dependencies: Dependencies
    overrides: Mapping[Function, Function]
    """A copy of the app's `dependency_overrides`."""

    @property
    def path(self) -> str:
        return self.route.path

    @property
    def path_names(self) -> frozenset[str]:
        return frozenset(self.route.param_convertors)

    @property
    def is_current(self) -> bool:
        """False once the app's overrides have changed."""
        return getattr(self.app, "dependency_overrides", {}) == self.overrides

    def matches(self, scope: Scope) -> tuple[Match, Scope]:
        """Whether a request has this path. The match is full only for a POST."""
        return _match_either_spelling(self.route.matches, self.path, scope)


def inclusions(app: Any, route: HandlersRoute) -> Iterator[Inclusion]:
    """Each include of the router that has `route`. All routes of one endpoint give the same."""
    for context in route_contexts(getattr(app, "routes", ())):
        if type(context.original_route) is type(route) and "POST" in (context.methods or ()):
            plain = Route(context.path or "", route.endpoint, methods=["POST"])
            yield Inclusion(app, plain, context.dependencies, dict(getattr(app, "dependency_overrides", {})))


def matched_inclusion(scope: Scope, route: HandlersRoute) -> Inclusion:
    """The include through which a request reached `route`: the first with its path. Any method counts."""
    for inclusion in inclusions(scope.get("app"), route):
        if inclusion.matches(scope)[0] is not Match.NONE:
            return inclusion
    # Without the include, its dependencies are unknown. To serve anyway would skip them.
    raise RuntimeError("An McpRouter must be added with app.include_router(mcp), not mounted.")


def warn_if_hidden(app: Any, route: HandlersRoute) -> None:
    """Warn if an earlier mount or catch-all route takes the endpoint's requests: Starlette uses the first match."""
    earlier: list[tuple[str, str]] = []
    for context in route_contexts(getattr(app, "routes", ())):
        other, path = context.original_route, context.path or ""
        if isinstance(other, Mount):
            earlier.append((path + "/{path:path}", f"the mount at {path or '/'}"))
        elif not isinstance(other, Route) or "POST" not in (context.methods or ["POST"]):
            continue
        elif type(other) is not type(route):
            earlier.append((path, f"the route {path}"))
        elif hider := next((name for pattern, name in earlier if compile_path(pattern)[0].match(path)), None):
            warnings.warn(
                f"The MCP endpoint {path} gets no requests, because {hider} comes before it and matches its path. "
                "Include the router first, or give it another path.",
                stacklevel=1,
            )


def _match_either_spelling(
    matches: Callable[[Scope], tuple[Match, Scope]], declared: str, scope: Scope
) -> tuple[Match, Scope]:
    match, child_scope = matches(scope)
    if match is Match.NONE:
        if scope["path"].endswith("/"):
            return matches({**scope, "path": scope["path"][:-1]})
        if declared[-1:] in ("/", ""):
            return matches({**scope, "path": scope["path"] + "/"})
    return match, child_scope
