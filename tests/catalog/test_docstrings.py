from functools import partial
from typing import Annotated

import pytest
from pydantic import BaseModel, Field
from typing_extensions import Doc, TypeAliasType

from tests.support.schemas import listed, properties, taking

GOOGLE = """Find tickets.

    Args:
        text: What to find,
            as in: words.
        limit (dict(str, int), optional): How many.
        db: Injected.
    """
NUMPY = """
    Find tickets.

    Parameters
    ----------
    text : str
        What to find,
        as in: words.

    limit : int, optional
        How many.
    """
SPHINX = """Find tickets.

    :param text: What to find,
        as in: words.
    :type text: str
    :param dict[str, int] limit: How many.
    """


def declare(mcp, docstring):
    def tool(text: str, limit: int = 20): ...

    tool.__doc__ = docstring
    mcp.add_tool(tool)


def descriptions(client):
    return {name: schema.get("description") for name, schema in properties(client).items()}


@pytest.mark.parametrize("docstring", [GOOGLE, NUMPY, SPHINX], ids=["google", "numpy", "sphinx"])
def test_argument_sections_become_property_descriptions(mcp, client, docstring):
    declare(mcp, docstring)
    assert listed(client)["description"] == "Find tickets."
    assert descriptions(client) == {"text": "What to find, as in: words.", "limit": "How many."}


@pytest.mark.parametrize(
    ("docstring", "rest"),
    [
        (GOOGLE, "Returns:\n        Tickets."),
        (GOOGLE, "Never call it twice."),
        (NUMPY, "Returns\n    -------\n    list"),
        (NUMPY, "Never call it twice."),
        (SPHINX, ":returns: Tickets."),
    ],
)
def test_what_follows_the_arguments_stays_in_the_description(mcp, client, docstring, rest):
    declare(mcp, f"{docstring.rstrip()}\n\n    {rest}\n    ")
    assert listed(client)["description"] == "Find tickets.\n\n" + rest.replace("\n    ", "\n")
    assert descriptions(client)["limit"] == "How many."


def test_a_docstring_can_begin_with_its_arguments(mcp, client):
    declare(mcp, "Args:\n        text: What to find.\n    ")
    assert "description" not in listed(client)
    assert descriptions(client)["text"] == "What to find."


@pytest.mark.parametrize(
    ("docstring", "description"), [(None, None), ("Public.\n\f\nPrivate.", "Public."), (" ", None)]
)
def test_only_the_public_part_is_published(mcp, client, docstring, description):
    declare(mcp, docstring)
    assert listed(client).get("description") == description


def test_explicit_descriptions_win(mcp, client):
    @mcp.tool(description="Given.")
    def tool(text: Annotated[str, Field(description="Field.")], limit: int):
        """Docstring.

        Args:
            text: Docstring.
            limit: How many.
        """

    assert listed(client)["description"] == "Given."
    assert descriptions(client) == {"text": "Field.", "limit": "How many."}


def test_a_docstring_can_describe_a_sole_models_fields(mcp, client):
    class Search(BaseModel):
        text: str

    @mcp.tool
    def tool(search: Search):
        """:param text: What to find."""

    assert descriptions(client) == {"text": "What to find."}


def test_partials_methods_and_callable_objects_have_their_own_docstring(mcp, client):
    class Finder:
        def __call__(self, text: str):
            """Find tickets."""

    for name, function in {"a": Finder(), "b": Finder().__call__, "c": partial(Finder.__call__, Finder())}.items():
        mcp.add_tool(function, name=name)
    assert [tool.get("description") for tool in client.list_tools()] == ["Find tickets."] * 3


@pytest.mark.parametrize(
    "prose",
    [
        "Note: never call it twice.",
        "warning: it is slow.",
        "Returns:\n    The tickets,\n    newest first.",
        "Pass one of the two (not both).",
        "filters.owner: A login.",
        "注意: 只调用一次",
    ],
)
@pytest.mark.parametrize("where", ["{prose}\ntext: What.", "text: What.\n{prose}", "text: What.\n\n{prose}"])
def test_prose_among_the_arguments_stays_in_the_description(mcp, client, prose, where):
    section = where.format(prose=prose).replace("\n", "\n    ")
    declare(mcp, f"Find tickets.\n\nArgs:\n    {section}\n")
    assert listed(client)["description"] == f"Find tickets.\n\n{prose}"
    assert descriptions(client)["text"] == "What."


def test_a_note_in_a_prompts_numpy_section_stays_in_the_description(mcp, client):
    @mcp.prompt
    def prompt(text: str):
        """Find.

        Parameters
        ----------
        text : str
            What.
        Note:
            It is slow.
        """

    assert client.list_prompts()[0]["description"] == "Find.\n\nNote:\n    It is slow."


def test_parameters_can_be_named_like_notes_and_written_as_bullets(mcp, client):
    @mcp.tool
    def tool(note: str, N: int, x: int, y: int):
        """Plot.

        Args:
            - note: A caption.
            - `N` (int): How many.
            - x, y: Where.
        """

    assert listed(client)["description"] == "Plot."
    assert descriptions(client) == {"note": "A caption.", "N": "How many.", "x": "Where.", "y": "Where."}


def test_a_partials_own_docstring_wins(mcp, client):
    function = partial(lambda table, text: None, "tickets")
    function.__doc__ = "Find tickets."
    mcp.add_tool(function, name="tool")
    assert listed(client)["description"] == "Find tickets."


@pytest.mark.parametrize(
    "kind",
    [
        Annotated[int, "How many."],
        Annotated[int, Doc("How many.")],
        Annotated[int, "How many.", Field(ge=1)],
        Annotated[int, "How many."] | None,
        Annotated[int, "Loses.", Field(description="How many.")],
        TypeAliasType("Count", Annotated[int, "How many."]),
    ],
)
def test_text_in_annotated_is_a_description(mcp, client, kind):
    taking(mcp, kind)
    assert descriptions(client)["value"] == "How many."


def test_text_in_annotated_describes_a_models_field_and_a_prompts_argument(mcp, client):
    class Search(BaseModel):
        text: Annotated[str, "What to find.", Field(alias="q")]

    @mcp.prompt
    def prompt(search: Search): ...

    assert client.list_prompts()[0]["arguments"] == [{"name": "q", "description": "What to find.", "required": True}]
