"""The in-memory backend, for a single process."""

import asyncio
import threading
import time
from collections import deque
from collections.abc import AsyncGenerator, Callable, Mapping
from contextlib import suppress

from .._cache import BoundedCache

_MAX_UNREAD = 10_000


class MemoryBackend:
    """A backend for one process. Holds up to `max_entries` records, and as many rate-limit buckets."""

    def __init__(self, *, max_entries: int = 100_000) -> None:
        if max_entries < 1:
            raise ValueError("max_entries must be at least 1.")
        self._records: BoundedCache[str, Mapping[str, str]] = BoundedCache(max_entries)
        self._buckets: BoundedCache[str, tuple[float, float]] = BoundedCache(max_entries)
        self._listeners: dict[Callable[[str], None], str] = {}
        self._lock = threading.Lock()

    async def publish(self, topic: str, message: str, /) -> None:
        for deliver, listener_topic in list(self._listeners.items()):
            if listener_topic == topic:
                deliver(message)

    async def listen(self, topic: str, /) -> AsyncGenerator[str | None, None]:
        loop = asyncio.get_running_loop()
        unread: deque[str] = deque()
        arrived = asyncio.Event()
        overflowed = False

        def deliver(message: str) -> None:
            nonlocal overflowed
            overflowed = overflowed or len(unread) >= _MAX_UNREAD
            if not overflowed:
                unread.append(message)
                with suppress(RuntimeError):  # The listener's loop has closed.
                    loop.call_soon_threadsafe(arrived.set)

        self._listeners[deliver] = topic
        try:
            yield None
            while not overflowed:
                if unread:
                    yield unread.popleft()
                else:
                    await arrived.wait()
                    arrived.clear()
            raise OverflowError("The listener fell behind.")
        finally:
            del self._listeners[deliver]

    async def read(self, key: str, /) -> Mapping[str, str]:
        return dict(self._records.get(key) or {})

    async def write(self, key: str, field: str, value: str | None, ttl: float, /) -> None:
        with self._lock:
            record = {name: text for name, text in (self._records.get(key) or {}).items() if name != field}
            if value is not None:
                record[field] = value
            self._records.put(key, record, ttl=ttl if record else 0)

    async def take(self, key: str, rate: float, burst: int, /) -> float:
        with self._lock:
            now = time.monotonic()
            tokens, updated_at = self._buckets.get(key) or (burst, now)
            tokens = min(burst, tokens + (now - updated_at) * rate)
            wait = max(0, 1 - tokens) / rate
            if tokens >= 1:
                tokens -= 1
            self._buckets.put(key, (tokens, now), ttl=(burst - tokens) / rate)
            return wait

    async def close(self) -> None:
        """There is nothing to release."""
