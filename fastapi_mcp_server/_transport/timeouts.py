"""A timeout that costs nothing where there is no wait."""

import asyncio
import types
from collections.abc import Coroutine, Generator
from contextlib import suppress
from typing import Any


async def within(seconds: float, work: Coroutine[Any, Any, None]) -> None:
    """Await `work` under `asyncio.timeout`, whose timer starts only if `work` has to wait."""
    try:
        waiting_for = work.send(None)
    except StopIteration:
        return
    async with asyncio.timeout(seconds):
        await _rest(work, waiting_for)


@types.coroutine
def _rest(work: Coroutine[Any, Any, None], waiting_for: Any) -> Generator[Any, Any, None]:
    """What `await` does, for a coroutine that has begun."""
    with suppress(StopIteration):
        while True:
            try:
                yield waiting_for
            except BaseException as error:
                waiting_for = work.throw(error)
            else:
                waiting_for = work.send(None)
