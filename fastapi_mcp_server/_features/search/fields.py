"""Picks fields out of a result."""

from collections.abc import Sequence
from typing import Any

from pydantic_core import from_json

from ..._protocol.codec import dump
from ..._protocol.errors import quote
from ..._protocol.shaping import LINKS, ToolOutput, text_of
from .parts import outline, parsed


def pick(value: Any, fields: Sequence[str]) -> tuple[Any, str | None]:
    """The value with only these fields, and what to say if some are nowhere. `owner.name` is a field of a field."""
    found: set[str] = set()

    def within(node: Any, wanted: dict[str, str], *, is_envelope: bool) -> Any:
        """`wanted` maps each field to what is left of its path."""
        if isinstance(node, list):
            found.update(() if node else wanted)
            return [within(item, wanted, is_envelope=False) for item in node]
        if not isinstance(node, dict):
            found.update(wanted if node is None else ())
            return node
        found.update(field for field, rest in wanted.items() if rest in node)
        # A page, such as {"items": [...], "total": 9}, keeps its counts, and the other fields are those of its items.
        absent = {f: rest for f, rest in wanted.items() if is_envelope and not node.keys() & {rest, rest.split(".")[0]}}
        is_page, chosen = is_envelope and len(absent) == len(wanted), {}
        for key, member in node.items():
            inner = {f: rest[len(key) + 1 :] for f, rest in wanted.items() if rest.startswith(f"{key}.")}
            if key in wanted.values() or (is_page and not isinstance(member, dict | list)):
                chosen[key] = member
            elif inner or (absent and member and isinstance(member, dict | list)):
                chosen[key] = within(member, inner | absent, is_envelope=is_page)
            elif absent and member == []:
                chosen[key] = within(member, absent, is_envelope=False)
        return chosen

    chosen = within(value, {field: field for field in fields}, is_envelope=True)
    missing = ", ".join(quote(field) for field in fields if field not in found)
    return chosen, f"There is no field {missing} in {outline(value, 600)}." if missing else None


def narrowed(fields: Sequence[str], output: ToolOutput) -> ToolOutput:
    """A wrong field is no error, because the tool has done its work."""
    links = {}
    if output.structured is not None:
        value = from_json(output.structured)
        links = {LINKS: value.pop(LINKS)} if isinstance(value, dict) and LINKS in value else {}
        value, others = parsed(value["result"]) if output.is_wrapped else value, output.blocks
    else:
        value, others = parsed(text_of(output.blocks[0])) if output.blocks else None, output.blocks[1:]
    if not isinstance(value, dict | list):
        return output
    chosen, note = pick(value, fields)
    if note or not isinstance(chosen, dict):
        chosen = {"result": chosen, **({"note": f"The call succeeded. {note}"} if note else {})}
    others = [block for block in others if parsed(text_of(block)) != value]  # Without a text copy of the whole.
    return ToolOutput(others, dump(links | chosen), meta=output.meta)
