"""The error for invalid arguments, and the parts of its message."""

from collections.abc import Iterable
from itertools import islice

from .._protocol.codec import JsonObject, dump
from .._protocol.errors import ToolError

MAX_SHOWN = 20


class InvalidArguments(ToolError):
    def __init__(self, problems: Iterable[str]) -> None:
        shown = list(islice(problems, MAX_SHOWN + 1))
        lines = [*shown[:MAX_SHOWN], "and more"] if len(shown) > MAX_SHOWN else shown
        super().__init__("\n- ".join(["Invalid arguments:", *lines]))


def dotted(path: Iterable[str | int]) -> str:
    """A location for an error message, such as `items[0].name`."""
    text = "".join(f"[{step}]" if isinstance(step, int) else f".{step[:64]}" for step in path)
    return text.removeprefix(".") or "arguments"


def listed(names: Iterable[str]) -> str:
    shown = list(islice(names, MAX_SHOWN + 1))
    return ", ".join(shown[:MAX_SHOWN]) + (" and more" if len(shown) > MAX_SHOWN else "")


def as_json(sent: JsonObject) -> bytes:
    try:
        return dump(sent)
    except ValueError:  # 1e999 is valid JSON, and is read as infinity.
        raise InvalidArguments(["a number is too large"]) from None
