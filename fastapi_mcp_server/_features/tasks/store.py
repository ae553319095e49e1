"""A task's stored form, and the store through which every change to it goes."""

import json
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Any, Literal

from ..._call.server import Server
from ..._protocol.codec import JsonObject
from ..._protocol.errors import INTERNAL_ERROR, RATE_LIMITED, McpError, Rejection, unavailable
from ..._storage.database import TIMEOUT
from ..._storage.outages import CircuitBreaker
from .protocol import TaskManager, TaskRecord

Status = Literal["working", "input_required", "completed", "failed", "cancelled"]

FORMAT = 1

_MAX_CONFLICTS = 50
_POLL_INTERVAL_MS = 1000
_STATES: dict[Status, Literal["working", "waiting"]] = {"working": "working", "input_required": "waiting"}


def address(task_id: str) -> str:
    return f"task:{task_id}"


class NewerRelease(McpError):
    """A newer release stored the task. The task is left unchanged for a worker with that release."""

    def __init__(self) -> None:
        super().__init__(INTERNAL_ERROR, "The task was stored by a newer release of the server. Try again shortly.")


@dataclass(kw_only=True, repr=False)
class Task:
    """Stored as JSON under these names.

    A change to them, or to how `credentials` are sealed, needs a new `FORMAT` and a migration in `_decode`.
    """

    id: str
    owner: str
    """A digest of the caller and the endpoint's path."""
    tool: str
    created_at: float
    updated_at: float
    expires_at: float
    request: JsonObject | None
    """The tool call to run. Erased when the task finishes, as are `credentials`, `exchange` and `checkpoint`."""
    credentials: str | None
    """Encrypted by the router's `StateProtector`."""
    exchange: JsonObject | None
    """The state of the task's questions and answers."""
    checkpoint: Any = None
    status: Status = "working"
    message: str | None = None
    outcome: JsonObject = field(default_factory=dict)
    """The `inputRequests`, `result` or `error` of the status."""
    run: str | None = None
    """The token of the one run that may change the task. A run that was taken over finds another token, and stops."""
    attempts: int = 0
    cancel_wanted: bool = False

    @property
    def is_finished(self) -> bool:
        return self.status not in _STATES

    def set_status(self, status: Status, message: str | None = None, **outcome: Any) -> None:
        self.status, self.message, self.outcome, self.run, self.attempts = status, message, outcome, None, 0
        if self.is_finished:
            self.request = self.credentials = self.exchange = self.checkpoint = None

    def to_protocol(self) -> JsonObject:
        return {
            "taskId": self.id,
            "status": self.status,
            **({"statusMessage": self.message} if self.message else {}),
            "createdAt": _timestamp(self.created_at),
            "lastUpdatedAt": _timestamp(self.updated_at),
            "ttlMs": round((self.expires_at - self.created_at) * 1000),
            "pollIntervalMs": _POLL_INTERVAL_MS,
            **self.outcome,
        }


def _timestamp(moment: float) -> str:
    return datetime.fromtimestamp(moment, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def _encode(task: Task) -> str:
    return json.dumps({"format": FORMAT, **vars(task)}, separators=(",", ":"))


def _decode(record: TaskRecord) -> Task:
    fields = json.loads(record.data)
    if fields.pop("format") != FORMAT:
        raise NewerRelease
    return Task(**fields)


class TaskStore:
    """One router's tasks. Every wait for the manager is bounded, and its failures become a 503."""

    def __init__(self, server: Server, manager: TaskManager, queue: str) -> None:
        self._server = server
        self._manager = manager
        self._queue = queue
        self._breaker = CircuitBreaker("`tasks` store", TIMEOUT, lambda: manager.load("0" * 32))

    async def create(self, task: Task, caller: str) -> None:
        limits = self._server.settings.limits
        record = TaskRecord(
            id=task.id,
            queue=self._queue,
            caller=caller,
            state="working",
            revision=1,
            expires_at=task.expires_at,
            data=_encode(task),
        )
        if not await self._breaker.call(self._manager.create, record, limits.max_tasks_per_caller, limits.max_tasks):
            message = (
                f"Too many tasks are unfinished: the limits are {limits.max_tasks_per_caller} for one caller "
                f"(Limits.max_tasks_per_caller) and {limits.max_tasks} in all (Limits.max_tasks)."
            )
            raise Rejection(429, RATE_LIMITED, message, {"retryAfter": 1}, {"retry-after": "1"})

    async def _record(self, task_id: str) -> TaskRecord | None:
        record = await self._breaker.call(self._manager.load, task_id)
        return record if record is not None and record.queue == self._queue else None

    async def get(self, task_id: str) -> Task | None:
        record = await self._record(task_id)
        return _decode(record) if record else None

    async def change(self, task_id: str, edit: Callable[[Task], None]) -> Task | None:
        """Apply `edit` to the latest state of an unfinished task, and return the resulting task."""
        for _ in range(_MAX_CONFLICTS):
            record = await self._record(task_id)
            if record is None:
                return None
            task = _decode(record)
            if task.is_finished:
                return task
            before = _observable_state(task)
            edit(task)
            if _encode(task) == record.data:
                return task
            task.updated_at = time.time()
            if task.is_finished:
                task.expires_at = task.updated_at + self._server.settings.limits.task_retention
            changed = replace(
                record,
                state=_STATES.get(task.status, "finished"),
                revision=record.revision + 1,
                expires_at=task.expires_at,
                data=_encode(task),
            )
            if await self._breaker.call(self._manager.replace, changed):
                if before != _observable_state(task):
                    await self._server.bus.announce(address(task_id))
                return task
        raise unavailable("The task is changing too quickly. Try again shortly.")


def _observable_state(task: Task) -> tuple[Any, ...]:
    """The fields whose changes are announced to subscribers and to the worker that runs the task."""
    return task.status, task.message, task.cancel_wanted, list(task.outcome.get("inputRequests", ()))
