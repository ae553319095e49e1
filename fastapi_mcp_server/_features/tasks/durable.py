"""The task manager whose tasks survive a crash."""

import asyncio
import math
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from typing import TYPE_CHECKING

from ..._extras import import_extra
from ..._storage.database import Database
from ..._storage.urls import open_database
from .protocol import TaskRecord
from .table import TaskTable

if TYPE_CHECKING:
    from .worker import Worker


class DurableTaskManager:
    """Stores tasks in SQLite or PostgreSQL and runs them with DBOS. `tasks="<url>"` makes one with the defaults.

    ```python
    McpRouter(tasks=DurableTaskManager("sqlite:///tasks.db", concurrency=4))
    ```

    Args:
        url: `sqlite:///<path>`, for the processes of one machine, or `postgresql://…`. Default: the router's `backend`.
        concurrency: How many tasks one process runs at once for each router. With 0 it only stores them.
            One caller can have seven eighths of these slots.
        takeover_after: The seconds without a heartbeat after which a running task is given to another worker.
        max_results: How many finished tasks a router keeps. Callers with the most lose their oldest first.
    """

    def __init__(
        self, url: str | None = None, *, concurrency: int = 16, takeover_after: float = 15, max_results: int = 100_000
    ) -> None:
        if concurrency < 0 or max_results < 1 or not 2 <= takeover_after < math.inf:
            raise ValueError("concurrency must be 0 or more, max_results 1 or more, and takeover_after at least 2 s.")
        import_extra("dbos", "tasks", "A task")
        from . import worker  # noqa: F401  The workflow must be declared before DBOS is launched.

        self.concurrency = concurrency
        """Changes take effect when the app's lifespan begins."""
        self._takeover_after = takeover_after
        self._max_results = max_results
        self._database: Database | None = None if url is None else open_database(url, "tasks")
        self._workers: list[Worker] = []

    @property
    def _table(self) -> TaskTable:
        assert self._database is not None, "The router gives its own database to a manager that has none."
        return TaskTable(self._database, self._max_results)

    @asynccontextmanager
    async def serve(self, queue: str, run: Callable[[str], Awaitable[None]], /) -> AsyncIterator[None]:
        """See `TaskManager`."""
        from .worker import Worker

        async with AsyncExitStack() as stack:
            stack.push_async_callback(self._table.database.close)
            await self._table.prepare()
            if self.concurrency:
                worker = Worker(self._table, queue, run, self.concurrency, self._takeover_after)
                await asyncio.to_thread(worker.start)
                self._workers.append(worker)
                stack.callback(self._workers.remove, worker)
                stack.push_async_callback(asyncio.to_thread, worker.stop)
            yield

    def _notify(self, record: TaskRecord) -> None:
        for worker in self._workers:
            worker.notify(record)

    async def create(self, record: TaskRecord, max_per_caller: int, max_in_queue: int, /) -> bool:
        """See `TaskManager`."""
        created = await self._table.create(record, max_per_caller, max_in_queue)
        self._notify(record)
        return created

    async def load(self, task_id: str, /) -> TaskRecord | None:
        """See `TaskManager`."""
        return await self._table.load(task_id)

    async def replace(self, record: TaskRecord, /) -> bool:
        """See `TaskManager`."""
        replaced, has_new_job = await self._table.replace(record)
        if has_new_job:
            self._notify(record)
        return replaced
