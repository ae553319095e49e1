"""Which of a function's dependencies decide who may call it."""

from collections.abc import Container, Iterator, Sequence
from dataclasses import fields, replace
from inspect import Parameter
from typing import Annotated, get_args, get_origin

from fastapi import params, security
from fastapi.security.base import SecurityBase
from starlette.requests import HTTPConnection

from .functions import Function, is_ours, markers_of, typed_parameters
from .graph import GraphContext, build_graph

_SCHEMES = [kind for kind in vars(security).values() if isinstance(kind, type) and issubclass(kind, SecurityBase)]
_BARE_CALLS = {base.__call__ for kind in _SCHEMES for base in kind.__mro__ if issubclass(base, SecurityBase)}


def guards_of(
    function: Function, known: Container[str], context: GraphContext, *, only_declared: bool = False
) -> list[params.Depends]:
    """The security dependencies among a function's parameters, for a call that has only the arguments in `known`.

    A security dependency that needs an unknown argument is replaced by its own security dependencies. If those are
    only FastAPI's schemes, which read a credential without checking it, the dependency is kept and the call fails.
    One that reads credentials, or is declared by `Security` or a scheme, is replaced only if a declared one is left:
    another may be a database session that takes the request.
    """
    guards = []
    for depends in _sub_dependencies(function):
        if not _is_guard(depends, only_declared):
            continue
        needed = build_graph(lambda: None, [depends], context).parameters
        callee, can_run = _callee(depends, context), all(p.name in known for p in needed)
        checks_itself = _is_guard(depends, True) or any(map(_can_hold_credentials, typed_parameters(callee)))
        checks = [] if can_run else guards_of(callee, known, context, only_declared=checks_itself)
        if all(is_bare_scheme(guard.dependency) for guard in checks):
            guards.append(depends)
        else:
            inner = guards_of(callee, known, context, only_declared=only_declared)
            guards += [_with_scopes(guard, getattr(depends, "scopes", None) or ()) for guard in inner]
    return guards


def is_bare_scheme(dependency: object) -> bool:
    """Whether a dependency only reads a credential: one of FastAPI's schemes, or a subclass that adds no check."""
    return isinstance(dependency, SecurityBase) and type(dependency).__call__ in _BARE_CALLS


def _sub_dependencies(function: Function) -> Iterator[params.Depends]:
    for parameter in typed_parameters(function):
        *_, marker = None, *markers_of(parameter.annotation, parameter.default)
        if isinstance(marker, params.Depends) and marker.scope != "lifespan":
            kind = parameter.annotation
            inferred = get_args(kind)[0] if get_origin(kind) is Annotated else kind
            yield replace(marker, dependency=marker.dependency or inferred)


def _callee(depends: params.Depends, context: GraphContext) -> Function:
    assert depends.dependency is not None
    return context.overrides.get(depends.dependency, depends.dependency)


def _is_guard(depends: params.Depends, only_declared: bool) -> bool:
    assert depends.dependency is not None
    if isinstance(depends, params.Security) or isinstance(depends.dependency, SecurityBase):
        return True
    if is_ours(depends.dependency):
        return False
    if not only_declared and any(map(_can_hold_credentials, typed_parameters(depends.dependency))):
        return True
    return any(_is_guard(inner, only_declared) for inner in _sub_dependencies(depends.dependency))


def _can_hold_credentials(parameter: Parameter) -> bool:
    if markers := markers_of(parameter.annotation, parameter.default):
        return isinstance(markers[-1], params.Header | params.Cookie)
    kind = get_origin(parameter.annotation) or parameter.annotation
    return isinstance(kind, type) and issubclass(kind, HTTPConnection)


def _with_scopes(depends: params.Depends, scopes: Sequence[str]) -> params.Depends:
    all_scopes = [*scopes, *(getattr(depends, "scopes", None) or ())]
    options = {field.name: getattr(depends, field.name) for field in fields(params.Depends) if field.init}
    return params.Security(**options, scopes=all_scopes)
