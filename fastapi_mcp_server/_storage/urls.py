"""From a setting to a database or a backend. Nothing connects, and no error quotes a URL, which may hold a password."""

import re
from pathlib import Path
from urllib.parse import unquote

from .database import Database
from .postgres import SCHEME, Postgres
from .postgres_backend import PostgresBackend
from .protocol import Backend
from .redis import RedisBackend


def open_database(url: str, setting: str) -> Database:
    """`setting` is the name of the argument that `url` was given as."""
    if isinstance(url, str) and re.match(SCHEME, url):
        return Postgres(url, f"`{setting}`")
    # A driver's name, as in sqlite+aiosqlite://, is for the app's SQLAlchemy, which also decodes the path.
    if match := isinstance(url, str) and re.fullmatch(r"sqlite(?:\+\w+)?:///(?!:memory:)([^?]+)", url):
        from .sqlite import Sqlite

        decoded = Path(unquote(match[1]))
        return Sqlite((decoded if decoded.exists() else Path(match[1])).absolute(), f"`{setting}`")
    raise ValueError(f'{setting}= takes "sqlite:///<file>" or "postgresql://…/<database>".')


def open_backend(setting: str | Backend | None) -> Backend | None:
    if not isinstance(setting, str):
        if setting is not None and (isinstance(setting, type) or not isinstance(setting, Backend)):
            raise TypeError(
                f"backend= takes a URL as a str, or an instance of a Backend, not {type(setting).__name__}."
            )
        return setting
    if re.match("rediss?://", setting):
        return RedisBackend(setting)
    if re.match(SCHEME, setting):
        return PostgresBackend(setting)
    if setting.startswith("sqlite"):
        from .sqlite_backend import SqliteBackend

        return SqliteBackend(open_database(setting, "backend"))
    raise ValueError(
        "A URL for backend= must begin with sqlite:///, postgresql://, postgres://, redis:// or rediss://."
    )
