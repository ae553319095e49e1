"""Values inside a result that Pydantic does not encode correctly: NumPy's, and images or other binary content."""

from collections.abc import Iterator
from copy import copy
from dataclasses import fields, is_dataclass
from typing import Any

from pydantic import BaseModel

from .._protocol.content import EmbeddedResource, Media
from .._protocol.sdk import sdk_kind


class NestedContent(TypeError):
    def __init__(self, cls: type) -> None:
        super().__init__(
            f"{cls.__name__} cannot be sent inside a dict or a model. Return it by itself, in a list of content, "
            "or as ToolResult(content, structured=data)"
        )


def is_numpy(cls: type) -> bool:
    return any(base.__module__ == "numpy" for base in cls.__mro__)


def without_numpy(value: Any) -> Any:
    """A copy in which NumPy's scalars and arrays are Python's numbers and lists. Raises `NestedContent`."""
    cls = type(value)
    if value is None or cls in (str, int, float, bool):
        return value
    is_binary = isinstance(value, Media) or (isinstance(value, EmbeddedResource) and isinstance(value.data, bytes))
    if is_binary or (sdk_kind(cls) == "block" and not isinstance(value, BaseModel)):
        raise NestedContent(cls)
    if isinstance(value, Iterator):
        raise ValueError("an iterator cannot be read a second time")
    if is_numpy(cls) and hasattr(value, "tolist"):
        unit = str(value.dtype)  # Python's times stop at microseconds, so tolist() would give bare integers.
        return without_numpy((value.astype(unit.replace("[ns]", "[us]")) if "[ns]" in unit else value).tolist())
    if isinstance(value, dict):
        return {without_numpy(key): without_numpy(item) for key, item in value.items()}
    if cls in (list, tuple, set, frozenset):
        return cls(map(without_numpy, value))
    if isinstance(value, tuple) and hasattr(cls, "_make"):
        return cls._make(map(without_numpy, value))
    if isinstance(value, BaseModel):
        return value.model_copy(update=without_numpy({**vars(value), **(value.model_extra or {})}))
    if is_dataclass(cls):
        value = copy(value)
        if hasattr(value, "__dict__"):  # Setting an attribute of an ORM row would mark the row as changed.
            vars(value).update(without_numpy(vars(value)))
        for name in {field.name for field in fields(cls)}.intersection(getattr(cls, "__slots__", ())):
            object.__setattr__(value, name, without_numpy(getattr(value, name)))  # The dataclass may be frozen.
    return value
