import asyncio
import logging
from concurrent.futures import ThreadPoolExecutor

import pytest
from fastapi import BackgroundTasks

from fastapi_mcp_server import Limits, McpRouter
from fastapi_mcp_server.backends import MemoryBackend
from tests.support.apps import app_of
from tests.support.questions import NEW, OLD, connect, who
from tests.support.subscriptions import ID, follow, heard, rest_of, with_notes

pytestmark = pytest.mark.anyio


def router(**options):
    return with_notes(McpRouter(subscriptions=True, **options))


async def test_the_acknowledgment_comes_first_and_every_message_has_the_id(mcp, app):
    wanted = {"toolsListChanged": True, "promptsListChanged": False, "resourceSubscriptions": ["notes://a", "no://b"]}
    async with connect(app) as client:
        stream = await client.start("subscriptions/listen", {"notifications": {**wanted, "futureKind": True}})
        agreed = {"toolsListChanged": True, "resourceSubscriptions": ["notes://a"]}
        assert (await stream.next_message())["params"] == {"notifications": agreed, "_meta": {ID: 1}}
        await mcp.notify_prompts_changed()
        await mcp.notify_resources_changed()
        await mcp.notify_resource_updated("notes://other")
        await mcp.notify_tools_changed()
        await mcp.notify_resource_updated("notes://a")
        messages = [await stream.next_message(), await stream.next_message()]
    assert [(message["method"], message["params"]) for message in messages] == [
        ("notifications/tools/list_changed", {"_meta": {ID: 1}}),
        ("notifications/resources/updated", {"uri": "notes://a", "_meta": {ID: 1}}),
    ]


@pytest.mark.parametrize(
    "wanted",
    [None, [], {"toolsListChanged": 1}, {"resourceSubscriptions": [1]}, {"resourceSubscriptions": ["notes://a"] * 257}],
)
async def test_a_malformed_filter_is_invalid_params(app, wanted):
    async with connect(app) as client:
        assert (await client.request("subscriptions/listen", {"notifications": wanted})).error["code"] == -32602


async def test_a_client_that_takes_no_stream_is_refused(app):
    async with connect(app) as client:
        json_only = {"accept": "application/json"}
        assert (
            await client.request("subscriptions/listen", {"notifications": {}}, headers=json_only)
        ).status_code == 406


async def test_every_revision_hears_of_resources_and_lists(mcp, app, version):
    async with connect(app, version) as client:
        stream = await follow(client, version, "notes://a")
        for uri in ("notes://a", "notes://b"):
            await mcp.notify_resource_updated(uri)
        await mcp.notify_tools_changed()
        await mcp.notify_prompts_changed()
        await mcp.notify_resources_changed()
        assert await heard(mcp, stream) == ["notes://a", "tools", "prompts", "resources"]


async def test_a_subscriber_hears_a_uri_in_its_own_spelling(mcp, app, era):
    async with connect(app, era) as client:
        stream = await follow(client, era, "notes://caf%c3%a9")
        await mcp.notify_resource_updated("notes://café")
        assert await heard(mcp, stream) == ["notes://caf%c3%a9"]


async def test_adding_and_removing_a_handler_publishes_by_itself(mcp, app, era):
    def extra() -> str: ...

    async with connect(app, era) as client:
        stream = await follow(client, era)
        mcp.add_tool(extra)
        mcp.add_prompt(extra)
        mcp.resource("extra://one")(extra)
        assert await heard(mcp, stream) == ["tools", "prompts", "resources"]
        await asyncio.to_thread(mcp.remove_tool, "extra")
        assert await heard(mcp, stream) == ["tools"]


@pytest.mark.parametrize("backend", [lambda: None, MemoryBackend], ids=["no backend", "backend"])
async def test_handlers_routes_and_threads_can_publish(era, backend):
    mcp = router(name="notes", backend=backend())
    app = app_of(mcp)

    @mcp.tool
    async def from_async() -> None:
        await mcp.notify_resource_updated("notes://a")

    @mcp.tool
    def from_def() -> None:
        mcp.from_thread(mcp.notify_resource_updated, "notes://b")

    @app.post("/touch")
    def from_route(background: BackgroundTasks) -> None:
        background.add_task(mcp.notify_resource_updated, "notes://c")

    uris = [f"notes://{name}" for name in "abcd"]
    async with connect(app, era) as client, connect(app, path="/touch") as rest:
        stream = await follow(client, era, *uris)
        await client.call_tool("from_async")
        await client.call_tool("from_def")
        await rest.http("POST")
        await asyncio.to_thread(mcp.from_thread, mcp.notify_resource_updated, "notes://d")
        assert await heard(mcp, stream) == uris


async def test_repeated_events_coalesce(mcp, app, era):
    async with connect(app, era) as client:
        stream = await follow(client, era, "notes://a")
        for _ in range(1000):
            await mcp.notify_resource_updated("notes://a")
        assert await heard(mcp, stream) == ["notes://a"]


async def test_a_slow_reader_is_dropped_and_holds_up_nobody(era, caplog):
    mcp, dropped = router(limits=Limits(write_timeout=0.5, max_queued_items=2)), asyncio.Event()
    caplog.handler.addFilter(watch := lambda record: "stopped reading" in record.getMessage() and dropped.set())
    caplog.set_level(logging.WARNING)
    try:
        async with connect(app_of(mcp), era) as slow, connect(app_of(mcp), era) as quick:
            stalled, stream = await follow(slow, era), await follow(quick, era)
            for _ in range(100):
                assert await heard(mcp, stream) == []
            await asyncio.wait_for(dropped.wait(), 30)
            assert len((await stalled.reply()).messages) < 100
            assert await heard(mcp, stream) == []
    finally:
        caplog.handler.removeFilter(watch)


async def test_a_stream_is_closed_at_the_end_of_its_lifetime(era):
    async with connect(app_of(router(limits=Limits(subscription_lifetime=0.05))), era) as client:
        assert await rest_of(await follow(client, era), era) == []


async def test_streams_are_bounded_for_each_caller_and_in_all(era):
    app = app_of(router(auth=who, limits=Limits(max_subscriptions_per_caller=1, max_subscriptions=2)))
    async with connect(app, era, user="ada") as ada, connect(app, era, user="bob") as bob:
        first = await follow(ada, era)
        assert (await (await ada.listen()).reply()).status_code == 429
        await follow(bob, era)
        async with connect(app, era, user="cy") as cy:
            assert (await (await cy.listen()).reply()).status_code == 503
        await first.disconnect()
        await first.reply()
        await follow(ada, era)


async def test_without_the_setting_nothing_is_advertised_or_served():
    mcp = with_notes(McpRouter())
    async with connect(app_of(mcp), NEW) as new, connect(app_of(mcp), OLD) as old:
        assert (await new.discover()).result["capabilities"]["resources"] == {}
        assert (await (await new.listen()).reply()).error["code"] == -32601
        assert (await (await old.listen()).reply()).status_code == 405
    with pytest.raises(RuntimeError, match="subscriptions=True"):
        await mcp.notify_tools_changed()


async def test_a_2025_session_subscribes_and_unsubscribes_while_it_listens(mcp, app):
    async with connect(app, OLD) as client:
        stream = await follow(client, OLD, "notes://a")
        assert (await client.request("resources/subscribe", {"uri": "notes://b"})).result == {}
        for uri in ("notes://a", "notes://never"):
            assert (await client.request("resources/unsubscribe", {"uri": uri})).result == {}
        assert (await client.request("resources/subscribe", {"uri": "no://b"})).error["code"] == -32002
        for uri in ("notes://a", "notes://b"):
            await mcp.notify_resource_updated(uri)
        assert await heard(mcp, stream) == ["notes://b"]


async def test_a_2025_sessions_new_stream_takes_over_and_delete_ends_it(mcp, app):
    async with connect(app, OLD) as client:
        old = await follow(client, OLD, "notes://a")
        new = await client.listen()
        await mcp.notify_resource_updated("notes://a")
        assert await heard(mcp, new) == ["notes://a"]
        assert await rest_of(old, OLD) == []
        await client.http("DELETE", headers={"mcp-session-id": client.session_id})
        assert await rest_of(new, OLD) == []
        assert (await (await client.listen()).reply()).status_code == 404


async def test_a_2025_session_follows_a_bounded_number_of_resources():
    async with connect(app_of(router(limits=Limits(max_subscribed_uris=1))), OLD) as client:
        replies = [await client.request("resources/subscribe", {"uri": f"notes://{name}"}) for name in "aab"]
    assert [reply.error and reply.error["code"] for reply in replies] == [None, None, -32602]


async def test_a_listening_2025_session_keeps_its_subscriptions_from_expiring():
    writes = asyncio.Queue()

    class Watched(MemoryBackend):
        async def write(self, key, field, value, ttl):
            await super().write(key, field, value, ttl)
            writes.put_nowait((key, ttl))

    mcp = router(name="notes", backend=Watched(), limits=Limits(authorization_lease=0.02))
    async with connect(app_of(mcp), OLD) as client, asyncio.timeout(30):
        await follow(client, OLD)
        assert len({await writes.get() for _ in range(4)}) == 1


async def test_events_and_subscriptions_cross_workers_once(era):
    backend = MemoryBackend()
    here, there, stranger = (router(name=name, backend=backend) for name in ("notes", "notes", "other"))
    async with connect(app_of(here), era) as client:
        stream = await follow(client, era, "notes://a", "notes://b")
        await stranger.notify_resource_updated("notes://b")
        await here.notify_resource_updated("notes://a")
        await there.notify_tools_changed()
        assert await heard(there, stream) == ["notes://a", "tools"]
        if era == OLD:
            async with connect(app_of(there), era) as elsewhere:
                elsewhere.session_id = client.session_id
                await elsewhere.request("resources/subscribe", {"uri": "notes://c"})
                await elsewhere.request("resources/unsubscribe", {"uri": "notes://a"})
            for uri in ("notes://a", "notes://c"):
                await there.notify_resource_updated(uri)
            assert await heard(there, stream) == ["notes://c"]


async def test_an_event_reaches_more_subscribers_than_are_woken_at_once():
    mcp = router()
    async with connect(app_of(mcp)) as client:
        streams = [await follow(client, NEW, "notes://a") for _ in range(100)]
        await mcp.notify_resource_updated("notes://a")
        await streams.pop().disconnect()
        assert [(await stream.next_message())["params"]["uri"] for stream in streams] == ["notes://a"] * 99


async def test_an_event_from_a_thread_is_not_overtaken_by_a_later_one_on_the_loop(era):
    mcp = router()
    async with connect(app_of(mcp), era) as client:
        stream = await follow(client, era, "notes://a")
        with ThreadPoolExecutor() as pool:  # The loop gets no turn, as when `to_thread` finds its work already done.
            pool.submit(mcp.from_thread, mcp.notify_resource_updated, "notes://a").result()
        assert await heard(mcp, stream) == ["notes://a"]
