"""The figures as Markdown, and their places in the README and the manual."""

import os
import platform
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import date
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

import psutil

from .chart import chart

BEGIN, END = "<!-- figures: begin -->", "<!-- figures: end -->"
_PACKAGES = ("fastapi-mcp-server", "fastapi", "starlette", "pydantic", "uvicorn", "uvloop", "httptools")
PEER_PACKAGES = {"sdk": "mcp", "fastmcp": "fastmcp"}


class Target(NamedTuple):
    measure: str
    goal: str
    found: str
    reached: bool


@dataclass
class Section:
    """The outcome of one case."""

    title: str
    header: list[str]
    rows: list[list[str]] = field(default_factory=list)
    targets: list[Target] = field(default_factory=list)
    bars: dict[str, float] = field(default_factory=dict)
    """Microseconds of CPU by server, if the case is in the chart."""


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    models = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(models, platform.machine())


def conditions(servers: Iterable[str], command: str) -> str:
    packages = [*_PACKAGES, *(PEER_PACKAGES[server] for server in servers if server in PEER_PACKAGES)]
    return (
        f"Measured on {date.today()} with `{command}`.\n\n"
        f"- Hardware: {_processor()}, {os.cpu_count()} CPUs, {psutil.virtual_memory().total / 2**30:.0f} GiB.\n"
        f"- Software: {platform.system()} {platform.machine()}, Python {platform.python_version()}, "
        f"{', '.join(f'{name} {version(name)}' for name in packages)}."
    )


def _table(header: Sequence[str], rows: Sequence[Sequence[str]], *, figures: bool) -> str:
    """Padded, so that it can be read in a terminal too."""
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    right = [figures and place > 0 for place in range(len(header))]
    rule = [":".rjust(width, "-") if flush else "-" * width for width, flush in zip(widths, right, strict=True)]

    def line(row: Sequence[str]) -> str:
        cells = zip(row, widths, right, strict=True)
        return f"| {' | '.join(cell.rjust(width) if flush else cell.ljust(width) for cell, width, flush in cells)} |"

    return "\n".join(map(line, [header, rule, *rows]))


def details(sections: Sequence[Section]) -> str:
    return "\n\n".join(f"### {each.title}\n\n{_table(each.header, each.rows, figures=True)}" for each in sections)


def summary(sections: Sequence[Section]) -> str:
    rows = [[*target[:3], "yes" if target.reached else "**no**"] for each in sections for target in each.targets]
    return f"### Targets\n\n{_table(['Measure', 'Target', 'Measured', 'Reached'], rows, figures=False)}"


def around_figures(page: Path) -> tuple[str, str]:
    before, _, rest = page.read_text(encoding="utf-8").partition(BEGIN)
    _, found, after = rest.partition(END)
    if not found:
        raise ValueError(f"{page} needs the line {BEGIN}, and later {END}.")
    return before, after


def _replace_figures(page: Path, *parts: str) -> None:
    before, after = around_figures(page)
    page.write_text(before + "\n\n".join([BEGIN, *parts, END]) + after, encoding="utf-8")


def publish(page: Path, manual: Path, preamble: str, sections: Sequence[Section]) -> None:
    """All figures go to `page`. The manual gets one table, of those in the chart."""
    groups = {each.title: each.bars for each in sections if each.bars}
    servers = dict.fromkeys(name for bars in groups.values() for name in bars if "2025" not in name)
    rows = [[name, *(f"{bars[name]:,.0f}" if name in bars else "" for bars in groups.values())] for name in servers]
    image = "![Server CPU per request, as in the tables below](chart.svg)"
    _replace_figures(page, preamble, image, summary(sections), details(sections))
    _replace_figures(manual, _table(["CPU per request, µs", *groups], rows, figures=True))
    titled = {title.replace("`", ""): bars for title, bars in groups.items()}
    page.with_name("chart.svg").write_text(chart(titled), encoding="utf-8")
