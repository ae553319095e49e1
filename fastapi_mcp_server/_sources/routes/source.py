"""Declaring the selected routes of each app as tools."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from fastapi.security import OAuth2
from starlette.applications import Starlette
from starlette.requests import Request

from ..._call.server import Server, Source
from ..._catalog.handler import CatalogItem, Predicate, prefix_errors
from ..._catalog.options import checked, layered
from ..._catalog.tool import Tool
from ..._fastapi import Function, GraphContext, build_graph, name_of
from ..._fastapi.operations import dependencies_of, describe_route
from ..._fastapi.subrequests import install_gate
from ..._protocol.errors import ToolError
from ..._schema.docstrings import describe
from ..._transport.endpoint import EntryRoute
from ..http import tool_defaults
from ..secret_routes import report_left_out, secret_purpose, token_paths
from ..selection import NoMatch, Selection
from ..updates import same_address, with_note
from .matching import ByFunction, Candidate, candidates_in, select
from .runner import RouteRunner

Chooser = ByFunction | Selection

_RENAME = (
    "Give each a name of its own with mcp.expose(function, name=...) or with options= of expose_routes, "
    "or leave some out with exclude=."
)
_EXCLUDED = (
    "One mcp.expose_routes selects {}, which another excludes. Exclude it in both. Or, to leave it to the other call, "
    "use where= in place of exclude=."
)


class _Wanted(NamedTuple):
    chooser: Chooser
    candidate: Candidate
    options: Mapping[str, Any]


class Routes(Source):
    """Routes are known only in an app, so selections wait here until one is served."""

    def __init__(self, server: Server) -> None:
        self._catalog = server.catalog
        self._choosers: list[Chooser] = []
        self._reported: set[str] = set()
        self._tools: dict[str, tuple[Chooser, Tool]] = {}
        """All that were declared, so that one that the application has removed does not come back."""
        self._apps: WeakKeyDictionary[Starlette, dict[str, RouteRunner]] = WeakKeyDictionary()
        self._apps.update((app, {}) for app in server.apps)

    def add(self, endpoint: Function, options: Mapping[str, Any]) -> None:
        if not callable(endpoint):
            raise TypeError(f"mcp.expose takes a route's function, not {endpoint!r}.")
        own = {**options, "name": options.get("name") or name_of(endpoint)}
        method, path = own.pop("method", None), own.pop("path", None)
        with prefix_errors(
            f"mcp.expose({name_of(endpoint)})"
        ):  # So that a wrong option is reported where it is written.
            own = checked(own)
        self.select(ByFunction(endpoint, own, method and method.upper(), path))

    def select(self, chooser: Chooser) -> None:
        self._choosers.append(chooser)
        apps, missed = list(self._apps), []
        try:
            for app in apps:
                try:
                    self._bind(app, [chooser])
                except NoMatch as error:
                    missed.append(error)
            if apps and len(missed) == len(apps):
                raise missed[0]
        except (TypeError, ValueError):
            self._choosers.remove(chooser)
            raise

    def mount(self, app: Any) -> None:
        if isinstance(app, Starlette):
            self._bind(app, self._choosers)
        elif self._choosers:
            raise TypeError("To expose routes, include the McpRouter in a FastAPI app.")

    def _bind(self, app: Starlette, required: Sequence[Chooser]) -> None:
        """Declare the tools of these selections, or raise with everything that is wrong with them."""
        runners = self._apps.setdefault(app, {})
        candidates = candidates_in(app)
        guards = set(self._guards(candidates))
        token_urls = _token_urls(candidates, guards)
        secret: dict[str, str] = {}
        problems: list[Exception] = []
        for name, wanted in self._wanted(candidates, required, problems).items():
            route, known = wanted.candidate.route, runners.get(name)
            if known and known.described.route() is route.context.original_route and not self._supersedes(wanted):
                continue
            try:
                with prefix_errors(f"{wanted.candidate} cannot be exposed"):
                    runner = self._runner(wanted.candidate, guards, name)
                    options = dict(wanted.options)
                    if wanted.candidate.method == "PUT" and options.pop("merge", True):
                        runner.merge_with(self._reader(wanted.candidate, candidates, guards))
                    is_unasked = isinstance(wanted.chooser, Selection) and not options.get("show_secrets")
                    if why := is_unasked and secret_purpose(runner.operation.path, token_urls, *runner.field_names()):
                        secret[str(wanted.candidate)] = why
                        continue
                    self._declare(wanted._replace(options=options), runner)
            except (TypeError, ValueError) as error:
                problems.append(error)
                continue
            runners[name] = runner
            for passed in route.apps:
                install_gate(passed)
        report_left_out({route: why for route, why in secret.items() if route not in self._reported}, "mcp.expose")
        self._reported.update(secret)
        has_route = Predicate.of(self._has_route) if len(self._apps) > 1 else None
        for name, (_, tool) in self._tools.items():
            if has_route and has_route not in tool.predicates and any(name not in each for each in self._apps.values()):
                tool.predicates.append(has_route)
        if len(problems) > 1:
            raise (TypeError if isinstance(problems[0], TypeError) else ValueError)("\n".join(map(str, problems)))
        if problems:
            raise problems[0]

    def _runner(self, candidate: Candidate, guards: Collection[Function], name: str) -> RouteRunner:
        described = describe_route(candidate.route, candidate.method, guards, lambda each: describe(each)[1])
        return RouteRunner(described, partial(self._locate, name))

    def _reader(
        self, put: Candidate, candidates: Sequence[Candidate], guards: Collection[Function]
    ) -> RouteRunner | None:
        for each in candidates:
            if each.method == "GET" and each.is_rest and same_address(each.route.path_format, put.route.path_format):
                with suppress(TypeError):  # An event stream.
                    return self._runner(each, guards, "")
        return None

    def _guards(self, candidates: Sequence[Candidate]) -> Iterator[Function]:
        """The dependencies of this router's endpoints in the app."""
        for context in (candidate.route.context for candidate in candidates if candidate.method == "POST"):
            entry = context.original_route
            if isinstance(entry, EntryRoute) and entry.server.catalog is self._catalog:
                path_names = frozenset(context.param_convertors)
                yield from build_graph(None, context.dependencies, GraphContext(path_names)).calls

    def _wanted(
        self, candidates: Sequence[Candidate], required: Sequence[Chooser], problems: list[Exception]
    ) -> dict[str, _Wanted]:
        """The tools to declare, by name. What is wrong goes to `problems`.

        Earlier selections take part too, because a new one can clash with them.
        """
        by_name: list[_Wanted] = []
        selected: list[_Wanted] = []
        excluded: set[Candidate] = set()
        for chooser in self._choosers:
            try:
                if isinstance(chooser, ByFunction):
                    by_name.append(_Wanted(chooser, chooser.match(candidates), chooser.options))
                else:
                    picked, left_out = select(chooser, candidates)
                    selected += [_Wanted(chooser, *each) for each in picked]
                    excluded |= left_out
            except (TypeError, ValueError) as error:
                problems += [error] if chooser in required else []
        claims: dict[str, list[_Wanted]] = {}
        replaced = {each for c in self._choosers if isinstance(c, ByFunction) for each in c.replaces(candidates)}
        for wanted in [*(each for each in selected if each.candidate not in replaced), *by_name]:
            if isinstance(wanted.chooser, ByFunction):  # It keeps the guards that a selection gives its route.
                for other in (other for other in selected if other.candidate is wanted.candidate):
                    wanted = wanted._replace(options=layered(other.options, wanted.options))
            elif wanted.candidate in excluded:
                problems.append(ValueError(_EXCLUDED.format(wanted.candidate)))
            rivals = claims.setdefault(wanted.options["name"], [])
            # Selections may overlap, unless the later one's options, which can be scopes, would be lost.
            if not any((wanted.candidate, wanted.options) == (first.candidate, first.options) for first in rivals):
                rivals.append(wanted)
        clashes = {name: line for name, rivals in claims.items() if (line := self._clash(name, rivals))}
        if clashes:
            problems.append(
                ValueError("\n".join(["These tool names are declared twice or more:", *clashes.values(), _RENAME]))
            )
        if problems and len(required) < len(self._choosers):
            return {}  # The selection is withdrawn from a running server, and must leave no tools behind.
        return {name: each[0] for name, each in claims.items() if each[0].chooser in required and name not in clashes}

    def _clash(self, name: str, rivals: Sequence[_Wanted]) -> str | None:
        owners = [str(each.candidate) for each in rivals]
        if len(owners) > len({each.candidate for each in rivals}):
            owners[-1] += " (selected again, with other options)"
        if (tool := self._catalog.members["tool"].get(name)) is not None and name not in self._tools:
            owners.append(f"the tool of {tool.added_by or tool.runner.origin}")
        return f"  {name!r}: {', '.join(owners)}" if len(owners) > 1 else None

    def _supersedes(self, wanted: _Wanted) -> bool:
        earlier = self._tools[wanted.options["name"]][0]
        return isinstance(wanted.chooser, ByFunction) and isinstance(earlier, Selection)

    def _declare(self, wanted: _Wanted, runner: RouteRunner) -> None:
        info, route, name = wanted.candidate.info, runner.described, wanted.options["name"]
        text = describe(route.description or "", runner.operation.inputs)[0]
        defaults = tool_defaults(info.method, info.path, info.name, route.summary, text, runner.source)
        options = with_note({**defaults, "tags": route.tags, **wanted.options}, runner.update)
        tool = self._catalog.admit(Tool.of(runner, options, is_selected=isinstance(wanted.chooser, Selection)))
        if name in self._tools and not self._supersedes(wanted):
            if _published(self._tools[name][1]) != _published(tool):
                raise ValueError(
                    f"the tool {name!r} has other arguments, results or scopes in another app. "
                    "Give each app an McpRouter of its own"
                )
            return
        with suppress(KeyError):
            if name in self._tools:
                self._catalog.remove("tool", name)
        self._catalog.insert(tool)
        self._tools[name] = (wanted.chooser, tool)

    def _locate(self, name: str, app: Starlette) -> RouteRunner:
        if (found := self._apps.get(app, {}).get(name)) is None:
            raise ToolError("This app does not have the tool's route.")
        return found

    async def _has_route(self, request: Request, item: CatalogItem) -> bool:
        """Where apps share a router, each offers only the routes that it has."""
        return item.name in self._apps.get(request.app, {})


def _token_urls(candidates: Sequence[Candidate], guards: Collection[Function]) -> set[str]:
    calls = [*guards, *(call for each in candidates if each.is_rest for call in dependencies_of(each.route.context))]
    schemes = {id(call): call for call in calls if isinstance(call, OAuth2)}.values()
    return token_paths(flow for each in schemes for flow in each.model.model_dump()["flows"].values())


def _published(tool: Tool) -> Any:
    assert isinstance(tool.runner, RouteRunner)
    return tool.runner.operation.inputs, tool.base.arguments.schema, tool.runner.returned, tool.base.graph.scopes
