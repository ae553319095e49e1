import os

from fastapi import FastAPI

from fastapi_mcp_server import McpRouter

mcp = McpRouter(name="shop", subscriptions=True, backend=os.environ.get("BACKEND_URL"))
app = FastAPI()


@mcp.tool(read_only=True)
def opening_hours() -> str:
    return "Nine to five."


@app.get("/health")
def health() -> dict[str, str | None]:
    return {"keys": mcp.diagnostics().key_fingerprint}


app.include_router(mcp)
