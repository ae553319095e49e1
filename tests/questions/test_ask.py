import asyncio
from contextlib import suppress

import pytest
from fastapi import BackgroundTasks, Depends
from fastapi.testclient import TestClient

from fastapi_mcp_server import Ask, Cache, Declined, InputRequired, Limits, McpContext, McpRouter, Message, RateLimit
from tests.support.apps import app_of
from tests.support.questions import NEW, OLD, Confirm, Name, User, accept, connect, retry

pytestmark = pytest.mark.anyio

ADA = accept(name="Ada")
ROOTS = {"roots": [{"uri": "file:///project", "name": "Project"}]}
SAMPLE = {"role": "assistant", "content": {"type": "text", "text": "Paris"}, "model": "m", "stopReason": "endTurn"}


def greet(ask: Ask) -> str:
    return f"Hello {ask.form('Who?', Name).name}"


async def test_tools_prompts_and_resources_can_ask(mcp, app, era):
    mcp.add_tool(greet)
    mcp.add_prompt(greet)
    mcp.resource("greeting://me")(greet)
    async with connect(app, era, answer=User(ADA)) as client:
        assert (await client.call_tool("greet")).text == "Hello Ada"
        assert (await client.get_prompt("greet")).text == "Hello Ada"
        assert (await client.read_resource("greeting://me")).text == "Hello Ada"


async def test_a_resource_that_asked_is_not_cached(mcp, app):
    mcp.resource("greeting://me", cache=Cache(60, public=True))(greet)
    async with connect(app, answer=User(ADA)) as client:
        result = (await client.read_resource("greeting://me")).result
    assert (result["ttlMs"], result["cacheScope"]) == (0, "private")


async def test_sampling_and_roots_work_in_every_revision(mcp, app, version):
    @mcp.tool
    async def survey(ask: Ask) -> str:
        sample = ask.sample(["Capital?", Message("Of what?", role="assistant"), "France"], max_tokens=9)
        (root,) = ask.roots()
        return f"{sample.text} {sample.model} {sample.stop_reason} {root.uri} {root.name}"

    user = User(SAMPLE, ROOTS)
    async with connect(app, version, answer=user) as client:
        assert (await client.call_tool("survey")).text == "Paris m endTurn file:///project Project"
    params = user.questions[0]["params"]
    assert params["maxTokens"] == 9
    assert [message["role"] for message in params["messages"]] == ["user", "assistant", "user"]


async def test_url_mode_sends_the_user_to_a_page(mcp, app, era):
    @mcp.tool
    def link(ask: Ask) -> str:
        ask.url("Connect your account.", "https://example.com/connect")
        return "opened"

    user = User({"action": "accept"})
    async with connect(app, era, answer=user) as client:
        assert (await client.call_tool("link")).text == "opened"
    params = user.questions[0]["params"]
    assert (params["mode"], params["url"]) == ("url", "https://example.com/connect")
    assert ("elicitationId" in params) == (era == OLD)


@pytest.mark.parametrize("url", ["/connect", "javascript:alert(1)", "https://"])
async def test_url_mode_takes_only_web_addresses(mcp, app, url, caplog):
    @mcp.tool
    def link(ask: Ask) -> None:
        ask.url("Go.", url)

    async with connect(app) as client:
        assert (await client.call_tool("link")).is_error
    assert "absolute http(s) URL" in caplog.text


async def test_questions_go_out_together_in_one_round(mcp, app, era):
    rounds = []

    @mcp.tool
    def both(ask: Ask) -> str:
        rounds.append(1)
        person, roots = ask.together(lambda: ask.form("Who?", Name), ask.roots)
        return f"{person.name} {roots[0].name}"

    async with connect(app, era, answer=User(ADA, ROOTS)) as client:
        assert (await client.call_tool("both")).text == "Ada Project"
    assert len(rounds) == 2


async def test_a_follow_up_inside_together_does_not_repeat_its_neighbor(mcp, app, era):
    @mcp.tool
    def both(ask: Ask) -> None:
        ask.together(lambda: (ask.form("A", Name), ask.form("A again", Name)), lambda: ask.form("B", Name))
        ask.form("C", Name)

    user = User(ADA)
    async with connect(app, era, answer=user) as client:
        assert not (await client.call_tool("both")).is_error
    assert user.messages == ["A", "B", "A again", "C"]


async def test_the_same_question_twice_gets_two_answers(mcp, app, era):
    @mcp.tool
    def pair(ask: Ask) -> str:
        return ask.form("Who?", Name).name + ask.form("Who?", Name).name

    async with connect(app, era, answer=User(ADA, accept(name="Bo"))) as client:
        assert (await client.call_tool("pair")).text == "AdaBo"


async def test_a_question_can_come_from_a_task_group(mcp, app, era):
    @mcp.tool
    async def spawn(ask: Ask) -> str:
        async def child():
            return greet(ask)

        async with asyncio.TaskGroup() as group:
            task = group.create_task(child())
        return task.result()

    async with connect(app, era, answer=User(ADA)) as client:
        assert (await client.call_tool("spawn")).text == "Hello Ada"


@pytest.mark.parametrize(("action", "word"), [("decline", "declined"), ("cancel", "dismissed")])
async def test_decline_and_cancel_are_told_apart(mcp, app, era, action, word):
    mcp.add_tool(greet)

    @mcp.tool
    def careful(ask: Ask) -> str:
        try:
            return ask.form("Who?", Name, key="who").name
        except Declined as refusal:
            return f"{refusal.key}: {refusal.action}"

    async with connect(app, era, answer=User({"action": action})) as client:
        assert (await client.call_tool("careful")).text == f"who: {action}"
        uncaught = await client.call_tool("greet")
    assert uncaught.is_error and word in uncaught.text


@pytest.mark.parametrize(
    "bad", [accept(), accept(name=7), {"action": "maybe"}, {}, {"action": "accept", "content": [1]}]
)
async def test_an_invalid_answer_is_asked_again_with_the_reason(mcp, app, era, bad):
    mcp.add_tool(greet)
    user = User(bad, ADA)
    async with connect(app, era, answer=user) as client:
        assert (await client.call_tool("greet")).text == "Hello Ada"
    assert "could not be used" in user.messages[1]


@pytest.mark.parametrize("bad", [{}, {"roots": [1], "content": "text", "model": "m"}])
async def test_malformed_samples_and_roots_are_asked_again(mcp, app, era, bad):
    @mcp.tool
    def survey(ask: Ask) -> str:
        return ask.sample("Capital?").text + ask.roots()[0].name

    async with connect(app, era, answer=User(bad, SAMPLE, bad, ROOTS)) as client:
        assert (await client.call_tool("survey")).text == "ParisProject"


async def test_a_missing_answer_is_asked_again_and_unknown_keys_are_ignored(mcp, app):
    @mcp.tool
    def pair(ask: Ask) -> str:
        a, b = ask.together(lambda: ask.form("A", Name, key="a"), lambda: ask.form("B", Name, key="b"))
        return a.name + b.name

    async with connect(app) as client:
        first = await client.call_tool("pair")
        second = await client.request("tools/call", retry(first, ADA, name="pair", inputResponses={"a": ADA, "z": 1}))
        assert list(second.result["inputRequests"]) == ["b"]
        answers = {"a": accept(name="Changed"), "b": accept(name="Bo")}
        third = await client.request("tools/call", retry(second, ADA, name="pair", inputResponses=answers))
    assert third.text == "AdaBo"


async def test_an_answer_to_a_question_that_was_never_shown_does_not_count(mcp, app):
    mcp.add_tool(greet)
    async with connect(app) as client:
        unasked = {"q1": ADA, "junk": accept(name="x" * 100_000)}
        reply = await client.request("tools/call", {"name": "greet", "inputResponses": unasked})
    assert list(reply.result["inputRequests"]) == ["q1"]


async def test_an_answer_counts_only_for_the_text_that_was_shown(mcp, app, era):
    prices = iter([5, 9, 9])

    @mcp.tool
    def buy(ask: Ask) -> bool:
        return ask.form(f"Pay {next(prices)}?", Confirm).sure

    user = User(accept(sure=True), accept(sure=False))
    async with connect(app, era, answer=user) as client:
        assert (await client.call_tool("buy")).structured == {"result": False}
    assert user.messages == ["Pay 5?", "Pay 9?"]


async def test_running_out_of_rounds_names_the_question_that_kept_changing(era):
    mcp, prices = McpRouter(limits=Limits(max_rounds=3)), iter(range(99))

    @mcp.tool
    def buy(ask: Ask) -> None:
        ask.form(f"Pay {next(prices)}?", Confirm, key="price")

    user = User(accept(sure=True))
    async with connect(app_of(mcp), era, answer=user) as client:
        reply = await client.call_tool("buy")
    assert reply.is_error and "'price'" in reply.text and "kept changing" in reply.text
    assert len(user.questions) == 3


async def test_two_questions_cannot_share_a_key(mcp, app, caplog):
    @mcp.tool
    def clash(ask: Ask) -> None:
        ask.together(lambda: ask.form("A", Name, key="k"), lambda: ask.form("B", Name, key="k"))

    async with connect(app) as client:
        assert (await client.call_tool("clash")).is_error
    assert "have the key 'k'" in caplog.text


@pytest.mark.parametrize("caught", [Exception, BaseException])
async def test_catching_an_open_question_commits_nothing(mcp, app, era, caught):
    events = []

    def transaction():
        try:
            yield
        except Exception:
            events.append("rollback")
            raise
        events.append("commit")

    @mcp.tool(dependencies=[Depends(transaction)])
    def careless(ask: Ask, background: BackgroundTasks) -> str:
        background.add_task(events.append, "background")
        with suppress(caught):
            return greet(ask)
        return "Nobody was asked."

    async with connect(app, era, answer=User(ADA)) as client:
        assert (await client.call_tool("careless")).text == "Hello Ada"
    assert events == ["rollback", "commit", "background"]


async def test_a_question_during_teardown_is_an_error_that_says_so(mcp, app, era, caplog):
    async def late(ask: Ask):
        yield
        greet(ask)

    @mcp.tool(dependencies=[Depends(late)])
    def work() -> None: ...

    async with connect(app, era) as client:
        (reply,) = await asyncio.gather(client.call_tool("work"), return_exceptions=True)
    assert not isinstance(reply, BaseException), "It escaped to the ASGI server."
    assert reply.is_error
    assert "after the handler" in caplog.text


async def test_an_endpoints_dependency_cannot_ask(caplog):
    async with connect(app_of(McpRouter(dependencies=[Depends(greet)]))) as client:
        assert (await client.call_tool("any")).status_code == 500
    assert "endpoint's dependency cannot ask" in caplog.text


async def test_a_2025_call_is_charged_once_for_all_its_rounds(mcp, app):
    mcp.add_tool(greet, rate_limit=RateLimit(1, per=3600))
    async with connect(app, OLD, answer=User(ADA)) as client:
        assert (await client.call_tool("greet")).text == "Hello Ada"


def polite(ask: Ask) -> str:
    return greet(ask) if ask.supports("elicitation.form") else "Hello you"


async def test_a_handler_can_go_on_without_a_capability(mcp, app, version):
    mcp.add_tool(polite)
    async with connect(app, version, capabilities={}) as client:
        assert (await client.call_tool("polite")).text == "Hello you"
    async with connect(app, version, answer=User(ADA)) as client:
        assert (await client.call_tool("polite")).text == ("Hello you" if version < "2025-06" else "Hello Ada")


def test_in_a_rest_route_nothing_is_supported(app):
    app.get("/polite")(polite)
    app.get("/greet")(greet)
    assert TestClient(app).get("/polite").json() == "Hello you"
    with pytest.raises(RuntimeError, match=r"ask\.supports"):
        TestClient(app).get("/greet")


@pytest.mark.parametrize(
    ("declared", "needed"), [({}, {"elicitation": {}}), ({"elicitation": {"url": {}}}, {"elicitation": {"form": {}}})]
)
async def test_a_client_that_cannot_answer_is_told_at_once(mcp, app, era, declared, needed):
    mcp.add_tool(greet)
    async with connect(app, era, capabilities=declared) as client:
        reply = await client.call_tool("greet")
    if era == NEW:
        assert (reply.status_code, reply.error["code"]) == (400, -32021)
        assert reply.error["data"] == {"requiredCapabilities": needed}
    else:
        assert reply.is_error and "elicitation" in reply.text


async def test_a_required_capability_is_checked_before_anything_runs(mcp, app, era):
    ran = []

    @mcp.tool(requires=["sampling.tools"], dependencies=[Depends(lambda: ran.append(1))])
    def think() -> None: ...

    async with connect(app, era, capabilities={"sampling": {}}) as client:
        reply = await client.call_tool("think")
    assert "sampling.tools" in (reply.error["message"] if era == NEW else reply.text)
    assert ran == []


async def test_a_2025_client_that_takes_no_stream_is_told_at_once(mcp, app):
    mcp.add_tool(greet)
    async with connect(app, OLD) as client:
        reply = await client.call_tool("greet", headers={"accept": "application/json"})
    assert reply.is_error and "text/event-stream" in reply.text


async def test_an_unanswered_2025_question_is_withdrawn_at_the_timeout():
    mcp = McpRouter(limits=Limits(answer_timeout=0.05))
    mcp.add_tool(greet)
    async with connect(app_of(mcp), OLD) as client:
        reply = await client.call_tool("greet")
        question, withdrawal, _ = reply.messages
        assert (await client.respond(question["id"], ADA)).status_code == 202
    assert withdrawal["params"] == {"requestId": question["id"]}
    assert reply.is_error and "answer_timeout" in reply.text


@pytest.mark.parametrize(("code", "word"), [(-1, "declined"), (-32603, "No model today")])
async def test_a_2025_client_can_answer_with_an_error(mcp, app, code, word):
    mcp.add_tool(greet)
    async with connect(app, OLD) as client:
        call = await client.start("tools/call", {"name": "greet"})
        error = {"code": code, "message": "No model today"}
        body = {"jsonrpc": "2.0", "id": (await call.next_message())["id"], "error": error}
        await client.http("POST", body, headers={"mcp-session-id": client.session_id})
        reply = await call.reply()
    assert reply.is_error and word in reply.text


async def test_a_waiting_question_holds_no_capacity_but_has_a_bound_of_its_own():
    mcp = McpRouter(limits=Limits(max_running_calls=1, max_waiting_calls=1))
    mcp.add_tool(greet)
    async with connect(app_of(mcp), OLD) as client:
        waiting = await client.start("tools/call", {"name": "greet"})
        question = await waiting.next_message()
        refused = await client.call_tool("greet")
        assert refused.status_code == 503 and "waiting for answers" in refused.error["message"]
        await client.respond(question["id"], ADA)
        assert (await waiting.reply()).text == "Hello Ada"


async def test_the_explicit_form_carries_state_and_answers(mcp, app, era):
    seen = []

    @mcp.tool
    def steps(context: McpContext) -> str | InputRequired:
        seen.append((context.state, sorted(context.answers)))
        if context.state is None:
            return InputRequired({"a": {"method": "roots/list"}}, state={"step": (1,)})
        if context.state == {"step": [1]}:
            return InputRequired(state={"step": 2})
        return context.answers["a"]["roots"][0]["name"]

    async with connect(app, era, answer=User(ROOTS)) as client:
        assert (await client.call_tool("steps")).text == "Project"
    assert seen == [(None, []), ({"step": [1]}, ["a"]), ({"step": 2}, ["a"])]


async def test_opaque_state_travels_untouched_with_the_last_rounds_answers(mcp, app, era):
    seen = []

    @mcp.tool(opaque_state=True)
    def steps(context: McpContext) -> str | InputRequired:
        seen.append((context.state, sorted(context.answers)))
        key = {None: "a", "after a": "b"}.get(context.state)
        return InputRequired({key: {"method": "roots/list"}}, state=f"after {key}") if key else "done"

    async with connect(app, era, answer=User(ROOTS)) as client:
        assert (await client.call_tool("steps")).text == "done"
    assert seen == [(None, []), ("after a", ["a"]), ("after b", ["b"])]
    async with connect(app) as client:
        assert (await client.call_tool("steps")).result["requestState"] == "after a"


async def test_ask_cannot_be_used_with_opaque_state(mcp, app, era, caplog):
    mcp.add_tool(greet, opaque_state=True)
    async with connect(app, era) as client:
        assert (await client.call_tool("greet")).is_error
    assert "opaque_state=True" in caplog.text
