"""Grants, and the code and tokens of each.

One record holds a grant with the digests of all its secrets, so each step is one atomic write, and deleting the record
revokes everything.

    code            <secret>                            The grant's id is its digest.
    access token    mcpa_<grant id>_<secret>
    refresh token   mcpr_<grant id>_<family>_<secret>

A grant's refresh tokens share the family secret. It proves that a token which the record no longer lists was once
issued, and so tells reuse from a guess by someone who only knows the grant's id.
"""

import asyncio
import hashlib
import hmac
import json
import re
import secrets
import time
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Any, NamedTuple

from pydantic import BaseModel

from ..._cache import BoundedCache
from ..._call.identity import Identity
from ..._log import logger
from ..._protocol.codec import to_token
from .clients import Source
from .messages import OAuthError
from .redirects import destination_of
from .store import Record, Store, Unavailable, digest

_CODE_LIFETIME = 120
_MAX_TOKENS = 50  # Of each type in one grant. Only processes that race to refresh hold more than two.
_USE_INTERVAL = 60  # How exact a grant's last use is. Noting each request would make every read a write.
_ACCESS_TOKEN = re.compile(r"mcpa_([0-9a-f]{32})_[0-9a-f]{64}")
_REFRESH_TOKEN = re.compile(r"mcpr_([0-9a-f]{32})_([0-9a-f]{32})_[0-9a-f]{64}")
_VERIFIER = re.compile(r"[A-Za-z0-9._~-]{43,128}")


@dataclass(frozen=True, kw_only=True)
class Grant:
    """A user's permission for one host. `AuthorizationServer.grants` lists them."""

    id: str
    subject: str
    partition: Mapping[str, str]
    claims: Mapping[str, Any] = field(repr=False)
    """Those of the user's `Identity` at the login."""
    scopes: frozenset[str]
    read_only: bool = False
    """True if the user did not allow changes."""
    host: str = ""
    """The client's name with its site, as in "Claude (claude.ai)". Logins of one user and host count as one grant."""
    client_id: str
    client_name: str
    """Unless the client is configured, a stranger chose this text."""
    destination: str
    """The host, or the app's scheme, to which the login was sent."""
    created_at: datetime
    refreshed_at: datetime
    """When the client last got tokens."""
    used_at: datetime | None = None
    """When the client last sent a request, to the minute."""


class Authorization(BaseModel):
    """An authorization request that has been checked."""

    client_id: str
    client_name: str
    client_source: Source
    redirect_uri: str
    code_challenge: str
    scopes: list[str]
    read_only: bool = False
    names_offline_access: bool = False
    """Every grant has a refresh token, but a host that asked for `offline_access` looks for it in the response."""

    @property
    def host(self) -> str:
        """Without the client's id, since hosts register anew at each login, and without a port, which varies too."""
        site = destination_of(self.client_id if self.client_source == "document" else self.redirect_uri)
        return f"{self.client_name} ({re.sub(r':[0-9]+$', '', site)})"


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
    last_replaced: str | None = None
    """The digest of a refresh token that outlasts its grace period, because the response to it may have been lost."""
    successors: list[str] = []
    """The digests of the access tokens that were issued for it. The use of one shows that a response arrived."""
    used: float | None = None

    def as_grant(self, scopes: Collection[str] | None = None) -> Grant:
        return Grant(
            id=self.id,
            subject=self.subject,
            partition=self.partition,
            claims=self.claims,
            scopes=frozenset(self.scopes if scopes is None else scopes),
            read_only=self.read_only,
            host=self.host,
            client_id=self.client_id,
            client_name=self.client_name,
            destination=destination_of(self.redirect_uri),
            created_at=datetime.fromtimestamp(self.created, UTC),
            refreshed_at=datetime.fromtimestamp(self.refreshed, UTC),
            used_at=datetime.fromtimestamp(self.used, UTC) if self.used else None,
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


def stored_user(user: Identity) -> dict[str, Any]:
    partition = {key: str(value) for key, value in user.partition.items()}
    return {"owner": owner_of(user), "subject": user.subject, "partition": partition}


def new_record(authorization: Authorization, user: Identity, code: str) -> GrantRecord:
    """A grant of those of the allowed scopes that the user has."""
    return GrantRecord(
        **authorization.model_dump(exclude={"scopes"}),
        scopes=[scope for scope in authorization.scopes if scope in user.scopes],
        id=digest(code),
        expires=time.time() + _CODE_LIFETIME,
        **stored_user(user),
        claims=dict(user.claims),
        created=time.time(),
        refreshed=time.time(),
    )


def by_host(records: Iterable[GrantRecord]) -> list[Grant]:
    """One grant for each user and host, newest first, with all that any of its finished logins allows."""
    merged: dict[tuple[str, str], Grant] = {}
    for record in sorted((each for each in records if each.family), key=lambda each: -each.created):
        older = record.as_grant()
        newer = merged.get((record.owner, record.host), older)
        merged[record.owner, record.host] = replace(
            newer,
            scopes=newer.scopes | older.scopes,
            read_only=newer.read_only and older.read_only,
            created_at=older.created_at,
            refreshed_at=max(newer.refreshed_at, older.refreshed_at),
            used_at=max(filter(None, (newer.used_at, older.used_at)), default=None),
        )
    return list(merged.values())


class Grants:
    def __init__(self, store: Store, lifetimes: Lifetimes) -> None:
        self._store = store
        self._lifetimes = lifetimes
        self._noted: BoundedCache[str, bool] = BoundedCache(10_000)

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

    async def note_use(self, record: GrantRecord, token: str) -> None:
        """Record a request with an access token. A store that cannot be written to delays it once, by a second."""
        key, now = digest(token), time.time()
        if (key not in record.successors and now < (record.used or 0) + _USE_INTERVAL) or self._noted.get(key):
            return
        self._noted.put(key, True, ttl=_USE_INTERVAL)

        def note(record: GrantRecord) -> None:
            record.used = now
            if key in record.successors:
                record.last_replaced, record.successors = None, []

        with suppress(Unavailable, TimeoutError):
            async with asyncio.timeout(1):
                await self._store.update(GrantRecord, record.id, note)

    async def of_user(self, user: Identity) -> list[GrantRecord]:
        return await self._store.owned_by(GrantRecord, owner_of(user))

    async def disconnect(self, user: Identity, grant_id: str) -> bool:
        """End every login of the host that has this one of the user's grants."""
        records = await self.of_user(user)
        hosts = {record.host for record in records if record.id == grant_id}
        return any([await self.revoke(record.id) for record in records if record.host in hosts])

    async def revoke(self, grant_id: str) -> bool:
        return await self._store.delete(GrantRecord, grant_id)

    async def exchange(self, grant_id: str, scopes: Collection[str]) -> dict[str, Any]:
        """Use up the grant's code. Returns the token response."""
        family = secrets.token_hex(16)

        def use_code(record: GrantRecord, access: str) -> None:
            if record.family is not None:
                raise _Reused
            record.family = digest(family)

        return await self._issue(grant_id, family, scopes, use_code)

    async def refresh(self, token: str, scopes: Collection[str]) -> dict[str, Any]:
        """Replace a token that `by_refresh_token` has accepted. Returns the token response."""
        _, grant_id, family, _ = token.split("_")

        def use_token(record: GrantRecord, access: str) -> None:
            key, now = digest(token), time.time()
            live = {other: end for other, end in record.refresh_tokens.items() if end is None or end > now}
            if key not in live and key != record.last_replaced:
                raise _Reused
            if key in live and live[key] is None:
                # The tokens of other racers are replaced too, or a thief who raced once would keep a family of his own.
                live = {other: end or now + self._lifetimes.grace for other, end in live.items()}
                record.last_replaced, record.successors = key, []
            if key == record.last_replaced:
                record.successors = [*record.successors, access][-_MAX_TOKENS:]
            record.refresh_tokens = live

        return await self._issue(grant_id, family, scopes, use_token)

    async def _issue(
        self, grant_id: str, family: str, scopes: Collection[str], use: Callable[[GrantRecord, str], None]
    ) -> dict[str, Any]:
        access = f"mcpa_{grant_id}_{secrets.token_hex(32)}"
        refresh = f"mcpr_{grant_id}_{family}_{secrets.token_hex(32)}"
        now, lifetimes = time.time(), self._lifetimes

        def add_tokens(record: GrantRecord) -> None:
            use(record, digest(access))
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
            "scope": " ".join([*sorted(scopes), *["offline_access"] * record.names_offline_access]),
        }
