"""The endpoints that a client calls itself: metadata, registration, tokens and revocation."""

import base64
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote_plus

from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from .clients import AUTH_METHODS
from .grants import GrantRecord, invalid_grant
from .messages import OAuthError, Parameters, read_body, read_form, required
from .settings import Settings
from .store import Unavailable

_GRANT_TYPES = ["authorization_code", "refresh_token"]
# These endpoints read no cookie, so a client in any web page may call them.
_HEADERS = {
    "access-control-allow-origin": "*",
    "access-control-allow-headers": "*, authorization",
    "cache-control": "no-store",
}


def json_endpoint(
    handle: Callable[[Request], Awaitable[dict[str, Any]]], status: int = 200
) -> Callable[[Request], Awaitable[Response]]:
    async def endpoint(request: Request) -> Response:
        if request.method == "OPTIONS":
            return Response(status_code=204, headers=_HEADERS)
        try:
            return JSONResponse(await handle(request), status, _HEADERS)
        except OAuthError as error:
            challenge = {"www-authenticate": 'Basic realm="OAuth client"'} if error.status == 401 else {}
            return JSONResponse(error.fields, error.status, _HEADERS | challenge)
        except Unavailable as error:
            fields = {"error": "temporarily_unavailable", "error_description": error.detail}
            return JSONResponse(fields, 503, {**_HEADERS, **(error.headers or {})})

    return endpoint


@dataclass(frozen=True)
class ClientEndpoints:
    settings: Settings

    async def metadata(self, request: Request) -> dict[str, Any]:
        url, clients = self.settings.endpoints_url, self.settings.clients
        return {
            "issuer": self.settings.issuer,
            "authorization_endpoint": f"{url}/authorize",
            "token_endpoint": f"{url}/token",
            "revocation_endpoint": f"{url}/revoke",
            **({"registration_endpoint": f"{url}/register"} if clients.has_registration else {}),
            "scopes_supported": [*self.settings.scopes.texts, "offline_access"],
            "response_types_supported": ["code"],
            "response_modes_supported": ["query"],
            "grant_types_supported": _GRANT_TYPES,
            "code_challenge_methods_supported": ["S256"],
            "token_endpoint_auth_methods_supported": AUTH_METHODS,
            "revocation_endpoint_auth_methods_supported": AUTH_METHODS,
            "authorization_response_iss_parameter_supported": True,
            "client_id_metadata_document_supported": clients.has_documents,
        }

    async def register(self, request: Request) -> dict[str, Any]:
        client = await self.settings.clients.register(await read_body(request))
        return {**client, "grant_types": _GRANT_TYPES, "response_types": ["code"]}

    async def token(self, request: Request) -> dict[str, Any]:
        form, grants = await read_form(request), self.settings.grants
        if required(form, "grant_type") not in _GRANT_TYPES:
            raise OAuthError("unsupported_grant_type", f"The grant_type must be {' or '.join(_GRANT_TYPES)}.")
        client_id = await self._authenticate(request, form)
        self.settings.check_resource(form)
        if form["grant_type"] == "refresh_token":
            token = required(form, "refresh_token")
            record = await self._of_client(await grants.by_refresh_token(token), client_id)
            return await grants.refresh(token, await self._admit(request, record, self._narrowed(record, form)))
        found = await grants.by_code(required(form, "code"), required(form, "code_verifier"))
        record = await self._of_client(found, client_id)
        if form.get("redirect_uri", record.redirect_uri) != record.redirect_uri:
            raise OAuthError("invalid_grant", "The redirect_uri is not that of the authorization request.")
        return await grants.exchange(record.id, await self._admit(request, record, record.scopes))

    async def revoke(self, request: Request) -> dict[str, Any]:
        """Either type of token ends the whole grant. RFC 7009 answers an unknown token with success."""
        form, grants = await read_form(request), self.settings.grants
        client_id, token = await self._authenticate(request, form), required(form, "token")
        found = await grants.by_access_token(token)
        if record := found[0] if found else await grants.by_refresh_token(token):
            if record.client_id != client_id:
                raise invalid_grant()
            await grants.revoke(record.id)
        return {}

    async def _authenticate(self, request: Request, form: Parameters) -> str:
        """The client's id."""
        client_id, secret = form.get("client_id"), form.get("client_secret")
        scheme, _, encoded = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "basic":
            try:
                basic_id, basic_secret = map(unquote_plus, base64.b64decode(encoded).decode().split(":", 1))
            except ValueError:
                raise OAuthError("invalid_client", "The Authorization header is malformed.", 401) from None
            if client_id not in (None, basic_id) or secret not in (None, basic_secret):
                raise OAuthError("invalid_request", "The header and the body name different credentials.")
            client_id, secret = basic_id, basic_secret
        if not client_id:
            raise OAuthError("invalid_request", "The parameter client_id is missing.")
        await self.settings.clients.authenticate(client_id, secret)
        return client_id

    async def _of_client(self, record: GrantRecord | None, client_id: str) -> GrantRecord:
        """A grant needs nothing of its client's registration or document, so a refresh outlasts both."""
        clients = self.settings.clients
        is_own = record is not None and record.client_id == client_id
        if record and is_own and clients.still_accepts(client_id, record.client_source, record.redirect_uri):
            return record
        if not await clients.is_known(client_id):  # On this error, a host registers again.
            raise OAuthError("invalid_client", "The client is not registered.", 401)
        raise invalid_grant()

    def _narrowed(self, record: GrantRecord, form: Parameters) -> list[str]:
        """Hosts repeat the scopes that they first asked for, which can be more than were granted."""
        requested = self.settings.scopes.named_in(form)
        if requested and record.scopes and requested.isdisjoint(record.scopes):
            raise OAuthError("invalid_scope", "The grant has none of these scopes. Log in again to add a scope.")
        offered = self.settings.scopes.texts
        return [scope for scope in record.scopes if scope in offered and scope in (requested or offered)]

    async def _admit(self, request: Request, record: GrantRecord, scopes: list[str]) -> frozenset[str]:
        if (admission := await self.settings.accounts.admit(request, record.as_grant(scopes))) is None:
            raise OAuthError("invalid_grant", "The account no longer has access.")
        return admission.scopes
