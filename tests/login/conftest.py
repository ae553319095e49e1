import socket
import time
from contextlib import ExitStack

import httpx2
import pytest
from fastapi.testclient import TestClient

from fastapi_mcp_server.auth import Upstream
from tests.support.login import CALLBACK, ORIGIN, Host, build


@pytest.fixture
def store(tmp_path):
    return f"sqlite:///{tmp_path}/logins.db"


@pytest.fixture
def visit():
    """Starts an app, and gives a `Host` for it."""
    with ExitStack() as stack:

        def visit(app, origin=ORIGIN, **options):
            return Host(stack.enter_context(TestClient(app, base_url=origin, follow_redirects=False)), **options)

        yield visit


@pytest.fixture
def serve(store, visit):
    """Starts the app of tests/support/login.py with these settings. Each call is one more worker on the same store."""
    return lambda **settings: visit(build(**{"store": store, **settings}))


@pytest.fixture
def host(serve):
    return serve()


@pytest.fixture
def wait(monkeypatch):
    """Moves the clock on."""

    def wait(seconds):
        earlier = time.time
        monkeypatch.setattr(time, "time", lambda: earlier() + seconds)

    return wait


class Web:
    """Stands in for DNS and for every connection that httpx2 would open, so that no request leaves the process."""

    URL = "https://host.example/client.json"
    ADDRESS = "93.184.216.34"

    def __init__(self):
        self.addresses = [self.ADDRESS]
        self.document = {"client_id": self.URL, "client_name": "Host", "redirect_uris": [CALLBACK]}
        self.headers = {}
        self.lookups, self.requests = [], []

    async def respond(self, request):
        return httpx2.Response(200, json=self.document, headers=self.headers)


@pytest.fixture
def web(monkeypatch):
    web = Web()

    def resolve(name, *arguments, **keywords):
        web.lookups.append(name)
        return [(0, 0, 0, "", (address, 0)) for address in web.addresses]

    async def send(transport, request):
        web.requests.append(request)
        response = await web.respond(request)
        stream = httpx2.ByteStream(response.content) if response.is_closed else response.stream
        return httpx2.Response(response.status_code, headers=response.headers, stream=stream)

    monkeypatch.setattr(socket, "getaddrinfo", resolve)
    monkeypatch.setattr(httpx2.AsyncHTTPTransport, "handle_async_request", send)
    return web


class GitHub:
    """GitHub's two endpoints, as its documentation describes them."""

    TOKEN = "gho_token-of-the-provider"

    def __init__(self):
        self.profile = {"id": 42, "login": "ada", "email": "ada@example.com"}
        self.exchanges = []

    async def respond(self, request):
        if request.url == "https://github.com/login/oauth/access_token":
            self.exchanges.append(form := dict(httpx2.QueryParams((await request.aread()).decode())))
            assert (form["client_id"], form["client_secret"]) == ("our-id", "our-secret")
            assert request.headers["accept"] == "application/json"  # Or GitHub would answer with a form.
            good = {"access_token": self.TOKEN, "token_type": "bearer", "scope": ""}
            return httpx2.Response(200, json=good if form["code"] == "good" else {"error": "bad_verification_code"})
        assert request.url == "https://api.github.com/user"
        assert request.headers["authorization"] == f"Bearer {self.TOKEN}"
        return httpx2.Response(200, json=self.profile)


@pytest.fixture
def github(web):
    github = GitHub()
    web.respond = github.respond
    return github


@pytest.fixture
def github_host(serve, github):
    """Its users log in at GitHub, and have the subject that `identify` is given. Account 13 is refused."""

    def identify(person):
        return person if person.claims["id"] != 13 else None

    provider = Upstream.github(client_id="our-id", client_secret="our-secret", identify=identify)
    return serve(upstream=provider, common_scopes=["read"])
