from fastapi import FastAPI

from fastapi_mcp_server import McpRouter

mcp = McpRouter(audit=True)


@mcp.tool
def refund(order_id: int) -> str:
    """Refund an order."""
    return f"Order {order_id} is refunded."


async def print_latest_calls() -> None:
    for entry in await mcp.audit_log(name="refund", limit=20):  # Newest first.
        print(entry.time, entry.subject, entry.host, entry.outcome, entry.arguments)


app = FastAPI()
app.include_router(mcp)
