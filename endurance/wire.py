"""A client on a bare socket. Unlike a library's, it can hang up or stop reading at any byte, and it costs little."""

import asyncio
import itertools
import json
import socket
from collections import Counter
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Any

HANDSHAKE, STATELESS = "2025-11-25", "2026-07-28"
Message = dict[str, Any]

_CAPABILITIES = {"elicitation": {"form": {}}}
_RECEIVE_BUFFER = 64 * 1024  # Fixed, so that the kernel does not read on a slow reader's behalf.


@dataclass
class Response:
    status: int
    headers: dict[str, str]
    reader: asyncio.StreamReader

    async def messages(self) -> AsyncIterator[Message]:
        if "content-length" in self.headers:
            if body := await self.reader.readexactly(int(self.headers["content-length"])):
                yield json.loads(body) if self.headers["content-type"] == "application/json" else {"text": body}
            return
        pending = b""
        while self.status != 204:
            size = int(await self.reader.readuntil(b"\r\n"), 16)
            *events, pending = (pending + (await self.reader.readexactly(size + 2))[:-2]).split(b"\n\n")
            for event in events:
                if data := event.partition(b"data: ")[2]:
                    yield json.loads(data)
            if not size:
                return

    async def all(self) -> list[Message]:
        return [message async for message in self.messages()]


class Connection:
    """Opens when it is first used, and again after `hang_up`."""

    def __init__(self, port: int) -> None:
        self.port = port
        self._streams: tuple[asyncio.StreamReader, asyncio.StreamWriter] | None = None

    async def write(self, method: str, path: str, headers: dict[str, str], body: bytes, cut: int = 0) -> None:
        if self._streams is None:
            self._streams = await asyncio.open_connection("127.0.0.1", self.port)
            self._streams[1].get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _RECEIVE_BUFFER)
        lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        head = f"{method} {path} HTTP/1.1\r\nhost: 127.0.0.1\r\ncontent-length: {len(body)}\r\n{lines}\r\n"
        self._streams[1].write(head.encode() + body[: len(body) - cut])

    async def response(self) -> Response:
        reader = self._streams[0]
        status, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
        headers = {name.lower(): value for name, _, value in (line.partition(": ") for line in lines)}
        return Response(int(status.split()[1]), headers, reader)

    async def ask(self, path: str) -> Any:
        """What one of the subject's own routes returns."""
        await self.write("POST", path, {}, b"")
        return (await (await self.response()).all())[0]

    def hang_up(self) -> None:
        if self._streams is not None:
            self._streams[1].close()
            self._streams = None


class Caller:
    """Every caller numbers its requests from 1, so the ids of different callers collide."""

    def __init__(self, port: int, path: str, name: str, version: str, sent: Counter[str], side_port: int = 0) -> None:
        self.name, self.version, self.id = name, version, 0
        self.main, self.side = Connection(port), Connection(side_port or port)
        self._path, self._sent, self._ids = path, sent, itertools.count(1)
        self.headers = {
            "authorization": f"Bearer {name}",
            "content-type": "application/json",
            "accept": "application/json, text/event-stream",
            "mcp-protocol-version": version,
        }

    @property
    def signature(self) -> str:
        """What the server calls this caller's latest request."""
        return f"{self.name}/{self.id}"

    async def write(self, method: str, params: Message, cut: int = 0) -> None:
        meta, headers = {"progressToken": self.signature}, self.headers
        if self.version == STATELESS:
            meta["io.modelcontextprotocol/protocolVersion"] = STATELESS
            meta["io.modelcontextprotocol/clientCapabilities"] = _CAPABILITIES
            name = params.get("name") or params.get("uri")
            headers = {**headers, "mcp-method": method, **({"mcp-name": name} if name else {})}
        message = {"jsonrpc": "2.0", "id": self.id, "method": method, "params": {**params, "_meta": meta}}
        self._sent[self.version] += 1
        await self.main.write("POST", self._path, headers, json.dumps(message).encode(), cut)

    def begin(self) -> str:
        """Take the next id, which is also the request's mark."""
        self.id = next(self._ids)
        return str(self.id)

    def tool(self, name: str, **arguments: Any) -> Message:
        return {"name": name, "arguments": {"mark": self.begin(), **arguments}}

    async def request(self, method: str, params: Message) -> Response:
        await self.write(method, params)
        return await self.main.response()

    async def call(self, name: str, **arguments: Any) -> Response:
        return await self.request("tools/call", self.tool(name, **arguments))

    async def aside(self, method: str, message: Message | None = None) -> Response:
        """Send on a second connection, while the first may be in the middle of a reply."""
        self._sent[self.version] += 1
        body = json.dumps({"jsonrpc": "2.0", **message}).encode() if message else b""
        await self.side.write(method, self._path, self.headers, body)
        return await self.side.response()

    async def initialize(self) -> None:
        if self.version == HANDSHAKE:
            self.begin()
            self.headers.pop("mcp-session-id", None)
            info = {"name": self.name, "version": "1"}
            params = {"protocolVersion": HANDSHAKE, "capabilities": _CAPABILITIES, "clientInfo": info}
            response = await self.request("initialize", params)
            await response.all()
            self.headers["mcp-session-id"] = response.headers["mcp-session-id"]

    def hang_up(self) -> None:
        self.main.hang_up()
        self.side.hang_up()


def text_of(message: Message) -> str:
    """The text of a tool's, a resource's or a prompt's result, or else the whole message."""
    match message.get("result"):
        case (
            {"content": [{"text": text}]} | {"contents": [{"text": text}]} | {"messages": [{"content": {"text": text}}]}
        ):
            return text
    return json.dumps(message, default=repr)
