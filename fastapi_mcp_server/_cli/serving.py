"""The commands that run an app: `run`, `stdio`, `worker` and `gateway`."""

import asyncio
import logging
import os
import signal
import threading
from pathlib import Path
from typing import Annotated

import typer
from fastapi import FastAPI
from starlette.types import ASGIApp

from .._features.page.routes import find_page
from .._features.tasks.feature import Tasks
from .._features.tasks.standalone import run_worker
from .._router import McpRouter
from .._sources.http import SAFE_METHODS
from .._transport.in_process import running, wait_for_signal
from .._transport.pipes import claim_standard_streams
from .._transport.stdio import StdioBridge
from ..tasks import DurableTaskManager, MemoryTaskManager
from .credentials import Headers, collect_headers
from .target import (
    AppDir,
    EndpointPath,
    Served,
    Target,
    all_endpoints,
    choose_endpoint,
    import_target,
    is_factory,
    load_app,
    request_path,
    split_url,
)

Host = Annotated[str, typer.Option(help="The address to listen on.")]
Port = Annotated[int, typer.Option(min=1, max=65535, help="The port to listen on.")]

_EXIT_TIMEOUT = 30.0  # Seconds for the lifespan's shutdown, and for threads that the app never stops.
_PARENTS = "MCP_GATEWAY_FILES"  # The files of the gateways that started this process.
_LOOPBACK = ("127.0.0.1", "::1", "localhost")


def run(
    target: Target,
    host: Host = "127.0.0.1",
    port: Port = 8000,
    workers: Annotated[int, typer.Option(min=1, help="The number of processes.")] = 1,
    reload: Annotated[bool, typer.Option("--reload", help="Restart when a source file changes.")] = False,
    app_dir: AppDir = Path(),
) -> None:
    """Serve the app over HTTP, with uvicorn."""
    import uvicorn

    if reload and workers > 1:
        raise typer.BadParameter("It runs one process. Leave out --workers.", param_hint="--reload")
    app = load_app(target, app_dir)
    _print_endpoints(app, host, port)
    if reload or workers > 1:  # Each process that uvicorn starts imports the app for itself.
        watched, factory = [str(app_dir)] if reload else None, is_factory(import_target(target, app_dir))
        uvicorn.run(target, host=host, port=port, workers=workers, reload=reload, reload_dirs=watched, factory=factory)
    else:
        uvicorn.run(app, host=host, port=port, workers=workers)


def _print_endpoints(app: ASGIApp, host: str, port: int) -> None:
    origin = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
    for served in all_endpoints(app):
        typer.echo(f"MCP endpoint: {origin}{served.path}", err=True)
        below_mounts = served.inclusion.path
        if page := find_page(served.app, below_mounts):
            typer.echo(f"Try it at:    {origin}{served.path.removesuffix(below_mounts)}{page}", err=True)


def stdio(
    target: Target,
    path: EndpointPath = None,
    header: Headers = None,
    base_url: Annotated[str, typer.Option(help="The scheme and host that the app sees.")] = "http://localhost",
    grace: Annotated[float, typer.Option(min=0, max=3600, help="Seconds for calls to finish after input ends.")] = 1,
    directory: Annotated[
        Path | None, typer.Option(help="Change to this directory first.", exists=True, file_okay=False)
    ] = None,
    app_dir: AppDir = Path(),
) -> None:
    """Serve the app over stdin and stdout, to a host that starts it."""
    headers = collect_headers(header)
    origin, rest = split_url(base_url, "--base-url")
    if rest.strip("/"):
        raise typer.BadParameter("Give only a scheme and a host. The path goes in --path.", param_hint="--base-url")
    descriptors = claim_standard_streams()  # Before the app's module can print or read.
    if directory is not None:
        os.chdir(directory)
    app = load_app(target, app_dir)
    served = choose_endpoint(app, path)
    asyncio.run(_serve_stdio(app, served, origin + request_path(served, path), headers, descriptors, grace))


async def _serve_stdio(
    app: ASGIApp, served: Served, url: str, headers: dict[str, str], descriptors: tuple[int, int], grace: float
) -> None:
    loop, signaled = asyncio.get_running_loop(), asyncio.Event()

    def on_signal(number: int, _: object) -> None:
        signal.signal(number, signal.SIG_DFL)  # A second signal ends the process at once.
        _start_exit_timer()
        if not loop.is_closed():
            loop.call_soon_threadsafe(signaled.set)

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, on_signal)
    async with running(app) as state:
        bridge = StdioBridge(app, state, url, headers, served.server, served.endpoint, descriptors)
        waiting = asyncio.ensure_future(wait_for_signal(signaled))
        waiting.add_done_callback(lambda _: bridge.stop())
        try:
            await bridge.serve(grace)
        finally:
            waiting.cancel()
            _start_exit_timer()


def _start_exit_timer() -> None:
    """Force the process to exit after a timeout. A host that has quit cannot kill it."""
    timer = threading.Timer(_EXIT_TIMEOUT, os._exit, [1])
    timer.daemon = True
    timer.start()


def worker(
    target: Target,
    concurrency: Annotated[
        int | None, typer.Option(min=1, help="Tasks to run at once for each router, in place of the app's setting.")
    ] = None,
    app_dir: AppDir = Path(),
) -> None:
    """Run the app's tasks, and serve no requests."""
    app = load_app(target, app_dir)
    features = [feature for served in all_endpoints(app) for feature in served.server.features]
    managers = [feature.manager for feature in features if isinstance(feature, Tasks)]
    shared = [manager for manager in managers if not isinstance(manager, MemoryTaskManager)]
    if not shared:
        message = 'The app stores no tasks that another process could run. Pass McpRouter(backend="sqlite:///mcp.db").'
        raise typer.BadParameter(message, param_hint="MODULE:APP")
    for manager in shared if concurrency else ():
        if not isinstance(manager, DurableTaskManager):
            message = f"It applies to DurableTaskManager. Configure {type(manager).__name__} in the app."
            raise typer.BadParameter(message, param_hint="--concurrency")
        manager.concurrency = concurrency or manager.concurrency
    if all(isinstance(manager, DurableTaskManager) and not manager.concurrency for manager in shared):
        raise typer.BadParameter("The app's own is 0, so no task would run. Give one.", param_hint="--concurrency")
    typer.echo("Running tasks until SIGTERM or Ctrl+C.", err=True)
    run_worker(app)


def gateway(
    source: Annotated[str, typer.Argument(help="A host's configuration file, or an OpenAPI file or URL.")],
    stdio: Annotated[bool, typer.Option("--stdio", help="Serve over stdin and stdout, in place of HTTP.")] = False,
    host: Host = "127.0.0.1",
    port: Port = 8000,
    prefix: Annotated[str | None, typer.Option(help="Goes before each name, in place of a server's id.")] = None,
    base_url: Annotated[str | None, typer.Option(help="OpenAPI: where the service is.")] = None,
    server: Annotated[list[str] | None, typer.Option(help="OpenAPI: another server that may get requests.")] = None,
    tag: Annotated[list[str] | None, typer.Option(help="OpenAPI: offer only operations with such a tag.")] = None,
    exclude: Annotated[list[str] | None, typer.Option(help="OpenAPI: a tag or operationId to leave out.")] = None,
    write: Annotated[bool, typer.Option("--write", help="OpenAPI: also offer operations that change data.")] = False,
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
        if _is_openapi(source):
            headers = collect_headers(header)
            mcp.expose_openapi(
                source,
                base_url=base_url,
                servers=server or (),
                prefix=prefix or "",
                tags=tag or None,
                where=lambda route: write or route.method in SAFE_METHODS,
                exclude=exclude or (),
                credentials=(lambda: headers) if headers else None,
            )
        elif base_url or server or tag or exclude or header or write:
            raise ValueError(
                "--base-url, --server, --tag, --exclude, --write and --header apply only to an OpenAPI document."
            )
        else:
            _include_servers(mcp, source, prefix)
    except (OSError, TypeError, ValueError) as error:
        raise typer.BadParameter(str(error), param_hint="SOURCE") from None
    app = FastAPI()
    app.include_router(mcp)
    if descriptors is not None:
        return asyncio.run(_serve_stdio(app, choose_endpoint(app, None), "http://localhost/mcp", {}, descriptors, 1))
    import uvicorn

    if host not in _LOOPBACK:
        typer.echo(f"Warning: there is no login, so whoever can reach {host} can call every tool.", err=True)
    _print_endpoints(app, host, port)
    return uvicorn.run(app, host=host, port=port)


def _is_openapi(source: str) -> bool:
    """False for a host's configuration."""
    from .._sources.openapi.document import parse

    if source.lower().startswith(("http://", "https://")):
        return True
    data = Path(source).read_bytes()
    try:
        content = parse(data)
    except ValueError:
        return b'"paths"' in data or b"\npaths:" in data  # That format's reader reports it.
    return isinstance(content, dict) and bool(content.keys() & {"openapi", "swagger"})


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
