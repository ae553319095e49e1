"""The consent page and the error page. Neither has a script, or loads anything."""

import base64
import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from html import escape
from importlib.resources import files

from starlette.responses import HTMLResponse, Response

from ..._call.identity import Identity

# No `form-action`: Chrome applies it to the redirect after the form, and would block the way back to the client.
_POLICY = "frame-ancestors 'none'; base-uri 'none'"


@dataclass(frozen=True, kw_only=True)
class Consent:
    """What a consent page shows. An `AuthorizationServer` passes it to `consent_page=`. Escape every value.

    The page needs a `<form method="post">` without an `action`. It sends `csrf_token`, and `decision` as `allow` or
    `deny`; with `asks_password`, also `username` and `password`.
    """

    server_name: str
    client_name: str
    """Unless `is_configured`, the client chose this name itself, and anyone can choose any."""
    is_configured: bool
    publisher: str | None
    """The host that serves the client's metadata document, if it has one."""
    destination: str
    """The host, or the app's scheme, that receives the login. The page must show it."""
    is_local: bool
    """Whether the destination is a program on the user's device, which cannot prove who made it."""
    scopes: Mapping[str, str]
    """What is asked for, with the app's description of each."""
    user: Identity | None
    """With `user=`, who is logged in."""
    asks_password: bool
    username: str
    """What was typed before an `error`."""
    error: str | None
    csrf_token: str


def protect(response: Response) -> Response:
    """Keep a page out of frames and caches, and its URL from other sites."""
    response.headers.append("content-security-policy", _POLICY)
    # With `no-referrer`, browsers would send the form with `Origin: null`.
    response.headers.update({"x-frame-options": "DENY", "cache-control": "no-store", "referrer-policy": "same-origin"})
    return response


def consent_page(consent: Consent) -> Response:
    client, server = f"<bdi>{escape(consent.client_name)}</bdi>", escape(consent.server_name)
    scopes = "".join(f"<li>{escape(text)}</li>" for text in consent.scopes.values())
    facts = {
        "Logged in as": consent.user and _display_name(consent.user),
        "Published by": consent.publisher,
        "Sends you to": consent.destination,
    }
    rows = "".join(f"<div><dt>{name}</dt><dd>{escape(value)}</dd></div>" for name, value in facts.items() if value)
    error = f'<p class="error" role="alert">{escape(consent.error)}</p>' if consent.error else ""
    fields = f"""
<label>User name or email <input name="username" value="{escape(consent.username)}" required
  autocomplete="username" autocapitalize="none" spellcheck="false"></label>
<label>Password for {server} <input name="password" type="password" required
  autocomplete="current-password"></label>"""
    body = f"""
<h1>Allow {client} to use your {server} account?</h1>
<h2>It will be able to</h2>
<ul>{scopes or f"<li>Use {server} in your name</li>"}</ul>
<dl>{rows}</dl>
<p class="caution">{_caution(consent)}</p>
<form method="post">{error}{fields if consent.asks_password else ""}
<input type="hidden" name="csrf_token" value="{escape(consent.csrf_token)}">
<div class="buttons">
<button name="decision" value="allow" class="primary">Allow</button>
<button name="decision" value="deny" formnovalidate>Deny</button>
</div>
</form>"""
    return _page(consent.server_name, "Allow access?", body, 200)


def error_page(server_name: str, message: str, status: int, way_back: tuple[str, str] | None = None) -> Response:
    """`way_back` is a link's URL and the destination that it shows."""
    link = f'<p><a href="{escape(way_back[0])}">Return to {escape(way_back[1])}</a></p>' if way_back else ""
    body = f'<h1>The app could not be connected</h1><p role="alert">{escape(message)}</p>{link}'
    return _page(server_name, "Not connected", body, status)


def _display_name(user: Identity) -> str:
    return str(user.claims.get("name") or user.claims.get("email") or user.subject)


def _caution(consent: Consent) -> str:
    if consent.is_local:
        return "Access goes to a program on this device. Allow it only if you have just asked that program to connect."
    if consent.is_configured:
        return "Allow it only if you have just asked this app to connect."
    return (
        f"{escape(consent.server_name)} has not checked this app or its name. Allow it only if you have just asked it "
        f"to connect, and you trust <strong>{escape(consent.destination)}</strong>."
    )


def _page(server_name: str, title: str, body: str, status: int) -> Response:
    style, style_hash = _style()
    html = f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title} · {escape(server_name)}</title>
<style>{style}</style>
<header>{escape(server_name)}</header>
<main>{body}</main>
</html>"""
    return HTMLResponse(html, status, {"content-security-policy": f"default-src 'none'; style-src '{style_hash}'"})


@cache
def _style() -> tuple[str, str]:
    style = (files(__package__) / "pages.css").read_text("utf-8")
    return style, f"sha256-{base64.b64encode(hashlib.sha256(style.encode()).digest()).decode()}"
