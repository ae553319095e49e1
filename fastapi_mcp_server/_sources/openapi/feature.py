"""Declaring the selected operations of a document as tools."""

import asyncio
import os
import re
import time
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager
from contextvars import Context
from enum import Enum
from pathlib import Path
from typing import Any
from urllib.parse import urljoin, urlsplit

import anyio
import httpx2

from ..._call.call import Call
from ..._call.feature import Feature
from ..._call.server import Server
from ..._catalog.declarations import Declaration, Tool
from ..._catalog.handler import prefix_errors
from ..._fastapi import HandlersRoute
from ..._fastapi.operations import tag_name
from ..._log import logger
from ..._protocol.codec import JsonObject
from ..._protocol.content import compact
from ...client._logs import keep_query_out_of_logs
from ..route_info import RouteInfo
from ..routes.matching import ByRules
from ..routes.tool import hints_for
from ..upstream import LIST_WAIT, RETRY_RANGE, ServiceOptions, checked_scopes, shortened
from .document import MAX_DOCUMENT_BYTES, METHODS, Document, parse
from .operations import OperationReader
from .service import Service, check_base_url
from .tool import OperationTool

_MALFORMED = (ValueError, TypeError, AttributeError, LookupError, RecursionError)

Source = Mapping[str, Any] | str | os.PathLike[str]


def expose(
    server: Server, source: Source, base_url: str | None, rules: ByRules, options: ServiceOptions
) -> Mapping[str, str]:
    with prefix_errors("mcp.expose_openapi"):
        if any(map(callable, rules.exclude)):
            raise TypeError("exclude= takes tags and operationIds")
        feature = OpenApi(server, Service(server, base_url, rules.prefix, options), rules)
    feature.load(source)
    return feature.left_out


class OpenApi(Feature):
    """One document. One at a URL is fetched in the background, so that a service that is down delays nothing."""

    def __init__(self, server: Server, service: Service, rules: ByRules) -> None:
        self._server = server
        self._service = service
        self._rules = rules
        self._url: str | None = None
        """Set until the document has been fetched."""
        self._fetching: asyncio.Task[None] | None = None
        self._label = "The OpenAPI document"
        self.left_out: dict[str, str] = {}

    def load(self, source: Source) -> None:
        if isinstance(source, str) and source.lower().startswith(("http://", "https://")):
            self._url = source
            keep_query_out_of_logs(source)
            self._label += f" of {urlsplit(source).hostname}"
        elif isinstance(source, Mapping | str | os.PathLike):
            self._label += "" if isinstance(source, Mapping) else f" {os.fspath(source)!r}"
            with prefix_errors(self._label):
                content = source if isinstance(source, Mapping) else parse(Path(source).read_bytes())
                tools = list(self._tools(Document(content)))
            self._add(tools)
        else:
            raise TypeError("mcp.expose_openapi takes a dict, the path of a JSON or YAML file, or a URL.")
        if self._service.credentials:  # So that start-up checks and OAuth metadata know of the dependency.
            self._server.catalog.hooks[f"credentials {id(self)}"] = self._service.credentials
        self._server.use(self)

    def _add(self, tools: Sequence[OperationTool]) -> None:
        for tool in tools:
            try:
                self._server.catalog.add(tool)
            except ValueError as error:
                self._leave_out(str(tool.route), error)

    def _leave_out(self, what: str, error: Exception) -> None:
        is_explained = isinstance(error, ValueError | TypeError)
        self.left_out[what] = str(error).rstrip(".") if is_explained else f"its description is malformed ({error!r})"
        logger.warning("%s: %s is left out: %s.", self._label, what, self.left_out[what])

    def _tools(self, document: Document) -> Iterator[OperationTool]:
        service, rules = self._service, self._rules
        service.base_url = service.base_url or self._base_url(document)
        keep_query_out_of_logs(service.base_url)
        service.query_keys = list(document.query_keys())
        operations = list(self._operations(document))
        service.paths = {}
        for info, *_ in operations:
            service.paths.setdefault(info.method, []).append(re.split("[?#]", info.path)[0])
        tags = {tag for info, *_ in operations for tag in info.tags}
        wanted = None if rules.tags is None else set(map(tag_name, rules.tags))
        excluded = {tag_name(each) for each in rules.exclude if isinstance(each, str | Enum)}
        for tag in (wanted or set()) - tags:
            raise ValueError(f"no operation has the tag {tag!r}. The tags are {sorted(tags)}")
        for name in excluded - tags - {info.operation_id for info, *_ in operations}:
            raise ValueError(f"exclude= names {name!r}, which is neither a tag nor an operationId")
        chosen = [
            (info, path_item, spec)
            for info, path_item, spec in operations
            if (wanted is None or wanted & info.tags)
            and excluded.isdisjoint({info.operation_id, *info.tags})
            and rules.accepts(info)
        ]
        if not chosen:
            raise ValueError("no operation passes all of tags=, where= and exclude=" if operations else "it is empty")
        reader = OperationReader(document, has_credentials=service.credentials is not None)
        for info, path_item, spec in chosen:
            own = dict(rules.options_for(info))
            scopes = checked_scopes(own.pop("scopes", None), has_auth=self._server.settings.has_auth)
            own["name"] = shortened(service.prefix + own.get("name", info.name))
            described = compact(title=_text(spec.get("summary")), description=_text(spec.get("description")))
            defaults = {**hints_for(info.method), "description": described.get("title"), **described}
            shared = Tool.merge(self._server.catalog.shared, service.shared)
            options = Tool.merge(shared, {**defaults, "tags": sorted(info.tags), **own})
            if own.keys() != {"name"} or own["name"] != info.name:
                Tool(lambda: None, options)  # A wrong option is the application's mistake, and stops its start.
            try:
                operation = reader.read(info.method, info.path, path_item, spec)
                yield OperationTool(service, operation, options, service.scopes | scopes)
            except _MALFORMED as error:
                self._leave_out(f"{info.method} {info.path}", error)

    def _operations(self, document: Document) -> Iterator[tuple[RouteInfo, JsonObject, JsonObject]]:
        for path, item in document.root["paths"].items():
            try:
                item = {} if path.startswith("x-") else document.resolve(item)
            except _MALFORMED as error:
                self._leave_out(path, error)
                continue
            for method in (method for method in item if method.lower() in METHODS):
                try:
                    spec = document.resolve(item[method])
                    id_ = str(spec.get("operationId") or "")
                    words = id_ if id_ and id_.isascii() else f"{method.lower()}{path}"
                    name = re.sub(r"[^A-Za-z0-9_-]+", "_", words).strip("_") or method
                    tags = frozenset(map(str, spec.get("tags") or ()))
                    yield (
                        RouteInfo(method=method.upper(), path=path, name=name, operation_id=id_, tags=tags),
                        item,
                        spec,
                    )
                except _MALFORMED as error:
                    self._leave_out(f"{method.upper()} {path}", error)

    def _base_url(self, document: Document) -> str:
        """A fetched document cannot choose another host, because that host would get the credentials."""
        named = document.server_url()
        url = urljoin(self._url, named or "/") if self._url else named
        if not url or "://" not in url or (self._url and urlsplit(url)[:2] != urlsplit(self._url)[:2]):
            raise ValueError(f"pass base_url=, because its `servers` {f'has {named!r}' if named else 'is empty'}")
        return check_base_url(url)

    @asynccontextmanager
    async def lifespan(self, app: Any, route: HandlersRoute) -> AsyncIterator[None]:
        self._start_fetching()
        yield

    async def close(self) -> None:
        if self._fetching and self._fetching.get_loop() is asyncio.get_running_loop():
            self._fetching.cancel()
            await asyncio.wait([self._fetching])
        await self._service.close()

    def capabilities(self) -> JsonObject:
        return {"tools": {}}

    async def declarations(self, call: Call, kind: str, key: str | None) -> Sequence[Declaration]:
        """The tools are in the catalog. This only waits a moment for a document that is on its way."""
        if self._url is None or kind != "tool" or not (key or self._service.prefix).startswith(self._service.prefix):
            return ()
        self._start_fetching()
        if self._fetching and self._fetching.get_loop() is call.cancelation.loop:
            with anyio.move_on_after(self._first_wait_ends - time.monotonic()):
                await self._attempted.wait()
        tool = call.server.catalog.members["tool"].get(key or "")
        return [tool] if tool else ()

    def _start_fetching(self) -> None:
        if self._url and (self._fetching is None or self._fetching.done()):
            self._attempted, self._first_wait_ends = asyncio.Event(), time.monotonic() + LIST_WAIT
            self._fetching = asyncio.create_task(self._fetch(self._url), context=Context())

    async def _fetch(self, url: str) -> None:
        delay, logged = RETRY_RANGE[0], None
        while self._url:
            try:
                with anyio.fail_after(self._service.timeout):
                    response = await self._service.send(httpx2.Request("GET", url), MAX_DOCUMENT_BYTES)
                if response.status_code != 200:
                    raise ValueError(f"the answer is HTTP {response.status_code}")
                self._add(await anyio.to_thread.run_sync(self._read, bytes(response.body), abandon_on_cancel=True))
                self._url = None
            except Exception as error:
                if repr(error) != logged:
                    logger.warning(
                        "%s cannot be used, and will be fetched again: %s", self._label, logged := repr(error)
                    )
            self._attempted.set()
            await asyncio.sleep(delay if self._url else 0)
            delay = min(delay * 2, RETRY_RANGE[1])

    def _read(self, data: bytes) -> list[OperationTool]:
        return list(self._tools(Document(parse(data))))


def _text(value: Any) -> str | None:
    return value.strip() or None if isinstance(value, str) else None
