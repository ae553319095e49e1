"""An app with many routes. Prints the CPU seconds of making its OpenAPI document, or of exposing the routes."""

import logging
import sys
import time
from datetime import datetime
from typing import Annotated

from fastapi import APIRouter, FastAPI, Query
from pydantic import Field, create_model

from fastapi_mcp_server import McpRouter
from fastapi_mcp_server.testing import McpTestClient

from ..job import Lines
from .route import Customer

ROUTES_EACH = 5


def collection(name: str) -> APIRouter:
    """List, read, create, replace and delete, with models of their own."""
    router = APIRouter(prefix=f"/{name}", tags=["api"])
    new = create_model(f"New_{name}", title=(str, Field(max_length=80)), note=(str | None, None), lines=(Lines, ...))
    stored = create_model(name, __base__=new, id=(int, ...), created=(datetime, ...))

    def search(who: Customer, text: str = "", limit: Annotated[int, Query(le=100)] = 20) -> list[stored]: ...
    def read(who: Customer, key: int) -> stored: ...
    def create(who: Customer, item: new) -> stored: ...
    def replace(who: Customer, key: int, item: new) -> stored: ...
    def delete(who: Customer, key: int) -> None: ...

    for function, method in ((search, "GET"), (read, "GET"), (create, "POST"), (replace, "PUT"), (delete, "DELETE")):
        function.__name__ += f"_{name}"
        router.add_api_route("/{key}" if "key" in function.__annotations__ else "/", function, methods=[method])
    return router


if __name__ == "__main__":
    job, count = sys.argv[1], int(sys.argv[2]) // ROUTES_EACH * ROUTES_EACH
    logging.disable(logging.WARNING)  # Start-up warns that 200 tools are too many for some hosts.
    app = FastAPI()
    for number in range(count // ROUTES_EACH):
        app.include_router(collection(f"things{number}"))
    began = time.process_time()
    if job == "openapi":
        found = sum(map(len, app.openapi()["paths"].values()))
    else:
        mcp = McpRouter(tool_search=False)  # The job is to list every route.
        mcp.expose_routes(tags=["api"])
        app.include_router(mcp)
        with McpTestClient(app) as client:
            found = sum(tool["name"] != "read_result" for tool in client.list_tools())
    if found != count:
        raise SystemExit(f"Expected {count} operations, and got {found}.")
    print(time.process_time() - began)
