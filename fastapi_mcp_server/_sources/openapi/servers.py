"""Where a document's operations are sent. Credentials go only to origins that the application has named or accepted."""

import re
from collections.abc import Mapping, Sequence
from urllib.parse import urljoin, urlsplit

from ..._protocol.codec import JsonObject
from .document import Document

OtherServers = Sequence[str] | Mapping[str, str]


def check_url(url: str, keyword: str = "base_url=") -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or re.search(r"[?#{\s]", url):
        raise ValueError(f"{keyword} must begin with http:// or https://, and hold no query or variable")
    return url.rstrip("/")


class Servers:
    def __init__(self, base_url: str | None, others: OtherServers, *, has_credentials: bool) -> None:
        if isinstance(others, str):
            raise TypeError("servers= takes a list of URLs, or a dict from the document's URLs to those to use")
        pairs = others.items() if isinstance(others, Mapping) else zip(others, others, strict=True)
        self._others = {written.rstrip("/"): check_url(url, "Each of servers=") for written, url in pairs}
        self._base = check_url(base_url) if base_url else ""
        self._is_free = not (has_credentials or base_url)

    def main(self, document: Document, fetched_from: str | None) -> str:
        """A fetched document cannot choose another host, because that host would get the credentials."""
        if self._base:
            return self._base
        named = next(iter(document.server_urls(document.root)), None)
        url = urljoin(fetched_from, named or "/") if fetched_from else named
        if not url or "://" not in url or (fetched_from and urlsplit(url)[:2] != urlsplit(fetched_from)[:2]):
            raise ValueError(f"pass base_url=, because its `servers` {f'has {named!r}' if named else 'is empty'}")
        return check_url(url)

    def of(self, document: Document, fetched_from: str | None, path_item: JsonObject, spec: JsonObject) -> str:
        """The server of one operation."""
        base = self.main(document, fetched_from)
        if not (own := [url.rstrip("/") for url in document.server_urls(spec) or document.server_urls(path_item)]):
            return base
        roots = [url.rstrip("/") for url in document.server_urls(document.root)]
        moves = {**dict.fromkeys([base, *roots], base), **self._others}
        for root in roots or [""]:  # Another path on the same host moves with `base_url=`, as `/v2` does with `/v1`.
            if base.endswith(path := urlsplit(root).path):
                moves = dict.fromkeys([root.removesuffix(path), ""], base.removesuffix(path)) | moves
        for origin in ("", "://".join(urlsplit(base)[:2])):
            moves.setdefault(origin, "://".join(urlsplit(base)[:2]))
        for url in own:
            for start in sorted(moves, key=len, reverse=True):
                if f"{url}/".startswith(f"{start}/") and not re.search(r"//|\.\.", rest := url.removeprefix(start)):
                    return check_url(moves[start] + rest, "its server")
        if (self._is_free and fetched_from is None) or "//" not in own[0]:
            return check_url(own[0], "its server")
        raise ValueError(f"it is on another server. To send requests and credentials there, pass servers=[{own[0]!r}]")
