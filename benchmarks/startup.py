"""How long a server takes to start: with many tools, and with many exposed routes."""

import json
import time
from argparse import Namespace
from statistics import median

from .callers import expect, modern
from .connection import connect
from .job import Setup
from .report import Section, Target
from .servers import NAMES, python, serve

REPEATS = 3


async def _seconds_to_list(setup: Setup) -> float:
    """From the start of the process until a client has every page of `tools/list`."""
    began = time.perf_counter()
    async with serve(setup) as server, connect(server.port) as connection:
        caller, listed, params = await modern(connection), 0, {}
        while True:
            page, _ = await caller.request(0, "tools/list", params)
            listed += len(page["tools"])
            if not page.get("nextCursor"):
                expect(listed, setup.tools, 0)
                return time.perf_counter() - began
            params = {"cursor": page["nextCursor"]}


async def many_tools(options: Namespace) -> Section:
    sizes = options.tools * 5, options.tools * 50
    servers = [server for server in ("ours", "sdk") if server in options.servers]
    times = {(server, size): [] for server in servers for size in sizes}
    for _ in range(min(options.rounds, REPEATS)):
        for (server, size), found in times.items():
            found.append(await _seconds_to_list(Setup(server, tools=size)))
    section = Section(
        f"From start to the first list of {sizes[1]:,} tools", ["Server", "Tools", "Median, s", "Range, s"]
    )
    for (server, size), found in times.items():
        section.rows.append(
            [NAMES[server], f"{size:,}", f"{median(found):.1f}", f"{min(found):.1f} to {max(found):.1f}"]
        )
    few, many = (median(times["ours", size]) for size in sizes)
    growth = f"{many / few:.1f} times that of {sizes[0]:,}"
    section.targets.append(Target(section.title, "linear: at most 10 times", growth, many <= 10 * few))
    if "sdk" in servers:
        ratio = many / median(times["sdk", sizes[1]])
        section.targets.append(Target(section.title, "at most 0.70 times the SDK", f"{ratio:.2f} times", ratio <= 0.7))
    return section


async def many_routes(options: Namespace) -> Section:
    count, times = options.tools * 2, {"openapi": [], "expose": []}
    for _ in range(min(options.rounds, REPEATS)):
        for job, found in times.items():
            async with python("-m", f"{__package__}.apps.routes", job, str(count)) as process:
                found.append(json.loads(await process.stdout.readline()))
    section = Section(f"Exposing {count} routes", ["Work", "Median CPU, s", "Range, s"])
    for label, found in zip(("`app.openapi()`", "Exposing and listing them"), times.values(), strict=True):
        section.rows.append([label, f"{median(found):.2f}", f"{min(found):.2f} to {max(found):.2f}"])
    ratio = median(times["expose"]) / median(times["openapi"])
    section.targets.append(Target(section.title, "at most twice `app.openapi()`", f"{ratio:.2f} times", ratio <= 2))
    return section
