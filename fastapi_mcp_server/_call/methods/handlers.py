"""Calling a tool, getting a prompt and reading a resource. Each method finds the handler; `serve.py` calls it."""

from collections.abc import Callable
from typing import Any, TypeVar

from ..._catalog.declarations import Prompt, Resource, Tool
from ..._catalog.handler import Plan
from ..._protocol import shaping
from ..._protocol.codec import JsonObject, parse_digits
from ..._protocol.content import compact
from ..._protocol.errors import INVALID_PARAMS, McpError, quote
from ..._protocol.jsonrpc import Result, optional, required
from ..._protocol.param_headers import check_arguments
from ..._schema.decimals import keep_digits
from ..._schema.results import InvalidResult, unencodable
from .. import access
from ..call import TRANSPORT_KEY, Call
from ..feature import Invocation
from .lists import translate_fields

T = TypeVar("T")


async def find(call: Call, kind: str, name: str) -> Any:
    """The tool or prompt of that name, if it exists for this caller and the caller has its scopes."""
    found: Any = call.server.catalog.members[kind].get(name) or await access.named(call, kind, name)
    exists = found is not None and call.message.version in found.versions
    if not exists or (found.predicates and not await access.visible(call, [found])):
        raise McpError(INVALID_PARAMS, f"Unknown {kind}: {quote(name)}.")
    call.target.declaration = found
    if call.identity is not None:
        access.require_scopes(call, found)
    return found


async def find_resource(call: Call, uri: str) -> tuple[Resource, JsonObject]:
    """The resource that `uri` names for this caller, and the values of its template's variables."""
    for resource, variables in call.server.catalog.match(uri):
        if await _admits(call, resource):
            return resource, variables
    for resource in await access.from_features(call, "resource", uri):
        if await _admits(call, resource):
            return resource, {}
    raise shaping.resource_not_found(uri, call.message.version)


async def _admits(call: Call, resource: Resource) -> bool:
    if not await access.exists(call, resource):
        return False
    if call.message.method == "resources/read":
        call.target.declaration = resource
    access.require_scopes(call, resource)
    return True


class _ToolInvocation(Invocation):
    handler: Tool

    def validate(self, plan: Plan) -> dict[str, Any]:
        if self.handler.written is None:
            values, self.note = plan.arguments.bind_tool(self.arguments, strict=self.strict)
            return values
        self.handler.written.check(self.arguments)
        self.extra = self.arguments if self.handler.takes_rest else None
        return plan.arguments.bind(self.arguments, strict=True, check_names=False)


async def call_tool(call: Call) -> Invocation:
    name = call.target.name = required(call.message.params, "name", str)
    sent = call.target.arguments = optional(call.message.params, "arguments", dict) or {}
    return invoke_tool(call, await find(call, "tool", name), sent)


def invoke_tool(call: Call, tool: Tool, sent: JsonObject, *, is_indirect: bool = False) -> Invocation:
    """With `is_indirect`, the client named another tool, and so does not know which arguments are also headers."""
    settings, plan, is_required = call.server.settings, call.plan(tool), call.delivery.requires_headers
    if (plan.mirrors or settings.strict_headers) and is_required is not None:
        # The stdio bridge writes these headers itself, and knows only the catalog's tools, not an included server's.
        is_unknown = TRANSPORT_KEY in call.scope and tool.key not in call.server.catalog.members["tool"]
        headers, is_required = call.message.headers, is_required and not (is_indirect or is_unknown)
        check_arguments(headers, plan.mirrors, sent, required=is_required, refuse_unknown=settings.strict_headers)
    if (declared := plan.arguments).shape.has_decimals and (read_digits := call.message.read_digits):
        sent = call.target.arguments = keep_digits(sent, declared, lambda: _sent_arguments(read_digits(), is_indirect))
    encode = tool.view_result if "app" in tool.options else tool.output.tool_output
    return _ToolInvocation(tool, sent, encode, strict=settings.strict_arguments)


def _sent_arguments(message: JsonObject, is_indirect: bool) -> Any:
    arguments = message["params"]["arguments"]
    inner = arguments["arguments"] if is_indirect else arguments
    return parse_digits(inner.encode()) if isinstance(inner, str) else inner  # A model can send an object as text.


async def get_prompt(call: Call) -> Invocation:
    name = call.target.name = required(call.message.params, "name", str)
    sent = call.target.arguments = optional(call.message.params, "arguments", dict) or {}
    prompt: Prompt = await find(call, "prompt", name)
    described = compact(description=prompt.description)

    async def translate() -> None:
        described.update((await translate_fields(call, described))[0])

    def encode(value: Any) -> Result:
        return _encoded(lambda: prompt.result(value, described, call.message.version))

    strict = call.server.settings.strict_arguments
    return Invocation(prompt, sent, encode, prepare=translate, strict=strict, check_names=True)


async def read_resource(call: Call) -> Invocation:
    version = call.message.version
    uri = call.target.name = required(call.message.params, "uri", str)
    resource, variables = await find_resource(call, uri)
    call.target.arguments = variables

    def encode(value: Any) -> Result:
        contents = resource.contents(value, uri)
        return _encoded(lambda: Result.of({"contents": [shaping.resource_contents(c, version) for c in contents]}))

    async def add_cache_hint(result: Result) -> Result:
        cache, graph = resource.cache, call.plan(resource).graph
        reusable = call.questions is None or not (call.questions.answers or call.questions.state)
        may_know_locale = call.locale is not None and graph.tree is not None  # Through its dependencies.
        public = cache.public and reusable and not (resource.predicates or graph.scopes or may_know_locale)
        result.members += shaping.cache_hint(version, cache.ttl if reusable else 0, public)
        return result

    return Invocation(resource, variables, encode, add_cache_hint, extra=variables if resource.takes_rest else None)


def _encoded(encode: Callable[[], T]) -> T:
    try:
        return encode()
    except ValueError as error:
        raise InvalidResult(unencodable(error)) from None
