"""Input past a limit is refused with the limit's name, and nothing waits or grows without end."""

import asyncio
import gc
import json
import threading
import weakref
from typing import Annotated

import anyio
import pytest
from fastapi import Depends, FastAPI, Header, HTTPException
from pydantic import BaseModel

from fastapi_mcp_server import Cancelation, Limits, McpRouter, Progress
from fastapi_mcp_server.testing import AsyncMcpTestClient, McpTestClient
from tests.support.messages import PING, request
from tests.support.peer import Peer
from tests.support.versions import needs_fastapi

WAIT = 30


def limited(*dependencies, **limits):
    mcp, app = McpRouter(limits=Limits(**limits), dependencies=dependencies), FastAPI()
    app.include_router(mcp)
    return mcp, app


def test_a_body_of_exactly_the_limit_is_served(connect):
    client, body = connect(limits=Limits(max_body_bytes=100)), json.dumps(PING).encode()
    assert client.http("POST", body.ljust(100)).result == {}
    reply = client.http("POST", body.ljust(101))
    assert reply.status_code == 413 and "Limits.max_body_bytes" in reply.error["message"]


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("length", "unread"), [("500", 10), ("9" * 5000, 10), (None, 7), ("10", 7)], ids=["true", "huge", "none", "false"]
)
async def test_a_large_body_is_refused_before_it_is_buffered(length, unread):
    peer = await Peer([b" " * 50] * 10, length and {"content-length": length}).post(limited(max_body_bytes=100)[1])
    assert (peer.status, len(peer.chunks)) == (413, unread)


@needs_fastapi("0.164")
def test_the_apps_own_body_limit_holds_too(connect):
    client = connect(app=FastAPI(max_body_size=100))
    for length in ("101", None):
        assert client.http("POST", b" " * 101, headers={"content-length": length}).status_code == 413


@pytest.mark.anyio
async def test_a_body_in_pieces_is_served_without_a_lifespan():
    peer = await Peer(bytes([byte]) for byte in json.dumps(PING).encode()).post(limited()[1])
    assert json.loads(peer.text)["result"] == {}


@pytest.mark.anyio
async def test_a_body_that_never_ends_is_408():
    peer = await Peer([b"{"], complete=False).post(limited(call_timeout=0.05)[1])
    assert peer.status == 408 and "Limits.call_timeout" in peer.text


@pytest.mark.anyio
async def test_a_client_that_leaves_in_mid_body_is_no_error():
    assert (await Peer([b"{", None]).post(limited()[1])).status == 499


@pytest.mark.parametrize(("limit", "depth"), [(8, 8), (8, 9), (128, 128), (128, 129), (128, 100_000)])
def test_json_depth(connect, limit, depth):
    nested = b"[" * (depth - 2) + b"]" * (depth - 2)
    body = json.dumps(request("ping", text="[{" * 200, deep="?")).encode().replace(b'"?"', nested)
    reply = connect(limits=Limits(max_json_depth=limit)).http("POST", body)
    assert reply.result == {} if depth <= limit else "Limits.max_json_depth" in reply.error["message"]


def test_batch_size(connect):
    client = connect(limits=Limits(max_batch_size=2))
    assert len(client.http("POST", [PING] * 2).json()) == 2
    assert "Limits.max_batch_size" in client.http("POST", [PING] * 3).error["message"]


def test_the_call_timeout_covers_every_kind_of_handler_and_the_endpoints_dependencies():
    async def hang():
        await anyio.sleep_forever()

    mcp, app = limited(call_timeout=0.05)
    mcp.add_tool(hang)
    mcp.add_prompt(hang)
    mcp.resource("x://hang")(hang)
    with McpTestClient(app) as client, McpTestClient(limited(Depends(hang), call_timeout=0.05)[1]) as guarded:
        assert "Limits.call_timeout" in client.call_tool("hang").text
        for reply in (client.get_prompt("hang"), client.read_resource("x://hang"), guarded.discover()):
            assert "Limits.call_timeout" in reply.error["message"]


def test_a_handlers_own_timeout_can_be_longer():
    mcp, app = limited(call_timeout=0.2)

    @mcp.tool(timeout=WAIT)
    async def slow() -> str:
        await anyio.sleep(0.3)
        return "done"

    with McpTestClient(app) as client:
        assert client.call_tool("slow").text == "done"


@pytest.mark.anyio
async def test_the_early_answer_to_a_stuck_thread_is_written_whole():
    mcp, app = limited()
    release, closed = threading.Event(), asyncio.Event()

    async def resource():
        try:
            yield
        finally:
            closed.set()

    mcp.add_tool(lambda: release.wait(WAIT), name="stuck", timeout=0.2, dependencies=[Depends(resource)])
    peer = Peer.calling("stuck")
    peer.reading.clear()
    posting = asyncio.ensure_future(peer.post(app))
    await peer.blocked.wait()
    release.set()
    await closed.wait()
    await asyncio.wait([posting], timeout=0.05)
    peer.reading.set()
    assert "timed out" in (await posting).text


@pytest.mark.anyio
async def test_calls_past_capacity_wait_in_order_and_then_get_503():
    mcp, app = limited(max_running_calls=1, max_waiting_calls=3)
    release, order = asyncio.Event(), []

    @mcp.tool
    async def work(n: int) -> None:
        order.append(n)
        await release.wait()

    async with AsyncMcpTestClient(app) as client:
        calls = [await client.start("tools/call", {"name": "work", "arguments": {"n": n}}) for n in range(4)]
        refused = await client.call_tool("work", {"n": 4})
        assert (refused.status_code, refused.headers["retry-after"]) == (503, "1")
        assert "Limits.max_waiting_calls" in refused.error["message"]
        assert await client.list_tools()
        await calls[2].disconnect()
        await calls[2].reply()
        release.set()
        for call in calls:
            await call.reply()
        await client.call_tool("work", {"n": 5})
    assert order == [0, 1, 3, 5]


@pytest.mark.anyio
async def test_the_queue_for_a_slow_def_dependency_of_the_endpoint_is_bounded_too():
    release = threading.Event()
    _, app = limited(Depends(lambda: release.wait(WAIT)), max_running_calls=2, max_waiting_calls=1)
    anyio.to_thread.current_default_thread_limiter().total_tokens = 5  # The endpoint's dependencies get four.

    async with AsyncMcpTestClient(app) as client:
        lists = [asyncio.ensure_future(client.request("tools/list")) for _ in range(4 + 3 + 1)]
        try:
            refused = await next(asyncio.as_completed(lists))
        finally:
            release.set()
        assert (refused.status_code, refused.headers["retry-after"]) == (503, "1")
        assert "max_waiting_calls" in refused.error["message"]
        assert sorted(reply.status_code for reply in await asyncio.gather(*lists)) == [200] * 7 + [503]


@pytest.mark.anyio
async def test_a_full_queue_for_def_dependencies_refuses_neither_a_cancel_nor_a_renewal():
    release, began, arrived = threading.Event(), asyncio.Event(), asyncio.Event()

    def guard(slow: Annotated[bool, Header()] = False):
        assert not slow or release.wait(WAIT)
        return "ada"

    limits = Limits(max_running_calls=2, max_waiting_calls=1)
    mcp, app = McpRouter(limits=limits, auth=guard, subscriptions=True), FastAPI()
    mcp.on_call_start(lambda context: arrived.set() if context.method == "notifications/cancelled" else None)
    app.include_router(mcp)
    anyio.to_thread.current_default_thread_limiter().total_tokens = 5

    @mcp.tool
    async def hang() -> None:
        began.set()
        await asyncio.Event().wait()

    async with AsyncMcpTestClient(app, protocol_version="2025-11-25") as client:
        stream, call = await client.listen(), await client.start("tools/call", {"name": "hang"})
        await began.wait()
        burst = [asyncio.ensure_future(client.request("ping", headers={"slow": "1"})) for _ in range(8)]
        try:
            assert (await next(asyncio.as_completed(burst))).status_code == 503
            await mcp.reauthorize_subscriptions()
            canceling = asyncio.ensure_future(call.cancel())
            await arrived.wait()
        finally:
            release.set()
        await asyncio.gather(canceling, *burst)
        assert (await call.reply()).messages == []
        await mcp.notify_tools_changed()
        assert (await stream.next_message())["method"] == "notifications/tools/list_changed"


@pytest.mark.anyio
async def test_timeouts_still_work_after_a_call_at_another_time(monkeypatch):
    mcp, app = limited()
    mcp.add_tool(asyncio.Event().wait, name="hang", timeout=0.05)
    loop = asyncio.get_running_loop()
    async with AsyncMcpTestClient(app) as client:
        await client.call_tool("hang")  # Outlasts the timers that came before it.
        with monkeypatch.context() as patch:
            patch.setattr(loop, "time", lambda time=loop.time: time() + 3600)
            await client.list_tools()
        assert "timed out" in (await client.call_tool("hang")).text


def test_a_call_gives_its_place_back_however_it_ends():
    mcp, app = limited(max_running_calls=1, max_waiting_calls=0)

    @mcp.tool(timeout=0.2)
    async def work(how: str) -> str:
        if how == "hang":
            await anyio.sleep_forever()
        return {"well": "done", "invalid": 7}[how]

    with McpTestClient(app) as client:
        for how in ("hang", "raise", "invalid", None):
            assert client.call_tool("work", {"how": how}).is_error
        assert client.call_tool("work", {"how": "well"}).text == "done"


def test_more_def_handlers_run_at_once_than_the_shared_pool_has_threads():
    mcp, app = limited()
    everyone = threading.Barrier(50, timeout=WAIT)
    mcp.add_tool(lambda: str(everyone.wait()), name="meet")
    with McpTestClient(app, timeout=WAIT) as client:
        calls = [client.start("tools/call", {"name": "meet"}) for _ in range(50)]
        assert {int(call.reply().text) for call in calls} == set(range(50))


@pytest.mark.anyio
async def test_a_silent_call_becomes_a_stream_of_comments_and_still_ends():
    mcp, app = limited(keep_alive=0.01)
    peer = Peer.calling("slow", progress_token=None)

    @mcp.tool
    async def slow() -> str:
        while peer.text.count(": keep-alive\n\n") < 3:  # noqa: ASYNC110
            await anyio.sleep(0.01)
        return "done"

    await peer.post(app)
    assert (b"content-type", b"text/event-stream") in peer.sent[0]["headers"]
    assert json.loads(peer.text.split("data: ")[1])["result"]["content"][0]["text"] == "done"


def test_keep_alive_waits_for_admission_and_for_a_client_that_takes_streams():
    async def slow_guard(token: str = ""):
        await anyio.sleep(0.06)
        if not token:
            raise HTTPException(401)

    mcp, app = limited(Depends(slow_guard), keep_alive=0.01)

    @mcp.tool
    async def slow() -> None:
        await anyio.sleep(0.06)

    with McpTestClient(app) as client:
        assert client.call_tool("slow").status_code == 401
    with McpTestClient(app, path="/mcp?token=t", headers={"accept": "application/json"}) as client:
        assert client.call_tool("slow").json()["result"]


@pytest.mark.anyio
async def test_a_full_queue_holds_the_handler_back_and_loses_nothing():
    mcp, app = limited(max_queued_items=4)
    reported = []

    @mcp.tool
    async def chatty(progress: Progress) -> None:
        for n in range(100):
            await progress.report(n)
            reported.append(n)

    peer = Peer.calling("chatty")
    peer.reading.clear()
    posting = asyncio.ensure_future(peer.post(app))
    await peer.blocked.wait()
    for _ in range(200):
        await asyncio.sleep(0)
    assert len(reported) == 4
    peer.reading.set()
    *notes, end = [json.loads(line[5:]) for line in (await posting).text.splitlines() if line.startswith("data:")]
    assert [note["params"]["progress"] for note in notes] == list(range(100)) and "result" in end


@pytest.mark.anyio
@pytest.mark.parametrize("name", ["awaiting", "blocking"])
async def test_a_client_that_stops_reading_is_dropped_and_its_call_canceled(name, caplog):
    mcp, app = limited(max_queued_items=2, write_timeout=0.05)
    tokens = []

    @mcp.tool
    async def awaiting(progress: Progress, cancelation: Cancelation) -> None:
        tokens.append(cancelation)
        for n in range(100_000):
            await progress.report(n)

    @mcp.tool
    def blocking(progress: Progress, cancelation: Cancelation) -> None:
        tokens.append(cancelation)
        for n in range(100_000):
            cancelation.raise_if_canceled()
            progress.report_sync(n)

    peer = Peer.calling(name)
    peer.reading.clear()
    await peer.post(app)
    assert tokens[0].reason == "disconnected" and "Limits.write_timeout" in caplog.text


@pytest.mark.anyio
async def test_the_write_timeout_covers_a_large_json_reply(caplog):
    mcp, app = limited(write_timeout=0.05)
    mcp.add_tool(lambda: "x" * 1_000_000, name="large")
    peer = Peer.calling("large")
    peer.reading.clear()
    await peer.post(app)
    assert "Limits.write_timeout" in caplog.text


@pytest.mark.anyio
async def test_a_finished_request_leaves_no_task_behind():
    mcp, app = limited(keep_alive=0.01)

    @mcp.tool
    async def work(progress: Progress) -> None:
        await progress.report(1)
        await anyio.sleep(0.05)

    before = asyncio.all_tasks()
    await Peer.calling("work").post(app)
    await asyncio.sleep(0)
    assert asyncio.all_tasks() <= before


@pytest.mark.parametrize("options", [{"call_timeout": float("inf")}, {"max_body_bytes": 0}, {"keep_alive": None}])
def test_no_limit_can_be_turned_off(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        Limits(**options)


@pytest.mark.anyio
async def test_a_call_frees_its_arguments_without_a_garbage_collection():
    mcp, app = limited()
    kept = []

    class Order(BaseModel):
        item: str

    @mcp.tool
    async def order(order: Order, progress: Progress) -> None:
        kept.append(weakref.ref(order))

    async with AsyncMcpTestClient(app) as client:
        gc.disable()
        try:
            await client.call_tool("order", {"item": "tea"})
            assert kept[0]() is None
        finally:
            gc.enable()
