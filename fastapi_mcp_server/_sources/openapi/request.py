"""An operation of a document, and the request that a call's arguments and credentials make of it."""

import glob
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from urllib.parse import quote, unquote, urlencode

import httpx2

from ..._httpx import check_headers
from ..._protocol.codec import JsonObject
from ..._protocol.errors import ToolError
from ..._schema.arguments import InvalidArguments
from ..encoding import build_body, build_headers, build_path, build_query
from ..http import FILE_HELP, MULTIPART, VARIABLE, Input, Operation

_DEFAULT_HEADERS = {"accept": "application/json, */*;q=0.8", "user-agent": "fastapi-mcp-server"}


@dataclass
class DocumentedOperation(Operation):
    """With the schemas that a route has as Python types."""

    schema: JsonObject = field(default_factory=lambda: {"type": "object", "properties": {}})
    output: JsonObject = field(default_factory=dict)
    server: str = ""
    content_type: str = ""
    """`media_type` with its parameters."""
    headers: dict[str, str] = field(default_factory=dict)
    """Those for which the document gives a value."""
    needed_headers: list[str] = field(default_factory=list)
    query_keys: Collection[str] = ()
    cookies: set[str] = field(default_factory=set)
    """With `query_keys`, the names of the credentials that are not headers."""
    upload: dict[str, Input] = field(default_factory=dict)
    """The arguments of a multipart form, which replaces the JSON body when one of `starts_upload` is given."""
    starts_upload: set[str] = field(default_factory=set)

    def add_argument(self, item: Input, schema: JsonObject, *, required: bool) -> str:
        if item.is_file:
            schema = {**schema, "description": f"{schema.get('description', '')} {FILE_HELP}".lstrip()}
        self.schema["properties"][name := self.add(item)] = schema
        if required:
            self.schema.setdefault("required", []).append(name)
        return name

    def as_called(self, arguments: JsonObject) -> "DocumentedOperation":
        """The operation with the body that these arguments need."""
        if not (files := [name for name in arguments if name in self.starts_upload and arguments[name] is not None]):
            return self
        others = {name: item for name, item in self.inputs.items() if item.place not in ("field", "body")}
        if wrong := sorted(arguments.keys() & self.inputs.keys() - others.keys() - self.upload.keys()):
            raise InvalidArguments(f"{name}: cannot be sent together with {files[0]}" for name in wrong)
        return replace(self, media_type=MULTIPART, inputs=others | self.upload)


def build_request(
    operation: DocumentedOperation,
    arguments: JsonObject,
    credentials: dict[str, str],
    extra: Mapping[str, str],
    paths: Iterable[str],
) -> httpx2.Request:
    """`paths` are those of the document's operations with this method, offered or not."""
    path = build_path(operation, arguments)
    if "{" in operation.path and any(_would_take(other, operation.path, unquote(path)) for other in paths):
        raise ToolError("These arguments give the path of another operation, so nothing was sent.")
    keys = {name: credentials.pop(name) for name in operation.query_keys if name in credentials}
    cookies = [f"{name}={credentials.pop(name)}" for name in sorted(operation.cookies & credentials.keys())]
    fixed = httpx2.Headers(check_headers(credentials))
    if cookies:
        fixed.update(check_headers({"cookie": "; ".join([*fixed.get_list("cookie"), *cookies])}))
    given = build_headers(operation, arguments)
    if taken := [name for name in given if name in fixed]:
        raise InvalidArguments(f"{name}: the server sets this. Leave it out" for name in taken)
    headers = httpx2.Headers(_DEFAULT_HEADERS)
    for more in (operation.headers, extra, given, fixed):
        headers.update(more)
    if missing := [name for name in operation.needed_headers if name not in headers]:
        raise InvalidArguments(f"{name}: missing" for name in missing)
    media_type, body = build_body(operation, arguments)
    if media_type:
        headers["content-type"] = operation.content_type if media_type == operation.media_type else media_type
    query = "&".join(filter(None, [build_query(operation, arguments, keys), urlencode(keys, quote_via=quote)]))
    url = f"{operation.server}{path}{'?' if query else ''}{query}"
    return httpx2.Request(operation.method, url, headers=headers, content=body or None)


def _would_take(other: str, own: str, path: str) -> bool:
    """`/users/{id}` with the id `me` would reach `/users/me`, and with `7/keys` it would reach `/users/{id}/keys`."""
    theirs, ours, sent = (each.rstrip("/").split("/") for each in (other, own, path))
    if len(theirs) == len(sent) and all(map(_fits, theirs, sent)):
        return len(sent) != len(ours) or _literal_lengths(theirs) > _literal_lengths(ours)
    # A value with slashes can also fill a variable of the other path, as `a/b/keys` does in `/files/{path}/keys`.
    at = max(index for index, template in enumerate(ours) if "{" in template)
    if len(sent) <= len(ours) or len(theirs) <= at:
        return False
    theirs, ours, sent = ([*each[:at], "/".join(each[at:])] for each in (theirs, ours, sent))
    return all(map(_fits, theirs, sent)) and _literal_lengths(theirs) > _literal_lengths(ours)


def _fits(template: str, segment: str) -> bool:
    if "{" not in template:
        return template.lower() == segment.lower()
    return fnmatchcase(segment.lower(), "?*".join(map(glob.escape, VARIABLE.split(template.lower())[::2])))


def _literal_lengths(templates: Iterable[str]) -> list[int]:
    return [len(VARIABLE.sub("", template)) for template in templates]
