"""Only a conversation that the client's revision and capabilities allow is sent."""

import pytest

from fastapi_mcp_server import Ask, Audio, EmbeddedResource, InputRequired, ResourceLink, Text
from tests.support.questions import NEW, User, connect

pytestmark = pytest.mark.anyio

ANSWER = {"role": "assistant", "content": {"type": "text", "text": "Rain"}, "model": "m"}
TEXT = {"type": "text", "text": "Weather?"}


def uses(*ids):
    return {"role": "assistant", "content": [{"type": "tool_use", "id": id_, "name": "w", "input": {}} for id_ in ids]}


def results(*ids, extra=(), role="user"):
    blocks = [{"type": "tool_result", "toolUseId": id_, "content": []} for id_ in ids]
    return {"role": role, "content": [*blocks, *extra]}


@pytest.fixture
def sample(mcp, app):
    """Sample these messages in a tool. Gives the reply, and the parameters of each request that the client got."""

    async def sample(version, messages, *, declared=None, **options):
        @mcp.tool
        async def forecast(ask: Ask) -> str:
            return ask.sample(messages, **options).text

        user, capabilities = User(ANSWER), {"sampling": {"tools": {}} if declared is None else declared}
        async with connect(app, version, answer=user, capabilities=capabilities) as client:
            return await client.call_tool("forecast"), [question["params"] for question in user.questions]

    return sample


async def test_tool_uses_with_their_results_are_sent_as_written(sample, era):
    messages = [{"role": "user", "content": TEXT}, uses("a", "b"), results("b", "a"), uses("c"), results("c")]
    reply, (params,) = await sample(era, messages)
    assert (reply.text, params["messages"]) == ("Rain", messages)


@pytest.mark.parametrize(
    ("messages", "cause"),
    [
        ([uses("a")], "ends with a tool_use"),
        ([uses("a"), "And?"], "Message 2"),
        ([uses("a", "b"), results("a")], "Message 2"),
        ([uses("a"), results("z")], "Message 2"),
        ([uses("a"), results("a", extra=[TEXT])], "Message 2"),
        ([uses("a"), results("a", role="assistant")], "Message 2"),
        ([results("a")], "Message 1"),
        ([{"role": "system", "content": TEXT}], "`role`"),
        ([{"role": "user", "content": "Weather?"}], "kinds of content"),
        (ResourceLink("files://a", "a"), "kinds of content"),
        (EmbeddedResource("files://a", "a"), "kinds of content"),
    ],
)
async def test_a_conversation_that_breaks_the_rules_is_not_sent(sample, messages, cause, caplog):
    reply, sent = await sample(NEW, messages)
    assert reply.is_error and not sent and cause in caplog.text


async def test_the_rules_hold_for_the_explicit_form(mcp, app, caplog):
    @mcp.tool
    async def forecast() -> InputRequired:
        return InputRequired({"q": {"method": "sampling/createMessage", "params": {"messages": [uses("a")]}}})

    async with connect(app) as client:
        assert (await client.call_tool("forecast")).is_error
    assert "ends with a tool_use" in caplog.text


@pytest.mark.parametrize(
    ("messages", "options"),
    [("Weather?", {"tools": []}), ("Weather?", {"tool_choice": {"mode": "none"}}), ([uses("a"), results("a")], {})],
    ids=["tools", "choice", "history"],
)
async def test_any_use_of_tools_needs_the_capability(sample, messages, options):
    reply, _ = await sample(NEW, messages, declared={}, **options)
    assert reply.error["data"] == {"requiredCapabilities": {"sampling": {"tools": {}}}}


async def test_an_early_revision_gets_one_block_in_each_message_and_only_its_own_fields(sample):
    messages = [{"role": "assistant", "content": [TEXT, TEXT]}, Text("Weather?", meta={"com.example/a": 1})]
    _, (params,) = await sample("2025-03-26", messages)
    assert params["messages"] == [{"role": role, "content": TEXT} for role in ("assistant", "assistant", "user")]


async def test_audio_is_sampled_where_the_revision_has_it(sample, version):
    reply, sent = await sample(version, Audio(b"a", "audio/wav"))
    if version == "2024-11-05":
        assert reply.is_error and "2025-03-26" in reply.text and not sent
    else:
        assert sent[0]["messages"][0]["content"]["type"] == "audio"
