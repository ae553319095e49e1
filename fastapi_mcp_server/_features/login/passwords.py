"""Checking a password with the app's function, and limiting guesses."""

import math
import time
import unicodedata
from collections.abc import Iterable

from starlette.requests import Request

from ..._call.identity import Identity, address_of
from ..._fastapi.hooks import Hook
from ..._log import logger
from .accounts import REFUSALS, as_user, reason_in, response_to
from .scopes import Scopes
from .store import Record, Store, digest

_MAX_FROM_ADDRESS = 10
_MAX_FROM_ANYWHERE = 30  # More than one address can use up, so that a stranger needs several to lock a user out.
_MAX_WITH_FAILURES = 100  # A function that crashes on a wrong password must not allow endless guesses.
_PERIOD = 15 * 60
_WRONG = "The user name or the password is wrong."


class Attempts(Record):
    """Wrong passwords for a user name, whether or not it exists. An address alone is not counted: users share them."""

    kind = "attempts"
    max_per_owner = 100_000

    count: int


class PasswordRefused(Exception):
    """Its message is shown above the form."""

    def __init__(self, message: str, status: int = 400) -> None:
        super().__init__(message)
        self.status = status


class Passwords:
    def __init__(self, hook: Hook, store: Store, scopes: Scopes) -> None:
        self._hook = hook
        self._store = store
        self._scopes = scopes

    async def check(self, request: Request, username: str, password: str) -> Identity:
        if not username or not password:
            raise PasswordRefused("Enter your user name and password.")
        if not username.isprintable() or "\0" in password:  # PostgreSQL and bcrypt raise on NUL.
            raise PasswordRefused(_WRONG)
        name = _key_of(username)
        guesses = {digest(f"{name} {address_of(request.scope)}"): _MAX_FROM_ADDRESS, name: _MAX_FROM_ANYWHERE}
        limits = {**guesses, digest(f"with failures {name}"): _MAX_WITH_FAILURES}
        for key, limit in limits.items():  # Before the check, so that guesses sent together are counted too.
            await self._count_attempt(key, limit)
        try:
            user = as_user(self._hook, await self._hook(request, username, password), self._scopes)
        except Exception as error:
            response = await response_to(error, request)
            if (reason := reason_in(response)) or response.status_code in REFUSALS:
                raise PasswordRefused(reason or _WRONG) from None
            logger.exception("password= failed.")
            await self._take_back(guesses)
            raise PasswordRefused("The server could not check your password. Try again.", 503) from None
        if user is None:
            raise PasswordRefused(_WRONG)
        await self._take_back(limits)
        return user

    async def _take_back(self, keys: Iterable[str]) -> None:
        """Only this attempt. A reset would let the owner of ADA guess at Ada's password without end."""

        def take_back(attempts: Attempts) -> None:
            attempts.count = max(0, attempts.count - 1)

        for key in keys:
            await self._store.update(Attempts, key, take_back)

    async def _count_attempt(self, key: str, limit: int) -> None:
        def count(attempts: Attempts) -> None:
            if attempts.count >= limit:
                minutes = math.ceil((attempts.expires - time.time()) / 60)
                raise PasswordRefused(f"Too many attempts for this user name. Try again in {minutes} min.", 429)
            attempts.count += 1

        if not await self._store.update(Attempts, key, count):
            first = Attempts(id=key, expires=time.time() + _PERIOD, count=1)
            if not await self._store.add(first):
                await self._store.update(Attempts, key, count)


def _key_of(username: str) -> str:
    """Spellings that a database may take for one name, such as Ada and ÁDA, share their attempts."""
    letters = unicodedata.normalize("NFKD", username).casefold()
    return digest("".join(character for character in letters if not unicodedata.combining(character)))
