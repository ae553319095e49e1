"""The `audit` command."""

import asyncio
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Annotated, Any

import typer
from pydantic_core import to_json

from .._features.audit.log import AuditLog, AuditOutcome
from .target import AppDir, EndpointPath, Target, choose_endpoint, load_app
from .terminal import printable, say


def audit(
    target: Target,
    subject: Annotated[str | None, typer.Option(help="Only this user's calls.")] = None,
    name: Annotated[str | None, typer.Option(help="Only calls of this tool, prompt or resource.")] = None,
    outcome: Annotated[AuditOutcome | None, typer.Option(help="Only calls that ended so.")] = None,
    hours: Annotated[float | None, typer.Option(min=0, max=1e6, help="Only the calls of the last hours.")] = None,
    limit: Annotated[int, typer.Option(min=1, help="The most lines to print.")] = 100,
    sums: Annotated[bool, typer.Option("--sum", help="Count the calls by user, tool and outcome.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print each line as JSON.")] = False,
    path: EndpointPath = None,
    app_dir: AppDir = Path(),
) -> None:
    """Show the audit log, newest first."""
    server = choose_endpoint(load_app(target, app_dir), path).server
    if (log := next((each for each in server.features if isinstance(each, AuditLog)), None)) is None:
        raise typer.BadParameter("The router keeps no audit log. Give it audit=True.", param_hint="MODULE:APP")
    since = None if hours is None else datetime.now(UTC) - timedelta(hours=hours)
    filters: dict[str, Any] = {"subject": subject, "name": name, "outcome": outcome, "since": since}
    read: Any = log.sums if sums else log.entries
    if not (rows := asyncio.run(read(limit, **filters))):
        say("No entries. With a file for its database, run this as the server's user, and from the server's folder.")
    for row in rows:
        if as_json:
            typer.echo(printable(to_json(row).decode()))
            continue
        if not isinstance(row, tuple):
            row = (f"{row.time:%FT%TZ}", row.subject, row.host, row.name, row.outcome, to_json(row.arguments).decode())
        typer.echo("\t".join(" ".join(printable(str(cell or "-")).split()) for cell in row))
