"""The metric instruments. No label takes its value from a client, so their cardinality is bounded."""

from collections import Counter
from collections.abc import Callable, Iterable
from typing import Protocol
from weakref import WeakKeyDictionary

from opentelemetry.metrics import CallbackOptions, Meter, Observation

from ..._call.call import Call
from ..._catalog.declarations import Tool
from .attributes import NAMESPACE, OUTCOME, outcome_attributes, request_attributes, status_attributes
from .records import CallRecord, Diagnostics

_BUCKETS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 30, 60, 120, 300)  # As the conventions advise.
_REASON = f"{NAMESPACE}.reason"
_REJECTIONS = {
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
        self._rejected = meter.create_counter(f"{NAMESPACE}.calls.rejected", "{call}", "Requests that were rejected.")
        self._canceled = meter.create_counter(f"{NAMESPACE}.calls.canceled", "{call}", "Calls that were canceled.")
        self._streams = meter.create_counter(f"{NAMESPACE}.streams.ended", "{stream}", "Event streams that have ended.")
        self._subscriptions = meter.create_counter(
            f"{NAMESPACE}.subscriptions.ended", "{subscription}", "Ended subscriptions."
        )
        self._progress = meter.create_counter(f"{NAMESPACE}.progress.sent", "{notification}", "Progress reports.")
        self._errors = meter.create_counter(f"{NAMESPACE}.protocol_errors", "{error}", "Protocol violations.")
        self._headers = meter.create_counter(f"{NAMESPACE}.unknown_headers", "{header}", "Unknown Mcp-Param headers.")
        for name, (unit, description, field) in _GAUGES.items():
            meter.create_observable_up_down_counter(f"{NAMESPACE}.{name}", [self._callback(field)], unit, description)

    def _callback(self, field: str) -> Callable[[CallbackOptions], Iterable[Observation]]:
        def observe(options: CallbackOptions) -> Iterable[Observation]:
            totals: Counter[str] = Counter()
            for router, route in list(self.routes.items()):
                totals[route] += getattr(router.diagnostics(), field)
            return [Observation(total, {"http.route": route}) for route, total in totals.items()]

        return observe

    def record(self, call: Call, record: CallRecord) -> None:
        route = {"http.route": record.endpoint}
        self._duration.record(record.duration, request_attributes(call, record.method) | outcome_attributes(record))
        if record.outcome == "rejected":
            self._rejected.add(1, {**route, _REASON: _REJECTIONS.get(record.code or 0, "dependency")})
        elif record.outcome == "protocol_error":
            self._errors.add(1, {**route, **status_attributes(record.code or 0)})
        if call.delivery.channel.is_streaming:
            self._streams.add(1, {**route, OUTCOME: record.outcome})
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
