"""Connecting to PostgreSQL, for every setting that takes a database URL.

Nothing may be left on a connection: no `SET`, prepared statement or session lock. A pooler in transaction mode, such
as PgBouncer, gives the same server connection to the app's own queries next.
"""

import asyncio
import re
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

from .connections import Connections, passwords_in

SCHEME = r"postgres(?:ql)?(?:\+\w+)?://"
"""A driver's name, as in `postgresql+asyncpg://`, is for the app's SQLAlchemy, and is ignored here."""

# Apps set these for their own driver, mostly to get through a pooler. No statement is ever prepared here.
_DRIVER_PARAMETERS = ("prepare_threshold", "prepared_statement_cache_size", "statement_cache_size", "async_fallback")
_HOST_TIMEOUT = 2  # psycopg's minimum. By default it would wait minutes for a dead host before it tried the next.


def connection_options(psycopg: Any, url: str, setting: str) -> dict[str, Any]:
    """The arguments of psycopg's `connect` for a URL in libpq's or SQLAlchemy's form. No error quotes the URL."""
    passwords_in(url, setting)
    options = None
    if scheme := re.match(SCHEME, url):
        with suppress(Exception):  # The driver's message could quote the password.
            options = psycopg.conninfo.conninfo_to_dict(_in_libpq_form(url[scheme.end() :]))
    # A port that is not a number is usually a password whose host was forgotten.
    if options is None or not re.fullmatch(r"[\d,]*", options.get("port", "")):
        raise ValueError(
            f"The URL for {setting} must have the form postgresql://[user[:password]@]host[:port]/database, "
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
    address, _, query = re.sub(r"%(?![0-9a-fA-F]{2})", "%25", after_scheme).partition("?")
    parameters = []
    for parameter in filter(None, query.split("&")):
        name, _, value = parameter.partition("=")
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


def postgres_connections(psycopg: Any, url: str, setting: str, size: int) -> Connections[Any]:
    """A pool of autocommit connections."""
    options = connection_options(psycopg, url, setting)
    driver: Any = type("Connection", (psycopg.AsyncConnection,), {"cancel_safe": _close_instead_of_cancel})

    async def connect() -> Any:
        connection = await driver.connect(autocommit=True, **options)
        _move_to_front(options, connection.info.host, connection.info.port)
        return connection

    return Connections(
        connect,
        driver.close,
        size=size,
        connection_error=(psycopg.OperationalError, psycopg.errors.ReadOnlySqlTransaction),
        refusal=(psycopg.ProgrammingError, psycopg.errors.ReadOnlySqlTransaction),
        passwords=passwords_in(url, setting),
    )


async def _close_instead_of_cancel(connection: Any, *, timeout: float = 0) -> None:
    """Close the connection of a canceled query. psycopg would send a cancel request, and wait on a hung server."""
    await connection.close()
    raise asyncio.CancelledError
