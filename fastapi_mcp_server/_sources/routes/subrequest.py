"""One request to an exposed route, through the whole app, with a tool's rules for questions and cancelation."""

import asyncio
from collections.abc import Collection
from contextlib import ExitStack
from functools import partial
from typing import Any

import anyio
from fastapi.exceptions import FastAPIError, RequestValidationError
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ..._call.call import Call
from ..._call.cancelation import Canceled
from ..._call.interruptions import as_exception, unwrap
from ..._call.question_state import RoundEnded
from ..._call.responses import capture, too_large
from ..._call.threads import extra_thread
from ..._fastapi.apps import mount_prefix, start_no_more_spans
from ..._fastapi.operations import DescribedRoute
from ..._fastapi.subrequests import GATE_KEY, RoutedScope, WatchedScope, late_error, with_hidden_url
from ..._log import logger
from ..._protocol.errors import McpError, ToolError
from ..._schema.results import InvalidResult

# Endings that are not faults of the app. Its middleware sees a response with this status, and no exception.
_STATUS: dict[type[Exception], int] = {Canceled: 499, RoundEnded: 428, ToolError: 400, McpError: 400}
# Any other error can come from FastAPI's encoding of what the route returned, after the route has done its work.
_REFUSALS = (HTTPException, RequestValidationError, ToolError, McpError)


class SubRequest:
    def __init__(self, call: Call, route: DescribedRoute, body: bytes, *, is_last: bool = True) -> None:
        self._is_last = is_last
        """False for the read that comes before a write."""
        self._call = call
        self._route = route
        self._body: bytes | None = body
        self._done = asyncio.Event()
        self._failure: BaseException | None = None
        """The error that the call must end with, even if a dependency or middleware catches it."""
        self._reached = self._started = self._answered = self._background_failed = False
        self._depth = 0
        """How many mounts the request has passed."""
        self._size = 0
        self._thread = ExitStack()
        self._resuming: asyncio.Handle | None = None

    async def run(self, app: Starlette, scope: Scope) -> Response:
        """Send the request. Waits until the app returns, because dependencies commit after the response is sent."""
        call = self._call
        call.cancelation.only_timeout = False
        scope[GATE_KEY] = partial(self._enter, 0)
        hiding = with_hidden_url(app, mount_prefix(call.scope), self._route.path)
        try:
            with self._thread:
                self._thread.enter_context(extra_thread())
                response = await capture(hiding, scope, call.limits.max_body_bytes, self._receive)
        except Exception:
            if self._failure is None:
                raise
        finally:
            self._done.set()
            if self._answered and self._failure is None and self._is_last:
                # Too late to stop anything: the work is done, and the caller must not be told otherwise.
                call.cancelation.reason, call.cancelation.only_timeout = None, True
                call.cancelation.set_timeout(call.cancelation.timeout, call.cancelation.timeout_setting)
        if self._failure is not None:
            raise self._failure
        return response

    async def _receive(self) -> Message:
        if self._body is not None:
            body, self._body = self._body, None
            return {"type": "http.request", "body": body, "more_body": False}
        await self._done.wait()
        return {"type": "http.disconnect"}

    async def _enter(self, depth: int, router: ASGIApp, scope: Scope, receive: Receive, send: Send) -> None:
        """Runs before the router of each app on the way. Above the route's app, only the next mount may be chosen."""
        self._depth = depth
        if depth == len(self._route.mounts):
            return await self._through(router, scope, receive, send)

        def chosen(endpoint: Any) -> None:
            if self._depth == depth and endpoint is not getattr(self._route.mounts[depth](), "app", None):
                self._failure = self._wrong_route_error()
                raise self._failure

        routed = RoutedScope({**scope, GATE_KEY: partial(self._enter, depth + 1)}, chosen)
        start_no_more_spans(routed)
        try:
            await router(routed, receive, send)
        except ToolError as error:
            if error is not self._failure:
                raise
            await Response(status_code=_STATUS[ToolError])(scope, receive, send)
        finally:
            scope.update({key: value for key, value in routed.items() if key != GATE_KEY})

    async def _through(self, router: ASGIApp, scope: Scope, receive: Receive, send: Send) -> None:
        """Runs inside all middleware. A cancelation interrupts the route alone, so middleware finishes its work."""
        call = self._call
        watched = WatchedScope(scope, self)
        del watched[GATE_KEY]

        async def forward(message: Message) -> None:
            scope.update(watched)  # Middleware reads the route from its own scope.
            await self._forward(message, send)

        with anyio.CancelScope() as self._interruptible, anyio.CancelScope() as self._teardown:
            call.cancelation.arm(self._interruptible)
            try:
                call.check()
                await router(watched, receive, forward)
            except BaseException as raised:
                error = self._as_exception(raised)
                error = self._failure or unwrap(late_error(error) if self._started else error)
                if self._background_failed and isinstance(error, FastAPIError):
                    return  # FastAPI notices that the task's error did not reach it.
                expected = isinstance(error, tuple(_STATUS))
                if expected or (self._started and isinstance(error, Exception)):
                    self._failure = error
                if not expected:
                    raise
            finally:
                self._protect()
                scope.update(watched)
        if self._failure is not None and not self._started:
            status = next((code for kind, code in _STATUS.items() if isinstance(self._failure, kind)), 500)
            await Response(status_code=status)(scope, receive, send)

    async def _forward(self, message: Message, send: Send) -> None:
        if message["type"] == "http.response.start":
            if not self._reached and message["status"] < 400:
                raise self._wrong_route_error()
            self._started = True
            await send(message)
            # Only a response that waits before its end is a stream, and has to be interruptible.
            self._resuming = self._call.cancelation.loop.call_soon(self._resume)
            return
        self._size += len(message.get("body", b""))
        if self._size > self._call.limits.max_body_bytes:
            self._failure = too_large(self._call.limits.max_body_bytes)
            if self._route.method != "GET":
                self._failure = InvalidResult(f"{self._failure}. The route has run, so its changes may be saved")
            raise self._failure
        if message.get("more_body"):
            await asyncio.sleep(0)
        elif message["type"] == "http.response.body":
            if self._interruptible.cancel_called:
                self._call.check()
            self._protect()
            self._answered = True
            if self._is_last:
                self._call.leave_slot()  # FastAPI runs background tasks next, and they can take long.
                self._thread.close()  # Only the slots bound these threads.
            # Middleware that fails stops reading and cancels the route. Behind the shield, this would wait forever.
            self._teardown.shield = False
        try:
            await send(message)
        finally:
            self._teardown.shield |= self._answered

    def _protect(self) -> None:
        """Stop cancelations from interrupting the route, because its dependencies are about to commit."""
        if self._resuming is not None:
            self._resuming.cancel()
        self._teardown.shield = True
        self._call.cancelation.arm(None)

    def _resume(self) -> None:
        self._teardown.shield = False
        self._call.cancelation.arm(self._interruptible)
        if self._call.cancelation.reason is not None:
            self._interruptible.cancel()

    def _wrong_route_error(self) -> ToolError:
        return ToolError("These arguments give the path of another route, so nothing was run.")

    def chosen(self, endpoint: Any) -> None:
        if endpoint is not getattr(self._route.route(), "endpoint", None):
            raise self._wrong_route_error()

    def entered(self, route: Any, path_names: Collection[str]) -> None:
        # One function can serve several routes, and one route several includes, each with guards of its own.
        if route is not self._route.route() or not self._route.pattern.groupindex.keys() <= set(path_names):
            raise self._wrong_route_error()
        self._reached = True

    async def returned(self, error: BaseException | None) -> BaseException | None:
        if self._is_last and not isinstance(error, _REFUSALS):
            self._call.note_effect()
        if error is None:
            self._protect()
            await self._call.delivery.before_commit(self._call)
            try:
                self._call.check()
            except (Canceled, RoundEnded) as ending:
                error = ending
        return await self.responded(error)

    async def responded(self, error: BaseException | None) -> BaseException | None:
        self._protect()
        if self._answered and isinstance(error, Exception) and self._failure is None:
            # The caller is about to hear of the route's success, so its dependencies must commit.
            logger.error("A background task failed.", exc_info=error)
            self._background_failed = True
            return None
        if error is None or self._answered:
            return error
        error = self._as_exception(error)
        if isinstance(error, Canceled | RoundEnded | InvalidResult):
            self._failure = error
        return error

    def _as_exception(self, error: BaseException) -> BaseException:
        # A cancel that came too late to interrupt the route must not hide the route's own error.
        return as_exception(error, self._call.cancelation.reason if self._interruptible.cancel_called else None)
