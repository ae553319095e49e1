from datetime import date
from enum import StrEnum
from typing import Annotated, Any, Literal

import pytest
from pydantic import BaseModel, Field, RootModel, SecretStr, create_model

from fastapi_mcp_server import Ask, Choices, McpRouter
from tests.support.apps import app_of
from tests.support.questions import NEW, Name, User, accept, connect

pytestmark = pytest.mark.anyio

TEAMS = Choices({"ops": "Operations", "fin": "Finance"})
TITLED = [{"const": "ops", "title": "Operations"}, {"const": "fin", "title": "Finance"}]


class Size(StrEnum):
    S = "s"
    L = "l"


def form_of(annotation, default=...):
    return create_model("Form", value=(annotation, default))


async def fill(model, user, version=NEW):
    mcp = McpRouter()

    @mcp.tool
    def show(ask: Ask) -> str:
        return repr(ask.form("Fill it in.", model).value)

    async with connect(app_of(mcp), version, answer=user) as client:
        return await client.call_tool("show")


@pytest.mark.parametrize(
    ("annotation", "default", "shown", "sent", "value"),
    [
        (str, "Ada", {"type": "string", "default": "Ada"}, "Bo", "Bo"),
        (str | None, None, {"type": "string"}, "Bo", "Bo"),
        (bool, True, {"type": "boolean", "default": True}, False, False),
        (int, Field(gt=0, le=9), {"type": "integer", "minimum": 1, "maximum": 9}, 3, 3),
        (float, Field(ge=0.5, description="kg"), {"type": "number", "minimum": 0.5, "description": "kg"}, 1, 1.0),
        (date, Field(strict=True), {"type": "string", "format": "date"}, "2026-01-02", date(2026, 1, 2)),
        (Literal["a", "b"], "a", {"type": "string", "enum": ["a", "b"], "default": "a"}, "b", "b"),
        (Size, Size.S, {"type": "string", "enum": ["s", "l"], "default": "s"}, "l", Size.L),
        (Size | None, None, {"type": "string", "enum": ["s", "l"]}, "l", Size.L),
        (Annotated[str, TEAMS], "ops", {"type": "string", "oneOf": TITLED, "default": "ops"}, "fin", "fin"),
        (Annotated[str, TEAMS] | None, None, {"type": "string", "oneOf": TITLED}, "fin", "fin"),
        (Annotated[str | None, TEAMS], None, {"type": "string", "oneOf": TITLED}, "fin", "fin"),
        (list[Size], ..., {"type": "array", "items": {"type": "string", "enum": ["s", "l"]}}, ["s"], [Size.S]),
        (
            list[Annotated[str, TEAMS]],
            Field(["ops"], max_length=2),
            {"type": "array", "items": {"anyOf": TITLED}, "maxItems": 2, "default": ["ops"]},
            ["fin"],
            ["fin"],
        ),
    ],
)
async def test_a_field_is_shown_flat_and_comes_back_typed(annotation, default, shown, sent, value):
    user = User(accept(value=sent))
    assert (await fill(form_of(annotation, default), user)).text == repr(value)
    field = user.questions[0]["params"]["requestedSchema"]["properties"]["value"]
    field.pop("title", None)
    assert field == shown


async def test_defaults_fill_in_what_the_user_leaves_out(era):
    assert (await fill(form_of(int, 20), User({"action": "accept"}), era)).text == "20"


@pytest.mark.parametrize("annotation", [Annotated[str, TEAMS], Annotated[str, Field(pattern="^[a-z]{3}$")]])
async def test_constraints_hold_even_if_the_host_ignores_them(annotation):
    assert (await fill(form_of(annotation), User(accept(value="legal"), accept(value="ops")))).text == "'ops'"


@pytest.mark.parametrize("kind", [list[str], int])
async def test_choices_on_anything_but_a_string_is_a_clear_error(kind, caplog):
    user = User(accept(value="ops"))
    assert (await fill(form_of(Annotated[kind, TEAMS]), user)).is_error
    assert "Choices goes on a string" in caplog.text and not user.questions


@pytest.mark.parametrize("kind", [Size, Size | None, str | None])
async def test_choices_give_titles_to_enums_and_optional_strings(kind):
    assert "'s'" in (await fill(form_of(Annotated[kind, Choices({"s": "Small"})], None), User(accept(value="s")))).text


class Tree(BaseModel):
    value: "Tree | None" = None


@pytest.mark.parametrize(
    "model",
    [*map(form_of, [Name, list[str], dict[str, str], int | str, str | None, Any, Literal[1, 2], SecretStr]), Tree],
)
async def test_a_field_that_a_form_cannot_show_is_named(model, caplog):
    assert (await fill(model, User({"action": "cancel"}))).is_error
    assert f"cannot show the field 'value' of {model.__name__}" in caplog.text


@pytest.mark.parametrize(
    ("model", "message"), [({"type": "object"}, "takes a Pydantic model"), (RootModel[str], "a model with fields")]
)
async def test_a_form_needs_a_model_with_fields(model, message, caplog):
    assert (await fill(model, User({"action": "cancel"}))).is_error
    assert message in caplog.text


async def test_the_first_revision_with_forms_gets_titles_its_way_and_no_lists():
    user = User(accept(value="ops"))
    assert (await fill(form_of(Annotated[str, TEAMS]), user, "2025-06-18")).text == "'ops'"
    assert user.questions[0]["params"]["requestedSchema"]["properties"]["value"]["enumNames"] == [
        "Operations",
        "Finance",
    ]
    assert "multiple-choice" in (await fill(form_of(list[Size]), user, "2025-06-18")).text
