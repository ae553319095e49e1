"""Starting the subject, and looking inside it."""

import asyncio
import json
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

from tests.support.servers import ServerProcess, serve_in_process

from .report import Report
from .wire import HANDSHAKE, Caller, Connection

Vitals = dict[str, int]

_HELD = {
    "calls": "call or stream",
    "tasks": "asyncio task",
    "busy_threads": "busy thread",
    "connections": "database connection",
    "descriptors": "socket or file",
}


class Subject:
    def __init__(self, process: ServerProcess, faults: bool) -> None:
        self.process, self.faults = process, faults
        self.port = urlsplit(process.url).port

    async def ask(self, path: str) -> Any:
        connection = Connection(self.port)
        try:
            async with asyncio.timeout(60):
                return await connection.ask(path)
        finally:
            connection.hang_up()

    async def leak(self) -> None:
        """Leave one of everything behind, for `--faults`."""
        await self.ask("/leak")
        caller = Caller(self.port, "/header_auth", "leaker", HANDSHAKE, Counter())
        await caller.call("hang")
        caller.hang_up()  # In this revision that cancels nothing.

    async def at_rest(self, baseline: Vitals) -> Vitals:
        """The vitals once all that the callers began has ended, or when it has had time enough."""
        deadline = time.monotonic() + (1 if self.faults else 30)
        while time.monotonic() < deadline:
            vitals = await self.ask("/vitals")
            if all(vitals[name] <= baseline[name] for name in _HELD):
                break
            await asyncio.sleep(0.05)
        return await self.ask("/vitals?collect=true")

    def check_nothing_is_left(self, report: Report, baseline: Vitals, last: Vitals) -> None:
        for name, thing in _HELD.items():
            report.check(f"no {thing} is left", last[name] <= baseline[name], f"{baseline[name]}, then {last[name]}")
        kept = last["requests"] - baseline["requests"]
        report.check("no request stays in memory", kept <= 0, f"{kept} kept")
        _, found, rest = self.process.log.partition("Traceback")
        report.check("no traceback is logged", not found, rest[:3000] if not self.faults else "")


@contextmanager
def start(limits: dict[str, float], faults: bool, **settings: Any) -> Iterator[Subject]:
    environment = {"ENDURANCE_SETTINGS": json.dumps({"limits": limits, "faults": faults, **settings})}
    options = ["--timeout-keep-alive", "600", "--timeout-graceful-shutdown", "2"]
    with serve_in_process("endurance.subject:app", *options, env=environment) as process:
        yield Subject(process, faults)
