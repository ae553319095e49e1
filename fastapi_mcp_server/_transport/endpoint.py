"""The endpoint's route, and one HTTP request to it: from its first check to its background tasks."""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine, Sequence
from typing import Any, ClassVar

from fastapi import APIRouter
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.types import Receive, Scope, Send

from .._call.background import run_background
from .._call.call import Call, ClientMessage, Delivery, Outcome, Phase
from .._call.runtime import MountedEndpoint
from .._call.serve import check_caller, serve
from .._call.server import Server
from .._call.sessions import SessionDelivery
from .._fastapi import APIRoute, HandlersRoute, matched_inclusion
from .._log import logger
from .._protocol import jsonrpc
from .._protocol.codec import dump
from .._protocol.errors import INTERNAL_ERROR, INVALID_REQUEST, Rejection
from .._protocol.jsonrpc import Envelope
from .._protocol.versions import HANDSHAKE, ProtocolVersion
from .origin import OriginPolicy, preflight_headers
from .reply import Reply, encode
from .request import Body, accepted, media_problem, read_headers, read_message

_REFUSALS = (401, 403, 404)


class EntryRoute(HandlersRoute):
    """The MCP endpoint's route. FastAPI solves none of its dependencies: `serve` does, along with the handler's."""

    server: ClassVar[Server]
    origins: ClassVar[OriginPolicy]

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        # FastAPI calls this once for each include, and keeps the result as long as that include's app.
        endpoints: dict[tuple[str, ...], MountedEndpoint] = {}

        async def handler(request: Request) -> Response:
            self.server.bus.notice(request.scope)
            names = tuple(request.scope["path_params"])
            endpoint = endpoints.get(names)
            if endpoint is None or not endpoint.inclusion.is_current:
                inclusion = matched_inclusion(request.scope, self)
                try:
                    endpoint = endpoints[names] = MountedEndpoint(self.server, request.app, inclusion, frozenset(names))
                except (TypeError, ValueError):
                    return _misconfigured(inclusion.path)
            return McpResponse(endpoint, self.origins, request.stream())

        return handler


class McpResponse(Response):
    """Serves the request when it is sent, so that FastAPI holds nothing open meanwhile."""

    status_code = 200
    background = None
    _body: Body | None = None

    def __init__(self, endpoint: MountedEndpoint, origins: OriginPolicy, body: AsyncIterator[bytes]) -> None:
        self.raw_headers = []
        self._endpoint = endpoint
        self._settings = endpoint.server.settings
        self._origins = origins
        self._chunks = body
        self._served: list[tuple[Call, Outcome]] = []

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await self._respond(scope, receive, send)
            for call, outcome in self._served:
                await run_background(call, outcome)
            if self.background is not None:  # A route class may have added one.
                await self.background()
        finally:
            if self._body is not None:
                self._body.close()

    async def _respond(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._scope, self._request_headers = scope, (headers := read_headers(scope))
        accepts, limits = accepted(headers), self._settings.limits
        reply = self._reply = Reply(receive, send, limits, accepts, self.raw_headers)
        try:
            if b"origin" in headers or self._origins.checks_every_request:
                reply.headers += self._origins.check(headers)
            scope.setdefault("state", {})  # So that middleware sees what dependencies put on `request.state`.
            if scope["method"] == "OPTIONS":
                await reply.finish(None, 204, preflight_headers(headers))
            elif scope["method"] == "POST":
                shares = self._endpoint.server.capacity.body_bytes
                body = self._body = reply.body = Body(self._chunks, headers, limits, shares)
                if not await body.begin() or await self._may_send(body):
                    await self._post(await body.read(), media_problem(headers, accepts))
            else:
                reply.watch()
                await self._get_or_delete()
        except Rejection as rejection:
            await serve(self._call(self._read(Envelope(None, None, {}, rejection))), rejection)
            # MCP's schema has no null id, but clients need JSON-RPC's to show a 413.
            unknown_id = {"id": None} if rejection.status == 413 else {}
            message = dump({"jsonrpc": "2.0", **unknown_id, "error": jsonrpc.error_object(rejection)})
            await reply.finish(message, rejection.status)
        except ClientDisconnect:
            reply.lost = True
            await reply.finish(None)
        finally:
            reply.close()

    def _read(self, envelope: Envelope) -> ClientMessage:
        return read_message(envelope, self._scope, self._request_headers, self._settings.versions)

    def _call(self, message: ClientMessage) -> Call:
        kind = Delivery if message.stateless else SessionDelivery
        return Call(self._endpoint, self._scope, message, kind(self._reply, message.log_level))

    async def _serve(self, call: Call) -> Outcome:
        self._reply.take(call)
        outcome = await serve(call)
        self._served.append((call, outcome))
        return outcome

    async def _may_send(self, body: Body) -> bool:
        """Let the endpoint's dependencies refuse a large body before it is read. False if they have."""
        if self._endpoint.graph.tree is None:
            return True
        id_, method = jsonrpc.peek(body.head())
        call = self._call(self._read(Envelope(None, None, {}))._replace(id=id_, method=method, is_partial=True))
        call.scope = dict(self._scope)  # What dependencies cache there must not count for the message itself.
        if (refusal := await check_caller(call)) is not None:
            await self._reply.respond(call, refusal)
            return False
        body.owner = call.owner
        return True

    async def _post(self, body: bytes, problem: Rejection | None) -> None:
        limits = self._settings.limits
        self._reply.watch()
        parsed = jsonrpc.parse(body, limits.max_json_depth, limits.max_batch_size)
        if problem is not None:
            parsed = Envelope(None if isinstance(parsed, list) else parsed.id, None, {}, problem)
        if isinstance(parsed, list):
            sender = self._read(Envelope(None, None, {}))
            if sender.error is None and sender.version is ProtocolVersion.V2025_03_26:
                return await self._batch([self._call(self._read(_batched(envelope))) for envelope in parsed])
            parsed = jsonrpc.invalid(None, "Only MCP 2025-03-26 has batches. Send one message in each request.")
            parsed.problem = sender.error or parsed.problem
        if parsed.method == "subscriptions/listen" and len(body) > (limit := limits.max_subscription_bytes):
            text = f"The request is larger than {limit} bytes (Limits.max_subscription_bytes)."
            parsed.problem = Rejection(413, INVALID_REQUEST, text)
        call = self._call(self._read(parsed))
        return await self._reply.respond(call, await self._serve(call))

    async def _batch(self, calls: list[Call]) -> None:
        reply, messages = self._reply, []
        reply.is_batch = True
        for call in calls[1:]:
            call.scope = dict(call.scope)  # So that no message sees what another's dependencies wrote.
        try:
            for call in calls:
                if call.message.is_request:
                    call.delivery.listen(call)  # A request can be canceled while those before it are served.
            for call in calls:
                outcome = await self._serve(call)
                is_refusal = isinstance(outcome.reply, Response) or getattr(outcome.reply, "status", 0) in _REFUSALS
                # A refusal stands for the whole batch only while no other message has been served.
                if call is calls[0] and (call.phase is Phase.REFUSED or is_refusal):
                    return await reply.respond(call, outcome)
                if outcome.reply is not None and (call.message.id is not None or call.message.method is None):
                    messages.append(encode(call, outcome.reply))
                await asyncio.sleep(0)  # Other callers must not wait for all of a batch that never has to wait.
        finally:
            for call in calls:
                call.delivery.close(call)
        if messages:
            return await reply.finish(b"[%b]" % b",".join(messages))
        return await reply.finish(None, 200 if any(call.message.is_request for call in calls) else 202)

    async def _get_or_delete(self) -> None:
        message = self._read(Envelope(None, None, {}))
        has_sessions = not message.stateless and not self._settings.versions.isdisjoint(HANDSHAKE)
        if not has_sessions or self._scope["method"] not in self._endpoint.server.methods:
            error = Rejection(405, INVALID_REQUEST, "Send MCP messages with POST.", headers={"allow": "POST"})
            message = message._replace(error=error)
        call = self._call(message)
        await self._reply.respond(call, await self._serve(call))


def _batched(envelope: Envelope) -> Envelope:
    if envelope.method == "initialize":
        return jsonrpc.invalid(envelope.id, "`initialize` cannot be part of a batch.")
    return envelope


def _misconfigured(path: str) -> Response:
    """The 500 for a setup mistake that start-up missed. `auth` has not run, so only the log gets the details."""
    logger.exception(
        "The MCP endpoint %s cannot be served. Start-up reports such mistakes only if the app's lifespan runs. For a "
        "mounted app, enter `mounted.router.lifespan_context(mounted)` in the outer app's lifespan.",
        path,
    )
    error = {"code": INTERNAL_ERROR, "message": "The MCP server is misconfigured. Its log says what is wrong."}
    return JSONResponse({"jsonrpc": "2.0", "id": None, "error": error}, 500)


def add_endpoint(
    router: APIRouter, path: str, server: Server, origins: OriginPolicy, dependencies: Sequence[Any]
) -> EntryRoute:
    # The server is kept on the class, because before 0.137 FastAPI makes a new route of that class for each include.
    bases = (EntryRoute,) if router.route_class is APIRoute else (router.route_class, EntryRoute)
    route_class = type("McpRoute", bases, {"server": server, "origins": origins})
    options: dict[str, Any] = {"route_class_override": route_class, "dependencies": dependencies}
    router.add_api_route(path, mcp, methods=["POST"], summary="MCP", **options)
    entry = router.routes[-1]
    assert isinstance(entry, EntryRoute)
    entry.handler_graphs = lambda: (handler.base.graph for handler in server.handlers())
    # Some hosts send HEAD to get the login challenge, so it must pass `auth`, and not fall to a later catch-all route.
    others = ["GET", "HEAD", "DELETE", "OPTIONS"]
    router.add_api_route(path, mcp, methods=others, include_in_schema=False, operation_id="mcp", **options)
    return entry


async def mcp() -> None:
    """The Model Context Protocol endpoint. It takes JSON-RPC messages from MCP clients."""
