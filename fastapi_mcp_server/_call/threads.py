"""Sharing the thread pool, so that a call that holds a database connection never waits for a thread."""

import asyncio
import math
import threading
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Any, TypeVar

import anyio
import anyio.to_thread
from anyio.lowlevel import RunVar

from .._protocol.errors import unavailable
from .call import Call

T = TypeVar("T")

_ENDPOINT_SHARE = 0.8  # How much of the shared pool the endpoint's dependencies may use.
_turns: RunVar[asyncio.Semaphore] = RunVar("turns")
_unlimited: RunVar[anyio.CapacityLimiter] = RunVar("unlimited")


@contextmanager
def extra_thread() -> Iterator[None]:
    """Enlarge the shared pool, in which FastAPI runs `def` dependencies and routes, for a call that has its slot.

    So slow calls leave the app the threads that it had. And if all of those waited for a database connection, the calls
    that hold the connections could not go on.
    """
    pool = anyio.to_thread.current_default_thread_limiter()
    pool.total_tokens += 1
    try:
        yield
    finally:
        pool.total_tokens = max(pool.total_tokens - 1, 1)


@asynccontextmanager
async def thread_turn(call: Call) -> AsyncIterator[None]:
    """Wait for a turn to run the endpoint's `def` dependencies.

    They run before the call has a slot, so without this they could take every thread and queue without a bound.
    """
    if (turns := _turns.get(None)) is None:
        threads = min(anyio.to_thread.current_default_thread_limiter().total_tokens, 10_000)
        _turns.set(turns := asyncio.Semaphore(max(int(threads * _ENDPOINT_SHARE), 1)))
    capacity, most = call.server.capacity, call.limits.max_running_calls + call.limits.max_waiting_calls
    # Cancels and answers let other calls end, so they get twice the room of requests. A repeated round is never
    # refused here: the limits on questions, subscriptions and tasks already bound those.
    room = most if call.message.is_request else 2 * most
    if turns.locked() and capacity.waiting_for_threads >= room and not (call.round and call.round.is_repeat):
        raise unavailable(
            f"The server is at capacity: {most} requests are waiting for its `def` dependencies "
            "(Limits.max_running_calls and max_waiting_calls). Try again shortly."
        )
    capacity.waiting_for_threads += 1
    try:
        await turns.acquire()
    finally:
        capacity.waiting_for_threads -= 1
    try:
        yield
    finally:
        turns.release()


async def in_thread(function: Callable[..., T], *arguments: Any) -> T:
    """Run `function` outside the shared pool, because `Limits.max_running_calls` already bounds these threads.

    This waits for the thread even when canceled, so that no dependency closes while the thread uses it.
    """
    if (limiter := _unlimited.get(None)) is None:
        _unlimited.set(limiter := anyio.CapacityLimiter(math.inf))
    busy = threading.Lock()

    def run() -> Any:
        if not busy.acquire(blocking=False):
            return None  # The call was canceled first.
        try:
            return function(*arguments)
        finally:
            busy.release()

    try:
        result: T = await anyio.to_thread.run_sync(run, limiter=limiter)
    except asyncio.CancelledError:
        # A server's `task.cancel()` passes through anyio's shield.
        if not busy.acquire(blocking=False):
            with anyio.CancelScope(shield=True):
                await anyio.to_thread.run_sync(busy.acquire, limiter=limiter)
        raise
    return result
