"""What an operation takes and gives, read from the document. Raises `ValueError` for one that cannot be a tool."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from ..._protocol.codec import JsonObject
from ..._protocol.secrets import is_secret_name, words_of
from ..encoding import SLASHES, as_text
from ..http import FORM, SAFE_METHODS, VARIABLE, Input, bare, is_json
from .bodies import BodyReader
from .document import Document, is_true
from .request import DocumentedOperation
from .schemas import Schemas
from .swagger import upgraded

_STYLES: dict[str, tuple[str, ...]] = {
    "path": ("simple", "label", "matrix"),
    "query": ("form", "spaceDelimited", "pipeDelimited", "tabDelimited", "deepObject"),
    "header": ("simple",),
}
_OWN_HEADERS = ("accept", "authorization", "content-type", "content-length", "host", "transfer-encoding", "connection")
# A header with one of these words says who calls, or sends the request elsewhere. A model must not choose it.
_IDENTITY = frozenset(
    {"auth", "authentication", "authenticated", "key", "session", "cookie", "signature", "csrf", "xsrf", "ip", "proxy"}
    | {"user", "userid", "username", "email", "from", "tenant", "account", "org", "organization", "customer", "client"}
    | {"role", "roles", "admin", "sudo", "impersonate", "behalf", "as", "forwarded", "override", "original", "rewrite"}
)
_SHARED_KEYS = ("token", "access_token", "api_key", "apikey")  # Slack demands a `token` that a header can replace.
_SLASH_MARKS = ("x-multi-segment", "x-ms-skip-url-encoding", "allowReserved")
_PATH_WORDS = ("path", "filepath", "file", "filename", "dir", "directory", "folder", "branch", "ref", "tag", "arn")
_QUERY_VARIABLE = re.compile(r"(?:^|&)([^&={}]+)={([^{}]*)}(?=&|$)")
_GREEDY = re.compile(r"{\+([^{}]*)}|{([^{}]*)\+}")


class OperationReader:
    def __init__(self, document: Document, *, has_credentials: bool) -> None:
        self._document = document
        self._schemas = Schemas(document)
        self._bodies = BodyReader(document, self._schemas)
        self._has_credentials = has_credentials
        self._keys = {place: document.key_names(place) for place in ("query", "header", "cookie")}

    def read(self, method: str, path: str, path_item: JsonObject, spec: JsonObject) -> DocumentedOperation:
        # Some documents tell the operations on one path apart with a fragment or a fixed query.
        path, _, query = path.partition("#")[0].partition("?")
        in_query = dict(_QUERY_VARIABLE.findall(query))
        query = _QUERY_VARIABLE.sub("", query).strip("&")
        if not path.startswith("/") or "{" in query or ".." in path.split("/"):
            raise ValueError("its path must begin with '/', and hold no '..', and after a '?' only whole variables")
        greedy = {first or second for first, second in _GREEDY.findall(path)}
        operation = DocumentedOperation(method, _GREEDY.sub(r"{\1\2}", path), query)
        operation.query_keys, operation.cookies = self._keys["query"], {*self._keys["cookie"]}
        self._schemas.spent = 0
        listed = self._parameters([*(path_item.get("parameters") or ()), *(spec.get("parameters") or ())])
        if self._document.version < (3, 0):
            listed = (spec := upgraded(self._document, spec, listed))["parameters"]
        in_path = {each["name"].strip("+"): each for each in listed if each["in"] == "path"}
        for name in dict.fromkeys(VARIABLE.findall(operation.path)):
            parameter = {**in_path.get(name, {"schema": {"type": "string"}}), "in": "path", "name": name}
            self._add(operation, {**parameter, SLASHES: _slashes(parameter, name in greedy)}, required=True)
        declared = {each["name"] for each in listed if each["in"] == "query"}
        moved = [
            {**in_path.get(own, {}), "in": "query", "name": name, "style": "form"}
            for name, own in in_query.items()
            if name not in declared
        ]
        for parameter in (each for each in [*moved, *listed] if each["in"] != "path"):
            self._parameter(operation, parameter)
        if spec.get("requestBody"):
            self._bodies.read(operation, self._document.resolve(spec["requestBody"]))
        places = ("query", "header") if is_json(operation.media_type) else ("query", "header", "field")
        for name in _SHARED_KEYS if self._has_credentials else ():
            if name in operation.schema.get("required", ()) and operation.inputs[name].place in places:
                operation.schema["required"].remove(name)
        operation.schema = self._schemas.complete(operation.schema)
        self._response(operation, spec.get("responses") or {})
        return operation

    def returned(self, spec: JsonObject) -> JsonObject:
        """The whole schema of an operation's JSON response, less its read-only fields. Empty if there is none."""
        with suppress(ValueError, TypeError, AttributeError, LookupError, StopIteration):
            spec = upgraded(self._document, spec, []) if self._document.version < (3, 0) else spec
            content = self._document.resolve(spec["responses"]["200"])["content"]
            described = next(self._document.resolve(item) for kind, item in content.items() if is_json(kind))
            self._schemas.spent = 0
            return self._schemas.complete(self._schemas.convert(described["schema"]))
        return {}

    def _parameters(self, written: Sequence[Any]) -> list[JsonObject]:
        """An operation's own replace its path's."""
        found = {}
        for each in map(self._document.resolve, written):
            place, name = each["in"].lower(), str(each["name"])
            found[place, name.lower() if place == "header" else name] = {**each, "in": place, "name": name}
        return list(found.values())

    def _parameter(self, operation: DocumentedOperation, spec: JsonObject) -> None:
        place, name, required = spec["in"], spec["name"], is_true(spec.get("required"))
        if place == "query":
            if name not in self._keys["query"]:
                self._add(operation, spec, required=required)
        elif place == "querystring" and FORM in spec.get("content", ()):
            schema = self._document.resolve(spec["content"][FORM]).get("schema")
            self._add(operation, {"in": "query", "name": name, "schema": schema}, required=required)
        elif place not in ("header", "cookie"):
            raise ValueError(f"its parameter {name!r} is in {place!r}, which is not supported")
        elif place == "cookie" or name.lower() not in _OWN_HEADERS:
            self._header(operation, spec, required)

    def _header(self, operation: DocumentedOperation, spec: JsonObject, required: bool) -> None:
        place, name, schema = spec["in"], spec["name"], self._schemas.expand(self._schema_of(spec))
        choices = [schema["const"]] if "const" in schema else schema.get("enum", [])
        value = schema.get("default", choices[0] if len(choices) == 1 else None) if required else None
        if place == "cookie":
            operation.cookies.add(name)
        elif value is not None:
            operation.headers[name] = as_text(value)
        is_key = name.lower() in map(str.lower, self._keys["header"])
        if place == "cookie" or is_key or _is_identity(name):
            if required and name not in operation.headers and not self._has_credentials:
                raise ValueError(f"it needs the {place} {name!r}, which only credentials= can give")
        elif not (required and len(choices) == 1):
            operation.needed_headers += [name] * required
            self._add(operation, spec, required=required and value is None and not self._has_credentials)

    def _schema_of(self, spec: JsonObject) -> JsonObject:
        """Swagger 2.0 has the keywords in the parameter itself, and some later documents go on doing so."""
        described = self._document.resolve(next(iter(spec["content"].values()))) if spec.get("content") else spec
        return self._schemas.convert(described.get("schema", described))

    def _add(self, operation: DocumentedOperation, spec: JsonObject, *, required: bool) -> None:
        place, name, schema = spec["in"], spec["name"], self._schema_of(spec)
        if "style" in spec and spec["style"] not in _STYLES[place]:
            raise ValueError(f"its {place} parameter {name!r} has the style {spec['style']!r}")
        if description := self._document.text(spec.get("description")):
            schema = {**schema, "description": description}
        spec = {**spec, "explode": is_true(spec["explode"])} if "explode" in spec else spec
        item = Input(place, name, spec, has_empty_default=schema.get("default") == [])
        operation.add_argument(item, schema, required=required)

    def _response(self, operation: DocumentedOperation, responses: JsonObject) -> None:
        successes = [response for status, response in responses.items() if status.startswith("2")]
        if operation.method in SAFE_METHODS or not successes:  # GitHub lists a 301 for writes that it has not done.
            operation.redirects = [status for status in range(300, 309) if {str(status), "3XX"} & responses.keys()]
        try:
            contents = [self._document.resolve(response).get("content") or {} for response in successes]
            bodies = [(kind, item) for content in contents for kind, item in content.items()]
            as_json = [(kind, item) for kind, item in bodies if is_json(kind) and "*" not in kind]
            if as_json and "application/json" not in dict(as_json) and as_json[0][0].isascii():
                operation.headers["accept"] = f"{as_json[0][0]}, */*;q=0.8"
            if len(contents) == len(as_json) == 1 and operation.method != "HEAD":
                operation.output = self._schemas.outline(self._document.resolve(as_json[0][1]).get("schema"))
        except (ValueError, TypeError, AttributeError):
            return  # A tool works without an output schema.
        if bodies and all(bare(kind) == "text/event-stream" for kind, _ in bodies):
            raise ValueError("it is an event stream, which need not end, and a tool has one result")


def _is_identity(header: str) -> bool:
    words = words_of(header)
    return "idempotency" not in words and (is_secret_name(header) or not _IDENTITY.isdisjoint(words))


def _slashes(parameter: JsonObject, is_greedy: bool) -> str | None:
    """How a path value's slashes are sent. Nearly all values have none, and one could reach an undocumented route."""
    schema = parameter.get("schema") if isinstance(parameter.get("schema"), dict) else parameter
    if is_greedy or any(is_true(parameter.get(mark)) for mark in _SLASH_MARKS):
        return "/"
    is_named_so = ["", *words_of(parameter["name"])][-1] in _PATH_WORDS or (schema or {}).get("format") == "path"
    says_so = re.search(r"(url|percent)[- ]?encoded", str(parameter.get("description")), re.I)
    return "%2F" if is_named_so or says_so else None
