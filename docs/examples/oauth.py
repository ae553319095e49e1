import os
from typing import Annotated

from fastapi import FastAPI, Security

from fastapi_mcp_server import McpRouter
from fastapi_mcp_server.auth import Identity, JwtBearer

bearer = JwtBearer(issuer=os.environ["ISSUER"], resource=os.environ["MCP_URL"], scopes=["read"])
Reader = Annotated[Identity, Security(bearer)]
Writer = Annotated[Identity, Security(bearer, scopes=["write"])]

app = FastAPI(title="Notes")
mcp = McpRouter(auth=bearer, list_unauthorized=True)
notes: dict[str, str] = {}


@app.get("/note")
@mcp.tool(read_only=True)
def read_note(caller: Reader) -> str:
    """Read your note."""
    return notes.get(caller.subject, f"{caller.subject} has no note.")


@mcp.tool
def write_note(text: str, caller: Writer) -> None:
    """Replace your note."""
    notes[caller.subject] = text


app.include_router(mcp)
