"""Asking the app about its users."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from starlette.exceptions import HTTPException
from starlette.requests import HTTPConnection, Request
from starlette.responses import PlainTextResponse, Response

from ..._call.identity import Identity
from ..._call.responses import detail_of
from ..._fastapi import mapped_response
from ..._fastapi.hooks import Hook
from .grants import Grant
from .scopes import Scopes

# The statuses with which apps answer for a wrong password, or a user who is disabled or gone. Any other is a failure,
# which must not cost a host its tokens.
REFUSALS = (400, 401, 403, 404)
_HEADER_NAME = re.compile(r"[A-Za-z0-9_-]+")
_HEADER_VALUE = re.compile(r"[\x20-\x7e]+")


class Admission(NamedTuple):
    scopes: frozenset[str]
    """Those of the grant that the user still has."""
    headers: Mapping[bytes, bytes] | None
    """What carries the app's own credential."""
    session: dict[str, Any]
    """What the app's functions wrote to `request.session`."""


async def ask(hook: Hook, connection: HTTPConnection, *arguments: object) -> Any:
    """The hook's result, or None if it refuses by raising."""
    try:
        return await hook(connection, *arguments)
    except Exception as error:
        if (await response_to(error, connection)).status_code not in REFUSALS:
            raise
        return None


async def response_to(error: Exception, connection: HTTPConnection) -> Response:
    """The response that an exception stands for. Many apps raise their own classes, and map them in handlers."""
    if isinstance(error, HTTPException):
        return PlainTextResponse(error.detail if isinstance(error.detail, str) else "", error.status_code)
    return await mapped_response(Request({**connection.scope, "type": "http"}), error) or Response(status_code=500)


def reason_in(response: Response) -> str | None:
    """What the app tells a person whose account is disabled or locked. A 404's words would tell which names exist."""
    return detail_of(response) if response.status_code in (400, 403, 423, 429) and response.body else None


def as_user(hook: Hook, result: object, scopes: Scopes) -> Identity | None:
    """The user whom a hook's result names, with the scopes that the user has."""
    if result is None or result is False or result == "":
        return None
    if isinstance(result, str):
        return Identity(result, scopes.of_plain_id(hook.setting))
    if not isinstance(result, Identity):
        raise TypeError(f"{hook.setting}= must return an Identity, a subject string or None, not {type(result)}.")
    return replace(result, scopes=scopes.common.union(result.scopes))


class Accounts:
    """What the app says of a grant's user now, at each call and each refresh."""

    def __init__(self, recheck: Hook | None, credential: Hook | None, scopes: Scopes) -> None:
        self._scopes = scopes
        self._recheck = recheck
        self._credential = credential
        self.has_hooks = bool(recheck or credential)

    async def admit(self, connection: HTTPConnection, grant: Grant) -> Admission | None:
        session: dict[str, Any] = {}  # Not the middleware's, which would send it to the host in a cookie.
        connection = HTTPConnection({**connection.scope, "session": session})
        if self._recheck is not None:
            found = await ask(self._recheck, connection, grant)
            is_plain_id = isinstance(found, str) and found != ""  # It says that the user exists, and changes no scope.
            user = as_user(self._recheck, Identity(found, grant.scopes) if is_plain_id else found, self._scopes)
            if user is None:
                return None
            grant = replace(grant, scopes=grant.scopes.intersection(user.scopes))
        if self._credential is None:
            return Admission(grant.scopes, None, session)
        credential = await ask(self._credential, connection, grant)
        return Admission(grant.scopes, _as_headers(credential), session) if credential else None


def _as_headers(credential: object) -> dict[bytes, bytes]:
    headers = {"authorization": f"Bearer {credential}"} if isinstance(credential, str) else credential
    if not isinstance(headers, Mapping) or not all(
        isinstance(value, str) and _HEADER_NAME.fullmatch(name) and _HEADER_VALUE.fullmatch(value)
        for name, value in headers.items()
    ):
        raise TypeError("credential= must return a bearer token, a mapping of HTTP headers, or None.")
    return {name.lower().encode(): value.encode() for name, value in headers.items()}
