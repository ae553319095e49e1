"""Connections to the SQLite or PostgreSQL database of tasks. Every method blocks."""

import re
import threading
import time
import zlib
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import psycopg
import sqlalchemy as sa

from ..._storage.postgres_connections import SCHEME, connection_options

T = TypeVar("T")

BUSY_TIMEOUT = 30

_POOL = {"pool_size": 6, "max_overflow": 2}  # More than the manager has threads, so requests delay no heartbeat.
_POSTGRES_TIMEOUTS = {"connect_timeout": 3, "tcp_user_timeout": 10_000, "keepalives_idle": 5, "keepalives_interval": 2}
_LOCK_NAMESPACE = 0x6D6370
_MAX_CONFLICTS = 20

# PostgreSQL ends the session of a worker that freezes in a transaction, which releases that worker's locks.
_IDLE_TIMEOUT = "SET LOCAL idle_in_transaction_session_timeout = '{}s'"
_LOCK_IDLE_SECONDS = 4
_DBOS_IDLE_SECONDS = 60


class Database:
    def __init__(self, url: str) -> None:
        self.file: Path | None = None
        """The SQLite file, or None on PostgreSQL."""
        self.options: dict[str, Any] = {}
        """The arguments for psycopg, on PostgreSQL."""
        if re.match(SCHEME, url):
            self.options = _POSTGRES_TIMEOUTS | connection_options(psycopg, url, "tasks=")
        elif match := re.fullmatch(r"sqlite(?:\+\w+)?(:///(?!:memory:$)[^?]+)", url):
            self.file = Path(sa.make_url(f"sqlite{match[1]}").database or "").absolute()
        if self.file is None and not self.options.get("dbname"):  # The URL may hold a password, so it is not quoted.
            raise ValueError('tasks= takes "sqlite:///<file>", "postgresql://…/<database>" or a TaskManager.')
        self._engine = self._new_engine(**_POOL)
        # A statement that commits itself leaves no lock behind if its worker freezes.
        self._autocommit = self._engine if self.file else self._engine.execution_options(isolation_level="AUTOCOMMIT")
        self._write_lock = threading.Lock()
        self._pending: deque[tuple[Callable[[sa.Connection], Any], Future[Any]]] = deque()

    def _new_engine(self, **pool: int) -> sa.Engine:
        if self.file is None:
            # At a stricter isolation level, a count made after waiting for a lock would miss the last holder's rows.
            return sa.create_engine(
                "postgresql+psycopg://",
                connect_args=self.options,
                isolation_level="READ COMMITTED",
                pool_pre_ping=True,
                hide_parameters=True,
                **pool,
            )
        url = sa.URL.create("sqlite", database=str(self.file))
        arguments = {"timeout": BUSY_TIMEOUT, "isolation_level": "IMMEDIATE"}
        engine = sa.create_engine(url, connect_args=arguments, hide_parameters=True, **pool)
        # Some builds of SQLite default to no fsync in WAL mode.
        pragmas = "PRAGMA secure_delete=ON; PRAGMA synchronous=FULL"
        sa.event.listen(engine, "connect", lambda connection, _: connection.executescript(pragmas))
        return engine

    def engine_for_dbos(self) -> sa.Engine:
        """DBOS's own engine would leave settings and prepared statements on a pooler's connections."""
        engine = self._new_engine(pool_size=5, max_overflow=0)

        def configure_sqlite(connection: Any, _: object) -> None:
            connection.execute("PRAGMA foreign_keys=ON")
            # These commits need no fsync: a job that a power failure loses is replaced from the table of tasks.
            connection.execute("PRAGMA synchronous=NORMAL")

        def limit_idle_time(connection: sa.Connection) -> None:
            # Through SQLAlchemy, so that it discards a lost connection and raises the error that DBOS retries.
            if not connection.connection.autocommit:
                connection.exec_driver_sql(_IDLE_TIMEOUT.format(_DBOS_IDLE_SECONDS))

        if self.file:
            sa.event.listen(engine, "connect", configure_sqlite)
        else:
            sa.event.listen(engine, "begin", limit_idle_time)
        return engine

    def close(self) -> None:
        self._engine.dispose()

    def exclusively(self, name: str, work: Callable[[sa.Connection], T]) -> T:
        """Run `work` in a transaction, while no other worker runs any under this name. Returns once it is durable."""
        if self.file:
            return self._commit_in_group(work)
        with self._engine.begin() as connection:
            lock = f"SELECT pg_advisory_xact_lock({_lock_key(name)})"
            connection.exec_driver_sql(f"{_IDLE_TIMEOUT.format(_LOCK_IDLE_SECONDS)}; {lock}")
            return work(connection)

    def _commit_in_group(self, work: Callable[[sa.Connection], T]) -> T:
        """SQLite has one writer. The thread whose turn it is commits all pending writes together, with one fsync."""
        outcome: Future[T] = Future()
        self._pending.append((work, outcome))
        with self._write_lock:
            if not outcome.done():
                group = [self._pending.popleft() for _ in range(len(self._pending))]
                try:
                    with self._engine.begin() as connection:
                        connection.exec_driver_sql("BEGIN IMMEDIATE")
                        results = [write(connection) for write, _ in group]
                except Exception as error:
                    for _, future in group:
                        future.set_exception(error)
                else:
                    for (_, future), result in zip(group, results, strict=True):
                        future.set_result(result)
        return outcome.result()

    @contextmanager
    def migration_lock(self) -> Iterator[None]:
        """Let one worker at a time launch DBOS, whose own lock belongs to a session and so fails behind a pooler."""
        if self.file:
            yield
            return
        # Polled, because a statement that waits for the lock would block DBOS's CREATE INDEX CONCURRENTLY.
        attempt = f"SELECT pg_try_advisory_xact_lock({_lock_key('migration')})"
        deadline = time.monotonic() + 2 * _DBOS_IDLE_SECONDS
        while time.monotonic() < deadline:
            # A transaction for each attempt, or waiting workers could fill a pooler and leave DBOS no connection.
            with self._engine.begin() as connection:
                connection.exec_driver_sql(_IDLE_TIMEOUT.format(_DBOS_IDLE_SECONDS))
                if connection.exec_driver_sql(attempt).scalar():
                    yield
                    return
            time.sleep(0.05)
        raise TimeoutError("Other workers are still setting up the `tasks` database.")

    def read(self, statement: sa.Executable, values: Mapping[str, Any] | None = None) -> list[Any]:
        """Run one statement as its own transaction, and return its rows."""
        for _ in range(_MAX_CONFLICTS):
            with self._autocommit.connect() as connection, _suppress_serialization_failure():
                return list(connection.execute(statement, values))
        raise TimeoutError("A statement kept conflicting with those of other workers.")

    def write(self, statement: sa.Executable, values: Mapping[str, Any] | None = None) -> list[Any]:
        """Like `read`, for a statement with `RETURNING`. The change is durable when this returns."""
        if self.file:
            return self._commit_in_group(lambda connection: list(connection.execute(statement, values)))
        return self.read(statement, values)

    def write_exclusively(self, name: str, statement: sa.TextClause, values: Mapping[str, Any]) -> list[Any]:
        """`write`, under the lock of `exclusively`.

        PostgreSQL gets the whole transaction at once, so the other workers never wait for a round trip to this one.
        """
        if self.file:
            return self.write(statement, values)
        lock = f"SET TRANSACTION ISOLATION LEVEL READ COMMITTED; SELECT pg_advisory_xact_lock({_lock_key(name)})"
        with self._autocommit.connect() as connection:
            driver: Any = connection.connection.driver_connection
            try:
                with psycopg.ClientCursor(driver) as cursor:  # Only this cursor binds values in several statements.
                    cursor.execute(f"{lock}; {statement.compile(self._engine)}", values)
                    return cursor.set_result(-1).fetchall()
            except psycopg.OperationalError:
                connection.invalidate()
                raise


def close_for_good(engine: sa.Engine) -> None:
    """Close the idle connections now, and each busy one when its thread returns it."""
    sa.event.listen(engine, "checkin", lambda _, record: record.invalidate())
    engine.dispose()


@contextmanager
def _suppress_serialization_failure() -> Iterator[None]:
    """A lone statement has the database's default isolation level, at which it can lose a race and change nothing."""
    try:
        yield
    except sa.exc.OperationalError as error:
        if not isinstance(error.orig, psycopg.errors.SerializationFailure | psycopg.errors.DeadlockDetected):
            raise


def _lock_key(name: str) -> str:
    return f"{_LOCK_NAMESPACE}, {zlib.crc32(name.encode()) >> 1}"
