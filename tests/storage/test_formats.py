"""What clients and backends hold across an upgrade. Every later release must open the samples: never edit them."""

import json
import logging
from pathlib import Path

import pytest
from fastapi import FastAPI
from pydantic import BaseModel

from fastapi_mcp_server import Ask, McpContext, McpRouter, RateLimit
from fastapi_mcp_server.auth import Identity, KeyRing
from fastapi_mcp_server.backends import MemoryBackend
from fastapi_mcp_server.testing import AsyncMcpTestClient
from tests.support.backends import CAPABILITIES, LEGACY, listening, next_update

pytestmark = pytest.mark.anyio

SAVED = json.loads(Path(__file__).with_name("format_1.json").read_text("utf-8"))
KEY = "the key of the saved format 1 samples"
BOB = {"action": "accept", "content": {"name": "Bob"}}


class Name(BaseModel):
    name: str


def connect(backend=None, version="2026-07-28", **options):
    """To the app that made the samples."""
    caller = Identity("ada", partition={"org": "é"})
    mcp = McpRouter(name="saved", auth=lambda: caller, secret_key=KEY, backend=backend, subscriptions=True, **options)

    @mcp.tool
    def greet(greeting: str, ask: Ask) -> str:
        return f"{greeting} {ask.form('Who?', Name).name} and {ask.form('And who?', Name).name}"

    @mcp.tool(rate_limit=RateLimit(1, per=3600))
    def describe(context: McpContext) -> str:
        return f"{context.protocol_version} {context.client_info['name']} {context.client_capabilities}"

    @mcp.resource("items://{item}")
    def item(item: str) -> str:
        return item

    @mcp.tool
    async def touch() -> None:
        await mcp.notify_resource_updated("items://a")

    app = FastAPI()
    app.include_router(mcp)
    return AsyncMcpTestClient(app, protocol_version=version, capabilities=CAPABILITIES, timeout=30)


def answering(state):
    return {"name": "greet", "arguments": {"greeting": "Hi"}, "requestState": state, "inputResponses": {"q2": BOB}}


async def in_session(client, session, method, **params):
    headers = {"mcp-session-id": session, "mcp-protocol-version": None}
    return await client.http("POST", {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}, headers=headers)


class Recording(MemoryBackend):
    def __init__(self):
        super().__init__()
        self.writes, self.buckets = [], []

    async def write(self, key, field, value, ttl):
        self.writes.append([key, field, value])
        await super().write(key, field, value, ttl)

    async def take(self, key, rate, burst):
        self.buckets.append(key)
        return await super().take(key, rate, burst)


async def use_session(session):
    async with connect(backend := Recording(), LEGACY) as client:
        await in_session(client, session, "tools/call", name="describe")
        await in_session(client, session, "logging/setLevel", level="error")
        await in_session(client, session, "resources/subscribe", uri="items://a")
        await client.http("DELETE", headers={"mcp-session-id": session})
        return {"writes": backend.writes.copy(), "buckets": backend.buckets}


async def test_a_sealed_token_opens():
    assert await KeyRing(KEY).unseal(SAVED["sealed"], b"binding") == b"plain \0\xff"


async def test_a_call_goes_on_from_saved_request_state():
    async with connect() as client:
        assert (await client.request("tools/call", answering(SAVED["request_state"]))).text == "Hi Ada and Bob"


async def test_state_in_a_later_format_is_refused_and_the_log_says_why(caplog):
    caplog.set_level(logging.INFO)
    async with connect() as client:
        reply = await client.request("tools/call", answering("v2" + SAVED["request_state"][2:]))
    assert reply.error["code"] == -32602
    assert "its format is v2" in caplog.text


async def test_a_saved_session_id_holds_its_handshake_and_a_later_format_asks_for_a_new_one():
    async with connect(version=LEGACY) as client:
        known, later = [
            await in_session(client, format_ + SAVED["session_id"][2:], "tools/call", name="describe")
            for format_ in ("s1", "s2")
        ]
    assert known.text == f"2025-06-18 saved-client {CAPABILITIES}"
    assert (later.status_code, "initialize" in later.error["message"]) == (404, True)


async def test_a_sessions_records_and_a_callers_bucket_keep_their_names():
    assert await use_session(SAVED["session_id"]) == SAVED["backend"]


async def test_workers_of_two_releases_hear_each_other():
    backend = MemoryBackend()
    async with connect(backend) as client:
        stream = await client.listen(resources=["items://a"])
        await backend.publish(SAVED["topic"], SAVED["message"])
        assert await next_update(stream) == "items://a"
        async with listening(backend, SAVED["topic"]) as messages:
            await client.call_tool("touch")
            assert json.loads(await anext(messages))[1:] == json.loads(SAVED["message"])[1:]
