"""The cases that measure CPU per request under steady load."""

from argparse import Namespace
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from statistics import median, quantiles
from tempfile import TemporaryDirectory

from . import callers, job
from .callers import Caller, Opener, expect, opener_for
from .job import Setup
from .login import logged_in
from .measure import Ask, Series, compare
from .report import Section, Target
from .servers import HOST, NAMES, PEERS, serve

ROUTE, OURS, SDK = NAMES["route"], NAMES["ours"], NAMES["sdk"]
STARTS = 3  # So that no figure rests on one process of each server.
DEPENDENCIES = {
    "bearer": ("`HTTPBearer` in an `async def`", 1.25),
    "header": ("a `Header()` parameter", 1.25),
    "session": ("`OAuth2PasswordBearer` and a `yield` session", 1.25),
    "thread": ("`OAuth2PasswordBearer` in a `def`", 1.25),
}
Entrants = Mapping[str, tuple[Setup, Opener]]


async def ask_quote(caller: Caller, number: int) -> None:
    expect(await caller.call(number, job.sample_order(number)), job.expected_quote(number), number)


async def ask_progress(caller: Caller, number: int) -> None:
    quote = await caller.call(number, job.sample_order(number), job.PROGRESS_EVENTS)
    expect(quote, job.expected_quote(number), number)


def ask_list(setup: Setup) -> Ask:
    names = sorted(name for name, scope in setup.catalog() if scope == job.GRANTED or not setup.scoped)

    async def ask(caller: Caller, number: int) -> None:
        result, _ = await caller.request(number, "tools/list", {})
        whole = [
            tool["name"]
            for tool in result["tools"]
            if "lines" in tool["inputSchema"]["properties"] and "total_cents" in tool["outputSchema"]["properties"]
        ]
        expect((sorted(whole), len(result["tools"])), (names, len(names)), number)

    return ask


def _entrants(options: Namespace, *, route: bool = True, **settings: object) -> Entrants:
    setups = [Setup(server, **{"tools": options.tools, **settings}) for server in options.servers]
    return {NAMES[each.server]: (each, opener_for(each.server)) for each in setups if route or each.server != "route"}


async def _compare(options: Namespace, entrants: Entrants, ask: Ask, crowd: int = 1) -> dict[str, Series]:
    """The rounds are shared among several starts, each with new processes."""
    starts, connections = min(options.rounds, STARTS), options.connections * crowd
    measured = {name: Series() for name in entrants}
    for _ in range(starts):
        part = await compare(
            entrants, ask, rounds=options.rounds // starts, seconds=options.seconds, connections=connections
        )
        for name, series in part.items():
            measured[name].extend(series)
    return measured


def _over_route(measure: str, own: Series, route: Series, most: float) -> Target:
    times = own.times(route)
    return Target(measure, f"at most {most:.2f} times the route", f"{times:.2f} times", times <= most)


def _section(title: str, measured: dict[str, Series], unit: str, bases: Mapping[str, str] = {}) -> Section:
    """A row's ratio is to the row that `bases` names for it, or else to the first."""
    header = ["Server", "CPU per request, µs", f"Times {unit}", "Requests/s", "p50, ms", "p99, ms"]
    section = Section(title, header)
    for name, series in measured.items():
        ratios = series.ratios(measured[bases.get(name, next(iter(measured)))])
        low, _, high = quantiles(ratios, method="inclusive") if len(ratios) > 1 else ratios * 3
        latencies = sorted(series.latencies)
        section.rows.append(
            [
                name,
                f"{median(series.cpu_per_request) * 1e6:,.0f}",
                f"{median(ratios):.2f} ({low:.2f} to {high:.2f})",
                f"{median(series.requests_per_second):,.0f}",
                *(f"{latencies[int(len(latencies) * share)] * 1e3:.1f}" for share in (0.5, 0.99)),
            ]
        )
    return section


def _bars(measured: dict[str, Series]) -> dict[str, float]:
    return {name: median(series.cpu_per_request) * 1e6 for name, series in measured.items()}


async def call(options: Namespace) -> Section:
    entrants = {**_entrants(options), NAMES["bare"]: (Setup("bare"), callers.bare)}
    for name, (setup, _) in _entrants(options, route=False).items():
        entrants[f"{name}, 2025"] = setup, callers.legacy
        if setup.server in PEERS:
            entrants[f"{name}, 2025, stateless"] = replace(setup, stateless=True), callers.legacy
    measured = await _compare(options, entrants, ask_quote)
    section = _section("`tools/call`", measured, "the route")
    section.bars = _bars(measured)
    for name, revision in ((OURS, "2026-07-28"), (f"{OURS}, 2025", "2025-11-25")):
        section.targets.append(_over_route(f"`tools/call`, {revision}", measured[name], measured[ROUTE], 1.25))
    return section


async def dependencies(options: Namespace) -> Section:
    entrants, bases = {}, {}
    for kind, (label, _) in DEPENDENCIES.items():
        for server in ("route", "ours"):
            setup = Setup(server, tools=options.tools, dependency=kind)
            entrants[f"{NAMES[server]}, {label}"] = setup, opener_for(server)
            bases[f"{NAMES[server]}, {label}"] = f"{ROUTE}, {label}"
    measured = await _compare(options, entrants, ask_quote)
    section = _section("`tools/call`, by kind of dependency", measured, "the route", bases)
    for label, most in DEPENDENCIES.values():
        own, route = measured[f"{OURS}, {label}"], measured[f"{ROUTE}, {label}"]
        section.targets.append(_over_route(f"A call with {label}", own, route, most))
    return section


async def exposed(options: Namespace) -> Section:
    entrants = {name: each for name, each in _entrants(options, exposed=True).items() if name != SDK}
    if "fastmcp" in options.peers:
        entrants["fastapi-mcp, 2025"] = Setup("fastapi_mcp"), partial(callers.legacy, kind=callers.TextCaller)
    measured = await _compare(options, entrants, ask_quote)
    section = _section("An exposed route", measured, "the route")
    section.bars = _bars(measured)
    section.targets.append(_over_route(section.title, measured[OURS], measured[ROUTE], 2.2))
    if peers := measured.keys() - {ROUTE, OURS}:
        times = max(measured[OURS].times(measured[peer]) for peer in peers)
        goal = "cheaper than FastMCP's and fastapi-mcp's"
        section.targets.append(Target(section.title, goal, f"{times:.2f} times the cheaper", times < 1))
    return section


async def proxy(options: Namespace) -> Section:
    async with serve(Setup("ours", tools=options.tools)) as upstream:
        url = f"http://{HOST}:{upstream.port}/mcp"
        entrants = {name: each for name, each in _entrants(options, route=False, upstream=url).items() if name != SDK}
        if "fastmcp" in options.peers:
            entrants["FastMCP, one shared client"] = Setup("fastmcp", upstream=url, shares_client=True), callers.modern
        measured = await _compare(options, entrants, ask_quote)
    section = _section("A call through a proxy", measured, "ours")
    if peers := measured.keys() - {OURS}:
        times = max(measured[OURS].times(measured[peer]) for peer in peers)
        section.targets.append(
            Target(section.title, "cheaper than FastMCP's", f"{times:.2f} times its cheaper", times < 1)
        )
    return section


async def _listing(options: Namespace, title: str, least: int, *, scoped: bool) -> Section:
    ask = ask_list(Setup("ours", tools=options.tools, scoped=scoped))
    measured = await _compare(options, _entrants(options, route=False, scoped=scoped), ask)
    section = _section(title, measured, "ours")
    section.bars = _bars(measured)
    if SDK in measured:
        times = measured[SDK].times(measured[OURS])
        goal = f"at least {least} times cheaper than the SDK"
        section.targets.append(Target(title, goal, f"{times:.1f} times", times >= least))
    return section


async def listing(options: Namespace) -> Section:
    return await _listing(options, f"`tools/list`, {options.tools} tools", 30, scoped=False)


async def scoped_listing(options: Namespace) -> Section:
    return await _listing(options, "`tools/list`, filtered by scope", 10, scoped=True)


def _against_peers(title: str, measured: dict[str, Series]) -> Section:
    section = _section(title, measured, "the route" if ROUTE in measured else "ours")
    if all(NAMES[peer] in measured for peer in PEERS):
        times = max(measured[OURS].times(measured[NAMES[peer]]) for peer in PEERS)
        section.targets.append(Target(title, "cheaper than both peers", f"{times:.2f} times the cheaper", times < 1))
    return section


async def progress(options: Namespace) -> Section:
    measured = await _compare(options, _entrants(options, route=False, handler="progress"), ask_progress)
    return _against_peers("A call with ten progress events", measured)


async def wait(options: Namespace) -> Section:
    # With few connections the server would mostly sleep, and the cost of waking would hide that of the call.
    measured = await _compare(options, _entrants(options, handler="wait"), ask_quote, crowd=4)
    section = _against_peers("A call that awaits 50 ms", measured)
    section.targets.append(_over_route(section.title, measured[OURS], measured[ROUTE], 1.25))
    return section


async def long_wait(options: Namespace) -> Section:
    setups = [Setup(server, "long_wait", options.tools) for server in ("route", "ours")]
    entrants = {NAMES[setup.server]: (setup, opener_for(setup.server)) for setup in setups}
    return _section("A call that awaits 150 ms", await _compare(options, entrants, ask_quote, crowd=4), "the route")


async def thread(options: Namespace) -> Section:
    measured = await _compare(options, _entrants(options, handler="thread"), ask_quote)
    section = _section("A `def` handler", measured, "the route")
    if SDK in measured:
        times = measured[OURS].times(measured[SDK])
        section.targets.append(Target(section.title, "at most 0.80 times the SDK", f"{times:.2f} times", times <= 0.8))
    return section


async def login(options: Namespace) -> Section:
    plain, checked = Setup("ours", tools=options.tools), f"{OURS}, with `login.bearer` on SQLite"
    with TemporaryDirectory(prefix="benchmark-") as directory:
        with_login = replace(plain, login_store=f"sqlite:///{directory}/logins.db")
        measured = await _compare(options, {OURS: (plain, callers.modern), checked: (with_login, logged_in)}, ask_quote)
    section = _section("A call with a token from a login", measured, "a plain call")
    times = measured[checked].times(measured[OURS])
    section.targets.append(Target(section.title, "at most 1.50 times a plain call", f"{times:.2f} times", times <= 1.5))
    return section


async def catalog(options: Namespace) -> Section:
    few, many = options.tools // 10, options.tools * 10
    entrants, bases = {}, {}
    for name, (setup, opener) in _entrants(options, route=False).items():
        for tools in (few, many):
            entrants[f"{name}, {tools:,} tools"] = replace(setup, tools=tools), opener
            bases[f"{name}, {tools:,} tools"] = f"{name}, {few:,} tools"
    measured = await _compare(options, entrants, ask_quote)
    section = _section(f"A call among {many:,} tools", measured, f"that with {few}", bases)
    times = measured[f"{OURS}, {many:,} tools"].times(measured[f"{OURS}, {few:,} tools"])
    goal = f"at most 1.10 times the cost with {few}"
    section.targets.append(Target(section.title, goal, f"{times:.2f} times", times <= 1.1))
    return section


async def search(options: Namespace) -> Section:
    setup = Setup("ours", handler="search", tools=options.tools * 50)

    async def ask(caller: Caller, number: int) -> None:
        verb, area, thing, _ = job.operation(number * 7 % (setup.tools - 1))[0].split("_")
        arguments = {"query": f"{verb} a customer's {thing} in {area}"}
        result, _ = await caller.request(number, "tools/call", {"name": "search_tools", "arguments": arguments})
        expect(result["structuredContent"]["tools"][0]["name"].split("_")[:3], [verb, area, thing], number)

    entrants = {OURS: (setup, callers.modern)}
    measured = await compare(entrants, ask, rounds=options.rounds, seconds=options.seconds, connections=1)
    section = _section(f"A search of {setup.tools:,} tools", measured, "ours")
    milliseconds = median(measured[OURS].latencies) * 1e3
    section.targets.append(Target(section.title, "under 10 ms", f"{milliseconds:.1f} ms", milliseconds < 10))
    return section


async def script(options: Namespace) -> Section:
    """A script's figure includes its interpreter's process, from start to end, and is divided by its calls."""
    setup, calls = Setup("ours", handler="script", tools=options.tools), options.tools * 5
    in_script = f"{OURS}, in a script of {calls} calls"

    async def ask(caller: Caller, number: int) -> None:
        code = f"for _ in range({calls}):\n    quote = await call('job', {job.sample_order(number)})\nquote"
        result, _ = await caller.request(number, "tools/call", {"name": "run_script", "arguments": {"code": code}})
        expected = {"result": job.expected_quote(number), "writes": f"job ({calls} times)"}
        expect(result.get("structuredContent"), expected, number)

    settings = {"rounds": max(1, options.rounds // 6), "seconds": options.seconds, "connections": options.connections}
    measured = await compare({OURS: (setup, callers.modern)}, ask_quote, **settings)
    measured |= await compare({in_script: (setup, callers.modern)}, ask, **settings)
    series = measured[in_script]
    series.cpu_per_request = [cpu / calls for cpu in series.cpu_per_request]
    series.requests_per_second = [rate * calls for rate in series.requests_per_second]
    series.latencies = [latency / calls for latency in series.latencies]
    section, times = _section("A call in a script", measured, "a call over HTTP"), series.times(measured[OURS])
    section.targets.append(Target(section.title, "cheaper than over HTTP", f"{times:.2f} times", times < 1))
    return section
