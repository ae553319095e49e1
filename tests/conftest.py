import pytest
from fastapi import FastAPI

from fastapi_mcp_server import McpRouter, ProtocolVersion
from tests.support.versions import has_fastapi

if not has_fastapi("0.163"):  # These import the helpdesk example, which uses Depends(max_concurrency=...).
    collect_ignore = ["endurance/test_commands.py", "examples/test_helpdesk.py", "page/test_host_bridge.py"]


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(autouse=True)
def no_ambient_key(monkeypatch):
    monkeypatch.delenv("MCP_SECRET_KEY", raising=False)


@pytest.fixture(params=[version.value for version in ProtocolVersion])
def version(request):
    """Every revision."""
    return request.param


@pytest.fixture(params=["2025-11-25", "2026-07-28"])
def era(request):
    """The newest revision with a handshake, and the newest without."""
    return request.param


@pytest.fixture
def mcp():
    return McpRouter()


@pytest.fixture
def app(mcp):
    app = FastAPI()
    app.include_router(mcp)
    return app
