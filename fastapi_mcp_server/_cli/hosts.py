"""The `config` command, which prints a host's configuration for the app, with placeholders for secrets."""

import json
import re
import shlex
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from starlette.types import ASGIApp

from .._protocol.codec import JsonObject
from .._protocol.content import compact
from .credentials import TOKEN_VARIABLE
from .target import AppDir, EndpointPath, Served, Target, choose_endpoint, read_app, request_path, split_url


class Host(StrEnum):
    CLAUDE_DESKTOP = "claude-desktop"
    CLAUDE_CODE = "claude-code"
    CURSOR = "cursor"
    VSCODE = "vscode"
    CODEX = "codex"


_INSTRUCTIONS = {
    Host.CLAUDE_DESKTOP: "Merge this into claude_desktop_config.json.",
    Host.CLAUDE_CODE: "Run this in a terminal.",
    Host.CURSOR: "Merge this into .cursor/mcp.json.",
    Host.VSCODE: "Merge this into .vscode/mcp.json.",
    Host.CODEX: "Add this to ~/.codex/config.toml.",
}
_TOKEN_SYNTAX = {
    Host.CLAUDE_DESKTOP: "<your token>",
    Host.CURSOR: f"${{env:{TOKEN_VARIABLE}}}",
    Host.VSCODE: f"${{input:{TOKEN_VARIABLE}}}",
}


def config(
    target: Target,
    host: Annotated[Host, typer.Option("--for", help="The host to configure.")] = Host.CLAUDE_DESKTOP,
    url: Annotated[
        str | None, typer.Option(help="Where the app is served. Without it, the host starts the app over stdio.")
    ] = None,
    name: Annotated[str | None, typer.Option(help="The host's name for the server. Default: the server's own.")] = None,
    path: EndpointPath = None,
    app_dir: AppDir = Path(),
) -> None:
    """Print a host's configuration for the app."""
    here = Path.cwd()

    def read(app: ASGIApp) -> tuple[Served, str]:
        served = choose_endpoint(app, path)
        return served, name or served.endpoint().info["name"]

    served, name = read_app(target, app_dir, read)
    name = "-".join(re.findall(r"[a-z0-9_]+", name.lower())) or "server"
    settings = served.server.settings
    if url is None:
        command = [sys.executable, "-m", "fastapi_mcp_server", "stdio", target, "--directory", str(here)]
        command += ["--app-dir", str(app_dir)] if app_dir != Path() else []
        command += ["--path", request_path(served, path)] if path or "{" in served.path else []
        text = _for_stdio(host, name, command, token=settings.has_auth)
    else:
        if host is Host.CLAUDE_DESKTOP:
            message = (
                "Claude Desktop takes a URL as a custom connector, in its settings. Choose another host with --for."
            )
            raise typer.BadParameter(message, param_hint="--url")
        origin, rest = split_url(url, "--url")
        if rest.partition("?")[0] in ("", "/"):
            own, query = request_path(served, path), rest.partition("?")[2]
            url = origin + (f"{own}{'&' if '?' in own else '?'}{query}" if query else own)
        # With OAuth metadata, the host logs in by itself and needs no token.
        text = _for_http(host, name, url, token=settings.has_auth and not settings.protected_resource)
    typer.echo(_INSTRUCTIONS[host], err=True)
    typer.echo(text)


def _for_stdio(host: Host, name: str, command: list[str], *, token: bool) -> str:
    if host is Host.CLAUDE_CODE:
        variable = f' --env {TOKEN_VARIABLE}="${TOKEN_VARIABLE}"' if token else ""
        return f"claude mcp add --transport stdio {name}{variable} -- {shlex.join(command)}"
    entry: JsonObject = {"command": command[0], "args": command[1:]}
    if host is Host.CODEX:
        return _toml(name, compact(**entry, env_vars=[TOKEN_VARIABLE] if token else None))
    return _json(
        host, name, "stdio", compact(**entry, env={TOKEN_VARIABLE: _TOKEN_SYNTAX[host]} if token else None), token
    )


def _for_http(host: Host, name: str, url: str, *, token: bool) -> str:
    if host is Host.CLAUDE_CODE:
        header = f' --header "Authorization: Bearer ${TOKEN_VARIABLE}"' if token else ""
        return f"claude mcp add --transport http {name} {shlex.quote(url)}{header}"
    if host is Host.CODEX:
        return _toml(name, compact(url=url, bearer_token_env_var=TOKEN_VARIABLE if token else None))
    headers = {"Authorization": f"Bearer {_TOKEN_SYNTAX[host]}"} if token else None
    return _json(host, name, "http", compact(url=url, headers=headers), token)


def _json(host: Host, name: str, transport: str, entry: JsonObject, token: bool) -> str:
    if host is Host.CURSOR and transport == "stdio":  # Cursor needs no type for a remote server.
        entry = {"type": transport, **entry}
    if host is not Host.VSCODE:
        return json.dumps({"mcpServers": {name: entry}}, indent=2)
    prompt = {"type": "promptString", "id": TOKEN_VARIABLE, "description": f"Token for {name}", "password": True}
    document = compact(servers={name: {"type": transport, **entry}}, inputs=[prompt] if token else None)
    return json.dumps(document, indent=2)


def _toml(name: str, entry: JsonObject) -> str:
    """A TOML table. JSON strings and lists are valid TOML, as long as they have no surrogate escapes."""
    lines = [f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in entry.items()]
    return "\n".join([f"[mcp_servers.{name}]", *lines])
