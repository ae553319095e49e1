"""Choosing HTTP operations, of the app or of a document, and giving each its tool's name and options."""

import hashlib
import inspect
import re
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any, Protocol, TypeVar

from fastapi import APIRouter

from .._catalog.handler import prefix_errors
from .._catalog.options import checked
from .._catalog.tool import MAX_PORTABLE_NAME
from .http import VARIABLE

Selector = str | Enum | APIRouter | Callable[..., Any]
"""A tag, an `operationId`, a router or a route's function."""


@dataclass(frozen=True, kw_only=True)
class RouteInfo:
    """One method of one route, as `where=` and `options=` of `expose_routes` see it.

    ```python
    mcp.expose_routes(where=lambda route: route.method == "GET" and route.path.startswith("/books"))
    ```
    """

    method: str
    """In capitals."""
    path: str
    """With its prefixes and mounts, as in `/api/books/{book_id}`."""
    name: str
    """The tool's name unless `options=` gives another: the function's name."""
    operation_id: str
    """As OpenAPI has it."""
    tags: frozenset[str]
    function: Callable[..., Any] | None = None
    """The function that you wrote, also where the route's class has wrapped it. None if the route has none."""


class NoMatch(ValueError):
    """This app has no such route, though another that shares the router may."""


class Selectable(Protocol):
    @property
    def info(self) -> RouteInfo: ...


S = TypeVar("S", bound=Selectable)


@dataclass(frozen=True, eq=False, kw_only=True)
class Selection:
    what: str
    """The method that was called, for error messages."""
    tags: Sequence[str | Enum] | None
    routers: Sequence[APIRouter] | None = None
    where: Callable[[RouteInfo], object] | None
    exclude: Sequence[Selector]
    mounts: bool = False
    prefix: str
    options: Callable[[RouteInfo], Mapping[str, Any] | None] | None

    def __post_init__(self) -> None:
        if self.tags is None and self.routers is None and self.where is None:
            raise TypeError(
                f"{self.what} needs a selection, such as tags=. For everything, pass where=lambda route: True."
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

    def pick(
        self, offered: Sequence[S], excluded: Collection[S], named: Callable[[Selector], Collection[S]]
    ) -> list[tuple[S, dict[str, Any]]]:
        """What passes the selection, each with its checked options. `named` finds what a tag or a router names."""
        chosen = set(offered).difference(excluded)
        for selectors in (self.tags, self.routers):
            if selectors is not None:
                chosen &= {each for selector in selectors for each in named(selector)}
        found = [each for each in offered if each in chosen and self._accepts(each.info)]
        if not found:
            raise NoMatch(f"{self.what}: nothing passes all of tags=, routers=, where= and exclude=.")
        options = [self._options_for(each.info) for each in found]
        names = _distinct_names([each.info for each in found], [own.get("name") for own in options], self.prefix)
        return [(each, {**own, "name": name}) for each, own, name in zip(found, options, names, strict=True)]

    def _accepts(self, info: RouteInfo) -> bool:
        return self.where is None or bool(ask(f"{self.what}: where", self.where, info))

    def _options_for(self, info: RouteInfo) -> dict[str, Any]:
        options = ask(f"{self.what}: options", self.options, info) if self.options else None
        with prefix_errors(f"{self.what}: options= for {info.method} {info.path}"):
            return returned_options(options)


def returned_options(options: Any) -> dict[str, Any]:
    if not isinstance(options, Mapping | None):
        raise TypeError(f"return a dict of tool options or None, not {options!r}")
    return checked(options) if options else {}


def tag_name(tag: str | Enum) -> str:
    return str(tag.value if isinstance(tag, Enum) else tag)


def with_tag(tag: str | Enum, candidates: Sequence[S]) -> list[S]:
    """Raises if nothing has the tag, so that a typo or a rename is noticed."""
    if found := [each for each in candidates if tag_name(tag) in each.info.tags]:
        return found
    tags = sorted({tag for each in candidates for tag in each.info.tags})
    raise NoMatch(f"nothing has the tag {tag_name(tag)!r}. The tags are {tags}.")


def _distinct_names(routes: Sequence[RouteInfo], written: Sequence[str | None], prefix: str) -> list[str]:
    """Routes that would share a name are told apart by their paths' words, and then by more until they differ.

    A name that the application wrote never changes, and no name depends on the order of the routes.
    """
    names = [own or route.name for route, own in zip(routes, written, strict=True)]
    namesakes: dict[str, list[RouteInfo]] = {}
    for route, name in zip(routes, names, strict=True):
        namesakes.setdefault(name, []).append(route)
    shared = {
        name: set.intersection(*({*_words(each.path), *_variables(each.path)} for each in group))
        for name, group in namesakes.items()
    }
    levels = dict.fromkeys(range(len(routes)), 0)
    for _ in range(4):
        counts = Counter(names)
        for index in [index for index, name in enumerate(names) if counts[name] > 1 and not written[index]]:
            levels[index] += 1
            names[index] = _qualified(routes[index], shared[routes[index].name], levels[index])
    return [prefix + own if own else shortened(prefix + name) for name, own in zip(names, written, strict=True)]


def _qualified(route: RouteInfo, shared: Collection[str], level: int) -> str:
    words = _words(route.path)
    parts = [*([word for word in words if word not in shared] or words[-1:]), route.name]
    extras = [route.method.lower(), "_".join(each for each in _variables(route.path) if each not in shared)]
    extras.append(_digest(f"{route.method} {route.path}"))
    return re.sub(r"[^A-Za-z0-9_]+", "_", "_".join(filter(None, [*parts, *extras[: level - 1]])))


def _words(path: str) -> list[str]:
    return re.findall(r"[A-Za-z0-9]+", VARIABLE.sub("/", path))


def _variables(path: str) -> list[str]:
    return [f"by_{name}" for name in VARIABLE.findall(path)]


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:8]


def shortened(name: str) -> str:
    return name if len(name) <= MAX_PORTABLE_NAME else f"{name[: MAX_PORTABLE_NAME - 9]}_{_digest(name)}"


def _is_list_of(items: Any, kind: Any) -> bool:
    return (
        isinstance(items, Collection) and not isinstance(items, str) and all(isinstance(item, kind) for item in items)
    )


def ask(keyword: str, function: Callable[[Any], Any], info: object) -> Any:
    answer = function(info)
    if inspect.isawaitable(answer):  # As a verdict it would be true for every route.
        if inspect.iscoroutine(answer):
            answer.close()
        raise TypeError(f"{keyword}= must be a plain `def`. It runs at start-up, not for a caller.")
    return answer
