"""Documents as their owners publish them: every version, several files, loose types, and costly schemas."""

import json

import pytest

from fastapi_mcp_server import McpRouter
from fastapi_mcp_server.testing import McpTestClient
from tests.support.apps import app_of
from tests.support.openapi import (
    FORM,
    NUMBER,
    TEXT,
    document,
    exposed,
    fields,
    input_schema,
    parameter,
    posting,
    ref,
    send,
)


def swagger(*parameters, **more):
    paths = {"/a": {"post": {"operationId": "op", "parameters": list(parameters), **more}}}
    return {"swagger": "2.0", "paths": paths, "definitions": {"Pet": fields("name", name={**TEXT, "x-nullable": True})}}


@pytest.mark.parametrize(
    ("kind", "query"),
    [(None, "v=1,2"), ("multi", "v=1&v=2"), ("pipes", "v=1%7C2"), ("ssv", "v=1%202"), ("tsv", "v=1%092")],
)
def test_swaggers_collection_formats(service, kind, query):
    listed = {
        "name": "v",
        "in": "query",
        "type": "array",
        "items": NUMBER,
        **({"collectionFormat": kind} if kind else {}),
    }
    assert send(swagger(listed), service, {"v": [1, "2"]}).url == f"/a?{query}"


def test_swaggers_bodies_and_forms(service):
    body = {"name": "pet", "in": "body", "required": True, "schema": {"$ref": "#/definitions/Pet"}}
    request = send(swagger(body, consumes=["*/*"]), service, {"name": None})
    assert (request.headers["content-type"], request.body) == ("application/json", b'{"name":null}')
    note = {"name": "note", "in": "formData", "type": "string", "required": True}
    assert send(swagger(note, consumes=[FORM, "application/json"]), service, {"note": "a b"}).body == b"note=a%20b"
    assert "note: missing" in send(swagger(note), service, {})
    upload = send(swagger(note, {"name": "f", "in": "formData", "type": "file"}), service, {"note": "n", "f": "aGk="})
    assert b'filename="f"' in upload.body and b"\r\n\r\nhi\r\n" in upload.body


def test_swaggers_host_and_keys(service):
    key = {"type": "apiKey", "in": "query", "name": "key"}
    root = {"host": service.url[7:], "basePath": "/v1", "schemes": ["http"], "securityDefinitions": {"key": key}}
    mcp = McpRouter()
    mcp.expose_openapi({**swagger(), **root}, where=lambda route: True, credentials=lambda: {"key": "k"})
    with McpTestClient(app_of(mcp)) as client:
        client.call_tool("op")
    assert service.seen[0].url == "/v1/a?key=k"


def test_what_3_2_adds(service):
    whole = {"name": "q", "in": "querystring", "content": {FORM: {"schema": fields(a=NUMBER)}}}
    source = document(method="query", version="3.2.0", parameters=[whole])
    request = send(source, service, {"q": {"a": 1}})
    assert (request.method, request.url) == ("QUERY", "/a?a=1")
    copy = {
        "operationId": "op",
        "requestBody": {"content": {"application/json": {"$ref": "#/components/mediaTypes/To"}}},
    }
    source["paths"] = {"/a": {"additionalOperations": {"COPY": copy}}}
    source["components"] = {"mediaTypes": {"To": {"schema": fields(to=TEXT)}}}
    request = send(source, service, {"to": "b"})
    assert (request.method, request.body) == ("COPY", b'{"to":"b"}')


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(json.dumps(content))


def test_references_are_relative_to_the_file_that_holds_them(service, tmp_path):
    pot = fields(size={"$ref": "#/Size"}, lid={"$ref": "../api.json#/components/schemas/Lid"}, inner={"$ref": "#/Pot"})
    body = {"content": {"application/json": {"schema": {"$ref": "../my%20models/pot.yaml#/Pot"}}}}
    root = {**document(schemas={"Lid": TEXT}), "paths": {"/a": {"post": {"$ref": "./paths/a.json"}}}}
    operation = {"operationId": "op", "requestBody": body}
    write(tmp_path, {"api.json": root, "paths/a.json": operation, "my models/pot.yaml": {"Pot": pot, "Size": NUMBER}})
    sent = send(tmp_path / "api.json", service, {"lid": "tin", "inner": {"size": "2"}})
    assert json.loads(sent.body) == {"lid": "tin", "inner": {"size": 2}}


@pytest.mark.parametrize(
    "reference", ["../other.json", "%2e%2e/other.json", "link.json", "{folder}/other.json", "{url}/a"]
)
def test_no_reference_leaves_the_documents_folder(service, tmp_path, reference):
    source = posting({"$ref": reference.format(folder=tmp_path, url=service.url)})
    write(tmp_path, {"api/api.json": source, "other.json": fields(a=TEXT)})
    (tmp_path / "api/link.json").symlink_to(tmp_path / "other.json")
    assert "outside the document" in exposed(tmp_path / "api/api.json", service.url).left_out["POST /a"]
    assert service.seen == []


@pytest.mark.parametrize(
    ("text", "key"),
    [
        ('{"openapi": "3.0.0", "paths": {"/a": {"get": {}}, "/a": {"put": {}}}}', "/a"),
        ("openapi: 3.0.0\npaths:\n  /a: {get: {}}\n  /b: {}\n  '/a': {put: {}}", "/a"),
        ("openapi: 3.0.0\npaths:\n  /a:\n    get: {responses: {}}\n    get: {responses: {}}", "get"),
    ],
)
def test_a_path_written_twice_is_an_error(tmp_path, text, key):
    (tmp_path / "api").write_text(text)
    with pytest.raises(ValueError, match=f"it has '{key}' twice"):
        exposed(tmp_path / "api", "http://127.0.0.1:1")


LOOSE = """
openapi: 3.0
paths:
  /a:
    get:
      parameters:
        - {name: year, in: query, required: 'true', schema: {type: string, enum: [2025, 1.10, true], default: 2025}}
        - {name: size, in: Query, schema: {type: Integer, minimum: '1', maximum: 9.50, enum: ['1', 2], default: big}}
        - {name: flag, in: query, type: boolean, default: 'False'}
        - {name: code, in: query, schema: {type: string, pattern: '/^a+$/', maxLength: '3'}}
        - {name: state, in: query, schema: {type: string, enum: [], allOf: [{enum: [open]}]}}
"""


def test_loosely_typed_values_are_read_as_they_were_meant(tmp_path):
    (tmp_path / "api.yaml").write_text(LOOSE)
    schema = input_schema(tmp_path / "api.yaml")
    assert schema["required"] == ["year"] and schema["properties"] == {
        "year": {**TEXT, "enum": ["2025", "1.10", "true"], "default": "2025"},
        "size": {**NUMBER, "minimum": 1, "maximum": 9.5, "enum": [1, 2]},
        "flag": {"type": "boolean", "default": False},
        "code": {**TEXT, "pattern": "^a+$", "maxLength": 3},
        "state": {**TEXT, "enum": ["open"]},
    }


def test_a_wrong_leaf_deep_in_a_recursive_union_is_named(service):
    branches = [fields("op", "args", args={"items": ref("Filter")}, op={"enum": [op]}) for op in ("and", "or", "not")]
    source = posting(fields(f=ref("Filter")), schemas={"Filter": {"oneOf": [*branches, fields("name", name=NUMBER)]}})
    good, bad = {"name": 1}, {"name": "x"}
    for _ in range(40):
        good, bad = ({"op": "not", "args": [each]} for each in (good, bad))
    assert json.loads(send(source, service, {"f": good}).body) == {"f": good}
    assert f"f{'.args[0]' * 40}.name: " in send(source, service, {"f": bad})


def test_a_written_schemas_recursive_union_is_explained_as_quickly(mcp, app):
    node = {"anyOf": [{"type": "array", "items": {"$ref": "#/$defs/n"}, "maxItems": n} for n in (1, 2, 3)] + [NUMBER]}
    mcp.tool(name="op", input_schema={**fields(f={"$ref": "#/$defs/n"}), "$defs": {"n": node}})(lambda: None)
    with McpTestClient(app) as client:
        assert f"f{'[0]' * 40}: " in client.call_tool("op", {"f": json.loads(f'{"[" * 40}"x"{"]" * 40}')}).text


def chain(link, depth=30):
    return {f"S{n}": link(ref(f"S{n + 1}")) for n in range(depth)} | {f"S{depth}": fields(z=TEXT)}


@pytest.mark.parametrize(
    "link",
    [
        lambda inner: fields(a={"allOf": [inner, {"type": "object"}]}, b={"allOf": [inner, {"required": ["a"]}]}),
        lambda inner: {**fields(a=inner), "oneOf": [{"required": ["a"]}, fields(b=TEXT)]},
        lambda inner: {"type": ["object", "array"], "properties": {"a": inner}, "items": inner},
        lambda inner: {"allOf": [inner, {"oneOf": [fields(**{f"{n}{inner['$ref'][-2:]}": TEXT}) for n in "abc"]}]},
    ],
    ids=["allOf", "union", "types", "unions"],
)
def test_shared_schemas_are_not_written_out_again(link):
    source = posting(fields(v=ref("S0")), schemas=chain(link))
    assert len(json.dumps(input_schema(source))) < 30 * len(json.dumps(source))


def test_a_schema_with_too_many_combinations_is_left_out_and_costs_no_other():
    def link(inner):
        return {"oneOf": [{"allOf": [inner, fields(**{name: TEXT})]} for name in "ab"]}

    source = posting(fields(v=ref("S0")), schemas=chain(link))
    source["paths"]["/b"] = {"get": {"parameters": [parameter("v", "query", ref("S29"))]}}
    (reason,) = exposed(source, "http://127.0.0.1:1").left_out.values()
    assert "needs more than 100000 schemas" in reason


def test_a_wide_response_that_holds_itself_loads():
    wide = {"S": fields(**{f"f{n}": ref("S") for n in range(2000)})}
    assert input_schema(
        document(schemas=wide, responses={"200": {"content": {"application/json": {"schema": ref("S")}}}})
    )
