"""The arguments that stand for an operation's body."""

import codecs
import re
from collections.abc import Sequence
from typing import Any

from ..._protocol.codec import JsonObject
from ..encoding import ANY_VALUE
from ..http import FORM, MULTIPART, Input, bare, is_json
from .document import Document, is_true
from .keywords import NOTES
from .request import DocumentedOperation
from .schemas import Schemas

_FILE = {"type": "string", "contentEncoding": "base64"}
_NULL = {"type": "null"}
# JSON Patch has a form of its own, so it is the last kind of JSON. A merge patch is just the fields to change.
_PREFERRED = ("application/json", "application/merge-patch+json", "+json", "*/*", MULTIPART, FORM, "patch", "")


def _rank(media_type: str) -> int:
    kind = bare(media_type)
    if kind not in _PREFERRED:
        kind = "patch" if "json-patch" in kind else "+json" if is_json(kind) else ""
    return _PREFERRED.index(kind)


def _rules(schema: JsonObject) -> JsonObject:
    return {key: value for key, value in schema.items() if key not in NOTES}


class BodyReader:
    def __init__(self, document: Document, schemas: Schemas) -> None:
        self._document = document
        self._schemas = schemas

    def read(self, operation: DocumentedOperation, spec: JsonObject) -> None:
        content = {kind: self._document.resolve(item or {}) for kind, item in (spec.get("content") or {}).items()}
        if not content:
            return
        written = min(content, key=_rank)
        kind, described, schema = bare(written), content[written], self._schema(content[written])
        if "*" in kind and (is_json(kind) or "properties" in schema or schema.get("type") in ("object", "array")):
            kind = written = "application/json"
        elif kind in ("*/*", "text/*") and schema.get("type") and schema.get("format") != "binary":
            kind = written = "text/plain"
        operation.media_type, operation.content_type = kind, written
        operation.needs_body = is_true(spec.get("required"))
        if not (is_json(kind) or kind in (FORM, MULTIPART)):
            self._raw(operation, schema, [*content], spec)
            return
        fields = self._fields(schema)
        has_files = kind == MULTIPART and any(map(self._with_files, fields["properties"].values()))
        if "json-patch" in kind and schema.get("type") != "array":
            whole = {"type": "array", "items": {"type": "object"}, "description": "A JSON Patch (RFC 6902)."}
            operation.add_argument(Input("body", "body"), whole, required=operation.needs_body)
        elif "properties" in schema or has_files or self._has_subtypes(described):
            self._add_fields(operation, fields, described, kind)
        elif schema.get("additionalProperties") is not False:
            whole = schema if is_json(kind) or "anyOf" in schema else {**schema, "type": "object"}
            item = Input("body", "body", {"encoding": described.get("encoding") or {}})
            operation.add_argument(item, self._described(whole, spec), required=operation.needs_body)
        for other in (item for name, item in content.items() if bare(name) == MULTIPART and is_json(kind)):
            self._add_upload(operation, other)

    def _schema(self, described: JsonObject) -> JsonObject:
        schema = self._schemas.expand(self._schemas.convert(described.get("schema")))
        present = [each for each in schema.get("anyOf", ()) if each != _NULL]
        return self._schemas.expand(present[0]) if len(present) == 1 else schema

    def _has_subtypes(self, described: JsonObject) -> bool:
        keywords = {key for part in self._schemas.parts([described.get("schema")]) for key in part}
        return keywords & {"discriminator", "oneOf", "anyOf"} == {"discriminator"}

    def _described(self, schema: JsonObject, spec: JsonObject) -> JsonObject:
        return {**schema, "description": text} if (text := self._document.text(spec.get("description"))) else schema

    def _raw(self, operation: DocumentedOperation, schema: JsonObject, kinds: list[str], spec: JsonObject) -> None:
        kind = operation.media_type
        if "properties" in schema or kind.startswith("multipart/"):
            raise ValueError(f"its body is {kind}, which cannot be made from arguments")
        is_text = kind.startswith("text/") or re.search(r"[/+-](xml|yaml|sdp|sql|graphql|ndjson|jsonl)$", kind)
        is_file = schema.get("format") == "binary" or "*" in kind or not is_text
        charset = re.search(r'charset="?([\w-]+)', operation.content_type, re.I)
        own = {"contentType": ",".join(kinds), "charset": codecs.lookup(charset[1] if charset else "utf-8").name}
        schema = self._described(_FILE if is_file else {"type": "string"}, spec)
        operation.add_argument(Input("body", "body", own, is_file), schema, required=operation.needs_body)

    def _fields(self, schema: JsonObject) -> JsonObject:
        """An object with the fields of every branch. It requires those that all branches do."""
        branches = [self._schemas.expand(each) for each in schema.get("anyOf", ()) if each != _NULL]
        if not branches:
            return {"properties": {}, **schema}
        tag = schema.get("discriminator", {}).get("propertyName")
        branches = [self._fields(each) for each in branches]
        found: dict[str, list[JsonObject]] = {}
        for branch in branches:
            for name in branch["properties"]:
                found.setdefault(name, []).append(branch)
        fields = {}
        for name, owners in found.items():
            forms = list({repr(each): each for each in (owner["properties"][name] for owner in owners)}.values())
            fields[name] = forms[0] if len(forms) == 1 else {"anyOf": forms}
            tags = [self._schemas.expand(owner["properties"].get(tag, {})).get("enum", ()) for owner in owners]
            if len(owners) < len(branches) and all(tags):
                note = f"Where {tag} is {' or '.join(str(value) for own in tags for value in own)}."
                fields[name] = {**fields[name], "description": f"{note} {fields[name].get('description', '')}".strip()}
        required = [name for name in found if all(name in each.get("required", ()) for each in branches)]
        is_open = any(each.get("additionalProperties") for each in branches)
        return {"properties": fields, "required": required, "additionalProperties": is_open}

    def _add_fields(self, operation: DocumentedOperation, schema: JsonObject, described: JsonObject, kind: str) -> None:
        for name in schema["properties"]:
            required = operation.needs_body and name in schema.get("required", ())
            operation.add_argument(*self._field(name, schema, described, kind), required=required)
        if schema.get("additionalProperties", False) is not False:
            operation.schema["additionalProperties"] = schema["additionalProperties"]
            operation.takes_any_field = True

    def _field(self, name: str, body: JsonObject, described: JsonObject, kind: str) -> tuple[Input, JsonObject]:
        schema, encoding = body["properties"][name], (described.get("encoding") or {}).get(name) or {}
        may_be_file = kind == MULTIPART and not is_json(encoding.get("contentType", ""))
        as_file = self._with_files(schema) if may_be_file else None
        encoding = {**encoding, ANY_VALUE: not _rules(self._schemas.expand(schema))}
        return Input("field", name, encoding, as_file is not None, schema.get("default") == []), as_file or schema

    def _add_upload(self, operation: DocumentedOperation, described: JsonObject) -> None:
        """For a body that is JSON, or a multipart form when it has files."""
        form = self._fields(self._schema(described))
        fields = [self._field(name, form, described, MULTIPART) for name in form["properties"]]
        if not any(item.is_file for item, _ in fields):
            return
        own = {item.name: name for name, item in operation.inputs.items() if item.place in ("field", "body")}
        operation.upload = {own["body"]: Input("body", "body")} if "body" in own else {}
        for item, schema in fields:
            if item.is_file or not (item.name in own or "body" in own):
                name = operation.add_argument(item, schema, required=False)
                operation.starts_upload.add(name)
            elif (name := own.get(item.name, "")) == "":
                continue
            elif _rules(in_json := operation.schema["properties"][name]) != _rules(schema):
                operation.schema["properties"][name] = {"anyOf": [in_json, schema]}
            operation.upload[name] = item
        both = {name for name, item in operation.upload.items() if item.name in form.get("required", ())}
        required = operation.schema.get("required", [])
        required[:] = [name for name in required if name in both or name not in own.values()]

    def _with_files(self, schema: JsonObject, depth: int = 3) -> JsonObject | None:
        """A form field's schema with base64 in place of each file, or None if it holds none."""
        schema = self._schemas.expand(schema)
        notes: JsonObject = {key: schema[key] for key in ("title", "description") if key in schema}
        is_raw = "contentEncoding" not in schema and not is_json(schema.get("contentMediaType", "+json"))
        is_untyped = self._document.version >= (3, 1) and not _rules(schema)
        if schema.get("format") == "binary" or is_raw or is_untyped:
            return {**notes, **_FILE}
        inner: Sequence[Any] = schema.get("anyOf") or ([schema["items"]] if "items" in schema else [])
        files = [self._with_files(each, depth - 1) for each in inner if depth]
        if not any(files):
            return None
        changed = [file or each for file, each in zip(files, inner, strict=True)]
        return {**schema, **({"anyOf": changed} if "anyOf" in schema else {"items": changed[0]})}
