"""How a host learns where to log in: RFC 9728 metadata and RFC 6750 challenges."""

import re
from collections.abc import Collection, Sequence
from dataclasses import KW_ONLY, dataclass
from urllib.parse import unquote, urlsplit

_WELL_KNOWN = "/.well-known/oauth-protected-resource"
_NOT_QUOTABLE = re.compile(r"[^\x20\x21\x23-\x5b\x5d-\x7e]")
_WORD = re.compile(r"[\x21\x23-\x5b\x5d-\x7e]+")  # What a scope or a URL can be, inside a challenge's quotes.
_LIST_ITEM = re.compile(r'(?:[^,"]|"(?:[^"\\]|\\.)*")+')
_PARAMETER = re.compile(r"([\w-]+)\s*=\s*(.*)")


@dataclass(frozen=True)
class ProtectedResource:
    """Tells hosts where to get a token for this server. `JwtBearer` makes its own.

    ```python
    McpRouter(auth=who, protected_resource=ProtectedResource("https://api.example.com/mcp", [issuer]))
    ```
    """

    resource: str
    """The endpoint's public URL. It is published exactly as given."""
    authorization_servers: Sequence[str]
    """Issuers, exactly as they name themselves."""
    _: KW_ONLY
    scopes: Sequence[str] = ()
    """What a host should ask for at its first login. Leave out `offline_access`, which is the host's own affair."""
    name: str | None = None

    def __post_init__(self) -> None:
        if isinstance(self.authorization_servers, str) or isinstance(self.scopes, str):
            raise TypeError("`authorization_servers` and `scopes` take lists.")
        if not self.authorization_servers:
            raise ValueError("A protected resource needs at least one authorization server.")
        for url in (self.resource, *self.authorization_servers):
            parts = urlsplit(url) if isinstance(url, str) and _WORD.fullmatch(url) else None
            if not parts or parts.scheme not in ("http", "https") or not parts.hostname or "#" in url or "?" in url:
                raise ValueError(f"{url!r} must be a string with an http(s) URL, and no query or fragment.")
            if "@" in parts.netloc:
                raise ValueError(f"The URL of {parts.hostname} is published, so it must hold no user or password.")
        for scope in self.scopes:
            if not isinstance(scope, str) or not _WORD.fullmatch(scope):
                raise ValueError(f"{scope!r} is not a scope: one word of ASCII, without quotes or backslashes.")

    @property
    def metadata_path(self) -> str:
        """Where the metadata is served, from the origin's root. Like a route's path, it is not escaped."""
        return unquote(urlsplit(self.metadata_url).path)

    @property
    def metadata_url(self) -> str:
        """The URL that challenges point to."""
        parts = urlsplit(self.resource)
        return f"{parts.scheme}://{parts.netloc}{_WELL_KNOWN}{'' if parts.path == '/' else parts.path}"


def challenge(
    resource: ProtectedResource | None,
    *,
    error: str | None = None,
    description: str | None = None,
    scopes: Collection[str] = (),
    base: str = "Bearer",
) -> str:
    """A `WWW-Authenticate` value. It only adds to `base`, and leaves schemes other than Bearer alone."""
    challenges = _challenges(base)
    parameters = next((items for scheme, items in challenges if scheme.lower() == "bearer"), None)
    if parameters is None:
        return base
    given = {match[1].lower(): match for item in parameters if (match := _PARAMETER.fullmatch(item))}
    if scope := given.get("scope"):
        merged = " ".join(dict.fromkeys([*scope[2].strip('"').split(), *scopes]))
        parameters[parameters.index(scope[0])] = _parameter("scope", merged)
    added = {
        "error": error,
        "error_description": description,
        "scope": " ".join(scopes),
        "resource_metadata": resource.metadata_url if resource else None,
    }
    parameters += [_parameter(name, value) for name, value in added.items() if value and name not in given]
    return ", ".join(f"{scheme} {', '.join(items)}".rstrip() for scheme, items in challenges)


def _parameter(name: str, value: str) -> str:
    return f'{name}="{_NOT_QUOTABLE.sub("?", value)}"'


def _challenges(header: str) -> list[tuple[str, list[str]]]:
    """Each scheme with its parameters. Commas separate both, and may also be inside quotes."""
    challenges: list[tuple[str, list[str]]] = []
    for item in filter(None, map(str.strip, _LIST_ITEM.findall(header))):
        if challenges and _PARAMETER.fullmatch(item):
            challenges[-1][1].append(item)
        else:
            scheme, _, first = item.partition(" ")
            challenges.append((scheme, [first.strip()] if first else []))
    return challenges
