"""Callbacks for what a server sends during a call: questions, sampling, a request for roots, and progress."""

import asyncio
import inspect
import os
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack, asynccontextmanager
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

import anyio
from mcp import types

from .._log import logger
from ._operation import Operation, current

T = TypeVar("T")

Answer: TypeAlias = Mapping[str, Any] | bool | types.ElicitResult | None
OnQuestion: TypeAlias = Callable[[types.ElicitRequestParams], Answer | Awaitable[Answer]]
SamplingReply: TypeAlias = str | types.CreateMessageResult | types.CreateMessageResultWithTools
OnSampling: TypeAlias = Callable[[types.CreateMessageRequestParams], SamplingReply | Awaitable[SamplingReply]]
OnProgress: TypeAlias = Callable[[float, float | None, str | None], object]
Report: TypeAlias = Callable[[float, float | None, str | None], Awaitable[None]]
RootLike: TypeAlias = str | os.PathLike[str] | types.Root
RootsProvider: TypeAlias = Callable[[], Iterable[RootLike] | Awaitable[Iterable[RootLike]]]

_MAX_QUEUED_REPORTS = 256  # If the progress callback falls further behind, the oldest reports are dropped.


async def invoke(callback: Callable[..., T | Awaitable[T]], *arguments: Any) -> T:
    """As in FastAPI, a `def` runs in a thread. So it may block, and may use a `SyncMcpClient`."""
    if inspect.iscoroutinefunction(callback):
        value: Any = callback(*arguments)
    else:
        value = await anyio.to_thread.run_sync(callback, *arguments, abandon_on_cancel=True)
    result: T = await value if inspect.isawaitable(value) else value
    return result


class Handlers:
    """The application's callbacks, adapted to the official SDK's client."""

    def __init__(
        self,
        operations: set[Operation],
        on_question: OnQuestion | None,
        on_sampling: OnSampling | None,
        roots: Sequence[RootLike | RootsProvider] | None,
    ) -> None:
        if roots is not None and not isinstance(roots, list | tuple):
            raise TypeError("roots= takes a list of paths, and of functions that return paths.")
        self._operations = operations
        self.on_question = on_question
        self._on_sampling = on_sampling
        self._roots = roots

    def callbacks(self) -> dict[str, Any]:
        """Keyword arguments for the SDK's client, which declares a capability for each that is not None."""
        return {
            "elicitation_callback": partial(self._answer, self._question) if self.on_question else None,
            "sampling_callback": partial(self._answer, self._sample) if self._on_sampling else None,
            "list_roots_callback": partial(self._answer, self._list_roots) if self._roots is not None else None,
        }

    def _possible_callers(self) -> list[Operation]:
        """The calls that a server's request may belong to. Before 2026-07-28, a shared stream does not say which."""
        operation = current.get()
        if operation and not operation.is_handshake:
            return [operation]
        return [operation for operation in self._operations if operation.on_question]

    async def _answer(
        self, callback: Callable[..., Awaitable[T]], context: object, *params: Any
    ) -> T | types.ErrorData:
        """Run a callback with the timeout paused. Its exception goes to the caller, never to the server."""
        callers = self._possible_callers()
        with ExitStack() as stack:
            for operation in callers:
                stack.enter_context(operation.paused())
            try:
                return await callback(*params)
            except Exception as error:
                if len(callers) == 1:
                    callers[0].forced_error = error
                else:
                    logger.exception("A handler for an MCP server's request failed.")
                return types.ErrorData(code=types.INTERNAL_ERROR, message="The client could not answer.")

    async def _question(self, params: types.ElicitRequestParams) -> types.ElicitResult:
        handlers = [operation.on_question for operation in self._possible_callers()]
        # Concurrent calls may belong to different users, so an ambiguous question goes to the client's own callback.
        handler = handlers[0] if handlers and all(other == handlers[0] for other in handlers) else None
        answer = await invoke(handler or self.on_question or decline, params)
        if isinstance(answer, types.ElicitResult):
            return answer
        if answer is None or answer is False:
            return types.ElicitResult(action="decline")
        if answer is True:
            return types.ElicitResult(action="accept", content={} if params.mode == "form" else None)
        return types.ElicitResult(action="accept", content=dict(answer))

    async def _sample(self, params: types.CreateMessageRequestParams) -> SamplingReply:
        assert self._on_sampling
        reply: SamplingReply = await invoke(self._on_sampling, params)
        if isinstance(reply, str):
            text = types.TextContent(type="text", text=reply)
            return types.CreateMessageResult(role="assistant", content=text, model="unknown", stop_reason="endTurn")
        return reply

    async def _list_roots(self) -> types.ListRootsResult:
        found: list[RootLike] = []
        for entry in self._roots or ():
            found += await invoke(entry) if callable(entry) else [entry]
        return types.ListRootsResult(roots=list({str(root.uri): root for root in map(_root, found)}.values()))


async def decline(question: types.ElicitRequestParams) -> None:
    return None


def _root(root: RootLike) -> types.Root:
    if isinstance(root, types.Root):
        return root
    if isinstance(root, str) and root.startswith("file://"):
        return types.Root.model_validate({"uri": root})
    path = Path(root).absolute()
    return types.Root.model_validate({"uri": path.as_uri(), "name": path.name or None})


@asynccontextmanager
async def reporting(on_progress: OnProgress | None) -> AsyncIterator[Report | None]:
    """Deliver progress reports in order and before the result, which the SDK does not guarantee."""
    if on_progress is None:
        yield None
        return
    queue: deque[tuple[float, float | None, str | None]] = deque(maxlen=_MAX_QUEUED_REPORTS)
    delivery: asyncio.Task[None] | None = None

    async def deliver() -> None:
        while queue:
            try:
                await invoke(on_progress, *queue.popleft())
            except Exception:
                logger.exception("A progress callback failed.")

    async def report(progress: float, total: float | None, message: str | None) -> None:
        nonlocal delivery
        queue.append((progress, total, message))
        if delivery is None or delivery.done():
            delivery = asyncio.create_task(deliver())

    try:
        yield report
        if delivery:
            await delivery
    finally:
        if delivery:
            delivery.cancel()
