import pytest

from fastapi_mcp_server import McpRouter
from tests.support.subscriptions import with_notes


@pytest.fixture
def mcp():
    return with_notes(McpRouter(subscriptions=True))
