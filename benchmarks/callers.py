"""The ways to reach a server: as a REST client, or as an MCP client of either era. Each checks the envelope."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from pydantic_core import from_json

from .connection import Connection, Response, WrongReply
from .job import sample_order

_CLIENT = {"name": "benchmark", "version": "1"}
_BAD_TOKEN = {"Authorization": "Bearer forged"}
_BAD_ORDER = {"reference": 0, "lines": [{"sku": "tea", "quantity": 0, "unit_cents": 450}]}


class RouteCaller:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    async def call(self, number: int, arguments: dict[str, Any]) -> Any:
        return from_json((await self._connection.post("/job", arguments, {}).finish(200)).body)

    async def check_refusals(self) -> None:
        await self._connection.post("/job", sample_order(0), _BAD_TOKEN).finish(401)
        await self._connection.post("/job", _BAD_ORDER, {}).finish(422)


class McpCaller:
    def __init__(self, connection: Connection, headers: dict[str, str], meta: dict[str, Any]) -> None:
        self._connection, self._headers, self._meta = connection, headers, meta

    def send(self, number: int, method: str, params: dict[str, Any], extra: Mapping[str, str] = {}) -> Response:
        headers = {**self._headers, **extra}
        if self._meta:
            headers |= {"Mcp-Method": method} | ({"Mcp-Name": params["name"]} if "name" in params else {})
            params = {**params, "_meta": self._meta | params.get("_meta", {})}
        request = {"jsonrpc": "2.0", "id": number, "method": method, "params": params}
        return self._connection.post("/mcp", request, headers)

    async def request(self, number: int, method: str, params: dict[str, Any]) -> tuple[Any, list[Any]]:
        """The result, and the notifications before it."""
        *notifications, reply = (await self.send(number, method, params).finish(200)).messages()
        if reply.get("id") != number or "result" not in reply:
            raise WrongReply(f"Request {number} got {reply!s:.300}")
        return reply["result"], notifications

    async def call(self, number: int, arguments: dict[str, Any], events: int = 0) -> Any:
        params = {"name": "job", "arguments": arguments} | ({"_meta": {"progressToken": number}} if events else {})
        result, notifications = await self.request(number, "tools/call", params)
        if "structuredContent" not in result or result.get("isError"):
            raise WrongReply(f"Request {number} got {result!s:.300}")
        if from_json(result["content"][0]["text"]) != result["structuredContent"]:
            raise WrongReply(f"The text differs from the structured result: {result!s:.300}")
        reports = [{"progressToken": number, "progress": step + 1, "total": events} for step in range(events)]
        if [each.get("params") for each in notifications] != reports:
            raise WrongReply(f"Request {number} expected {events} progress events, and got {notifications!s:.300}")
        return result["structuredContent"]

    async def check_refusals(self) -> None:
        """A server that skipped a check would look faster than it is."""
        params = {"name": "job", "arguments": sample_order(0)}
        await self.send(0, "tools/call", params, _BAD_TOKEN).finish(401)
        await self.send(0, "tools/call", params, {"Origin": "https://elsewhere.invalid"}).finish(403)
        result, _ = await self.request(0, "tools/call", {"name": "job", "arguments": _BAD_ORDER})
        if not result.get("isError"):
            raise WrongReply(f"An invalid order got {result!s:.300}")


class TextCaller(McpCaller):
    """For fastapi-mcp, which sends no structured results and does not check `Origin`."""

    async def call(self, number: int, arguments: dict[str, Any], events: int = 0) -> Any:
        result, _ = await self.request(number, "tools/call", {"name": "job", "arguments": arguments})
        return from_json(result["content"][0]["text"])

    async def check_refusals(self) -> None:
        await self.send(0, "tools/call", {"name": "job", "arguments": sample_order(0)}, _BAD_TOKEN).finish(401)


class BareCaller(McpCaller):
    """For the bare JSON-RPC route, which checks only the token and the message."""

    async def check_refusals(self) -> None:
        await self.send(0, "tools/call", {"name": "job", "arguments": sample_order(0)}, _BAD_TOKEN).finish(401)
        await self.send(0, "tools/call", {"name": "job", "arguments": _BAD_ORDER}).finish(422)


Caller = RouteCaller | McpCaller
Opener = Callable[[Connection], Awaitable[Caller]]


async def route(connection: Connection) -> RouteCaller:
    return RouteCaller(connection)


async def modern(connection: Connection, kind: type[McpCaller] = McpCaller) -> McpCaller:
    meta = {
        "io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientCapabilities": {},
        "io.modelcontextprotocol/clientInfo": _CLIENT,
    }
    return kind(connection, {"MCP-Protocol-Version": "2026-07-28"}, meta)


async def bare(connection: Connection) -> McpCaller:
    return await modern(connection, BareCaller)


async def legacy(connection: Connection, kind: type[McpCaller] = McpCaller) -> McpCaller:
    params = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": _CLIENT}
    request = {"jsonrpc": "2.0", "id": "i", "method": "initialize", "params": params}
    opened = await connection.post("/mcp", request, {}).finish(200)
    headers = {"MCP-Protocol-Version": "2025-11-25"}
    if session := opened.headers.get("mcp-session-id"):
        headers["Mcp-Session-Id"] = session
    await connection.post("/mcp", {"jsonrpc": "2.0", "method": "notifications/initialized"}, headers).finish(202)
    return kind(connection, headers, {})


def opener_for(server: str) -> Opener:
    return route if server == "route" else modern


def expect(got: Any, wanted: Any, number: int) -> None:
    if got != wanted:
        raise WrongReply(f"Request {number} expected {wanted!s:.300}, and got {got!s:.300}")
