"""What every page has in common: its form, its errors, and who is at the browser.

A form is posted to the URL that showed it, and everything is checked again. So a page that is never answered stores
nothing, any number of pages can be open, and any worker can take the answer.
"""

import hmac
import re
import secrets
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote, urlencode, urlsplit

from fastapi.exceptions import RequestValidationError
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from ..._call.identity import Identity
from ..._fastapi.hooks import Hook
from ..._log import logger
from . import pages, redirects
from .accounts import as_user, ask, reason_in, response_to
from .grants import Authorization, owner_of, stored_user
from .messages import OAuthError, Parameters, parse_parameters, read_form, required
from .passwords import PasswordRefused, Passwords
from .settings import Settings
from .store import Record, Unavailable, digest
from .upstream import Upstream

_LIFETIME = 15 * 60  # Of a login under way at a provider, and of a session.


class UpstreamLogin(Record):
    """A user who is at the provider. Only the same browser can compute the id."""

    kind = "upstream"
    max_per_owner = 10_000

    kept: dict[str, str]
    page: str = ""
    """The path and query of the page that sent the user there."""
    authorization: Authorization | None = None
    """What the user has consented to, if that was the consent page."""
    state: str | None = None
    declined: tuple[str, ...] = ()


class Session(Record):
    """A login at the pages for connections and approvals, where the app has no `user=`. Consent starts none."""

    kind = "session_1"
    max_per_owner = 20

    subject: str
    partition: dict[str, str]
    name: str


@dataclass
class Visit:
    """One request for a page."""

    request: Request
    server_name: str
    browser_key: str
    page: str
    """The public path, with the query."""
    query: Parameters
    form: Parameters
    user: Identity | None = None
    decision: str | None = None
    """The button that was pressed, once `identify` has found the form to be this page's own."""
    error: str | None = None
    """Why the form is shown again."""
    status: int = 200

    @property
    def csrf_token(self) -> str:
        """Good for this browser, this URL and this user only."""
        return self.sign(f"{owner_of(self.user) if self.user else ''} {self.page}")

    @property
    def username(self) -> str:
        return self.form.get("username", "").strip()

    def sign(self, text: str) -> str:
        return hmac.new(self.browser_key.encode(), text.encode(), "sha256").hexdigest()

    def identify(self, user: Identity | None) -> None:
        self.user = user
        if self.request.method != "POST":
            return
        is_ours = hmac.compare_digest(digest(self.form.get("csrf_token", "")), digest(self.csrf_token))
        if is_ours and self.request.headers.get("sec-fetch-site", "same-origin") == "same-origin":
            self.decision = self.form.get("decision", "deny")
        else:
            self.error, self.status = "This page was out of date, or cookies are blocked. Please answer again.", 403


@dataclass(frozen=True)
class Browser:
    settings: Settings
    name: str | None
    user: Hook | None
    login_url: str | None
    logout_url: str | None
    passwords: Passwords | None
    upstream: Upstream | None

    def endpoint(self, path: str, step: Callable[[Visit], Awaitable[Response]]) -> Callable[..., Awaitable[Response]]:
        """An error that gets this far cannot be sent to a client, so the user is shown it."""

        async def serve(request: Request) -> Response:
            title, key = getattr(request.app, "title", None), self._cookie(request, "login") or secrets.token_hex(32)
            name = self.name or (title if title and title != "FastAPI" else urlsplit(self.settings.issuer).netloc)
            try:
                if "mcpa_" in request.headers.get("authorization", ""):  # The app's `user=` might take it.
                    raise OAuthError("access_denied", "Only a person can use this page, and not a host's token.", 403)
                query = parse_parameters(request.scope["query_string"])
                page = f"{urlsplit(self.settings.endpoints_url).path}/{path}?{urlencode(query)}".rstrip("?")
                form = await read_form(request) if request.method == "POST" else {}
                response = await step(Visit(request, name, key, page, query, form))
            except OAuthError as error:
                response = pages.render("failure", name, error, status=error.status)
            except Unavailable as error:
                response = pages.render("failure", name, error.detail, status=503)
            except Exception as error:
                if (await response_to(error, request)).status_code != 500:
                    raise  # The app's own answer, such as a redirect to its login.
                logger.exception("The login's page %r failed.", path)
                response = pages.render("failure", name, "The server failed. Go back and try again.", status=500)
            return pages.protect(self._with_cookie(response, "login", key))

        return serve

    @property
    def provider(self) -> str | None:
        return redirects.destination_of(self.upstream._issuer) if self.upstream else None

    @property
    def can_switch(self) -> bool:
        return self.user is None or bool(self.logout_url or self.login_url)

    async def logged_in(self, visit: Visit) -> Identity | None:
        """The user of the app's own session, or else of one of ours."""
        if self.user is None:
            own = await self.settings.store.get(Session, digest(self._cookie(visit.request, "session")))
            return Identity(own.subject, claims={"name": own.name}, partition=own.partition) if own else None
        try:
            return as_user(self.user, await self.user(visit.request), self.settings.scopes)
        except RequestValidationError:  # A required cookie is missing.
            return None
        except Exception as error:
            if reason := reason_in(response := await response_to(error, visit.request)):
                advice = f"Log in to {visit.server_name} again, and then reload this page."
                raise OAuthError("access_denied", f"{reason.rstrip('.')}. {advice}", response.status_code) from None
            if response.status_code != 401:
                raise
            return None

    def to_login(self, visit: Visit, url: str | None = None) -> Response:
        """Send the browser to the app's own login page, or to `url`."""
        if (url := url or self.login_url) is None:
            message = f"Log in to {visit.server_name} in this browser, and then reload this page."
            raise OAuthError("access_denied", message, 403)
        return redirect(url.replace("{next}", quote(visit.page, safe="")))

    async def switch_account(self, visit: Visit) -> Response:
        if self.user is not None:
            return self.to_login(visit, self.logout_url)
        await self.settings.store.delete(Session, digest(self._cookie(visit.request, "session")))
        return redirect(visit.page)

    async def check_password(self, visit: Visit) -> Identity | None:
        assert self.passwords is not None
        try:
            return await self.passwords.check(visit.request, visit.username, visit.form.get("password", ""))
        except PasswordRefused as refusal:
            visit.error, visit.status = str(refusal), refusal.status
            return None

    async def start_session(self, user: Identity, page: str) -> Response:
        secret, expires = secrets.token_hex(32), time.time() + _LIFETIME
        session = Session(id=digest(secret), expires=expires, name=pages.name_of(user), **stored_user(user))
        await self.settings.store.add(session)
        return self._with_cookie(redirect(page), "session", secret)

    async def to_provider(self, visit: Visit, **consent: Any) -> Response:
        assert self.upstream is not None
        state, callback = secrets.token_hex(32), f"{self.settings.endpoints_url}/callback"
        url, kept = await self.upstream._begin(callback, state, visit.decision == "switch")
        key, expires = digest(f"{visit.browser_key} {state}"), time.time() + _LIFETIME
        await self.settings.store.add(UpstreamLogin(id=key, expires=expires, kept=kept, page=visit.page, **consent))
        return redirect(url)

    async def back_from_provider(self, visit: Visit) -> tuple[UpstreamLogin, Identity | OAuthError]:
        assert self.upstream is not None
        store, scopes, identify = self.settings.store, self.settings.scopes, self.upstream._identify
        login = await store.get(UpstreamLogin, digest(f"{visit.browser_key} {required(visit.query, 'state')}"))
        if login is None or not await store.delete(UpstreamLogin, login.id):
            raise OAuthError("invalid_request", "This login has ended, or began in another browser. Start again.")
        try:
            callback = f"{self.settings.endpoints_url}/callback"
            subject, claims = await self.upstream._finish(callback, visit.query, login.kept)
        except OAuthError as error:
            return login, error
        found = await ask(identify, visit.request, Identity(subject, scopes.unless_named, claims))
        user = as_user(identify, found, scopes)
        return login, user or OAuthError("access_denied", "This account has no access.", 403)

    def _cookie(self, request: Request, kind: str) -> str:
        # Not `request.cookies`, which trims a name. A subdomain could get past the prefix with a no-break space.
        cookies = "; ".join(request.headers.getlist("cookie"))
        found = re.search(rf"(?:^|; ?){self._prefix}mcp_{kind}=([0-9a-f]{{64}})(?:;|$)", cookies)
        return found[1] if found else ""

    def _with_cookie(self, response: Response, kind: str, value: str) -> Response:
        response.set_cookie(f"{self._prefix}mcp_{kind}", value, secure=bool(self._prefix), httponly=True)
        return response

    @property
    def _prefix(self) -> str:
        """It keeps other subdomains from setting a cookie, and needs https, which only loopback may lack."""
        return "__Host-" if self.settings.issuer.startswith("https:") else ""


def redirect(url: str) -> Response:
    return RedirectResponse(url, 303)  # With a 307 the browser would post the form, and its password, to the client.
