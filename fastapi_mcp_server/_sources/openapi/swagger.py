"""An operation of Swagger 2.0, as OpenAPI 3 writes it. Schemas need no change."""

from ..._protocol.codec import JsonObject
from ..http import FORM, MULTIPART, bare
from .document import Document, is_true

_STYLES = {"ssv": "spaceDelimited", "pipes": "pipeDelimited", "tsv": "tabDelimited"}


def upgraded(document: Document, spec: JsonObject, parameters: list[JsonObject]) -> JsonObject:
    """`parameters` are the path's and the operation's own, with references followed."""
    consumes, produces = (spec.get(key) or document.root.get(key) or [] for key in ("consumes", "produces"))
    forms = [kind for kind in consumes if bare(kind) in (FORM, MULTIPART)]
    new: JsonObject = {**spec, "parameters": [], "responses": {}}
    fields = {}
    for each in parameters:
        if each["in"] == "body":
            kinds = [kind for kind in consumes if kind not in forms] or forms or ["application/json"]
            new["requestBody"] = {**each, "content": {kind: {"schema": each.get("schema")} for kind in kinds}}
        elif each["in"] == "formdata":
            fields[each["name"]] = each
        else:
            new["parameters"].append({**each, **_style(each)})
    if fields:
        required = [name for name, each in fields.items() if is_true(each.get("required"))]
        described = {
            "schema": {"type": "object", "properties": fields, "required": required},
            "encoding": {name: _style(each) for name, each in fields.items()},
        }
        has_file = any(each.get("type") == "file" for each in fields.values())
        kinds = [MULTIPART] if has_file else forms or [FORM]
        new["requestBody"] = {"required": bool(required), "content": dict.fromkeys(kinds, described)}
    for status, response in (spec.get("responses") or {}).items():
        if status.startswith(("2", "3")):
            schema = (response := document.resolve(response)).get("schema")
            content = {kind: {"schema": schema} for kind in produces or ["application/json"] if schema}
            new["responses"][status] = {**response, "content": content}
    return new


def _style(parameter: JsonObject) -> JsonObject:
    if parameter.get("type") != "array":
        return {}
    kind = parameter.get("collectionFormat", "csv")
    return {"explode": kind == "multi", **({"style": _STYLES[kind]} if kind in _STYLES else {})}
