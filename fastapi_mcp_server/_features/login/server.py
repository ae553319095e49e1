"""`AuthorizationServer`: settings and routes."""

import inspect
import re
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import Any
from urllib.parse import unquote, urlsplit

from fastapi import APIRouter
from starlette.routing import Route

from ..._call.challenges import ProtectedResource
from ..._call.identity import Identity
from ..._fastapi import APIRoute, RootRouter, add_root_route, route_contexts
from ..._fastapi.hooks import Hook
from ..._settings import expect, expect_number
from ..._transport.endpoint import EntryRoute
from ..auth.bearer import Bearer
from . import pages, redirects
from .account import AccountEndpoints
from .accounts import Accounts
from .approvals import Approvals
from .bearer import LoginBearer
from .browser import Browser, Session
from .clients import Clients
from .consent import ConsentEndpoints
from .documents import Documents
from .endpoints import ClientEndpoints, json_endpoint
from .grants import Grant, GrantRecord, Grants, Lifetimes, by_host, owner_of
from .passwords import Passwords
from .scopes import Scopes
from .settings import Settings
from .store import Store
from .upstream import Upstream

_DAY = 24 * 3600
_UNCHECKED_LIFETIME = 7 * _DAY  # How long a deleted user keeps access where the app cannot be asked about users.


class _OpenRoute(APIRoute):
    """Skips the dependencies of the app and the include: whoever comes here has no credentials yet."""

    def get_route_handler(self) -> Callable[..., Any]:
        return self.endpoint


class AuthorizationServer(RootRouter):
    """An `APIRouter` with the OAuth endpoints through which hosts log the app's own users in.

    ```python
    login = AuthorizationServer(resource="https://api.example.com/mcp", user=browser_user, store="sqlite:///logins.db")
    mcp = McpRouter(auth=login.bearer)
    app.include_router(login)
    app.include_router(mcp)
    ```

    Give one of `user`, `password` and `upstream`. Every function here can be `def` or `async def`, and can have
    dependencies after its own parameters. A function names a user with an `Identity`, which limits the scopes that the
    user can grant, or with a subject string. None refuses.

    Args:
        resource: The MCP endpoint's public URL, exactly as hosts are given it.
        store: Where logins are kept: `"sqlite:///logins.db"` or `"postgresql://…"`. Default: the router's `backend`.
        user: A dependency that names the user who is logged in at the browser.
        login_url: Where to send a browser for which `user` gives None or a 401, such as `"/login?next={next}"`.
        logout_url: Where to send a user who wants another account. It may have `{next}`. Default: `login_url`.
        password: A function of a user name and a password, which the consent page asks for.
        upstream: A provider at which users log in after they consent.
        scopes: Every scope that can be granted, with the words that the consent page shows for it.
        default_scopes: What a host should ask for at its first login. Default: all of `scopes`.
        common_scopes: The scopes that every user has. With several scopes, a subject string needs this.
        recheck: A function of a `Grant` that names its user as the user is now. Runs at each request and refresh.
        credential: A function of a `Grant` that returns the app's own bearer token, or a mapping of headers, or None to
            refuse. Dependencies and exposed routes see the result in place of the host's token.
        name: The app's name on the pages. Default: its title.
        consent_page: A function of a `Consent` that returns HTML or a `Response`, in place of the built-in page.
        connections_page: The same for the page of connected apps, as a function of a `Connections`.
        clients: Clients that you trust, each with `client_id`, `client_name`, `redirect_uris` and, if it is
            confidential, `client_secret`.
        registration: Let clients register themselves.
        client_documents: Let a client be named by the URL of its metadata document.
        document_proxy: A proxy for fetching those documents. It, and not this server, must refuse private addresses.
        allowed_redirects: If given, the only redirect URIs that clients outside `clients` may use. One that ends in
            `/*` allows all below it.
        issuer: The public URL at which this router is included. Default: the origin of `resource`.
        path: What the endpoints' paths begin with, below `issuer`.
        token_lifetime: Seconds for which an access token works.
        refresh_lifetime: Seconds without a refresh after which a grant ends.
        refresh_grace: Seconds for which a refresh token still works after it was replaced.
        grant_lifetime: Seconds after which a user must log in again in any case. Default: a year. Without `recheck`
            or `credential`, it is a week at most.
    """

    def __init__(
        self,
        *,
        resource: str,
        store: str | None = None,
        user: Callable[..., Any] | None = None,
        login_url: str | None = None,
        logout_url: str | None = None,
        password: Callable[..., Any] | None = None,
        upstream: Upstream | None = None,
        scopes: Mapping[str, str] | None = None,
        default_scopes: Sequence[str] | None = None,
        common_scopes: Sequence[str] | None = None,
        recheck: Callable[..., Any] | None = None,
        credential: Callable[..., Any] | None = None,
        name: str | None = None,
        consent_page: Callable[..., Any] | None = None,
        connections_page: Callable[..., Any] | None = None,
        clients: Sequence[Mapping[str, Any]] = (),
        registration: bool = True,
        client_documents: bool = True,
        document_proxy: str | None = None,
        allowed_redirects: Sequence[str] | None = None,
        issuer: str | None = None,
        path: str = "/oauth",
        token_lifetime: float = 3600,
        refresh_lifetime: float = 30 * _DAY,
        refresh_grace: float = 60,
        grant_lifetime: float | None = None,
    ) -> None:
        super().__init__(lifespan=self._lifespan)
        expect(str, resource=resource, issuer=issuer, path=path, name=name, login_url=login_url, logout_url=logout_url)
        expect(list, default_scopes=default_scopes, common_scopes=common_scopes)
        expect(list, clients=clients, allowed_redirects=allowed_redirects)
        expect(bool, registration=registration, client_documents=client_documents)
        expect(Upstream, upstream=upstream)
        if [user, password, upstream].count(None) != 2:
            raise TypeError("Give exactly one of user=, password= and upstream=, which says who is at the browser.")
        if login_url is not None and (user is None or "{next}" not in login_url):
            raise ValueError('login_url= goes with user=, and needs {next} for the way back: "/login?next={next}".')
        if path and (not path.startswith("/") or path.endswith("/")):
            raise ValueError(f"path={path!r} must be empty, or begin with '/' and not end with it.")
        issuer = _check_urls(resource, issuer)
        offered = Scopes(scopes or {}, default_scopes, common_scopes)
        ProtectedResource(resource, [issuer], scopes=list(offered.texts))  # Raises for a malformed URL or scope.
        identify = upstream._identify_function if upstream else None
        for setting, function in (("user", user), ("password", password), ("identify", identify)):
            if _returns_plain_id(function):
                offered.of_plain_id(setting)  # Raises now, and not at the first login.
        accounts = Accounts(_hook("recheck", recheck, "grant"), _hook("credential", credential, "grant"), offered)
        lifetimes = _check_lifetimes(token_lifetime, refresh_lifetime, refresh_grace, grant_lifetime, accounts)
        pages.templates()  # Raises now without the extra, and not at the first login.
        records = Store(store, resource)
        documents = Documents(document_proxy) if client_documents else None
        self._settings = settings = Settings(
            issuer=issuer,
            resource=resource,
            endpoints_url=issuer.rstrip("/") + path,
            scopes=offered,
            store=records,
            clients=Clients(records, clients, registration, documents, allowed_redirects),
            grants=Grants(records, lifetimes),
            accounts=accounts,
        )
        approvals = Approvals(records, f"{settings.endpoints_url}/approve")
        self.bearer: Bearer = LoginBearer(settings, approvals)
        """The dependency that checks this server's access tokens, for `McpRouter(auth=...)` and for REST routes."""
        self.bearer._adopt_backend = records.adopt

        check_password = _hook("password", password, "username", "password")
        browser = Browser(
            settings,
            name=name,
            user=_hook("user", user),
            login_url=login_url,
            logout_url=logout_url,
            passwords=Passwords(check_password, records, offered) if check_password else None,
            upstream=upstream,
        )
        consent = ConsentEndpoints(settings, browser, _hook("consent_page", consent_page, "consent"))
        account = AccountEndpoints(settings, browser, approvals, _hook("connections_page", connections_page, "shown"))
        endpoints = ClientEndpoints(settings)

        def route(name: str, endpoint: Callable[..., Any], *methods: str) -> None:
            names: dict[str, Any] = dict.fromkeys(("name", "operation_id"), f"mcp_login_{name}")
            self.routes.append(
                _OpenRoute(f"{path}/{name}", endpoint, methods=list(methods), include_in_schema=False, **names)
            )

        for step in (consent.authorize, account.connections, account.approve):
            route(step.__name__, browser.endpoint(step.__name__, step), "GET", "POST")
        if upstream is not None:
            route("callback", browser.endpoint("callback", consent.callback), "GET")
        route("token", json_endpoint(endpoints.token), "POST", "OPTIONS")
        route("revoke", json_endpoint(endpoints.revoke), "POST", "OPTIONS")
        if registration:
            route("register", json_endpoint(endpoints.register, 201), "POST", "OPTIONS")
        well_known = f"/.well-known/oauth-authorization-server{_path_of(issuer)}"
        self._root_route = Route(well_known, json_endpoint(endpoints.metadata), methods=["GET", "OPTIONS"])
        self.routes.append(self._root_route)
        self.metadata_router = APIRouter(routes=[self._root_route])
        """Serves the OAuth metadata. This router does too; include this one in the outermost app where this router
        is in a mounted app."""

    @asynccontextmanager
    async def _lifespan(self, app: Any) -> AsyncIterator[None]:
        assert self._root_route is not None
        add_root_route(app, self._root_route)
        contexts = list(route_contexts(app.routes))
        for own in (route for route in self.routes if isinstance(route, _OpenRoute)):
            published = self._settings.issuer.rstrip("/") + own.path
            served = [str(each.path) for each in contexts if each.endpoint is own.endpoint]
            if served and not any(_path_of(published).endswith(path) for path in served):
                raise RuntimeError(
                    f"The AuthorizationServer is served at {served[0]}, but would send hosts to {published}. "
                    "Set issuer= to the public URL of the prefix that it is included under."
                )
            for path in served:
                copy = Route(path, own.endpoint, methods=own.methods, include_in_schema=False)
                add_root_route(app, copy, only_if_hidden=True)
        for each in contexts:  # For a router whose `auth` only depends on the bearer.
            if isinstance(each.original_route, EntryRoute):
                self._settings.store.adopt(each.original_route.server.bus)
        self._settings.store.check()
        try:
            yield
        finally:
            await self._settings.store.close()

    async def grants(self, user: Identity | str) -> list[Grant]:
        """A user's grants, one for each host, newest first. If your users have a `partition`, pass an `Identity`."""
        return by_host(await self._settings.grants.of_user(_identity(user)))

    async def all_grants(self) -> list[Grant]:
        """The grants of all users, for an operator."""
        return by_host(await self._settings.store.all(GrantRecord))

    async def revoke(self, user: Identity | str, grant_id: str) -> bool:
        """Disconnect the host that has one of a user's grants. False if this user has no such grant."""
        return await self._settings.grants.disconnect(_identity(user), grant_id)

    async def revoke_all(self, user: Identity | str) -> int:
        """End all of a user's logins, as after a change of password. Returns how many there were."""
        store, owner = self._settings.store, owner_of(_identity(user))
        for session in await store.owned_by(Session, owner):
            await store.delete(Session, session.id)
        return sum([await store.delete(GrantRecord, each.id) for each in await store.owned_by(GrantRecord, owner)])


def _identity(user: Identity | str) -> Identity:
    return user if isinstance(user, Identity) else Identity(user)


def _hook(setting: str, function: Callable[..., Any] | None, *arguments: str) -> Hook | None:
    return None if function is None else Hook(setting, function, arguments)


def _path_of(url: str) -> str:
    return unquote(urlsplit(url).path).rstrip("/")


def _check_urls(resource: str, issuer: str | None) -> str:
    """Returns the issuer."""
    parts = urlsplit(resource)
    issuer = issuer or f"{parts.scheme}://{parts.netloc}"
    for setting, url in (("resource", resource), ("issuer", issuer)):
        if not url.startswith("https://") and not redirects.is_loopback(url):
            raise ValueError(f"{setting}= must be an https URL, or http on localhost: passwords and tokens go there.")
    return issuer


def _returns_plain_id(function: Callable[..., Any] | None) -> bool:
    """Whether a function's return annotation, evaluated or not, has `str`."""
    return callable(function) and bool(re.search(r"\bstr\b", str(inspect.signature(function).return_annotation)))


def _check_lifetimes(token: float, refresh: float, grace: float, grant: float | None, accounts: Accounts) -> Lifetimes:
    if grant is None:
        grant = 365 * _DAY if accounts.has_hooks else _UNCHECKED_LIFETIME
    for name, value in (("token", token), ("refresh", refresh), ("grant", grant)):
        expect_number(f"{name}_lifetime=", value)
    expect_number("refresh_grace=", grace, or_zero=True)
    if refresh <= token:
        raise ValueError("refresh_lifetime= must be longer than token_lifetime=, or no token could be refreshed.")
    if grant > _UNCHECKED_LIFETIME and not accounts.has_hooks:
        raise ValueError(
            "A grant_lifetime= of more than a week needs recheck= or credential=, or a deleted user would keep access "
            "that long. Add recheck=, a function of a Grant that returns the user's id, or None for a user who is gone."
        )
    return Lifetimes(token, refresh, grace, grant)
