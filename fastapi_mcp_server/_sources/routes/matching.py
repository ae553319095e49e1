"""Finding the routes that `expose` and `expose_routes` name."""

import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from typing import Any

from fastapi import APIRouter
from starlette.routing import WebSocketRoute

from ..._catalog.handler import prefix_errors
from ..._fastapi import Function, name_of
from ..._fastapi.app_routes import AppRoute, declared_by
from ..._fastapi.operations import tag_name, tags_of
from ..._transport.endpoint import EntryRoute
from ..route_info import RouteInfo
from .wrappers import layers_of, written_function

_IMPLIED_METHODS = {"HEAD", "OPTIONS"}
Selector = str | Enum | APIRouter | Function
"""A tag, a router or a route's function."""


class NoMatch(ValueError):
    """This app has no such route, though another that shares the router may."""


class Candidate:
    """A route that a selection can pick."""

    def __init__(self, route: AppRoute) -> None:
        self.route = route
        self.context = route.context

    @cached_property
    def layers(self) -> list[Function]:
        return [] if self.context.endpoint is None else layers_of(self.context.endpoint)

    @property
    def methods(self) -> list[str]:
        methods = self.context.methods or set()
        return sorted(methods - _IMPLIED_METHODS or methods)

    @property
    def is_rest(self) -> bool:
        return self.route.is_api_route and not isinstance(self.context.original_route, EntryRoute)

    def info(self, method: str) -> RouteInfo:
        return RouteInfo(
            method=method,
            path=self.route.path_format,
            name=name_of(self.context.endpoint),
            operation_id=self.context.operation_id or self.context.unique_id,
            tags=frozenset(tags_of(self.context)),
            function=written_function(self.layers),
        )


@dataclass(frozen=True)
class Match:
    """A route that is to be a tool."""

    name: str
    candidate: Candidate
    method: str
    options: Mapping[str, Any]

    def __str__(self) -> str:
        return f"{self.method} {self.candidate.route.path}"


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

    def matches(self, candidates: Sequence[Candidate]) -> list[Match]:
        what = f"mcp.expose({name_of(self.endpoint)})"
        served = [candidate for candidate in candidates if self.endpoint in candidate.layers]
        found = [
            Match(self.options["name"], each, method, self.options)
            for each in served
            if each.route.is_api_route and self.path in (None, each.route.path, each.route.path_format)
            for method in (each.methods if self.method is None else {self.method} & (each.context.methods or set()))
        ]
        if not found and any(isinstance(each.context.original_route, WebSocketRoute) for each in served):
            raise TypeError(f"{what}: it is a WebSocket, and a tool has one request and one result.")
        if not found:
            raise NoMatch(
                f"{what}: no such FastAPI route is in the app that serves the MCP endpoint, or in an app mounted on "
                "it. Pass the function under @app.get or its like, and include its router."
            )
        best = min(self._rank(match.candidate) for match in found)
        found = [match for match in found if self._rank(match.candidate) == best]
        if len(found) > 1:
            choices = ", ".join(map(str, found))
            raise ValueError(f"{what}: the function serves {choices}. Choose one with method= or path=.")
        return found

    def _rank(self, candidate: Candidate) -> tuple[bool, bool, bool]:
        """Of a function's routes, prefer the app's own, then those that call it directly, then those in OpenAPI."""
        return bool(candidate.route.mounts), not self._is_direct(candidate), not candidate.context.include_in_schema

    def _is_direct(self, candidate: Candidate) -> bool:
        return self.endpoint in (candidate.layers[0], inspect.unwrap(candidate.layers[0]))


@dataclass(frozen=True, eq=False, kw_only=True)
class ByRules:
    tags: Sequence[str | Enum] | None
    routers: Sequence[APIRouter] | None
    where: Callable[[RouteInfo], object] | None
    exclude: Sequence[Selector]
    mounts: bool
    prefix: str
    options: Callable[[RouteInfo], Mapping[str, Any] | None] | None
    what: str = "mcp.expose_routes"
    """The method that was called, for error messages."""

    def __post_init__(self) -> None:
        if self.tags is None and self.routers is None and self.where is None:
            raise TypeError(
                "mcp.expose_routes needs tags=, routers= or where=. For every route, pass where=lambda route: True."
            )
        if self.tags is not None and not (self.tags and _is_list_of(self.tags, str | Enum)):
            raise TypeError(f"{self.what} takes a list of one tag or more: tags=['tickets'].")
        if self.routers is not None and not (self.routers and _is_list_of(self.routers, APIRouter)):
            raise TypeError("mcp.expose_routes takes a list of one APIRouter or more: routers=[tickets.router].")
        if not _is_list_of(self.exclude, str | Enum | Callable):
            raise TypeError(f"{self.what}: exclude= takes a list of functions, routers and tags.")
        if not isinstance(self.mounts, bool):
            raise TypeError(
                "mcp.expose_routes: mounts= takes True or False. To choose a mount, test the path in where=."
            )
        for keyword, function in (("where", self.where), ("options", self.options)):
            if function is not None and not callable(function):
                raise TypeError(f"{self.what}: {keyword}= takes a function of a RouteInfo, not {function!r}.")

    def matches(self, candidates: Sequence[Candidate]) -> list[Match]:
        reached = [each for each in candidates if each.is_rest and (self.mounts or not each.route.mounts)]
        published = [each for each in reached if each.context.include_in_schema]
        hint = ""
        if not self.mounts and any(each.is_rest and each.route.mounts for each in candidates):
            hint = " For the routes of mounted apps, pass mounts=True."
        chosen = set(published)
        for selectors in (self.tags, self.routers):
            if selectors is not None:
                chosen &= _named(selectors, published, "mcp.expose_routes", hint)
        chosen -= _named(self.exclude, reached, "mcp.expose_routes, in exclude=", hint)
        found = []
        for candidate in (each for each in published if each in chosen):
            for method in candidate.methods:
                info = candidate.info(method)
                if self.accepts(info):
                    options = self.options_for(info)
                    found.append(Match(self.prefix + options.get("name", info.name), candidate, method, options))
        if not found:
            raise NoMatch(f"mcp.expose_routes: no route passes all of tags=, routers=, where= and exclude=.{hint}")
        return found

    def accepts(self, info: RouteInfo) -> bool:
        return self.where is None or bool(_ask(f"{self.what}: where", self.where, info))

    def options_for(self, info: RouteInfo) -> Mapping[str, Any]:
        options = _ask(f"{self.what}: options", self.options, info) if self.options else None
        with prefix_errors(f"{self.what}: options= for {info.method} {info.path}"):
            if not isinstance(options, Mapping | None):
                raise TypeError(f"return a dict of tool options or None, not {options!r}")
            given = {key: value for key, value in (options or {}).items() if value is not None or key != "name"}
            if not isinstance(given.get("name", ""), str):
                raise TypeError(f"the name must be a string, not {given['name']!r}")
        return given


Selection = ByFunction | ByRules


def _is_list_of(items: Any, kind: Any) -> bool:
    return (
        isinstance(items, Collection) and not isinstance(items, str) and all(isinstance(item, kind) for item in items)
    )


def _ask(keyword: str, function: Callable[[RouteInfo], Any], info: RouteInfo) -> Any:
    answer = function(info)
    if inspect.isawaitable(answer):  # As a verdict it would be true for every route.
        if inspect.iscoroutine(answer):
            answer.close()
        raise TypeError(f"{keyword}= must be a plain `def`. It runs at start-up, not for a caller.")
    return answer


def _named(selectors: Sequence[Selector], candidates: Sequence[Candidate], what: str, hint: str) -> set[Candidate]:
    """The routes that any of the selectors names. Each must name one, so that a typo or a rename is noticed."""
    found: set[Candidate] = set()
    for selector in selectors:
        if isinstance(selector, str | Enum):
            own = [each for each in candidates if tag_name(selector) in tags_of(each.context)]
            tags = sorted({tag for each in candidates for tag in tags_of(each.context)})
            problem = f"no route has the tag {tag_name(selector)!r}. The tags are {tags}."
        elif isinstance(selector, APIRouter):
            declares = declared_by(selector)
            own = [each for each in candidates if declares(each.context, each.layers)]
            problem = (
                f"no route is from the router with prefix {selector.prefix!r} and tags {selector.tags}. Include it."
            )
        else:
            own = [each for each in candidates if selector in each.layers]
            problem = f"no route has the function {name_of(selector)}."
        if not own:
            raise NoMatch(f"{what}: {problem}{hint}")
        found.update(own)
    return found
