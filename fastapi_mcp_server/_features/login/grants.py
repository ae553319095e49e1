"""Grants, and the code and tokens of each.

One record holds a grant with the digests of all its secrets, so each step is one atomic write, and deleting the record
revokes everything.

    code            <secret>                            The grant's id is its digest.
    access token    mcpa_<grant id>_<secret>
    refresh token   mcpr_<grant id>_<family>_<secret>

A grant's refresh tokens share the family secret. It proves that a token which the record no longer lists was once
issued, and so tells reuse from a guess by someone who only knows the grant's id.
"""

import hashlib
import hmac
import json
import re
import secrets
import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, NamedTuple

from pydantic import BaseModel

from ..._call.identity import Identity
from ..._log import logger
from ..._protocol.codec import to_token
from .clients import Source
from .messages import OAuthError
from .redirects import destination_of
from .store import Record, Store, digest

_CODE_LIFETIME = 120
_MAX_TOKENS = 50  # Of each type in one grant. Only processes that race to refresh hold more than two.
_ACCESS_TOKEN = re.compile(r"mcpa_([0-9a-f]{32})_[0-9a-f]{64}")
_REFRESH_TOKEN = re.compile(r"mcpr_([0-9a-f]{32})_([0-9a-f]{32})_[0-9a-f]{64}")
_VERIFIER = re.compile(r"[A-Za-z0-9._~-]{43,128}")


@dataclass(frozen=True, kw_only=True)
class Grant:
    """A user's permission for one client, from one login. `AuthorizationServer.grants` lists them."""

    id: str
    subject: str
    partition: Mapping[str, str]
    claims: Mapping[str, Any] = field(repr=False)
    """Those of the user's `Identity` at the login."""
    scopes: frozenset[str]
    client_id: str
    client_name: str
    """Unless the client is configured, a stranger chose this text."""
    destination: str
    """The host, or the app's scheme, to which the login was sent."""
    created_at: datetime
    refreshed_at: datetime
    """When the client last got tokens."""


class Authorization(BaseModel):
    """An authorization request that has been checked."""

    client_id: str
    client_name: str
    client_source: Source
    redirect_uri: str
    code_challenge: str
    scopes: list[str]


class AccessToken(NamedTuple):
    expires: float
    scopes: list[str]


class GrantRecord(Record, Authorization):
    kind = "grant"
    max_per_owner = 100

    subject: str
    partition: dict[str, str]
    claims: dict[str, Any]
    created: float
    refreshed: float
    family: str | None = None
    """The digest of the family secret. None until the code is exchanged."""
    access_tokens: dict[str, AccessToken] = {}
    refresh_tokens: dict[str, float | None] = {}
    """For each digest, the end of the token's grace period, or None if the token has not been replaced."""

    def as_grant(self, scopes: Collection[str] | None = None) -> Grant:
        return Grant(
            id=self.id,
            subject=self.subject,
            partition=self.partition,
            claims=self.claims,
            scopes=frozenset(self.scopes if scopes is None else scopes),
            client_id=self.client_id,
            client_name=self.client_name,
            destination=destination_of(self.redirect_uri),
            created_at=datetime.fromtimestamp(self.created, UTC),
            refreshed_at=datetime.fromtimestamp(self.refreshed, UTC),
        )


class Lifetimes(NamedTuple):
    access_token: float
    refresh_token: float
    grace: float
    grant: float


class _Reused(Exception):
    """A code or a refresh token came a second time, so two parties may hold it."""


def invalid_grant() -> OAuthError:
    return OAuthError("invalid_grant", "The code or token is wrong, used, expired or revoked. Log in again.")


def owner_of(user: Identity) -> str:
    return digest(json.dumps([user.subject, sorted((key, str(value)) for key, value in user.partition.items())]))


class Grants:
    def __init__(self, store: Store, lifetimes: Lifetimes) -> None:
        self._store = store
        self._lifetimes = lifetimes

    async def create(self, authorization: Authorization, user: Identity) -> str:
        """Returns the code. The grant has those of the requested scopes that the user has."""
        code, now = secrets.token_hex(32), time.time()
        record = GrantRecord(
            **authorization.model_dump(exclude={"scopes"}),
            scopes=[scope for scope in authorization.scopes if scope in user.scopes],
            id=digest(code),
            owner=owner_of(user),
            expires=now + _CODE_LIFETIME,
            subject=user.subject,
            partition={key: str(value) for key, value in user.partition.items()},
            claims=dict(user.claims),
            created=now,
            refreshed=now,
        )
        await self._store.add(record)
        return code

    async def by_id(self, grant_id: str) -> GrantRecord | None:
        return await self._store.get(GrantRecord, grant_id)

    async def by_code(self, code: str, verifier: str) -> GrantRecord | None:
        """Also for a code that has been used. Without the verifier, a code can neither be used nor revoke anything."""
        record = await self.by_id(digest(code)) if _VERIFIER.fullmatch(verifier) else None
        challenge = to_token(hashlib.sha256(verifier.encode()).digest())
        return record if record and hmac.compare_digest(record.code_challenge, challenge) else None

    async def by_refresh_token(self, token: str) -> GrantRecord | None:
        """Also for a token that has been replaced."""
        if (match := _REFRESH_TOKEN.fullmatch(token)) and (record := await self.by_id(match[1])):
            return record if hmac.compare_digest(record.family or "", digest(match[2])) else None
        return None

    async def by_access_token(self, token: str) -> tuple[GrantRecord, AccessToken] | None:
        """The grant of a live token, and what it holds of the token."""
        if (match := _ACCESS_TOKEN.fullmatch(token)) and (record := await self.by_id(match[1])):
            found = record.access_tokens.get(digest(token))
            return (record, found) if found and found.expires > time.time() else None
        return None

    async def of_user(self, user: Identity) -> list[GrantRecord]:
        return sorted(await self._store.owned_by(GrantRecord, owner_of(user)), key=lambda record: -record.created)

    async def revoke(self, grant_id: str) -> bool:
        return await self._store.delete(GrantRecord, grant_id)

    async def exchange(self, grant_id: str, scopes: Collection[str]) -> dict[str, Any]:
        """Use up the grant's code. Returns the token response."""
        family = secrets.token_hex(16)

        def use_code(record: GrantRecord) -> None:
            if record.family is not None:
                raise _Reused
            record.family = digest(family)

        return await self._issue(grant_id, family, scopes, use_code)

    async def refresh(self, token: str, scopes: Collection[str]) -> dict[str, Any]:
        """Replace a token that `by_refresh_token` has accepted. Returns the token response."""
        _, grant_id, family, _ = token.split("_")

        def use_token(record: GrantRecord) -> None:
            now = time.time()
            live = {key: end for key, end in record.refresh_tokens.items() if end is None or end > now}
            if digest(token) not in live:
                raise _Reused
            if live[digest(token)] is None:
                # The tokens of other racers are replaced too, or a thief who raced once would keep a family of his own.
                live = {key: end or now + self._lifetimes.grace for key, end in live.items()}
            record.refresh_tokens = live

        return await self._issue(grant_id, family, scopes, use_token)

    async def _issue(
        self, grant_id: str, family: str, scopes: Collection[str], use: Callable[[GrantRecord], None]
    ) -> dict[str, Any]:
        access, refresh = (
            f"mcpa_{grant_id}_{secrets.token_hex(32)}",
            f"mcpr_{grant_id}_{family}_{secrets.token_hex(32)}",
        )
        now, lifetimes = time.time(), self._lifetimes

        def add_tokens(record: GrantRecord) -> None:
            use(record)
            if record.created + lifetimes.grant <= now:  # The lifetime has been shortened since the last refresh.
                raise invalid_grant()
            record.refreshed = now
            record.expires = min(now + lifetimes.refresh_token, record.created + lifetimes.grant)
            live = [(key, token) for key, token in record.access_tokens.items() if token.expires > now]
            new = AccessToken(now + lifetimes.access_token, sorted(scopes))
            record.access_tokens = dict([*live, (digest(access), new)][-_MAX_TOKENS:])
            record.refresh_tokens = dict([*record.refresh_tokens.items(), (digest(refresh), None)][-_MAX_TOKENS:])

        try:
            record = await self._store.update(GrantRecord, grant_id, add_tokens)
        except _Reused:
            logger.warning("A code or a replaced refresh token was used again, so the grant %s is revoked.", grant_id)
            await self.revoke(grant_id)
            raise invalid_grant() from None
        if record is None:
            raise invalid_grant()
        return {
            "access_token": access,
            "token_type": "Bearer",
            "expires_in": max(1, round(min(lifetimes.access_token, record.expires - now))),
            "refresh_token": refresh,
            "scope": " ".join(sorted(scopes)),
        }
