"""For what gives no event to wait on."""

import asyncio

import anyio

WAIT = 30


async def until(holds):
    with anyio.fail_after(WAIT):
        while not holds():  # noqa: ASYNC110
            await asyncio.sleep(0.001)
