import gc
import re
import secrets

import pytest
from fastapi import FastAPI

from fastapi_mcp_server import McpRouter, ProtocolVersion
from tests.support.versions import has_fastapi

if not has_fastapi("0.163"):  # These import the helpdesk example, which uses Depends(max_concurrency=...).
    collect_ignore = ["endurance/test_commands.py", "examples/test_helpdesk.py", "page/test_host_bridge.py"]

# What `make test-quick` leaves out: tests that start a server or a database, and property tests.
SLOW_FOLDERS = {"cli", "client", "conformance", "endurance", "examples", "gateway", "login", "official_clients", "page"}
SLOW_FIXTURES = {"browser", "postgres", "redis", "sqlite_url"}
SLOW_PARAMETERS = re.compile(r"\[.*\b(pooler|postgres|redis)\b")
SLOW_NAMES = {"serve_in_process", "serve_in_thread", "subprocess"}


def pytest_ignore_collect(collection_path, config):
    if config.getoption("markexpr") == "not slow" and collection_path.name in SLOW_FOLDERS:
        return True  # Importing them takes seconds.
    return None


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if (
            item.path.parent.name in SLOW_FOLDERS
            or SLOW_FIXTURES.intersection(item.fixturenames)
            or SLOW_PARAMETERS.search(item.name)
            or SLOW_NAMES.intersection(item.function.__code__.co_names)
            or hasattr(item.function, "hypothesis")
        ):
            item.add_marker("slow")


def pytest_collection_finish():
    """Spare the garbage collector the imported modules and the collected tests, which took it a second each time."""
    gc.freeze()


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(autouse=True)
def no_ambient_key(monkeypatch):
    monkeypatch.delenv("MCP_SECRET_KEY", raising=False)


@pytest.fixture(autouse=True, scope="session")
def state_home(tmp_path_factory):
    """For the servers that outlive one test."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(folder := tmp_path_factory.mktemp("state")))
        yield folder


@pytest.fixture(autouse=True)
def state_folder(state_home, monkeypatch):
    """A real server that a test starts inherits nothing from those of other tests."""
    monkeypatch.setenv("XDG_STATE_HOME", str(folder := state_home / secrets.token_hex(8)))
    return folder / "fastapi-mcp-server"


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
