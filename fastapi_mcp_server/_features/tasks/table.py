"""The table of task records and their jobs. Every method blocks."""

import time
from collections.abc import Collection, Mapping
from dataclasses import fields
from typing import Any, NamedTuple

import sqlalchemy as sa

from ..._storage.sqlite import use_wal
from .database import BUSY_TIMEOUT, Database
from .protocol import TaskRecord
from .store import FORMAT

BATCH = 500
_DBOS_TABLE = "dbos_migrations"  # An app that runs DBOS itself can keep it in the same file.
_LOGIN_TABLES = "mcp_logins_"  # The login store can share the file, because it never leaves a transaction open.

_metadata = sa.MetaData()
_format = sa.Table(
    "mcp_task_format", _metadata, sa.Column("version", sa.Integer, primary_key=True, autoincrement=False)
)
_tasks = sa.Table(
    "mcp_tasks",
    _metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("queue", sa.Text, nullable=False),
    sa.Column("caller", sa.Text, nullable=False),
    sa.Column("state", sa.Text, nullable=False),
    sa.Column("revision", sa.Integer, nullable=False),
    sa.Column("expires_at", sa.Double, nullable=False),
    # Each run of a task is a job: one DBOS workflow. `job` numbers the latest, and `enqueued` the latest given to DBOS.
    sa.Column("job", sa.Integer, nullable=False),
    sa.Column("enqueued", sa.Integer, nullable=False),
    sa.Column("beats", sa.Integer, nullable=False),  # The job's heartbeats. 0 while it waits in DBOS.
    sa.Column("data", sa.Text, nullable=False),
    sa.Index("mcp_tasks_by_state", "queue", "state", "caller"),
    sa.Index("mcp_tasks_by_expiry", "expires_at"),
)
_c = _tasks.c
_RECORD = [_c[field.name] for field in fields(TaskRecord)]

# These statements run for every task, so they are built once.
_UNEXPIRED = _c.expires_at > sa.bindparam("now")
_IN_QUEUE = _c.queue == sa.bindparam("in_queue")
_CURRENT = sa.and_(  # The first test lets the database use the primary key.
    _c.id.in_(sa.bindparam("ids")), sa.tuple_(_c.id, _c.job).in_(sa.bindparam("jobs")), _c.state == "working"
)
_CREATE = sa.text("""
    INSERT INTO mcp_tasks (id, queue, caller, state, revision, expires_at, job, enqueued, beats, data)
    SELECT :id, :queue, :caller, :state, :revision, :expires_at, 1, 0, 0, :data WHERE (
        SELECT count(*) < :max_in_queue AND count(*) FILTER (WHERE caller = :caller) < :max_per_caller FROM mcp_tasks
        WHERE queue = :queue AND state IN ('working', 'waiting') AND expires_at > :now
    ) RETURNING id
""")
_LOAD = sa.select(*_RECORD).where(_c.id == sa.bindparam("task_id"), _UNEXPIRED)
_REPLACE = _tasks.update().where(_c.id == sa.bindparam("task_id"), _c.revision == sa.bindparam("old")).returning(_c.id)
_REPLACE_WORKING = _REPLACE.values(job=sa.case((_c.state == "working", _c.job), else_=_c.job + 1))
_RANK = sa.func.row_number().over(partition_by=_c.caller, order_by=(_c.enqueued < _c.job, _c.expires_at))
_RANKED = (
    sa.select(_RANK.label("rank"), _c.id, _c.job, _c.enqueued, _c.expires_at)
    .where(_IN_QUEUE, _c.state == "working", _UNEXPIRED)
    .subquery()
    .c
)
_WAITING = (
    sa.select(_RANKED.rank, _RANKED.id, _RANKED.job)
    .where(_RANKED.enqueued < _RANKED.job)
    .order_by(_RANKED.rank, _RANKED.expires_at)
    .limit(sa.bindparam("most"))
)
_SELECT_JOBS = sa.select(_c.id, _c.job).where(_CURRENT)
_UNSTARTED = _SELECT_JOBS.where(_c.beats == 0)
_UPDATE_JOBS = _tasks.update().where(_CURRENT).returning(_c.id, _c.job)
_CLAIM = _UPDATE_JOBS.where(_c.enqueued < _c.job).values(enqueued=_c.job, beats=0)
_BEAT = _UPDATE_JOBS.values(beats=_c.beats + 1)
_REQUEUE = _UPDATE_JOBS.values(job=_c.job + 1)


class Job(NamedTuple):
    """One run of a task. A job is current while its task is working and has no later job."""

    task_id: str
    number: int


class Table:
    def __init__(self, database: Database, max_results: int) -> None:
        self.database = database
        self._max_results = max_results

    def prepare(self) -> None:
        """Create the tables. A database that a newer release has written is refused before anything changes."""
        file = self.database.file
        if file is not None and not file.exists():
            file.touch(0o600)  # The file holds arguments and results.

        def create_tables(connection: sa.Connection) -> None:
            tables = [name for name in sa.inspect(connection).get_table_names() if not name.startswith(_LOGIN_TABLES)]
            if _format.name in tables:
                found = connection.scalar(sa.select(sa.func.max(_format.c.version)))
                if found != FORMAT:
                    raise RuntimeError(
                        f"The tasks database has format {found}, and this release of fastapi_mcp_server reads format "
                        f"{FORMAT}. It has not been changed. Upgrade the package."
                    )
            elif file is not None and tables and _DBOS_TABLE not in tables:
                raise RuntimeError(
                    f"tasks= needs a SQLite file of its own, and {file.name} has other tables. SQLite has one "
                    "writer, so a handler's open transaction would block its own task."
                )
            else:
                _metadata.create_all(connection)
                connection.execute(_format.insert().values(version=FORMAT))

        self.database.exclusively("tables", create_tables)
        if file is not None:
            use_wal(file, BUSY_TIMEOUT)

    def create(self, record: TaskRecord, max_per_caller: int, max_in_queue: int) -> bool:
        values = {**vars(record), "max_per_caller": max_per_caller, "max_in_queue": max_in_queue, "now": time.time()}
        return bool(self.database.write_exclusively(record.queue, _CREATE, values))

    def load(self, task_id: str) -> TaskRecord | None:
        rows = self.database.read(_LOAD, {"task_id": task_id, "now": time.time()})
        return TaskRecord(**rows[0]._asdict()) if rows else None

    def replace(self, record: TaskRecord) -> bool:
        values = {name: getattr(record, name) for name in ("state", "revision", "expires_at", "data")}
        statement = _REPLACE_WORKING if record.state == "working" else _REPLACE
        return bool(self.database.write(statement, {**values, "task_id": record.id, "old": record.revision - 1}))

    def waiting(self, queue: str, most: int) -> list[tuple[int, Job]]:
        """The jobs that have not been given to DBOS, with their ranks, as `select_fairly` takes them."""
        rows = self.database.read(_WAITING, {"in_queue": queue, "now": time.time(), "most": most})
        return [(rank, Job(task_id, number)) for rank, task_id, number in rows]

    def claim(self, jobs: Collection[Job]) -> list[Job]:
        """Mark jobs as given to DBOS. Returns those that no other worker has claimed."""
        return _jobs(self.database.write(_CLAIM, _values(jobs)))

    def beat(self, jobs: Collection[Job]) -> list[Job]:
        """Record a heartbeat for each job. Returns the jobs that are still current."""
        return _jobs(self.database.write(_BEAT, _values(jobs)))

    def requeue(self, jobs: Collection[Job]) -> None:
        """Give a new job to each task that is still working although its job has ended."""
        if current := self.current(jobs):  # Usually none, and a read needs no turn to write.
            self.database.write(_REQUEUE, _values(current))

    def current(self, jobs: Collection[Job]) -> list[Job]:
        return _jobs(self.database.read(_SELECT_JOBS, _values(jobs)))

    def unstarted(self, jobs: Collection[Job]) -> list[Job]:
        return _jobs(self.database.read(_UNSTARTED, _values(jobs)))

    def heartbeats(self, queue: str) -> dict[Job, int]:
        """The heartbeat counts of the current jobs that have been given to DBOS."""
        given = sa.select(_c.id, _c.job, _c.beats).where(_IN_QUEUE, _c.state == "working", _c.enqueued == _c.job)
        return {
            Job(task_id, number): beats for task_id, number, beats in self.database.read(given, {"in_queue": queue})
        }

    def take_over(self, heartbeats: Mapping[Job, int]) -> list[Job]:
        """Replace the jobs that still have these heartbeat counts, and return the replaced jobs."""
        unchanged = sa.tuple_(_c.id, _c.beats).in_([(job.task_id, beats) for job, beats in heartbeats.items()])
        rows = self.database.write(_REQUEUE.where(unchanged), _values(heartbeats))
        return [Job(task_id, number - 1) for task_id, number in rows]

    def delete_expired(self) -> None:
        self._delete(sa.select(_c.id).where(_c.expires_at <= time.time()).limit(BATCH))

    def delete_surplus(self, queue: str) -> int:
        """Delete a batch of the results beyond `max_results`, and return how many.

        Each caller's newest result ranks before anyone's second, so a flood leaves every other caller an even share.
        """
        finished = _c.queue == queue, _c.state == "finished"
        if self.database.read(sa.select(sa.func.count()).where(*finished))[0][0] <= self._max_results:
            return 0
        rank = sa.func.row_number().over(partition_by=_c.caller, order_by=_c.expires_at.desc())
        ranked = sa.select(_c.id).where(*finished).order_by(rank, _c.expires_at.desc()).offset(self._max_results)
        return self._delete(ranked.limit(BATCH * 10))

    def _delete(self, selection: sa.Executable) -> int:
        """The ids are read first, so that SQLite's writers do not wait for the search."""
        ids = [task_id for (task_id,) in self.database.read(selection)]
        return len(ids and self.database.write(_tasks.delete().where(_c.id.in_(ids)).returning(_c.id)))


def _values(jobs: Collection[Job]) -> dict[str, Any]:
    return {"ids": [job.task_id for job in jobs], "jobs": list(jobs)}


def _jobs(rows: list[Any]) -> list[Job]:
    return [Job(*row) for row in rows]
