"""A mistake in the settings stops the app at its start, with a message that names the setting."""

import sys

import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient

from fastapi_mcp_server.auth import AuthorizationServer, Upstream
from tests.support.login import CONFIGURED, RESOURCE, browser_user

PROVIDER = {"client_id": "id", "client_secret": "secret", "identify": lambda person: None}


def plain_id() -> str | None: ...


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"user": None}, "exactly one of"),
        ({"password": lambda username, password: None}, "exactly one of"),
        ({"user": "ada"}, "user= takes a function"),
        ({"user": None, "password": lambda username: None}, r"password= takes a function of \(username, password\)"),
        ({"credential": lambda grant, minutes=5: None}, r"credential= takes a function of \(grant\)"),
        ({"login_url": "/login"}, "needs {next}"),
        ({"resource": "http://api.example.com/mcp"}, "resource= must be an https URL"),
        ({"issuer": "http://localhost.example.com"}, "issuer= must be an https URL"),
        ({"resource": f"{RESOURCE}?a"}, "no query or fragment"),
        ({"path": "oauth"}, "path="),
        ({"store": "redis://:hunter2@cache"}, "store= takes"),
        ({"store": "sqlite:///:memory:"}, "store= takes"),
        ({"store": "postgresql://u:hunter2@db/app?nonsense=1"}, "The URL of the `store`"),
        ({"scopes": ["read"]}, "scopes= takes each scope with its description"),
        ({"scopes": {"read all": "Read"}}, "is not a scope"),
        ({"scopes": {"offline_access": "Stay"}}, "Leave offline_access out"),
        ({"default_scopes": ["read"]}, "not in scopes="),
        ({"common_scopes": ["read"]}, "common_scopes= has 'read', which is not in scopes="),
        ({"user": plain_id, "scopes": {"read": "Read", "admin": "Manage"}}, "user= names a user by a plain id"),
        ({"grant_lifetime": 8 * 24 * 3600}, "more than a week needs recheck="),
        ({"token_lifetime": 0}, "token_lifetime="),
        ({"refresh_lifetime": 60}, "must be longer than"),
        ({"registration": "false"}, "registration= takes bool"),
        ({"clients": [CONFIGURED, CONFIGURED]}, "the same client_id"),
        ({"clients": [{"client_secret": "hunter2"}]}, "redirect_uris is missing"),
        ({"clients": [{**CONFIGURED, "client_secret": None}]}, "needs 32 random characters"),
        ({"clients": [{**CONFIGURED, "redirect_uris": ["http://host.example/"]}]}, "must be https"),
        ({"allowed_redirects": ["https://host.example*"]}, "allowed_redirects= takes"),
    ],
)
def test_a_wrong_setting_is_named(store, settings, message):
    with pytest.raises((TypeError, ValueError), match=message) as raised:
        AuthorizationServer(**{"resource": RESOURCE, "store": store, "user": browser_user, **settings})
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    ("issuer", "settings", "message"),
    [
        ("http://id.example", {}, "must be an https URL"),
        ("https://id.example", {"client_secret": ""}, "not empty"),
        ("https://id.example", {"scopes": ["email"]}, "openid"),
    ],
)
def test_a_wrong_upstream_is_named(issuer, settings, message):
    with pytest.raises(ValueError, match=message):
        Upstream(issuer, **PROVIDER | settings)


def test_a_prefix_that_the_issuer_lacks_stops_the_start(store):
    app = FastAPI()
    app.include_router(AuthorizationServer(resource=RESOURCE, store=store, user=browser_user), prefix="/v1")
    with pytest.raises(RuntimeError, match="Set issuer="), TestClient(app):
        pass


def test_the_missing_extra_is_named(store, monkeypatch):
    for module in ("httpx2", "authlib.integrations.starlette_client"):
        monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ImportError, match="'login' extra"):
        AuthorizationServer(resource=RESOURCE, store=store, user=browser_user)
    with pytest.raises(ImportError, match="'login' extra"):
        Upstream.github(**PROVIDER)
