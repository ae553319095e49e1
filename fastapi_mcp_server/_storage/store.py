"""Which store a router uses: its `backend=`, or else a file that this machine's workers share."""

import hashlib
import inspect
import os
import re
from collections import Counter
from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

from .database import Database
from .memory import MemoryBackend
from .outages import CircuitBreaker
from .protocol import Backend
from .sql_backend import SqlBackend

if TYPE_CHECKING:
    from .sqlite_backend import SqliteBackend

_NETWORK_TIMEOUT = 2.0
_routers: Counter[str] = Counter()


class Store:
    """A backend, with what the bus must know of it."""

    def __init__(self, backend: Backend, *, is_shared: bool = True) -> None:
        self.backend = backend
        self.is_shared = is_shared
        """False for the memory of a router that is called in its own process."""
        self.file: SqliteBackend | None = None
        self.breaker = CircuitBreaker("`backend`", _NETWORK_TIMEOUT, lambda: backend.read("probe"))
        if isinstance(backend, SqlBackend) and backend._database.file:
            self.file = backend  # type: ignore[assignment]
            self.breaker = backend._database.breaker

    @cached_property
    def database(self) -> Database | None:
        if not self.is_shared:
            from .sqlite_backend import TemporaryFile

            return TemporaryFile()
        return self.backend._database if isinstance(self.backend, SqlBackend) else None


class DefaultStore:
    """The store of a router that has no `backend=`.

    A server may have other workers, so they share a file. A client that calls the app in its own process, as a test
    client does, has no others to agree with, and gets empty memory for each lifespan.
    """

    def __init__(self, namespace: str) -> None:
        # Every worker of an app runs the same code from the same folder, and makes its routers in the same order.
        origin = f"{_calling_file()}\0{os.getcwd()}\0{namespace}"
        _routers[origin] += 1
        digest = hashlib.sha256(os.fsencode(f"{origin}\0{_routers[origin]}")).hexdigest()[:16]
        self._file_name = f"{re.sub('[^A-Za-z0-9]+', '-', os.path.basename(os.getcwd()))[:40]}_{digest}.db"
        self.reset()

    def reset(self) -> None:
        self.has_server = False
        self._memory: Store | None = None
        self._file: Store | None = None

    def notice(self, scope: Mapping[str, Any]) -> None:
        """Learn who calls the app. Servers state their version of the ASGI specification, and test clients do not."""
        if "spec_version" in scope.get("asgi", ()):
            self.has_server, self._memory = True, None
        elif scope and self._memory is None:
            self._memory = Store(MemoryBackend(), is_shared=False)

    @property
    def current(self) -> Store:
        if store := self._memory or self._file:
            return store
        from .sqlite_backend import SqliteBackend, StateFile

        self._file = Store(SqliteBackend(StateFile(self._file_name)))
        return self._file


def _calling_file() -> str:
    """The source file, outside this package, that is making the router."""
    frame, package = inspect.currentframe(), __name__.partition(".")[0]
    while frame is not None and frame.f_globals.get("__name__", "").partition(".")[0] == package:
        frame = frame.f_back
    return os.path.abspath(frame.f_code.co_filename) if frame else ""
