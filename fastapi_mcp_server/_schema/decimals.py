"""Gives a `Decimal` argument the digits that were sent. Pydantic reads every JSON fraction as a float first."""

from collections.abc import Callable
from functools import cache
from typing import Any

from .._protocol.codec import JsonObject
from .arguments import Arguments
from .repair import Shape


def keep_digits(arguments: JsonObject, declared: Arguments, read_digits: Callable[[], Any]) -> JsonObject:
    """The arguments, with text in place of each number that would reach a `Decimal` changed.

    `read_digits` returns the same arguments with every fraction as its source text. Text stays exact in a stored task
    and in the request to an exposed route.
    """

    def restore(value: Any, shape: Shape, source: Callable[[], Any]) -> Any:
        if type(value) is float and shape.is_decimal:
            return value if source() == repr(value) and not value.is_integer() else source()
        if type(value) is dict and shape.has_decimals:
            shape = shape.narrowed(value)
            names = {alias: name for group in shape.synonyms for name in shape.names & {*group} for alias in group}
            names |= declared.aliases if value is arguments else {}
            shapes = {key: shape.child(names.get(key) or key) for key in value}
            return {key: restore(item, shapes[key], _member(source, key)) for key, item in value.items()}
        if type(value) is list and shape.has_decimals:
            return [restore(item, shape.item(index), _member(source, index)) for index, item in enumerate(value)]
        return value

    restored: JsonObject = restore(arguments, declared.shape, cache(read_digits))
    return restored


def _member(source: Callable[[], Any], step: str | int) -> Callable[[], Any]:
    return lambda: source()[step]
