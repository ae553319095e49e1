from datetime import date
from enum import Enum, IntEnum
from typing import Annotated, Any, Literal
from uuid import UUID

import pytest
from pydantic import AliasChoices, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from fastapi_mcp_server import McpRouter
from tests.support.schemas import failure, needs_pydantic, properties, taking


class Color(Enum):
    RED = "red"


class Level(IntEnum):
    LOW = 1


class Page(BaseModel):
    page_size: int = 20
    tags: list[str] = []


class Cat(BaseModel):
    kind: Literal["cat"]
    toys: list[str] = []


class Dog(BaseModel):
    kind: Literal["dog"]


Pet = Annotated[Cat | Dog, Field(discriminator="kind")]


@pytest.mark.parametrize(
    ("kind", "sent", "expected"),
    [
        (list[str], '["a"]', ["a"]),
        (list[str] | None, ' ["a"] ', ["a"]),
        (tuple[int, str], '[1, "a"]', (1, "a")),
        (set[int], "[1]", {1}),
        (dict[str, int], '{"a": 1}', {"a": 1}),
        (Page, '{"page_size": 5}', Page(page_size=5)),
        (Page, {"tags": '["a"]', "page_size": None}, Page(tags=["a"])),
        (list[Page], ['{"page_size": 5}', {"page_size": "", "tags": []}], [Page(page_size=5), Page()]),
        (dict[str, list[int]], {"a": "[1]"}, {"a": [1]}),
        (Pet, '{"kind": "dog"}', Dog(kind="dog")),
        (Pet, {"kind": "cat", "toys": '["a"]'}, Cat(kind="cat", toys=["a"])),
        (Cat | Dog, {"kind": "cat", "toys": '["a"]'}, Cat(kind="cat", toys=["a"])),
        (int | None, "null", None),
        (Literal[1, 2], "2", 2),
        (Level, "1", Level.LOW),
    ],
)
def test_a_near_miss_is_repaired(mcp, client, kind, sent, expected):
    received = taking(mcp, kind)
    reply = client.call_tool("tool", {"other": 0, "value": sent})
    assert received == [expected], reply.text


@pytest.mark.parametrize(
    ("kind", "sent"),
    [
        (str | None, '{"k":1}'),
        (str | None, "null"),
        (str | None, ""),
        (str, "007"),
        (str | list[str], '["a"]'),
        (list[str], ['["a"]', "null"]),
        (dict[str, Any], {"a": "[1]"}),
        (Any, "[1]"),
        (int, 2**70),
    ],
)
@pytest.mark.parametrize("other", [0, None], ids=["alone", "beside a repair"])
def test_a_valid_value_is_never_rewritten(mcp, client, kind, sent, other):
    received = taking(mcp, kind, None)
    client.call_tool("tool", {"other": other, "value": sent})
    assert received == [sent]


def test_a_value_that_one_branch_of_a_union_accepts_is_not_rewritten_for_another(mcp, client):
    class Listed(BaseModel):
        data: list[int]
        count: int

    class Quoted(BaseModel):
        data: str
        size: int = 1

    received = taking(mcp, Listed | Quoted)
    client.call_tool("tool", {"other": 0, "value": {"data": "[1]", "size": None}})
    assert received == [Quoted(data="[1]")]


def test_a_tag_that_is_also_a_fields_name_does_not_mislead(mcp, client):
    class Note(BaseModel):
        kind: Literal["text"]
        text: str
        tags: list[str]

    received = taking(mcp, Annotated[Note | Dog, Field(discriminator="kind")])
    client.call_tool("tool", {"other": 0, "value": {"kind": "text", "text": "a", "tags": '["b"]'}})
    assert received == [Note(kind="text", text="a", tags=["b"])]
    reply = client.call_tool("tool", {"other": 0, "value": {"kind": "text", "text": 1}})
    assert "- value.text: Input should be a valid string" in failure(reply)
    assert "- value.tags: missing (expected array)" in failure(reply)


@pytest.mark.parametrize("sent", [None, "", "null"])
@pytest.mark.parametrize(("kind", "default"), [(int, 20), (bool, True), (list[str], ["a"]), (Color, Color.RED)])
def test_an_empty_value_means_the_default(mcp, client, kind, default, sent):
    received = taking(mcp, kind, default)
    client.call_tool("tool", {"value": sent})
    assert received == [default]


@pytest.mark.parametrize(
    ("kind", "sent"),
    [
        (int, None),
        (int, ""),
        (float, "nan"),
        (float, "1e999"),
        (list[str], "a"),
        (list[str], '"[\\"a\\"]"'),
        (list[float], "[NaN]"),
        (list, "[" * 500),
    ],
)
def test_what_is_no_near_miss_is_refused(mcp, client, kind, sent):
    received = taking(mcp, kind)
    assert "- value" in failure(client.call_tool("tool", {"other": 0, "value": sent}))
    assert received == []


def test_a_mutable_default_is_not_shared_between_calls(mcp, client):
    received = taking(mcp, list[int], [])
    client.call_tool("tool")
    received[0].append(1)
    client.call_tool("tool")
    assert received[1] == []


def test_a_patch_model_tells_null_from_absent(mcp, client):
    class Patch(BaseModel):
        title: str | None = None
        owner: int | None = None
        tags: list[str] | None = None

    @mcp.tool
    def tool(patch: Patch) -> dict:
        return patch.model_dump(exclude_unset=True)

    assert client.call_tool("tool", {"owner": None}).structured == {"owner": None}
    assert client.call_tool("tool", {"owner": None, "tags": '["a"]'}).structured == {"owner": None, "tags": ["a"]}


def test_a_strict_model_takes_json_forms(mcp, client):
    class Strict(BaseModel):
        model_config = ConfigDict(strict=True)
        day: date
        id: UUID
        color: Color
        pair: tuple[int, int]

    received = taking(mcp, Strict)
    sent = {"day": "2026-01-02", "id": str(UUID(int=1)), "color": "red", "pair": [1, 2]}
    client.call_tool("tool", {"other": 0, "value": sent})
    assert received == [Strict(day=date(2026, 1, 2), id=UUID(int=1), color=Color.RED, pair=(1, 2))]


@pytest.mark.parametrize("extra", ["toolCallId", "sessionId", "_meta", ""])
def test_a_key_that_the_host_added_goes_nowhere(mcp, client, extra):
    received = taking(mcp, int, 1)
    assert not client.call_tool("tool", {extra: 5}).is_error
    assert received == [1]


@pytest.mark.parametrize(
    ("sent", "meant"),
    [(name, "page_size") for name in ("pageSize", "page_szie", "PAGE-SIZE", "pagesize", "page_sizes")]
    + [("tgas", "tags"), ("tag", "tags")],
)
def test_a_misspelled_name_is_an_error_with_a_suggestion(mcp, client, sent, meant):
    @mcp.tool
    def tool(page_size: int = 20, tags: str = "", pages: list[Page] | None = None): ...

    assert f"- {sent}: unknown name. Did you mean {meant!r}?" in failure(client.call_tool("tool", {sent: 5}))
    assert f"pages[1].{sent}: unknown" in failure(client.call_tool("tool", {"pages": [{}, {sent: 5}]}))
    assert f"pages[0].{sent}: unknown" in failure(client.call_tool("tool", {"pages": f'[{{"{sent}": 5}}]'}))


def test_every_spelling_that_a_model_accepts_is_no_misspelling(mcp, client):
    class Aliased(BaseModel):
        model_config = ConfigDict(validate_by_name=True)
        page_size: int = Field(20, alias="pageSize")
        sort_by: str = Field("id", validation_alias=AliasChoices("sortBy", "sort-by"))

    @mcp.tool
    def tool(options: Aliased) -> str:
        return f"{options.page_size} {options.sort_by}"

    assert client.call_tool("tool", {"page_size": 5, "sort-by": "x"}).text == "5 x"


def test_a_spelling_that_one_model_accepts_is_still_wrong_elsewhere(mcp, client):
    class Aliased(BaseModel):
        page_size: int = Field(20, validation_alias=AliasChoices("page_size", "pageSize"))

    @mcp.tool
    def tool(nested: Aliased, page_size: int = 20): ...

    assert not client.call_tool("tool", {"nested": {"pageSize": 5}}).is_error
    assert "Did you mean 'page_size'" in failure(client.call_tool("tool", {"nested": {}, "pageSize": 5}))


def test_an_alias_is_the_arguments_name(mcp, client):
    received = taking(mcp, Annotated[int, Field(alias="from")], 0)
    assert list(properties(client)) == ["other", "from"]
    client.call_tool("tool", {"from": 3})
    assert received == [3]
    assert "- from: " in failure(client.call_tool("tool", {"from": "x"}))


def test_an_error_names_each_field_what_came_and_what_is_expected(mcp, any_client):
    @mcp.tool
    def tool(color: Color, count: Annotated[int, Field(le=9)], pages: list[Page], pet: Pet): ...

    sent = {"count": 10, "pages": [{"page_size": "many"}], "pet": {"kind": "cat", "toys": [1]}}
    assert failure(any_client.call_tool("tool", sent)).splitlines() == [
        "Invalid arguments:",
        "- color: missing (expected one of 'red')",
        "- count: Input should be less than or equal to 9 (got 10)",
        "- pages[0].page_size: Input should be a valid integer, unable to parse string as an integer (got 'many')",
        "- pet.toys[0]: Input should be a valid string (got 1)",
    ]


def test_a_models_own_validator_explains_itself(mcp, client):
    class Range(BaseModel):
        low: int
        high: int

        @model_validator(mode="after")
        def ordered(self):
            raise ValueError("low must be below high")

    @mcp.tool
    def tool(span: Range): ...

    assert "low must be below high" in failure(client.call_tool("tool", {"low": 2, "high": 1}))


@pytest.mark.parametrize("sent", [["x" * 100_000], ["x"] * 5_000, ["x"] * 20_000], ids=["long", "many", "too many"])
def test_an_error_stays_short(mcp, client, sent):
    taking(mcp, list[int])
    assert len(failure(client.call_tool("tool", {"other": 0, "value": sent}))) < 4_000


@needs_pydantic(2, 13)
def test_a_large_list_in_a_model_is_checked_up_to_its_first_wrong_item(mcp, client):
    taking(mcp, Page)
    message = failure(client.call_tool("tool", {"other": 0, "value": {"tags": [[]] * 20_000}}))
    assert "tags[0]" in message and "tags[1]" not in message


class TestStrictArguments:
    @pytest.fixture
    def mcp(self):
        return McpRouter(strict_arguments=True)

    @pytest.mark.parametrize(
        ("sent", "problem"),
        [
            ({"value": '{"page_size": 5}'}, "- value: "),
            ({"other": None}, "- other: "),
            ({"toolCallId": "1"}, "- toolCallId: unknown name"),
            ({"value": {"more": 1}}, "- value.more: unknown name"),
        ],
    )
    def test_nothing_is_repaired_or_ignored(self, mcp, client, sent, problem):
        taking(mcp, Page, Page())
        assert problem in failure(client.call_tool("tool", sent))

    def test_a_tool_without_parameters_refuses_any(self, mcp, client):
        mcp.add_tool(lambda: None, name="tool")
        assert "- more: unknown name" in failure(client.call_tool("tool", {"more": 1}))

    def test_a_mapping_takes_any_key(self, mcp, client):
        received = taking(mcp, dict[str, int], {})
        client.call_tool("tool", {"value": {"more": 1}})
        assert received == [{"more": 1}]

    def test_a_prompts_text_is_still_converted(self, mcp, client):
        @mcp.prompt
        def prompt(count: int, ids: list[int]) -> str:
            return repr((count, ids))

        assert client.get_prompt("prompt", {"count": "3", "ids": "[1]"}).text == "(3, [1])"


@pytest.mark.parametrize("wrapped", [{"page_size": 5}, '{"page_size": 5}'])
@pytest.mark.parametrize("wrapper", ["page", "arguments", "kwargs"])
def test_wrapped_arguments_are_an_error_and_not_the_defaults(mcp, client, wrapper, wrapped):
    @mcp.tool
    def tool(page: Page): ...

    assert f"- {wrapper}: unknown name. Send its fields at the top level" in failure(
        client.call_tool("tool", {wrapper: wrapped})
    )


def test_an_object_that_a_host_adds_is_no_wrapper(mcp, client):
    @mcp.tool
    def tool(text: str = "", id: int = 0): ...

    assert not client.call_tool("tool", {"text": "a", "_meta": {"id": 7}}).is_error
    assert "context: unknown name. Use id" in failure(client.call_tool("tool", {"text": "a", "context": {"id": 7}}))


def test_a_field_sent_beside_its_optional_model_is_an_error_and_not_ignored(mcp, client):
    taking(mcp, Page | None, None)
    assert "- page_size: unknown name. Send it inside 'value'" in failure(client.call_tool("tool", {"page_size": 5}))
    assert "- page_size: unknown name" in failure(client.call_tool("tool", {"page_size": 5, "value": {}}))


class TestLargeArguments:
    COUNT = 12_000

    @needs_pydantic(2, 13)
    def test_validation_stops_at_the_first_wrong_item_even_inside_a_model(self, mcp, client):
        checked = []

        class Rows(BaseModel):
            default: list[Annotated[int, BeforeValidator(lambda value: checked.append(value) or value)]]

        taking(mcp, Rows, None)
        text = failure(client.call_tool("tool", {"value": {"default": [1, *["x"] * self.COUNT]}}))
        assert "- value.default[1]: Input should be a valid integer" in text
        assert checked == [1, "x"]

    def test_they_get_the_same_values_and_repairs_as_small_ones(self, mcp, client):
        class Row(BaseModel):
            model_config = ConfigDict(strict=True, str_strip_whitespace=True)
            day: date
            type: str
            pet: Pet
            layout: dict[str, str] = {"type": "list"}

        received = taking(mcp, list[Row], [])
        row = {"day": "2026-01-02", "type": " a ", "pet": {"kind": "dog"}}
        for count in (1, self.COUNT):
            assert not client.call_tool("tool", {"value": [row] * count}).is_error
        assert received[1] == received[0] * self.COUNT

    def test_text_is_still_no_infinite_number(self, mcp, client):
        taking(mcp, list[float], [])
        assert "finite" in failure(client.call_tool("tool", {"value": [*[1] * self.COUNT, "inf"]}))

    def test_a_misspelling_is_found_behind_many_repeats_of_one_stray(self, mcp, client):
        taking(mcp, list[Page], [])
        text = failure(client.call_tool("tool", {"value": [*[{"rowId": 1, "tags": []}] * self.COUNT, {"pageSize": 1}]}))
        assert text.splitlines()[2:] == [f"- value[{self.COUNT}].pageSize: unknown name. Did you mean 'page_size'?"]

    def test_too_many_different_strays_are_refused(self, mcp, client):
        taking(mcp, list[Page], [])
        sent = {"value": [{f"key{number}": 1, "tags": []} for number in range(self.COUNT)]}
        assert "more than 256 names are unknown" in failure(client.call_tool("tool", sent))

    def test_a_tree_can_be_large_or_deep_but_not_both(self, mcp, client):
        class Node(BaseModel):
            text: str = ""
            children: list["Node"] = []

        def tree(size, depth):
            return {"children": [tree(size, depth - 1)]} if depth else {"text": "x" * size}

        taking(mcp, Node, None)
        assert not client.call_tool("tool", {"value": tree(2_000_000, 5)}).is_error
        assert not client.call_tool("tool", {"value": tree(100_000, 50)}).is_error
        assert "can nest 33 levels at most" in failure(client.call_tool("tool", {"value": tree(2_000_000, 50)}))

    def test_only_the_beginning_of_a_wrong_value_is_shown(self, mcp, client):
        taking(mcp, int, 0)
        sent = {"a": [[], {}, None], "b": ["c"] * self.COUNT}
        assert failure(client.call_tool("tool", {"value": sent})).endswith(f"(got {repr(sent)[:120]}…)")
