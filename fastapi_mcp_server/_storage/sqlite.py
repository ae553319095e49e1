"""A SQLite file that the workers of one machine share."""

import asyncio
import os
import sqlite3
import threading
import time
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

from .connections import Refused
from .database import TABLE_PREFIXES, TIMEOUT, Database, Rows, Table, Values

MIN_VERSION = (3, 35)  # For RETURNING.
_DBOS_TABLE = "dbos_migrations"  # DBOS keeps its tables beside those of tasks.


class _Connection(sqlite3.Connection):
    """Closes with its thread or its database, because a router that has no lifespan is never told to close it."""

    def __del__(self) -> None:
        with suppress(sqlite3.ProgrammingError):  # It was never opened.
            self.close()


class _Job(NamedTuple):
    table: Table | None
    statement: str
    values: Values
    outcome: Future[Rows]


class _Process:
    """One process's connections. SQLite has one writer, so one thread writes, and commits what waits together."""

    def __init__(self) -> None:
        self.thread = ThreadPoolExecutor(1, "mcp-sqlite")
        self.jobs: deque[_Job] = deque()
        self.per_thread = threading.local()
        self.tables: set[str] = set()
        """The tables that are known to exist."""


class Sqlite(Database):
    file: Path
    clock = ":now"
    json_patch = "json_patch({}, {})"
    _delete_some = "DELETE FROM {table} WHERE rowid IN (SELECT rowid FROM {rows})"

    def __init__(self, file: Path, setting: str, advice: str = "") -> None:
        super().__init__(setting, advice)
        self.file = self.identity = file
        self._processes: dict[int, _Process] = {}  # A forked child must neither use nor close its parent's.

    def check(self, table: Table) -> None:
        if sqlite3.sqlite_version_info < MIN_VERSION:
            raise RuntimeError(f"The {self.setting} needs SQLite 3.35, and this Python has {sqlite3.sqlite_version}.")
        if not self.file.parent.is_dir():
            raise RuntimeError(f"The {self.setting} names a file in {self.file.parent}, which does not exist.")
        with suppress(sqlite3.Error), closing(self._connect(TIMEOUT)) as connection:
            tables = _tables_in(connection)
            others = [name for name in tables if not name.startswith((*TABLE_PREFIXES, "sqlite_"))]
            if others and table.name not in tables and _DBOS_TABLE not in tables:
                raise RuntimeError(
                    f"The {self.setting} needs a SQLite file of its own, and {self.file.name} has other tables. "
                    "SQLite has one writer, so a handler's open transaction would block its own call."
                )

    async def close(self) -> None:
        await super().close()
        if process := self._processes.pop(os.getpid(), None):
            await asyncio.wrap_future(process.thread.submit(lambda: vars(process.per_thread).clear()))

    async def _execute(self, table: Table | None, statement: str, values: Values, lock: str | None) -> Rows:
        process = self._processes.get(pid := os.getpid()) or self._processes.setdefault(pid, _Process())
        if statement.startswith("SELECT") and ";" not in statement and (not table or table.name in process.tables):
            # In WAL mode a read waits for no writer, and costs less than handing it to a thread. If it would have to
            # wait after all, it fails at once and the thread takes over.
            with suppress(sqlite3.OperationalError):
                if table and table.is_scanned:
                    return await asyncio.to_thread(self._scan, statement, {"now": time.time(), **values})
                return self._connection(process, 0).execute(statement, {"now": time.time(), **values}).fetchall()
        process.jobs.append(job := _Job(table, statement, values, Future()))
        process.thread.submit(self._run_jobs, process)
        return await asyncio.wrap_future(job.outcome)

    def _scan(self, statement: str, values: Values) -> Rows:
        """On a connection of its own, so that no write waits behind it."""
        with closing(self._connect(TIMEOUT)) as connection:
            return connection.execute(statement, values).fetchall()

    def _run_jobs(self, process: _Process) -> None:
        jobs = [process.jobs.popleft() for _ in range(len(process.jobs))]
        jobs = [job for job in jobs if job.outcome.set_running_or_notify_cancel()]
        if jobs and not self._commit(process, jobs):
            for job in jobs:  # So that one job's mistake fails no other.
                self._commit(process, [job])

    def _commit(self, process: _Process, jobs: list[_Job]) -> bool:
        """Run the jobs as one transaction, and give each its outcome. False if they must be tried one by one."""
        try:
            for job in jobs:
                if job.table and job.table.name not in process.tables:
                    self._create(job.table)
                    process.tables.add(job.table.name)
            with self._connection(process, TIMEOUT) as connection:
                is_durable = any(job.table and job.table.durable for job in jobs)
                connection.execute(f"PRAGMA synchronous={'FULL' if is_durable else 'NORMAL'}")
                if any(not job.statement.startswith("SELECT") or ";" in job.statement for job in jobs):
                    connection.execute("BEGIN IMMEDIATE")
                results = [_run(connection, job) for job in jobs]
        except Exception as error:
            is_busy = getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY
            if not is_busy:
                process.tables.clear()
                if len(jobs) > 1:
                    return False
            for job in jobs:
                job.outcome.set_exception((ConnectionError if is_busy else Refused)(f"{self.file}: {error}"))
        else:
            for job, rows in zip(jobs, results, strict=True):
                job.outcome.set_result(rows)
        return True

    def _create(self, table: Table) -> None:
        with suppress(FileExistsError):
            self._create_file()
        self.check(table)
        with closing(self._connect(TIMEOUT)) as connection, connection:
            if table.name not in _tables_in(connection):
                _use_wal(connection)
                connection.execute("BEGIN IMMEDIATE")
                for statement in () if table.name in _tables_in(connection) else table.definition():
                    connection.execute(statement)

    def _create_file(self) -> None:
        self.file.touch(0o600, exist_ok=False)  # Opening an existing file here would release SQLite's locks on it.

    def _connection(self, process: _Process, timeout: float) -> sqlite3.Connection:
        connection: sqlite3.Connection | None = getattr(process.per_thread, "connection", None)
        if connection is None:
            connection = process.per_thread.connection = self._connect(timeout)
        return connection

    def _connect(self, timeout: float) -> sqlite3.Connection:
        uri = f"{self.file.as_uri()}?mode=rw"
        connection = _Connection(uri, timeout, isolation_level=None, check_same_thread=False, uri=True)
        connection.execute("PRAGMA secure_delete=ON")
        connection.create_function("least", 2, min, deterministic=True)  # PostgreSQL's names.
        connection.create_function("greatest", 2, max, deterministic=True)
        return connection


def _run(connection: sqlite3.Connection, job: _Job) -> Rows:
    values = {"now": time.time(), **job.values}
    return [connection.execute(statement, values).fetchall() for statement in job.statement.split(";")][-1]


def _tables_in(connection: sqlite3.Connection) -> list[str]:
    return [name for (name,) in connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'")]


def _use_wal(connection: sqlite3.Connection) -> None:
    """So that a read never waits for a writer. The switch ignores the busy timeout, hence the loop."""
    deadline = time.monotonic() + TIMEOUT
    while True:
        try:
            connection.execute("PRAGMA journal_mode=WAL").fetchall()
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.02)
