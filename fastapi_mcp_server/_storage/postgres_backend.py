"""The backend on a PostgreSQL server."""

import asyncio
import base64
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any

from .connections import HEARTBEAT, decode, encode
from .postgres import Postgres
from .sql_backend import MAX_ENTRIES, MESSAGE_TTL, POLL_BATCH, SqlBackend, digest

_PART_SIZE = 7900  # NOTIFY takes less than 8,000 bytes.
_POLL_INTERVAL = 0.1
_COUNTER_TTL = 3600
_RENEW_INTERVAL = 60
_NOW = Postgres.clock
_COUNTER = ":topic::bytea || int8send(0)"

# LISTEN does not work through a pooler, so listeners there poll. They keep a counter for the topic among the records.
# While the counter exists, each message is also stored under its number, and the counter's row lock orders the commits.
# A new counter starts at the time in microseconds, so that a listener that knew an earlier counter sees a gap.
_KEEP_COUNTER = f"""
INSERT INTO mcp1_records AS stored VALUES ({_COUNTER}, to_jsonb(({_NOW} * 1e6)::int8), {_NOW} + {_COUNTER_TTL})
ON CONFLICT (key) DO UPDATE SET
    fields = CASE WHEN stored.expires > {_NOW} THEN stored.fields ELSE excluded.fields END, expires = excluded.expires
RETURNING fields
"""

# The notifications of one transaction arrive together and in order.
_PUBLISH = f"""
WITH message AS (SELECT string_to_array(:parts, ',') AS parts),
counter AS (
    UPDATE mcp1_records SET fields = to_jsonb(fields::int8 + 1)
    WHERE key = {_COUNTER} AND expires > {_NOW} RETURNING fields::int8 AS number
),
stored AS (
    INSERT INTO mcp1_records
    SELECT :topic::bytea || int8send(number), to_jsonb(parts), {_NOW} + {MESSAGE_TTL} FROM counter, message
)
SELECT (SELECT count(*) FROM counter), count(pg_notify(:channel, part)) FROM message, unnest(parts) AS part
"""

_POLL = f"""SELECT fields, ARRAY(
    SELECT fields FROM mcp1_records WHERE key > :topic::bytea || int8send(:seen)
    AND key <= :topic::bytea || int8send(:seen + {POLL_BATCH}) ORDER BY key
) FROM mcp1_records WHERE key = {_COUNTER} AND expires > {_NOW}
"""


class PostgresBackend(SqlBackend):
    """The backend behind `backend="postgresql://…"`. Create one to change its limits or share it among routers.

    ```python
    McpRouter(name="helpdesk", backend=PostgresBackend("postgresql://localhost/helpdesk", max_connections=2))
    ```

    Args:
        url: A `postgresql://` or `postgres://` URL, as libpq or SQLAlchemy reads it.
        max_connections: The pool size for each event loop. Each router uses one more connection to listen.
        max_entries: The most rows that cleanup keeps in each table. Rows nearest to expiry are deleted first.
    """

    _database: Postgres

    def __init__(self, url: str, *, max_connections: int = 4, max_entries: int = MAX_ENTRIES) -> None:
        super().__init__(Postgres(url, "`backend`", max_connections), max_entries)

    async def publish(self, topic: str, message: str, /) -> None:
        text = base64.b64encode(encode(message)).decode()
        starts = range(0, len(text) or 1, _PART_SIZE)
        parts = [f"{n} {len(starts)} {text[start : start + _PART_SIZE]}" for n, start in enumerate(starts, 1)]
        values = {"topic": digest(topic), "channel": _channel(topic), "parts": ",".join(parts)}
        await self._database.execute(self._records, _PUBLISH, values)

    async def listen(self, topic: str, /) -> AsyncGenerator[str | None, None]:
        await self.read("")  # So that an upgrade moves the tables as the app starts.
        async with self._database.connections.dedicated() as connection:
            # A pooler makes up the process id that it announces, because it has no one server process to name.
            cursor = await connection.execute("SELECT pg_backend_pid()")
            is_direct = await cursor.fetchone() == (connection.info.backend_pid,)
            async with aclosing(_notifications(connection, topic) if is_direct else self._poll(topic)) as messages:
                async for parts in messages:
                    yield None if parts is None else _join(parts)

    async def _poll(self, topic: str) -> AsyncGenerator[list[str] | None, None]:
        """Like `_notifications`, from the stored messages."""
        key = {"topic": digest(topic)}
        [(seen,)] = await self._database.execute(self._records, _KEEP_COUNTER, key)
        renew_at = time.monotonic() + _RENEW_INTERVAL
        yield None
        while True:
            async with asyncio.timeout(2 * HEARTBEAT):
                if time.monotonic() >= renew_at:
                    renew_at = time.monotonic() + _RENEW_INTERVAL
                    await self._database.execute(self._records, _KEEP_COUNTER, key)
                rows = await self._database.execute(self._records, _POLL, {**key, "seen": seen})
            newest, messages = rows[0] if rows else (0, [])
            if len(messages) != min(newest - seen, POLL_BATCH):
                raise ConnectionError("Messages were deleted before this worker read them.")
            seen += len(messages)
            for parts in messages:
                yield parts
            if seen == newest:
                await asyncio.sleep(_POLL_INTERVAL)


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


def _channel(topic: str) -> str:
    return f"mcp1_{digest(topic).hex()[:32]}"
