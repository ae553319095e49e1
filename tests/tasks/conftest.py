import secrets

import pytest

from fastapi_mcp_server import McpRouter
from fastapi_mcp_server.tasks import MemoryTaskManager
from tests.support.databases import postgres_server
from tests.support.tasks import KEY


@pytest.fixture(scope="session")
def postgres():
    with postgres_server() as server:
        yield server


@pytest.fixture(scope="session")
def postgres_url(postgres):
    """Shared, because DBOS is slow to make its tables. Each test gives its router a name of its own."""
    return postgres.new_database()


@pytest.fixture
def sqlite_url(tmp_path):
    return f"sqlite:///{tmp_path}/tasks.db"


@pytest.fixture(params=["memory", "sqlite", "postgres"])
def any_manager(request, sqlite_url):
    """Router options for each kind of manager."""
    if request.param == "postgres":
        return {"tasks": request.getfixturevalue("postgres_url"), "secret_key": KEY, "name": secrets.token_hex(8)}
    return {"tasks": sqlite_url if request.param == "sqlite" else MemoryTaskManager()}


@pytest.fixture
def mcp():
    return McpRouter(tasks=MemoryTaskManager())
