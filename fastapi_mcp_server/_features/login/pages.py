"""The pages that a user sees, from pages.html. None loads anything, and each works without its script."""

import base64
import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Any

from starlette.requests import Request
from starlette.responses import HTMLResponse, Response

from ..._call.identity import Identity
from ..._extras import import_extra
from ..._fastapi.hooks import Hook
from ..audit.log import AuditEntry
from .grants import Grant

# No `form-action`: Chrome applies it to the redirect after the form, and would block the way back to the client.
_POLICY = "frame-ancestors 'none'; base-uri 'none'"
# A form is sent once, and a double click presses no button of the next page. Back shows a page as it is now, and
# with a GET: for the answer to a POST, such as a wrong password, Chrome would show its own error.
_SCRIPT = """let sent = 0;
onsubmit = event => Date.now() - sent < 3000 ? event.preventDefault() : sent = Date.now();
onclick = event => event.detail < 2 || !event.target.matches("button");
history.replaceState(null, "");
onpageshow = event => event.persisted && location.reload();"""


@dataclass(frozen=True, kw_only=True)
class Consent:
    """What a consent page shows. An `AuthorizationServer` passes it to `consent_page=`. Escape every value.

    The page needs a `<form method="post">` without an `action`. It sends `csrf_token`, and `decision` as `allow` or
    `deny`; with `asks_password`, also `username` and `password`. To give a choice, it sends `has_boxes`, with a
    checkbox named `changes` and one named `scope:<name>` for each scope.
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
    unticked: frozenset[str] = frozenset()
    """The names of the boxes that were unticked before an `error`."""
    can_allow: bool = True
    """False if the user has none of the scopes."""
    user: Identity | None
    """With `user=`, who is logged in."""
    provider: str | None = None
    """With `upstream=`, the host at which the user logs in next."""
    can_switch: bool = False
    """Whether `decision` may be `switch`, for another account. With a `provider`, that also allows."""
    connections_url: str = ""
    asks_password: bool
    username: str
    """What was typed before an `error`."""
    error: str | None
    csrf_token: str


@dataclass(frozen=True, kw_only=True)
class Connections:
    """What the page of connected apps shows. An `AuthorizationServer` passes it to `connections_page=`.

    Escape every value. A `<form method="post">` sends `csrf_token`, and `decision` as `disconnect` with a grant's id
    as `grant`, or as `switch`.
    """

    server_name: str
    user: Identity
    can_switch: bool
    grants: Sequence[Grant]
    scopes: Mapping[str, str]
    """The app's description of each scope."""
    calls: Mapping[str, Sequence[AuditEntry]]
    """The latest calls, by grant id. There are none unless the router has `audit=`."""
    error: str | None
    csrf_token: str


def render(name: str, *values: object, status: int = 200) -> Response:
    macros, policy = templates()
    return HTMLResponse(getattr(macros, name)(*values), status, {"content-security-policy": policy})


async def render_own(request: Request, own: Hook | None, name: str, shown: object, status: int) -> Response:
    """The app's own page if it has one, and otherwise ours."""
    page = await own(request, shown) if own else render(name, shown)
    if not isinstance(page, str | Response):
        raise TypeError(f"{name}_page= must return HTML as a string, or a Response, not {type(page)}.")
    response = HTMLResponse(page) if isinstance(page, str) else page
    response.status_code = response.status_code if status == 200 else status
    return response


def protect(response: Response) -> Response:
    """Keep a page out of frames and caches, and its URL from other sites."""
    response.headers.append("content-security-policy", _POLICY)
    # With `no-referrer`, browsers would send the form with `Origin: null`.
    response.headers.update({"x-frame-options": "DENY", "cache-control": "no-store", "referrer-policy": "same-origin"})
    return response


def name_of(user: Identity) -> str:
    return str(user.claims.get("name") or user.claims.get("email") or user.subject)


@cache
def templates() -> tuple[Any, str]:
    """The macros of pages.html, and the content security policy that allows their style and script."""
    jinja2 = import_extra("jinja2", "login", "AuthorizationServer")
    html, style = ((files(__package__) / f"pages.{kind}").read_text("utf-8") for kind in ("html", "css"))
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    macros = environment.from_string(html, {"style": style, "script": _SCRIPT, "name_of": name_of}).module
    hashes = [base64.b64encode(hashlib.sha256(text.encode()).digest()).decode() for text in (style, _SCRIPT)]
    return macros, "default-src 'none'; style-src 'sha256-{}'; script-src 'sha256-{}'".format(*hashes)
