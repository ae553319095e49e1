"""From the `backend=` setting to a backend."""

import re
from collections.abc import Callable

from .postgres import PostgresBackend
from .postgres_connections import SCHEME
from .protocol import Backend
from .redis import RedisBackend

_SCHEMES: dict[str, Callable[[str], Backend]] = {"rediss?://": RedisBackend, SCHEME: PostgresBackend}


def open_backend(setting: str | Backend | None) -> Backend | None:
    """The backend for a setting, not yet connected. Errors never quote the URL, which may hold a password."""
    if isinstance(setting, str):
        for scheme, kind in _SCHEMES.items():
            if re.match(scheme, setting):
                return kind(setting)
        raise ValueError("A URL for backend= must begin with redis://, rediss://, postgresql:// or postgres://.")
    if setting is not None and (isinstance(setting, type) or not isinstance(setting, Backend)):
        raise TypeError(f"backend= takes a URL as a str, or an instance of a Backend, not a {type(setting).__name__}.")
    return setting
