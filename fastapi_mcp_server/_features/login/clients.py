"""The three kinds of client: configured by the app, described by a document at a URL, and self-registered."""

import hmac
import re
import secrets
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal
from urllib.parse import urlsplit

from pydantic import BaseModel, Field, ValidationError

from . import redirects
from .documents import Documents
from .messages import OAuthError
from .store import Record, Store, digest

Source = Literal["configured", "document", "registered"]
AUTH_METHODS = ["none", "client_secret_basic", "client_secret_post"]

_UNAPPROVED_LIFETIME = 24 * 3600
_APPROVED_LIFETIME = 2 * 365 * 24 * 3600  # Some hosts never register again, so this outlasts any pause in their use.
_MAX_NAME_LENGTH = 80
_MIN_SECRET_LENGTH = 32
_UNSAFE = (
    "A redirect URI must be https, http on localhost, or an app's own scheme, with no login, fragment or dot segment."
)


@dataclass(frozen=True)
class Client:
    id: str
    name: str
    redirect_uris: Sequence[str]
    source: Source
    secret_digest: str | None = field(default=None, repr=False)


class Registration(Record):
    """Its owner is empty until a user approves the client, so anonymous registrations displace only each other."""

    kind = "client"
    max_per_owner = 10_000

    name: str
    redirect_uris: list[str]
    secret_digest: str | None = None


class _Metadata(BaseModel):
    """The fields of RFC 7591 that matter here. Every client gets the code and refresh grants, whatever it lists."""

    client_id: str | None = None
    client_secret: str | None = None
    client_name: str | None = None
    redirect_uris: list[str] = Field(min_length=1, max_length=20)
    token_endpoint_auth_method: str | None = None
    token_endpoint_auth_methods_supported: list[str] | None = None

    @property
    def name(self) -> str:
        """One line, without the invisible characters that could reorder or hide the text around it."""
        visible = "".join(character if character.isprintable() else " " for character in self.client_name or "")
        return " ".join(visible.split())[:_MAX_NAME_LENGTH] or "An unnamed app"


class Clients:
    def __init__(
        self,
        store: Store,
        configured: Sequence[Mapping[str, Any]],
        registration: bool,
        documents: Documents | None,
        allowed_redirects: Sequence[str] | None,
    ) -> None:
        for entry in allowed_redirects or ():
            if not isinstance(entry, str) or not redirects.is_safe(entry) or "*" in entry.removesuffix("/*"):
                raise ValueError(f"allowed_redirects= takes redirect URIs, which may end in /*. {entry!r} is not one.")
        self._store = store
        self.has_registration, self.has_documents = registration, documents is not None
        self._documents = documents
        self._allowed = allowed_redirects
        self._configured = {client.id: client for client in map(_configure, configured)}
        if len(self._configured) < len(configured):
            raise ValueError("Two entries of clients= have the same client_id.")

    async def find(self, client_id: str) -> Client:
        if client := await self._stored(client_id):
            return client
        if self._is_document(client_id):
            return await self._from_document(client_id)
        raise OAuthError("invalid_client", "The client is not registered. Remove the connection and add it again.")

    def check_redirect(self, client: Client, uri: str) -> None:
        if not redirects.is_registered(uri, client.redirect_uris):
            raise OAuthError("invalid_request", "The redirect_uri is not one that the client registered.")
        if client.source != "configured" and not self._is_allowed(uri):
            raise OAuthError("invalid_request", "This server does not allow the client's redirect_uri.")

    def trusts_redirect(self, client: Client, uri: str) -> bool:
        """Whether a browser may be sent to a checked `uri` without a click. Otherwise this is an open redirector."""
        return client.source == "configured" or self._allowed is not None or redirects.is_loopback(uri)

    async def authenticate(self, client_id: str, secret: str | None) -> None:
        """PKCE and rotation protect the tokens of a client that has no secret."""
        client = await self._stored(client_id)
        if client and client.secret_digest and not hmac.compare_digest(client.secret_digest, digest(secret or "")):
            raise OAuthError("invalid_client", "The client's secret is wrong or missing.", 401)

    def still_accepts(self, client_id: str, source: Source, redirect_uri: str) -> bool:
        """Whether today's settings allow the client of an earlier login."""
        is_on = {"configured": False, "document": self.has_documents, "registered": self.has_registration}[source]
        return client_id in self._configured or (is_on and self._is_allowed(redirect_uri))

    async def is_known(self, client_id: str) -> bool:
        """Fetches no document."""
        return self._is_document(client_id) or bool(await self._stored(client_id))

    async def register(self, body: bytes) -> dict[str, Any]:
        """Returns the client's metadata, with a secret if the client asks for one."""
        metadata = _parse(body, "invalid_client_metadata")
        if not all(map(redirects.is_safe, metadata.redirect_uris)):
            raise OAuthError("invalid_redirect_uri", _UNSAFE)
        # A host may register several URIs together and use one. The response tells it which were kept.
        if not (uris := [uri for uri in metadata.redirect_uris if self._is_allowed(uri)]):
            raise OAuthError("invalid_redirect_uri", "This server allows none of the redirect_uris.")
        client_id, method = secrets.token_hex(16), metadata.token_endpoint_auth_method
        secret = secrets.token_hex(32) if method in AUTH_METHODS[1:] else None
        expires = time.time() + _UNAPPROVED_LIFETIME
        record = Registration(id=digest(client_id), expires=expires, name=metadata.name, redirect_uris=uris)
        record.secret_digest = secret and digest(secret)
        await self._store.add(record)
        return {
            "client_id": client_id,
            "client_id_issued_at": int(time.time()),
            "client_name": metadata.name,
            "redirect_uris": uris,
            "token_endpoint_auth_method": method if secret else "none",
            **({"client_secret": secret, "client_secret_expires_at": 0} if secret else {}),
        }

    async def keep(self, client_id: str, owner: str) -> None:
        """A user has approved a registered client. It now counts against the first user who did."""

        def approve(registration: Registration) -> None:
            registration.owner, registration.expires = registration.owner or owner, time.time() + _APPROVED_LIFETIME

        await self._store.update(Registration, digest(client_id), approve)

    async def _stored(self, client_id: str) -> Client | None:
        """A configured or a registered client."""
        if client_id in self._configured or self._is_document(client_id) or not self.has_registration:
            return self._configured.get(client_id)
        found = await self._store.get(Registration, digest(client_id))
        return Client(client_id, found.name, found.redirect_uris, "registered", found.secret_digest) if found else None

    def _is_allowed(self, uri: str) -> bool:
        return self._allowed is None or redirects.is_allowed(uri, self._allowed)

    def _is_document(self, client_id: str) -> bool:
        return self.has_documents and client_id.startswith("https://")

    async def _from_document(self, url: str) -> Client:
        assert self._documents is not None
        if not redirects.is_safe(url) or urlsplit(url).path in ("", "/"):
            raise OAuthError("invalid_client", "A client_id URL needs a path, and no login, fragment or dot segment.")
        return await self._documents.read(url, lambda document: _describe(url, document))


def _parse(document: bytes, code: str) -> _Metadata:
    try:
        return _Metadata.model_validate_json(document.removeprefix(b"\xef\xbb\xbf"))
    except ValidationError as error:
        raise OAuthError(code, f"The client's metadata is not valid: {_first_problem(error)}") from None


def _first_problem(error: ValidationError) -> str:
    location = error.errors()[0]["loc"]
    return f"{location[0]} is missing or malformed." if location else "it is not a JSON object."


def _describe(url: str, document: bytes) -> Client:
    metadata = _parse(document, "invalid_client")
    if metadata.client_id != url or not metadata.client_name:
        raise OAuthError("invalid_client", "The client's document needs a client_name, and its own URL as client_id.")
    methods = [metadata.token_endpoint_auth_method or "none", *(metadata.token_endpoint_auth_methods_supported or ())]
    if "none" not in methods or metadata.client_secret is not None:
        raise OAuthError("invalid_client", "The client's document must allow the authentication method none.")
    return Client(url, metadata.name, metadata.redirect_uris, "document")


def _configure(entry: Mapping[str, Any]) -> Client:
    try:
        metadata = _Metadata.model_validate(entry)
    except ValidationError as error:  # Its own text would quote the secret.
        raise ValueError(f"An entry of clients= is not valid: {_first_problem(error)}") from None
    if not metadata.client_id or not re.fullmatch(r"[\x21-\x7e]+", metadata.client_id) or not metadata.client_name:
        raise ValueError("Each entry of clients= needs a client_id without spaces, and a client_name.")
    if not all(map(redirects.is_safe, metadata.redirect_uris)):
        raise ValueError(f"The client {metadata.client_id!r} in clients= is not valid. {_UNSAFE}")
    secret = metadata.client_secret
    # An unset environment variable must not turn a confidential client into a public one.
    wants_secret = "client_secret" in entry or (metadata.token_endpoint_auth_method or "").startswith("client_secret")
    if wants_secret and len(secret or "") < _MIN_SECRET_LENGTH:
        raise ValueError(f"The client_secret of {metadata.client_id!r} needs {_MIN_SECRET_LENGTH} random characters.")
    return Client(metadata.client_id, metadata.name, metadata.redirect_uris, "configured", secret and digest(secret))
