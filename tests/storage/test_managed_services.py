"""What hosted databases bring with them: a pooler, several hosts, a failover and narrow permissions."""

import asyncio
import socket
from contextlib import closing

import psycopg
import pytest
from redis import Redis

from fastapi_mcp_server.backends import PostgresBackend, RedisBackend
from tests.support.backends import listening, next_update, worker
from tests.support.databases import PASSWORD, left_on_connections, redis_with_replica
from tests.support.servers import ROOT, free_port

pytestmark = pytest.mark.anyio


async def test_behind_a_pooler_nothing_is_left_on_the_connections(pooler, name):
    backends = [PostgresBackend(pooler.url) for _ in range(2)]
    async with listening(backends[0], name) as messages:
        for backend in backends * 8:  # psycopg would prepare a statement on its sixth use.
            assert await backend.take(name, 1, 100) == 0
            await backend.publish(name, "news")
            assert await anext(messages) == "news"
    for backend in backends:
        await backend.close()
    assert left_on_connections(pooler.url) == []


async def test_workers_with_and_without_a_pooler_hear_each_other(postgres, pooler, name):
    direct, pooled = (
        PostgresBackend(pooler.url.replace(str(pooler.port), str(postgres.port))),
        PostgresBackend(pooler.url),
    )
    sent = [str(number) for number in range(70)]
    async with listening(direct, name) as one, listening(pooled, name) as other:
        for text, backend in zip(sent, [direct, pooled] * 35, strict=True):
            await backend.publish(name, text)
        assert [await anext(one) for _ in sent] == [await anext(other) for _ in sent] == sent
    await direct.close()
    await pooled.close()


@pytest.mark.parametrize("lost", ["array", "number"], ids=["a message", "the counter"])
async def test_behind_a_pooler_a_missed_message_is_noticed(pooler, name, lost):
    backend = PostgresBackend(pooler.url)
    async with listening(backend, name) as messages:
        await backend.publish(name, "lost")
        with psycopg.connect(pooler.url) as connection:
            connection.execute("DELETE FROM fastapi_mcp_server.mcp1_records WHERE jsonb_typeof(fields) = %s", [lost])
        with pytest.raises(ConnectionError, match="deleted before"):
            await anext(messages)
    await backend.close()


@pytest.mark.parametrize(
    "form",
    [
        "postgresql+asyncpg://{login}@{up}/postgres?ssl=disable",
        "postgres://{login}@{down},{up}/postgres",
        "postgresql+psycopg://{login}@/postgres?host={up}&host={down}",
        "postgresql+asyncpg://{login}@{up}/postgres?prepared_statement_cache_size=0",
        "postgresql+psycopg://{login}@{up}/postgres?prepare_threshold=0&application_name=100%",
        "postgresql://{login}@{up}/postgres?options=-c+search_path%3Dpublic+-c+timezone%3DUTC+3",
    ],
)
async def test_a_url_can_be_in_sqlalchemys_form_or_name_several_hosts(postgres, name, form):
    url = form.format(login=f"postgres:{PASSWORD}", up=f"127.0.0.1:{postgres.port}", down=f"127.0.0.1:{free_port()}")
    backend = PostgresBackend(url)
    assert await backend.take(name, 1, 1) == 0
    await backend.close()


async def test_a_host_that_hangs_is_passed_over_and_then_tried_last(postgres, name):
    with socket.create_server(("127.0.0.1", 0)) as hung:
        backend = PostgresBackend(postgres.url.replace("@", f"@127.0.0.1:{hung.getsockname()[1]},"))
        async with asyncio.timeout(30):
            for _ in range(2):
                assert await backend.take(name, 1, 2) == 0
                await backend.close()
        hung.setblocking(False)
        hung.accept()[0].close()
        with pytest.raises(BlockingIOError):
            hung.accept()


async def test_a_full_redis_refuses_writes_and_still_delivers_events(redis, name):
    backend = RedisBackend(redis.url)
    with closing(Redis.from_url(redis.url)) as admin:
        admin.config_set("maxmemory", 1)
        try:
            for write in (backend.take(name, 1, 1), backend.write(name, "field", "value", 60)):
                with pytest.raises(ConnectionError, match="maxmemory"):
                    await write
            async with listening(backend, name) as messages:
                await backend.publish(name, "news")
                assert await anext(messages) == "news"
        finally:
            admin.config_set("maxmemory", 0)
            await backend.close()


async def test_after_a_failover_workers_move_to_the_new_primary_and_subscribers_refresh(name, caplog, monkeypatch):
    monkeypatch.setattr("fastapi_mcp_server._storage.redis.HEARTBEAT", 0.5)
    async with redis_with_replica() as service, worker(service.url, name) as one, worker(service.url, name) as other:
        stream = await one.listen(resources=["items://a", "items://b"])
        await other.call_tool("touch", {"item": "a"})
        assert await next_update(stream) == "items://a"

        await asyncio.to_thread(service.fail_over)
        stale = RedisBackend(service.servers[0].url)
        with pytest.raises(ConnectionError, match="replica"):
            await stale.publish(name, "for nobody")
        await stale.close()
        assert {await next_update(stream) for _ in range(2)} == {"items://a", "items://b"}
        assert "Cannot listen" in caplog.text

        await other.call_tool("touch", {"item": "b"})
        assert await next_update(stream) == "items://b"
        assert (await other.call_tool("limited")).text == "done"


@pytest.fixture
def user_with(redis, name):
    """Makes a Redis user with the manual's permissions and these changes, and returns its URL."""
    [line] = [line for line in (ROOT / "docs/backends.md").read_text().splitlines() if line.startswith("ACL SETUSER")]

    def make(*changes):
        with closing(Redis.from_url(redis.url)) as admin:
            admin.execute_command("ACL", "SETUSER", name, *line.split()[3:], f">{PASSWORD}", *changes)
        return f"redis://{name}:{PASSWORD}@127.0.0.1:{redis.port}/1"

    return make


async def test_the_manuals_redis_permissions_are_enough(user_with, name):
    backend = RedisBackend(user_with())
    async with listening(backend, name) as messages:
        await backend.publish(name, "news")
        assert await anext(messages) == "news"
    for value in ("value", None):
        await backend.write(name, "field", value, 60)
    assert (await backend.read(name), await backend.take(name, 1, 1)) == ({}, 0)
    await backend.close()


async def test_a_missing_permission_is_not_reported_as_an_outage(user_with, name, caplog):
    async with worker(user_with("resetchannels", "-time"), name) as client:
        for reply in (await client.call_tool("limited"), await (await client.listen()).reply()):
            assert (reply.status_code, "`backend` refused" in reply.error["message"]) == (503, True)
    assert "channels" in caplog.text
    assert "can't run this command" in caplog.text or "'time' command" in caplog.text
