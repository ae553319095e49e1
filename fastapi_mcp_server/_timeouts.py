"""A timeout that costs nothing where there is no wait."""

import asyncio
import types
from collections.abc import Awaitable, Generator
from typing import Any, TypeVar

T = TypeVar("T")


async def within(seconds: float, awaitable: Awaitable[T]) -> T:
    """Await under `asyncio.timeout`, whose timer starts only if there is something to wait for."""
    work = awaitable.__await__()
    try:
        waiting_for = next(work)
    except StopIteration as done:
        return done.value  # type: ignore[no-any-return]
    async with asyncio.timeout(seconds):
        return await _rest(work, waiting_for)


@types.coroutine
def _rest(work: Generator[Any, Any, T], waiting_for: Any) -> Generator[Any, Any, T]:
    """What `await` does, for work that has begun."""
    try:
        while True:
            try:
                yield waiting_for
            except BaseException as error:
                waiting_for = work.throw(error)
            else:
                waiting_for = next(work)
    except StopIteration as done:
        return done.value  # type: ignore[no-any-return]
