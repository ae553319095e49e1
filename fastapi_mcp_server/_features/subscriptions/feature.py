"""The methods that subscribe, and who may follow a resource."""

from collections.abc import Iterable, Mapping
from contextlib import suppress

from fastapi.exceptions import RequestValidationError

from ..._call import access, sessions
from ..._call.call import Call
from ..._call.capacity import Quota
from ..._call.interruptions import unwrap
from ..._call.invoke import invoke, run, solve
from ..._call.methods.resources import find_resource
from ..._call.runtime import Method
from ..._call.serve import Stream
from ..._call.server import Feature, Server
from ..._call.sessions import session_key
from ..._catalog.declaration import Declaration
from ..._catalog.uri_template import MAX_URI_LENGTH, canonical
from ..._fastapi import mapped_response
from ..._protocol import shaping
from ..._protocol.codec import JsonObject
from ..._protocol.errors import INVALID_PARAMS, INVALID_REQUEST, McpError, Rejection, ResourceNotFound, ToolError
from ..._protocol.jsonrpc import Result, optional, required
from ..._protocol.versions import HANDSHAKE, STATELESS
from .subscription import LISTS, Subscription, Topic, list_address

_RESOURCES = "resourceSubscriptions"


class Subscriptions(Feature):
    def __init__(self, server: Server) -> None:
        limits = server.settings.limits
        self.needs_identity = self._announces = server.settings.subscriptions
        self.quota = Quota(
            limits.max_subscriptions,
            f"The server has {limits.max_subscriptions} subscriptions (Limits.max_subscriptions).",
            limits.max_subscriptions_per_caller,
            f"This caller has {limits.max_subscriptions_per_caller} subscriptions "
            "(Limits.max_subscriptions_per_caller). Close one first.",
        )
        self._bus = server.bus
        self._topics: list[Topic] = []
        server.catalog.listeners.append(self._changed)

    def add_topic(self, topic: Topic) -> None:
        """Serve `subscriptions/listen` for another feature, also on a router without `subscriptions=True`."""
        self._topics.append(topic)
        self.needs_identity = True

    def methods(self) -> Mapping[str, Method]:
        rows = {"subscriptions/listen": Method(self._listen, STATELESS)} if self._announces or self._topics else {}
        if self._announces:
            rows["resources/subscribe"] = Method(_subscribe, HANDSHAKE)
            rows["resources/unsubscribe"] = Method(_unsubscribe, HANDSHAKE)
            rows["GET"] = Method(self._open_session_stream, frozenset())
            rows["DELETE"] = Method(_end_session, frozenset())
        return rows

    def capabilities(self) -> JsonObject:
        # Also for a list that is empty now: it may grow, and only an advertised list's changes may be announced.
        lists = {f"{kind}s": {"listChanged": True} for kind in LISTS}
        return {**lists, "resources": {"listChanged": True, "subscribe": True}} if self._announces else {}

    def _changed(self, declaration: Declaration) -> None:
        # Each worker has a catalog of its own, so only this worker's subscribers are told.
        self._bus.deliver(list_address(declaration.kind))

    async def _listen(self, call: Call) -> Stream:
        wanted = required(call.message.params, "notifications", dict)
        uris = _strings(wanted, _RESOURCES)
        topics = [(topic, keys) for topic in self._topics if (keys := _strings(wanted, topic.field))]
        _check_count(call, len(uris) + sum(len(keys) for _, keys in topics))
        _check_accept(call)
        kinds = [kind for kind in LISTS if optional(wanted, f"{kind}sListChanged", bool)]
        if not self._announces:  # The method is served for its topics alone.
            kinds, uris = [], []

        async def agree(call: Call) -> JsonObject:
            lists = {_RESOURCES: await _readable(call, {canonical(uri): uri for uri in uris}.values())}
            lists |= {topic.field: await topic.granted(call, list(dict.fromkeys(keys))) for topic, keys in topics}
            return {f"{kind}sListChanged": True for kind in kinds} | {
                name: keys for name, keys in lists.items() if keys
            }

        async def run() -> Result | None:
            with Subscription(call, self.quota, _readable) as subscription:
                agreed = await subscription.authorize(agree)
                for topic, _ in topics:
                    subscription.follow_topic(topic, agreed.get(topic.field, ()))
                subscription.follow(kinds, agreed.get(_RESOURCES, ()))
                await subscription.notify("notifications/subscriptions/acknowledged", {"notifications": agreed})
                return await subscription.serve()

        return Stream(run)

    async def _open_session_stream(self, call: Call) -> Stream:
        """The GET stream of a handshake revision: every list, and the resources that its session subscribed to."""
        _check_accept(call)

        async def run() -> None:
            with Subscription(call, self.quota, _renew_session) as subscription:
                stored: list[str] = []
                if call.message.session is not None:
                    # Listen before reading, so that a subscription made in between is not missed.
                    await subscription.follow_session()
                    stored += (await call.server.bus.read(_record(call))).values()
                subscription.follow(LISTS, stored)  # Nothing is sent before `serve`.
                granted = await subscription.authorize(lambda call: _renew_session(call, stored, quiet=True))
                for uri in set(stored).difference(granted):
                    subscription.drop(uri)
                call.delivery.channel.open()
                await subscription.serve()

        return Stream(run)


async def _renew_session(call: Call, uris: list[str], *, quiet: bool = False) -> list[str]:
    """Extend the lifetime of the session's stored subscriptions, and return the URIs that its caller may read."""
    if uris:
        with suppress(Rejection):  # The backend is down. The next renewal tries again.
            # Removing a field that no URI has changes only the record's lifetime.
            await call.server.bus.write(_record(call), " ", None, call.limits.session_lifetime)
    return await _readable(call, uris, quiet=quiet)


async def _subscribe(call: Call) -> Result:
    uri = required(call.message.params, "uri", str)
    if call.message.session is None:
        raise McpError(INVALID_REQUEST, "Subscribing needs the Mcp-Session-Id that `initialize` gives.")
    if not await _readable(call, [uri]):
        raise shaping.resource_not_found(uri, call.message.version)
    bus = call.server.bus
    _check_count(call, len({*await bus.read(_record(call)), canonical(uri)}))
    await bus.write(_record(call), canonical(uri), uri, call.limits.session_lifetime)
    await bus.publish(session_key(call), {"subscribe": uri})
    return Result()


async def _unsubscribe(call: Call) -> Result:
    uri = required(call.message.params, "uri", str)
    bus = call.server.bus
    may_be_stored = call.message.session is not None and len(uri) <= MAX_URI_LENGTH
    if may_be_stored and canonical(uri) in await bus.read(_record(call)):
        await bus.write(_record(call), canonical(uri), None, call.limits.session_lifetime)
        await bus.publish(session_key(call), {"unsubscribe": uri})
    return Result()


async def _end_session(call: Call) -> None:
    await sessions.end_session(call)
    for field in await call.server.bus.read(_record(call)):
        await call.server.bus.write(_record(call), field, None, call.limits.session_lifetime)


def _strings(wanted: JsonObject, field: str) -> list[str]:
    values: list[str] = optional(wanted, field, list) or []
    if not all(type(value) is str for value in values):
        raise McpError(INVALID_PARAMS, f"`{field}` must be a list of strings.")
    return values


def _record(call: Call) -> str:
    return f"{session_key(call)}:uris"


def _check_count(call: Call, count: int) -> None:
    limit = call.limits.max_subscribed_uris
    if count > limit:
        raise McpError(INVALID_PARAMS, f"At most {limit} resources can be followed (Limits.max_subscribed_uris).")


def _check_accept(call: Call) -> None:
    if not call.delivery.channel.can_stream:
        raise Rejection(406, INVALID_REQUEST, "A subscription is a stream. Send `Accept: text/event-stream`.")


async def _readable(call: Call, uris: Iterable[str], *, quiet: bool = False) -> list[str]:
    """The URIs that this caller may read. Unless `quiet`, a request to log in is raised, for the host to answer."""
    granted = []
    for uri in uris:
        await call.delivery.take_turn(call)
        try:
            if await _authorize(call, uri):
                granted.append(uri)
        except Exception as caught:
            if not await _is_refusal(call, unwrap(caught), quiet):
                raise
    return granted


async def _is_refusal(call: Call, error: BaseException, quiet: bool) -> bool:
    if isinstance(error, Rejection):
        return quiet and error.status == 403
    if isinstance(error, McpError | ToolError | ResourceNotFound | RequestValidationError):
        return True
    response = await mapped_response(call.request, error) if isinstance(error, Exception) else None
    if response is None or response.status_code >= 500:
        return False
    return quiet or not (response.status_code == 401 or "www-authenticate" in response.headers)


async def _authorize(call: Call, uri: str) -> bool:
    """Run the resource's dependencies, and then the authorizer. Each URI gets dependency values of its own.

    With no authorizer, a function that takes dependencies runs too, because it can know the caller and refuse.
    """
    resource, variables = await find_resource(call, uri)
    plan = call.plan(resource)
    values, _ = plan.arguments.bind(variables)
    authorizer = call.server.catalog.hooks.get("subscription_authorizer")
    if authorizer is not None:
        access.require_scopes(call, authorizer)
    assert call.round is not None
    shared, allowed = call.solver, False
    solver = call.round.solver = shared.fork()
    call.target.name, call.target.arguments = uri, variables
    try:
        async with solver:
            values = await solve(call, plan, values)
            if authorizer is not None:
                allowed = await invoke(call, authorizer, {**variables, "uri": uri}, lambda value: value is True)
            elif resource.runner.function is not None and values.keys() - plan.arguments.own:
                allowed = await run(call, resource, plan, variables, values, lambda value: value is not None)
            else:
                allowed = True
    finally:
        call.round.solver, call.target.name, call.target.arguments = shared, None, None
    return allowed
