import pytest

from fastapi_mcp_server import Ask, McpRouter
from tests.support.apps import app_of
from tests.support.questions import NEW, connect

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize("version", [NEW, "2025-06-18"])
@pytest.mark.parametrize(
    ("answer", "confirmed"),
    [
        ({"action": "accept", "content": {"confirm": True}}, True),
        ({"action": "accept"}, True),
        ({"action": "accept", "content": {"confirm": False}}, False),
        ({"action": "decline"}, False),
    ],
)
async def test_confirm_is_true_only_for_a_yes(version, answer, confirmed):
    mcp = McpRouter()

    @mcp.tool
    def delete(ask: Ask) -> str:
        return repr(ask.confirm("Delete it?"))

    async with connect(app_of(mcp), version, answer=lambda question: answer) as client:
        assert (await client.call_tool("delete")).text == repr(confirmed)


async def test_a_question_that_was_closed_is_not_a_no(era):
    mcp = McpRouter()

    @mcp.tool
    def delete(ask: Ask) -> str:
        return repr(ask.confirm("Delete it?"))

    async with connect(app_of(mcp), era, answer=lambda question: {"action": "cancel"}) as client:
        reply = await client.call_tool("delete")
    assert reply.is_error and "closed without an answer" in reply.text


async def test_an_answer_to_some_other_form_does_not_confirm():
    mcp = McpRouter()

    @mcp.tool
    def delete(ask: Ask) -> bool:
        return ask.confirm("Delete it?")

    async with connect(app_of(mcp), NEW, answer=lambda _: {"action": "accept", "content": {"sure": False}}) as client:
        assert "its answer was not valid" in (await client.call_tool("delete")).text
