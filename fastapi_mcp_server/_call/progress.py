"""Telling the client how far a call has come."""

import asyncio
import math
from functools import partial
from typing import Annotated

from fastapi import Depends
from starlette.requests import HTTPConnection

from .._protocol.codec import JsonObject
from .._protocol.content import compact
from .call import SCOPE_KEY, Call


class ProgressReporter:
    """Reports progress to a client that asked for it. In a REST request it does nothing.

    ```python
    @mcp.tool
    async def reindex(progress: Progress) -> None:
        for done, batch in enumerate(batches):
            await progress.report(done, total=len(batches), message="indexing")
    ```
    """

    def __init__(self, _call: Call | None = None, /) -> None:
        self._call = _call
        self._last = -math.inf

    async def report(self, progress: float, total: float | None = None, message: str | None = None) -> None:
        """`progress` must rise: an equal value is dropped, and a lower one raises `ValueError`."""
        if (fields := self._accept(progress, total, message)) and self._call:
            await self._call.delivery.report_progress(self._call, fields)
        elif self._call is not None:
            await asyncio.sleep(0)  # A loop that only reports can still be canceled.

    def report_sync(self, progress: float, total: float | None = None, message: str | None = None) -> None:
        """`report`, for `def` code."""
        if (fields := self._accept(progress, total, message)) and self._call:
            self._call.run_from_thread(
                partial(self._call.delivery.report_progress, self._call, fields), "progress.report"
            )

    def _accept(self, progress: float, total: float | None, message: str | None) -> JsonObject | None:
        call = self._call
        if call is None or call.has_ended:
            return None
        if not math.isfinite(progress) or not math.isfinite(total or 0):
            raise ValueError("Progress and its total must be finite numbers.")
        if progress < self._last:
            raise ValueError(f"Progress must rise, but {progress} follows {self._last}.")
        self._last = progress
        token = call.message.meta.get("progressToken")
        if token is None or not call.may_notify:
            return None
        return compact(progressToken=token, progress=progress, total=total, message=message)


async def get_progress(connection: HTTPConnection) -> ProgressReporter:
    """The provider behind `Progress`, for `app.dependency_overrides`."""
    return ProgressReporter(connection.scope.get(SCOPE_KEY))


Progress = Annotated[ProgressReporter, Depends(get_progress)]
"""Declare a parameter of this type to get a `ProgressReporter`."""
