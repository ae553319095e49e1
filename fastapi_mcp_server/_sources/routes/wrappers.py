"""Finding the function that a user wrote behind the one that a route calls."""

import inspect
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import partial, reduce
from types import MethodType
from typing import Any

from ..._fastapi import Function

_MAX_LAYERS = 32


def layers_of(endpoint: Function) -> list[Function]:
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


def written_function(layers: list[Function]) -> Function:
    """The layer that its module or class has under its name, which is the one that a user can compare with."""
    for layer in layers:
        module: Any = sys.modules.get(getattr(layer, "__module__", ""))
        with suppress(AttributeError):
            named: object = reduce(getattr, layer.__qualname__.split("."), module)
            if named is layer:
                return layer
    return layers[-1]
