"""Many servers as one list of tools, with names and definitions that model providers accept."""

import asyncio
import hashlib
import json
import os
import re
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, Self, TypeAlias

from mcp import types

from .._log import logger
from .._settings import expect_number
from ._auth import Auth, OAuth
from ._client import McpClient
from ._config import McpServerConfig, allows_tool, client_options, read_servers
from ._connection import Background
from ._errors import McpAuthRequired, McpTimeout
from ._handlers import OnProgress, OnQuestion, decline, invoke
from ._tasks import failed

Approve: TypeAlias = Callable[[McpServerConfig, types.Tool, dict[str, Any]], bool | Awaitable[bool]]
State: TypeAlias = Literal["pending", "ready", "failed", "auth_required", "disabled"]
Format: TypeAlias = Literal["mcp", "openai", "openai-responses", "anthropic"]

_RETRY_AFTER = 30.0  # Seconds before a failed server is tried again, so that not every request waits for it.
_MAX_NAME = 64
_DIGEST_LENGTH = 10
_FORBIDDEN = re.compile(r"[^A-Za-z0-9_-]")
_DIGEST_SUFFIX = re.compile(rf"_[0-9a-f]{{{_DIGEST_LENGTH}}}\Z")
_MAX_SERVER_PART = 20  # The server id's share of a shortened name, which leaves most of the room to the tool.


@dataclass(frozen=True, kw_only=True)
class ServerStatus:
    """How the last attempt to list a server's tools went."""

    state: State
    """`"pending"` until the first attempt."""
    tool_count: int = 0
    """The number of the server's tools in the toolset."""
    error: Exception | None = None
    """Why the server is left out, if it is."""


class _Server:
    def __init__(self, config: McpServerConfig, connect: Callable[[], McpClient]) -> None:
        self.config = config
        self.connect = connect
        self.reset()

    def reset(self) -> None:
        self.client: McpClient | None = None
        self.status = ServerStatus(state="pending" if self.config.enabled else "disabled")
        self.tools: dict[str, types.Tool] = {}
        self.cached_until = 0.0
        self.refresh: asyncio.Task[None] | None = None
        self.is_outdated = False
        """Whether `invalidate()` was called after the server was last asked."""
        self.refresh_is_queued = False

    async def fetch(self) -> list[types.Tool] | Exception:
        try:
            if self.client is None:
                self.client = await self.connect().__aenter__()
            return await self.client.list_tools()
        except Exception as error:
            return error


class McpToolset:
    """The tools of many servers as one list for a model, named `<server>__<tool>`.

    Servers are connected on first use, and one that fails is left out.

    ```python
    toolset = McpToolset("mcp.json", approve=ask_the_user)
    app = FastAPI(lifespan=toolset.lifespan)

    @app.get("/tools")
    async def tools(toolset: Annotated[McpToolset, Depends(toolset)]):
        return await toolset.definitions("anthropic")
    ```

    Args:
        servers: Configurations, or what `McpServerConfig.load` takes.
        approve: Gets the server, the tool and the arguments of a call that needs approval, and returns True to allow
            it. Without one, such a call is refused.
        on_question: As for `McpClient`. Without one, questions are declined.
        tokens: By server id, for servers with `auth="token"`: anything that `McpClient` takes as `auth`.
        oauth: For servers with `auth="oauth"` or `auth="auto"`.
        timeout: Seconds for one server to connect and list its tools.
        call_timeout: Seconds for a call.
        cache_lifetime: Seconds for which a server's tool list is cached.
    """

    def __init__(
        self,
        servers: Iterable[McpServerConfig] | Mapping[str, Any] | str | os.PathLike[str],
        *,
        approve: Approve | None = None,
        on_question: OnQuestion | None = None,
        tokens: Mapping[str, Auth] | None = None,
        oauth: OAuth | None = None,
        timeout: float = 10,
        call_timeout: float = 60,
        cache_lifetime: float = 300,
    ) -> None:
        expect_number("timeout=", timeout)
        expect_number("call_timeout=", call_timeout)
        expect_number("cache_lifetime=", cache_lifetime)
        self._approve = approve
        self._timeout, self._call_timeout, self._cache_lifetime = timeout, call_timeout, cache_lifetime
        self._servers: dict[str, _Server] = {}
        self._background = Background()
        self._is_open = False

        def add(config: McpServerConfig) -> None:
            if config.id in self._servers:
                raise ValueError(f"Two servers have the id {config.id!r}.")
            auth = {"none": None, "token": (tokens or {}).get(config.id), "oauth": oauth, "auto": oauth}[config.auth]
            if config.enabled and config.auth in ("token", "oauth") and auth is None:
                needed = "oauth=OAuth(...)" if config.auth == "oauth" else f"tokens={{{config.id!r}: ...}}"
                raise ValueError(f"Server {config.id!r} has auth={config.auth!r}, so the toolset needs {needed}.")
            options = client_options(config, {})
            connect = partial(McpClient, **options, auth=auth, timeout=timeout, on_question=on_question or decline)
            self._servers[config.id] = _Server(config, connect)

        errors = {}
        if isinstance(servers, Mapping | str | os.PathLike):
            errors = read_servers(servers, None, lambda fields: add(McpServerConfig(**fields)))
        else:
            for config in servers:
                add(config)
        self._unusable = {id_: ServerStatus(state="failed", error=error) for id_, error in errors.items()}

    async def __aenter__(self) -> Self:
        if self._is_open:
            raise RuntimeError("The toolset is already open.")
        self._is_open = True
        return self

    async def __aexit__(self, *exception: object) -> None:
        self._is_open = False
        self._background.cancel()
        try:
            await self._background.join()
        finally:
            for server in self._servers.values():
                if server.client:
                    self._background.start(server.client.__aexit__())
                server.reset()
            await self._background.join()

    @asynccontextmanager
    async def lifespan(self, app: object, /) -> AsyncIterator[None]:
        """For `FastAPI(lifespan=...)`. In a lifespan of your own, use `async with toolset`."""
        async with self:
            yield

    async def __call__(self) -> Self:
        """Makes `Depends(toolset)` work."""
        self._check_open()
        return self

    def _check_open(self) -> None:
        if not self._is_open:
            raise RuntimeError("The toolset is not open. Use `async with toolset`, or lifespan=toolset.lifespan.")

    @property
    def status(self) -> dict[str, ServerStatus]:
        """By server id."""
        return {id_: server.status for id_, server in self._servers.items()} | self._unusable

    def invalidate(self, server_id: str | None = None) -> None:
        """Drop the cached tool list of one server, or of all. Failed servers are tried again too."""
        if server_id is not None and server_id not in self.status:
            raise ValueError(f"No server has the id {server_id!r}.")
        for id_, server in self._servers.items():
            if server_id in (None, id_):
                server.cached_until, server.is_outdated = 0.0, True

    async def _update(self, servers: Iterable[_Server]) -> None:
        """Refresh expired tool lists. Callers share a refresh, which goes on if one of them is canceled."""
        self._check_open()
        waiting = []
        for server in servers:
            if server.config.enabled and time.monotonic() >= server.cached_until:
                needs_another = server.is_outdated and not server.refresh_is_queued
                if server.refresh is None or server.refresh.done() or needs_another:
                    server.refresh_is_queued = True
                    server.refresh = self._background.start(self._refresh(server, server.refresh))
                waiting.append(server.refresh)
        if waiting:
            await asyncio.wait(waiting)

    async def _refresh(self, server: _Server, previous: asyncio.Task[None] | None) -> None:
        if previous and not previous.done():  # That refresh began before `invalidate()`, so its list may be stale.
            await asyncio.wait([previous])
        server.refresh_is_queued = server.is_outdated = False
        config = server.config
        # A separate task, so that callers do not wait while a hung child process is being stopped.
        fetch = self._background.start(server.fetch())
        # An OAuth login can take minutes. McpClient's own timeout, which pauses for the login, applies instead.
        await asyncio.wait([fetch], timeout=None if config.auth == "oauth" else self._timeout)
        outcome = McpTimeout(f"No list of tools within {self._timeout:g} s.") if fetch.cancel() else fetch.result()
        if isinstance(outcome, Exception):
            logger.warning("The MCP server %r is left out: %r", config.id, outcome)
            state: State = "auth_required" if isinstance(outcome, McpAuthRequired) else "failed"
            server.tools, server.status = {}, ServerStatus(state=state, error=outcome)
        else:
            offered = [tool for tool in outcome if allows_tool(config, tool.name) and _is_for_models(tool)]
            server.tools = {_qualified_name(config.id, tool.name): tool for tool in offered}
            server.status = ServerStatus(state="ready", tool_count=len(server.tools))
        if not server.is_outdated:
            lifetime = min(_RETRY_AFTER, self._cache_lifetime) if server.status.error else self._cache_lifetime
            server.cached_until = time.monotonic() + lifetime

    async def list_tools(self) -> list[types.Tool]:
        """The tools of every server that answers, under their qualified names."""
        await self._update(self._servers.values())
        return [
            tool.model_copy(update={"name": name}, deep=True)
            for server in self._servers.values()
            for name, tool in server.tools.items()
        ]

    async def definitions(self, format: Format = "mcp") -> list[dict[str, Any]]:
        """The tools as JSON: `"mcp"`, `"anthropic"`, `"openai"` (Chat Completions) or `"openai-responses"`."""
        if format not in _FORMATS:
            raise ValueError(f"The format is one of {', '.join(_FORMATS)}, not {format!r}.")
        return [_FORMATS[format](tool) for tool in await self.list_tools()]

    async def call_tool(
        self,
        name: str,
        arguments: Mapping[str, Any] | None = None,
        *,
        approve: Approve | None = None,
        on_progress: OnProgress | None = None,
        on_question: OnQuestion | None = None,
    ) -> types.CallToolResult:
        """Call a tool by its qualified name. The callbacks replace the toolset's, for this call.

        An unknown name and a refusal are results with `is_error`, for the model to read. Raises `McpClientError`.
        """
        candidates = [server for server in self._servers.values() if _may_own(server.config.id, name)]
        await self._update([server for server in candidates if name in server.tools] or candidates)
        server = next((server for server in candidates if name in server.tools), None)
        if server is None or server.client is None:
            return failed(f"No tool named {name!r} is available.")
        client, tool, values = server.client, server.tools[name], dict(arguments or {})
        if _needs_approval(server.config, tool):
            approve = approve or self._approve
            if approve is None:
                return failed(f"{name} was not called: it needs approval, and there is nobody to ask.")
            if await invoke(approve, server.config, tool, values) is not True:
                return failed(f"{name} was not called: approval was refused.")
        return await client.call_tool(
            tool.name, values, on_progress=on_progress, on_question=on_question, timeout=self._call_timeout
        )


def _needs_approval(config: McpServerConfig, tool: types.Tool) -> bool:
    if config.approval == "unless_read_only":
        return not (tool.annotations and tool.annotations.read_only_hint)
    return config.approval == "always"


def _qualified_name(server: str, tool: str) -> str:
    """`<server>__<tool>`, shortened if needed. The name does not depend on which other tools exist."""
    name = f"{server}__{tool}"
    is_ambiguous = name.index("__") != len(server) or _DIGEST_SUFFIX.search(name)
    if len(name) <= _MAX_NAME and not is_ambiguous and not _FORBIDDEN.search(name):
        return name
    digest = hashlib.sha256(json.dumps([server, tool]).encode()).hexdigest()[:_DIGEST_LENGTH]
    readable = _FORBIDDEN.sub("_", f"{server[:_MAX_SERVER_PART]}__{tool}")
    return f"{readable[: _MAX_NAME - _DIGEST_LENGTH - 1]}_{digest}"


def _may_own(server: str, name: str) -> bool:
    """Whether `_qualified_name` can give this name to one of the server's tools."""
    return name.startswith((f"{server}__", _FORBIDDEN.sub("_", f"{server[:_MAX_SERVER_PART]}__")))


def _function(tool: types.Tool, schema_key: str) -> dict[str, Any]:
    schema = {"type": "object", "properties": {}, **tool.input_schema}  # OpenAI refuses one without properties.
    return {"name": tool.name, "description": tool.description or tool.title or "", schema_key: schema}


_FORMATS: dict[Format, Callable[[types.Tool], dict[str, Any]]] = {
    "mcp": lambda tool: tool.model_dump(by_alias=True, mode="json", exclude_none=True),
    "openai": lambda tool: {"type": "function", "function": _function(tool, "parameters")},
    "openai-responses": lambda tool: {"type": "function", **_function(tool, "parameters"), "strict": False},
    "anthropic": lambda tool: _function(tool, "input_schema"),
}


def _is_for_models(tool: types.Tool) -> bool:
    """False for a tool that only an MCP Apps view may call."""
    ui = (tool.meta or {}).get("ui")
    visibility = ui.get("visibility") if isinstance(ui, dict) else None
    return not isinstance(visibility, list) or "model" in visibility
