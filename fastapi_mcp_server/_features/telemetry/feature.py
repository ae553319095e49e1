"""Reports each message that a router serves to spans, metrics, hooks and the request log."""

import logging
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import asdict
from functools import lru_cache
from types import MappingProxyType
from typing import Any

from opentelemetry import metrics, trace
from starlette.responses import Response

from ..._call.call import Call, Outcome
from ..._call.capacity import Quota
from ..._call.context import CallContext
from ..._call.keys import KeyRing
from ..._call.server import Feature, Server
from ..._catalog.resources import Resource
from ..._fastapi import name_of
from ..._fastapi.apps import is_enabled
from ..._log import logger
from ..._protocol import errors
from ..._protocol.errors import McpError, Rejection
from ..._protocol.jsonrpc import Result
from .records import OTHER, CallRecord, Diagnostics, Ending
from .signals import CLIENT_ERRORS, REJECTIONS, Instruments, ServerSpan, trace_id_of

_SCOPE = "fastapi_mcp_server"
_NOTIFICATIONS = ("notifications/initialized", "notifications/cancelled", "notifications/roots/list_changed")
_PROTOCOL_CODES = (*CLIENT_ERRORS, errors.HEADER_MISMATCH, errors.MISSING_CAPABILITY, errors.UNSUPPORTED_VERSION)
_ENDING_BY_CODE: dict[int, Ending] = {errors.INTERNAL_ERROR: "internal_error", errors.TIMED_OUT: "timeout"}
_ABORTED = Outcome("failed", None)

request_log = logging.getLogger("fastapi_mcp_server.requests")


def _recorders(call: Call) -> tuple[trace.Tracer | None, Instruments | None]:
    """The tracer and the instruments for a request. Each is None if its signal is off, or would go nowhere."""
    scope, (tracers, meters) = call.scope, call.endpoint.telemetry_providers
    tracer = _tracer_of(tracers or trace.get_tracer_provider())
    instruments = _instruments_of(meters or metrics.get_meter_provider())
    return (
        tracer if tracer is not None and is_enabled(scope, "tracing") else None,
        instruments if instruments is not None and is_enabled(scope, "metrics") else None,
    )


@lru_cache(maxsize=16)
def _tracer_of(provider: trace.TracerProvider) -> trace.Tracer | None:
    is_unset = isinstance(provider, trace.ProxyTracerProvider | trace.NoOpTracerProvider)
    return None if is_unset else provider.get_tracer(_SCOPE)


@lru_cache(maxsize=16)
def _instruments_of(provider: metrics.MeterProvider) -> Instruments | None:
    is_unset = type(provider).__module__.startswith(metrics.__name__)  # Only an SDK's providers record anything.
    return None if is_unset else Instruments(provider.get_meter(_SCOPE))


class Telemetry(Feature):
    def __init__(self, server: Server, subscriptions: Quota, log_trace_ids: bool) -> None:
        self.on_start: list[Callable[[CallContext], Any]] = []
        self.on_finish: list[Callable[[CallContext, CallRecord], Any]] = []
        self.outcomes: Counter[str] = Counter()
        self._server = server
        self._subscriptions = subscriptions
        protector = server.settings.protector
        self._keys = protector if isinstance(protector, KeyRing) else KeyRing()
        self._log_trace_ids = log_trace_ids

    def correlation_token(self, trace_id: str) -> str:
        return self._keys._pseudonym(trace_id.lower())

    async def around_message(self, call: Call, proceed: Callable[[], Awaitable[Outcome]]) -> Outcome:
        began = time.perf_counter()
        tracer, instruments = _recorders(call)
        span = None if tracer is None else ServerSpan(tracer, call, self._method_name(call))
        if instruments is not None:
            instruments.routes.setdefault(self, call.endpoint.inclusion.path)
        if self.on_start:
            _run_hooks(self.on_start, CallContext(call))
        outcome = _ABORTED
        try:
            outcome = await proceed()
            return outcome
        finally:
            ending, code = _classify(call, outcome)
            self.outcomes[ending] += 1
            needs_trace_id = self.on_finish or request_log.isEnabledFor(logging.INFO)
            if span or instruments or needs_trace_id:
                trace_id = trace_id_of(call) if needs_trace_id else None
                record = CallRecord(
                    endpoint=call.endpoint.inclusion.path,
                    method=self._method_name(call),
                    target=_declared_name(call),
                    outcome=ending,
                    code=code,
                    duration=time.perf_counter() - began,
                    protocol_version=call.message.version.value,
                    is_task_run=call.delivery.task_id is not None,
                    correlation=trace_id and self.correlation_token(trace_id),
                )
                _run_hooks(self.on_finish, CallContext(call), record)
                if span is not None:
                    span.end(record)
                if instruments is not None:
                    instruments.record(call, record)
                self._log(record, trace_id)

    def diagnostics(self) -> Diagnostics:
        server, members = self._server, self._server.catalog.members
        has_keys = self._keys is server.settings.protector
        return Diagnostics(
            state="running" if server.lifespans else "idle",
            tools=len(members["tool"]),
            resources=len(members["resource"]),
            prompts=len(members["prompt"]),
            running_calls=server.capacity.slots.used,
            waiting_calls=server.capacity.slots.waiting,
            calls_awaiting_answers=server.capacity.awaiting_answers.used,
            open_streams=sum(call.delivery.channel.is_streaming for call in list(server.calls)),
            subscriptions=self._subscriptions.used,
            outcomes=MappingProxyType(dict(self.outcomes)),
            shared_backend=server.bus.has_backend,
            key_ids=self._keys.key_ids if has_keys else (),
            key_fingerprint=self._keys.fingerprint if has_keys else None,
        )

    def _method_name(self, call: Call) -> str:
        if (method := call.message.method) is None:
            return call.scope["method"] if call.scope["method"] in ("GET", "DELETE") else OTHER
        return method if method in self._server.methods or method in _NOTIFICATIONS else OTHER

    def _log(self, record: CallRecord, trace_id: str | None) -> None:
        if request_log.isEnabledFor(logging.INFO):
            fields = {**asdict(record), **({"trace_id": trace_id} if self._log_trace_ids else {})}
            name = f"{record.method} {record.target}" if record.target else record.method
            tail = f" [{record.correlation}]" if record.correlation else ""
            milliseconds = record.duration * 1000
            request_log.info("%s: %s in %.1f ms%s", name, record.outcome, milliseconds, tail, extra={"mcp": fields})


def _run_hooks(hooks: list[Any], *arguments: Any) -> None:
    for hook in hooks:
        try:
            hook(*arguments)
        except Exception:
            logger.exception("The hook %s failed.", name_of(hook))


def _declared_name(call: Call) -> str | None:
    """The name or URI template that the app declared. The name that a client sends is not safe as a label."""
    declaration = call.target.declaration
    return declaration.uri if isinstance(declaration, Resource) else declaration.name if declaration else None


def _classify(call: Call, outcome: Outcome) -> tuple[Ending, int | None]:
    reply = outcome.reply
    if call.delivery.channel.write_failed:
        return "write_failure", None
    if outcome.failure_code is not None:
        code = reply.code if isinstance(reply, McpError) else None
        return _ENDING_BY_CODE.get(outcome.failure_code, "application_error"), code
    if isinstance(reply, Result):
        return "input_required" if reply.type == b"input_required" else "complete", None
    if isinstance(reply, Response):
        return "rejected", reply.status_code
    if isinstance(reply, Rejection) and reply.status in REJECTIONS:
        if call.cancelation.reason == "shutdown":  # The client gets a 503, but the call had started.
            return "canceled", None
        return "rejected", reply.status
    if isinstance(reply, Rejection) and reply.status == 405 and call.scope["method"] == "GET":
        return "complete", None  # 2025 clients ask for a stream as they connect; 405 is the proper refusal.
    if isinstance(reply, McpError) and reply.code != errors.CANCELED:
        default: Ending = "protocol_error" if reply.code in _PROTOCOL_CODES else "application_error"
        return _ENDING_BY_CODE.get(reply.code, default), reply.code
    if outcome.kind == "committed":  # A notification, or a stream that ended normally.
        return "complete", None
    return "disconnected" if call.cancelation.reason == "disconnected" else "canceled", None
