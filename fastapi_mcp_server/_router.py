"""`McpRouter`: configuration and mounting."""

import os
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager
from datetime import datetime
from enum import Enum
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, ParamSpec, TypeVar, Unpack, overload

from fastapi import APIRouter, params

from ._call.challenges import ProtectedResource
from ._call.context import CallContext
from ._call.identity import Identity
from ._call.keys import KeyRing, StateProtector
from ._call.methods import CoreMethods
from ._call.runtime import Settings
from ._call.server import Feature, Server
from ._catalog.catalog import Catalog
from ._catalog.extension import McpExtension
from ._catalog.group import F, Registry
from ._catalog.handler import FunctionRunner, Handler, prefix_errors
from ._catalog.options import ExposeOptions, SharedOptions, check_limiter, checked
from ._extras import import_extra
from ._fastapi import RootRouter, is_async, lifespan_scope, name_of
from ._features.apps import Apps
from ._features.audit.log import AuditEntry, AuditLog, AuditOutcome
from ._features.auth.feature import Authentication
from ._features.extensions import OwnExtension
from ._features.localization.feature import Localization, Localizer
from ._features.page.routes import DEFAULT_DOCS_URL, add_page
from ._features.rate_limits import RateLimits, RequestRateLimits
from ._features.safeguards import Safeguards
from ._features.search.auto import AutoSearch
from ._features.search.cost import CostWarning
from ._features.search.ranker import ToolRanker
from ._features.search.results import BoundedResults
from ._features.skills import SkillOptions, Source
from ._features.subscriptions.feature import Subscriptions
from ._features.subscriptions.subscription import LISTS, REAUTHORIZE, list_address, resource_address
from ._features.tasks.protocol import TaskManager
from ._features.telemetry.feature import Telemetry
from ._features.telemetry.records import CallRecord, Diagnostics
from ._features.uploads.feature import Uploads
from ._protocol.content import Icon, ToolResult, compact
from ._protocol.versions import parse_versions
from ._settings import Cache, Limiter, Limits, RouterOptions, expect
from ._sources.selection import RouteInfo, Selection
from ._storage.bus import Bus
from ._storage.protocol import Backend
from ._storage.urls import open_backend
from ._transport.endpoint import add_endpoint
from ._transport.origin import OriginPolicy

if TYPE_CHECKING:
    from ._features.skills.feature import Skills
    from ._sources.gateway.source import OptionsFor
    from ._sources.routes.source import Routes
    from ._sources.upstream import Credentials
    from .client import McpServerConfig

P = ParamSpec("P")
StartHook = TypeVar("StartHook", bound=Callable[[CallContext], None])
FinishHook = TypeVar("FinishHook", bound=Callable[[CallContext, CallRecord], None])
Interceptor = TypeVar("Interceptor", bound=Callable[[CallContext, Callable[[], Awaitable[Any]]], Awaitable[Any]])
Sanitizer = TypeVar("Sanitizer", bound=Callable[[ToolResult, CallContext], ToolResult | Awaitable[ToolResult]])

Caller = Identity | str | None
Auth = Callable[..., Caller | Awaitable[Caller] | Iterator[Caller] | AsyncIterator[Caller]] | params.Depends


class McpRouter(Registry, RootRouter):
    """An `APIRouter` that speaks the Model Context Protocol.

    ```python
    mcp = McpRouter(name="helpdesk")

    @mcp.tool
    def add(a: int, b: int) -> int:
        return a + b

    app.include_router(mcp)
    ```

    Args:
        name: The server's name. Default: the app's title.
        version: The server's version. Default: the app's.
        title: A name for people.
        description: What the server is, for people.
        instructions: How to use the server, for models.
        icons: Pictures of the server.
        website_url: Its home page.
        path: The endpoint's path, below any prefix.
        auth: A dependency that returns an `Identity` or a subject string, and that every request must pass.
            Default: anyone may call.
        protected_resource: Where hosts log in. Default: the one that `auth` has, as `JwtBearer` does.
        visible: A predicate, with dependencies, that every handler must pass to exist for a caller.
        write_scopes: Scopes that a caller needs for every tool that is not read-only.
        list_unauthorized: List handlers whose scopes the caller lacks, so that hosts can step up to them.
        rate_limit: Limits each caller's tool calls, for tools that have no limit of their own: a `RateLimit`, or an
            async function of your own.
        request_rate_limit: Limits each caller's requests of any method.
        secret_key: What seals state: a key, a list of keys (newest first), a `KeyRing` or a `StateProtector`.
            Default: `MCP_SECRET_KEY`, or else a generated key that the workers share through their store.
        backend: What workers share: `"postgresql://…"`, `"sqlite:///mcp.db"`, `"redis://…"` or a `Backend`.
            Default: a file in the user's state folder, which is right for all the workers of one machine.
        tasks: Where tasks are stored and run: `"sqlite:///tasks.db"`, `"postgresql://…"` or a `TaskManager`.
            Default: the database of `backend`.
        audit: Store every call, for `audit_log`: True for the database of `backend`, or another database's URL.
        subscriptions: Advertise and serve change notifications.
        localization: Translates what the server publishes into each caller's language.
        tool_search: List only the `pinned` tools, and five with which a model finds and calls the others: True, or a
            `ToolRanker` of your own. With `"auto"`, the tools of selections move behind search once the list would
            not fit a host.
        scripts: Add `run_script` and `run_read_only_script`, with which a model calls many tools at once.
        max_result_chars: A larger tool result is kept, and the model reads it in parts. Default: 16,000 for
            routes and OpenAPI operations, and no limit for other tools.
        output_schemas: False lists tools without their output schemas. A tool's own value wins.
        limits: Bounds on sizes, counts and times.
        cache: The cache hint of discovery and lists.
        protocol_versions: The revisions to speak. Default: all.
        allowed_origins: Web origins that may call the endpoint, beyond its own and loopback.
        allowed_hosts: If given, the only `Host` values that are served.
        require_origin: Refuse requests without an `Origin`.
        strict_arguments: Repair no argument, and refuse also the keys that hosts add.
        strict_headers: Refuse `Mcp-Param-*` headers that mirror no argument.
        log_trace_ids: Put trace ids in request log records, beside the tokens that stand for them.
        docs_url: Where the browser page is. Default: `{path}/docs`. None turns it off, and so does an app without an
            `openapi_url`.
        dependencies: Run for every message, after `auth`. They read the HTTP request, never arguments.
        router_options: The other arguments of `APIRouter`, such as `prefix`, `tags` and `lifespan`.
    """

    def __init__(
        self,
        *,
        name: str | None = None,
        version: str | None = None,
        title: str | None = None,
        description: str | None = None,
        instructions: str | None = None,
        icons: Sequence[Icon] | None = None,
        website_url: str | None = None,
        path: str = "/mcp",
        auth: Auth | None = None,
        protected_resource: ProtectedResource | None = None,
        visible: Callable[..., Any] | None = None,
        write_scopes: Sequence[str] = (),
        list_unauthorized: bool = False,
        rate_limit: Limiter | None = None,
        request_rate_limit: Limiter | None = None,
        secret_key: str | bytes | Sequence[str | bytes] | StateProtector | None = None,
        backend: str | Backend | None = None,
        tasks: str | TaskManager | None = None,
        audit: bool | str = False,
        subscriptions: bool = False,
        localization: Localization | None = None,
        tool_search: bool | Literal["auto"] | ToolRanker = "auto",
        scripts: bool = False,
        max_result_chars: int | None = None,
        output_schemas: bool = True,
        limits: Limits | None = None,
        cache: Cache | None = None,
        protocol_versions: Sequence[str] | None = None,
        allowed_origins: Sequence[str] = (),
        allowed_hosts: Sequence[str] | None = None,
        require_origin: bool = False,
        strict_arguments: bool = False,
        strict_headers: bool = False,
        log_trace_ids: bool = False,
        docs_url: str | None = DEFAULT_DOCS_URL,
        dependencies: Sequence[Any] | None = None,
        **router_options: Unpack[RouterOptions],
    ) -> None:
        super().__init__(**router_options)
        expect(str, name=name, version=version, title=title, description=description, instructions=instructions)
        expect(str, website_url=website_url, path=path, docs_url=docs_url)
        expect(Limits, limits=limits)
        expect(Cache, cache=cache)
        expect(ProtectedResource, protected_resource=protected_resource)
        expect(list, dependencies=dependencies, icons=icons)
        for icon in icons or ():
            expect(Icon, icons=icon)
        if checked({"scopes": write_scopes})["scopes"] and auth is None:
            raise ValueError("write_scopes= needs McpRouter(auth=...), which says what scopes a caller has.")
        if path and not path.startswith("/"):
            raise ValueError(f"path={path!r} must begin with '/'.")
        if backend is not None and name is None:
            raise ValueError("With backend=, give the router a name=. It keeps servers that share a backend apart.")
        if not isinstance(localization, Localization | None):
            raise TypeError('localization= takes Localization(GettextCatalogs("locales")).')
        scheme = getattr(auth, "dependency", auth)
        settings = Settings(
            info=compact(
                name=name, version=version, title=title, description=description, icons=icons, websiteUrl=website_url
            ),
            instructions=instructions,
            versions=parse_versions(protocol_versions),
            limits=limits or Limits(),
            cache=cache or Cache(),
            strict_arguments=strict_arguments,
            strict_headers=strict_headers,
            subscriptions=subscriptions,
            has_auth=auth is not None,
            list_unauthorized=list_unauthorized,
            tool_search=tool_search not in (False, "auto"),
            protected_resource=protected_resource or getattr(scheme, "protected_resource", None),
            protector=secret_key if isinstance(secret_key, StateProtector) else KeyRing(secret_key),
        )
        limited = {} if max_result_chars is None else {"max_result_chars": max_result_chars}
        self._catalog = Catalog(
            checked(
                {"visible": visible, "output_schemas": None if output_schemas is True else output_schemas, **limited}
            ),
            checks_scopes=auth is not None,
        )
        bus = Bus(open_backend(backend), f"{name}\0{self.prefix}{path}")
        if adopt := getattr(scheme, "_adopt_backend", None):
            adopt(bus)
        server = self._server = Server(settings, self._catalog, bus)

        listening = Subscriptions(server)
        authentication = Authentication(auth, settings.protected_resource)
        self._telemetry = Telemetry(server, listening.quota, log_trace_ids)
        self._localizer = None if localization is None else Localizer(server, localization)
        limiting = RateLimits if request_rate_limit is None else RequestRateLimits
        # Dependencies and hooks run in this order. Sources, skills and the application's own extensions come after
        # these, and are imported, when they are first used.
        server.use(CoreMethods(), self._telemetry, authentication, *filter(None, [self._localizer]))

        def use_tasks_if_needed(declaration: object) -> None:
            if getattr(declaration, "task", False) and server.defer is None:
                server.use(_tasks(server, listening, None, name, self.prefix + path))

        if tasks is not None:
            server.use(_tasks(server, listening, tasks, name, self.prefix + path))
        elif bus.lasting_database:
            self._catalog.listeners.append(use_tasks_if_needed)
        server.use(limiting(server, check_limiter(rate_limit), check_limiter(request_rate_limit)))
        server.use(
            listening, Apps(self._catalog), *_tool_search(server, tool_search), BoundedResults(server), CostWarning()
        )
        if scripts:
            import_extra("pydantic_monty", "scripts", "scripts=True")
            from ._features.scripts.feature import Scripts

            server.use(Scripts(server))

        server.use(Safeguards(server, write_scopes))
        self._searches_by_itself = tool_search == "auto"
        self._audit = None
        if audit is not False:
            self._audit = AuditLog(server, None if audit is True else audit, f"{name or ''} {self.prefix}{path}")
            server.use(self._audit)

        origins = OriginPolicy(allowed_origins, allowed_hosts, require_origin)
        first = [depends for feature in server.features for depends in feature.dependencies]
        self._entry = add_endpoint(self, path, server, origins, [*first, *(dependencies or ())])
        self.routes.append(Uploads(server).route(self.prefix + path))
        add_page(self, server, self._entry, path, docs_url)
        self.dependencies = list(dependencies or ())  # Only now, so that `auth` comes first at the endpoint.

        self.metadata_router = APIRouter()
        """Serves the OAuth metadata. This router does too; include this one in the outermost app where this router
        is in a mounted app."""
        if route := authentication.metadata_route:
            self._root_route = route
            self.routes.append(route)
            self.metadata_router.routes.append(route)

        self._own_lifespan = self.lifespan_context
        self.lifespan_context = self._lifespan

    @asynccontextmanager
    async def _lifespan(self, app: Any) -> AsyncIterator[Any]:
        self._server.bus.notice(lifespan_scope())
        self._server.check(app, self._entry)
        async with self._own_lifespan(app) as state, self._server.lifespan(app, self._entry):
            yield state

    @cached_property
    def _routes_source(self) -> "Routes":
        from ._sources.routes.source import Routes

        self._server.use(routes := Routes(self._server))
        return routes

    @cached_property
    def _skills(self) -> "Skills":
        from ._features.skills.feature import Skills

        return Skills(self._server)

    def _expect_many_tools(self) -> None:
        if self._searches_by_itself:
            self._searches_by_itself, server = False, self._server
            server.use(AutoSearch(server, lambda: _tool_search(server, True)[0]))

    def _hook(self, name: str, function: F) -> F:
        if name in self._catalog.hooks:
            raise ValueError(f"This router already has a {name}.")
        with prefix_errors(f"The {name} {name_of(function)}"):
            handler = Handler(FunctionRunner(function))
            _ = handler.base
        self._catalog.hooks[name] = handler
        return function

    @overload
    def expose(self, endpoint: F, /, **options: Unpack[ExposeOptions]) -> F: ...
    @overload
    def expose(self, /, **options: Unpack[ExposeOptions]) -> Callable[[F], F]: ...
    def expose(self, endpoint: Any = None, /, **options: Unpack[ExposeOptions]) -> Any:
        """Offer the REST route of this function as a tool. Calls run through the app, as requests to the route do.

        ```python
        mcp.expose(get_ticket)
        ```
        """

        def declare(endpoint: F) -> F:
            self._routes_source.add(endpoint, options)
            return endpoint

        return declare if endpoint is None else declare(endpoint)

    def expose_routes(
        self,
        *,
        tags: Sequence[str | Enum] | None = None,
        routers: Sequence[APIRouter] | None = None,
        where: Callable[[RouteInfo], object] | None = None,
        exclude: Sequence[str | Enum | APIRouter | Callable[..., Any]] = (),
        mounts: bool = False,
        prefix: str = "",
        options: Callable[[RouteInfo], Mapping[str, Any] | None] | None = None,
    ) -> None:
        """Offer many REST routes as tools. Give `tags`, `routers` or `where`; a route must pass all that you give.

        ```python
        mcp.expose_routes(routers=[users.router], exclude=[users.reset_password])
        ```

        Args:
            tags: Routes that have one of these tags.
            routers: Routes of one of these routers, or of a router that it includes.
            where: Routes for which this function is true.
            exclude: Functions, routers and tags whose routes are left out.
            mounts: Also select from mounted apps.
            prefix: Goes before each tool's name.
            options: Returns one route's options, as `expose` takes them: its `name`, hints, `scopes`, `visible`.
        """
        selection = Selection(
            what="mcp.expose_routes",
            tags=tags,
            routers=routers,
            where=where,
            exclude=exclude,
            mounts=mounts,
            prefix=prefix,
            options=options,
        )
        self._routes_source.select(selection)
        self._expect_many_tools()

    def include_server(
        self,
        config: "McpServerConfig",
        /,
        *,
        prefix: str | None = None,
        max_sessions: int | None = None,
        credentials: "Credentials | None" = None,
        tags: Sequence[str] | None = None,
        options: "OptionsFor | None" = None,
        **shared: Unpack[SharedOptions],
    ) -> None:
        """Offer another MCP server's tools, resources and prompts as this router's. Needs the `client` extra.

        ```python
        mcp.include_server(McpServerConfig(id="crm", url="https://crm.internal/mcp"), credentials=crm_token)
        ```

        Args:
            config: The server's URL or command, and which of its tools to offer.
            prefix: Goes before each name. Default: the id and two underscores. URIs stay as they are.
            max_sessions: How many callers can be connected to the server at once. Default: 256, or 16 for a command.
            credentials: A dependency that returns a bearer token or a dict of headers. For a command, a dict of
                environment variables.
            tags: Given to each of its tools, prompts and resources.
            options: Gets one of the server's tools as an `mcp.types.Tool`, and returns its options.
            shared: Options for all of the server's tools. Its prompts and resources get those that they have.
        """
        import_extra(f"{__package__}.client", "client", "mcp.include_server")
        from ._sources.gateway.source import Gateway

        self._expect_many_tools()
        gateway = next((each for each in self._server.sources if isinstance(each, Gateway)), None)
        (gateway or Gateway()).include(
            self._server, config, prefix, max_sessions, credentials, options, {**shared, "tags": tags}
        )

    def expose_openapi(
        self,
        document: Mapping[str, Any] | str | os.PathLike[str],
        /,
        *,
        base_url: str | None = None,
        servers: Sequence[str] | Mapping[str, str] = (),
        prefix: str = "",
        tags: Sequence[str | Enum] | None = None,
        where: Callable[[RouteInfo], object] | None = None,
        exclude: Sequence[str | Enum] = (),
        options: Callable[[RouteInfo], Mapping[str, Any] | None] | None = None,
        credentials: "Credentials | None" = None,
        **shared: Unpack[SharedOptions],
    ) -> Mapping[str, str]:
        """Offer the operations of another service's OpenAPI document as tools. Give `tags` or `where`.

        Needs the `client` extra.

        ```python
        mcp.expose_openapi("billing.yaml", base_url="https://billing.internal", prefix="billing_", tags=["invoices"])
        ```

        Returns why each operation that cannot be a tool is left out, by its method and path. That is also logged.

        Args:
            document: Swagger 2.0 or OpenAPI 3, as a dict, the path of a JSON or YAML file, or a URL.
            base_url: Where the service is. Default: the document's first server.
            servers: Other servers of the document that may get requests and credentials. A dict says where each is.
            prefix: Goes before each tool's name.
            tags: Only operations that have one of these tags.
            where: Only operations for which this function is true.
            exclude: Tags and `operationId`s that are left out.
            options: Returns one operation's options, as for `expose_routes`.
            credentials: A dependency that returns a bearer token or a dict of headers.
            shared: Options for all of the service's tools.
        """
        for module in ("httpx2", "jsonschema_rs", "yaml"):
            import_extra(module, "client", "mcp.expose_openapi")
        from ._sources.openapi.servers import Servers
        from ._sources.openapi.service import Service
        from ._sources.openapi.source import OpenApi

        selection = Selection(
            what="mcp.expose_openapi", tags=tags, where=where, exclude=exclude, prefix=prefix, options=options
        )
        with prefix_errors("mcp.expose_openapi"):
            places = Servers(base_url, servers, has_credentials=credentials is not None)
            source = OpenApi(self._server, Service(self._server, prefix, credentials, shared), places, selection)
        source.load(document)
        self._server.use(source)
        self._expect_many_tools()
        return source.left_out

    def add_extension(self, extension: McpExtension) -> None:
        """Advertise an extension of your own, and take in its handlers, present and future."""
        if not isinstance(extension, McpExtension):
            raise TypeError(f"add_extension() takes an McpExtension, not {type(extension).__name__}.")
        before = self._server.features
        self._server.use(OwnExtension(self._server, extension))
        try:
            self._catalog.include(extension._catalog, "", {})
        except Exception:
            self._server.set_features(before)
            raise

    def add_skill(self, source: Source, /, **options: Unpack[SkillOptions]) -> str:
        """Serve a folder that has a `SKILL.md`, or a mapping of paths to contents, as it is now. Returns its URI."""
        return self._skills.add(source, options)

    def add_skills(self, folder: str | os.PathLike[str], /, **options: Unpack[SkillOptions]) -> list[str]:
        """Serve every skill in a folder, at any depth. The folders above a skill become part of its URI.

        A skill that breaks the format's rules is logged and left out. Returns the URIs of the others.
        """
        return self._skills.add_folder(folder, options)

    def add_skill_variants(
        self,
        variants: Mapping[str, Source],
        /,
        *,
        select: Callable[..., Any] | None = None,
        **options: Unpack[SkillOptions],
    ) -> list[str]:
        """Serve one skill in several languages. Lists show the request's language, or else the first.

        `select` is a dependency that returns the language to show.
        """
        return self._skills.add_variants(variants, select, options)

    def remove_skill(self, uri: str) -> None:
        """Withdraw a skill and its files. Raises `KeyError` if there is none."""
        self._skills.remove(uri)

    def skill_list(self, function: F) -> F:
        """Answer `skills/list` with this function, which returns a `SkillPage`. Access and `listed=` still apply."""
        self._server.use(self._skills)
        return self._hook("skill_list", function)

    def resource_list(self, function: F) -> F:
        """Answer `resources/list` with this function, which alone decides the page and the next cursor.

        ```python
        @mcp.resource_list
        def tickets(db: Db, cursor: int = 0) -> ResourcePage: ...
        ```
        """
        return self._hook("resource_list", function)

    def subscription_authorizer(self, function: F) -> F:
        """Allow a subscription to a resource only if this returns True, after the resource's own dependencies.

        ```python
        @mcp.subscription_authorizer
        def may_follow(uri: str, user: CurrentUser) -> bool: ...
        ```
        """
        return self._hook("subscription_authorizer", function)

    def interceptor(self, function: Interceptor) -> Interceptor:
        """Run an async function around every handler, inside its dependencies. The first declared is outermost.

        ```python
        @mcp.interceptor
        async def audit(context: CallContext, call_next):
            log.info("%s %s", context.method, context.identity)
            return await call_next()
        ```
        """
        if not is_async(function):
            raise TypeError(f"The interceptor {name_of(function)} must be `async def`.")
        self._server.interceptors.append(function)
        return function

    def sanitizer(self, function: Sanitizer) -> Sanitizer:
        """Pass every tool result, errors too, through this function last. If it fails, nothing of the result leaves.

        ```python
        @mcp.sanitizer
        async def redact(result: ToolResult, context: CallContext) -> ToolResult: ...
        ```
        """
        if self._server.sanitizer is not None:
            raise ValueError("This router already has a sanitizer.")
        self._server.sanitizer = function
        return function

    async def notify_resource_updated(self, uri: str, *, partition: Mapping[str, str] | None = None) -> None:
        """Tell a resource's subscribers that it changed; with `partition`, only those whose identity has those keys.

        This never waits for a subscriber. Call it after the change is committed, from `BackgroundTasks` for example.
        """
        await self._publish(resource_address(uri), partition and {k: str(v) for k, v in partition.items()})

    async def notify_tools_changed(self) -> None:
        """Tell subscribers to list tools again. Adding and removing a tool does so by itself."""
        await self._publish(list_address("tool"))

    async def notify_prompts_changed(self) -> None:
        """Tell subscribers to list prompts again."""
        await self._publish(list_address("prompt"))

    async def notify_resources_changed(self) -> None:
        """Tell subscribers to list resources again."""
        await self._publish(list_address("resource"))

    def reload_translations(self) -> None:
        """Read this process's translations again, and tell its subscribers to list everything again."""
        if self._localizer is None:
            raise RuntimeError("Translations need McpRouter(localization=...).")
        self._localizer.reload()
        for kind in LISTS:
            self._server.bus.deliver(list_address(kind))

    async def reauthorize_subscriptions(self, *, subject: str | None = None) -> None:
        """Have the open subscriptions of one subject, or all, check their authorization before they send more."""
        await self._publish(REAUTHORIZE, subject)

    def from_thread(self, method: Callable[P, Awaitable[None]], /, *args: P.args, **kwargs: P.kwargs) -> None:
        """Call one of the `notify_` methods, or `reauthorize_subscriptions`, from `def` code in any thread.

        ```python
        mcp.from_thread(mcp.notify_resource_updated, "tickets://7")
        ```
        """
        self._server.bus.run_sync(lambda: method(*args, **kwargs))

    def on_call_start(self, function: StartHook) -> StartHook:
        """Call a quick, plain function as each message arrives, before `auth`. What it raises is only logged."""
        self._telemetry.on_start.append(_plain(function))
        return function

    def on_call_finish(self, function: FinishHook) -> FinishHook:
        """Call a quick, plain function when each message has its outcome. What it raises is only logged.

        ```python
        @mcp.on_call_finish
        def count(context: CallContext, record: CallRecord) -> None:
            statsd.timing(f"mcp.{record.outcome}", record.duration)
        ```
        """
        self._telemetry.on_finish.append(_plain(function))
        return function

    def correlation_token(self, trace_id: str) -> str:
        """What stands for a trace id (32 hex digits) in log records, under the active secret key."""
        return self._telemetry.correlation_token(trace_id)

    async def audit_log(
        self,
        *,
        subject: str | None = None,
        partition: Mapping[str, str] | None = None,
        name: str | None = None,
        outcome: AuditOutcome | None = None,
        since: datetime | None = None,
        limit: int = 100,
    ) -> list[AuditEntry]:
        """The stored calls of all workers that fit every filter given, newest first. It needs `audit=`."""
        if self._audit is None:
            raise RuntimeError("This router keeps no audit log. Give it audit=True.")
        expect(str, subject=subject, name=name)
        filters = {"subject": subject, "partition": partition, "name": name, "outcome": outcome, "since": since}
        return await self._audit.entries(limit, **filters)

    def diagnostics(self) -> Diagnostics:
        """A snapshot of this router in this process, for a health or admin route."""
        return self._telemetry.diagnostics()

    async def _publish(self, address: str, payload: Any = None) -> None:
        if not self._server.settings.subscriptions:
            raise RuntimeError("Change notifications need McpRouter(subscriptions=True).")
        await self._server.bus.announce(address, payload)


def _tasks(
    server: Server, listening: Subscriptions, tasks: str | TaskManager | None, name: str | None, path: str
) -> Feature:
    from ._features.tasks.feature import Tasks  # A tenth of the package's import time, which most apps can save.

    return Tasks(server, listening, tasks, name, path)


def _tool_search(server: Server, setting: object) -> list[Feature]:
    if setting in (False, "auto"):
        return []
    if setting is not True and not (
        isinstance(setting, ToolRanker) and not isinstance(setting, type) and is_async(setting.rank)
    ):
        raise TypeError(
            'tool_search= takes True, False, "auto" or an object with an `async def rank(query, tools)` method.'
        )
    from ._features.search.feature import ToolSearch  # The stemmer is slow to import.

    return [ToolSearch(server, None if setting is True else setting)]


def _plain(function: F) -> F:
    if is_async(function):
        raise TypeError(f"The hook {name_of(function)} must be a plain `def`, so that it cannot hold up a call.")
    return function
