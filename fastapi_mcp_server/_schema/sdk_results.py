"""Converts results and prompt messages in the SDK's types, or in plain dicts, to this package's types."""

from collections.abc import Mapping
from typing import Any

from .._protocol.codec import JsonObject
from .._protocol.content import Message, ToolResult, as_block
from .._protocol.sdk import fields_of, sdk_kind

_PROTOCOL_META = "io.modelcontextprotocol/"


def as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def from_sdk(value: Any) -> Any:
    """A tool's or resource's return value, with the SDK's results and content converted. Data is returned as it is."""
    if isinstance(value, list | tuple) and "block" in map(sdk_kind, set(map(type, value))):
        return [from_sdk(item) for item in value]
    kind = sdk_kind(type(value))
    if kind == "block":
        return as_block(value)
    if kind == "resource result":
        return [as_block(item) for item in value.contents]
    if kind == "tool result":
        fields = fields_of(value)
        structured, is_error = fields.get("structuredcontent"), fields.get("iserror", False)
        return ToolResult(value.content, structured=structured, is_error=is_error, meta=_own_meta(fields))
    return value


def prompt_parts(value: Any) -> tuple[list[Message], str | None, JsonObject]:
    """The messages, description and `_meta` in a prompt's return value."""
    fields = fields_of(value) if sdk_kind(type(value)) == "prompt result" else {"messages": value}
    messages = []
    for item in as_list(fields["messages"]):
        if isinstance(item, Mapping) and "type" not in item:
            if item.keys() != {"role", "content"}:
                raise TypeError("a message in a dict must have exactly the keys 'role' and 'content'")
            messages += [Message(content, role=item["role"]) for content in as_list(item["content"])]
        elif isinstance(item, Message) or sdk_kind(type(item)) == "message":
            messages.append(Message(item.content, role=item.role))
        else:
            messages.append(Message(item))
    return messages, fields.get("description"), _own_meta(fields)


def _own_meta(fields: JsonObject) -> JsonObject:
    """`_meta` without the protocol's keys, such as `serverInfo`, which describe the server that the result is from."""
    return {key: value for key, value in fields.get("meta", {}).items() if not key.startswith(_PROTOCOL_META)}
