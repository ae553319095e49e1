"""Which requests reach the endpoint, and through which include, however an app includes the router."""

import pytest
from fastapi import APIRouter, Depends, FastAPI, HTTPException
from fastapi.testclient import TestClient

from fastapi_mcp_server import McpRouter
from fastapi_mcp_server.testing import McpTestClient
from tests.support.gateway import user
from tests.support.messages import PING


def included(router, parent=FastAPI, **options):
    parent = parent()
    parent.include_router(router, **options)
    return parent


def mounted(inner, path):
    outer = FastAPI()
    outer.mount(path, inner)
    return outer


def twice(mcp):
    app = included(mcp, prefix="/first")
    app.include_router(mcp, prefix="/second")
    return app


SHAPES = {
    "plain": (included, ""),
    "prefix": (lambda mcp: included(mcp, prefix="/api"), "/api"),
    "parameter": (lambda mcp: included(mcp, prefix="/{tenant:int}"), "/7"),
    "nested": (lambda mcp: included(included(mcp, APIRouter, prefix="/b"), prefix="/a"), "/a/b"),
    "twice": (twice, "/second"),
    "mount": (lambda mcp: mounted(included(mcp, prefix="/b"), "/{a}"), "/a/b"),
}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("path", ["/mcp", "/mcp/", "/"])
def test_a_method_that_is_not_served_is_405_with_allow(shape, path, era):
    build, prefix = SHAPES[shape]
    stem = (prefix + path).rstrip("/")
    with TestClient(build(McpRouter(path=path)), follow_redirects=False) as client:
        for url in {stem or "/", stem + "/"}:
            for method in ("HEAD", "GET", "PUT", "PATCH", "TRACE", "QUERY", "PROPFIND"):
                reply = client.request(method, url, headers={"mcp-protocol-version": era})
                assert (reply.status_code, reply.headers.get("allow")) == (405, "POST"), (method, url)
            assert client.post(url, json=PING).status_code == 200


@pytest.mark.parametrize("shape", SHAPES)
def test_head_gets_the_login_challenge_even_before_a_catch_all(shape):
    build, prefix = SHAPES[shape]
    app = build(McpRouter(auth=user))
    app.api_route("/{page:path}", methods=["GET", "HEAD"])(lambda: "the front end")
    with TestClient(app) as client:
        reply = client.head(f"{prefix}/mcp")
        assert reply.status_code == 401 and reply.headers["www-authenticate"].startswith("Bearer")
        assert client.head(f"{prefix}/mcp", headers={"authorization": "Bearer ada"}).status_code == 405


def test_head_opens_no_stream_where_get_does():
    with McpTestClient(included(McpRouter(subscriptions=True)), protocol_version="2025-11-25") as client:
        assert client.http("HEAD", headers={"accept": "text/event-stream"}).status_code == 405


@pytest.mark.parametrize("method", ["POST", "GET", "HEAD", "DELETE"])
@pytest.mark.parametrize("slash", ["", "/"])
def test_a_request_runs_the_dependencies_of_the_first_include_with_its_path(method, slash):
    def refusing(status):
        def refuse():
            raise HTTPException(status)

        return [Depends(refuse)]

    app, mcp = FastAPI(), McpRouter()
    app.include_router(mcp, prefix="/staff", dependencies=refusing(403))
    app.include_router(mcp, prefix="/{tenant}", dependencies=refusing(404))
    with TestClient(app) as client:
        replies = [client.request(method, f"/{name}/mcp{slash}", json=PING) for name in ("acme", "staff") * 2]
    assert [reply.status_code for reply in replies] == [404, 403] * 2


@pytest.mark.parametrize(
    ("prefix", "path", "spellings"),
    [
        ("", "/mcp", ["/mcp", "/mcp/"]),
        ("/api", "/mcp/", ["/api/mcp", "/api/mcp/"]),
        ("/api", "", ["/api", "/api/"]),
        ("/api", "/", ["/api", "/api/"]),
        ("", "/", ["/"]),
    ],
)
@pytest.mark.parametrize("root_path", ["", "/behind"])
def test_both_slash_spellings_answer_without_a_redirect(prefix, path, spellings, root_path):
    app = FastAPI()
    app.include_router(McpRouter(path=path), prefix=prefix)

    async def proxied(scope, receive, send):
        await app({**scope, "root_path": root_path}, receive, send)

    for spelling in {*spellings, *(root_path + spelling for spelling in spellings)}:
        with McpTestClient(proxied, path=spelling) as client:
            assert (client.http("POST", PING).status_code, client.http("GET").status_code) == (200, 405), spelling
