"""The job on an McpRouter with default settings."""

from typing import Annotated

from fastapi import Depends, FastAPI, Security

from fastapi_mcp_server import Limits, McpRouter, Progress
from fastapi_mcp_server.auth import Identity

from ..job import CUSTOMER, GRANTED, PROGRESS_EVENTS, RESOURCE, UPSTREAM_TOKEN, Order, Quote, Setup, operation, price
from . import route
from .route import CUSTOMERS, Customer, customer, handlers


async def identify(name: Customer) -> Identity:
    return Identity(name, scopes=[GRANTED])


async def progress(order: Order, name: Customer, reporter: Progress) -> Quote:
    for step in range(1, PROGRESS_EVENTS + 1):
        await reporter.report(step, PROGRESS_EVENTS)
    return price(order.reference, order.lines, name)


def build_with_login(setup: Setup) -> FastAPI:
    from fastapi_mcp_server.auth import AuthorizationServer  # Only here, so that the other cases' memory is without it.

    login = AuthorizationServer(
        resource="http://127.0.0.1/mcp", store=setup.login_store, user=lambda: CUSTOMER, client_documents=False
    )
    mcp = McpRouter(auth=login.bearer)

    async def quote(order: Order, caller: Annotated[Identity, Depends(login.bearer)]) -> Quote:
        return price(order.reference, order.lines, caller.subject)

    for name, _ in setup.catalog():
        mcp.add_tool(quote, name=name)
    app = FastAPI()
    app.include_router(login)
    app.include_router(mcp)
    return app


def build_with_search(setup: Setup) -> FastAPI:
    mcp, quote = McpRouter(auth=customer, tool_search=True), handlers(setup)["quote"]
    for name, description in map(operation, range(setup.tools - 1)):
        mcp.add_tool(quote, name=name, description=description)
    mcp.add_tool(quote, name="job")
    app = FastAPI()
    app.include_router(mcp)
    return app


def build_with_scripts(setup: Setup) -> FastAPI:
    mcp = McpRouter(auth=customer, scripts=True, limits=Limits(max_scripts=128, max_child_calls=5000))
    for name, _ in setup.catalog():
        mcp.add_tool(handlers(setup)["quote"], name=name)
    app = FastAPI()
    app.include_router(mcp)
    return app


def build_proxy(url: str) -> FastAPI:
    from fastapi_mcp_server.client import McpServerConfig

    async def credentials() -> str:
        return UPSTREAM_TOKEN

    app, mcp = FastAPI(), McpRouter(auth=customer)
    mcp.include_server(McpServerConfig(id="quotes", url=url), prefix="", credentials=credentials)
    app.include_router(mcp)
    return app


def build(setup: Setup) -> FastAPI:
    if setup.upstream:
        return build_proxy(setup.upstream)
    if setup.handler == "search":
        return build_with_search(setup)
    if setup.handler == "script":
        return build_with_scripts(setup)
    if setup.login_store:
        return build_with_login(setup)
    if setup.exposed:
        app, mcp = route.build(setup), McpRouter(auth=customer)
        mcp.expose_routes(tags=["job"], options=lambda _: {"name": "job"})
        app.include_router(mcp)
        return app
    # `auth=` guards every request, lists included, as the peers' token verifiers do.
    mcp = McpRouter(
        auth=identify if setup.scoped else CUSTOMERS[setup.dependency], subscriptions=setup.handler == "publish"
    )

    async def publish(order: Order, name: Customer) -> Quote:
        await mcp.notify_resource_updated(RESOURCE)
        return price(order.reference, order.lines, name)

    @mcp.resource(RESOURCE)
    async def prices() -> str:
        return "tea: 450"

    handler = {**handlers(setup), "progress": progress, "publish": publish}[setup.handler]
    for name, scope in setup.catalog():
        mcp.add_tool(handler, name=name, dependencies=[Security(identify, scopes=[scope])] if setup.scoped else [])
    app = FastAPI()
    app.include_router(mcp)
    return app
