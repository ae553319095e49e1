"""The caller."""

import ipaddress
import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from json.encoder import encode_basestring_ascii as _quoted
from typing import Any

# A task does not store its caller's token. Under this key, its ASGI scope holds the claims that were verified when the
# task was created, by each bearer's `_storage_key`. No client can set a scope key.
STORED_CLAIMS = "fastapi_mcp_server.stored_claims"


@dataclass(frozen=True)
class Identity:
    """Who is calling: what a router's `auth` dependency returns.

    ```python
    def who(user: Annotated[User, Depends(current_user)]) -> Identity:
        return Identity(str(user.id), scopes=user.permissions, partition={"tenant": user.tenant})
    ```
    """

    subject: str
    """Stable, and unique among callers with the same `partition`."""
    scopes: Collection[str] = frozenset()
    """Kept as a frozenset."""
    claims: Mapping[str, Any] = field(default_factory=dict, repr=False)
    partition: Mapping[str, str] = field(default_factory=dict, kw_only=True)
    """Keys such as a tenant. Callers that differ in one share no state, session, rate bucket or task."""

    def __post_init__(self) -> None:
        if not isinstance(self.subject, str) or not self.subject:
            raise ValueError("Identity.subject must be a string that is not empty.")
        if isinstance(self.scopes, str):
            raise TypeError("Identity.scopes takes a list of scopes. Split the string first.")
        object.__setattr__(self, "scopes", frozenset(self.scopes))


def owner_of(identity: Identity | None) -> str:
    """The key of a caller's sessions, tasks and limits. It is empty for all anonymous callers."""
    if identity is None:
        return ""
    partition = json.dumps(sorted(identity.partition.items()), default=str) if identity.partition else "[]"
    return f"[{_quoted(identity.subject)}, {partition}]"


def address_of(scope: Mapping[str, Any]) -> str:
    """The client address that stands for an anonymous caller. For IPv6 it is the /64, which one subscriber has."""
    host: str = (scope.get("client") or ("",))[0]
    try:
        address = ipaddress.IPv6Address(host)
    except ValueError:
        return host
    return str(address.ipv4_mapped or address.packed[:8].hex())
