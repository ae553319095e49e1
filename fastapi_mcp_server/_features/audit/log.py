"""`audit=`: one stored entry for each call, written after its commit and before its reply."""

import json
import math
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import islice
from typing import Any, Literal, get_args

import anyio
from pydantic_core import to_json

from ..._call.call import Call, Outcome
from ..._call.questions.ask import ASKING_METHODS
from ..._call.runtime import MountedEndpoint
from ..._call.server import Feature, Server
from ..._log import logger
from ..._protocol.codec import JsonObject
from ..._protocol.errors import INTERNAL_ERROR, TIMED_OUT
from ..._protocol.secrets import hide_secrets
from ..._schema.json_schema import all_nodes, children
from ..._settings import expect_positive
from ..._storage.database import Database, Rows, Table
from ..._storage.urls import open_database
from ..telemetry.signals import trace_id_of

AuditOutcome = Literal["ok", "error", "refused", "paused", "canceled"]

_COLUMNS = """server TEXT NOT NULL, time DOUBLE PRECISION NOT NULL, subject TEXT, tenant TEXT NOT NULL, host TEXT,
name TEXT, outcome TEXT NOT NULL, data TEXT NOT NULL, expires DOUBLE PRECISION NOT NULL"""
_INSERT = "INSERT INTO mcp_audit_1 VALUES (:server, :time, :subject, :tenant, :host, :name, :outcome, :data, :expires)"
_INDEXES = {"time": "server, time", "subject": "server, subject, time", "name": "server, name, time"}
_INDEXES["host"] = "server, subject, host, time"  # For the page of connected apps, which any user can reload.
_STRANGER_LIFETIME = 24 * 3600  # Anyone can cause such entries, so in a full table they go first.
_KINDS = {"tools/call": "tool", "prompts/get": "prompt"}
_MAX_TEXT = 300
_MAX_ARGUMENT_CHARS, _MAX_ARGUMENTS = 2000, 20


@dataclass(frozen=True, kw_only=True)
class AuditEntry:
    """One call, from `McpRouter.audit_log`. A caller can have chosen any of its texts."""

    time: datetime
    """When the call began."""
    subject: str | None
    """None for a caller whom `auth` did not identify."""
    partition: Mapping[str, str]
    host: str | None
    """`Grant.host`, or else the token's client, or else what the client calls itself."""
    method: str
    name: str | None
    """The tool, the prompt or the resource's URI."""
    parent: str | None
    """The tool that made this call, if no client did."""
    outcome: AuditOutcome
    duration: float
    """In seconds."""
    trace_id: str | None
    arguments: Mapping[str, Any]
    """With secrets hidden. If they are long, a value is the start of its JSON."""


class AuditLog(Feature):
    def __init__(self, server: Server, url: str | None, namespace: str) -> None:
        self._server = server
        self._own = open_database(url, "audit") if url is not None else None
        self._namespace = namespace
        most = server.settings.limits.max_audit_entries
        self._table = Table("mcp_audit_1", _COLUMNS, _INDEXES, max_rows=most, is_scanned=True)

    @property
    def _database(self) -> Database:
        if (database := self._own or self._server.bus.database) is None:
            raise ValueError('This backend= is no database, so name one for the audit log: audit="postgresql://…".')
        return database

    def check(self, endpoint: MountedEndpoint) -> None:
        if self._database is self._own:  # The bus checks its own, and makes the state file's folder only at need.
            self._own.check(self._table)

    @asynccontextmanager
    async def lifespan(self, app: Any, route: Any) -> AsyncIterator[None]:
        try:
            yield
        finally:
            if self._own is not None:
                await self._own.close()

    async def around_message(self, call: Call, proceed: Callable[[], Awaitable[Outcome]]) -> Outcome:
        began, started = time.time(), time.perf_counter()
        ending: AuditOutcome = "canceled"  # `proceed` raises if the ASGI server aborts the request.
        try:
            ending = _outcome_of(call, outcome := await proceed())
            return outcome
        finally:
            if call.message.method in ASKING_METHODS:
                row = {"server": self._namespace, "time": began, "outcome": ending, **_who_called(call)}
                await self._write(call, row, time.perf_counter() - started)

    async def _write(self, call: Call, row: JsonObject, duration: float) -> None:
        try:
            with anyio.CancelScope(shield=True):
                await self._database.run(self._table, _INSERT, row | _details(call, duration))
        except Exception:  # The call has committed, so its caller must get the result.
            logger.exception("An entry of the audit log was not stored: %s", json.dumps(row))

    async def entries(self, limit: int, **filters: Any) -> list[AuditEntry]:
        expect_positive(limit=limit)
        if filters.get("outcome") not in (None, *get_args(AuditOutcome)):
            raise ValueError(f"outcome= must be one of {get_args(AuditOutcome)}, not {filters['outcome']!r}.")
        query = self._query("time, tenant, data, subject, host, name, outcome", "ORDER BY 1 DESC", limit, filters)
        return [
            AuditEntry(
                time=datetime.fromtimestamp(began, UTC),
                partition=json.loads(tenant),
                **json.loads(data),
                **dict(zip(("subject", "host", "name", "outcome"), texts, strict=True)),
            )
            for began, tenant, data, *texts in await self._database.run(self._table, *query)
        ]

    async def sums(self, limit: int, **filters: Any) -> Rows:
        """The count, subject, name and outcome of each kind of entry, the most frequent first."""
        grouping = "GROUP BY subject, name, outcome ORDER BY 1 DESC"
        query = self._query("count(*), subject, name, outcome", grouping, limit, filters)
        return await self._database.execute(self._table, *query)  # A full log can take longer than a request may wait.

    def _query(self, columns: str, order: str, limit: int, filters: dict[str, Any]) -> tuple[str, JsonObject]:
        since, partition = filters.pop("since", None), filters.pop("partition", None)
        equal = {name: _text(value) for name, value in filters.items() if value is not None}
        equal |= {"server": self._namespace} | ({} if partition is None else {"tenant": _tenant(partition)})
        where = " AND ".join(["time >= :since AND expires > :now", *(f"{name} = :{name}" for name in equal)])
        statement = f"SELECT {columns} FROM mcp_audit_1 WHERE {where} {order} LIMIT :limit"
        return statement, {**equal, "since": since.timestamp() if since else 0, "limit": limit}


def _outcome_of(call: Call, outcome: Outcome) -> AuditOutcome:
    if not call.message.is_request:  # Without an id it is a notification, which runs nothing.
        return "refused"
    if outcome.kind != "failed":
        return "ok" if outcome.kind == "committed" else "paused"
    if call.cancelation.reason not in (None, "timeout"):
        return "canceled"
    if outcome.failure_code in (INTERNAL_ERROR, TIMED_OUT):
        return "error"
    has_run = call.target.has_begun if call.message.method == "tools/call" else outcome.failure_code is not None
    return "error" if has_run and not (call.questions and call.questions.open) else "refused"


def _who_called(call: Call) -> JsonObject:
    identity, params = call.identity, call.message.params
    claims, info = identity.claims if identity else {}, call.message.client_info or {}
    client = claims.get("client_id") or claims.get("azp") or info.get("name")
    return {
        "subject": _text(identity and identity.subject),
        "tenant": _tenant(identity.partition if identity else {}),
        "host": _text(call.login.host if call.login else client),
        "name": _text(hide_secrets(call.target.name or params.get("name") or params.get("uri"))),
    }


def _details(call: Call, duration: float) -> JsonObject:
    arguments = hide_secrets(call.target.arguments or {}, call.secrets, names=_declared_secrets(call))
    if len(_json(arguments)) > _MAX_ARGUMENT_CHARS:
        share = _MAX_ARGUMENT_CHARS // min(len(arguments), _MAX_ARGUMENTS)
        arguments = {
            name[:share]: value if len(text := _json(value)) <= share else f"{text[:share]}…"
            for name, value in islice(arguments.items(), _MAX_ARGUMENTS)
        }
    data = {
        "method": call.message.method,
        "parent": call.parent and call.parent.target.name,
        "duration": duration,
        "trace_id": trace_id_of(call),
        "arguments": arguments,
    }
    is_stranger = call.identity is None and call.server.settings.has_auth
    lifetime = min(call.limits.audit_lifetime, _STRANGER_LIFETIME if is_stranger else math.inf)
    return {"data": _json(data), "expires": time.time() + lifetime}


def _declared_secrets(call: Call) -> set[str]:
    """The names of the target's `SecretStr` fields, at any depth."""
    # By name, because a call can be refused before its target is set, or while that is still tool search's own tool.
    members = call.server.catalog.members.get(_KINDS.get(call.message.method or "", ""), {})
    target = members.get(call.target.name or "") or call.target.declaration
    schema = call.plan(target).arguments.schema if target else {}
    fields = (node["properties"] for node in all_nodes(schema) if isinstance(node.get("properties"), dict))
    return {name for each in fields for name, field in each.items() if _is_password(field)}


def _is_password(field: Any) -> bool:
    is_plain = isinstance(field, dict) and "properties" not in field
    return is_plain and (field.get("format") == "password" or any(map(_is_password, children(field))))


def _json(value: object) -> str:
    return to_json(value, inf_nan_mode="strings").decode()  # A number such as 1e999 must not keep a call out.


def _tenant(partition: Mapping[str, str]) -> str:
    return json.dumps({key: str(value) for key, value in partition.items()}, sort_keys=True)


def _text(value: object) -> str | None:
    """A short text that any database takes: PostgreSQL refuses NUL, and both refuse a lone surrogate."""
    return value[:_MAX_TEXT].replace("\0", "?").encode(errors="replace").decode() if isinstance(value, str) else None
