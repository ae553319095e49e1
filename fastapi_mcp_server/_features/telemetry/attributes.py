"""The attributes of spans and metrics, following OpenTelemetry's semantic conventions for MCP."""

from ..._call.call import TRANSPORT_KEY, Call
from ..._protocol import errors
from .records import CallRecord

# The prefix of this package's own attributes. `mcp.` is reserved for OpenTelemetry's conventions.
NAMESPACE = "fastapi_mcp_server"
OUTCOME = f"{NAMESPACE}.outcome"

Attributes = dict[str, str | bool]

_FAILURES = ("application_error", "internal_error", "timeout")  # In a tool call, these are results with `isError`.
# The conventions do not count these as errors of the server.
_CLIENT_ERRORS = (
    errors.PARSE_ERROR,
    errors.INVALID_REQUEST,
    errors.METHOD_NOT_FOUND,
    errors.INVALID_PARAMS,
    errors.RESOURCE_NOT_FOUND,
)
_TARGETS = {
    "tools/call": "gen_ai.tool.name",
    "prompts/get": "gen_ai.prompt.name",
    "resources/read": f"{NAMESPACE}.resource.template",
}


def status_attributes(code: int) -> Attributes:
    """A JSON-RPC error code, under its current name and under the earlier one that dashboards may still use."""
    return {"rpc.status_code": str(code), "rpc.response.status_code": str(code)}


def request_attributes(call: Call, method: str) -> Attributes:
    """The attributes that are known when a message arrives."""
    attributes: Attributes = {"mcp.method.name": method, "mcp.protocol.version": call.message.version.value}
    if method == "tools/call":
        attributes["gen_ai.operation.name"] = "execute_tool"
    if call.delivery.task_id is not None:
        attributes[f"{NAMESPACE}.task_run"] = True
    elif TRANSPORT_KEY in call.scope:
        attributes["network.transport"] = call.scope[TRANSPORT_KEY]
    else:
        version, (_, port) = call.scope.get("http_version", "1.1"), call.scope.get("server") or ("", 0)
        attributes["network.transport"] = "unix" if port is None else "quic" if version == "3" else "tcp"
        attributes |= {"network.protocol.name": "http", "network.protocol.version": version}
    return attributes


def outcome_attributes(record: CallRecord) -> Attributes:
    """The attributes of a finished request. The app's own error codes are left out, because they are unbounded."""
    attributes: Attributes = {"http.route": record.endpoint, "mcp.protocol.version": record.protocol_version}
    attributes[OUTCOME] = record.outcome
    if record.target is not None and record.method in _TARGETS:
        attributes[_TARGETS[record.method]] = record.target
    if record.outcome in ("complete", "input_required"):
        return attributes
    if record.code is not None and record.outcome not in ("application_error", "rejected"):
        attributes |= status_attributes(record.code)  # The code of a rejection is an HTTP status.
    if record.code is None:
        is_result = record.method == "tools/call" and record.outcome in _FAILURES
        attributes["error.type"] = "tool_error" if is_result else record.outcome
    elif record.code not in _CLIENT_ERRORS:
        attributes["error.type"] = record.outcome if record.outcome == "application_error" else str(record.code)
    return attributes
