"""Discovery, the handshake, and the small methods around it."""

from ..._protocol.client import LOG_LEVELS, new_session_id
from ..._protocol.codec import JsonObject
from ..._protocol.content import compact
from ..._protocol.errors import INVALID_PARAMS, McpError
from ..._protocol.jsonrpc import SERVER_INFO, Result, optional, required
from ..._protocol.shaping import shape
from ..._protocol.versions import newest_first
from .. import sessions
from ..call import Call
from ..context import get_context
from .lists import hint, translate_fields


def _capabilities(call: Call) -> JsonObject:
    """The capabilities to advertise: only those that the server has in the call's revision."""
    catalog, version = call.server.catalog, call.message.version
    present = [item for item in catalog.declarations() if version in item.versions]
    kinds = {item.kind for item in present} | ({"resource"} if "resource_list" in catalog.hooks else set())
    offered: JsonObject = {f"{kind}s": {} for kind in ("tool", "prompt", "resource") if kind in kinds}
    if any(getattr(item, "completers", None) for item in present):
        offered["completions"] = {}
    if _can_log(call):
        offered["logging"] = {}
    return shape("capabilities", {**offered, **call.server.capabilities()}, version)


def _can_log(call: Call) -> bool:
    """Whether any of the application's code is given a `CallContext` while a call runs."""
    server = call.server
    graphs = [call.endpoint.graph, *(handler.base.graph for handler in server.handlers())]
    return bool(server.interceptors or server.sanitizer) or any(get_context in graph.calls for graph in graphs)


async def _introduction(call: Call) -> tuple[JsonObject, str | None, bool]:
    """The server's information and instructions, and whether translating them worked."""
    fields, worked = await translate_fields(
        call, {**call.endpoint.info, "instructions": call.server.settings.instructions}
    )
    instructions = fields.pop("instructions")
    if call.server.more_instructions is not None:
        instructions = "\n\n".join(filter(None, [instructions, *await call.server.more_instructions(call)])) or None
    return fields, instructions, worked


async def discover(call: Call) -> Result:
    info, instructions, reusable = await _introduction(call)
    fields = compact(
        supportedVersions=newest_first(call.server.settings.versions),
        capabilities=_capabilities(call),
        instructions=instructions,
    )
    result = Result.of(fields, {SERVER_INFO: info})
    result.members += hint(call, personal=call.server.more_instructions is not None, reusable=reusable)
    return result


async def initialize(call: Call) -> Result:
    """Serve `initialize`, which begins a session. The transport has already negotiated the revision."""
    params, version = call.message.params, call.message.version
    required(params, "protocolVersion", str)
    capabilities, client = (optional(params, name, dict) or {} for name in ("capabilities", "clientInfo"))
    info, instructions, _ = await _introduction(call)
    call.delivery.new_session_id = new_session_id(version, capabilities, client, call.server.bus.worker)
    return Result.of(
        compact(
            protocolVersion=call.message.version,
            capabilities=_capabilities(call),
            serverInfo=shape("server", info, call.message.version),
            instructions=instructions,
        )
    )


async def ping(call: Call) -> Result:
    return Result()


async def set_level(call: Call) -> Result:
    level = required(call.message.params, "level", str)
    if level not in LOG_LEVELS:
        raise McpError(INVALID_PARAMS, f"`level` must be one of {', '.join(LOG_LEVELS)}.")
    await sessions.set_log_level(call, level)
    return Result()
