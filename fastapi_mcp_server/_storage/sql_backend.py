"""A backend's records and buckets, in either database."""

import hashlib
import json
from collections.abc import Mapping

from .connections import encode
from .database import Database, Table

MAX_ENTRIES = 100_000
MESSAGE_TTL = 60
POLL_BATCH = 32
_SHORT_LIVED = 2 * 3600  # Confirmations, keys and kept results. Sessions and the results of tasks last a day.

_RECORD = "key bytea PRIMARY KEY, fields jsonb NOT NULL, expires float8 NOT NULL"
_BUCKET = """key bytea PRIMARY KEY, tokens float8 NOT NULL, counted float8 NOT NULL, wait float8 NOT NULL,
expires float8 NOT NULL"""

_READ = "SELECT CAST(fields AS TEXT) FROM mcp1_records WHERE key = :key AND expires > {now}"

_WRITE = """
INSERT INTO mcp1_records AS stored VALUES (:key, :fields, {now} + :ttl) ON CONFLICT (key) DO UPDATE SET
    fields = CASE WHEN stored.expires > {now} THEN {merged} ELSE excluded.fields END, expires = excluded.expires
"""

_REMOVE = """
UPDATE mcp1_records AS stored SET fields = {merged}, expires = {now} + :ttl WHERE key = :key AND expires > {now}
"""

_TAKE = """
INSERT INTO mcp1_buckets AS stored VALUES (:key, :burst - 1, {now}, 0, {now} + 1 / :rate)
ON CONFLICT (key) DO UPDATE SET (tokens, counted, wait, expires) = (
    SELECT kept, moment, greatest(0, 1 - held) / :rate, moment + (:burst - kept) / :rate FROM (
        SELECT *, CASE WHEN held >= 1 THEN held - 1 ELSE held END AS kept FROM (
            SELECT moment, CASE WHEN stored.expires <= moment THEN :burst ELSE
                least(:burst, stored.tokens + greatest(0, moment - stored.counted) * :rate) END AS held
            FROM (SELECT {now} AS moment) AS clock
        ) AS refilled
    ) AS taken
)
RETURNING wait
"""


class SqlBackend:
    """A `Backend` on a `Database`, less `publish` and `listen`, which each database does in its own way."""

    def __init__(self, database: Database, max_entries: int = MAX_ENTRIES) -> None:
        if max_entries < 1:
            raise ValueError("max_entries must be at least 1.")
        self._database = database
        now, patch = database.clock, database.json_patch.format
        self._records = Table("mcp1_records", _RECORD, max_rows=max_entries, short_lived=_SHORT_LIVED, clock=now)
        self._buckets = Table("mcp1_buckets", _BUCKET, max_rows=max_entries, clock=now, durable=False)
        self._read, self._write, self._remove, self._take = (
            statement.format(now=now, merged=patch("stored.fields", ":fields"))
            for statement in (_READ, _WRITE, _REMOVE, _TAKE)
        )

    async def read(self, key: str, /) -> Mapping[str, str]:
        rows = await self._database.execute(self._records, self._read, {"key": digest(key)})
        return {_unescape(field): _unescape(value) for field, value in json.loads(rows[0][0]).items()} if rows else {}

    async def write(self, key: str, field: str, value: str | None, ttl: float, /) -> None:
        fields = json.dumps({_escape(field): value and _escape(value)})
        values = {"key": digest(key), "fields": fields, "ttl": float(ttl)}
        await self._database.execute(self._records, self._remove if value is None else self._write, values)

    async def take(self, key: str, rate: float, burst: int, /) -> float:
        values = {"key": digest(key), "rate": float(rate), "burst": float(burst)}
        return float((await self._database.execute(self._buckets, self._take, values))[0][0])

    async def close(self) -> None:
        await self._database.close()


def digest(key: str) -> bytes:
    return hashlib.sha256(encode(key)).digest()


def _escape(text: str) -> str:
    """Escape to ASCII: jsonb cannot hold NUL, lone surrogates or text outside the database's encoding."""
    return text.encode("unicode_escape").decode()


def _unescape(text: str) -> str:
    return text.encode().decode("unicode_escape")
