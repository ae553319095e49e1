"""What the workers of one server share."""

from ._storage.database import include_name
from ._storage.memory import MemoryBackend
from ._storage.postgres_backend import PostgresBackend
from ._storage.protocol import Backend
from ._storage.redis import RedisBackend

__all__ = ["Backend", "MemoryBackend", "PostgresBackend", "RedisBackend", "include_name"]
