"""A tool's `confirm=`: the user is asked before the tool runs."""

from typing import Any

from ..._catalog.tool import Tool
from ..._fastapi import is_async
from ..._protocol.codec import JsonObject, dump
from ..._protocol.errors import ToolError
from ..call import Call
from ..threads import in_thread
from .ask import Asker

_MAX_VALUE_CHARS = 500  # A dialog has little room, and a file can be megabytes of base64.


async def confirm(call: Call, tool: Tool, arguments: JsonObject) -> None:
    """Return only if the user has agreed to this call. The answer is used once."""
    if not callable(tool.confirm):
        lines = [f"{_shown(name)[1:-1]}: {_shown(value)}" for name, value in arguments.items()]
        question = "\n".join([f"Run {tool.title or tool.name}?", *lines])
    else:
        question = await (tool.confirm(arguments) if is_async(tool.confirm) else in_thread(tool.confirm, arguments))
    if not (isinstance(question, str) and question):
        raise TypeError(f"The confirm= function of {tool.name!r} must return the question, as a string.")
    if not Asker(call).confirm(question):
        raise ToolError(f"The user did not confirm, so {tool.name} was not run.")


def _shown(value: Any) -> str:
    """As JSON on one line, so that a value cannot pass for another argument or for the question's own words."""
    text = dump(value).decode()
    shown = "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text[:_MAX_VALUE_CHARS])
    return shown if len(text) <= _MAX_VALUE_CHARS else f"{shown}… ({len(text) - _MAX_VALUE_CHARS:,} more characters)"
