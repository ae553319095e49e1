"""The base of `JwtBearer` and `IntrospectionBearer`: the header, scope checks and error responses."""

import json
import math
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from fastapi import HTTPException
from fastapi.openapi.models import HTTPBearer as HTTPBearerModel
from fastapi.security import SecurityScopes
from starlette.requests import HTTPConnection
from starlette.types import Scope

from ..._call.challenges import ProtectedResource, challenge
from ..._call.identity import STORED_CLAIMS, Identity
from ..._fastapi import SecurityBase
from ..._settings import expect_number
from ..._storage.bus import Bus
from .claims import Claims, InvalidToken, canonical, check_audience, check_claims, identity_of
from .issuer import IssuerUnavailable

# A key of the ASGI scope, not of `request.state`: only the scope is reset for each round, which must verify again.
_VERIFIED = "fastapi_mcp_server.verified_tokens"
_MAX_TOKEN_LENGTH = 32 * 1024  # A token that lists a few hundred groups still fits.
_TOKEN = re.compile(rf"[\x21-\x7e]{{1,{_MAX_TOKEN_LENGTH}}}")


class _Verified(NamedTuple):
    claims: Claims
    identity: Identity


class Bearer(SecurityBase, ABC):
    """A FastAPI security scheme that turns an access token into an `Identity`."""

    protected_resource: ProtectedResource
    """The OAuth metadata that `McpRouter(auth=...)` serves, so that hosts find the issuer."""
    _adopt_backend: Callable[[Bus], None] | None = None
    """Called by a router that has this bearer as its `auth`."""

    def __init__(
        self, issuer: str, resource: str, scopes: Sequence[str], scheme_name: str | None, token_format: str | None
    ) -> None:
        self.protected_resource = ProtectedResource(resource, [issuer], scopes=scopes)
        self.model = HTTPBearerModel(bearerFormat=token_format, description=f"An access token from {issuer}")
        self.scheme_name = scheme_name or type(self).__name__
        self._scopes = frozenset(scopes)
        """Every scope that this bearer knows of. A token needs one of them, unless hosts are told to ask for none."""
        # Names this bearer in a task's stored claims, so it must be the same in every process.
        self._storage_key = json.dumps([self.scheme_name, issuer])

    async def __call__(self, connection: HTTPConnection, required: SecurityScopes) -> Identity:
        verified: Mapping[Bearer, _Verified] = connection.scope.get(_VERIFIED, {})
        found = verified.get(self) or await self._authenticate(connection, required.scopes)
        connection.scope[_VERIFIED] = {**verified, self: found}
        has, needed = found.identity.scopes, set(required.scopes)
        # Issuers give valid tokens to clients that were granted nothing, such as any application in an Entra tenant.
        if self.protected_resource.scopes and self._scopes.isdisjoint(has):
            wanted = sorted(needed.union(self.protected_resource.scopes))
            raise self._refusal(403, "insufficient_scope", "The token has none of this server's scopes.", wanted)
        if not needed.issubset(has):
            detail = f"This needs the scopes: {' '.join(sorted(needed))}."
            raise self._refusal(403, "insufficient_scope", detail, sorted(needed))
        return found.identity

    @abstractmethod
    async def _authenticate(self, connection: HTTPConnection, required: Sequence[str]) -> _Verified:
        """Verify the request's token, or the claims that stand in for it."""

    def _token_of(self, connection: HTTPConnection, challenge_scopes: Sequence[str]) -> str:
        headers = connection.headers.getlist("authorization")
        if len(headers) > 1:  # A proxy may have checked a different one of the headers.
            raise self._refusal(400, "invalid_request", "Send one Authorization header.", ())
        scheme, _, token = (headers[0] if headers else "").partition(" ")
        if scheme.lower() != "bearer":
            raise self._refusal(401, None, "Not authenticated", challenge_scopes)
        token = token.strip(" ")
        if not _TOKEN.fullmatch(token):
            raise InvalidToken("The token is malformed.")
        return token

    def _refusal(self, status: int, error: str | None, detail: str, scopes: Sequence[str]) -> HTTPException:
        header = challenge(self.protected_resource, error=error, description=error and detail, scopes=scopes)
        return HTTPException(status, detail, {"WWW-Authenticate": header})


class IssuerBearer(Bearer):
    """A bearer for the tokens of another server, whose claims must be checked."""

    def __init__(
        self,
        issuer: str,
        resource: str,
        audience: str | Sequence[str] | None,
        scopes: Sequence[str],
        identify: Callable[[Claims], Identity] | None,
        leeway: float,
        scheme_name: str | None,
        token_format: str | None,
    ) -> None:
        super().__init__(issuer, resource, scopes, scheme_name, token_format)
        audiences = [resource] if audience is None else [audience] if isinstance(audience, str) else list(audience)
        if not audiences or not all(isinstance(item, str) and item for item in audiences):
            raise ValueError("audience= takes one or more strings, none empty. The audience is always checked.")
        self._issuer = issuer
        self._audiences = frozenset(map(canonical, audiences))
        self._identify = identify or identity_of
        self._leeway = seconds("leeway", leeway)

    @abstractmethod
    async def _verify(self, token: str) -> Claims:
        """The token's verified claims. Raises `InvalidToken` or `IssuerUnavailable`."""

    async def _authenticate(self, connection: HTTPConnection, required: Sequence[str]) -> _Verified:
        challenge_scopes = sorted({*self.protected_resource.scopes, *required})
        try:
            if (claims := connection.scope.get(STORED_CLAIMS, {}).get(self._storage_key)) is not None:
                # A bearer with another audience or a laxer `identify` may have stored these claims.
                check_audience(claims, self._audiences)
            else:
                claims = await self._verify(self._token_of(connection, challenge_scopes))
                check_claims(claims, self._issuer, self._audiences, self._leeway)
            identity: Any = self._identify(dict(claims))
        except InvalidToken as error:
            raise self._refusal(401, "invalid_token", str(error), challenge_scopes) from None
        except IssuerUnavailable as error:
            # A 401 would make the host discard a token that may be valid.
            detail = "The token cannot be checked, because its issuer is unavailable. Try again shortly."
            raise HTTPException(503, detail, {"Retry-After": str(max(1, math.ceil(error.retry_after)))}) from None
        if not isinstance(identity, Identity):
            raise TypeError(f"identify= must be a plain function that returns an Identity, not {type(identity)}.")
        return _Verified(claims, identity)


def verified_claims(scope: Scope) -> dict[str, Claims]:
    """The claims verified for this request, by bearer. A task stores these instead of the token."""
    return {bearer._storage_key: found.claims for bearer, found in scope.get(_VERIFIED, {}).items()}


def seconds(name: str, value: float) -> float:
    expect_number(f"{name}=", value, or_zero=True)
    return value
