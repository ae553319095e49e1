"""One server span for each request, following OpenTelemetry's semantic conventions for MCP."""

from collections.abc import Mapping
from typing import Any

from opentelemetry import context, trace
from opentelemetry.baggage.propagation import W3CBaggagePropagator
from opentelemetry.propagators.composite import CompositePropagator
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from ..._call.call import Call
from .attributes import outcome_attributes, request_attributes, status_attributes
from .records import CallRecord

_KEYS = ("traceparent", "tracestate", "baggage")
_MAX_VALUE = 8192  # W3C's size limit for baggage.
_MAX_ID = 128  # A client chooses the request id, which can be of any length.
_W3C = CompositePropagator([TraceContextTextMapPropagator(), W3CBaggagePropagator()])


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
    return carrier | current_carrier()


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
        http, parent = trace.get_current_span().get_span_context(), _extract(call.message.meta)
        has_remote_parent = http.is_valid and http != trace.get_current_span(parent).get_span_context()
        attributes = request_attributes(call, method)
        if call.message.id is not None and len(id_ := str(call.message.id)) <= _MAX_ID and id_.isprintable():
            attributes["jsonrpc.request.id"] = id_
        links = [trace.Link(http)] if has_remote_parent else []
        self._span = tracer.start_span(method, parent, trace.SpanKind.SERVER, attributes, links)
        self._token = context.attach(trace.set_span_in_context(self._span, parent))

    def end(self, record: CallRecord) -> None:
        context.detach(self._token)
        span, attributes = self._span, outcome_attributes(record)
        if record.target is not None and record.method in ("tools/call", "prompts/get"):
            span.update_name(f"{record.method} {record.target}")
        elif record.target is not None and record.method == "resources/read":
            attributes["mcp.resource.uri"] = record.target  # The template, because the URI contains arguments.
        if record.code is not None and record.outcome == "application_error":
            attributes |= status_attributes(record.code)
        span.set_attributes(attributes)
        if "error.type" in attributes:
            span.set_status(trace.StatusCode.ERROR)  # No description: an error message can quote an argument.
        span.end()
