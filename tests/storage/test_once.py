"""Workers that share a backend use a confirmation once between them."""

import asyncio

import pytest

from tests.support.questions import Bank, answered, connect


@pytest.mark.anyio
async def test_one_of_many_racing_repeats_runs(setting, name):
    banks = [Bank(backend=setting, name=name) for _ in range(2)]
    async with connect(banks[0].app) as first, connect(banks[1].app) as second:
        final = await answered(first)
        banks[1].faults.append("raise")
        assert (await second.request("tools/call", final)).text == "raise"
        replies = await asyncio.gather(*(client.request("tools/call", final) for client in [first, second] * 8))
        assert [reply.text for reply in replies if not reply.is_error] == ["1"]
        assert "completed" in (await second.request("tools/call", final)).text
    assert banks[0].paid + banks[1].paid == [1]
