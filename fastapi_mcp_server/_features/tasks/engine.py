"""The process's one DBOS instance, which all routers share. If the app has its own, that one is used."""

import logging
import re
import secrets
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import sqlalchemy as sa
from dbos import DBOS, DBOSPortableJSONSerializer, WorkflowSerializationFormat
from dbos import error as dbos_error

from ..._storage.database import TIMEOUT, Database
from ..._storage.postgres import Postgres, lock_key
from .protocol import slots_per_caller

WORKFLOW = "fastapi_mcp_server.task"
POLL_INTERVAL = 0.5

_LOG_INTERVAL = 300
_POSTGRES_TIMEOUTS = {"connect_timeout": 3, "tcp_user_timeout": 10_000, "keepalives_idle": 5, "keepalives_interval": 2}
_IDLE_SECONDS = 60

Execute = Callable[[str], None]
"""Runs one turn of a caller."""


class _Instance(NamedTuple):
    name: str
    database: Database
    cleanup: ExitStack


class _Throttle(logging.Filter):
    """During an outage each of DBOS's threads logs every retry. This passes one line from each place in its code."""

    def __init__(self) -> None:
        super().__init__()
        self._silent_until: dict[tuple[str, int], float] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        place, now = (record.pathname, record.lineno), time.monotonic()
        if now < self._silent_until.get(place, 0):
            return False
        self._silent_until[place] = now + _LOG_INTERVAL
        text = re.sub(r"Traceback \(most recent call last\):\n(?: .*\n)*", "", record.getMessage())
        record.msg, record.args, record.exc_info = text.partition("\n")[0], (), None
        return True


_lock = threading.Lock()
_executors: dict[str, list[Execute]] = {}
_launched: _Instance | None = None
"""The instance that this package launched. None while the app's own is in use."""


@DBOS.workflow(name=WORKFLOW, serialization_type=WorkflowSerializationFormat.PORTABLE)
def _workflow(queue: str, caller: str, _: int) -> None:
    """Outcomes go to the tasks' records, so the workflow has no result. Every release calls it with three arguments."""
    for execute in _executors.get(queue, [])[-1:]:
        execute(caller)


def register(queue: str, execute: Execute, database: Database, concurrency: int) -> str:
    """Have DBOS pass the queue's turns to `execute`. Returns the queue's name in DBOS."""
    global _launched
    with _lock:
        if _launched and _launched.database.identity != database.identity:
            raise RuntimeError("The routers of one process must have the same database for their tasks.")
        if not _executors:
            _launched = _launch(queue, database)
        _executors.setdefault(queue, []).append(execute)
        # DBOS ties a queue name to the first application that registers it, and ours is named after its first router.
        name = f"{_launched.name}.{queue}" if _launched else queue
    try:
        _start_queue(name, concurrency)
    except BaseException:
        unregister(queue, execute)
        raise
    return name


def unregister(queue: str, execute: Execute) -> None:
    global _launched
    with _lock:
        _executors[queue].remove(execute)
        if not _executors[queue]:
            del _executors[queue]
        if not _executors and _launched:
            instance, _launched = _launched, None
            instance.cleanup.close()


def _start_queue(name: str, concurrency: int) -> None:
    try:
        DBOS.register_queue(
            name,
            worker_concurrency=concurrency,
            partition_worker_concurrency=slots_per_caller(concurrency),
            polling_interval_sec=POLL_INTERVAL,
            on_conflict="always_update",
        )
        DBOS.wake_queue(name)  # Raises if the process does not listen to the queue.
    except dbos_error.DBOSException as error:
        raise RuntimeError(
            f"DBOS cannot run tasks in this process: {error.message}. If the app has its own DBOS: Launch it at import "
            f"or in the app's lifespan, and add {name!r} to DBOS.listen_queues() if the app calls that. For a process "
            "that is only to store tasks, use DurableTaskManager(url, concurrency=0)."
        ) from None


def _launch(name: str, database: Database) -> _Instance | None:
    """Launch DBOS, or return None if the app has made its own instance."""
    executor_id, engine = secrets.token_hex(8), _new_engine(database)
    DBOS(  # A singleton: if an instance exists, this changes nothing.
        config={
            "name": name,
            "system_database_engine": engine,
            # With DBOS's defaults, an upgrade would strand turns, and a starting worker would rerun the others'.
            "application_version": f"{name}-1",
            "executor_id": executor_id,
            "serializer": DBOSPortableJSONSerializer(),
            "log_level": "WARNING",
        }
    )
    if DBOS.executor_id != executor_id:
        return None
    with ExitStack() as cleanup:
        DBOS.logger.addFilter(throttle := _Throttle())
        cleanup.callback(DBOS.logger.removeFilter, throttle)
        cleanup.callback(_close_for_good, engine)  # DBOS does not wait for its workflows' threads.
        cleanup.callback(DBOS.destroy)
        with _migration_lock(engine):
            DBOS.launch()
        return _Instance(name, database, cleanup.pop_all())


def _new_engine(database: Database) -> sa.Engine:
    """DBOS's own engine would leave settings and prepared statements on a pooler's connections."""
    options: dict[str, Any] = {"hide_parameters": True, "pool_size": 6, "max_overflow": 0}
    if isinstance(database, Postgres):
        options |= {"isolation_level": "READ COMMITTED", "pool_pre_ping": True}
        engine = sa.create_engine(
            "postgresql+psycopg://", connect_args=_POSTGRES_TIMEOUTS | database.options, **options
        )
        sa.event.listen(engine, "begin", _limit_idle_time)
        return engine
    arguments = {"timeout": 6 * TIMEOUT, "isolation_level": "IMMEDIATE"}
    engine = sa.create_engine(sa.URL.create("sqlite", database=str(database.file)), connect_args=arguments, **options)
    # These commits need no fsync: a turn that a power failure loses is replaced from the table of tasks.
    pragmas = "PRAGMA foreign_keys=ON; PRAGMA synchronous=NORMAL"
    sa.event.listen(engine, "connect", lambda connection, _: connection.executescript(pragmas))
    return engine


def _limit_idle_time(connection: sa.Connection) -> None:
    """Have PostgreSQL end the session of a worker that freezes in a transaction, which releases that worker's locks."""
    # Through SQLAlchemy, so that it discards a lost connection and raises the error that DBOS retries.
    if not connection.connection.autocommit:
        connection.exec_driver_sql(f"SET LOCAL idle_in_transaction_session_timeout = '{_IDLE_SECONDS}s'")


def _close_for_good(engine: sa.Engine) -> None:
    """Close the idle connections now, and each busy one when its thread returns it."""
    sa.event.listen(engine, "checkin", lambda _, record: record.invalidate())
    engine.dispose()


@contextmanager
def _migration_lock(engine: sa.Engine) -> Iterator[None]:
    """Let one worker at a time launch DBOS, whose own lock belongs to a session and so fails behind a pooler."""
    # Polled, because a statement that waits for the lock would block DBOS's CREATE INDEX CONCURRENTLY.
    attempt = f"SELECT pg_try_advisory_xact_lock({lock_key('migration')})"
    deadline = time.monotonic() + 2 * _IDLE_SECONDS
    while time.monotonic() < deadline:
        # A transaction for each attempt, or waiting workers could fill a pooler and leave DBOS no connection.
        with engine.begin() as connection:
            if engine.name == "sqlite" or connection.exec_driver_sql(attempt).scalar():
                yield
                return
        time.sleep(0.05)
    raise TimeoutError("Other workers are still setting up the `tasks` database.")
