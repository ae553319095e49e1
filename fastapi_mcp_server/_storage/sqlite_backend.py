"""The backend on a SQLite file, and the file of a router that has no `backend=`."""

import asyncio
import os
import shutil
import tempfile
import weakref
from collections.abc import AsyncGenerator, Mapping
from pathlib import Path

import platformdirs

from .._log import logger
from .connections import decode, encode
from .database import Table
from .sql_backend import MAX_ENTRIES, MESSAGE_TTL, POLL_BATCH, SqlBackend, digest
from .sqlite import Sqlite

_POLL_INTERVAL = 0.05
_ADVICE = (
    'Give McpRouter a name= and a backend=: "postgresql://…", "redis://…", "sqlite:///<a writable file>" or, '
    "for a single worker, MemoryBackend()."
)

_COLUMNS = "id INTEGER PRIMARY KEY AUTOINCREMENT, topic BLOB NOT NULL, message BLOB NOT NULL, expires REAL NOT NULL"
_MESSAGES = Table("mcp1_messages", _COLUMNS, max_rows=MAX_ENTRIES, durable=False)
_PUBLISH = f"INSERT INTO mcp1_messages (topic, message, expires) VALUES (:topic, :message, :now + {MESSAGE_TTL})"
_NEWEST = "SELECT coalesce(max(seq), 0) FROM sqlite_sequence WHERE name = 'mcp1_messages'"
_POLL = f"""SELECT id, CASE WHEN topic = :topic THEN message END FROM mcp1_messages
WHERE id > :seen ORDER BY id LIMIT {POLL_BATCH}"""


class SqliteBackend(SqlBackend):
    """Listeners poll a table of messages. Only a write creates the file."""

    _database: Sqlite

    def exists(self) -> bool:
        return os.access(self._database.file, os.F_OK)

    async def publish(self, topic: str, message: str, /) -> None:
        await self._database.execute(_MESSAGES, _PUBLISH, {"topic": digest(topic), "message": encode(message)})

    async def listen(self, topic: str, /) -> AsyncGenerator[str | None, None]:
        seen = (await self._database.execute(_MESSAGES, _NEWEST, {}))[0][0] if self.exists() else 0
        yield None
        values = {"topic": digest(topic)}
        while True:
            rows = await self._database.execute(_MESSAGES, _POLL, {**values, "seen": seen}) if self.exists() else []
            for number, message in rows:
                if number != (seen := seen + 1):
                    raise ConnectionError("Messages were deleted before this worker read them.")
                if message is not None:
                    yield decode(message)
            await asyncio.sleep(0 if rows else _POLL_INTERVAL)

    async def read(self, key: str, /) -> Mapping[str, str]:
        return await super().read(key) if self.exists() else {}

    def check(self) -> None:
        self._database.check(self._records)


class StateFile(Sqlite):
    """A file in the user's state folder."""

    def __init__(self, name: str) -> None:
        try:
            folder = platformdirs.user_state_path("fastapi-mcp-server", appauthor=False)
        except RuntimeError:  # The user has no home. Nothing can be created here, as on a read-only disk.
            folder = Path(os.devnull)
        super().__init__(folder / name, "state file", _ADVICE)

    def _create_file(self) -> None:
        self.file.parent.mkdir(0o700, parents=True, exist_ok=True)
        super()._create_file()
        logger.warning("This machine's workers share their state in %s. Several machines need backend=.", self.file)


class TemporaryFile(Sqlite):
    """A file that is deleted with this object."""

    def __init__(self) -> None:
        folder = tempfile.mkdtemp(prefix="fastapi-mcp-server-")
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        super().__init__(Path(folder, "state.db"), "temporary state file", _ADVICE)
