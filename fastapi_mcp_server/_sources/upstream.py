"""What included MCP servers and OpenAPI services have in common: options, credentials and errors."""

import asyncio
from collections.abc import Callable, Mapping
from http.cookiejar import CookieJar, DefaultCookiePolicy
from typing import Any

import httpx2
from fastapi import Depends, params

from .._call.access import require_scopes
from .._call.call import Call
from .._call.invoke import solve
from .._call.server import Server
from .._catalog.handler import Provider
from .._catalog.options import SharedOptions, checked
from .._httpx import tls_context
from .._protocol.secrets import credentials_in
from .._settings import expect

Credentials = Callable[..., Any] | params.Depends

FIRST_WAIT = 15.0
"""Seconds that lists wait for an upstream's first answer. After that they go without it until it has answered."""
RETRY_RANGE = (1.0, 30.0)
"""Seconds between attempts to reach an upstream, doubling from the first to the second."""
_MAX_IDLE_CONNECTIONS = 20


class Pool(httpx2.AsyncBaseTransport):
    """The HTTP connections to one upstream, which all callers share. It keeps no cookies, and outlives its clients."""

    def __init__(self, max_connections: int | None) -> None:
        self._limits = httpx2.Limits(max_connections=max_connections, max_keepalive_connections=_MAX_IDLE_CONNECTIONS)
        self._clients: dict[asyncio.AbstractEventLoop, httpx2.AsyncClient] = {}

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        loop = asyncio.get_running_loop()
        if loop not in self._clients:
            self._clients = {other: client for other, client in self._clients.items() if not other.is_closed()}
            # A client and not a bare transport, because only a client reads the proxy variables.
            cookies = CookieJar(DefaultCookiePolicy(allowed_domains=[]))
            self._clients[loop] = httpx2.AsyncClient(cookies=cookies, limits=self._limits, verify=tls_context())
        return await self._clients[loop].send(request, stream=True)

    async def close(self) -> None:
        if client := self._clients.pop(asyncio.get_running_loop(), None):
            await client.aclose()


class Upstream:
    def __init__(
        self, server: Server, prefix: str, credentials: Credentials | None, options: Mapping[str, Any]
    ) -> None:
        expect(str, prefix=prefix)
        self.prefix = prefix
        self.shared = checked(options)
        """The options of each of the upstream's tools, resources and prompts."""
        for option in self.shared.keys() - {*SharedOptions.__optional_keys__, "tags"}:
            raise TypeError(f"{option}= is for one tool. Return it from options=")
        self.timeout = self.shared.get("timeout") or server.settings.limits.call_timeout
        self.credentials: Provider | None = None
        if credentials is not None:
            if not (callable(credentials) or isinstance(credentials, params.Depends)):
                raise TypeError("credentials= takes a dependency, such as `lambda: token`, and not the value itself")
            depends = credentials if isinstance(credentials, params.Depends) else Depends(credentials)
            self.credentials = Provider.of("credentials=", {"value": depends})
        self.providers = [self.credentials] if self.credentials else []

    async def credentials_for(self, call: Call) -> dict[str, str]:
        """The headers, or the environment variables, with which to reach the upstream for this caller."""
        if self.credentials is None:
            return {}
        require_scopes(call, self.credentials)
        value = (await solve(call, call.plan(self.credentials), {}))["value"]
        found = {"Authorization": f"Bearer {value}"} if isinstance(value, str) else {} if value is None else value
        if not isinstance(found, Mapping) or not all(isinstance(text, str) for pair in found.items() for text in pair):
            raise TypeError("credentials= must return a token, a dict of strings, or None.")
        own = call.message.headers.get(b"authorization", b"").decode("latin-1").split()[-1:]
        if own and any(text.split()[-1:] == own for text in found.values()):
            raise ValueError(
                "credentials= returned the caller's own token, which was issued for this server and is never passed "
                "on. Look up, or exchange it for, a token of the upstream's."
            )
        call.secrets += tuple(credentials_in(found))
        return dict(found)
