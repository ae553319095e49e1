"""The app whose database a release saved as `postgres_0_2_0.sql`."""

import asyncio

from fastapi import FastAPI
from pydantic import BaseModel

from fastapi_mcp_server import Ask, Limits, McpContext, McpRouter, RateLimit

KEY = "the key of the databases that releases saved"
CENTURY = 100 * 365 * 24 * 3600


class Name(BaseModel):
    name: str


def build(tasks, backend, *, hang=False, kept=True):
    lifetimes = ["task_lifetime", "task_retention", "state_lifetime", *(["kept_result_lifetime"] if kept else [])]
    settings = {"limits": Limits(**dict.fromkeys(lifetimes, CENTURY)), **({"max_result_chars": 1000} if kept else {})}
    mcp, app = McpRouter(name="saved", tasks=tasks, backend=backend, secret_key=KEY, **settings), FastAPI()

    @mcp.tool(task=True)
    async def job(kind: str, ask: Ask, context: McpContext) -> str:
        await context.save_checkpoint(context.checkpoint or ("old" if hang else "new"))
        if hang and kind == "slow":
            await asyncio.Event().wait()
        return f"{context.checkpoint} {ask.form('Who?', Name).name if kind == 'asking' else kind}"

    @mcp.tool(rate_limit=RateLimit(1, per=CENTURY))
    def limited() -> str:
        return "done"

    @mcp.tool
    def pay(ask: Ask) -> str:
        return "paid" if ask.confirm("Pay?") else "not paid"

    @mcp.tool(response_model=None)
    def large() -> str:
        return "é" * 1001

    app.include_router(mcp)
    return app
