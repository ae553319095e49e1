"""While the backend's server is down or hangs, and after."""

import asyncio
import logging
from contextlib import contextmanager

import anyio
import pytest

from fastapi_mcp_server.backends import MemoryBackend
from tests.support.backends import LEGACY, build, eventually, next_update, open_url, worker
from tests.support.databases import PASSWORD

pytestmark = pytest.mark.anyio


@contextmanager
def stopped(server):
    server.stop()
    yield
    server.start()


def frozen(server):
    return server.frozen()


def assert_refused(reply):
    assert (reply.status_code, reply.headers["retry-after"]) == (503, "1")
    assert "`backend` is unreachable" in reply.error["message"]


async def recovery(client):
    async def is_served():
        return (await client.call_tool("limited")).status_code == 200

    await eventually(is_served)


@pytest.mark.parametrize("outage", [stopped, frozen])
async def test_plain_calls_go_on_the_rest_is_refused_and_all_recovers(server, name, outage, caplog):
    caplog.set_level(logging.DEBUG)
    async with worker(server.url, name) as new, worker(server.url, name, LEGACY) as old:
        streams = [await client.listen(resources=["items://a", "items://b"]) for client in (new, old)]
        assert (await new.call_tool("limited")).text == "done"

        async def during(client):
            assert (await client.call_tool("plain")).text == "done"
            assert_refused(await client.call_tool("limited"))
            assert [(await client.call_tool("lenient")).text for _ in range(2)] == ["done", "done"]

        async def both_have_noticed():
            return caplog.text.count("Cannot listen to the `backend`") == 2

        with outage(server):
            await asyncio.gather(during(new), during(old))
            await eventually(both_have_noticed)
            assert_refused(await (await new.listen()).reply())
            assert_refused(await old.request("logging/setLevel", {"level": "info"}))
            question = await old.call_tool("take_note")
            assert "`backend` is unreachable" in question.body.decode()

        for stream in streams:
            heard = [await stream.next_message() for _ in range(6 if stream is streams[0] else 5)]
            assert {message.get("params", {}).get("uri", message["method"]) for message in heard} >= {
                "items://a",
                "items://b",
                "notifications/tools/list_changed",
            }
        await asyncio.gather(recovery(new), recovery(old))
        await new.call_tool("touch", {"item": "b"})
        assert await next_update(streams[1]) == "items://b"
    assert "reachable again" in caplog.text
    assert PASSWORD not in caplog.text


async def test_an_app_starts_and_stops_while_the_server_is_down_and_finds_it_later(server, name):
    server.stop()
    async with worker(server.url, name) as client:
        assert (await client.call_tool("plain")).text == "done"
        assert_refused(await client.call_tool("limited"))
        server.start()
        await recovery(client)
        server.stop()


async def test_connections_that_a_restart_broke_cost_no_call(server, name):
    backend = open_url(server.url)
    await asyncio.gather(*(backend.read(name) for _ in range(4)))
    await asyncio.to_thread(server.restart)
    assert await asyncio.gather(*(backend.take(name, 1, 4) for _ in range(4))) == [0] * 4
    await backend.close()


class Faulty(MemoryBackend):
    """Listening goes on working."""

    def __init__(self):
        super().__init__()
        self.refuses, self.takes = False, 0
        self.awake = asyncio.Event()

    async def publish(self, topic, message):
        if self.refuses:
            raise OSError("refused")
        await super().publish(topic, message)

    async def read(self, key):
        await self.awake.wait()
        return await super().read(key)

    async def take(self, key, rate, burst):
        self.takes += 1
        await self.awake.wait()
        return await super().take(key, rate, burst)


async def test_once_a_backend_hangs_no_request_waits_for_it(name):
    backend = Faulty()
    async with worker(backend, name) as client:
        for _ in range(5):
            assert_refused(await client.call_tool("limited"))
        assert backend.takes == 1
        backend.awake.set()
        await recovery(client)


async def test_an_event_that_could_not_be_sent_is_heard_here_and_makes_the_others_refresh(name, caplog):
    backend = Faulty()
    async with worker(backend, name) as one, worker(backend, name) as other:
        here, there = [await client.listen(resources=["items://a"]) for client in (one, other)]
        backend.refuses = True
        for _ in range(3):
            assert not (await one.call_tool("touch", {"item": "a"})).is_error
        assert await next_update(here) == "items://a"
        backend.refuses = False
        assert await next_update(there) == "items://a"
    assert caplog.text.count("The `backend` failed: OSError: refused") == 1


async def test_a_script_that_lost_an_event_makes_up_for_it_with_its_next(name):
    backend = Faulty()
    mcp = build(backend, name).state.mcp
    async with worker(backend, name) as other:
        stream = await other.listen(resources=["items://lost"])
        for uri in ("items://lost", "items://next"):
            backend.refuses = uri == "items://lost"
            await asyncio.to_thread(mcp.from_thread, mcp.notify_resource_updated, uri)
        assert await next_update(stream) == "items://lost"


async def test_a_foreign_message_is_dropped(name):
    class Noisy(MemoryBackend):
        async def publish(self, topic, message):
            for each in ("not json", "7", '["worker", [], null]', message):
                await super().publish(topic, each)

    backend = Noisy()
    async with worker(backend, name) as one, worker(backend, name) as other:
        stream = await one.listen(resources=["items://decoy", "items://a"])
        await other.call_tool("touch", {"item": "a"})
        assert await next_update(stream) == "items://a"


async def test_a_call_to_a_hanging_server_can_be_canceled(server, name):
    backend = open_url(server.url)
    await backend.read(name)
    with server.frozen(), anyio.move_on_after(0.05) as scope:
        await backend.read(name)
    assert scope.cancelled_caught
    assert await backend.read(name) == {}
    await backend.close()
