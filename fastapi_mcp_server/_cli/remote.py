"""The `list` and `call` commands. The client is imported late, so that other commands start quickly."""

import asyncio
import json
import logging
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NoReturn, TypeVar
from urllib.parse import urlsplit

import typer
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from .credentials import TOKEN_VARIABLE, Headers, collect_headers
from .entries import alternatives, label, part, summary
from .target import AppDir, EndpointPath, choose_endpoint, load_app, request_path, split_url
from .terminal import answer, printable, say, stdout_reserved

if TYPE_CHECKING:
    from mcp import types

    from ..client import McpAuthRequired, McpClient, OAuth

T = TypeVar("T")

_TOOL_FAILED, _NO_RESULT = 1, 3  # 2 is a usage error.
_HOW_TO_AUTHORIZE = f"Set {TOKEN_VARIABLE} for a bearer token, pass --header for any other kind, or pass --login."

Server = Annotated[
    str, typer.Argument(metavar="SERVER", help="A URL, or an app to run in this process, as in main:app.")
]
Login = Annotated[bool, typer.Option("--login", help="Log in through the browser if asked, and keep the login.")]
Timeout = Annotated[float, typer.Option(help="Seconds to wait for each answer.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]


class _EscapingHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(self.format(record) if record.name.partition(".")[0] != "mcp" else record.getMessage())


@contextmanager
def _escaped_logs() -> Iterator[None]:
    """Escape control characters in the SDK's log, which can quote text from the server."""
    previous, logging.lastResort = logging.lastResort, _EscapingHandler(logging.WARNING)
    try:
        yield
    finally:
        logging.lastResort = previous


def _to_json(model: Any) -> Any:
    return model.model_dump(by_alias=True, mode="json", exclude_none=True)


@dataclass
class _Remote:
    server: str
    app_dir: Path
    path: str | None
    headers: list[str] | None
    login: bool
    timeout: float
    as_json: bool

    def run(self, work: "Callable[[McpClient], Awaitable[T]]", **options: Any) -> T:
        try:
            from ..client import McpAuthRequired, McpClientError, McpTransportError
        except ImportError as error:
            self._fail(error)

        async def main(client: "McpClient") -> T:
            async with client:
                return await work(client)

        try:
            with _escaped_logs(), stdout_reserved():
                return asyncio.run(main(self._client(options)))
        except McpAuthRequired as error:
            scope = f" It asks for: {error.scope}." if error.scope else ""
            self._fail(error, self._why_no_login(error) if self.login else f"{scope} {_HOW_TO_AUTHORIZE}")
        except McpClientError as error:
            is_refused = isinstance(error, McpTransportError) and error.status_code in (401, 403)
            self._fail(error, f" It may want other credentials. {_HOW_TO_AUTHORIZE}" if is_refused else "")

    def _why_no_login(self, error: "McpAuthRequired") -> str:
        if getattr(error.__cause__, "reason", None) == "access_denied":
            error.args = ("Access was denied in the browser, so you are not logged in.",)
            return " Run the command again to be asked again."
        own_url = (error.metadata_url or self.server).replace("/.well-known/oauth-protected-resource", "")
        if "://" in self.server and urlsplit(own_url).netloc.lower() != urlsplit(self.server).netloc.lower():
            error.args = (f"The server takes logins only at its own URL, which is {own_url} and not {self.server}.",)
        return ""

    def _client(self, options: dict[str, Any]) -> "McpClient":
        from ..client import McpClient

        headers = collect_headers(self.headers)
        target: Any = self.server
        if "://" not in self.server:
            target = load_app(self.server, self.app_dir)
            options["path"] = request_path(choose_endpoint(target, self.path), self.path)
        elif self.path:
            raise typer.BadParameter("With a URL, put the path in the URL.", param_hint="--path")
        if self.login:
            headers.pop("authorization", None)
            options["auth"] = _logins()
        try:
            return McpClient(target, headers=headers, timeout=self.timeout, **options)
        except ValueError as error:
            raise typer.BadParameter(str(error)) from None

    def _fail(self, error: Exception, advice: str = "") -> NoReturn:
        if self.as_json:
            names = ("code", "data", "status_code", "metadata_url", "scope", "task_id")
            details = {name: value for name in names if (value := getattr(error, name, None)) is not None}
            typer.echo(json.dumps({"error": {"type": type(error).__name__, "message": str(error), **details}}))
        say(f"{error}{advice}")
        raise typer.Exit(_NO_RESULT)


def _logins() -> "OAuth":
    from ..client import OAuth

    return OAuth("fastapi-mcp-server", store=typer.get_app_dir("fastapi-mcp-server"))


def logout(url: Annotated[str, typer.Argument(help="The server's URL, as it was given with --login.")]) -> None:
    """Forget the login that --login has kept, and have the server revoke it."""
    split_url(url, "URL")

    async def end() -> str:
        login = _logins().for_server(url)
        if (await login.status()).state == "not_authorized":
            return f"You are not logged in at {url}."
        return "Logged out." if await login.delete_tokens() else "Logged out here, but the server did not confirm it."

    with _escaped_logs():
        say(asyncio.run(end()))


def list_catalog(
    server: Server,
    as_json: AsJson = False,
    header: Headers = None,
    login: Login = False,
    timeout: Timeout = 60,
    path: EndpointPath = None,
    app_dir: AppDir = Path(),
) -> None:
    """List the tools, resources and prompts that a server offers you."""

    async def collect(client: "McpClient") -> dict[str, list[Any]]:
        return {
            "tools": await client.list_tools(),
            "resources": await client.list_resources(),
            "resourceTemplates": await client.list_resource_templates(),
            "prompts": await client.list_prompts(),
        }

    found = _Remote(server, app_dir, path, header, login, timeout, as_json).run(collect)
    catalog = {kind: [_to_json(item) for item in items] for kind, items in found.items()}
    if as_json:
        typer.echo(json.dumps(catalog, indent=2))
        return
    if not any(catalog.values()):
        say("The server offers you nothing.")
    for title, items in zip(("Tools", "Resources", "Resource templates", "Prompts"), catalog.values(), strict=True):
        if items:
            typer.secho(title, bold=True)
        for item in items:
            typer.echo(printable(f"  {label(item)}  {summary(item)}".rstrip()))


def call(
    server: Server,
    tool: Annotated[str, typer.Argument(help="The tool's name.")],
    arguments: Annotated[
        list[str] | None,
        typer.Argument(metavar="[NAME=VALUE]...", help="A value is JSON, unless the tool takes text there."),
    ] = None,
    as_json: AsJson = False,
    ask: Annotated[bool, typer.Option(help="Prompt for the answers to the tool's questions.")] = True,
    header: Headers = None,
    login: Login = False,
    timeout: Timeout = 60,
    path: EndpointPath = None,
    app_dir: AppDir = Path(),
) -> None:
    """Call a tool. Exits with 1 if the tool failed, and 3 if there was no result."""
    pairs = [argument.partition("=") for argument in arguments or ()]
    if not all(name and sign for name, sign, _ in pairs):
        raise typer.BadParameter("Give each argument as NAME=VALUE.", param_hint="NAME=VALUE")
    bar = _ProgressBar(tool)

    async def on_question(question: "types.ElicitRequestParams") -> dict[str, Any] | bool:
        bar.hide()
        return answer(question)

    async def run(client: "McpClient") -> "types.CallToolResult":
        schemas = {item.name: item.input_schema for item in await client.list_tools()}
        properties = part(schemas.get(tool), "properties", dict)
        values = {name: _value(text, properties.get(name)) for name, _, text in pairs}
        try:
            return await client.call_tool(tool, values, on_progress=bar.report)
        finally:
            bar.hide()

    remote = _Remote(server, app_dir, path, header, login, timeout, as_json)
    result = _to_json(remote.run(run, on_question=on_question if ask else None))
    failed = result.get("isError", False)
    if as_json:
        typer.echo(json.dumps(result, indent=2))
    else:
        for block in result["content"]:
            typer.echo(printable(_describe(block)), err=failed)
        if not result["content"] and "structuredContent" in result:
            typer.echo(json.dumps(result["structuredContent"]), err=failed)
    if failed:
        raise typer.Exit(_TOOL_FAILED)


def _describe(block: dict[str, Any]) -> str:
    body = block.get("resource", block)
    if "text" in body:
        return str(body["text"])
    if block["type"] == "resource_link":
        return str(block["uri"])
    return f"[{body.get('mimeType', block['type'])}; --json prints its data]"


def _takes_text(schema: object) -> bool:
    if not isinstance(schema, dict):
        return False
    kind = schema.get("type")
    choices = alternatives(schema)
    return "string" in (kind if isinstance(kind, list) else [kind]) or any(map(_takes_text, choices))


def _value(text: str, schema: object) -> Any:
    try:
        value = text if _takes_text(schema) else json.loads(text)
        json.dumps(value, allow_nan=False)
    except ValueError:
        return text  # The server will say what it expected.
    return value


class _ProgressBar:
    """Progress on stderr: a bar on a terminal, and otherwise a line for each report."""

    def __init__(self, tool: str) -> None:
        console = Console(stderr=True)
        columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn()
        self._bar = Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
        self._tool = tool
        self._task = self._bar.add_task(tool, total=None)

    async def report(self, progress: float, total: float | None, message: str | None) -> None:
        if self._bar.disable:
            say(f"{progress:g}{f'/{total:g}' if total else ''} {message or ''}".rstrip())
        else:
            self._bar.update(self._task, completed=progress, total=total, description=printable(message or self._tool))
            self._bar.start()

    def hide(self) -> None:
        self._bar.stop()
