"""What each backend keeps, and its bounds."""

import asyncio
import hashlib
import re

import psycopg
import pytest
from redis import Redis

from fastapi_mcp_server.backends import MemoryBackend, PostgresBackend, RedisBackend
from tests.support.backends import LEGACY, eventually, listening, worker
from tests.support.databases import PASSWORD
from tests.support.servers import ROOT

pytestmark = pytest.mark.anyio

SLOW = 1 / 3600


def sql(url, statement, *values):
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute("SET search_path = fastapi_mcp_server, public")
        cursor = connection.execute(statement, values or None)
        return cursor.fetchall() if cursor.description else None


@pytest.fixture
def database(postgres):
    return postgres.new_database()


async def test_full_memory_drops_what_is_nearest_to_expiry():
    backend = MemoryBackend(max_entries=10)
    await backend.write("lasting", "a", "1", 86_400)
    await backend.take("lasting", 1 / 86_400, 1)
    for n in range(50):
        await backend.write(str(n), "a", "1", 3600)
        await backend.take(str(n), SLOW, 1)
    assert 0 < sum([bool(await backend.read(str(n))) for n in range(50)]) < 10
    assert await backend.read("lasting") == {"a": "1"}
    assert await backend.take("lasting", 1 / 86_400, 1) > 0


async def test_a_memory_listener_that_falls_behind_is_told():
    backend = MemoryBackend()
    async with listening(backend, "topic") as messages:
        for _ in range(10_001):
            await backend.publish("topic", "x")
        with pytest.raises(OverflowError):
            await anext(messages)


async def test_every_redis_key_has_a_version_and_an_expiry(redis, name):
    url = redis.url.removesuffix("0") + "5"
    async with worker(url, name, LEGACY) as client:
        await client.call_tool("limited")
        await client.request("logging/setLevel", {"level": "info"})
    with Redis.from_url(url) as raw:
        assert {key[:15] for key in raw.scan_iter()} == {b"mcp1:bucket:v1:", b"mcp1:record:v1:"}
        assert all(raw.ttl(key) > 0 for key in raw.scan_iter())


async def test_redis_databases_do_not_hear_each_other(redis, name):
    ours, theirs = RedisBackend(redis.url), RedisBackend(redis.url.removesuffix("0") + "1")
    async with listening(ours, name) as messages:
        await theirs.publish(name, "foreign")
        await ours.publish(name, "ours")
        assert await anext(messages) == "ours"
    await ours.close()
    await theirs.close()


async def test_redis_connections_are_bounded_and_closed(redis, name):
    backend = RedisBackend(f"{redis.url}?client_name={name}", max_connections=3)
    with Redis.from_url(redis.url) as raw:

        def count():
            return sum(client["name"] == name for client in raw.client_list())

        async def are_closed():
            return count() == 0

        await asyncio.gather(*(backend.read(name) for _ in range(50)))
        assert count() == 3
        await backend.close()
        await eventually(are_closed)


async def test_postgres_connections_are_bounded_and_end_with_the_lifespan(postgres, name):
    backend = PostgresBackend(f"{postgres.url}?application_name={name}", max_connections=2)

    def count():
        return len(sql(postgres.url, "SELECT 1 FROM pg_stat_activity WHERE application_name = %s", name))

    async def are_closed():
        return count() == 0

    async with worker(backend, name) as client:
        await client.listen()
        await asyncio.gather(*(backend.read(name) for _ in range(50)))
        assert count() == 2 + 1
    await eventually(are_closed)


async def test_many_workers_can_start_at_once_on_an_empty_database(database):
    sql(database, f"ALTER DATABASE {database.rpartition('/')[2]} SET default_transaction_isolation = serializable")
    backends = [PostgresBackend(database) for _ in range(12)]
    waits = await asyncio.gather(*(backend.take("key", SLOW, 5) for backend in backends))
    assert waits.count(0) == 5
    for backend in backends:
        await backend.close()


async def test_postgres_tables_stay_bounded_and_lose_what_has_expired(database):
    backend = PostgresBackend(database, max_entries=10)
    await backend.write("lasting", "a", "1", 86_400)
    await backend.write("brief", "a", "1", 1e-6)
    for n in range(40):
        await backend.write(str(n), "a", "1", 3600)
        await backend.take(str(n), SLOW, 1)
        if n == 2:
            assert sql(database, "SELECT count(*) FROM mcp1_records") == [(4,)]
    assert all(10 <= len(sql(database, f"TABLE {table}")) <= 12 for table in ("mcp1_records", "mcp1_buckets"))
    assert await backend.read("lasting") == {"a": "1"}
    await backend.close()


async def test_a_role_that_is_given_the_documented_tables_needs_no_right_to_create(database, name):
    owner, guest = PostgresBackend(database), PostgresBackend(database.replace("postgres:", f"r{name}:"))
    sql(database, re.search("```sql(.*?)```", (ROOT / "docs" / "backends.md").read_text("utf-8"), re.DOTALL)[1])
    sql(database, f"CREATE ROLE r{name} LOGIN PASSWORD '{PASSWORD}'; REVOKE CREATE ON SCHEMA public FROM PUBLIC")
    sql(database, f"GRANT USAGE ON SCHEMA fastapi_mcp_server TO r{name}")
    sql(database, f"GRANT SELECT, INSERT, UPDATE, DELETE ON mcp1_records, mcp1_buckets TO r{name}")
    await guest.write("key", "a", "1", 60)
    assert await guest.take("key", 1, 1) == 0
    assert await owner.read("key") == {"a": "1"}
    await owner.close()
    await guest.close()


async def test_data_in_the_first_format_is_read(redis, database, name):
    backends = RedisBackend(redis.url), PostgresBackend(database)
    await asyncio.gather(backends[1].read(name), backends[1].take("another", 1, 1))
    with Redis.from_url(redis.url) as raw:
        raw.hset(f"mcp1:record:{name}", "é", "a\0")
        raw.hset(f"mcp1:bucket:{name}", mapping={"tokens": 0.5, "counted": 1e12})
    key = hashlib.sha256(name.encode()).digest()
    sql(database, "INSERT INTO mcp1_records VALUES (%s, %s, 1e12)", key, r'{"\\xe9": "a\\x00"}')
    sql(database, "INSERT INTO mcp1_buckets VALUES (%s, 0.5, 1e12, 0, 1e12)", key)
    for backend in backends:
        assert await backend.read(name) == {"é": "a\0"}
        assert await backend.take(name, 0.25, 5) == 2
        await backend.close()
