"""The client for one server."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, suppress
from importlib.metadata import version
from typing import Any, Literal, Self

import anyio
from mcp import Client, types
from mcp.client import ClientExtension, Transport, advertise
from pydantic_core import to_jsonable_python

from .._catalog.ui import APPS, VIEW_TYPE
from .._settings import expect_number
from . import _tasks
from ._auth import Auth
from ._changes import Changes
from ._connection import Connection, is_stateless
from ._errors import McpClientError, McpProtocolError
from ._handlers import Handlers, OnProgress, OnQuestion, OnSampling, Report, RootLike, RootsProvider, decline, reporting
from ._targets import Connector, Target, TransportKind

_MAX_PAGES = 1000
_MAX_ITEMS = 100_000
_CANCEL_WAIT = 5.0
_OWN_INFO = types.Implementation(name="fastapi-mcp-server", version=version("fastapi-mcp-server"))


class McpClient:
    """A client for one MCP server. Results are the models of `mcp.types`.

    Any number of tasks can share it. If the connection breaks, the calls in flight fail and the next one connects
    again. Callbacks may be `async def`, or `def`, which run in a thread.

    ```python
    async with McpClient("https://example.com/mcp", auth=token) as client:
        result = await client.call_tool("search", {"text": "printer"})
    ```

    Args:
        target: A URL, a command as a list of words or as `mcp.StdioServerParameters`, or an ASGI app.
        headers: Sent with every HTTP request.
        auth: A bearer token, a function that returns one, an `OAuth`, or any `httpx2.Auth`.
        timeout: Seconds for connecting, and for each call. Time spent in a callback or a login does not count.
        task_timeout: Seconds to wait for the result of a call that the server runs as a task.
        on_question: Gets a form or URL question. Returns the form's values, True to accept, or None to decline.
        on_sampling: Gets a request for a model's reply. Returns text or a `CreateMessageResult`.
        roots: Paths, and functions that return paths, which are called whenever the server asks.
        apps: Tell the server that you can show MCP Apps views.
        tasks: Whether the server may run a call as a task.
        transport: `"http"` is Streamable HTTP and `"sse"` the transport before it. `"auto"` tries both.
        mode: `"legacy"` uses the `initialize` handshake even if the server has revision 2026-07-28.
        path: Where an ASGI app serves MCP.
        lifespan: Whether to run an ASGI app's lifespan. Pass False if the app is running already.
        client_info: The name and version that the server sees.
    """

    def __init__(
        self,
        target: Target,
        *,
        headers: Mapping[str, str] | None = None,
        auth: Auth | None = None,
        timeout: float = 60,
        task_timeout: float = 3600,
        on_question: OnQuestion | None = None,
        on_sampling: OnSampling | None = None,
        roots: Sequence[RootLike | RootsProvider] | None = None,
        apps: bool = False,
        tasks: bool = True,
        transport: Literal["auto", "http", "sse"] = "auto",
        mode: Literal["auto", "legacy"] = "auto",
        path: str = "/mcp",
        lifespan: bool = True,
        client_info: types.Implementation | None = None,
    ) -> None:
        expect_number("timeout=", timeout)
        expect_number("task_timeout=", task_timeout)
        if mode not in ("auto", "legacy"):
            raise ValueError(f"mode= is 'auto' or 'legacy', not {mode!r}.")
        self._connection = Connection(Connector(target, headers, auth, transport, path, lifespan), self._build, timeout)
        self._handlers = Handlers(self._connection.operations, on_question, on_sampling, roots)
        self._changes = Changes(self._connection)
        self._mode = mode
        self._task_timeout = task_timeout
        self._info = client_info or _OWN_INFO
        self._extensions: list[ClientExtension] = [_tasks.TasksExtension()] if tasks else []
        if apps:
            self._extensions.append(advertise(APPS, {"mimeTypes": [VIEW_TYPE]}))
        self._with_output_schema: set[str] = set()
        self._stack: AsyncExitStack | None = None

    async def _on_notification(self, message: object) -> None:
        if self._connection.last_session and self._connection.last_session.initialize_result:
            self._changes.on_notification(message)

    def _build(self, transport: Transport, transport_kind: TransportKind) -> Client:
        return Client(
            transport,
            mode="legacy" if transport_kind == "sse" else self._mode,
            client_info=self._info,
            extensions=self._extensions,
            message_handler=self._on_notification,
            cache=None,  # The SDK's cache would not notice a token callback switching users.
            # The SDK would list tools after the call, and lose the result if listing failed.
            validate_tool_results=False,
            **self._callbacks(),
        )

    def _callbacks(self) -> dict[str, Any]:
        return self._handlers.callbacks()

    async def __aenter__(self) -> Self:
        if self._stack is not None:
            raise RuntimeError("The client is already open.")
        stack = self._stack = AsyncExitStack()
        try:
            await stack.enter_async_context(self._connection.connector.serving())
            stack.push_async_callback(self._connection.close)
            stack.push_async_callback(self._changes.close)
            self._connection.is_open = True
            await self._connection.connect()
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *exception: object) -> None:
        stack, self._stack = self._stack, None
        if stack is not None:
            with anyio.CancelScope(shield=True):
                await stack.aclose()

    @property
    def protocol_version(self) -> str:
        """The revision in use."""
        return self._connection.session.protocol_version or ""

    @property
    def server_info(self) -> types.Implementation | None:
        """The server's name and version, if it gave them."""
        return self._connection.session.server_info

    @property
    def capabilities(self) -> types.ServerCapabilities:
        """What the server offers."""
        return self._connection.session.server_capabilities or types.ServerCapabilities()

    @property
    def instructions(self) -> str | None:
        """The server's instructions for the model, if any."""
        return self._connection.session.instructions

    async def ping(self) -> None:
        """Check that the server answers. Revision 2026-07-28 has no ping, so there it is `server/discover`."""

        async def ping(client: Client) -> object:
            if is_stateless(client):
                return await client.session.send_discover(client.protocol_version)
            return await client.session.send_ping()

        await self._connection.run(ping)

    async def _list(self, family: str, field: str, method: Callable[..., Awaitable[Any]]) -> list[Any]:
        async def read_pages(client: Client) -> list[Any]:
            items: list[Any] = []
            cursor = None
            if getattr(client.server_capabilities, family) is None and not is_stateless(client):
                return items
            for _ in range(_MAX_PAGES):
                page = await method(client, cursor=cursor)
                items += getattr(page, field)
                if page.next_cursor is None:
                    return items
                if page.next_cursor == cursor or len(items) > _MAX_ITEMS:
                    break
                cursor = page.next_cursor
            raise McpProtocolError(f"The server's list of {family} does not end: gave up after {len(items)} items.")

        try:
            return await self._connection.run(read_pages)
        except McpProtocolError as error:
            if error.code == types.METHOD_NOT_FOUND:
                return []
            raise

    async def list_tools(self) -> list[types.Tool]:
        """Every tool, from every page."""
        tools = await self._list("tools", "tools", Client.list_tools)
        self._with_output_schema = {tool.name for tool in tools if tool.output_schema is not None}
        return tools

    async def list_resources(self) -> list[types.Resource]:
        """Every resource, from every page."""
        return await self._list("resources", "resources", Client.list_resources)

    async def list_resource_templates(self) -> list[types.ResourceTemplate]:
        """Every resource template, from every page."""
        return await self._list("resources", "resource_templates", Client.list_resource_templates)

    async def list_prompts(self) -> list[types.Prompt]:
        """Every prompt, from every page."""
        return await self._list("prompts", "prompts", Client.list_prompts)

    async def read_resource(self, uri: str) -> types.ReadResourceResult:
        """Read a resource, answering any questions on the way."""
        _as_json(uri)
        return await self._connection.run(lambda client: client.read_resource(uri), on_question=self._on_question(None))

    async def get_prompt(self, name: str, arguments: Mapping[str, str] | None = None) -> types.GetPromptResult:
        """Render a prompt, answering any questions on the way."""
        name, values = _as_json([name, dict(arguments or {})])
        if wrong := [key for key, value in values.items() if not isinstance(value, str)]:
            raise TypeError(f"A prompt's arguments are text, and {wrong[0]!r} is not.")
        return await self._connection.run(
            lambda client: client.get_prompt(name, values), on_question=self._on_question(None)
        )

    async def complete(
        self,
        argument: str,
        value: str = "",
        *,
        prompt: str | None = None,
        template: str | None = None,
        context: Mapping[str, str] | None = None,
    ) -> types.Completion:
        """Suggestions for an argument of a `prompt` or a resource `template`. `context` holds the other arguments."""
        reference: types.PromptReference | types.ResourceTemplateReference
        if prompt is not None and template is None:
            reference = types.PromptReference(type="ref/prompt", name=prompt)
        elif template is not None and prompt is None:
            reference = types.ResourceTemplateReference(type="ref/resource", uri=template)
        else:
            raise TypeError("complete() takes either prompt= or template=.")
        typed, others, _ = _as_json([{"name": argument, "value": value}, dict(context) if context else None, reference])
        return (await self._connection.run(lambda client: client.complete(reference, typed, others))).completion

    def _on_question(self, on_question: OnQuestion | None) -> OnQuestion:
        if on_question and not self._handlers.on_question:
            raise ValueError("Give the client an on_question= too: a server learns on connecting whether it may ask.")
        return on_question or self._handlers.on_question or decline

    async def _start(
        self,
        name: str,
        arguments: Mapping[str, Any] | None,
        timeout: float | None,
        report: Report | None,
        on_question: OnQuestion,
    ) -> types.CallToolResult | str:
        name, values = _as_json([name, dict(arguments or {})])

        async def call(client: Client) -> types.CallToolResult | str:
            try:
                return await client.call_tool(name, values, progress_callback=report)  # type: ignore[arg-type]
            except _tasks.TaskStarted as started:
                return started.task_id

        return await self._connection.run(call, timeout=timeout, on_question=on_question)

    async def call_tool(
        self,
        name: str,
        arguments: Mapping[str, Any] | None = None,
        *,
        on_progress: OnProgress | None = None,
        on_question: OnQuestion | None = None,
        timeout: float | None = None,
    ) -> types.CallToolResult:
        """Call a tool, answer its questions, and follow it to its result if it becomes a task.

        A failure of the tool is a result with `is_error`. Canceling this call cancels the tool or its task. Once
        `list_tools` has been called, a result is checked against the tool's output schema.

        Args:
            name: The tool.
            arguments: Anything that Pydantic can write as JSON.
            on_progress: Gets `(progress, total, message)`.
            on_question: Replaces the client's `on_question` for this call.
            timeout: Replaces the client's `timeout` for this call.
        """
        if timeout is not None:
            expect_number("timeout=", timeout)
        callback = self._on_question(on_question)
        async with reporting(on_progress) as report:
            outcome = await self._start(name, arguments, timeout, report, callback)
            if isinstance(outcome, str):
                try:
                    outcome = await _tasks.follow(self._connection, outcome, self._task_timeout, report, callback)
                except BaseException as error:
                    # Only a McpClientError carries the task's id. Without it, nobody could resume the task.
                    if not isinstance(error, McpClientError):
                        await self._cancel_quietly(str(outcome))
                    raise
        result = outcome
        if name in self._with_output_schema and not result.is_error:
            await self._connection.run(lambda client: client.session.validate_tool_result(name, result))
        return result

    async def _cancel_quietly(self, task_id: str) -> None:
        with anyio.move_on_after(_CANCEL_WAIT, shield=True), suppress(McpClientError):
            if self._connection.is_open:
                await self.cancel_task(task_id)

    async def start_task(self, name: str, arguments: Mapping[str, Any] | None = None) -> str | types.CallToolResult:
        """Call a tool without following it. Returns the task's id, or the result if the server made no task."""
        return await self._start(name, arguments, None, None, self._on_question(None))

    async def wait_for_task(
        self,
        task_id: str | types.CallToolResult,
        *,
        on_progress: OnProgress | None = None,
        on_question: OnQuestion | None = None,
        timeout: float | None = None,
    ) -> types.CallToolResult:
        """Follow a task to its result, from any client of the same user. If the wait ends early, the task goes on.

        Pass whatever `start_task` returned. A finished result is returned unchanged.
        """
        timeout = self._task_timeout if timeout is None else timeout
        expect_number("timeout=", timeout)
        if isinstance(task_id, types.CallToolResult):
            return task_id
        _as_json(task_id)
        async with reporting(on_progress) as report:
            return await _tasks.follow(self._connection, task_id, timeout, report, self._on_question(on_question))

    async def cancel_task(self, task_id: str) -> None:
        """Ask the server to stop a task. If it does, the task's result is an error that says so."""
        if not isinstance(task_id, str):
            raise TypeError("cancel_task() takes a task's id. If start_task() gave a result, there is no task.")
        await _tasks.cancel(self._connection, _as_json(task_id))

    async def on_tools_changed(self, listener: Callable[[list[types.Tool]], object]) -> None:
        """From now on, give `listener` the fresh list after each change. A slow listener skips to the latest."""
        await self._changes.add("tools", "", self.list_tools, listener)

    async def on_resources_changed(self, listener: Callable[[list[types.Resource]], object]) -> None:
        """Like `on_tools_changed`, for the list of resources."""
        await self._changes.add("resources", "", self.list_resources, listener)

    async def on_prompts_changed(self, listener: Callable[[list[types.Prompt]], object]) -> None:
        """Like `on_tools_changed`, for the list of prompts."""
        await self._changes.add("prompts", "", self.list_prompts, listener)

    async def on_resource_updated(self, uri: str, listener: Callable[[str], object]) -> None:
        """Subscribe to a resource: give `listener` the URI after each change to it."""
        await self._changes.add("resource", _as_json(uri), lambda: asyncio.sleep(0, uri), listener)

    async def remove_listener(self, listener: Callable[[Any], object]) -> None:
        """Stop calling `listener`, and end the subscriptions that no other needs."""
        await self._changes.remove(listener)

    async def notify_roots_changed(self) -> None:
        """Tell the server to ask for the roots again. From 2026-07-28 it asks every time, so nothing is sent."""

        async def notify(client: Client) -> None:
            if not is_stateless(client):
                await client.session.send_notification(types.RootsListChangedNotification())

        await self._connection.run(notify)


def _as_json(arguments: object) -> Any:
    """Convert to JSON values, or raise. The SDK sends NaN as null, and a lone surrogate breaks its connection."""
    try:
        values = to_jsonable_python(arguments)
        json.dumps(values, allow_nan=False, ensure_ascii=False).encode()
    except ValueError as error:
        raise ValueError(f"The arguments cannot be sent as JSON: {error}") from None
    return values
