"""With `credential=`, each call carries the app's own credential, and the host never sees it."""

import asyncio
import queue
import time
from typing import Annotated

import jwt
import pytest
from fastapi import Depends, HTTPException, Request, Response, Security
from fastapi.security import APIKeyCookie, OAuth2PasswordBearer
from pydantic import BaseModel

from fastapi_mcp_server import Ask
from fastapi_mcp_server.auth import Grant, Identity, JwtBearer, KeyRing
from fastapi_mcp_server.tasks import MemoryTaskManager
from fastapi_mcp_server.testing import AsyncMcpTestClient, McpTestClient
from tests.support.login import ORIGIN, bearer, build, error_of
from tests.support.tasks import start, task_client, text, until


@pytest.mark.parametrize("router", [{}, {"tasks": MemoryTaskManager()}], ids=["call", "task"])
@pytest.mark.parametrize("status", [200, 400, 401])
def test_a_route_that_repeats_the_apps_own_token_does_not_give_it_to_the_host(store, visit, router, status):
    app = build(store, credential=lambda grant: {"Authorization": "Token good-on-every-route"}, router=router)

    @app.get("/user")
    def current_user(request: Request, response: Response):
        response.status_code = status
        return {"name": "ada", "token": request.headers["authorization"].split()[1]}

    app.state.mcp.expose(current_user, **({"task": "required"} if router else {}))
    host = visit(app)
    tokens = host.log_in()
    if router:
        with task_client(app, headers=bearer(tokens)) as client:
            shown = str(until(client, start(client, "current_user")))
    else:
        shown = host.call(tokens, "current_user").text
    assert ("[hidden]" in shown, "good-on-every-route" in shown) == (True, False)


def app_with_own_auth(store, scheme, minted, **router):
    """Its `get_current_user` takes each credential that the app has made once, and sends it back as a cookie."""

    used = set()

    async def credential(grant: Grant):
        if "disabled" not in minted:
            minted.append(f"own-{grant.subject}-{len(minted)}")
            return minted[-1] if isinstance(scheme, OAuth2PasswordBearer) else {"Cookie": f"session={minted[-1]}"}
        return None

    def get_current_user(token: Annotated[str, Depends(scheme)], request: Request, response: Response):
        if token not in minted or token in used or "mcpa_" in str(request.headers):
            raise HTTPException(401)
        used.add(token)
        response.set_cookie("session", token)
        return token.split("-")[1]

    app = build(store, credential=credential, router=router)
    mcp, login = app.state.mcp, app.state.login

    def own(user: Annotated[str, Depends(get_current_user)]) -> str:
        return user

    def both(
        caller: Annotated[Identity, Security(login.bearer, scopes=["read"])],
        user: Annotated[str, Depends(get_current_user)],
    ) -> str:
        return f"{caller.subject} {user}"

    @mcp.tool(read_only=True)
    def refuse(token: Annotated[str, Depends(scheme)]) -> None:
        raise HTTPException(401, headers={"set-cookie": f"session={token}"})

    for function in (own, both):
        options = {"task": "required"} if router else {}
        mcp.add_tool(function, name=f"{function.__name__}_tool", read_only=True, **options)
        mcp.expose(app.get(f"/{function.__name__}")(function), name=f"{function.__name__}_route", **options)
    return app


CALLS = {"own_tool": "ada", "own_route": "ada", "both_tool": "ada ada", "both_route": "ada ada"}


@pytest.mark.parametrize("scheme", [OAuth2PasswordBearer("token"), APIKeyCookie(name="session")])
def test_tools_and_exposed_routes_get_the_apps_own_credential_and_the_host_never_does(store, visit, scheme):
    minted = []
    host = visit(app_with_own_auth(store, scheme, minted))
    tokens = host.log_in()
    host.http.cookies.set("session", "own-eve-0")
    for name, expected in CALLS.items():
        response = host.call(tokens, name)
        assert response.json()["result"]["content"][0]["text"].strip('"') == expected
        assert "own-" not in f"{tokens} {response.headers} {response.text}"
    assert [host.http.get(path, headers=bearer(tokens)).status_code for path in ("/own", "/both")] == [401, 401]
    refused = host.call(tokens, "refuse")
    assert (refused.status_code, refused.headers.get("set-cookie")) == (401, None)
    minted.append("disabled")
    assert (host.call(tokens, "own_tool").status_code, error_of(host.refresh(tokens))) == (401, (400, "invalid_grant"))


@pytest.mark.parametrize("router", [{}, {"tasks": MemoryTaskManager()}], ids=["call", "task"])
def test_a_jwt_bearer_of_the_app_accepts_the_apps_own_credential(store, host, router):
    key, claims = "k" * 32, {"iss": ORIGIN, "aud": ORIGIN, "sub": "own ada", "exp": time.time() + 600}
    own = JwtBearer(issuer=ORIGIN, resource=ORIGIN, key=key, algorithms=["HS256"])
    app = build(store, credential=lambda grant: jwt.encode(claims, key), router=router)

    def subject(caller: Annotated[Identity, Depends(own)]) -> str:
        return caller.subject

    options = {"task": "required"} if router else {}
    app.state.mcp.add_tool(subject, name="tool", read_only=True, **options)
    app.state.mcp.expose(app.get("/subject")(subject), name="route", **options)
    with task_client(app, headers=bearer(host.log_in())) as client:
        for name in ("tool", "route"):
            assert "own ada" in (text(until(client, start(client, name))) if router else client.call_tool(name).text)


def test_a_handler_that_repeats_the_credential_does_not_give_it_away(store, host):
    app = build(store, credential=lambda grant: "good-on-every-route")

    @app.state.mcp.tool(read_only=True)
    @app.state.mcp.prompt
    @app.state.mcp.resource("echo://it")
    def echo(request: Request) -> str:
        return request.headers["authorization"]

    with McpTestClient(app, headers=bearer(host.log_in())) as client:
        replies = client.call_tool("echo"), client.get_prompt("echo"), client.read_resource("echo://it")
    assert [reply.text for reply in replies] == ["Bearer [hidden]"] * 3


def test_middleware_never_sees_the_credential_on_the_way_out(store, visit):
    app = build(store, credential=lambda grant: "own")

    @app.middleware("http")
    async def renew_token(request, call_next):
        response = await call_next(request)
        response.headers["x-renewed"] = request.headers.get("authorization", "")
        return response

    host = visit(app)
    tokens = host.log_in()
    assert host.call(tokens, "whoami").headers["x-renewed"] == f"Bearer {tokens['access_token']}"


def test_the_session_that_the_credential_fills_reaches_tools_and_never_the_middleware(store, visit):
    def credential(grant, request: Request):
        request.session["user"] = grant.subject
        return "own"

    app, sessions = build(store, credential=credential), []

    @app.middleware("http")
    async def keep_session(request, call_next):
        request.scope["session"] = {}
        response = await call_next(request)
        sessions.append(request.session)
        return response

    @app.state.mcp.tool(read_only=True)
    def from_session(request: Request) -> str:
        request.session["seen"] = True
        return request.session["user"]

    host = visit(app)
    tokens = host.log_in()
    assert (host.text(tokens, "from_session"), host.works(tokens)) == ("ada", True)
    assert sessions == [{}] * 6


def test_each_round_of_a_question_gets_a_credential_of_its_own(store, host, era):
    minted = []
    app = app_with_own_auth(store, scheme := OAuth2PasswordBearer("token"), minted)

    class Confirm(BaseModel):
        sure: bool

    seen = []

    @app.state.mcp.tool(read_only=True)
    def confirm(ask: Ask, token: Annotated[str, Depends(scheme)]) -> bool:
        seen.append(token)
        return ask.form("Sure?", Confirm).sure

    options = {"headers": bearer(host.log_in()), "protocol_version": era}
    with McpTestClient(app, answer=lambda _: {"action": "accept", "content": {"sure": True}}, **options) as client:
        assert client.call_tool("confirm").structured == {"result": True}
    assert len(set(seen).intersection(minted)) == 2


@pytest.mark.anyio
async def test_a_subscription_ends_at_its_next_check_after_a_revocation(store, host):
    app = build(store, credential=lambda grant: "own", router={"subscriptions": True})
    async with AsyncMcpTestClient(app, headers=bearer(host.log_in())) as client, asyncio.timeout(30):
        stream = await client.listen()
        await stream.next_message()
        await app.state.mcp.reauthorize_subscriptions()
        await app.state.mcp.notify_tools_changed()
        assert (await stream.next_message())["method"] == "notifications/tools/list_changed"
        await app.state.login.revoke_all("ada")
        await app.state.mcp.reauthorize_subscriptions()
        await app.state.mcp.notify_tools_changed()
        assert "method" not in (await stream.next_message() or {})


@pytest.mark.parametrize("scheme", [OAuth2PasswordBearer("token"), APIKeyCookie(name="session")])
def test_a_task_gets_a_credential_of_its_own_and_stores_none(store, host, scheme):
    sealed = []

    class Recording(KeyRing):
        async def seal(self, plaintext, binding, /):
            sealed.append(plaintext.decode("latin-1"))
            return await super().seal(plaintext, binding)

    app = app_with_own_auth(store, scheme, [], tasks=MemoryTaskManager(), secret_key=Recording())
    with task_client(app, headers=bearer(host.log_in())) as client:
        for name, expected in CALLS.items():
            assert text(until(client, start(client, name))).strip('"') == expected
    assert [word in str(sealed) for word in ("grant_id", "own-ada", "mcpa_")] == [True, False, False]


@pytest.mark.parametrize(("ending", "ran"), [("token", ["ada"]), ("grant", [])])
def test_a_task_outlives_its_token_but_not_its_grant(store, host, wait, ending, ran):
    tokens, seen, finished = host.log_in(), [], queue.Queue()
    app = build(store, router={"tasks": MemoryTaskManager()})

    async def end_after_the_first_check():
        if ending == "token":
            wait(3601)
        else:
            await app.state.login.revoke_all("ada")

    @app.state.mcp.tool(task="required", read_only=True, dependencies=[Depends(end_after_the_first_check)])
    def later(caller: Annotated[Identity, Depends(app.state.login.bearer)]) -> None:
        seen.append(caller.subject)

    app.state.mcp.on_call_finish(lambda context, record: finished.put(record))
    with task_client(app, headers=bearer(tokens)) as client:
        start(client, "later")
        for _ in ("the request", "the run"):
            finished.get(timeout=30)
    assert seen == ran


@pytest.mark.parametrize("credential", [7, "a\r\nx-admin: 1", {"cookie": None}])
def test_a_credential_that_is_no_header_is_refused(serve, credential):
    tokens = serve().log_in()
    with pytest.raises(TypeError, match="credential= must return"):
        serve(credential=lambda grant: credential).me(tokens)
