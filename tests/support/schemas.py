"""What a strict host does with a tool, and tools made from a type."""

import json

import jsonschema_rs
import pydantic
import pytest

PYDANTIC = tuple(map(int, pydantic.VERSION.split(".")[:2]))


def needs_pydantic(*version):
    return pytest.mark.skipif(version > PYDANTIC, reason=f"needs Pydantic {version[0]}.{version[1]}")


def check(schema, value):
    """Hosts differ in the draft that they apply."""
    for draft in (jsonschema_rs.Draft202012Validator, jsonschema_rs.Draft7Validator):
        draft(schema, validate_formats=True).validate(value)


def listed(client, name="tool"):
    return next(tool for tool in client.list_tools() if tool["name"] == name)


def properties(client, name="tool"):
    return listed(client, name)["inputSchema"]["properties"]


def checked_call(client, name="tool", arguments=None):
    """The structured result, after a check against the output schema and the text mirror."""
    reply = client.call_tool(name, arguments)
    check(listed(client, name)["outputSchema"], reply.structured)
    assert json.loads(reply.text) == reply.structured
    return reply.structured


def failure(reply):
    assert reply.is_error, reply.result
    return reply.text


def taking(mcp, annotation, *default):
    """Declare `tool(value: annotation = default)`. Returns the list of values that it gets."""
    received = []

    async def tool(other: int, value):
        received.append(value)

    tool.__annotations__["value"] = annotation
    tool.__defaults__ = (0, *default) if default else None
    mcp.add_tool(tool)
    return received


def returning(mcp, annotation, value, **options):
    """Declare `tool() -> annotation`, which returns `value`. `...` leaves the annotation out."""

    async def tool():
        return value

    if annotation is not ...:
        tool.__annotations__["return"] = annotation
    mcp.add_tool(tool, **options)
