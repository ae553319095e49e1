"""The backend on a PostgreSQL server."""

import asyncio
import base64
import hashlib
import json
import time
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing
from typing import Any

from .._extras import import_extra
from .connections import HEARTBEAT, decode, encode
from .postgres_connections import postgres_connections

_PREFIX = "mcp1"  # The number is the version of the stored format.
_RECORDS = f"{_PREFIX}_records"
_BUCKETS = f"{_PREFIX}_buckets"
_PART_SIZE = 7900  # NOTIFY takes less than 8,000 bytes.
_SWEEP_INTERVAL = 60
_SWEEP_WRITES = 1000
_SWEEP_ROWS = 5000  # More rows than are written between two cleanups, and few enough to delete quickly.
_POLL_INTERVAL = 0.1
_POLL_BATCH = 32
_MESSAGE_TTL = 60
_COUNTER_TTL = 3600
_NOW = "extract(epoch FROM clock_timestamp())::float8"

# At a stricter isolation level, concurrent updates of one bucket would fail instead of waiting.
_TRANSACTION = "SET TRANSACTION ISOLATION LEVEL READ COMMITTED; SET LOCAL statement_timeout = '5s';"

# One transaction. Without the lock, IF NOT EXISTS fails in all but one of the workers that start together.
_CREATE = f"""
SELECT pg_advisory_xact_lock({int.from_bytes(_PREFIX.encode())});
CREATE TABLE IF NOT EXISTS {_RECORDS} (key bytea PRIMARY KEY, fields jsonb NOT NULL, expires float8 NOT NULL);
CREATE INDEX IF NOT EXISTS {_RECORDS}_expires ON {_RECORDS} (expires);
CREATE UNLOGGED TABLE IF NOT EXISTS {_BUCKETS} (
    key bytea PRIMARY KEY, tokens float8 NOT NULL, counted float8 NOT NULL, wait float8 NOT NULL,
    expires float8 NOT NULL
);
CREATE INDEX IF NOT EXISTS {_BUCKETS}_expires ON {_BUCKETS} (expires);
"""

# LISTEN does not work through a pooler, so listeners there poll. They keep a counter for the topic among the records.
# While the counter exists, each message is also stored under its number, and the counter's row lock orders the commits.
# A new counter starts at the time in microseconds, so that a listener that knew an earlier counter sees a gap.
_KEEP_COUNTER = f"""
INSERT INTO {_RECORDS} AS stored
VALUES (%(topic)s::bytea || int8send(0), to_jsonb(({_NOW} * 1e6)::int8), {_NOW} + {_COUNTER_TTL})
ON CONFLICT (key) DO UPDATE SET
    fields = CASE WHEN stored.expires > {_NOW} THEN stored.fields ELSE excluded.fields END, expires = excluded.expires
RETURNING fields
"""

# The notifications of one transaction arrive together and in order.
_PUBLISH = f"""
WITH message AS (SELECT string_to_array(%(parts)s, ',') AS parts),
counter AS (
    UPDATE {_RECORDS} SET fields = to_jsonb(fields::int8 + 1)
    WHERE key = %(topic)s::bytea || int8send(0) AND expires > {_NOW} RETURNING fields::int8 AS number
),
stored AS (
    INSERT INTO {_RECORDS}
    SELECT %(topic)s::bytea || int8send(number), to_jsonb(parts), {_NOW} + {_MESSAGE_TTL} FROM counter, message
)
SELECT (SELECT count(*) FROM counter), count(pg_notify(%(channel)s, part)) FROM message, unnest(parts) AS part
"""

_POLL = f"""
SELECT json_build_array(fields, ARRAY(
    SELECT fields FROM {_RECORDS} WHERE key > %(topic)s::bytea || int8send(%(seen)s)
    AND key <= %(topic)s::bytea || int8send(%(seen)s + {_POLL_BATCH}) ORDER BY key
)) FROM {_RECORDS} WHERE key = %(topic)s::bytea || int8send(0) AND expires > {_NOW}
"""

_READ = f"SELECT fields FROM {_RECORDS} WHERE key = %(key)s AND expires > {_NOW}"

_SET = f"""
INSERT INTO {_RECORDS} AS stored VALUES (%(key)s, %(fields)s::jsonb, {_NOW} + %(ttl)s)
ON CONFLICT (key) DO UPDATE SET
    fields = CASE WHEN stored.expires > {_NOW} THEN stored.fields || excluded.fields ELSE excluded.fields END,
    expires = excluded.expires
"""

_REMOVE = f"""
UPDATE {_RECORDS} SET fields = fields - %(field)s::text, expires = {_NOW} + %(ttl)s
WHERE key = %(key)s AND expires > {_NOW}
"""

_TAKE = f"""
INSERT INTO {_BUCKETS} AS stored VALUES (%(key)s, %(burst)s - 1, {_NOW}, 0, {_NOW} + 1 / %(rate)s)
ON CONFLICT (key) DO UPDATE SET (tokens, counted, wait, expires) = (
    SELECT kept, moment, greatest(0, 1 - held) / %(rate)s, moment + (%(burst)s - kept) / %(rate)s
    FROM (SELECT {_NOW} AS moment) AS clock,
    LATERAL (SELECT CASE WHEN stored.expires <= moment THEN %(burst)s ELSE
        least(%(burst)s, stored.tokens + greatest(0, moment - stored.counted) * %(rate)s) END AS held) AS refilled,
    LATERAL (SELECT CASE WHEN held >= 1 THEN held - 1 ELSE held END AS kept) AS taken
)
RETURNING wait
"""

_SWEEP = f"""
DELETE FROM {{table}} WHERE key = ANY(ARRAY(
    SELECT key FROM {{table}}
    WHERE expires <= (SELECT greatest({_NOW}, (SELECT expires FROM {{table}} ORDER BY 1 DESC OFFSET %(cap)s LIMIT 1)))
    LIMIT {_SWEEP_ROWS} FOR UPDATE SKIP LOCKED
))
"""


class PostgresBackend:
    """The backend behind `backend="postgresql://…"`. Create one to change its limits or share it among routers.

    ```python
    McpRouter(name="helpdesk", backend=PostgresBackend("postgresql://localhost/helpdesk", max_connections=2))
    ```

    Args:
        url: A `postgresql://` or `postgres://` URL, as libpq or SQLAlchemy reads it.
        max_connections: The pool size for each event loop. Each router uses one more connection to listen.
        max_entries: The most rows that cleanup keeps in each table. Rows nearest to expiry are deleted first.
    """

    def __init__(self, url: str, *, max_connections: int = 4, max_entries: int = 100_000) -> None:
        psycopg = import_extra("psycopg", "postgres", "A PostgreSQL backend")
        if max_entries < 1:
            raise ValueError("max_entries must be at least 1.")
        self._cursor = psycopg.AsyncClientCursor  # It can send several statements in one round trip.
        self._no_table = psycopg.errors.UndefinedTable
        self._connections = postgres_connections(psycopg, url, "backend=", max_connections)
        self._max_entries = max_entries
        self._writes_left = 0
        self._sweep_at = 0.0

    async def publish(self, topic: str, message: str, /) -> None:
        text = base64.b64encode(encode(message)).decode()
        starts = range(0, len(text) or 1, _PART_SIZE)
        parts = [f"{n} {len(starts)} {text[start : start + _PART_SIZE]}" for n, start in enumerate(starts, 1)]
        was_stored = await self._query(_PUBLISH, topic=_digest(topic), channel=_channel(topic), parts=",".join(parts))
        if was_stored:
            await self._sweep_if_due()

    async def listen(self, topic: str, /) -> AsyncGenerator[str | None, None]:
        async with self._connections.dedicated() as connection:
            # A pooler makes up the process id that it announces, because it has no one server process to name.
            cursor = await connection.execute("SELECT pg_backend_pid()")
            is_direct = await cursor.fetchone() == (connection.info.backend_pid,)
            async with aclosing((_notifications if is_direct else self._poll)(connection, topic)) as messages:
                async for parts in messages:
                    yield None if parts is None else _join(parts)

    async def _poll(self, connection: Any, topic: str) -> AsyncGenerator[list[str] | None, None]:
        """Like `_notifications`, from the stored messages."""
        key = _digest(topic)
        seen = await self._execute(connection, _KEEP_COUNTER, {"topic": key})
        renew_at = time.monotonic() + _SWEEP_INTERVAL
        yield None
        while True:
            async with asyncio.timeout(2 * HEARTBEAT):
                if time.monotonic() >= renew_at:
                    renew_at = time.monotonic() + _SWEEP_INTERVAL
                    await self._execute(connection, _KEEP_COUNTER, {"topic": key})
                newest, messages = await self._execute(connection, _POLL, {"topic": key, "seen": seen}) or (0, [])
            if len(messages) != min(newest - seen, _POLL_BATCH):
                raise ConnectionError("Messages were deleted before this worker read them.")
            seen += len(messages)
            for parts in messages:
                yield parts
            if seen == newest:
                await asyncio.sleep(_POLL_INTERVAL)

    async def read(self, key: str, /) -> Mapping[str, str]:
        fields = await self._query(_READ, key=_digest(key)) or {}
        return {_unescape(field): _unescape(value) for field, value in fields.items()}

    async def write(self, key: str, field: str, value: str | None, ttl: float, /) -> None:
        await self._sweep_if_due()
        if value is None:
            await self._query(_REMOVE, key=_digest(key), field=_escape(field), ttl=float(ttl))
        else:
            fields = json.dumps({_escape(field): _escape(value)})
            await self._query(_SET, key=_digest(key), fields=fields, ttl=float(ttl))

    async def take(self, key: str, rate: float, burst: int, /) -> float:
        await self._sweep_if_due()
        return float(await self._query(_TAKE, key=_digest(key), rate=float(rate), burst=float(burst)))

    async def close(self) -> None:
        await self._connections.close()

    async def _sweep_if_due(self) -> None:
        """Delete expired and surplus rows during writes, so that the tables stay bounded with no background job."""
        self._writes_left -= 1
        if self._writes_left < 0 or time.monotonic() >= self._sweep_at:
            self._writes_left = min(_SWEEP_WRITES, self._max_entries // 10)
            self._sweep_at = time.monotonic() + _SWEEP_INTERVAL
            for table in (_RECORDS, _BUCKETS):
                await self._query(_SWEEP.format(table=table), cap=self._max_entries)

    async def _query(self, statement: str, **values: Any) -> Any:
        return await self._connections.run(lambda connection: self._execute(connection, statement, values))

    async def _execute(self, connection: Any, statement: str, values: Mapping[str, Any]) -> Any:
        """Run one statement as its own transaction, and return its first value if it has one."""
        cursor = self._cursor(connection)
        try:
            await cursor.execute(_TRANSACTION + statement, values)
        # Tables are created on demand, so a role with existing tables needs no CREATE privilege.
        except self._no_table:
            await cursor.execute(_TRANSACTION + _CREATE)
            await cursor.execute(_TRANSACTION + statement, values)
        await cursor.set_result(-1)
        row = await cursor.fetchone() if cursor.description else None
        return row[0] if row else None


async def _notifications(connection: Any, topic: str) -> AsyncGenerator[list[str] | None, None]:
    """Yield None once subscribed, then the parts of each message."""
    await connection.execute(f"LISTEN {_channel(topic)}")
    yield None
    parts: list[str] = []
    while True:
        async with aclosing(connection.notifies(timeout=HEARTBEAT)) as notifications:
            async for notification in notifications:
                parts.append(notification.payload)
                number, count, _ = notification.payload.split(" ")
                if int(number) != len(parts):
                    raise ValueError("A part of a message is missing.")
                if number == count:
                    yield parts
                    parts = []
        async with asyncio.timeout(HEARTBEAT):
            await connection.execute("SELECT 1")


def _join(parts: list[str]) -> str:
    return decode(base64.b64decode("".join(part.rpartition(" ")[2] for part in parts)))


def _digest(key: str) -> bytes:
    return hashlib.sha256(encode(key)).digest()


def _channel(topic: str) -> str:
    return f"{_PREFIX}_{_digest(topic).hex()[:32]}"


def _escape(text: str) -> str:
    """Escape to ASCII: jsonb cannot hold NUL, lone surrogates or text outside the database's encoding."""
    return text.encode("unicode_escape").decode()


def _unescape(text: str) -> str:
    return text.encode().decode("unicode_escape")
