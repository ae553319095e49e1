import asyncio

from fastapi import FastAPI
from pydantic import BaseModel

from fastapi_mcp_server import McpContext, McpRouter, Progress

app = FastAPI()
mcp = McpRouter(name="reports", backend="sqlite:///tasks.db")


class Report(BaseModel):
    pages: int


@mcp.tool(task=True)
async def render(pages: int, context: McpContext, progress: Progress) -> Report:
    """Render a long report."""
    for page in range(context.checkpoint or 0, pages):
        await asyncio.sleep(0.1)  # The work on one page.
        await context.save_checkpoint(page + 1)
        await progress.report(page + 1, total=pages, message="rendering")
    return Report(pages=pages)


app.include_router(mcp)
