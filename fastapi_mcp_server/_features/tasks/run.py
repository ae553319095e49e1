"""One run of a task: an ordinary call, with the task store in place of a connection."""

import asyncio
import hashlib
import json
import secrets
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from typing import Any

from starlette.responses import Response
from starlette.types import Message, Receive, Scope

from ..._call.background import run_background
from ..._call.call import Call, ClientMessage, Delivery
from ..._call.cancelation import Canceled
from ..._call.keys import ENVIRONMENT_VARIABLE, KeyRing
from ..._call.question_state import QuestionState
from ..._call.responses import detail_of
from ..._call.runtime import MountedEndpoint
from ..._call.serve import serve
from ..._call.server import Server
from ..._log import logger
from ..._protocol.codec import JsonObject, dump
from ..._protocol.errors import INTERNAL_ERROR, McpError, Rejection
from ..._protocol.jsonrpc import Result, error_object, result_message
from ..._protocol.versions import BY_NAME
from .replay import scope_from
from .store import NewerRelease, Task, TaskStore, address

Locate = Callable[[JsonObject, Scope], MountedEndpoint]
"""Completes a stored request's ASGI scope, and returns the endpoint that serves it."""

_WATCH_INTERVAL = 0.5  # A run also polls for cancels, because the bus may not reach the process that stored one.
_WRITE_INTERVAL = 0.1  # The shortest time between two writes of progress.
_RETRY_DELAY = 0.5
_MAX_MESSAGE = 500
_NEWER = "A newer release of fastapi_mcp_server has stored tasks. They wait for a worker that has it."


def owner_digest(call: Call) -> str:
    return hashlib.sha256(f"{call.owner}\0{call.path}".encode()).hexdigest()


def associated_data(task_id: str, owner: str) -> bytes:
    """Ties encrypted credentials to one task and its owner."""
    return f"task\0{task_id}\0{owner}".encode()


def stored_questions(questions: QuestionState | None) -> JsonObject | None:
    names = [
        "rounds",
        "answers",
        "shown",
        "state",
        "opaque",
        *(["approved"] if questions and questions.approved else []),
    ]
    return {name: getattr(questions, name) for name in names} if questions else None


class _NoConnection:
    """A `Channel` that discards messages, because no client is connected while a task runs."""

    can_stream = True
    lost = write_failed = is_streaming = False

    async def send(self, message: bytes) -> None: ...
    def open(self) -> None: ...
    def interrupted(self) -> None: ...

    def receiver(self) -> Receive:
        async def receive() -> Message:
            await asyncio.sleep(0)
            return {"type": "http.request", "body": b"", "more_body": False}

        return receive


class TaskDelivery(Delivery):
    """One run of a task. Progress and questions are written to the task's record, and cancels are read from it."""

    requires_headers = None
    has_failed_status = True
    task_id: str

    def __init__(self, server: Server, store: TaskStore, locate: Locate, task_id: str) -> None:
        super().__init__(_NoConnection())
        self._owner = ""
        self.task_id = task_id
        self._server = server
        self._store = store
        self._locate = locate
        self._token = secrets.token_hex(8)
        self._call: Call | None = None
        self._message: str | None = None
        self._wake = asyncio.Event()
        self._stopping = False

    def stop(self) -> None:
        """Interrupt the run and requeue the task, because this worker is shutting down."""
        self._stopping = True
        if self._call is not None:
            self._call.cancelation.shut_down()

    async def execute(self) -> None:
        try:
            task = await self._change_with_retries(self._claim)
        except NewerRelease:
            if _NEWER not in self._server.warned:
                logger.warning(_NEWER)
            self._server.warned.add(_NEWER)
            await asyncio.sleep(_RETRY_DELAY)  # The manager offers the task again as soon as this returns.
            return
        if task is None or task.run != self._token:
            return
        try:
            call = self._call = await self._rebuild(task)
        except McpError as error:
            logger.error("A task of %r cannot run: %s", task.tool, error.message)
            await self._write(_finish_with(error))
            return
        if self._stopping:
            call.cancelation.shut_down()
        watcher = asyncio.create_task(self._watch(call))
        self._server.bus.listen(address(self.task_id), self._on_change)
        try:
            outcome = await serve(call)
        finally:
            self._server.bus.forget(address(self.task_id), self._on_change)
            watcher.cancel()
        reason = None if outcome.kind == "committed" else call.cancelation.reason
        if outcome.kind == "paused" and call.questions is not None:
            await self._write(_wait_for_answers(call.questions))
        elif reason == "shutdown":
            await self._write(_requeue)
        else:
            await self._write(_finish_with(None if reason == "canceled" else outcome.reply))
        await run_background(call, outcome)

    def _claim(self, task: Task) -> None:
        limit = self._server.settings.limits.max_task_attempts
        if task.status != "working" or task.run == self._token or self._stopping:
            return
        if task.cancel_wanted:
            task.set_status("cancelled")
        elif task.request is not None and task.request["version"] not in BY_NAME:
            raise NewerRelease  # A release can add a protocol revision without changing the format.
        elif task.attempts >= limit:
            message = f"The task was started {limit} times and never came to an end (Limits.max_task_attempts)."
            _finish_with(McpError(INTERNAL_ERROR, message))(task)
        else:
            task.run, task.attempts = self._token, task.attempts + 1

    async def _rebuild(self, task: Task) -> Call:
        assert task.request is not None and task.credentials is not None
        request, protector = task.request, self._server.settings.protector
        try:
            async with asyncio.timeout(self._server.settings.limits.call_timeout):
                credentials = await protector.unseal(task.credentials, associated_data(task.id, task.owner))
        except Exception:
            if not isinstance(protector, KeyRing):
                raise  # For example, a KMS is down. The task is retried, up to `max_task_attempts`.
            text = f"The task was sealed with a key that this worker lacks (secret_key= or {ENVIRONMENT_VARIABLE})."
            raise McpError(INTERNAL_ERROR, text) from None
        scope = scope_from(request["place"], credentials)
        endpoint = self._locate(request["place"], scope)
        message = ClientMessage(
            id=task.id,
            method="tools/call",
            params={"name": task.tool, "arguments": request["arguments"]},
            scope=dict(scope),
            headers={},
            meta={**request["meta"], "progressToken": task.id},
            capabilities=request["capabilities"],
            version=BY_NAME[request["version"]],
            client_info=request["client"],
        )
        self._owner, self.checkpoint = task.owner, task.checkpoint
        questions = QuestionState(**task.exchange) if task.exchange else None
        return Call(endpoint, scope, message, self, locale=request["locale"], questions=questions)

    async def admit(self, call: Call) -> None:
        if owner_digest(call) != self._owner:
            raise McpError(403, "The task's credentials no longer name the caller who created it.")

    async def take_turn(self, call: Call, timeout: float | None = None) -> None:
        """A task needs no call slot, because its manager bounds how many run."""
        setting = "Limits.task_timeout" if timeout is None else "its timeout="
        call.cancelation.set_timeout(timeout or call.limits.task_timeout, setting)

    async def before_commit(self, call: Call) -> None:
        await self._sync(call)

    async def ask(
        self, call: Call, requests: Mapping[str, JsonObject], as_result: Callable[[], Awaitable[Result]]
    ) -> Result:
        return Result(type=b"input_required")  # `execute` stores the questions.

    async def _change_with_retries(self, edit: Callable[[Task], None]) -> Task | None:
        """Keep trying through an outage of the store, because giving up would run the task a second time."""
        with suppress(TimeoutError):
            async with asyncio.timeout(self._server.settings.limits.task_lifetime):
                while True:
                    try:
                        return await self._store.change(self.task_id, edit)
                    except Rejection:
                        if self._stopping:
                            raise
                    await asyncio.sleep(_RETRY_DELAY)
        return None

    def _unless_taken_over(self, edit: Callable[[Task], None]) -> Callable[[Task], None]:
        return lambda task: edit(task) if task.run == self._token else None

    async def _write(self, edit: Callable[[Task], None]) -> Task | None:
        return await self._change_with_retries(self._unless_taken_over(edit))

    async def save_checkpoint(self, call: Call, value: Any) -> None:
        task = await self._write(lambda task: setattr(task, "checkpoint", value))
        if not call.has_ended and (task is None or task.run != self._token):
            call.cancelation.cancel("canceled")
            raise Canceled("canceled")
        self.checkpoint = value

    def _on_change(self, _: Any) -> None:
        self._wake.set()

    async def _watch(self, call: Call) -> None:
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(_WATCH_INTERVAL):
                    await self._wake.wait()
            self._wake.clear()
            await self._sync(call)
            await asyncio.sleep(_WRITE_INTERVAL)

    async def _sync(self, call: Call) -> None:
        """Store the progress, and cancel the call if the task was canceled, expired or taken over."""

        def set_message(task: Task) -> None:
            task.message = self._message or task.message

        with suppress(McpError):  # The handler keeps running while the store is down.
            task = await self._store.change(self.task_id, self._unless_taken_over(set_message))
            if task is None or task.run != self._token or task.cancel_wanted:
                call.cancelation.cancel("canceled")

    async def _send_progress(self, report: JsonObject) -> None:
        """Progress becomes the status message."""
        amount = "/".join(f"{report[key]:.10g}" for key in ("progress", "total") if key in report)
        self._message = f"{report['message'][:_MAX_MESSAGE]} ({amount})" if report.get("message") else amount
        self._wake.set()
        await asyncio.sleep(0)


def _finish_with(outcome: Result | McpError | Response | None) -> Callable[[Task], None]:
    if isinstance(outcome, Result):
        result = {"resultType": "complete", **json.loads(result_message(0, outcome, None))["result"]}
        return lambda task: task.set_status("completed", result=result)
    if isinstance(outcome, Response):
        outcome = McpError(outcome.status_code, detail_of(outcome))
    error = json.loads(dump(error_object(outcome))) if outcome else None
    return lambda task: (
        task.set_status("failed", error["message"], error=error) if error else task.set_status("cancelled")
    )


def _requeue(task: Task) -> None:
    task.run, task.attempts = None, task.attempts - 1


def _wait_for_answers(questions: QuestionState) -> Callable[[Task], None]:
    def edit(task: Task) -> None:
        task.exchange = stored_questions(questions)
        # A key may be used only once in a task's life, and a question can be asked again.
        requests = {f"{key}.{questions.rounds}": request for key, request in questions.open.items()}
        if task.cancel_wanted:
            task.set_status("cancelled")
        elif requests:
            task.set_status("input_required", inputRequests=requests)
        else:
            task.set_status("working", task.message)

    return edit
