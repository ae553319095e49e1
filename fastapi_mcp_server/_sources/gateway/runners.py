"""Tools, prompts and resources that stand for an included server's. Their entries and results are the server's own."""

import glob
import hashlib
import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any

from mcp import types
from pydantic_core import from_json

from ..._call.call import Call
from ..._catalog.declaration import SCOPES_KEY, Declaration
from ..._catalog.handler import Provider, Runner
from ..._catalog.options import HINTS
from ..._catalog.resources import Prompt, Resource
from ..._catalog.tool import Tool
from ..._catalog.uri_template import Uri, UriTemplate, canonical
from ..._fastapi import EMPTY, DependencyGraph, GraphContext
from ..._protocol.codec import JsonObject, dump
from ..._protocol.content import Text, ToolResult, compact
from ..._protocol.jsonrpc import Result
from ..._protocol.questions import InputRequired
from ..._protocol.shaping import ToolOutput
from ..._schema.arguments import Arguments
from ..._schema.results import UNDECLARED, InvalidResult, Output, convert
from ..._schema.schema_arguments import SchemaArguments
from ..selection import shortened

Forward = Callable[[Call, str, JsonObject], Awaitable[JsonObject | InputRequired]]
"""Sends a method and its parameters to the included server, for the call's caller."""

PROTOCOL_META = "io.modelcontextprotocol/"
_EXPRESSION = re.compile(r"\{[^{}]*\}")


def digest(name: str) -> str:
    return hashlib.sha256(name.encode()).hexdigest()[:8]


def safe_name(name: str, *, has_rival: bool = False) -> str:
    """A digest keeps names apart that differ only in what is replaced, as all names in another script do."""
    safe = re.sub(r"[^A-Za-z0-9_.-]", "_", name)
    return f"{safe}_{digest(name)}" if safe != name and (has_rival or not name.isascii()) else safe


class Forwarder(Runner):
    """Sends one method to the included server, which checks the arguments itself."""

    def __init__(self, method: str, entry: JsonObject, forward: Forward, providers: Sequence[Provider]) -> None:
        self._method, self._entry, self._forward = method, entry, forward
        self.origin, self.providers = f"the included server's {entry['name']!r}", providers

    def arguments(self, graph: DependencyGraph, context: GraphContext, *, text: bool) -> Arguments:
        # Some servers write null for an empty list or object, for which hosts refuse the whole list of tools.
        schema = self._entry["inputSchema"] if self._method == "tools/call" else {"properties": {}}
        schema = {k: v for k, v in schema.items() if v is not None or k not in ("properties", "required")}
        return SchemaArguments(schema, None, super().arguments(graph, context, text=text))

    def output(self, response_model: Any) -> Output:
        if response_model not in (EMPTY, None):
            return _Narrowed(response_model)
        output = _Unchanged(Any)
        output.schema = self._entry.get("outputSchema") if response_model else None
        return output

    async def run(self, call: Call, arguments: JsonObject, values: dict[str, Any]) -> Any:
        is_read = self._method == "resources/read"
        params = {"uri": call.target.name} if is_read else {"name": self._entry["name"], "arguments": arguments}
        result = await self._forward(call, self._method, params)
        if isinstance(result, InputRequired):
            return result
        if self._method == "tools/call":
            return convert(lambda _: _tool_result(result, call), None)
        return (types.ReadResourceResult if is_read else types.GetPromptResult).model_validate(result)


class _Suggester(Forwarder):
    async def run(self, call: Call, arguments: JsonObject, values: dict[str, Any]) -> Result:
        if self._method == "prompts/get":
            reference = {"type": "ref/prompt", "name": self._entry["name"]}
        else:
            reference = {"type": "ref/resource", "uri": self._entry["uriTemplate"]}
        params = {name: call.message.params.get(name) for name in ("argument", "context")}
        result = await self._forward(call, "completion/complete", compact(ref=reference, **params))
        assert isinstance(result, dict)
        return Result.of({"completion": result["completion"]})


def _tool_result(result: JsonObject, call: Call) -> ToolResult:
    structured = result.get("structuredContent")
    if not (call.message.stateless or isinstance(structured, dict | None)):
        structured = {"result": structured}
    meta = {key: value for key, value in (result.get("_meta") or {}).items() if not key.startswith(PROTOCOL_META)}
    is_error = result.get("isError") is True
    return ToolResult(result.get("content", ()), structured=structured, is_error=is_error, meta=meta or None)


class _Unchanged(Output):
    def tool_output(self, value: Any) -> ToolOutput:
        if not isinstance(value, ToolResult):
            return UNDECLARED.tool_output(value)  # An interceptor's own value.
        structured = None if value.structured is None else dump(value.structured)
        return ToolOutput(value.content, structured, True, value.is_error, value.meta, _is_wrapped(value.structured))


class _Narrowed(Output):
    """For `response_model=`. The server's text is dropped, because it repeats the data with all of its fields."""

    def tool_output(self, value: Any) -> ToolOutput:
        if isinstance(value, ToolResult) and not value.is_error:
            data = value.structured["result"] if _is_wrapped(value.structured) else value.structured
            if value.structured is None:
                text = "".join(block.text for block in value.content if isinstance(block, Text))
                try:
                    data = from_json(text, allow_inf_nan=False) if self.schema else text
                except ValueError:
                    raise InvalidResult("it is not JSON, so response_model= cannot narrow it") from None
            value = data
        return super().tool_output(value)


def _is_wrapped(structured: Any) -> bool:
    """Servers put a value that is not an object under this one key."""
    return isinstance(structured, dict) and list(structured) == ["result"]


class _AnyTemplate(UriTemplate):
    """Any template of RFC 6570. It only has to choose the server, which then reads the variables itself."""

    def __init__(self, text: str, *, is_template: bool) -> None:
        expressions = _EXPRESSION.findall(text) if is_template else []
        self.variables = [name for each in expressions for name in re.findall(r"[\w%][\w.%]*", each.split(":")[0])]
        self._glob = "*".join(glob.escape(canonical(literal)) for literal in _EXPRESSION.split(text))

    def match(self, uri: Uri) -> dict[str, str] | None:
        return {} if self.variables and fnmatchcase(uri.canonical, self._glob) else None


class _RemoteResource(Resource):
    @cached_property
    def template(self) -> UriTemplate:
        return _AnyTemplate(self.uri, is_template="uriTemplate" in (self.relayed or ()))


class _RemotePrompt(Prompt):
    @property
    def variables(self) -> Sequence[str]:
        return list(self.completions)


def stand_in(
    kind: str,
    entry: JsonObject,
    prefix: str,
    options: Mapping[str, Any],
    forward: Forward,
    providers: Sequence[Provider],
    has_rival: bool,
) -> Declaration:
    """The declaration for an entry of the server's lists, with those of the options that its kind has."""
    name = prefix + options.get("name", entry["name"])
    own = {
        **{key: entry.get(key) for key in ("title", "description")},
        **{option: (entry.get("annotations") or {}).get(hint) for option, hint in HINTS.items()},
        **options,
        "name": name if kind == "resource" or "name" in options else shortened(safe_name(name, has_rival=has_rival)),
        "meta": {k: v for k, v in (entry.get("_meta") or {}).items() if k != SCOPES_KEY} | options.get("meta", {}),
    }
    # `execution` offers the server's tasks, which do not cross the gateway.
    relayed = {k: v for k, v in entry.items() if k not in ("_meta", "execution", "outputSchema") and v is not None}
    if kind == "tool":
        return Tool.of(Forwarder("tools/call", entry, forward, providers), own, relayed=relayed)
    method, cls = ("prompts/get", _RemotePrompt) if kind == "prompt" else ("resources/read", _RemoteResource)
    fields = {} if kind == "prompt" else {"uri": entry.get("uriTemplate") or entry["uri"]}
    own = {key: value for key, value in own.items() if key in cls.allowed and key != "response_model"}
    relayed.pop("inputSchema", None)
    made = cls.of(Forwarder(method, entry, forward, providers), own, relayed=relayed, **fields)
    names = made.variables if kind == "resource" else [each["name"] for each in entry.get("arguments") or ()]
    if "uriTemplate" in entry and not names:
        raise ValueError("its template has no variable")
    return replace(made, completions=dict.fromkeys(names, _Suggester(method, entry, forward, providers)))
