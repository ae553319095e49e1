"""Requests to the service that a document describes."""

import glob
import re
from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any
from urllib.parse import quote, quote_plus, unquote, urlencode, urlsplit

import httpx2
from pydantic_core import from_json
from starlette.responses import Response

from ..._call.call import Call
from ..._call.responses import detail_of
from ..._call.server import Server
from ..._catalog.handler import Runner
from ..._fastapi import EMPTY, DependencyGraph, GraphContext, name_of
from ..._features.telemetry.signals import carrier_for
from ..._log import logger
from ..._protocol.codec import JsonObject
from ..._protocol.errors import ToolError
from ..._protocol.shaping import ToolOutput
from ..._schema.arguments import Arguments
from ..._schema.json_schema import normalize
from ..._schema.results import InvalidResult, Output, ResponseBody
from ..._schema.schema_arguments import SchemaArguments
from ...client._targets import check_headers
from ..encoding import build_body, build_path, build_query
from ..http import VARIABLE, HttpOutput, Operation
from ..upstream import Credentials, Pool, Upstream
from .operations import DocumentedOperation
from .schemas import validator_for

_MAX_CONNECTIONS = 100
_CONNECT_TIMEOUT = 10.0
_MIN_SECRET = 8  # A shorter value, such as a tenant's number, would match ordinary words of an error.
_MISFIT = "The request was carried out, but the response does not fit the service's OpenAPI document. It follows."
_NOT_SENT = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.PoolTimeout)


class TooLarge(ValueError):
    pass


def check_base_url(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or re.search(r"[?#{\s]", url):
        raise ValueError("base_url= must begin with http:// or https://, and hold no query or variable")
    return url.rstrip("/")


class Service(Upstream):
    def __init__(
        self,
        server: Server,
        base_url: str | None,
        prefix: str,
        credentials: Credentials | None,
        options: Mapping[str, Any],
    ) -> None:
        super().__init__(server, prefix, credentials, options)
        self.base_url = base_url and check_base_url(base_url)
        self.query_keys: Sequence[str] = ()
        self.paths: dict[str, list[str]] = {}
        """By method, the path of every operation in the document, offered or not."""
        self.pool = Pool(_MAX_CONNECTIONS)

    async def send(self, request: httpx2.Request, limit: int) -> Response:
        """One request, never repeated and never redirected."""
        request.extensions["timeout"] = httpx2.Timeout(None, connect=_CONNECT_TIMEOUT).as_dict()
        answer, body = await self.pool.handle_async_request(request), bytearray()
        try:
            async for chunk in answer.aiter_bytes():
                body += chunk
                if len(body) > limit:
                    raise TooLarge(f"the response (HTTP {answer.status_code}) is larger than {limit} bytes")
        finally:
            await answer.aclose()
        response = Response(bytes(body), answer.status_code)
        response.raw_headers = [(name.lower(), value) for name, value in answer.headers.raw]
        return response

    async def call(self, call: Call, operation: DocumentedOperation, arguments: JsonObject) -> Response:
        path = build_path(operation, arguments)
        self._check_route(operation, path)
        media_type, body = build_body(operation, arguments)
        credentials = await self.credentials_for(call)
        keys = {name: credentials.pop(name) for name in self.query_keys if name in credentials}
        query = "&".join(filter(None, [build_query(operation, arguments, keys), urlencode(keys, quote_via=quote)]))
        headers = httpx2.Headers({"accept": "application/json, */*;q=0.8", "user-agent": "fastapi-mcp-server"})
        for more in (operation.headers, carrier_for(call), check_headers(credentials)):
            headers.update(more)
        if media_type:
            headers["content-type"] = media_type
        url = f"{self.base_url}{path}{'?' if query else ''}{query}"
        try:
            request = httpx2.Request(operation.method, url, headers=headers, content=body or None)
            call.note_effect()
            response = await self.send(request, call.limits.max_body_bytes)
        except httpx2.InvalidURL:
            raise ToolError("These arguments make the URL too long, so nothing was sent.") from None
        except TooLarge as error:
            raise ToolError(f"The request was carried out, but {error} (Limits.max_body_bytes).") from None
        except httpx2.HTTPError as error:
            logger.warning("%s %s failed: %r", operation.method, operation.path, error)
            if isinstance(error, _NOT_SENT):
                raise ToolError("The service could not be reached, so nothing was sent. Try again shortly.") from None
            raise ToolError(
                "The service gave no valid answer. The call may have run, and was not sent again."
            ) from None
        if not 200 <= response.status_code < 300:
            _redact(response, [*credentials.values(), *keys.values()])
            # Not a `ResponseError`, which would turn the service's 401 into a request to log in to this server.
            wait = f" (Retry-After: {response.headers['retry-after']})" if "retry-after" in response.headers else ""
            raise ToolError(f"HTTP {response.status_code}: {detail_of(response)}{wait}")
        return response

    def _check_route(self, operation: Operation, path: str) -> None:
        """`/users/{id}` with the id `me` would reach `/users/me`, which may be an operation that is not offered."""
        sent, own = unquote(path).split("/"), operation.path.split("/")
        for other in self.paths.get(operation.method, ()) if "{" in operation.path else ():
            theirs = other.split("/")
            is_match = len(theirs) == len(sent) and all(map(_fits, theirs, sent))
            if is_match and [*map(_literal_length, theirs)] > [*map(_literal_length, own)]:
                raise ToolError("These arguments give the path of another operation, so nothing was sent.")


class OperationRunner(Runner):
    def __init__(self, service: Service, operation: DocumentedOperation) -> None:
        self._service, self._operation = service, operation
        self.route = self.origin = str(operation)
        self.files = operation.files
        self.providers = service.providers
        self._schema = normalize(operation.schema, "validation")
        try:
            self._validator = validator_for(self._schema)
        except ValueError as error:
            raise ValueError(f"its schema is not valid: {str(error).splitlines()[0][:200]}") from None

    def arguments(self, graph: DependencyGraph, context: GraphContext, *, text: bool) -> Arguments:
        for item in (item for item in graph.parameters if item.name not in self._operation.inputs):
            raise TypeError(f"parameter {item.name!r} of {name_of(item.owner)} is not an argument of the operation")
        inner = super().arguments(graph, context, text=text)
        return SchemaArguments(self._schema, self._validator, inner, self._operation.schema)

    def output(self, response_model: Any) -> Output:
        if response_model not in (EMPTY, None):
            return Output(response_model)
        return _ServiceOutput(self._operation.output if response_model else {})

    async def run(self, call: Call, arguments: JsonObject, values: dict[str, Any]) -> Response:
        return await self._service.call(call, self._operation, arguments)


class _ServiceOutput(HttpOutput):
    def __init__(self, outline: JsonObject) -> None:
        super().__init__(Any)
        if outline.get("type") in ("object", "array"):
            self.publish(outline)
        self._fits = validator_for(self.schema) if self.schema else None

    def tool_output(self, value: Any) -> ToolOutput:
        if not isinstance(value, ResponseBody):
            return super().tool_output(value)
        try:
            output = super().tool_output(value)
            if self._fits is None or (output.structured and self._fits.is_valid(from_json(output.structured))):
                return output
        except InvalidResult:
            pass
        # Hosts refuse a success that breaks the output schema, and the model would then not learn what happened.
        text = value.data if isinstance(value.data, str) else f"({len(value.data)} bytes of {value.mime_type})"
        return ToolOutput([_MISFIT, text or "(empty)"], is_error=True)


def _redact(response: Response, credentials: Iterable[str]) -> None:
    """An error can quote the key that it refuses, and a redirect can repeat the query. The caller may read neither."""
    if "location" in response.headers:
        response.headers["location"] = response.headers["location"].partition("?")[0]
    for secret in (part for value in credentials for part in (value, *value.split()[1:]) if len(part) >= _MIN_SECRET):
        for spelling in (secret, quote(secret, safe=""), quote_plus(secret), secret.replace("/", "\\/")):
            response.body = bytes(response.body).replace(spelling.encode(), b"[redacted]")


def _fits(template: str, segment: str) -> bool:
    if "{" not in template:
        return template.lower() == segment.lower()
    return fnmatchcase(segment.lower(), "?*".join(map(glob.escape, VARIABLE.split(template.lower())[::2])))


def _literal_length(template: str) -> int:
    return len(VARIABLE.sub("", template))
