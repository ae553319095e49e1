"""The official clients confirm payments, and each confirmed request reaches two workers several times at once."""

import asyncio
import json
from collections import Counter
from typing import Any
from urllib.parse import urlsplit

import httpx2
from mcp import Client
from mcp.client.streamable_http import streamable_http_client
from mcp.types import ElicitResult

from tests.support.servers import NODE, NODE_PROJECT

from .control import Subject
from .report import Report, tally

REPEATS = 8


class Repeating(httpx2.AsyncHTTPTransport):
    """Sends a request that carries answers to every URL at once, and gives the client the first URL's response."""

    def __init__(self, urls: list[str], texts: list[str]) -> None:
        super().__init__()
        self._urls, self._texts = urls, texts

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        if b"inputResponses" not in await request.aread():
            return await super().handle_async_request(request)
        return (await asyncio.gather(*(self._send(request, url) for url in self._urls)))[0]

    async def _send(self, request: httpx2.Request, url: str) -> httpx2.Response:
        headers = {**request.headers, "host": urlsplit(url).netloc}
        copy = httpx2.Request("POST", url, headers=headers, content=request.content)
        response = await super().handle_async_request(copy)
        self._texts.append((await response.aread()).decode())
        return response


async def pay_with_python(urls: list[str], marks: list[str]) -> list[str]:
    async def confirm(context: Any, params: Any) -> ElicitResult:
        return ElicitResult(action="accept", content={"confirm": True})

    texts: list[str] = []
    async with (
        httpx2.AsyncClient(transport=Repeating(urls, texts), headers={"authorization": "Bearer ada"}) as http,
        Client(streamable_http_client(urls[0], http_client=http), elicitation_callback=confirm) as client,
    ):
        for mark in marks:
            await client.call_tool("pay", {"mark": mark})
    return texts


async def pay_with_typescript(urls: list[str], marks: list[str]) -> list[str]:
    command = [NODE, "repeats.mjs", json.dumps(urls), *marks]
    process = await asyncio.create_subprocess_exec(*command, cwd=NODE_PROJECT, stdout=asyncio.subprocess.PIPE)
    texts: list[str] = json.loads((await process.communicate())[0])
    return texts


async def check_repeats(workers: list[Subject], payments: int, report: Report) -> None:
    for backend, path in (("Redis", "/mcp"), ("PostgreSQL", "/postgres/mcp"), ("no setting", "/default/mcp")):
        urls = [workers[number % len(workers)].process.url + path for number in range(REPEATS)]
        for client, pay in (("Python", pay_with_python), ("TypeScript", pay_with_typescript)):
            marks = [f"{backend}-{client}-{number}" for number in range(payments)]
            seen = Counter("refused" if "Nothing was run" in text else "served" for text in await pay(urls, marks))
            paid = sum([Counter(await worker.ask("/payments")) for worker in workers], Counter[str]())
            holds = all(paid[mark] == 1 for mark in marks) and seen["refused"] == (REPEATS - 1) * payments
            report.check(f"racing repeats pay once ({client} client, {backend})", holds, tally(seen))
