"""The backend on a Redis server."""

import asyncio
import math
import re
import secrets
import time
from collections.abc import AsyncGenerator, Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

from .._extras import import_extra
from .connections import HEARTBEAT, Connections, decode, encode, passwords_in

_PREFIX = "mcp1"  # The number is the version of the stored format.
_LONGEST_TTL = 10**14  # In milliseconds. Redis refuses an expiry that overflows.

# A replica accepts PUBLISH, and delivers only to its own subscribers. It refuses PEXPIRE, which here changes nothing.
_PUBLISH = """
redis.call('PEXPIRE', KEYS[1], 1)
return redis.call('PUBLISH', ARGV[1], ARGV[2])
"""

_WRITE = """
if ARGV[3] then redis.call('HSET', KEYS[1], ARGV[2], ARGV[3]) else redis.call('HDEL', KEYS[1], ARGV[2]) end
redis.call('PEXPIRE', KEYS[1], ARGV[1])
"""

# The script returns the wait as text, because Redis would truncate a number to an integer.
_TAKE = f"""
local rate, burst, time = tonumber(ARGV[1]), tonumber(ARGV[2]), redis.call('TIME')
local now = time[1] + time[2] / 1e6
local stored = redis.call('HMGET', KEYS[1], 'tokens', 'counted')
local tokens, wait = burst, 0
if stored[1] then tokens = math.min(burst, stored[1] + math.max(0, now - stored[2]) * rate) end
if tokens >= 1 then tokens = tokens - 1 else wait = (1 - tokens) / rate end
redis.call('HSET', KEYS[1], 'tokens', tokens, 'counted', now)
redis.call('PEXPIRE', KEYS[1], string.format('%.0f', math.min((burst - tokens) / rate * 1000 + 1, {_LONGEST_TTL})))
return tostring(wait)
"""


class RedisBackend:
    """The backend behind `backend="redis://…"`. Create one to size its pool or share it among routers.

    ```python
    McpRouter(name="helpdesk", backend=RedisBackend("redis://localhost", max_connections=4))
    ```

    Args:
        url: A `redis://` or `rediss://` URL. Its query takes the connection options of redis-py.
        max_connections: The pool size for each event loop. Each router uses one more connection to listen.
    """

    def __init__(self, url: str, *, max_connections: int = 10) -> None:
        redis = import_extra("redis.asyncio", "redis", "A Redis backend")
        passwords = passwords_in(url, "`backend`")
        factory = None
        with suppress(Exception):  # The driver's message could quote the password.
            factory = _factory(redis, url)
        if factory is None:
            raise ValueError(
                "The backend's URL must have the form redis[s]://[user][:password@]host[:port][/number], "
                "and its query can hold only the connection options of redis-py."
            )
        self._factory: Any = factory
        self._connections: Connections[Any] = Connections(
            self._connect,
            lambda connection: connection.disconnect(nowait=True),
            size=max_connections,
            connection_error=(redis.ConnectionError, redis.ReadOnlyError),
            refusal=(redis.ResponseError, redis.AuthenticationError),
            passwords=passwords,
        )

    async def publish(self, topic: str, message: str, /) -> None:
        await self._publish(self._channel(topic), encode(message))

    async def listen(self, topic: str, /) -> AsyncGenerator[str | None, None]:
        channel = self._channel(topic)
        probe = b"%s:probe:%s" % (channel, secrets.token_hex(8).encode())
        async with self._connections.dedicated() as connection:
            for name in (probe, channel):
                await connection.send_command("SUBSCRIBE", name)
                await connection.read_response()
            await self._send_probe(probe)
            yield None
            while True:
                async with asyncio.timeout(HEARTBEAT):  # A probe is on its way, so silence means a dead connection.
                    reply = await connection.read_response()
                next_probe = time.monotonic() + HEARTBEAT
                while reply is not None:
                    if reply[:2] == [b"message", channel]:
                        yield decode(reply[2])
                    remaining = next_probe - time.monotonic()
                    reply = await connection.read_response(timeout=remaining) if remaining > 0 else None
                await self._send_probe(probe)

    async def _send_probe(self, channel: bytes) -> None:
        """Check that the only subscriber of `channel` is connected to the primary."""
        async with asyncio.timeout(HEARTBEAT):
            if not await self._publish(channel, b""):
                raise ConnectionError("The subscription is no longer on the primary, as after a failover.")

    async def _publish(self, channel: bytes, message: bytes) -> int:
        """Returns the number of subscribers on the primary."""
        return int(await self._command("EVAL", _PUBLISH, 1, _redis_key("record", "unused"), channel, message))

    async def read(self, key: str, /) -> Mapping[str, str]:
        texts = [decode(item) for item in await self._command("HGETALL", _redis_key("record", key))]
        return dict(zip(texts[::2], texts[1::2], strict=True))

    async def write(self, key: str, field: str, value: str | None, ttl: float, /) -> None:
        milliseconds = math.ceil(min(ttl * 1000, _LONGEST_TTL))
        values = [] if value is None else [encode(value)]
        await self._command("EVAL", _WRITE, 1, _redis_key("record", key), milliseconds, encode(field), *values)

    async def take(self, key: str, rate: float, burst: int, /) -> float:
        return float(await self._command("EVAL", _TAKE, 1, _redis_key("bucket", key), rate, burst))

    async def close(self) -> None:
        await self._connections.close()

    def _channel(self, topic: str) -> bytes:
        # Unlike keys, channels are common to all of a server's databases.
        return _redis_key(f"topic:{self._factory.connection_kwargs.get('db', 0)}", topic)

    async def _command(self, *words: str | bytes | float) -> Any:
        async def send(connection: Any) -> Any:
            await connection.send_command(*words)
            return await connection.read_response()

        return await self._connections.run(send)

    async def _connect(self) -> Any:
        connection = self._factory.make_connection()
        await connection.connect()
        return connection


def _factory(redis: Any, url: str) -> Any:
    """A redis-py pool, used only as a factory for connections."""
    if not re.fullmatch(r"/?\d*", urlsplit(url).path):
        raise ValueError  # The driver would silently use database 0.
    fixed = {"protocol": 2, "decode_responses": False, "health_check_interval": 0}
    factory = redis.ConnectionPool(**{**redis.connection.parse_url(url), **fixed})
    factory.make_connection()  # Checks the options, and does not connect.
    return factory


def _redis_key(kind: str, key: str) -> bytes:
    return encode(f"{_PREFIX}:{kind}:{key}")
