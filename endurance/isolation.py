"""One caller tries to crowd out the others, to make the server work hard, and to have a confirmed call run twice."""

import asyncio
import json
import resource
import time
import tracemalloc
from argparse import ArgumentParser, Namespace
from collections import Counter
from collections.abc import AsyncIterator, Awaitable
from contextlib import ExitStack, asynccontextmanager
from typing import Any

from fastapi_mcp_server import Limits
from fastapi_mcp_server.client import McpClientError
from tests.support.databases import postgres_server, redis_server
from tests.support.floods import flooding
from tests.support.servers import serve_in_process

from .control import Subject
from .repeats import REPEATS, check_repeats
from .report import Report, tally
from .wire import HANDSHAKE, STATELESS, Caller, text_of

PATIENCE = 10  # Seconds. What this waits for would otherwise wait until the gate opens.
CROWD = 20


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("--payments", type=int, default=25, help=f"for each client and backend; sent {REPEATS} times")


def run(options: Namespace, report: Report) -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 2048), hard))
    with redis_server() as redis, postgres_server() as postgres, ExitStack() as stack:
        settings = {
            "ENDURANCE_REDIS": redis.url,
            "ENDURANCE_POSTGRES": postgres.url,
        }
        servers = [serve_in_process("endurance.isolation_subject:app", env=settings) for _ in range(2)]
        workers = [Subject(stack.enter_context(server), faults=False) for server in servers]
        asyncio.run(Isolation(workers, report).run(options.payments))


class Isolation:
    def __init__(self, workers: list[Subject], report: Report) -> None:
        self.workers, self.subject, self.report = workers, workers[0], report

    def caller(self, name: str, version: str = STATELESS) -> Caller:
        return Caller(self.subject.port, "/mcp", name, version, Counter())

    async def reply(self, caller: Caller, method: str, params: dict[str, Any]) -> dict[str, Any]:
        try:
            return (await (await caller.request(method, params)).all())[-1]
        finally:
            caller.hang_up()

    async def call(self, name: str, tool: str, **arguments: Any) -> str:
        caller = self.caller(name)
        return text_of(await self.reply(caller, "tools/call", caller.tool(tool, **arguments)))

    async def post(self, body: bytes, **headers: str) -> int:
        caller = self.caller("mallory", "2025-03-26")
        try:
            await caller.main.write("POST", "/mcp", {**caller.headers, **headers}, body)
            await (response := await caller.main.response()).all()
            return response.status
        finally:
            caller.hang_up()

    async def until(self, name: str, count: int) -> None:
        async with asyncio.timeout(60):
            while (await self.subject.ask("/vitals"))[name] != count:  # noqa: ASYNC110
                await asyncio.sleep(0.05)

    async def served_soon(self, claim: str, work: Awaitable[str], expected: str) -> None:
        began = time.monotonic()
        done, _ = await asyncio.wait([task := asyncio.ensure_future(work)], timeout=PATIENCE)
        self.report.check(claim, done and task.result() == expected, f"{time.monotonic() - began:.2f} s")

    @asynccontextmanager
    async def crowding(self, tool: str, count: int, name: str, expected: int) -> AsyncIterator[None]:
        """One caller starts calls that cannot end, and hangs up. In this revision that cancels nothing."""
        await self.subject.ask("/gate?is_open=false")
        callers = [self.caller("mallory", HANDSHAKE) for _ in range(count)]
        try:
            for caller in callers:
                await caller.write("tools/call", caller.tool(tool))
            await self.until(name, expected)
            for caller in callers:
                caller.hang_up()
            yield
        finally:
            await self.subject.ask("/gate?is_open=true")
        await self.until("running", 0)

    async def fairness(self) -> None:
        limits = Limits()
        async with self.crowding("stuck", 1400, "waiting", limits.max_waiting_calls):
            running = (await self.subject.ask("/vitals"))["running"]
            self.report.check("a lone caller gets nearly every slot", running > 0.9 * limits.max_running_calls, running)
            await self.served_soon("another caller is served past a full queue", self.call("ada", "size"), "0")
        async with self.crowding("slow_route", 120, "running", 120):
            await self.served_soon("slow exposed routes leave threads for def auth", self.call("ada", "size"), "0")
            await self.served_soon("and for a def route", self.subject.ask("/def_route"), "served")

    async def costs_little(self, claim: str, work: list[Awaitable[Any]], expected: Any, cpu: float, mib: int) -> None:
        """`cpu` bounds the server's seconds for all of the work, and `mib` how far its peak memory rises."""
        before = await self.subject.ask("/vitals")
        seen = Counter(str(outcome) for outcome in await asyncio.gather(*work))
        after = await self.subject.ask("/vitals")
        spent, grown = after["cpu"] - before["cpu"], (after["peak"] - before["peak"]) / 1024
        holds = all(str(expected) in outcome for outcome in seen) and spent < cpu and grown < mib
        self.report.check(claim, holds, f"{tally(seen)[:60]!r}, {spent:.2f} s of CPU, peak +{grown:.0f} MiB")

    async def costs(self) -> None:
        def message(method: str, **params: Any) -> dict[str, Any]:
            return {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}

        reads = [message("resources/read", uri="records://" + "\U0001f600" * 8000)] * Limits().max_batch_size
        await self.costs_little("a batch of long URIs", [self.post(json.dumps(reads).encode())], 200, 1, 20)
        look_up = self.call("mallory", "look_up", tenant="a" * 2_000_000)
        await self.costs_little("a long path for an exposed route", [look_up], "characters at most", 0.5, 40)
        for size in (1_500_000, 15_000_000):
            body = json.dumps(message("ping", lists=[[]] * (size // 4))).encode()
            posts = [self.post(body, authorization="none") for _ in range(CROWD)]
            await self.costs_little(f"{CROWD} bodies of {size / 1e6:g} MB without a token", posts, 401, 1, 20)
        where: dict[str, Any] = {"field": 1}
        for _ in range(20):
            where = {"op": "or", "args": [where]}
        search = self.call("mallory", "search", where=where)
        await self.costs_little("a recursive union of 20 levels", [search], "nest too deeply", 0.2, 20)
        body = json.dumps(message("tools/call", name="size", arguments={"mark": "", "text": "a" * 15_000_000})).encode()
        posts = [self.post(body) for _ in range(2 * CROWD)]
        await self.costs_little(f"{2 * CROWD} bodies of 15 MB with a token", posts, 200, 15, 300)

    async def flooded_client(self) -> None:
        async def answer(question: object) -> None:
            await asyncio.sleep(0.05)

        for flood in ("line", "questions", "pings"):
            async with flooding(on_question=answer) as client:
                tracemalloc.start()
                began, outcome = time.monotonic(), "no error"
                try:
                    await asyncio.wait_for(client.call_tool(flood, timeout=2), 30)
                except (McpClientError, TimeoutError) as error:
                    outcome = type(error).__name__
                spent, peak = time.monotonic() - began, tracemalloc.get_traced_memory()[1] / 2**20
                tracemalloc.stop()
            holds = outcome.startswith("Mcp") and spent < 6 and peak < 64
            self.report.check(f"the client ends a flood ({flood})", holds, f"{outcome}, {spent:.1f} s, {peak:.0f} MiB")

    async def run(self, payments: int) -> None:
        await self.call("ada", "size")
        await self.costs()  # First, while the peak memory is still that of an idle server.
        await self.fairness()
        await check_repeats(self.workers, payments, self.report)
        await self.flooded_client()
        self.report.check("no traceback is logged", all("Traceback" not in w.process.log for w in self.workers))
