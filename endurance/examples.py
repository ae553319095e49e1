"""Every example that serves MCP, on Hypercorn, called by the official client."""

import asyncio
import io
import json
import os
import runpy
from argparse import ArgumentParser, Namespace
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, chdir, contextmanager, redirect_stderr, redirect_stdout
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import httpx2
import jwt
from fastapi import FastAPI
from mcp import Client
from mcp.client.streamable_http import streamable_http_client
from mcp.types import ElicitResult
from sqlalchemy.orm import Session

from examples.helpdesk.app import create_app
from examples.helpdesk.auth import DELETE, READ, WRITE, issue_token
from examples.helpdesk.database import open_database
from examples.helpdesk.sample import add_sample_tickets
from fastapi_mcp_server import McpRouter
from fastapi_mcp_server.tasks import MemoryTaskManager
from tests.support.servers import ROOT

from .report import Report
from .servers import on_hypercorn
from .visits import expect

MODES = {"2025-11-25": "legacy", "2026-07-28": "auto"}
"""How the official client is made to speak each revision."""

_TOKEN = "ada-token"
_SECRET = "a secret of at least thirty-two bytes"
_ANSWERS = {"confirm": True, "cups": 2, "days": 7, "reason": "late"}


@dataclass(frozen=True)
class Use:
    """One request of the official client, and a text that its result must hold."""

    name: str
    arguments: dict[str, Any] | None
    shows: str
    method: str = "call_tool"
    path: str = "/mcp"
    token: str = _TOKEN


_USES = {
    "agent_skills": Use("skill://refunds/SKILL.md", None, "name: refunds", "read_resource"),
    "apps": Use("ui://dice/die", None, "<title>Die", "read_resource"),
    "audit": Use("refund", {"order_id": 7}, "refunded"),
    "backends": Use("export", {}, "Exported."),
    "client": Use("brew", {"tea": "assam"}, "2 cups of assam"),
    "context": Use("about_you", {}, "You speak MCP 202"),
    "current_user": Use("read_me", {}, '"id": 7', token=jwt.encode({"sub": "7"}, _SECRET)),
    "deployment": Use("opening_hours", {}, "Nine to five."),
    "errors": Use("book", {"room": 3}, "Room 3 is taken."),
    "exposed_routes": Use("change_book", {"book_id": 1, "change": {"shelf": "B7"}}, "B7"),
    "from_fastapi_mcp": Use("read_room", {"number": 2}, '"seats": 12'),
    "from_fastmcp": Use("locate", {"titles": ["Ulysses"]}, "C1"),
    "from_sdk": Use("renew", {"title": "Emma"}, '"result": 21'),
    "gateway": Use("crm__read_item", {"number": 4}, "Item 4", token="token-of-ann"),
    "groups": Use("reports_usage", {"month": "May"}, "acme used 12 seats", path="/t/acme/mcp"),
    "limits": Use("wait", {"seconds": 60}, "timed out"),
    "localization": Use("greet", {"name": "Ada"}, "Willkommen, Ada!"),
    "minimal": Use("in_stock", {"item": "tea"}, '"result": 12'),
    "openapi_service": Use("shop_read_item", {"number": 4}, "Item 4"),
    "own_auth": Use("whoami", {}, "reporting-job at acme"),
    "policy": Use("last_payment", {}, "[card]"),
    "progress": Use("reindex", {"pages": 2}, "Indexed 2 pages."),
    "prompts": Use("plan_trip", {"country": "Spain", "city": "Madrid"}, "2 days in Madrid", "get_prompt"),
    "protocol": Use("forecast", {"region": "north"}, "Rain in north."),
    "questions": Use("refund_order", {"order_id": 1}, "Refunded a kettle (late)."),
    "resources": Use("manual://pages/guides/backup.md?lines=1", None, "# Backup", "read_resource"),
    "subscriptions": Use("status://mail", None, '"text": "up"', "read_resource"),
    "tasks": Use("render", {"pages": 2}, '"pages": 2'),
    "telemetry": Use("add", {"a": 20, "b": 22}, '"result": 42'),
    "tools": Use("find_books", {"genres": ["novel"]}, "Emma"),
    "transactions": Use("deposit", {"account": "ada", "cents": 75}, '"result": 75'),
    "notes": Use("notes://tea", None, "two minutes", "read_resource"),
}
"""By file name. An example that is not here has only its lists read."""


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("--only", action="append", choices=_examples(), help="an example (default: all)")


def run(options: Namespace, report: Report) -> None:
    examples = _examples()
    for name in options.only or examples:
        for version, mode in MODES.items():
            asyncio.run(report.attempt(f"Hypercorn, {version}: {name}", examples[name](mode)))
    report.note(f"{len(options.only or examples)} examples")


def _examples() -> dict[str, Callable[[str], Awaitable[None]]]:
    files = [ROOT / "examples" / "minimal.py", *sorted((ROOT / "docs" / "examples").glob("*.py"))]
    served = [file for file in files if "app.include_router(mcp" in file.read_text(encoding="utf-8")]
    # oauth.py needs an issuer, so `proxy` runs it. The login examples need a browser, and tests/login runs them.
    served = [file for file in served if not file.stem.startswith("login_")]
    runners = dict.fromkeys(("gateway", "openapi_service"), _use_with_service)
    found = {file.stem: partial(runners.get(file.stem, _use), file) for file in served if file.stem != "oauth"}
    return {**found, "cancelation": cancelation, "helpdesk": helpdesk}


def load(path: str | Path) -> dict[str, Any]:
    return runpy.run_path(str(ROOT / path))


def http_client(token: str) -> httpx2.AsyncClient:
    return httpx2.AsyncClient(headers={"authorization": f"Bearer {token}", "accept-language": "de"}, timeout=60)


@asynccontextmanager
async def _connect(url: str, token: str, mode: str) -> AsyncIterator[Client]:
    async def answer(_: object, question: Any) -> ElicitResult:
        asked = question.requested_schema["properties"]
        return ElicitResult(action="accept", content={name: _ANSWERS[name] for name in asked if name in _ANSWERS})

    async with (
        http_client(token) as http,
        Client(streamable_http_client(url, http_client=http), mode=mode, elicitation_callback=answer) as client,
    ):
        yield client


@contextmanager
def _set_apart() -> Iterator[None]:
    """Examples write files, read secrets and print."""
    with (
        TemporaryDirectory(prefix="endurance-") as directory,
        chdir(directory),
        patch.dict(os.environ, API_KEY=_TOKEN, MCP_TOKEN=_TOKEN, SECRET_KEY=_SECRET),
        redirect_stdout(io.StringIO()),
        redirect_stderr(io.StringIO()),
    ):
        for name in ("BACKEND_URL", "LEDGER_DB"):  # They could name real data.
            os.environ.pop(name, None)
        yield


async def _use(file: Path, mode: str) -> None:
    use = _USES.get(file.stem)
    path, token = (use.path, use.token) if use else ("/mcp", _TOKEN)
    with _set_apart():
        async with on_hypercorn(load(file)["app"]) as url, _connect(url + path, token, mode) as client:
            offered = client.server_capabilities
            kinds = [kind for kind in ("tools", "prompts", "resources") if getattr(offered, kind) is not None]
            for kind in kinds:
                await getattr(client, f"list_{kind}")()
            expect(client.server_info is not None, "no server information")
            if use:
                arguments = () if use.arguments is None else (use.arguments,)
                result = await getattr(client, use.method)(use.name, *arguments)
                expect(use.shows in json.dumps(result.model_dump(mode="json")), result)


async def _use_with_service(file: Path, mode: str) -> None:
    """For the examples of `include_server` and `expose_openapi`, which need another service to reach."""
    app, mcp = FastAPI(), McpRouter()

    @app.get("/items/{number}", tags=["items"], operation_id="read_item")
    @mcp.tool
    async def read_item(number: int) -> dict[str, str]:
        return {"name": f"Item {number}"}

    app.include_router(mcp)
    async with on_hypercorn(app) as url:
        with patch.dict(os.environ, CRM_URL=f"{url}/mcp", SHOP_URL=url, SHOP_KEY="shop-key"):
            await _use(file, mode)


async def cancelation(mode: str) -> None:
    """A server must pass a disconnect on, or the handler runs to its end."""
    example, began = load("docs/examples/progress.py"), asyncio.Event()

    async def on_progress(*_: object) -> None:
        began.set()

    async with on_hypercorn(example["app"]) as url, Client(f"{url}/mcp", mode=mode) as client:
        for tool in ("crawl", "reindex"):
            began.clear()
            call = asyncio.create_task(client.call_tool(tool, {"pages": 100_000}, progress_callback=on_progress))
            await began.wait()
            call.cancel()
            await asyncio.wait([call])
            while example["mcp"].diagnostics().running_calls:  # noqa: ASYNC110
                await asyncio.sleep(0.01)


async def helpdesk(mode: str) -> None:
    with TemporaryDirectory(prefix="endurance-") as directory:
        with open_database(Path(directory)) as engine, Session(engine) as db, db.begin():
            add_sample_tickets(db)
            token = issue_token(db, "ada", [READ, WRITE, DELETE])
        await _use_helpdesk(create_app(Path(directory), tasks=MemoryTaskManager()), token, mode)


async def _use_helpdesk(app: FastAPI, token: str, mode: str) -> None:
    steps = []

    async def on_progress(progress: float, *_: object) -> None:
        steps.append(progress)

    async with on_hypercorn(app) as url, http_client(token) as http:
        async with _connect(f"{url}/mcp", token, mode) as client:
            created = await client.call_tool("create_ticket", {"title": "Mouse is gone"})
            expect(created.structured_content["reporter"] == "ada", created)
            ticket_id = created.structured_content["id"]
            ticket = await client.read_resource(f"tickets://{ticket_id}")
            expect("Mouse is gone" in ticket.contents[0].text, ticket)
            prompt = await client.get_prompt("draft_reply", {"ticket_id": str(ticket_id)})
            expect(len(prompt.messages) == 2, prompt)
            agents = {"leaving": "sam", "successor": "ada"}
            moved = await client.call_tool("hand_over", agents, progress_callback=on_progress)
            expect(steps and len(steps) == len(moved.structured_content["result"]), (steps, moved))
            deleted = await client.call_tool("delete_ticket", {"ticket_id": ticket_id})
            expect(not deleted.is_error, deleted)
        gone = await http.get(f"{url}/tickets/{ticket_id}")
        expect(gone.status_code == 404, gone)
