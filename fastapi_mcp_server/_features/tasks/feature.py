"""The tasks feature: turns calls into tasks, serves the `tasks/*` methods, and runs tasks during the lifespan."""

import asyncio
import hashlib
import json
import re
import secrets
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any

from starlette.routing import Match
from starlette.types import Scope

from ..._call.call import Call
from ..._call.keys import ENVIRONMENT_VARIABLE, KeyRing
from ..._call.question_state import RoundEnded
from ..._call.runtime import Method, MountedEndpoint
from ..._call.server import Feature, Server
from ..._catalog.tool import Tool
from ..._fastapi import HandlersRoute, inclusions, lifespan_state
from ..._protocol.client import TASKS, missing_capabilities
from ..._protocol.codec import JsonObject
from ..._protocol.errors import INTERNAL_ERROR, INVALID_PARAMS, McpError, Rejection, ToolError
from ..._protocol.jsonrpc import Result, optional, required
from ..._protocol.param_headers import check_header
from ..._protocol.versions import STATELESS
from ..._storage.bus import NEEDS_DATABASE
from ..subscriptions.feature import Subscriptions
from ..telemetry.signals import current_carrier
from .durable import DurableTaskManager
from .key_file import use_key_file
from .protocol import TaskManager
from .replay import credentials_of, location_of
from .run import TaskDelivery, associated_data, owner_digest, stored_questions
from .store import Task, TaskStore, address

IDENTIFIER = TASKS.removeprefix("extensions.")
_ID = re.compile(r"[0-9a-f]{32}")
_CANCEL_WAIT = 1.0  # Long enough that the next `tasks/get` usually shows the task as canceled.
_CANCEL_POLL = 0.05
_ONE_MACHINE = " Or another machine has it: machines share tasks only if backend= or tasks= names PostgreSQL."


class Tasks(Feature):
    identifier = IDENTIFIER
    field = "taskIds"

    def __init__(
        self,
        server: Server,
        subscriptions: Subscriptions,
        setting: str | TaskManager | None,
        name: str | None,
        path: str,
    ) -> None:
        self._server = server
        server.defer = self._defer
        self.manager = DurableTaskManager(setting) if isinstance(setting, str | None) else setting
        if isinstance(self.manager, type) or not isinstance(self.manager, TaskManager):
            raise TypeError(
                f"tasks= takes a URL as a str, or an instance of a TaskManager, not a {type(setting).__name__}."
            )
        database = None
        if isinstance(self.manager, DurableTaskManager):
            database = self.manager._database = self.manager._database or server.bus.lasting_database
            if database is None:
                raise ValueError(NEEDS_DATABASE.format(what="Tasks", setting="tasks="))
            server.bus.keep_task_records_in(database)
        self._file = database.file if database else None
        has_key = not (isinstance(server.settings.protector, KeyRing) and server.settings.protector._is_random)
        if database and self._file is None and not (has_key and name):
            raise ValueError(
                f"Tasks on PostgreSQL need secret_key= (or {ENVIRONMENT_VARIABLE}), so that every machine can open "
                "them, and a name=, which keeps servers that share a database apart. "
                "`fastapi-mcp-server keygen` makes a key."
            )
        self._queue = "mcp-" + hashlib.sha256(f"{name}\0{path}".encode()).hexdigest()[:16]
        self._store = TaskStore(server, self.manager, self._queue)
        self._lifespans = 0
        subscriptions.add_topic(self)

    def methods(self) -> Mapping[str, Method]:
        functions = {"tasks/get": self._get, "tasks/update": self._update, "tasks/cancel": self._cancel}
        return {name: Method(function, STATELESS) for name, function in functions.items()}

    def capabilities(self) -> JsonObject:
        return {"extensions": {IDENTIFIER: {}}}

    @asynccontextmanager
    async def lifespan(self, app: Any, route: HandlersRoute) -> AsyncIterator[None]:
        started = asyncio.ensure_future(lifespan_state()())
        endpoints: dict[str, MountedEndpoint] = {}
        runs: set[TaskDelivery] = set()
        stopping = False

        def locate(location: JsonObject, scope: Scope) -> MountedEndpoint:
            endpoint = endpoints.get(location["include"])
            if endpoint is None or not endpoint.inclusion.is_current:
                inclusion = next((item for item in inclusions(app, route) if item.path == location["include"]), None)
                if inclusion is None:
                    raise McpError(INTERNAL_ERROR, "The endpoint at which the task was created is no longer served.")
                endpoint = endpoints[inclusion.path] = MountedEndpoint(
                    self._server, app, inclusion, frozenset(location["path_params"])
                )
            match, matched = endpoint.inclusion.matches(scope)
            scope.update(app=app, router=app.router, state=dict(started.result()), route=route)
            if match is Match.FULL:
                scope["path_params"] = matched["path_params"]  # Converted to their declared types.
            return endpoint

        async def run(task_id: str) -> None:
            await asyncio.wait([started])
            if not stopping:
                runs.add(current := TaskDelivery(self._server, self._store, locate, task_id))
                try:
                    await current.execute()
                finally:
                    runs.discard(current)

        try:
            async with self.manager.serve(self._queue, run):
                if self._file is not None and isinstance(self._server.settings.protector, KeyRing):
                    use_key_file(self._server.settings.protector, self._file)
                self._lifespans += 1
                try:
                    yield
                finally:
                    self._lifespans -= 1
                    stopping = True
                    started.cancel()
                    for current in runs:
                        current.stop()
        finally:
            started.cancel()

    def _defer(self, call: Call, tool: Tool) -> None:
        """End the round, so that the call's dependencies roll back. Then the call is stored as a task."""
        if not self._lifespans:
            raise McpError(INTERNAL_ERROR, "Tasks need the app's lifespan, which is not running.")
        request = {
            "arguments": call.target.arguments,
            "version": call.message.version.value,
            "capabilities": call.message.capabilities,
            "client": call.message.client_info,
            "meta": {**call.message.meta, **current_carrier()},
            "place": location_of(call),
            "locale": call.locale,
        }
        if len(json.dumps(request)) > (limit := self._server.settings.limits.max_task_bytes):
            raise ToolError(f"The arguments of a task can be at most {limit} bytes (Limits.max_task_bytes).")
        raise RoundEnded(then=partial(self._create, call, request, credentials_of(call, tool)))

    async def _create(self, call: Call, request: JsonObject, credentials: bytes) -> Result:
        id_, owner, now = secrets.token_hex(16), owner_digest(call), time.time()
        async with asyncio.timeout(self._server.settings.limits.call_timeout):  # The call's own timeout has ended.
            sealed = await self._server.settings.protector.seal(credentials, associated_data(id_, owner))
        task = Task(
            id=id_,
            owner=owner,
            tool=call.target.name or "",
            created_at=now,
            updated_at=now,
            expires_at=now + self._server.settings.limits.task_lifetime,
            request=request,
            credentials=sealed,
            exchange=stored_questions(call.questions),
        )
        await self._store.create(task, hashlib.sha256(call.caller.encode()).hexdigest())
        return Result.of(task.to_protocol(), type=b"task")

    async def _find_own_task(self, call: Call, task_id: str) -> Task | None:
        if not call.supports(TASKS):
            raise missing_capabilities([TASKS], call.message.version)
        task = await self._store.get(task_id) if _ID.fullmatch(task_id) else None
        return task if task is not None and task.owner == owner_digest(call) else None

    async def _requested_task(self, call: Call) -> Task:
        """The task that `taskId` names. Another caller's task gets the same error as an unknown id."""
        task_id = required(call.message.params, "taskId", str)
        check_header(call.message.headers, b"mcp-name", task_id, required=True)
        task = await self._find_own_task(call, task_id)
        if task is None:
            raise McpError(INVALID_PARAMS, f"Unknown task. It may have expired.{_ONE_MACHINE if self._file else ''}")
        return task

    async def _get(self, call: Call) -> Result:
        return Result.of((await self._requested_task(call)).to_protocol())

    async def _update(self, call: Call) -> Result:
        task = await self._requested_task(call)
        responses = optional(call.message.params, "inputResponses", dict) or {}
        limit = self._server.settings.limits.max_state_bytes

        def answer(task: Task) -> None:
            waiting = task.outcome.get("inputRequests", {})
            for key in [key for key in waiting if key in responses]:
                if not isinstance(responses[key], dict):
                    raise McpError(INVALID_PARAMS, f"The answer to {key!r} in inputResponses must be an object.")
                assert task.exchange is not None
                task.exchange["answers"][key.rpartition(".")[0]] = responses[key]
                del waiting[key]
            if len(json.dumps(task.exchange, ensure_ascii=False).encode()) > limit:
                raise McpError(INVALID_PARAMS, f"The answers exceed {limit} bytes (Limits.max_state_bytes).")
            if task.status == "input_required" and not waiting:
                task.set_status("working")

        await self._store.change(task.id, answer)
        return Result()

    async def _cancel(self, call: Call) -> Result:
        def cancel(task: Task) -> None:
            # A running task sets its own status, because only its worker knows whether it has committed.
            task.cancel_wanted = True
            if task.run is None:
                task.set_status("cancelled")

        task = await self._store.change((await self._requested_task(call)).id, cancel)
        with suppress(TimeoutError, Rejection):  # The cancel is already stored, so this wait may fail.
            async with asyncio.timeout(_CANCEL_WAIT):
                while task is not None and not task.is_finished:
                    await asyncio.sleep(_CANCEL_POLL)
                    task = await self._store.get(task.id)
        return Result()

    def address(self, key: str) -> str:
        return address(key)

    async def granted(self, call: Call, keys: list[str]) -> list[str]:
        return [key for key in keys if await self._find_own_task(call, key)]

    async def notification(self, call: Call, key: str) -> tuple[str, JsonObject] | None:
        task = await self._find_own_task(call, key)
        return ("notifications/tasks", task.to_protocol()) if task else None
