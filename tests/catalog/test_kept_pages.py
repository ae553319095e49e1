"""A page of `tools/list` is kept. Each caller must still get what a server that has kept nothing would send."""

import random
from typing import Annotated

from fastapi import Depends, FastAPI, Header, Security

from fastapi_mcp_server import Limits, McpRouter
from fastapi_mcp_server.auth import Identity
from fastapi_mcp_server.testing import McpTestClient


def caller(x_scopes: Annotated[str, Header()]):
    return Identity("ada", x_scopes.split(","))


def size(number: int = 1):
    return number


def other_size(length: int = 2):
    return length


CHANGES = [
    lambda app, mcp: mcp.add_tool(lambda: 1, name="added", scopes=["b"]),
    lambda app, mcp: app.dependency_overrides.update({size: other_size}),
    lambda app, mcp: mcp.remove_tool("open"),
    lambda app, mcp: mcp.add_tool(lambda: 1, name="open", description="Another."),
    lambda app, mcp: app.dependency_overrides.clear(),
]


def server():
    app, mcp = FastAPI(), McpRouter(auth=caller, limits=Limits(page_size=2))
    mcp.add_tool(lambda: 1, name="open")
    mcp.add_tool(lambda: 1, name="guarded", dependencies=[Security(caller, scopes=["a"])])
    mcp.add_tool(lambda: 1, name="sized", dependencies=[Depends(size)])
    app.include_router(mcp)
    app.include_router(mcp, prefix="/sized", dependencies=[Depends(size)])
    return app, mcp


def listed(app, scopes, version, path):
    with McpTestClient(app, headers={"x-scopes": scopes}, protocol_version=version, path=path) as client:
        return client.list_tools()


def test_a_list_does_not_depend_on_the_lists_before_it():
    pick, (app, mcp) = random.Random(1), server()
    for count, change in enumerate(CHANGES, 1):
        change(app, mcp)
        for _ in range(8):
            fresh = server()
            for each in CHANGES[:count]:
                each(*fresh)
            options = ["a", "b", "a,b"], ["2026-07-28", "2025-03-26"], ["/mcp", "/sized/mcp"]
            asked = [pick.choice(each) for each in options]
            assert listed(app, *asked) == listed(fresh[0], *asked)
