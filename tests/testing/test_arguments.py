import inspect
from enum import Enum
from typing import Annotated
from uuid import UUID

from pydantic import BaseModel

from fastapi_mcp_server import McpHeader
from fastapi_mcp_server.testing import AsyncMcpTestClient, McpTestClient


class Region(str, Enum):  # noqa: UP042
    EAST = "east"


class Place(BaseModel):
    region: Annotated[Region, McpHeader("Region")]


def test_a_mirrored_argument_can_be_any_value_that_has_a_json_form(mcp, app):
    @mcp.tool
    def tool(key: Annotated[UUID, McpHeader("Key")], count: Annotated[int, McpHeader("Count")], place: Place) -> str:
        return f"{key.int} {count} {place.region.value}"

    with McpTestClient(app) as client:
        for place in ({"region": Region.EAST}, Place(region=Region.EAST)):
            assert client.call_tool("tool", {"key": UUID(int=7), "count": 2.0, "place": place}).text == "7 2 east"


def test_the_blocking_client_shows_its_options():
    assert inspect.signature(McpTestClient) == inspect.signature(AsyncMcpTestClient)
