"""Access tokens that are signed JWTs."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from ..._call.identity import Identity
from ..._extras import import_extra
from ..._log import logger
from ..._protocol.codec import JsonObject, from_token
from .bearer import IssuerBearer, seconds
from .claims import Claims, InvalidToken
from .issuer import Issuer, IssuerUnavailable, RefreshingCache, json_object

if TYPE_CHECKING:
    from httpx2 import AsyncClient

    from .signatures import SigningKey

# The `typ` header tells access tokens from the logout tokens and grants that the same keys sign.
_ACCESS_TOKEN_TYPES = ("jwt", "jose", "at+jwt")


class JwtBearer(IssuerBearer):
    """A dependency that verifies a JWT access token and returns its `Identity`. It needs the `jwt` extra.

    ```python
    bearer = JwtBearer(issuer="https://login.example.com", resource="https://api.example.com/mcp")
    mcp = McpRouter(auth=bearer)

    @app.get("/tickets")
    def tickets(caller: Annotated[Identity, Security(bearer, scopes=["read"])]): ...
    ```

    Args:
        issuer: The authorization server's URL, exactly as in a token's `iss` claim.
        resource: The MCP endpoint's public URL, exactly as hosts are given it.
        audience: The required `aud` claim, or a list of accepted values. Default: `resource`.
        scopes: The scopes that a host requests at its first login. A token needs at least one of them.
        jwks_url: The URL of the issuer's public keys. Default: `jwks_uri` in the issuer's metadata.
        key: A fixed key, so that nothing is fetched: a public key or certificate as PEM, a JWK, a JWK set, or
            with HS algorithms a shared secret.
        algorithms: The signatures to accept. Default: RSA, PSS, ECDSA and EdDSA.
        identify: Makes the `Identity` from verified claims. Default: `sub`, with `scope` or `scp`.
        leeway: Seconds by which the issuer's clock may differ.
        keys_lifetime: Seconds for which fetched keys are trusted.
        refresh_interval: The least time between two fetches of the keys, in seconds.
        timeout: Seconds for each request to the issuer.
        http_client: The client for requests to the issuer, for a proxy or a private CA. The app must close it.
        scheme_name: The security scheme's name in OpenAPI.
    """

    def __init__(
        self,
        *,
        issuer: str,
        resource: str,
        audience: str | Sequence[str] | None = None,
        scopes: Sequence[str] = (),
        jwks_url: str | None = None,
        key: str | bytes | Mapping[str, Any] | None = None,
        algorithms: Sequence[str] | None = None,
        identify: Callable[[Mapping[str, Any]], Identity] | None = None,
        leeway: float = 30,
        keys_lifetime: float = 600,
        refresh_interval: float = 10,
        timeout: float = 5,
        http_client: "AsyncClient | None" = None,
        scheme_name: str | None = None,
    ) -> None:
        import_extra("jose", "jwt", "JwtBearer")
        from . import signatures

        super().__init__(issuer, resource, audience, scopes, identify, leeway, scheme_name, token_format="JWT")
        self._signatures = signatures
        self._algorithms = signatures.read_algorithms(algorithms)
        self._keys: list[SigningKey] | RefreshingCache[list[SigningKey]]
        if key is not None:
            if jwks_url is not None:
                raise ValueError("Give key= or jwks_url=, not both.")
            self._keys = signatures.read_key(key, self._algorithms)
            return
        if self._algorithms.issubset(signatures.SYMMETRIC):
            raise ValueError("HS algorithms need the shared secret as key=. An issuer's published keys are no secret.")
        self._issuer_client = Issuer(issuer, http_client, seconds("timeout", timeout), "JwtBearer")
        self._find_keys = self._issuer_client.locate("jwks_uri", "jwks_url", jwks_url)
        self._keys = RefreshingCache(
            self._fetch_keys, seconds("keys_lifetime", keys_lifetime), seconds("refresh_interval", refresh_interval)
        )

    async def _verify(self, token: str) -> Claims:
        header, claims = _parse(token)
        algorithm, key_id, kind = header.get("alg"), header.get("kid"), header.get("typ", "JWT")
        if not isinstance(algorithm, str) or algorithm not in self._algorithms:
            raise InvalidToken("The token's algorithm is not allowed.")
        if "crit" in header:
            raise InvalidToken("The token depends on an extension that is not supported.")
        if not isinstance(kind, str) or kind.lower().removeprefix("application/") not in _ACCESS_TOKEN_TYPES:
            raise InvalidToken("The token is not an access token.")
        if not isinstance(key_id, str | None):
            raise InvalidToken("The token is malformed.")
        if not await self._is_signed(token, algorithm, key_id):
            raise InvalidToken("The token is not signed with a key of the issuer.")
        for name in ("iss", "exp"):
            if name not in claims:
                raise InvalidToken(f"The token has no {name}.")
        return claims

    async def _is_signed(self, token: str, algorithm: str, key_id: str | None) -> bool:
        if not isinstance(self._keys, RefreshingCache):
            return self._signatures.is_signed(token, algorithm, key_id, self._keys)
        keys = await self._keys.get()
        if self._signatures.is_signed(token, algorithm, key_id, keys):
            return True
        # Refresh even if the key id is known: some issuers rotate a key and keep its id, or use no ids.
        newer = await self._keys.refresh()
        return newer is not keys and self._signatures.is_signed(token, algorithm, key_id, newer)

    async def _fetch_keys(self) -> "list[SigningKey]":
        url = await self._find_keys()
        status, document = await self._issuer_client.request("GET", url)
        if status != 200 or document is None or not isinstance(entries := document.get("keys"), list):
            raise IssuerUnavailable(f"{url!r} has no key set (HTTP {status})")
        keys: list[SigningKey] = self._signatures.read_key_set(entries, self._algorithms)
        if not keys:
            # An empty key set replaces the cached one too, so that withdrawn keys stop working.
            logger.warning("%r has no key that is fit for the allowed algorithms, so every token is refused.", url)
        return keys


def _parse(token: str) -> tuple[JsonObject, JsonObject]:
    try:
        first, second, _ = (from_token(segment) for segment in token.split(".", 3))
    except ValueError:
        raise InvalidToken("The token is not a signed JWT.") from None
    header, claims = json_object(first), json_object(second)
    if header is None or claims is None:
        raise InvalidToken("The token is not a signed JWT.")
    return header, claims
