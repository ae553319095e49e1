"""Who is calling, where they log in, and the keys that seal what they carry."""

from importlib import import_module
from typing import TYPE_CHECKING

from ._call.challenges import ProtectedResource
from ._call.identity import Identity
from ._call.keys import KeyRing, StateProtector
from ._features.auth.introspection import IntrospectionBearer
from ._features.auth.jwt import JwtBearer

__all__ = [
    "AuthorizationServer",
    "Connections",
    "Consent",
    "Grant",
    "Identity",
    "IntrospectionBearer",
    "JwtBearer",
    "KeyRing",
    "ProtectedResource",
    "StateProtector",
    "Upstream",
]

if TYPE_CHECKING:
    from ._features.login import AuthorizationServer, Connections, Consent, Grant, Upstream
else:

    def __getattr__(name: str) -> object:
        """Import the authorization server on first use. Most apps import this module only for `Identity`."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module("._features.login", __package__), name)
