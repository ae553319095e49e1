"""A `Page` of fastapi-pagination from a tool and from an exposed route."""

import runpy
import warnings

import pytest
from fastapi import APIRouter, Depends, FastAPI

from fastapi_mcp_server.testing import McpTestClient
from tests.support.results import without_reader
from tests.support.servers import ROOT

with warnings.catch_warnings(action="ignore"):  # The library warns of a Pydantic older than 2.12.5.
    from fastapi_pagination import Page, add_pagination, paginate, pagination_ctx

# The library advises its SQLAlchemy extension wherever SQLAlchemy is installed.
pytestmark = pytest.mark.filterwarnings("ignore::fastapi_pagination.utils.FastAPIPaginationWarning")


def letters() -> Page[str]:
    return paginate(list("abcdefgh"))


def check_pages(app, name, second_page, *, is_route=False):
    with McpTestClient(app) as client:
        [tool] = without_reader(client.list_tools()) if is_route else client.list_tools()
        assert set(tool["inputSchema"]["properties"]) == {"page", "size"}
        page = client.call_tool(name, {"page": 2, "size": 3}).structured
        assert page == {"items": second_page, "total": 8, "page": 2, "size": 3, "pages": 3}
        assert "outputSchema" not in tool if is_route else set(tool["outputSchema"]["properties"]) == set(page)
        refused = client.call_tool(name, {"size": 101})
        assert refused.is_error and "size" in refused.text


def test_the_example_takes_page_and_size():
    app = runpy.run_path(ROOT / "docs/examples/with_pagination.py")["app"]
    check_pages(app, "list_planets", ["Mars", "Jupiter", "Saturn"])


def test_an_exposed_route_takes_page_and_size(mcp):
    app, routes = FastAPI(), APIRouter()
    mcp.expose(routes.get("/letters")(letters))
    app.include_router(routes, prefix="/v1")
    app.include_router(mcp)
    check_pages(add_pagination(app), "letters", ["d", "e", "f"], is_route=True)


def test_a_routes_function_takes_them_from_the_librarys_dependency(app, mcp):
    mcp.add_tool(letters, dependencies=[Depends(pagination_ctx(Page[str]))])
    check_pages(app, "letters", ["d", "e", "f"])


def test_add_pagination_does_not_reach_a_tool_as_the_manual_says(app, mcp, caplog):
    mcp.add_tool(letters)
    with McpTestClient(add_pagination(app)) as client:
        assert client.call_tool("letters").text.startswith("Internal error")
    assert "UninitializedConfigurationError" in caplog.text
