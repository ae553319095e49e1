"""A process that runs tasks and serves no HTTP."""

import asyncio
import signal

from starlette.types import ASGIApp

from ..._transport.in_process import running, wait_for_signal


def run_worker(app: ASGIApp) -> None:
    """Run the app's lifespan, and so its tasks, until SIGTERM or SIGINT."""

    async def work() -> None:
        loop, stop = asyncio.get_running_loop(), asyncio.Event()
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: loop.call_soon_threadsafe(stop.set))
        async with running(app, as_server=True):
            await wait_for_signal(stop)

    asyncio.run(work())
