"""Records that expire, in one table that all workers share."""

import asyncio
import hashlib
import json
from collections.abc import Callable
from typing import ClassVar, TypeVar

from fastapi import HTTPException
from pydantic import BaseModel

from ..._protocol.errors import Rejection
from ..._storage.bus import NEEDS_DATABASE, Bus
from ..._storage.database import Database, Rows, Table
from ..._storage.urls import open_database

_LOGINS = Table(
    "mcp_logins_1",
    """resource TEXT NOT NULL, kind TEXT NOT NULL, id TEXT NOT NULL, owner TEXT NOT NULL, data TEXT NOT NULL,
    expires DOUBLE PRECISION NOT NULL, PRIMARY KEY (resource, kind, id)""",
    indexes={"owner": "resource, kind, owner, expires"},
)
_OF_KIND = "resource = :resource AND kind = :kind"
_GET = f"SELECT data FROM mcp_logins_1 WHERE {_OF_KIND} AND id = :id AND expires > :now"
_LIST = f"SELECT data FROM mcp_logins_1 WHERE {_OF_KIND} AND owner = :owner AND expires > :now"
_PAGE = f"SELECT data FROM mcp_logins_1 WHERE {_OF_KIND} AND id > :after AND expires > :now ORDER BY id LIMIT 200"
_DELETE = f"DELETE FROM mcp_logins_1 WHERE {_OF_KIND} AND id = :id AND expires > :now RETURNING id"
_INSERT = """INSERT INTO mcp_logins_1 AS stored VALUES (:resource, :kind, :id, :owner, :data, :expires)
ON CONFLICT (resource, kind, id) DO UPDATE SET owner = excluded.owner, data = excluded.data, expires = excluded.expires
WHERE stored.expires <= :now RETURNING id"""
_SWAP = f"""UPDATE mcp_logins_1 SET owner = :owner, data = :data, expires = :expires
WHERE {_OF_KIND} AND id = :id AND data = :stored RETURNING id"""
_MAKE_ROOM = f"""DELETE FROM mcp_logins_1 WHERE {_OF_KIND} AND id IN (
SELECT id FROM mcp_logins_1 WHERE {_OF_KIND} AND owner = :owner ORDER BY expires DESC LIMIT 1000 OFFSET :room)"""

_MAX_SWAPS = 100  # Some writer wins each round, so this many can race for one record.


class Unavailable(HTTPException):
    """Not a 401 or an `invalid_grant`, on which a host would discard tokens that may well be good."""

    def __init__(self, detail: str = "Logins are unavailable. Try again shortly.") -> None:
        super().__init__(503, detail, {"Retry-After": "1"})


class Record(BaseModel):
    """What is stored, as JSON. Its fields are part of the stored format."""

    kind: ClassVar[str]
    max_per_owner: ClassVar[int]
    """A new record beyond this many displaces the owner's record that is nearest to its expiry."""

    id: str
    owner: str = ""
    expires: float


R = TypeVar("R", bound=Record)


def digest(secret: str) -> str:
    """What is stored in place of a secret, and of any key that a caller chose."""
    return hashlib.sha256(secret.encode(errors="surrogatepass")).hexdigest()[:32]


class Store:
    """The records of one resource. Servers that share a database see nothing of each other's."""

    def __init__(self, url: str | None, resource: str) -> None:
        self.database: Database | None = None if url is None else open_database(url, "store")
        """Without a URL, the router's database, from the time that the router is known."""
        self._resource = resource

    def adopt(self, bus: Bus) -> None:
        self.database = self.database or bus.lasting_database

    def _required(self) -> Database:
        if self.database is None:
            raise RuntimeError(NEEDS_DATABASE.format(what="Logins", setting="AuthorizationServer(store=...)"))
        return self.database

    def check(self) -> None:
        self._required().check(_LOGINS)

    async def get(self, model: type[R], id_: str) -> R | None:
        rows = await self._run(_GET, kind=model.kind, id=id_)
        return model.model_validate_json(rows[0][0]) if rows else None

    async def owned_by(self, model: type[R], owner: str) -> list[R]:
        return [model.model_validate_json(data) for (data,) in await self._run(_LIST, kind=model.kind, owner=owner)]

    async def all(self, model: type[R]) -> list[R]:
        records: list[R] = []
        while rows := await self._run(_PAGE, kind=model.kind, after=records[-1].id if records else ""):
            records += [model.model_validate_json(data) for (data,) in rows]
            await asyncio.sleep(0)  # SQLite reads on the event loop.
        return records

    async def add(self, record: Record) -> bool:
        """False if the id is taken."""
        return bool(await self._run(f"{_MAKE_ROOM}; {_INSERT}", **_values(record)))

    async def update(self, model: type[R], id_: str, change: Callable[[R], None]) -> R | None:
        """Apply `change` atomically: if another writer came first, it runs again. None if there is no such record."""
        for _ in range(_MAX_SWAPS):
            if not (rows := await self._run(_GET, kind=model.kind, id=id_)):
                return None
            record = model.model_validate_json(stored := rows[0][0])
            owner = record.owner
            change(record)
            statement = _SWAP if record.owner == owner else f"{_MAKE_ROOM}; {_SWAP}"
            if await self._run(statement, stored=stored, **_values(record)):
                return record
        raise Unavailable

    async def delete(self, model: type[Record], id_: str) -> bool:
        """True for exactly one of several callers that race."""
        return bool(await self._run(_DELETE, kind=model.kind, id=id_))

    async def close(self) -> None:
        await self._required().close()

    async def _run(self, statement: str, **values: object) -> Rows:
        try:
            return await self._required().run(_LOGINS, statement, {"resource": self._resource, **values})
        except Rejection:
            raise Unavailable from None


def _values(record: Record) -> dict[str, object]:
    data = json.dumps(record.model_dump(mode="json"), separators=(",", ":"))  # ASCII fits any database's encoding.
    key = {"kind": record.kind, "id": record.id, "owner": record.owner}
    return {**key, "data": data, "expires": record.expires, "room": record.max_per_owner - 1}
