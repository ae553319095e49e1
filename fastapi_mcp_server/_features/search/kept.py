"""Stores the results that were too large to send, each for its caller only."""

import asyncio
import hashlib
import secrets
import threading
import time
from typing import NamedTuple

from pydantic_core import from_json

from ..._call.call import Call
from ..._protocol.codec import dump
from ..._protocol.errors import Rejection, ToolError
from ..._storage.bus import OTHER_MACHINE
from .chunks import Chunks, split, to_ascii
from .parts import outline

_FIELD = "v2"  # The format's version. A release that does not know a result's format finds no result.
_FIRST_FIELD = "v1"  # Format 1 is the same, without chunks.
_MIN_SIZE = 16 * 1024  # What the smallest result counts for, so that the limits in bytes also bound the number.
_WRITES_AT_ONCE = 4
_SHAPE_CHARS = 400
_OF_TASK = "task"
_RANDOM_CHARS = 16  # They follow the id of the worker, or `_OF_TASK`.
_SEED_CHARS = 8  # A worker's id is longer. Ids of format 1 have 24 characters, and name no worker.
GONE = "There is no result with that id. It may have expired."


class Kept(NamedTuple):
    tool: str
    max_chars: int
    chunks: Chunks


class _Entry(NamedTuple):
    caller: str
    size: int
    chunks: int
    expires: float


class KeptResults:
    """The results are in the store. Each process counts what it has written, and deletes its oldest to make room.

    A durable task's result is in the database of tasks instead. It is kept as long as the task, and is not counted.
    """

    def __init__(self) -> None:
        self._written: dict[str, _Entry] = {}
        self._lock = threading.Lock()  # Each test client has a thread of its own.

    async def keep(self, call: Call, tool: str, max_chars: int, value: bytes) -> str | None:
        """Store a JSON value and return its id, or None if it is too large or the store is down."""
        limits, bus = call.limits, call.server.bus
        if len(value) > (room := min(limits.max_kept_bytes, limits.max_kept_bytes_per_caller)):
            return None
        index, chunks = split(value, lambda large: outline(large, _SHAPE_CHARS))
        records = [to_ascii({"tool": tool, "max_chars": max_chars, **index}), *chunks]
        if (size := max(sum(map(len, records)), _MIN_SIZE)) > room:
            return None
        is_task = call.delivery.task_id is not None
        with_tasks = is_task and bus.task_records is not None
        lifetime = max(limits.kept_result_lifetime, limits.task_retention + limits.call_timeout if is_task else 0)

        async def write(key: str, texts: list[str] | list[None]) -> None:
            for start in range(0, len(texts), _WRITES_AT_ONCE):
                batch = enumerate(texts[start : start + _WRITES_AT_ONCE], start)
                await asyncio.gather(
                    *(bus.write(_chunk_key(key, n), _FIELD, text, lifetime, with_tasks=with_tasks) for n, text in batch)
                )

        try:
            id_ = (_OF_TASK if with_tasks else await bus.introduce()) + secrets.token_hex(_RANDOM_CHARS // 2)
            key, entry = _key(call, id_), _Entry(call.caller, size, len(records), time.monotonic() + lifetime)
            for old, count in [] if with_tasks else self._make_room(call, key, entry):
                await write(old, [None] * count)
            await write(key, records)
        except Rejection:
            return None  # The tool has done its work, and must not fail for this.
        return id_

    def _make_room(self, call: Call, key: str, new: _Entry) -> list[tuple[str, int]]:
        """Count a new result, and return the keys and the numbers of records of those that must go."""
        limits, now = call.limits, time.monotonic()
        with self._lock:
            self._written[key] = new
            own = total = 0
            evicted = []
            for other, entry in reversed(list(self._written.items())):
                has_expired = entry.expires <= now
                own += entry.size if entry.caller == new.caller and not has_expired else 0
                is_over_share = entry.caller == new.caller and own > limits.max_kept_bytes_per_caller
                total += 0 if is_over_share or has_expired else entry.size
                if is_over_share or total > limits.max_kept_bytes or has_expired:
                    del self._written[other]
                    evicted.append((other, entry.chunks))
            return evicted

    async def load(self, call: Call, id_: str) -> Kept | None:
        bus, key, with_tasks = call.server.bus, _key(call, id_), id_.startswith(_OF_TASK)
        record = await bus.read(key, with_tasks=with_tasks)
        if not (text := record.get(_FIELD) or record.get(_FIRST_FIELD)):
            if not with_tasks and len(worker := id_[:-_RANDOM_CHARS]) > _SEED_CHARS and await bus.is_foreign(worker):
                raise ToolError(f"That result is kept on another machine. {OTHER_MACHINE}")
            return None

        async def load_chunk(number: int) -> str:
            if text := (await bus.read(_chunk_key(key, number + 1), with_tasks=with_tasks)).get(_FIELD):
                return text
            raise ToolError(GONE)

        head = from_json(text)
        return Kept(head["tool"], head["max_chars"], Chunks(head, load_chunk))


def _key(call: Call, id_: str) -> str:
    """Another caller, or another tenant's path, makes another key from the same id."""
    return "result:" + hashlib.sha256(dump([call.owner, call.path, id_])).hexdigest()


def _chunk_key(key: str, number: int) -> str:
    return f"{key}:{number}" if number else key
