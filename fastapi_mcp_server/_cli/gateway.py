"""`gateway`: an app made from a host's configuration file or an OpenAPI document."""

import asyncio
import logging
import os
from pathlib import Path
from typing import Annotated, Any

import typer
from fastapi import FastAPI

from .._router import McpRouter
from .._transport.pipes import claim_standard_streams
from .credentials import collect_headers
from .serving import print_endpoints, serve_stdio
from .target import choose_endpoint

_PARENTS = "MCP_GATEWAY_FILES"  # The files of the gateways that started this process.
_LOOPBACK = ("127.0.0.1", "::1", "localhost")


def gateway(
    source: Annotated[str, typer.Argument(help="A host's configuration file, or an OpenAPI file or URL.")],
    stdio: Annotated[bool, typer.Option("--stdio", help="Serve over stdin and stdout, in place of HTTP.")] = False,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=1, max=65535, help="The port to listen on.")] = 8000,
    prefix: Annotated[str | None, typer.Option(help="Goes before each name, in place of a server's id.")] = None,
    base_url: Annotated[str | None, typer.Option(help="OpenAPI: where the service is.")] = None,
    tag: Annotated[list[str] | None, typer.Option(help="OpenAPI: offer only operations with such a tag.")] = None,
    exclude: Annotated[list[str] | None, typer.Option(help="OpenAPI: a tag or operationId to leave out.")] = None,
    header: Annotated[
        list[str] | None,
        typer.Option("--header", "-H", help='OpenAPI: "Name: value" for the service. Also MCP_TOKEN and MCP_HEADER_*.'),
    ] = None,
) -> None:
    """Serve other MCP servers, or an OpenAPI service, at one endpoint and with no code."""
    descriptors = claim_standard_streams() if stdio else None
    logging.basicConfig(format="%(levelname)s: %(message)s")
    mcp = McpRouter(name="gateway", subscriptions=True)
    try:
        if (document := _document(source)) is not None:
            headers = collect_headers(header)
            credentials: Any = {"credentials": lambda: headers} if headers else {}
            mcp.expose_openapi(
                document, base_url=base_url, prefix=prefix or "", tags=tag or None, exclude=exclude or (), **credentials
            )
        elif base_url or tag or exclude or header:
            raise ValueError("--base-url, --tag, --exclude and --header apply only to an OpenAPI document.")
        else:
            _include_servers(mcp, source, prefix)
    except (OSError, TypeError, ValueError) as error:
        raise typer.BadParameter(str(error), param_hint="SOURCE") from None
    app = FastAPI()
    app.include_router(mcp)
    if descriptors is not None:
        return asyncio.run(serve_stdio(app, choose_endpoint(app, None), "http://localhost/mcp", {}, descriptors, 1))
    import uvicorn

    if host not in _LOOPBACK:
        typer.echo(f"Warning: there is no login, so whoever can reach {host} can call every tool.", err=True)
    print_endpoints(app, host, port)
    return uvicorn.run(app, host=host, port=port)


def _document(source: str) -> Any:
    """What `expose_openapi` takes, or None if the source is a host's configuration."""
    from .._sources.openapi.document import parse

    if source.lower().startswith(("http://", "https://")):
        return source
    data = Path(source).read_bytes()
    try:
        content = parse(data)
    except ValueError:
        return source if b'"paths"' in data or b"\npaths:" in data else None  # Either reader then names the mistake.
    return content if isinstance(content, dict) and content.keys() & {"openapi", "swagger"} else None


def _include_servers(mcp: McpRouter, file: str, prefix: str | None) -> None:
    from ..client import McpServerConfig

    parents = [*filter(None, os.environ.get(_PARENTS, "").split(os.pathsep)), os.path.realpath(file)]
    if parents[-1] in parents[:-1]:
        raise ValueError(f"{file} starts a gateway to itself, which would never end. Move that entry to another file.")
    for config in McpServerConfig.load(file):
        env = {**config.env, _PARENTS: os.pathsep.join(parents)} if config.command else config.env
        if config.auth == "none":
            mcp.include_server(config.model_copy(update={"env": env}), prefix=prefix)
        elif config.enabled:
            typer.echo(f"The server {config.id!r} is left out: it needs a login. Put a token in its headers.", err=True)
