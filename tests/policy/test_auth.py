"""`auth=` with an application's own dependency, scopes, and the start-up warning."""

import asyncio
from typing import Annotated

import pytest
from fastapi import Depends, FastAPI, Header, HTTPException, Request, Security
from fastapi.security import APIKeyHeader, HTTPBearer, OAuth2PasswordBearer, SecurityScopes
from pydantic import BaseModel

from fastapi_mcp_server import Ask, Cache, McpContext, McpGroup, McpRouter, Progress, RateLimit, ResourceLink
from fastapi_mcp_server.auth import Identity, ProtectedResource
from fastapi_mcp_server.testing import AsyncMcpTestClient

pytestmark = pytest.mark.anyio

METADATA = 'resource_metadata="https://api.example/.well-known/oauth-protected-resource/mcp"'
RESOURCE = ProtectedResource("https://api.example/mcp", ["https://id.example"], scopes=["read"])


def who(
    user: Annotated[str, Header()] = "", scopes: Annotated[str, Header()] = "", org: Annotated[str, Header()] = "a"
):
    return Identity(user, scopes.split(), {"plan": "pro"}, partition={"org": org}) if user else None


def serve(**options):
    mcp, app = McpRouter(**{"auth": who, **options}), FastAPI()
    app.include_router(mcp)
    return mcp, app


def connect(app, version="2026-07-28", **headers):
    return AsyncMcpTestClient(app, protocol_version=version, headers=headers)


async def test_the_identity_is_on_the_context_and_auth_runs_once_and_first(version):
    order = []

    def counted(identity: Annotated[Identity, Depends(who)]):
        order.append("auth")
        return identity

    def guard(context: McpContext):
        order.append(context.identity.subject)

    mcp, app = serve(auth=counted, dependencies=[Depends(guard)])

    @mcp.tool
    def me(context: McpContext, same: Annotated[Identity, Depends(counted)]) -> str:
        identity = context.identity
        return f"{identity.subject} {set(identity.scopes)} {identity.claims} {identity.partition} {same is identity}"

    async with connect(app, version, user="ada", scopes="read") as client:
        await client.discover()
        order.clear()
        assert (await client.call_tool("me")).text == "ada {'read'} {'plan': 'pro'} {'org': 'a'} True"
    assert order == ["auth", "ada"]


async def test_a_subject_string_is_enough():
    mcp, app = serve(auth=Depends(lambda: "ada"))

    @mcp.tool
    def me(context: McpContext) -> str:
        return context.identity.subject

    async with connect(app) as client:
        assert (await client.call_tool("me")).text == "ada"


def crash():
    raise OSError("secret")


def teapot():
    raise HTTPException(418, "No.", {"x-why": "tea"})


@pytest.mark.parametrize(
    ("auth", "status"),
    [(lambda: None, 401), (lambda: "", 401), (lambda: False, 500), (lambda: 7, 500), (crash, 500), (teapot, 418)],
)
async def test_nothing_is_served_when_auth_fails_or_crashes(auth, status, era):
    mcp, app = serve(auth=auth, subscriptions=True)
    ran = []
    mcp.tool(lambda: ran.append(1), name="it")
    async with connect(app, era) as client:
        call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "it"}}
        replies = [
            await client.call_tool("it"),
            await client.request("tools/list"),
            await client.notify("notifications/initialized"),
            *[await client.http("POST", body) for body in (call, [call], b"{")],
            *[await client.http(method) for method in ("GET", "DELETE")],
        ]
    assert [reply.status_code for reply in replies] == [status] * 8
    assert not ran and not any(b"secret" in reply.body for reply in replies)


def test_auth_must_be_a_dependency():
    with pytest.raises(TypeError, match="auth= takes a dependency"):
        McpRouter(auth="token")


class Renamed(APIKeyHeader): ...


@pytest.mark.parametrize(
    "scheme", [OAuth2PasswordBearer("token"), APIKeyHeader(name="k"), HTTPBearer(), Renamed(name="k")]
)
@pytest.mark.parametrize("wrap", [lambda scheme: scheme, Depends, Security])
def test_a_scheme_that_only_reads_a_token_cannot_be_auth(scheme, wrap):
    with pytest.raises(TypeError, match="does not check it"):
        McpRouter(auth=wrap(scheme))


async def test_a_scheme_of_ones_own_that_checks_the_token_can():
    class Checking(APIKeyHeader):
        async def __call__(self, request: Request):
            return {"secret": "ada"}.get(await super().__call__(request))

    _, app = serve(auth=Checking(name="key"))
    async with connect(app) as client:
        replies = [await client.request("tools/list", headers={"key": key}) for key in ("secret", "junk")]
    assert [reply.status_code for reply in replies] == [200, 401]


async def test_a_401_says_where_to_log_in():
    _, app = serve(protected_resource=RESOURCE)
    async with connect(app) as client:
        assert (await client.discover()).headers["www-authenticate"] == f'Bearer scope="read", {METADATA}'


async def test_scopes_on_auth_itself_are_enforced():
    _, app = serve(auth=Security(who, scopes=["mcp"]))
    async with connect(app, user="ada") as client:
        refused = await client.discover()
        assert (refused.status_code, refused.error["data"]) == (403, {"requiredScopes": ["mcp"]})
        client.headers["scopes"] = "mcp"
        assert (await client.discover()).status_code == 200


def scoped(**options):
    """Each handler needs "write", declared in another place. `who` itself checks no scope."""
    mcp, app = serve(protected_resource=RESOURCE, subscriptions=True, **options)
    write = Security(who, scopes=["write"])

    def deep(user=write): ...

    mcp.tool(lambda: "open", name="open")
    mcp.tool(lambda user=write: "ran", name="direct")
    mcp.tool(lambda user=Depends(deep): "ran", name="nested")
    group = McpGroup(dependencies=[write])
    group.tool(lambda: "ran", name="grouped")
    group.prompt(lambda a: "ran", name="prompt", completions={"a": ["x"]})
    group.resource("data://one")(lambda: "ran")
    group.resource("data://many/{a}", completions={"a": ["x"]})(lambda a: "ran")
    mcp.include(group)
    return mcp, app


async def listed(client):
    lists = (client.list_tools, client.list_prompts, client.list_resources, client.list_resource_templates)
    return [len(await each()) for each in lists]


async def uses(client):
    return [
        *[await client.call_tool(name) for name in ("direct", "nested", "grouped")],
        await client.get_prompt("prompt", {"a": "x"}),
        await client.read_resource("data://one"),
        await client.read_resource("data://many/x"),
        await client.complete("a", prompt="prompt"),
        await client.complete("a", template="data://many/{a}"),
    ]


@pytest.mark.parametrize(("list_unauthorized", "counts"), [(False, [1, 0, 0, 0]), (True, [4, 1, 1, 1])])
async def test_scopes_filter_lists_and_challenge_calls(era, list_unauthorized, counts):
    _, app = scoped(list_unauthorized=list_unauthorized)
    async with connect(app, era, user="ada", scopes="other") as client:
        assert await listed(client) == counts
        challenges = {(reply.status_code, reply.headers["www-authenticate"]) for reply in await uses(client)}
        assert challenges == {(403, f'Bearer error="insufficient_scope", scope="write", {METADATA}')}
        client.headers["scopes"] = "write"  # The host steps up, in the same session.
        assert await listed(client) == [4, 1, 1, 1]
        assert all(reply.status_code == 200 and reply.result for reply in await uses(client))


async def test_subscribing_without_the_scope_is_a_challenge():
    _, app = scoped()
    async with connect(app, "2025-11-25", user="ada") as client:
        assert (await client.request("resources/subscribe", {"uri": "data://one"})).status_code == 403
    async with connect(app, user="ada") as client:
        assert (await (await client.listen(resources=["data://one"])).reply()).status_code == 403


async def test_a_challenge_names_all_that_the_call_needs():
    mcp, app = serve(auth=Security(who, scopes=["mcp"]))
    mcp.tool(lambda: None, name="it", dependencies=[Security(who, scopes=["read", "write"])])
    async with connect(app, user="ada", scopes="mcp read") as client:
        assert 'scope="mcp read write"' in (await client.call_tool("it")).headers["www-authenticate"]


async def test_an_earlier_client_is_told_to_keep_the_scopes_that_it_uses_here(era):
    _, app = scoped()
    async with connect(app, era, user="ada", scopes="read unrelated") as client:
        header = (await client.call_tool("direct")).headers["www-authenticate"]
    assert ('scope="read write"' if era == "2025-11-25" else 'scope="write"') in header


async def test_a_list_that_scopes_filter_is_never_public():
    _, app = scoped(cache=Cache(60, public=True))
    async with connect(app, user="ada", scopes="write") as client:
        assert (await client.request("tools/list")).result["cacheScope"] == "private"


class Confirm(BaseModel):
    sure: bool


@pytest.mark.parametrize("other", [{"user": "eve"}, {"org": "b"}])
async def test_another_caller_cannot_use_sealed_state(other):
    mcp, app = serve()

    @mcp.tool
    def it(ask: Ask) -> bool:
        return ask.form("Sure?", Confirm, key="q").sure

    async with AsyncMcpTestClient(app, headers={"user": "ada"}, capabilities={"elicitation": {"form": {}}}) as client:
        state = (await client.call_tool("it")).result["requestState"]
        answers = {"q": {"action": "accept", "content": {"sure": True}}}
        params = {"name": "it", "arguments": {}, "requestState": state, "inputResponses": answers}
        assert (await client.request("tools/call", params, headers=other)).error["message"] == "Invalid requestState."
        assert (await client.request("tools/call", params)).structured == {"result": True}


@pytest.mark.parametrize("other", [{"user": "eve"}, {"org": "b"}])
async def test_another_caller_with_the_session_id_cannot_cancel_unsubscribe_or_end_it(other):
    mcp, app = serve(subscriptions=True)
    mcp.resource("data://one")(lambda: "1")
    go = asyncio.Event()

    @mcp.tool
    async def wait(progress: Progress) -> str:
        await progress.report(1)
        await go.wait()
        return "finished"

    async with (
        connect(app, "2025-11-25", user="ada") as ada,
        connect(app, "2025-11-25", **{"user": "ada", **other}) as eve,
    ):
        stream = await ada.listen(resources=["data://one"])
        call = await ada.start("tools/call", {"name": "wait"})
        request_id = (await call.next_message())["params"]["progressToken"]
        eve.session_id = ada.session_id
        await eve.notify("notifications/cancelled", {"requestId": request_id})
        await eve.request("resources/unsubscribe", {"uri": "data://one"})
        await eve.http("DELETE", headers={"mcp-session-id": ada.session_id})
        go.set()
        assert (await call.reply()).text == "finished"
        await mcp.notify_resource_updated("data://one")
        assert (await stream.next_message())["params"]["uri"] == "data://one"


def asks(ask: Ask): ...


@pytest.mark.parametrize(
    ("options", "tool"),
    [
        ({"subscriptions": True}, {}),
        ({"rate_limit": RateLimit(1)}, {}),
        ({}, {"rate_limit": RateLimit(1)}),
        ({}, {"dependencies": [Depends(asks)]}),
    ],
)
async def test_start_up_fails_where_security_has_no_owner(options, tool):
    mcp, app = serve(auth=None, dependencies=[Depends(HTTPBearer())], **options)
    mcp.tool(lambda: None, name="it", **tool)
    with pytest.raises(ValueError, match="check its callers, but no auth="):
        async with connect(app):
            pass


async def test_that_check_counts_exposed_routes():
    mcp, app = serve(auth=None)
    mcp.expose(app.get("/it", dependencies=[Depends(HTTPBearer())])(asks))
    with pytest.raises(ValueError, match="no auth="):
        async with connect(app):
            pass


@pytest.mark.parametrize(
    "options",
    [
        {"auth": None, "subscriptions": True},
        {"auth": None, "dependencies": [Depends(HTTPBearer())]},
        {"subscriptions": True, "dependencies": [Depends(HTTPBearer())]},
    ],
)
async def test_start_up_is_otherwise_quiet(options, recwarn):
    async with connect(serve(**options)[1]):
        assert not [warning for warning in recwarn if warning.category is UserWarning]


@pytest.mark.parametrize("place", ["router", "include", "app"])
async def test_scopes_on_the_endpoints_dependencies_are_enforced(place):
    at = {place: [Security(who, scopes=["staff"])]}
    mcp, app = McpRouter(auth=who, dependencies=at.get("router")), FastAPI(dependencies=at.get("app"))
    app.include_router(mcp, dependencies=at.get("include"))
    async with connect(app, user="ada", scopes="staff") as ada, connect(app, user="bob") as bob:
        assert (await ada.request("tools/list")).status_code == 200
        refused = await bob.request("tools/list")
    assert refused.status_code == 403 and 'scope="staff"' in refused.headers["www-authenticate"]


@pytest.mark.parametrize("passes_on", [lambda identity: identity, lambda identity: identity.subject])
async def test_scopes_inside_auth_that_nothing_checks_are_enforced(passes_on):
    def caller(identity: Annotated[Identity, Security(who, scopes=["admin"])]):
        return passes_on(identity)

    for scopes, status in (("admin", 200), ("read", 403)):
        async with connect(serve(auth=caller)[1], user="ada", scopes=scopes) as ada:
            assert (await ada.request("tools/list")).status_code == status


async def test_a_dependency_that_takes_the_scopes_is_left_to_check_them():
    def user(needed: SecurityScopes):
        return "ada" if needed.scopes == ["read"] else None

    async with connect(serve(auth=lambda name=Security(user, scopes=["read"]): name)[1]) as ada:
        assert (await ada.request("tools/list")).status_code == 200


async def test_a_resource_list_of_the_apps_own_shows_only_what_the_caller_may_read():
    mcp, app = serve()
    mcp.add_resource("open://{n}", lambda n: "", name="open")
    mcp.add_resource("scoped://{n}", lambda n: "", name="scoped", scopes=["admin"])
    mcp.add_resource("hidden://{n}", lambda n: "", name="hidden", visible=lambda: False)
    mcp.add_resource("scoped://{+path}", lambda path: "", name="less_specific")
    mcp.resource_list(lambda: [ResourceLink(f"{name}://1", name) for name in ("open", "scoped", "hidden", "other")])
    for scopes, names in (("admin", ["open", "scoped", "other"]), ("", ["open", "other"])):
        async with connect(app, user="ada", scopes=scopes) as ada:
            assert [each["name"] for each in await ada.list_resources()] == names


async def test_auth_need_not_pass_on_the_scopes_that_it_checks_itself():
    def subject(identity: Annotated[Identity, Security(who, scopes=["mcp"])]):
        return identity.subject if "mcp" in identity.scopes else None

    async with connect(serve(auth=subject)[1], user="ada", scopes="mcp") as ada:
        assert (await ada.request("tools/list")).status_code == 200


async def test_a_predicate_hides_from_a_caller_without_its_scopes():
    def staff(identity: Annotated[Identity, Security(who, scopes=["staff"])]):
        return True

    mcp, app = serve()
    mcp.tool(name="it", visible=staff)(lambda: "ran")
    async with connect(app, user="ada", scopes="staff") as ada, connect(app, user="bob") as bob:
        assert (await ada.call_tool("it")).text == "ran"
        assert (await bob.request("tools/call", {"name": "it"})).error["message"] == "Unknown tool: 'it'."


async def test_the_scopes_of_a_subscription_authorizer_are_enforced():
    mcp, app = serve(subscriptions=True)
    mcp.resource("notes://a")(lambda: "text")

    @mcp.subscription_authorizer
    def may_follow(identity: Annotated[Identity, Security(who, scopes=["follow"])]):
        return True

    for scopes, status in (("follow", 200), ("", 403)):
        async with connect(app, "2025-11-25", user="ada", scopes=scopes) as ada:
            assert (await ada.request("resources/subscribe", {"uri": "notes://a"})).status_code == status
