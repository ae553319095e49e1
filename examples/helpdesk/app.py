"""The application."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from fastapi import FastAPI, Security

from fastapi_mcp_server import GettextCatalogs, Localization, McpRouter
from fastapi_mcp_server.auth import AuthorizationServer
from fastapi_mcp_server.tasks import TaskManager

from . import chart, exports, handlers, routes
from .auth import READ, SCOPES, authenticate, authorize, check_password
from .database import open_database

HERE = Path(__file__).parent


def create_app(directory: Path, *, origin: str = "http://127.0.0.1:8000", tasks: TaskManager | None = None) -> FastAPI:
    """A helpdesk at `origin` that keeps its tickets, logins, tasks and exports in `directory`."""
    login = AuthorizationServer(
        resource=f"{origin}/mcp", store=f"sqlite:///{directory / 'logins.db'}", password=check_password, scopes=SCOPES
    )
    mcp = McpRouter(
        name="helpdesk",
        instructions="Search for an existing ticket before you open a new one.",
        auth=authenticate,
        protected_resource=login.bearer.protected_resource,
        subscriptions=True,
        scripts=True,
        localization=Localization(GettextCatalogs(HERE / "locales")),
        tasks=tasks or f"sqlite:///{directory / 'tasks.db'}",
    )
    for group in (handlers.reading, handlers.writing, exports.exporting, chart.charting):
        mcp.include(group)
    mcp.add_skills(HERE / "skills", dependencies=[Security(authorize, scopes=[READ])])
    for route in (routes.list_tickets, routes.get_ticket, routes.create_ticket, routes.update_ticket):
        mcp.expose(route)

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        with open_database(directory) as app.state.engine:
            yield

    app = FastAPI(title="Helpdesk", version="1.0", lifespan=lifespan)
    app.state.mcp, app.state.login, app.state.directory = mcp, login, directory
    app.include_router(routes.router)
    app.include_router(login)
    app.include_router(mcp)
    return app
