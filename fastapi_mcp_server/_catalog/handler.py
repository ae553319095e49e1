"""What tools, resources, prompts and predicates have in common: a runner, with its dependencies and arguments."""

import inspect
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from types import NoneType
from typing import Any, ClassVar, Self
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
    resolve_hint,
    with_own_signature,
    with_parameters,
)
from .._protocol.codec import JsonObject
from .._protocol.param_headers import Mirrors
from .._protocol.versions import ProtocolVersion
from .._schema.arguments import Arguments, TypedArguments
from .._schema.docstrings import describe
from .._schema.results import Output


@contextmanager
def prefix_errors(what: str) -> Iterator[None]:
    """Begin the message of a declaration error with what was declared, such as `Tool 'search'`."""
    try:
        yield
    except (TypeError, ValueError, AssertionError, FastAPIError) as error:
        kind = ValueError if isinstance(error, ValueError) else TypeError
        raise kind(f"{what}: {str(error).rstrip('.')}.") from error.__cause__


@lru_cache(maxsize=2)
def _no_arguments(text: bool) -> Arguments:
    """Shared, because every operation of a large document would otherwise build the same value."""
    return TypedArguments(None, (), {}, text=text)


_output_of_class = lru_cache(maxsize=256)(Output)


class Runner:
    """Does the work of a handler. Each source of tools has its own kind, and everything else is the same for all."""

    function: Function | None = None
    """The application's function, if there is one. FastAPI injects its dependencies."""
    origin: str
    """Where the work is done, for messages: a function's name, or a method and a path."""
    route: str | None = None
    """The method and path of the HTTP operation that the runner calls, if any."""
    files: Sequence[str] = ()
    """The arguments that are files of that operation. They also take a data URL, with a name and a type."""
    is_async = True
    takes_any_argument = False
    scopes: frozenset[str] = frozenset()
    calls: frozenset[Function] = frozenset()
    """Dependencies that the runner solves by itself. Lists, capabilities and start-up checks go by them too."""
    providers: Sequence["Provider"] = ()
    checks_output = True
    """Whether every success fits the schema of `output`, also without `response_model=`."""
    max_result_chars: int | None = None
    runs_as_subrequest = False
    """If so, the endpoint's dependencies close first, or a call could hold a connection and wait for another."""

    def arguments(self, graph: DependencyGraph, context: GraphContext, *, text: bool) -> Arguments:
        """What the runner and the dependencies in `graph` take. With `text`, every value arrives as a string."""
        if self.function is None and not graph.parameters:
            return _no_arguments(text)
        documented = describe(self.function)[1] if self.function else {}
        return TypedArguments(self.function, graph.parameters, documented, text=text)

    def output(self, response_model: Any) -> Output:
        """What encodes the values of `run`. `response_model` is `EMPTY` if not given, and None for no schema."""
        return Output(Any if response_model in (EMPTY, None) else response_model)

    def run(self, call: Any, arguments: JsonObject, values: dict[str, Any]) -> Any:
        """Do the work for a `Call`, with its checked arguments as JSON, and the values of the runner's parameters."""
        raise NotImplementedError


class FunctionRunner(Runner):
    function: Function

    def __init__(self, function: Function) -> None:
        if not callable(function):
            raise TypeError(f"expected a function, not {function!r}")
        if is_generator(function):
            raise TypeError(f"{name_of(function)} is a generator. Return one result, and use Progress on the way")
        self.function = function = with_own_signature(function)
        self.origin = f"the function {name_of(function)}"
        self.is_async = is_async(function)
        self.takes_any_argument = any(p.kind is p.VAR_KEYWORD for p in inspect.signature(function).parameters.values())

    def returns(self) -> Any:
        hint = inspect.signature(self.function).return_annotation
        return resolve_hint(self.function, NoneType if hint is None else hint, "the result")

    def output(self, response_model: Any) -> Output:
        if response_model is not EMPTY:
            return super().output(response_model)
        return _output_of_class(returned) if isinstance(returned := self.returns(), type) else Output(returned)

    def run(self, call: Any, arguments: JsonObject, values: dict[str, Any]) -> Any:
        # What is injected always wins over an argument of the same name.
        return self.function(**({**arguments, **values} if self.takes_any_argument else values))


@dataclass(eq=False)
class Plan:
    """A handler's dependency graph and arguments at one endpoint, whose path and overrides can change both."""

    graph: DependencyGraph
    arguments: Arguments
    mirrors: Mirrors = field(default_factory=dict)
    entries: dict[ProtocolVersion, bytes] = field(default_factory=dict)
    """The handler's encoded list entry, cached for each revision."""


@dataclass(frozen=True, eq=False)
class Handler:
    runner: Runner
    dependencies: Dependencies = ()
    timeout: float | None = None
    text_arguments: ClassVar[bool] = True

    @cached_property
    def base(self) -> Plan:
        """The plan without an endpoint. Reading it raises for a mistake in the declaration."""
        return self._make_plan(GraphContext())

    @cached_property
    def _plans(self) -> WeakKeyDictionary[GraphContext, Plan]:
        return WeakKeyDictionary()

    @cached_property
    def _recent(self) -> list[Any]:
        return [(ref(GraphContext()), None)]

    def plan(self, context: GraphContext) -> Plan:
        plan: Plan
        recent, plan = self._recent[0]  # `tools/list` needs every tool's plan, and a weak mapping is slow.
        if recent() is not context:
            if context not in self._plans:
                self._plans[context] = self._make_plan(context) if self._differs_at(context) else self.base
            self._recent[0] = ref(context), (plan := self._plans[context])
        return plan

    def _differs_at(self, context: GraphContext) -> bool:
        return context.change(self.base.graph)

    def _make_plan(self, context: GraphContext) -> Plan:
        graph = self._graph(context)
        return Plan(graph, self.runner.arguments(graph, context, text=self.text_arguments))

    def _graph(self, context: GraphContext) -> DependencyGraph:
        return build_graph(self.runner.function or with_parameters({}), self.dependencies, context)

    def handlers(self) -> Iterator["Handler"]:
        """This handler, and its predicates, providers and completers."""
        yield self

    def check(self, context: GraphContext) -> None:
        """Raise for a declaration error that depends on the endpoint, such as its path parameters."""
        self.plan(context)


@dataclass(frozen=True, eq=False)
class Provider(Handler):
    """Dependencies whose values the package needs, such as `credentials=`. They take no arguments from the caller."""

    @classmethod
    def of(cls, setting: str, dependencies: Mapping[str, Any]) -> Self:
        provider = cls(FunctionRunner(with_parameters(dependencies)))
        for item in provider.base.graph.parameters:
            raise TypeError(
                f"parameter {item.name!r} of {name_of(item.owner)} would be an argument, but {setting} gets none"
            )
        return provider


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
        return Predicate(FunctionRunner(function))

    def check(self, context: GraphContext) -> None:
        for parameter in self.plan(context).graph.parameters:
            if parameter.owner != self.runner.function or parameter.annotation not in (CatalogItem, EMPTY):
                raise TypeError(
                    f"parameter {parameter.name!r} of {name_of(parameter.owner)} would be an argument, but "
                    "`visible=` gets none. It takes dependencies and a CatalogItem"
                )
