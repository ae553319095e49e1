"""The Typer app, with every command."""

import secrets
from importlib.metadata import version
from typing import Annotated

import typer

from .audit import audit
from .hosts import config
from .messages import messages
from .remote import call, list_catalog, logout
from .review import check, inspect
from .serving import gateway, run, stdio, worker

_KEY_BYTES = 32

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # Hosts copy stderr into plain-text logs, where Rich's tracebacks are unreadable.
)


def _print_version(wanted: bool) -> None:
    if wanted:
        typer.echo(version("fastapi-mcp-server"))
        raise typer.Exit


@app.callback()
def main(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Serve, inspect and check the MCP endpoint of a FastAPI app."""


def keygen() -> None:
    """Print a new random key for MCP_SECRET_KEY."""
    typer.echo(secrets.token_urlsafe(_KEY_BYTES))


_SERVING, _AS_CLIENT = (run, stdio, gateway, worker), (list_catalog, call, logout)
for command in (*_SERVING, inspect, check, *_AS_CLIENT, audit, config, messages, keygen):
    app.command("list" if command is list_catalog else None)(command)
