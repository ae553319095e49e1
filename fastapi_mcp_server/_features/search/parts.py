"""Describes a large JSON value, and cuts parts out of it."""

import math
import re
from collections.abc import Sequence
from contextlib import aclosing, suppress
from itertools import islice
from typing import Any

from pydantic_core import from_json

from ..._protocol.codec import JsonObject, dump
from ..._protocol.content import compact
from ..._protocol.errors import ToolError, quote
from .chunks import Chunks, Large, kind_of, step

_MAX_KEYS = 60
_MAX_KEY_CHARS = 60
_MAX_DEPTH = 4
_SHORT_STRING = 200
_MAX_LINE_CHARS = 300
_ENVELOPE_CHARS = 80  # For the members of a part besides its value.
_TYPES = {str: "string", bool: "boolean", int: "number", float: "number", type(None): "null"}


def _chars(value: Any) -> float:
    members = value.values() if isinstance(value, dict) else [value]  # `fields` can put a `Large` in an object.
    return math.inf if any(isinstance(member, Large) for member in members) else len(dump(value).decode())


def outline(value: Any, max_chars: int) -> str:
    """The value's shape, such as `{items: [500 x {id: number}]}`, as deep as fits."""
    for depth in range(_MAX_DEPTH, 0, -1):
        if len(text := _outline(value, depth)) <= max_chars:
            return text
    return text[:max_chars] + "..."


def _outline(value: Any, depth: int) -> str:
    if isinstance(value, Large):
        return value.shape
    if isinstance(value, list):
        return f"[{len(value)} x {_outline(_typical(value), depth)}]" if value and depth else f"[{len(value)} items]"
    if isinstance(value, dict):
        if not depth:
            return f"{{{len(value)} keys}}"
        members = [f"{k[:_MAX_KEY_CHARS]}: {_outline(v, depth - 1)}" for k, v in islice(value.items(), _MAX_KEYS)]
        rest = [f"and {len(value) - _MAX_KEYS} more keys"] if len(value) > _MAX_KEYS else []
        return "{" + ", ".join(members + rest) + "}"
    is_long = isinstance(value, str) and len(value) > _SHORT_STRING
    return f"string of {len(value)} characters" if is_long else _TYPES[type(value)]


def _typical(items: list[Any]) -> Any:
    """One item that has the keys of all, each with the first value that is not empty."""
    merged: JsonObject = {}
    for item in items:
        for key, member in item.items() if isinstance(item, dict) else ():
            if merged.get(key) in (None, [], {}):
                merged[key] = member
    return merged or items[0]


def parsed(value: Any) -> Any:
    """The object or list that a text holds as JSON, or else the value itself."""
    with suppress(ValueError):
        if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
            return from_json(value, allow_inf_nan=False)
    return value


def main_path(value: Any) -> str:
    """The path of the list or text that makes up most of a value, such as `/items`."""
    if not isinstance(value, dict) or not 0 < len(value) <= _MAX_KEYS:
        return ""
    sizes = {key: len(dump(member)) for key, member in value.items()}
    key = max(sizes, key=sizes.__getitem__)
    is_most = sizes[key] * 2 > sum(sizes.values()) and len(key) <= _MAX_KEY_CHARS
    return step(key) + main_path(value[key]) if is_most else ""


async def _resolve(chunks: Chunks, path: str) -> Any:
    value = chunks.root
    if path == "/" and not await chunks.find(value, ""):
        return value
    for part in path.removeprefix("/").split("/") if path else ():
        value = parsed(await chunks.text(value))
        if not (found := await chunks.find(value, key := part.replace("~1", "/").replace("~0", "~"))):
            raise ToolError(f"The path has {quote(key)} where the value is {outline(value, 400)}.")
        [value] = found
    return value


async def _with_fields(chunks: Chunks, value: Any, fields: Sequence[str]) -> Any:
    """An object with only these keys."""
    if not fields or kind_of(value) != "dict":
        return value
    return {field: member for field in fields for member in await chunks.find(value, field)}


def _check_fields(value: Any, selected: Any, fields: Sequence[str]) -> None:
    if isinstance(selected, Large):
        known = fields if selected.kind == "list" and selected.fields is None else selected.fields or ()
    else:
        items = selected if isinstance(selected, list) else [selected]
        known = [field for field in fields if any(isinstance(item, dict) and field in item for item in items)]
    for field in fields:
        if field not in known:
            raise ToolError(f"There is no field {quote(field)} in {outline(value, 400)}.")


async def _matches(chunks: Chunks, value: Any, fields: Sequence[str], text: str) -> JsonObject:
    """The items or members that hold a text, by their index or key. For a string, the lines, by their offset."""
    wanted, found = re.compile(re.escape(text), re.IGNORECASE), {}
    if isinstance(value := await chunks.text(value), str):
        for line in re.finditer(rf"[^\n]{{1,{_MAX_LINE_CHARS}}}", value):
            # A long line is cut, and a match can begin in one piece and end in the next.
            if (match := wanted.search(value, line.start(), line.end() + len(text))) and match.start() < line.end():
                found[str(line.start())] = value[line.start() : max(line.end(), match.end())]
        return found
    escaped = re.compile(re.escape(dump(text).decode()[1:-1]), re.IGNORECASE)
    async for key, member in chunks.members(value, 0):
        if isinstance(member, Large) or escaped.search(
            dump([key, member] if isinstance(key, str) else member).decode()
        ):
            found[str(key)] = await _with_fields(chunks, member, fields) if kind_of(value) == "list" else member
    return found


async def read_part(
    chunks: Chunks, path: str, max_chars: int, fields: Sequence[str] = (), offset: int = 0, contains: str = ""
) -> JsonObject:
    """As many whole items, keys or characters from `offset` on as fit in `max_chars`."""
    whole, room = await _resolve(chunks, path), max(max_chars - _ENVELOPE_CHARS, max_chars // 2)
    path = "" if whole is chunks.root else path
    whole = parsed(await chunks.text(whole)) if fields or contains else whole
    value = await _with_fields(chunks, whole, fields)
    _check_fields(whole, value, fields)
    if contains and kind_of(value) in ("str", "list", "dict"):
        value = await _matches(chunks, value, fields, contains)
    if (kind := kind_of(value)) not in ("str", "list", "dict"):
        return {"value": value}
    offset = max(0, len(value) + offset) if offset < 0 else offset
    if offset and offset >= len(value):
        raise ToolError(f"The offset must be below {len(value)}, which is the length of the value.")
    page: dict[Any, Any] = {}
    note = None
    async with aclosing(chunks.members(value, offset)) as members:
        async for key, member in members:
            member = await _with_fields(chunks, member, fields) if kind == "list" else member
            size = 1 if kind == "str" else _chars(member) + (_chars(key) + 2 if kind == "dict" else 1)
            if size > room:
                if not page:
                    where, shape = path + step(key), outline(member, max_chars // 4)
                    note = f"Skipped, as too large for one part: {shape}. Read it with path={where!r}."
                break
            page[key], room = member, room - int(size)
    part: Any = page if kind == "dict" else list(page.values())
    if kind == "str":
        part, room = "".join(part), room + len(part)
        while len(part) > 1 and (size := _chars(part)) > room:  # Escapes make JSON longer than its text.
            part = part[: max(1, int(len(part) * room / size))]
    end = offset + max(len(part), 1)
    return compact(value=part, total=len(value), next_offset=end if end < len(value) else None, note=note)
