"""A keep-alive HTTP client that is cheap enough to keep a server busy."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import Any

import httptools
from pydantic_core import from_json, to_json

from .job import CUSTOMER, TOKEN_PREFIX
from .servers import HOST


class WrongReply(Exception):
    """The server did not do the job, so its time means nothing."""


class Response:
    """Filled in by the parser's callbacks."""

    def __init__(self, reader: asyncio.StreamReader) -> None:
        self.status = 0
        self.headers: dict[str, str] = {}
        self.body = bytearray()
        self._complete = False
        self._reader = reader
        self._parser = httptools.HttpResponseParser(self)

    def on_header(self, name: bytes, value: bytes) -> None:
        self.headers[name.decode().lower()] = value.decode()

    def on_body(self, chunk: bytes) -> None:
        self.body += chunk

    def on_message_complete(self) -> None:
        self._complete = True

    async def _receive(self) -> None:
        if not (data := await self._reader.read(1 << 20)):
            raise WrongReply("The server closed the connection.")
        self._parser.feed_data(data)
        self.status = self._parser.get_status_code()

    async def finish(self, *statuses: int) -> "Response":
        while not self._complete:
            await self._receive()
        if self.status not in statuses:
            raise WrongReply(f"Expected HTTP {statuses[0]}, got {self.status}: {bytes(self.body[:300])!r}")
        return self

    def messages(self) -> list[Any]:
        """All that a finished response holds, as JSON or as events."""
        if not self.headers.get("content-type", "").startswith("text/event-stream"):
            return [from_json(self.body)]
        return [from_json(line[5:]) for line in self.body.splitlines() if line.startswith(b"data:")]

    async def event(self) -> Any:
        """The next message of a stream that stays open."""
        while True:
            line, ended, rest = self.body.partition(b"\n")
            if ended:
                self.body = rest
                if line.startswith(b"data:"):
                    return from_json(line[5:])
            elif self._complete:
                raise WrongReply(f"The stream ended, with HTTP {self.status}: {bytes(line[:300])!r}")
            else:
                await self._receive()


class Connection:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, fields: dict[str, str]) -> None:
        self._reader, self._writer, self.fields = reader, writer, fields

    def post(self, path: str, body: Any, headers: Mapping[str, str]) -> Response:
        content = to_json(body)
        fields = {**self.fields, "Content-Length": len(content), **headers}
        head = "".join(f"{name}: {value}\r\n" for name, value in fields.items())
        self._writer.write(f"POST {path} HTTP/1.1\r\n{head}\r\n".encode() + content)
        return Response(self._reader)


def request_fields(port: int, customer: str = CUSTOMER) -> dict[str, str]:
    return {
        "Host": f"{HOST}:{port}",
        "Authorization": f"Bearer {TOKEN_PREFIX}{customer}",
        "Accept": "application/json, text/event-stream",
        "Content-Type": "application/json",
    }


@asynccontextmanager
async def connect(port: int, customer: str = CUSTOMER) -> AsyncIterator[Connection]:
    reader, writer = await asyncio.open_connection(HOST, port)
    try:
        yield Connection(reader, writer, request_fields(port, customer))
    finally:
        writer.close()
