"""An OAuth authorization server inside the app, for the accounts that the app already has."""

from .grants import Grant
from .pages import Connections, Consent
from .server import AuthorizationServer
from .upstream import Upstream

__all__ = ["AuthorizationServer", "Connections", "Consent", "Grant", "Upstream"]
