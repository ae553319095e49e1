"""What depends on a real server's buffers and disconnects."""

import json
import logging
import socket
import threading
from contextlib import contextmanager
from urllib.parse import urlsplit

import anyio
import pytest
from fastapi import FastAPI
from starlette.middleware.base import BaseHTTPMiddleware

from fastapi_mcp_server import Limits, McpRouter, Progress
from tests.support.messages import CAPABILITIES, VERSION, request
from tests.support.servers import serve_in_thread

WAIT = 30


@pytest.fixture(params=["h11", "httptools"])
def parser(request):
    return request.param


@contextmanager
def calling(url, name, length=None):
    """Send a call on a socket with a small buffer, and read nothing."""
    meta = {VERSION: "2026-07-28", CAPABILITIES: {}, "progressToken": 1}
    body = json.dumps(request("tools/call", name=name, _meta=meta))
    head = (
        f"POST /mcp HTTP/1.1\r\nhost: localhost\r\ncontent-type: application/json\r\n"
        f"content-length: {length or len(body)}\r\n"
        f"mcp-protocol-version: 2026-07-28\r\nmcp-method: tools/call\r\nmcp-name: {name}\r\n\r\n"
    )
    with socket.socket() as connection:
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        connection.settimeout(WAIT)
        connection.connect(("127.0.0.1", urlsplit(url).port))
        connection.sendall((head + body).encode())
        yield connection


def watched(app):
    """The app, and an event that is set when it returns from a request."""
    returned = threading.Event()

    async def wrapper(scope, receive, send):
        await app(scope, receive, send)
        if scope["type"] == "http":
            returned.set()

    return wrapper, returned


@pytest.mark.parametrize("name", ["large", "chatty"])
def test_a_client_that_does_not_read_is_dropped(parser, name, caplog):
    mcp, app = McpRouter(limits=Limits(write_timeout=0.1, max_queued_items=4)), FastAPI()
    app.include_router(mcp)
    mcp.add_tool(lambda: "x" * 20_000_000, name="large")

    @mcp.tool
    async def chatty(progress: Progress) -> None:
        for n in range(1000):
            await progress.report(n, message="x" * 100_000)

    wrapper, returned = watched(app)
    with serve_in_thread(wrapper, http=parser) as url, calling(url, name):
        assert returned.wait(WAIT)
    assert "Limits.write_timeout" in caplog.text


def test_a_declared_length_past_the_limit_is_refused_without_the_body(app, parser):
    with serve_in_thread(app, http=parser) as url, calling(url, "any", length=10**10) as connection:
        assert connection.recv(12) == b"HTTP/1.1 413"


@pytest.mark.parametrize("middleware", [False, True])
def test_a_closed_socket_cancels_a_silent_call_and_logs_no_error(mcp, app, parser, middleware, caplog):
    started = threading.Event()

    @mcp.tool
    async def silent() -> None:
        started.set()
        await anyio.sleep_forever()

    if middleware:
        app.add_middleware(BaseHTTPMiddleware, dispatch=lambda request, call_next: call_next(request))
    wrapper, returned = watched(app)
    with serve_in_thread(wrapper, http=parser) as url:
        with calling(url, "silent"):
            assert started.wait(WAIT)
        assert returned.wait(WAIT)
    assert [record for record in caplog.records if record.levelno >= logging.WARNING] == []
