"""The app that tests run as a process."""

import asyncio
import os

from fastapi_mcp_server import Ask, McpRouter, Progress
from tests.support.apps import app_of
from tests.support.questions import Name

mcp = McpRouter(subscriptions=True)
app = app_of(mcp)


@mcp.tool
def interview(ask: Ask) -> str:
    first, last = ask.form("First name?", Name), ask.form("Last name?", Name)
    return f"{first.name} {last.name} {os.getpid()}"


@mcp.tool
async def wait_for_file(path: str, progress: Progress) -> str:
    await progress.report(1)
    while not await asyncio.to_thread(os.path.exists, path):  # noqa: ASYNC110
        await asyncio.sleep(0.02)
    return "finished"
