import os

from fastapi import FastAPI

from fastapi_mcp_server import McpIdentity, McpRouter
from fastapi_mcp_server.auth import AuthorizationServer, Identity, Upstream

ISSUER = os.environ["ISSUER"]
ACCOUNTS = {f"{ISSUER}|{os.environ['ADA_SUB']}": "ada"}


def account_of(person: Identity) -> str | None:
    return ACCOUNTS.get(person.subject)


provider = Upstream(
    ISSUER, client_id=os.environ["CLIENT_ID"], client_secret=os.environ["CLIENT_SECRET"], identify=account_of
)
login = AuthorizationServer(
    resource=os.environ.get("MCP_URL", "http://127.0.0.1:8000/mcp"), store="sqlite:///logins.db", upstream=provider
)
mcp = McpRouter(auth=login.bearer)


@mcp.tool(read_only=True)
def whoami(me: McpIdentity) -> str:
    """Say who is calling."""
    return me.subject


app = FastAPI(title="Notes")
app.include_router(login)
app.include_router(mcp)
