"""What an app has set up, and has no public way to read: its exception handlers, lifespan state and telemetry."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Mapping
from types import FrameType
from typing import Any, Literal

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Router
from starlette.types import Scope

from .._log import logger
from .functions import is_async

_TELEMETRY_KEY = "fastapi.telemetry"  # Absent from the scope in older versions of FastAPI.


async def mapped_response(request: Request, error: Exception) -> Response | None:
    """The response that the app's exception handlers give for an error. A catch-all handler does not count."""
    handlers = request.app.exception_handlers
    status = [error.status_code] if isinstance(error, HTTPException) else []
    keys = (key for key in (*status, *type(error).__mro__) if key not in (500, Exception))
    handler = next((handlers[key] for key in keys if key in handlers), None)
    if handler is None:
        return None
    work = handler(request, error) if is_async(handler) else run_in_threadpool(handler, request, error)
    response: Response | None = await work
    return response


def _lifespan_frame() -> FrameType | None:
    frame = inspect.currentframe()
    while frame is not None and frame.f_code is not Router.lifespan.__code__:
        frame = frame.f_back
    return frame


def lifespan_scope() -> Mapping[str, Any]:
    """The ASGI scope of the lifespan that is starting. Empty if it was not started through ASGI."""
    return frame.f_locals["scope"] if (frame := _lifespan_frame()) else {}


def lifespan_state() -> Callable[[], Awaitable[Mapping[str, Any]]]:
    """Call this while a lifespan starts. The function that it returns waits until all of start-up is over, and
    gives the state that requests get.

    A router's lifespan is shown neither the state nor the end of start-up, and work that no request began needs
    both. Only the frame of Starlette's `Router.lifespan` has them.
    """
    if (frame := _lifespan_frame()) is None:
        logger.warning(
            "The lifespan was not started through ASGI, so tasks get no lifespan state, and may begin before start-up "
            "has ended. Start the app with a server or a test client, not with `lifespan_context`."
        )

    async def wait() -> Mapping[str, Any]:
        if frame is None:
            return {}
        while not frame.f_locals["started"]:  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        state: Mapping[str, Any] = frame.f_locals["scope"].get("state", {})
        return state

    return wait


def is_enabled(scope: Scope, signal: Literal["tracing", "metrics"]) -> bool:
    """False if the app has turned the signal off, or excludes this request."""
    return bool(_telemetry_config(scope["app"]).get(signal, True)) and scope.get(_TELEMETRY_KEY, True) is not None


def own_providers(app: Any) -> tuple[Any, Any]:
    """The tracer provider and the meter provider that the app was given. Each is None if it uses the global one."""
    config = _telemetry_config(app)
    return config.get("tracer_provider"), config.get("meter_provider")


def mount_prefix(scope: Scope) -> str:
    """The root path and the templates of the mounts above the app, or "" if FastAPI does not observe this request."""
    return str(getattr(scope.get(_TELEMETRY_KEY), "_mount_prefix", ""))


def _telemetry_config(app: Any) -> Any:
    return getattr(app, "_telemetry", {})


def start_no_more_spans(scope: Scope) -> None:
    """Where an app does not observe a request, keep its mounted apps from doing so. They would record the real URL."""
    scope.setdefault(_TELEMETRY_KEY, None)
