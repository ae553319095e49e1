"""Checking the server's own access tokens."""

from collections.abc import Sequence
from functools import partial

from fastapi import HTTPException
from starlette.requests import HTTPConnection

from ..._call.access import require_changes
from ..._call.call import SCOPE_KEY, Login
from ..._call.identity import STORED_CLAIMS, Identity
from ..._fastapi.hooks import replace_headers
from ..._protocol.secrets import credentials_in
from ..auth.bearer import Bearer, _Verified
from ..auth.claims import Claims, InvalidToken
from .approvals import Approvals
from .grants import AccessToken, GrantRecord
from .settings import Settings


class LoginBearer(Bearer):
    """`AuthorizationServer.bearer`. It reads the grant for every request, so a revocation holds at once."""

    def __init__(self, settings: Settings, approvals: Approvals) -> None:
        super().__init__(settings.issuer, settings.resource, settings.scopes.default, None, None)
        self._scopes = frozenset(settings.scopes.texts)
        self._grants = settings.grants
        self._accounts = settings.accounts
        self._approvals = approvals

    async def _authenticate(self, connection: HTTPConnection, required: Sequence[str]) -> _Verified:
        wanted = sorted({*self.protected_resource.scopes, *required})
        try:
            record, (expires, scopes) = await self._find(connection, wanted)
            claims = {"grant_id": record.id, "scope": " ".join(scopes)}
            if self._accounts.has_hooks:
                scopes = await self._admit(connection, record, scopes, claims)
        except InvalidToken as error:
            raise self._refusal(401, "invalid_token", str(error), wanted) from None
        if call := connection.scope.get(SCOPE_KEY):
            call.login = Login(record.host, record.read_only, partial(self._approvals.ask, record))
            require_changes(call, call.target.declaration)  # For a tool that has this bearer, and no `auth` before it.
        elif record.read_only and connection.scope.get("method") not in ("GET", "HEAD", "OPTIONS"):
            raise HTTPException(403, "The user has not allowed this connection to make changes.")
        # A subscription is checked again at `exp`, so that of an upstream ID token must not show through.
        shown = {**record.claims, "client_id": record.client_id, "grant_id": record.id, "exp": expires}
        return _Verified(claims, Identity(record.subject, scopes, shown, partition=record.partition))

    async def _find(self, connection: HTTPConnection, wanted: Sequence[str]) -> tuple[GrantRecord, AccessToken]:
        if STORED_CLAIMS not in connection.scope:
            if found := await self._grants.by_access_token(token := self._token_of(connection, wanted)):
                await self._grants.note_use(found[0], token)
                return found
            raise InvalidToken("The token is unknown, expired or revoked.")
        # A task outlives its token, but not its grant.
        claims = connection.scope[STORED_CLAIMS].get(self._storage_key, {})
        if "grant_id" in claims and (record := await self._grants.by_id(claims["grant_id"])):
            return record, AccessToken(record.expires, claims["scope"].split())
        raise InvalidToken("The login has ended.")

    async def _admit(
        self, connection: HTTPConnection, record: GrantRecord, scopes: list[str], claims: Claims
    ) -> list[str]:
        """Ask the app about the user, and put the app's own credential in the place of the host's token."""
        admission = await self._accounts.admit(connection, record.as_grant(scopes))
        if admission is None:
            raise InvalidToken("The account no longer has access.")
        # Not on a REST route, whose response goes to the host as it is and could give the credential away.
        if admission.headers is not None and (call := connection.scope.get(SCOPE_KEY)):
            call.round.credential_headers = frozenset(admission.headers)
            call.secrets += tuple(
                credentials_in({k.decode(): v.decode("latin-1") for k, v in admission.headers.items()})
            )
            replaced = {b"authorization", *admission.headers}
            kept = [(name, value) for name, value in connection.scope["headers"] if name not in replaced]
            # The app's middleware holds the request's scope, and could renew a credential that it found there.
            connection.scope.setdefault("state", {})
            connection.scope = {**connection.scope, "session": admission.session}
            replace_headers(connection, [*kept, *admission.headers.items()])
            # An exposed route gets these headers, so its own use of this bearer finds no token.
            connection.scope[STORED_CLAIMS] = {**connection.scope.get(STORED_CLAIMS, {}), self._storage_key: claims}
        return list(admission.scopes)
