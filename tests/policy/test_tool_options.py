"""`scopes`, `arguments`, `confirm`, `internal` and `response_model`, for every source of tools."""

import json
from typing import Annotated

import pytest
from fastapi import Depends, HTTPException, Security
from mcp import types
from pydantic import BaseModel, SecretStr, model_validator

from fastapi_mcp_server import Argument, McpRouter
from fastapi_mcp_server.auth import Identity
from fastapi_mcp_server.client import McpServerConfig
from tests.support.apps import app_of
from tests.support.callers import who
from tests.support.questions import EVERYTHING, YES, User, accept, answered
from tests.support.servers import serve_in_thread
from tests.support.sources import NOTE, SAVED, listed, only, refuse, report, save

pytestmark = pytest.mark.anyio
DECLARED_HERE = ("function", "route", "openapi")
"""The sources whose tools are known at start-up."""


async def own_folder(caller: Annotated[Identity, Depends(who)]):
    return f"of-{caller.subject}"


async def schema_of(client, name="save"):
    return (await listed(client))[name]["inputSchema"]


async def test_scopes_add_to_those_of_dependencies(bench):
    bench.offer(save, scopes=["write"], dependencies=[Security(who, scopes=["notes"])])
    async with bench.connect() as client:
        for held in ("write", "notes"):
            reply = await client.call_tool("save", NOTE, headers={"scopes": held})
            assert (reply.status_code, sorted(reply.error["data"]["requiredScopes"])) == (403, ["notes", "write"])
        assert (await client.call_tool("save", NOTE, headers={"scopes": "notes write"})).structured == SAVED
    assert bench.reached == [SAVED]


@only(*DECLARED_HERE)
async def test_scopes_that_nothing_can_check_fail_at_start_up(bench):
    bench.configure(auth=None)
    with pytest.raises(ValueError, match="auth"):
        bench.offer(save, scopes=["write"])
        async with bench.connect():
            pass


@only(*DECLARED_HERE)
@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"scopes": "write"}, "scopes"),
        ({"arguments": {"colour": Argument(description="A typo.")}}, "colour"),
        ({"arguments": {"text": Argument(name="color")}}, "color"),
        ({"arguments": {"text": Argument(name="same"), "color": Argument(name="same")}}, "same"),
        ({"confirm": "yes"}, "confirm"),
        ({"confrim": True}, "confrim"),
    ],
)
async def test_a_wrong_option_fails_at_start_up_and_is_named(bench, options, named):
    with pytest.raises((TypeError, ValueError), match=named):
        bench.offer(save, **options)
        async with bench.connect():
            pass


@only("server")
async def test_an_included_tool_that_lacks_a_fixed_argument_is_logged_and_not_offered(bench, caplog):
    bench.offer(save, arguments={"tenant": Argument(value="acme")})
    async with bench.connect() as client:
        assert [*await listed(client)] == bench.added
        assert (await client.call_tool("save", NOTE)).error
    assert "tenant" in caplog.text and bench.reached == []


async def test_arguments_are_renamed_and_described(bench):
    names = {"folder": "notebook", "text": "words", "color": "ink"}  # In a route's path, body and query.
    arguments = {old: Argument(name=new, description=f"The {new}.") for old, new in names.items()}
    bench.offer(save, arguments=arguments)
    async with bench.connect() as client:
        schema = await schema_of(client)
        assert schema["properties"].keys() == {*names.values(), "copies"}
        assert sorted(schema["required"]) == ["notebook", "words"]
        assert schema["properties"]["ink"] == {"type": "string", "default": "red", "description": "The ink."}
        await client.call_tool("save", {"notebook": "home", "words": "Buy tea", "ink": "blue"})
        assert (await client.call_tool("save", NOTE)).is_error
    assert bench.reached == [{**SAVED, "color": "blue"}]


async def test_two_arguments_can_swap_names(bench):
    bench.offer(save, arguments={"folder": Argument(name="text"), "text": Argument(name="folder")})
    async with bench.connect() as client:
        await client.call_tool("save", {"text": "home", "folder": "Buy tea"})
    assert bench.reached == [SAVED]


async def test_errors_use_the_published_names(bench):
    bench.offer(save, arguments={"folder": Argument(name="notebook"), "copies": Argument(name="amount")})
    async with bench.connect() as client:
        reply = await client.call_tool("save", {"text": "Buy tea", "amount": "many"})
    assert reply.is_error and "notebook" in reply.text and "amount" in reply.text
    assert "folder" not in reply.text and "copies" not in reply.text
    assert bench.reached == []


async def test_another_default_is_published_and_sent(bench):
    bench.offer(save, arguments={"folder": Argument(default="inbox"), "copies": Argument(name="amount", default=3)})
    async with bench.connect() as client:
        schema = await schema_of(client)
        assert [schema["properties"][name]["default"] for name in ("folder", "amount")] == ["inbox", 3]
        assert schema["required"] == ["text"]
        await client.call_tool("save", {"text": "Buy tea"})
        await client.call_tool("save", {**NOTE, "amount": 0})
    assert bench.reached == [{**SAVED, "folder": "inbox", "copies": 3}, {**SAVED, "copies": 0}]


async def test_fixed_arguments_are_sent_and_are_in_no_schema(bench):
    fixed = {"folder": "inbox", "copies": 0, "color": "green"}
    bench.configure(tool_search=True)
    bench.offer(save, pinned=True, arguments={name: Argument(value=value) for name, value in fixed.items()})
    async with bench.connect() as client:
        schema = await schema_of(client)
        assert ([*schema["properties"]], schema["required"]) == (["text"], ["text"])
        assert "green" not in (await client.call_tool("describe_tool", {"name": "save"})).text
        assert "color" not in (await client.call_tool("save", {})).text
        await client.call_tool("save", {"text": "Buy tea"})
    assert bench.reached == [{"text": "Buy tea", **fixed}]


@pytest.mark.parametrize("value", ["of-ada", Depends(own_folder)], ids=["constant", "dependency"])
async def test_no_caller_can_set_a_fixed_argument(bench, value):
    bench.configure(tool_search=True)
    bench.offer(save, arguments={"folder": Argument(value=value), "copies": Argument(value=1)})
    attempts = [
        {"text": "Buy tea"},
        {"text": "Buy tea", "folder": "of-bob", "copies": 9},
        {"text": "Buy tea", "Folder": "of-bob", "COPIES": 9},
        {"text": "Buy tea", "folder": None},
        {"arguments": {"text": "Buy tea", "folder": "of-bob"}},
        {"body": {"text": "Buy tea", "copies": 9}},
    ]
    async with bench.connect() as client:
        for sent in attempts:
            await client.call_tool("save", sent)
            await client.call_tool("call_tool", {"name": "save", "arguments": sent})
    assert len(bench.reached) >= 2
    assert bench.reached == [{**SAVED, "folder": "of-ada"}] * len(bench.reached)


async def test_a_dependency_fixes_an_argument_for_each_caller(bench):
    bench.offer(save, arguments={"folder": Argument(value=Depends(own_folder))})
    async with bench.connect() as client:
        assert "folder" not in (await schema_of(client))["properties"]
        for user in ("ada", "bob"):
            await client.call_tool("save", {"text": "Buy tea"}, headers={"user": user})
    assert bench.reached == [{**SAVED, "folder": "of-ada"}, {**SAVED, "folder": "of-bob"}]


async def test_the_dependency_of_an_argument_can_refuse_the_call_and_require_a_scope(bench):
    async def no_folder():
        raise HTTPException(409, "You have no folder.")

    bench.offer(save, arguments={"folder": Argument(value=Depends(no_folder))})
    bench.offer(report, arguments={"size": Argument(value=Security(lambda: 1, scopes=["reports"]))})
    async with bench.connect() as client:
        assert "You have no folder." in (await client.call_tool("save", {"text": "Buy tea"})).text
        assert (await client.call_tool("report")).status_code == 403
    assert bench.reached == []


async def test_the_user_confirms_first_and_sees_the_title_and_the_arguments(bench, era):
    def user(question):
        bench.reached.append(question["params"]["message"])
        return YES

    bench.offer(save, title="File a note", confirm=True, arguments={"folder": Argument(name="notebook")})
    async with bench.connect(protocol_version=era, answer=user) as client:
        assert (await client.call_tool("save", {"notebook": "home", "text": "Buy tea"})).structured == SAVED
    message, *rest = bench.reached
    assert [part for part in ("File a note", "notebook", "home", "Buy tea") if part not in message] == []
    assert rest == [SAVED]


async def test_only_a_yes_runs_the_tool(bench, era):
    answers = [{"action": "decline"}, {"action": "cancel"}, accept(confirm=False)]
    bench.offer(save, confirm=True)
    async with bench.connect(protocol_version=era, answer=(user := User(*answers))) as client:
        assert [(await client.call_tool("save", NOTE)).is_error for _ in answers] == [True] * 3
    assert (len(user.questions), bench.reached) == (3, [])


async def test_a_client_that_cannot_ask_cannot_call(bench, era):
    bench.offer(save, confirm=True)
    async with bench.connect(protocol_version=era) as client:
        reply = await client.call_tool("save", NOTE)
    assert (reply.error or reply.is_error) and b"elicitation" in reply.body
    assert bench.reached == []


async def test_a_function_words_the_question(bench, era):
    bench.offer(save, confirm=lambda arguments: f"Put {arguments['text']!r} in {arguments['folder']}?")
    async with bench.connect(protocol_version=era, answer=(user := User(YES))) as client:
        assert (await client.call_tool("save", NOTE)).structured == SAVED
    assert user.messages == ["Put 'Buy tea' in home?"]


async def test_a_confirmation_is_used_once_and_only_for_its_own_arguments(bench):
    bench.offer(save, confirm=True)
    async with bench.connect(capabilities=EVERYTHING) as client:
        final = await answered(client, "save", arguments=NOTE)
        await client.request("tools/call", {**final, "arguments": {**NOTE, "copies": 99}})
        await client.request("tools/call", final, headers={"user": "bob"})
        assert bench.reached == []
        assert (await client.request("tools/call", final)).structured == SAVED
        assert (await client.request("tools/call", final)).is_error
    assert bench.reached == [SAVED]


async def test_nobody_is_asked_about_a_call_that_is_refused_anyway(bench):
    bench.offer(save, confirm=True, scopes=["write"])
    async with bench.connect(answer=(user := User(YES))) as client:
        assert (await client.call_tool("save", NOTE)).status_code == 403
    assert user.questions == []


@only(*DECLARED_HERE)
async def test_nobody_is_asked_about_invalid_arguments(bench):
    bench.offer(save, confirm=True)
    async with bench.connect(answer=(user := User(YES))) as client:
        assert (await client.call_tool("save", {"folder": "home"})).is_error
    assert user.questions == []


async def test_a_call_through_search_is_confirmed_too(bench):
    bench.configure(tool_search=True)
    bench.offer(save, confirm=True)
    async with bench.connect(answer=User({"action": "decline"}, YES)) as client:
        for expected in ([], [SAVED]):
            await client.call_tool("call_tool", {"name": "save", "arguments": NOTE})
            assert bench.reached == expected


async def test_an_internal_tool_answers_as_one_that_was_never_declared(bench, era):
    bench.offer(save, internal=True, scopes=["write"])
    bench.offer(report)
    async with bench.connect(protocol_version=era) as client:
        assert [*await listed(client)] == ["report", *bench.added]
        internal, absent = [(await client.call_tool(name, NOTE)).error for name in ("save", "gone")]
        assert internal == {**absent, "message": absent["message"].replace("gone", "save")}
        assert b"'save'" not in (await client.call_tool("saev", NOTE)).body
    assert bench.reached == []


async def test_search_knows_nothing_of_an_internal_tool(bench):
    bench.configure(tool_search=True)
    bench.offer(report, internal=True)
    async with bench.connect() as client:
        assert (await client.call_tool("search_tools", {"query": "yearly report"})).structured["tools"] == []
        for door in ("describe_tool", "call_tool", "call_read_only_tool", "call_destructive_tool"):
            assert (await client.call_tool(door, {"name": "report"})).is_error
        assert "report" not in (await client.call_tool("call_tool", {"name": "reprot"})).text
    assert bench.reached == []


class Receipt(BaseModel):
    folder: str
    copies: int


async def test_a_response_model_narrows_the_schema_the_result_and_its_text(bench, era):
    bench.offer(save, response_model=Receipt, max_result_chars=None)
    async with bench.connect(protocol_version=era) as client:
        assert (await listed(client))["save"]["outputSchema"]["properties"].keys() == {"folder", "copies"}
        reply = await client.call_tool("save", NOTE)
    assert reply.structured == json.loads(reply.text) == {"folder": "home", "copies": 1}
    assert b"Buy tea" not in reply.body


async def test_a_response_model_leaves_an_error_as_it_is(bench):
    bench.offer(refuse, response_model=Receipt)
    async with bench.connect() as client:
        reply = await client.call_tool("refuse")
    assert reply.is_error and "The folder is locked." in reply.text


async def test_a_result_that_does_not_fit_the_response_model_is_not_shown(bench):
    bench.offer(report, response_model=Receipt)
    async with bench.connect() as client:
        reply = await client.call_tool("report")
    assert (reply.error or reply.is_error) and b"row 0" not in reply.body


@only("server")
async def test_options_gets_each_tool_of_an_included_server_as_the_server_lists_it(bench):
    given = {}

    def options(tool):
        given[tool.name] = tool
        return None if tool.annotations.read_only_hint else {"scopes": ["write"]}

    config = McpServerConfig(id="notes", url=f"{bench.service[0]}/mcp", enabled_tools=["save", "report"])
    bench.mcp.include_server(config, scopes=["notes"], options=options)
    async with bench.connect() as client:
        for held, names in (("write", []), ("notes", ["report"]), ("notes write", ["report", "save"])):
            client.headers["scopes"] = held
            assert sorted(await listed(client)) == [f"notes__{name}" for name in names]
    assert isinstance(given["save"], types.Tool) and given["save"].description == "Save a note in a folder."


@only("server")
async def test_a_tool_whose_options_raise_is_not_offered_without_them(bench, caplog):
    config = McpServerConfig(id="notes", url=f"{bench.service[0]}/mcp", enabled_tools=["save", "report"])
    bench.mcp.include_server(config, prefix="", options=lambda tool: {"report": None}[tool.name])
    async with bench.connect() as client:
        assert [*await listed(client)] == ["report"]
        assert (await client.call_tool("save", NOTE)).error
    assert "save" in caplog.text and bench.reached == []


@pytest.mark.parametrize("value", [SecretStr("home"), Depends(lambda: SecretStr("home"))], ids=["constant", "Depends"])
async def test_a_fixed_secret_is_sent_and_not_its_mask(bench, value):
    bench.offer(save, arguments={"folder": Argument(value=value)})
    async with bench.connect() as client:
        await client.call_tool("save", {"text": NOTE["text"]})
    assert bench.reached == [SAVED]


def test_a_secret_cannot_be_a_default():
    with pytest.raises(TypeError, match="published"):
        Argument(default=SecretStr("home"))


async def test_an_error_does_not_quote_a_fixed_value_that_does_not_fit(bench):
    bench.offer(save, arguments={"copies": Argument(value="hunter2")})
    async with bench.connect() as client:
        reply = await client.call_tool("save", NOTE)
    assert reply.is_error and "hunter2" not in reply.text and "copies" not in reply.text


@only("function")
@pytest.mark.parametrize("checker", ["a model", "input_schema"])
async def test_an_error_about_all_the_arguments_does_not_quote_the_fixed_ones(bench, checker):
    class Period(BaseModel):
        key: str
        days: int

        @model_validator(mode="after")
        def check(self):
            raise ValueError("too long")

    def typed(period: Period) -> None: ...

    def written(**arguments) -> None: ...

    options = {"name": "export", "arguments": {"key": Argument(value="hunter2")}}
    schema = {"type": "object", "properties": {"key": {}, "days": {}}, "minProperties": 3}
    if checker == "a model":
        bench.mcp.add_tool(typed, **options)
    else:
        bench.mcp.add_tool(written, input_schema=schema, **options)
    async with bench.connect() as client:
        reply = await client.call_tool("export", {"days": 400})
    assert "hunter2" not in reply.text
    assert ("too long" if checker == "a model" else "do not fit") in reply.text


@only("function")
async def test_a_long_field_does_not_hide_the_others_from_the_user(bench):
    @bench.mcp.tool(confirm=True)
    def update(data: dict) -> None: ...

    async with bench.connect(answer=(user := User(YES))) as client:
        await client.call_tool("update", {"data": {"bio": "x" * 10_000, "admin": True}})
    assert user.messages[0].endswith('… (9,500 more characters)","admin":true}')


@only("openapi")
async def test_an_exploded_object_cannot_set_a_fixed_query_argument(bench):
    inputs = [{"name": "size", "in": "query"}, {"name": "filter", "in": "query", "schema": {"type": "object"}}]
    document = {"openapi": "3.1.0", "paths": {"/report": {"get": {"operationId": "report", "parameters": inputs}}}}
    fixed = {"arguments": {"size": Argument(value=1)}}
    bench.mcp.expose_openapi(document, base_url=bench.service[0], where=lambda route: True, options=lambda route: fixed)
    async with bench.connect() as client:
        refused = await client.call_tool("report", {"filter": {"size": 9}})
        assert refused.is_error and "filter: cannot hold the key 'size'" in refused.text
        assert not (await client.call_tool("report", {"filter": {"year": 9}})).is_error
    assert bench.reached == [{"size": 1}]


@only("server")
async def test_a_confirmation_shows_a_declared_argument_that_is_named_like_a_hosts_key(bench):
    upstream = McpRouter()
    upstream.add_tool(lambda sessionId: sessionId, name="close")
    with serve_in_thread(app_of(upstream)) as url:
        bench.mcp.include_server(McpServerConfig(id="up", url=f"{url}/mcp"), confirm=True)
        async with bench.connect(answer=(user := User(YES))) as client:
            assert (await client.call_tool("up__close", {"sessionId": "prod"})).text == "prod"
    assert user.messages == ['Run up__close?\nsessionId: "prod"']
