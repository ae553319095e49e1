"""Measure the server beside a plain FastAPI route, the official SDK and FastMCP. All load stays on loopback."""

import argparse
import asyncio
import shlex
import sys
import time
from collections.abc import Callable
from importlib.util import find_spec

import uvloop

from . import footprint, load, report, startup, steps, tasks
from .servers import PEERS, ROOT

PAGE, MANUAL = ROOT / "benchmarks" / "README.md", ROOT / "docs" / "performance.md"
CASES = {
    "call": load.call,
    "steps": steps.steps,
    "dependencies": load.dependencies,
    "exposed": load.exposed,
    "proxy": load.proxy,
    "list": load.listing,
    "scoped-list": load.scoped_listing,
    "progress": load.progress,
    "wait": load.wait,
    "long-wait": load.long_wait,
    "def": load.thread,
    "login": load.login,
    "catalog": load.catalog,
    "search": load.search,
    "script": load.script,
    "arguments": footprint.arguments,
    "results": footprint.results,
    "subscriptions": footprint.subscriptions,
    "start": startup.many_tools,
    "routes": startup.many_routes,
    "tasks": tasks.throughput,
    "import": footprint.imports,
}


def between(least: float, most: float) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not least <= (value := type(least)(text)) <= most:
            raise argparse.ArgumentTypeError(f"must be from {least} to {most}")
        return value

    return number


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks", description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("--cases", nargs="+", choices=CASES, default=list(CASES), metavar="CASE", help="what to measure")
    add("--peers", nargs="*", choices=PEERS, default=list(PEERS), help="whom to compare with")
    add("--rounds", type=between(1, 100), default=30, help="measured rounds of each server in a case")
    add("--seconds", type=between(0.01, 10), default=0.2, help="the length of a round")
    add("--connections", type=between(1, 64), default=16, help="requests in flight")
    add("--tools", type=between(10, 1000), default=100, help="tools registered")
    add("--kilobytes", type=between(1, 1500), default=1000, help="the smaller message; the larger is ten times that")
    add("--subscriptions", type=between(1, 10_000), default=5000, help="idle subscriptions")
    add("--tasks", type=between(1, 5000), default=320, help="tasks in a round")
    add("--task-workers", nargs="*", type=between(1, 8), default=[1, 2, 4], help="numbers of workers on PostgreSQL")
    add("--timeout", type=between(1, 3600), default=600, help="seconds that a case may take")
    add("--publish", action="store_true", help="write the figures into README.md and the manual")
    options = parser.parse_args()
    options.servers = ["route", "ours", *(peer for peer in PEERS if peer in options.peers)]
    if options.publish:
        if set(options.cases) != set(CASES) or set(options.peers) != set(PEERS):
            parser.error("--publish replaces all the figures, so it needs every case and both peers")
        for page in (PAGE, MANUAL):
            report.around_figures(page)  # A page without its markers fails now, not after the run.
    for peer in options.peers:
        if find_spec(package := report.PEER_PACKAGES[peer]) is None:
            parser.error(f"{package} is not installed. Use `make bench`, or leave it out with --peers")
    return options


async def run(options: argparse.Namespace) -> list[report.Section]:
    sections = []
    for name in (name for name in CASES if name in options.cases):
        print(f"{name}: ", end="", file=sys.stderr, flush=True)
        began = time.perf_counter()
        async with asyncio.timeout(options.timeout):
            sections.append(await CASES[name](options))
        print(f"{time.perf_counter() - began:.0f} s", file=sys.stderr)
    return sections


def main() -> None:
    options = parse_options()
    sections = uvloop.run(run(options))
    command = f"make bench ARGS={shlex.quote(' '.join(sys.argv[1:]))}" if sys.argv[1:] else "make bench"
    preamble = report.conditions(options.servers, command)
    print(preamble, report.details(sections), report.summary(sections), sep="\n\n")
    if options.publish:
        report.publish(PAGE, MANUAL, preamble, sections)


if __name__ == "__main__":
    main()
