"""Declaring the selected routes of each app as tools."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

from starlette.applications import Starlette
from starlette.requests import Request

from ..._call.context import get_context
from ..._call.feature import Feature
from ..._call.server import Server
from ..._catalog.declarations import Tool
from ..._catalog.handler import CatalogItem, Predicate, prefix_errors
from ..._fastapi import Function, GraphContext, build_graph, name_of
from ..._fastapi.app_routes import app_routes
from ..._fastapi.operations import Operation, dependencies_of, read_operation
from ..._fastapi.subrequests import install_gate
from ..._features.questions.ask import get_ask
from ..._protocol.errors import ToolError
from ..._schema.docstrings import describe
from ..._transport.endpoint import EntryRoute
from ..upstream import checked_scopes
from .matching import ByFunction, ByRules, Candidate, Match, NoMatch, Selection
from .tool import ExposedTool


class Exposures(Feature):
    """Routes are known only in an app, so selections wait here until one is served."""

    def __init__(self, server: Server) -> None:
        self._catalog = server.catalog
        self._has_auth = server.settings.has_auth
        self._selections: list[Selection] = []
        self._tools: dict[str, tuple[Selection, ExposedTool]] = {}
        """All that were declared, so that one that the application has removed does not come back."""
        self._apps: WeakKeyDictionary[Starlette, dict[str, Operation]] = WeakKeyDictionary()
        self._apps.update((app, {}) for app in server.apps)

    def add(self, endpoint: Function, options: Mapping[str, Any]) -> None:
        if not callable(endpoint):
            raise TypeError(f"mcp.expose takes a route's function, not {endpoint!r}.")
        own = {**options, "name": options.get("name") or name_of(endpoint)}
        method, path = own.pop("method", None), own.pop("path", None)
        # So that a wrong option is reported where it is written.
        with prefix_errors(f"mcp.expose({name_of(endpoint)})"):
            self._scopes(own)
        Tool(lambda: None, Tool.merge({}, _tool_options(own)))
        self.select(ByFunction(endpoint, own, method and method.upper(), path))

    def select(self, selection: Selection) -> None:
        self._selections.append(selection)
        apps = list(self._apps)
        try:
            missed = []
            for app in apps:
                try:
                    self._bind(app, [selection])
                except NoMatch as error:
                    missed.append(error)
            if apps and len(missed) == len(apps):
                raise missed[0]
        except (TypeError, ValueError):
            self._selections.remove(selection)
            raise

    def mount(self, app: Any) -> None:
        if isinstance(app, Starlette):
            self._bind(app, self._selections)
        elif self._selections:
            raise TypeError("To expose routes, include the McpRouter in a FastAPI app.")

    def _bind(self, app: Starlette, required: Sequence[Selection]) -> None:
        """Declare the tools of these selections, or raise with everything that is wrong with them."""
        operations = self._apps.setdefault(app, {})
        if not required:
            return
        candidates = [Candidate(route) for route in app_routes(app)]
        guards = set(self._guards(candidates))
        problems: list[Exception] = []
        for selection, match in self._wanted(candidates, required, problems):
            route, known = match.candidate.route, operations.get(match.name)
            if known and known.route() is route.context.original_route and not self._supersedes(selection, match.name):
                continue
            try:
                with prefix_errors(f"{match} cannot be exposed"):
                    operation = read_operation(route, match.method, guards, lambda function: describe(function)[1])
                    markers = {*operation.schemes, *({get_ask, get_context} & set(dependencies_of(route.context)))}
                    self._declare(match, selection, operation, markers)
            except (TypeError, ValueError) as error:
                problems.append(error)
                continue
            operations[match.name] = operation
            for passed in route.apps:
                install_gate(passed)
        for name, (_, tool) in self._tools.items():
            if self._has_route not in [p.function for p in tool.predicates] and any(
                name not in served for served in self._apps.values()
            ):
                tool.predicates.append(Predicate(self._has_route))
        if len(problems) > 1:
            kind = TypeError if isinstance(problems[0], TypeError) else ValueError
            raise kind("\n".join(map(str, problems)))
        if problems:
            raise problems[0]

    def _guards(self, candidates: Sequence[Candidate]) -> Iterator[Function]:
        for context in (candidate.context for candidate in candidates):
            entry = context.original_route
            if isinstance(entry, EntryRoute) and entry.server.catalog is self._catalog:
                yield from build_graph(
                    None, context.dependencies, GraphContext(frozenset(context.param_convertors))
                ).calls

    def _wanted(
        self, candidates: Sequence[Candidate], required: Sequence[Selection], problems: list[Exception]
    ) -> list[tuple[Selection, Match]]:
        """The tools to declare. What is wrong goes to `problems`.

        Earlier selections take part too, because a new one can clash with them.
        """
        named = {
            candidate
            for selection in self._selections
            if isinstance(selection, ByFunction)
            for candidate in selection.replaces(candidates)
        }
        claims: dict[str, list[tuple[Selection, Match]]] = {}
        for selection in self._selections:
            try:
                matches = selection.matches(candidates)
            except (TypeError, ValueError) as error:
                if selection in required:
                    problems.append(error)
                continue
            for match in matches:
                if isinstance(selection, ByFunction) or match.candidate not in named:
                    rivals = claims.setdefault(match.name, [])
                    if not any(_repeats(selection, match, first) for _, first in rivals):
                        rivals.append((selection, match))
        if clashes := [line for name, rivals in claims.items() if (line := self._clash(name, rivals))]:
            advice = (
                "Give each a name of its own with mcp.expose(function, name=...) or with options= of expose_routes, "
                "or leave some out with exclude=."
            )
            problems.append(ValueError("\n".join(["These tool names are declared twice or more:", *clashes, advice])))
        if problems and len(required) < len(self._selections):
            return []  # The selection is withdrawn from a running server, and must leave no tools behind.
        return [
            rivals[0] for name, rivals in claims.items() if rivals[0][0] in required and not self._clash(name, rivals)
        ]

    def _clash(self, name: str, rivals: Sequence[tuple[Selection, Match]]) -> str | None:
        owners = [str(match) for _, match in rivals]
        if len(owners) > len({(match.candidate, match.method) for _, match in rivals}):
            owners[-1] += " (selected again, with other options)"
        tool = self._catalog.members["tool"].get(name)
        if tool is not None and name not in self._tools:
            owners.append(f"the tool of {tool.added_by or f'the function {name_of(tool.function)}'}")
        return f"  {name!r}: {', '.join(owners)}" if len(owners) > 1 else None

    def _scopes(self, options: Mapping[str, Any]) -> frozenset[str]:
        return checked_scopes(options.get("scopes"), has_auth=self._has_auth)

    def _supersedes(self, selection: Selection, name: str) -> bool:
        return isinstance(selection, ByFunction) and self._tools[name][0] is not selection

    def _declare(self, match: Match, selection: Selection, operation: Operation, markers: set[Function]) -> None:
        name = match.name

        def locate(app: Starlette) -> Operation:
            if (found := self._apps.get(app, {}).get(name)) is None:
                raise ToolError("This app does not have the tool's route.")
            return found

        options = Tool.merge(self._catalog.shared, {**_tool_options(match.options), "name": name})
        operation = replace(operation, scopes=operation.scopes | self._scopes(match.options))
        tool = ExposedTool(operation, locate, options, markers)
        if name in self._tools and not self._supersedes(selection, name):
            if not self._tools[name][1].agrees_with(tool):
                raise ValueError(
                    f"the tool {name!r} has other arguments, results or scopes in another app. "
                    "Give each app an McpRouter of its own"
                )
            return
        if name in self._tools and isinstance(self._tools[name][0], ByRules):
            with suppress(KeyError):
                self._catalog.remove("tool", name)
        self._catalog.add(tool)
        self._tools[name] = (selection, tool)

    async def _has_route(self, request: Request, item: CatalogItem) -> bool:
        """Where apps share a router, each offers only the routes that it has."""
        return item.name in self._apps.get(request.app, {})


def _tool_options(options: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in options.items() if key != "scopes"}


def _repeats(selection: Selection, match: Match, first: Match) -> bool:
    """Selections may overlap, unless the later one's options, which can be scopes, would be lost."""
    if (match.candidate, match.method) != (first.candidate, first.method):
        return False
    if isinstance(selection, ByFunction):
        return match.options.get("scopes") == first.options.get("scopes")
    return match.options == first.options
