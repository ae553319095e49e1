"""The scopes of an authorization server: which exist, which a request asks for, and which a user has."""

from collections.abc import Mapping, Sequence

from .messages import OAuthError, Parameters

# Hosts and OpenID libraries add these to a request, whatever the server offers.
_ADDED_BY_HOSTS = frozenset({"offline_access", "openid", "profile", "email", "address", "phone", "claudeai"})


class Scopes:
    def __init__(self, texts: Mapping[str, str], default: Sequence[str] | None, common: Sequence[str] | None) -> None:
        if not isinstance(texts, Mapping) or not all(isinstance(text, str) and text for text in texts.values()):
            raise TypeError('scopes= takes each scope with its description, as in {"notes:read": "Read your notes"}.')
        if "offline_access" in texts:
            raise ValueError("Leave offline_access out of scopes=. Every grant has a refresh token.")
        for setting, given in (("default_scopes", default), ("common_scopes", common)):
            if unknown := set(given or ()).difference(texts):
                raise ValueError(f"{setting}= has {min(unknown)!r}, which is not in scopes=.")
        self.texts = dict(texts)
        self.default = list(texts if default is None else default)
        self.common = frozenset(common or ())
        """What every user has."""
        self.unless_named = frozenset(texts) if common is None and len(texts) == 1 else self.common
        """What a user has whose scopes the app does not name."""
        self._says_who_has_them = common is not None or len(texts) <= 1

    def of_plain_id(self, setting: str) -> frozenset[str]:
        """The scopes of a user whom the function `setting` names by a subject alone."""
        if not self._says_who_has_them:
            raise TypeError(
                f"{setting}= names a user by a plain id, which does not say which of scopes= the user has. Return "
                f"Identity(id, scopes=...), or list those that every user has: common_scopes={list(self.texts)[:1]}."
            )
        return self.unless_named

    def named_in(self, parameters: Parameters) -> set[str]:
        """The scopes that a request names, less those that hosts add of themselves."""
        return set(parameters.get("scope", "").split()) - _ADDED_BY_HOSTS.difference(self.texts)

    def asked_for(self, query: Parameters) -> list[str]:
        """What an authorization request asks for."""
        named = self.named_in(query)
        if not named.issubset(self.texts):
            offered = " ".join(self.texts) or "none"
            raise OAuthError("invalid_scope", f"The app asked for an unknown scope. This server has: {offered}.")
        return [scope for scope in self.texts if scope in named] or self.default
