"""How much Python one warm request runs. Unlike CPU time, these counts are the same in every run."""

import sys
from argparse import Namespace
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from types import CodeType, FrameType
from typing import Any

from pydantic_core import to_json
from starlette.types import ASGIApp, Message

import fastapi_mcp_server

from . import callers
from .connection import Response, request_fields
from .job import Setup
from .load import ask_quote
from .report import Section
from .servers import HOST, NAMES

PACKAGE = str(Path(fastapi_mcp_server.__file__).parent)
WARM_UP = 20
ENTRANTS = {
    NAMES["route"]: (Setup("route"), callers.route),
    NAMES["bare"]: (Setup("bare"), callers.bare),
    NAMES["ours"]: (Setup("ours"), callers.modern),
    f"{NAMES['ours']}, 2025": (Setup("ours"), callers.legacy),
    f"{NAMES['ours']}, an exposed route": (Setup("ours", exposed=True), callers.modern),
}


class Counts:
    def __init__(self) -> None:
        self.bytecodes: Counter[CodeType] = Counter()
        self.calls = 0
        """Each start or resumption of a Python function."""

    @contextmanager
    def counting(self) -> Iterator[None]:
        def trace(frame: FrameType, event: str, _: Any) -> Any:
            frame.f_trace_opcodes = True
            self.calls += event == "call"
            self.bytecodes[frame.f_code] += event == "opcode"
            return trace

        before = sys.gettrace()
        sys.settrace(trace)
        try:
            yield
        finally:
            sys.settrace(before)


class Direct:
    """Stands in for a connection, and calls the app itself. So no server's work is counted."""

    def __init__(self, app: ASGIApp) -> None:
        self.app, self.counts = app, Counts()

    def post(self, path: str, body: Any, headers: Mapping[str, str]) -> Response:
        content = to_json(body)
        fields = {**request_fields(80), "Content-Length": str(len(content)), **headers}
        scope = {"type": "http", "method": "POST", "scheme": "http", "path": path, "query_string": b""}
        scope |= {"server": (HOST, 80), "client": (HOST, 1), "root_path": "", "http_version": "1.1"}
        scope["asgi"] = {"version": "3.0", "spec_version": "2.4"}
        scope["headers"] = [(name.lower().encode(), value.encode()) for name, value in fields.items()]
        return _DirectResponse(self, scope, content)


class _DirectResponse(Response):
    def __init__(self, connection: Direct, scope: dict[str, Any], content: bytes) -> None:
        super().__init__(None)
        self._connection, self._scope, self._content = connection, scope, content

    async def _receive(self) -> None:
        sent: list[Message] = []
        request = {"type": "http.request", "body": self._content}

        async def receive() -> Message:
            return request

        async def send(message: Message) -> None:
            sent.append(message)

        counts = self._connection.counts = Counts()
        with counts.counting():
            await self._connection.app(self._scope, receive, send)
        self.status = sent[0]["status"]
        for name, value in sent[0]["headers"]:
            self.on_header(name, value)
        self.on_body(b"".join(message["body"] for message in sent[1:]))
        self.on_message_complete()


async def count(setup: Setup, opener: callers.Opener) -> Counts:
    app = import_module(f".apps.{setup.server}", __package__).build(setup)
    async with app.router.lifespan_context(app):
        caller = await opener(connection := Direct(app))
        for number in range(WARM_UP):
            await ask_quote(caller, number)
    return connection.counts


async def steps(options: Namespace) -> Section:
    section = Section("Python run by one warm call", ["Server", "Bytecodes", "In the package", "Its files", "Calls"])
    for name, (setup, opener) in ENTRANTS.items():
        counts = await count(setup, opener)
        own = {code: number for code, number in counts.bytecodes.items() if code.co_filename.startswith(PACKAGE)}
        figures = counts.bytecodes.total(), sum(own.values()), len({code.co_filename for code in own}), counts.calls
        section.rows.append([name, *(f"{figure:,}" for figure in figures)])
    return section
