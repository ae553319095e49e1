"""The client that a gateway uses: messages stay JSON, and what a server sends during a call is kept for the caller."""

import asyncio
import secrets
from collections import deque
from collections.abc import Awaitable, Callable, Collection, Mapping
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from types import SimpleNamespace
from typing import Any

import httpx2
from mcp import Client, MCPError, types
from mcp.types.methods import parse_server_result
from pydantic import BaseModel, TypeAdapter, ValidationError
from pydantic_core import to_json

from .._log import logger
from .._protocol.codec import JsonObject
from .._protocol.content import compact
from .._protocol.errors import HEADER_MISMATCH, INVALID_REQUEST, PARSE_ERROR, quote
from .._protocol.questions import ELICIT, LIST_ROOTS, SAMPLE
from ._bounds import MAX_MESSAGE_BYTES
from ._changes import Kind
from ._client import McpClient
from ._config import McpServerConfig, client_options
from ._connection import is_stateless
from ._errors import McpProtocolError, McpTransportError
from ._operation import current

_Request = types.Request[JsonObject, str]
_JSON: TypeAdapter[Any] = TypeAdapter(JsonObject)
_ANSWERS: dict[str, TypeAdapter[Any]] = {
    ELICIT: TypeAdapter(types.ElicitResult),
    SAMPLE: TypeAdapter(types.CreateMessageResult | types.CreateMessageResultWithTools),
    LIST_ROOTS: TypeAdapter(types.ListRootsResult),
}
_LIST_FIELDS = {
    "tools/list": "tools",
    "prompts/list": "prompts",
    "resources/list": "resources",
    "resources/templates/list": "resourceTemplates",
}
_MAX_NOTIFICATIONS = 256  # If the caller reads more slowly than the server reports, the oldest are dropped.
_MAX_QUESTIONS = 16  # Open at once in one call.
_LONGEST_CALL = 86_400  # The gateway's own timeouts, for each round and each answer, end a call much sooner.

_current: ContextVar["Exchange | None"] = ContextVar("exchange", default=None)


class Exchange:
    """One request to the server. It runs in a task of its own, because a 2025 server keeps a request open while
    its question is answered, and the caller's request may end meanwhile."""

    task: asyncio.Task[JsonObject]

    def __init__(self) -> None:
        self.notifications: deque[tuple[str, JsonObject]] = deque(maxlen=_MAX_NOTIFICATIONS)
        self.questions: dict[str, tuple[JsonObject, asyncio.Future[JsonObject]]] = {}
        self.changed = asyncio.Event()

    def notify(self, kind: str, fields: JsonObject) -> None:
        self.notifications.append((kind, fields))
        self.changed.set()

    async def on_progress(self, progress: float, total: float | None, message: str | None) -> None:
        self.notify("progress", compact(progress=progress, total=total, message=message))


class RelayClient(McpClient):
    """One caller's connection to one server. `capabilities` are the caller's, such as `"elicitation.form"`."""

    def __init__(
        self,
        config: McpServerConfig,
        credentials: Mapping[str, str],
        capabilities: Collection[str],
        timeout: float,
        pool: httpx2.AsyncBaseTransport,
    ) -> None:
        options = client_options(config, credentials)
        super().__init__(**options, timeout=timeout, apps="views" in capabilities, tasks=False)
        self._connection.connector.http_transport = pool
        self._undecided: list[tuple[list[Exchange], asyncio.Future[Exchange | None]]] = []
        """Questions that wait until it is known which of these requests asked them."""
        self._name = config.id
        self._capabilities = capabilities
        self._last_warning: dict[str, str] = {}
        self._log_level: tuple[Client, str] | None = None
        self.exchanges: dict[Exchange, None] = {}
        """The requests in flight, oldest first."""

    @property
    def has_session(self) -> bool:
        """Whether the server has given a session id. Such a connection keeps a stream open."""
        return self._connection.connector.session_stream is not None

    def _callbacks(self) -> dict[str, Any]:
        def declared(group: str, *members: str) -> JsonObject:
            return {member: {} for member in members if f"{group}.{member}" in self._capabilities}

        modes = declared("elicitation", "form", "url")
        return {
            "middleware": [self._without_invalid_entries],
            "logging_callback": self._on_log,
            "elicitation_callback": partial(self._ask, ELICIT) if modes else None,
            "elicitation_capabilities": types.ElicitationCapability(**modes) if modes else None,
            "sampling_callback": partial(self._ask, SAMPLE) if "sampling" in self._capabilities else None,
            "sampling_capabilities": types.SamplingCapability(**declared("sampling", "tools")),
            "list_roots_callback": partial(self._ask, LIST_ROOTS) if "roots" in self._capabilities else None,
        }

    async def _without_invalid_entries(self, message: Any, call_next: Callable[[Any], Awaitable[Any]]) -> Any:
        """The SDK refuses a whole list for one entry that breaks the specification."""
        page = await call_next(message)
        if (field := _LIST_FIELDS.get(message.method)) is None or not isinstance(page.get(field), list):
            return page

        def fault(entries: list[Any]) -> str | None:
            try:
                parse_server_result(message.method, message.context.protocol_version, {**page, field: entries})
            except ValidationError as error:
                for each in (each for each in error.errors() if each["loc"][:1] == (field,)):
                    return f"{'.'.join(map(str, each['loc'][2:]))}: {each['msg']}"
            return None

        if fault(page[field]) is None:
            return page
        valid, faults = [], []
        for entry in page[field]:
            if reason := fault([entry]):
                faults.append(f"{quote(entry.get('name') if isinstance(entry, dict) else entry)} ({reason})")
            else:
                valid.append(entry)
            await asyncio.sleep(0)  # A long list must not hold up other calls.
        if self._last_warning.get(field) != (warning := f"{len(faults)} invalid {field}: {', '.join(faults[:10])}"):
            self._last_warning[field] = warning
            logger.warning("Left out of the included server %r are %s", self._name, warning)
        return {**page, field: valid}

    def _exchange(self) -> Exchange | None:
        """The request that a server's message belongs to. On a shared stream the message does not say, but every
        request here is from the same caller."""
        if (exchange := _current.get()) in self.exchanges:
            return exchange
        return min(self.exchanges, key=lambda each: len(each.questions), default=None)

    async def _asker(self) -> Exchange | None:
        """The request that a question for the user belongs to. The user must not approve one call for another, so on
        a shared stream the question waits until the other requests have been answered: the one that asked cannot be."""
        if (exchange := _current.get()) in self.exchanges:
            return exchange
        waiting: tuple[list[Exchange], asyncio.Future[Exchange | None]] = [*self.exchanges], asyncio.Future()
        self._undecided.append(waiting)
        try:
            self._decide()
            return await waiting[1]
        finally:
            self._undecided.remove(waiting)

    def _decide(self) -> None:
        for candidates, asker in (each for each in self._undecided if not each[1].done()):
            running = [each for each in candidates if not each.task.done()]
            if any(each.task.cancelled() for each in candidates):  # The question may be that request's.
                asker.set_result(None)
            elif len(running) == 1:
                asker.set_result(running[0])
            elif len(running) <= len(self._undecided):  # Each may be waiting for an answer, so none would end.
                asker.set_result(None)

    async def _on_log(self, params: types.LoggingMessageNotificationParams) -> None:
        if exchange := self._exchange():
            exchange.notify("log", {"level": params.level, "data": params.data, "logger": params.logger})

    async def _ask(self, method: str, context: object, params: BaseModel | None = None) -> Any:
        exchange = await self._asker() if method == ELICIT else self._exchange()
        if exchange is None or len(exchange.questions) >= _MAX_QUESTIONS:
            message = "The user was not asked: the question belongs to no one call. Make the call again, by itself."
            return types.ErrorData(code=types.INVALID_REQUEST, message=message)
        fields = params.model_dump(by_alias=True, mode="json", exclude_none=True) if params else {}
        fields = {name: value for name, value in fields.items() if name not in ("_meta", "elicitationId", "task")}
        key, answer = secrets.token_hex(8), asyncio.get_running_loop().create_future()
        exchange.questions[key] = {"method": method, "params": fields}, answer
        exchange.changed.set()
        try:
            await asyncio.wait([answer, exchange.task], return_when=asyncio.FIRST_COMPLETED)
        finally:
            exchange.questions.pop(key, None)
        with suppress(ValidationError):
            return _ANSWERS[method].validate_python(answer.result() if answer.done() else None)
        return types.ErrorData(code=types.INVALID_REQUEST, message="The client gave no valid answer.")

    async def entries(self, family: str, method: str) -> list[JsonObject]:
        """A whole list, with the fields that the SDK's models do not know."""
        size = 0

        async def read_page(client: Client, cursor: str | None) -> SimpleNamespace:
            nonlocal size
            page = await client.session.send_request(_Request(method=method, params=compact(cursor=cursor)), _JSON)
            if (size := size + len(to_json(page))) > MAX_MESSAGE_BYTES:
                raise McpProtocolError(f"The server's list of {family} is larger than {MAX_MESSAGE_BYTES >> 20} MiB.")
            return SimpleNamespace(entries=page.get(_LIST_FIELDS[method], ()), next_cursor=page.get("nextCursor"))

        return await self._list(family, "entries", read_page)

    async def watch(self, kind: Kind, uri: str, listener: Callable[[str], Awaitable[None]]) -> None:
        """Give `listener` the URI after each change to a list or a resource, without reading either."""
        await self._changes.add(kind, uri, lambda: asyncio.sleep(0, uri), listener)

    def start(self, method: str, params: JsonObject, *, progress: bool, log_level: str | None) -> Exchange:
        exchange = Exchange()

        async def send(client: Client) -> Any:
            sent = params
            if log_level and is_stateless(client):
                sent = {**params, "_meta": {**params.get("_meta", {}), types.LOG_LEVEL_META_KEY: log_level}}
            elif log_level and client.server_capabilities.logging and self._log_level != (client, log_level):
                self._log_level = client, log_level
                with suppress(MCPError):
                    level = _Request(method="logging/setLevel", params={"level": log_level})
                    await client.session.send_request(level, _JSON)
            request, report = _Request(method=method, params=sent), exchange.on_progress if progress else None
            try:
                return await client.session.send_request(request, _JSON, progress_callback=report)
            except MCPError as error:
                operation = current.get()
                assert operation is not None
                # The SDK raises these for a response that is not MCP. Their text can reveal the server's address.
                if error.code == PARSE_ERROR or (error.code == INVALID_REQUEST and operation.got_other_content):
                    raise McpTransportError(error.message) from None
                is_refused = error.code == HEADER_MISMATCH and operation.error_response is not None
                if not (is_refused and method == "tools/call" and is_stateless(client)):
                    raise
            # The server refused the call before running it. Listing teaches the SDK which arguments go in headers.
            await self.list_tools()
            return await client.session.send_request(request, _JSON, progress_callback=report)

        async def run() -> JsonObject:
            _current.set(exchange)
            result: JsonObject = await self._connection.run(send, timeout=_LONGEST_CALL)
            return result

        def finished(task: asyncio.Task[JsonObject]) -> None:
            del self.exchanges[exchange]
            self._decide()
            exchange.changed.set()
            if not task.cancelled():
                task.exception()  # The caller may have gone, and asyncio would log an error that nobody read.

        self.exchanges[exchange] = None
        exchange.task = asyncio.create_task(run())
        exchange.task.add_done_callback(finished)
        return exchange
