"""A large body is read only for a known caller, shares a bound with the others, and is freed when its request ends."""

import asyncio
import gc
import hashlib
import json
import tracemalloc
from typing import Annotated

import pytest
from fastapi import Depends, FastAPI, Header, HTTPException, Request

from fastapi_mcp_server import Ask, Limits, McpContext, McpRouter, ToolError
from tests.support.messages import CAPABILITIES, VERSION
from tests.support.peer import Peer
from tests.support.waiting import until

pytestmark = pytest.mark.anyio
PIECE = 50_000


def def_auth(user: Annotated[str | None, Header()] = None):
    if user is None:
        raise HTTPException(401)
    return user


async def auth(user: Annotated[str | None, Header()] = None):
    return def_auth(user)


def upload(size, user="ada", *, how="", declared=True, **headers):
    meta = {VERSION: "2026-07-28", CAPABILITIES: {"elicitation": {}}, "tenant": "acme"}
    params = {"name": "store", "arguments": {"how": how, "text": "a" * size}, "_meta": meta}
    body = json.dumps({"jsonrpc": "2.0", "id": 7, "method": "tools/call", "params": params}).encode()
    body = body[:-1] if how == "cut" else body
    headers = {"mcp-protocol-version": "2026-07-28", "mcp-method": "tools/call", "mcp-name": "store", **headers}
    headers |= {"user": user} if user else {}
    headers |= {"content-length": str(len(body))} if declared else {}
    return Peer([body[at : at + PIECE] for at in range(0, len(body), PIECE)], headers)


def store_app(auth=auth, dependencies=(), **limits):
    mcp, app = McpRouter(auth=auth, dependencies=dependencies, limits=Limits(**limits)), FastAPI()
    app.state.release, app.state.inside, app.state.mcp = asyncio.Event(), [], mcp

    @mcp.tool
    async def store(text: str, how: str, ask: Ask) -> int:
        if how == "wait":
            app.state.inside.append(len(text))
            await app.state.release.wait()
        if how == "ask":
            ask.confirm("Store?")
        if how in ("refuse", "http"):
            raise ToolError("No.") if how == "refuse" else HTTPException(409)
        return len(text)

    app.include_router(mcp)
    return app


@pytest.mark.parametrize("declared", [True, False])
@pytest.mark.parametrize("options", [{"auth": auth}, {"auth": None, "dependencies": [Depends(def_auth)]}])
async def test_a_stranger_is_refused_before_the_body_is_read(options, declared):
    app, records = store_app(**options), []
    app.state.mcp.on_call_finish(lambda context, record: records.append((record.method, context.meta.get("tenant"))))
    stranger = await upload(1_000_000, None, declared=declared).post(app)
    assert (stranger.status, len(stranger.chunks)) == (401, 19)
    assert '"result":1000000' in (await upload(1_000_000, declared=declared).post(app)).text
    assert records == [("tools/call", None), ("tools/call", "acme")]


@pytest.mark.parametrize(("size", "endings"), [(1000, ["commit"]), (100_000, ["rollback", "commit"])])
async def test_the_endpoints_dependencies_commit_once(size, endings):
    seen = []

    async def session(request: Request):
        await request.is_disconnected() if not seen else None
        try:
            yield
        except Exception:
            seen.append("rollback")
            raise
        seen.append("commit")

    assert f'"result":{size}' in (await upload(size).post(store_app(dependencies=[Depends(session)]))).text
    assert seen == endings


async def test_a_dependency_that_goes_by_the_method_refuses_early():
    async def guard(context: McpContext):
        raise HTTPException(403, f"{context.method} {context.request_id} {context.protocol_version.value}")

    peer = await upload(500_000).post(store_app(dependencies=[Depends(guard)]))
    assert peer.chunks and "tools/call 7 2026-07-28" in peer.text


async def test_a_dependency_still_sees_all_of_the_message():
    async def signed(request: Request, signature: Annotated[str, Header()]):
        if hashlib.sha256(await request.body()).hexdigest() != signature:
            raise HTTPException(401)

    async def tenant(context: McpContext):
        assert context.meta["tenant"] == "acme" and context.supports("elicitation")

    app = store_app(dependencies=[Depends(signed), Depends(tenant)])
    signature = hashlib.sha256(b"".join(upload(500_000).chunks)).hexdigest()
    assert '"result":500000' in (await upload(500_000, signature=signature).post(app)).text
    assert (await upload(500_001, signature=signature).post(app)).status == 401


@pytest.mark.parametrize("declared", [True, False])
async def test_large_bodies_wait_unread_for_room_and_a_newcomer_does_not(declared):
    app = store_app(max_body_bytes=300_000, max_total_body_bytes=1_200_000, max_waiting_calls=1)
    peers, posts = [upload(250_000, how="wait", declared=declared) for _ in range(4)], []
    for count, peer in enumerate(peers[:3], 1):
        posts.append(asyncio.ensure_future(peer.post(app)))
        await until(lambda count=count: len(app.state.inside) == count)
    posts.append(asyncio.ensure_future(peers[3].post(app)))
    await until(lambda: len(peers[3].chunks) < 6)
    refused = await upload(250_000).post(app)
    assert refused.status == 503 and "Limits.max_total_body_bytes" in refused.text
    assert [(await upload(*sent).post(app)).status for sent in ((250_000, "bob"), (1000, "ada"))] == [200, 200]
    assert len(peers[3].chunks) == 4
    app.state.release.set()
    assert all('"result":250000' in peer.text for peer in await asyncio.gather(*posts))


async def test_a_body_gives_its_room_back_however_it_ends():
    app = store_app(max_body_bytes=300_000, max_total_body_bytes=1, max_waiting_calls=0)
    gone = upload(250_000)
    gone.chunks[3:] = [None]
    peers = [gone, upload(400_000, declared=False), upload(250_000, how="cut"), upload(250_000, how="refuse")]
    assert [(await peer.post(app)).status for peer in (*peers, upload(290_000))] == [499, 413, 400, 200, 200]


@pytest.mark.parametrize("who", [auth, def_auth])
@pytest.mark.parametrize("how", ["", "stranger", "late stranger", "cut", "refuse", "http", "ask", "invalid"])
@pytest.mark.slow
async def test_a_body_is_freed_without_a_garbage_collection(how, who):
    size = 1_000_000
    app = store_app(who, large_body_bytes=2 * size if how == "late stranger" else 1000)
    sent = {"user": None} if "stranger" in how else {"how": 5 if how == "invalid" else how}
    await upload(size, **sent).post(app)
    gc.disable()
    tracemalloc.start()
    try:
        for _ in range(6):
            await upload(size, **sent).post(app)
        await upload(1, **sent).post(app)  # An idle thread keeps what it last worked on.
        assert tracemalloc.get_traced_memory()[0] < size
    finally:
        tracemalloc.stop()
        gc.enable()
