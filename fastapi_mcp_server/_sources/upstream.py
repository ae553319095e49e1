"""What included MCP servers and OpenAPI services have in common: options, credentials and errors."""

import hashlib
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypedDict

from fastapi import Depends, params

from .._call.access import require_scopes
from .._call.call import Call
from .._call.serve import solve
from .._call.server import Server
from .._catalog.group import shared_options
from .._catalog.handler import Handler
from .._fastapi import name_of
from .._settings import Limiter, expect

LIST_WAIT = 3.0
"""Seconds that lists wait for an upstream's first answer. After that they go without it until it has answered."""
RETRY_RANGE = (1.0, 30.0)
"""Seconds between attempts to reach an upstream, doubling from the first to the second."""
_MAX_NAME = 64  # Model providers refuse longer names.


class ServiceOptions(TypedDict, total=False):
    credentials: Callable[..., Any] | params.Depends
    """A dependency that returns a bearer token or a dict of headers. For a command, a dict of environment variables."""
    scopes: Sequence[str]
    """Scopes that a caller needs. Needs `auth`."""
    dependencies: Sequence[Any]
    visible: Callable[..., Any]
    rate_limit: Limiter
    timeout: float
    """Seconds for a call. Default: `Limits.call_timeout`."""
    max_result_chars: int
    """A larger tool result is kept, and the model reads it in parts. Default: the router's."""


class ServerOptions(ServiceOptions, total=False):
    tags: Sequence[str]


def checked_scopes(scopes: Any, *, has_auth: bool) -> frozenset[str]:
    if scopes is None:
        return frozenset()
    if not isinstance(scopes, list | tuple | set | frozenset) or not all(isinstance(s, str) for s in scopes):
        raise TypeError(f"scopes takes a list of strings, not {scopes!r}")
    if scopes and not has_auth:
        raise ValueError("scopes cannot be checked without McpRouter(auth=...), which says what scopes a caller has")
    return frozenset(scopes)


class Upstream:
    """The checked options of one upstream."""

    def __init__(self, server: Server, prefix: str, options: ServiceOptions) -> None:
        for name in options.keys() - ServerOptions.__optional_keys__:
            raise TypeError(f"there is no option {name!r}")
        expect(str, prefix=prefix)
        self.prefix = prefix
        self.scopes = checked_scopes(options.get("scopes"), has_auth=server.settings.has_auth)
        self.timeout = options.get("timeout") or server.settings.limits.call_timeout
        self.shared = shared_options(**{k: v for k, v in options.items() if k not in ("credentials", "scopes")})
        """The options of each of the upstream's tools, resources and prompts."""
        self.credentials: Handler | None = None
        if (given := options.get("credentials")) is not None:
            if not (callable(given) or isinstance(given, params.Depends)):
                raise TypeError("credentials= takes a dependency, such as `lambda: token`, and not the value itself")
            depends = given if isinstance(given, params.Depends) else Depends(given)

            async def credentials(value: Any = depends) -> None: ...

            self.credentials = Handler(credentials)
            for item in self.credentials.base.graph.parameters:
                raise TypeError(
                    f"parameter {item.name!r} of {name_of(item.owner)} would be an argument, but credentials= gets none"
                )
            self.scopes |= self.credentials.base.graph.scopes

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
        return dict(found)


def shortened(name: str) -> str:
    digest = hashlib.sha256(name.encode()).hexdigest()[:8]
    return name if len(name) <= _MAX_NAME else f"{name[: _MAX_NAME - len(digest) - 1]}_{digest}"


def keyword_parameter(name: str, annotation: Any, default: Any = inspect.Parameter.empty) -> inspect.Parameter:
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, annotation=annotation, default=default)
