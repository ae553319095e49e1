import json
import math
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from typing import Annotated, Any, Literal

import pytest
from fastapi import Depends
from fastapi.responses import FileResponse, JSONResponse, PlainTextResponse, Response, StreamingResponse
from pydantic import (
    AfterValidator,
    AwareDatetime,
    BaseModel,
    ConfigDict,
    Field,
    PlainSerializer,
    RootModel,
    SecretStr,
    computed_field,
    field_serializer,
    model_serializer,
)
from pydantic.json_schema import SkipJsonSchema
from sqlalchemy import ForeignKey, create_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column, relationship
from typing_extensions import TypeAliasType, TypedDict

from fastapi_mcp_server import Image, Progress, Text, ToolResult
from fastapi_mcp_server.testing import McpTestClient
from tests.support.results import SUCCEEDED
from tests.support.schemas import checked_call, failure, listed, needs_pydantic, returning


class User(BaseModel):
    name: str


class StoredUser(User):
    password: str


@dataclass
class Size:
    width: int


class Row(TypedDict):
    id: int


class Color(Enum):
    RED = "red"


class Reading(BaseModel):
    value: float | None


class Node(BaseModel):
    children: list["Node"] = []


class Stock(BaseModel):
    count: int = Field(1, ge=0)
    code: str = Field("a", max_length=2)
    state: Literal["in", "out"] = "in"
    seen: AwareDatetime = datetime(2026, 1, 2, tzinfo=UTC)


class Negation(BaseModel):
    operand: "Expression | None"
    sign: Literal["-"] = "-"


class Identity(BaseModel):
    operand: "Expression | None"
    sign: Literal["+"] = "+"


Expression = Annotated[Negation | Identity, Field(discriminator="sign")]


class Closed(BaseModel, extra="forbid"):
    hidden: SkipJsonSchema[int] = 1


class Sloppy(BaseModel):
    name: str = None


@pytest.mark.parametrize(
    ("kind", "value", "structured"),
    [
        (User, User(name="a"), {"name": "a"}),
        (User, {"name": "a"}, {"name": "a"}),
        (Size, Size(1), {"width": 1}),
        (Sloppy, Sloppy(), {"name": None}),
        (Closed, Closed(), {"hidden": 1}),
        (Iterable[int], range(2), {"result": [0, 1]}),
        (Row, {"id": 1}, {"id": 1}),
        (dict, {"a": 1}, {"a": 1}),
        (dict[int, str], {1: "a"}, {"1": "a"}),
        (Node, Node(children=[Node()]), {"children": [{"children": []}]}),
        (list[Node], [Node()], {"result": [{"children": []}]}),
        (list[str], [], {"result": []}),
        (RootModel[list[int]], [1], {"result": [1]}),
        (int, 0, {"result": 0}),
        (bool, False, {"result": False}),
        (Color, Color.RED, {"result": "red"}),
        (tuple[int, str], (1, "a"), {"result": [1, "a"]}),
        (User | None, None, {"result": None}),
        (User | Size, Size(1), {"result": {"width": 1}}),
        (int | str, "a", {"result": "a"}),
        (Decimal, Decimal("0.10000000000000000001"), {"result": "0.10000000000000000001"}),
        (Decimal, Decimal("1E+30"), {"result": "1E+30"}),
        (SecretStr, SecretStr("hidden"), {"result": "**********"}),
        (Annotated[SecretStr, Field(max_length=3)], SecretStr("abc"), {"result": "**********"}),
        (list[str], ["NaN", "null", "Infinity"], {"result": ["NaN", "null", "Infinity"]}),
        (time, time(1, 2), {"result": "01:02:00"}),
        (timedelta, timedelta(seconds=-1.5), {"result": "-PT1.5S"}),
        (User | ToolResult, User(name="a"), {"name": "a"}),
        (User, ToolResult(structured={"name": "a", "password": "x"}), {"name": "a"}),
        (User, JSONResponse({"name": "a", "password": "x"}), {"name": "a"}),
    ],
)
def test_data_is_structured_mirrored_and_fits_its_schema(mcp, client, kind, value, structured):
    returning(mcp, kind, value)
    assert listed(client)["outputSchema"]["type"] == "object"
    assert checked_call(client) == structured


@pytest.mark.parametrize(
    ("kind", "value", "texts"),
    [
        (str, '{"a": 1}', ['{"a": 1}']),
        (str, "", ["", SUCCEEDED]),
        (None, None, [SUCCEEDED]),
        (str | None, None, [SUCCEEDED]),
        (..., "a", ["a"]),
        (..., None, [SUCCEEDED]),
        (list[Text], [], [SUCCEEDED]),
        (list[Text | str], ["a", Text("b")], ["a", "b"]),
        (list[Text | str], ["a"], ["a"]),
        (Annotated[str | None, "note"], "a", ["a"]),
        (TypeAliasType("Parts", list[Text | Image]), [Text("a")], ["a"]),
        (list[TypeAliasType("Part", Text | Image)], [Text("a")], ["a"]),
        (Response, PlainTextResponse("é"), ["é"]),
        (Response, Response(status_code=204), [SUCCEEDED]),
    ],
)
def test_text_and_none_have_no_structured_half(mcp, client, kind, value, texts):
    returning(mcp, kind, value)
    reply = client.call_tool("tool")
    assert "outputSchema" not in listed(client)
    assert reply.structured is None
    assert reply.result["content"] == [{"type": "text", "text": text} for text in texts]


@pytest.mark.parametrize(
    ("value", "structured"), [({"a": 1}, {"a": 1}), ([1], {"result": [1]}), (User(name="a"), {"name": "a"})]
)
def test_undeclared_data_is_structured_without_a_schema(mcp, client, value, structured):
    returning(mcp, ..., value)
    assert "outputSchema" not in listed(client)
    assert client.call_tool("tool").structured == structured


def test_a_list_is_wrapped_in_every_revision(mcp, any_client, version):
    returning(mcp, list[int], [1])
    reply = any_client.call_tool("tool")
    assert json.loads(reply.text) == {"result": [1]}
    assert reply.structured == (None if version in ("2024-11-05", "2025-03-26") else {"result": [1]})


def test_without_the_mirror_only_revisions_that_need_text_get_it(mcp, any_client, version):
    returning(mcp, User, User(name="a"), text_mirror=False)
    reply = any_client.call_tool("tool")
    expected = ('{"name":"a"}', None) if version in ("2024-11-05", "2025-03-26") else ("", {"name": "a"})
    assert (reply.text, reply.structured) == expected


def test_aliases_computed_fields_and_serializers_agree_with_the_schema(mcp, client):
    class Order(BaseModel):
        order_id: int = Field(serialization_alias="orderId")
        placed: datetime
        tags: list[str]
        cost: int = Field(exclude=True)

        @computed_field
        def double(self) -> int:
            return self.cost * 2

        @field_serializer("placed")
        def as_year(self, value) -> int:
            return value.year

        @field_serializer("tags")
        def joined(self, value):
            return ",".join(value)

    returning(mcp, Order, Order(order_id=1, placed=datetime(2026, 1, 2), tags=["a", "b"], cost=2))
    assert checked_call(client) == {"orderId": 1, "placed": 2026, "tags": "a,b", "double": 4}


def test_a_model_with_a_serializer_of_its_own_agrees_with_the_schema(mcp, client):
    class Money(BaseModel):
        cents: int

        @model_serializer
        def text(self):
            return f"${self.cents / 100}"

    returning(mcp, Money, Money(cents=150))
    assert checked_call(client) == {"result": "$1.5"}


@pytest.mark.parametrize(
    "config",
    [
        pytest.param(ConfigDict(ser_json_temporal="seconds"), marks=needs_pydantic(2, 14)),
        ConfigDict(json_encoders={datetime: datetime.timestamp}),
    ],
)
@pytest.mark.filterwarnings("ignore:`json_encoders` is deprecated")
def test_a_time_that_is_configured_as_a_number_agrees_with_the_schema(mcp, client, config):
    class Event(BaseModel):
        model_config = config
        at: datetime

    returning(mcp, Event, Event(at=datetime.fromtimestamp(5, UTC)))
    assert checked_call(client) == {"at": 5}


def test_date_time_is_promised_only_with_a_zone_and_none_is_invented(mcp, client):
    class Times(BaseModel):
        any: datetime
        aware: AwareDatetime

    returning(mcp, Times, Times(any=datetime(2026, 1, 2), aware=datetime(2026, 1, 2, tzinfo=UTC)))
    assert listed(client)["outputSchema"]["properties"] == {
        "any": {"type": "string"},
        "aware": {"type": "string", "format": "date-time"},
    }
    assert checked_call(client) == {"any": "2026-01-02T00:00:00", "aware": "2026-01-02T00:00:00Z"}


@pytest.mark.parametrize(
    ("kind", "value", "reason"),
    [
        (float, math.nan, "NaN"),
        (Reading, Reading(value=math.inf), "NaN"),
        (list[Reading], [Reading(value=None), Reading(value=math.nan)], "NaN"),
        (dict[str, Any], {"a": [math.nan]}, "NaN"),
        (..., {"a": Reading(value=math.nan)}, "NaN"),
        (..., ToolResult(structured={"a": -math.inf}), "NaN"),
        (Iterable[float | None], [math.nan], "NaN"),
        (list, [Text("private")], "list[Text | Image]"),
        (User, {"nome": "private"}, "result.name"),
        (User, None, "result"),
        (User, "private", "result"),
        (User, ToolResult("private"), "result"),
        (User, User.model_construct(name=5), "name"),
        (User, User.model_construct(), "name"),
        (User, User.model_construct(name=None), "result.name"),
        (dict[str, User], {"private": User.model_construct()}, "name"),
        (dict[str, int], {"private": "x"}, "result"),
        (Size, Size(None), "result.width"),
        (Stock, Stock.model_construct(count=-1), "result.count"),
        (Stock, Stock.model_construct(code="private"), "result.code"),
        (Stock, Stock.model_construct(state="private"), "state"),
        (Stock, Stock.model_construct(seen=datetime(2026, 1, 2)), "result.seen"),
        (Annotated[int, Field(le=5), AfterValidator(lambda n: n * 2)], 5, "result"),
        (str, 5, "int"),
        (None, "private", "str"),
        (Image, "private", "str"),
        (..., [Text("a"), {"private": 1}], "dict"),
        (..., object(), "no JSON form"),
        (str, "private\ud800", "surrogate"),
        (..., {"a": "private\ud800"}, "surrogate"),
        (User, User.model_construct(name="private\ud800"), "surrogate"),
        (..., Text("private\ud800"), "surrogate"),
        (dict[str, bytes], {"a": b"\xff"}, "base64"),
    ],
)
def test_an_invalid_result_is_a_clear_error_and_a_rollback(mcp, client, kind, value, reason):
    committed = []

    async def transaction():
        yield
        committed.append(True)

    returning(mcp, kind, value, dependencies=[Depends(transaction)])
    message = failure(client.call_tool("tool"))
    assert "result is invalid" in message
    assert reason in message
    assert "private" not in message
    assert not committed


def test_a_deep_tree_of_unions_is_answered(mcp, client):
    tree = None
    for _ in range(60):
        tree = Identity(operand=tree)
    returning(mcp, Identity, tree)
    assert client.call_tool("tool").structured == tree.model_dump()


def test_bytes_are_a_blob(mcp, client):
    returning(mcp, bytes, b"\xff\x00")
    reply = client.call_tool("tool")
    assert reply.result["content"][0]["resource"]["blob"] == "/wA="
    assert reply.structured is None


def test_bytes_in_a_model_follow_its_configuration(mcp, client):
    class File(BaseModel):
        model_config = ConfigDict(ser_json_bytes="base64")
        data: bytes = Field(max_length=2)

    returning(mcp, File, File(data=b"\x00\x01"))
    assert checked_call(client) == {"data": "AAE="}


def test_a_file_response_is_its_content(mcp, client, tmp_path):
    (tmp_path / "a.png").write_bytes(b"\xff\x00")
    returning(mcp, FileResponse, FileResponse(tmp_path / "a.png"))
    assert client.call_tool("tool").result["content"] == [{"type": "image", "data": "/wA=", "mimeType": "image/png"}]


def test_a_streaming_response_is_read_whole(mcp, client):
    returning(mcp, ..., StreamingResponse(iter(["a,b\n", "1,2\n"]), media_type="text/csv"))
    assert client.call_tool("tool").text == "a,b\n1,2\n"


def test_an_error_response_is_a_tool_error(mcp, client):
    returning(mcp, User, JSONResponse({"detail": "Taken."}, status_code=409))
    assert "Taken." in failure(client.call_tool("tool"))


def test_an_error_result_need_not_fit_the_schema(mcp, client):
    returning(mcp, User, ToolResult("No such user.", is_error=True))
    assert failure(client.call_tool("tool")) == "No such user."


def test_unicode_line_breaks_are_escaped_in_a_stream(mcp, app, era):
    text = "a\u0085b\u2028c\u2029d"

    @mcp.tool
    async def tool(progress: Progress) -> User:
        await progress.report(1, message=text)
        return User(name=text)

    with McpTestClient(app, protocol_version=era) as client:
        reply = client.call_tool("tool")
    assert reply.headers["content-type"].startswith("text/event-stream")
    assert reply.body.isascii()
    assert reply.structured == {"name": text}


@pytest.mark.parametrize("value", [StoredUser(name="a", password="x"), {"name": "a", "password": "x"}])
@pytest.mark.parametrize("kind", [User, User | None, User | Image])
def test_undeclared_fields_never_leave(mcp, client, kind, value):
    returning(mcp, kind, value)
    reply = client.call_tool("tool")
    assert '"name":"a"' in reply.text
    assert b"password" not in reply.body


def test_response_model_replaces_the_annotation(mcp, client):
    returning(mcp, Session, StoredUser(name="a", password="x"), response_model=User)
    assert checked_call(client) == {"name": "a"}


def test_response_model_none_publishes_no_schema(mcp, client):
    returning(mcp, Session, {"a": 1}, response_model=None)
    assert "outputSchema" not in listed(client)
    assert client.call_tool("tool").structured == {"a": 1}


def test_orm_rows_are_read_while_their_session_is_open(mcp, client, tmp_path):
    class Base(DeclarativeBase): ...

    class TeamRow(Base):
        __tablename__ = "team"
        id: Mapped[int] = mapped_column(primary_key=True)
        members: Mapped[list["UserRow"]] = relationship()

    class UserRow(Base):
        __tablename__ = "user"
        name: Mapped[str] = mapped_column(primary_key=True)
        password: Mapped[str]
        team_id: Mapped[int] = mapped_column(ForeignKey("team.id"))

    class Team(BaseModel):
        id: int
        members: list[User]

    engine = create_engine(f"sqlite:///{tmp_path}/teams.db")
    Base.metadata.create_all(engine)

    def get_db():
        with Session(engine) as session:
            yield session

    @mcp.tool(response_model=list[Team])
    def tool(db: Annotated[Session, Depends(get_db)]) -> list[TeamRow]:
        team = TeamRow(members=[UserRow(name="a", password="x")])
        db.add(team)
        db.commit()  # Expires the row, so that each attribute is loaded when it is read.
        return [team]

    try:
        assert checked_call(client) == {"result": [{"id": 1, "members": [{"name": "a"}]}]}
    finally:
        engine.dispose()


Redacted = Annotated[str, AfterValidator(lambda text: text.replace("secret", "***"))]


@pytest.mark.parametrize(
    "annotation",
    [
        Redacted,
        Redacted | None,
        Redacted | Image,
        TypeAliasType("Alias", Redacted),
        Annotated[str | None, PlainSerializer(lambda text: "a ***")],
    ],
)
def test_annotated_text_passes_through_its_validators_and_serializers(mcp, client, annotation):
    returning(mcp, annotation, "a secret")
    mcp.resource("notes://one", response_model=annotation)(lambda: "a secret")
    assert client.call_tool("tool").text == client.read_resource("notes://one").text == "a ***"


def test_text_that_breaks_its_constraint_is_an_invalid_result(mcp, client):
    returning(mcp, Annotated[str, Field(max_length=2)], "abc")
    assert "result is invalid" in failure(client.call_tool("tool"))
