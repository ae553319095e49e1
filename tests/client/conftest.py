import logging

import pytest

from fastapi_mcp_server.client import McpClient
from tests.support.client import sync_client


@pytest.fixture(params=[McpClient, sync_client], ids=["async", "sync"])
def connect(request):
    return request.param


@pytest.fixture(params=["legacy", "auto"])
def mode(request):
    return request.param


@pytest.fixture(autouse=True)
def root_logger(monkeypatch):
    """The official server configures it."""
    monkeypatch.setattr(logging, "basicConfig", lambda **options: None)
