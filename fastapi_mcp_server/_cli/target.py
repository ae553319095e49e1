"""Importing `module:app`, reading its declarations, and finding its MCP endpoints."""

import asyncio
import inspect
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import redirect_stdout, suppress
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any, TypeVar
from urllib.parse import unquote, urlsplit

import typer
from fastapi import APIRouter
from starlette.routing import Mount, compile_path
from starlette.types import ASGIApp

from .._call.runtime import MountedEndpoint
from .._call.server import Server
from .._fastapi import Inclusion, inclusions, route_contexts
from .._transport.endpoint import EntryRoute
from .._transport.in_process import running
from .terminal import say, stdout_reserved

T = TypeVar("T")

Target = Annotated[str, typer.Argument(metavar="MODULE:APP", help="The app, as in main:app.", show_default=False)]
AppDir = Annotated[Path, typer.Option(help="The directory to import the module from.", file_okay=False)]
EndpointPath = Annotated[
    str | None, typer.Option("--path", help="The endpoint, if the app has several or its path has parameters.")
]
Lifespan = Annotated[bool, typer.Option("--lifespan", help="Run the app's lifespan, to include what start-up adds.")]

_MAX_WRAPPERS = 100


def load_app(spec: str, directory: Path) -> ASGIApp:
    """Import `module:app`, or call the factory of that name. What either prints goes to stderr.

    Raises `typer.BadParameter` for a wrong name.
    """
    found = import_target(spec, directory)
    if is_factory(found):
        with redirect_stdout(sys.stderr):
            found = found()
    if isinstance(found, APIRouter):
        raise _bad_target(f"{spec} is a router. Name the app that includes it.")
    if not callable(found):
        raise _bad_target(f"{spec} is not an ASGI app.")
    app: ASGIApp = found
    return app


def is_factory(found: Any) -> bool:
    """An app takes three arguments, and a factory none."""
    try:
        inspect.signature(found).bind()
    except (TypeError, ValueError):
        return False
    return inspect.isroutine(found) and not inspect.iscoroutinefunction(found)


def import_target(spec: str, directory: Path) -> Any:
    name, _, attributes = spec.partition(":")
    if not all(part.isidentifier() for part in (*name.split("."), *attributes.split("."))) or name.endswith(".py"):
        raise _bad_target(f"{spec!r} must name a module and an app in it, as in main:app.")
    if (home := os.path.abspath(directory)) not in sys.path[:1]:
        sys.path.insert(0, home)
    try:
        with redirect_stdout(sys.stderr):
            found: Any = import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise  # The module exists, but one of its imports failed.
        raise _bad_target(f"There is no module {name!r} in {home} or among the installed packages.") from None
    for attribute in attributes.split("."):
        if not hasattr(found, attribute):
            raise _bad_target(f"The module {name!r} has no {attributes!r}.")
        found = getattr(found, attribute)
    return found


def _bad_target(message: str) -> typer.BadParameter:
    return typer.BadParameter(message, param_hint="MODULE:APP")


@dataclass(frozen=True)
class Served:
    """An MCP endpoint of an app."""

    path: str
    """The full path, with its `{parameters}`."""
    app: Any
    """The app that includes the router, which may be a mounted sub-application."""
    route: EntryRoute
    position: int
    """The index among that app's `include_router` calls for this router."""

    @property
    def server(self) -> Server:
        return self.route.server

    @property
    def inclusion(self) -> Inclusion:
        return list(inclusions(self.app, self.route))[self.position]

    def endpoint(self) -> MountedEndpoint:
        """Also declares the exposed routes, which need the app."""
        return MountedEndpoint(self.server, self.app, self.inclusion, frozenset(compile_path(self.path)[2]))

    def answers(self, path: str) -> bool:
        pattern, bare = compile_path(self.path)[0], unquote(path).rstrip("/")
        return any(pattern.match(spelling) for spelling in (bare, f"{bare}/"))


def _endpoints(app: Any, prefix: str = "") -> Iterator[Served]:
    for _ in range(_MAX_WRAPPERS):  # Unwrap any ASGI middleware around the whole app.
        if hasattr(app, "routes") or not hasattr(app, "app"):
            break
        app = app.app
    seen: list[int] = []
    for context in route_contexts(getattr(app, "routes", ())):
        route = context.original_route
        if isinstance(route, EntryRoute) and "POST" in (route.methods or ()):
            yield Served(f"{prefix}{context.path}", app, route, seen.count(id(route)))
            seen.append(id(route))
        elif isinstance(route, Mount):
            yield from _endpoints(route.app, f"{prefix}{context.path}")


def all_endpoints(app: ASGIApp) -> list[Served]:
    if found := list(_endpoints(app)):
        return found
    raise _bad_target("The app has no MCP endpoint. Add one with app.include_router(mcp).")


def choose_endpoint(app: ASGIApp, path: str | None) -> Served:
    """The endpoint that `--path` names, with or without values for its parameters, or else the only one."""
    found = all_endpoints(app)
    if path is None and len(found) == 1:
        return found[0]
    if path is not None:
        bare = path.partition("?")[0]
        for served in found:
            if served.path == bare or served.answers(bare):
                return served
    problem = "Choose an endpoint." if path is None else f"{path!r} is not an MCP endpoint."
    raise typer.BadParameter(f"{problem} The app has {', '.join(item.path for item in found)}.", param_hint="--path")


def request_path(served: Served, path: str | None) -> str:
    """Where to send requests, with any query."""
    path = served.path if path is None else path
    if "{" in path.partition("?")[0]:
        raise typer.BadParameter(f"Give {served.path} with a value for each parameter.", param_hint="--path")
    return path


def split_url(url: str, option: str) -> tuple[str, str]:
    """The URL's origin, and its path with any query."""
    with suppress(ValueError):
        parts = urlsplit(url)
        origin = f"{parts.scheme}://{parts.netloc}"
        is_plain = url.startswith(origin) and url.isprintable() and " " not in url and "@" not in origin
        if is_plain and parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return origin, url.removeprefix(origin).partition("#")[0]
    message = "Give a scheme and a host, without credentials, as in https://api.example.com."
    raise typer.BadParameter(message, param_hint=option)


def read_app(target: str, app_dir: Path, read: Callable[[ASGIApp], T], *, lifespan: bool = False) -> T:
    """Import the app and return `read(app)`. An invalid declaration ends the command with status 1."""

    def checked() -> T:
        try:
            return read(app)
        except (TypeError, ValueError) as mistake:
            say(f"error: {mistake}")
            raise typer.Exit(1) from None

    async def while_running() -> T:
        async with running(app):
            return checked()

    with stdout_reserved():
        app = load_app(target, app_dir)
        return asyncio.run(while_running()) if lifespan else checked()
