"""A client's capabilities and name, and the session id that stores them in revisions that have `initialize`."""

import secrets
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal, get_args

from .codec import JsonObject, dump, from_token, load, to_token
from .errors import INVALID_REQUEST, MISSING_CAPABILITY, Rejection, ToolError
from .versions import BY_NAME, STATELESS, ProtocolVersion

VERSION_KEY = "io.modelcontextprotocol/protocolVersion"
TASKS = "extensions.io.modelcontextprotocol/tasks"
CAPABILITIES_KEY = "io.modelcontextprotocol/clientCapabilities"
INFO_KEY = "io.modelcontextprotocol/clientInfo"
LOG_LEVEL_KEY = "io.modelcontextprotocol/logLevel"

LogLevel = Literal["debug", "info", "notice", "warning", "error", "critical", "alert", "emergency"]
LOG_LEVELS: tuple[str, ...] = get_args(LogLevel)
_QUESTION_CAPABILITIES = ("elicitation", "sampling", "roots")
CAPABILITIES = (*_QUESTION_CAPABILITIES, "extensions", "experimental")

_CAPABILITY_SINCE = {
    "elicitation": ProtocolVersion.V2025_06_18,
    "elicitation.form": ProtocolVersion.V2025_06_18,
    "elicitation.url": ProtocolVersion.V2025_11_25,
    "sampling.tools": ProtocolVersion.V2025_11_25,
}

_SESSION_FORMAT = "s1"
_MAX_SESSION_PAYLOAD = 1400  # The id must fit the header limits of common proxies, beside a bearer token.
_MAX_SESSION_ID = 2048
_MAX_SESSION_DEPTH = 16
_MAX_INFO_TEXT = 64


def supports(capabilities: JsonObject, version: ProtocolVersion, name: str) -> bool:
    """Whether a client declared a capability such as `roots` or `elicitation.url`."""
    if name in _CAPABILITY_SINCE and not version.at_least(_CAPABILITY_SINCE[name]):
        return False
    group, _, member = name.partition(".")
    declared = capabilities.get(group)
    if not isinstance(declared, dict):
        return False
    if name == "elicitation.form" and "url" not in declared:
        return True  # Before elicitation had modes, declaring it meant forms.
    return not member or isinstance(declared.get(member), dict)


def missing_capabilities(names: list[str], version: ProtocolVersion, advice: str = "") -> Exception:
    message = f"This needs a client that supports {' and '.join(names)}, which this client did not declare.{advice}"
    if version not in STATELESS:
        return ToolError(message)
    needed: JsonObject = {}
    for name in names:
        group, _, member = name.partition(".")
        needed.setdefault(group, {}).update({member: {}} if member else {})
    return Rejection(400, MISSING_CAPABILITY, message, {"requiredCapabilities": needed})


@dataclass(frozen=True, slots=True)
class Session:
    """What `initialize` agreed, stored in the `Mcp-Session-Id` so that any worker can read it. Not a credential."""

    version: ProtocolVersion
    capabilities: JsonObject
    info: JsonObject
    worker: str
    """The id of the process that began the session."""
    nonce: str


def new_session_id(version: ProtocolVersion, capabilities: JsonObject, info: JsonObject, worker: str) -> str:
    brief = {key: info[key][:_MAX_INFO_TEXT] for key in ("name", "version") if type(info.get(key)) is str}
    known = {key: capabilities[key] for key in CAPABILITIES if key in capabilities}
    asking = {key: known[key] for key in _QUESTION_CAPABILITIES if key in known}
    # If the capabilities are too large for the id, keep less and less detail until they fit.
    for kept in (capabilities, _prune(known, 2), _prune(asking, 2), _prune(asking, 1)):
        payload = dump([version.value, _prune(kept, _MAX_SESSION_DEPTH - 2), brief])
        if len(payload) <= _MAX_SESSION_PAYLOAD:
            break
    return f"{_SESSION_FORMAT}.{to_token(payload)}.{worker}.{secrets.token_urlsafe(16)}"


def _prune(value: Any, depth: int) -> Any:
    if isinstance(value, dict):
        return {key: _prune(item, depth - 1) for key, item in value.items()} if depth else {}
    if isinstance(value, list):
        return [_prune(item, depth - 1) for item in value] if depth else []
    if isinstance(value, float) or not (depth or isinstance(value, bool)):
        return None  # No capability is a float, and one such as 1e999 could not be encoded again.
    return value


def unknown_session() -> Rejection:
    return Rejection(404, INVALID_REQUEST, "The session is unknown or has ended. Send `initialize` again.")


def parse_session_id(session_id: bytes) -> Session | None:
    return _parse_session_id(session_id) if len(session_id) <= _MAX_SESSION_ID else None


@lru_cache(maxsize=1024)
def _parse_session_id(session_id: bytes) -> Session | None:
    try:
        format_, payload, worker, nonce = session_id.decode("ascii").split(".")
        fields = load(from_token(payload), _MAX_SESSION_DEPTH)
    except ValueError:
        return None
    match fields:
        case [str(version), dict(capabilities), dict(info)] if format_ == _SESSION_FORMAT and version in BY_NAME:
            return Session(BY_NAME[version], capabilities, info, worker, nonce)
    return None
