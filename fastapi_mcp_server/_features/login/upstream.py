"""Logging a user in at another provider, with Authlib. The provider's tokens are used once and not kept."""

import asyncio
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any, Self

from ..._extras import import_extra
from ..._fastapi.hooks import Hook
from ..._log import logger
from . import redirects
from .messages import OAuthError, Parameters

_TIMEOUT = 10
_KEPT_FOR_CALLBACK = ("code_verifier", "nonce")
_GOOGLE = "https://accounts.google.com"
_ENTRA_FOR_ALL_TENANTS = re.compile(r"(?<=^https://login\.microsoftonline\.com/)(common|organizations)(?=/v2\.0$)")


class Upstream:
    """An OpenID Connect provider at which users log in, for `AuthorizationServer(upstream=...)`.

    ```python
    def account_of(person: Identity, db: Db) -> str | None:
        return db.scalar(select(Link.user_id).where(Link.subject == person.subject))

    Upstream("https://accounts.google.com", client_id=..., client_secret=..., identify=account_of)
    ```

    Args:
        issuer: The provider, exactly as it spells itself in `iss`.
        client_id: Of the one client that you register there.
        client_secret: That client's secret.
        identify: Takes the person as an `Identity` whose subject is `"<issuer>|<sub>"`, with the provider's claims.
            Returns the app's user as an `Identity` or a subject, or None to refuse. It can have dependencies.
        scopes: What to ask the provider for.
    """

    def __init__(
        self,
        issuer: str,
        *,
        client_id: str,
        client_secret: str,
        identify: Callable[..., Any],
        scopes: Sequence[str] = ("openid", "email", "profile"),
    ) -> None:
        if isinstance(scopes, str) or "openid" not in scopes:
            raise ValueError('scopes= takes a list that has "openid".')
        discovery = f"{str(issuer).rstrip('/')}/.well-known/openid-configuration"
        issuer = _ENTRA_FOR_ALL_TENANTS.sub("{tenantid}", str(issuer))
        self._set_up(issuer, client_id, client_secret, identify, scopes, server_metadata_url=discovery)
        self._user_url: str | None = None

    @classmethod
    def github(
        cls, *, client_id: str, client_secret: str, identify: Callable[..., Any], url: str = "https://github.com"
    ) -> Self:
        """GitHub, which has OAuth but no OpenID Connect. `sub` is the account's number, and the claims are its profile.

        `url` is for GitHub Enterprise Server.
        """
        self, url = cls.__new__(cls), url.rstrip("/")
        endpoints = {
            "authorize_url": f"{url}/login/oauth/authorize",
            "access_token_url": f"{url}/login/oauth/access_token",
            "token_endpoint_auth_method": "client_secret_post",
        }
        self._set_up(url, client_id, client_secret, identify, (), **endpoints)
        self._user_url = "https://api.github.com/user" if url == "https://github.com" else f"{url}/api/v3/user"
        return self

    def _set_up(
        self, issuer: str, client_id: str, secret: str, identify: Callable[..., Any], scopes: Sequence[str], **more: str
    ) -> None:
        authlib = import_extra("authlib.integrations.starlette_client", "login", "Upstream")
        if not (issuer.startswith("http") and redirects.is_safe(issuer.replace("{tenantid}", "t"))):
            raise ValueError(f"The upstream provider {issuer!r} must be an https URL, or http on localhost.")
        if not (client_id and secret):
            raise ValueError("Upstream needs a client_id and a client_secret that are not empty.")
        self._issuer = issuer
        self._identify_function = identify
        self._identify = Hook("identify", identify, ("person",))
        # httpx2 would send a request for loopback to HTTP_PROXY, with the secret in plain text.
        options = {"code_challenge_method": "S256", "trust_env": not redirects.is_loopback(issuer), "timeout": _TIMEOUT}
        self._client = authlib.OAuth().register(
            "upstream",
            issuer=issuer,
            client_id=client_id,
            client_secret=secret,
            client_kwargs={**options, "scope": " ".join(scopes) or None},
            **more,
        )

    async def _begin(self, callback: str, state: str, other_account: bool) -> tuple[str, dict[str, str]]:
        """Where to send the browser, and what `_finish` needs."""
        # Every OpenID provider must know `login`. Google and GitHub document only `select_account`.
        prompt = "select_account" if self._user_url or self._issuer == _GOOGLE else "login"
        options = {"prompt": prompt} if other_account else {}
        with self._failures():
            async with asyncio.timeout(_TIMEOUT):
                begun = await self._client.create_authorization_url(callback, state=state, **options)
        return begun["url"], {name: begun[name] for name in _KEPT_FOR_CALLBACK if name in begun}

    async def _finish(self, callback: str, answer: Parameters, kept: Parameters) -> tuple[str, dict[str, Any]]:
        """The person's subject, which is unique across providers, and claims."""
        if answer.get("error") == "access_denied":
            raise OAuthError("access_denied", "The login at the identity provider was canceled or refused.")
        with self._failures():
            if "code" not in answer:
                raise ValueError(f"it answered {answer.get('error')}: {answer.get('error_description')}")
            async with asyncio.timeout(_TIMEOUT):
                claims = await (self._github_claims if self._user_url else self._openid_claims)(callback, answer, kept)
        return f"{self._issuer_of(claims)}|{claims['sub']}", claims

    def _issuer_of(self, claims: Mapping[str, Any]) -> str:
        """Entra's endpoints for all tenants publish a template, which each token fills with its own tenant."""
        return self._issuer.replace("{tenantid}", str(claims.get("tid")))

    def _is_own(self, claims: Mapping[str, Any], iss: str) -> bool:
        return iss == self._issuer_of(claims) or f"https://{iss}" == self._issuer == _GOOGLE

    async def _exchange(self, callback: str, answer: Parameters, kept: Parameters) -> Any:
        return await self._client.fetch_access_token(callback, code=answer["code"], code_verifier=kept["code_verifier"])

    async def _openid_claims(self, callback: str, answer: Parameters, kept: Parameters) -> dict[str, Any]:
        if answer.get("iss", self._issuer) != self._issuer:
            raise ValueError("the answer names another issuer")
        metadata = await self._client.load_server_metadata()
        methods = metadata.get("token_endpoint_auth_methods_supported") or ()
        if "client_secret_post" in methods and "client_secret_basic" not in methods:
            self._client.client_kwargs["token_endpoint_auth_method"] = "client_secret_post"
        token = await self._exchange(callback, answer, kept)
        verified = await self._client.parse_id_token(token, kept["nonce"], {"iss": {"validate": self._is_own}})
        if not verified:
            raise ValueError("it sent no ID token")
        profile = {}
        if "userinfo_endpoint" in metadata:  # Many providers put the email address and the name only there.
            with suppress(OAuthError), self._failures("The UserInfo request"):  # The ID token says who this is.
                async with asyncio.timeout(_TIMEOUT / 3):
                    profile = await self._client.userinfo(token={**token, "userinfo": verified})
        return {**profile, **verified}

    async def _github_claims(self, callback: str, answer: Parameters, kept: Parameters) -> dict[str, Any]:
        response = await self._client.get(self._user_url, token=await self._exchange(callback, answer, kept))
        profile = response.raise_for_status().json()
        return {**profile, "iss": self._issuer, "sub": str(int(profile["id"]))}  # A login name can change hands.

    @contextmanager
    def _failures(self, step: str = "A login") -> Iterator[None]:
        try:
            yield
        except Exception as error:  # Authlib, its JOSE library and httpx2 share no base class.
            logger.error("%s at %s failed: %s %.300r", step, self._issuer, type(error).__name__, str(error))
            raise OAuthError("server_error", "The login at the identity provider failed. Try again.", 502) from None
