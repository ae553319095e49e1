"""The same few tools from each source: a function, an exposed route, an OpenAPI operation and an included server.

The functions below are all four. `Bench.reached` records what they really got, on whichever side of a socket they ran.
"""

import asyncio
from contextlib import contextmanager
from typing import Annotated

import pytest
from fastapi import Body, FastAPI, HTTPException
from pydantic import BaseModel

from fastapi_mcp_server import McpRouter
from fastapi_mcp_server.client import McpServerConfig
from fastapi_mcp_server.testing import AsyncMcpTestClient
from tests.support.callers import who
from tests.support.servers import serve_in_thread

SOURCES = ["function", "route", "openapi", "server"]
NOTE = {"folder": "home", "text": "Buy tea"}
"""The least that `save` takes."""
SAVED = {**NOTE, "copies": 1, "color": "red"}
"""What `save` then gets, and returns."""


class Note(BaseModel):
    folder: str
    text: str
    copies: int
    color: str


class Rows(BaseModel):
    rows: list[str]


async def save(
    folder: str, text: Annotated[str, Body()], copies: Annotated[int, Body()] = 1, color: str = "red"
) -> Note:
    """Save a note in a folder."""
    note = Note(folder=folder, text=text, copies=copies, color=color)
    Bench.current.reached.append(note.model_dump())
    return note


async def report(size: int = 2) -> Rows:
    """Print the yearly report."""
    Bench.current.reached.append({"size": size})
    return Rows(rows=[f"row {number}" for number in range(size)])


async def refuse() -> Note:
    """Always fail."""
    Bench.current.reached.append("refuse")
    raise HTTPException(409, "The folder is locked.")


async def hang() -> None:
    """Run until the test ends."""
    bench = Bench.current
    bench.reached.append("hang")
    while Bench.current is bench:  # noqa: ASYNC110  It changes in another thread.
        await asyncio.sleep(0.005)


ROUTES = {
    save: ("POST", "/folders/{folder}/notes"),
    report: ("GET", "/report"),
    refuse: ("POST", "/refuse"),
    hang: ("POST", "/hang"),
}


def add_route(app, function):
    method, path = ROUTES[function]
    app.add_api_route(path, function, methods=[method], operation_id=function.__name__)


@contextmanager
def other_service():
    """One app that is both the OpenAPI service and the included server. Yields its URL and its OpenAPI document."""
    app, mcp = FastAPI(), McpRouter()
    for function, (method, _) in ROUTES.items():
        add_route(app, function)
        mcp.add_tool(function, read_only=method == "GET")
    app.include_router(mcp, include_in_schema=False)
    with serve_in_thread(app) as url:
        yield url, app.openapi()


class Bench:
    """A router that gets its tools from one source. Callers say who they are in the headers `user` and `scopes`."""

    current = None

    def __init__(self, source, service):
        self.source, self.service = source, service
        self.reached, self.records = [], []
        self.has_result_limit = source in ("route", "openapi")
        self.added = ["read_result"] if self.has_result_limit else []
        """The tools that the router lists after those that are offered."""
        self.configure()

    def configure(self, *, app=None, **options):
        """Start again, with a router that has these options."""
        self.app, self.mcp = app or FastAPI(), McpRouter(**{"auth": who, **options})
        self.app.include_router(self.mcp)

        @self.mcp.on_call_finish
        def record(context, record):
            if record.method == "tools/call":
                self.records.append((record.target, record.outcome))

    def offer(self, function, **options):
        name = function.__name__
        if self.source == "function":
            self.mcp.add_tool(function, **{"read_only": ROUTES[function][0] == "GET", **options})
        elif self.source == "route":
            add_route(self.app, function)
            self.mcp.expose(function, **options)
        elif self.source == "openapi":
            url, document = self.service
            self.mcp.expose_openapi(
                document, base_url=url, where=lambda route: route.operation_id == name, options=lambda route: options
            )
        else:
            config = McpServerConfig(id=name, url=f"{self.service[0]}/mcp", enabled_tools=[name])
            self.mcp.include_server(config, prefix="", options=lambda tool: options)

    def connect(self, **options):
        return AsyncMcpTestClient(self.app, **{"timeout": 30, **options})


async def listed(client):
    """The caller's tools, by name."""
    return {tool["name"]: tool for tool in await client.list_tools()}


def only(*sources):
    """Marks a test that has the `bench` fixture to run with these sources alone."""
    return pytest.mark.parametrize("bench", sources, indirect=True)
