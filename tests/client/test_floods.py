"""A stdio server that sends without end can hold neither a call nor unbounded memory."""

import asyncio

import pytest

from fastapi_mcp_server.client import McpTimeout, McpTransportError
from tests.support.floods import flooding
from tests.support.waiting import until

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize("encoding", ["utf-8", "Latin-1"])
async def test_an_endless_line_ends_the_connection_and_the_next_call_reconnects(encoding):
    async with flooding(encoding) as client:
        with pytest.raises(McpTransportError, match="line of more than 32 MiB"):
            await client.call_tool("line")
        assert (await client.call_tool("é")).content[0].text == "é"


async def test_questions_that_always_overlap_do_not_stop_the_clock_forever():
    open_questions = []

    async def answer(question):
        """Each question is answered only when the next is open."""
        open_questions.append(turn := asyncio.Event())
        if len(open_questions) > 1:
            open_questions.pop(0).set()
        await turn.wait()

    async with flooding(on_question=answer) as client:
        with pytest.raises(McpTimeout):
            await asyncio.wait_for(client.call_tool("questions", timeout=0.3), 30)


async def test_pings_from_a_server_that_does_not_read_neither_pile_up_nor_hold_a_call(tmp_path, caplog):
    signal = tmp_path / "signal"
    async with flooding() as client:
        call = asyncio.ensure_future(client.call_tool("pings", {"signal": str(signal)}))
        await until(lambda: "faster than it reads" in caplog.text)
        await until(lambda: len(asyncio.all_tasks()) < 300)
        call.cancel()
        await asyncio.wait([call])
        assert "write blocked" not in caplog.text  # The SDK's warning when it has waited for the pipe in vain.
        signal.touch()
        assert (await client.call_tool("again")).content[0].text == "again"
