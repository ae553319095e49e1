"""Tools, prompts and resources that stand for an included server's. Their entries and results are the server's own."""

import glob
import inspect
import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Annotated, Any

from mcp import types
from pydantic import Field
from pydantic_core import from_json
from starlette.requests import Request

from ..._call.call import SCOPE_KEY, Call
from ..._catalog.completer import Completer
from ..._catalog.declarations import SCOPES_KEY, Completable, Declaration, Prompt, Resource, Tool
from ..._catalog.handler import Plan
from ..._catalog.uri_template import Uri, UriTemplate, canonical
from ..._fastapi import GraphContext
from ..._protocol.codec import JsonObject, dump
from ..._protocol.content import ToolResult, compact
from ..._protocol.jsonrpc import Result
from ..._protocol.questions import InputRequired
from ..._protocol.shaping import ToolOutput
from ..._protocol.versions import STATELESS, ProtocolVersion
from ..._schema.argument_errors import as_json
from ..._schema.results import Output, convert
from ..._schema.written_schema import WrittenSchema
from ..._settings import Cache
from ..upstream import Upstream, keyword_parameter, shortened

Forward = Callable[[Call, str, JsonObject], Awaitable[JsonObject | InputRequired]]
"""Sends a method and its parameters to the included server, for the call's caller."""

PROTOCOL_META = "io.modelcontextprotocol/"
_EXPRESSION = re.compile(r"\{[^{}]*\}")


def safe_name(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_.-]", "_", name)


class _Remote(Declaration):
    translatable = False

    def __init__(
        self, entry: JsonObject, upstream: Upstream, shared: Mapping[str, Any], forward: Forward, function: Any
    ) -> None:
        self.source = entry
        self._scopes = upstream.scopes
        self._forward = forward
        name = upstream.prefix + entry["name"]
        own = {
            "name": name if self.kind == "resource" else shortened(safe_name(name)),
            "meta": {key: value for key, value in (entry.get("_meta") or {}).items() if key != SCOPES_KEY},
        }
        options = {**self.merge(shared, upstream.shared), **own}
        super().__init__(function, {key: value for key, value in options.items() if key in self.allowed})

    def _make_plan(self, context: GraphContext) -> Plan:
        plan = super()._make_plan(context)
        plan.graph.scopes |= self._scopes
        return plan

    def _fields(self, plan: Plan) -> JsonObject:
        # `execution` offers the server's tasks, which do not cross the gateway.
        return {k: v for k, v in self.source.items() if k not in ("name", "_meta", "execution") and v is not None}


class _Unchecked(WrittenSchema):
    """The included server checks its own arguments, and may accept more than its schema says."""

    def __init__(self, schema: JsonObject) -> None:
        self.schema = schema

    def check(self, sent: JsonObject) -> None:
        as_json(sent)


class _Unchanged(Output):
    def tool_output(self, value: Any) -> ToolOutput:
        if not isinstance(value, ToolResult):
            return super().tool_output(value)  # An interceptor's own value.
        structured = None if value.structured is None else dump(value.structured)
        return ToolOutput(value.content, structured, False, value.is_error, value.meta)


_UNCHANGED = _Unchanged(Any)


class RemoteTool(_Remote, Tool):
    def __init__(self, entry: JsonObject, upstream: Upstream, shared: Mapping[str, Any], forward: Forward) -> None:
        async def call_tool(mcp__request: Request, **_: Any) -> ToolResult | InputRequired:
            call: Call = mcp__request.scope[SCOPE_KEY]
            result = await forward(call, "tools/call", {"name": entry["name"], "arguments": call.target.arguments})
            return result if isinstance(result, InputRequired) else convert(lambda _: _tool_result(result, call), None)

        super().__init__(entry, upstream, shared, forward, call_tool)

    def _read_options(self) -> None:
        super()._read_options()
        # Some servers write null for an empty list or object, for which hosts refuse the whole list of tools.
        schema = self.source["inputSchema"]
        empty = {keyword for keyword in ("properties", "required") if schema.get(keyword) is None}
        self.written = _Unchecked({keyword: value for keyword, value in schema.items() if keyword not in empty})

    def _fields(self, plan: Plan) -> JsonObject:
        fields = {**super()._fields(plan), "inputSchema": self.input_schema(plan)}
        if not self.options.get("output_schemas", True):
            fields.pop("outputSchema", None)
        return fields

    def _declare(self) -> None:
        Declaration._declare(self)
        self.output = _UNCHANGED

    def entry(self, plan: Plan, version: ProtocolVersion) -> bytes:
        # Before 2026-07-28, an output schema that is not an object's makes hosts refuse the whole list.
        entry = super().entry(plan, version)
        if version in STATELESS or (self.source.get("outputSchema") or {"type": "object"}).get("type") == "object":
            return entry
        return dump({key: value for key, value in from_json(entry).items() if key != "outputSchema"})


def _tool_result(result: JsonObject, call: Call) -> ToolResult:
    structured = result.get("structuredContent")
    if not (call.message.stateless or isinstance(structured, dict | None)):
        structured = {"result": structured}
    meta = {key: value for key, value in (result.get("_meta") or {}).items() if not key.startswith(PROTOCOL_META)}
    is_error = result.get("isError") is True
    return ToolResult(result.get("content", ()), structured=structured, is_error=is_error, meta=meta or None)


class _RemoteCompletable(_Remote, Completable):
    def _forward_completions(self, names: Sequence[str], reference: JsonObject) -> None:
        forward = self._forward

        async def complete(request: Request) -> Result:
            call: Call = request.scope[SCOPE_KEY]
            params = {name: call.message.params.get(name) for name in ("argument", "context")}
            result = await forward(call, "completion/complete", compact(ref=reference, **params))
            assert isinstance(result, dict)
            return Result.of({"completion": result["completion"]})

        self.completers = {name: Completer(complete, self, name) for name in names}
        for completer in self.completers.values():
            completer.timeout = self.timeout


class RemotePrompt(_RemoteCompletable, Prompt):
    def __init__(self, entry: JsonObject, upstream: Upstream, shared: Mapping[str, Any], forward: Forward) -> None:
        async def get_prompt(**keywords: Any) -> types.GetPromptResult | InputRequired:
            call: Call = keywords["mcp__request"].scope[SCOPE_KEY]
            result = await forward(call, "prompts/get", {"name": entry["name"], "arguments": call.target.arguments})
            return result if isinstance(result, InputRequired) else types.GetPromptResult.model_validate(result)

        self._names = list(dict.fromkeys(argument["name"] for argument in entry.get("arguments") or ()))
        parameters = [
            keyword_parameter(f"argument_{index}", Annotated[Any, Field(validation_alias=name)], None)
            for index, name in enumerate(self._names)
        ]
        vars(get_prompt)["__signature__"] = inspect.Signature([*parameters, keyword_parameter("mcp__request", Request)])
        super().__init__(entry, upstream, shared, forward, get_prompt)

    def _declare(self) -> None:
        Declaration._declare(self)
        self._forward_completions(self._names, {"type": "ref/prompt", "name": self.source["name"]})


class _AnyTemplate(UriTemplate):
    """Any template of RFC 6570. It only has to choose the server, which then reads the variables itself."""

    def __init__(self, text: str, *, is_template: bool) -> None:
        expressions = _EXPRESSION.findall(text) if is_template else []
        self.variables = [name for each in expressions for name in re.findall(r"[\w%][\w.%]*", each.split(":")[0])]
        self._glob = "*".join(glob.escape(canonical(literal)) for literal in _EXPRESSION.split(text))

    def match(self, uri: Uri) -> dict[str, str] | None:
        return {} if self.variables and fnmatchcase(uri.canonical, self._glob) else None


class RemoteResource(_RemoteCompletable, Resource):
    def __init__(self, entry: JsonObject, upstream: Upstream, shared: Mapping[str, Any], forward: Forward) -> None:
        async def read_resource(request: Request) -> types.ReadResourceResult | InputRequired:
            call: Call = request.scope[SCOPE_KEY]
            result = await forward(call, "resources/read", {"uri": call.target.name})
            return result if isinstance(result, InputRequired) else types.ReadResourceResult.model_validate(result)

        super().__init__(entry, upstream, shared, forward, read_resource)

    def _declare(self) -> None:
        self.uri = self.source.get("uriTemplate") or self.source["uri"]
        self.template = _AnyTemplate(self.uri, is_template="uriTemplate" in self.source)
        if "uriTemplate" in self.source and not self.template.variables:
            raise ValueError("its template has no variable")
        self.key = self.key_of(self.uri)
        self.cache, self.output = Cache(), _UNCHANGED
        self._forward_completions(self.template.variables, {"type": "ref/resource", "uri": self.uri})
