"""Building the dependency graph of a handler or an endpoint."""

import inspect
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from fastapi import Depends
from fastapi.dependencies.models import Dependant
from fastapi.dependencies.utils import (
    get_dependant,
    get_flat_params,
    get_parameterless_sub_dependant,
)
from fastapi.exceptions import FastAPIError
from fastapi.security import APIKeyQuery
from fastapi.security.base import SecurityBase
from pydantic import PydanticUserError, TypeAdapter
from pydantic.fields import FieldInfo
from starlette.requests import Request

from .functions import (
    EMPTY,
    Function,
    filled_by_partial,
    innermost,
    is_async,
    is_generator,
    is_ours,
    is_plain,
    markers_of,
    name_of,
    not_an_argument,
    typed_parameters,
)
from .tree import Overrides, Tree
from .url_parameters import UrlParameter, url_parameters
from .versions import LIFESPAN_DEPENDENCIES, require

ARGUMENTS_KEY = "fastapi_mcp_server.arguments"

Dependencies = Sequence[Any]
"""What FastAPI takes as `dependencies=`: `Depends(...)`, or `Annotated` aliases that hold one."""


@dataclass(frozen=True, eq=False)
class Parameter:
    """A parameter of a handler or of one of its dependencies that reads an argument."""

    key: str
    """Identifies the parameter. `name` cannot, because several dependencies may use the same one."""
    name: str
    annotation: Any
    default: Any
    owner: Function | None
    """None for a parameter of an exposed route."""
    is_query_model: bool = False
    """True for a `Query()` model, whose fields always become separate arguments."""


@dataclass(eq=False)
class DependencyGraph:
    """A function with its dependencies, ready to solve."""

    tree: Tree | None = None
    """None where there is nothing to inject."""
    parameters: list[Parameter] = field(default_factory=list)
    calls: set[Function] = field(default_factory=set)
    """Every dependency function in the graph, both the originals and their overrides."""
    scopes: set[str] = field(default_factory=set)
    has_teardown: bool = False
    uses_threads: bool = False
    from_url: list[UrlParameter] = field(default_factory=list)
    """The `Query()` and `Path()` parameters that are not offered as arguments."""
    reserved: set[str] = field(default_factory=set)
    """Query keys that must not become arguments: credentials, hidden keys, and those of the endpoint's dependencies."""

    @property
    def has_security(self) -> bool:
        return bool(self.scopes) or any(isinstance(call, SecurityBase) for call in self.calls)


@dataclass(frozen=True, eq=False)
class GraphContext:
    """The facts about an endpoint that change a handler's dependency graph."""

    path_names: frozenset[str] = frozenset()
    overrides: Mapping[Function, Function] = field(default_factory=dict)
    http_only: frozenset[Function] = frozenset()
    """The endpoint's dependencies. They read the HTTP request, even where a handler uses them too."""
    reserved: frozenset[str] = frozenset()
    """The query keys that the endpoint's dependencies read. A handler must get the same value that they checked."""
    url_arguments: bool = False
    """Whether `Query()` and `Path()` parameters are arguments. If not, they read the endpoint's URL."""

    @property
    def path(self) -> str:
        return "".join(f"/{{{name}}}" for name in sorted(self.path_names))

    def change(self, graph: DependencyGraph) -> bool:
        """Whether a graph that was built without an endpoint must be built again for this one."""
        return (
            bool(self.path_names)
            or not graph.calls.isdisjoint(self.overrides)
            or any(parameter.owner in self.http_only for parameter in graph.parameters)
            or (bool(self.reserved) and bool(graph.from_url or graph.parameters))
        )


def is_embedded(parameter: Parameter) -> bool:
    return any(getattr(marker, "embed", False) for marker in markers_of(parameter.annotation, parameter.default))


def _stand_in(parameters: Iterable[inspect.Parameter]) -> Function:
    def stand_in() -> None:
        """An empty function that carries a signature for FastAPI to analyze. It is never called."""

    return _with_signature(stand_in, parameters)


def with_parameters(defaults: Mapping[str, Any]) -> Function:
    """A function with these parameters, whose defaults are `Depends`, for solving dependencies that no handler has."""
    return _stand_in(inspect.Parameter(n, inspect.Parameter.KEYWORD_ONLY, default=each) for n, each in defaults.items())


def _with_signature(function: Function, parameters: Iterable[inspect.Parameter]) -> Function:
    keywords = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in parameters]
    function.__signature__ = inspect.Signature(keywords)  # type: ignore[attr-defined]
    return function


def build_graph(function: Function | None, dependencies: Dependencies, context: GraphContext) -> DependencyGraph:
    """Build a handler's graph. With no function, build that of the endpoint's dependencies, which take no arguments."""
    graph = _wire(function, dependencies, replace(context, url_arguments=False))
    if context.url_arguments and any(item.keys - graph.reserved for item in graph.from_url):
        # Any node can reserve a key that an earlier one declares, so the whole tree has to be read first.
        return _wire(function, dependencies, replace(context, reserved=frozenset(graph.reserved)))
    return graph


def _wire(function: Function | None, dependencies: Dependencies, context: GraphContext) -> DependencyGraph:
    graph = DependencyGraph(reserved=set(context.reserved))
    injected = []
    for parameter in typed_parameters(function) if function else ():
        assert function is not None
        if parameter.kind in (parameter.POSITIONAL_ONLY, parameter.VAR_POSITIONAL):
            raise TypeError(f"parameter {parameter.name!r} must be one that can be passed by name")
        if parameter.kind is parameter.VAR_KEYWORD or parameter.name in filled_by_partial(function):
            continue
        if is_plain(parameter, context.path_names):
            _add_parameter(graph, function, parameter)
        else:
            injected.append(parameter)
    if injected or dependencies:
        stand_in = _stand_in(injected)
        try:
            root = get_dependant(path=context.path, call=stand_in, scope="function")
            root.dependencies[:0] = [
                get_parameterless_sub_dependant(depends=depends, path=context.path) for depends in dependencies
            ]
        except FastAPIError:
            for call in (stand_in, *(getattr(depends, "dependency", None) for depends in dependencies)):
                _find_forgotten_depends(call, context)
            raise
        if function is not None:
            _take_arguments(root, function, injected, graph, context)
            order = list(inspect.signature(function).parameters)
            graph.parameters.sort(key=lambda parameter: order.index(parameter.name))
        replacements: dict[Function, Function] = {}
        for node in root.dependencies:
            _adapt(node, graph, context, function is not None, replacements)
        is_overridden = not graph.calls.isdisjoint(context.overrides)
        graph.tree = Tree(root, Overrides(replacements) if is_overridden else None)
    return graph


def _find_forgotten_depends(function: Function | None, context: GraphContext) -> None:
    """Raise a clear error for a parameter that lacks its `Depends`. FastAPI's own error names no parameter."""
    for parameter in typed_parameters(function) if function else ():
        for marker in markers_of(parameter.annotation, parameter.default):
            _find_forgotten_depends(getattr(marker, "dependency", None), context)
        if function and parameter.annotation is not EMPTY and is_plain(parameter, context.path_names):
            try:
                TypeAdapter(parameter.annotation)
            except PydanticUserError:
                raise not_an_argument(parameter.name, function, parameter.annotation) from None


def _add_parameter(
    graph: DependencyGraph, owner: Function, parameter: inspect.Parameter, is_query_model: bool = False
) -> Parameter:
    namesakes = [other for other in graph.parameters if other.name == parameter.name]
    for other in namesakes:
        if other.owner == owner:
            return other
    key = f"{parameter.name}#{len(namesakes)}" if namesakes else parameter.name
    graph.parameters.append(
        Parameter(key, parameter.name, parameter.annotation, parameter.default, owner, is_query_model)
    )
    return graph.parameters[-1]


def _adapt(
    node: Dependant,
    graph: DependencyGraph,
    context: GraphContext,
    takes_arguments: bool,
    replacements: dict[Function, Function],
) -> None:
    """Record a dependency and those below it in `graph`, and make their plain parameters read the arguments.

    With overrides, FastAPI builds each node again from its function in every request, and so does not see an edited
    node. `replacements` collects what it is to build them from.
    """
    original = node.call
    assert original is not None
    graph.calls.add(original)
    graph.scopes.update(node.own_oauth_scopes or ())
    if node.scope == "lifespan":
        require(LIFESPAN_DEPENDENCIES, 'Depends(scope="lifespan")')
        return
    takes_arguments = takes_arguments and original not in context.http_only
    # The original's arguments and scopes stay in the graph: an override does not change what is published.
    variants = [node]
    if (override := context.overrides.get(original, original)) is not original:
        variants.append(get_dependant(path=context.path, call=override, scope=node.scope))
        if isinstance(override, Hashable):
            graph.calls.add(override)
    for variant in variants:
        assert variant.call is not None
        graph.has_teardown |= is_generator(variant.call)
        graph.uses_threads |= not (is_async(variant.call) or inspect.isasyncgenfunction(innermost(variant.call)))
        for child in variant.dependencies:
            _adapt(child, graph, context, takes_arguments, replacements)
        if isinstance(variant.call, APIKeyQuery):
            graph.reserved.add(variant.call.model.name)
        readers = (_read_arguments if takes_arguments else _read_request)(variant, graph, context)
    is_edited = readers or (takes_arguments and filled_by_partial(override))
    replacements[original] = _with_readers(override, readers, context) if is_edited else override


def _read_request(node: Dependant, graph: DependencyGraph, context: GraphContext) -> dict[str, Function]:
    """Leave a dependency of the endpoint as FastAPI made it."""
    assert node.call is not None
    if node.body_params:
        raise TypeError(
            f"the endpoint's dependency {name_of(node.call)} declares the body parameter "
            f"{node.body_params[0].name!r}, but the body is JSON-RPC. Read it from `Request`, or move the "
            "dependency to a handler"
        )
    graph.reserved.update(key for item in url_parameters(node, node.call, context.path_names) for key in item.keys)
    return {}


def _read_arguments(node: Dependant, graph: DependencyGraph, context: GraphContext) -> dict[str, Function]:
    """Replace a node's plain parameters by dependencies that read the arguments. Returns those, by parameter name."""
    assert node.call is not None
    if not (node.body_params or any(url_parameters(node, node.call, context.path_names))):
        return {}
    taken = _take_arguments(node, node.call, list(typed_parameters(node.call)), graph, context)
    readers = {parameter.name: _argument_reader(parameter.key) for parameter in taken}
    node.dependencies += [get_dependant(path="", call=read, name=name) for name, read in readers.items()]
    return readers


def _take_arguments(
    node: Dependant,
    owner: Function,
    parameters: Collection[inspect.Parameter],
    graph: DependencyGraph,
    context: GraphContext,
) -> list[Parameter]:
    """Move the parameters that are arguments from FastAPI's node to `graph`."""
    plain = {parameter.name for parameter in parameters if is_plain(parameter, context.path_names)}
    filled = filled_by_partial(owner)
    offered = {}
    for item in url_parameters(node, owner, context.path_names):
        if item.name in plain:
            continue
        graph.reserved |= item.hidden
        kept = item.keys & context.reserved
        if not context.url_arguments or kept == item.keys or item.name in filled:
            graph.from_url.append(item)
        elif kept:
            raise TypeError(
                f"the query model {item.name!r} of {name_of(owner)} would be arguments, but its field {min(kept)!r} "
                "can only come from the URL. Declare that field as a parameter of its own"
            )
        else:
            offered[item.name] = item.is_model
    names = plain | offered.keys()
    node.query_params = [item for item in node.query_params if item.name not in names]
    node.path_params = [item for item in node.path_params if item.name not in names]
    node.body_params = []
    # A keyword that is filled with `Body()` or `Field()` declares its parameter, and is not a value.
    names -= {p.name for p in parameters if p.name in filled and not isinstance(p.default, FieldInfo)}
    return [_add_parameter(graph, owner, p, offered.get(p.name, False)) for p in parameters if p.name in names]


def _with_readers(function: Function, readers: Mapping[str, Function], context: GraphContext) -> Function:
    """`function`, with a signature in which its plain parameters depend on `readers`, or are left out if filled."""
    parameters = [
        p.replace(annotation=EMPTY, default=Depends(readers[p.name])) if p.name in readers else p
        for p in typed_parameters(function)
        if p.name in readers or not (p.name in filled_by_partial(function) and is_plain(p, context.path_names))
    ]
    return _with_signature(partial(function), parameters)


def _argument_reader(key: str) -> Function:
    async def read(request: Request) -> Any:
        return request.scope[ARGUMENTS_KEY][key]

    return read


def reads_credentials(graph: DependencyGraph) -> bool:
    """Whether an app's dependency could tell callers apart: by a header, a cookie, a query or the whole request."""

    def reads(node: Dependant) -> bool:
        takes_request = bool(node.request_param_name or node.http_connection_param_name) and not is_ours(node.call)
        is_check = takes_request and node.call is not None and not is_generator(node.call)
        return (
            is_check
            or bool(node.header_params or node.cookie_params or node.query_params)
            or any(map(reads, node.dependencies))
        )

    return graph.tree is not None and reads(graph.tree.root)


def checked_scopes(graph: DependencyGraph) -> set[str]:
    """The scopes that reach a dependency which takes `SecurityScopes`. Nothing in the graph can check the others."""

    def below(node: Dependant) -> set[str]:
        own = [*(node.parent_oauth_scopes or ()), *(node.own_oauth_scopes or ())]
        return set(own if node.security_scopes_param_name else ()).union(*map(below, node.dependencies))

    return below(graph.tree.root) if graph.tree else set()


def declared_names(graph: DependencyGraph) -> set[str]:
    """The names of the headers, cookies and query parameters that a tree declares as parameters."""
    names = set()
    for item in get_flat_params(graph.tree.root) if graph.tree else ():
        alias = item.field_info.validation_alias
        names |= {name for name in (item.alias, *getattr(alias, "choices", [alias])) if isinstance(name, str)}
    return names
