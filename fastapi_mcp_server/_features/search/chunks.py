"""A JSON value that is stored in chunks, so that reading a page of it costs only the chunks that hold the page.

A value that fits one chunk is stored whole. Any other has an entry in the index, under its JSON Pointer, and its
chunks hold runs of its items, members or characters. A member too large for a chunk is null there, and has an entry.
"""

import zlib
from bisect import bisect_right
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing
from dataclasses import dataclass
from itertools import islice
from typing import Any

from pydantic_core import from_json, to_json

from ..._protocol.codec import JsonObject, dump

_CHUNK_BYTES = 256 * 1024  # More than the largest page can hold, so that no page needs a `Large` value whole.
_KEYS_PER_CHUNK = 4096
_MAX_FIELDS = 1000


@dataclass
class Large:
    """An entry of the index. Its fields are part of the stored format."""

    path: str
    kind: str
    """`list`, `dict` or `str`."""
    total: int
    shape: str
    chunks: list[tuple[int, int]]
    """The position of each chunk's first member, and the chunk's number."""
    key_chunks: list[int]
    """An object's chunks that give the position of each key. The key's CRC-32 says which."""
    fields: list[str] | None
    """The keys that the objects in a list have, unless they are very many."""

    def __len__(self) -> int:
        return self.total


def step(key: object) -> str:
    """One step of a JSON Pointer."""
    return "/" + str(key).replace("~", "~0").replace("/", "~1")


def to_ascii(value: Any) -> str:
    """In ASCII, the length of a text is its size: one emoji would make each character take four bytes."""
    return to_json(value, ensure_ascii=True).decode()


def split(encoded: bytes, shape: Callable[[Any], str]) -> tuple[JsonObject, list[str]]:
    """A value's index, and its chunks."""
    index: list[Large] = []
    chunks: list[str] = []

    def store(value: Any) -> int:
        chunks.append(to_ascii(value))
        return len(chunks) - 1

    def add(value: Any, path: str) -> None:
        index.append(entry := Large(path, type(value).__name__, len(value), shape(value), [], [], None))
        members, start, count = list(value.values()) if isinstance(value, dict) else value, 0, 1024
        keys: Any = list(value) if isinstance(value, dict) else None
        while start < len(members):
            run = members[start : start + count]
            size = len(dump(run))
            if size > _CHUNK_BYTES and len(run) > 1:
                count = len(run) // 2
                continue
            if size > _CHUNK_BYTES:
                add(run[0], path + step(keys[start] if keys else start))
                run = [None]
            entry.chunks.append(
                (start, store(list(zip(keys[start : start + len(run)], run, strict=True)) if keys else run))
            )
            start, count = start + len(run), count * 2 if size * 2 < _CHUNK_BYTES else count
        if keys:
            buckets: list[dict[str, int]] = [{} for _ in range(len(keys) // _KEYS_PER_CHUNK + 1)]
            for position, key in enumerate(keys):
                buckets[zlib.crc32(key.encode()) % len(buckets)][key] = position
            entry.key_chunks = [store(bucket) for bucket in buckets]
        elif isinstance(value, list):
            fields = {key for item in value if isinstance(item, dict) for key in item}
            entry.fields = list(fields) if len(fields) <= _MAX_FIELDS else None

    if len(encoded) <= _CHUNK_BYTES:
        return {"value": from_json(encoded)}, []
    add(from_json(encoded), "")
    return {"value": None, "index": index}, chunks


class Chunks:
    """Reads a stored value, in which a `Large` stands for each part that is too large for a chunk."""

    def __init__(self, head: JsonObject, load: Callable[[int], Awaitable[str]] | None = None) -> None:
        self._index = {entry["path"]: Large(**entry) for entry in head.get("index", ())}
        self._load = load
        self._loaded: dict[int, Any] = {}
        self.root = self._index.get("", head["value"])

    async def _chunk(self, number: int) -> Any:
        if number not in self._loaded:
            assert self._load is not None  # Only a value that is stored has an index.
            self._loaded[number] = from_json(await self._load(number))
        return self._loaded[number]

    async def members(self, value: Any, offset: int) -> AsyncGenerator[tuple[Any, Any], None]:
        """The keys or positions, and the members or characters, from `offset` on."""
        if not isinstance(value, Large):
            for pair in islice(value.items() if isinstance(value, dict) else enumerate(value), offset, None):
                yield pair
            return
        for start, number in value.chunks[bisect_right(value.chunks, offset, key=lambda chunk: chunk[0]) - 1 :]:
            run = await self._chunk(number)
            for key, member in islice(
                run if value.kind == "dict" else enumerate(run, start), max(offset - start, 0), None
            ):
                yield key, self._index.get(value.path + step(key)) if member is None else member

    async def text(self, value: Any) -> Any:
        """A large string, whole. Any other value stays as it is."""
        if isinstance(value, Large) and value.kind == "str":
            return "".join([await self._chunk(number) for _, number in value.chunks])
        return value

    async def find(self, value: Any, key: str) -> list[Any]:
        """The member that a step of a JSON Pointer names, alone in a list. Empty if there is none."""
        position = None
        if isinstance(value, dict):
            return [value[key]] if key in value else []
        if kind_of(value) == "dict":
            position = (await self._chunk(value.key_chunks[zlib.crc32(key.encode()) % len(value.key_chunks)])).get(key)
        elif kind_of(value) == "list" and key.isdecimal() and int(key) < len(value):
            position = int(key)
        if position is not None:
            async with aclosing(self.members(value, position)) as members:
                return [(await anext(members))[1]]
        return []


def kind_of(value: Any) -> str:
    return value.kind if isinstance(value, Large) else type(value).__name__
