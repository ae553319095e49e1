"""Runs one queue's tasks.

DBOS is the scheduler: it has the slots of all processes, and shares them among callers. What it schedules is a *turn*:
a workflow that runs one caller's oldest waiting task, and the next ones if that was short. A workflow for each task
would cost more than all the rest of a short task. A turn holds nothing, so one that is lost is simply queued again.

DBOS never notices that a process has died. So a running task has a heartbeat, and waits again when that stops.

DBOS is called from threads only: its async calls replace the event loop's default executor, and during an outage they
block without limit.
"""

import asyncio
import contextvars
import secrets
import threading
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from concurrent.futures import CancelledError
from datetime import UTC, datetime, timedelta
from typing import Any, TypeVar

from dbos import DBOS, WorkflowSerializationFormat

from ..._log import logger
from ..._storage.outages import describe, succeeds
from . import engine
from .protocol import TaskRecord
from .table import Job, TaskTable

T = TypeVar("T")

_TURN = 1.0  # An older turn starts no more tasks, and gives its slot back to DBOS.
_LINGER = 0.25  # How long a turn waits for its caller's next task.
_PAUSE_FACTOR = 10
_SWEEP_INTERVAL = 60  # A sweep reads all results, so it runs less often than the other checks.
_STOP_TIMEOUT = 10
_ENDED = ["SUCCESS", "ERROR", "CANCELLED", "MAX_RECOVERY_ATTEMPTS_EXCEEDED"]
_ORPHAN_AGE = timedelta(days=2)
_BATCH = 5000


class Worker:
    def __init__(
        self,
        table: TaskTable,
        queue: str,
        run: Callable[[str], Awaitable[None]],
        concurrency: int,
        takeover_after: float,
    ) -> None:
        self._queue = queue
        self._wake = threading.Event()
        self._table = table
        self._run = run
        self._loop = asyncio.get_running_loop()
        self._concurrency = concurrency
        self._takeover_after = takeover_after
        self._active: set[Job] = set()
        self._turns = 0
        self._lingering: dict[str, asyncio.Event] = {}
        self._idle = threading.Condition()
        self._stopping = threading.Event()
        self._stopped = threading.Event()
        self._silent_since: dict[Job, tuple[int, float]] = {}
        self._check_interval = max(engine.POLL_INTERVAL, min(takeover_after / 10, 5))
        self._last_check = self._next_sweep = 0.0
        self._runner = asyncio.Runner()
        # Each has its own thread, so that neither a busy event loop nor DBOS can make this worker look dead.
        loops = self._dispatch_loop, self._heartbeat_loop
        self._threads = [threading.Thread(target=loop, daemon=True) for loop in loops]

    def start(self) -> None:
        self._dbos_queue = engine.register(self._queue, self._execute, self._table.database, self._concurrency)
        for thread in self._threads:
            thread.start()

    def stop(self) -> None:
        self._stopping.set()
        self._wake.set()
        with self._idle:
            if not self._idle.wait_for(lambda: not self._turns, _STOP_TIMEOUT):
                logger.warning(
                    "%d tasks did not stop within %d seconds, and are left for another worker to take over. "
                    "A `def` handler must check its `Cancelation`.",
                    self._turns,
                    _STOP_TIMEOUT,
                )
        self._stopped.set()
        # In a thread with a timeout, because DBOS waits for each of its threads in turn while the database hangs.
        shutdown = threading.Thread(target=self._shut_down, daemon=True)
        shutdown.start()
        shutdown.join(_STOP_TIMEOUT)

    def notify(self, record: TaskRecord) -> None:
        """Start a task that this process has just made ready, without waiting for the next poll."""
        if record.queue == self._queue:
            if arrived := self._lingering.pop(record.caller, None):
                self._loop.call_soon_threadsafe(arrived.set)
            else:
                self._wake.set()

    def _shut_down(self) -> None:
        for thread in self._threads:
            thread.join(_STOP_TIMEOUT)
        engine.unregister(self._queue, self._execute)

    def _execute(self, caller: str) -> None:
        """The body of a workflow."""
        with self._idle:
            if self._stopping.is_set():
                return
            self._turns += 1
        try:
            # An empty context, so that DBOS does not treat the handler as part of this workflow.
            contextvars.Context().run(asyncio.run_coroutine_threadsafe, self._take_turn(caller), self._loop).result()
        except (Exception, CancelledError) as error:
            if not self._stopped.is_set():  # A run that outlasts the lifespan has no store to report to.
                logger.warning("A run of a task was interrupted, and will be repeated: %s.", type(error).__name__)
        finally:
            with self._idle:
                self._turns -= 1
                self._idle.notify_all()
            self._wake.set()

    async def _take_turn(self, caller: str) -> None:
        deadline = time.monotonic() + _TURN
        while time.monotonic() < deadline and not self._stopping.is_set():
            if not (job := await self._table.start(self._queue, caller)):
                if await self._linger(caller):
                    continue
                return
            self._active.add(job)
            try:
                await asyncio.ensure_future(self._run(job.task_id))  # So that no task sees another's context variables.
            except Exception:
                await asyncio.sleep(engine.POLL_INTERVAL)  # Or a brief fault would use up all the task's attempts.
                raise
            finally:
                self._active.discard(job)
                await succeeds(self._table.replace_job(job), _STOP_TIMEOUT)  # Failing that, it is taken over.

    async def _linger(self, caller: str) -> bool:
        """While half of the slots are free, one turn of a caller waits for another task. Returns whether one came."""
        if caller in self._lingering or self._turns > self._concurrency // 2:
            return False
        arrived = self._lingering[caller] = asyncio.Event()
        if not await succeeds(arrived.wait(), _LINGER):
            self._lingering.pop(caller, None)
        return arrived.is_set()

    def _heartbeat_loop(self) -> None:
        with asyncio.Runner() as runner:
            while not self._stopped.wait(min(self._takeover_after / 10, 1)):
                runner.run(succeeds(self._table.beat(list(self._active)), self._takeover_after / 3))

    def _dispatch_loop(self) -> None:
        failing = False
        with self._runner:
            while not self._stopping.is_set():
                self._wake.clear()
                try:
                    self._enqueue()
                    if time.monotonic() - self._last_check >= self._check_interval:
                        self._take_over()
                        self._delete_turns(status=_ENDED)
                    if time.monotonic() >= self._next_sweep:
                        self._sweep()
                    failing = False
                except Exception as error:
                    if not failing:
                        logger.warning("The `tasks` database failed, and will be tried again: %s", describe(error))
                    failing = True
                    self._silent_since.clear()
                self._wake.wait(engine.POLL_INTERVAL)

    def _wait(self, work: Awaitable[T]) -> T:
        """Use the table from the dispatching thread."""
        return self._runner.run(asyncio.wait_for(work, _STOP_TIMEOUT))

    def _list(self, **filters: Any) -> list[Any]:
        filters |= {"name": engine.WORKFLOW, "workflow_id_prefix": f"{self._queue}:", "limit": _BATCH}
        return DBOS.list_workflows(load_input=False, load_output=False, **filters)

    def _enqueue(self) -> None:
        """Have turns waiting in DBOS for the callers who have tasks waiting."""
        began = time.monotonic()
        if not (waiting := self._wait(self._table.waiting(self._queue))):
            return
        # By default only the latest version takes a turn, and after a rollback no process has that version.
        here = {"queue_name": self._dbos_queue, "app_version": DBOS.application_version}
        queued = Counter(turn.queue_partition_key for turn in self._list(status="ENQUEUED", **here))
        for caller, count in waiting.items():
            for _ in range(min(count, max(1, self._concurrency // len(waiting))) - queued[caller]):
                options: Any = {
                    **here,
                    "workflow_name": engine.WORKFLOW,
                    "workflow_id": f"{self._queue}:{secrets.token_hex(16)}:0",
                    "queue_partition_key": caller,
                    "serialization_type": WorkflowSerializationFormat.PORTABLE,
                }
                DBOS.enqueue_workflow_with_options(options, self._queue, caller, 0)
        DBOS.wake_queue(self._dbos_queue)
        if sum(waiting.values()) > 1:  # Under load, leave most of the time to the turns that there are.
            self._stopping.wait(min(_PAUSE_FACTOR * (time.monotonic() - began), _TURN))

    def _take_over(self) -> None:
        """Replace the jobs whose heartbeat has stopped.

        Only this worker's clock is used. Time in which it could not reach the database does not count, because the
        other workers probably could not either.
        """
        beats, now = self._wait(self._table.heartbeats(self._queue)), time.monotonic()
        before = self._silent_since if now - self._last_check < self._check_interval + self._takeover_after / 2 else {}
        self._last_check = now
        self._silent_since = {
            job: before[job] if job in before and before[job][0] == count else (count, now)
            for job, count in beats.items()
            if job not in self._active
        }
        overdue = [job for job, (_, since) in self._silent_since.items() if now - since > self._takeover_after]
        if taken := sum(self._wait(self._table.replace_job(job, beats[job])) for job in overdue):
            logger.warning("Taking over %d tasks from a worker that has stopped.", taken)
            self._wake.set()

    def _delete_turns(self, **filters: Any) -> None:
        if turns := self._list(**filters):
            DBOS.delete_workflows([turn.workflow_id for turn in turns])

    def _sweep(self) -> None:
        """Delete old results, and the turns of dead workers and of versions that no process has any more."""
        if dropped := self._wait(self._table.delete_old(self._queue)):
            logger.warning("%d task results were dropped early (max_results of DurableTaskManager).", dropped)
        self._delete_turns(end_time=(datetime.now(UTC) - _ORPHAN_AGE).isoformat())
        self._next_sweep = time.monotonic() + (0 if dropped else _SWEEP_INTERVAL)
