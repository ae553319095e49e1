"""What reaches the service is what the document describes, or the call is refused."""

import email
import json
from urllib.parse import parse_qsl

import pytest
from fastapi.responses import JSONResponse

from fastapi_mcp_server import McpRouter
from tests.support.openapi import (
    FILE,
    FORM,
    MULTIPART,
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

PETS = {
    "Pet": {**fields("kind", kind=TEXT, friend=ref("Pet")), "discriminator": {"propertyName": "kind"}},
    "Dog": {"allOf": [ref("Pet"), fields(chip=NUMBER)]},
    "Puppy": {"allOf": [ref("Dog"), fields(weeks=NUMBER)]},
    "Cat": {"allOf": [ref("Pet"), fields(lives=NUMBER)]},
}


def parts(request):
    message = email.message_from_bytes(f"Content-Type: {request.headers['content-type']}\n\n".encode() + request.body)
    return [
        (part.get_param("name", header="content-disposition"), part["content-type"], part.get_payload(decode=True))
        for part in message.get_payload()
    ]


@pytest.mark.parametrize(
    ("schema", "sent"),
    [
        (ref("Pet"), {"kind": "Dog", "chip": 1, "friend": {"kind": "Cat", "lives": 9}}),
        (ref("Dog"), {"kind": "Puppy", "chip": 1, "weeks": 2}),
        (
            {**fields(a=TEXT), "if": fields(a={"const": "x"}), "then": fields(b=TEXT), "else": fields(c=TEXT)},
            {"c": "c"},
        ),
        ({**fields(a=TEXT), "dependentSchemas": {"a": fields(b=TEXT)}}, {"a": "a", "b": "b"}),
        ({**fields(a=TEXT), "unevaluatedProperties": TEXT}, {"b": "b"}),
        (fields(m={**fields(a=TEXT), "additionalProperties": {}}), {"m": {"b": 1}}),
        (fields(m={**fields(a=TEXT), "patternProperties": {"^x": TEXT}}), {"m": {"x1": "b"}}),
        (fields("a", "b", a=TEXT), {"a": "a", "b": 1}),
        (fields("id", id={"allOf": [{"readOnly": True}]}, a=TEXT), {"a": "a"}),
        ({"allOf": [fields(id={"readOnly": True}, a=TEXT), {"required": ["id", "a"]}]}, {"a": "a"}),
        (fields(page={**TEXT, "contentMediaType": "text/html"}, data=FILE), {"page": "<p>", "data": "é"}),
    ],
)
def test_every_field_that_a_schema_allows_arrives_unchanged(service, schema, sent):
    assert json.loads(send(posting(schema, schemas=PETS), service, sent).body) == sent


def test_a_subtypes_field_says_whose_it_is():
    assert (
        input_schema(posting(ref("Pet"), schemas=PETS))["properties"]["chip"]["description"]
        == "Where kind is Dog or Puppy."
    )


def test_a_mapping_gives_each_branch_its_tag():
    tagged = {"oneOf": [ref("A"), ref("B")], "discriminator": {"propertyName": "t", "mapping": {"a": "A", "b": "B"}}}
    schema = input_schema(posting(fields(v=tagged), schemas={"A": fields(t=TEXT), "B": fields(t=TEXT, n=NUMBER)}))
    assert [branch["properties"]["t"]["enum"] for branch in schema["properties"]["v"]["anyOf"]] == [["a"], ["b"]]


def test_media_types(service):
    patches = {"application/merge-patch+json": {"schema": {"type": "object"}}}
    source = posting({"type": "object"}, "application/json-patch+json", others=patches)
    assert send(source, service, {"body": {"a": 1}}).headers["content-type"] == "application/merge-patch+json"
    kind = "application/vnd.a+json; version=2"
    headers = send(posting(fields(a=TEXT), kind, responses={"200": {"content": {kind: {}}}}), service, {}).headers
    assert headers["content-type"] == kind and headers["accept"].startswith(kind)
    latin = posting(TEXT, "text/plain; charset=iso-8859-1")
    assert send(latin, service, {"body": "é"}).body == b"\xe9" and "only text in" in send(latin, service, {"body": "€"})
    picture = posting(FILE, "image/*")
    assert send(picture, service, {"body": "data:image/gif;base64,aGk="}).headers["content-type"] == "image/gif"
    assert "a type of image/*" in send(picture, service, {"body": "aGk="})


def test_a_forms_objects_keep_their_own_name(service):
    schema = fields(Ttl=NUMBER, Data={}, List={}, Tags={"type": "array"}, deep={"type": "object"})
    source = posting(schema, FORM, encoding={"deep": {"style": "deepObject"}})
    sent = {"Data": {"Ttl": 5}, "List": [1], "Tags": ["a", {"b": 1}], "deep": {"a": [1]}}
    pairs = [("Data", '{"Ttl":5}'), ("List", "[1]"), ("Tags", "a"), ("Tags", '{"b":1}'), ("deep[a][0]", "1")]
    assert parse_qsl(send(source, service, sent).body.decode()) == pairs
    assert "deep[a]: an empty value" in send(source, service, {"deep": {"a": [], "b": 1}})


def test_multipart_parts_have_the_documents_order_and_types(service):
    schema = fields(meta={"type": "object"}, link={"type": "object"}, picture=FILE, more={"type": "array", "items": {}})
    source = posting(
        schema, MULTIPART, encoding={"picture": {"contentType": "image/png"}, "link": {"style": "deepObject"}}
    )
    assert parts(send(source, service, {"more": ["YQ=="], "picture": "aGk=", "link": {"a": 1}, "meta": {"a": 1}})) == [
        ("meta", "application/json", b'{"a":1}'),
        ("link[a]", None, b"1"),
        ("picture", "image/png", b"hi"),
        ("more", "application/octet-stream", b"a"),
    ]


def test_a_body_is_json_until_it_has_a_file(service):
    form = fields(text=TEXT, **{"files[0]": {**TEXT, "contentEncoding": "binary"}})
    source = posting(fields(text=TEXT, links=TEXT), others={MULTIPART: {"schema": form}})
    assert send(source, service, {"text": "hi"}).body == b'{"text":"hi"}'
    sent = parts(send(source, service, {"files_0": "YQ==", "text": "hi"}))
    assert sent == [("text", None, b"hi"), ("files[0]", "application/octet-stream", b"a")]
    assert "links: cannot be sent together with files" in send(source, service, {"files_0": "YQ==", "links": "a"})


def test_a_field_takes_what_either_json_or_the_form_allows(service):
    form = fields(size={"enum": ["small"]}, image=FILE)
    source = posting(fields(size={"enum": ["auto"]}), others={MULTIPART: {"schema": form}})
    assert send(source, service, {"size": "auto"}).body == b'{"size":"auto"}'
    assert parts(send(source, service, {"size": "small", "image": "YQ=="}))[0] == ("size", None, b"small")


def test_a_choice_between_forms_with_files(service):
    source = posting({"oneOf": [fields("file", file=FILE), fields("url", url=TEXT)]}, MULTIPART)
    assert parts(send(source, service, {"file": "YQ=="})) == [("file", "application/octet-stream", b"a")]


def test_a_variable_in_a_paths_own_query(service):
    source = document("/a?lat={y}&units=si", parameters=[parameter("y", "path", NUMBER, required=True)])
    assert send(source, service, {"lat": 5}).url == "/a?units=si&lat=5"


def test_parameters_with_content_or_a_delimiter(service):
    plain = {"name": "q", "in": "query", "content": {"text/plain": {"schema": TEXT}}}
    source = document(parameters=[plain, parameter("v", "query", {}, style="pipeDelimited")])
    assert send(source, service, {"q": "abc"}).url == "/a?q=abc"
    assert "'|' separates the items" in send(source, service, {"v": ["a|b"]})


def test_headers_are_arguments_unless_they_say_who_calls(service):
    dry = parameter("X-Dry", "header", {"type": "boolean", "default": True}, required=True)
    others = [parameter(name, "header") for name in ("Idempotency-Key", "X-User-Id", "As-User", "X-Api-Key", "Shop")]
    source = document(parameters=[parameter("If-Match", "header", required=True), dry, *others])
    assert [*input_schema(source)["properties"]] == ["If-Match", "X-Dry", "Idempotency-Key", "Shop"]
    headers = send(source, service, {"If-Match": '"a b"'}).headers
    assert (headers["if-match"], headers["x-dry"]) == ('"a b"', "true")
    assert "one line of ASCII" in send(source, service, {"If-Match": "a\r\nX-User-Id: 1"})
    own = {"credentials": lambda: {"shop": "ours"}}
    assert "Shop: the server sets this" in send(source, service, {"If-Match": "a", "Shop": "theirs"}, **own)
    assert "If-Match: missing" in send(source, service, {}, **own)
    assert send(source, service, {}, credentials=lambda: {"If-Match": "*"}).headers["if-match"] == "*"


def test_a_key_goes_in_its_cookie(service):
    components = {"securitySchemes": {"key": {"type": "apiKey", "in": "cookie", "name": "sid"}}}
    source = document(parameters=[parameter("site", "cookie", required=True)], root={"components": components})
    headers = send(source, service, {}, credentials=lambda: {"sid": "k", "site": "eu"}).headers
    assert headers["cookie"] == "sid=k; site=eu" and "sid" not in headers


@pytest.mark.parametrize(
    ("own", "servers", "path"),
    [
        ("https://api.example/v1", {}, "/mirror/v1/a"),
        ("https://api.example/v2", {}, "/mirror/v2/a"),
        ("/v3", {}, "/mirror/v3/a"),
        ("https://up.example/api", {"https://up.example": "/up"}, "/up/api/a"),
        ("https://up.example/api", {}, None),
        ("https://api.example.org/v1", {}, None),
        ("//up.example", {}, None),
    ],
)
def test_an_operations_own_server(service, own, servers, path):
    source = document(servers=[{"url": own}], root={"servers": [{"url": "https://api.example/v1"}]})
    servers = {written: service.url + to for written, to in servers.items()}
    with exposed(source, f"{service.url}/mirror/v1", servers=servers, credentials=lambda: "k") as client:
        if path is None:
            assert f"pass servers=[{own!r}]" in client.left_out["POST /a"]
        else:
            client.call_tool("op")
            assert service.seen[0].url == path


def test_a_server_with_no_host_is_not_offered_as_a_cure(service):
    assert (
        "its server must begin with"
        in exposed(document(servers=[{"url": "https://"}]), service.url).left_out["POST /a"]
    )


def test_only_credentials_need_another_origin_to_be_named():
    source = document(servers=[{"url": "https://up.example"}], root={"servers": [{"url": "https://api.example"}]})
    options = [{}, {"credentials": lambda: "k"}, {"credentials": lambda: "k", "servers": ["https://up.example"]}]
    assert [len(McpRouter().expose_openapi(source, where=lambda route: True, **each)) for each in options] == [0, 1, 0]


@pytest.mark.parametrize(
    ("name", "marks", "value", "url"),
    [
        ("v", {"x-multi-segment": True}, "src/a b.py", "/files/src/a%20b.py"),
        ("v", {"x-multi-segment": True}, "", "/files/"),
        ("file_path", {}, "src/a.py", "/files/src%2Fa.py"),
        ("id", {"description": "The id or URL-encoded path."}, "a/b", "/files/a%2Fb"),
        *(("path", {}, value, None) for value in ("a/history", "a/b/history", "a/../b", "/a", "a//b", "a\\b", "")),
        ("id", {}, "a/b", None),
    ],
)
def test_a_slash_is_sent_only_where_it_reaches_no_other_operation(service, name, marks, value, url):
    source = document(f"/files/{{{name}}}", "get", parameters=[parameter(name, "path", **marks)])
    source["paths"]["/files/{other}/history"] = {"get": {}}
    assert getattr(send(source, service, {name: value}), "url", None) == url


def test_a_list_of_objects_in_a_query_is_one_json_array(service):
    source = document(method="get", parameters=[parameter("q", "query", {"type": "array", "items": fields(a=TEXT)})])
    url = send(source, service, {"q": [{"a": "1"}, {"a": "2"}]}).url
    assert parse_qsl(url.partition("?")[2]) == [("q", '[{"a":"1"},{"a":"2"}]')]


@pytest.mark.parametrize("kind", [FORM, MULTIPART])
def test_a_form_stays_in_proportion_to_its_arguments(service, kind):
    source = posting(fields(v={"type": "object"}), kind, encoding={"v": {"style": "deepObject"}})
    assert "512 characters" in send(source, service, {"v": {"k" * 600: [1, 2]}})
    assert "10000 values" in send(source, service, {"v": {"k": [1] * 10_001}})


def putting(path, *, get=True, **more):
    body = fields(
        "message", name=TEXT, note=TEXT, message=TEXT, author=TEXT, draft={"type": "boolean", "default": True}
    )
    source = posting(body, path=path, method="put", **more)
    returned = {"200": {"content": {"application/json": {"schema": fields(name=TEXT, note=TEXT)}}}}
    source["paths"][path] |= {"get": {"operationId": "read", "responses": returned}} if get else {}
    return source


@pytest.mark.parametrize(
    ("source", "required"),
    [
        (putting("/files/{id}"), "draft message"),
        (
            putting(
                "/files/{id}",
                responses={"422": {"content": {"application/json": {"schema": ref("HTTPValidationError")}}}},
            ),
            "author draft message",
        ),
        (putting("/files/{id}", get=False), "author draft message name note"),
        (putting("/files/{id}/merge", get=False), "message"),
        (putting("/files/{id}", description="Any unspecified fields will remain unchanged."), "message"),
    ],
)
def test_a_put_demands_no_value_that_a_model_could_only_invent(source, required):
    assert sorted(input_schema(source)["required"]) == sorted(["id", *required.split()])


def test_a_put_keeps_what_its_get_gives_and_leaves_out_other_optional_fields(service):
    sent, stored = {"id": "1", "name": "new", "message": "m", "draft": False}, {"name": "old", "note": "kept"}
    service.answer = JSONResponse(stored)
    send(putting("/files/{id}"), service, sent)
    assert json.loads(service.seen[1].body) == {"name": "new", "note": "kept", "message": "m", "draft": False}
    service.answer = JSONResponse({}, 503)
    send(putting("/files/{id}"), service, sent)
    assert [request.method for request in service.seen] == ["GET"]
