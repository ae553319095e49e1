"""The table of task records and their jobs."""

from collections.abc import Collection, Mapping
from dataclasses import fields
from typing import Any, NamedTuple

from ..._storage.database import Database, Table
from .protocol import TaskRecord
from .store import FORMAT

_MAX_CALLERS = 64

_FORMAT = Table(
    "mcp_task_format",
    "version INTEGER PRIMARY KEY",
    expires=None,
    on_create=(f"INSERT INTO mcp_task_format VALUES ({FORMAT})",),
)
# Each run of a task is a job. `job` numbers the latest, `enqueued` the latest that has started, and `beats` counts
# that job's heartbeats.
_TASKS = Table(
    "mcp_tasks",
    """id TEXT PRIMARY KEY, queue TEXT NOT NULL, caller TEXT NOT NULL, state TEXT NOT NULL, revision INTEGER NOT NULL,
    expires_at DOUBLE PRECISION NOT NULL, job INTEGER NOT NULL, enqueued INTEGER NOT NULL, beats INTEGER NOT NULL,
    data TEXT NOT NULL""",
    indexes={"by_state": "queue, state, caller"},
    expires="expires_at",
)

_CREATE = """
INSERT INTO mcp_tasks (id, queue, caller, state, revision, expires_at, job, enqueued, beats, data)
SELECT :id, :queue, :caller, :state, :revision, :expires_at, 1, 0, 0, :data WHERE (
    SELECT count(*) < :max_in_queue AND count(*) FILTER (WHERE caller = :caller) < :max_per_caller FROM mcp_tasks
    WHERE queue = :queue AND state IN ('working', 'waiting') AND expires_at > :now
) RETURNING id"""
_FIELDS = [field.name for field in fields(TaskRecord)]
_LOAD = f"SELECT {', '.join(_FIELDS)} FROM mcp_tasks WHERE id = :id AND expires_at > :now"
_REPLACE = """
UPDATE mcp_tasks SET state = :state, revision = :revision, expires_at = :expires_at, data = :data,
    job = CASE WHEN :state = 'working' AND state <> 'working' THEN job + 1 ELSE job END
WHERE id = :id AND revision = :revision - 1 RETURNING enqueued < job"""
_WORKING = "FROM mcp_tasks WHERE queue = :queue AND state = 'working'"
_WAITING = f"{_WORKING} AND enqueued < job AND expires_at > :now"
_CALLERS = f"SELECT caller, count(*) {_WAITING} GROUP BY caller ORDER BY min(expires_at) LIMIT {_MAX_CALLERS}"
_START = f"""UPDATE mcp_tasks SET enqueued = job, beats = 1 WHERE enqueued < job
AND id = (SELECT id {_WAITING} AND caller = :caller ORDER BY expires_at LIMIT 1) RETURNING id, job"""
_CURRENT = "id = :id AND job = :job AND state = 'working' AND beats = coalesce(:beats, beats)"
_FINISHED = "FROM mcp_tasks WHERE queue = :queue AND state = 'finished'"
# Each caller's newest result ranks before anyone's second, so a flood leaves every other caller an even share.
_SURPLUS = f"""SELECT id {_FINISHED}
ORDER BY row_number() OVER (PARTITION BY caller ORDER BY expires_at DESC), expires_at DESC LIMIT 5000 OFFSET :kept"""


class Job(NamedTuple):
    """One run of a task. A job is current while its task is working and has no later job."""

    task_id: str
    number: int


class TaskTable:
    def __init__(self, database: Database, max_results: int) -> None:
        self.database = database
        self._max_results = max_results

    async def prepare(self) -> None:
        """Create the tables. A database that a newer release has written is refused before anything changes."""
        self.database.check(_TASKS)
        [(found,)] = await self.database.execute(_FORMAT, "SELECT max(version) FROM mcp_task_format", {})
        if found != FORMAT:
            raise RuntimeError(
                f"The tasks database has format {found}, and this release of fastapi_mcp_server reads format "
                f"{FORMAT}. It has not been changed. Upgrade the package."
            )
        await self.load("")

    async def create(self, record: TaskRecord, max_per_caller: int, max_in_queue: int) -> bool:
        values = {**vars(record), "max_per_caller": max_per_caller, "max_in_queue": max_in_queue}
        return bool(await self.database.execute(_TASKS, _CREATE, values, lock=record.queue))

    async def load(self, task_id: str) -> TaskRecord | None:
        rows = await self._run(_LOAD, id=task_id)
        return TaskRecord(**dict(zip(_FIELDS, rows[0], strict=True))) if rows else None

    async def replace(self, record: TaskRecord) -> tuple[bool, bool]:
        """Whether the record was replaced, and whether it now has a job that waits to start."""
        rows = await self._run(_REPLACE, **vars(record))
        return bool(rows), bool(rows and rows[0][0])

    async def waiting(self, queue: str) -> dict[str, int]:
        """How many jobs wait to start, for each of the callers who have waited longest."""
        return dict(await self._run(_CALLERS, queue=queue))

    async def start(self, queue: str, caller: str) -> Job | None:
        """Take the caller's oldest waiting job."""
        rows = await self.database.execute(_TASKS, _START, {"queue": queue, "caller": caller}, lock=caller)
        return Job(*rows[0]) if rows else None

    async def beat(self, jobs: Collection[Job]) -> None:
        if ids := {f"id{n}": job.task_id for n, job in enumerate(jobs)}:
            pairs = ", ".join(f"(:id{n}, {job.number:d})" for n, job in enumerate(jobs))
            test = f"id IN (:{', :'.join(ids)}) AND (id, job) IN (VALUES {pairs})"  # The first uses the primary key.
            await self._run(f"UPDATE mcp_tasks SET beats = beats + 1 WHERE {test}", **ids)

    async def replace_job(self, job: Job, beats: int | None = None) -> bool:
        """Give the task a new job if this one is still current and, with `beats`, has had no more heartbeats."""
        # Usually it is not, and a read needs no turn to write.
        for statement in (
            "SELECT 1 FROM mcp_tasks WHERE {}",
            "UPDATE mcp_tasks SET job = job + 1 WHERE {} RETURNING 1",
        ):
            if not await self._run(statement.format(_CURRENT), id=job.task_id, job=job.number, beats=beats):
                return False
        return True

    async def heartbeats(self, queue: str) -> Mapping[Job, int]:
        """The heartbeat counts of the current jobs that have started."""
        rows = await self._run(f"SELECT id, job, beats {_WORKING} AND enqueued = job", queue=queue)
        return {Job(id_, number): beats for id_, number, beats in rows}

    async def delete_old(self, queue: str) -> int:
        """Delete a batch of expired tasks, and one of the results beyond `max_results`. Returns how many of those."""
        await self.database.sweep(_TASKS)
        if (await self._run(f"SELECT count(*) {_FINISHED}", queue=queue))[0][0] <= self._max_results:
            return 0
        # The ids are read first, so that SQLite's writers do not wait for the search.
        ids = {f"id{n}": id_ for n, (id_,) in enumerate(await self._run(_SURPLUS, queue=queue, kept=self._max_results))}
        delete = f"DELETE FROM mcp_tasks WHERE id IN (:{', :'.join(ids)}) RETURNING 1"
        return len(ids and await self._run(delete, **ids))

    async def _run(self, statement: str, /, **values: Any) -> list[Any]:
        return await self.database.execute(_TASKS, statement, values)
