"""Origin, Host and CORS."""

import pytest
from fastapi import Depends, FastAPI, HTTPException, Response
from starlette.middleware.cors import CORSMiddleware

from fastapi_mcp_server import McpRouter
from tests.support.messages import COUNT, PING

PAGE = "https://app.example.com"
PREFLIGHT = {
    "origin": PAGE,
    "access-control-request-method": "POST",
    "access-control-request-headers": "authorization, mcp-param-region",
}


def refuse():
    raise HTTPException(401, headers={"www-authenticate": "Bearer"})


@pytest.mark.parametrize(
    ("origin", "host", "passes"),
    [
        (None, "example.com", True),
        ("http://localhost:6274", "127.0.0.1:8000", True),
        ("http://[::1]:3000", "localhost", True),
        ("https://example.com", "example.com", True),
        ("https://example.com", "EXAMPLE.com:443", True),
        ("http://192.0.2.1:8000", "192.0.2.1:8000", True),
        (PAGE, "example.com", True),
        ("HTTPS://APP.example.com:443", "example.com", True),
        ("http://rebound.example:8000", "rebound.example:8000", False),
        ("http://localhost:3000", "example.com", False),
        ("https://other.example", "localhost:8000", False),
        ("https://example.com:8443", "example.com", False),
        ("http://192.0.2.1:9000", "192.0.2.1:8000", False),
        ("http://app.example.com", "example.com", False),
        (PAGE + ".other.example", "example.com", False),
        ("http://localhost.other.example", "localhost", False),
        ("http://other.example@localhost", "localhost", False),
        ("http://localhost:0x50", "localhost", False),
        ("null", "localhost", False),
        ("", "localhost", False),
        ("http://[", "localhost", False),
    ],
)
def test_which_origins_pass(connect, origin, host, passes):
    reply = connect(allowed_origins=[PAGE + "/"]).http("POST", PING, headers={"origin": origin, "host": host})
    assert reply.status_code == (200 if passes else 403)
    assert reply.headers.get("access-control-allow-origin") == (origin if passes else None)
    assert passes or "allowed_origins" in reply.error["message"]


@pytest.mark.parametrize("method", ["POST", "GET", "DELETE", "OPTIONS"])
def test_the_origin_is_checked_before_any_dependency(connect, method):
    assert connect(dependencies=[Depends(refuse)]).http(method, PING, headers={"origin": PAGE}).status_code == 403


@pytest.mark.parametrize(
    ("host", "passes"),
    [
        ("example.com", True),
        ("Example.com:8000", True),
        ("a.b.example.org", True),
        ("localhost:8000", True),
        ("localhost:9000", False),
        ("example.org", False),
        ("notexample.org", False),
        ("example.com.other.example", False),
        ("other.example@example.com", False),
        (None, False),
    ],
)
def test_which_hosts_pass(connect, host, passes):
    reply = connect(allowed_hosts=["example.com", "*.example.org", "localhost:8000"]).http(
        "POST", PING, headers={"host": host}
    )
    assert reply.status_code == (200 if passes else 403)
    assert passes or "allowed_hosts" in reply.error["message"]


def test_an_origin_can_be_required(connect):
    client = connect(require_origin=True, allowed_origins=["*"])
    assert "require_origin" in client.http("POST", PING).error["message"]
    assert client.http("POST", PING, headers={"origin": PAGE}).status_code == 200


@pytest.mark.parametrize(
    "options",
    [
        {"allowed_origins": PAGE},
        {"allowed_origins": ["app.example.com"]},
        {"allowed_origins": [PAGE + "/path"]},
        {"allowed_origins": ["https://*.example.com"]},
        {"allowed_hosts": "example.com"},
        {"allowed_hosts": [PAGE]},
        {"allowed_hosts": ["api-*.example.com"]},
    ],
    ids=str,
)
def test_a_setting_that_could_never_match_is_refused(options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        McpRouter(**options)


def test_a_preflight_needs_no_credentials(connect):
    reply = connect(allowed_origins=[PAGE], dependencies=[Depends(refuse)]).http("OPTIONS", headers=PREFLIGHT)
    assert (reply.status_code, reply.headers["access-control-allow-origin"]) == (204, PAGE)
    assert reply.headers["access-control-allow-headers"] == "authorization, mcp-param-region"
    assert "POST" in reply.headers["access-control-allow-methods"]


def test_a_page_can_read_streams_and_refusals(connect):
    for guards, status in (([], 200), ([Depends(refuse)], 401)):
        reply = connect(allowed_origins=[PAGE], dependencies=guards).http("POST", COUNT, headers={"origin": PAGE})
        assert (reply.status_code, reply.headers["access-control-allow-origin"]) == (status, PAGE)
        assert "WWW-Authenticate" in reply.headers["access-control-expose-headers"]


def test_a_refusal_that_the_app_reuses_does_not_collect_headers(connect):
    app, refusal = FastAPI(), Response(status_code=401)
    app.add_exception_handler(401, lambda request, error: refusal)
    client = connect(app=app, allowed_origins=[PAGE], dependencies=[Depends(refuse)])
    client.http("POST", PING, headers={"origin": PAGE})
    assert "access-control-allow-origin" not in client.http("POST", PING).headers


def test_beside_cors_middleware_no_header_is_doubled(connect):
    app = FastAPI()
    app.add_middleware(CORSMiddleware, allow_origins=[PAGE], allow_methods=["*"], allow_headers=["*"])
    client = connect(app=app, allowed_origins=[PAGE])
    assert client.http("OPTIONS", headers=PREFLIGHT).status_code == 200
    headers = client.http("POST", PING, headers={"origin": PAGE}).headers
    assert headers.getlist("access-control-allow-origin") == [PAGE]
    assert "Mcp-Session-Id" in headers["access-control-expose-headers"]
