import secrets

import pytest

from fastapi_mcp_server.backends import MemoryBackend
from tests.support.backends import open_url
from tests.support.databases import pgbouncer, postgres_server, redis_server


@pytest.fixture(scope="session")
def redis():
    with redis_server() as server:
        yield server


@pytest.fixture(scope="session")
def postgres():
    with postgres_server() as server:
        yield server


@pytest.fixture(scope="session")
def pooler(postgres):
    with pgbouncer(postgres) as server:
        server.url = server.new_database()  # Apart from the tests that connect directly.
        yield server


@pytest.fixture(params=["redis", "postgres"])
def server(request):
    server = request.getfixturevalue(request.param)
    yield server
    server.start()


@pytest.fixture
def name():
    """Keeps a test apart from the others on the same server."""
    return secrets.token_hex(8)


@pytest.fixture(params=["memory", "sqlite", "redis", "postgres", "pooler"])
def setting(request, tmp_path):
    """A value for `backend=`. What is opened with the same one is shared."""
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/mcp.db"
    return MemoryBackend() if request.param == "memory" else request.getfixturevalue(request.param).url


@pytest.fixture
async def pair(setting):
    """Two workers' views of one backend."""
    backends = [open_url(setting) if isinstance(setting, str) else setting for _ in range(2)]
    yield backends
    for backend in backends:
        await backend.close()


@pytest.fixture
def backend(pair):
    return pair[0]
