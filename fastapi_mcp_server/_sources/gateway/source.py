"""Finding the included server that has a name or a URI, and the caller's session with it."""

import asyncio
import hashlib
import re
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any
from urllib.parse import parse_qsl, urlsplit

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
from ..._catalog.tool import Tool
from ..._catalog.uri_template import MAX_URI_LENGTH, Uri
from ..._fastapi import is_async
from ..._httpx import keep_query_out_of_logs
from ..._log import logger
from ..._protocol.codec import JsonObject, dump
from ..._protocol.errors import INVALID_PARAMS, McpError, ToolError
from ..._protocol.questions import InputRequired
from ..._protocol.secrets import credentials_in, hide_secrets, is_secret_name
from ...client import McpServerConfig
from ...client._config import allows_tool
from ...client._relay import RelayClient
from ..selection import ask, returned_options
from ..upstream import Credentials, Pool, Upstream
from .forwarding import failure, forward, unavailable
from .runners import Forward, digest, safe_name, stand_in
from .session import SHORT_WAIT, Health, Session

OptionsFor = Callable[[types.Tool], Mapping[str, Any] | None]

_QUESTIONS = ("elicitation.form", "elicitation.url", "sampling", "sampling.tools", "roots")
_MAX_CONNECTED, _MAX_PROCESSES = 256, 16  # The default of `max_sessions`, for a URL and for a command.
_VIEW = "ui://"  # Hosts demand this scheme of a view, so its URI never changes.
_MAX_IDLE_STREAMS = 32  # Sessions that hold a socket open for a caller who has only read the lists.
_MAX_INSTRUCTIONS = 8192  # Characters of one server's.
_MAX_DECLARED_BYTES = 32 * 1024 * 1024  # Of the list entries whose declarations are kept for the next session.


class IncludedServer(Upstream):
    def __init__(
        self,
        server: Server,
        config: McpServerConfig,
        leads_to: Callable[[Call, str, "IncludedServer"], Awaitable[bool]],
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
        url = urlsplit(config.url or "")
        named = {
            name: value
            for name, value in (*config.env.items(), *parse_qsl(url.query))
            if is_secret_name(name) or name == "key"
        }
        self._secrets = tuple(credentials_in({**config.headers, **named, "password": url.password or ""}))
        if config.url:
            keep_query_out_of_logs(config.url)
        plain = re.sub("[^a-z0-9.-]", "-", config.id.lower())
        self.via = f"via-{plain}+" if plain == config.id else f"via-{plain}-{digest(config.id)}+"
        """Goes before a URI that would otherwise not lead to this server, or not to it alone."""
        self.pool = Pool(None)  # Each running call and each stream has a connection, and other limits bound those.
        self._health = Health()
        self._leads_to = leads_to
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

    def _stand_in(
        self, kind: str, entry: JsonObject, own: Mapping[str, Any], forward: Forward, has_rival: bool = False
    ) -> Declaration:
        options = layered(self.shared, own)
        if forward == self._unreachable:  # The call will fail, so there is nothing to confirm or to run later.
            # Whether the server's tools need scopes is decided for each, where `options=` can give them.
            options |= {"confirm": False, "task": False, "read_only": self._options_for is not None}
        elif self.config.approval == "always":
            options["confirm"] = options.get("confirm") or True
        made = stand_in(kind, entry, self.prefix, options, forward, self.providers, has_rival)
        if isinstance(made, Tool):
            made = replace(made, is_selected=True, is_placeholder=forward == self._unreachable)
        return self._catalog.admit(made)

    def _declare_all(self, kind: str, entries: list[JsonObject]) -> Iterator[Declaration | None]:
        names = Counter(safe_name(entry["name"]) for entry in entries)
        return (self._declare(kind, entry, names[safe_name(entry["name"])] > 1) for entry in entries)

    def qualified(self, item: Declaration) -> Declaration:
        """A listed resource under the URI that names this server."""
        entry = {**(item.relayed or {}), "_meta": dict(item.meta)}
        field = "uriTemplate" if "uriTemplate" in entry else "uri"
        return self._declare("resource", {**entry, field: self.via + entry[field]}) or item

    def _declare(self, kind: str, entry: JsonObject, has_rival: bool = False) -> Declaration | None:
        """Equal entries share a declaration, which holds nothing of a caller."""
        key = to_json([kind, has_rival, entry])
        if (found := self._declared.get(key)) is None:
            found = []
            try:
                dump(entry)  # Raises for NaN, which would break every list that held it.
                if kind != "tool" or allows_tool(self.config, entry["name"]):
                    options_for, own = self._options_for if kind == "tool" else None, {}
                    if options_for is not None:
                        own = returned_options(ask("options", options_for, types.Tool.model_validate(entry)))
                    found.append(self._stand_in(kind, entry, own, self._forward, has_rival))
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
            client = RelayClient(self.config, credentials, capabilities, self.timeout, self.pool)
            # A command can fail for one caller's variables alone.
            health = Health() if self.config.command and credentials else self._health
            session = self.sessions[key] = Session(self.config.id, client, self._declare_all, health, call)
            self.tasks.add(session.task)
            session.task.add_done_callback(self.tasks.discard)
        session.used = time.monotonic()
        return session

    def close_idle_streams(self, call: Call) -> None:
        idle = [
            each
            for each in self.sessions.values()
            if not each.has_called and (each.client.has_session or call.server.settings.subscriptions)
            if each.is_open and each.catalog and not (each.is_busy or each.has_listeners)
            if each.task.get_loop() is call.cancelation.loop
        ]
        for session in sorted(idle, key=lambda each: each.used)[:-_MAX_IDLE_STREAMS]:
            session.close()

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
        session.has_called = True
        call.secrets += self._secrets
        if not session.catalog:
            await session.refresh(self.timeout)
        if not (session.catalog and session.is_open):
            raise unavailable(call, self.config.id, session.error)
        if method == "completion/complete" and session.client.capabilities.completions is None:
            return {"completion": {"values": []}}
        asked = params.get("uri", "")
        if addressed := params if asked else params.get("ref", {}):
            addressed.update({key: addressed[key].removeprefix(self.via) for key in addressed.keys() & {"uri"}})
        result = await forward(call, self.config.id, session, method, params)
        if isinstance(result, dict):
            for each in result.get("contents", ()) if asked.startswith(self.via) else ():
                each["uri"] = self.via + each["uri"]
            for block in [*result.get("content", ()), *(each["content"] for each in result.get("messages", ()))]:
                if block.get("type") == "resource_link" and not await self._leads_to(call, block["uri"], self):
                    block["uri"] = self.via + block["uri"]
        is_clean = method == "tools/call" or isinstance(result, InputRequired) or not call.secrets
        return result if is_clean else hide_secrets(result, call.secrets, only_known=True)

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
            self._included.append(included := IncludedServer(server, config, self._leads_to, *settings))
        server.use(self)
        server.more_instructions = self._instructions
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
        for included in self._included:
            await included.pool.close()

    async def _instructions(self, call: Call) -> list[str]:
        """Those of each server of which the caller can see anything."""
        found = []
        for included, session in (await self._sessions(call, self._included))[0].items():
            items = [item for members in session.catalog.values() for item in members.values()]
            if items and (text := session.instructions) and await access.visible(call, items):
                names = f", whose tools' names here begin with {included.prefix}" if included.prefix else ""
                found.append(f"From the server {included.config.id!r}{names}:\n{text[:_MAX_INSTRUCTIONS]}")
        return found

    async def _leads_to(self, call: Call, uri: str, included: IncludedServer) -> bool:
        """Whether a link that a server gave would be read from that server."""
        if any(call.server.catalog.match(uri)):
            return False
        sessions, _ = await self._sessions(call, self._included, for_list=False)
        if included in sessions and not sessions[included].has_resources:
            return True  # The link is for the host to open.
        owners = [owner for owner, _ in _find_resource(call, uri, sessions)]
        return owners == [included] or (not owners and uri.lower().startswith(("http:", "https:")))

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
        for included, session in sessions.items():
            await session.ready()
            included.close_idle_streams(call)
        return sessions, refusals

    async def declarations(self, call: Call, kind: str, key: str | None) -> Sequence[Declaration]:
        if key is None:
            sessions, _ = await self._sessions(call, self._included)
            listed = [(owner, item) for owner, each in sessions.items() for item in each.catalog.get(kind, {}).values()]
            counts = Counter(item.key for _, item in listed if kind == "resource" and not item.key.startswith(_VIEW))
            return [owner.qualified(item) if counts[item.key] > 1 else item for owner, item in listed]
        if kind == "resource" and len(key) > MAX_URI_LENGTH:
            return ()
        servers = [included for included in self._included if kind == "resource" or key.startswith(included.prefix)]
        servers = [included for included in servers if key.startswith(included.via)] or servers
        if kind != "resource" and len(servers) == 1 and not access.has_scopes(call, servers[0].unlisted):
            return [servers[0].unreachable[kind]]  # No connection is opened for a caller who will be refused.
        sessions, refusals = await self._sessions(call, servers, for_list=False)

        def find() -> list[tuple[IncludedServer, Declaration]]:
            if kind == "resource":
                return _find_resource(call, key, sessions)
            named = ((included, each.catalog.get(kind, {}).get(key)) for included, each in sessions.items())
            return [(included, item) for included, item in named if item][:1]

        async def look_again(included: IncludedServer, session: Session) -> None:
            # A URI has no prefix, so it may well be another server's, or nobody's.
            await session.refresh(SHORT_WAIT if kind in session.catalog or kind == "resource" else included.timeout)
            if find():
                group.cancel_scope.cancel()

        if not (found := find()):
            async with anyio.create_task_group() as group:
                for included, session in sessions.items():
                    if kind != "resource" or kind not in session.catalog:
                        group.start_soon(look_again, included, session)
        is_following = kind == "resource" and call.message.method not in ("resources/read", "completion/complete")
        if found := found or find():
            included, item = found[0] if len(found) == 1 else await _sole_owner(call, key, found)
            if item is included.unlisted and not await _may_guess(call, key, item, sessions[included]):
                return ()
            if is_following and access.has_scopes(call, item) and await access.exists(call, item):
                await sessions[included].watch(key, key.removeprefix(included.via))
            return [item]
        silent = [*refusals, *(included for included, session in sessions.items() if kind not in session.catalog)]
        if kind == "resource":  # A subscription runs no handler, and would seem to have succeeded.
            silent = [each for each in silent if not is_following and access.has_scopes(call, each.unlisted)]
        # The handler of `unreachable` solves the credentials again, and so raises what they raised here.
        return [included.unreachable[kind] for included in silent[:1]]


async def _sole_owner(
    call: Call, uri: str, found: list[tuple[IncludedServer, Declaration]]
) -> tuple[IncludedServer, Declaration]:
    """Of several servers that have a URI, the one that this caller may read it from."""
    allowed = [each for each in found if access.has_scopes(call, each[1]) and await access.exists(call, each[1])]
    if len(allowed) > 1 and not uri.startswith(_VIEW):
        choices = " or ".join(included.via + uri for included, _ in allowed)
        raise McpError(INVALID_PARAMS, f"Several servers have this URI. Use {choices}.")
    return (allowed or found)[0]


async def _may_guess(call: Call, uri: str, unlisted: Declaration, session: Session) -> bool:
    """A URI that the server does not list could be another spelling of a resource that is hidden from this caller."""
    if session.has_view(uri) or not unlisted.predicates:
        return True
    listed = list(session.catalog["resource"].values())
    return session.has_listed_all and len(await access.visible(call, listed)) == len(listed)


def _find_resource(
    call: Call, uri: str, sessions: Mapping[IncludedServer, Session]
) -> list[tuple[IncludedServer, Declaration]]:
    """The servers with the best claim. An exact URI wins over a template, and that over a listed scheme."""
    found: list[tuple[int, IncludedServer, Declaration]] = []
    for included, session in sessions.items():
        own, resources = uri.removeprefix(included.via), session.catalog.get("resource", {})
        if (key := Resource.key_of(own)) in resources:
            found.append((0, included, resources[key]))
        elif call.message.method != "completion/complete" and "resource" in session.catalog:
            parsed, scheme = Uri(own), own.partition(":")[0] + ":"
            templates = [
                r for r in resources.values() if isinstance(r, Resource) and r.template.match(parsed) is not None
            ]
            if templates:
                found.append((1, included, max(templates, key=lambda item: len(item.uri))))
            elif session.has_view(own):
                found.append((2, included, included.unlisted))
            elif (own != uri and session.has_resources) or any(other.startswith(scheme) for other in resources):
                found.append((3, included, included.unlisted))
    best = min((rank for rank, *_ in found), default=None)
    return [(included, item) for rank, included, item in found if rank == best]
