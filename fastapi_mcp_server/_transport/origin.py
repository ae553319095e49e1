"""Which web pages may call the endpoint. This is what stops DNS rebinding."""

import ipaddress
from collections.abc import Sequence
from urllib.parse import urlsplit

from .._protocol.errors import INVALID_REQUEST, Rejection, quote
from .._protocol.param_headers import Headers

RawHeaders = list[tuple[bytes, bytes]]

_DEFAULT_PORTS = {"http": 80, "https": 443}
_EXPOSED = b"Mcp-Session-Id, WWW-Authenticate, Retry-After"


def _split(url: str) -> tuple[str, str, int | None] | None:
    """Scheme, host and port, or None if the text lacks a host or has a path, query or user."""
    try:
        parts = urlsplit(url)
        if not parts.hostname or parts.path or "@" in parts.netloc or "?" in url or "#" in url:
            return None
        return parts.scheme, parts.hostname, parts.port or _DEFAULT_PORTS.get(parts.scheme)
    except ValueError:
        return None


def _address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None


def _is_loopback(host: str) -> bool:
    address = _address(host)
    return address.is_loopback if address else host == "localhost"


class OriginPolicy:
    def __init__(self, origins: Sequence[str], hosts: Sequence[str] | None, require_origin: bool) -> None:
        if isinstance(origins, str) or isinstance(hosts, str):
            raise TypeError("allowed_origins= and allowed_hosts= take lists.")
        self._any_origin = "*" in origins
        self._origins = {_split(origin.removesuffix("/")) for origin in origins if origin != "*"}
        if any(parts is None or not parts[0] or "*" in parts[1] for parts in self._origins):
            raise ValueError(f"allowed_origins={origins!r}: each is '*' or like 'https://app.example.com'.")
        self._hosts = None if hosts is None else [_split(f"//{host}") for host in hosts]
        if any(
            parts is None or (parts[1] != "*" and "*" in parts[1].removeprefix("*.")) for parts in self._hosts or ()
        ):
            raise ValueError(f"allowed_hosts={hosts!r}: each is like 'example.com', '*.example.com' or 'host:8000'.")
        self._require_origin = require_origin
        self.checks_every_request = require_origin or hosts is not None
        """If False, a request without an `Origin` needs no check."""

    def check(self, headers: Headers) -> RawHeaders:
        """Raise a 403, or return the CORS headers of the reply."""
        origin = headers.get(b"origin")
        host = headers.get(b"host", b"").decode("latin-1")
        if not self._allows_host(host):
            raise _forbidden(f"The Host {quote(host)} is not in McpRouter(allowed_hosts=...).")
        if origin is None:
            if self._require_origin:
                raise _forbidden("The request has no Origin, which McpRouter(require_origin=True) demands.")
            return []
        if not self._allows_origin(origin.decode("latin-1"), host):
            raise _forbidden(f"The Origin {quote(origin.decode('latin-1'))} is not in McpRouter(allowed_origins=...).")
        return [
            (b"access-control-allow-origin", origin),
            (b"access-control-expose-headers", _EXPOSED),
            (b"vary", b"Origin"),
        ]

    def _allows_host(self, host: str) -> bool:
        if self._hosts is None:
            return True
        parts = _split(f"//{host}")
        return parts is not None and any(
            (name in ("*", parts[1]) or (name.startswith("*.") and parts[1].endswith(name[1:])))
            and port in (None, parts[2])
            for _, name, port in filter(None, self._hosts)
        )

    def _allows_origin(self, origin: str, host: str) -> bool:
        parts = _split(origin)
        if self._any_origin or parts in self._origins:
            return True
        own = parts and parts[0] in _DEFAULT_PORTS and _split(f"{parts[0]}://{host}")
        if not parts or not own:
            return False
        # In DNS rebinding the attacker's name is also the request's own origin, but never over HTTPS or as an IP.
        return (_is_loopback(parts[1]) and _is_loopback(own[1])) or (
            parts == own and (parts[0] == "https" or _address(parts[1]) is not None)
        )


def preflight_headers(headers: Headers) -> RawHeaders:
    # Any tool can add an `Mcp-Param-*` header, so every header that the browser asks for is allowed.
    asked = headers.get(b"access-control-request-headers")
    return [
        (b"access-control-allow-methods", b"POST, GET, DELETE"),
        (b"access-control-max-age", b"600"),
        *([(b"access-control-allow-headers", asked)] if asked else []),
    ]


def _forbidden(message: str) -> Rejection:
    return Rejection(403, INVALID_REQUEST, message)
