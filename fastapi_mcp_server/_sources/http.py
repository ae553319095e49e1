"""An HTTP operation, whether a route of the app or another service's: its defaults as a tool, and its results."""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from pydantic_core import from_json
from starlette.responses import Response

from .._call.errors import Unconfirmed
from .._call.responses import detail_of
from .._protocol.codec import JsonObject, dump
from .._protocol.content import compact
from .._protocol.secrets import words_of
from .._protocol.shaping import LINKS, ToolOutput
from .._schema.repair import Path, Shape
from .._schema.results import UNDECLARED, Output, ResponseBody
from .._schema.unions import nested_objects

FORM, MULTIPART = "application/x-www-form-urlencoded", "multipart/form-data"
VARIABLE = re.compile(r"{([^{}]*)}")
FILE_HELP = "A file: an id from create_upload_link, or base64, which can begin with data:image/png;name=a.png;base64,"
SAFE_METHODS = ("GET", "HEAD", "OPTIONS", "QUERY")
MAX_RESULT_CHARS = 16_000  # About 4,000 tokens. Routes are written for programs, and often return whole tables.

_HINTS: dict[str, Mapping[str, bool]] = {
    **{method: {"read_only": True} for method in SAFE_METHODS},
    "PUT": {"read_only": False, "idempotent": True},
    "DELETE": {"read_only": False, "destructive": True, "idempotent": True},
}
_DESTRUCTIVE = frozenset({"delete", "remove", "destroy", "purge", "erase", "wipe", "truncate", "restore"})
_ACTION_FIELDS = ("action", "operation", "command")


@dataclass(frozen=True)
class Input:
    """One value of a request."""

    place: Literal["path", "query", "header", "field", "body"]
    """A `"field"` is one of a form or of a JSON object. `"body"` is the whole body."""
    name: str
    """As the request spells it."""
    spec: JsonObject = field(default_factory=dict)
    """OpenAPI's parameter, or a field's `encoding`, for its `style` and `explode`."""
    is_file: bool = False
    has_empty_default: bool = False
    """If so, an empty list means the same as no value, which is all that a query or a form can make of it."""


@dataclass
class Operation:
    method: str
    path: str
    query: str = ""
    """A query that is part of the operation's address, as in `/api?action=read`."""
    inputs: dict[str, Input] = field(default_factory=dict)
    """By the argument's name."""
    media_type: str = ""
    needs_body: bool = False
    takes_any_field: bool = False
    is_fastapi: bool = False
    """FastAPI reads an object in a query or a form as JSON, and its own router decides what fits a path."""
    redirects: Collection[int] = ()
    """The redirects that it declares as its result."""

    def __str__(self) -> str:
        return f"{self.method} {self.path}"

    @property
    def files(self) -> list[str]:
        return [name for name, item in self.inputs.items() if item.is_file]

    def is_meant(self, path: Path, value: Any) -> bool:
        """In a write, an empty filter must not become no filter, and null in a body asks to clear a field."""
        item = self.inputs.get(str(path[0]))
        return self.method not in SAFE_METHODS and (
            value is not None or item is None or item.place in ("field", "body")
        )

    def add(self, item: Input, reserved: Mapping[str, Any] = {}) -> str:
        """Returns the argument's name. Of two inputs with one name, the later is told apart: `id` and `body_id`."""
        name, is_form = item.name, self.is_fastapi and self.media_type in (FORM, MULTIPART)
        while name in self.inputs or (name != item.name and name in reserved):
            name = f"{item.place if item.place != 'field' else 'form' if is_form else 'body'}_{name}"
        self.inputs[name] = item
        return name


def tool_defaults(
    method: str, path: str, name: str, summary: str | None, description: str | None, arguments: JsonObject
) -> dict[str, Any]:
    """The options that an operation has by itself. One with no text is described by its summary, method and path."""
    if not description:
        words = summary or re.sub(r"[_\W]+", " ", name).strip().capitalize()
        description = f"{words.rstrip('.')} ({method} {path})"
    hints = {**_HINTS.get(method, {"read_only": False})}
    if method not in SAFE_METHODS and not _DESTRUCTIVE.isdisjoint(_verbs(path, name, arguments)):
        hints["destructive"] = True  # Such as POST /recipes/bulk-delete, because a DELETE seldom has a body.
    return {**hints, **compact(title=summary, description=description)}


def _verbs(path: str, name: str, arguments: JsonObject) -> Iterator[str]:
    """The words that can say what a write does: in its path, its name, and the choices of a field such as `action`."""
    yield from words_of(VARIABLE.sub("", path).rstrip("/").rpartition("/")[2])
    yield from words_of(name)[:1]
    for node in nested_objects(arguments):
        properties = node["properties"] if node.get("type") == "object" and "properties" in node else ()
        fields = [node["properties"][key] for key in _ACTION_FIELDS if key in properties]
        for choice in Shape(fields, arguments.get("$defs", {}), {}).choices if fields else ():
            yield from words_of(str(choice))[:1]


def success_in(operation: Operation, response: Response) -> Response | None:
    """The response if it is a success. A write is also done when it is answered with 303, which says where to look."""
    status, location = response.status_code, response.headers.get("location")
    if operation.method in SAFE_METHODS and status in operation.redirects:
        return Response(dump(compact(status=status, location=location)), media_type="application/json")
    if operation.method not in SAFE_METHODS and (status == 303 or status in {301, 302} & {*operation.redirects}):
        return Response(dump(compact(status="done", location=location)), media_type="application/json")
    if operation.method not in SAFE_METHODS and status in (301, 302):  # These follow a success, or lead to a login.
        raise Unconfirmed(detail_of(response))
    return response if 200 <= status < 300 else None


def bare(media_type: str) -> str:
    return media_type.partition(";")[0].strip().lower()


def is_json(media_type: str) -> bool:
    return (kind := bare(media_type)) == "application/json" or kind.endswith("+json")


class HttpOutput(Output):
    """Passes on a response's JSON without validating it. A model's JSON is not always valid input to that model."""

    def tool_output(self, value: Any) -> ToolOutput:
        if not isinstance(value, ResponseBody):
            return super().tool_output(value)  # An interceptor's own value.
        output = self._of_body(value)
        if not value.links:
            return output
        links, data = dump({LINKS: value.links}), output.structured or b"{}"
        if output.structured is None and output.blocks:
            return output._replace(blocks=[*output.blocks, links.decode()])
        return output._replace(structured=links if data == b"{}" else b"%b,%b" % (links[:-1], data[1:]))

    def _of_body(self, value: ResponseBody) -> ToolOutput:
        if not value.data or not is_json(value.mime_type or ""):
            return UNDECLARED.tool_output(value)
        try:
            parsed = from_json(value.data, allow_inf_nan=False)
            text = dump(parsed)
        except ValueError:
            return UNDECLARED.tool_output(value.data)  # The work is done, whatever the body is.
        if self.schema is None and isinstance(parsed, str | None):
            return UNDECLARED.tool_output(parsed)
        return self._structured(text)
