"""What an operation takes and gives, read from the document. Raises `ValueError` for one that cannot be a tool."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from ..._protocol.codec import JsonObject
from ..http import FILE_HELP, FORM, MULTIPART, VARIABLE, Input, Operation, is_json
from .document import Document
from .schemas import FILE, Schemas

_STYLES: dict[str, tuple[str, ...]] = {
    "path": ("simple", "label", "matrix"),
    "query": ("form", "spaceDelimited", "pipeDelimited", "deepObject"),
}
_OWN_HEADERS = ("accept", "authorization", "content-type", "content-length", "host", "transfer-encoding")


@dataclass
class DocumentedOperation(Operation):
    """With the schemas that a route has as Python types."""

    schema: JsonObject = field(default_factory=lambda: {"type": "object", "properties": {}})
    output: JsonObject = field(default_factory=dict)
    headers: dict[str, str] = field(default_factory=dict)
    """Required headers for which the document gives the value."""

    def add_argument(self, item: Input, schema: JsonObject, *, required: bool) -> None:
        if item.is_file:
            schema = {**schema, "description": f"{schema.get('description', '')} {FILE_HELP}".lstrip()}
        self.schema["properties"][name := self.add(item)] = schema
        if required:
            self.schema.setdefault("required", []).append(name)


class OperationReader:
    def __init__(self, document: Document, *, has_credentials: bool) -> None:
        self._document = document
        self._schemas = Schemas(document)
        self._has_credentials = has_credentials
        self._keys: Collection[str] = set(document.query_keys())

    def read(self, method: str, path: str, path_item: JsonObject, spec: JsonObject) -> DocumentedOperation:
        # Some documents tell the operations on one path apart with a fragment or a fixed query.
        path, _, query = path.partition("#")[0].partition("?")
        if not path.startswith("/") or "{" in query or ".." in path.split("/"):
            raise ValueError("its path must begin with '/', and hold no '..' and no variable after a '?'")
        operation = DocumentedOperation(method, path, query)
        listed = map(self._document.resolve, [*(path_item.get("parameters") or ()), *(spec.get("parameters") or ())])
        parameters = {(parameter["in"], parameter["name"]): parameter for parameter in listed}
        for name in dict.fromkeys(VARIABLE.findall(path)):
            self._parameter(operation, "path", name, parameters.get(("path", name), {"schema": {"type": "string"}}))
        for (place, name), parameter in parameters.items():
            if place == "query" and name not in self._keys:
                self._parameter(operation, place, name, parameter)
            elif place in ("header", "cookie") and parameter.get("required") and name.lower() not in _OWN_HEADERS:
                self._required_header(operation, place, name, parameter)
            elif place not in ("path", "query", "header", "cookie"):
                raise ValueError(f"its parameter {name!r} is in {place!r}, which OpenAPI 3 does not have")
        if spec.get("requestBody"):
            self._body(operation, self._document.resolve(spec["requestBody"]))
        operation.schema = self._schemas.complete(operation.schema)
        self._response(operation, spec.get("responses") or {})
        return operation

    def returned(self, spec: JsonObject) -> JsonObject:
        """The whole schema of an operation's JSON response, less its read-only fields. Empty if there is none."""
        with suppress(ValueError, TypeError, AttributeError, LookupError, StopIteration):
            content = self._document.resolve(spec["responses"]["200"])["content"]
            described = next(item for kind, item in content.items() if is_json(kind.partition(";")[0]))
            return self._schemas.complete(self._schemas.convert(described["schema"]))
        return {}

    def _parameter(self, operation: DocumentedOperation, place: Any, name: str, spec: JsonObject) -> None:
        if "style" in spec and spec["style"] not in _STYLES[place]:
            raise ValueError(f"its {place} parameter {name!r} has the style {spec['style']!r}")
        described = next(iter(spec["content"].values())) if spec.get("content") else spec
        schema = self._schemas.convert(described.get("schema"))
        if isinstance(spec.get("description"), str):
            schema = {**schema, "description": spec["description"]}
        operation.add_argument(
            Input(place, name, spec, has_empty_default=schema.get("default") == []),
            schema,
            required=place == "path" or spec.get("required") is True,
        )

    def _required_header(self, operation: DocumentedOperation, place: str, name: str, spec: JsonObject) -> None:
        """Headers and cookies are never arguments, as on exposed routes, because they carry credentials."""
        schema = self._document.resolve(spec.get("schema") or {})
        choices = schema.get("enum") or []
        value = schema.get("default", schema.get("const", choices[0] if len(choices) == 1 else None))
        if place == "header" and value is not None:
            operation.headers[name] = str(value)
        elif not self._has_credentials:
            raise ValueError(f"it needs the {place} {name!r}, which only credentials= can give")

    def _body(self, operation: DocumentedOperation, spec: JsonObject) -> None:
        content = {kind.partition(";")[0].strip().lower(): item for kind, item in (spec.get("content") or {}).items()}
        if not content:
            return
        kind = min(content, key=lambda kind: (not is_json(kind), kind != MULTIPART, kind != FORM))
        described = content[kind] or {}
        schema = self._schemas.expand(self._schemas.convert(described.get("schema")))
        if len(present := [each for each in schema.get("anyOf", ()) if each != {"type": "null"}]) == 1:
            schema = self._schemas.expand(present[0])
        has_fields = "properties" in schema
        if "*" in kind:
            kind = "application/json" if has_fields else "application/octet-stream"
        operation.media_type, operation.needs_body = kind, spec.get("required") is True
        is_structured = is_json(kind) or kind in (FORM, MULTIPART)
        if not is_structured and (has_fields or kind.startswith("multipart/")):
            raise ValueError(f"its body is {kind}, which cannot be made from arguments")
        if has_fields:
            for name, item in schema["properties"].items():
                item = item if isinstance(item, dict) else {}
                encoding = (described.get("encoding") or {}).get(name) or {}
                sent = Input(
                    "field", name, encoding, kind == MULTIPART and self._is_file(item), item.get("default") == []
                )
                operation.add_argument(sent, item, required=name in schema.get("required", ()) and operation.needs_body)
            if schema.get("additionalProperties", False) is not False:
                operation.schema["additionalProperties"] = schema["additionalProperties"]
                operation.takes_any_field = True
            return
        is_file = not is_structured and (FILE in schema or not kind.startswith("text/"))
        if not is_structured:
            schema = {"type": "string", **({FILE: "base64"} if is_file else {})}
        elif not is_json(kind) and "anyOf" not in schema:
            schema = {**schema, "type": "object"}
        if isinstance(spec.get("description"), str):
            schema = {**schema, "description": spec["description"]}
        if kind == MULTIPART and any(
            self._is_file(item)
            for branch in schema.get("anyOf", ())
            for item in self._schemas.expand(branch).get("properties", {}).values()
        ):
            raise ValueError("its body is a choice between forms that hold files")
        operation.add_argument(Input("body", "body", {}, is_file), schema, required=operation.needs_body)

    def _is_file(self, schema: JsonObject, depth: int = 3) -> bool:
        schema = self._schemas.expand(schema)
        inner = [each for each in (schema.get("items"), *schema.get("anyOf", ())) if isinstance(each, dict)]
        return FILE in schema or (depth > 0 and any(self._is_file(each, depth - 1) for each in inner))

    def _response(self, operation: DocumentedOperation, responses: JsonObject) -> None:
        successes = [response for status, response in responses.items() if status.startswith("2")]
        try:
            contents = [self._document.resolve(response).get("content") or {} for response in successes]
            bodies = [(kind.partition(";")[0], item) for content in contents for kind, item in content.items()]
            if len(contents) == len(bodies) == 1 and is_json(bodies[0][0]) and operation.method != "HEAD":
                operation.output = self._schemas.outline(bodies[0][1].get("schema"))
        except (ValueError, TypeError, AttributeError):
            return  # A tool works without an output schema.
        if bodies and all(kind == "text/event-stream" for kind, _ in bodies):
            raise ValueError("it is an event stream, which need not end, and a tool has one result")
