"""An MCP client for tests, which talks to an ASGI app directly."""

import asyncio
import inspect
import itertools
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack
from typing import Any, Self

from fastapi.encoders import jsonable_encoder
from starlette.routing import Mount
from starlette.types import ASGIApp

from .._fastapi import route_contexts
from .._protocol import client
from .._protocol.client import LogLevel
from .._protocol.codec import JsonObject
from .._protocol.content import compact
from .._protocol.errors import HEADER_MISMATCH
from .._protocol.param_headers import find_mirrors, mirrored_headers
from .._protocol.versions import STATELESS, ProtocolVersion
from .._transport.endpoint import EntryRoute
from .._transport.in_process import JSON_RPC_HEADERS, HttpExchange, disconnect_all, running
from .replies import AsyncOpenCall, McpReply, OnMessage, SendCancel

Headers = Mapping[str, str | None]
"""A value of None leaves the header out."""
OnProgress = Callable[[float, float | None, str | None], object]

_INFO = {"name": "McpTestClient", "version": "1"}
_ANSWER_CAPABILITIES: JsonObject = {"elicitation": {"form": {}, "url": {}}, "sampling": {"tools": {}}, "roots": {}}
_MAX_STEPS = 1000  # The most pages of a list, or rounds of a call, before a test fails.


class AsyncMcpTestClient:
    """Runs an app's real ASGI path, with its lifespan, middleware and overrides, and no socket.

    ```python
    async with AsyncMcpTestClient(app) as client:
        reply = await client.call_tool("add", {"a": 1, "b": 2})
        assert reply.structured == {"result": 3}
    ```

    Args:
        app: The ASGI app.
        path: The endpoint's path, with any query. Default: the app's only MCP endpoint.
        headers: Sent with every request. They can be changed later through `client.headers`.
        protocol_version: The revision to speak. Before 2026-07-28, the first request is preceded by `initialize`.
        answer: A function from a question (`{"method": ..., "params": ...}`) to the client's result.
            Without it, a call that asks ends with the `input_required` result or waits for `respond`.
        capabilities: The client's capabilities. Default: elicitation, sampling and roots with `answer`, else none.
        log_level: The least severe log level to ask for.
        base_url: The scheme and host of requests.
        timeout: Seconds to wait for each message, after which `TimeoutError` is raised.
        max_captured_bytes: The largest reply that is kept. A larger one raises `AssertionError`.
    """

    def __init__(
        self,
        app: ASGIApp,
        *,
        path: str | None = None,
        headers: Headers | None = None,
        protocol_version: str = ProtocolVersion.V2026_07_28,
        answer: Callable[[JsonObject], Any] | None = None,
        capabilities: Mapping[str, Any] | None = None,
        log_level: LogLevel | None = None,
        base_url: str = "http://testserver",
        timeout: float = 10,
        max_captured_bytes: int = 64 * 1024 * 1024,
    ) -> None:
        self.headers: dict[str, str | None] = dict(headers or {})
        self.session_id: str | None = None
        self._app = app
        self._url = base_url + (path if path is not None else _only_endpoint(app))
        self._version = ProtocolVersion(protocol_version)
        self._stateless = self._version in STATELESS
        self._answer = answer
        self._capabilities = dict(capabilities if capabilities is not None else _ANSWER_CAPABILITIES if answer else {})
        self._log_level = log_level
        self._timeout = timeout
        self._max_bytes = max_captured_bytes
        self._ids = itertools.count(1)
        self._header_params: dict[str, Any] = {}
        self._state: dict[str, Any] | None = None
        self._open: set[HttpExchange] = set()
        self._stack = AsyncExitStack()
        self._handshake_lock = asyncio.Lock()

    async def __aenter__(self) -> Self:
        self._handshake_lock = asyncio.Lock()  # A blocking client has a new event loop each time it is entered.
        self._state = await self._stack.enter_async_context(running(self._app))
        return self

    async def __aexit__(self, *exception: object) -> None:
        async with self._stack:
            if stuck := await disconnect_all(self._open, min(self._timeout, 2)):
                await asyncio.wait(stuck, timeout=self._timeout)
        self._state = None

    async def call_tool(
        self,
        name: str,
        arguments: Mapping[str, Any] | None = None,
        *,
        on_progress: OnProgress | None = None,
        meta: Mapping[str, Any] | None = None,
        headers: Headers | None = None,
    ) -> McpReply:
        """Call a tool. `on_progress` gets `(progress, total, message)` as each report arrives."""
        params = compact(name=name, arguments=arguments or {}, _meta=meta)
        reply = await self.request("tools/call", params, on_progress=on_progress, headers=headers)
        if reply.error and reply.error["code"] == HEADER_MISMATCH and name not in self._header_params:
            await self._list_tools(_credential_headers(headers))  # Schemas say which arguments are also headers.
            return await self.request("tools/call", params, on_progress=on_progress, headers=headers)
        return reply

    async def read_resource(self, uri: str) -> McpReply:
        """Read a resource."""
        return await self.request("resources/read", {"uri": uri})

    async def get_prompt(self, name: str, arguments: Mapping[str, str] | None = None) -> McpReply:
        """Get a prompt."""
        return await self.request("prompts/get", compact(name=name, arguments=arguments))

    async def complete(
        self,
        argument: str,
        value: str = "",
        *,
        prompt: str | None = None,
        template: str | None = None,
        context: Mapping[str, str] | None = None,
    ) -> McpReply:
        """Suggestions for an argument of a `prompt` or a resource `template`. `context` holds the other arguments."""
        if (prompt is None) == (template is None):
            raise TypeError("complete() takes either prompt= or template=.")
        params = compact(
            ref={"type": "ref/resource", "uri": template} if prompt is None else {"type": "ref/prompt", "name": prompt},
            argument={"name": argument, "value": value},
            context=context and {"arguments": context},
        )
        return await self.request("completion/complete", params)

    async def list_tools(self) -> list[JsonObject]:
        """The tools, from every page."""
        return await self._list_tools({})

    async def _list_tools(self, headers: Headers) -> list[JsonObject]:
        tools = await self._list("tools/list", "tools", headers)
        self._header_params = {tool["name"]: find_mirrors(tool["inputSchema"]) for tool in tools}
        return tools

    async def list_prompts(self) -> list[JsonObject]:
        """The prompts, from every page."""
        return await self._list("prompts/list", "prompts")

    async def list_resources(self) -> list[JsonObject]:
        """The resources, from every page."""
        return await self._list("resources/list", "resources")

    async def list_resource_templates(self) -> list[JsonObject]:
        """The resource templates, from every page."""
        return await self._list("resources/templates/list", "resourceTemplates")

    async def discover(self) -> McpReply:
        """`server/discover`, or in an earlier revision `initialize`, which begins a new session."""
        if self._stateless:
            return await self.request("server/discover")
        self.session_id = None
        return await (await self._initialize({})).reply()

    async def request(
        self,
        method: str,
        params: Mapping[str, Any] | None = None,
        *,
        on_progress: OnProgress | None = None,
        headers: Headers | None = None,
    ) -> McpReply:
        """Send any request and wait for its end, answering its questions with `answer`."""
        answered: JsonObject = {}
        for _ in range(_MAX_STEPS):
            call = await self.start(method, {**(params or {}), **answered}, on_progress=on_progress, headers=headers)
            reply = await call.reply()
            result = reply.messages[-1].get("result", {}) if reply.messages else {}
            if self._answer is None or result.get("resultType") != "input_required":
                return reply
            answers = {key: await _awaited(self._answer(ask)) for key, ask in result.get("inputRequests", {}).items()}
            answered = compact(inputResponses=answers, requestState=result.get("requestState"))
        raise AssertionError(f"{method} was still asking after {_MAX_STEPS} rounds.")

    async def start(
        self,
        method: str,
        params: Mapping[str, Any] | None = None,
        *,
        on_progress: OnProgress | None = None,
        headers: Headers | None = None,
    ) -> AsyncOpenCall:
        """Send a request without waiting, to read its messages one by one, cancel it or disconnect."""
        caller = _credential_headers(headers)
        if refused := await self._handshake(caller):
            return refused
        id_, params = next(self._ids), dict(params or {})
        meta: JsonObject = {"progressToken": id_}
        if self._stateless:
            meta |= {client.VERSION_KEY: self._version, client.CAPABILITIES_KEY: self._capabilities}
            meta |= compact(**{client.INFO_KEY: _INFO, client.LOG_LEVEL_KEY: self._log_level})
        params["_meta"] = compact(**{**meta, **params.get("_meta", {})})

        async def on_message(message: JsonObject) -> None:
            if on_progress and message.get("method") == "notifications/progress":
                report = message["params"]
                await _awaited(on_progress(report["progress"], report.get("total"), report.get("message")))
            elif self._answer and "method" in message and "id" in message:
                question = {"method": message["method"], "params": message["params"]}
                await self.respond(message["id"], await _awaited(self._answer(question)), headers=caller)

        async def send_cancel(reason: str | None) -> None:
            await self.notify("notifications/cancelled", compact(requestId=id_, reason=reason), headers=caller)

        body = {"jsonrpc": "2.0", "id": id_, "method": method, "params": params}
        all_headers = {**self._protocol_headers(), **self._param_headers(method, params), **_lower(headers)}
        cancel = None if self._stateless else send_cancel
        return self._send("POST", body, all_headers, on_message=on_message, send_cancel=cancel)

    async def listen(self, *, resources: Sequence[str] = (), lists: bool = True) -> AsyncOpenCall:
        """Subscribe to resources, and with `lists` to tool, prompt and resource lists. Returns once subscribed.

        From 2026-07-28 on, the first message is the acknowledgment. Before, lists are always included.
        """
        if self._stateless:
            kinds = {f"{kind}ListChanged": lists for kind in ("tools", "prompts", "resources")}
            wanted = {**kinds, "resourceSubscriptions": list(resources)}
            call = await self.start("subscriptions/listen", {"notifications": wanted})
        else:
            for uri in resources:
                await self.request("resources/subscribe", {"uri": uri})
            call = await self._handshake({}) or self._send("GET", b"", self._protocol_headers())
        await call._started()
        return call

    async def notify(
        self, method: str, params: Mapping[str, Any] | None = None, *, headers: Headers | None = None
    ) -> McpReply:
        """Send a notification."""
        return await self._post(compact(method=method, params=params), headers)

    async def respond(
        self, request_id: str | int, result: Mapping[str, Any], *, headers: Headers | None = None
    ) -> McpReply:
        """Answer a request that a server of a 2025 revision sent on a stream."""
        return await self._post({"id": request_id, "result": result}, headers)

    async def http(self, method: str, body: Any = b"", *, headers: Headers | None = None) -> McpReply:
        """Send a raw HTTP request, without MCP's own headers. A body that is not bytes is sent as JSON."""
        return await self._send(method, body, _lower(headers)).reply()

    async def _post(self, message: JsonObject, headers: Headers | None) -> McpReply:
        headers = {**self._protocol_headers(), **_lower(headers)}
        return await self.http("POST", {"jsonrpc": "2.0", **message}, headers=headers)

    def _send(
        self,
        method: str,
        body: Any,
        headers: Headers,
        on_message: OnMessage | None = None,
        send_cancel: SendCancel | None = None,
    ) -> AsyncOpenCall:
        if self._state is None:
            raise RuntimeError("Use the test client in a `with` block, so that the app's lifespan runs.")
        merged = compact(**{**JSON_RPC_HEADERS, **_lower(self.headers), **headers})
        content = body if isinstance(body, bytes) else json.dumps(body, default=jsonable_encoder).encode()
        exchange = HttpExchange(self._app, self._state, method, self._url, merged, content)
        self._open.add(exchange)
        exchange.task.add_done_callback(lambda _: self._open.discard(exchange))
        return AsyncOpenCall(exchange, self._timeout, self._max_bytes, on_message, send_cancel)

    def _protocol_headers(self) -> dict[str, str | None]:
        return {"mcp-protocol-version": self._version.value, "mcp-session-id": self.session_id}

    def _param_headers(self, method: str, params: JsonObject) -> dict[str, str]:
        if not self._stateless:
            return {}
        mirrors = self._header_params.get(str(params.get("name")), {}) if method == "tools/call" else {}
        # Headers must match the body, so a UUID, a date or an enum member gets its JSON form.
        return mirrored_headers(method, jsonable_encoder(params) if mirrors else params, mirrors)

    async def _handshake(self, headers: Headers) -> AsyncOpenCall | None:
        """Begin a session if one is needed. Returns the `initialize` call if it was refused."""
        async with self._handshake_lock:
            if self._stateless or self.session_id is not None:
                return None
            call = await self._initialize(headers)
            return call if self.session_id is None else None

    async def _initialize(self, headers: Headers) -> AsyncOpenCall:
        params = {"protocolVersion": self._version, "capabilities": self._capabilities, "clientInfo": _INFO}
        call = self._send("POST", {"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": params}, headers)
        self.session_id = (await call.reply()).headers.get("mcp-session-id")
        if self.session_id is not None:
            await self.notify("notifications/initialized", headers=headers)
            if self._log_level:
                await self._post({"id": 0, "method": "logging/setLevel", "params": {"level": self._log_level}}, headers)
        return call

    async def _list(self, method: str, field: str, headers: Headers | None = None) -> list[JsonObject]:
        items: list[JsonObject] = []
        cursor = None
        for _ in range(_MAX_STEPS):
            result = (await self.request(method, compact(cursor=cursor), headers=headers)).result
            items += result[field]
            if (cursor := result.get("nextCursor")) is None:
                return items
        raise AssertionError(f"{method} had not ended after {_MAX_STEPS} pages.")


def _endpoints(app: Any) -> Iterator[str]:
    for context in route_contexts(getattr(app, "routes", ())):
        if isinstance(context.original_route, EntryRoute):
            yield str(context.path)
        elif isinstance(context.original_route, Mount):
            yield from (f"{context.path}{path}" for path in _endpoints(context.original_route))


def _only_endpoint(app: ASGIApp) -> str:
    paths = sorted(set(_endpoints(app)))
    if not paths:
        raise ValueError("No MCP endpoint was found. Call app.include_router(mcp), or for a wrapped app pass path=.")
    if len(paths) != 1 or "{" in paths[0]:
        raise ValueError(f"Pass path= to say where to connect. The app's MCP endpoints are: {paths}.")
    return paths[0]


def _lower(headers: Headers | None) -> dict[str, str | None]:
    return {name.lower(): value for name, value in (headers or {}).items()}


def _credential_headers(headers: Headers | None) -> Headers:
    """The headers of a request that its handshake, answers and cancel must send too, such as Authorization."""
    return {
        name: value for name, value in _lower(headers).items() if not name.startswith(("mcp-", "content-", "accept"))
    }


async def _awaited(value: Any) -> Any:
    return await value if inspect.isawaitable(value) else value
