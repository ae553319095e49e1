"""The one way in which the package uses SQLite and PostgreSQL.

```python
NOTES = Table("mcp_notes_1", "id TEXT PRIMARY KEY, note TEXT NOT NULL, expires DOUBLE PRECISION NOT NULL")

await database.run(NOTES, "INSERT INTO mcp_notes_1 VALUES (:id, :note, :now + 3600)", {"id": id_, "note": note})
```
"""

import re
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .outages import CircuitBreaker

Rows = list[tuple[Any, ...]]
Values = Mapping[str, Any]

TIMEOUT = 5  # Claude.ai gives an OAuth endpoint ten seconds.
TABLE_PREFIXES = ("mcp_", "mcp1_")

_SWEEP_INTERVAL = 60
_SWEEP_WRITES = 1000
_SWEEP_ROWS = 5000  # More rows than are written between two sweeps, and few enough to delete quickly.


@dataclass(frozen=True)
class Table:
    """A table that is created when it is first used, and whose old rows are deleted as new ones are written.

    Its name ends in the version of its format. Another format gets another name, and fills itself in `on_create`.
    """

    name: str
    columns: str
    indexes: Mapping[str, str] = field(default_factory=dict)
    """The columns of each index, by the suffix of its name."""
    expires: str | None = "expires"
    """The column with the Unix time after which a row may be deleted. Queries must still leave such rows out."""
    max_rows: int | None = None
    """Beyond this many, the rows nearest to their expiry are deleted."""
    short_lived: float | None = None
    """A fifth of `max_rows` is kept for rows that expire within this many seconds, or a full table would hold none."""
    clock: str = ":now"
    """The SQL for the time that `expires` is compared with."""
    durable: bool = True
    """False is faster, and lets a power failure lose rows."""
    is_scanned: bool = False
    """True if a `SELECT` can read many rows. SQLite then runs each in a thread, and not on the event loop."""
    on_create: tuple[str, ...] = ()
    """Statements that run in the transaction that creates the table."""

    def definition(self, kind: str = "TABLE") -> list[str]:
        indexes = {**self.indexes, **({"expires": self.expires} if self.expires else {})}
        return [
            f"CREATE {kind} {self.name} ({self.columns})",
            *(f"CREATE INDEX {self.name}_{suffix} ON {self.name} ({columns})" for suffix, columns in indexes.items()),
            *self.on_create,
        ]


class Database(ABC):
    """Nothing connects until a statement runs, so one can be made before a fork. Any event loop can use it."""

    clock: str
    """The SQL for the Unix time on a clock that all workers share."""
    json_patch: str
    """The SQL that merges the second of two JSON objects into the first. A null removes its key."""
    identity: object
    """Equal for two objects that use the same database."""
    file: Path | None = None
    """Set on SQLite."""
    _delete_some: str

    def __init__(self, setting: str, advice: str = "") -> None:
        self.setting = setting
        """What errors call the database."""
        self.breaker = CircuitBreaker(setting, TIMEOUT, lambda: self._execute(None, "SELECT 1", {}, None), advice)
        self._sweeps: dict[str, tuple[float, int]] = {}

    async def run(self, table: Table, statement: str, values: Values, *, lock: str | None = None) -> Rows:
        """`execute`, for a request: it waits at most `TIMEOUT` seconds, and a failure is a 503 `Rejection`."""
        return await self.breaker.call(self.execute, table, statement, values, lock=lock)

    async def execute(self, table: Table, statement: str, values: Values, *, lock: str | None = None) -> Rows:
        """Run statements, separated by semicolons, as one transaction. Returns the rows of the last.

        A statement takes `values` as `:name`, and this process's time as `:now`. Transactions with the same `lock`
        run one at a time. On SQLite a `SELECT` runs on the event loop, so it must use an index and have a limit.
        Raises `ConnectionError`.
        """
        if table.expires and not statement.startswith("SELECT"):
            due_at, writes_left = self._sweeps.get(table.name, (0, 0))
            self._sweeps[table.name] = due_at, writes_left - 1
            if writes_left <= 0 or time.time() >= due_at:
                await self.sweep(table)
        return await self._execute(table, statement, values, lock)

    async def sweep(self, table: Table) -> None:
        """Delete a batch of expired and surplus rows. Writes call this, so a table needs no background job."""
        writes = _SWEEP_WRITES if table.max_rows is None else min(_SWEEP_WRITES, table.max_rows // 10)
        self._sweeps[table.name] = time.time() + _SWEEP_INTERVAL, writes
        expires, now = table.expires, table.clock

        def beyond(count: int) -> str:
            return f"{expires} <= (SELECT {expires} FROM {table.name} ORDER BY 1 DESC LIMIT 1 OFFSET {count})"

        tests = [f"{expires} <= (SELECT {now})"]
        if table.max_rows and table.short_lived:
            tests.append(f"{expires} > (SELECT {now} + {table.short_lived}) AND {beyond(table.max_rows * 4 // 5)}")
        if table.max_rows:
            tests.append(beyond(table.max_rows))
        rows = (f"{table.name} WHERE {test} LIMIT {_SWEEP_ROWS}" for test in tests)
        statements = (self._delete_some.format(table=table.name, rows=each) for each in rows)
        await self._execute(table, ";".join(statements), {}, None)

    def check(self, table: Table) -> None:  # noqa: B027
        """At start-up, raise `RuntimeError` if the table can never be used here. An outage raises nothing."""

    async def close(self) -> None:
        """Release the connections. A later statement opens them again."""
        await self.breaker.probing.stop()

    @abstractmethod
    async def _execute(self, table: Table | None, statement: str, values: Values, lock: str | None) -> Rows: ...


def include_name(name: str | None, type_: str, parent_names: Mapping[Any, Any]) -> bool:
    """Keeps Alembic's autogenerate away from this package's tables, and from those of DBOS, which runs tasks.

    ```python
    context.configure(connection=connection, include_schemas=True, include_name=include_name)
    ```
    """
    if type_ == "schema":
        return name != "dbos" and not (name or "").startswith("fastapi_mcp_server")
    return type_ != "table" or not re.fullmatch(r"mcp1_\w+|mcp_\w+_\d+|mcp_tasks|mcp_task_format", name or "")
