"""Opaque access tokens, which only their issuer can read (RFC 7662)."""

import base64
import hashlib
import time
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from ..._cache import BoundedCache
from ..._call.identity import Identity
from ..._log import logger
from .bearer import IssuerBearer, seconds
from .claims import Claims, InvalidToken
from .issuer import Issuer, IssuerUnavailable, RefreshingCache

if TYPE_CHECKING:
    from httpx2 import AsyncClient

_MAX_CACHED = 10_000
_MAX_IN_FLIGHT = 256  # Each introspection request holds a socket, and any caller can trigger one.
_METADATA_LIFETIME = 3600
_METADATA_RETRY = 10


class IntrospectionBearer(IssuerBearer):
    """A dependency that asks the issuer about an access token and returns its `Identity`. It needs the `jwt` extra.

    ```python
    bearer = IntrospectionBearer(
        issuer="https://login.example.com",
        resource="https://api.example.com/mcp",
        client_id="api",
        client_secret=os.environ["CLIENT_SECRET"],
    )
    mcp = McpRouter(auth=bearer)
    ```

    Args:
        issuer: The authorization server's URL, exactly as in its metadata.
        resource: The MCP endpoint's public URL, exactly as hosts are given it.
        client_id: The id under which this server is registered at the issuer.
        client_secret: The secret for `client_id`, sent with HTTP Basic.
        audience: The required `aud` claim, or a list of accepted values. Default: `resource`.
        scopes: The scopes that a host requests at its first login. A token needs at least one of them.
        introspection_url: The introspection endpoint. Default: the one in the issuer's metadata.
        identify: Makes the `Identity` from the issuer's answer. Default: `sub`, with `scope` or `scp`.
        leeway: Seconds by which the issuer's clock may differ.
        cache_lifetime: Seconds for which an answer is reused, and so for which a revoked token may still work.
        timeout: Seconds for each request to the issuer.
        http_client: The client for requests to the issuer, which can keep connections open. The app must close it.
        scheme_name: The security scheme's name in OpenAPI.
    """

    def __init__(
        self,
        *,
        issuer: str,
        resource: str,
        client_id: str,
        client_secret: str,
        audience: str | Sequence[str] | None = None,
        scopes: Sequence[str] = (),
        introspection_url: str | None = None,
        identify: Callable[[Mapping[str, Any]], Identity] | None = None,
        leeway: float = 30,
        cache_lifetime: float = 0,
        timeout: float = 5,
        http_client: "AsyncClient | None" = None,
        scheme_name: str | None = None,
    ) -> None:
        super().__init__(issuer, resource, audience, scopes, identify, leeway, scheme_name, token_format=None)
        if not all(isinstance(value, str) and value for value in (client_id, client_secret)):
            raise ValueError("client_id= and client_secret= take strings that are not empty.")
        # OAuth, unlike plain HTTP Basic, percent-encodes the id and the secret (RFC 6749, section 2.3.1).
        credentials = f"{quote(client_id, safe='')}:{quote(client_secret, safe='')}"
        self._headers = {"authorization": f"Basic {base64.b64encode(credentials.encode()).decode()}"}
        self._issuer_client = Issuer(issuer, http_client, seconds("timeout", timeout), "IntrospectionBearer")
        find = self._issuer_client.locate("introspection_endpoint", "introspection_url", introspection_url)
        self._endpoint = RefreshingCache(find, _METADATA_LIFETIME, _METADATA_RETRY)
        self._cache_lifetime = seconds("cache_lifetime", cache_lifetime)
        self._cache: BoundedCache[bytes, Claims] = BoundedCache(_MAX_CACHED)
        self._in_flight = 0

    async def _verify(self, token: str) -> Claims:
        if not self._cache_lifetime:
            return await self._introspect(token)
        digest = hashlib.sha256(token.encode()).digest()
        if (claims := self._cache.get(digest)) is None:
            expires = time.monotonic() + self._cache_lifetime  # A slow issuer must not extend a revoked token's life.
            claims = await self._introspect(token)
            self._cache.put(digest, claims, ttl=expires - time.monotonic())
        return deepcopy(claims)  # One request's changes to its claims must not reach the next request.

    async def _introspect(self, token: str) -> Claims:
        url = await self._endpoint.get()
        try:
            answer = await self._post(url, token)
        except IssuerUnavailable as error:
            logger.error("A token cannot be checked: %s.", error)
            raise
        if answer.get("active") is not True:
            raise InvalidToken("The token is not active.")
        if str(answer.get("token_type", "bearer")).lower() not in ("bearer", "access_token"):
            raise InvalidToken("The token is not a bearer access token.")
        return answer

    async def _post(self, url: str, token: str) -> Claims:
        if self._in_flight >= _MAX_IN_FLIGHT:
            raise IssuerUnavailable(f"{_MAX_IN_FLIGHT} requests are already waiting for {url!r}")
        self._in_flight += 1
        try:
            form = {"token": token, "token_type_hint": "access_token"}
            status, answer = await self._issuer_client.request("POST", url, headers=self._headers, form=form)
        finally:
            self._in_flight -= 1
        if status == 400 and answer and answer.get("error") in ("unsupported_token_type", "invalid_token"):
            return {"active": False}
        if status in (401, 403):
            raise IssuerUnavailable(f"{url!r} refused client_id= and client_secret= (HTTP {status})")
        if status != 200 or answer is None:
            raise IssuerUnavailable(f"{url!r} gave no introspection response (HTTP {status})")
        return answer
