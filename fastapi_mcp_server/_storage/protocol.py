"""The interface that every backend implements."""

from collections.abc import AsyncGenerator, Mapping
from typing import Protocol, runtime_checkable


@runtime_checkable
class Backend(Protocol):
    """Storage and pub/sub that the workers of one server share. Pass one as `McpRouter(backend=...)`.

    A method that fails may raise any exception. The router cancels a call that takes too long,
    and calls `listen` again when it ends. Strings can hold any text, including NUL and lone surrogates.
    """

    async def publish(self, topic: str, message: str, /) -> None:
        """Send a message to the topic's current listeners. Messages must arrive in the order sent."""

    def listen(self, topic: str, /) -> AsyncGenerator[str | None, None]:
        """Yield None once subscribed, then each message. Raise as soon as a message may have been missed."""

    async def read(self, key: str, /) -> Mapping[str, str]:
        """The fields of a record. Empty if there is none, or it has expired."""

    async def write(self, key: str, field: str, value: str | None, ttl: float, /) -> None:
        """Set one field, or with None remove it. The whole record then expires in `ttl` seconds."""

    async def take(self, key: str, rate: float, burst: int, /) -> float:
        """Atomically take a token from a token bucket with capacity `burst`, refilled at `rate` per second.

        Return 0, or if the bucket is empty take nothing and return the seconds until it has one.
        """

    async def close(self) -> None:
        """Release the current event loop's connections. A later call of another method opens them again."""
