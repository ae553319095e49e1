"""The base of tools, resources, prompts and predicates: a function with its dependencies and arguments."""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from weakref import WeakKeyDictionary, ref

from fastapi.exceptions import FastAPIError

from .._fastapi import (
    EMPTY,
    Dependencies,
    DependencyGraph,
    Function,
    GraphContext,
    build_graph,
    is_async,
    is_generator,
    name_of,
    with_own_signature,
)
from .._protocol.param_headers import Mirrors
from .._protocol.versions import ProtocolVersion
from .._schema.arguments import Arguments
from .._settings import Limiter, RateLimit


@contextmanager
def prefix_errors(what: str) -> Iterator[None]:
    """Begin the message of a declaration error with what was declared, such as `Tool 'search'`."""
    try:
        yield
    except (TypeError, ValueError, AssertionError, FastAPIError) as error:
        kind = ValueError if isinstance(error, ValueError) else TypeError
        raise kind(f"{what}: {str(error).rstrip('.')}.") from error.__cause__


def check_limiter(limiter: Limiter | None) -> Limiter | None:
    if limiter is None or isinstance(limiter, RateLimit) or (callable(limiter) and is_async(limiter)):
        return limiter
    raise TypeError(f"a rate limit must be a RateLimit or an async function, not {limiter!r}")


@dataclass(eq=False)
class Plan:
    """A handler's dependency graph and arguments at one endpoint, whose path and overrides can change both."""

    graph: DependencyGraph
    arguments: Arguments
    own: list[tuple[str, str]]
    """The name and key of each argument that the handler itself takes."""
    mirrors: Mirrors = field(default_factory=dict)
    entries: dict[ProtocolVersion, bytes] = field(default_factory=dict)
    """The handler's encoded list entry, cached for each revision."""


class Handler:
    text_arguments = True
    timeout: float | None = None
    solves_its_own = False
    """True for an exposed route, which solves its dependencies in a sub-request. The endpoint's dependencies close
    first, or a call could hold one pooled connection while it waits for a second."""

    def __init__(self, function: Function, dependencies: Dependencies = ()) -> None:
        if not callable(function):
            raise TypeError(f"expected a function, not {function!r}")
        if is_generator(function):
            raise TypeError(f"{name_of(function)} is a generator. Return one result, and use Progress on the way")
        self.function = function = with_own_signature(function)
        self.dependencies = dependencies
        self.is_async = is_async(function)
        self.takes_rest = any(p.kind is p.VAR_KEYWORD for p in inspect.signature(function).parameters.values())
        self.base = self._make_plan(GraphContext())
        self._plans: WeakKeyDictionary[GraphContext, Plan] = WeakKeyDictionary()
        self._recent = ref(GraphContext()), self.base

    def plan(self, context: GraphContext) -> Plan:
        recent, plan = self._recent  # `tools/list` needs every tool's plan, and a weak mapping is slow.
        if recent() is context:
            return plan
        if context not in self._plans:
            self._plans[context] = self._make_plan(context) if context.change(self.base.graph) else self.base
        plan = self._plans[context]
        self._recent = ref(context), plan
        return plan

    def _make_plan(self, context: GraphContext) -> Plan:
        return self._plan_for(build_graph(self.function, self.dependencies, self.adjust(context)))

    def _plan_for(self, graph: DependencyGraph) -> Plan:
        own = [(item.name, item.key) for item in graph.parameters if item.owner == self.function]
        arguments = Arguments(self.function, graph.parameters, text=self.text_arguments, from_url=graph.unoffered)
        return Plan(graph, arguments, own)

    def adjust(self, context: GraphContext) -> GraphContext:
        """The endpoint's `GraphContext`, with this handler's options applied."""
        return context

    def handlers(self) -> Iterator["Handler"]:
        """This handler, and its predicates and completers."""
        yield self

    def check(self, context: GraphContext) -> None:
        """Raise for a declaration error that depends on the endpoint, such as its path parameters."""
        self.plan(context)


@dataclass(frozen=True, kw_only=True)
class CatalogItem:
    """The tool, resource or prompt that a `visible=` predicate decides on. Declare a parameter of this type."""

    kind: str
    """`"tool"`, `"resource"`, `"prompt"`, `"skill"` or, for a method of an extension, `"method"`."""
    name: str
    tags: frozenset[str]


class Predicate(Handler):
    """A `visible=` function. It takes no arguments from the caller, so its dependencies can be shared."""

    @staticmethod
    @lru_cache(maxsize=1024)
    def of(function: Function) -> "Predicate":
        """The one `Predicate` of a function, so that handlers can share its result within a request."""
        return Predicate(function)

    def check(self, context: GraphContext) -> None:
        plan = self.plan(context)
        for parameter in plan.graph.parameters:
            if parameter.owner != self.function or parameter.annotation not in (CatalogItem, EMPTY):
                raise TypeError(
                    f"parameter {parameter.name!r} of {name_of(parameter.owner)} would be an argument, but "
                    "`visible=` gets none. It takes dependencies and a CatalogItem"
                )
