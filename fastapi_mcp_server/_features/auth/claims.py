"""Validation of a token's claims, whether they come from a JWT or from introspection."""

import re
import time
from collections.abc import Mapping
from typing import Any

from ..._call.identity import Identity

Claims = Mapping[str, Any]

_LAST_SECOND = 253_402_300_799  # The end of the year 9999, so that a time in milliseconds is refused.
_OTHER_KINDS = ("ID", "Refresh", "Offline", "Logout")
_DEFAULT_PORTS = {"http": ":80", "https": ":443"}
_ORIGIN = re.compile(r"\A(https?)://([\w.:\[\]-]+)(?:/?\Z|(?=/))", re.IGNORECASE | re.ASCII)


class InvalidToken(Exception):
    """The token is refused. The message goes to the client, so it must not quote the token."""


def check_claims(claims: Claims, issuer: str, audiences: frozenset[str], leeway: float) -> None:
    """Raises `InvalidToken`. `iss` and `exp` may be absent, because introspection does not require them."""
    if claims.get("iss", issuer) != issuer:
        raise InvalidToken("The token is from another issuer.")
    check_audience(claims, audiences)
    now = time.time()
    if "exp" in claims and _time(claims, "exp") <= now - leeway:
        raise InvalidToken("The token has expired.")
    if any(name in claims and _time(claims, name) > now + leeway for name in ("nbf", "iat")):
        raise InvalidToken("The token is not valid yet.")
    if claims.get("cnf") is not None:
        # A DPoP or mTLS token is valid only with proof of its key, which this server does not check.
        raise InvalidToken("The token is bound to a key, and this server takes bearer tokens only.")
    # Cognito names a token's kind in `token_use`, and Keycloak in a `typ` claim. Both sign every kind with one key.
    if claims.get("token_use", "access") not in ("access", "access_token") or claims.get("typ") in _OTHER_KINDS:
        raise InvalidToken("The token is not an access token.")


def check_audience(claims: Claims, audiences: frozenset[str]) -> None:
    audience = claims.get("aud")
    values = audience if isinstance(audience, list) else [audience]
    if not any(isinstance(item, str) and canonical(item) in audiences for item in values):
        raise InvalidToken("The token is for another audience." if audience else "The token has no audience.")


def canonical(audience: str) -> str:
    """One spelling for URLs that RFC 3986 calls equal. Issuers repeat the URL as the client sent it.

    The scheme and host are in lower case, without a default port, and a bare origin has no final slash.
    """

    def normalize(origin: re.Match[str]) -> str:
        scheme = origin[1].lower()
        return f"{scheme}://{origin[2].lower().removesuffix(_DEFAULT_PORTS[scheme])}"

    return _ORIGIN.sub(normalize, audience)


def identity_of(claims: Claims) -> Identity:
    subject = claims.get("sub")
    if not isinstance(subject, str) or not subject:
        raise InvalidToken("The token has no subject.")
    granted = claims.get("scope")
    if granted is None:
        granted = claims.get("scp")
    scopes = granted.split(" ") if isinstance(granted, str) else [] if granted is None else granted
    if not isinstance(scopes, list) or not all(isinstance(scope, str) for scope in scopes):
        raise InvalidToken("The token's scopes are malformed.")
    return Identity(subject, [scope for scope in scopes if scope], claims)


def _time(claims: Claims, name: str) -> float:
    value = claims[name]
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value <= _LAST_SECOND:
        raise InvalidToken(f"The token's {name} is not a time.")
    return value
