import pytest

from tests.official_clients.app import app
from tests.support.servers import serve_in_thread


@pytest.fixture(scope="module")
def url():
    with serve_in_thread(app) as base:
        yield f"{base}/mcp"
