"""Set-ups in which a call would do what nobody allowed. Each stops the start, with the line that mends it."""

import inspect
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from starlette.applications import Starlette

from .._call.runtime import MountedEndpoint
from .._call.server import Feature, Server
from .._catalog.declaration import Declaration
from .._catalog.tool import Tool
from .._fastapi import EMPTY, innermost, name_of
from .._fastapi.app_routes import app_routes
from .._schema.arguments import listed
from .auth.bearer import Bearer

_DISHKA_SCOPE = "dishka_container"


class Safeguards(Feature):
    def __init__(self, server: Server, write_scopes: Sequence[str]) -> None:
        self._server = server
        self._write_scopes = tuple(write_scopes)
        self._known_scopes: set[str] = set()
        """The scopes that a user can grant. They are known once an app serves the router."""
        server.catalog.rules.append(self._guard_writes)

    def _guard_writes(self, tool: Tool) -> Tool:
        """A rule, so that it also holds for a tool that comes after start-up, as an included server's do."""
        if _writes(tool) and self._write_scopes and not tool.is_placeholder:
            return replace(tool, scopes=(*tool.scopes, *self._write_scopes))
        if len(self._known_scopes) > 1 and not tool.is_placeholder:
            self._require_scopes([tool])
        return tool

    def _require_scopes(self, tools: Sequence[Tool]) -> None:
        if unguarded := [
            each.name for each in tools if _writes(each) and not each.internal and not each.base.graph.scopes
        ]:
            raise ValueError(
                f"A grant of any one of the scopes {sorted(self._known_scopes)} would let a host call tools that can "
                f"change data: {listed(unguarded)}. Name the scope for changes in McpRouter(write_scopes=[...]), or "
                "give each tool scopes= or read_only=True."
            )

    def check(self, endpoint: MountedEndpoint) -> None:
        declared = [handler for handler in self._server.handlers() if isinstance(handler, Declaration)]
        tools = [each for each in declared if isinstance(each, Tool)]
        resource = self._server.settings.protected_resource
        bearers = [call for call in endpoint.graph.calls if isinstance(call, Bearer)]
        known = {*(resource.scopes if resource else ()), *(scope for each in bearers for scope in each._scopes)}
        if self._server.settings.has_auth:
            self._known_scopes |= known
        if len(self._known_scopes) > 1 and not self._write_scopes:
            self._require_scopes(tools)
        if isinstance(app := endpoint.app(), Starlette):
            _check_route_functions(app, endpoint, declared)
            _check_middleware(app, endpoint, [each for each in tools if _writes(each) and not each.own_transaction])


def _writes(tool: Tool) -> bool:
    return not (tool.read_only or tool.added_by)


def _check_route_functions(app: Starlette, endpoint: MountedEndpoint, declared: Sequence[Declaration]) -> None:
    """A route's guards and its response model are in its decorator, which a handler of the same function never sees."""
    routes: dict[int, list[Any]] = {}
    for route in (route for route in app_routes(app) if route.is_api_route):
        routes.setdefault(id(_written(route.context.endpoint)), []).append(route)
    for item in (item for item in declared if item.runner.function is not None):
        calls = item.plan(endpoint.graph_context).graph.calls | endpoint.graph.calls
        own = routes.get(id(_written(item.runner.function)), [])
        lost = [list(_lost(item, route.context, calls)) for route in own]
        if lost and all(lost):
            name, what = name_of(item.runner.function), " and ".join(lost[0])
            cure = f"Offer the route with mcp.expose({name}), or give" if isinstance(item, Tool) else "Give"
            raise ValueError(
                f"The {item.kind} {item.name!r} has the function of the route {own[0].path}, but not its {what}. "
                f"{cure} the {item.kind} the same."
            )


def _written(function: Any) -> Any:
    function = inspect.unwrap(function)
    return getattr(function, "__func__", function)


def _lost(item: Declaration, route: Any, calls: set[Any]) -> Iterator[str]:
    if missing := [each.dependency for each in route.dependencies if getattr(each, "dependency", None) not in calls]:
        yield f"dependencies= ({listed(map(name_of, missing))})"
    returns = inspect.signature(route.endpoint).return_annotation
    if item.response_model is EMPTY and isinstance(returns, str):
        returns = getattr(item.runner, "returns", lambda: EMPTY)()
    narrows = route.response_model_include is not None or route.response_model_exclude
    if item.response_model is EMPTY and (narrows or route.response_model not in (None, returns)):
        yield "response_model="


def _check_middleware(app: Starlette, endpoint: MountedEndpoint, writers: Sequence[Tool]) -> None:
    """A tool's failure is an MCP reply with the status 200, so middleware that commits takes it for a success."""
    for middleware in app.user_middleware:
        kind: Any = middleware.cls
        functions = [
            middleware.kwargs.get("dispatch"),
            *(getattr(kind, name, None) for name in ("dispatch", "__call__")),
        ]
        if kind.__module__.startswith("dishka."):
            affected = [
                each
                for each in writers
                if (each.runner.function or each.runner.runs_as_subrequest) and not _opens_dishka_scope(each, endpoint)
            ]
            cure = "Open dishka's request scope in a dependency of the app, as the manual's Dependencies page shows"
        elif middleware.kwargs.get("commit_on_exit") or any("commit" in _names_in(each) for each in functions):
            affected = [
                each for each in writers if each.runner.function is not None
            ]  # A route is a request of its own.
            cure = "Commit in a dependency, after its `yield`"
        else:
            continue
        if affected:
            raise ValueError(
                f"The middleware {name_of(functions[0] or kind)} would commit the writes of a call that has failed, in "
                f"{listed(each.name for each in affected)}. {cure}. Or pass own_transaction=True to each tool that "
                "writes nothing through the middleware's session."
            )


def _opens_dishka_scope(tool: Tool, endpoint: MountedEndpoint) -> bool:
    calls = tool.plan(endpoint.graph_context).graph.calls | endpoint.graph.calls
    return any(
        _DISHKA_SCOPE in _names_in(call) for call in (tool.runner.calls if tool.runner.runs_as_subrequest else calls)
    )


def _names_in(function: Any) -> Sequence[str]:
    """The attributes and globals that a function's code names."""
    code = getattr(innermost(function), "__code__", None) if callable(function) else None
    return code.co_names if code else ()
