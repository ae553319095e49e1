"""Stores the results that were too large to send, each for its caller only."""

import hashlib
import secrets
import threading
import time
from typing import Any, NamedTuple

from pydantic_core import from_json

from ..._call.call import Call
from ..._protocol.codec import dump
from ..._protocol.errors import Rejection

_FIELD = "v1"  # The format's version. A release that does not know a result's format finds no result.
_MIN_SIZE = 16 * 1024  # What the smallest result counts for, so that the limits in bytes also bound the number.


class Kept(NamedTuple):
    tool: str
    max_chars: int
    value: Any


class _Entry(NamedTuple):
    caller: str
    size: int
    expires: float


class KeptResults:
    """The results are in the backend. Each process counts what it has written, and deletes its oldest to make room."""

    def __init__(self) -> None:
        self._written: dict[str, _Entry] = {}
        self._lock = threading.Lock()  # One router can serve several event loops.

    async def keep(self, call: Call, tool: str, max_chars: int, value: bytes) -> str | None:
        """Store a JSON value and return its id, or None if it is too large or the backend is down."""
        limits, bus, id_ = call.limits, call.server.bus, secrets.token_hex(12)
        key, size = _key(call, id_), max(len(value), _MIN_SIZE)
        if size > min(limits.max_kept_bytes, limits.max_kept_bytes_per_caller):
            return None
        record = b'{"tool":%b,"max_chars":%d,"value":%b}' % (dump(tool), max_chars, value)
        # A client can fetch a task's result at any time while the task exists.
        lifetime = limits.kept_result_lifetime + (0 if call.delivery.task_id is None else limits.task_lifetime)
        try:
            for old in self._make_room(call, key, size, lifetime):
                await bus.write(old, _FIELD, None, lifetime)
            await bus.write(key, _FIELD, record.decode(), lifetime)
        except Rejection:
            return None  # The tool has done its work, and must not fail for this.
        return id_

    def _make_room(self, call: Call, key: str, size: int, lifetime: float) -> list[str]:
        """Count a new result, and return the keys of those that must go."""
        limits, caller, now = call.limits, call.caller, time.monotonic()
        with self._lock:
            self._written[key] = _Entry(caller, size, now + lifetime)
            own = total = 0
            evicted = []
            for other, entry in reversed(list(self._written.items())):
                has_expired = entry.expires <= now
                own += entry.size if entry.caller == caller and not has_expired else 0
                is_over_share = entry.caller == caller and own > limits.max_kept_bytes_per_caller
                total += 0 if is_over_share or has_expired else entry.size
                if is_over_share or total > limits.max_kept_bytes or has_expired:
                    del self._written[other]
                    if not (has_expired and call.server.bus.is_shared):  # A shared backend frees those by itself.
                        evicted.append(other)
            return evicted

    async def load(self, call: Call, id_: str) -> Kept | None:
        record = (await call.server.bus.read(_key(call, id_))).get(_FIELD)
        return None if record is None else Kept(**from_json(record))


def _key(call: Call, id_: str) -> str:
    """Another caller, or another tenant's path, makes another key from the same id."""
    return "result:" + hashlib.sha256(dump([call.owner, call.path, id_])).hexdigest()
