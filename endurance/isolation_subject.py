"""The server that the isolation command runs against. It has the default limits."""

import os
import re
import threading
import time
import warnings
from collections import Counter
from pathlib import Path
from typing import Annotated, Literal

from fastapi import FastAPI, Header, HTTPException
from pydantic import BaseModel

from fastapi_mcp_server import Ask, McpRouter, ToolError

TEMPLATES = 200

gate = threading.Event()
payments: Counter[str] = Counter()


def auth(authorization: Annotated[str, Header()] = "") -> str:
    if not authorization.startswith("Bearer "):
        raise HTTPException(401)
    return authorization


class Match(BaseModel):
    field: str


class And(BaseModel):
    op: Literal["and"]
    args: list["And | Or | Match"]


class Or(BaseModel):
    op: Literal["or"]
    args: list["And | Or | Match"]


app = FastAPI(openapi_url=None)
mcp = McpRouter(name="isolation", auth=auth, backend=os.environ["ENDURANCE_REDIS"])
by_default = McpRouter(auth=auth)
on_postgres = McpRouter(name="isolation", auth=auth, backend=os.environ["ENDURANCE_POSTGRES"])


@app.post("/slow_route")
def slow_route(mark: str) -> str:
    gate.wait()
    return mark


@mcp.tool
def stuck(mark: str) -> str:
    return slow_route(mark)


@mcp.tool
async def size(mark: str, text: str = "") -> str:
    return str(len(text))


@mcp.tool
@by_default.tool
@on_postgres.tool
async def pay(mark: str, ask: Ask) -> str:
    if not ask.confirm("Pay?"):
        raise ToolError("Nothing was paid.")
    payments[mark] += 1
    return "paid"


with warnings.catch_warnings(action="ignore"):

    @mcp.tool
    async def search(mark: str, where: And | Or | Match) -> str:
        return mark


async def read(key: str) -> str:
    return key


async def look_up(tenant: str, mark: str) -> str:
    return mark


for _number in range(TEMPLATES):
    mcp.add_resource(f"records://{{key}}/{_number}", read, name=f"record_{_number}")
    app.get(f"/{{tenant}}/{_number}")(look_up)
mcp.expose(look_up, path=f"/{{tenant}}/{TEMPLATES - 1}")
mcp.expose(slow_route)
app.include_router(mcp)
app.include_router(on_postgres, prefix="/postgres")
app.include_router(by_default, prefix="/default")


@app.post("/def_route")
def def_route() -> str:
    return "served"


@app.post("/gate")
async def set_gate(is_open: bool) -> None:
    gate.set() if is_open else gate.clear()


@app.post("/payments")
async def get_payments() -> dict[str, int]:
    return payments


def peak_kib() -> int:
    """`getrusage` would count the peak of the process that started this one."""
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])


@app.post("/vitals")
async def vitals() -> dict[str, float]:
    state, peak = mcp.diagnostics(), peak_kib()
    return {"running": state.running_calls, "waiting": state.waiting_calls, "cpu": time.process_time(), "peak": peak}
