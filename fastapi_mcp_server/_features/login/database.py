"""Running one SQL statement at a time on SQLite or PostgreSQL.

Every statement is its own transaction, and nothing is kept on a connection, so PgBouncer can pool by transaction.
"""

import asyncio
import re
import sqlite3
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from ..._extras import import_extra
from ..._storage.connections import Connections
from ..._storage.postgres_connections import postgres_connections
from ..._storage.sqlite import use_wal

Rows = list[tuple[Any, ...]]

TIMEOUT = 5  # Claude.ai gives an OAuth endpoint ten seconds.
_MAX_CONNECTIONS = 8
_SCHEMA_LOCK = int.from_bytes(b"mcplogin")
_MAX_CONFLICTS = 20


def open_database(url: str, schema: str) -> "Sqlite | Postgres":
    """Nothing connects yet. `schema` runs if a table is missing. The URL may hold a password: no error quotes it."""
    # A driver's name, as in postgresql+asyncpg://, is for the app's SQLAlchemy.
    match = re.fullmatch(r"(sqlite|postgres|postgresql)(?:\+\w+)?://(.+)", url) if isinstance(url, str) else None
    if match and match[1] != "sqlite":
        return Postgres(url, schema)
    if match and re.fullmatch(r"/(?!:memory:)[^?]+", match[2]):
        return Sqlite(Path(match[2][1:]).absolute(), schema)
    raise ValueError('store= takes "sqlite:///<file>" or "postgresql://…/<database>".')


class Sqlite:
    def __init__(self, file: Path, schema: str) -> None:
        if not file.parent.is_dir():
            raise ValueError(f"store= names a file in {file.parent}, and that folder does not exist.")
        self._file = file
        self._schema = schema
        self._readers: Connections[sqlite3.Connection] = Connections(
            self._connect_reader, _close, size=1, connection_error=sqlite3.Error, passwords=[]
        )

    async def run(self, statement: str, values: Sequence[object]) -> Rows:
        async def read(connection: sqlite3.Connection) -> Rows:
            return connection.execute(statement, values).fetchall()

        if statement.startswith("SELECT"):
            # In WAL mode a read waits for no writer, and costs less than handing it to a thread. If it would have to
            # wait after all, or the file is not set up, it fails at once and the thread takes over.
            with suppress(ConnectionError):
                return await self._readers.run(read)
        try:
            async with asyncio.timeout(TIMEOUT):
                return await asyncio.to_thread(self._run_blocking, statement, values)
        except sqlite3.Error as error:
            raise ConnectionError(f"{self._file}: {error}") from None

    async def close(self) -> None:
        await self._readers.close()

    async def _connect_reader(self) -> sqlite3.Connection:
        return sqlite3.connect(f"{self._file.as_uri()}?mode=rw", uri=True, timeout=0, isolation_level=None)

    def _run_blocking(self, statement: str, values: Sequence[object]) -> Rows:
        with suppress(FileExistsError):  # Opening an existing file here would release SQLite's locks on it.
            self._file.touch(0o600, exist_ok=False)
        with closing(sqlite3.connect(self._file, timeout=TIMEOUT, isolation_level=None)) as connection:
            try:
                return connection.execute(statement, values).fetchall()
            except sqlite3.OperationalError as error:
                if "no such table" not in str(error):
                    raise
            use_wal(self._file, TIMEOUT)
            connection.executescript(f"BEGIN IMMEDIATE; {self._schema} COMMIT;")
            return connection.execute(statement, values).fetchall()


async def _close(connection: sqlite3.Connection) -> None:
    connection.close()


class Postgres:
    def __init__(self, url: str, schema: str) -> None:
        psycopg = import_extra("psycopg", "postgres", "A PostgreSQL store")
        self._errors = psycopg.errors
        # Without the lock, IF NOT EXISTS fails in all but one of the workers that start together.
        self._schema = f"SELECT pg_advisory_xact_lock({_SCHEMA_LOCK}); {schema}"
        self._connections = postgres_connections(psycopg, url, "store=", _MAX_CONNECTIONS)

    async def run(self, statement: str, values: Sequence[object]) -> Rows:
        async def execute(connection: Any) -> Rows:
            for _ in range(_MAX_CONFLICTS):
                try:
                    cursor = await connection.execute(statement.replace("?", "%s"), values)
                    return list(await cursor.fetchall()) if cursor.description else []
                except self._errors.UndefinedTable:  # Only now, so that a role that is given the table needs no CREATE.
                    await connection.execute(self._schema)
                except (self._errors.SerializationFailure, self._errors.DeadlockDetected):
                    pass  # The statement lost a race with another worker's, and changed nothing.
            raise ConnectionError("a statement kept conflicting with others")

        async with asyncio.timeout(TIMEOUT):
            return await self._connections.run(execute)

    async def close(self) -> None:
        await self._connections.close()
