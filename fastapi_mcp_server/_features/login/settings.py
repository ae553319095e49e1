"""What the endpoints of one authorization server share."""

from dataclasses import dataclass

from ..auth.claims import canonical
from .accounts import Accounts
from .clients import Clients
from .grants import Grants
from .messages import OAuthError, Parameters
from .scopes import Scopes
from .store import Store


@dataclass(frozen=True)
class Settings:
    issuer: str
    resource: str
    endpoints_url: str
    """The public URL that the endpoints' names are added to."""
    scopes: Scopes
    store: Store
    clients: Clients
    grants: Grants
    accounts: Accounts

    def check_resource(self, parameters: Parameters) -> None:
        """A request that names no resource means the only one. Hosts add a final slash, or keep a query."""
        named = parameters.get("resource", self.resource).split(" ")
        if {canonical(url.partition("?")[0]).rstrip("/") for url in named} != {canonical(self.resource).rstrip("/")}:
            raise OAuthError("invalid_target", f"This server issues tokens only for {self.resource}.")
