"""All that this package knows of FastAPI's insides. tests/fastapi_insides/ fails when any of it moves.

A call is solved in two steps that share one cache and one pair of exit stacks: first the endpoint's dependencies,
then the handler's. A dependency's plain parameters become small dependencies that read the call's validated
arguments, so an argument can reach nothing else in a request.
"""

from fastapi.routing import APIRoute
from fastapi.security.api_key import APIKeyBase
from fastapi.security.base import SecurityBase

from .apps import lifespan_scope, lifespan_state, mapped_response
from .functions import (
    EMPTY,
    Function,
    innermost,
    is_async,
    is_generator,
    name_of,
    not_an_argument,
    resolve_hint,
    with_own_signature,
)
from .graph import (
    Dependencies,
    DependencyGraph,
    GraphContext,
    Parameter,
    build_graph,
    declared_names,
    is_embedded,
    with_parameters,
)
from .guards import guards_of, is_bare_scheme
from .routes import HandlersRoute, Inclusion, RootRouter, add_root_route, inclusions, matched_inclusion, warn_if_hidden
from .solver import Solver
from .versions import route_contexts

__all__ = [
    "EMPTY",
    "APIKeyBase",
    "APIRoute",
    "Dependencies",
    "DependencyGraph",
    "Function",
    "GraphContext",
    "HandlersRoute",
    "Inclusion",
    "Parameter",
    "RootRouter",
    "SecurityBase",
    "Solver",
    "add_root_route",
    "build_graph",
    "declared_names",
    "guards_of",
    "inclusions",
    "innermost",
    "is_async",
    "is_bare_scheme",
    "is_embedded",
    "is_generator",
    "lifespan_scope",
    "lifespan_state",
    "mapped_response",
    "matched_inclusion",
    "name_of",
    "not_an_argument",
    "resolve_hint",
    "route_contexts",
    "warn_if_hidden",
    "with_own_signature",
    "with_parameters",
]
