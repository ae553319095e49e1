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
    GEMINI_CLI = "gemini-cli"
    OPENCODE = "opencode"


_INSTRUCTIONS = {
    Host.CLAUDE_DESKTOP: "Merge this into claude_desktop_config.json.",
    Host.CLAUDE_CODE: "Run this in a terminal.",
    Host.CURSOR: "Merge this into .cursor/mcp.json.",
    Host.VSCODE: "Merge this into .vscode/mcp.json.",
    Host.CODEX: "Add this to ~/.codex/config.toml.",
    Host.GEMINI_CLI: "Merge this into ~/.gemini/settings.json.",
    Host.OPENCODE: "Merge this into ~/.config/opencode/opencode.json.",
}
# The host replaces these when it connects, so its file never holds the token.
_TOKEN_SYNTAX = {
    Host.CLAUDE_DESKTOP: "<your token>",
    Host.CLAUDE_CODE: f"${{{TOKEN_VARIABLE}}}",
    Host.GEMINI_CLI: f"${{{TOKEN_VARIABLE}}}",
    Host.OPENCODE: f"{{env:{TOKEN_VARIABLE}}}",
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
    name = name_in_hosts(name)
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


def name_in_hosts(name: str) -> str:
    return "-".join(re.findall(r"[a-z0-9_]+", name.lower())) or "server"


def _for_stdio(host: Host, name: str, command: list[str], *, token: bool) -> str:
    entry: JsonObject = {"command": command[0], "args": command[1:]}
    if host is Host.CODEX:
        return _toml(name, compact(**entry, env_vars=[TOKEN_VARIABLE] if token else None))
    if host is Host.CLAUDE_CODE:
        variable = ["--env", f"{TOKEN_VARIABLE}={_TOKEN_SYNTAX[host]}"] if token else []
        return shlex.join(["claude", "mcp", "add", "--transport", "stdio", name, *variable, "--", *command])
    env = {TOKEN_VARIABLE: _TOKEN_SYNTAX[host]} if token else None
    if host is Host.OPENCODE:
        return _json(host, name, compact(type="local", command=command, environment=env), token)
    return _json(host, name, compact(type=None if host is Host.CLAUDE_DESKTOP else "stdio", **entry, env=env), token)


def _for_http(host: Host, name: str, url: str, *, token: bool) -> str:
    if host is Host.CODEX:
        return _toml(name, compact(url=url, bearer_token_env_var=TOKEN_VARIABLE if token else None))
    bearer = f"Bearer {_TOKEN_SYNTAX[host]}"
    if host is Host.CLAUDE_CODE:
        header = ["--header", f"Authorization: {bearer}"] if token else []
        return shlex.join(["claude", "mcp", "add", "--transport", "http", name, url, *header])
    kind = {Host.CURSOR: None, Host.OPENCODE: "remote"}.get(host, "http")
    return _json(host, name, compact(type=kind, url=url, headers={"Authorization": bearer} if token else None), token)


def _json(host: Host, name: str, entry: JsonObject, token: bool) -> str:
    document: JsonObject = {{Host.VSCODE: "servers", Host.OPENCODE: "mcp"}.get(host, "mcpServers"): {name: entry}}
    if host is Host.VSCODE and token:
        prompt = {"type": "promptString", "id": TOKEN_VARIABLE, "description": f"Token for {name}", "password": True}
        document["inputs"] = [prompt]
    return json.dumps(document, indent=2)


def _toml(name: str, entry: JsonObject) -> str:
    """A TOML table. JSON strings and lists are valid TOML, as long as they have no surrogate escapes."""
    lines = [f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in entry.items()]
    # Without `required`, Codex can begin a turn before the server has connected, and its model then has no tools.
    return "\n".join([f"[mcp_servers.{name}]", *lines, "required = true"])
