"""Suggestions for prompt arguments and template variables."""

from collections.abc import Iterable, Sized
from itertools import islice
from typing import Any

from pydantic_core import to_jsonable_python

from ..._catalog.resources import Completable, Resource
from ..._catalog.uri_template import MAX_URI_LENGTH
from ..._protocol.codec import dump
from ..._protocol.content import compact
from ..._protocol.errors import INVALID_PARAMS, McpError, quote
from ..._protocol.jsonrpc import Result, optional, required
from ..._schema.arguments import InvalidArguments
from ..._schema.results import InvalidResult, unencodable
from .. import access
from ..call import Call
from ..invoke import invoke

_MAX_VALUES = 100  # Fixed by the specification.


async def complete(call: Call) -> Result:
    argument = required(call.message.params, "argument", dict)
    name, typed = required(argument, "name", str), required(argument, "value", str)
    given = optional(optional(call.message.params, "context", dict) or {}, "arguments", dict) or {}
    if not all(type(value) is str for value in given.values()):
        raise McpError(INVALID_PARAMS, "The values of `context.arguments` must be strings.")
    completer = (await _target(call, required(call.message.params, "ref", dict))).completers.get(name)
    if completer is None:
        return _completion(())
    call.target.arguments = given
    access.require_scopes(call, completer)
    arguments = {**given, "value": typed, "arguments": given}
    try:
        call.plan(completer).arguments.bind(arguments)
    except InvalidArguments:
        return _completion(())  # The user has not yet filled in what the completer needs.
    return await invoke(call, completer, arguments, _completion)


async def _target(call: Call, reference: dict[str, Any]) -> Completable:
    if reference.get("type") == "ref/prompt":
        name = call.target.name = required(reference, "name", str)
        prompt: Completable = await access.find(call, "prompt", name)
        call.target.declaration = prompt
        access.require_scopes(call, prompt)
        return prompt
    if reference.get("type") != "ref/resource":
        raise McpError(INVALID_PARAMS, '`ref.type` must be "ref/prompt" or "ref/resource".')
    uri = call.target.name = required(reference, "uri", str)
    is_short = len(uri) <= MAX_URI_LENGTH
    target: Completable | None = await access.named(call, "resource", Resource.key_of(uri)) if is_short else None
    if target is None or not await access.exists(call, target):
        raise McpError(INVALID_PARAMS, f"Unknown resource template: {quote(uri)}.")
    access.require_scopes(call, target)
    return target


def _completion(values: Any) -> Result:
    if isinstance(values, Result):  # Another server's answer, with its own total.
        return values
    if isinstance(values, str | bytes) or not isinstance(values, Iterable):
        raise InvalidResult("a completer must return a list of values")
    first = list(islice(values, _MAX_VALUES + 1))
    more = len(first) > _MAX_VALUES
    total = len(values) if isinstance(values, Sized) else None if more else len(first)
    try:
        texts = [_as_text(value) for value in first[:_MAX_VALUES]]
        return Result.of({"completion": compact(values=texts, total=total, hasMore=more)})
    except ValueError as error:
        raise InvalidResult(unencodable(error)) from None


def _as_text(value: Any) -> str:
    """The text that an argument of the value's type reads back as that value."""
    value = to_jsonable_python(value)
    if value is None or isinstance(value, dict | list):
        raise InvalidResult("a completer's values must be text, or scalars such as numbers, dates and enum members")
    return value if isinstance(value, str) else dump(value).decode()
