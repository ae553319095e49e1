"""An app with an authorization server, and a host and a browser that talk to it."""

import base64
import hashlib
import itertools
import re
from typing import Annotated
from urllib.parse import parse_qsl, urlsplit

from fastapi import Cookie, FastAPI, Security

from fastapi_mcp_server import McpContext, McpRouter
from fastapi_mcp_server.auth import AuthorizationServer, Identity

ORIGIN = "https://notes.example"
RESOURCE = f"{ORIGIN}/mcp"
CALLBACK = "https://host.example/callback"
SCOPES = {"read": "Read your notes", "write": "Change your notes"}
USERS = {"ada": ["read", "write"], "bob": ["read"]}
VERIFIER = "v" * 43
CHALLENGE = base64.urlsafe_b64encode(hashlib.sha256(VERIFIER.encode()).digest()).rstrip(b"=").decode()
SECRET = "a secret: 100%+ of thirty-two characters"
_NONCES = itertools.count()
CONFIGURED = {"client_id": "partner", "client_name": "Partner", "redirect_uris": [CALLBACK]}


async def browser_user(user: Annotated[str, Cookie()] = ""):
    return Identity(user, USERS[user]) if user in USERS else None


async def check_password(username: str, password: str):
    return Identity(username, USERS[username]) if username in USERS and password == "right" else None


def build(store, *, router=None, **settings):
    """The app. Its `state` has `login` and `mcp`."""
    way_in = {} if settings.keys() & {"password", "upstream"} else {"user": browser_user}
    login = AuthorizationServer(**{"resource": RESOURCE, "store": store, "scopes": SCOPES, **way_in, **settings})
    mcp = McpRouter(auth=login.bearer, list_unauthorized=True, **(router or {}))
    app = FastAPI(title="Notes")

    @mcp.tool(read_only=True)
    async def whoami(context: McpContext) -> str:
        return " ".join([context.identity.subject, *sorted(context.identity.scopes)])

    @mcp.tool(dependencies=[Security(login.bearer, scopes=["write"])])
    async def write() -> str:
        return "written"

    @app.get("/me")
    async def me(caller: Annotated[Identity, Security(login.bearer)]):
        return {"subject": caller.subject, "scopes": sorted(caller.scopes)}

    app.include_router(login)
    app.include_router(mcp)
    app.state.login, app.state.mcp = login, mcp
    return app


def query_of(url):
    return dict(parse_qsl(urlsplit(url).query))


def answer_of(response):
    """What a redirect tells the client."""
    assert response.status_code == 303, response.text.rpartition("<main>")[2]
    return query_of(response.headers["location"])


def csrf_of(page):
    return re.search(r'name="csrf_token" value="(\w+)"', page.text)[1]


def error_of(response):
    return response.status_code, response.json().get("error")


def bearer(tokens):
    return {"Authorization": f"Bearer {tokens['access_token']}"}


def _given(**fields):
    return {name: value for name, value in fields.items() if value is not None}


class Host:
    """Plays a host, and its user's browser. A parameter that is given as None is left out."""

    def __init__(self, http, resource=RESOURCE, endpoints="/oauth"):
        self.http, self.resource, self.endpoints = http, resource, endpoints
        self.client_id, self.redirect_uri = None, CALLBACK
        self.browse_as("ada")

    def browse_as(self, user):
        self.http.cookies.set("user", user)

    def register(self, **metadata):
        metadata = {"client_name": "Host", "redirect_uris": [self.redirect_uri], **metadata}
        response = self.http.post(f"{self.endpoints}/register", json=metadata)
        self.client_id = response.json().get("client_id", self.client_id)
        return response

    def authorize(self, **changes):
        if self.client_id is None and "client_id" not in changes:
            self.register()
        query = {
            "response_type": "code",
            "client_id": self.client_id,
            "redirect_uri": self.redirect_uri,
            "code_challenge": CHALLENGE,
            "code_challenge_method": "S256",
            "resource": self.resource,
            "state": "a state & more",
            "nonce": next(_NONCES),  # Real hosts never repeat a request, and each is answered once.
        }
        return self.http.get(f"{self.endpoints}/authorize", params=_given(**query | changes))

    def decide(self, page, decision="allow", headers=None, **fields):
        form = {"csrf_token": csrf_of(page), "decision": decision, **fields}
        return self.http.post(str(page.url), data=form, headers=headers)

    def allow(self, *boxes, **changes):
        """Log in with only these boxes ticked."""
        back = self.decide(self.authorize(**changes), has_boxes="1", **dict.fromkeys(boxes, "on"))
        return self.exchange(answer_of(back)["code"]).raise_for_status().json()

    def code(self, **changes):
        return answer_of(self.decide(self.authorize(**changes)))["code"]

    def post(self, endpoint, auth=None, **form):
        return self.http.post(
            f"{self.endpoints}/{endpoint}", data=_given(**{"client_id": self.client_id, **form}), auth=auth
        )

    def exchange(self, code, **changes):
        form = {"code_verifier": VERIFIER, "redirect_uri": self.redirect_uri, "resource": self.resource, **changes}
        return self.post("token", grant_type="authorization_code", code=code, **form)

    def refresh(self, tokens, **changes):
        return self.post("token", grant_type="refresh_token", refresh_token=tokens["refresh_token"], **changes)

    def log_in(self, **changes):
        return self.exchange(self.code(**changes)).raise_for_status().json()

    def me(self, tokens):
        return self.http.get("/me", headers=bearer(tokens))

    def works(self, tokens):
        return {200: True, 401: False}[self.me(tokens).status_code]

    def call(self, tokens, name, /, **arguments):
        message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": name, "arguments": arguments}}
        headers = {**bearer(tokens), "accept": "application/json, text/event-stream"}
        return self.http.post(urlsplit(self.resource).path, json=message, headers=headers)

    def text(self, tokens, name, /, **arguments):
        return self.call(tokens, name, **arguments).raise_for_status().json()["result"]["content"][0]["text"]

    def run(self, method, *arguments):
        """Await one of the server's methods in the app's event loop."""
        return self.http.portal.call(getattr(self.http.app.state.login, method), *arguments)
