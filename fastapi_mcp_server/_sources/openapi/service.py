"""Requests to the service that a document describes."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import httpx2
from starlette.responses import PlainTextResponse, Response

from ..._call.call import Call
from ..._call.errors import Unconfirmed
from ..._call.responses import detail_of
from ..._catalog.handler import Runner
from ..._fastapi import EMPTY, DependencyGraph, GraphContext, name_of
from ..._features.telemetry.signals import carrier_for
from ..._log import logger
from ..._protocol.codec import JsonObject
from ..._protocol.errors import ToolError
from ..._schema.arguments import Arguments
from ..._schema.json_schema import normalize
from ..._schema.results import Output
from ..._schema.schema_arguments import SchemaArguments
from ..encoding import refuse_empty
from ..http import MAX_RESULT_CHARS, SAFE_METHODS, HttpOutput, success_in
from ..updates import Update
from ..upstream import Pool, Upstream
from .keywords import validator_for
from .request import DocumentedOperation, build_request

_MAX_CONNECTIONS = 100
_CONNECT_TIMEOUT = 10.0
_NOT_SENT = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.PoolTimeout)


class TooLarge(ValueError):
    def __init__(self, status: int, limit: int) -> None:
        super().__init__(f"the response (HTTP {status}) is larger than {limit} bytes")
        self.status = status


class Service(Upstream):
    def __init__(self, *settings: Any) -> None:
        super().__init__(*settings)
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
                    raise TooLarge(answer.status_code, limit)
        finally:
            await answer.aclose()
        response = Response(bytes(body), answer.status_code)
        response.raw_headers = [(name.lower(), value) for name, value in answer.headers.raw]
        return response

    async def call(
        self,
        call: Call,
        operation: DocumentedOperation,
        arguments: JsonObject,
        extra: Mapping[str, str],
        *,
        is_last: bool = True,
    ) -> Response:
        credentials, paths = await self.credentials_for(call), self.paths.get(operation.method, ())
        try:
            request = build_request(operation, arguments, credentials, {**carrier_for(call), **extra}, paths)
            if is_last:
                call.note_effect()
            return await self.send(request, call.limits.max_body_bytes)
        except httpx2.InvalidURL:
            raise ToolError("These arguments make the URL too long, so nothing was sent.") from None
        except TooLarge as error:
            if operation.method in SAFE_METHODS or not 200 <= error.status < 300:
                raise Unconfirmed(f"The request was sent, but {error} (Limits.max_body_bytes).") from None
            return PlainTextResponse(f"The request was carried out, but {error} (Limits.max_body_bytes).")
        except httpx2.HTTPError as error:
            logger.warning("%s %s failed: %r", operation.method, operation.path, error)
            if isinstance(error, _NOT_SENT):
                raise ToolError("The service could not be reached, so nothing was sent. Try again shortly.") from None
            raise Unconfirmed("The service gave no valid answer. The call was not sent again.") from None


class OperationRunner(Runner):
    checks_output = False
    max_result_chars = MAX_RESULT_CHARS

    def __init__(
        self,
        service: Service,
        operation: DocumentedOperation,
        update: Update | None,
        reader: DocumentedOperation | None,
    ) -> None:
        """`update` is for a `PUT` that keeps what a call leaves out, and `reader` is the `GET` at the same path."""
        self._service, self._operation, self._update, self._reader = service, operation, update, reader
        self.route = self.origin = str(operation)
        self.files = operation.files
        self.providers = service.providers
        self._schema = normalize(operation.schema, "validation")
        if update is not None:
            self._schema = update.published(self._schema)
        try:
            self._validator = validator_for(self._schema)
        except ValueError as error:
            raise ValueError(f"its schema is not valid: {str(error).splitlines()[0][:200]}") from None

    def arguments(self, graph: DependencyGraph, context: GraphContext, *, text: bool) -> Arguments:
        for item in (item for item in graph.parameters if item.name not in self._operation.inputs):
            raise TypeError(f"parameter {item.name!r} of {name_of(item.owner)} is not an argument of the operation")
        inner = super().arguments(graph, context, text=text)
        arguments = SchemaArguments(self._schema, self._validator, inner, self._operation.schema)
        arguments.is_meant = self._operation.is_meant
        return arguments

    def output(self, response_model: Any) -> Output:
        if response_model not in (EMPTY, None):
            return Output(response_model)
        output = HttpOutput(Any)
        if response_model and self._operation.output.get("type") in ("object", "array"):
            output.publish(self._operation.output)
        return output

    async def run(self, call: Call, arguments: JsonObject, values: dict[str, Any]) -> Response:
        refuse_empty(operation := self._operation.as_called(arguments), arguments)
        write, read = partial(self._service.call, call, operation), partial(self._read, call, arguments)
        response = await (self._update.send(call, arguments, read, write) if self._update else write(arguments, {}))
        if (success := success_in(self._operation, response)) is not None:
            return success
        # Not a `ResponseError`, which would turn the service's 401 into a request to log in to this server.
        wait = f" (Retry-After: {response.headers['retry-after']})" if "retry-after" in response.headers else ""
        raise (Unconfirmed if response.status_code >= 500 else ToolError)(
            f"HTTP {response.status_code}: {detail_of(response)}{wait}"
        )

    async def _read(self, call: Call, arguments: JsonObject) -> Response:
        assert self._reader is not None
        places = {name: item.place for name, item in self._operation.inputs.items()}
        shared = {name: value for name, value in arguments.items() if places.get(name) in ("path", "query", "header")}
        return await self._service.call(call, self._reader, shared, {}, is_last=False)
