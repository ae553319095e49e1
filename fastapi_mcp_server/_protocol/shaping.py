"""Converts output to the client's protocol revision. The rest of the package writes the newest revision's form."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from pydantic_core import from_json, to_json

from . import errors
from .codec import JsonObject, dump
from .content import Audio, Block, EmbeddedResource, Message, ResourceLink, Text, as_block
from .errors import McpError, Rejection, ToolError
from .jsonrpc import Result
from .questions import SAMPLE, blocks_of
from .versions import STATELESS
from .versions import ProtocolVersion as V

# The revision that introduced each field. A field that is not here has always existed.
_NAMED = {"title": V.V2025_06_18, "_meta": V.V2025_06_18, "icons": V.V2025_11_25}
_SINCE: dict[str, dict[str, V]] = {
    "tool": {**_NAMED, "annotations": V.V2025_03_26, "outputSchema": V.V2025_06_18},
    "resource": _NAMED,
    "prompt": _NAMED,
    "content": _NAMED,
    "server": {**_NAMED, "description": V.V2025_11_25, "websiteUrl": V.V2025_11_25},
    "capabilities": {"completions": V.V2025_03_26, "extensions": V.V2026_07_28},
    "progress": {"message": V.V2025_03_26},
    "arguments": {"title": V.V2025_06_18},
    "annotations": {"lastModified": V.V2025_06_18},
}
_STRUCTURED = frozenset(v for v in V if v.at_least(V.V2025_06_18))
LARGE_RESULT_CHARS = 40_000  # Codex and Gemini CLI cut a larger result.
_TEXT = b'{"type":"text","text":%b}'
_FAILED, _SUCCEEDED = _TEXT % b'"The call failed."', _TEXT % b'"The call succeeded, and returned nothing."'
_SDK_MEDIA_KEYS = {"data", "mimeType", "annotations", "_meta"}
_BAD_REQUESTS = (errors.HEADER_MISMATCH, errors.MISSING_CAPABILITY, errors.UNSUPPORTED_VERSION)


def shape(kind: str, fields: JsonObject, version: V) -> JsonObject:
    """Leave out the fields that the revision does not define."""
    since = _SINCE[kind]
    shaped = {key: value for key, value in fields.items() if key not in since or version.at_least(since[key])}
    if "annotations" in shaped:
        shaped["annotations"] = shape("annotations", shaped["annotations"], version)
    if "arguments" in shaped:
        shaped["arguments"] = [shape("arguments", item, version) for item in shaped["arguments"]]
    return shaped


def content(item: object, version: V) -> JsonObject:
    """One content block as JSON. Before audio and links existed, they become an embedded resource and text."""
    block = as_block(item)
    if isinstance(block, Audio) and not version.at_least(V.V2025_03_26):
        block = EmbeddedResource(
            "attachment:audio", block.data, mime_type=block.mime_type, annotations=block.annotations
        )
    elif isinstance(block, ResourceLink) and not version.at_least(V.V2025_06_18):
        block = Text(f"{block.name}: {block.uri}", annotations=block.annotations)
    return shape("content", block._wire(), version)


def message(item: object, version: V) -> JsonObject:
    role, block = (item.role, item.content) if isinstance(item, Message) else ("user", item)
    if isinstance(block, EmbeddedResource) and block.mime_type is None:  # A prompt's resource must have one.
        block = replace(block, mime_type="text/plain" if isinstance(block.data, str) else "application/octet-stream")
    return {"role": role, "content": content(block, version)}


def resource_contents(item: EmbeddedResource, version: V) -> JsonObject:
    fields = item._wire()
    meta = {"_meta": fields["_meta"]} if "_meta" in fields else {}
    return shape("content", {**fields["resource"], **meta}, version)


def resource_entry(link: ResourceLink, version: V) -> JsonObject:
    return shape("resource", {key: value for key, value in link._wire().items() if key != "type"}, version)


LINKS = "_http"
"""The key of a result's `Location` and `Link` URLs. They are inside the data, because some hosts show nothing else."""


class ToolOutput(NamedTuple):
    """A tool's result, checked but not yet fitted to a revision."""

    blocks: Any = ()
    structured: bytes | None = None
    """Encoded JSON."""
    mirror: bool = True
    is_error: bool = False
    meta: Any = None
    is_wrapped: bool = False
    """Whether the value is under the key `result` of `structured`."""

    def with_text(self, change: Callable[[str], str]) -> "ToolOutput":
        blocks = map(as_block, self.blocks)
        return self._replace(blocks=[replace(b, text=change(b.text)) if isinstance(b, Text) else b for b in blocks])


def text_of(block: object) -> str | None:
    """What a model reads of a content block. None for images, audio and binary resources."""
    if isinstance(block, ResourceLink):
        return dump(block._wire()).decode()
    text = block.text if isinstance(block, Text) else block.data if isinstance(block, EmbeddedResource) else block
    return text if isinstance(text, str) else None


def count_chars(output: ToolOutput) -> int:
    """The characters of the text blocks or of the structured content, whichever has more. A host shows one of them."""
    blocks, structured = output.blocks, output.structured or b""
    text, data = sum(len(text_of(block) or "") for block in blocks), len(structured.decode())
    return text + data if text and data and output.mirror and _lacks_copy(blocks, structured) else max(text, data)


def tool_result(output: ToolOutput, version: V) -> Result:
    """Encode a tool's result. Some hosts show a model only its text, so data, links and success are also text."""
    blocks, structured, mirror, is_error, meta, _ = output
    parts, data = _encode_blocks(blocks, version) if blocks else [], b""
    if structured is None:
        if not parts or parts == [b'{"type":"text","text":""}']:
            parts.append(_FAILED if is_error else _SUCCEEDED)
    else:
        data = b',"structuredContent":' + structured if version in _STRUCTURED else b""
        if (mirror or not data) and (not blocks or _lacks_copy(blocks, structured)):
            parts.append(_TEXT % to_json(structured))
        if not blocks and b'"mimeType":' in structured:
            with suppress(ValueError):  # Nested too deeply to parse.
                parts += [dump(content(block, version)) for block in _sdk_media_in(from_json(structured))]
    members = b'"content":[%b],"isError":%b%b' % (b",".join(parts), b"true" if is_error else b"false", data)
    return Result(members, dump(dict(meta))[1:-1] if meta else b"")


def as_content_alone(output: ToolOutput) -> ToolOutput:
    copy = [data.decode()] if (data := output.structured) and _lacks_copy(output.blocks, data) else []
    return output._replace(blocks=[*output.blocks, *copy], structured=None)


def _encode_blocks(blocks: Any, version: V) -> list[bytes]:
    """The blocks, and then each link as the text that the oldest revision gets, unless that text is there already."""
    parts = [_TEXT % dump(block) if type(block) is str else dump(content(block, version)) for block in blocks]
    if links := [dump(content(block, V.V2024_11_05)) for block in blocks if isinstance(block, ResourceLink)]:
        present = set(parts)
        parts += [link for link in links if link not in present]
    return parts


def _lacks_copy(blocks: Any, structured: bytes) -> bool:
    """Whether no text repeats the data: whole, without its `result` wrapper, or with a block for each item."""
    if not (texts := [block.text for block in map(as_block, blocks) if isinstance(block, Text)]):
        return True
    data, values = _parsed(structured), list(map(_parsed, texts))
    bare = data["result"] if isinstance(data, dict) and list(data) == ["result"] else data
    return not (data in values or bare in (*values, *texts, values, texts))


def _parsed(text: str | bytes) -> Any:
    try:
        return from_json(text)
    except ValueError:
        return text


def _sdk_media_in(data: Any) -> Iterator[Block]:
    """The SDK's images and sounds inside a result's data. A model perceives them only if they are also content."""
    if isinstance(data, dict) and data.get("type") in ("image", "audio") and data.keys() >= _SDK_MEDIA_KEYS:
        with suppress(TypeError, ValueError):  # It is still sent as data.
            yield as_block(data)
    elif isinstance(data, dict | list):
        for item in data.values() if isinstance(data, dict) else data:
            yield from _sdk_media_in(item)


def cache_hint(version: V, ttl: float, public: bool) -> bytes:
    """The `ttlMs` and `cacheScope` of a result, as JSON to append, or nothing in revisions that lack them."""
    if version not in STATELESS:
        return b""
    return b',"ttlMs":%d,"cacheScope":"%b"' % (round(ttl * 1000), b"public" if public else b"private")


def resource_not_found(uri: str, version: V) -> McpError:
    return error(McpError(errors.RESOURCE_NOT_FOUND, "Resource not found.", {"uri": uri}), version)


def error(raised: McpError, version: V) -> McpError:
    """An error with the code and status that the revision gives it. Raises `ValueError` for a code that it forbids."""
    if version not in STATELESS or isinstance(raised, Rejection):
        return raised
    if raised.code == errors.RESOURCE_NOT_FOUND:
        return McpError(errors.INVALID_PARAMS, raised.message, raised.data)
    if raised.code in _BAD_REQUESTS:
        return Rejection(400, raised.code, raised.message, raised.data)
    if raised.code in errors.RESERVED_CODES:
        advice = "Choose one outside -32768 to -32000, or for -32042 use ask.url."
        raise ValueError(f"MCP {version} forbids the error code {raised.code}. {advice}") from raised
    return raised


def question(request: JsonObject, id_: str, version: V) -> JsonObject:
    """An elicitation, sampling or roots request as the JSON-RPC message that revisions before 2026-07-28 send."""
    params = dict(request.get("params") or {})
    if request["method"] == SAMPLE:
        if not version.at_least(V.V2025_11_25):  # Earlier revisions allow one block in each message.
            params["messages"] = [
                {"role": turn["role"], "content": _legacy_sampling_block(block, version)}
                for turn in params["messages"]
                for block in blocks_of(turn)
            ]
    elif params.get("mode") == "url":
        params["elicitationId"] = id_
    elif "requestedSchema" in params and not version.at_least(V.V2025_11_25):
        params.pop("mode", None)
        schema = params["requestedSchema"]
        fields = {name: _legacy_form_field(name, field) for name, field in schema["properties"].items()}
        params["requestedSchema"] = {**schema, "properties": fields}
    return {"jsonrpc": "2.0", "id": id_, "method": request["method"], "params": params}


def _legacy_sampling_block(block: JsonObject, version: V) -> JsonObject:
    if block["type"] == "audio" and not version.at_least(V.V2025_03_26):
        raise ToolError("This client's model cannot be sent audio: that needs MCP 2025-03-26 or later.")
    return shape("content", block, version)


def _legacy_form_field(name: str, field: JsonObject) -> JsonObject:
    if field.get("type") == "array":
        raise ToolError(
            f"This client cannot show the multiple-choice field {name!r}: that needs MCP 2025-11-25 or later."
        )
    field = dict(field)
    if choices := field.pop("oneOf", None):
        field["enum"] = [choice["const"] for choice in choices]
        field["enumNames"] = [choice["title"] for choice in choices]
    return field
