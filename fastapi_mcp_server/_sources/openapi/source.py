"""Declaring the selected operations of a document as tools."""

import asyncio
import os
import re
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from contextvars import Context
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import anyio
import httpx2

from ..._call.call import Call
from ..._call.server import Server, Source
from ..._catalog.declaration import Declaration
from ..._catalog.handler import Handler, prefix_errors
from ..._catalog.options import layered
from ..._catalog.tool import Tool
from ..._fastapi import HandlersRoute
from ..._httpx import keep_query_out_of_logs
from ..._log import logger
from ..._protocol.codec import JsonObject
from ..._schema.json_schema import map_children
from ..._schema.repair import Shape
from ..http import tool_defaults
from ..secret_routes import report_left_out, secret_purpose, token_paths
from ..selection import NoMatch, RouteInfo, Selection, with_tag
from ..updates import Update, with_note
from ..upstream import FIRST_WAIT, RETRY_RANGE
from .document import MAX_DOCUMENT_BYTES, METHODS, Document, as_json, parse
from .operations import OperationReader
from .request import DocumentedOperation
from .servers import Servers
from .service import OperationRunner, Service

_MALFORMED = (ValueError, TypeError, AttributeError, LookupError, RecursionError)
_KEEPS_THE_REST = re.compile(r"\b(fields|properties)( will)? (remain|stay|are left|be left) unchanged", re.I)


@dataclass(frozen=True, eq=False)
class _Listed:
    info: RouteInfo
    path_item: JsonObject
    spec: JsonObject


class OpenApi(Source):
    """One document. One at a URL is fetched in the background, so that a service that is down delays nothing."""

    def __init__(self, server: Server, service: Service, servers: Servers, selection: Selection) -> None:
        if any(map(callable, selection.exclude)):
            raise TypeError("exclude= takes tags and operationIds")
        self._catalog = server.catalog
        self._service = service
        self._servers = servers
        self._selection = selection
        self._url: str | None = None
        """Set until the document has been fetched."""
        self._fetching: asyncio.Task[None] | None = None
        self._label = "The OpenAPI document"
        self.left_out: dict[str, str] = {}

    def load(self, source: Mapping[str, Any] | str | os.PathLike[str]) -> None:
        if isinstance(source, str) and source.lower().startswith(("http://", "https://")):
            self._url = source
            keep_query_out_of_logs(source)
            self._label += f" of {urlsplit(source).hostname}"
        elif isinstance(source, Mapping | str | os.PathLike):
            self._label += "" if isinstance(source, Mapping) else f" {os.fspath(source)!r}"
            with prefix_errors(self._label):
                if isinstance(source, Mapping):
                    document = Document(as_json(dict(source)))
                else:
                    document = Document(parse(Path(source).read_bytes()), Path(source))
                tools = list(self._tools(document))
            self._add(tools)
        else:
            raise TypeError("mcp.expose_openapi takes a dict, the path of a JSON or YAML file, or a URL.")

    def handlers(self) -> Iterator[Handler]:
        return iter(self._service.providers)

    def _add(self, tools: Sequence[Tool]) -> None:
        for tool in list(map(self._catalog.admit, tools)):
            try:
                self._catalog.insert(tool)
            except ValueError as error:
                self._leave_out(str(tool.runner.route), error)

    def _leave_out(self, what: str, error: Exception) -> None:
        is_explained = isinstance(error, ValueError | TypeError)
        self.left_out[what] = str(error).rstrip(".") if is_explained else f"its description is malformed ({error!r})"
        logger.warning("%s: %s is left out: %s.", self._label, what, self.left_out[what])

    def _tools(self, document: Document) -> Iterator[Tool]:
        service, selection = self._service, self._selection
        self._servers.main(document, self._url)
        operations = list(self._operations(document))
        service.paths = {}
        for each in operations:
            service.paths.setdefault(each.info.method, []).append(re.split("[?#]", each.info.path)[0])
        if not operations:
            raise ValueError("it is empty")

        named: Callable[[Any], list[_Listed]] = partial(with_tag, candidates=operations)
        excluded = set()
        for selector in selection.exclude:
            own = [each for each in operations if each.info.operation_id == selector]
            with suppress(NoMatch):
                own += named(selector)
            if not own:
                raise ValueError(f"exclude= names {selector!r}, which is neither a tag nor an operationId")
            excluded.update(own)
        reader = OperationReader(document, has_credentials=service.credentials is not None)
        getters = {each.info.path: each for each in operations if each.info.method == "GET"}
        schemes = list(document.security_schemes())  # In Swagger 2.0, a scheme is its own flow.
        token_urls = token_paths([*schemes, *(flow for each in schemes for flow in (each.get("flows") or {}).values())])

        def read(each: _Listed) -> DocumentedOperation:
            operation = reader.read(each.info.method, each.info.path, each.path_item, each.spec)
            operation.server = self._servers.of(document, self._url, each.path_item, each.spec)
            keep_query_out_of_logs(operation.server)
            return operation

        secret: dict[str, str] = {}
        picked = selection.pick(operations, excluded, named)
        for name, count in Counter(own["name"] for _, own in picked).items():
            if count > 1:
                raise ValueError(f"options= gives {count} operations the name {name!r}")
        for each, own_options in picked:
            info = each.info
            summary, description = (document.text(each.spec.get(key)) for key in ("summary", "description"))
            options = layered(service.shared, {"tags": tuple(sorted(info.tags)), **own_options})
            try:
                operation = read(each)
                taken = Shape([operation.schema], operation.schema["$defs"], {})
                given = Shape([_plain(operation.output)], {}, {})
                if not options.get("show_secrets") and (why := secret_purpose(info.path, token_urls, taken, given)):
                    secret[str(operation)] = why
                    continue
                update, stored = None, None
                if info.method == "PUT" and options.pop("merge", not _KEEPS_THE_REST.search(description or "")):
                    if get := getters.get(info.path):
                        with suppress(*_MALFORMED):
                            stored = read(get)
                    returned = reader.returned(get.spec) if get and stored else None
                    # Pydantic fills in each missing field. Other services also use PUT for commands, such as /lock.
                    is_fastapi = "HTTPValidationError" in str(each.spec.get("responses"))
                    resets_all = is_fastapi or (returned is None and info.path.endswith("}"))
                    update = Update(operation, operation.schema, returned, resets_all=resets_all)
                update = update if update and update.applies else None
                runner = OperationRunner(service, operation, update, stored)
            except _MALFORMED as error:
                self._leave_out(f"{info.method} {info.path}", error)
            else:  # A wrong option is the application's mistake, and stops its start.
                if "merge" not in own_options:
                    options.pop("merge", None)  # It was given for all operations.
                defaults = tool_defaults(info.method, info.path, info.name, summary, description, operation.schema)
                (tool := Tool.of(runner, with_note({**defaults, **options}, update), is_selected=True)).validate()
                yield tool
        self.left_out |= secret
        report_left_out(secret, "show_secrets=True in options=")

    def _operations(self, document: Document) -> Iterator[_Listed]:
        for path, item in document.root["paths"].items():
            try:
                item = {} if path.startswith("x-") else document.resolve(item)
                specs = {method: spec for method, spec in item.items() if method.lower() in METHODS}
                specs |= item.get("additionalOperations") or {}
            except _MALFORMED as error:
                self._leave_out(path, error)
                continue
            for method in specs:
                try:
                    spec = document.resolve(specs[method])
                    id_ = str(spec.get("operationId") or "")
                    words = id_ if id_ and id_.isascii() else f"{method.lower()}{path}"
                    name = re.sub(r"[^A-Za-z0-9_-]+", "_", words).strip("_") or method
                    tags = frozenset(map(str, spec.get("tags") or ()))
                    info = RouteInfo(method=method.upper(), path=path, name=name, operation_id=id_, tags=tags)
                    yield _Listed(info, item, spec)
                except _MALFORMED as error:
                    self._leave_out(f"{method.upper()} {path}", error)

    @asynccontextmanager
    async def lifespan(self, app: Any, route: HandlersRoute) -> AsyncIterator[None]:
        self._start_fetching()
        yield

    async def close(self) -> None:
        if self._fetching and self._fetching.get_loop() is asyncio.get_running_loop():
            self._fetching.cancel()
            await asyncio.wait([self._fetching])
        await self._service.pool.close()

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
            self._attempted, self._first_wait_ends = asyncio.Event(), time.monotonic() + FIRST_WAIT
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
                if logged != (logged := repr(error)):
                    logger.warning("%s cannot be used, and will be fetched again: %s", self._label, logged)
            self._attempted.set()
            await asyncio.sleep(delay if self._url else 0)
            delay = min(delay * 2, RETRY_RANGE[1])

    def _read(self, data: bytes) -> list[Tool]:
        return list(self._tools(Document(parse(data))))


def _plain(outline: JsonObject) -> JsonObject:
    """A response's outline with one type for each field, as `Shape` reads them."""
    node = map_children(outline, _plain)
    return {**node, "type": node["type"][0]} if isinstance(node.get("type"), list) else node
