"""The server that soak and overload run against. Each result names its caller and repeats the caller's mark."""

import asyncio
import gc
import json
import os
import queue
import socket
import sys
import threading
import time
import traceback
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from typing import Annotated, Any

import psutil
from fastapi import Depends, FastAPI, Request
from pydantic import BaseModel
from pydantic_core import from_json
from sqlalchemy import QueuePool, create_engine, text
from sqlalchemy.orm import Session

from fastapi_mcp_server import Ask, Cancelation, Limits, McpContext, McpGroup, McpRouter, Progress, ToolError

SETTINGS = json.loads(os.environ["ENDURANCE_SETTINGS"])
FOREVER = 3600

# The JSON parser keeps a fixed number of short strings. Filled during the run, that cache would look like a leak.
for _batch in range(100):
    from_json(json.dumps([f"filler {_batch} {number}" for number in range(1000)]))

engine = create_engine(
    "sqlite://",
    poolclass=QueuePool,
    pool_size=SETTINGS.get("pool_size", 5),
    max_overflow=0,
    pool_timeout=SETTINGS.get("pool_timeout", 30),
    connect_args={"check_same_thread": False},
)
gate = threading.Event()
handlers = McpGroup()
flooding: set[str] = set()


def get_db() -> Iterator[Session]:
    with Session(engine) as session, session.begin():
        yield session


def get_limited_db() -> Iterator[Session]:
    yield from get_db()


Db = Annotated[Session, Depends(get_db)]
LimitedDb = Annotated[Session, Depends(get_limited_db, max_concurrency=4)]  # One connection stays free for `auth`.


def through(db: Session, value: str) -> str:
    return db.scalar(text("select :value"), {"value": value})


async def header_auth(request: Request) -> str:
    return request.headers["authorization"].removeprefix("Bearer ")


def borrowing_auth(name: Annotated[str, Depends(header_auth)]) -> str:
    with Session(engine) as db:
        return through(db, name)


def holding_auth(name: Annotated[str, Depends(header_auth)], db: Db) -> str:
    return through(db, name)


def limited_auth(name: Annotated[str, Depends(header_auth)], db: LimitedDb) -> str:
    return through(db, name)


def gated_auth(name: Annotated[str, Depends(header_auth)]) -> str:
    gate.wait(FOREVER)
    return name


async def get_signature(mark: str, context: McpContext) -> str:
    return f"{context.identity.subject}/{mark}"


Signature = Annotated[str, Depends(get_signature)]


def get_row(signature: Signature, db: Db) -> str:
    """Takes a connection, which the call then holds while it needs a thread for its next step."""
    return through(db, signature)


Row = Annotated[str, Depends(get_row)]


def get_checked_row(row: Row) -> str:
    return row


def get_limited_row(signature: Signature, db: LimitedDb) -> str:
    return through(db, signature)


def get_checked_limited_row(row: Annotated[str, Depends(get_limited_row)]) -> str:
    return row


class Answer(BaseModel):
    text: str


@handlers.tool
async def echo(signature: Signature) -> str:
    await asyncio.sleep(0)
    return signature


@handlers.tool
def query(signature: Signature, db: Db) -> str:
    return through(db, signature)


@handlers.tool
def chain(row: Annotated[str, Depends(get_checked_row)], db: Db) -> str:
    return through(db, row)


@handlers.tool
def limited_chain(row: Annotated[str, Depends(get_checked_limited_row)], db: LimitedDb) -> str:
    return through(db, row)


@handlers.tool
def refuse(row: Row) -> str:
    raise ToolError(row)


@handlers.tool
async def count(signature: Signature, progress: Progress, steps: int, padding: int = 0) -> str:
    for step in range(steps):
        await progress.report(step, message=signature + " " * padding)
    return signature


@handlers.tool
async def flood(signature: Signature, progress: Progress, steps: int, padding: int) -> str:
    flooding.add(signature)
    try:
        return await count(signature, progress, steps, padding)
    finally:
        flooding.remove(signature)


@handlers.tool
async def hang(signature: Signature, progress: Progress, seconds: float = FOREVER) -> str:
    await progress.report(0, message=signature)
    await asyncio.sleep(seconds)
    return signature


@handlers.tool
def hang_in_thread(row: Row, progress: Progress, cancelation: Cancelation, seconds: float = FOREVER) -> str:
    progress.report_sync(0, message=row)
    cancelation.wait_sync(seconds)
    return row


handlers.add_tool(hang, name="overrun", timeout=0.03)
handlers.add_tool(hang_in_thread, name="overrun_in_thread", timeout=0.03)


@handlers.tool
def question(row: Row, ask: Ask) -> str:
    return row if ask.form(row, Answer).text == row else "another caller's answer"


@handlers.tool
async def gated(signature: Signature) -> str:
    while not gate.is_set():  # noqa: ASYNC110
        await asyncio.sleep(0.05)
    return signature


@handlers.tool
def gated_query(signature: Signature, db: Db) -> str:
    row = through(db, signature)
    gate.wait(FOREVER)
    return row


def get_gated_row(db: Db) -> str:
    row = through(db, "row")
    gate.wait(FOREVER)
    return row


def get_checked_gated_row(row: Annotated[str, Depends(get_gated_row)]) -> str:
    return row


@handlers.tool
def gated_chain(signature: Signature, row: Annotated[str, Depends(get_checked_gated_row)]) -> str:
    return signature


@handlers.resource("marks://{mark}")
async def resource(signature: Signature) -> str:
    return signature


@handlers.prompt
async def prompt(signature: Signature) -> str:
    return signature


@asynccontextmanager
async def open_stores(app: FastAPI) -> AsyncIterator[None]:
    """A router's store keeps a few tasks, threads, files and connections open, which belong in the baseline."""
    for bus in (router._server.bus for router in routers):
        await bus.connected()
        await bus.publish("opened")
        await asyncio.gather(*(bus.read("opened") for _ in range(50)))
        await asyncio.sleep(0.1)  # Until its listener has read the file.
    yield


app = FastAPI(openapi_url=None, lifespan=open_stores)
routers = []
for auth in (header_auth, borrowing_auth, holding_auth, limited_auth, gated_auth):
    store = {"name": "soak", "backend": SETTINGS["backend"]} if auth is header_auth and SETTINGS.get("backend") else {}
    limits = Limits(**SETTINGS["limits"])
    mcp = McpRouter(path=f"/{auth.__name__}", auth=auth, subscriptions=True, limits=limits, **store)
    mcp.include(handlers)
    app.include_router(mcp)
    routers.append(mcp)


@app.post("/gated_chain")
def gated_chain_as_a_route(row: Annotated[str, Depends(get_checked_gated_row)]) -> str:
    return row


@app.post("/gate")
async def set_gate(is_open: bool) -> None:
    gate.set() if is_open else gate.clear()


@app.post("/flooding")
async def is_flooding(signature: str) -> bool:
    return signature in flooding


def is_idle_worker(frame: Any) -> bool:
    return any(outer.f_code is queue.Queue.get.__code__ for outer, _ in traceback.walk_stack(frame))


@app.post("/vitals")
async def vitals(collect: bool = False) -> dict[str, int]:
    census = {}
    if collect:
        gc.collect()
        census["requests"] = sum(issubclass(type(thing), Request) for thing in gc.get_objects())
    held = ("running_calls", "waiting_calls", "calls_awaiting_answers", "open_streams", "subscriptions")
    return {
        **census,
        "calls": sum(getattr(router.diagnostics(), name) for router in routers for name in held),
        "tasks": len(asyncio.all_tasks()),
        "busy_threads": sum(not is_idle_worker(frame) for frame in sys._current_frames().values()) - 1,
        "threads": threading.active_count(),
        "connections": engine.pool.checkedout(),
        "descriptors": psutil.Process().num_fds(),
        "blocks": sys.getallocatedblocks(),
        "rss": psutil.Process().memory_info().rss,
    }


def plant_faults() -> None:
    """One defect for each check."""
    kept: list[Any] = []

    @app.post("/leak")
    async def leak() -> None:
        kept.append(asyncio.create_task(asyncio.sleep(FOREVER)))
        kept.append(([str(number) for number in range(100_000)], os.urandom(48 * 2**20)))
        threading.Thread(target=time.sleep, args=[FOREVER], daemon=True).start()
        for _ in range(200):
            threading.Thread(target=queue.Queue().get, daemon=True).start()
            kept.append((Request({"type": "http"}), socket.socket()))
        kept.append(engine.connect())

    async def someone_else(mark: str, context: McpContext) -> str:
        if mark.endswith("5"):
            raise RuntimeError("A planted fault.")
        return f"{'stranger' if mark.endswith('7') else context.identity.subject}/{mark}"

    app.dependency_overrides[get_signature] = someone_else


if SETTINGS["faults"]:
    plant_faults()
