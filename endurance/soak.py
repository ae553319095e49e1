"""Mixed requests from callers who also hang up, cancel, stall and leave questions open. Nothing may pile up."""

import asyncio
import random
from argparse import ArgumentParser, Namespace
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack

from tests.support.databases import pgbouncer, postgres_server, redis_server

from . import control
from .report import Report, add_faults, tally
from .visits import ANSWER_TIMEOUT, VISITS, WRITE_TIMEOUT, Misdelivered
from .wire import HANDSHAKE, STATELESS, Caller

CALLERS = 32
VISIT_TIMEOUT = 45
MAX_PROBLEMS = 100
MAX_THREADS = 1 + 40 + 4 * CALLERS  # The loop, FastAPI's pool, and idle workers for each caller's overlapping calls.
# Growth after the first lap. Caches are still filling then, and allocators keep what a peak made them take.
SPARE_BLOCKS, BLOCKS_PER_REQUEST, SPARE_RSS = 10_000, 0.02, 40 * 2**20


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("--requests", type=int, default=200_000)
    parser.add_argument("--laps", type=int, default=10, help="the server is measured at rest after each")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--workers", type=int, default=1, help="answers and cancels go to another than the call")
    parser.add_argument("--backend", choices=["postgres", "pgbouncer", "redis"], help="default: no setting")
    add_faults(parser)


def run(options: Namespace, report: Report) -> None:
    if options.laps < 2:
        raise SystemExit("--laps must be at least 2: growth is measured from the end of the first.")
    limits = {"answer_timeout": ANSWER_TIMEOUT, "write_timeout": WRITE_TIMEOUT, "keep_alive": 1}
    with ExitStack() as stack:
        url = options.backend and _start_backend(options.backend, stack)
        workers = [control.start(limits, options.faults, backend=url) for _ in range(options.workers)]
        asyncio.run(Soak([stack.enter_context(worker) for worker in workers], options).run(report))


def _start_backend(name: str, stack: ExitStack) -> str:
    server = stack.enter_context(redis_server() if name == "redis" else postgres_server())
    return (stack.enter_context(pgbouncer(server)) if name == "pgbouncer" else server).url


class Soak:
    def __init__(self, workers: list[control.Subject], options: Namespace) -> None:
        self.workers, self.options = workers, options
        self.random = random.Random(options.seed)
        self.sent, self.done, self.misdelivered, self.unexpected = Counter(), Counter(), Counter(), Counter()

    def plan(self, until: int) -> Iterator[str]:
        """Every kind of visit once, so that a short run has them all, and then the mix."""
        names, weights = list(VISITS), [weight for weight, _ in VISITS.values()]
        yield from reversed(names)
        while self.sent.total() < until and self.misdelivered.total() + self.unexpected.total() < MAX_PROBLEMS:
            yield self.random.choices(names, weights)[0]

    async def visit(self, caller: Caller, plan: Iterator[str]) -> None:
        await caller.initialize()
        for name in plan:
            try:
                async with asyncio.timeout(VISIT_TIMEOUT):
                    outcome = await VISITS[name][1](caller)
                self.done[outcome or name] += 1
            except Exception as error:
                problems = self.misdelivered if isinstance(error, Misdelivered) else self.unexpected
                problems[f"{name} ({caller.version}): {error!r}"] += 1
                caller.hang_up()
        if caller.version == HANDSHAKE:
            await (await caller.aside("DELETE")).all()
        caller.hang_up()

    async def run(self, report: Report) -> None:
        ports, callers = [worker.port for worker in self.workers], []
        for number in range(CALLERS):
            port, side_port = (ports[(number // 2 + step) % len(ports)] for step in (0, 1))
            version = (HANDSHAKE, STATELESS)[number % 2]
            callers.append(Caller(port, "/header_auth", f"caller{number}", version, self.sent, side_port))
        vitals_of = {worker: [await worker.ask("/vitals?collect=true")] for worker in self.workers}
        report.row("Requests", "Resident memory", "Python's allocated blocks", "asyncio tasks", "Threads")
        for lap in range(1, self.options.laps + 1):
            until = self.options.requests * lap // self.options.laps
            plans = {version: self.plan(until) for version in (HANDSHAKE, STATELESS)}
            await asyncio.gather(*(self.visit(caller, plans[caller.version]) for caller in callers))
            for worker, history in vitals_of.items():
                if worker.faults and lap == self.options.laps:
                    await worker.leak()
                history.append(vitals := await worker.at_rest(history[0]))
                resident = f"{vitals['rss'] / 2**20:.1f} MiB"
                report.row(self.sent.total(), resident, vitals["blocks"], vitals["tasks"], vitals["threads"])
        report.note(tally(self.sent))
        report.note(tally(self.done))
        report.check("no reply goes to the wrong caller", not self.misdelivered, tally(self.misdelivered, 3))
        report.check("every reply is the expected one", not self.unexpected, tally(self.unexpected, 3))
        for worker, (baseline, *laps) in vitals_of.items():
            self.check_growth(report, laps)
            worker.check_nothing_is_left(report, baseline, laps[-1])

    def check_growth(self, report: Report, laps: list[control.Vitals]) -> None:
        blocks, rss = (laps[-1][name] - laps[0][name] for name in ("blocks", "rss"))
        allowed = SPARE_BLOCKS + BLOCKS_PER_REQUEST * self.sent.total()
        report.check("Python's heap is flat", blocks <= allowed, f"{blocks:+,} blocks, of {allowed:,.0f} allowed")
        report.check(
            "resident memory is flat", rss <= SPARE_RSS, f"{rss / 2**20:+.1f} MiB, of {SPARE_RSS >> 20} allowed"
        )
        threads = max(vitals["threads"] for vitals in laps)
        report.check("idle threads do not pile up", threads <= MAX_THREADS, f"at most {threads}")
