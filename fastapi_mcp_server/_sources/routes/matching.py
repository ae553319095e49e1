"""Finding the routes that `expose` and `expose_routes` name."""

import inspect
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum
from functools import cached_property, partial, reduce
from types import MethodType
from typing import Any

from fastapi import APIRouter
from starlette.applications import Starlette
from starlette.routing import WebSocketRoute

from ..._fastapi import Function, name_of
from ..._fastapi.app_routes import AppRoute, app_routes, declared_by
from ..._transport.endpoint import EntryRoute
from ..selection import NoMatch, RouteInfo, Selection, Selector, tag_name, with_tag

_IMPLIED_METHODS = {"HEAD", "OPTIONS"}
_MAX_LAYERS = 32


@dataclass(frozen=True, eq=False)
class Candidate:
    """One method of one route."""

    route: AppRoute
    method: str
    is_implied: bool
    """True for the `HEAD` or `OPTIONS` of a route that has other methods too."""

    def __str__(self) -> str:
        return f"{self.method} {self.route.path}"

    @cached_property
    def layers(self) -> list[Function]:
        return [] if self.route.context.endpoint is None else _layers_of(self.route.context.endpoint)

    @property
    def is_rest(self) -> bool:
        return self.route.is_api_route and not isinstance(self.route.context.original_route, EntryRoute)

    @cached_property
    def info(self) -> RouteInfo:
        context = self.route.context
        return RouteInfo(
            method=self.method,
            path=self.route.path_format,
            name=name_of(context.endpoint),
            operation_id=context.operation_id or context.unique_id,
            tags=frozenset(map(tag_name, context.tags)),
            function=_written_function(self.layers),
        )


def candidates_in(app: Starlette) -> list[Candidate]:
    routes = [(route, route.context.methods or {""}) for route in app_routes(app)]
    return [
        Candidate(route, method, method in _IMPLIED_METHODS and not methods <= _IMPLIED_METHODS)
        for route, methods in routes
        for method in sorted(methods)
    ]


@dataclass(frozen=True, eq=False)
class ByFunction:
    endpoint: Function
    options: Mapping[str, Any]
    method: str | None
    path: str | None

    def replaces(self, candidates: Sequence[Candidate]) -> list[Candidate]:
        """The routes that `expose_routes` leaves to this selection."""
        served = [candidate for candidate in candidates if self.endpoint in candidate.layers]
        return [candidate for candidate in served if self._is_direct(candidate)] or served

    def match(self, candidates: Sequence[Candidate]) -> Candidate:
        what = f"mcp.expose({name_of(self.endpoint)})"
        served = [candidate for candidate in candidates if self.endpoint in candidate.layers]
        found = [
            each
            for each in served
            if each.route.is_api_route and self.path in (None, each.route.path, each.route.path_format)
            if (not each.is_implied if self.method is None else each.method == self.method)
        ]
        if not found and any(isinstance(each.route.context.original_route, WebSocketRoute) for each in served):
            raise TypeError(f"{what}: it is a WebSocket, and a tool has one request and one result.")
        if not found:
            raise NoMatch(
                f"{what}: no such FastAPI route is in the app that serves the MCP endpoint, or in an app mounted on "
                "it. Pass the function under @app.get or its like, and include its router."
            )
        best = min(map(self._rank, found))
        found = [each for each in found if self._rank(each) == best]
        if len(found) > 1:
            choices = ", ".join(map(str, found))
            raise ValueError(f"{what}: the function serves {choices}. Choose one with method= or path=.")
        return found[0]

    def _rank(self, candidate: Candidate) -> tuple[bool, bool, bool]:
        """Of a function's routes, prefer the app's own, then those that call it directly, then those in OpenAPI."""
        return (
            bool(candidate.route.mounts),
            not self._is_direct(candidate),
            not candidate.route.context.include_in_schema,
        )

    def _is_direct(self, candidate: Candidate) -> bool:
        return self.endpoint in (candidate.layers[0], inspect.unwrap(candidate.layers[0]))


def select(
    selection: Selection, candidates: Sequence[Candidate]
) -> tuple[list[tuple[Candidate, dict[str, Any]]], set[Candidate]]:
    """The routes that `expose_routes` offers, with their options, and those that it excludes."""
    rest = [each for each in candidates if each.is_rest and not each.is_implied]
    reached = [each for each in rest if selection.mounts or not each.route.mounts]
    published = [each for each in reached if each.route.context.include_in_schema]
    hint = " For the routes of mounted apps, pass mounts=True." * (len(reached) < len(rest))

    def named(selector: Selector, among: Sequence[Candidate] = published, where: str = "") -> list[Candidate]:
        try:
            return _named(selector, among)
        except NoMatch as error:
            raise NoMatch(f"{selection.what}{where}: {error}") from None

    try:
        excluded = {each for selector in selection.exclude for each in named(selector, reached, ", in exclude=")}
        return selection.pick(published, excluded, named), excluded
    except NoMatch as error:
        raise NoMatch(f"{error}{hint}") from None


def _named(selector: Selector, candidates: Sequence[Candidate]) -> list[Candidate]:
    """Each selector must name a route, so that a typo or a rename is noticed."""
    if isinstance(selector, str | Enum):
        return with_tag(selector, candidates)
    if isinstance(selector, APIRouter):
        declares = declared_by(selector)
        found = [each for each in candidates if declares(each.route.context, each.layers)]
        problem = f"no route is from the router with prefix {selector.prefix!r} and tags {selector.tags}. Include it."
    else:
        found = [each for each in candidates if selector in each.layers]
        problem = f"no route has the function {name_of(selector)}."
    if not found:
        raise NoMatch(problem)
    return found


def _layers_of(endpoint: Function) -> list[Function]:
    """The endpoint and the functions that it wraps, outermost first."""
    layers = [endpoint]
    for layer in layers:
        if len(layers) < _MAX_LAYERS:
            layers.extend(inner for inner in _wrapped_by(layer) if inner not in layers)
    return layers


def _wrapped_by(function: Any) -> Iterator[Function]:
    if isinstance(function, partial):
        if function.args and function.args[0] is not None:
            yield MethodType(function.func, function.args[0])  # How classy-fastapi binds a method.
        yield function.func
    elif inspect.ismethod(function):
        yield function.__func__
    elif hasattr(function, "__wrapped__"):
        yield function.__wrapped__
    elif inspect.isfunction(function) and function.__name__ != function.__code__.co_name:
        # A wrapper that took a function's name without `functools.wraps`, as dishka's does, still holds the function.
        # The name alone is no proof: all the functions that one factory makes share theirs.
        held = list(vars(function).values())
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # An empty cell.
                held.append(cell.cell_contents)
        yield from (item for item in held if inspect.isroutine(item) and item.__name__ == function.__name__)


def _written_function(layers: list[Function]) -> Function:
    """The layer that its module or class has under its name, which is the one that a user can compare with."""
    for layer in layers:
        module: Any = sys.modules.get(getattr(layer, "__module__", ""))
        with suppress(AttributeError):
            named: object = reduce(getattr, layer.__qualname__.split("."), module)
            if named is layer:
                return layer
    return layers[-1]
