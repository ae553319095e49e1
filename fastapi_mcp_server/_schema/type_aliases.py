"""Seeing through the aliases that the `type` statement makes."""

from typing import Any, TypeVar, get_args, get_origin

from typing_inspection.typing_objects import is_typealiastype


def without_alias(annotation: Any) -> Any:
    """What an alias stands for, with a generic one's arguments filled in. Any other annotation is returned as it is."""
    alias = get_origin(annotation) or annotation
    if not is_typealiastype(alias):
        return annotation
    value = alias.__value__
    given: dict[Any, Any] = dict(zip(alias.__type_params__, get_args(annotation), strict=False))
    if isinstance(value, TypeVar):
        value = given.get(value, value)
    elif given and (parameters := getattr(value, "__parameters__", ())):
        value = value[tuple(given.get(parameter, parameter) for parameter in parameters)]
    return without_alias(value)
