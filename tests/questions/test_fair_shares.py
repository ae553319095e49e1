import pytest

from fastapi_mcp_server import Ask, Limits, McpRouter, RateLimit
from tests.support.apps import app_of
from tests.support.questions import NEW, OLD, Name, User, accept, connect, who

pytestmark = pytest.mark.anyio


def greet(ask: Ask) -> str:
    return ask.form("Who?", Name).name


def build(tool_options=None, **options):
    mcp = McpRouter(auth=who, subscriptions=True, **options)
    mcp.add_tool(greet, **(tool_options or {}))
    return app_of(mcp)


async def test_one_caller_cannot_take_every_wait_for_an_answer():
    app = build(limits=Limits(max_questions_per_caller=1, max_waiting_calls=2))
    async with (
        connect(app, OLD, user="ada") as ada,
        connect(app, OLD, user="bob", answer=User(accept(name="b"))) as bob,
    ):
        held = await ada.start("tools/call", {"name": "greet"})
        await held.next_message()
        refused = await ada.call_tool("greet")
        assert (refused.status_code, "max_questions_per_caller" in refused.error["message"]) == (429, True)
        assert (await bob.call_tool("greet")).text == "b"


async def test_a_call_that_asks_pays_its_rate_limit_once(era):
    app = build({"rate_limit": RateLimit(1, per=3600)})
    async with connect(app, era, user="ada", answer=User(accept(name="a"))) as client:
        assert (await client.call_tool("greet")).text == "a"
        assert (await client.call_tool("greet")).status_code == 429


async def test_replayed_state_pays_again():
    async with connect(build({"rate_limit": RateLimit(1, per=3600)}), NEW, user="ada") as client:
        asked = (await client.call_tool("greet")).result
        answers = {key: accept(name="a") for key in asked["inputRequests"]}
        again = {"name": "greet", "arguments": {}, "requestState": asked["requestState"], "inputResponses": answers}
        assert (await client.request("tools/call", again)).text == "a"
        assert (await client.request("tools/call", again)).status_code == 429


async def test_a_subscription_cannot_keep_a_large_request_in_memory():
    async with connect(build(), NEW, user="ada") as client:
        refused = await client.request("subscriptions/listen", {"notifications": {}, "pad": "x" * 70_000})
    assert (refused.status_code, "max_subscription_bytes" in refused.error["message"]) == (413, True)
