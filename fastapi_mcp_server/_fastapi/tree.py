"""A plan for solving a dependency graph, made once instead of in each request.

FastAPI inspects every node again in each request, which costs more than most dependencies do. A dependency that takes
only other such dependencies, the request, its scopes and text headers needs none of that: it is called in order, once
for each cache key. Everything else (other parameters, limits, overrides, and any feature that FastAPI adds) is
left to FastAPI.
"""

import inspect
from collections.abc import Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager
from dataclasses import fields, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

from fastapi.concurrency import contextmanager_in_threadpool, run_in_threadpool
from fastapi.dependencies.models import Dependant
from fastapi.security.base import SecurityBase

from .functions import Function, is_generator

CacheKey = tuple[Any, tuple[str, ...], str]
"""FastAPI's own cache key for a dependency. The plan and FastAPI's solver share one cache."""

_ABOUT_A_NODE = {"call", "name", "path", "scope", "dependencies", "own_oauth_scopes", "parent_oauth_scopes"}
_SUPPLIED = {"request_param_name", "http_connection_param_name", "security_scopes_param_name", "header_params"}
_BLANK = Dependant()


class Step(NamedTuple):
    """One call of a dependency."""

    key: CacheKey
    function: Function
    """Gives an awaitable, or for a `yield` dependency an async context manager."""
    yields: bool
    inputs: Sequence[tuple[str, CacheKey]]
    headers: Sequence[tuple[str, str]]
    """The names of each parameter and of its header."""
    request_names: Sequence[str]
    scopes_name: str | None
    scopes: Sequence[str]


class Branch(NamedTuple):
    """One dependency of the root, with all that is below it."""

    name: str | None
    key: CacheKey | None
    """The dependency's cache key, or None if it or one below it has `use_cache=False`."""
    steps: Sequence[Step] | None
    """The functions to call, in order. None if the branch needs FastAPI's solver."""
    remaining: Dependant
    """The root with only this and the later branches, for FastAPI to solve."""


class Overrides(NamedTuple):
    """What FastAPI's solver takes as its `dependency_overrides_provider`."""

    dependency_overrides: Mapping[Function, Function]


class Tree:
    def __init__(self, root: Dependant, overrides: Overrides | None = None) -> None:
        self.root = root
        self.overrides = overrides
        """With dependency overrides, FastAPI solves the whole graph and the plan is not used."""
        is_plain = _has_only(root, {*_ABOUT_A_NODE, "request_param_name"})
        self.parameters = None if is_plain else replace(root, dependencies=[])
        """The root's own parameters, such as a header, if it has any besides the request."""

    @cached_property
    def branches(self) -> list[Branch]:
        return [
            Branch(
                node.name,
                _key(node) if all(inner.use_cache for inner in _walk(node)) else None,
                [_step(inner) for inner in _walk(node)] if all(map(_is_simple, _walk(node))) else None,
                replace(self.root, dependencies=self.root.dependencies[index:]),
            )
            for index, node in enumerate(self.root.dependencies)
        ]

    @cached_property
    def may_yield(self) -> bool:
        """Whether solving may leave something on the exit stacks."""
        return self.overrides is not None or any(
            branch.steps is None or any(step.yields for step in branch.steps) for branch in self.branches
        )


def _walk(node: Dependant) -> Iterator[Dependant]:
    """The node and all below it, in the order in which FastAPI calls them."""
    for child in node.dependencies:
        yield from _walk(child)
    yield node


def _has_only(node: Dependant, names: set[str]) -> bool:
    return all(item.name in names or getattr(node, item.name) == getattr(_BLANK, item.name) for item in fields(node))


def _is_simple(node: Dependant) -> bool:
    is_ordinary = node.scope != "lifespan" and _has_only(node, _ABOUT_A_NODE | _SUPPLIED)
    return is_ordinary and all(map(_is_text_header, node.header_params)) and _awaitable(node) is not None


def _is_text_header(header: Any) -> bool:
    """Whether any value of the header is valid as it is."""
    info = header.field_info
    return info.annotation in (str, str | None) and not info.metadata and info.validation_alias in (None, header.alias)


def _awaitable(node: Dependant) -> Function | None:
    """What a `Step` calls for this dependency, or None for a kind of callable that is left to FastAPI."""
    function: Any = node.call
    if not is_generator(function):
        is_object = not inspect.isclass(function) and inspect.iscoroutinefunction(type(function).__call__)
        if is_object or inspect.iscoroutinefunction(function):
            return function  # type: ignore[no-any-return]
    if not inspect.isfunction(function) or hasattr(function, "__wrapped__") or node.scope == "function":
        return None
    if inspect.isasyncgenfunction(function):
        return asynccontextmanager(function)
    if inspect.isgeneratorfunction(function):
        return lambda **keywords: contextmanager_in_threadpool(contextmanager(function)(**keywords))
    return lambda **keywords: run_in_threadpool(partial(function, **keywords))


def _scopes(node: Dependant) -> list[str]:
    inherited = node.parent_oauth_scopes or []
    return [*inherited, *(scope for scope in dict.fromkeys(node.own_oauth_scopes or ()) if scope not in inherited)]


def _reads_scopes(node: Dependant) -> bool:
    function: Any = node.call
    is_scheme = isinstance(inspect.unwrap(function.func if isinstance(function, partial) else function), SecurityBase)
    return bool(node.own_oauth_scopes or node.security_scopes_param_name or is_scheme)


def _key(node: Dependant) -> CacheKey:
    assert node.call is not None
    scopes = sorted(set(_scopes(node))) if any(map(_reads_scopes, _walk(node))) else ()
    return node.call, tuple(scopes), node.scope or ("request" if is_generator(node.call) else "")


def _step(node: Dependant) -> Step:
    function = _awaitable(node)
    assert node.call is not None and function is not None
    headers = [(header.name, header.alias) for header in node.header_params]
    inputs = [(child.name, _key(child)) for child in node.dependencies if child.name is not None]
    request_names = [name for name in (node.request_param_name, node.http_connection_param_name) if name]
    return Step(
        _key(node),
        function,
        is_generator(node.call),
        inputs,
        headers,
        request_names,
        node.security_scopes_param_name,
        _scopes(node),
    )
