"""Getting a prompt and reading a resource."""

from collections.abc import Callable
from typing import Any, TypeVar

from ..._catalog.resources import Prompt, Resource
from ..._protocol import shaping
from ..._protocol.codec import JsonObject
from ..._protocol.content import compact
from ..._protocol.jsonrpc import Result, optional, required
from ..._protocol.secrets import hide_secrets
from ..._schema.results import InvalidResult, convert, unencodable
from ..._schema.sdk_results import prompt_parts
from .. import access
from ..call import Call
from ..invoke import invoke
from .lists import translate_fields

T = TypeVar("T")


async def find_resource(call: Call, uri: str) -> tuple[Resource, JsonObject]:
    """The resource that `uri` names for this caller, and the values of its template's variables."""
    for resource, variables in call.server.catalog.match(uri):
        if await _admits(call, resource):
            return resource, variables
    for resource in await access.from_sources(call, "resource", uri):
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


async def get_prompt(call: Call) -> Result:
    name = call.target.name = required(call.message.params, "name", str)
    sent = call.target.arguments = optional(call.message.params, "arguments", dict) or {}
    prompt: Prompt = await access.find(call, "prompt", name)
    call.target.declaration = prompt
    access.require_scopes(call, prompt)
    described = compact(description=prompt.text)

    async def translate() -> None:
        described.update((await translate_fields(call, described))[0])

    def encode(value: Any) -> Result:
        turns, description, meta = convert(prompt_parts, value)
        messages = [shaping.message(turn, call.message.version) for turn in turns]
        return _result(call, {**described, **compact(description=description), "messages": messages}, meta)

    return await invoke(call, prompt, sent, lambda value: _encoded(lambda: encode(value)), "advise", translate)


async def read_resource(call: Call) -> Result:
    version = call.message.version
    uri = call.target.name = required(call.message.params, "uri", str)
    resource, variables = await find_resource(call, uri)
    call.target.arguments = variables

    def encode(value: Any) -> Result:
        contents = resource.contents(value, uri)
        return _encoded(lambda: _result(call, {"contents": [shaping.resource_contents(c, version) for c in contents]}))

    result = await invoke(call, resource, variables, encode)
    cache, graph = resource.cache, call.plan(resource).graph
    reusable = call.questions is None or not (call.questions.answers or call.questions.state)
    may_know_locale = call.locale is not None and graph.tree is not None  # Through its dependencies.
    public = cache.public and reusable and not (resource.predicates or graph.scopes or may_know_locale)
    result.members += shaping.cache_hint(version, cache.ttl if reusable else 0, public)
    return result


def _result(call: Call, fields: JsonObject, meta: Any = None) -> Result:
    """Without the credentials that the call was given or has sent."""
    return Result.of(hide_secrets(fields, call.secrets, only_known=True) if call.secrets else fields, meta)


def _encoded(encode: Callable[[], T]) -> T:
    try:
        return encode()
    except ValueError as error:
        raise InvalidResult(unencodable(error)) from None
