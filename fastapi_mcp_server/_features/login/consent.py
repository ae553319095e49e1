"""The authorization endpoint: a host's request is checked, shown to the user, and answered once."""

import asyncio
import re
import secrets
import time
from collections.abc import Iterable
from dataclasses import dataclass

from starlette.responses import Response

from ..._call.identity import Identity
from ..._fastapi.hooks import Hook
from . import pages, redirects
from .browser import Browser, Visit, redirect
from .clients import Client
from .grants import Authorization, new_record
from .messages import OAuthError, Parameters, required, with_query
from .settings import Settings
from .store import Record, digest

_S256_CHALLENGE = re.compile(r"[A-Za-z0-9_-]{43}")
_ANSWER_LIFETIME = 24 * 3600
_DENIED = OAuthError("access_denied", "The user denied the request.")


class Answer(Record):
    """How a request was answered. Its id is the digest of the consent page's URL."""

    kind = "answer_1"
    max_per_owner = 10_000

    salt: str | None = None
    """If it was allowed. With the browser's key, this gives the code."""


@dataclass(frozen=True)
class ConsentEndpoints:
    settings: Settings
    browser: Browser
    own_page: Hook | None

    async def authorize(self, visit: Visit) -> Response:
        clients, query = self.settings.clients, visit.query
        client = await clients.find(required(query, "client_id"))
        has_default = len(client.redirect_uris) == 1 and "redirect_uri" not in query
        uri = client.redirect_uris[0] if has_default else required(query, "redirect_uri")
        clients.check_redirect(client, uri)
        try:
            asked = self._check(query, client, uri)
        except OAuthError as error:
            if clients.trusts_redirect(client, uri):
                return redirect(self._response_url(uri, query.get("state"), error.fields))
            return self._not_connected(visit, uri, query.get("state"), error)
        if answered := await self._answered(visit, visit.page, asked, query.get("state")):
            return answered
        visit.identify(user := await self.browser.logged_in(visit) if self.browser.user else None)
        if self.browser.user and user is None:
            return self.browser.to_login(visit)
        asked.scopes = [scope for scope in asked.scopes if user is None or scope in user.scopes]
        return (visit.decision and await self._decide(visit, asked)) or await self._ask(visit, asked)

    async def callback(self, visit: Visit) -> Response:
        login, user = await self.browser.back_from_provider(visit)
        if login.authorization is None:
            if isinstance(user, OAuthError):
                raise user
            return await self.browser.start_session(user, login.page)
        if isinstance(user, OAuthError):
            return redirect(self._response_url(login.authorization.redirect_uri, login.state, user.fields))
        return await self._allow(visit, login.page or login.id, login.authorization, login.state, user, login.declined)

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
            names_offline_access="offline_access" in query.get("scope", "").split(),
        )

    async def _ask(self, visit: Visit, asked: Authorization) -> Response:
        consent = pages.Consent(
            server_name=visit.server_name,
            client_name=asked.client_name,
            is_configured=asked.client_source == "configured",
            publisher=redirects.destination_of(asked.client_id) if asked.client_source == "document" else None,
            destination=redirects.destination_of(asked.redirect_uri),
            is_local=not asked.redirect_uri.startswith("https:"),
            scopes={scope: self.settings.scopes.texts[scope] for scope in asked.scopes},
            unticked=_unticked(visit.form, asked),
            can_allow=bool(asked.scopes or not self.settings.scopes.default),
            user=visit.user,
            provider=self.browser.provider,
            can_switch=self.browser.can_switch and self.browser.passwords is None,
            asks_password=self.browser.passwords is not None,
            username=visit.username,
            connections_url=f"{self.settings.endpoints_url}/connections",
            error=visit.error,
            csrf_token=visit.csrf_token,
        )
        return await pages.render_own(visit.request, self.own_page, "consent", consent, visit.status)

    async def _decide(self, visit: Visit, asked: Authorization) -> Response | None:
        """None if the form must be shown again."""
        decision, state, browser, settings = visit.decision, visit.query.get("state"), self.browser, self.settings
        if decision == "switch" and browser.user is not None:
            return await browser.switch_account(visit)
        if decision not in ("allow", "switch"):
            denial = Answer(id=digest(visit.page), expires=time.time() + _ANSWER_LIFETIME)
            earlier = not await settings.store.add(denial) and await self._answered(visit, visit.page, asked, state)
            return earlier or redirect(self._response_url(asked.redirect_uri, state, _DENIED.fields))
        unticked = _unticked(visit.form, asked)
        declined = [scope for scope in asked.scopes if f"scope:{scope}" in unticked]
        scopes = [scope for scope in asked.scopes if scope not in declined]
        if declined and not scopes and settings.scopes.default:
            visit.error, visit.status = "Tick at least one permission besides making changes, or choose Deny.", 400
            return None
        allowed = asked.model_copy(update={"scopes": scopes, "read_only": "changes" in unticked})
        if browser.upstream is not None:
            return await browser.to_provider(visit, authorization=allowed, state=state, declined=declined)
        user = visit.user or await browser.check_password(visit)
        return await self._allow(visit, visit.page, allowed, state, user, declined) if user else None

    async def _allow(
        self,
        visit: Visit,
        page: str,
        allowed: Authorization,
        state: str | None,
        user: Identity,
        declined: Iterable[str],
    ) -> Response:
        settings, salt = self.settings, secrets.token_hex(16)
        record = new_record(allowed, user, code := visit.sign(salt))
        admission = await settings.accounts.admit(visit.request, record.as_grant())
        if admission is None or (settings.scopes.default and not admission.scopes):
            lacks = "no access" if admission is None else "none of the permissions that the app asks for"
            error = OAuthError("access_denied", f"This account has {lacks}. Nothing was granted.", 403)
            return self._not_connected(visit, allowed.redirect_uri, state, error)
        if allowed.client_source == "registered":
            await settings.clients.keep(allowed.client_id, record.owner)
        await settings.store.add(record)  # Before the answer, so that no failure leaves an answer without its grant.
        answer = Answer(id=digest(page), owner=record.owner, expires=time.time() + _ANSWER_LIFETIME, salt=salt)
        if not await settings.store.add(answer) and (earlier := await self._answered(visit, page, allowed, state)):
            await settings.grants.revoke(record.id)
            return earlier
        for older in await settings.grants.of_user(user):  # The host must not keep what the user has just declined.
            if older.host == record.host and (record.read_only > older.read_only or set(declined) & set(older.scopes)):
                await settings.grants.revoke(older.id)
        return redirect(self._response_url(allowed.redirect_uri, state, {"code": code}))

    async def _answered(self, visit: Visit, page: str, asked: Authorization, state: str | None) -> Response | None:
        """What to show for a request that has its answer, or None if it has none."""
        if (answer := await self.settings.store.get(Answer, digest(page))) is None:
            return None
        if answer.salt is None:
            error = OAuthError("access_denied", "This request was already denied. To connect, start again in the app.")
            return self._not_connected(visit, asked.redirect_uri, state, error)
        # A second click makes the browser drop the first response, unless it has reached the host, which takes a
        # state only once. So the same browser gets the same code, if the host does not soon come to exchange it.
        code = visit.sign(answer.salt)
        for pause in (0.25, 0.25, 0.5, 0) if visit.form.get("decision") == "allow" else ():
            if (record := await self.settings.grants.by_id(digest(code))) is None or record.family:
                break
            if not pause:
                return redirect(self._response_url(asked.redirect_uri, state, {"code": code}))
            await asyncio.sleep(pause)
        return pages.render("already_allowed", visit.server_name, f"{self.settings.endpoints_url}/connections")

    def _not_connected(self, visit: Visit, uri: str, state: str | None, error: OAuthError) -> Response:
        way_back = self._response_url(uri, state, error.fields), redirects.destination_of(uri)
        return pages.render("failure", visit.server_name, error, *way_back, status=error.status)

    def _response_url(self, redirect_uri: str, state: str | None, fields: Parameters) -> str:
        return with_query(redirect_uri, {**fields, **({"state": state} if state else {}), "iss": self.settings.issuer})


def _unticked(form: Parameters, asked: Authorization) -> frozenset[str]:
    """A browser leaves an unticked box out. So a page says that it has boxes, or else it allows all that it lists."""
    boxes = ["changes", *(f"scope:{scope}" for scope in asked.scopes)] if "has_boxes" in form else []
    return frozenset(boxes).difference(form)
