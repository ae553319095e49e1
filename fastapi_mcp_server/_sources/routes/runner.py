"""Running a tool as a request to a route of the app."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from types import NoneType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin
from urllib.parse import quote, unquote, unquote_plus

from fastapi import Body
from opentelemetry import propagate
from pydantic import Discriminator, Field, ValidationError, WithJsonSchema, WrapValidator
from pydantic_core import PydanticUndefined
from starlette.responses import Response

from ..._call.call import SCOPE_KEY, Call
from ..._call.identity import STORED_CLAIMS
from ..._call.responses import ResponseError, detail_of
from ..._catalog.handler import Runner
from ..._fastapi import EMPTY, APIKeyBase, DependencyGraph, GraphContext, Parameter
from ..._fastapi.operations import DescribedRoute, RouteInput
from ..._protocol.codec import JsonObject
from ..._protocol.errors import ToolError
from ..._protocol.secrets import credentials_in
from ..._schema.arguments import Arguments, TypedArguments
from ..._schema.docstrings import describe
from ..._schema.json_schema import map_children
from ..._schema.repair import Shape
from ..._schema.results import Json, Output
from ..encoding import as_text, build_body, build_path, build_query, refuse_empty, unfit_for_path
from ..http import (
    FILE_HELP,
    FORM,
    MAX_RESULT_CHARS,
    MULTIPART,
    VARIABLE,
    HttpOutput,
    Input,
    Operation,
    is_json,
    success_in,
)
from ..updates import Update
from .subrequest import SubRequest

_CONNECTION = ("http_version", "scheme", "client", "server", "root_path", "app_root_path", "router")
_CREDENTIALS = ("user", "auth", "session", STORED_CLAIMS)  # Middleware around the app does not run again.
# These describe the MCP message and the reply that it wants, not the caller.
_DROPPED = (b"accept", b"accept-encoding", b"connection", b"expect", b"range", b"te", b"transfer-encoding", b"upgrade")
_DROPPED_PREFIXES = (b"content-", b"if-", b"mcp-")
_KEY = "#"  # Ends the keys of the route's own parameters, so that they differ from those of the tool's dependencies.
_File = Annotated[str, WithJsonSchema({"type": "string", "contentEncoding": "base64"})]


class RouteRunner(Runner):
    """`locate` gives the runner for the app that was called, because several apps can share a router and its tools."""

    runs_as_subrequest = True
    checks_output = False
    max_result_chars = MAX_RESULT_CHARS
    update: Update | None = None
    _reader: "RouteRunner | None" = None

    def __init__(self, described: DescribedRoute, locate: Callable[[Any], "RouteRunner"]) -> None:
        self.described, self.scopes, self.calls = described, described.scopes, described.calls
        self._locate = locate
        forms = [item for item in described.inputs if item.place == "form"]
        is_multipart = described.media_type == MULTIPART or any(item.is_file for item in forms)
        media_type = described.media_type if not forms else MULTIPART if is_multipart else FORM
        has_fields = bool(forms) or described.embeds_body
        self.operation = Operation(described.method, described.path, "", {}, media_type, has_fields, is_fastapi=True)
        self.operation.redirects = described.redirects
        self.route = self.origin = str(self.operation)
        self._inputs: dict[str, RouteInput] = {}
        spelled = {item.name: item for item in described.inputs}
        for item in described.inputs:
            is_raw = item.place == "body" and not has_fields and not is_json(media_type)
            is_file = item.is_file or (is_raw and item.info.annotation in (bytes, bytes | None))
            is_empty = item.info.default in ([], (), set()) or item.info.default_factory in (list, set, tuple)
            place: Any = "field" if has_fields and item.place in ("body", "form") else item.place
            self._inputs[self.operation.add(Input(place, item.name, {}, is_file, is_empty), spelled)] = item
        self.files = self.operation.files
        keys = (each.model.name.lower().encode() for each in described.calls if isinstance(each, APIKeyBase))
        self._credential_headers = {b"authorization", b"cookie", b"x-api-key", *keys}

    @cached_property
    def source(self) -> JsonObject:
        """The schema of the route's inputs, each under its name."""
        body = [
            Annotated[_annotation(item, self.operation.inputs[name]), Body(embed=True)]
            for name, item in self._inputs.items()
        ]
        own = [
            Parameter(name + _KEY, name, kind, _default(item), None)
            for (name, item), kind in zip(self._inputs.items(), body, strict=True)
        ]
        return TypedArguments(None, own, {}, text=False).source

    @cached_property
    def returned(self) -> JsonObject:
        """The schema of the route's response, which is empty if it has no model."""
        return Json(self.described.response_model).generated if self.described.response_model else {}

    def field_names(self) -> tuple[Shape, Shape]:
        """What the route takes, and what it returns."""
        return Shape([self.source], self.source["$defs"], {}), Shape(
            [self.returned], self.returned.get("$defs", {}), {}
        )

    def merge_with(self, reader: "RouteRunner | None") -> None:
        """Make this `PUT` keep what a call leaves out. `reader` is the `GET` at the same path."""
        if (update := Update(self.operation, self.source, reader.returned if reader else None)).applies:
            self.update, self._reader = update, reader

    def arguments(self, graph: DependencyGraph, context: GraphContext, *, text: bool) -> Arguments:
        own = [
            Parameter(
                name + _KEY,
                name,
                _annotation(item, self.operation.inputs[name], self.update is not None),
                _default(item),
                None,
            )
            for name, item in self._inputs.items()
            if not (item.place == "path" and item.name in context.path_names)
        ]
        if self.update is not None and self.update.can_read:
            own = [
                replace(each, default=Field(default_factory=lambda: None))
                if self.operation.inputs[each.name].place == "field" and each.default is EMPTY
                else each
                for each in own
            ]
        documented = describe(self.described.description or "")[1]
        arguments = TypedArguments(None, [*own, *graph.parameters], documented, text=text)
        arguments.is_meant = self.operation.is_meant
        if self.update is not None:
            arguments.schema = self.update.published(arguments.schema, is_flat=arguments.sole_model_name is not None)
        return arguments

    def output(self, response_model: Any) -> Output:
        if response_model not in (EMPTY, None):
            return Output(response_model)
        output = HttpOutput((response_model and self.described.response_model) or Any)
        if output.schema is not None and self.described.omits_fields:
            output.schema = _all_optional(output.schema)
        return output

    async def run(self, call: Call, arguments: JsonObject, values: dict[str, Any]) -> Response:
        """Only what the caller gave is sent. Defaults are left to the route, which can then tell them from values."""
        request = call.request
        sent = {key.removesuffix(_KEY): given.value for key, given in values.items() if isinstance(given, _Sent)}
        for name, value in request.path_params.items():
            if name in self._inputs and name + _KEY not in values:
                sent[name] = value
        here = self._locate(request.app)
        refuse_empty(here.operation, sent)
        write = partial(here.send, call)
        response = await (
            here.update.send(call, sent, partial(here.read, call, sent), write) if here.update else write(sent, {})
        )
        if (success := success_in(here.operation, response)) is not None:
            return success
        if response.status_code in (401, 403) and call.round is not None and call.round.credential_headers:
            # The route never saw the host's token, so another login cannot help.
            raise ToolError(f"HTTP {response.status_code}: {detail_of(response)}")
        raise ResponseError(response)

    async def read(self, call: Call, arguments: JsonObject) -> Response | None:
        """The stored object that a `PUT` with these arguments would replace."""
        reader = self._reader
        if reader is None or (call.identity is not None and not reader.scopes.issubset(call.identity.scopes)):
            return None
        query = {
            name: arguments[name] for name, item in self._inputs.items() if item.place == "query" and name in arguments
        }
        variables = zip(VARIABLE.findall(reader.operation.path), VARIABLE.findall(self.operation.path), strict=True)
        response = await reader.send(
            call, query | {theirs: arguments[ours] for theirs, ours in variables}, {}, is_last=False
        )
        call.check()
        return response

    async def send(
        self, call: Call, arguments: JsonObject, extra: Mapping[str, str], *, is_last: bool = True
    ) -> Response:
        """Arguments reach the path, the query and the body, and nothing else."""
        operation, outer = self.operation, call.request.scope
        root = outer.get("root_path", "")
        path = (root if outer["path"].startswith(root + "/") else "") + self._path(arguments)
        media_type, body = build_body(operation, arguments)
        headers = _traced(
            [(k, v) for k, v in outer["headers"] if k not in _DROPPED and not k.startswith(_DROPPED_PREFIXES)]
        )
        headers.append((b"accept", b"application/json, */*;q=0.8"))
        headers += [(name.encode(), value.encode("latin-1")) for name, value in extra.items()]
        names = self._credential_headers.union(call.round.credential_headers if call.round else ())
        if sent := {name.decode(): value.decode("latin-1") for name, value in headers if name in names}:
            call.secrets += tuple(credentials_in(sent))
        if media_type:
            headers += [(b"content-type", media_type.encode()), (b"content-length", b"%d" % len(body))]
        # What is left belongs to the mounts above the app.
        mounts = {k: v for k, v in outer.get("path_params", {}).items() if k not in call.endpoint.inclusion.path_names}
        scope = {
            **{key: outer[key] for key in (*_CONNECTION, *_CREDENTIALS) if key in outer},
            "type": "http",
            "asgi": {"version": "3.0", "spec_version": "2.4"},
            "method": operation.method,
            "path": path,
            "raw_path": quote(path).encode(),
            "query_string": self._query(arguments, outer.get("query_string", b"")),
            "headers": headers,
            "state": dict(outer.get("state", {})),
            "path_params": mounts,
            "extensions": {key: value for key, value in (outer.get("extensions") or {}).items() if key == "tls"},
            SCOPE_KEY: call,
        }
        return await SubRequest(call, self.described, body, is_last=is_last).run(call.request.app, scope)

    def _path(self, arguments: JsonObject) -> str:
        texts = {name: as_text(arguments[name]) for name, item in self._inputs.items() if item.place == "path"}
        if not texts:
            return self.operation.path
        path = unquote(build_path(self.operation, texts))
        if (match := self.described.pattern.match(path)) is None or match.groupdict() != texts:
            raise unfit_for_path([name for name, text in texts.items() if "/" in text or not text] or texts, texts)
        return path

    def _query(self, arguments: JsonObject, outer: bytes) -> bytes:
        """The endpoint's own query comes along, because it can hold a credential."""
        names = {item.name for item in self._inputs.values() if item.place == "query"}
        if not names:
            return outer
        kept = [p for p in outer.split(b"&") if unquote_plus(p.partition(b"=")[0].decode("latin-1")) not in names]
        return b"&".join(filter(None, [build_query(self.operation, arguments).encode(), *kept]))


def _traced(headers: list[tuple[bytes, bytes]]) -> list[tuple[bytes, bytes]]:
    """Make the route's span a child of the call's. FastAPI reads the parent with the global propagator."""
    carrier: dict[str, str] = {}
    propagate.inject(carrier)
    if not carrier:
        return headers
    stale = {name.lower().encode() for name in propagate.get_global_textmap().fields}
    own = [(name.lower().encode(), value.encode()) for name, value in carrier.items()]
    return [*((name, value) for name, value in headers if name not in stale), *own]


@dataclass(frozen=True)
class _Sent:
    value: Any


def _keep(value: Any, validate: Any) -> _Sent:
    """Check a value, but pass on what was sent: dumping a validated one would mask secrets and fill in defaults."""
    try:
        validate(value)
    except ValidationError:
        raise
    except Exception:
        pass  # The validator needs something of a real request. The route runs it again, and decides.
    return _Sent(value)


def _keep_part(value: Any, validate: Any) -> _Sent:
    """`_keep`, for a part of an object. What the stored rest could mend is left to the route, which gets the whole."""
    try:
        return _keep(value, validate)
    except ValidationError as error:
        if isinstance(value, dict) and any(isinstance(each["input"], dict | None) for each in error.errors()):
            return _Sent(value)
        raise


def _default(item: RouteInput) -> Any:
    if item.info.default_factory is not None:
        return Field(default_factory=lambda: None)
    return EMPTY if item.info.default is PydanticUndefined else item.info.default


def _annotation(item: RouteInput, sent: Input, is_partial: bool = False) -> Any:
    info = item.info
    if sent.is_file:
        files: Any = list[_File] if item.is_file and item.is_list else _File
        description = f"{item.description} {FILE_HELP}" if item.description else FILE_HELP
        return Annotated[files, WrapValidator(_keep), Field(description=description)]
    rules = list(info.metadata)
    if item.place in ("query", "form") and item.is_list and isinstance(info.default, list | tuple) and info.default:
        # A query or form cannot say "no items", and the route would take its default instead.
        rules.insert(0, Field(min_length=1))
    if (tag := info.discriminator) is not None:
        rules.insert(0, Discriminator(tag) if isinstance(tag, str) else tag)
    notes = {name: getattr(info, name) for name in ("title", "examples", "json_schema_extra")}
    notes = {name: value for name, value in {**notes, "description": item.description}.items() if value}
    kind: Any = Any if info.annotation in (None, EMPTY) else info.annotation
    if item.place != "body" and info.default is not None and get_origin(kind) in (Union, UnionType):
        # Only JSON can say "null". Elsewhere it is offered only if leaving the value out means the same.
        kind = Union[tuple(member for member in get_args(kind) if member is not NoneType)]  # noqa: UP007
    embedding = [Body(embed=True)] if item.place == "body" and sent.place == "field" else []
    keep = _keep_part if is_partial and sent.place in ("field", "body") else _keep
    return Annotated[kind, *rules, WrapValidator(keep), Field(**notes), *embedding]


def _all_optional(schema: JsonObject) -> JsonObject:
    loose = {key: value for key, value in map_children(schema, _all_optional).items() if key != "required"}
    if "$defs" in schema:
        loose["$defs"] = {name: _all_optional(body) for name, body in schema["$defs"].items()}
    return loose
