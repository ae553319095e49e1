"""What a route receives when it is called as a tool."""

import base64
from datetime import date
from typing import Annotated, Literal

import pytest
from fastapi import Body, Cookie, Depends, FastAPI, File, Form, Header, Query, Request, Security, UploadFile
from fastapi.security import APIKeyQuery
from pydantic import AfterValidator, BaseModel, Field, SecretStr

from fastapi_mcp_server import McpContext
from fastapi_mcp_server.testing import AsyncMcpTestClient
from tests.support.results import without_reader
from tests.support.versions import needs_fastapi

pytestmark = pytest.mark.anyio


async def call(app, name, arguments=None, **options):
    async with AsyncMcpTestClient(app, **options) as client:
        return await client.call_tool(name, arguments)


async def schema(app, **options):
    async with AsyncMcpTestClient(app, **options) as client:
        (tool,) = without_reader(await client.list_tools())
    return tool["inputSchema"]


class Patch(BaseModel):
    id: int | None = None
    title: str | None = "untitled"


async def test_path_and_query_parameters_are_arguments(app, mcp, version):
    @mcp.expose
    @app.get("/teams/{team}/tickets")
    def find(team: str, tag: Annotated[list[str], Query()], since: date | None = None, open: bool = True, n: int = 5):
        return [team, tag, since, open, n]

    arguments = {"team": "ä b?#%2F", "tag": ["a&b", "c"], "since": "2026-01-02", "open": False}
    reply = await call(app, "find", arguments, protocol_version=version)
    assert '["ä b?#%2F",["a&b","c"],"2026-01-02",false,5]' in reply.text


async def test_the_schema_has_constraints_defaults_and_descriptions(app, mcp):
    def paging(size: Annotated[int, Query(alias="page-size", le=50, description="Per page.")] = 20): ...

    @mcp.expose
    @app.get("/teams/{team}/{unread:int}", dependencies=[Depends(paging)])
    def find(team: str, tags: Annotated[list[str], Query(default_factory=list)], text: str | None = None):
        """Find tickets.

        Args:
            team: Whose.
        """

    found = await schema(app)
    assert found["required"] == ["team", "unread"]
    assert found["properties"] == {
        "team": {"type": "string", "description": "Whose."},
        "unread": {"type": "integer"},
        "tags": {"type": "array", "items": {"type": "string"}},
        "text": {"anyOf": [{"type": "string"}, {"type": "null"}]},
        "page-size": {"type": "integer", "maximum": 50, "default": 20, "description": "Per page."},
    }


async def test_near_misses_are_repaired_and_mistakes_named(app, mcp):
    @mcp.expose
    @app.get("/find")
    def find(tags: Annotated[list[str], Query()], page_size: Annotated[int, Query(le=50)] = 20):
        return {"tags": tags, "size": page_size}

    repaired = await call(app, "find", {"tags": '["a"]', "page_size": None, "toolCallId": "x"})
    assert repaired.structured == {"tags": ["a"], "size": 20}
    assert "page_size" in (await call(app, "find", {"tags": ["a"], "pageSize": 3})).text
    assert "page_size: Input should be less" in (await call(app, "find", {"tags": ["a"], "page_size": 99})).text


async def test_an_id_in_path_and_body_is_two_arguments(app, mcp):
    @mcp.expose
    @app.put("/a/{id}")
    def nested(id: int, patch: Patch):
        return [id, patch.id]

    @mcp.expose
    @app.put("/b/{id}")
    def flat(id: int, other: Annotated[int, Body(alias="id", embed=True)], q: Annotated[int, Query(alias="id")]):
        return [id, other, q]

    assert (await call(app, "nested", {"id": 1, "patch": {"id": 2, "title": "a"}})).structured == {"result": [1, 2]}
    assert (await call(app, "flat", {"id": 1, "body_id": 2, "query_id": 3})).structured == {"result": [1, 2, 3]}


async def test_a_sole_model_gives_its_fields_and_null_differs_from_absent(app, mcp):
    @mcp.expose
    @app.patch("/ticket")
    def change(patch: Patch):
        return patch.model_dump(exclude_unset=True)

    assert set((await schema(app))["properties"]) == {"id", "title"}
    assert (await call(app, "change", {"title": None})).structured == {"title": None}
    assert (await call(app, "change", {})).structured == {}


async def test_values_arrive_as_sent_and_are_transformed_once(app, mcp):
    class Login(BaseModel):
        password: SecretStr = Field(alias="passWord")
        cents: Annotated[int, AfterValidator(lambda euros: euros * 100)]

    @mcp.expose
    @app.post("/login")
    def login(login: Login):
        return [login.password.get_secret_value(), login.cents]

    assert (await call(app, "login", {"passWord": "s3", "cents": 2})).structured == {"result": ["s3", 200]}


async def test_list_scalar_embedded_and_tagged_bodies(app, mcp):
    class Cat(BaseModel):
        kind: Literal["cat"]

    class Dog(BaseModel):
        kind: Literal["dog"]

    @app.post("/list", tags=["t"])
    def as_list(ids: list[int]):
        return ids

    @app.post("/scalar", tags=["t"])
    def as_scalar(count: Annotated[int, Body()] = 7):
        return count

    @app.post("/embedded", tags=["t"])
    def embedded(patch: Annotated[Patch, Body(embed=True)]):
        return patch.id

    @app.post("/two", tags=["t"])
    def two(patch: Patch, note: Annotated[str, Body()] = "none"):
        return [patch.id, note]

    @app.post("/pet", tags=["t"])
    def tagged(pet: Annotated[Cat | Dog, Body(discriminator="kind")]):
        return [type(pet).__name__]

    @app.post("/raw", tags=["t"])
    def raw(data: Annotated[bytes, Body(media_type="application/octet-stream")]):
        return list(data)

    @app.post("/text", tags=["t"])
    def text(note: Annotated[str, Body(media_type="text/plain")]):
        return [note]

    mcp.expose_routes(tags=["t"])
    for name, arguments, expected in [
        ("as_list", {"ids": [1, 2]}, [1, 2]),
        ("as_scalar", {"count": 0}, 0),
        ("as_scalar", {}, 7),
        ("embedded", {"patch": {"id": 3}}, 3),
        ("two", {"patch": {"id": 3}}, [3, "none"]),
        ("tagged", {"pet": {"kind": "dog"}}, ["Dog"]),
        ("raw", {"data": "AP8="}, [0, 255]),
        ("text", {"note": 'a "b"'}, ['a "b"']),
    ]:
        assert (await call(app, name, arguments)).structured == {"result": expected}, name


async def test_query_and_form_models_are_flat(app, mcp):
    class Filter(BaseModel, extra="forbid"):
        limit: int = Field(10, le=20)
        tags: list[str] = []

    class Login(BaseModel):
        user: str
        remember: bool = False

    @mcp.expose
    @app.post("/login")
    def login(filter: Annotated[Filter, Query()], form: Annotated[Login, Form()], request: Request):
        return [filter.limit, filter.tags, form.user, form.remember, request.headers["content-type"]]

    reply = await call(app, "login", {"tags": ["a"], "user": "a=b&c", "remember": True, "toolCallId": "x"})
    assert reply.structured == {"result": [10, ["a"], "a=b&c", True, "application/x-www-form-urlencoded"]}


async def test_files_arrive_as_base64(app, mcp):
    @mcp.expose
    @app.post("/upload")
    async def upload(
        file: UploadFile,
        more: Annotated[list[bytes], File()],
        note: Annotated[str, Form()],
        no: UploadFile | None = None,
    ):
        return [file.filename, file.content_type, list(await file.read()), [list(m) for m in more], note, no]

    data = base64.b64encode(b"\x00\xff\r\n").decode()
    arguments = {"file": data, "more": ["AQ==", "Ag=="], "note": "é\r\n--"}
    plain = ["file", "application/octet-stream", [0, 255, 13, 10], [[1], [2]], "é\r\n--", None]
    assert (await call(app, "upload", arguments)).structured == {"result": plain}
    named = await call(app, "upload", {**arguments, "file": "data:image/png;name=..%2Fa%22%0A.png;base64," + data})
    assert named.structured["result"][:2] == ["a%22%0A.png", "image/png"]
    assert "no: Input should be a valid string" in (await call(app, "upload", {**arguments, "no": None})).text
    assert "file: a file must be base64" in (await call(app, "upload", {**arguments, "file": "*"})).text
    assert (await schema(app))["properties"]["file"]["contentEncoding"] == "base64"


async def test_headers_cookies_and_keys_are_the_callers_own(app, mcp):
    @mcp.expose
    @app.get("/me")
    def me(
        x_user: Annotated[str, Header()],
        theme: Annotated[str, Cookie()],
        key: Annotated[str, Security(APIKeyQuery(name="key"))],
        request: Request,
        internal: Annotated[bool, Query(include_in_schema=False)] = False,
    ):
        others = [request.headers.get(name) for name in ("traceparent", "accept-encoding", "if-none-match")]
        return [x_user, theme, key, internal, request.client.host, *others]

    headers = {"x-user": "ada", "cookie": "theme=dark", "traceparent": "t", "accept-encoding": "gzip"}
    forged = {"x_user": "eve", "x-user": "eve", "theme": "light", "key": "forged", "internal": True}
    assert (await call(app, "me", forged, path="/mcp?key=k1", headers=headers)).text.count("unknown name") == 5
    reply = await call(app, "me", {}, path="/mcp?key=k1", headers={**headers, "if-none-match": "*"})
    assert reply.structured == {"result": ["ada", "dark", "k1", False, "127.0.0.1", "t", None, None]}
    assert (await schema(app))["properties"] == {}


async def test_an_invalid_cookie_is_named_but_not_shown(app, mcp):
    @mcp.expose
    @app.get("/me")
    def me(session: Annotated[int, Cookie()]): ...

    reply = await call(app, "me", headers={"cookie": "session=secret"})
    assert reply.is_error and "cookie.session" in reply.text and "secret" not in reply.text


async def test_what_the_endpoint_reads_from_its_url_is_never_an_argument(mcp):
    def region(region: str):
        return region

    app = FastAPI(dependencies=[Depends(region)])
    app.include_router(mcp, prefix="/{tenant}")

    @mcp.expose
    @app.get("/{tenant}/tickets/{id}")
    def ticket(tenant: str, id: int, where: Annotated[str, Depends(region)]):
        """Args:
        tenant: Whose.
        """
        return [tenant, id, where]

    assert set((await schema(app, path="/acme/mcp?region=eu"))["properties"]) == {"id"}
    reply = await call(app, "ticket", {"tenant": "other", "region": "us", "id": 1}, path="/acme/mcp?region=eu")
    assert reply.text.count("unknown name") == 2
    reply = await call(app, "ticket", {"id": 1}, path="/acme/mcp?region=eu")
    assert reply.structured == {"result": ["acme", 1, "eu"]}


@pytest.mark.parametrize("id", ["me", "ME", "1/private", "", "..", ".", "a\0", "files", "root"])
async def test_no_argument_reaches_another_route(app, mcp, id):
    ran = []
    app.get("/users/me")(lambda: ran.append("me"))
    app.get("/users/")(lambda: ran.append("all"))
    app.get("/users/{id}/private")(lambda id: ran.append("private"))
    app.add_route("/users/files", lambda request: ran.append("starlette"))

    @mcp.expose(path="/users/{id}")
    @app.get("/users/{id}")
    @app.get("/users/root")
    def user(id: str = "root"):
        ran.append("user")

    @app.middleware("http")
    async def lower_case(request, call_next):
        request.scope["path"] = request.scope["path"].lower()
        return await call_next(request)

    assert (await call(app, "user", {"id": id})).is_error
    assert ran == []
    assert not (await call(app, "user", {"id": "7"})).is_error
    assert ran == ["user"]


async def test_a_path_parameter_takes_segments_but_no_way_up(app, mcp):
    @mcp.expose
    @app.get("/files/{name:path}")
    def read(name: str):
        return name

    assert (await call(app, "read", {"name": "a/b.txt"})).text == "a/b.txt"
    for name in ("a/../../b", "/etc/hosts", "..\\b"):
        assert "name: cannot be part of this path" in (await call(app, "read", {"name": name})).text
    assert len((await call(app, "read", {"name": "a" * 8192})).text) == 8192
    assert "8192 characters at most" in (await call(app, "read", {"name": "a" * 8193})).text


async def test_a_query_is_no_longer_than_a_server_would_take(app, mcp):
    @mcp.expose
    @app.get("/search")
    def search(q: str, page: int = 1):
        return len(q)

    assert (await call(app, "search", {"q": "a" * 60_000})).structured == {"result": 60_000}
    for text in ("a" * 70_000, "é" * 20_000):
        assert "q: too long" in (await call(app, "search", {"q": text, "page": 2})).text


async def test_in_a_mounted_app_urls_and_mount_parameters_hold(app, mcp):
    @mcp.expose
    @app.get("/where")
    def where(request: Request):
        return [request.url.path, str(request.url_for("api:where", org="x")), request.path_params]

    outer = FastAPI()
    outer.mount("/{org}", app, name="api")
    reply = await call(outer, "where", path="/acme/mcp")
    assert reply.structured == {"result": ["/acme/where", "http://testserver/x/where", {"org": "acme"}]}


@pytest.mark.parametrize("path", ["/mcp", "/api/mcp"])
async def test_a_root_path_is_served_whether_or_not_the_proxy_strips_it(app, mcp, path):
    async def server(scope, receive, send):
        await app({**scope, "root_path": "/api"}, receive, send)

    @mcp.expose
    @app.get("/where")
    def where(request: Request):
        return request.scope["path"]

    assert (await call(server, "where", path=path)).text == path.replace("mcp", "where")


@needs_fastapi("0.159")
async def test_an_optional_query_model_can_be_left_out(app, mcp):
    class Near(BaseModel):
        km: int = Field(gt=0)

    @mcp.expose
    @app.get("/find")
    def find(near: Annotated[Near | None, Query()] = None):
        return [near and near.km]

    assert (await call(app, "find")).structured == {"result": [None]}
    assert (await call(app, "find", {"km": 2})).structured == {"result": [2]}
    assert "km: Input should be greater" in (await call(app, "find", {"km": 0})).text


async def test_a_route_that_reads_the_context_makes_logging_a_capability(app, mcp):
    @mcp.expose
    @app.get("/it")
    async def it(context: McpContext):
        await context.log("info", "hello")

    async with AsyncMcpTestClient(app, log_level="info") as client:
        assert "logging" in (await client.discover()).result["capabilities"]
        assert [entry["data"] for entry in (await client.call_tool("it")).logs] == ["hello"]


async def test_an_empty_list_never_turns_into_a_default_with_items(app, mcp):
    @mcp.expose
    @app.delete("/tickets")
    def purge(states: Annotated[list[str], Query(max_length=2)] = ["closed"]):  # noqa: B006
        return states

    assert {"minItems": 1, "maxItems": 2}.items() <= (await schema(app))["properties"]["states"].items()
    assert (await call(app, "purge", {"states": []})).is_error
    assert "open" in (await call(app, "purge", {"states": ["open"]})).text
    assert "closed" in (await call(app, "purge")).text


async def test_null_is_not_offered_where_the_route_would_get_something_else(app, mcp):
    @mcp.expose
    @app.post("/tickets")
    def find(team: int | None, state: str | None = "open", note: Annotated[str | None, Body()] = "none"):
        return [team, state, note]

    properties = (await schema(app))["properties"]
    assert (properties["team"], properties["state"]) == ({"type": "integer"}, {"type": "string", "default": "open"})
    assert {"type": "null"} in properties["note"]["anyOf"]
    assert "team: Input should be a valid integer" in (await call(app, "find", {"team": None})).text
