"""The interface that every task manager implements."""

from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from typing import Literal, Protocol, runtime_checkable


@dataclass(frozen=True, kw_only=True)
class TaskRecord:
    """A task as its manager stores it. These fields are fixed: later releases add only to `data`."""

    id: str
    queue: str
    """Identifies the router that the task belongs to."""
    caller: str
    """An opaque key for counting a caller's tasks."""
    state: Literal["working", "waiting", "finished"]
    """Only a working task is run. A waiting one needs an answer."""
    revision: int
    """Rises by one with each change."""
    expires_at: float
    """The Unix time from which the record must no longer be loaded, run or counted."""
    data: str = field(repr=False)
    """Everything else, as ASCII text that only the router reads."""


@runtime_checkable
class TaskManager(Protocol):
    """Stores tasks and schedules their runs. Pass one as `McpRouter(tasks=...)`."""

    def serve(self, queue: str, run: Callable[[str], Awaitable[None]], /) -> AbstractAsyncContextManager[None]:
        """Entered for the app's lifespan. For each working task of the queue, await `run(task_id)` on this event
        loop or another worker's: one run at a time, and again if it ends or is lost with the task still working.

        The router interrupts its runs before it exits this context. Wait a short time for them to return.
        """

    async def create(self, record: TaskRecord, max_per_caller: int, max_in_queue: int, /) -> bool:
        """Store a new task durably. Return False instead if its caller or queue has that many unfinished ones."""

    async def load(self, task_id: str, /) -> TaskRecord | None:
        """The record as it was last stored, or None."""

    async def replace(self, record: TaskRecord, /) -> bool:
        """Atomically store the record if the stored revision is one less, and return whether it was."""


def slots_per_caller(concurrency: int) -> int:
    """One caller leaves an eighth of a process's slots to the others."""
    return concurrency - concurrency // 8
