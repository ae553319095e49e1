"""The endpoints that a browser visits: authorization with its consent page, and the return from an upstream provider.

The consent form is posted to the URL that showed it, and everything is checked again. So a page that is never answered
stores nothing, any number of pages can be open, and any worker can take the answer.
"""

import hmac
import re
import secrets
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from urllib.parse import quote, urlencode, urlsplit

from fastapi.exceptions import RequestValidationError
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from ..._call.identity import Identity
from ..._fastapi.hooks import Hook
from . import pages, redirects
from .accounts import as_user, ask, status_of
from .clients import Client
from .grants import Authorization, owner_of
from .messages import OAuthError, Parameters, parse_parameters, read_form, required, with_query
from .passwords import PasswordRefused, Passwords
from .settings import Settings
from .store import Record, Unavailable, digest
from .upstream import Upstream

_S256_CHALLENGE = re.compile(r"[A-Za-z0-9_-]{43}")
_UPSTREAM_LIFETIME = 15 * 60


class UpstreamLogin(Record):
    """A user who has consented, and is now at the provider. Only the same browser can compute the id."""

    kind = "upstream"
    max_per_owner = 10_000

    authorization: Authorization
    state: str | None
    kept: dict[str, str]


@dataclass(frozen=True)
class _Visit:
    """One request to the authorization endpoint."""

    request: Request
    query: Parameters
    authorization: Authorization
    user: Identity | None
    browser_key: str

    @property
    def csrf_token(self) -> str:
        """Good for this browser, this authorization request and this user only."""
        shown = f"{owner_of(self.user) if self.user else ''} {urlencode(self.query)}"
        return hmac.new(self.browser_key.encode(), shown.encode(), "sha256").hexdigest()


@dataclass(frozen=True)
class BrowserEndpoints:
    settings: Settings
    name: str | None
    user: Hook | None
    login_url: str | None
    passwords: Passwords | None
    upstream: Upstream | None
    consent_page: Hook | None

    async def authorize(self, request: Request) -> Response:
        return await self._serve(request, self._authorize)

    async def callback(self, request: Request) -> Response:
        return await self._serve(request, self._callback)

    async def _serve(self, request: Request, step: Callable[[Request, Parameters], Awaitable[Response]]) -> Response:
        """An error that gets this far cannot be sent to the client, so the user is shown it."""
        try:
            response = await step(request, parse_parameters(request.scope["query_string"]))
        except OAuthError as error:
            response = pages.error_page(self._server_name(request), str(error), error.status)
        except Unavailable as error:
            response = pages.error_page(self._server_name(request), error.detail, 503)
        return pages.protect(response)

    async def _authorize(self, request: Request, query: Parameters) -> Response:
        clients = self.settings.clients
        client = await clients.find(required(query, "client_id"))
        has_default = len(client.redirect_uris) == 1 and "redirect_uri" not in query
        uri = client.redirect_uris[0] if has_default else required(query, "redirect_uri")
        clients.check_redirect(client, uri)
        try:
            authorization = self._check(query, client, uri)
        except OAuthError as error:
            url = self._response_url(uri, query.get("state"), error.fields)
            if clients.trusts_redirect(client, uri):
                return _redirect(url)
            return pages.error_page(self._server_name(request), str(error), 400, (url, redirects.destination_of(uri)))
        user = await self._logged_in(request, self.user) if self.user else None
        if self.user and user is None:
            return self._to_login(request, query)
        visit = _Visit(request, query, authorization, user, self._browser_key(request) or secrets.token_hex(32))
        return await (self._decide(visit) if request.method == "POST" else self._ask(visit))

    def _check(self, query: Parameters, client: Client, redirect_uri: str) -> Authorization:
        if required(query, "response_type") != "code":
            raise OAuthError("unsupported_response_type", "The response_type must be code.")
        challenge = query.get("code_challenge", "")
        if query.get("code_challenge_method") != "S256" or not _S256_CHALLENGE.fullmatch(challenge):
            raise OAuthError("invalid_request", "PKCE is required, with the code_challenge_method S256.")
        self.settings.check_resource(query)
        return Authorization(
            client_id=client.id,
            client_name=client.name,
            client_source=client.source,
            redirect_uri=redirect_uri,
            code_challenge=challenge,
            scopes=self.settings.scopes.asked_for(query),
        )

    async def _logged_in(self, request: Request, hook: Hook) -> Identity | None:
        try:
            return as_user(hook, await hook(request), self.settings.scopes)
        except RequestValidationError:  # A required cookie is missing.
            return None
        except Exception as error:
            if await status_of(error, request) != 401:
                raise
            return None

    def _to_login(self, request: Request, query: Parameters) -> Response:
        if self.login_url is None:
            message = f"Log in to {self._server_name(request)} in this browser, and then reload this page."
            raise OAuthError("access_denied", message, 403)
        here = f"{urlsplit(self.settings.endpoints_url).path}/authorize?{urlencode(query)}"
        return _redirect(self.login_url.replace("{next}", quote(here, safe="")))

    async def _ask(self, visit: _Visit, error: str | None = None, status: int = 200, username: str = "") -> Response:
        asked, user, texts = visit.authorization, visit.user, self.settings.scopes.texts
        consent = pages.Consent(
            server_name=self._server_name(visit.request),
            client_name=asked.client_name,
            is_configured=asked.client_source == "configured",
            publisher=redirects.destination_of(asked.client_id) if asked.client_source == "document" else None,
            destination=redirects.destination_of(asked.redirect_uri),
            is_local=not asked.redirect_uri.startswith("https:"),
            scopes={name: texts[name] for name in asked.scopes if not user or name in user.scopes},
            user=user,
            asks_password=self.passwords is not None,
            username=username,
            error=error,
            csrf_token=visit.csrf_token,
        )
        page = await self.consent_page(visit.request, consent) if self.consent_page else pages.consent_page(consent)
        if not isinstance(page, str | Response):
            raise TypeError(f"consent_page= must return HTML as a string, or a Response, not {type(page)}.")
        response = HTMLResponse(page) if isinstance(page, str) else page
        if error:
            response.status_code = status
        response.set_cookie(self._cookie, visit.browser_key, secure=self._is_https, httponly=True, samesite="lax")
        return response

    async def _decide(self, visit: _Visit) -> Response:
        request, state, user = visit.request, visit.query.get("state"), visit.user
        form = await read_form(request)
        is_from_our_page = request.headers.get("sec-fetch-site", "same-origin") == "same-origin"
        if not is_from_our_page or not hmac.compare_digest(
            digest(form.get("csrf_token", "")), digest(visit.csrf_token)
        ):
            return await self._ask(
                visit, "This page was out of date, or cookies are blocked. Please answer again.", 403
            )
        if form.get("decision") != "allow":
            return self._refuse(visit.authorization, state, OAuthError("access_denied", "The user denied the request."))
        if self.upstream is not None:
            return await self._to_upstream(visit, self.upstream)
        if self.passwords is not None:
            username = form.get("username", "").strip()
            try:
                user = await self.passwords.check(request, username, form.get("password", ""))
            except PasswordRefused as refusal:
                return await self._ask(visit, str(refusal), refusal.status, username)
        assert user is not None
        return await self._allow(visit.authorization, state, user)

    async def _to_upstream(self, visit: _Visit, upstream: Upstream) -> Response:
        upstream_state = secrets.token_hex(32)
        url, kept = await upstream._begin(self._callback_url, upstream_state)
        login = UpstreamLogin(
            id=digest(f"{visit.browser_key} {upstream_state}"),
            expires=time.time() + _UPSTREAM_LIFETIME,
            authorization=visit.authorization,
            state=visit.query.get("state"),
            kept=kept,
        )
        await self.settings.store.add(login)
        return _redirect(url)

    async def _callback(self, request: Request, query: Parameters) -> Response:
        assert self.upstream is not None
        store, scopes, identify = self.settings.store, self.settings.scopes, self.upstream._identify
        login = await store.get(UpstreamLogin, digest(f"{self._browser_key(request)} {required(query, 'state')}"))
        if login is None or not await store.delete(UpstreamLogin, login.id):
            raise OAuthError("invalid_request", "This login has expired, or began in another browser. Connect again.")
        try:
            subject, claims = await self.upstream._finish(self._callback_url, query, login.kept)
            person = Identity(subject, scopes.unless_named, claims)
            user = as_user(identify, await ask(identify, request, person), scopes)
            if user is None:
                raise OAuthError("access_denied", "This account has no access.")
        except OAuthError as error:
            return self._refuse(login.authorization, login.state, error)
        return await self._allow(login.authorization, login.state, user)

    async def _allow(self, authorization: Authorization, state: str | None, user: Identity) -> Response:
        if authorization.client_source == "registered":
            await self.settings.clients.keep(authorization.client_id, owner_of(user))
        code = await self.settings.grants.create(authorization, user)
        return _redirect(self._response_url(authorization.redirect_uri, state, {"code": code}))

    def _refuse(self, authorization: Authorization, state: str | None, error: OAuthError) -> Response:
        return _redirect(self._response_url(authorization.redirect_uri, state, error.fields))

    def _response_url(self, redirect_uri: str, state: str | None, fields: Parameters) -> str:
        return with_query(redirect_uri, {**fields, **({"state": state} if state else {}), "iss": self.settings.issuer})

    def _server_name(self, request: Request) -> str:
        title = getattr(request.app, "title", None)
        return self.name or (title if title and title != "FastAPI" else redirects.destination_of(self.settings.issuer))

    def _browser_key(self, request: Request) -> str | None:
        # Not `request.cookies`, which trims a name. A subdomain could get past the prefix with a no-break space.
        cookies = "; ".join(request.headers.getlist("cookie"))
        found = re.search(rf"(?:^|; ?){self._cookie}=([0-9a-f]{{64}})(?:;|$)", cookies)
        return found[1] if found else None

    @property
    def _callback_url(self) -> str:
        return f"{self.settings.endpoints_url}/callback"

    @property
    def _is_https(self) -> bool:
        return self.settings.issuer.startswith("https:")

    @property
    def _cookie(self) -> str:
        """The prefix keeps other subdomains from setting the cookie. It needs https, which only loopback may lack."""
        return "__Host-mcp_login" if self._is_https else "mcp_login"


def _redirect(url: str) -> Response:
    return RedirectResponse(url, 303)  # With a 307 the browser would post the form, and its password, to the client.
