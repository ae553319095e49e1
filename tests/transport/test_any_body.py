"""Whatever is sent, the reply is well formed and no internal error."""

import json
from typing import Literal

import pytest
from fastapi import FastAPI
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from fastapi_mcp_server import McpRouter, Progress
from fastapi_mcp_server.testing import McpTestClient
from tests.support.messages import CAPABILITIES, VERSION

seeded = settings(
    derandomize=True, database=None, deadline=None, max_examples=200, suppress_health_check=list(HealthCheck)
)

WORDS = ["work", "ref/prompt", "ref/resource", "notes://1", "notes://{n}", "notes://%ff", "n", "info", "2025-11-25", ""]
KEYS = ["name", "uri", "type", "value", "arguments", "n", "items", "kind", "roots", "elicitation"]
words = st.sampled_from(WORDS)
scalars = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8) | words
values = st.recursive(
    scalars,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYS), inner, max_size=3),
    max_leaves=5,
)
objects = st.dictionaries(st.sampled_from(KEYS), values, max_size=3)

VALID = {
    "initialize": {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "a", "version": "1"}},
    "server/discover": {},
    "logging/setLevel": {"level": "info"},
    "tools/list": {"cursor": None},
    "resources/list": {"cursor": None},
    "tools/call": {"name": "work", "arguments": {"n": 1}, "requestState": None, "inputResponses": None},
    "prompts/get": {"name": "work", "arguments": {"kind": "a"}},
    "resources/read": {"uri": "notes://1"},
    "completion/complete": {
        "ref": {"type": "ref/prompt", "name": "work"},
        "argument": {"name": "kind", "value": ""},
        "context": {"arguments": {}},
    },
    "notifications/cancelled": {"requestId": 1, "reason": ""},
}
META_KEYS = ["progressToken", "io.modelcontextprotocol/logLevel", "io.modelcontextprotocol/clientInfo", CAPABILITIES]


@pytest.fixture(scope="module")
def client():
    mcp, app = McpRouter(), FastAPI()

    @mcp.tool
    async def work(progress: Progress, n: float = 0, items: list[int] | None = None) -> dict:
        await progress.report(1)
        return {"n": str(n), "items": items}

    @mcp.prompt(name="work")
    async def prompt(kind: Literal["a", "b"] = "a") -> str:
        return kind

    @mcp.resource("notes://{n}")
    async def note(n: int) -> str:
        return str(n)

    app.include_router(mcp)
    with McpTestClient(app, protocol_version="2025-11-25") as client:
        client.discover()
        yield client


def check(reply):
    assert reply.status_code in (200, 202, 400, 404)
    assert (reply.status_code == 202) == (reply.body == b"") == (reply.messages == [])
    assert b"Internal error" not in reply.body
    for message in reply.messages:
        json.dumps(message, allow_nan=False)
        assert message["jsonrpc"] == "2.0" and len(message.keys() & {"result", "error", "method"}) == 1
        assert type(message.get("id", 0)) in (int, str)
        if "error" in message:
            assert (type(message["error"]["code"]), type(message["error"]["message"])) == (int, str)


@seeded
@given(st.binary(max_size=20) | values | st.dictionaries(st.sampled_from(["id", "method", "params", "result"]), values))
def test_any_body(client, body):
    check(client.http("POST", body))
    if isinstance(body, dict):
        check(client.http("POST", {"jsonrpc": "2.0", **body}))
        check(client.http("POST", [{"jsonrpc": "2.0", **body}] * 2))


def places(value):
    for key, child in value.items():
        yield value, key
        if isinstance(child, dict):
            yield from places(child)


@pytest.mark.parametrize("method", VALID)
@settings(seeded, max_examples=60)
@given(data=st.data(), value=values | objects)
def test_a_valid_request_with_any_value_in_any_one_place(client, method, data, value):
    for version in ("2025-11-25", "2026-07-28"):
        params = json.loads(json.dumps(VALID[method]))
        stateless = {VERSION: version, CAPABILITIES: {}} if version == "2026-07-28" else {}
        params["_meta"] = {**dict.fromkeys(META_KEYS), **stateless}
        parent, key = data.draw(st.sampled_from(list(places(params))))
        parent[key] = value
        name = params.get("name", params.get("uri"))
        headers = {"mcp-protocol-version": version, "mcp-session-id": client.session_id, "mcp-method": method}
        headers["mcp-name"] = name if name in WORDS else None
        id_ = {} if method.startswith("notifications/") else {"id": 1}
        check(client.http("POST", {"jsonrpc": "2.0", **id_, "method": method, "params": params}, headers=headers))
