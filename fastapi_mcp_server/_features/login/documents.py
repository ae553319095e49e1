"""Fetching a client ID metadata document. A stranger chooses the URL, so it must reach public addresses only."""

import asyncio
import re
import socket
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from typing import Any, TypeVar

from ..._cache import BoundedCache
from ..._extras import import_extra
from ..._log import logger
from .messages import MAX_MESSAGE_BYTES, OAuthError
from .store import Unavailable

T = TypeVar("T")

_TIMEOUT = 5
_MAX_FETCHES = 32
_MAX_CACHED_BYTES = 4 * 1024 * 1024
_DEFAULT_LIFETIME, _MAX_LIFETIME = 300, 3600

_NAT64 = ip_network("64:ff9b::/96")
_IPV6_UNICAST = ip_network("2000::/3")  # Leaves out the mapped, compatible and local NAT64 forms of IPv4 addresses.
# `is_global` passes these on some or all versions of Python. The first is Azure's host agent; 6to4 wraps IPv4.
_NOT_PUBLIC = [
    ip_network(text) for text in ("168.63.129.16/32", "192.0.0.0/24", "192.88.99.0/24", "2002::/16", "3fff::/20")
]


def is_public(address: IPv4Address | IPv6Address) -> bool:
    if address in _NAT64:
        address = IPv4Address(address.packed[-4:])
    return (
        address.is_global
        and not address.is_multicast
        and (address.version == 4 or address in _IPV6_UNICAST)
        and not any(address in network for network in _NOT_PUBLIC)
    )


class Documents:
    def __init__(self, proxy: str | None) -> None:
        self._httpx = import_extra("httpx2", "login", "AuthorizationServer")
        self._proxy = proxy and self._httpx.Proxy(proxy)
        self._tls: Any = None
        self._cache: BoundedCache[str, bytes] = BoundedCache(_MAX_CACHED_BYTES)
        # Apart from the loop's threads: a lookup cannot be canceled, and a stranger's name server can stall it.
        self._lookups = ThreadPoolExecutor(_MAX_FETCHES, "mcp-login-dns")
        self._fetches = 0

    async def read(self, url: str, parse: Callable[[bytes], T]) -> T:
        """The parsed document. One that `parse` refuses is not cached, so that it can be corrected at once."""
        if cached := self._cache.get(url):
            return parse(cached)
        document, lifetime = await self._download(url)
        parsed = parse(document)
        self._cache.put(url, document, ttl=lifetime, size=len(url) + len(document))
        return parsed

    async def _download(self, url: str) -> tuple[bytes, float]:
        """The document, and the seconds for which it may be kept."""
        if self._fetches >= _MAX_FETCHES:
            raise Unavailable
        self._fetches += 1
        try:
            async with asyncio.timeout(_TIMEOUT):
                return await self._fetch(self._httpx.URL(url))
        except (self._httpx.HTTPError, self._httpx.InvalidURL, OSError, ValueError) as error:
            # Only the log has the cause, which would tell a stranger what names and ports exist in this network.
            logger.warning("The client document %.200r could not be fetched: %.200r", url, error)
            raise OAuthError("invalid_client", "The client's metadata document could not be fetched.") from None
        finally:
            self._fetches -= 1

    async def _fetch(self, url: Any) -> tuple[bytes, float]:
        if not re.fullmatch(r".+\.[a-z][a-z0-9-]+", url.raw_host.decode()) or url.host.endswith(".localhost"):
            raise ValueError("its host is no public domain name")
        if self._tls is None:
            self._tls = await asyncio.to_thread(self._httpx.create_ssl_context)  # It may read files.
        timeout = self._httpx.Timeout(None, connect=_TIMEOUT / 2)
        async with self._httpx.AsyncClient(
            verify=self._tls, proxy=self._proxy, trust_env=False, timeout=timeout
        ) as http:
            if self._proxy:  # The proxy resolves the name, so only the proxy can check the address.
                return await _get(http, url, url)
            # The request goes to the address that was checked. A second lookup could give another.
            *others, last = [url.copy_with(host=address) for address in await self._public_addresses(url)]
            for target in others:
                with suppress(self._httpx.ConnectError, self._httpx.ConnectTimeout):
                    return await _get(http, url, target)
            return await _get(http, url, last)

    async def _public_addresses(self, url: Any) -> list[str]:
        lookup = self._lookups.submit(socket.getaddrinfo, url.raw_host.decode(), None, type=socket.SOCK_STREAM)
        addresses = [str(entry[4][0]) for entry in await asyncio.wrap_future(lookup)]
        if not addresses or not all(is_public(ip_address(address)) for address in addresses):
            raise ValueError(f"its host has an address that is not public, among {addresses}")
        return addresses


async def _get(http: Any, url: Any, target: Any) -> tuple[bytes, float]:
    """Request `url` from `target`. The certificate must be that of the host in `url`."""
    headers = {"host": url.netloc.decode(), "accept": "application/json", "accept-encoding": "identity"}
    extensions = {"sni_hostname": url.raw_host.decode()} if target is not url else {}
    async with http.stream("GET", target, headers=headers, extensions=extensions, follow_redirects=False) as response:
        if response.status_code != 200:
            raise ValueError(f"HTTP {response.status_code}")
        body = b""
        async for chunk in response.aiter_raw():  # Never decompressed, so the limit also bounds the work.
            if len(body := body + chunk) > MAX_MESSAGE_BYTES:
                raise ValueError(f"it is larger than {MAX_MESSAGE_BYTES} bytes")
    return body, _lifetime(response.headers.get("cache-control", "").lower())


def _lifetime(cache_control: str) -> float:
    if "no-store" in cache_control or "no-cache" in cache_control:
        return 0
    age = re.search(r"\bmax-age=([0-9]{1,10})", cache_control)
    return min(int(age[1]), _MAX_LIFETIME) if age else _DEFAULT_LIFETIME
