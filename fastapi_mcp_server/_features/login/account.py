"""The pages that a user logs in to: connected apps, and approving a call for a host that cannot ask."""

from contextlib import suppress
from dataclasses import dataclass

from starlette.responses import Response

from ..._call.identity import Identity
from ..._fastapi import route_contexts
from ..._fastapi.hooks import Hook
from ..._protocol.errors import Rejection
from ..._transport.endpoint import EntryRoute
from ..audit.log import AuditEntry, AuditLog
from . import pages
from .approvals import Approvals
from .browser import Browser, Visit, redirect
from .grants import Grant, by_host
from .settings import Settings


@dataclass(frozen=True)
class AccountEndpoints:
    settings: Settings
    browser: Browser
    approvals: Approvals
    own_page: Hook | None

    async def connections(self, visit: Visit) -> Response:
        if isinstance(user := await self._user_or_login(visit), Response):
            return user
        if visit.decision == "disconnect":
            await self.settings.grants.disconnect(user, visit.form.get("grant", ""))
            return redirect(visit.page)
        grants = by_host(await self.settings.grants.of_user(user))
        calls: dict[str, list[AuditEntry]] = {grant.id: [] for grant in grants}
        with suppress(Rejection):  # An outage of the audit log must not keep a user from disconnecting a host.
            calls = {grant.id: await self._recent_calls(visit, grant) for grant in grants}
        shown = pages.Connections(
            server_name=visit.server_name,
            user=user,
            can_switch=self.browser.can_switch,
            grants=grants,
            scopes=self.settings.scopes.texts,
            calls=calls,
            error=visit.error,
            csrf_token=visit.csrf_token,
        )
        return await pages.render_own(visit.request, self.own_page, "connections", shown, visit.status)

    async def approve(self, visit: Visit) -> Response:
        if isinstance(user := await self._user_or_login(visit), Response):
            return user
        approval = await self.approvals.find(user, visit.query.get("call", ""))
        if approval and visit.decision:
            await self.approvals.decide(approval, visit.decision == "allow")
            return redirect(visit.page)
        status = visit.status if approval else 404
        return pages.render("approval", visit, approval, self.browser.can_switch, visit.error, status=status)

    async def _recent_calls(self, visit: Visit, grant: Grant) -> list[AuditEntry]:
        for context in route_contexts(visit.request.app.routes):
            if isinstance(route := context.original_route, EntryRoute):
                resource = route.server.settings.protected_resource
                for log in route.server.features if resource and resource.resource == self.settings.resource else ():
                    if isinstance(log, AuditLog):
                        return await log.entries(10, subject=grant.subject, partition=grant.partition, host=grant.host)
        return []

    async def _user_or_login(self, visit: Visit) -> Identity | Response:
        browser = self.browser
        visit.identify(user := await browser.logged_in(visit))
        if user is not None:
            return await browser.switch_account(visit) if visit.decision == "switch" else user
        if browser.user is not None:
            return browser.to_login(visit)
        if visit.decision and browser.upstream:
            return await browser.to_provider(visit)
        if visit.decision and (user := await browser.check_password(visit)):
            return await browser.start_session(user, visit.page)
        return pages.render("login", visit, browser.provider, visit.error, status=visit.status)
