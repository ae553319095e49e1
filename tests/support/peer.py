import asyncio
import json

import anyio

from tests.support.messages import CAPABILITIES, VERSION, request
from tests.support.waiting import WAIT


class Peer:
    """A client at the ASGI level, which can send its body in pieces and stop reading. It runs no lifespan."""

    def __init__(self, chunks, headers=None, *, complete=True):
        self.chunks = list(chunks)
        self.headers = {"content-type": "application/json", **(headers or {})}
        self.complete = complete
        self.sent = []
        self.reading = asyncio.Event()
        self.reading.set()
        self.blocked = asyncio.Event()

    @classmethod
    def calling(cls, name, progress_token=1):
        meta = {VERSION: "2026-07-28", CAPABILITIES: {}, "progressToken": progress_token}
        headers = {"mcp-protocol-version": "2026-07-28", "mcp-method": "tools/call", "mcp-name": name}
        return cls([json.dumps(request("tools/call", name=name, _meta=meta)).encode()], headers)

    async def receive(self):
        if not self.chunks:
            await anyio.sleep_forever()
        body = self.chunks.pop(0)
        if body is None:
            return {"type": "http.disconnect"}
        return {"type": "http.request", "body": body, "more_body": bool(self.chunks) or not self.complete}

    async def send(self, message):
        if message["type"] == "http.response.body" and not self.reading.is_set():
            self.blocked.set()
            await self.reading.wait()
        self.sent.append(message)

    async def post(self, app):
        headers = [(name.encode(), value.encode()) for name, value in self.headers.items()]
        scope = {"type": "http", "method": "POST", "path": "/mcp", "query_string": b"", "headers": headers}
        await asyncio.wait_for(asyncio.create_task(app(scope, self.receive, self.send)), WAIT)  # As a server does.
        return self

    @property
    def status(self):
        return self.sent[0]["status"]

    @property
    def text(self):
        return b"".join(message.get("body", b"") for message in self.sent).decode()
