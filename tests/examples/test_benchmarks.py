import os
import re
import subprocess
import sys
from contextlib import asynccontextmanager
from xml.etree import ElementTree

import pytest
from fastapi import FastAPI

from fastapi_mcp_server import McpRouter
from tests.support.servers import ROOT, serve_in_thread

if os.name == "nt":
    pytest.skip("uvloop does not run on Windows", allow_module_level=True)

from benchmarks import callers, job, load, report, servers
from benchmarks.__main__ import main
from benchmarks.connection import WrongReply, connect

TINY = "--rounds=1 --seconds=0.01 --connections=2 --tools=10 --kilobytes=2 --subscriptions=40"


def bench(options):
    command = [sys.executable, "-m", "benchmarks", *TINY.split(), *options.split()]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)


@pytest.fixture
def first_column(monkeypatch, capsys):
    """Runs the benchmark in this process, which has already imported what it needs."""

    def run(options):
        monkeypatch.setattr(sys, "argv", ["benchmarks", *TINY.split(), *options.split()])
        main()
        return {line.split("|")[1].strip() for line in capsys.readouterr().out.splitlines() if line.startswith("|")}

    return run


@pytest.mark.parametrize(
    ("case", "rows"),
    [
        ("call", {"FastAPI route", "`tools/call`, 2026-07-28", "`tools/call`, 2025-11-25"}),
        ("steps", {"A bare JSON-RPC route", "fastapi_mcp_server, an exposed route"}),
        ("list", {"fastapi_mcp_server"}),
        ("script", {"A call in a script"}),
        ("arguments", {"FastAPI route", "Arguments of 0.002 MB and 0.02 MB"}),
        ("subscriptions", {"40 idle subscriptions", "One event to all of them"}),
    ],
)
def test_cases_run_without_the_peers(first_column, case, rows):
    assert rows <= first_column(f"--cases {case} --peers")


def test_tasks_are_measured(first_column):
    assert "Tiny tasks a second on SQLite" in first_column("--cases tasks --peers --tasks=2 --task-workers")


def test_a_peer_is_measured_in_the_same_run(first_column):
    assert {"Official SDK", "`tools/list`, filtered by scope"} <= first_column("--cases scoped-list --peers sdk")


@pytest.mark.parametrize(
    ("options", "error"),
    [("--connections=65", "must be from 1 to 64"), ("--publish --cases call", "needs every case")],
)
def test_too_much_load_and_partial_publishing_are_refused(options, error):
    assert error in bench(options).stderr


def test_no_server_looks_for_updates_or_exports_telemetry(monkeypatch):
    monkeypatch.setenv("OTEL_TRACES_EXPORTER", "console")
    monkeypatch.setenv("FASTMCP_CHECK_FOR_UPDATES", "stable")
    assert "OTEL_TRACES_EXPORTER" not in servers.environment()
    assert servers.environment()["FASTMCP_CHECK_FOR_UPDATES"] == "off"


@asynccontextmanager
async def careless_server(opener):
    """It checks nothing, reports no progress and gives everyone the same quote."""
    app, mcp = FastAPI(), McpRouter()

    @app.post("/job")
    @mcp.tool(name="job")
    async def quote(order: job.Order) -> job.Quote:
        return job.Quote(**job.expected_quote(0))

    app.include_router(mcp)
    with serve_in_thread(app) as url:
        async with connect(int(url.rpartition(":")[2])) as connection:
            yield await opener(connection)


@pytest.mark.anyio
@pytest.mark.parametrize("opener", [callers.route, callers.modern, callers.legacy])
async def test_a_wrong_quote_or_a_skipped_token_check_ends_the_run(opener):
    async with careless_server(opener) as caller:
        await load.ask_quote(caller, 0)
        with pytest.raises(WrongReply, match="Request 1 expected"):
            await load.ask_quote(caller, 1)
        with pytest.raises(WrongReply, match="Expected HTTP 401"):
            await caller.check_refusals()


@pytest.mark.anyio
async def test_missing_progress_or_missing_tools_end_the_run():
    async with careless_server(callers.modern) as caller:
        with pytest.raises(WrongReply, match="expected 10 progress events"):
            await load.ask_progress(caller, 0)
        with pytest.raises(WrongReply, match="job_1"):
            await load.ask_list(job.Setup("ours", tools=2))(caller, 0)


def test_publishing_replaces_only_the_figures_and_draws_the_chart(tmp_path):
    page, manual = tmp_path / "README.md", tmp_path / "performance.md"
    manual.write_bytes((ROOT / "docs" / "performance.md").read_bytes())
    before, after = report.around_figures(ROOT / "benchmarks" / "README.md")
    page.write_text(f"{before}{report.BEGIN}\nStale.\n{report.END}{after}", encoding="utf-8")
    missed = report.Target("Calls", "at most 1", "2", reached=False)
    section = report.Section("Calls", ["Server", "CPU"], [["a", "2"]], [missed], bars={"a": 200, "<b>": 100})

    report.publish(page, manual, report.conditions(["ours"], "make bench"), [section])

    text = page.read_text(encoding="utf-8")
    assert report.around_figures(page) == (before, after)
    assert "Stale." not in text
    assert re.search(r"\| a +\| +200 \|", manual.read_text(encoding="utf-8"))
    assert all(part in text for part in ("**no**", "(chart.svg)", "Hardware:", "fastapi "))
    shapes = ElementTree.parse(tmp_path / "chart.svg").getroot()
    longer, shorter = (int(shape.get("width")) for shape in shapes if shape.get("class") == "bar")
    assert longer == 2 * shorter
    assert "<b>" in [shape.text for shape in shapes]


def test_a_page_without_markers_is_left_alone(tmp_path):
    page = tmp_path / "performance.md"
    page.write_text("# Performance\n")
    with pytest.raises(ValueError, match="figures: begin"):
        report.publish(page, page, "", [])
    assert page.read_text() == "# Performance\n"
