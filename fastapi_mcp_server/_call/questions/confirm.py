"""A tool's `confirm=`: the user is asked before the tool runs."""

from typing import Any

from ..._catalog.tool import Tool
from ..._fastapi import is_async
from ..._protocol.codec import JsonObject, dump
from ..._protocol.errors import ToolError
from ..call import Call
from ..threads import in_thread
from .ask import Asker

_MAX_STRING_CHARS = 500  # A dialog has little room, and a file can be megabytes of base64.
_MAX_VALUE_CHARS = 5000


async def confirm(call: Call, tool: Tool, arguments: JsonObject) -> None:
    """Return only if the user has agreed to this call. The answer is used once."""
    on_page = None
    if not callable(tool.confirm):
        lines = [f"{shown(name)[1:-1]}: {shown(value)}" for name, value in arguments.items()]
        question = "\n".join([heading := f"Run {tool.title or tool.name}?", *lines])
        on_page = None if call.parent else heading  # The approval page lists the arguments of the client's own call.
    else:
        properties = call.plan(tool).arguments.schema.get("properties", {}).items()
        arguments = {name: each.get("default") for name, each in properties if isinstance(each, dict)} | arguments
        question = await (tool.confirm(arguments) if is_async(tool.confirm) else in_thread(tool.confirm, arguments))
    if not (isinstance(question, str) and question):
        raise TypeError(f"The confirm= function of {tool.name!r} must return the question, as a string.")
    if not Asker(call)._confirm(question, on_page or question):
        raise ToolError(f"The user did not confirm, so {tool.name} was not run.")


def shown(value: Any, limit: int | None = None) -> str:
    """As JSON on one line, so that a value cannot pass for another argument or for the question's own words."""
    text = dump(value if limit else _with_short_strings(value)).decode()
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in _cut(text, limit or _MAX_VALUE_CHARS))


def _with_short_strings(value: Any) -> Any:
    """So that one long field does not push the others out of view."""
    if isinstance(value, dict):
        return {key: _with_short_strings(member) for key, member in value.items()}
    if isinstance(value, list):
        return [_with_short_strings(member) for member in value]
    return _cut(value, _MAX_STRING_CHARS) if isinstance(value, str) else value


def _cut(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[:limit]}… ({len(text) - limit:,} more characters)"
