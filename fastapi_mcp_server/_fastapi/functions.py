"""Classifying a function and its parameters by the same rules as FastAPI."""

import inspect
from collections.abc import Callable, Iterator
from dataclasses import is_dataclass
from functools import partial
from types import SimpleNamespace
from typing import Annotated, Any, get_args, get_origin, get_type_hints

from fastapi import params
from fastapi.security import SecurityScopes
from starlette.background import BackgroundTasks
from starlette.requests import HTTPConnection
from starlette.responses import Response
from typing_inspection.typing_objects import is_typealiastype

Function = Callable[..., Any]
EMPTY = inspect.Parameter.empty
_REQUEST_TYPES = (HTTPConnection, Response, BackgroundTasks, SecurityScopes)
_ALIASES = {
    "CallContext": "McpContext",
    "ProgressReporter": "Progress",
    "CancelToken": "Cancelation",
    "Asker": "Ask",
    "ToolCaller": "Tools",
}


def name_of(function: Any) -> str:
    return getattr(function, "__name__", None) or (
        name_of(function.func) if isinstance(function, partial) else type(function).__name__
    )


def is_ours(function: Any) -> bool:
    """Whether a dependency is this package's, and not the application's."""
    return str(getattr(function, "__module__", "")).startswith(__name__.partition(".")[0] + ".")


def innermost(function: Any) -> Any:
    """The function behind decorators, partials and callable objects."""
    function = inspect.unwrap(function)
    if isinstance(function, partial):
        return innermost(function.func)
    if inspect.isclass(function):
        return function.__init__
    return function if inspect.isroutine(function) else inspect.unwrap(type(function).__call__)


def with_own_signature(function: Any) -> Any:
    """Copy a partial without its `__wrapped__`, which makes `inspect.signature` show parameters that are filled."""
    if type(function) is not partial:
        inner = inspect.unwrap(function, stop=lambda item: type(item) is partial or hasattr(item, "__signature__"))
        if type(inner) is not partial or not inspect.isfunction(function):
            return function
        inner = with_own_signature(inner)  # `function` is a decorator around a partial.
        signature = inspect.signature(inner)
        unfilled = [parameter for name, parameter in signature.parameters.items() if name not in inner.keywords]
        function = partial(function)
        vars(function).update(__signature__=signature.replace(parameters=unfilled))
        return function
    attributes = dict(vars(function))
    if innermost(attributes.get("__wrapped__", function.func)) is innermost(function.func):
        attributes.pop("__wrapped__", None)
    inner = with_own_signature(function.func)
    inner = inner if type(inner) is partial else partial(inner)
    # Nested partials become one, so that `keywords` shows every parameter that is filled.
    copy = partial(inner.func, *inner.args, *function.args, **{**inner.keywords, **function.keywords})
    vars(copy).update(attributes)
    return copy


def filled_by_partial(function: Function) -> set[str]:
    """The parameters that a `partial` has filled. Their values are often secrets, so they never become arguments."""
    own = with_own_signature(function)
    if not isinstance(own, partial):
        return set()
    return {*own.keywords, *(inspect.signature(function).parameters.keys() - inspect.signature(own).parameters.keys())}


def is_async(function: Function) -> bool:
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(innermost(function))


def is_generator(function: Function) -> bool:
    candidates = (function, innermost(function))
    return any(inspect.isgeneratorfunction(item) or inspect.isasyncgenfunction(item) for item in candidates)


def resolve_hint(function: Function, hint: Any, what: str) -> Any:
    """Evaluate a postponed or quoted annotation in the function's module."""
    if hint is EMPTY:
        return hint
    namespace = getattr(innermost(function), "__globals__", {})
    try:
        holder = SimpleNamespace(__annotations__={what: hint})
        resolved = get_type_hints(holder, namespace, include_extras=True)[what]
    except Exception as error:
        raise TypeError(
            f"the annotation of {what} cannot be resolved ({error}). Define or import it at the top level "
            "of the function's module, above the function"
        ) from None
    return resolved.__value__ if is_typealiastype(resolved) and markers_of(resolved.__value__) else resolved


def markers_of(annotation: Any, default: Any = EMPTY) -> list[Any]:
    extras = get_args(annotation)[1:] if get_origin(annotation) is Annotated else ()
    return [item for item in (*extras, default) if isinstance(item, params.Depends | params.Param | params.Body)]


def is_plain(parameter: inspect.Parameter, path_names: frozenset[str]) -> bool:
    if markers := markers_of(parameter.annotation, parameter.default):
        if isinstance(markers[-1], params.Form):
            raise TypeError(
                f"parameter {parameter.name!r} is a form field or file, but MCP arguments are JSON. "
                "Declare a plain parameter (pydantic.Base64Bytes for a file)"
            )
        return isinstance(markers[-1], params.Body)
    if _is_foreign_marker(parameter.default):
        # As an ordinary default, the marker would let the caller set what the server was meant to provide.
        raise TypeError(
            f"parameter {parameter.name!r} has the dependency marker of another library "
            f"({type(parameter.default).__module__}). Use fastapi.Depends(...)"
        )
    kind = parameter.annotation
    if get_origin(kind) is Annotated:
        kind = get_args(kind)[0]
    kind = get_origin(kind) or kind
    return parameter.name not in path_names and not (inspect.isclass(kind) and issubclass(kind, _REQUEST_TYPES))


def _is_foreign_marker(default: Any) -> bool:
    """Whether a default is another library's `Depends`. A model or an enum with that class name is ordinary data."""
    names = {kind.__name__ for kind in type(default).__mro__}
    return bool(names & {"Depends", "Dependency"}) and not names & {"BaseModel", "Enum"} and not is_dataclass(default)


def typed_parameters(function: Function) -> Iterator[inspect.Parameter]:
    for name, parameter in inspect.signature(function).parameters.items():
        if isinstance(parameter.default, params.Depends) and parameter.default.dependency:
            yield parameter.replace(annotation=EMPTY)  # The type may be imported for type checkers only.
        else:
            yield parameter.replace(annotation=resolve_hint(function, parameter.annotation, f"parameter {name!r}"))


def not_an_argument(name: str, owner: Function | None, annotation: Any) -> TypeError:
    alias = _ALIASES.get(getattr(annotation, "__name__", ""))
    return TypeError(
        f"parameter {name!r} of {name_of(owner)} would be an argument, but JSON cannot carry {annotation!r}. "
        + (f"Annotate it as {alias}" if alias else "If the server provides it, declare it with Depends(...)")
    )
