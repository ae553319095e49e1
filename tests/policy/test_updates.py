"""A `PUT` changes only what the call names, as an exposed route and as an OpenAPI operation."""

import asyncio
import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import Annotated, Any

import pytest
from fastapi import FastAPI, Form, Header, HTTPException, Response, Security, UploadFile
from pydantic import BaseModel, ConfigDict, Field, SecretStr, create_model, model_validator
from pydantic.alias_generators import to_camel

from fastapi_mcp_server import McpRouter
from fastapi_mcp_server.auth import Identity
from fastapi_mcp_server.testing import AsyncMcpTestClient, McpTestClient
from tests.support.servers import serve_in_thread

pytestmark = pytest.mark.anyio


class Place(BaseModel):
    room: str = "hall"
    shelf: int = 0


class Plant(BaseModel, extra="forbid"):
    name: str
    watered: bool = False
    place: Place = Place()
    tags: list[str] = []
    labels: dict[str, str] = {}


class StoredPlant(Plant):
    id: int = 1


FERN = {"name": "Fern", "watered": False, "place": {"room": "bath", "shelf": 2}, "tags": ["a"], "labels": {"x": "1"}}


def garden(*, readable=True):
    app, plants = FastAPI(), {1: dict(FERN)}

    @app.put("/plants/{number}")
    async def save(number: int, plant: Plant) -> None:
        await asyncio.sleep(0)
        plants[number] = plant.model_dump()

    async def read(number: int) -> StoredPlant:
        if number not in plants:
            raise HTTPException(404)
        return plants[number]

    if readable:
        app.get("/plants/{number}")(read)
    return app, plants


def exposed(app, auth=None, **options):
    mcp = McpRouter(auth=auth)
    mcp.expose_routes(where=lambda route: route.method == "PUT", options=lambda route: options)
    app.include_router(mcp)
    return app


@pytest.fixture(params=["route", "openapi"])
def offer(request):
    """Gives a client, and a function that makes the arguments of `save` from a body."""

    with ExitStack() as stack:

        def offer(app, **options):
            if request.param == "route":
                return AsyncMcpTestClient(exposed(app, **options)), lambda body, number=1: {
                    "number": number,
                    "plant": body,
                }
            outer, mcp, url = FastAPI(), McpRouter(), stack.enter_context(serve_in_thread(app))
            selection = {
                "where": lambda route: route.method == "PUT",
                "options": lambda route: {"name": "save", **options},
            }
            mcp.expose_openapi(app.openapi(), base_url=url, **selection)
            outer.include_router(mcp)
            return AsyncMcpTestClient(outer), lambda body, number=1: {"number": number, **body}

        yield offer


async def test_what_is_left_out_stays_at_any_depth_and_a_list_is_replaced(offer):
    app, plants = garden()
    client, arguments = offer(app)
    async with client:
        tool = (await client.list_tools())[0]
        body = tool["inputSchema"]["properties"].get("plant", tool["inputSchema"])
        assert "name" not in body.get("required", ()) and "default" not in body["properties"]["watered"]
        assert "list replaces the whole list" in tool["description"]
        change = {"place": {"shelf": 3}, "tags": ["b"], "labels": {"y": "2"}}
        assert not (await client.call_tool("save", arguments(change))).is_error
    assert plants[1] == {**FERN, "place": {"room": "bath", "shelf": 3}, "tags": ["b"], "labels": {"x": "1", "y": "2"}}


async def test_calls_that_come_together_do_not_undo_each_other(offer):
    app, plants = garden()
    client, arguments = offer(app)
    async with client:
        await asyncio.gather(
            *(client.call_tool("save", arguments(each)) for each in [{"name": "Ivy"}, {"watered": True}])
        )
    assert plants[1] == {**FERN, "name": "Ivy", "watered": True}


def test_nor_do_calls_that_reach_different_workers(tmp_path):
    stored = dict(FERN)

    def worker():
        app, mcp = FastAPI(), McpRouter(name="garden", backend=f"sqlite:///{tmp_path}/state.db")

        @app.get("/plant")
        async def read() -> Plant:
            return await asyncio.sleep(0.1, dict(stored))  # Long enough for the other worker to read the same.

        @mcp.expose
        @app.put("/plant")
        async def save(plant: Plant) -> None:
            stored.update(plant.model_dump())

        app.include_router(mcp)
        return McpTestClient(app)

    with worker() as one, worker() as other, ThreadPoolExecutor() as pool:
        list(
            pool.map(
                lambda client, fields: client.call_tool("save", fields),
                (one, other),
                [{"watered": True}, {"name": "Ivy"}],
            )
        )
    assert stored == {**FERN, "watered": True, "name": "Ivy"}


async def test_an_object_that_does_not_exist_is_created_from_what_is_given(offer):
    app, plants = garden()
    client, arguments = offer(app)
    async with client:
        assert "name" in (await client.call_tool("save", arguments({"watered": True}, 2))).text
        await client.call_tool("save", arguments({"name": "Ivy"}, 2))
    assert plants[2] == Plant(name="Ivy").model_dump()


async def test_without_a_get_every_field_is_required(offer):
    app, plants = garden(readable=False)
    client, arguments = offer(app)
    async with client:
        tool = (await client.list_tools())[0]
        assert set(tool["inputSchema"]["properties"].get("plant", tool["inputSchema"])["required"]) >= set(FERN)
        refused = await client.call_tool("save", arguments({**FERN, "place": {"shelf": 3}}))
        assert refused.is_error and "place.room" in refused.text and plants[1] == FERN
        await client.call_tool("save", arguments({**FERN, "watered": True}))
    assert plants[1] == {**FERN, "watered": True}


def test_a_put_that_already_needs_every_field_is_described_as_it_is():
    app = FastAPI()

    @app.put("/plants/{number}/image")
    def upload(number: int, image: UploadFile, extension: Annotated[str, Form()]) -> None:
        """Set the image."""

    with McpTestClient(exposed(app)) as client:
        assert client.list_tools()[0]["description"] == "Set the image."


def test_each_object_of_a_bulk_update_must_be_whole():
    app, saved = FastAPI(), []
    app.get("/places")(lambda: {"items": []})

    @app.put("/places")
    def save(places: list[Place]) -> None:
        saved.extend(places)

    with McpTestClient(exposed(app)) as client:
        assert client.list_tools()[0]["inputSchema"]["properties"]["places"]["items"]["required"] == ["room", "shelf"]
        assert "places[0].room: missing" in client.call_tool("save", {"places": [{"shelf": 1}]}).text
        client.call_tool("save", {"places": [{"room": "bath", "shelf": 1}]})
    assert saved == [Place(room="bath", shelf=1)]


async def test_one_tool_can_opt_out(offer):
    app, plants = garden()
    client, arguments = offer(app, merge=False)
    async with client:
        await client.call_tool("save", arguments({"name": "Ivy"}))
    assert plants[1] == Plant(name="Ivy").model_dump()


async def test_a_strong_etag_is_sent_back_and_a_failed_read_changes_nothing(offer):
    app, seen, status = FastAPI(), [], [200]

    @app.get("/plants/{number}")
    def read(number: int, response: Response) -> Plant:
        response.status_code, response.headers["etag"] = status[0], '"7"'
        return FERN

    @app.put("/plants/{number}")
    def save(number: int, plant: Plant, if_match: Annotated[str | None, Header()] = None) -> None:
        seen.append(if_match)

    client, arguments = offer(app)
    async with client:
        await client.call_tool("save", arguments({"watered": True}))
        status[0] = 503
        assert "Nothing was changed" in (await client.call_tool("save", arguments({"watered": True}))).text
    assert seen == ['"7"']


def test_null_removes_a_key_of_a_mapping_and_is_refused_where_a_field_cannot_hold_it():
    app, plants = garden()
    with McpTestClient(exposed(app)) as client:
        assert client.call_tool("save", {"number": 1, "plant": {"name": None}}).is_error
        client.call_tool("save", {"number": 1, "plant": {"labels": {"x": None, "y": "2"}}})
    assert plants[1] == {**FERN, "labels": {"y": "2"}}


def test_what_the_get_hides_or_masks_is_demanded():
    class Login(BaseModel):
        host: str = ""
        port: int = 0
        schema_: str = ""
        phrase: SecretStr = SecretStr("")

    class NewLogin(Login):
        pin: int = 0

    app, saved = FastAPI(), []
    app.get("/database")(lambda: Login(host="db", phrase="open sesame"))

    @app.put("/database")
    def save(login: NewLogin) -> None:
        saved.append((login.host, login.phrase.get_secret_value(), login.pin))

    with McpTestClient(exposed(app)) as client:
        refused = client.call_tool("save", {"port": 1}).text
        assert "phrase: missing" in refused and "pin: missing" in refused
        client.call_tool("save", {"phrase": "new", "pin": 4})
    assert saved == [("db", "new", 4)]


def test_a_caller_who_may_not_read_must_give_everything():
    app, saved = FastAPI(), []
    app.get("/place", dependencies=[Security(lambda: None, scopes=["read"])])(lambda: Place(room="vault"))

    @app.put("/place")
    def save(place: Place) -> Place:
        saved.append(place)
        return place

    with McpTestClient(exposed(app, auth=lambda: Identity("bob", ["write"]))) as client:
        assert "may not read" in client.call_tool("save", {"shelf": 1}).text and not saved


def test_forms_and_a_validator_that_needs_the_whole_object():
    class Stay(BaseModel):
        first: int = 0
        last: int = 0

        @model_validator(mode="after")
        def in_order(self):
            assert self.first <= self.last
            return self

    app, saved = FastAPI(), []
    for path in ("/json", "/form"):
        app.get(path)(lambda: {"first": 1, "last": 9})

    @app.put("/json")
    def as_json(stay: Stay) -> None:
        saved.append((stay.first, stay.last))

    @app.put("/form")
    def as_form(first: Annotated[int, Form()], last: Annotated[int, Form()]) -> None:
        saved.append((first, last))

    with McpTestClient(exposed(app)) as client:
        assert [client.call_tool(name, {"first": 5}).is_error for name in ("as_json", "as_form")] == [False, False]
    assert saved == [(5, 9), (5, 9)]


def random_model(pick, depth, config):
    """A model, and a function that makes a value of it under the fields' own names."""
    fields, makers = {}, {}
    for number in range(pick.randint(1, 4)):
        name, kinds = (
            f"field_no_{'abcd'[number]}",
            ["int", "text", "optional", "list", "mapping"] + ["model", "models"] * depth,
        )
        kind = pick.choice(kinds)
        inner, make = random_model(pick, depth - 1, config) if kind.startswith("model") else (None, None)
        annotation, makers[name] = {
            "int": (int, lambda: pick.randint(1, 3)),
            "text": (str, lambda: pick.choice(["", "a", "b"])),
            "optional": (str | None, lambda: pick.choice([None, "a", "b"])),
            "list": (list[int], lambda: [pick.randint(1, 3)] * pick.randint(0, 2)),
            "mapping": (dict[str, int], lambda: {pick.choice("xy"): pick.randint(1, 3)}),
            "model": (inner, make),
            "models": (inner and list[inner], lambda make=make: [make()]),
        }[kind]
        default = ... if pick.random() < 0.3 or inner else makers[name]()
        fields[name] = (annotation, Field(default))
    return create_model(f"Model{pick.getrandbits(32)}", __config__=config, **fields), lambda: {
        n: make() for n, make in makers.items()
    }


def part_of(pick, value):
    return {k: part_of(pick, v) if isinstance(v, dict) else v for k, v in value.items() if pick.random() < 0.5}


def laid_over(stored, change):
    return {**stored, **{k: laid_over(stored[k], v) if isinstance(v, dict) else v for k, v in change.items()}}


@pytest.mark.parametrize("seed", range(40))
def test_no_field_changes_that_the_call_did_not_name(seed):
    pick = random.Random(seed)
    aliases = {"alias_generator": to_camel, "populate_by_name": True} if pick.random() < 0.5 else {}
    model, make = random_model(pick, 2, ConfigDict(extra=pick.choice(["ignore", "forbid"]), **aliases))
    app, stored = FastAPI(), [make()]
    omits = pick.choice([{}, {}, {"response_model_exclude_none": True}, {"response_model_exclude_defaults": True}])
    described: Any = pick.choice([model, model, None])
    if has_get := pick.random() < 0.85:
        app.get("/things/{key}", response_model=described, **omits)(lambda key: model(**stored[0]))

    @app.put("/things/{id}")
    def save(id: int, thing: model) -> None:
        stored[0] = thing.model_dump()

    with McpTestClient(exposed(app)) as client:
        for _ in range(5):
            before, change = stored[0], part_of(pick, make())
            reply = client.call_tool("save", {"id": 1, "thing": change})
            assert stored[0] == (before if reply.is_error else laid_over(before, change) if has_get else change)
            assert not reply.is_error or not has_get or (omits and described), reply.text
