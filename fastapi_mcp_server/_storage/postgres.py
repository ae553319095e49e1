"""A PostgreSQL database, in which the package's tables have a schema of their own.

Nothing may be left on a connection: no `SET`, prepared statement or session lock. A pooler in transaction mode, such
as PgBouncer, gives the same server connection to the app's own queries next.
"""

import asyncio
import re
import time
import zlib
from contextlib import suppress
from functools import lru_cache
from typing import Any
from urllib.parse import unquote

from .._extras import import_extra
from .._log import logger
from .connections import Connections, passwords_in
from .database import TIMEOUT, Database, Rows, Table, Values

SCHEME = r"postgres(?:ql)?(?:\+\w+)?://"
"""A driver's name, as in `postgresql+asyncpg://`, is for the app's SQLAlchemy, and is ignored here."""

SCHEMA = "fastapi_mcp_server"

# Apps set these for their own driver, mostly to get through a pooler. No statement is ever prepared here.
_DRIVER_PARAMETERS = ("prepare_threshold", "prepared_statement_cache_size", "statement_cache_size", "async_fallback")
_HOST_TIMEOUT = 2  # psycopg's minimum. By default it would wait minutes for a dead host before it tried the next.
_LOCK_NAMESPACE = 0x6D6370
_RELEASED_TABLES = ("mcp1_records", "mcp1_buckets", "mcp_logins_1", "mcp_tasks", "mcp_task_format")
"""Up to 0.2.0, these were in the app's schema."""
_MISPLACED = (
    "The table %s is in the schema %s, because this role may not put it in %s. Give Alembic "
    "fastapi_mcp_server.backends.include_name, or it will propose to drop the table."
)

# At a stricter isolation level, concurrent updates of one row would fail instead of waiting.
_TRANSACTION = f"SET TRANSACTION ISOLATION LEVEL READ COMMITTED; SET LOCAL statement_timeout = '{TIMEOUT}s';"

# Apps that are kept apart by their search_path stay apart: one that works in `eu` gets `fastapi_mcp_server_eu`.
_LOCATE = f"""
SELECT quote_ident(home), quote_ident(own), kind = 'r', EXISTS (SELECT FROM pg_namespace WHERE nspname = own), EXISTS (
    SELECT FROM pg_tables WHERE schemaname = own AND tablename = :table
) FROM (
    SELECT coalesce(nspname, current_schema(), 'public') AS home, relkind AS kind FROM (SELECT) AS one_row
    LEFT JOIN pg_class ON pg_class.oid = to_regclass(:table) LEFT JOIN pg_namespace ON pg_namespace.oid = relnamespace
) AS found, LATERAL (SELECT CASE
    WHEN home = 'public' THEN '{SCHEMA}' WHEN starts_with(home, '{SCHEMA}') THEN home ELSE '{SCHEMA}_' || home
END::name AS own) AS named
"""


class Postgres(Database):
    clock = "extract(epoch FROM clock_timestamp())::float8"
    json_patch = "jsonb_strip_nulls({}::jsonb || {}::jsonb)"
    _delete_some = "DELETE FROM {table} WHERE ctid = ANY(ARRAY(SELECT ctid FROM {rows} FOR UPDATE SKIP LOCKED))"

    def __init__(self, url: str, setting: str, max_connections: int = 8) -> None:
        super().__init__(setting)
        psycopg = self._psycopg = import_extra("psycopg", "postgres", f"PostgreSQL as the {setting}")
        self.options = _connection_options(psycopg, url, setting)
        """The arguments of psycopg's `connect`."""
        self.identity = dict(self.options)
        self._driver: Any = type("Connection", (psycopg.AsyncConnection,), {"cancel_safe": _close_instead_of_cancel})
        self._search_paths: dict[str, str] = {}
        self.connections: Connections[Any] = Connections(
            self._connect,
            psycopg.AsyncConnection.close,
            size=max_connections,
            connection_error=(psycopg.OperationalError, psycopg.errors.ReadOnlySqlTransaction),
            refusal=(psycopg.ProgrammingError, psycopg.errors.ReadOnlySqlTransaction),
            passwords=passwords_in(url, setting),
        )

    async def close(self) -> None:
        await super().close()
        await self.connections.close()

    async def _connect(self) -> Any:
        connection = await self._driver.connect(autocommit=True, **self.options)
        _move_to_front(self.options, connection.info.host, connection.info.port)
        return connection

    async def _execute(self, table: Table | None, statement: str, values: Values, lock: str | None) -> Rows:
        async def run(connection: Any) -> Rows:
            if table is None:
                return await self._send(connection, statement, values, lock)
            if path := self._search_paths.get(table.name):
                with suppress(self._psycopg.errors.UndefinedTable):
                    return await self._send(connection, path + statement, values, lock)
            for name in () if self._search_paths else _RELEASED_TABLES:  # Also those that this app no longer uses.
                await self._place(connection, name, None)
            definition = table.definition("TABLE" if table.durable else "UNLOGGED TABLE")
            path = self._search_paths[table.name] = await self._place(connection, table.name, definition)
            return await self._send(connection, path + statement, values, lock)

        return await self.connections.run(run)

    async def _send(self, connection: Any, statement: str, values: Values, lock: str | None = None) -> Rows:
        """The server gets the whole transaction at once, so a worker that freezes holds no lock."""
        locking = "" if lock is None else f"SELECT pg_advisory_xact_lock({lock_key(lock)});"
        cursor = self._psycopg.AsyncClientCursor(connection)  # Only this cursor binds values in several statements.
        await cursor.execute(_TRANSACTION + locking + _placeholders(statement), {"now": time.time(), **values})
        await cursor.set_result(-1)
        return list(await cursor.fetchall()) if cursor.description else []

    async def _place(self, connection: Any, name: str, definition: list[str] | None) -> str:
        """Move the table from the app's schema, or else create it. Returns the statement that puts it in reach."""
        [(home, own, is_at_home, has_schema, exists)] = await self._send(connection, _LOCATE, {"table": name})
        errors = self._psycopg.errors
        # The view serves the workers of an earlier release during a rolling upgrade. Alembic ignores views.
        rights = "WITH (security_invoker)" if connection.info.server_version >= 150000 else ""
        move = [f"ALTER TABLE {home}.{name} SET SCHEMA {own}", f"CREATE VIEW {home}.{name} {rights} AS TABLE {name}"]
        if name == "mcp_task_format":  # At start-up 0.2.0 finds no such table, and writes its version again.
            move.append(f"CREATE RULE unchanged AS ON INSERT TO {home}.{name} DO INSTEAD NOTHING")

        async def change(schema: str, *statements: str) -> None:
            with suppress(errors.DuplicateTable):  # Another worker was first.
                await self._send(connection, ";".join([f"SET LOCAL search_path = {schema}", *statements]), {}, "tables")

        try:
            if not exists and (statements := move if is_at_home else definition):
                create_schema = [] if has_schema else [f"CREATE SCHEMA IF NOT EXISTS {own}"]
                await change(own, *create_schema, *statements)
        except errors.InsufficientPrivilege:
            if definition:
                await change(home, *(definition if is_at_home is None else ()))
                logger.warning(_MISPLACED, name, home, own)
        return f"SET LOCAL search_path = {own}, {home};"


def lock_key(name: str) -> str:
    """The arguments of PostgreSQL's advisory lock functions."""
    return f"{_LOCK_NAMESPACE}, {zlib.crc32(name.encode()) >> 1}"


@lru_cache(maxsize=256)
def _placeholders(statement: str) -> str:
    return re.sub(r"(?<!:):([a-z_]\w*)", r"%(\1)s", statement.replace("%", "%%"))


def _connection_options(psycopg: Any, url: str, setting: str) -> dict[str, Any]:
    """The arguments of psycopg's `connect` for a URL in libpq's or SQLAlchemy's form. No error quotes the URL."""
    passwords_in(url, setting)
    options = None
    if scheme := re.match(SCHEME, url):
        with suppress(Exception):  # The driver's message could quote the password.
            options = psycopg.conninfo.conninfo_to_dict(_in_libpq_form(url[scheme.end() :]))
    # A port that is not a number is usually a password whose host was forgotten.
    if options is None or not re.fullmatch(r"[\d,]*", options.get("port", "")):
        raise ValueError(
            f"The URL of the {setting} must have the form postgresql://[user[:password]@]host[:port]/database, "
            "and its query can hold only the connection parameters of libpq."
        )
    # SQLAlchemy lists servers as ?host=a:5432&host=b:5432, of which libpq would keep only the last.
    hosts = [unquote(host) for host in re.findall(r"[?&]host=([^&]*)", url)]
    if len(hosts) > 1 or any(re.fullmatch(r"[^:]+:\d+", host) for host in hosts):
        names, _, ports = zip(*(host.partition(":") for host in hosts), strict=True)
        options |= {"host": ",".join(names)} | ({"port": ",".join(ports)} if any(ports) else {})
    if "," in options.get("host", ""):
        options.setdefault("target_session_attrs", "read-write")  # libpq would otherwise settle for a standby.
        options.setdefault("connect_timeout", _HOST_TIMEOUT)
    fixed = {"client_encoding": "utf8", "prepare_threshold": None}
    return {"fallback_application_name": "fastapi_mcp_server", **options, **fixed}


def _in_libpq_form(after_scheme: str) -> str:
    """Rewrite what SQLAlchemy accepts in a URL and libpq does not."""
    address, _, query = re.sub(r"%(?![0-9a-fA-F]{2})", "%25", after_scheme).replace(" ", "%20").partition("?")
    parameters = []
    for parameter in filter(None, query.split("&")):
        name, _, value = parameter.partition("=")
        parameter = f"{name}={value.replace('=', '%3D')}"
        if name == "ssl" and value != "true":  # asyncpg's name for sslmode.
            parameters.append(f"sslmode={value}")
        elif name == "options":  # SQLAlchemy writes the spaces around `-c` as plus signs.
            parameters.append(re.sub(r"(?<=-c)\+|\+(?=-)", "%20", parameter))
        elif name not in _DRIVER_PARAMETERS:
            parameters.append(parameter)
    return f"postgresql://{address}?{'&'.join(parameters)}"


def _move_to_front(options: dict[str, Any], host: str, port: int) -> None:
    """Have this server tried first from now on, so that only one connection waits for a dead one."""
    lists = {name: options[name].split(",") for name in ("host", "hostaddr", "port") if "," in options.get(name, "")}
    for index, name in enumerate(lists.get("host", ())):
        if name == host and ("port" not in lists or int(lists["port"][index] or 5432) == port):
            options.update({key: ",".join([items.pop(index), *items]) for key, items in lists.items()})
            return


async def _close_instead_of_cancel(connection: Any, *, timeout: float = 0) -> None:
    """Close the connection of a canceled query. psycopg would send a cancel request, and wait on a hung server."""
    await connection.close()
    raise asyncio.CancelledError
