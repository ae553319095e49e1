"""OpenTelemetry spans and metrics, following its semantic conventions for MCP.

No metric's label takes its value from a client, so their cardinality is bounded.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any, Protocol
from weakref import WeakKeyDictionary

from opentelemetry import context, trace
from opentelemetry.baggage.propagation import W3CBaggagePropagator
from opentelemetry.metrics import CallbackOptions, Meter, Observation
from opentelemetry.propagators.composite import CompositePropagator
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from ..._call.call import TRANSPORT_KEY, Call
from ..._catalog.tool import Tool
from ..._protocol import errors
from .records import CallRecord, Diagnostics

# The prefix of this package's own attributes. `mcp.` is reserved for OpenTelemetry's conventions.
_NAMESPACE = "fastapi_mcp_server"
_OUTCOME = f"{_NAMESPACE}.outcome"

Attributes = dict[str, str | bool]

_FAILURES = ("application_error", "internal_error", "timeout")  # In a tool call, these are results with `isError`.
# The conventions do not count these as errors of the server.
CLIENT_ERRORS = (
    errors.PARSE_ERROR,
    errors.INVALID_REQUEST,
    errors.METHOD_NOT_FOUND,
    errors.INVALID_PARAMS,
    errors.RESOURCE_NOT_FOUND,
)
_TARGETS = {
    "tools/call": "gen_ai.tool.name",
    "prompts/get": "gen_ai.prompt.name",
    "resources/read": f"{_NAMESPACE}.resource.template",
}

_KEYS = ("traceparent", "tracestate", "baggage")
_MAX_VALUE = 8192  # W3C's size limit for baggage.
_MAX_ID = 128  # A client chooses the request id, which can be of any length.
_W3C = CompositePropagator([TraceContextTextMapPropagator(), W3CBaggagePropagator()])

_BUCKETS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 30, 60, 120, 300)  # As the conventions advise.
_REASON = f"{_NAMESPACE}.reason"
REJECTIONS = {
    401: "unauthenticated",
    403: "forbidden",
    408: "too_slow",
    413: "too_large",
    429: "rate_limit",
    503: "unavailable",
}
_GAUGES = {
    "calls.running": ("{call}", "Handlers that are running.", "running_calls"),
    "calls.waiting": ("{call}", "Calls that are waiting to run.", "waiting_calls"),
    "streams.open": ("{stream}", "Responses that are open event streams.", "open_streams"),
    "subscriptions.open": ("{subscription}", "Open subscriptions.", "subscriptions"),
}


def _status_attributes(code: int) -> Attributes:
    """A JSON-RPC error code, under its current name and under the earlier one that dashboards may still use."""
    return {"rpc.status_code": str(code), "rpc.response.status_code": str(code)}


def _request_attributes(call: Call, method: str) -> Attributes:
    """The attributes that are known when a message arrives."""
    attributes: Attributes = {"mcp.method.name": method, "mcp.protocol.version": call.message.version.value}
    if method == "tools/call":
        attributes["gen_ai.operation.name"] = "execute_tool"
    if call.delivery.task_id is not None:
        attributes[f"{_NAMESPACE}.task_run"] = True
    elif TRANSPORT_KEY in call.scope:
        attributes["network.transport"] = call.scope[TRANSPORT_KEY]
    else:
        version, (_, port) = call.scope.get("http_version", "1.1"), call.scope.get("server") or ("", 0)
        attributes["network.transport"] = "unix" if port is None else "quic" if version == "3" else "tcp"
        attributes |= {"network.protocol.name": "http", "network.protocol.version": version}
    return attributes


def _outcome_attributes(record: CallRecord) -> Attributes:
    """The attributes of a finished request. The app's own error codes are left out, because they are unbounded."""
    attributes: Attributes = {"http.route": record.endpoint, "mcp.protocol.version": record.protocol_version}
    attributes[_OUTCOME] = record.outcome
    if record.target is not None and record.method in _TARGETS:
        attributes[_TARGETS[record.method]] = record.target
    if record.outcome in ("complete", "input_required"):
        return attributes
    if record.code is not None and record.outcome not in ("application_error", "rejected"):
        attributes |= _status_attributes(record.code)  # The code of a rejection is an HTTP status.
    if record.code is None:
        is_result = record.method == "tools/call" and record.outcome in _FAILURES
        attributes["error.type"] = "tool_error" if is_result else record.outcome
    elif record.code not in CLIENT_ERRORS:
        attributes["error.type"] = record.outcome if record.outcome == "application_error" else str(record.code)
    return attributes


def _extract(meta: Mapping[str, Any]) -> context.Context:
    """The current context, updated with the valid trace fields of `_meta`."""
    carrier = {
        key: value
        for key in _KEYS
        if type(value := meta.get(key)) is str and len(value) <= _MAX_VALUE and value.isascii() and value.isprintable()
    }
    return _W3C.extract(carrier, context.get_current()) if carrier else context.get_current()


def current_carrier() -> dict[str, str]:
    """The `_meta` keys that make later work a child of the current span."""
    carrier: dict[str, str] = {}
    _W3C.inject(carrier)
    return carrier


def carrier_for(call: Call) -> dict[str, str]:
    """Like `current_carrier`, but without an SDK the caller's own trace goes on, from its `_meta` or its headers."""
    sent = {key: call.message.headers.get(key.encode(), b"").decode("latin-1") for key in _KEYS}
    carrier: dict[str, str] = {}
    _W3C.inject(carrier, _extract({**sent, **call.message.meta}))
    return {
        key: value for key, value in (carrier | current_carrier()).items() if key != "baggage"
    }  # It can name the user.


def trace_id_of(call: Call) -> str | None:
    """The trace id that the client sent, or else the current span's. It needs no OpenTelemetry SDK."""
    for parent in (
        call.message.meta.get("traceparent"),
        call.message.headers.get(b"traceparent", b"").decode("latin-1"),
    ):
        if (span := trace.get_current_span(_extract({"traceparent": parent})).get_span_context()).is_valid:
            return trace.format_trace_id(span.trace_id)
    return None


class ServerSpan:
    def __init__(self, tracer: trace.Tracer, call: Call, method: str) -> None:
        http, parent = trace.get_current_span().get_span_context(), _extract({} if call.parent else call.message.meta)
        has_remote_parent = http.is_valid and http != trace.get_current_span(parent).get_span_context()
        attributes = _request_attributes(call, method)
        if call.message.id is not None and len(id_ := str(call.message.id)) <= _MAX_ID and id_.isprintable():
            attributes["jsonrpc.request.id"] = id_
        links = [trace.Link(http)] if has_remote_parent else []
        self._span = tracer.start_span(method, parent, trace.SpanKind.SERVER, attributes, links)
        self._token = context.attach(trace.set_span_in_context(self._span, parent))

    def end(self, record: CallRecord) -> None:
        context.detach(self._token)
        span, attributes = self._span, _outcome_attributes(record)
        if record.target is not None and record.method in ("tools/call", "prompts/get"):
            span.update_name(f"{record.method} {record.target}")
        elif record.target is not None and record.method == "resources/read":
            attributes["mcp.resource.uri"] = record.target  # The template, because the URI contains arguments.
        if record.code is not None and record.outcome == "application_error":
            attributes |= _status_attributes(record.code)
        span.set_attributes(attributes)
        if "error.type" in attributes:
            span.set_status(trace.StatusCode.ERROR)  # No description: an error message can quote an argument.
        span.end()


class HasDiagnostics(Protocol):
    def diagnostics(self) -> Diagnostics: ...


class Instruments:
    """One set for each meter provider, shared by the routers that report to it."""

    def __init__(self, meter: Meter) -> None:
        self.routes: WeakKeyDictionary[HasDiagnostics, str] = WeakKeyDictionary()
        self._duration = meter.create_histogram(
            "mcp.server.operation.duration",
            "s",
            "From a message's arrival until its outcome is known.",
            explicit_bucket_boundaries_advisory=_BUCKETS,
        )
        self._rejected = meter.create_counter(f"{_NAMESPACE}.calls.rejected", "{call}", "Requests that were rejected.")
        self._canceled = meter.create_counter(f"{_NAMESPACE}.calls.canceled", "{call}", "Calls that were canceled.")
        self._streams = meter.create_counter(
            f"{_NAMESPACE}.streams.ended", "{stream}", "Event streams that have ended."
        )
        self._subscriptions = meter.create_counter(
            f"{_NAMESPACE}.subscriptions.ended", "{subscription}", "Ended subscriptions."
        )
        self._progress = meter.create_counter(f"{_NAMESPACE}.progress.sent", "{notification}", "Progress reports.")
        self._errors = meter.create_counter(f"{_NAMESPACE}.protocol_errors", "{error}", "Protocol violations.")
        self._headers = meter.create_counter(f"{_NAMESPACE}.unknown_headers", "{header}", "Unknown Mcp-Param headers.")
        for name, (unit, description, field) in _GAUGES.items():
            callbacks = [partial(self._observe, field)]
            meter.create_observable_up_down_counter(f"{_NAMESPACE}.{name}", callbacks, unit, description)

    def _observe(self, field: str, options: CallbackOptions) -> Iterable[Observation]:
        totals: Counter[str] = Counter()
        for router, route in list(self.routes.items()):
            totals[route] += getattr(router.diagnostics(), field)
        return [Observation(total, {"http.route": route}) for route, total in totals.items()]

    def record(self, call: Call, record: CallRecord) -> None:
        route = {"http.route": record.endpoint}
        self._duration.record(record.duration, _request_attributes(call, record.method) | _outcome_attributes(record))
        if record.outcome == "rejected":
            self._rejected.add(1, {**route, _REASON: REJECTIONS.get(record.code or 0, "dependency")})
        elif record.outcome == "protocol_error":
            self._errors.add(1, {**route, **_status_attributes(record.code or 0)})
        if call.delivery.channel.is_streaming:
            self._streams.add(1, {**route, _OUTCOME: record.outcome})
        if call.delivery.channel.is_streaming and record.method in ("subscriptions/listen", "GET"):
            self._subscriptions.add(1, {**route, _REASON: _subscription_end_reason(call, record)})
        elif call.cancelation.reason is not None:
            self._canceled.add(1, {**route, _REASON: call.cancelation.reason})
        if call.delivery.progress_reports:
            self._progress.add(call.delivery.progress_reports, route)
        tool = call.target.declaration
        known = call.plan(tool).mirrors if isinstance(tool, Tool) else ()
        if unknown := sum(name.startswith(b"mcp-param-") and name not in known for name in call.message.headers):
            self._headers.add(unknown, route)


def _subscription_end_reason(call: Call, record: CallRecord) -> str:
    if record.outcome != "complete":
        return record.outcome
    expired = record.duration >= call.limits.subscription_lifetime - 0.01
    return call.cancelation.reason or ("expired" if expired else "unauthorized")
