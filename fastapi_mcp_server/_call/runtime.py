"""What a call is given: its router's settings and state, and the place where an app serves that router."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, NamedTuple, TypeVar
from weakref import ref

from starlette.applications import Starlette

from .._cache import BoundedCache
from .._catalog.catalog import Catalog
from .._catalog.declaration import Declaration
from .._catalog.handler import Handler
from .._catalog.tool import Tool
from .._fastapi import DependencyGraph, GraphContext, Inclusion, build_graph
from .._fastapi.apps import own_providers
from .._fastapi.functions import is_ours
from .._protocol.codec import JsonObject, dump
from .._protocol.jsonrpc import SERVER_INFO_KEY
from .._protocol.shaping import ToolOutput
from .._protocol.versions import ALL_VERSIONS, ProtocolVersion
from .._settings import Cache, Limits
from .._storage.bus import Bus
from .capacity import Capacity
from .challenges import ProtectedResource
from .keys import StateProtector
from .shutdown import Shutdown

_KEPT_PAGES = 32  # For the kinds of host and sets of scopes that are in use. Each has `Limits.max_list_bytes` at most.

C = TypeVar("C")
"""`Call`, which holds a `Runtime` and so cannot be imported here."""


@dataclass(frozen=True, kw_only=True, slots=True)
class Settings:
    """The checked arguments of `McpRouter` that the core, or more than one feature, reads."""

    info: JsonObject
    instructions: str | None
    versions: frozenset[ProtocolVersion]
    limits: Limits
    cache: Cache
    strict_arguments: bool
    strict_headers: bool
    subscriptions: bool
    has_auth: bool
    list_unauthorized: bool
    tool_search: bool
    protected_resource: ProtectedResource | None
    protector: StateProtector = field(repr=False)


class Method(NamedTuple):
    """A JSON-RPC method and the revisions that have it. The function runs after the endpoint's dependencies.

    A 2025 client's `GET` or `DELETE` carries no message. It is served under its HTTP method's name, with no revisions.
    """

    function: Callable[[Any], Awaitable[Any]]
    versions: frozenset[ProtocolVersion] = ALL_VERSIONS


class Runtime(ABC, Generic[C]):
    """One router in one process, as its calls see it. `Server` fills it from the features."""

    methods: Mapping[str, Method]
    around_message: Sequence[Callable[[C, Any], Awaitable[Any]]]
    after_admission: Sequence[Callable[[C], Awaitable[None]]]
    listers: Sequence[Callable[[C, str, str | None], Awaitable[Sequence[Declaration]]]]
    """`Source.declarations` of each source that has declarations beyond the catalog's."""

    # The steps of a call that only some routers have. One feature sets each, and `tools.py` or `lists.py` calls it.
    find_tool: Callable[[C, str], Awaitable[Tool]] | None = None
    charge: Callable[[C, Tool], Awaitable[None]] | None = None
    defer: Callable[[C, Tool], None] | None = None
    load_uploads: Callable[[C, Tool, JsonObject], Awaitable[JsonObject]] | None = None
    trim: Callable[[C, Tool, ToolOutput], Awaitable[ToolOutput]] | None = None
    translate: Callable[[C, Sequence[bytes]], Awaitable[Mapping[bytes, bytes] | None]] | None = None
    more_instructions: Callable[[C], Awaitable[list[str]]] | None = None
    sanitizer: Callable[..., Any] | None = None

    def __init__(self, settings: Settings, catalog: Catalog, bus: Bus) -> None:
        self.settings = settings
        self.catalog = catalog
        self.bus = bus
        self.interceptors: list[Callable[..., Awaitable[Any]]] = []
        self.capacity = Capacity(settings.limits, settings.has_auth)
        self.shutdown = Shutdown()
        self.calls: set[C] = set()
        """The clients' calls that are being served."""
        self.warned: set[str] = set()
        """The warnings that have been logged, of those that are logged only once."""

    @abstractmethod
    def mount(self, app: Any) -> None:
        """Called before an app serves the router: perhaps several times for one app, and also without a lifespan."""

    @abstractmethod
    def capabilities(self) -> JsonObject:
        """What the features advertise, merged."""

    @abstractmethod
    def handlers(self) -> Iterator[Handler]:
        """Every handler that is known before a caller asks, in the catalog or in a source."""

    @abstractmethod
    def needs_identity(self, graphs: Sequence[DependencyGraph]) -> bool:
        """Whether the router keeps anything by caller, given the dependency graphs of all its handlers."""


class MountedEndpoint:
    """A router as one `include_router` of one app serves it. It is made again when the app's overrides change."""

    def __init__(self, server: Runtime[Any], app: Any, inclusion: Inclusion, path_names: frozenset[str]) -> None:
        server.mount(app)
        self.server = server
        self.app: Callable[[], Any] = ref(app) if isinstance(app, Starlette) else lambda: None
        self.inclusion = inclusion
        self.graph = build_graph(None, inclusion.dependencies, GraphContext(path_names, inclusion.overrides))
        """The endpoint's dependencies, which run for every message."""
        own = [each for each in inclusion.dependencies if not is_ours(getattr(each, "dependency", None))]
        self.guards_hold_resources = build_graph(None, own, GraphContext(path_names, inclusion.overrides)).has_teardown
        """Whether the endpoint has a `yield` dependency other than through `auth`."""
        calls, reserved = frozenset(self.graph.calls), frozenset(self.graph.reserved)
        self.graph_context = GraphContext(path_names, inclusion.overrides, calls, reserved)
        self.tool_pages: BoundedCache[Any, bytes] = BoundedCache(_KEPT_PAGES)
        self.telemetry_providers = own_providers(app)
        defaults = {"name": getattr(app, "title", "mcp"), "version": getattr(app, "version", "0")}
        self.info = {**defaults, **server.settings.info}
        self.brief_info = SERVER_INFO_KEY + dump({key: self.info[key] for key in ("name", "version")})
        """The `_meta` member that names the server in every result of a stateless revision."""
