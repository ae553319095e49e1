"""The command that writes a gettext template."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer
from pydantic_core import from_json
from starlette.types import ASGIApp

from .._features.localization.feature import places
from .._features.localization.po import write_pot
from .._protocol.codec import JsonObject
from .._protocol.versions import newest_first
from .target import AppDir, EndpointPath, Lifespan, Served, Target, all_endpoints, choose_endpoint, read_app


def messages(
    target: Target,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="The .pot file to write. Default: stdout.", dir_okay=False)
    ] = None,
    path: EndpointPath = None,
    lifespan: Lifespan = False,
    app_dir: AppDir = Path(),
) -> None:
    """Write the published titles, descriptions and instructions as a gettext template."""
    template = write_pot(read_app(target, app_dir, lambda app: _texts(app, path), lifespan=lifespan)).encode()
    if output is None:
        typer.echo(template, nl=False)
        return
    try:
        output.parent.mkdir(parents=True, exist_ok=True)
        output.write_bytes(template)
    except OSError as error:
        raise typer.BadParameter(f"{output} cannot be written: {error.strerror}.", param_hint="--output") from None


def _texts(app: ASGIApp, path: str | None) -> dict[str, list[str]]:
    """Each translatable text, with the tools, resources and prompts that use it."""
    found: dict[str, list[str]] = {}
    for served in all_endpoints(app) if path is None else [choose_endpoint(app, path)]:
        for owner, document in _documents(served):
            for holder, key in places(document):
                if owner not in (owners := found.setdefault(holder[key], [])):
                    owners.append(owner)
    return found


def _documents(served: Served) -> Iterator[tuple[str, JsonObject]]:
    """Everything that any caller could be shown."""
    endpoint, server = served.endpoint(), served.server
    yield "server", {**endpoint.info, "instructions": server.settings.instructions}
    for item in server.catalog.declarations():
        if item.translatable and not getattr(item, "internal", False):
            entry = item.entry(item.plan(endpoint.graph_context), newest_first(item.versions)[0])
            yield f"{item.kind} {item.name}", from_json(entry)
