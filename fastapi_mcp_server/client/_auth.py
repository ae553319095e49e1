"""Adapts tokens and OAuth logins to `httpx2.Auth`."""

import os
from collections.abc import Awaitable, Callable, Mapping
from contextlib import nullcontext
from functools import partial
from typing import TypeAlias

import httpx2
from mcp.client.oauth import (
    BearerAuth,
    Challenge,
    FileOAuthStore,
    InMemoryOAuthStore,
    OAuthApp,
    OAuthStore,
    ServerSettings,
    UserAuth,
    authorize_in_browser,
)

from ._handlers import invoke
from ._operation import current

Token: TypeAlias = str | Callable[[], str | Awaitable[str | None] | None]


class OAuth:
    """Logs this machine's user in through the browser when a server asks, with discovery and registration.

    One instance serves any number of servers and clients. Concurrent calls share one login or token refresh.

    ```python
    async with McpClient(url, auth=OAuth("Reports", store="~/.config/reports")) as client: ...
    ```

    Args:
        client_name: What the authorization server shows the user.
        store: A directory, in which registrations and tokens are kept in a file of mode 0600, or an `OAuthStore`
            of the official package. By default they are kept in memory.
        open_url: Shows a URL to the user, in place of the system's browser.
        settings: By server URL, for a server that needs a registered client or particular scopes.
    """

    def __init__(
        self,
        client_name: str,
        *,
        store: str | os.PathLike[str] | OAuthStore | None = None,
        open_url: Callable[[str], object] | None = None,
        settings: Mapping[str, ServerSettings] | None = None,
    ) -> None:
        if isinstance(store, str | os.PathLike):
            store = FileOAuthStore(os.fspath(store), encryption_key=None)
        self._open_url = None if open_url is None else partial(invoke, open_url)
        self._app = OAuthApp(
            client_name,
            store=InMemoryOAuthStore() if store is None else store,
            authorization_handler=self._log_in,
            server_settings=settings,
        )

    def for_server(self, url: str) -> UserAuth:
        """One server's login, with `authorize()`, `status()` and `delete_tokens()`."""
        return self._app.auth(url, user_id="local")

    async def _log_in(self, auth: UserAuth, challenge: Challenge | None) -> None:
        operation = current.get()
        with operation.paused() if operation else nullcontext():
            await authorize_in_browser(auth, challenge, open_url=self._open_url)


Auth: TypeAlias = Token | OAuth | httpx2.Auth


def http_auth(auth: Auth | None, url: str) -> httpx2.Auth | None:
    if auth is None or isinstance(auth, httpx2.Auth):
        return auth
    if isinstance(auth, OAuth):
        return auth.for_server(url)
    if isinstance(auth, str):
        return BearerAuth(auth)
    if callable(auth):
        return BearerAuth(partial(invoke, auth))
    raise TypeError("auth= takes a token, a function that returns one, an OAuth or an httpx2.Auth.")
