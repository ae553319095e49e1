"""Finding the included server that has a name or a URI, and the caller's session with it."""

import asyncio
import hashlib
import time
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any

import anyio
from mcp import types
from pydantic_core import to_json
from starlette.exceptions import HTTPException

from ..._cache import BoundedCache
from ..._call import access
from ..._call.call import Call
from ..._call.context import CallContext
from ..._call.server import Server, Source
from ..._catalog.declaration import Declaration
from ..._catalog.handler import Handler, prefix_errors
from ..._catalog.options import layered
from ..._catalog.resources import Resource
from ..._catalog.uri_template import MAX_URI_LENGTH, Uri
from ..._fastapi import is_async
from ..._log import logger
from ..._protocol.codec import JsonObject, dump
from ..._protocol.errors import McpError, ToolError
from ..._protocol.questions import InputRequired
from ...client import McpServerConfig
from ...client._config import allows_tool
from ...client._logs import keep_query_out_of_logs
from ...client._relay import RelayClient
from ..selection import ask, returned_options
from ..upstream import LIST_WAIT, Credentials, Upstream
from .forwarding import failure, forward, unavailable
from .runners import Forward, safe_name, stand_in
from .session import Session

OptionsFor = Callable[[types.Tool], Mapping[str, Any] | None]

_QUESTIONS = ("elicitation.form", "elicitation.url", "sampling", "sampling.tools", "roots")
_MAX_CONNECTED, _MAX_PROCESSES = 256, 16  # The default of `max_sessions`, for a URL and for a command.
_MAX_DECLARED_BYTES = 32 * 1024 * 1024  # Of the list entries whose declarations are kept for the next session.


class IncludedServer(Upstream):
    def __init__(
        self,
        server: Server,
        config: McpServerConfig,
        prefix: str | None,
        max_sessions: int | None,
        credentials: Credentials | None,
        options_for: OptionsFor | None,
        shared: Mapping[str, Any],
    ) -> None:
        super().__init__(server, f"{safe_name(config.id)}__" if prefix is None else prefix, credentials, shared)
        if safe_name(self.prefix) != self.prefix:
            raise ValueError("prefix= can hold A-Z, a-z, 0-9, '_', '.' and '-'")
        if not (options_for is None or callable(options_for)) or is_async(options_for or len):
            raise TypeError("options= takes a plain function from one of the server's tools to its options")
        if config.auth != "none" and self.credentials is None:
            raise ValueError(f"it has auth={config.auth!r}, so pass credentials=, a dependency that returns the token")
        if max_sessions is not None and not (type(max_sessions) is int and max_sessions > 0):
            raise ValueError(f"max_sessions must be a positive integer, not {max_sessions!r}")
        self.config = config
        if config.url:
            keep_query_out_of_logs(config.url)
        self.sessions: dict[Hashable, Session] = {}
        self.tasks: set[asyncio.Task[None]] = set()
        """Also those of sessions that are closing."""
        self._max_sessions = max_sessions or (_MAX_CONNECTED if config.url else _MAX_PROCESSES)
        self._catalog = server.catalog
        self._options_for = options_for
        self._declared: BoundedCache[bytes, list[Declaration]] = BoundedCache(_MAX_DECLARED_BYTES)
        entry = {"name": f"{config.id}.unlisted", "inputSchema": {"type": "object"}, "uri": "unlisted:"}
        kinds = ("tool", "prompt", "resource")
        self.unreachable = {kind: self._stand_in(kind, entry, {}, self._unreachable) for kind in kinds}
        """Placeholders used while the server is unreachable, so that scopes are still checked."""
        self.unlisted = self._stand_in("resource", entry, {}, self._forward)
        """Stands for a resource that the server has but does not list, such as a view or a link in a result."""

    def _stand_in(self, kind: str, entry: JsonObject, own: Mapping[str, Any], forward: Forward) -> Declaration:
        options = layered(self.shared, own)
        if forward == self._unreachable:  # The call will fail, so there is nothing to confirm or to run later.
            options |= {"confirm": False, "task": False}
        elif self.config.approval == "always":
            options["confirm"] = options.get("confirm") or True
        return self._catalog.admit(stand_in(kind, entry, self.prefix, options, forward, self.providers))

    def _declare(self, kind: str, entry: JsonObject) -> Declaration | None:
        """Equal entries share a declaration, which holds nothing of a caller."""
        key = kind.encode() + to_json(entry)
        if (found := self._declared.get(key)) is None:
            found = []
            try:
                dump(entry)  # Raises for NaN, which would break every list that held it.
                if kind != "tool" or allows_tool(self.config, entry["name"]):
                    options_for, own = self._options_for if kind == "tool" else None, {}
                    if options_for is not None:
                        own = returned_options(ask("options", options_for, types.Tool.model_validate(entry)))
                    found.append(self._stand_in(kind, entry, own, self._forward))
            except Exception as error:  # Also from `options=`: without its options, a tool could lack its guards.
                logger.warning("The %s %r of the server %r is left out: %s", kind, entry["name"], self.config.id, error)
            self._declared.put(key, found, size=len(key) + 1024)
        return found[0] if found else None

    async def session(self, call: Call) -> Session:
        credentials = await self.credentials_for(call)
        # A command runs on this machine, where the caller's roots would open folders that are not the caller's.
        capabilities = [name for name in _QUESTIONS if call.supports(name) and (self.config.url or name != "roots")]
        capabilities += ["views"] if CallContext(call).shows_views else []
        secret = hashlib.sha256(dump(credentials)).digest()
        key = (call.cancelation.loop, call.caller, call.path, secret, *capabilities)
        session = self.sessions.get(key)
        if session is None or not session.is_open:
            self._make_room(call)
            client = RelayClient(self.config, credentials, capabilities, self.timeout)
            session = self.sessions[key] = Session(self.config.id, client, self._declare, call)
            self.tasks.add(session.task)
            session.task.add_done_callback(self.tasks.discard)
        session.used = time.monotonic()
        return session

    def _make_room(self, call: Call) -> None:
        self.sessions = {key: session for key, session in self.sessions.items() if session.is_open}
        if len(self.sessions) < self._max_sessions:
            return
        idle = [
            session
            for session in self.sessions.values()
            if not session.is_busy and session.task.get_loop() is call.cancelation.loop
        ]
        # A child process takes a moment to end, and a stream of new callers must not pile those up.
        if not idle or len(self.tasks) >= 2 * self._max_sessions:
            message = f"All {self._max_sessions} sessions with the server {self.config.id!r} are in use (max_sessions)."
            raise failure(call, f"{message} Try again shortly.")
        min(idle, key=lambda session: (session.has_listeners, session.used)).close()

    async def _forward(self, call: Call, method: str, params: JsonObject) -> JsonObject | InputRequired:
        session = await self.session(call)
        if not session.catalog:
            await session.refresh(self.timeout)
        if not (session.catalog and session.is_open):
            raise unavailable(call, self.config.id, session.error)
        if method == "completion/complete" and session.client.capabilities.completions is None:
            return {"completion": {"values": []}}
        return await forward(call, self.config.id, session, method, params)

    async def _unreachable(self, call: Call, method: str, params: JsonObject) -> JsonObject:
        raise unavailable(call, self.config.id, (await self.session(call)).error)


class Gateway(Source):
    needs_identity = True

    def __init__(self) -> None:
        self._included: list[IncludedServer] = []

    def include(self, server: Server, config: McpServerConfig, *settings: Any) -> None:
        """`settings` are the other arguments of `IncludedServer`."""
        if not isinstance(config, McpServerConfig):
            raise TypeError("mcp.include_server takes an McpServerConfig, as in McpServerConfig(id='crm', url=...).")
        if not config.enabled:
            return
        with prefix_errors(f"The included server {config.id!r}"):
            if any(other.config.id == config.id for other in self._included):
                raise ValueError("another has the same id")
            self._included.append(included := IncludedServer(server, config, *settings))
        server.use(self)
        server.catalog.changed(included.unreachable["tool"])

    def handlers(self) -> Iterator[Handler]:
        for included in self._included:
            yield from included.unreachable["tool"].handlers()

    def capabilities(self) -> JsonObject:
        return {name: {} for name in ("tools", "prompts", "resources", "completions", "logging")}

    async def close(self) -> None:
        loop = asyncio.get_running_loop()
        for included in self._included:
            for session in included.sessions.values():
                if session.task.get_loop() is loop:
                    session.close()
        if tasks := [task for included in self._included for task in included.tasks if task.get_loop() is loop]:
            with anyio.CancelScope(shield=True):
                await asyncio.wait(tasks)

    async def after_admission(self, call: Call) -> None:
        """A subscription keeps the caller's sessions open, because the servers announce their changes on those."""
        is_subscription = call.message.method == "subscriptions/listen" or call.scope["method"] == "GET"
        if is_subscription and call.message.error is None and call.server.settings.subscriptions:
            for included, session in (await self._sessions(call, self._included))[0].items():
                for other in included.sessions.values():
                    other.listeners.discard(call)  # The caller's credentials may have changed since the last round.
                session.listeners.add(call)

    async def _sessions(
        self, call: Call, servers: Sequence[IncludedServer], *, for_list: bool = True
    ) -> tuple[dict[IncludedServer, Session], dict[IncludedServer, Exception]]:
        """The caller's sessions, and why it has none with the other servers. The sessions connect at the same time."""
        sessions, refusals = {}, {}
        for included in servers:
            hides = for_list and not call.server.settings.list_unauthorized
            if hides and not access.has_scopes(call, included.unlisted):
                continue
            try:
                sessions[included] = await included.session(call)
            except Exception as error:
                refusals[included] = error
                if for_list and not isinstance(error, HTTPException | McpError | ToolError):
                    logger.exception("The included server %r is left out.", included.config.id)
        for session in sessions.values():
            await session.ready()
        return sessions, refusals

    async def declarations(self, call: Call, kind: str, key: str | None) -> Sequence[Declaration]:
        if key is None:
            sessions, _ = await self._sessions(call, self._included)
            return [item for each in sessions.values() for item in each.catalog.get(kind, {}).values()]
        if kind == "resource" and len(key) > MAX_URI_LENGTH:
            return ()
        servers = [included for included in self._included if kind == "resource" or key.startswith(included.prefix)]
        if kind != "resource" and len(servers) == 1 and not access.has_scopes(call, servers[0].unlisted):
            return [servers[0].unreachable[kind]]  # No connection is opened for a caller who will be refused.
        sessions, refusals = await self._sessions(call, servers, for_list=False)

        def find() -> tuple[Session, Declaration] | None:
            if kind == "resource":
                return _find_resource(call, key, sessions)
            return next(
                ((each, item) for each in sessions.values() if (item := each.catalog.get(kind, {}).get(key))), None
            )

        async def look_again(included: IncludedServer, session: Session) -> None:
            # A URI has no prefix, so it may well be another server's, or nobody's.
            await session.refresh(LIST_WAIT if kind in session.catalog or kind == "resource" else included.timeout)
            if find():
                group.cancel_scope.cancel()

        if (found := find()) is None:
            async with anyio.create_task_group() as group:
                for included, session in sessions.items():
                    if kind != "resource" or kind not in session.catalog:
                        group.start_soon(look_again, included, session)
        is_following = kind == "resource" and call.message.method not in ("resources/read", "completion/complete")
        if found := found or find():
            session, item = found
            if is_following and access.has_scopes(call, item) and await access.exists(call, item):
                await session.watch(key)
            return [item]
        silent = [*refusals, *(included for included, session in sessions.items() if kind not in session.catalog)]
        if kind == "resource":  # A subscription runs no handler, and would seem to have succeeded.
            silent = [each for each in silent if not is_following and access.has_scopes(call, each.unlisted)]
        # The handler of `unreachable` solves the credentials again, and so raises what they raised here.
        return [included.unreachable[kind] for included in silent[:1]]


def _find_resource(
    call: Call, uri: str, sessions: Mapping[IncludedServer, Session]
) -> tuple[Session, Declaration] | None:
    """An exact URI wins over a template. An unlisted one goes to the first server that lists its scheme."""
    key, parsed, scheme = Resource.key_of(uri), Uri(uri), uri.partition(":")[0] + ":"
    found: list[tuple[tuple[int, int], Session, Declaration]] = []
    for included, session in sessions.items():
        resources = session.catalog.get("resource", {})
        if key in resources:
            found.append(((0, 0), session, resources[key]))
        elif call.message.method != "completion/complete" and "resource" in session.catalog:
            for item in resources.values():
                if isinstance(item, Resource) and item.template.match(parsed) is not None:
                    found.append(((1, -len(item.uri)), session, item))
            views = (item.meta.get("ui") for item in session.catalog["tool"].values())
            is_view = any(isinstance(view, dict) and view.get("resourceUri") == uri for view in views)
            if is_view or any(other.startswith(scheme) for other in resources):
                found.append(((2, not is_view), session, included.unlisted))
    return min(found, key=lambda match: match[0])[1:] if found else None
