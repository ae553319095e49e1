"""`scripts=True`: what a script can call, and what it costs when it goes wrong."""

import asyncio
import threading

import psutil
import pytest
from fastapi import Depends

from fastapi_mcp_server import Ask, Image, Limits, McpRouter, RateLimit, ToolError, ToolResult, Tools
from fastapi_mcp_server.testing import AsyncMcpTestClient, McpTestClient
from tests.support.apps import app_of
from tests.support.callers import is_staff, who
from tests.support.sources import NOTE, SAVED, SOURCES, Bench, other_service, save


class Kitchen:
    def __init__(self, **options):
        self.mcp, self.plan, self.stuck = McpRouter(scripts=True, auth=who, **options), [], threading.Event()
        self.app = app_of(self.mcp)

        def transaction():
            pending = []
            yield pending
            self.plan += pending

        @self.mcp.tool(read_only=True)
        async def recipes(count: int = 3) -> list[dict]:
            return [{"id": number, "name": f"Dish {number}"} for number in range(count)]

        @self.mcp.tool
        async def plan_meal(day: int, pending=Depends(transaction)) -> None:
            pending.append(day)
            if day == 8:
                raise ToolError("A week has seven days.")
            if day == 99:
                self.stuck.set()
                await asyncio.Event().wait()

    def run(self, code, tool="run_script", **options):
        with McpTestClient(self.app, **options) as client:
            return client.call_tool(tool, {"code": code})


def interpreters():
    return [child for child in psutil.Process().children() if child.name() == "monty" and child.status() != "zombie"]


def test_a_script_returns_its_last_expression_what_it_printed_and_its_writes(era):
    kitchen = Kitchen()
    code = """
meals = await call("recipes")
for meal in meals:
    await call("plan_meal", {"day": meal["id"]})
print("planned", len(meals))
import datetime
{"last": meal["name"], "on": datetime.date(2026, 1, 2), "ids": {1}, "json": [true, null, datetime.timedelta(1)]}
"""
    assert kitchen.run(code, protocol_version=era).structured == {
        "result": {"last": "Dish 2", "on": "2026-01-02", "ids": [1], "json": [True, None, "1 day, 0:00:00"]},
        "printed": "planned 3\n",
        "writes": "plan_meal (3 times)",
    }
    assert (kitchen.plan, interpreters()) == ([0, 1, 2], [])


@pytest.mark.anyio
@pytest.mark.parametrize("source", SOURCES)
async def test_a_script_calls_a_tool_of_any_source(source):
    with other_service() as service:
        bench = Bench.current = Bench(source, service)
        bench.configure(scripts=True)
        bench.offer(save)
        async with bench.connect() as client:
            reply = await client.call_tool("run_script", {"code": f"await call('save', {NOTE})"})
    assert (reply.structured["result"], bench.reached) == (SAVED, [SAVED])
    assert bench.records == [("save", "complete"), ("run_script", "complete")]


def test_results_are_whole_inside_a_script_and_bounded_outside():
    kitchen = Kitchen(max_result_chars=1000)
    code = 'rows = await call("recipes", {"count": 50_000})\n'
    assert kitchen.run(code + "rows[-1]").structured == {"result": {"id": 49_999, "name": "Dish 49999"}}
    reply = kitchen.run(code + "rows[:500]")
    assert not reply.is_error and "read_result" in reply.text and len(reply.text) < 1200


def test_calls_run_in_order_when_gathered_or_not_awaited():
    kitchen = Kitchen()
    code = "import asyncio\nawait asyncio.gather(*[call('plan_meal', {'day': d}) for d in (1, 2)])\n"
    assert not kitchen.run(code + "call('plan_meal', {'day': 3})\n0").is_error
    assert kitchen.plan == [1, 2, 3]


def test_a_failure_names_its_line_and_the_writes_that_stay():
    kitchen = Kitchen()
    reply = kitchen.run('for day in (6, 7, 8, 1):\n    print(day)\n    await call("plan_meal", {"day": day})')
    assert reply.is_error and kitchen.plan == [6, 7]
    assert reply.text.startswith('Line 3, `await call("plan_meal", {"day": day})`: RuntimeError: plan_meal failed: A w')
    assert "6\n7\n8\n" in reply.text and "plan_meal (2 times)" in reply.text


def test_a_script_can_catch_a_failed_call():
    code = 'try:\n    await call("plan_meal", {"day": 8})\nexcept RuntimeError as error:\n    said = str(error)\nsaid'
    assert Kitchen().run(code).structured == {"result": "plan_meal failed: A week has seven days."}


@pytest.mark.parametrize(
    ("code", "said"),
    [
        ("x = 1\ny = (", "Line 2, `y = (`: SyntaxError"),
        ("recipes()", "Line 1, `recipes()`: NameError"),
        ("call('recipes')[0]", "Write `await call(...)`"),
        ("await call('recipes', [1])", 'Write call("tool_name"'),
        ("await call('recipes', {'count': 'x'})", "count"),
        ("open('/etc/hostname').read()", "PermissionError"),
        ("import os\nos.environ", "not supported"),
        ("import socket", "No module named 'socket'"),
        ("float('nan')", "ValueError"),
        ("while True:\n    pass", "Limits.script_timeout"),
        ("x = []\nwhile True:\n    x.append('a' * 1_000_000 + str(len(x)))", "Limits.max_script_bytes"),
        ("x = ['a' * 100_000]\nfor _ in range(60):\n    x = [x, x]\nx", "Limits.max_script_bytes"),
        ("x = []\nfor _ in range(5000):\n    x = [x]\nx", "RecursionError"),
        ("for _ in range(20):\n    print('a' * 100_000)", "print less"),
        ("while True:\n    await call('recipes')", "Limits.max_child_calls"),
    ],
)
def test_a_wrong_or_endless_script_costs_only_its_own_call(code, said):
    timeout = 0.2 if "timeout" in said else 10
    kitchen = Kitchen(limits=Limits(script_timeout=timeout, max_script_bytes=20_000_000, max_child_calls=5))
    with McpTestClient(kitchen.app) as client:
        reply = client.call_tool("run_script", {"code": code})
        assert reply.is_error and said in reply.text and len(reply.text) < 3000
        assert client.call_tool("run_script", {"code": "1 + 1"}).structured == {"result": 2}


def test_a_crashed_interpreter_costs_only_its_own_call():
    kitchen = Kitchen()
    kitchen.mcp.add_tool(lambda: interpreters()[0].kill(), name="crash", read_only=True)
    reply = kitchen.run("await call('plan_meal', {'day': 1})\nawait call('crash')")
    assert reply.is_error and "crashed" in reply.text and "plan_meal" in reply.text
    assert kitchen.run("2").structured == {"result": 2}


def test_a_timeout_rolls_back_the_running_write_and_names_the_finished_ones():
    kitchen = Kitchen(limits=Limits(call_timeout=1))
    reply = kitchen.run(
        "for day in (1, 99, 2):\n    try:\n        await call('plan_meal', {'day': day})\n    except: pass"
    )
    assert reply.is_error and "timed out" in reply.text and "not undone: plan_meal, perhaps plan_meal." in reply.text
    assert (kitchen.plan, interpreters()) == ([1], [])


@pytest.mark.anyio
async def test_a_caller_has_a_share_of_the_scripts_and_a_cancel_frees_it():
    kitchen = Kitchen(limits=Limits(max_scripts=2))
    async with AsyncMcpTestClient(kitchen.app) as client:
        code = "await call('plan_meal', {'day': 99})\nawait call('plan_meal', {'day': 1})"
        running = await client.start("tools/call", {"name": "run_script", "arguments": {"code": code}})
        await asyncio.to_thread(kitchen.stuck.wait, 10)
        assert (await client.call_tool("run_script", {"code": "1"})).status_code == 429
        assert (await client.call_tool("run_script", {"code": "1"}, headers={"user": "bob"})).structured
        ended = asyncio.Event()
        kitchen.mcp.on_call_finish(lambda context, record: record.target == "run_script" and ended.set())
        await running.cancel()
        await asyncio.wait_for(ended.wait(), 30)  # Sooner than the call's own timeout.
        assert (await client.call_tool("run_script", {"code": "1"})).structured
    assert (kitchen.plan, interpreters()) == ([], [])


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"destructive": True}, "is destructive, so call it outside a script"),
        ({"confirm": True}, "asks the user first, so call it outside a script"),
        ({"internal": True}, "Unknown tool"),
        ({"visible": is_staff, "destructive": True}, "Unknown tool"),
        ({"visibility": ["app"]}, "cannot call it"),
        ({"scopes": ["admin"]}, "admin"),
    ],
)
def test_a_script_gets_past_no_guard(options, said):
    kitchen = Kitchen()
    kitchen.mcp.add_tool(lambda: kitchen.plan.append("ran"), name="wipe", **options)
    reply = kitchen.run("await call('wipe')", answer=lambda question: {"action": "accept"})
    assert reply.is_error and said in reply.text and not kitchen.plan


@pytest.mark.parametrize("name", ["wipe", "through"])
def test_a_tool_that_asks_is_refused_at_any_depth(name, era):
    kitchen = Kitchen()

    @kitchen.mcp.tool
    def wipe(ask: Ask) -> None:
        if not ask.supports("elicitation.form") or ask.confirm("Sure?"):
            kitchen.plan.append("ran")

    @kitchen.mcp.tool
    async def through(tools: Tools) -> None:
        await tools.call("wipe")

    reply = kitchen.run(f"await call('{name}')", protocol_version=era, answer=lambda question: {"action": "accept"})
    assert reply.is_error and "Call it outside a script" in reply.text and not kitchen.plan


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("plan_meal", {"day": 1}),
        ("run_script", {"code": "await call('plan_meal', {'day': 1})"}),
        ("call_read_only_tool", {"name": "plan_meal", "arguments": {"day": 1}}),
    ],
)
def test_a_read_only_script_writes_nothing(name, arguments):
    kitchen = Kitchen(tool_search=True)
    assert kitchen.run(f"await call({name!r}, {arguments})", "run_read_only_script").is_error
    assert not kitchen.plan


def test_each_call_is_charged_and_sanitized():
    kitchen = Kitchen()
    kitchen.mcp.add_tool(lambda: "pin 1234", name="pin", rate_limit=RateLimit(1))
    kitchen.mcp.add_tool(lambda: Image(b"a", "image/png"), name="photo")

    @kitchen.mcp.sanitizer
    def redact(result, context):
        return ToolResult("pin ****") if context.name == "pin" else result

    code = "[(await call('pin'))[::-1], (await call('photo'))['mimeType']]"
    assert kitchen.run(code).structured["result"] == ["**** nip", "image/png"]
    assert kitchen.run("await call('pin')\nawait call('pin')").text.startswith("Line 2")
