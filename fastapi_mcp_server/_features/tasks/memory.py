"""The task manager that keeps tasks in one process's memory."""

import asyncio
import contextvars
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

from ..._log import logger
from .protocol import TaskRecord, slots_per_caller

_RETRY_DELAY = 0.1
_STOP_TIMEOUT = 10


class MemoryTaskManager:
    """For tests: tasks are lost when the process ends, and other workers do not know them.

    For each router, it runs up to `concurrency` tasks at once, and keeps the newest `max_results` finished ones.
    """

    def __init__(self, *, concurrency: int = 16, max_results: int = 10_000) -> None:
        if concurrency < 1 or max_results < 1:
            raise ValueError("concurrency and max_results must be at least 1.")
        self._concurrency = concurrency
        self._max_results = max_results
        self._records: dict[str, TaskRecord] = {}
        self._running: set[str] = set()
        self._schedulers: set[Callable[[], None]] = set()

    @asynccontextmanager
    async def serve(self, queue: str, run: Callable[[str], Awaitable[None]], /) -> AsyncIterator[None]:
        """See `TaskManager`."""
        loop = asyncio.get_running_loop()
        runs: dict[str, asyncio.Task[None]] = {}

        async def run_once(task_id: str) -> None:
            try:
                await run(task_id)
            except Exception:
                logger.exception("A task could not be run.")
                await asyncio.sleep(_RETRY_DELAY)
            finally:
                del runs[task_id]
                self._running.discard(task_id)
                self._schedule()

        def start_due() -> None:
            while wake in self._schedulers and len(runs) < self._concurrency and (task_id := self._next(queue)):
                self._running.add(task_id)
                runs[task_id] = loop.create_task(run_once(task_id), context=contextvars.Context())

        def wake() -> None:
            loop.call_soon_threadsafe(start_due)

        self._schedulers.add(wake)
        wake()
        try:
            yield
        finally:
            self._schedulers.discard(wake)
            if runs:
                await asyncio.wait(runs.values(), timeout=_STOP_TIMEOUT)

    def _schedule(self) -> None:
        for wake in list(self._schedulers):
            wake()

    def _next(self, queue: str) -> str | None:
        """The oldest waiting task of the caller who has the fewest running."""
        working = [record for record in self._unfinished(queue) if record.state == "working"]
        running = Counter(record.caller for record in working if record.id in self._running)
        record = min((r for r in working if r.id not in self._running), key=lambda r: running[r.caller], default=None)
        return record.id if record and running[record.caller] < slots_per_caller(self._concurrency) else None

    def _unfinished(self, queue: str) -> list[TaskRecord]:
        now = time.time()
        return [
            r for r in list(self._records.values()) if r.state != "finished" and r.queue == queue and r.expires_at > now
        ]

    async def create(self, record: TaskRecord, max_per_caller: int, max_in_queue: int, /) -> bool:
        """See `TaskManager`."""
        unfinished = self._unfinished(record.queue)
        if len(unfinished) >= max_in_queue or sum(r.caller == record.caller for r in unfinished) >= max_per_caller:
            return False
        now = time.time()
        in_queue = [r for r in list(self._records.values()) if r.queue == record.queue]
        ended = sorted(
            (r for r in in_queue if r.state == "finished" or r.expires_at <= now), key=lambda r: r.expires_at
        )
        for old in ended[: -self._max_results]:
            del self._records[old.id]
        self._records[record.id] = record
        self._schedule()
        return True

    async def load(self, task_id: str, /) -> TaskRecord | None:
        """See `TaskManager`."""
        record = self._records.get(task_id)
        return record if record and record.expires_at > time.time() else None

    async def replace(self, record: TaskRecord, /) -> bool:
        """See `TaskManager`."""
        stored = self._records.get(record.id)
        if stored is None or stored.revision != record.revision - 1:
            return False
        self._records[record.id] = record
        if record.state == "working" and stored.state != "working":
            self._schedule()
        return True
