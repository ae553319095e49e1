"""`create_upload_link`, the route behind its links, and the step that puts an uploaded file in place of its id."""

import asyncio
import base64
import hashlib
import mimetypes
import re
import secrets
from collections.abc import Callable, Coroutine, Iterator
from importlib.resources import files
from typing import Any
from urllib.parse import quote, urlsplit
from weakref import WeakKeyDictionary

from pydantic_core import from_json
from starlette.requests import ClientDisconnect, Request
from starlette.responses import HTMLResponse, PlainTextResponse, Response

from ..._call.call import SCOPE_KEY, TRANSPORT_KEY, Call
from ..._call.server import Server
from ..._catalog.tool import Tool
from ..._fastapi import APIRoute
from ..._protocol.codec import JsonObject, dump
from ..._protocol.errors import Rejection, ToolError

_FIELD = "v1"  # The version of both stored formats: a link's and a file's.
_ID = re.compile(r"upload:[0-9a-f]{32}")
_UNIT = 1024 * 1024  # `max_total_upload_bytes` is counted in these.
_GONE = "This link has been used, or has expired. Ask for a new one."
_POLICY = "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; connect-src 'self'"
_HEADERS = {"content-security-policy": f"{_POLICY}; frame-ancestors 'none'", "cache-control": "no-store"}


class _LinkRoute(APIRoute):
    """Skips the dependencies of the app and the include: the link itself is the credential."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        return self.endpoint


class Uploads:
    def __init__(self, server: Server) -> None:
        self._server, self._bus, self._limits = server, server.bus, server.settings.limits
        self._file_keys: WeakKeyDictionary[Tool, frozenset[str]] = WeakKeyDictionary()
        server.catalog.rules.append(self._note_files)

    def route(self, endpoint: str) -> APIRoute:
        path = endpoint.rstrip("/") + "/_uploads/{mcp_link}/{mcp_file:path}"
        options: dict[str, Any] = {"name": "mcp_upload", "operation_id": "mcp_upload", "include_in_schema": False}
        return _LinkRoute(path, self._serve, methods=["GET", "PUT"], **options)

    def _note_files(self, tool: Tool) -> Tool:
        if self._server.load_uploads is None and not tool.internal and self._keys_of(tool):
            self._server.load_uploads = self._load
            # It changes none of the app's data, so hosts need not ask the user first.
            options = {"pinned": True, "read_only": True, "open_world": False, "response_model": None}
            self._server.catalog.add(Tool.of(self.create_upload_link, options, added_by="A tool that takes a file"))
        return tool

    def _keys_of(self, tool: Tool) -> frozenset[str]:
        if (keys := self._file_keys.get(tool)) is None:
            schema = tool.base.arguments.schema
            keys = self._file_keys[tool] = frozenset(_file_keys(schema) if b'"base64"' in dump(schema) else ())
        return keys

    async def create_upload_link(self, request: Request) -> JsonObject:
        """Get a one-time link for sending a file, so that you need not write it as base64.

        Run `curl -T FILE URL`, or have the user open the URL. Then pass the id as any argument that takes base64.
        """
        call: Call = request.scope[SCOPE_KEY]
        most, lifetime = self._limits.max_uploads_per_caller, self._limits.upload_lifetime
        if call.scope.get(TRANSPORT_KEY) == "pipe":
            raise ToolError("This server runs on stdio, so it has no address for links. Pass the file as base64.")
        if wait := await self._bus.take(_key("links", call.caller), most / lifetime, most):
            raise ToolError(f"Too many links (Limits.max_uploads_per_caller). Try again in {wait:.0f} s.")
        token, id_ = secrets.token_urlsafe(24), f"upload:{secrets.token_hex(16)}"
        await self._bus.write(_key("link", token), _FIELD, _key("file", call.owner, call.path, id_), lifetime)
        resource = self._server.settings.protected_resource  # Its address is the public one, also behind a proxy.
        scheme, host, *_ = urlsplit(str(resource.resource if resource else request.url))
        url = f"{scheme}://{host}{quote(call.path)}/_uploads/{token}/"
        return {"url": url, "id": id_, "max_bytes": self._limits.max_upload_bytes, "expires_in": lifetime}

    async def _serve(self, request: Request) -> Response:
        self._bus.notice(request.scope)
        try:
            link = _key("link", request.path_params["mcp_link"])
            key = (await self._bus.read(link)).get(_FIELD) if self._server.load_uploads else None
            if key is None:
                return PlainTextResponse(_GONE, 404)
            if request.method != "PUT":
                return HTMLResponse((files(__package__) / "page.html").read_bytes(), headers=_HEADERS)
            async with asyncio.timeout(self._limits.upload_lifetime):
                return await self._receive(request, link, key)
        except Rejection as refusal:
            return PlainTextResponse(refusal.message, refusal.status)
        except (TimeoutError, ClientDisconnect):
            return PlainTextResponse("The file did not arrive whole. Ask for a new link.", 408)

    async def _receive(self, request: Request, link: str, key: str) -> Response:
        most, lifetime = self._limits.max_upload_bytes, self._limits.upload_lifetime
        too_large = PlainTextResponse(f"A file can have {most:,} bytes (Limits.max_upload_bytes).", 413)
        if (length := request.headers.get("content-length", "")).isdecimal() and int(length) > most:
            return too_large
        if await self._bus.take(f"{link}:used", 0.5 / lifetime, 1):  # Of two requests at once, only one gets this.
            return PlainTextResponse(_GONE, 404)
        await self._bus.write(link, _FIELD, None, lifetime)
        body, paid, units = bytearray(), 0, max(1, self._limits.max_total_upload_bytes // _UNIT)
        async for chunk in request.stream():
            body += chunk
            if len(body) > most:
                return too_large
            while paid < len(body):
                if await self._bus.take("uploaded", units / lifetime, units):
                    return PlainTextResponse("The server has no room now (Limits.max_total_upload_bytes).", 503)
                paid += _UNIT
        name = request.path_params["mcp_file"][-255:]
        kind = request.headers.get("content-type", "").partition(";")[0].strip()
        if not re.fullmatch(r"[\w.+-]{1,20}/[\w.+-]{1,100}", kind, re.ASCII):
            kind = mimetypes.guess_type(name)[0] or "application/octet-stream"
        await self._bus.write(key, _FIELD, dump([name, kind, base64.b64encode(body).decode()]).decode(), lifetime)
        return PlainTextResponse(f"Received {len(body):,} bytes.\n", 201)

    async def _load(self, call: Call, tool: Tool, arguments: JsonObject) -> JsonObject:
        keys, room = self._keys_of(tool), max(call.limits.max_body_bytes, call.limits.max_upload_bytes)
        named = call.plan(tool).arguments.as_published(dict.fromkeys(tool.runner.files)) if keys else {}

        async def load(value: Any, key: str) -> Any:
            nonlocal room
            if isinstance(value, dict):
                return {name: await load(member, name) for name, member in value.items()}
            if isinstance(value, list):
                return [await load(item, key) for item in value]
            if not (key in keys and isinstance(value, str) and value.startswith("upload:")):
                return value
            stored = await self._bus.read(_key("file", call.owner, call.path, value)) if _ID.fullmatch(value) else {}
            if _FIELD not in stored:
                raise ToolError(f"{key}: no file has been sent to that upload's link yet, or it has expired.")
            name, kind, data = from_json(stored[_FIELD])
            if (room := room - max(len(data) * 3 // 4 - 2, 1024)) < 0:
                raise ToolError("These files are too large for one call (Limits.max_body_bytes).")
            return f"data:{kind};name={quote(name, safe='')};base64,{data}" if key in named else data

        loaded: JsonObject = await load(arguments, "") if keys else arguments
        return loaded


def _key(kind: str, *parts: str) -> str:
    return f"upload:{kind}:{hashlib.sha256(dump(parts)).hexdigest()}"


def _file_keys(node: Any, key: str | None = None) -> Iterator[str]:
    """The names of a schema's arguments and nested fields that take a file, or a list of files."""
    if isinstance(node, dict):
        if key and "base64" in (node.get("contentEncoding"), node.get("format")):
            yield key
        for name, member in [*node.get("properties", {}).items(), *((None, d) for d in node.get("$defs", {}).values())]:
            yield from _file_keys(member, name)
        for member in [node.get("items"), *node.get("anyOf", ()), *node.get("oneOf", ())]:
            yield from _file_keys(member, key)
